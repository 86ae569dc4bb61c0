// Convolutions and matrix products.
#include "ulna/ops/products.h"

#include "formats/armnn/importer.h"
#include "ulna/ops/determinant.h"
#include "ulna/ops/indexing.h"
#include "ulna/ops/shapes.h"

namespace ulna::armnn {
namespace {

using fb::Kind;

// Weights or a bias, as input 1 or 2 or else as the field after. The file's version does not tell which: fully
// connected layers moved theirs to inputs a year before convolutions did.
Slot parameter(const Call& call, int slot, std::string_view what) {
  const Slot found = std::cmp_less(slot, call.inputs.size()) ? call.inputs[slot] : call.constant(call.fields, slot + 1);
  require(found.value != nullptr, "it has no {}", what);
  return found;
}

Value* own_weights(const Call& call) { return quantized(call.graph, parameter(call, 1, "weights")); }

// (x, weights, bias?)
Values operands(const Call& call, Value* weights, bool has_bias) {
  Graph& graph = call.graph;
  Value* x = call[0];
  Value* bias = has_bias ? scaled_bias(graph, parameter(call, 2, "bias"), x->type.scale(), weights) : nullptr;
  if (bias != nullptr && bias->rank() != 1) bias = reshape(graph, bias, {-1});
  if (!is_float(x->type.dtype)) return {x, weights, bias};
  return {x, encode(graph, weights, x->type), bias != nullptr ? encode(graph, bias, x->type) : nullptr};
}

ops::Window window_2d(const fb::Convolution2d& own) {
  return {{own.stride_y(), own.stride_x()},
          {own.dilation_y(), own.dilation_x()},
          {own.top(), own.left()},
          {own.bottom(), own.right()}};
}

Values convolution_2d(Call& call) {
  const auto& own = call.descriptor<fb::Convolution2d>();
  return call.lower(layers::Convolution{layout_of(own.layout()), window_2d(own)},
                    operands(call, own_weights(call), own.has_bias()));
}

// From [multiplier, channels, H, W] to [1, H, W, channels * multiplier]. Whichever axis the file names for them, the
// scales are one for each output channel.
Value* modern_depthwise_weights(Graph& graph, const Slot& weights) {
  const Shape& old = weights.value->shape();
  require(old.is_static() && old.rank() == 4, "the weights must be [multiplier, channels, H, W], not {}", old);
  Encoding encoding = weights.declared.is_quantized() ? weights.declared.encoding() : weights.value->type.encoding();
  if (encoding.is_quantized() && !encoding.is_quantized_per_tensor())
    encoding = Encoding::quantized(encoding.dtype, {encoding.quantization->scales, encoding.quantization->zeros, 3});
  Value* plain = reinterpret(graph, weights.value, {encoding.dtype});
  return reinterpret(graph, reshape(graph, transpose(graph, plain, {2, 3, 1, 0}), {1, old[2], old[3], -1}), encoding);
}

Values depthwise_convolution(Call& call) {
  const auto& own = call.descriptor<fb::Convolution2d>();
  Value* weights = call.file.versions().depthwise_layout() == 0
                       ? modern_depthwise_weights(call.graph, parameter(call, 1, "weights"))
                       : own_weights(call);
  return call.lower(layers::DepthwiseConvolution{layout_of(own.layout()), window_2d(own)},
                    operands(call, weights, own.has_bias()));
}

// The weights are [D, H, W, inputs, outputs] in both layouts.
Values convolution_3d(Call& call) {
  const auto& own = call.descriptor<fb::Convolution3d>();
  const ops::Window window{{own.stride_z(), own.stride_y(), own.stride_x()},
                           {own.dilation_z(), own.dilation_y(), own.dilation_x()},
                           {own.front(), own.top(), own.left()},
                           {own.back(), own.bottom(), own.right()}};
  Value* weights = transpose(call.graph, own_weights(call), {4, 0, 1, 2, 3});
  return finish_in_layout(call.lowering({}), layout_of(own.layout()), ops::Conv{window},
                          operands(call, weights, own.has_bias()));
}

// The descriptor's own output shape is not saved, so the declared one stands for it.
Values transposed_convolution(Call& call) {
  const auto& own = call.descriptor<fb::TransposeConvolution2d>();
  const Layout layout = layout_of(own.layout());
  const ops::Window window{{own.stride_y(), own.stride_x()}, {}, {own.top(), own.left()}, {own.bottom(), own.right()}};
  Values in = operands(call, layers::channels_last(call.graph, layout, own_weights(call)), own.has_bias());
  if (const Shape& result = call.results[0].shape; result.is_static()) {
    const int height = layout == Layout::nchw ? 2 : 1;
    in.insert(in.end(), {nullptr, nullptr, integers(call.graph, Shape{result[height], result[height + 1]})});
  }
  return finish_in_layout(call.lowering({}), layout, ops::ConvTranspose{window}, in);
}

Values fully_connected(Call& call) {
  const auto& own = call.descriptor<fb::FullyConnected>();
  Value* weights = own_weights(call);
  if (!own.outputs_first()) weights = transpose(call.graph, weights, {1, 0});
  return call.lower(layers::FullyConnected{}, operands(call, weights, own.has_bias()));
}

// Arm NN's "adjoint" is the transposed matrix of cofactors.
Value* adjugate(Graph& graph, Value* x) {
  constexpr int64_t kLargest = 64;  // The minors have size⁴ elements.
  const int64_t size = x->shape()[-1];
  require(may_equal(x->shape()[-2], size), "{} does not hold square matrices", x->type);
  require_support(size > 0 && size <= kLargest, "the adjoint of {}", x->type);
  std::vector<int64_t> others;
  std::vector<float> signs;
  for (int64_t i = 0; i < size; ++i) {
    for (int64_t j = 0; j < size; ++j) {
      if (j != i) others.push_back(j);
      signs.push_back((i + j) % 2 == 0 ? 1 : -1);
    }
  }
  Value* rest = graph.constant(Tensor::of(others, {size, size - 1}));
  // [..., dropped row, row, dropped column, column]
  Value* minors = graph.add(ops::Gather{-3}, {graph.add(ops::Gather{-1}, {x, rest}), rest});
  Shape order = unmoved_axes(minors->rank());
  std::rotate(order.end() - 4, order.end() - 2, order.end() - 1);
  Value* sign = graph.constant(Tensor::of(signs, {size, size}).cast(minors->type.dtype));
  return binary(graph, Binary::mul, graph.add(ops::Determinant{}, {transpose(graph, minors, order)}), sign);
}

// Under a channels-last layout, the matrices lie on the two axes before the last.
Values batch_matmul(Call& call) {
  Graph& graph = call.graph;
  const auto& own = call.descriptor<fb::BatchMatMul>();
  const bool has_channels = layout_of(own.layout_a()) == Layout::nhwc;
  require(layout_of(own.layout_a()) == layout_of(own.layout_b()), "the layouts of its inputs do not match");
  const auto rotated = [&](Value* x, int steps) {
    if (!has_channels) return x;
    require(x->rank() >= 3, "{} has no axis for channels", x->type);
    Shape order = unmoved_axes(x->rank());
    std::rotate(order.end() - 3, order.end() - steps, order.end());
    return transpose(graph, x, order);
  };
  Value* a = rotated(call[0], 1);
  Value* b = rotated(call[1], 1);
  if (own.adjugate_a()) a = adjugate(graph, a);
  if (own.adjugate_b()) b = adjugate(graph, b);
  return {rotated(call.finish(ops::MatMul{own.transpose_a(), own.transpose_b()}, {a, b})[0], 2)};
}

constexpr Row kRows[] = {
    {Kind::BatchMatMul, batch_matmul, "An adjoint has at most 64 rows."},
    {Kind::Convolution2d, convolution_2d},
    {Kind::Convolution3d, convolution_3d},
    {Kind::DepthwiseConvolution2d, depthwise_convolution},
    {Kind::FullyConnected, fully_connected},
    {Kind::TransposeConvolution2d, transposed_convolution},
};

}  // namespace

Rows product_rows() { return kRows; }

}  // namespace ulna::armnn
