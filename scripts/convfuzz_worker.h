/* Makes a C or C++ convolution a worker for `convfuzz run --worker`. C99 or C++11, on POSIX.
 *
 *   static cf_status kernel(cf_call *call) { ...fill call->result.data...; return CF_OK; }
 *
 *   int main(void) {
 *     return cf_serve("mine", "1.0", "{\"ranks\": [2], \"passes\": [\"fwd\"], \"dtypes\": [\"f32\"]}", kernel);
 *   }
 *
 * Include it in one file. The result starts as NaN. Every tensor is 64-byte aligned between margins of NaN, so a
 * stray read spoils the result, and a write to a margin or an input is reported. Names that end in _ are private.
 * SPDX-License-Identifier: MIT
 */
#ifndef CONVFUZZ_WORKER_H
#define CONVFUZZ_WORKER_H

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

#ifdef __cplusplus
#include <exception>
#endif

#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "the protocol's tensors are little-endian"
#endif

enum { CF_MAX_RANK = 6, CF_MAX_PRE_OPS = 3, CF_MAX_POST_OPS = 8 };

typedef enum { CF_OK, CF_UNSUPPORTED, CF_ERROR } cf_status;
typedef enum { CF_FWD, CF_BWD_DATA, CF_BWD_WEIGHTS, CF_BWD_BIAS, CF_TRAINING } cf_pass;
typedef enum { CF_F64, CF_F32, CF_F16, CF_BF16, CF_FP8, CF_I8, CF_U8 } cf_dtype;
typedef enum { CF_TO_I32, CF_TO_F32, CF_TO_U8, CF_TO_I8 } cf_quantized_result;
/* CF_VIEW is any layout that needs a feature of its own. cf_place builds them all. */
typedef enum { CF_CONTIGUOUS, CF_CHANNELS_LAST, CF_STRIDED, CF_VIEW } cf_layout;
typedef enum { CF_EXPLICIT, CF_SAME_UPPER, CF_SAME_LOWER, CF_VALID, CF_OUTPUT_SHAPE } cf_auto_pad;
typedef enum { CF_PAD_ZEROS, CF_PAD_CONSTANT, CF_PAD_REFLECT, CF_PAD_EDGE, CF_PAD_CIRCULAR, CF_SCALE, CF_SHIFT } cf_pre_op;
/* All but the first two need the feature `neighbours`. */
typedef enum {
  CF_ADD, CF_RELU, CF_BATCH_NORM, CF_CLIP, CF_LEAKY_RELU, CF_PRELU,
  CF_ADD_SCALAR, CF_ADD_CHANNEL, CF_MUL_SCALAR, CF_MUL_CHANNEL, CF_MUL,
  CF_SCALAR_ADD, CF_CHANNEL_ADD, CF_TENSOR_ADD, CF_SCALAR_MUL, CF_CHANNEL_MUL, CF_TENSOR_MUL,
  CF_SECOND_READER, CF_SECOND_OUTPUT
} cf_post_op;

/* Dense and in logical order, whatever the case's type and layout. `data` is NULL if the call has no such tensor. */
typedef struct {
  float *data;
  size_t count;
  int ndim;
  int64_t shape[CF_MAX_RANK + 2];
} cf_tensor;

typedef struct {
  cf_dtype weights;
  cf_quantized_result result;
  int64_t x_zero_point, w_zero_point, y_zero_point;
  bool per_channel;
} cf_quantization;

