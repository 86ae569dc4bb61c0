// Each layer as operators. Windows are channels-last, so NCHW is wrapped in transposes, which the optimizer cancels.
#include "graph/layers.h"

#include <cmath>
#include <numeric>

#include "graph/emit.h"
#include "ulna/ops/normalize.h"
#include "ulna/ops/products.h"
#include "ulna/ops/reduce.h"
#include "ulna/ops/shapes.h"

namespace ulna::layers {
namespace {

using ops::BinaryFn;
using ops::UnaryFn;

// The quantization of the elements that an operator moves, if they all have the same.
Encoding moved_encoding(const Op& op, const Values& inputs) {
  std::optional<Encoding> shared;
  for (size_t slot = 0; slot < inputs.size(); ++slot) {
    if (inputs[slot] == nullptr || !op.traits().moved.contains(slot)) continue;
    const Encoding& own = inputs[slot]->type.encoding();
    if (!own.is_quantized_per_tensor() || own != shared.value_or(own)) return {};
    shared = own;
  }
  return shared.value_or(Encoding{});
}

int channel_axis(Layout layout) { return layout == Layout::nchw ? 1 : -1; }

Shape spatial_axes(Layout layout, const Value* x) {
  require(x->rank() >= 3, "{} has no spatial axis", x->type);
  Shape axes = Shape::filled(x->rank() - 2, 0);
  std::iota(axes.begin(), axes.end(), layout == Layout::nchw ? 2 : 1);
  return axes;
}

// A number for each channel, or one for all, in x's real dtype and shaped to broadcast against x. Null stays null.
Value* per_channel(Graph& graph, Layout layout, const Value* x, Value* list) {
  if (list == nullptr) return nullptr;
  const int64_t channels = x->shape()[channel_axis(layout)];
  require(list->rank() <= 1 && (list->shape().count() == 1 || may_equal(list->shape().count(), channels)),
          "{} does not hold one number for each channel of {}", list->type, x->type);
  Shape shape = Shape::filled(layout == Layout::nchw ? x->rank() - 1 : 1, 1);
  shape[0] = -1;
  return reshape(graph, encode(graph, list, {x->type.real_dtype()}), shape);
}

// Arm NN drops a last window that starts past the input when it rounds down too. Only a long pad can make one.
ops::Window without_idle_end(ops::Window window, const Shape& x, const Shape& kernel) {
  if (window.ceil || window.padding != ops::Padding::given) return window;
  const ops::WindowAxes axes = window.resolve(x, kernel);
  for (int i = -kernel.rank(); i < 0; ++i) {
    const ops::WindowAxis& axis = axes[3 + i];
    if (axis.pad_end < axis.extent()) continue;
    require(is_known(axis.input), "a pad as long as the window needs an input of a fixed size");
    if (axis.reach(axis.output - 1, 0) >= axis.input)
      window.pads_end[i] = std::max<int64_t>(axis.reach(axis.output - 2, 0) + axis.extent() - axis.input, 0);
  }
  return window;
}

ops::Activation to_operator(const Activation& activation) {
  const auto& [fn, a, b] = activation;
  switch (fn) {
    case ActivationFn::sigmoid:
      return {{UnaryFn::sigmoid}};
    case ActivationFn::relu:
      return {ops::Unary::relu()};
    case ActivationFn::soft_relu:
      return {{UnaryFn::softplus}};
    case ActivationFn::abs:
      return {{UnaryFn::abs}};
    case ActivationFn::sqrt:
      return {{UnaryFn::sqrt}};
    case ActivationFn::square:
      return {{UnaryFn::square}};
    case ActivationFn::hard_swish:
      return {{UnaryFn::hard_swish}};
    case ActivationFn::gelu:
      return {{UnaryFn::gelu}};
    case ActivationFn::tanh:
      return {{UnaryFn::tanh}, a.value_or(1), b.value_or(1)};
    case ActivationFn::linear:
      return {ops::Unary::clamp(-HUGE_VAL, HUGE_VAL), a.value_or(1), 1, b.value_or(0)};
    case ActivationFn::bounded_relu:
      require(b.value_or(0) <= a.value_or(6), "the upper bound a = {} is below b = {}", a.value_or(6), b.value_or(0));
      return {ops::Unary::clamp(b.value_or(0), a.value_or(6))};
    case ActivationFn::leaky_relu:
      return {{UnaryFn::leaky_relu, a.value_or(0.01F)}};
    case ActivationFn::elu:
      return {{UnaryFn::elu, a.value_or(1)}};
  }
  fail("there is no activation {}", static_cast<int>(fn));
}

}  // namespace

Values Lowering::inputs(size_t required, size_t optional) const {
  require(inputs_.size() <= required + optional, "expected at most {} inputs, not {}", required + optional,
          inputs_.size());
  Values all = inputs_;
  all.resize(required + optional);
  for (size_t slot = 0; slot < required; ++slot) require(all[slot] != nullptr, "input {} is missing", slot);
  return all;
}

Values Lowering::finish(const Op& op, const Values& inputs, size_t results) const {
  std::vector<Encoding> stored(results);
  for (size_t i = 0; i < results; ++i) {
    if (i >= encodings_.size() || encodings_[i].dtype == DType::none)
      stored[i] = moved_encoding(op, inputs);
    else if (encodings_[i].is_quantized_per_tensor())  // An axis could differ between the node and the layer.
      stored[i] = encodings_[i];
  }
  return graph.add_node(op, inputs, stored)->outputs;
}

Value* channels_last(Graph& graph, Layout layout, Value* x) {
  return layout == Layout::nchw ? to_channels_last(graph, x, x->rank()) : x;
}

Value* in_layout(Graph& graph, Layout layout, Value* x) {
  return layout == Layout::nchw ? to_channels_first(graph, x, x->rank()) : x;
}

Values finish_in_layout(const Lowering& to, Layout layout, const Op& op, Values inputs) {
  inputs[0] = channels_last(to.graph, layout, inputs[0]);
  return {in_layout(to.graph, layout, to.finish(op, inputs)[0])};
}

Values Convolution::lower(Lowering& to) const {
  const Values in = to.inputs(2, 1);
  return finish_in_layout(to, layout, ops::Conv{window, groups},
                          {in[0], channels_last(to.graph, layout, in[1]), in[2]});
}

Values DepthwiseConvolution::lower(Lowering& to) const {
  const Values in = to.inputs(2, 1);
  const Shape& weights = in[1]->shape();
  require(weights.rank() >= 3 && weights[0] == 1, "the weights must be [1, H, W, channels], not {}", weights);
  const int64_t channels = in[0]->shape()[channel_axis(layout)];
  require(is_known(channels), "the number of channels must be fixed");
  Shape order = Shape::filled(weights.rank(), 0);
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[0], order[-1]);
  return finish_in_layout(to, layout, ops::Conv{window, channels}, {in[0], transpose(to.graph, in[1], order), in[2]});
}

