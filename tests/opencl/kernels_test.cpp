// Each kernel against the reference, on random shapes. The cases of one test differ only in numbers, so they share a
// few compiled programs.
#include <cmath>
#include <thread>

#include "api/mock.h"
#include "backends/cpu/trial.h"
#include "core/system.h"
#include "ulna/ops/attention.h"
#include "ulna/ops/indexing.h"
#include "ulna/ops/movement.h"
#include "ulna/ops/normalize.h"
#include "ulna/ops/pool.h"
#include "ulna/ops/products.h"
#include "ulna/ops/reduce.h"
#include "ulna/ops/resize.h"

namespace ulna {
namespace {

using namespace testing;
using ops::BinaryFn;
using ops::UnaryFn;

const Encoding kFloat = {DType::f32};

Options on_device(Precision precision = Precision::f32) {
  Options options = {.backends = {"opencl"}, .precision = precision, .optimize = false};
  options.backend_options["opencl"] = {{"cache", "off"}, {"tiles", environment("ULNA_TEST_TILES").value_or("gpu")}};
  return options;
}

Tensor by_reference(const Graph& graph, const std::vector<Tensor>& inputs) {
  return load(graph.clone(), {.backends = {"reference"}, .optimize = false})(inputs)[0];
}

class OpenCl : public Test {
 protected:
  void SetUp() override {
    if (const BackendInfo info = describe_backend("opencl"); !info.is_usable()) GTEST_SKIP() << info.why_unusable;
  }

