/* The ops that TensorFlow sees. Each checks the sizes of its tensors before it touches one. */

#include <stdlib.h>
#include <string.h>

#include "batch_memory.h"
#include "fit.h"
#include "records.h"
#include "tensorflow.h"

#define MAX_INPUTS 10
#define MAX_RANK 8

typedef struct {
  TF_OpKernelContext *context;
  TF_Status *status;
  TF_Tensor *inputs[MAX_INPUTS], *output;
} Call;

static bool is_ok(Call *call) { return TF_GetCode(call->status) == TF_OK; }

/* Whether the call goes on. The first problem is the one that is reported. */
static bool require(Call *call, bool condition, const char *problem) {
  if (is_ok(call) && !condition) TF_SetStatus(call->status, TF_INVALID_ARGUMENT, problem);
  return is_ok(call);
}

static void out_of_memory(Call *call) {
  TF_SetStatus(call->status, TF_RESOURCE_EXHAUSTED, "Out of memory. Use smaller images, or a smaller batch.");
}

static bool read_input(Call *call, int number, void *values, size_t bytes, const char *problem) {
  if (!require(call, TF_TensorByteSize(call->inputs[number]) == bytes, problem)) return false;
  memcpy(values, TF_TensorData(call->inputs[number]), bytes);
  return true;
}

static void run(TF_OpKernelContext *context, void (*compute)(Call *)) {
  Call call = {.context = context, .status = TF_NewStatus()};
  int count = TF_NumInputs(context);
  for (int i = 0; i < count && is_ok(&call); i++) TF_GetInput(context, i, &call.inputs[i], call.status);
  if (is_ok(&call)) compute(&call);
  if (!is_ok(&call)) TF_OpKernelContext_Failure(context, call.status);
  for (int i = 0; i < count; i++) TF_DeleteTensor(call.inputs[i]);
  TF_DeleteTensor(call.output);
  TF_DeleteStatus(call.status);
}

static void fit_op(Call *call) {
  TF_Tensor *image = call->inputs[0];
  if (!require(call, TF_NumDims(image) == 3, "The image must have a height, a width and channels.")) return;
  TF_DataType type = TF_ExpectedOutputDataType(call->context, 0);
  Fit fit = {
      .pixels = TF_TensorData(image),
      .height = TF_Dim(image, 0),
      .width = TF_Dim(image, 1),
      .channels = TF_Dim(image, 2),
      .type = type == TF_FLOAT   ? FIT_FLOAT32
              : type == TF_HALF  ? FIT_FLOAT16
              : type == TF_UINT8 ? FIT_UINT8
                                 : FIT_BFLOAT16,
  };
  size_t per_channel = (fit.channels == 1 ? 1 : 3) * sizeof(float);
  read_input(call, 1, fit.box, sizeof fit.box, "The box must have 4 numbers.");
  read_input(call, 2, &fit.flips_before, 1, "A flip must be one value.");
  read_input(call, 3, fit.scaled, sizeof fit.scaled, "The scaled size must have 2 numbers.");
  read_input(call, 4, &fit.flips_after, 1, "A flip must be one value.");
  read_input(call, 5, fit.window, sizeof fit.window, "The window must have 4 numbers.");
  read_input(call, 8, fit.padded, sizeof fit.padded, "The padded size must have 2 numbers.");
  const char *problem = fit_problem(&fit);
  require(call, !problem, problem);
  read_input(call, 6, fit.mean, per_channel, "The mean must have a number for each channel.");
  if (!read_input(call, 7, fit.factor, per_channel, "The factor must have a number for each channel."))
    return;

  int64_t shape[] = {fit.padded[0], fit.padded[1], fit.channels};
  call->output =
      TF_AllocateOutput(call->context, 0, type, shape, 3, (size_t)fit_output_bytes(&fit), call->status);
  if (is_ok(call) && !fit_image(&fit, TF_TensorData(call->output))) out_of_memory(call);
}

static void release(void *data, size_t bytes, void *unused) { batch_memory_release(data, bytes); }

/* A tensor whose values are not set. */
static void new_batch_op(Call *call) {
  TF_DataType type = TF_ExpectedOutputDataType(call->context, 0);
  size_t rank = TF_TensorByteSize(call->inputs[0]) / sizeof(int64_t), bytes = TF_DataTypeSize(type);
  int64_t shape[MAX_RANK];
  if (!require(call, rank >= 1 && rank <= MAX_RANK, "A batch must have 1 to 8 dimensions.")) return;
  memcpy(shape, TF_TensorData(call->inputs[0]), rank * sizeof(int64_t));
  for (size_t axis = 0; axis < rank; axis++) {
    bool fits =
        shape[axis] > 0 && !__builtin_mul_overflow(bytes, shape[axis], &bytes) && bytes < SIZE_MAX / 4;
    if (!require(call, fits, "A batch must not be empty, or larger than any memory.")) return;
  }
  void *data = batch_memory_take(bytes);
  if (!data) {
    out_of_memory(call);
    return;
  }
  call->output = TF_NewTensor(type, shape, (int)rank, data, bytes, release, NULL);
  TF_SetOutput(call->context, 0, call->output, call->status);
}

