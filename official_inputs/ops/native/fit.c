/* The arithmetic is that of TensorFlow's ResizeBilinear, operation for operation, so that the bytes are the
 * same. So it must be compiled with -ffp-contract=off, and never with -ffast-math. */

#include "fit.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#if defined(__x86_64__) && defined(__GNUC__)
#include <immintrin.h>
#define MAY_HAVE_AVX2
#endif
/* Most loops are plain, for the compiler to vectorise. With glibc, the loader picks the processor's variant.
 */
#if defined(MAY_HAVE_AVX2) && defined(__GLIBC__) && __has_attribute(target_clones)
#define VECTORISED __attribute__((target_clones("avx2", "default")))
#else
#define VECTORISED
#endif

/* Two neighbouring pixels are read as one word, and two results are written as one vector. */
#define WORD_BYTES 8
#define SPARE_VALUES 2
/* Far more than any image has, and small enough that no product overflows. */
#define MAX_PIXELS ((int64_t)1 << 40)

static const int64_t TYPE_BYTES[] = {
    [FIT_FLOAT32] = 4, [FIT_BFLOAT16] = 2, [FIT_FLOAT16] = 2, [FIT_UINT8] = 1};

/* The two lines or columns that a result lies between, and how far it is towards the second. */
typedef struct {
  int64_t first, second;
  float weight;
} Between;

/* Scratch memory. A *value* is one channel of one visible pixel of a line. */
typedef struct {
  int64_t pixels, values;
  int64_t *offsets; /* For each pixel, where its two neighbours begin in the box's line. */
  float *weights, *mean, *factor, *blended; /* For each value. */
  float *lines[2];                          /* The last two lines that were resized across. */
  int64_t held[2];                          /* Which ones those are. */
  uint8_t *last_line;
} Scratch;

static int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }

static int64_t clamped(float place, int64_t size) {
  return place < 0 ? 0 : smaller((int64_t)place, size - 1);
}

static Between between(int64_t result, int32_t size, int32_t scaled) {
  float place = ((float)result + 0.5f) * ((float)size / (float)scaled) - 0.5f, below = floorf(place);
  return (Between){clamped(below, size), clamped(ceilf(place), size), place - below};
}

static int64_t visible(const Fit *fit, int axis) {
  return smaller(fit->window[2 + axis], fit->scaled[axis] - fit->window[axis]);
}

const char *fit_problem(const Fit *fit) {
  const int64_t size[] = {fit->height, fit->width};
  if (fit->channels != 1 && fit->channels != 3) return "The image must have 1 or 3 channels.";
  for (int axis = 0; axis < 2; axis++) {
    int64_t start = fit->box[axis], length = fit->box[2 + axis];
    if (start < 0 || length < 1 || start + length > size[axis]) return "The box must be a part of the image.";
    if (fit->window[axis] < 0 || fit->window[axis] >= fit->scaled[axis] || fit->window[2 + axis] < 1)
      return "The window must show a part of the scaled image.";
    if (visible(fit, axis) > fit->padded[axis]) return "The padded size must hold what is visible.";
  }
  return (int64_t)fit->padded[0] * fit->padded[1] > MAX_PIXELS ? "The padded size is too large." : NULL;
}

int64_t fit_output_bytes(const Fit *fit) {
  return (int64_t)fit->padded[0] * fit->padded[1] * fit->channels * TYPE_BYTES[fit->type];
}

/* One allocation, which begins at `offsets`. The widest types come first, so that all are aligned. */
static bool allocate(Scratch *s, const Fit *fit) {
  int64_t pixels = visible(fit, 1), room = pixels * fit->channels + SPARE_VALUES;
  int64_t bytes =
      pixels * sizeof(int64_t) + 6 * room * sizeof(float) + fit->box[3] * fit->channels + WORD_BYTES;
  *s = (Scratch){.pixels = pixels, .values = pixels * fit->channels, .held = {-1, -1}};
  if ((uint64_t)bytes > SIZE_MAX || !(s->offsets = calloc((size_t)bytes, 1))) return false;
  s->weights = (float *)(s->offsets + pixels);
  s->mean = s->weights + room;
  s->factor = s->mean + room;
  s->blended = s->factor + room;
  s->lines[0] = s->blended + room;
  s->lines[1] = s->lines[0] + room;
  s->last_line = (uint8_t *)(s->lines[1] + room);
  return true;
}

