// oneDNN 3 on the CPU, as a convfuzz worker. Options: threads=1, verbose=off.
//
//   examples/onednn/build.sh PREFIX onednn-worker
//   convfuzz run --worker ./onednn-worker
#include "convfuzz_worker.h"

#include <dnnl.hpp>
#include <omp.h>

#include <algorithm>
#include <numeric>
#include <stdexcept>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

static_assert(DNNL_VERSION_MAJOR == 3, "this example needs oneDNN 3");

namespace {

using dnnl::memory;
using Dims = memory::dims;
using Type = memory::data_type;

bool has(dnnl::cpu_isa isa) {
  const auto bits = static_cast<unsigned>(isa);
  return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & bits) == bits;
}

// The CPU engine has no f64, no 8-bit training, and only symmetric i8 weights. Its bf16 needs AVX-512.
// Without VNNI it documents that pairs of u8 products saturate, and that i8 weights are halved and rounded.
std::string supports() {
  const bool has_vnni = has(dnnl::cpu_isa::avx512_core_vnni) || has(dnnl::cpu_isa::avx2_vnni);
  return std::string(R"({"dtypes": ["f32", "u8")") + (has_vnni ? R"(, "i8")" : "") +
         (has(dnnl::cpu_isa::avx512_core) ? R"(, "bf16")" : "") + R"(],
    "ranks": [1, 2, 3],
    "passes": ["fwd", "bwd_data", "bwd_weights", "training"],
    "features": ["groups", "stride", "dilation", "padding", "asymmetric_padding", "bias", "post_ops",
                 "transposed", "output_padding", "layouts", "quantized", "neighbours"],
    "excludes": [["dtype=i8,u8", "pass=bwd_data,bwd_weights,training"], ["strided"],
                 ["u8_weights"], ["w_zero_point"], ["pre_pad"], ["pre_scale"], ["pre_shift"],
                 ["batch_norm"], ["operand_first"], ["second_reader"]],
    "saturates_pairs": )" + (has_vnni ? "false}" : "true}");
}

const dnnl::engine &engine() {
  static const dnnl::engine cpu(dnnl::engine::kind::cpu, 0);
  return cpu;
}

void execute(const dnnl::primitive &primitive, const std::unordered_map<int, memory> &arguments) {
  static dnnl::stream stream(engine());
  primitive.execute(stream, arguments);
  stream.wait();
}

void copy(const memory &from, const memory &to) {
  execute(dnnl::reorder(from, to), {{DNNL_ARG_FROM, from}, {DNNL_ARG_TO, to}});
}

// Dense, with the axes in this order from the outermost.
memory::desc dense(const Dims &dims, Type type, const std::vector<size_t> &order) {
  Dims strides(dims.size());
  int64_t step = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    strides[*axis] = step;
    step *= dims[*axis];
  }
  return {dims, type, strides};
}

struct Operand {
  // How convfuzz holds it, and what the primitive is asked for.
  memory::desc given, asked;
};

Operand activations(const Dims &dims, Type type, cf_layout layout, bool may_choose) {
  std::vector<size_t> order(dims.size());
  std::iota(order.begin(), order.end(), 0);
  memory::desc given = dense(dims, Type::f32, order);
  if (layout == CF_CHANNELS_LAST) std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return {given, may_choose ? memory::desc(dims, type, memory::format_tag::any) : dense(dims, type, order)};
}

// oneDNN's weights are [groups,] out, in, kernel..., transposed or not.
Operand weights(const cf_call &call, Type type) {
  Dims dims{call.out_channels_per_group, call.in_channels_per_group};
  dims.insert(dims.end(), call.kernel, call.kernel + call.rank);
  const bool has_groups = call.groups > 1;
  const size_t out = has_groups ? 1 : 0; // The axis of the output channels.
  if (has_groups) dims.insert(dims.begin(), call.groups);
  std::vector<size_t> order(dims.size());
  std::iota(order.begin(), order.end(), 0);
  if (call.transposed) std::swap(order[out], order[out + 1]);
  memory::desc given = dense(dims, Type::f32, order);
  if (call.w_layout == CF_CONTIGUOUS) return {given, {dims, type, memory::format_tag::any}};
  std::rotate(order.begin() + out + 1, order.begin() + out + 2, order.end());
  return {given, dense(dims, type, order)};
}