Values TransposedConvolution::lower(Lowering& to) const {
  const Values in = to.inputs(2, 1);
  return finish_in_layout(to, layout, ops::ConvTranspose{window, groups},
                          {in[0], channels_last(to.graph, layout, in[1]), in[2]});
}

Values FullyConnected::lower(Lowering& to) const {
  const Values in = to.inputs(2, 1);
  const Shape& weights = in[1]->shape();
  require(weights.rank() == 2 && is_known(weights[1]), "the weights must be [outputs, inputs], not {}", weights);
  Value* rows = in[0]->rank() == 2 ? in[0] : reshape(to.graph, in[0], {-1, weights[1]});
  return to.finish(ops::MatMul{.transpose_b = true}, {rows, in[1], in[2]});
}

Values Pooling::lower(Lowering& to) const {
  Value* x = to.inputs(1)[0];
  if (kernel.rank() > 0) {
    const Shape shape = Shape{1, 1}.splice(1, 1, x->shape().permuted(spatial_axes(layout, x)));
    return finish_in_layout(to, layout, ops::Pool{fn, kernel, without_idle_end(window, shape, kernel), counts_padding},
                            {x});
  }
  require(window == ops::Window{}, "pooling over all positions takes no strides, dilations or pads");
  Value* axes = integers(to.graph, spatial_axes(layout, x));
  const ops::Reduce reduce{fn == ops::PoolFn::max ? ops::ReduceFn::max : ops::ReduceFn::mean, true};
  if (fn != ops::PoolFn::l2) return to.finish(reduce, {x, axes});
  return to.finish(ops::Unary{UnaryFn::sqrt}, {to.graph.add(reduce, {unary(to.graph, UnaryFn::square, x), axes})});
}

Values Resize::lower(Lowering& to) const {
  Value* x = to.inputs(1)[0];
  require(!align_corners || !half_pixel, "align_corners and half_pixel exclude each other");
  const ops::Resize resize{
      .interpolation = interpolation,
      .coordinates = align_corners ? ops::Coordinates::align_corners
                     : half_pixel  ? ops::Coordinates::half_pixel
                                   : ops::Coordinates::asymmetric,
      .rounding = align_corners || half_pixel ? ops::Rounding::half_up : ops::Rounding::floor,
      .axes = spatial_axes(Layout::nhwc, x),
  };
  return finish_in_layout(to, layout, resize, {x, nullptr, integers(to.graph, sizes)});
}

Values LocalNormalization::lower(Lowering& to) const {
  Value* x = to.inputs(1)[0];
  require(size > 0, "the size is {}", size);
  const Shape axes = channels == Channels::across ? Shape{-1} : spatial_axes(Layout::nhwc, x);
  const ops::LocalNormalize normalize{axes, size / 2, size / 2, alpha, beta, k, method == Method::contrast};
  return finish_in_layout(to, layout, normalize, {x});
}