/* One convolution. The members have the names of the case's keys, and per-axis ones have `rank` entries. */
typedef struct {
  bool transposed;
  cf_pass pass;
  cf_dtype dtype;
  int rank;
  int64_t batch, groups, in_channels_per_group, out_channels_per_group;
  int64_t field[CF_MAX_RANK], kernel[CF_MAX_RANK], stride[CF_MAX_RANK], dilation[CF_MAX_RANK];
  int64_t pad_lower[CF_MAX_RANK], pad_upper[CF_MAX_RANK], output_padding[CF_MAX_RANK], input_dilation[CF_MAX_RANK];
  cf_auto_pad auto_pad;
  int post_op_count;
  cf_post_op post_ops[CF_MAX_POST_OPS];
  cf_layout x_layout, w_layout, dy_layout;
  bool unbatched;
  cf_tensor x, w, dy, bias, residual;
  /* The feature `neighbours`. `pre` and `post` have each stage's constant. `field` counts a pad, and `x` does not. */
  int pre_op_count;
  cf_pre_op pre_ops[CF_MAX_PRE_OPS];
  int64_t pre_pad_lower[CF_MAX_RANK], pre_pad_upper[CF_MAX_RANK];
  cf_tensor pre[CF_MAX_PRE_OPS], post[CF_MAX_POST_OPS];
  /* The feature `quantized`. */
  bool quantized;
  cf_quantization quantization;
  cf_tensor x_scale, w_scale, y_scale;
  /* y, dx, dw or db, to be filled. If the implementation gives another shape, set `ndim` and `shape` to that. */
  cf_tensor result;
  /* For CF_TRAINING, the parts of `result` to fill. */
  cf_tensor dx, dw, db;
  /* To have the type checked, set this to the one that the implementation gave, such as "f16" or "i32". */
  const char *result_dtype;
  /* Private: for cf_axis_values, cf_refuse and cf_name_kernel. */
  const char *case_;
  char message_[1024], kernel_name_[80];
} cf_call;

/* An operand in its layout. An element is at buffer[offset + the sum of index * stride over the axes]. */
typedef struct {
  float *buffer;
  int64_t size, offset, strides[CF_MAX_RANK + 2];
} cf_view;

typedef cf_status (*cf_kernel)(cf_call *call);

/* `return cf_refuse(call, CF_ERROR, "code %d", code);` CF_UNSUPPORTED is for documented limits only. */
static inline cf_status cf_refuse(cf_call *call, cf_status status, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(call->message_, sizeof call->message_, format, arguments);
  va_end(arguments);
  return status;
}

/* ---- Reading JSON. It comes from convfuzz, so it is well formed. ---- */

/* Says which of the implementation's kernels ran. Reports count the cases of each. */
static inline void cf_name_kernel(cf_call *call, const char *name) {
  snprintf(call->kernel_name_, sizeof call->kernel_name_, "%s", name);
}

static inline void cf_die_(const char *cause) {
  fprintf(stderr, "convfuzz worker: %s\n", cause);
  exit(1);
}

static inline void *cf_grow_(void *memory, size_t bytes) {
  memory = realloc(memory, bytes ? bytes : 1);
  if (!memory) cf_die_("out of memory");
  return memory;
}

/* The start of the next key or value, or the bracket that closes the list. */
static inline const char *cf_token_(const char *at) { return at + strspn(at, " \t\r\n,:"); }

static inline bool cf_more_(const char *at) { return *at && *at != ']' && *at != '}'; }

/* The token after the value that starts here. */
static inline const char *cf_next_(const char *at) {
  if (*at == '"') {
    for (at++; *at && *at != '"'; at++)
      if (at[0] == '\\' && at[1]) at++; /* An escaped quote does not end it. */
  } else if (*at == '[' || *at == '{') {
    for (at = cf_token_(at + 1); cf_more_(at);) at = cf_next_(at);
  } else {
    return cf_token_(at + strcspn(at, ",]}"));
  }
  if (*at) at++; /* The closing quote or bracket. */
  return cf_token_(at);
}

/* The text of the string that starts here, to be freed. */
static inline char *cf_text_(const char *at) {
  static const char letters[] = "bfnrt", controls[] = "\b\f\n\r\t";
  char *text = (char *)cf_grow_(NULL, (size_t)(cf_next_(at) - at)), *end = text;
  for (at++; *at && *at != '"'; at++) {
    unsigned code;
    if (at[0] != '\\' || !at[1]) {
      *end++ = *at;
    } else if (*++at == 'u' && sscanf(at + 1, "%4x", &code) == 1) {
      *end++ = (char)code; /* Only control characters are sent this way. */
      at += 4;
    } else {
      const char *letter = strchr(letters, *at);
      *end++ = letter ? controls[letter - letters] : *at;
    }
  }
  *end = '\0';
  return text;
}