Type result_type(cf_quantized_result result) {
  return result == CF_TO_U8 ? Type::u8 : result == CF_TO_I8 ? Type::s8 : result == CF_TO_F32 ? Type::f32 : Type::s32;
}

struct Problem {
  Operand x, w, y, bias;
  Dims stride, dilation, lower, upper;

  explicit Problem(const cf_call &call) {
    const bool is_integer = call.dtype == CF_I8 || call.dtype == CF_U8;
    const Type type = call.dtype == CF_BF16 ? Type::bf16 : call.dtype == CF_F32 ? Type::f32 : Type::s8;
    const Type sums = is_integer ? Type::s32 : type;
    Dims x_dims{call.batch, call.groups * call.in_channels_per_group};
    x_dims.insert(x_dims.end(), call.field, call.field + call.rank);
    const cf_tensor &output = call.pass == CF_FWD ? call.result : call.dy;
    const Dims y_dims(output.shape, output.shape + output.ndim);
    // A case without layouts leaves them all to oneDNN, which is the only way to its blocked kernels.
    const bool may_choose = !call.x_layout && !call.w_layout && !call.dy_layout;
    const cf_layout x_layout = call.pass == CF_BWD_DATA ? call.dy_layout : call.x_layout;
    x = activations(x_dims, call.dtype == CF_U8 ? Type::u8 : type, x_layout, may_choose);
    const Type y_type = call.quantized ? result_type(call.quantization.result) : sums;
    const cf_layout y_layout = call.pass == CF_FWD ? call.x_layout : call.dy_layout;
    y = activations(y_dims, y_type, y_layout, may_choose);
    w = weights(call, type);
    if (call.bias.data) bias = activations({y_dims[1]}, call.x_scale.data ? Type::f32 : sums, CF_CONTIGUOUS, false);
    for (int axis = 0; axis < call.rank; axis++) {
      stride.push_back(call.stride[axis]);
      dilation.push_back(call.dilation[axis] - 1);
      lower.push_back(call.pad_lower[axis]);
      // oneDNN has no output padding, and frameworks crop that much less.
      upper.push_back(call.pad_upper[axis] - call.output_padding[axis]);
    }
  }
};

// A copy in the layout that the primitive chose.
memory load(const cf_tensor &tensor, const Operand &operand, const memory::desc &chosen) {
  memory loaded(chosen, engine());
  copy(memory(operand.given, engine(), tensor.data), loaded);
  return loaded;
}

void store(const memory &computed, const Operand &operand, const cf_tensor &tensor) {
  copy(computed, memory(operand.given, engine(), tensor.data));
}

// What is fused into the forward pass, and the tensors that this reads.
class Fusion {
public:
  dnnl::primitive_attr attributes;
  std::unordered_map<int, memory> arguments;
  // Whether the result must start as the residual.
  bool has_sum = false;

  explicit Fusion(const cf_call &call) : call(call) {
    for (int index = 0; index < call.post_op_count; index++) append(index);
    attributes.set_post_ops(post_ops);
    if (!call.quantized) return;
    const cf_quantization &quantization = call.quantization;
    scale(DNNL_ARG_SRC, call.x_scale, 0);
    // A mask has a bit for each axis along which the scale varies: the groups, if any, and the output channels.
    const int channel_mask = call.groups > 1 ? 0b11 : 0b1;
    scale(DNNL_ARG_WEIGHTS, call.w_scale, quantization.per_channel ? channel_mask : 0);
    scale(DNNL_ARG_DST, call.y_scale, 0);
    zero_point(DNNL_ARG_SRC, quantization.x_zero_point);
    zero_point(DNNL_ARG_DST, quantization.y_zero_point);
  }

private:
  const cf_call &call;
  dnnl::post_ops post_ops;

