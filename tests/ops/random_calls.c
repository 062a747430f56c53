/* Runs the C code on seeded random arguments, sound and unsound, in buffers of the exact size. */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "fit.h"
#include "records.h"

static int32_t below(int64_t limit) { return limit > 0 ? (int32_t)(random() % limit) : 0; }

static int32_t side(bool may_be_long) {
  int kind = below(40);
  return kind < 8 ? 1 : kind == 8 && may_be_long ? 1 + below(70000) : 1 + below(40);
}

static void spoil(Fit *fit) {
  const int32_t odd[] = {0, -1, 1, 41, INT32_MAX, INT32_MIN};
  int32_t *fields[] = {fit->box, fit->box + 2, fit->scaled, fit->window, fit->window + 2, fit->padded};
  fields[below(6)][below(2)] = odd[below(6)];
}

static void add_up(void *sum, int64_t number, const char *payload, size_t bytes) {
  while (bytes--) *(int64_t *)sum += payload[bytes];
}

/* From every offset of a TFRecord file, and a little beyond both its ends. Returns how often that worked. */
static int read_everywhere(const char *path, int64_t size) {
  int64_t sum = 0, done = 0;
  for (int64_t offset = -9; offset < size + 9 && records_are_readable(); offset++)
    for (int count = 1; count < 4; count++)
      done += records_read(path, offset, count, below(99), add_up, &sum);
  return (int)done;
}

int main(int argc, char **argv) {
  int done = 0, refused = 0;
  srandom(1);
  for (int trial = 0; trial < 6000; trial++) {
    int long_axis = below(2);
    int32_t size[] = {side(long_axis == 0), side(long_axis == 1)};
    Fit fit = {.height = size[0],
               .width = size[1],
               .channels = below(2) ? 3 : 1,
               .type = below(4),
               .flips_before = below(2),
               .flips_after = below(2),
               .mean = {1, 2, 3},
               .factor = {1e-7f, 1, 1e4f}};
    for (int axis = 0; axis < 2; axis++) {
      fit.box[axis] = below(2) * below(size[axis]);
      fit.box[2 + axis] = size[axis] - fit.box[axis] - below(2) * below(size[axis] - fit.box[axis]);
      fit.scaled[axis] = side(true);
      fit.window[axis] = below(2) * below(fit.scaled[axis]);
      fit.window[2 + axis] = side(axis == long_axis);
      fit.padded[axis] = fit.window[2 + axis] + below(3);
    }
    if (below(3) == 0) spoil(&fit);
    if (fit_problem(&fit)) {
      refused++;
    } else if (fit_output_bytes(&fit) < 1 << 26) {
      size_t bytes = (size_t)(fit.height * fit.width * fit.channels);
      void *pixels = memset(malloc(bytes), 255, bytes), *output = malloc((size_t)fit_output_bytes(&fit));
      fit.pixels = pixels;
      done += fit_image(&fit, output);
      free(pixels);
      free(output);
    }
  }
  printf("%d %d %d\n", done, refused, read_everywhere(argv[1], atoi(argv[2])));
}