static inline bool cf_is_(const char *at, const char *word) {
  size_t length = strlen(word);
  return *at == '"' && strncmp(at + 1, word, length) == 0 && at[length + 1] == '"';
}

static inline const char *cf_find_(const char *object, const char *key) {
  for (const char *at = cf_token_(object + 1); cf_more_(at); at = cf_next_(cf_next_(at)))
    if (cf_is_(at, key)) return cf_next_(at);
  return NULL;
}

static inline const char *cf_get_(const char *object, const char *key) {
  const char *value = cf_find_(object, key);
  if (!value) cf_die_("a request lacks a key; use the header that came with this convfuzz");
  return value;
}

static inline int64_t cf_number_(const char *object, const char *key) {
  return strtoll(cf_get_(object, key), NULL, 10);
}

static inline int cf_numbers_(const char *list, int64_t *values, int most) {
  int count = 0;
  for (const char *at = cf_token_(list + 1); cf_more_(at) && count < most; at = cf_next_(at))
    values[count++] = *at == 't' ? 1 : strtoll(at, NULL, 10);
  return count;
}

/* The position of a string among `names`, which ends with NULL. */
static inline int cf_choice_(const char *at, const char *const *names) {
  int index = 0;
  while (names[index] && !cf_is_(at, names[index])) index++;
  if (!names[index]) cf_die_("a request has an unknown name; use the header that came with this convfuzz");
  return index;
}

/* The value of `--target-opt KEY=VALUE`, or `fallback`. Each call allocates, so read options once. */
static inline const char *cf_option(const char *key, const char *fallback) {
  const char *options = getenv("CONVFUZZ_OPTIONS");
  const char *value = options && *options == '{' ? cf_find_(options, key) : NULL;
  return value && *value == '"' ? cf_text_(value) : fallback;
}

/* Reads any per-axis key, such as "kernel_pad_lower" or "flip_kernel" (0 or 1). False if there is no such key. */
static inline bool cf_axis_values(const cf_call *call, const char *key, int64_t values[CF_MAX_RANK]) {
  const char *list = cf_find_(call->case_, key);
  return list && *list == '[' && cf_numbers_(list, values, CF_MAX_RANK) == call->rank;
}

static inline cf_layout cf_layout_(const cf_call *call, const char *name) {
  const char *layout = cf_find_(cf_get_(call->case_, "layout"), name);
  if (!layout || cf_is_(layout, "contiguous")) return CF_CONTIGUOUS;
  return cf_is_(layout, "channels_last") ? CF_CHANNELS_LAST : cf_is_(layout, "strided") ? CF_STRIDED : CF_VIEW;
}

/* Copies an operand into the layout that the case asks for, with NaN around it: cf_place(call, "x", &call->x).
 * Free `buffer` afterwards. */
static inline cf_view cf_place(const cf_call *call, const char *name, const cf_tensor *tensor) {
  const cf_layout layout = cf_layout_(call, name);
  cf_view view;
  memset(&view, 0, sizeof view);
  if (layout == CF_VIEW) {
    const char *given = cf_get_(cf_get_(call->case_, "views"), name);
    view.size = cf_number_(given, "size");
    view.offset = cf_number_(given, "offset");
    cf_numbers_(cf_get_(given, "strides"), view.strides, CF_MAX_RANK + 2);
  } else {
    int64_t step = layout == CF_STRIDED ? 2 : 1;
    for (int place = tensor->ndim - 1; place >= 0; place--) {
      int axis = place;
      if (layout == CF_CHANNELS_LAST && place > 0) axis = place == tensor->ndim - 1 ? 1 : place + 1;
      view.strides[axis] = step;
      step *= tensor->shape[axis] ? tensor->shape[axis] : 1;
    }
    view.offset = layout == CF_STRIDED;
    view.size = view.offset + step;
  }
  view.buffer = (float *)cf_grow_(NULL, (size_t)view.size * sizeof(float));
  memset(view.buffer, 0xff, (size_t)view.size * sizeof(float)); /* A NaN in every element. */
  for (size_t index = 0; index < tensor->count; index++) {
    int64_t address = view.offset, rest = (int64_t)index;
    for (int axis = tensor->ndim - 1; axis >= 0; axis--) {
      address += rest % tensor->shape[axis] * view.strides[axis];
      rest /= tensor->shape[axis];
    }
    view.buffer[address] = tensor->data[index];
  }
  return view;
}

