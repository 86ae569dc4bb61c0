// Which of the library's functions does each operator. Beyond its own `validate`, these refuse only what it would
// compute otherwise than the reference.
#include <arm_compute/core/CPP/CPPTypes.h>
#include <arm_compute/runtime/NEON/functions/NEActivationLayer.h>
#include <arm_compute/runtime/NEON/functions/NEArithmeticAddition.h>
#include <arm_compute/runtime/NEON/functions/NEArithmeticSubtraction.h>
#include <arm_compute/runtime/NEON/functions/NEConvolutionLayer.h>
#include <arm_compute/runtime/NEON/functions/NEDepthwiseConvolutionLayer.h>
#include <arm_compute/runtime/NEON/functions/NEElementwiseOperations.h>
#include <arm_compute/runtime/NEON/functions/NEElementwiseUnaryLayer.h>
#include <arm_compute/runtime/NEON/functions/NEFullyConnectedLayer.h>
#include <arm_compute/runtime/NEON/functions/NENormalizationLayer.h>
#include <arm_compute/runtime/NEON/functions/NEPReluLayer.h>
#include <arm_compute/runtime/NEON/functions/NEPadLayer.h>
#include <arm_compute/runtime/NEON/functions/NEPermute.h>
#include <arm_compute/runtime/NEON/functions/NEPixelWiseMultiplication.h>
#include <arm_compute/runtime/NEON/functions/NEPooling3dLayer.h>
#include <arm_compute/runtime/NEON/functions/NEPoolingLayer.h>
#include <arm_compute/runtime/NEON/functions/NEReductionOperation.h>
#include <arm_compute/runtime/NEON/functions/NEScale.h>
#include <arm_compute/runtime/NEON/functions/NESoftmaxLayer.h>

#include <cmath>

#include "backends/acl/layer.h"
#include "ulna/ops/movement.h"
#include "ulna/ops/products.h"
#include "ulna/ops/reduce.h"
#include "ulna/ops/resize.h"