Values BatchNormalization::lower(Lowering& to) const {
  Graph& graph = to.graph;
  const Values in = to.inputs(3, 2);
  const auto list = [&](size_t slot) { return per_channel(graph, layout, in[0], in[slot]); };
  Value* scale = unary(graph, UnaryFn::rsqrt, binary(graph, BinaryFn::add, list(2), epsilon));
  if (in[3] != nullptr) scale = binary(graph, BinaryFn::mul, scale, list(3));
  Value* shift = unary(graph, UnaryFn::neg, binary(graph, BinaryFn::mul, list(1), scale));
  if (in[4] != nullptr) shift = binary(graph, BinaryFn::add, shift, list(4));
  return to.finish(ops::Binary{BinaryFn::add}, {binary(graph, BinaryFn::mul, in[0], scale), shift});
}

Values InstanceNormalization::lower(Lowering& to) const {
  const Values in = to.inputs(1, 2);
  const auto list = [&](size_t slot) { return per_channel(to.graph, layout, in[0], in[slot]); };
  return to.finish(ops::Normalize{spatial_axes(layout, in[0]), epsilon}, {in[0], list(1), list(2)});
}

Values Activation::lower(Lowering& to) const {
  Value* x = to.inputs(1)[0];
  const DType dtype = x->type.real_dtype();
  const auto [function, outer, inner, offset] = to_operator(*this);
  if (outer == 1 && inner == 1 && offset == 0) return to.finish(function, {x});
  require(is_float(dtype), "expected floats, not {}", x->type);
  if (inner != 1) x = binary(to.graph, BinaryFn::mul, x, inner);
  if (fn != ActivationFn::linear) x = to.graph.add(function, {x});
  if (offset == 0) return to.finish(ops::Binary{BinaryFn::mul}, {x, scalar(to.graph, outer, dtype)});
  return to.finish(ops::Binary{BinaryFn::add},
                   {binary(to.graph, BinaryFn::mul, x, outer), scalar(to.graph, offset, dtype)});
}

Permute Permute::inverse() const {
  Shape sources;
  for (int place = 0; place < destinations.rank(); ++place) {
    require(std::ranges::count(destinations, place) == 1, "{} is not a permutation", destinations);
    sources.push_back(std::ranges::find(destinations, place) - destinations.begin());
  }
  return {sources};
}

Values Permute::lower(Lowering& to) const {
  Value* x = to.inputs(1)[0];
  require(destinations.rank() == x->rank(), "{} does not permute shape {}", destinations, x->shape());
  return to.finish(ops::Transpose{inverse().destinations}, {x});
}

Values Pad::lower(Lowering& to) const {
  Value* x = to.inputs(1)[0];
  require(before.rank() == after.rank(), "pads {} and {} differ in length", before, after);
  std::vector<int64_t> pads(before.begin(), before.end());
  pads.insert(pads.end(), after.begin(), after.end());
  const Encoding stored = x->type.is_quantized_per_tensor() ? x->type.encoding() : Encoding{x->type.real_dtype()};
  Value* filler = value == 0 ? nullptr : to.graph.constant(Tensor::scalar(value).encoded(stored));
  return to.finish(ops::Pad{mode}, {x, integers(to.graph, pads), filler});
}

Values Lstm::lower(Lowering& to) const {
  const bool is_coupled = !input.input_weights;
  require(!is_coupled || !(input.bias || input.peephole || input.norm), "the input gate has no weights");
  require(!candidate.peephole, "the candidate can't have a peephole");
  require(projection || !projection_bias, "the projection has a bias but no weights");
  const auto gate = [&](const Gate& own) {
    return LstmGate{to.value_of(own.input_weights), to.value_of(own.recurrent_weights), to.value_of(own.bias),
                    to.value_of(own.peephole), to.value_of(own.norm)};
  };
  const LstmLayer layer{.input = gate(input),
                        .forget = gate(forget),
                        .candidate = gate(candidate),
                        .output = gate(output),
                        .projection = to.value_of(projection),
                        .projection_bias = to.value_of(projection_bias),
                        .activation = to_operator(activation),
                        .cell_clip = cell_clip,
                        .projection_clip = projection_clip,
                        .batch_first = batch_first};
  return finish_lstm(to, layer);
}

Values finish_lstm(const Lowering& to, const LstmLayer& layer) {
  Graph& graph = to.graph;
  const Values in = to.inputs(1, 2);
  require(layer.cell_clip >= 0 && layer.projection_clip >= 0, "the clips are {} and {}", layer.cell_clip,
          layer.projection_clip);
  const LstmResults results = add_lstm(graph, layer, in[0], in[1], in[2]);

  Value* width = integers(graph, Shape{times(results.cell->shape()[1], layer.input.input_weights == nullptr ? 3 : 4)});
  Value* scratch_shape = concat(graph, {dimension(graph, results.cell, 0), width}, 0);
  Values all = {graph.add(ops::Expand{}, {scalar(graph, 0, DType::f32), scratch_shape}), results.hidden, results.cell,
                results.output};
  for (Value*& result : all) result = cast(graph, result, in[0]->type.real_dtype());
  return all;
}

Values DetectionPostProcess::lower(Lowering& to) const { return to.finish(settings, to.inputs(3), 4); }

}  // namespace ulna::layers