static inline cf_dtype cf_dtype_(const char *at) {
  static const char *const dtypes[] = {"f64", "f32", "f16", "bf16", "fp8", "i8", "u8", NULL};
  return (cf_dtype)cf_choice_(at, dtypes);
}

static inline void cf_read_stages_(cf_call *call, const char *json) {
  static const char *const pre_ops[] = {"pad_zeros",    "pad_constant", "pad_reflect", "pad_edge",
                                        "pad_circular", "scale",        "shift",       NULL};
  static const char *const post_ops[] = {
      "add", "relu", "batch_norm", "clip", "leaky_relu", "prelu",
      "add_scalar", "add_channel", "mul_scalar", "mul_channel", "mul",
      "scalar_add", "channel_add", "tensor_add", "scalar_mul", "channel_mul", "tensor_mul",
      "second_reader", "second_output", NULL};
  const char *before = cf_find_(json, "pre_ops"), *at = before ? cf_token_(before + 1) : "";
  for (; cf_more_(at) && call->pre_op_count < CF_MAX_PRE_OPS; at = cf_next_(at))
    call->pre_ops[call->pre_op_count++] = (cf_pre_op)cf_choice_(at, pre_ops);
  at = cf_token_(cf_get_(json, "post_ops") + 1);
  for (; cf_more_(at) && call->post_op_count < CF_MAX_POST_OPS; at = cf_next_(at))
    call->post_ops[call->post_op_count++] = (cf_post_op)cf_choice_(at, post_ops);
  cf_axis_values(call, "pre_pad_lower", call->pre_pad_lower);
  cf_axis_values(call, "pre_pad_upper", call->pre_pad_upper);
}

static inline void cf_read_quantization_(cf_quantization *quantization, const char *json) {
  static const char *const results[] = {"i32", "f32", "u8", "i8", NULL};
  quantization->weights = cf_dtype_(cf_get_(json, "weights"));
  quantization->result = (cf_quantized_result)cf_choice_(cf_get_(json, "result"), results);
  quantization->x_zero_point = cf_number_(json, "x_zero_point");
  quantization->w_zero_point = cf_number_(json, "w_zero_point");
  quantization->y_zero_point = cf_number_(json, "y_zero_point");
  quantization->per_channel = *cf_get_(json, "per_channel") == 't';
}