/* Writes one row of a batch in place, and gives the row's number. */
static void put_row_op(Call *call) {
  TF_Tensor *batch = call->inputs[0], *row = call->inputs[2];
  int64_t slot = 0, rows = TF_NumDims(batch) ? TF_Dim(batch, 0) : 0;
  size_t bytes = TF_TensorByteSize(row);
  read_input(call, 1, &slot, sizeof slot, "The slot must be one number.");
  if (!require(call, slot >= 0 && slot < rows, "The slot must be one of the batch's rows.")) return;
  bool fits = bytes && TF_NumDims(row) + 1 == TF_NumDims(batch);
  for (int axis = 0; fits && axis < TF_NumDims(row); axis++)
    fits = TF_Dim(row, axis) == TF_Dim(batch, axis + 1);
  if (!require(call, fits, "The row must have the shape of the batch's rows.")) return;
  memcpy((char *)TF_TensorData(batch) + slot * bytes, TF_TensorData(row), bytes);
  TF_SetOutput(call->context, 0, call->inputs[1], call->status);
}

static void keep_record(void *strings, int64_t number, const char *payload, size_t bytes) {
  TF_StringCopy((TF_TString *)strings + number, payload, bytes);
}

/* The records, and empty strings up to the width. */
static void read_records_op(Call *call) {
  int64_t offset = 0, count = 0, buffer_bytes = 0, width = 0;
  read_input(call, 1, &offset, sizeof offset, "The offset must be one number.");
  read_input(call, 2, &count, sizeof count, "The count must be one number.");
  read_input(call, 3, &buffer_bytes, sizeof buffer_bytes, "The buffer's size must be one number.");
  read_input(call, 4, &width, sizeof width, "The width must be one number.");
  require(call, 0 <= count && count <= width && width <= INT32_MAX, "The width must hold the count.");
  if (!require(call, TF_TensorElementCount(call->inputs[0]) == 1, "There must be one path.")) return;
  call->output =
      TF_AllocateOutput(call->context, 0, TF_STRING, &width, 1, width * sizeof(TF_TString), call->status);
  if (!is_ok(call)) return;
  const TF_TString *given = TF_TensorData(call->inputs[0]);
  char *path = strndup(TF_StringGetDataPointer(given), TF_StringGetSize(given));
  bool is_read =
      path && records_read(path, offset, count, buffer_bytes, keep_record, TF_TensorData(call->output));
  require(call, is_read, "The records can't be read.");
  free(path);
}

static void compute_read_records(void *kernel, TF_OpKernelContext *context) { run(context, read_records_op); }
static void compute_fit(void *kernel, TF_OpKernelContext *context) { run(context, fit_op); }
static void compute_new_batch(void *kernel, TF_OpKernelContext *context) { run(context, new_batch_op); }
static void compute_put_row(void *kernel, TF_OpKernelContext *context) { run(context, put_row_op); }

typedef struct {
  const char *name, *type, *inputs[MAX_INPUTS], *output;
  bool is_stateful;
  void (*compute)(void *, TF_OpKernelContext *);
} Op;

#define PLAIN_NUMBERS "{float, bfloat16, half, double, uint8, int8, uint16, int16, int32, int64, bool}"

static const Op OPS[] = {
    {"OfficialInputsFit",
     "dtype: {float, bfloat16, half, uint8}",
     {"image: uint8", "box: int32", "flips_before: bool", "scaled: int32", "flips_after: bool",
      "window: int32", "mean: float", "factor: float", "padded: int32"},
     "fitted: dtype",
     false,
     compute_fit},
    {"OfficialInputsNewBatch",
     "dtype: " PLAIN_NUMBERS,
     {"shape: int64"},
     "batch: dtype",
     true,
     compute_new_batch},
    {"OfficialInputsPutRow",
     "T: " PLAIN_NUMBERS,
     {"batch: T", "slot: int64", "row: T"},
     "done: int64",
     true,
     compute_put_row},
    {"OfficialInputsReadRecords",
     NULL,
     {"path: string", "offset: int64", "count: int64", "buffer_bytes: int64", "width: int64"},
     "records: string",
     true,
     compute_read_records},
};

/* A failure here leaves an op missing, which the check at loading finds. */
__attribute__((constructor)) static void register_ops(void) {
  TF_Status *status = TF_NewStatus();
  for (const Op *op = OPS; op < OPS + sizeof OPS / sizeof *OPS; op++) {
    if (op->compute == compute_read_records && !records_are_readable()) continue;
    TF_OpDefinitionBuilder *builder = TF_NewOpDefinitionBuilder(op->name);
    if (op->type) TF_OpDefinitionBuilderAddAttr(builder, op->type);
    for (const char *const *input = op->inputs; *input; input++)
      TF_OpDefinitionBuilderAddInput(builder, *input);
    TF_OpDefinitionBuilderAddOutput(builder, op->output);
    TF_OpDefinitionBuilderSetIsStateful(builder, op->is_stateful);
    TF_OpDefinitionBuilderSetShapeInferenceFunction(builder, TF_ShapeInferenceContextSetUnknownShape);
    TF_RegisterOpDefinition(builder, status);
    TF_RegisterKernelBuilder(op->name, TF_NewKernelBuilder(op->name, "CPU", NULL, op->compute, NULL), status);
  }
  TF_DeleteStatus(status);
}