namespace ulna::acl {
namespace {

using Activation = arm::ActivationFunction;
using ops::BinaryFn;
using ops::ReduceFn;
using ops::UnaryFn;

// [N, W, C] as [N, 1, W, C].
Shape as_image(const Shape& shape) {
  require(shape.rank() <= 4, "it has this only for one or two spatial axes");
  return shape.rank() == 3 ? shape.splice(1, 1, {1}) : shape;
}

Tensor transposed(const Tensor& tensor, const Shape& order) {
  Tensor result = Tensor::uninitialized({tensor.dtype(), tensor.shape().permuted(order)});
  const Tensor stored = tensor.as({tensor.dtype(), tensor.shape()});
  evaluate(ops::Transpose{order}, std::span(&stored, 1), std::span(&result, 1));
  return result.as(tensor.type().with(result.shape()));
}

// Outside products and arithmetic, the library would requantize with a drift of most of a step.
void require_same_encoding(const Task& task) {
  require(task.inputs[0].type().encoding() == task.output.encoding(), "it can't requantize in a {}", task.op.name());
}

// ---- Elementwise

constexpr std::pair<UnaryFn, Activation> kActivations[] = {
    {UnaryFn::abs, Activation::ABS},
    {UnaryFn::elu, Activation::ELU},
    {UnaryFn::gelu, Activation::GELU},
    {UnaryFn::hard_swish, Activation::HARD_SWISH},
    {UnaryFn::leaky_relu, Activation::LEAKY_RELU},
    {UnaryFn::sigmoid, Activation::LOGISTIC},
    {UnaryFn::silu, Activation::SWISH},
    {UnaryFn::softplus, Activation::SOFT_RELU},
    {UnaryFn::square, Activation::SQUARE},
    {UnaryFn::tanh, Activation::TANH},
};

arm::ActivationLayerInfo activation(const ops::Unary& op, const Encoding& x) {
  if (op.fn == UnaryFn::clamp) {
    if (op.alpha == 0 && op.beta == HUGE_VAL) return {Activation::RELU};
    require(op.alpha <= op.beta, "its clamp needs bounds in order");
    // The library quantizes the bounds, which must then be finite.
    const double reach = x.is_quantized() ? 65536.0 * x.scale() : HUGE_VAL;
    return {Activation::LU_BOUNDED_RELU, static_cast<float>(std::clamp(op.beta, -reach, reach)),
            static_cast<float>(std::clamp(op.alpha, -reach, reach))};
  }
  const bool has_alpha = op.fn == UnaryFn::elu || op.fn == UnaryFn::leaky_relu;
  for (const auto& [fn, function] : kActivations)
    if (fn == op.fn) return {function, has_alpha ? static_cast<float>(op.alpha) : 1, 1};
  fail("it has no function for {}", op.fn);
}

void unary(const Task& task, Layer& layer) {
  const auto& op = *task.op.as<ops::Unary>();
  if (op.fn == UnaryFn::exp) return layer.add<arm::NEExpLayer>(layer.input(0), layer.output());
  if (op.fn == UnaryFn::neg) return layer.add<arm::NENegLayer>(layer.input(0), layer.output());
  // It would round the bounds to the input's steps.
  if (op.fn == UnaryFn::clamp) require_same_encoding(task);
  layer.add<arm::NEActivationLayer>(layer.input(0), layer.output(), activation(op, task.inputs[0].type()));
}

void binary(const Task& task, Layer& layer) {
  const Shape& shape = task.output.shape;
  const auto operand = [&](size_t slot) {
    const Shape& own = task.inputs[slot].shape();
    return layer.input(slot, own.splice(0, 0, Shape::filled(shape.rank() - own.rank(), 1)));
  };
  arm::ITensor* a = operand(0);
  arm::ITensor* b = operand(1);
  arm::ITensor* out = layer.output();
  constexpr auto kSaturate = arm::ConvertPolicy::SATURATE;
  const BinaryFn fn = task.op.as<ops::Binary>()->fn;
  require(task.output.dtype != DType::i8 || fn == BinaryFn::add || fn == BinaryFn::sub || fn == BinaryFn::mul,
          "it would round the negative numbers of {} upwards", fn);
  // Past this ratio it leaves fixed point, for loops that can overflow or misread a broadcast.
  for (const Tensor& input : task.inputs)
    require(fn == BinaryFn::mul || !task.output.is_quantized() || !input.type().is_quantized_per_tensor() ||
                input.type().scale() <= 15 * task.output.scale(),
            "its {} needs input scales of at most 15 times the output's", fn);
  switch (fn) {
    case BinaryFn::add:
      return layer.add<arm::NEArithmeticAddition>(a, b, out, kSaturate);
    case BinaryFn::sub:
      return layer.add<arm::NEArithmeticSubtraction>(a, b, out, kSaturate);
    case BinaryFn::mul:
      // It chooses a kernel for SME2 even where it was built without one.
      require(task.output.dtype != DType::i8 || !arm::CPUInfo::get().has_sme2(),
              "its int8 mul crashes on cores with SME");
      return layer.add<arm::NEPixelWiseMultiplication>(a, b, out, 1.0F, kSaturate, arm::RoundingPolicy::TO_ZERO);
    case BinaryFn::div:
      return layer.add<arm::NEElementwiseDivision>(a, b, out);
    case BinaryFn::min:
      return layer.add<arm::NEElementwiseMin>(a, b, out);
    case BinaryFn::max:
      return layer.add<arm::NEElementwiseMax>(a, b, out);
    case BinaryFn::squared_difference:
      return layer.add<arm::NEElementwiseSquaredDiff>(a, b, out);
    case BinaryFn::prelu:
      return layer.add<arm::NEPReluLayer>(a, b, out);
    default:
      fail("it has no function for {}", fn);
  }
}

// ---- Products

// Weights and bias in the types that go with the input's.
struct Parameters {
  Tensor weights, bias;
  arm::ActivationLayerInfo activation;
};

Parameters parameters(const Task& task, int channel_axis) {
  const Inputs in = task.inputs;
  const Type& x = in[0].type();
  const arm::ActivationLayerInfo clamp = task.clamp ? activation(*task.clamp, task.output) : arm::ActivationLayerInfo();
  const int64_t channels = in[1].shape()[channel_axis];
  if (!x.is_quantized()) {
    const auto real = [&](const Tensor& tensor) { return tensor.dequantized().cast(x.dtype); };
    return {real(in[1]), in[2] ? real(in[2]).reshaped({channels}) : Tensor(), clamp};
  }
  require(ops::sums_exactly(x, in[1].type(), channel_axis, task.output), "it has no such mix of encodings");
  const ops::Rescaling how = ops::rescaling(x, in[1].type(), in[2], task.output, channels);
  const auto fits = [](int64_t bias) { return bias >= INT32_MIN && bias <= INT32_MAX; };
  require(how.late_biases.empty() && std::ranges::all_of(how.biases, fits), "its bias has the scale and size of a sum");
  // Only a list of scales lets signed weights meet an unsigned input.
  Quantization scales = *in[1].type().quantization;
  if (in[1].dtype() != x.dtype)
    scales = {scales.is_per_tensor() ? std::vector(channels, scales.scales[0]) : scales.scales, how.weight_zeros,
              channel_axis};
  return {in[1].as({Encoding::quantized(in[1].dtype(), scales), in[1].shape()}),
          Tensor::list(how.biases).cast(DType::i32), clamp};
}

void convolution(const Task& task, Layer& layer) {
  const auto& op = *task.op.as<ops::Conv>();
  const ops::WindowAxes axes = op.axes(task.inputs[0].shape(), task.inputs[1].shape());
  const arm::PadStrideInfo window = pads_and_strides(axes);
  const arm::Size2D dilation(axes[2].dilation, axes[1].dilation);
  for (const ops::WindowAxis& axis : axes)
    require(std::max(axis.pad_begin, axis.pad_end) < axis.extent(), "its windows must reach past the padding");
  arm::ITensor* x = layer.input(0, as_image(task.inputs[0].shape()));
  arm::ITensor* out = layer.output(as_image(task.output.shape));
  const auto [stored, bias, clamp] = parameters(task, 0);
  const Tensor weights = stored.reshaped(as_image(stored.shape()));
  if (op.groups == 1)
    return layer.add<arm::NEConvolutionLayer>(x, layer.keep(weights), layer.keep(bias), out, window, arm::WeightsInfo(),
                                              dilation, clamp);
  require(weights.shape()[-1] == 1, "it has groups only of one channel");
  const Tensor filters = transposed(weights, {3, 1, 2, 0});
  arm::ITensor* kept = layer.keep(filters.reshaped(filters.shape().slice(1, 4)));
  layer.add<arm::NEDepthwiseConvolutionLayer>(x, kept, layer.keep(bias), out, window,
                                              depth_multiplier(*kept->info(), *x->info()), clamp, dilation);
}

void fully_connected(const Task& task, Layer& layer) {
  const auto& op = *task.op.as<ops::MatMul>();
  const Shape& x = task.inputs[0].shape();
  require(!op.transpose_a && task.inputs[1].rank() == 2, "it multiplies only rows by one matrix");
  const auto [stored, bias, clamp] = parameters(task, op.column_axis(task.inputs[1].shape()));
  const Tensor weights = op.transpose_b ? stored : transposed(stored, {1, 0});
  const int64_t rows = x.count(0, x.rank() - 1);
  const int64_t columns = weights.shape()[0];
  // Only its convolution takes a scale for each channel.
  if (weights.type().is_quantized() && !weights.type().is_quantized_per_tensor())
    return layer.add<arm::NEConvolutionLayer>(layer.input(0, Shape{1, 1, rows, x[-1]}),
                                              layer.keep(weights.as(weights.type().with({columns, 1, 1, x[-1]}))),
                                              layer.keep(bias), layer.output(Shape{1, 1, rows, columns}),
                                              arm::PadStrideInfo(), arm::WeightsInfo(), arm::Size2D(1, 1), clamp);
  arm::FullyConnectedLayerInfo info;
  info.activation_info = clamp;
  layer.add<arm::NEFullyConnectedLayer>(layer.input(0, Shape{rows, x[-1]}), layer.keep(weights), layer.keep(bias),
                                        layer.output(Shape{rows, columns}), info);
}

// ---- Windows and reductions

void pool(const Task& task, Layer& layer) {
  const auto& op = *task.op.as<ops::Pool>();
  const Tensor& x = task.inputs[0];
  const ops::WindowAxes axes = op.window.resolve(x.shape(), op.kernel);
  for (const ops::WindowAxis& axis : axes) {
    require(std::max(axis.pad_begin, axis.pad_end) < axis.kernel, "its windows must reach past the padding");
    require(!x.type().is_quantized() || op.fn == ops::PoolFn::max || !op.counts_padding ||
                axis.pad_begin + axis.pad_end == 0,
            "it would pad a quantized average with 0, and not with the zero point");
    const int64_t room = axis.input + axis.pad_begin + axis.pad_end - axis.kernel;
    require(room >= 0 && (!op.window.ceil || ceil_div(room, axis.stride) + 1 == axis.output),
            "it would count the windows otherwise");
  }
  require_same_encoding(task);
  require(!x.type().is_quantized() || op.fn != ops::PoolFn::l2, "it has no quantized L2 pooling");
  require(x.rank() < 5 || op.fn != ops::PoolFn::l2, "its L2 pooling in 3-D gives NaN for a window of zeros");
  const bool is_half = x.dtype() == DType::f16;
  if (x.rank() == 5)
    return layer.add<arm::NEPooling3dLayer>(layer.input(0), layer.output(), pooling_3d(op, axes, is_half));
  layer.add<arm::NEPoolingLayer>(layer.input(0, as_image(x.shape())), layer.output(as_image(task.output.shape)),
                                 pooling_2d(op, axes, is_half));
}

constexpr std::pair<ReduceFn, arm::ReductionOperation> kReductions[] = {
    {ReduceFn::sum, arm::ReductionOperation::SUM},      {ReduceFn::mean, arm::ReductionOperation::MEAN_SUM},
    {ReduceFn::product, arm::ReductionOperation::PROD}, {ReduceFn::max, arm::ReductionOperation::MAX},
    {ReduceFn::min, arm::ReductionOperation::MIN},
};

void reduce(const Task& task, Layer& layer) {
  const auto& op = *task.op.as<ops::Reduce>();
  const Tensor& x = task.inputs[0];
  const Shape is_reduced = op.reduced_axes(task.inputs);
  Shape shape = x.shape();
  require_same_encoding(task);
  if (is_reduced == Shape{0, 1, 1, 0} && op.fn == ReduceFn::mean)
    return layer.add<arm::NEPoolingLayer>(layer.input(0), layer.output(Shape{shape[0], 1, 1, shape[3]}),
                                          global_pooling(ops::PoolFn::average, x.dtype() == DType::f16));
  const auto* row = std::ranges::find(kReductions, op.fn, [](const auto& pair) { return pair.first; });
  require(row != std::end(kReductions), "it has no function for this reduction");
  Shape axes;
  for (int axis = 0; axis < shape.rank(); ++axis)
    if (is_reduced[axis] != 0) axes.push_back(axis);
  require(axes.rank() > 0, "it needs an axis to reduce");
  // It takes one axis at a time, and would round in between.
  const bool picks = op.fn == ReduceFn::max || op.fn == ReduceFn::min;
  require(!x.type().is_quantized() || picks || (axes.rank() == 1 && op.fn == ReduceFn::mean),
          "it has no exact quantized form of this reduction");
  const std::vector<unsigned> reversed = reduction_axes(axes, shape.rank());
  arm::ITensor* from = layer.input(0);
  for (int i = 0; i < axes.rank(); ++i) {
    shape[axes[i]] = 1;
    arm::ITensor* to =
        i + 1 == axes.rank() ? layer.output(shape) : layer.keep(Tensor::uninitialized(x.type().with(shape)));
    layer.add<arm::NEReductionOperation>(from, to, reversed[i], row->second);
    from = to;
  }
}

void local_normalize(const Task& task, Layer& layer) {
  require(task.output.rank() == 4, "it normalizes only images");
  layer.add<arm::NENormalizationLayer>(layer.input(0), layer.output(),
                                       normalization(*task.op.as<ops::LocalNormalize>()));
}

void softmax(const Task& task, Layer& layer) {
  const auto& op = *task.op.as<ops::Softmax>();
  const auto axis = static_cast<int32_t>(reduction_axes({op.axis}, task.output.rank())[0]);
  require(op.beta > 0, "it needs a beta above 0");
  require(axis == 0 || !task.output.is_quantized(), "its quantized softmax is right only along the last axis");
  // In whole vectors of int8 it cuts off at 127 steps below the maximum, so anything that far down must count for
  // nothing.
  if (const Type& x = task.inputs[0].type(); x.dtype == DType::i8 && x.shape[-1] >= 16)
    require(127 * x.scale() * op.beta >= std::max(op.log ? 16.0 : 0.0, std::log(512 * x.shape[-1])),
            "its int8 softmax would overrate the smallest inputs");
  if (op.log) return layer.add<arm::NELogSoftmaxLayer>(layer.input(0), layer.output(), op.beta, axis);
  layer.add<arm::NESoftmaxLayer>(layer.input(0), layer.output(), op.beta, axis);
}

// ---- Moving elements

void pad(const Task& task, Layer& layer) {
  const Inputs in = task.inputs;
  const ops::PadMode mode = task.op.as<ops::Pad>()->mode;
  require(mode != ops::PadMode::edge && mode != ops::PadMode::wrap, "it pads only by a constant or a mirror");
  require(!in[3], "it needs pads for every axis");
  require_same_encoding(task);
  const std::vector<int64_t> pads = in[1].integers();
  require(std::ranges::all_of(pads, [](int64_t size) { return size >= 0; }), "it can't crop");
  arm::PaddingList list;
  for (int rank = in[0].rank(), axis = rank - 1; axis >= 0; --axis) list.emplace_back(pads[axis], pads[rank + axis]);
  const double stored = in[2] ? in[2].encoded(task.output).item<double>() : task.output.zero();
  layer.add<arm::NEPadLayer>(layer.input(0), layer.output(), list, pad_value(task.output, stored),
                             mode == ops::PadMode::constant  ? arm::PaddingMode::CONSTANT
                             : mode == ops::PadMode::reflect ? arm::PaddingMode::REFLECT
                                                             : arm::PaddingMode::SYMMETRIC);
}

void transpose(const Task& task, Layer& layer) {
  require_same_encoding(task);
  Shape order = task.op.as<ops::Transpose>()->order;
  const int rank = task.output.rank();
  for (int axis = order.rank(); axis < rank; ++axis) order.push_back(rank - 1 - axis);
  require(rank <= 4, "it transposes at most four axes");
  require(size_of(task.output.dtype) <= 4, "it can't transpose {}", task.output.dtype);
  layer.add<arm::NEPermute>(layer.input(0), layer.output(), transposition(order));
}

// Where the library puts an output's index in the input.
struct Grid {
  arm::SamplingPolicy policy;
  bool aligns_corners;

