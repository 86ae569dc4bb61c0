// Layers that combine neighbours: pooling, resizing, normalizing, reducing, and the choice among a detector's boxes.
#include "formats/armnn/importer.h"
#include "ulna/ops/normalize.h"
#include "ulna/ops/reduce.h"

namespace ulna::armnn {
namespace {

using fb::Kind;
using ops::ReduceFn;

// With no strides at all, it pools over all positions.
template <class Descriptor>
Values pool(const Call& call, const Descriptor& own, const Shape& kernel, ops::Window window) {
  using enum ops::PoolFn;
  window.ceil = own.ceil();
  layers::Pooling pooling{layout_of(own.layout()), pick({max, average, l2}, own.function(), "algorithm")};
  if (window.strides != Shape::filled(kernel.rank(), 0))
    pooling = {pooling.layout, pooling.fn, kernel, window, !own.excludes_padding()};
  return call.lower(pooling, {call[0]});
}

Values pool_2d(Call& call) {
  const auto& own = call.descriptor<fb::Pooling2d>();
  return pool(call, own, {own.height(), own.width()},
              {{own.stride_y(), own.stride_x()}, {}, {own.top(), own.left()}, {own.bottom(), own.right()}});
}

Values pool_3d(Call& call) {
  const auto& own = call.descriptor<fb::Pooling3d>();
  return pool(call, own, {own.depth(), own.height(), own.width()},
              {{own.stride_z(), own.stride_y(), own.stride_x()},
               {},
               {own.front(), own.top(), own.left()},
               {own.back(), own.bottom(), own.right()}});
}

template <class Descriptor>
Values resize_by(const Call& call, const Descriptor& own, ops::Interpolation interpolation) {
  return call.lower(
      layers::Resize{
          layout_of(own.layout()), interpolation, {own.height(), own.width()}, own.align_corners(), own.half_pixel()},
      {call[0]});
}

Values resize(Call& call) {
  const auto& own = call.descriptor<fb::Resize>();
  return resize_by(call, own, pick({ops::Interpolation::nearest, ops::Interpolation::linear}, own.method(), "method"));
}

Values resize_bilinear(Call& call) {
  return resize_by(call, call.descriptor<fb::ResizeBilinear>(), ops::Interpolation::linear);
}

Values local_normalization(Call& call) {
  using Layer = layers::LocalNormalization;
  const auto& own = call.descriptor<fb::Normalization>();
  return call.lower(Layer{layout_of(own.layout()),
                          pick({Layer::Channels::across, Layer::Channels::within}, own.channels(), "channel type"),
                          pick({Layer::Method::brightness, Layer::Method::contrast}, own.method(), "method"),
                          own.size(), own.alpha(), own.beta(), own.k()},
                    {call[0]});
}

Values batch_normalization(Call& call) {
  const auto& own = call.descriptor<fb::BatchNormalization>();
  return call.lower(
      layers::BatchNormalization{layout_of(own.layout()), own.epsilon()},
      {call[0], call.member(2, "mean"), call.member(3, "variance"), call.member(5, "gamma"), call.member(4, "beta")});
}

Values instance_normalization(Call& call) {
  const auto& own = call.descriptor<fb::InstanceNormalization>();
  return call.lower(layers::InstanceNormalization{layout_of(own.layout()), own.epsilon()},
                    {call[0], scalar(call.graph, own.gamma(), DType::f32), scalar(call.graph, own.beta(), DType::f32)});
}

// A shape of fewer than four axes counts as if it had ones in front.
Values l2_normalization(Call& call) {
  Graph& graph = call.graph;
  const auto& own = call.descriptor<fb::L2Normalization>();
  const int axis = layout_of(own.layout()) == Layout::nchw ? -3 : -1;
  Value* x = encode(graph, call[0], {DType::f32});  // Squares and epsilon need more range than float16 has.
  Value* axes = integers(graph, x->rank() >= -axis ? Shape{axis} : Shape{});
  Value* sum = graph.add(ops::Reduce{ReduceFn::sum_square, true}, {x, axes});
  return call.finish(ops::Binary{Binary::mul},
                     {x, unary(graph, Unary::rsqrt, binary(graph, Binary::max, sum, own.epsilon()))});
}

template <class Descriptor>
Values softmax(Call& call) {
  const auto& own = call.descriptor<Descriptor>();
  return call.finish(ops::Softmax{own.axis(), std::is_same_v<Descriptor, fb::LogSoftmax>, own.beta()}, {call[0]});
}

// Arm NN makes a list of one where no axis is left.
Values at_least_a_list(const Call& call, Value* x) { return {x->shape() == Shape{} ? reshape(call.graph, x, {1}) : x}; }

template <class Descriptor>
Values reduce_by(const Call& call, const Descriptor& own, ReduceFn fn) {
  Value* axes = integers(call.graph, Shape(all_of(own.axes())));
  return at_least_a_list(call, call.finish(ops::Reduce{fn, own.keep_dims(), true}, {call[0], axes})[0]);
}

Values mean(Call& call) { return reduce_by(call, call.descriptor<fb::Mean>(), ReduceFn::mean); }

Values reduce(Call& call) {
  using enum ReduceFn;
  const auto& own = call.descriptor<fb::Reduce>();
  return reduce_by(call, own, pick({sum, max, mean, min, product}, own.function(), "operation"));
}

Values arg_min_max(Call& call) {
  const auto& own = call.descriptor<fb::ArgMinMax>();
  return at_least_a_list(call, call.graph.add(ops::ArgReduce{own.is_max(), own.axis()}, {call[0]}));
}

Values detection(Call& call) {
  const auto& own = call.descriptor<fb::Detection>();
  // Arm NN writes float32, whatever is declared.
  for (Type& result : call.results) result = {DType::f32, result.shape};
  return call.lower(layers::DetectionPostProcess{{.max_detections = own.max_detections(),
                                                  .max_classes_per_detection = own.max_classes_per_detection(),
                                                  .detections_per_class = own.detections_per_class(),
                                                  .classes = own.classes(),
                                                  .score_threshold = own.score_threshold(),
                                                  .iou_threshold = own.iou_threshold(),
                                                  .regular = own.regular(),
                                                  .y_scale = own.y_scale(),
                                                  .x_scale = own.x_scale(),
                                                  .height_scale = own.height_scale(),
                                                  .width_scale = own.width_scale()}},
                    {call[0], call[1], call.member(2, "anchors")});
}

constexpr Row kRows[] = {
    {Kind::ArgMinMax, arg_min_max},
    {Kind::BatchNormalization, batch_normalization},
    {Kind::DetectionPostProcess, detection},
    {Kind::InstanceNormalization, instance_normalization},
    {Kind::L2Normalization, l2_normalization},
    {Kind::LogSoftmax, softmax<fb::LogSoftmax>},
    {Kind::Mean, mean},
    {Kind::Normalization, local_normalization},
    {Kind::Pooling2d, pool_2d},
    {Kind::Pooling3d, pool_3d},
    {Kind::Reduce, reduce},
    {Kind::Resize, resize},
    {Kind::ResizeBilinear, resize_bilinear},
    {Kind::Softmax, softmax<fb::Softmax>},
};

}  // namespace

Rows statistics_rows() { return kRows; }

}  // namespace ulna::armnn
