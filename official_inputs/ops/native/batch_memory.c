#include "batch_memory.h"

#include <pthread.h>
#include <string.h>
#include <sys/mman.h>

#define MAX_KEPT 16
#define MAX_KEPT_BYTES ((size_t)512 << 20)

typedef struct {
  void *data;
  size_t bytes;
} Block;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Block kept[MAX_KEPT + 1]; /* The oldest first. */
static size_t num_kept, kept_bytes;

static Block remove_kept(size_t index) {
  Block block = kept[index];
  memmove(kept + index, kept + index + 1, (--num_kept - index) * sizeof *kept);
  kept_bytes -= block.bytes;
  return block;
}

void *batch_memory_take(size_t bytes) {
  void *data = NULL;
  pthread_mutex_lock(&lock);
  for (size_t index = num_kept; index-- && !data;)
    if (kept[index].bytes == bytes) data = remove_kept(index).data;
  pthread_mutex_unlock(&lock);
  if (data) return data;
  data = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (data == MAP_FAILED) return NULL;
#ifdef MADV_HUGEPAGE
  madvise(data, bytes, MADV_HUGEPAGE);
#endif
  return data;
}

void batch_memory_release(void *data, size_t bytes) {
  pthread_mutex_lock(&lock);
  kept[num_kept++] = (Block){data, bytes};
  kept_bytes += bytes;
  while (num_kept > MAX_KEPT || kept_bytes > MAX_KEPT_BYTES) {
    Block oldest = remove_kept(0);
    munmap(oldest.data, oldest.bytes);
  }
  pthread_mutex_unlock(&lock);
}
