/* Reads neighbouring records of an uncompressed TFRecord file on a local disk. It knows nothing of
 * TensorFlow. */

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Whether the processor computes the checksums. Nothing else may be called unless it does. */
bool records_are_readable(void);

typedef void (*OnRecord)(void *receiver, int64_t number, const char *payload, size_t bytes);

/* Hands over `count` records from `offset` on, and reads `buffer_bytes` at a time. False after any failure or
 * damage: TensorFlow's own reader then finds the cause. */
bool records_read(const char *path, int64_t offset, int64_t count, int64_t buffer_bytes, OnRecord on_record,
                  void *receiver);