/* A flip is only another table of columns. With one before resizing, the first of two neighbours is the right
 * one. */
static void tabulate_columns(Scratch *s, const Fit *fit) {
  int64_t channels = fit->channels, last = fit->box[3] - 1;
  for (int64_t pixel = 0; pixel < s->pixels; pixel++) {
    int64_t x = fit->window[1] + pixel;
    Between columns = between(fit->flips_after ? fit->scaled[1] - 1 - x : x, fit->box[3], fit->scaled[1]);
    s->offsets[pixel] = (fit->flips_before ? last - columns.second : columns.first) * channels;
    /* Where both are one pixel, this weight gives exactly that one, whatever lies to its right. */
    if (columns.first == columns.second) columns.weight = fit->flips_before;
    for (int64_t channel = 0; channel < channels; channel++) {
      s->weights[pixel * channels + channel] = columns.weight;
      s->mean[pixel * channels + channel] = fit->mean[channel];
      s->factor[pixel * channels + channel] = fit->factor[channel];
    }
  }
}

static inline void blend_across(float *restrict out, const uint8_t *restrict line, const Scratch *s,
                                int64_t pixel, int channels, bool flips) {
  for (; pixel < s->pixels; pixel++) {
    const uint8_t *pair = line + s->offsets[pixel];
    for (int channel = 0; channel < channels; channel++) {
      float a = pair[channel + channels * flips], b = pair[channel + channels * !flips];
      out[pixel * channels + channel] = a + (b - a) * s->weights[pixel * channels + channel];
    }
  }
}

#ifdef MAY_HAVE_AVX2
/* `blend_across` for three channels, two pixels at a time. Returns how many it has done. */
__attribute__((target("avx2"))) static int64_t blend_across_avx2(float *out, const uint8_t *line,
                                                                 const Scratch *s, bool flips) {
  /* Each picks six of the two words' bytes, as 32-bit numbers. A byte with its top bit set gives a zero. */
  const int32_t zeros = ~0xff, none = ~0;
  const __m256i lefts =
      _mm256_setr_epi32(zeros, zeros | 1, zeros | 2, zeros | 8, zeros | 9, zeros | 10, none, none);
  const __m256i rights = _mm256_add_epi32(lefts, _mm256_setr_epi32(3, 3, 3, 3, 3, 3, 0, 0));
  const __m256i firsts = flips ? rights : lefts, seconds = flips ? lefts : rights;
  const int64_t *offsets = s->offsets, count = s->pixels & ~(int64_t)1;
  const float *weights = s->weights;
#pragma GCC unroll 4
  for (int64_t pixel = 0; pixel < count; pixel += 2) {
    int64_t one, other;
    memcpy(&one, line + offsets[pixel], WORD_BYTES);
    memcpy(&other, line + offsets[pixel + 1], WORD_BYTES);
    __m256i words = _mm256_blend_epi32(_mm256_set1_epi64x(one), _mm256_set1_epi64x(other), 0xcc);
    __m256 a = _mm256_cvtepi32_ps(_mm256_shuffle_epi8(words, firsts));
    __m256 b = _mm256_cvtepi32_ps(_mm256_shuffle_epi8(words, seconds));
    _mm256_storeu_ps(out + 3 * pixel, a + (b - a) * _mm256_loadu_ps(weights + 3 * pixel));
  }
  return count;
}
#endif

/* Line `y` of the box, resized across. It leaves line `kept` where it is. */
static const float *resized_line(Scratch *s, const Fit *fit, int64_t y, int64_t kept) {
  for (int slot = 0; slot < 2; slot++)
    if (s->held[slot] == y) return s->lines[slot];
  int slot = s->held[0] == kept;
  int64_t start = ((fit->box[0] + y) * fit->width + fit->box[1]) * fit->channels;
  int64_t length = fit->box[3] * fit->channels, done = 0;
  const uint8_t *line = fit->pixels + start;
  if (start + length + WORD_BYTES > fit->height * fit->width * fit->channels) /* A word could pass the end. */
    line = memcpy(s->last_line, line, (size_t)length);
#ifdef MAY_HAVE_AVX2
  if (fit->channels == 3 && __builtin_cpu_supports("avx2"))
    done = blend_across_avx2(s->lines[slot], line, s, fit->flips_before);
#endif
  if (fit->channels == 3) blend_across(s->lines[slot], line, s, done, 3, fit->flips_before);
  if (fit->channels == 1) blend_across(s->lines[slot], line, s, done, 1, fit->flips_before);
  s->held[slot] = y;
  return s->lines[slot];
}