static inline void cf_read_case_(cf_call *call, const char *json) {
  static const char *const passes[] = {"fwd", "bwd_data", "bwd_weights", "bwd_bias", "training", NULL};
  static const char *const auto_pads[] = {"none", "same_upper", "same_lower", "valid", "output_shape", NULL};
  const char *quantization = cf_find_(json, "quantization");
  call->case_ = json;
  call->transposed = cf_is_(cf_get_(json, "op"), "transposed");
  call->pass = (cf_pass)cf_choice_(cf_get_(json, "pass"), passes);
  call->dtype = cf_dtype_(cf_get_(json, "dtype"));
  call->auto_pad = (cf_auto_pad)cf_choice_(cf_get_(json, "auto_pad"), auto_pads);
  call->batch = cf_number_(json, "batch");
  call->groups = cf_number_(json, "groups");
  call->in_channels_per_group = cf_number_(json, "in_channels_per_group");
  call->out_channels_per_group = cf_number_(json, "out_channels_per_group");
  call->rank = cf_numbers_(cf_get_(json, "field"), call->field, CF_MAX_RANK);
  cf_axis_values(call, "kernel", call->kernel);
  cf_axis_values(call, "stride", call->stride);
  cf_axis_values(call, "dilation", call->dilation);
  cf_axis_values(call, "pad_lower", call->pad_lower);
  cf_axis_values(call, "pad_upper", call->pad_upper);
  cf_axis_values(call, "output_padding", call->output_padding);
  cf_axis_values(call, "input_dilation", call->input_dilation);
  call->x_layout = cf_layout_(call, "x");
  call->w_layout = cf_layout_(call, "w");
  call->dy_layout = cf_layout_(call, "dy");
  call->unbatched = cf_find_(json, "unbatched") != NULL;
  cf_read_stages_(call, json);
  call->quantized = quantization != NULL;
  if (quantization) cf_read_quantization_(&call->quantization, quantization);
}

/* ---- The channels. Plain descriptors, since strict C99 hides fdopen. ---- */

enum { CF_REQUESTS_ = 3, CF_REPLIES_ = 4 };

typedef struct {
  char *bytes;
  size_t size, capacity;
} cf_buffer_;

static inline void cf_reserve_(cf_buffer_ *buffer, size_t more) {
  if (buffer->size + more <= buffer->capacity) return;
  buffer->capacity = buffer->size + (more > buffer->size ? more : buffer->size);
  buffer->bytes = (char *)cf_grow_(buffer->bytes, buffer->capacity);
}

static inline void cf_append_(cf_buffer_ *buffer, const void *bytes, size_t count) {
  cf_reserve_(buffer, count);
  memcpy(buffer->bytes + buffer->size, bytes, count);
  buffer->size += count;
}

static inline void cf_put_(cf_buffer_ *buffer, const char *text) { cf_append_(buffer, text, strlen(text)); }

static inline void cf_put_number_(cf_buffer_ *buffer, const char *before, int64_t number) {
  char digits[24];
  snprintf(digits, sizeof digits, "%lld", (long long)number);
  cf_put_(buffer, before);
  cf_put_(buffer, digits);
}

/* Anything but printable ASCII is replaced, since a message may have been cut inside a character. */
static inline void cf_put_string_(cf_buffer_ *buffer, const char *before, const char *text) {
  cf_put_(buffer, before);
  cf_put_(buffer, "\"");
  for (; *text; text++) {
    unsigned char byte = (unsigned char)*text;
    if (byte == '"' || byte == '\\') cf_put_(buffer, "\\");
    if (byte < ' ') cf_put_(buffer, " ");
    else if (byte > '~') cf_put_(buffer, "?");
    else cf_append_(buffer, text, 1);
  }
  cf_put_(buffer, "\"");
}

/* Moves `count` bytes one way or the other. */
static inline void cf_transfer_(int descriptor, void *memory, size_t count, bool is_write) {
  for (char *at = (char *)memory; count > 0;) {
    size_t step = count < (1u << 30) ? count : 1u << 30; /* macOS refuses 2 GiB at once. */
    ssize_t done = is_write ? write(descriptor, at, step) : read(descriptor, at, step);
    if (done < 0 && errno == EINTR) continue;
    if (done <= 0) cf_die_("lost contact with convfuzz");
    at += done;
    count -= (size_t)done;
  }
}

/* Reads until `input` holds a whole line, and gives its length with the newline. 0 at the end. */
static inline size_t cf_read_line_(cf_buffer_ *input) {
  for (;;) {
    const char *end = input->size ? (const char *)memchr(input->bytes, '\n', input->size) : NULL;
    if (end) return (size_t)(end - input->bytes) + 1;
    cf_reserve_(input, 4096);
    ssize_t done = read(CF_REQUESTS_, input->bytes + input->size, 4096);
    if (done < 0 && errno == EINTR) continue;
    if (done <= 0) return 0;
    input->size += (size_t)done;
  }
}

