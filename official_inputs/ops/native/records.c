#include "records.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* A record is its length and that one's checksum, then its payload and that one's checksum. */
#define LENGTH_BYTES 8
#define CHECKSUM_BYTES 4
#define HEADER_BYTES (LENGTH_BYTES + CHECKSUM_BYTES)

#if defined(__x86_64__) && defined(__GNUC__)
#include <nmmintrin.h>

bool records_are_readable(void) {
  __builtin_cpu_init();
  return __builtin_cpu_supports("sse4.2");
}

__attribute__((target("sse4.2"))) static uint32_t crc32c(const char *data, size_t bytes) {
  uint64_t crc = 0xffffffff, word;
  for (; bytes >= sizeof word; data += sizeof word, bytes -= sizeof word) {
    memcpy(&word, data, sizeof word);
    crc = _mm_crc32_u64(crc, word);
  }
  for (; bytes; data++, bytes--) crc = _mm_crc32_u8((uint32_t)crc, (uint8_t)*data);
  return ~(uint32_t)crc;
}
#else
bool records_are_readable(void) { return false; }

static uint32_t crc32c(const char *data, size_t bytes) { abort(); }
#endif

/* Whether the checksum that follows the bytes is theirs. */
static bool is_sound(const char *data, size_t bytes) {
  uint32_t crc = crc32c(data, bytes), stored;
  memcpy(&stored, data + bytes, sizeof stored);
  return stored == ((crc >> 15 | crc << 17) + 0xa282ead8);
}

/* `data` holds the file's bytes from `start` to `stop`. */
typedef struct {
  int descriptor;
  int64_t size, read_ahead, start, stop;
  char *data;
} File;

/* The bytes at `offset`, which is not before the last one asked for, or NULL. Valid until the next call. */
static const char *bytes_at(File *file, int64_t offset, uint64_t bytes) {
  if (offset < 0 || offset > file->size || bytes > (uint64_t)(file->size - offset)) return NULL;
  if (offset + (int64_t)bytes > file->stop) {
    int64_t wanted = (int64_t)bytes > file->read_ahead ? (int64_t)bytes : file->read_ahead;
    if (wanted > file->size - offset) wanted = file->size - offset;
    free(file->data);
    if (!(file->data = malloc((size_t)wanted))) return NULL;
    for (file->start = file->stop = offset; file->stop < offset + (int64_t)bytes;) {
      int64_t held = file->stop - offset;
      ssize_t found = pread(file->descriptor, file->data + held, (size_t)(wanted - held), file->stop);
      if (found <= 0) return NULL;
      file->stop += found;
    }
  }
  return file->data + (offset - file->start);
}

bool records_read(const char *path, int64_t offset, int64_t count, int64_t buffer_bytes, OnRecord on_record,
                  void *receiver) {
  File file = {.descriptor = open(path, O_RDONLY | O_CLOEXEC), .read_ahead = buffer_bytes};
  if (file.descriptor < 0) return false;
  struct stat status;
  file.size = fstat(file.descriptor, &status) == 0 ? status.st_size : 0;
  int64_t done = 0;
  for (; done < count; done++) {
    uint64_t length;
    const char *header = bytes_at(&file, offset, HEADER_BYTES);
    if (!header || !is_sound(header, LENGTH_BYTES)) break;
    memcpy(&length, header, sizeof length);
    if (length > (uint64_t)file.size) break;
    const char *payload = bytes_at(&file, offset + HEADER_BYTES, length + CHECKSUM_BYTES);
    if (!payload || !is_sound(payload, length)) break;
    on_record(receiver, done, payload, length);
    offset += HEADER_BYTES + (int64_t)length + CHECKSUM_BYTES;
  }
  free(file.data);
  close(file.descriptor);
  return done == count;
}