  static void check(int trials, const Expected& expected, const std::function<Value*(Trial&)>& build,
                    Options options = on_device()) {
    for (int seed = 0; seed < trials && !HasFailure(); ++seed) {
      Trial trial(seed);
      trial.graph.add_output("result", build(trial));
      SCOPED_TRACE(format("seed {}{}", seed, describe(trial.graph)));
      options.backend_options["opencl"]["transfer"] = seed % 2 == 0 ? "map" : "copy";
      Session session = load(trial.graph.clone(), options).session();
      expect_close(session(trial.inputs)[0], by_reference(trial.graph, trial.inputs), expected);
      if (seed > 0) continue;
      EXPECT_THAT(session.profile(trial.inputs), Contains(Field(&Timing::kernel, StartsWith(expected.kernel))));
    }
  }
};

ops::Window window(Trial& trial, int64_t rank) {
  ops::Window result = {trial.shape(rank, 3), trial.shape(rank, 2), trial.shape(rank, 3), trial.shape(rank, 3)};
  for (Shape* pads : {&result.pads_begin, &result.pads_end})
    for (int64_t& pad : *pads) --pad;
  return result;
}

Shape image(Trial& trial, int64_t rank, int64_t channels) {
  Shape shape = {trial.between(1, 2)};
  while (shape.rank() <= rank) shape.push_back(trial.between(5, rank == 1 ? 30 : rank == 2 ? 8 : 5));
  shape.push_back(channels);
  return shape;
}

// Quantized weights have a scale and a zero for each channel.
Value* layer(Trial& trial, const Op& op, Value* x, const Shape& weights, int channel_axis = 0) {
  const int64_t channels = weights[channel_axis];
  if (!x->type.is_quantized())
    return trial.graph.add(
        op, {x, trial.constant({kFloat, weights}), trial.chance() ? trial.constant({kFloat, {channels}}) : nullptr});
  Quantization scales = {{}, {}, channel_axis};
  Quantization sum_scales;
  for (int64_t channel = 0; channel < channels; ++channel) {
    const Encoding one = trial.quantized(DType::i8);
    scales.scales.push_back(one.scale());
    scales.zeros.push_back(one.zero());
    sum_scales.scales.push_back(one.scale() * x->type.scale());
    sum_scales.zeros.push_back(0);
  }
  Value* bias = trial.constant({trial.chance() ? Encoding::quantized(DType::i32, sum_scales) : kFloat, {channels}});
  return trial.graph.add(
      op, {x, trial.constant({Encoding::quantized(DType::i8, scales), weights}), bias},
      trial.chance(80) ? trial.bytes(std::sqrt(static_cast<float>(weights.count()) / static_cast<float>(channels)))
                       : Encoding{});
}

Value* convolution(Trial& trial, const Encoding& encoding, int64_t rank, bool is_transposed = false) {
  const int64_t groups = trial.one_of({1, 1, 2});
  const int64_t depth = trial.between(1, 9);
  Shape weights = trial.shape(rank, 3).splice(0, 0, {groups * trial.between(2, 20)});
  weights[1] = 2;
  weights.push_back(depth);
  const Op op =
      is_transposed ? Op(ops::ConvTranspose{window(trial, rank), groups}) : ops::Conv{window(trial, rank), groups};
  return layer(trial, op, trial.input({encoding, image(trial, rank, groups * depth)}), weights);
}

Value* depthwise(Trial& trial, const Encoding& encoding) {
  const int64_t rank = trial.between(1, 3);
  const int64_t channels = trial.between(2, 35);
  Shape weights = trial.shape(rank, 3).splice(0, 0, {channels});
  weights.push_back(1);
  return layer(trial, ops::Conv{window(trial, rank), channels}, trial.input({encoding, image(trial, rank, channels)}),
               weights);
}

Encoding any_encoding(Trial& trial) {
  return trial.one_of(
      {kFloat, kFloat, Encoding{DType::f16}, trial.bytes(), trial.bytes(), trial.quantized(DType::i16)});
}

Shape any_shape(Trial& trial) {
  const int64_t rank = trial.between(1, 4);
  return trial.shape(rank, rank == 1 ? 1500 : rank == 2 ? 50 : rank == 3 ? 15 : 7);
}

// A shape that broadcasts to `shape`.
Shape thinned(Trial& trial, Shape shape) {
  for (int64_t& dim : shape) dim = trial.chance(40) ? 1 : dim;
  return shape.slice(static_cast<int>(trial.between(0, 1)), shape.rank());
}

Shape some_axes(Trial& trial, int rank) {
  Shape axes;
  for (int axis = 0; axis < rank; ++axis)
    if (trial.chance()) axes.push_back(axis);
  return axes;
}

TEST_F(OpenCl, Convolution) {
  check(10, {"convolution"}, [](Trial& trial) { return convolution(trial, kFloat, trial.between(1, 2)); });
}

TEST_F(OpenCl, QuantizedConvolutionIsExact) {
  check(6, {"convolution", 0}, [](Trial& trial) { return convolution(trial, trial.quantized(DType::u8), 3); });
}

TEST_F(OpenCl, TransposedConvolution) {
  check(8, {"transposed"}, [](Trial& trial) { return convolution(trial, kFloat, trial.between(1, 2), true); });
}

TEST_F(OpenCl, Depthwise) {
  check(8, {"depthwise"}, [](Trial& trial) { return depthwise(trial, kFloat); });
  check(8, {"depthwise", 0}, [](Trial& trial) { return depthwise(trial, trial.quantized(DType::i8)); });
}

TEST_F(OpenCl, SumsBeyondInt32AreExact) {
  check(3, {"matmul", 0}, [](Trial& trial) {
    Value* x = trial.input(
        Tensor::of(std::vector<int16_t>(2000, 32000), {2, 1000}).as({trial.quantized(DType::i16), {2, 1000}}));
    return layer(trial, ops::MatMul{}, x, {1000, 5}, 1);
  });
}

TEST_F(OpenCl, MatMul) {
  check(30, {"matmul"}, [](Trial& trial) {
    const ops::MatMul op = {trial.chance(), trial.chance()};
    const int64_t depth = trial.between(0, 20);
    const auto shape = [&](bool is_depth_first) {
      const int64_t other = trial.between(2, 35);
      if (trial.chance(10)) return Shape{depth};
      return (is_depth_first ? Shape{depth, other} : Shape{other, depth})
          .splice(0, 0, trial.one_of<Shape>({{}, {3}, {2, 1}}));
    };
    Value* a = trial.input({kFloat, shape(op.transpose_a)});
    const Type b = {kFloat, shape(!op.transpose_b)};
    return trial.graph.add(op, {a, trial.chance() ? trial.input(b) : trial.constant(b)});
  });
}

TEST_F(OpenCl, AnEpilogueKeepsEveryRounding) {
  check(8, {"pointwise", 0}, [](Trial& trial) {
    Value* x = trial.input({trial.quantized(DType::i8), image(trial, 2, 7)});
    Value* y =
        trial.graph.add(ops::Conv{}, {x, trial.constant({trial.quantized(DType::u8), {21, 1, 1, 7}})}, trial.bytes(3));
    Value* sum = trial.graph.add(ops::Binary{BinaryFn::add},
                                 {trial.input({trial.bytes(), thinned(trial, y->shape())}), y}, trial.bytes(4));
    Value* clamped = trial.graph.add(ops::Unary::clamp(-0.5, 2), {sum}, trial.bytes(2));
    return trial.graph.add(ops::Binary{BinaryFn::mul}, {clamped, y}, trial.bytes(4));
  });
}

TEST_F(OpenCl, HalfStorageSumsInFloat32) {
  const auto build = [](Trial& trial) {
    // The sums pass float16's largest number on their way to zero.
    std::vector<float> signs(600, 200);
    std::fill_n(signs.begin(), 300, -200);
    Value* x = trial.graph.add(ops::Expand{}, {trial.input({kFloat, {5, 1}}), integers(trial.graph, Shape{5, 602})});
    signs.insert(signs.end(), {100.3F, 7});
    return trial.graph.add(
        ops::MatMul{}, {binary(trial.graph, BinaryFn::add, x, 3), trial.graph.constant(Tensor::of(signs, {602, 1}))});
  };
  check(1, {"matmul", 2e-3}, build, on_device(Precision::f16));
}

TEST_F(OpenCl, Attention) {
  check(10, {"attention"}, [](Trial& trial) {
    const Shape size = trial.shape(4, 20);
    const Shape scores = {2, size[0], size[1]};
    const auto operand = [&](const Shape& shape) { return trial.input({kFloat, shape}); };
    Value* queries = operand({trial.one_of({1, 2}), trial.chance(30) ? 1 : size[0], size[2]});
    Value* keys = operand({trial.chance(30) ? 1 : size[1], size[2]});
    Value* keep = trial.input({DType::boolean, thinned(trial, scores)});
    return trial.graph.add(ops::Attention{0.5F, -2},
                           {queries, keys, operand({2, size[1], size[3]}), operand(scores), keep});
  });
}

TEST_F(OpenCl, Pooling) {
  check(20, {"pool", 1e-5, 1}, [](Trial& trial) {
    const int64_t rank = trial.between(1, 3);
    ops::Pool pool = {static_cast<ops::PoolFn>(trial.between(0, 2)), trial.shape(rank, 3), window(trial, rank),
                      trial.chance()};
    pool.window.ceil = trial.chance();
    Value* x = trial.input({any_encoding(trial), image(trial, rank, trial.between(1, 20))});
    return trial.graph.add(pool, {x}, x->type);
  });
}

TEST_F(OpenCl, Reductions) {
  check(40, {"reduce", 1e-5, 1}, [](Trial& trial) {
    using enum ops::ReduceFn;
    const Tensor tensor =
        trial.tensor({trial.chance() ? kFloat : trial.bytes(), trial.chance(10) ? Shape{300, 3} : any_shape(trial)});
    if (tensor.dtype() == DType::f32) {
      for (float& number : tensor.elements<float>())
        number = 1 + number / 8;  // Sums that cancel have no accurate answer.
      if (trial.chance(20)) tensor.elements<float>()[0] = NAN;
    }
    Value* x = trial.input(tensor);
    const ops::Reduce op = {trial.one_of({sum, mean, product, max, min, l1, l2, sum_square}), trial.chance()};
    return trial.graph.add(op, {x, integers(trial.graph, some_axes(trial, x->rank()))}, x->type);
  });
}

TEST_F(OpenCl, Softmax) {
  check(15, {"normalize", 1e-5, 1}, [](Trial& trial) {
    Value* x = trial.input({any_encoding(trial), any_shape(trial)});
    const ops::Softmax op = {static_cast<int>(trial.between(-1, x->rank() - 1)), trial.chance(),
                             trial.one_of({1.0F, 200.0F, -3.0F})};
    return trial.graph.add(op, {x}, x->type);
  });
}

TEST_F(OpenCl, Normalization) {
  check(15, {"normalize", 1e-5, 1}, [](Trial& trial) {
    const Shape shape = {trial.between(3, 5), trial.between(3, 9), trial.between(3, 40)};
    const auto factor = [&] { return trial.chance() ? trial.constant({kFloat, thinned(trial, shape)}) : nullptr; };
    Value* x = trial.input({any_encoding(trial), shape});
    const Shape axes = trial.one_of<Shape>({{-1}, {1}, {1, 2}, {0, 2}});
    return trial.graph.add(ops::Normalize{axes, 1e-3F, trial.chance()}, {x, factor(), factor()}, x->type);
  });
}

TEST_F(OpenCl, LocalNormalization) {
  check(12, {"normalize", 1e-5, 1}, [](Trial& trial) {
    Value* x = trial.input({any_encoding(trial), trial.shape(3, 9)});
    const ops::LocalNormalize op = {trial.one_of<Shape>({{-1}, {1}, {0, 1}}),
                                    trial.between(0, 3),
                                    trial.one_of<int64_t>({0, 2, INT32_MAX}),
                                    trial.one_of({1e-4F, 2.0F}),
                                    trial.one_of({0.5F, 0.75F}),
                                    trial.one_of({0.1F, 2.0F})};
    return trial.graph.add(op, {x}, x->type);
  });
}

TEST_F(OpenCl, StatisticsFitWhereTheirSumsDoNot) {
  using enum ops::ReduceFn;
  const ops::Window unpadded;
  const struct {
    Op op;
    std::string kernel;
    std::vector<float> sizes;
  } cases[] = {
      {ops::Reduce{l2}, "reduce", {1e30F, 1e-30F}},
      {ops::Reduce{mean}, "reduce", {3e38F}},
      {ops::Pool{ops::PoolFn::l2, {4}, unpadded}, "pool", {3e38F, 1e-30F}},
      {ops::Pool{ops::PoolFn::average, {4}, unpadded}, "pool", {3e38F}},
      {ops::Normalize{{1}, 0}, "normalize", {3e38F, 1e20F, 1e-30F}},
      {ops::Normalize{{-1}, 1e-5F, false}, "normalize", {3e38F, 1e-30F}},
      {ops::LocalNormalize{{1}, 1, 1}, "normalize", {1e30F}},
  };
  for (const auto& row : cases) {
    for (const float size : row.sizes) {
      // Short and long sums, along the lanes and across them.
      for (const Shape& shape : {Shape{2, 9, 3}, Shape{1, 140, 2}, Shape{1, 520, 1}}) {
        check(1, {row.kernel}, [&](Trial& trial) {
          const Tensor x = trial.tensor({kFloat, shape});
          for (float& number : x.elements<float>()) number = size * (number < -0.8F ? number : std::abs(number));
          return trial.graph.add(row.op, {trial.input(x)});
        });
      }
    }
  }
}

TEST_F(OpenCl, ActivationsPassTheLargestNumbers) {
  check(1, {"elementwise"}, [](Trial& trial) {
    Value* x = trial.input(Tensor::of(std::vector{3e38F, -3e38F, 1.0F, NAN, INFINITY, -INFINITY}, {6}));
    return trial.graph.add(ops::Unary{UnaryFn::gelu}, {trial.graph.add(ops::Unary{UnaryFn::hard_swish}, {x})});
  });
}

TEST_F(OpenCl, ResizeAndGather) {
  check(15, {"resample", 1e-5, 1}, [](Trial& trial) {
    Value* x = trial.input({any_encoding(trial), trial.shape(3, 12).splice(0, 0, {2})});
    if (trial.chance(20)) return trial.graph.add(ops::Gather{2}, {x, integers(trial.graph, Shape{-1, 0, 0})}, x->type);
    ops::Resize op = {static_cast<ops::Interpolation>(trial.between(0, 2))};
    op.axes = trial.one_of<Shape>({{1, 2}, {2, 3}, {1}});
    return trial.graph.add(op, {x, nullptr, integers(trial.graph, trial.shape(op.axes.rank(), 20))}, x->type);
  });
}

TEST_F(OpenCl, Copies) {
  check(30, {"copy", 0}, [](Trial& trial) {
    Graph& graph = trial.graph;
    Value* x = trial.input({any_encoding(trial), any_shape(trial)});
    const auto list = [&](int64_t number) { return integers(graph, Shape{number}); };
    switch (trial.between(0, 3)) {
      case 0:
        return graph.add(ops::Concat{-1}, {x, x}, x->type.is_quantized() ? trial.bytes() : Encoding{});
      case 1:
        return graph.add(ops::Slice{}, {x, list(-1), list(-2000), list(trial.between(0, x->rank() - 1)), list(-2)},
                         x->type);
      case 2:
        return graph.add(ops::Pad{static_cast<ops::PadMode>(trial.between(0, 4))},
                         {x, integers(graph, trial.shape(int64_t{2} * x->rank(), 2))}, x->type);
      default:
        return graph.add(ops::Transpose{}, {x}, x->type);
    }
  });
}

TEST_F(OpenCl, NaNAndInfinityStayInPlace) {
  check(2, {"convolution"}, [](Trial& trial) {
    const Tensor x = trial.tensor({kFloat, {1, 7, 6, 5}});
    for (const float odd : {NAN, INFINITY}) x.elements<float>()[trial.between(0, x.count() - 1)] = odd;
    const ops::Conv conv = {{.padding = ops::Padding::same_upper}};
    return trial.graph.add(ops::Unary::relu(),
                           {trial.graph.add(conv, {trial.input(x), trial.constant({kFloat, {6, 3, 3, 5}})})});
  });
}

TEST_F(OpenCl, PaddingLeavesOutWeightsThatAreNotFinite) {
  check(6, {"convolution"}, [](Trial& trial) {
    const Tensor weights = trial.tensor({kFloat, {6, 3, 3, 5}});
    weights.elements<float>().front() = INFINITY;
    weights.elements<float>().back() = NAN;
    Value* x = trial.input({kFloat, image(trial, 2, 5)});
    return trial.graph.add(ops::Conv{{.padding = ops::Padding::same_upper}},
                           {x, trial.chance() ? trial.input(weights) : trial.graph.constant(weights)});
  });
}

TEST_F(OpenCl, ShapesChangeWithoutARecompileOnManyThreads) {
  Trial trial(0);
  Graph& graph = trial.graph;
  const ops::Conv conv = {{.padding = ops::Padding::same_upper}};
  Value* y = graph.add_input("x", {DType::f32, {1, kUnknown, kUnknown, 3}});
  for (int i = 0; i < 4; ++i) y = graph.add(conv, {y, trial.constant({kFloat, {3, 2, 2, 3}})});
  graph.add_output("y", graph.add(ops::Softmax{}, {reshape(graph, y, {-1, 3})}));
  const Model model = load(graph.clone(), on_device());
  set_log_callback([](Severity, std::string_view message) { ADD_FAILURE() << message; });
  const auto run_sizes = [&](int seed) {
    Trial own(seed);
    for (const int64_t size : {3, 9, 0, 1, 9, 4}) {
      const std::vector<Tensor> inputs = {own.tensor({kFloat, {1, size, size + seed, 3}})};
      expect_close(model(inputs)[0], by_reference(graph, inputs), {});
    }
  };
  // The simulator can't take calls from several threads.
  std::thread other(run_sizes, 1);
  if (describe_backend("opencl").has("platform", "Oclgrind")) other.join();
  run_sizes(2);
  if (other.joinable()) other.join();
  set_log_callback(nullptr);
}

}  // namespace
}  // namespace ulna