static inline int64_t cf_nanoseconds_(void) {
#ifdef CLOCK_MONOTONIC
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
#else
  struct timeval now;
  gettimeofday(&now, NULL);
  return (int64_t)now.tv_sec * 1000000000 + (int64_t)now.tv_usec * 1000;
#endif
}

/* ---- Tensors between margins. ---- */

enum { CF_INPUTS_ = 8 + CF_MAX_PRE_OPS + CF_MAX_POST_OPS, CF_MARGIN_ = 1024, CF_ALIGNMENT_ = 64 };

/* A signalling NaN. Arithmetic changes its bits, so even `+= 0` on a margin shows. */
static const uint32_t CF_POISON_ = 0x7fa5a5a5;

typedef struct {
  void *allocation;
  float *data, *original;
  size_t count;
  int64_t offset;
} cf_block_;

static inline void cf_read_shape_(cf_tensor *tensor, const char *place) {
  tensor->ndim = cf_numbers_(cf_get_(place, "shape"), tensor->shape, CF_MAX_RANK + 2);
  tensor->count = 1;
  for (int axis = 0; axis < tensor->ndim; axis++) tensor->count *= (size_t)tensor->shape[axis];
}

static inline void cf_allocate_(cf_block_ *block, cf_tensor *tensor, const char *place) {
  cf_read_shape_(tensor, place);
  size_t whole = tensor->count + 2 * CF_MARGIN_;
  char *memory = (char *)cf_grow_(NULL, whole * sizeof(float) + CF_ALIGNMENT_);
  float *start = (float *)(void *)(memory + (CF_ALIGNMENT_ - (uintptr_t)memory % CF_ALIGNMENT_));
  for (size_t index = 0; index < whole; index++) memcpy(start + index, &CF_POISON_, sizeof(float));
  block->allocation = memory;
  block->data = tensor->data = start + CF_MARGIN_;
  block->count = tensor->count;
  block->offset = cf_number_(place, "offset");
}

static inline bool cf_is_intact_(const float *margin) {
  for (int index = 0; index < CF_MARGIN_; index++)
    if (memcmp(margin + index, &CF_POISON_, sizeof(float)) != 0) return false;
  return true;
}

static inline void cf_put_damage_(cf_buffer_ *reply, const cf_block_ *block, const char *name) {
  const char *const parts[] = {"", "the margin before ", "the margin after "};
  const bool is_damaged[] = {block->original && memcmp(block->original, block->data, block->count * sizeof(float)) != 0,
                             !cf_is_intact_(block->data - CF_MARGIN_), !cf_is_intact_(block->data + block->count)};
  for (int part = 0; part < 3; part++) {
    if (!is_damaged[part]) continue;
    cf_put_(reply, reply->bytes[reply->size - 1] == '[' ? "\"" : ",\"");
    cf_put_(reply, parts[part]);
    cf_put_(reply, name);
    cf_put_(reply, "\"");
  }
}

static inline void cf_transfer_shared_(int file, const cf_block_ *block, bool is_write) {
  if (lseek(file, (off_t)block->offset, SEEK_SET) < 0) cf_die_("cannot seek in the shared file");
  cf_transfer_(file, block->data, block->count * sizeof(float), is_write);
}

/* ---- Serving. ---- */

static inline cf_status cf_invoke_(cf_kernel kernel, cf_call *call) {
#if defined(__cplusplus) && defined(__cpp_exceptions)
  try {
    return kernel(call);
  } catch (const std::exception &error) {
    return cf_refuse(call, CF_ERROR, "%s", error.what());
  }
#else
  return kernel(call);
#endif
}