VECTORISED static void blend_down(float *restrict out, const float *top, const float *bottom, float weight,
                                  const float *restrict mean, const float *restrict factor, int64_t count) {
  for (int64_t i = 0; i < count; i++) out[i] = (top[i] + (bottom[i] - top[i]) * weight - mean[i]) * factor[i];
}

VECTORISED static void blend_down_to_uint8(uint8_t *restrict out, const float *top, const float *bottom,
                                           float weight, int64_t count) {
  for (int64_t i = 0; i < count; i++)
    out[i] = (uint8_t)(int32_t)(top[i] + (bottom[i] - top[i]) * weight + 0.5f);
}

static inline uint32_t bits_of(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

static inline float float_of(uint32_t bits) {
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

/* Drops the low bits, to the nearest, and from a tie to the even. */
static inline uint32_t rounded(uint32_t bits, int dropped) {
  return (bits + (1u << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
}

VECTORISED static void to_bfloat16(uint16_t *restrict out, const float *restrict values, int64_t count) {
  for (int64_t i = 0; i < count; i++) out[i] = (uint16_t)rounded(bits_of(values[i]), 16);
}

VECTORISED static void to_float16(uint16_t *restrict out, const float *restrict values, int64_t count) {
  const uint32_t infinity = 0x7c00, smallest_normal = bits_of(0x1p-14f), exponent_gap = (127 - 15) << 23;
  for (int64_t i = 0; i < count; i++) {
    uint32_t bits = bits_of(values[i]), size = bits & 0x7fffffff,
             is_tiny = -(uint32_t)(size < smallest_normal);
    uint32_t normal = rounded(size - exponent_gap, 13);
    /* Floats next to one half are as far apart as float16's subnormal numbers, so the sum rounds. */
    uint32_t tiny = bits_of(float_of(size) + 0.5f) - bits_of(0.5f);
    normal = normal < infinity ? normal : infinity;
    out[i] = (uint16_t)((bits >> 16 & 0x8000) | (tiny & is_tiny) | (normal & ~is_tiny));
  }
}

static void write_line(Scratch *s, const Fit *fit, int64_t y, void *out) {
  Between lines = between(fit->window[0] + y, fit->box[2], fit->scaled[0]);
  const float *top = resized_line(s, fit, lines.first, lines.second);
  const float *bottom = resized_line(s, fit, lines.second, lines.first);
  if (fit->type == FIT_UINT8) {
    blend_down_to_uint8(out, top, bottom, lines.weight, s->values);
    return;
  }
  blend_down(fit->type == FIT_FLOAT32 ? out : s->blended, top, bottom, lines.weight, s->mean, s->factor,
             s->values);
  if (fit->type == FIT_BFLOAT16) to_bfloat16(out, s->blended, s->values);
  if (fit->type == FIT_FLOAT16) to_float16(out, s->blended, s->values);
}

bool fit_image(const Fit *fit, void *output) {
  Scratch scratch;
  if (!allocate(&scratch, fit)) return false;
  tabulate_columns(&scratch, fit);
  int64_t lines = visible(fit, 0), line_bytes = fit_output_bytes(fit) / fit->padded[0];
  int64_t visible_bytes = scratch.values * TYPE_BYTES[fit->type];
  uint8_t *out = output;
  for (int64_t y = 0; y < lines; y++, out += line_bytes) {
    write_line(&scratch, fit, y, out);
    memset(out + visible_bytes, 0, (size_t)(line_bytes - visible_bytes));
  }
  memset(out, 0, (size_t)((fit->padded[0] - lines) * line_bytes));
  free(scratch.offsets);
  return true;
}
