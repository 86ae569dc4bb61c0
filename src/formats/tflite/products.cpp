// Convolutions, matrix products and pooling.
#include "ulna/ops/products.h"

#include "formats/tflite/importer.h"
#include "ulna/ops/pool.h"
#include "ulna/ops/quantize.h"

namespace ulna::tflite {
namespace {

using Scheme = ops::DynamicQuantize::Scheme;

ops::Window window(fb::Padding padding, const Shape& strides, const Shape& dilations = {}) {
  require(padding == fb::Padding::SAME || padding == fb::Padding::VALID, "padding {} is unknown",
          static_cast<int>(padding));
  return {.strides = strides,
          .dilations = dilations,
          .padding = padding == fb::Padding::SAME ? ops::Padding::same_upper : ops::Padding::given};
}

struct Product {
  Op op;
  Value* x;
  Value* weights;
  Value* bias = nullptr;
  fb::Activation activation = fb::Activation::NONE;
  int channel_axis = 0;  // Of the weights.
  Value* output_sizes = nullptr;
  // For dynamic-range weights: how x is quantized, with one scale for each index of its first axes.
  ops::DynamicQuantize dynamic = {Scheme::signed_range, 1};
};

bool has_channel_scales(const Product& product) {
  const Quantization& quantization = *product.weights->type.quantization;
  return quantization.is_per_tensor() || (quantization.block == 0 && quantization.axis == product.channel_axis);
}

// Quantizes x as it comes, sums integers, and scales the sums back.
Value* dynamic_range_product(const Call& call, Product product) {
  Graph& graph = call.graph;
  product.weights = hybrid_weights(graph, product.weights);
  const Quantization& quantization = *product.weights->type.quantization;
  const Values parts = graph.add_node(product.dynamic, {product.x}, {{}, {}, {}})->outputs;
  Value* scale = parts[1];
  Value* zero = product.dynamic.scheme == Scheme::symmetric ? nullptr : parts[2];

  const bool takes_zero = zero == nullptr || product.op.is<ops::MatMul>() || zero->shape().count() == 1;
  const bool is_symmetric = std::ranges::all_of(quantization.zeros, [](int32_t z) { return z == 0; });
  if (!takes_zero || !is_symmetric || !has_channel_scales(product)) {
    Value* steps = binary(graph, Binary::sub, cast(graph, parts[0], DType::f32), cast(graph, parts[2], DType::f32));
    Value* rounded = binary(graph, Binary::mul, steps, scale);
    return call.finish(product.op, {rounded, product.weights, product.bias, nullptr, nullptr, product.output_sizes},
                       product.activation);
  }
  Value* weights = reinterpret(graph, product.weights, {product.weights->type.dtype});
  Value* sums = graph.add(product.op, {parts[0], weights, nullptr, zero, nullptr, product.output_sizes});
  Value* scaled = binary(graph, Binary::mul, cast(graph, sums, DType::f32), scale);
  Value* weight_scales = graph.constant(Tensor::list(quantization.scales));
  if (product.bias == nullptr)
    return call.finish(ops::Binary{Binary::mul}, {scaled, weight_scales}, product.activation);
  return call.finish(ops::Binary{Binary::add}, {binary(graph, Binary::mul, scaled, weight_scales), product.bias},
                     product.activation);
}

// An integer bias counts in the steps of the sums, whatever the file says of it.
Value* scaled_bias(Graph& graph, const Product& product) {
  require(product.x->type.is_quantized_per_tensor() && has_channel_scales(product),
          "an integer bias needs one scale for the input, and one for the weights or each of their channels");
  return in_product_steps(graph, product.bias, product.x->type.scale(), *product.weights->type.quantization);
}

Values lower_product(const Call& call, Product product) {
  Graph& graph = call.graph;
  const Type& x = product.x->type;
  if (product.bias != nullptr && product.bias->rank() != 1) product.bias = reshape(graph, product.bias, {-1});
  if (is_float(x.dtype)) {
    if (product.bias != nullptr) product.bias = encode(graph, product.bias, {x.dtype});
    if (product.weights->type.is_quantized()) return {dynamic_range_product(call, product)};
    require(is_float(product.weights->type.dtype), "the weights are {}, with no quantization", product.weights->type);
    product.weights = cast(graph, product.weights, x.dtype);
  } else if (call.result() == Encoding{DType::i32}) {
    // The sums themselves.
    const auto zero = [&](const Type& type) { return scalar(graph, type.zero(), type.dtype); };
    require_support(product.bias == nullptr, "an int32 result and a bias");
    return {call.finish(
        product.op,
        {reinterpret(graph, product.x, {x.dtype}), reinterpret(graph, product.weights, {product.weights->type.dtype}),
         nullptr, zero(x), zero(product.weights->type), product.output_sizes},
        product.activation)};
  } else {
    require(x.is_quantized() && product.weights->type.is_quantized(), "it multiplies {} by {}", x,
            product.weights->type);
    if (product.bias != nullptr && is_integer(product.bias->type.dtype)) product.bias = scaled_bias(graph, product);
  }
  return {call.finish(product.op, {product.x, product.weights, product.bias, nullptr, nullptr, product.output_sizes},
                      product.activation)};
}

// A dimension of an input that can't really change, though it may not follow from the shape rules.
int64_t fixed_dimension(const Call& call, size_t slot, int axis) {
  const Shape& shape = call[slot]->shape();
  return shape.is_ranked() && is_known(shape[axis]) ? shape[axis] : call.input(slot).shape()[axis];
}

Values conv_2d(const Call& call) {
  const auto& options = call.options<fb::Conv2DOptions>();
  const int64_t channels = fixed_dimension(call, 0, -1);
  const int64_t depth = fixed_dimension(call, 1, -1);
  require(depth > 0 && channels % depth == 0, "weights {} do not fit {} channels", call[1]->type, channels);
  const ops::Conv conv{
      window(options.padding(), {options.stride_h(), options.stride_w()}, {options.dilation_h(), options.dilation_w()}),
      channels / depth};
  Product product{conv, call[0], call[1], call.optional(2), options.activation()};
  if (const auto& quantization = call[1]->type.quantization; quantization != nullptr && conv.groups == 1) {
    const auto& scales = quantization->scales;
    if (std::ranges::count(scales, scales[0]) == std::ssize(scales)) product.dynamic.scheme = Scheme::symmetric;
  }
  return lower_product(call, product);
}

Values depthwise_conv_2d(const Call& call) {
  const auto& options = call.options<fb::DepthwiseConv2DOptions>();
  const ops::Conv conv{
      window(options.padding(), {options.stride_h(), options.stride_w()}, {options.dilation_h(), options.dilation_w()}),
      fixed_dimension(call, 0, -1)};
  Value* weights = transpose(call.graph, call[1], {3, 1, 2, 0});
  return lower_product(call, {conv, call[0], weights, call.optional(2), options.activation()});
}

ops::Window window_3d(const fb::Conv3DOptions& options) {
  return window(options.padding(), {options.stride_d(), options.stride_h(), options.stride_w()},
                {options.dilation_d(), options.dilation_h(), options.dilation_w()});
}

Values conv_3d(const Call& call) {
  const auto& options = call.options<fb::Conv3DOptions>();
  Value* weights = transpose(call.graph, call[1], {4, 0, 1, 2, 3});
  return lower_product(call, {ops::Conv{window_3d(options)}, call[0], weights, call.optional(2), options.activation()});
}

// (output shape, weights, x, bias?). The pads are those of the convolution that would lead from the output to x.
Values transposed(const Call& call, ops::Window forward, Value* weights, fb::Activation activation) {
  const int spatial = forward.strides.rank();
  Value* sizes = folded(call.graph, slice(call.graph, call.list(0), 0, 1, 1 + spatial));
  if (sizes->is_constant() && weights->shape().is_static()) {
    const Shape output = Shape{1, 1}.splice(1, 1, Shape(sizes->known.integers()));
    const ops::WindowAxes axes = forward.resolve(output, weights->shape().slice(1, 1 + spatial));
    for (int axis = 3 - spatial; axis < 3; ++axis) forward.pads_begin.push_back(axes[axis].pad_begin);
    forward.padding = ops::Padding::given;
  }
  return lower_product(call, {ops::ConvTranspose{forward}, call[2], weights, call.optional(3), activation, 0, sizes});
}

Values transpose_conv(const Call& call) {
  const auto& options = call.options<fb::TransposeConvOptions>();
  return transposed(call, window(options.padding(), {options.stride_h(), options.stride_w()}), call[1],
                    options.activation());
}

Values conv_3d_transpose(const Call& call) {
  const auto& options = call.options<fb::Conv3DOptions>();
  return transposed(call, window_3d(options), transpose(call.graph, call[1], {3, 0, 1, 2, 4}), options.activation());
}

ops::DynamicQuantize by_rows(const Value* x, bool asymmetric) {
  return {asymmetric ? Scheme::signed_range : Scheme::symmetric, x->rank() - 1};
}

Values fully_connected(const Call& call) {
  const auto& options = call.options<fb::FullyConnectedOptions>();
  require_support(options.weights_format() == 0, "shuffled weights");
  require(call[1]->rank() == 2, "the weights are {}, not a matrix", call[1]->type);
  const int64_t depth = fixed_dimension(call, 1, 1);
  Value* x = call[0];
  const bool is_matrix = x->shape().is_ranked() && x->rank() == 2 && x->shape()[1] == depth;
  if (!options.keep_dims() && !is_matrix) x = reshape(call.graph, x, {-1, depth});
  const bool has_blocks = call[1]->type.is_quantized() && call[1]->type.quantization->block > 0;
  return lower_product(call, {ops::MatMul{.transpose_b = true}, x, call[1], call.optional(2), options.activation(), 0,
                              nullptr, by_rows(x, options.asymmetric_inputs() || has_blocks)});
}

Values batch_matmul(const Call& call) {
  const auto& options = call.options<fb::BatchMatMulOptions>();
  ops::MatMul matmul{options.transpose_a(), options.transpose_b()};
  Value* x = call[0];
  require(x->rank() >= 2 && call[1]->rank() >= 2, "it multiplies {} by {}", x->type, call[1]->type);
  if (matmul.transpose_a && is_float(x->type.dtype) && call[1]->type.is_quantized()) {
    Shape order = unmoved_axes(x->rank());
    std::swap(order[-1], order[-2]);
    x = transpose(call.graph, x, order);  // So that its rows get the scales.
    matmul.transpose_a = false;
  }
  return lower_product(call, {matmul, x, call[1], nullptr, fb::Activation::NONE, matmul.column_axis(call[1]->shape()),
                              nullptr, by_rows(x, options.asymmetric_inputs())});
}

template <ops::PoolFn kFn>
Values pool_2d(const Call& call) {
  const auto& options = call.options<fb::Pool2DOptions>();
  const ops::Pool pool{kFn,
                       {options.filter_h(), options.filter_w()},
                       window(options.padding(), {options.stride_h(), options.stride_w()})};
  return {call.finish(pool, {call.stored(0)}, options.activation())};
}

constexpr Row kRows[] = {
    {"AVERAGE_POOL_2D", pool_2d<ops::PoolFn::average>},
    {"BATCH_MATMUL", batch_matmul},
    {"CONV_2D", conv_2d},
    {"CONV_3D", conv_3d},
    {"CONV_3D_TRANSPOSE", conv_3d_transpose},
    {"DEPTHWISE_CONV_2D", depthwise_conv_2d},
    {"FULLY_CONNECTED", fully_connected, "No shuffled weights."},
    {"L2_POOL_2D", pool_2d<ops::PoolFn::l2>},
    {"MAX_POOL_2D", pool_2d<ops::PoolFn::max>},
    {"TRANSPOSE_CONV", transpose_conv},
};

}  // namespace

Rows product_rows() { return kRows; }

}  // namespace ulna::tflite
