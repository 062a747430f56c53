/* Crops, flips, resizes, normalises and pads one image in one pass. It knows nothing of TensorFlow. */

#include <stdbool.h>
#include <stdint.h>

typedef enum { FIT_FLOAT32, FIT_BFLOAT16, FIT_FLOAT16, FIT_UINT8 } FitType;

/* The steps, in the order in which they apply. Pairs are height and width. `ops/fitting.py` has the same. */
typedef struct {
  const uint8_t *pixels;
  int64_t height, width, channels;
  int32_t box[4]; /* The top, left, height and width to keep. */
  bool flips_before;
  int32_t scaled[2];
  bool flips_after;
  int32_t window[4]; /* The top and left of what stays visible, and the most that does. */
  float mean[3], factor[3];
  FitType type; /* uint8 is rounded, and not normalised. */
  int32_t padded[2];
} Fit;

/* What is wrong with the arguments, or NULL. Nothing else may be called unless it is NULL. */
const char *fit_problem(const Fit *fit);

int64_t fit_output_bytes(const Fit *fit);

/* Writes every byte of `output`. False if there is no memory for a few lines. */
bool fit_image(const Fit *fit, void *output);
