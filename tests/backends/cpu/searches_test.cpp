// Kernels that pick elements: by index, by rank or by overlap.
#include <cmath>

#include "backends/cpu/trial.h"
#include "ulna/ops/detection.h"
#include "ulna/ops/indexing.h"
#include "ulna/ops/reduce.h"

namespace ulna {
namespace {

// Full of ties, and maybe with numbers that are not finite.
Value* contenders(Trial& trial) {
  const int64_t rank = trial.between(1, 3);
  const Shape shape = trial.shape(rank, rank == 1 ? 5000 : rank == 2 ? 200 : 40);
  if (trial.chance(30)) return trial.input({trial.bytes(), shape});
  const Tensor tensor = trial.tensor({DType::f32, shape});
  const float steps = trial.one_of({0.4F, 3.0F, 1e4F});
  for (float& number : tensor.elements<float>()) number = std::round(number * steps);
  for (int64_t left = trial.one_of({0, 0, 9, 500}); left > 0; --left)
    tensor.elements<float>()[trial.between(0, tensor.count() - 1)] = trial.one_of({NAN, INFINITY, -INFINITY});
  return trial.input(tensor);
}

// The index of each element lies in dims[its position % their count]. Some follow the one before.
Value* indices(Trial& trial, const Shape& shape, const Shape& dims) {
  std::vector<int64_t> numbers(shape.count());
  const bool has_runs = trial.chance(40);
  for (int64_t i = 0; i < std::ssize(numbers); ++i) {
    const int64_t dim = dims[i % dims.rank()];
    numbers[i] = has_runs ? i / dims.rank() % dim : trial.between(-dim, dim - 1);
  }
  const Tensor tensor = Tensor::of(numbers, shape).cast(trial.one_of({DType::i32, DType::i64}));
  return trial.chance() ? trial.input(tensor) : trial.graph.constant(tensor);
}

TEST(CpuSearches, GathersAndScatters) {
  for (const bool gathers : {true, false}) {
    expect_like_reference(120, {gathers ? "gather" : "scatter", 0}, [&](Trial& trial) {
      Graph& graph = trial.graph;
      const Shape shape = trial.shape(3, 12);
      const Encoding encoding = trial.one_of<Encoding>({trial.bytes(), {DType::f16}, {DType::f32}, {DType::i64}});
      Value* x = trial.input({encoding, shape});
      const auto axis = static_cast<int>(trial.between(0, 2));
      const int64_t count = trial.between(1, 24);
      if (trial.chance()) {
        Shape picked = shape;
        for (int64_t& dim : picked) dim = trial.between(1, dim);
        picked[axis] = count;
        Value* at = indices(trial, picked, {shape[axis]});
        return gathers ? graph.add(ops::GatherElements{axis}, {x, at}, encoding)
                       : graph.add(ops::ScatterElements{axis}, {x, at, trial.input({encoding, picked})}, encoding);
      }
      const int batch = gathers && axis > 0 && trial.chance() ? 1 : 0;
      Value* at = indices(trial, shape.slice(0, batch).splice(batch, batch, {count, axis + 1 - batch}),
                          shape.slice(batch, axis + 1));
      return gathers ? graph.add(ops::GatherNd{batch}, {x, at}, encoding)
                     : graph.add(ops::ScatterNd{}, {x, at, trial.input({encoding, shape.splice(0, axis + 1, {count})})},
                                 encoding);
    });
  }
}

TEST(CpuSearches, ScattersThatAdd) {
  expect_like_reference(40, {"scatter"}, [](Trial& trial) {
    const Shape shape = trial.shape(2, 40);
    const Shape picked = {trial.between(1, 90), shape[1]};
    Value* x = trial.input({DType::f32, shape});
    Value* updates = trial.input({DType::f32, picked});
    if (trial.chance())
      return trial.graph.add(ops::ScatterNd{ops::Combine::add},
                             {x, indices(trial, {picked[0], 1}, {shape[0]}), updates});
    return trial.graph.add(ops::ScatterElements{0, ops::Combine::add},
                           {x, indices(trial, picked, {shape[0]}), updates});
  });
}

TEST(CpuSearches, ArgReduce) {
  expect_like_reference(150, {"arg reduce"}, [](Trial& trial) {
    Value* x = contenders(trial);
    const auto axis = static_cast<int>(trial.between(-1, x->rank() - 1));
    return trial.graph.add(ops::ArgReduce{trial.chance(), axis, trial.chance(), trial.chance()}, {x});
  });
}

TEST(CpuSearches, TopK) {
  expect_like_reference(150, {"top k", 0}, [](Trial& trial) {
    Value* x = contenders(trial);
    const auto axis = static_cast<int>(trial.between(-1, x->rank() - 1));
    const int64_t k = trial.between(1, std::min(x->shape()[axis], trial.one_of<int64_t>({5, 5000})));
    const Node* node =
        trial.graph.add_node(ops::TopK{axis, trial.chance()}, {x, integers(trial.graph, Shape{k})}, {x->type, {}});
    return node->outputs[trial.chance(75) ? 1 : 0];
  });
}

TEST(CpuSearches, SuppressBoxes) {
  expect_like_reference(40, {"suppress boxes", 0}, [](Trial& trial) {
    Graph& graph = trial.graph;
    const int64_t boxes = trial.between(1, 200);
    const Tensor scores = trial.tensor({DType::f32, {boxes}});
    for (float& score : scores.elements<float>()) score = trial.chance(3) ? NAN : std::round(score * 20);
    const Node* node = graph.add_node(
        ops::SuppressBoxes{},
        {trial.input({DType::f32, {boxes, 4}}), trial.input(scores),
         scalar(graph, static_cast<double>(trial.between(1, 90)), DType::i32),
         scalar(graph, trial.one_of({0.0, 0.1, 0.6}), DType::f32), scalar(graph, trial.one_of({-30, 10}), DType::f32)},
        {{}, {}, {}});
    return node->outputs[trial.between(0, 2)];
  });
}

TEST(CpuSearches, Detection) {
  expect_like_reference(60, {"detection", 0}, [](Trial& trial) {
    const int64_t boxes = trial.between(1, 300);
    const ops::DetectionPostProcess op = {.max_detections = trial.between(1, 40),
                                          .classes = trial.between(1, 50),
                                          .score_threshold = trial.one_of({-1.0F, 0.9F}),
                                          .iou_threshold = trial.one_of({0.1F, 0.6F}),
                                          .y_scale = 10,
                                          .width_scale = 5};
    const Encoding encoding = trial.chance() ? trial.bytes() : Encoding{DType::f32};
    const Tensor scores = trial.tensor({encoding, {1, boxes, op.classes + trial.between(0, 1)}});
    for (int left = 20; left > 0 && !encoding.is_quantized(); --left)
      scores.elements<float>()[trial.between(0, scores.count() - 1)] = -INFINITY;
    const Node* node = trial.graph.add_node(
        op, {trial.input({encoding, {1, boxes, 4}}), trial.input(scores), trial.constant({encoding, {boxes, 4}})},
        {{}, {}, {}, {}});
    return node->outputs[trial.between(0, 3)];
  });
}

}  // namespace
}  // namespace ulna
