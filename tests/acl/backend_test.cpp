// Random single operators on the plug-in, against the reference.
#include <cmath>
#include <numeric>
#include <thread>

#include "api/load.h"
#include "backends/cpu/trial.h"
#include "ulna/ops/elementwise.h"
#include "ulna/ops/movement.h"
#include "ulna/ops/normalize.h"
#include "ulna/ops/pool.h"
#include "ulna/ops/products.h"
#include "ulna/ops/reduce.h"
#include "ulna/ops/resize.h"

namespace ulna {
namespace {

using Build = std::function<Value*(Trial&, const Encoding&)>;

// The library rounds its integers otherwise, by up to one step. A whole network bears that only without a drift.
void expect_near(const Tensor& got, const Tensor& want) {
  const std::vector<double> found = got.read<double>();
  const std::vector<double> wanted = want.read<double>();
  double largest = 0;
  for (const double x : wanted) largest = std::max(largest, std::abs(x));
  for (size_t i = 0; i < wanted.size(); ++i)
    ASSERT_NEAR(found[i], wanted[i], want.type().is_quantized() ? 1 : largest * 1e-5) << "element " << i;
  if (!want.type().is_quantized() || want.count() < 64) return;
  const double drift = std::reduce(found.begin(), found.end()) - std::reduce(wanted.begin(), wanted.end());
  EXPECT_LT(std::abs(drift) / static_cast<double>(want.count()), 0.25);
}

// What it takes must be right, and it must take at least so many of 40, in floats and in bytes.
void expect_on_acl(int least_floats, int least_bytes, const Build& build) {
  int taken[2] = {};
  std::string reasons;
  for (int seed = 0; seed < 80; ++seed) {
    Trial trial(seed);
    trial.graph.add_output("result", build(trial, seed % 2 == 0 ? Encoding{DType::f32} : trial.bytes()));
    const Node& node = *trial.graph.sorted()[0];
    const std::string what =
        format("seed {}: {} of {} gives {}", seed, node.op.describe(), node.inputs[0]->type, node.output()->type);
    SCOPED_TRACE(what);
    const Model model =
        load(trial.graph.clone(), {.threads = 1 + seed / 2 % 3, .backends = {"acl", "reference"}, .optimize = false});
    const Placement place = model.placement()[0];
    if (place.backend != "acl") {
      reasons += format("\n{}: {}", what, place.declined[0].second);
      continue;
    }
    ++taken[seed % 2];
    const Tensor want = load(trial.graph.clone(), {.backends = {"reference"}, .optimize = false})(trial.inputs)[0];
    // The first run's buffers end at an unreadable page, and the second's do not.
    Trial guarded(seed);
    guarded.input(want.type());
    Session session = model.session();
    session.run_into(trial.inputs, guarded.inputs);
    const Tensor& first = guarded.inputs[0];
    expect_near(first, want);
    for (Tensor& input : trial.inputs) input = input.clone();
    EXPECT_TRUE(session(trial.inputs)[0] == first);
  }
  EXPECT_TRUE(taken[0] >= least_floats && taken[1] >= least_bytes) << taken[0] << ", " << taken[1] << reasons;
}

Encoding like(Trial& trial, const Encoding& x, float range) {
  return x.is_quantized() ? trial.quantized(x.dtype, range) : x;
}

Value* list(Trial& trial, const Shape& numbers) {
  return trial.graph.constant(Tensor::list(std::vector(numbers.begin(), numbers.end())));
}

// [N, spatial..., C], with room for a window of 5.
Shape image(Trial& trial, int64_t rank, int64_t channels) {
  Shape shape = {trial.between(1, 2)};
  while (shape.rank() <= rank) shape.push_back(trial.between(5, 9));
  shape.push_back(channels);
  return shape;
}

ops::Window window(Trial& trial, const Shape& kernel) {
  ops::Window result = {trial.chance() ? trial.shape(kernel.rank(), 2) : Shape()};
  for (const int64_t size : kernel) {
    result.pads_begin.push_back(trial.between(0, trial.chance(95) ? size / 2 : size));
    result.pads_end.push_back(trial.between(0, size / 2));
  }
  return result;
}

Value* product(Trial& trial, const Op& op, Value* x, const Shape& shape, int channel_axis) {
  const int64_t channels = shape[channel_axis];
  Encoding weights = like(trial, x->type, 1);
  Encoding bias = {DType::f32};
  if (weights.is_quantized()) {
    Quantization scales = {{}, std::vector<int32_t>(channels), channel_axis};
    while (std::ssize(scales.scales) < channels) scales.scales.push_back(trial.quantized(DType::i8).scale());
    if (trial.chance()) weights = Encoding::quantized(DType::i8, scales);
    scales = *weights.quantization;
    for (float& scale : scales.scales) scale *= x->type.scale();
    bias = Encoding::quantized(DType::i32, {scales.scales, std::vector<int32_t>(scales.scales.size())});
  }
  const Encoding result = like(trial, x->type, static_cast<float>(std::sqrt(shape.count() / channels)));
  Value* y = trial.graph.add(
      op, {x, trial.constant({weights, shape}), trial.chance(80) ? trial.constant({bias, {channels}}) : nullptr},
      result);
  return trial.chance() ? y : trial.graph.add(ops::Unary::clamp(0, trial.one_of({0.5, HUGE_VAL})), {y}, result);
}

Build convolution(bool is_depthwise) {
  return [=](Trial& trial, const Encoding& x) {
    const int rank = trial.one_of({1, 2, 2, 2});
    const Shape kernel = trial.chance() ? Shape::filled(rank, trial.one_of({1, 3})) : trial.shape(rank, 3);
    ops::Conv op = {window(trial, kernel)};
    if (trial.chance(20)) op.window.dilations = trial.shape(rank, 2);
    const int64_t depth = trial.between(2, 20);
    if (is_depthwise) op.groups = depth;
    Shape weights = kernel.splice(0, 0, {is_depthwise ? depth * trial.one_of({1, 1, 2}) : trial.between(2, 20)});
    weights.push_back(depth / op.groups);
    return product(trial, op, trial.input({x, image(trial, rank, depth)}), weights, 0);
  };
}

TEST(AclBackend, Convolution) { expect_on_acl(33, 33, convolution(false)); }

TEST(AclBackend, Depthwise) { expect_on_acl(33, 33, convolution(true)); }

TEST(AclBackend, FullyConnected) {
  expect_on_acl(40, 40, [](Trial& trial, const Encoding& x) {
    const Shape shape = trial.shape(trial.between(1, 3), 12);
    const int64_t columns = trial.between(2, 30);
    const bool by_rows = trial.chance();
    return product(trial, ops::MatMul{false, by_rows}, trial.input({x, shape}),
                   by_rows ? Shape{columns, shape[-1]} : Shape{shape[-1], columns}, by_rows ? 0 : 1);
  });
}

TEST(AclBackend, Pooling) {
  expect_on_acl(30, 12, [](Trial& trial, const Encoding& x) {
    const int64_t rank = trial.between(1, 3);
    ops::Pool op = {trial.one_of({ops::PoolFn::max, ops::PoolFn::average, ops::PoolFn::l2}), trial.shape(rank, 4)};
    op.window = window(trial, op.kernel);
    op.window.ceil = trial.chance(30);
    op.counts_padding = trial.chance();
    return trial.graph.add(op, {trial.input({x, image(trial, rank, trial.between(1, 20))})},
                           trial.chance(80) ? x : like(trial, x, 2));
  });
}

TEST(AclBackend, Normalization) {
  expect_on_acl(40, 0, [](Trial& trial, const Encoding& x) {
    const int64_t reach = trial.between(0, 2);
    const ops::LocalNormalize op = {trial.chance() ? Shape{-1} : Shape{1, 2}, reach, reach, 0.5, 0.75, 2};
    return trial.graph.add(op, {trial.input({x, image(trial, 2, trial.between(1, 20))})}, x);
  });
}

TEST(AclBackend, Softmax) {
  expect_on_acl(40, 15, [](Trial& trial, const Encoding& x) {
    Shape shape = trial.shape(trial.between(0, 3), 7);
    shape.push_back(trial.between(1, trial.one_of({7, 40})));
    const ops::Softmax op = {static_cast<int>(trial.between(-1, shape.rank() - 1)), trial.chance(30),
                             trial.one_of({1.0F, 2.5F})};
    const int32_t least = x.dtype == DType::i8 ? -128 : 0;
    const Encoding usual = Encoding::quantized(x.dtype, op.log ? 1.0F / 16 : 1.0F / 256, least + (op.log ? 255 : 0));
    return trial.graph.add(op, {trial.input({x, shape})}, x.is_quantized() && trial.chance(80) ? usual : x);
  });
}

TEST(AclBackend, Binary) {
  using enum ops::BinaryFn;
  expect_on_acl(40, 20, [](Trial& trial, const Encoding& x) {
    Shape shapes[2] = {trial.shape(trial.between(0, 3), 4)};
    shapes[0].push_back(trial.between(1, 40));
    shapes[1] = shapes[0].slice(static_cast<int>(trial.between(0, shapes[0].rank())), shapes[0].rank());
    for (int64_t& size : shapes[1]) size = trial.chance(20) ? 1 : size;
    const int first = trial.chance() ? 1 : 0;
    Value* a = trial.input({x, shapes[first]});
    const Type b = {like(trial, x, 1), shapes[1 - first]};
    return trial.graph.add(ops::Binary{trial.one_of({add, sub, mul, div, min, max, squared_difference, prelu})},
                           {a, trial.chance() ? trial.input(b) : trial.constant(b)}, like(trial, x, 2));
  });
}

TEST(AclBackend, Unary) {
  using enum ops::UnaryFn;
  expect_on_acl(40, 12, [](Trial& trial, const Encoding& x) {
    const ops::Unary op = {
        trial.one_of({abs, elu, gelu, hard_swish, leaky_relu, sigmoid, silu, softplus, square, tanh, clamp, exp, neg}),
        trial.one_of({0.0, 0.25}), trial.one_of({0.5, HUGE_VAL})};
    return trial.graph.add(op, {trial.input({x, trial.shape(trial.between(1, 2), 40)})},
                           trial.chance() ? x : like(trial, x, 2));
  });
}

TEST(AclBackend, Reduce) {
  using enum ops::ReduceFn;
  expect_on_acl(40, 12, [](Trial& trial, const Encoding& x) {
    const bool is_global = trial.chance(20);
    const Shape shape = trial.shape(is_global ? 4 : trial.between(1, 4), 9);
    Shape axes;
    for (int axis = 0; axis < shape.rank(); ++axis)
      if (trial.chance(40)) axes.push_back(axis);
    const ops::Reduce op = {is_global ? mean : trial.one_of({sum, mean, max, min}), trial.chance(), true};
    return trial.graph.add(op, {trial.input({x, shape}), list(trial, is_global ? Shape{1, 2} : axes)},
                           trial.chance(80) ? x : like(trial, x, 1));
  });
}

TEST(AclBackend, Pad) {
  using enum ops::PadMode;
  expect_on_acl(30, 30, [](Trial& trial, const Encoding& x) {
    const Shape shape = image(trial, trial.between(0, 2), trial.between(3, 9));
    Shape pads;
    while (pads.rank() < 2 * shape.rank()) pads.push_back(trial.chance() ? 0 : trial.between(0, 1 + pads.rank() % 2));
    return trial.graph.add(
        ops::Pad{trial.one_of({constant, constant, reflect, symmetric})},
        {trial.input({x, shape}), list(trial, pads), trial.chance() ? trial.constant({x, {}}) : nullptr}, x);
  });
}

TEST(AclBackend, Transpose) {
  expect_on_acl(40, 40, [](Trial& trial, const Encoding& x) {
    const Shape shape = trial.shape(trial.between(1, 4), 4);
    Shape order = Shape{0, 1, 2, 3}.slice(0, shape.rank());
    for (int64_t left = trial.between(0, 23); left > 0; --left) std::next_permutation(order.begin(), order.end());
    return trial.graph.add(ops::Transpose{trial.chance(10) ? Shape() : order}, {trial.input({x, shape})}, x);
  });
}

TEST(AclBackend, Resize) {
  using enum ops::Coordinates;
  expect_on_acl(20, 20, [](Trial& trial, const Encoding& x) {
    const ops::Resize op = {trial.one_of({ops::Interpolation::nearest, ops::Interpolation::linear}),
                            trial.one_of({half_pixel, half_pixel_unshifted, align_corners, asymmetric}),
                            trial.one_of({ops::Rounding::floor, ops::Rounding::half_up}),
                            {1, 2}};
    return trial.graph.add(
        op, {trial.input({x, image(trial, 2, trial.between(1, 20))}), nullptr, list(trial, trial.shape(2, 20))}, x);
  });
}

TEST(AclBackend, TakesAnyBatch) {
  Trial trial(0);
  Value* x = trial.graph.add_input("x", {DType::f32, {kUnknown, 5, 5, 3}});
  Value* y = trial.graph.add(ops::Conv{}, {x, trial.constant({DType::f32, {4, 3, 3, 3}})});
  trial.graph.add_output("y", trial.graph.add(ops::Unary::relu(), {y}));
  const Model model = load(trial.graph.clone(), {.backends = {"acl"}});
  const Model reference = load(trial.graph.clone(), {.backends = {"reference"}});
  for (const int64_t batch : {1, 3, 0, 2}) {
    const std::vector inputs = {trial.tensor({DType::f32, {batch, 5, 5, 3}})};
    const Tensor got = model(inputs)[0];
    ASSERT_TRUE(got.shape() == (Shape{batch, 3, 3, 4}));
    expect_near(got, reference(inputs)[0]);
  }
}

TEST(AclBackend, SessionsRunSideBySide) {
  for (int seed = 0; seed < 8; ++seed) {
    Trial trial(seed);
    trial.graph.add_output("y", convolution(seed % 4 > 1)(trial, seed % 2 == 0 ? Encoding{DType::f32} : trial.bytes()));
    const Model model = load(trial.graph.clone(), {.threads = 3, .backends = {"acl", "reference"}});
    const Model reference = load(trial.graph.clone(), {.backends = {"reference"}});
    std::vector<std::jthread> callers;
    while (callers.size() < 3) {
      const Type type = trial.inputs[0].type();
      callers.emplace_back([&, inputs = std::vector{trial.tensor(type), trial.tensor(type)}] {
        Session session = model.session();
        for (const Tensor& x : inputs) expect_near(session({&x, 1})[0], reference(std::span(&x, 1))[0]);
      });
    }
  }
}

// Returns the backend that took the node.
std::string expect_right(Trial& trial, Value* result) {
  trial.graph.add_output("result", result);
  const Model model = load(trial.graph.clone(), {.backends = {"acl", "reference"}, .optimize = false});
  const Model reference = load(trial.graph.clone(), {.backends = {"reference"}, .optimize = false});
  expect_near(model(trial.inputs)[0], reference(trial.inputs)[0]);
  return model.placement()[0].backend;
}

TEST(AclBackend, ReducesABatchOfNone) {
  Trial trial(0);
  Value* x = trial.graph.add_input("x", {DType::f32, {kUnknown, 5}});
  trial.inputs = {trial.tensor({DType::f32, {0, 5}})};
  EXPECT_EQ(expect_right(trial, trial.graph.add(ops::Reduce{ops::ReduceFn::product}, {x, list(trial, {0})})), "acl");
}

TEST(AclBackend, SoftmaxOfALongRowOfInt8) {
  for (const bool log : {false, true}) {
    for (const float scale : {0.01F, 0.04F, 0.11F, 0.13F}) {
      Trial trial(0);
      Tensor logits = trial.tensor({Encoding::quantized(DType::i8, scale, 0), {1000}});
      std::vector<double> numbers(1000, -128);
      numbers[3] = 127;
      logits.write(numbers);
      const Encoding result = Encoding::quantized(DType::i8, log ? 1.0F / 16 : 1.0F / 256, log ? 127 : -128);
      const std::string backend =
          expect_right(trial, trial.graph.add(ops::Softmax{-1, log}, {trial.input(logits)}, result));
      EXPECT_EQ(backend == "acl", scale > (log ? 0.12 : 0.1)) << scale;
    }
  }
}

TEST(AclBackend, AddsABroadcastOfAFarOtherScale) {
  for (const DType dtype : {DType::i8, DType::u8, DType::i16}) {
    for (const float scale : {0.14F, 0.2F, 2.0F}) {
      Trial trial(0);
      const auto steps = [&](float size) { return Encoding::quantized(dtype, size, dtype == DType::u8 ? 128 : 0); };
      Value* a = trial.input({steps(0.01F), {8, 1}});
      Value* b = trial.input({steps(scale), {8, 40}});
      expect_right(trial, trial.graph.add(ops::Binary{ops::BinaryFn::add}, {a, b}, steps(0.01F)));
    }
  }
}

TEST(AclBackend, L2PoolingOfZeros) {
  for (const int rank : {2, 3}) {
    Trial trial(0);
    Tensor zeros = trial.tensor({DType::f32, image(trial, rank, 9)});
    zeros.write(std::vector<double>(zeros.count()));
    expect_right(trial, trial.graph.add(ops::Pool{ops::PoolFn::l2, Shape::filled(rank, 2)}, {trial.input(zeros)}));
  }
}

TEST(AclBackend, SaysWhyItDeclines) {
  const std::tuple<Op, Type, std::string_view> cases[] = {
      {ops::Unary{ops::UnaryFn::sin}, {DType::f32, {4}}, "no function for sin"},
      {ops::Unary::relu(), {DType::f32, {1, kUnknown}}, "fixed shapes"},
      {ops::Unary::relu(), {DType::i32, {4}}, "does not compute in int32"},
      {ops::Unary{ops::UnaryFn::hard_swish}, {Encoding::quantized(DType::i16, 0.01F, 0), {4}}, "not compute in int16"},
      {ops::Transpose{}, {DType::i64, {2, 3}}, "can't transpose int64"},
      {ops::Softmax{}, {DType::f32, {2, 2, 2, 2, 2}}, "Compute Library refuses it"},
  };
  for (const auto& [op, type, reason] : cases) {
    Graph graph;
    graph.add_output("y", graph.add(op, {graph.add_input("x", type)}));
    const Placement place = load(std::move(graph), {.backends = {"acl", "cpu"}}).placement()[0];
    ASSERT_EQ(place.backend, "cpu");
    EXPECT_NE(place.declined[0].second.find(reason), std::string::npos) << place.declined[0].second;
  }
}

}  // namespace
}  // namespace ulna
