#include <cmath>

#include "backends/cpu/trial.h"
#include "ulna/ops/indexing.h"
#include "ulna/ops/movement.h"
#include "ulna/ops/normalize.h"
#include "ulna/ops/pool.h"
#include "ulna/ops/quantize.h"
#include "ulna/ops/reduce.h"
#include "ulna/ops/resize.h"
#include "ulna/ops/sample.h"
#include "ulna/ops/spectral.h"

namespace ulna {
namespace {

Encoding real_or_bytes(Trial& trial) { return trial.chance() ? Encoding{DType::f32} : trial.bytes(); }

Value* any_input(Trial& trial, const Shape& shape) {
  return trial.input({trial.one_of({DType::u8, DType::f16, DType::f32, DType::f32, DType::i64}), shape});
}

Shape small_shape(Trial& trial) {
  const int64_t rank = trial.between(1, 4);
  return trial.shape(rank, rank == 1 ? 3000 : rank == 2 ? 200 : rank == 3 ? 40 : 14);
}

TEST(CpuLayers, Pooling) {
  expect_like_reference(150, {"pool", 1e-5, 1}, [](Trial& trial) {
    const int64_t rank = trial.one_of({1, 2, 2, 3});
    ops::Pool pool = {trial.one_of({ops::PoolFn::max, ops::PoolFn::average}),
                      trial.shape(rank, 3),
                      {trial.shape(rank, 3), trial.shape(rank, 2), trial.shape(rank, 3), trial.shape(rank, 3)},
                      trial.chance()};
    for (Shape* pads : {&pool.window.pads_begin, &pool.window.pads_end})
      for (int64_t& pad : *pads) --pad;
    pool.window.ceil = trial.chance();
    Shape shape = {2};
    while (shape.rank() <= rank) shape.push_back(trial.between(5, rank == 1 ? 200 : 12));
    shape.push_back(trial.between(1, 70));
    Value* x = trial.input({real_or_bytes(trial), shape});
    return trial.graph.add(pool, {x}, x->type);
  });
}

TEST(CpuLayers, Reductions) {
  using ops::ReduceFn;
  expect_like_reference(200, {"reduce", 1e-5, 1}, [](Trial& trial) {
    const Tensor tensor = trial.tensor({real_or_bytes(trial), small_shape(trial)});
    if (tensor.dtype() == DType::f32) {
      for (float& number : tensor.elements<float>()) number += 0.5F;  // Sums that cancel have no accurate answer.
      if (trial.chance(20)) tensor.elements<float>()[trial.between(0, tensor.count() - 1)] = NAN;
    }
    Value* x = trial.input(tensor);
    Shape axes;
    for (int axis = 0; axis < x->rank(); ++axis)
      if (trial.chance()) axes.push_back(axis);
    const ReduceFn fn =
        trial.one_of({ReduceFn::sum, ReduceFn::mean, ReduceFn::max, ReduceFn::min, ReduceFn::l2, ReduceFn::sum_square});
    return trial.graph.add(ops::Reduce{fn, trial.chance()}, {x, integers(trial.graph, axes)}, x->type);
  });
}

TEST(CpuLayers, ReductionsOfStoredBytes) {
  using ops::ReduceFn;
  expect_like_reference(80, {"reduce"}, [](Trial& trial) {
    const Shape shape = {trial.between(1, 5), trial.between(2, 150), trial.between(16, 200)};
    const Tensor tensor = trial.tensor({trial.bytes(), shape});
    // Or else each largest and smallest would be the type's own.
    for (std::byte& byte : std::span(tensor.bytes(), tensor.count()))
      if (trial.chance(98)) byte = std::byte{0x60};
    const Shape axes = trial.one_of<Shape>({{1}, {2}, {0, 2}, {0, 1}});
    const ReduceFn fn = trial.one_of({ReduceFn::sum, ReduceFn::mean, ReduceFn::max, ReduceFn::min});
    return trial.graph.add(ops::Reduce{fn}, {trial.input(tensor), integers(trial.graph, axes)}, Encoding{DType::f32});
  });
}

TEST(CpuLayers, Softmax) {
  expect_like_reference(80, {"softmax", 1e-5, 1}, [](Trial& trial) {
    Value* x = trial.input({real_or_bytes(trial), small_shape(trial)});
    const ops::Softmax op = {static_cast<int>(trial.between(-1, x->rank() - 1)), trial.chance(),
                             trial.one_of({1.0F, 200.0F, -3.0F})};
    return trial.graph.add(op, {x}, x->type);
  });
}

TEST(CpuLayers, Normalization) {
  expect_like_reference(80, {"normalize", 1e-5, 1}, [](Trial& trial) {
    const Shape shape = {trial.between(1, 9), trial.between(3, 30), trial.between(3, 70)};
    const Shape axes = trial.one_of<Shape>({{-1}, {1}, {1, 2}});
    const Shape row = axes == Shape{-1} ? Shape{shape[2]} : Shape{shape[1], axes.rank() == 2 ? shape[2] : 1};
    const auto factor = [&] { return trial.chance() ? trial.constant({DType::f32, row}) : nullptr; };
    Value* x = trial.input({real_or_bytes(trial), shape});
    return trial.graph.add(ops::Normalize{axes, 1e-3F, trial.chance()}, {x, factor(), factor()}, x->type);
  });
}

TEST(CpuLayers, NormalizationByChannels) {
  const struct {
    Shape axes, scaled;  // The second has 1 where the scale varies.
  } forms[] = {{{1, 2}, {0, 0, 0, 1}}, {{1, 3}, {0, 0, 1, 1}}, {{1, 3}, {0, 0, 1, 0}}, {{2, 3}, {0, 1, 0, 0}},
               {{2, 3}, {0, 1, 1, 0}}, {{3}, {0, 1, 0, 0}},    {{2}, {0, 1, 1, 0}},    {{0, 1}, {0, 0, 0, 1}}};
  for (const auto& form : forms) {
    expect_like_reference(8, {"normalize", 1e-5, 1}, [&](Trial& trial) {
      const Shape shape = {trial.between(1, 2), trial.between(2, 300), trial.between(2, 9), trial.between(2, 20)};
      const auto factor = [&] {
        Shape dims = shape;
        for (int axis = 0; axis < 4; ++axis) dims[axis] = form.scaled[axis] == 1 ? dims[axis] : 1;
        return trial.chance(80) ? trial.constant({DType::f32, dims}) : nullptr;
      };
      Value* x = trial.input({real_or_bytes(trial), shape});
      return trial.graph.add(ops::Normalize{form.axes, 1e-3F, trial.chance(80)}, {x, factor(), factor()}, x->type);
    });
  }
}

TEST(CpuLayers, LocalNormalization) {
  expect_like_reference(40, {"local normalize", 1e-5, 1}, [](Trial& trial) {
    Value* x = trial.input({real_or_bytes(trial), small_shape(trial)});
    const ops::LocalNormalize op = {{trial.between(-1, x->rank() - 1)},
                                    trial.between(0, 3),
                                    trial.between(0, 3),
                                    0.3F,
                                    trial.one_of({0.5F, 0.75F, 0.6F}),
                                    2};
    return trial.graph.add(op, {x}, x->type);
  });
}

TEST(CpuLayers, AverageOfWholeImage) {
  expect_like_reference(20, {"pool average", 1e-5, 1}, [](Trial& trial) {
    const Shape shape = trial.shape(3, 30).splice(0, 0, {2});
    Value* x = trial.input({real_or_bytes(trial), shape});
    return trial.graph.add(ops::Pool{ops::PoolFn::average, shape.slice(1, 3)}, {x}, x->type);
  });
}

TEST(CpuLayers, RunningSums) {
  expect_like_reference(40, {"accumulate", 0}, [](Trial& trial) {
    Value* x = trial.input({DType::f32, small_shape(trial)});
    Value* axis = integers(trial.graph, Shape{trial.between(-1, x->rank() - 1)});
    return trial.graph.add(ops::Accumulate{false, trial.chance(), trial.chance()}, {x, axis});
  });
}

TEST(CpuLayers, DynamicQuantization) {
  using enum ops::DynamicQuantize::Scheme;
  expect_like_reference(120, {"dynamic quantize", 0}, [](Trial& trial) {
    const Tensor x = trial.tensor({DType::f32, {trial.between(1, 40), trial.between(1, 2000)}});
    // Halves of a step make ties.
    const float scale = trial.one_of({0.0F, 1.0F, 254.0F});
    for (float& number : x.elements<float>()) number = scale > 1 ? std::round(number * scale) : number * scale;
    if (trial.chance(30)) x.elements<float>()[trial.between(0, x.count() - 1)] = NAN;
    const ops::DynamicQuantize op = {trial.one_of({unsigned_range, signed_range, symmetric}), trial.one_of({0, 1})};
    return trial.graph.add_node(op, {trial.input(x)}, {{}, {}, {}})->outputs[trial.one_of({0, 0, 1, 2})];
  });
}

TEST(CpuLayers, FourierTransforms) {
  expect_like_reference(150, {.kernel = "fourier", .float_error = 2e-6, .may_fall_back = true}, [](Trial& trial) {
    const int64_t length =
        trial.one_of<int64_t>({1, 2, 64, 400, 512, 521, trial.between(3, 100), trial.between(3, 100)});
    const ops::Dft op = {1, trial.chance(), trial.chance()};
    const int64_t parts = op.inverse && op.one_sided ? 2 : trial.between(1, 2);
    const int64_t given = trial.chance() ? length : trial.between(1, length + 9);
    Value* x = trial.input({DType::f32, {trial.between(1, 40), given, trial.one_of({1, 1, 3}), parts}});
    return trial.graph.add(op, {x, integers(trial.graph, Shape{length})});
  });
}

TEST(CpuLayers, ConcatOfDifferentEncodings) {
  expect_like_reference(40, {"copy", 0}, [](Trial& trial) {
    const Shape shape = small_shape(trial);
    const Encoding result = real_or_bytes(trial);
    Value* first = trial.input({trial.bytes(), shape});
    Value* second = trial.input({trial.chance() ? result : real_or_bytes(trial), shape});
    return trial.graph.add(ops::Concat{static_cast<int>(trial.between(0, shape.rank() - 1))}, {first, second}, result);
  });
}

TEST(CpuLayers, Resize) {
  using ops::Coordinates;
  using ops::Interpolation;
  expect_like_reference(120, {.kernel = "resize", .steps = 1, .may_fall_back = true}, [](Trial& trial) {
    ops::Resize op = {trial.one_of({Interpolation::nearest, Interpolation::linear, Interpolation::cubic}),
                      trial.one_of({Coordinates::half_pixel, Coordinates::align_corners, Coordinates::asymmetric})};
    op.axes = trial.one_of<Shape>({{1, 2}, {2, 3}, {1}, {1, 3}});
    op.antialias = op.interpolation != Interpolation::nearest && trial.chance(20);
    Value* x = trial.input({real_or_bytes(trial), trial.shape(3, 20).splice(0, 0, {2})});
    return trial.graph.add(op, {x, nullptr, integers(trial.graph, trial.shape(op.axes.rank(), 40))}, x->type);
  });
}

// Random numbers from `low` to `high`.
Value* spread(Trial& trial, const Shape& shape, float low, float high) {
  const Tensor numbers = trial.tensor({DType::f32, shape});
  for (float& number : numbers.elements<float>()) number = low + (number + 1) / 2 * (high - low);
  return trial.input(numbers);
}

TEST(CpuLayers, GridSample) {
  using ops::Interpolation;
  using Outside = ops::GridSample::Outside;
  using Units = ops::GridSample::Units;
  expect_like_reference(80, {"grid sample", 1e-5, 1}, [](Trial& trial) {
    const ops::GridSample op = {trial.one_of({Interpolation::nearest, Interpolation::linear, Interpolation::cubic}),
                                trial.one_of({Outside::zero, Outside::edge, Outside::reflect}),
                                trial.one_of({Units::edges, Units::corners, Units::pixels})};
    const auto axes = trial.one_of({1, 2, 2, 3});
    const Shape shape = trial.shape(axes, 9).splice(axes, axes, {trial.one_of({1, 3, 16, 70})}).splice(0, 0, {2});
    Value* x = trial.input({real_or_bytes(trial), shape});
    Value* grid =
        spread(trial, {2, trial.between(1, 20), trial.between(1, 20), axes}, -2, op.units == Units::pixels ? 11 : 2);
    return trial.graph.add(op, {x, grid}, x->type);
  });
}

TEST(CpuLayers, RoiAlign) {
  expect_like_reference(60, {"roi align"}, [](Trial& trial) {
    const ops::RoiAlign op = {trial.between(1, 7), trial.between(1, 7), trial.between(0, 3),
                              trial.one_of({1.0F, 0.25F}), trial.chance()};
    std::vector<int64_t> images(trial.between(1, 12));
    for (int64_t& image : images) image = trial.between(0, 1);
    Value* x = trial.input({DType::f32, {2, trial.between(1, 30), trial.between(1, 30), trial.one_of({1, 3, 16, 70})}});
    Value* boxes = spread(trial, {std::ssize(images), 4}, -4, 34);
    return trial.graph.add(op, {x, boxes, trial.input(Tensor::list(images))});
  });
}

TEST(CpuLayers, Transpose) {
  expect_like_reference(200, {"copy", 0}, [](Trial& trial) {
    Shape shape = small_shape(trial);
    if (trial.chance(30)) shape[trial.between(0, shape.rank() - 1)] = trial.between(2, 3);
    Shape order;
    for (int axis = 0; axis < shape.rank(); ++axis) {
      const auto place = static_cast<int>(trial.between(0, axis));
      order = order.splice(place, place, {axis});
    }
    return transpose(trial.graph, any_input(trial, shape), order);
  });
}

TEST(CpuLayers, TransposeWithOneShortSide) {
  expect_like_reference(150, {"copy", 0}, [](Trial& trial) {
    Shape shape = {trial.between(1, 2), trial.between(2, 17), trial.between(1, 300)};
    if (trial.chance()) std::swap(shape[1], shape[2]);
    return transpose(trial.graph, trial.input({trial.one_of({DType::u8, DType::i16, DType::f32}), shape}), {0, 2, 1});
  });
}

TEST(CpuLayers, PaddingInBands) {
  expect_like_reference(8, {"copy", 0}, [](Trial& trial) {
    Value* x = any_input(trial, {trial.between(2, 40), trial.between(30, 70), trial.between(60, 200)});
    return trial.graph.add(ops::Pad{}, {x, integers(trial.graph, Shape{0, 1, 2, 0, 2, 1})});
  });
}

TEST(CpuLayers, OtherCopies) {
  expect_like_reference(300, {"copy", 0}, [](Trial& trial) {
    Graph& graph = trial.graph;
    Shape shape = small_shape(trial);
    const auto axis = static_cast<int>(trial.between(0, shape.rank() - 1));
    Value* x = any_input(trial, shape);
    const auto list = [&](int64_t number) { return integers(graph, Shape{number}); };
    switch (trial.between(0, 3)) {
      case 0:
        shape[axis] = trial.between(1, 9);
        return concat(graph, {x, trial.input(x->type.with(shape)), x}, axis);
      case 1:
        return graph.add(ops::Slice{}, {x, list(trial.between(-9, 9)), list(trial.one_of({-1000, -1, 1000})),
                                        list(axis), list(trial.one_of({1, 1, 2, -1}))});
      case 2:
        return graph.add(ops::Pad{trial.one_of({ops::PadMode::constant, ops::PadMode::edge, ops::PadMode::symmetric,
                                                ops::PadMode::wrap})},
                         {x, integers(graph, trial.shape(int64_t{2} * shape.rank(), 3))});
      default:
        return graph.add(ops::Tile{}, {x, integers(graph, trial.shape(shape.rank(), 2))});
    }
  });
}

TEST(CpuLayers, Gather) {
  expect_like_reference(40, {"gather", 0}, [](Trial& trial) {
    Value* x = any_input(trial, small_shape(trial));
    const auto axis = static_cast<int>(trial.between(0, x->rank() - 1));
    std::vector<int64_t> indices(trial.between(1, 9));
    for (int64_t& index : indices) index = trial.between(-x->shape()[axis], x->shape()[axis] - 1);
    return trial.graph.add(ops::Gather{axis},
                           {x, trial.input(Tensor::list(indices).cast(trial.one_of({DType::i32, DType::i64})))});
  });
}

}  // namespace
}  // namespace ulna