static inline void cf_split_result_(cf_call *call, const char *outputs) {
  cf_tensor *const parts[] = {&call->dx, &call->dw, &call->db};
  float *next = call->result.data;
  int index = 0;
  for (const char *at = cf_token_(outputs + 1); cf_more_(at) && index < 3; at = cf_next_(at), index++) {
    cf_read_shape_(parts[index], at);
    parts[index]->data = next;
    next += parts[index]->count;
  }
}

static inline void cf_put_shape_(cf_buffer_ *reply, const cf_tensor *tensor) {
  cf_put_(reply, ",\"shape\":[");
  for (int axis = 0; axis < tensor->ndim && axis < CF_MAX_RANK + 2; axis++)
    cf_put_number_(reply, axis ? "," : "", tensor->shape[axis]);
  cf_put_(reply, "]");
}

static inline void cf_put_outputs_(cf_buffer_ *reply, const cf_call *call) {
  static const char *const names[] = {"y", "dx", "dw", "db"}; /* In the order of cf_pass. */
  const cf_tensor *const parts[] = {NULL, &call->dx, &call->dw, &call->db};
  cf_put_(reply, ",\"outputs\":[");
  for (int index = 0; index < 4; index++) {
    const cf_tensor *output = index == (int)call->pass ? &call->result : parts[index];
    if (!output || !output->data) continue;
    cf_put_string_(reply, reply->bytes[reply->size - 1] == '[' ? "{\"name\":" : ",{\"name\":", names[index]);
    cf_put_shape_(reply, output);
    if (call->result_dtype) cf_put_string_(reply, ",\"dtype\":", call->result_dtype);
    cf_put_(reply, "}");
  }
  cf_put_(reply, "]");
}

static inline void cf_answer_(cf_kernel kernel, const char *request, const char *payload, cf_buffer_ *reply) {
  static const char *const names[] = {
      "x", "w", "dy", "bias", "residual", "x_scale", "w_scale", "y_scale", "pre0", "pre1", "pre2",
      "post0", "post1", "post2", "post3", "post4", "post5", "post6", "post7", NULL};
  cf_call call;
  cf_block_ blocks[CF_INPUTS_ + 1], *result = &blocks[CF_INPUTS_];
  cf_tensor *const inputs[] = {
      &call.x, &call.w, &call.dy, &call.bias, &call.residual, &call.x_scale, &call.w_scale, &call.y_scale,
      &call.pre[0], &call.pre[1], &call.pre[2], &call.post[0], &call.post[1], &call.post[2], &call.post[3],
      &call.post[4], &call.post[5], &call.post[6], &call.post[7]};
  memset(&call, 0, sizeof call);
  memset(blocks, 0, sizeof blocks);
  cf_read_case_(&call, cf_get_(request, "case"));

  int file = -1;
  if (*cf_get_(request, "shared") == '"') {
    char *path = cf_text_(cf_get_(request, "shared"));
    if ((file = open(path, O_RDWR)) < 0) cf_die_("cannot open the shared file");
    free(path);
  }
  for (const char *at = cf_token_(cf_get_(request, "tensors") + 1); cf_more_(at); at = cf_next_(at)) {
    int index = cf_choice_(cf_get_(at, "name"), names);
    cf_block_ *block = &blocks[index];
    cf_allocate_(block, inputs[index], at);
    size_t bytes = block->count * sizeof(float);
    if (file >= 0) cf_transfer_shared_(file, block, false);
    else memcpy(block->data, payload + block->offset, bytes);
    block->original = (float *)memcpy(cf_grow_(NULL, bytes), block->data, bytes);
  }
  cf_allocate_(result, &call.result, cf_get_(request, "result"));
  const cf_tensor wanted = call.result;
  if (call.pass == CF_TRAINING) cf_split_result_(&call, cf_get_(request, "outputs"));

  int64_t started = cf_nanoseconds_();
  cf_status status = cf_invoke_(kernel, &call);
  int64_t elapsed = cf_nanoseconds_() - started;
  fflush(NULL); /* The log must be whole before rules read it. */

  size_t bytes = 0;
  cf_put_number_(reply, "{\"id\":", cf_number_(request, "id"));
  if (status == CF_OK) {
    cf_put_(reply, ",\"status\":\"ok\"");
    cf_put_shape_(reply, &call.result);
    cf_put_outputs_(reply, &call);
    cf_put_(reply, ",\"damaged\":[");
    for (int index = 0; index <= CF_INPUTS_; index++)
      if (blocks[index].data) cf_put_damage_(reply, &blocks[index], names[index] ? names[index] : "the result");
    cf_put_(reply, "]");
    if (call.result.ndim == wanted.ndim &&
        memcmp(call.result.shape, wanted.shape, (size_t)wanted.ndim * sizeof(int64_t)) == 0) {
      if (file >= 0) cf_transfer_shared_(file, result, true);
      else bytes = result->count * sizeof(float);
    }
  } else {
    cf_put_string_(reply, ",\"status\":", status == CF_UNSUPPORTED ? "unsupported" : "error");
    cf_put_string_(reply, ",\"message\":", call.message_);
  }
  if (call.kernel_name_[0]) {
    cf_put_string_(reply, ",\"kernels\":[", call.kernel_name_);
    cf_put_(reply, "]");
  }
  cf_put_number_(reply, ",\"bytes\":", (int64_t)bytes);
  /* An exponent, since a decimal point would depend on the locale. */
  cf_put_number_(reply, ",\"seconds\":", elapsed > 0 ? elapsed : 0);
  cf_put_(reply, "e-9}\n");
  cf_append_(reply, result->data, bytes);

  for (int index = 0; index <= CF_INPUTS_; index++) {
    free(blocks[index].allocation);
    free(blocks[index].original);
  }
  if (file >= 0) close(file);
}

