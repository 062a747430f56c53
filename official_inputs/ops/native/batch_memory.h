/* Memory for large batches. malloc maps each anew, and the system then clears it, one small page at a time.
 */

#include <stddef.h>

/* Memory that is aligned to a page and whose contents are not set, or NULL. */
void *batch_memory_take(size_t bytes);

/* Keeps it for a later batch of the same size, and frees the oldest that are kept beyond a limit. */
void batch_memory_release(void *data, size_t bytes);