  // The tensor, shaped to broadcast against the result.
  memory broadcast(const cf_tensor &tensor) const {
    Dims dims(call.rank + 2, 1);
    if (tensor.ndim == 1) dims[1] = tensor.shape[0];
    else dims.assign(tensor.shape, tensor.shape + tensor.ndim);
    return {activations(dims, Type::f32, CF_CONTIGUOUS, false).given, engine(), tensor.data};
  }

  void binary(int index, dnnl::algorithm algorithm, const cf_tensor &tensor) {
    const memory operand = broadcast(tensor);
    post_ops.append_binary(algorithm, operand.get_desc());
    arguments[DNNL_ARG_ATTR_MULTIPLE_POST_OP(index) | DNNL_ARG_SRC_1] = operand;
  }

  void append(int index) {
    using dnnl::algorithm;
    const cf_tensor &constant = call.post[index];
    switch (call.post_ops[index]) {
    case CF_ADD:
      // A sum reads the destination, which has room for one residual, in the result's own type.
      if (has_sum || call.quantized) return binary(index, algorithm::binary_add, call.residual);
      has_sum = true;
      return post_ops.append_sum();
    case CF_RELU: return post_ops.append_eltwise(algorithm::eltwise_relu, 0, 0);
    case CF_LEAKY_RELU: return post_ops.append_eltwise(algorithm::eltwise_relu, constant.data[0], 0);
    case CF_CLIP: return post_ops.append_eltwise(algorithm::eltwise_clip, constant.data[0], constant.data[1]);
    case CF_PRELU:
      arguments[DNNL_ARG_ATTR_MULTIPLE_POST_OP(index) | DNNL_ARG_WEIGHTS] = broadcast(constant);
      return post_ops.append_prelu(0b10);
    case CF_ADD_SCALAR:
    case CF_ADD_CHANNEL: return binary(index, algorithm::binary_add, constant);
    case CF_MUL_SCALAR:
    case CF_MUL_CHANNEL:
    case CF_MUL: return binary(index, algorithm::binary_mul, constant);
    default: throw std::logic_error("this post-op is excluded");
    }
  }

  void scale(int argument, const cf_tensor &tensor, int mask) {
    if (!tensor.data) return;
    attributes.set_scales_mask(argument, mask);
    arguments[DNNL_ARG_ATTR_SCALES | argument] = {dense({tensor.shape[0]}, Type::f32, {0}), engine(), tensor.data};
  }

  void zero_point(int argument, int64_t value) {
    if (value == 0) return;
    attributes.set_zero_points_mask(argument, 0);
    const memory held(dense({1}, Type::s32, {0}), engine());
    *static_cast<int32_t *>(held.get_data_handle()) = static_cast<int32_t>(value);
    arguments[DNNL_ARG_ATTR_ZERO_POINTS | argument] = held;
  }
};

// oneDNN adds the bias after the scales, so it wants real numbers.
memory load_bias(const cf_call &call, const Operand &operand, const memory::desc &chosen) {
  const memory bias = load(call.bias, operand, chosen);
  if (!call.x_scale.data) return bias;
  float *values = static_cast<float *>(bias.get_data_handle());
  for (size_t channel = 0; channel < call.bias.count; channel++)
    values[channel] *= call.x_scale.data[0] * call.w_scale.data[channel % call.w_scale.count];
  return bias;
}