static inline void cf_send_(cf_buffer_ *message) {
  if (fcntl(CF_REQUESTS_, F_SETFD, FD_CLOEXEC) < 0 || fcntl(CF_REPLIES_, F_SETFD, FD_CLOEXEC) < 0)
    cf_die_("this program is a worker; start it with `convfuzz run --worker`");
  cf_transfer_(CF_REPLIES_, message->bytes, message->size, true);
  message->size = 0;
}

/* In place of cf_serve: says why the worker cannot start, such as a bad option. Gives main's exit status. */
static inline int cf_cannot_start(const char *cause) {
  cf_buffer_ message = {NULL, 0, 0};
  cf_put_string_(&message, "{\"protocol\":1,\"error\":", cause);
  cf_put_(&message, "}\n");
  cf_send_(&message);
  free(message.bytes);
  return 1;
}

/* Answers requests until convfuzz has finished, and gives main's exit status. `supports` is the JSON of an
 * adapter's SUPPORTS. In C++, an exception from `kernel` counts as CF_ERROR. */
static inline int cf_serve(const char *name, const char *version, const char *supports, cf_kernel kernel) {
  cf_buffer_ input = {NULL, 0, 0}, message = {NULL, 0, 0};
  cf_put_string_(&message, "{\"protocol\":1,\"shared_memory\":true,\"name\":", name);
  cf_put_string_(&message, ",\"version\":", version);
  cf_put_(&message, ",\"supports\":");
  for (; *supports; supports++) cf_append_(&message, strchr("\r\n", *supports) ? " " : supports, 1);
  cf_put_(&message, "}\n");
  cf_send_(&message);

  for (size_t line; (line = cf_read_line_(&input)) > 0;) {
    input.bytes[line - 1] = '\0';
    size_t end = line + (size_t)cf_number_(input.bytes, "bytes");
    if (input.size < end) {
      cf_reserve_(&input, end - input.size);
      cf_transfer_(CF_REQUESTS_, input.bytes + input.size, end - input.size, false);
      input.size = end;
    }
    cf_answer_(kernel, input.bytes, input.bytes + line, &message);
    cf_send_(&message);
    input.size -= end;
    memmove(input.bytes, input.bytes + end, input.size);
  }
  free(input.bytes);
  free(message.bytes);
  return 0;
}

#endif