  double position(int64_t index, int64_t from, int64_t to, bool is_nearest) const {
    const int64_t ends = aligns_corners && to > 1 ? 1 : 0;
    const float shift = policy == arm::SamplingPolicy::CENTER ? 0.5F : 0;
    const float at =
        (static_cast<float>(index) + shift) * (static_cast<float>(from - ends) / static_cast<float>(to - ends));
    if (is_nearest) return aligns_corners ? std::round(at) : std::floor(at);
    return std::clamp<double>(at - shift, 0, static_cast<double>(from - 1));
  }
};

// Of the many ways to resize, it takes any that samples where one of the library's three does.
void resize(const Task& task, Layer& layer) {
  const auto& op = *task.op.as<ops::Resize>();
  const Shape& from = task.inputs[0].shape();
  const Shape& to = task.output.shape;
  const bool is_nearest = op.interpolation == ops::Interpolation::nearest;
  require(from.rank() == 4 && from[0] == to[0] && from[3] == to[3], "it resizes only the height and width of images");
  require(op.interpolation != ops::Interpolation::cubic && !op.antialias, "it has no cubic or smoothing filter");
  if (is_nearest) require_same_encoding(task);
  arm::ITensor* x = layer.input(0);
  arm::ITensor* out = layer.output();
  const auto agrees = [&](const Grid& grid) {
    for (int axis = 0; axis < 4; ++axis) {
      const auto [taps, indices, weights] = op.sampling(task.inputs, axis);
      for (int64_t i = 0; i * taps < std::ssize(indices); ++i) {
        double position = 0;
        for (int64_t tap = i * taps; tap < (i + 1) * taps; ++tap)
          position += weights[tap] * static_cast<double>(indices[tap]);
        if (indices[i * taps] < 0 || std::abs(position - grid.position(i, from[axis], to[axis], is_nearest)) > 1e-4)
          return false;
      }
    }
    return true;
  };
  constexpr Grid kGrids[] = {{arm::SamplingPolicy::CENTER, false},
                             {arm::SamplingPolicy::TOP_LEFT, false},
                             {arm::SamplingPolicy::TOP_LEFT, true}};
  const Grid* grid = std::ranges::find_if(kGrids, agrees);
  require(grid != std::end(kGrids), "it samples at other places");
  const auto how = is_nearest ? arm::InterpolationPolicy::NEAREST_NEIGHBOR : arm::InterpolationPolicy::BILINEAR;
  layer.add<arm::NEScale>(x, out,
                          arm::ScaleKernelInfo(how, arm::BorderMode::REPLICATE, {}, grid->policy,
                                               /*use_padding=*/false, grid->aligns_corners));
}

constexpr std::pair<std::string_view, void (*)(const Task&, Layer&)> kOperators[] = {
    {"Binary", binary},          {"Conv", convolution}, {"LocalNormalize", local_normalize},
    {"MatMul", fully_connected}, {"Pad", pad},          {"Pool", pool},
    {"Reduce", reduce},          {"Resize", resize},    {"Softmax", softmax},
    {"Transpose", transpose},    {"Unary", unary},
};

}  // namespace

void add_functions(const Task& task, Layer& layer) {
  for (const auto& [name, add] : kOperators) {
    if (name != task.op.name()) continue;
    // The library's plain integers saturate and round otherwise than ulna's, and its 16-bit kernels have gaps.
    const Type& x = task.inputs[0].type();
    require(!task.op.traits().moved.empty() || is_float(x.dtype) || (x.is_quantized() && size_of(x.dtype) == 1),
            "it does not compute in {}", x.dtype);
    require(x.dtype == task.output.dtype, "it needs one element type, not {} and {}", x.dtype, task.output.dtype);
    const auto is_whole = [](const Type& type) { return !type.is_quantized() || type.is_quantized_per_tensor(); };
    require(is_whole(x) && is_whole(task.output), "it needs one scale for a whole tensor");
    const auto is_fixed = [](const Tensor& input) { return !input || input.has_data(); };
    require(add == binary || std::all_of(task.inputs.begin() + 1, task.inputs.end(), is_fixed),
            "it needs constants for all inputs but the first");
    return add(task, layer);
  }
  fail("it has no function for {}", task.op.name());
}

}  // namespace ulna::acl