template <class Forward, class BackwardData, class BackwardWeights>
void compute(cf_call &call, dnnl::algorithm algorithm) {
  const Problem p(call);
  const Fusion fusion(call);
  const auto kind = call.pass == CF_FWD ? dnnl::prop_kind::forward_inference : dnnl::prop_kind::forward_training;
  const typename Forward::primitive_desc forward(engine(), kind, algorithm, p.x.asked, p.w.asked, p.bias.asked,
                                                 p.y.asked, p.stride, p.dilation, p.lower, p.upper, fusion.attributes);
  // Each output starts as the NaN that it is given with, unless a sum needs the residual there.
  if (call.pass == CF_FWD) {
    const memory y = load(fusion.has_sum ? call.residual : call.result, p.y, forward.dst_desc());
    std::unordered_map<int, memory> arguments = fusion.arguments;
    arguments[DNNL_ARG_SRC] = load(call.x, p.x, forward.src_desc());
    arguments[DNNL_ARG_WEIGHTS] = load(call.w, p.w, forward.weights_desc());
    arguments[DNNL_ARG_DST] = y;
    if (call.bias.data) arguments[DNNL_ARG_BIAS] = load_bias(call, p.bias, forward.bias_desc());
    cf_name_kernel(&call, forward.impl_info_str());
    execute(Forward(forward), arguments);
    store(y, p.y, call.result);
  }
  const bool is_training = call.pass == CF_TRAINING;
  if (call.pass == CF_BWD_DATA || is_training) {
    const typename BackwardData::primitive_desc backward(
        engine(), algorithm, p.x.asked, p.w.asked, p.y.asked, p.stride, p.dilation, p.lower, p.upper, forward);
    const cf_tensor &output = is_training ? call.dx : call.result;
    const memory dx = load(output, p.x, backward.diff_src_desc());
    cf_name_kernel(&call, backward.impl_info_str());
    execute(BackwardData(backward), {{DNNL_ARG_DIFF_DST, load(call.dy, p.y, backward.diff_dst_desc())},
                                     {DNNL_ARG_WEIGHTS, load(call.w, p.w, backward.weights_desc())},
                                     {DNNL_ARG_DIFF_SRC, dx}});
    store(dx, p.x, output);
  }
  if (call.pass == CF_BWD_WEIGHTS || is_training) {
    const typename BackwardWeights::primitive_desc backward(
        engine(), algorithm, p.x.asked, p.w.asked, p.bias.asked, p.y.asked, p.stride, p.dilation, p.lower, p.upper,
        forward);
    const cf_tensor &output = is_training ? call.dw : call.result;
    std::unordered_map<int, memory> arguments{{DNNL_ARG_DIFF_DST, load(call.dy, p.y, backward.diff_dst_desc())},
                                              {DNNL_ARG_SRC, load(call.x, p.x, backward.src_desc())},
                                              {DNNL_ARG_DIFF_WEIGHTS, load(output, p.w, backward.diff_weights_desc())}};
    if (call.db.data) arguments[DNNL_ARG_DIFF_BIAS] = load(call.db, p.bias, backward.diff_bias_desc());
    // A call has one name, so a training step has that of its weight gradient.
    cf_name_kernel(&call, backward.impl_info_str());
    execute(BackwardWeights(backward), arguments);
    store(arguments[DNNL_ARG_DIFF_WEIGHTS], p.w, output);
    if (call.db.data) store(arguments[DNNL_ARG_DIFF_BIAS], p.bias, call.db);
  }
}

cf_status run(cf_call *call) {
  using namespace dnnl;
  for (int axis = 0; axis < call->rank; axis++)
    if (call->output_padding[axis] - call->pad_upper[axis] >= call->stride[axis])
      return cf_refuse(call, CF_UNSUPPORTED, "oneDNN has no output padding, and cannot crop a whole stride less");
  if (call->transposed)
    compute<deconvolution_forward, deconvolution_backward_data, deconvolution_backward_weights>(
        *call, algorithm::deconvolution_direct);
  else
    compute<convolution_forward, convolution_backward_data, convolution_backward_weights>(
        *call, algorithm::convolution_direct);
  return CF_OK;
}

} // namespace

int main() {
  const int threads = atoi(cf_option("threads", "1"));
  const std::string verbose = cf_option("verbose", "off");
  if (threads < 1 || (verbose != "on" && verbose != "off"))
    return cf_cannot_start("the options are threads=N and verbose=on|off");
  omp_set_num_threads(threads);
  // As ONEDNN_VERBOSE=1, but a finding records it.
  if (verbose == "on") dnnl::set_verbose(1);

  const dnnl::version_t &v = *dnnl::version();
  const std::string version = std::to_string(v.major) + "." + std::to_string(v.minor) + "." + std::to_string(v.patch);
  return cf_serve("onednn", version.c_str(), supports().c_str(), run);
}
