#include "ulna/ops/products.h"

#include <cmath>

#include "backends/cpu/trial.h"
#include "ulna/ops/attention.h"

namespace ulna {
namespace {

ops::Window random_window(Trial& trial, int64_t rank) {
  ops::Window window;
  if (trial.chance(40)) window.strides = trial.chance() ? Shape::filled(rank, 2) : trial.shape(rank, 3);
  if (trial.chance(20)) window.dilations = trial.shape(rank, 3);
  for (int i = 0; i < rank; ++i) {
    window.pads_begin.push_back(trial.one_of<int64_t>({0, 0, 1, 3}));
    window.pads_end.push_back(trial.one_of<int64_t>({0, 0, 1, 3}));
  }
  if (trial.chance(30)) window.padding = ops::Padding::same_upper;
  return window;
}

// Adds a product with random weights and bias, and an epilogue unless it `is_plain`. `x` is float32 or quantized.
Value* layer(Trial& trial, const Op& op, Value* x, const Shape& weights, int channel_axis, bool is_plain = false) {
  const auto finish = [&](Value* sums) { return is_plain ? sums : trial.epilogue(sums); };
  const int64_t channels = weights[channel_axis];
  const auto range = static_cast<float>(std::sqrt(weights.count() / channels));
  if (!x->type.is_quantized()) {
    Value* bias = trial.chance(80) ? trial.constant({DType::f32, {channels}}) : nullptr;
    // As in a trained layer, the sums are about as large as the inputs.
    const Tensor filters = trial.tensor({DType::f32, weights});
    for (float& weight : filters.elements<float>()) weight *= 2 / range;
    return finish(trial.graph.add(op, {x, trial.graph.constant(filters), bias}));
  }
  const DType dtype = trial.one_of({DType::i8, DType::u8});
  const bool is_symmetric = trial.chance();
  Quantization scales = {{}, {}, channel_axis};
  Quantization bias_scales;
  for (int64_t left = trial.chance() ? channels : 1; left > 0; --left) {
    const Encoding one = trial.quantized(dtype);
    scales.scales.push_back(one.scale());
    scales.zeros.push_back(is_symmetric ? (dtype == DType::u8 ? 128 : 0) : one.zero());
    bias_scales.scales.push_back(one.scale() * x->type.scale());
    bias_scales.zeros.push_back(0);
  }
  Value* bias = trial.constant(
      {trial.chance(80) ? Encoding::quantized(DType::i32, bias_scales) : Encoding{DType::f32}, {channels}});
  const Encoding result = trial.chance(90) || is_plain ? trial.quantized(x->type.dtype, range) : Encoding{};
  return finish(trial.graph.add(op, {x, trial.constant({Encoding::quantized(dtype, scales), weights}), bias}, result));
}

Value* convolution(Trial& trial, const Encoding& encoding, int64_t groups, int64_t depth, int64_t columns,
                   Shape kernel) {
  const int rank = kernel.rank();
  const ops::Window window = random_window(trial, rank);
  Shape x = {trial.between(1, 2)};
  for (int i = 0; i < rank; ++i)
    x.push_back((kernel[i] - 1) * (window.dilations.rank() > 0 ? window.dilations[i] : 1) +
                trial.between(1, rank == 1   ? 150
                                 : rank == 2 ? 17
                                             : 4));
  x.push_back(groups * depth);
  kernel = kernel.splice(0, 0, {groups * columns});
  kernel.push_back(depth);
  return layer(trial, ops::Conv{window, groups}, trial.input({encoding, x}), kernel, 0);
}

Value* dense_convolution(Trial& trial, const Encoding& encoding) {
  const int64_t rank = trial.one_of({1, 2, 2, 2, 3});
  const Shape kernel = trial.chance(30) ? Shape::filled(rank, 1) : trial.shape(rank, 3);
  const int64_t groups = trial.one_of({1, 1, 1, 3});
  const int64_t depth = trial.between(1, trial.chance(80) ? 12 : 40);
  return convolution(trial, encoding, groups, depth, trial.between(2, trial.chance(80) ? 90 / groups : 3), kernel);
}

Value* depthwise_convolution(Trial& trial, const Encoding& encoding) {
  const int64_t rank = trial.one_of({1, 2, 2, 2, 3});
  const Shape kernel = trial.chance(70) ? Shape::filled(rank, trial.one_of({3, 5})) : trial.shape(rank, 4);
  return convolution(trial, encoding, trial.between(2, 70), 1, 1, kernel);
}

Value* fully_connected(Trial& trial, const Encoding& encoding) {
  const bool is_large = trial.chance(10);
  const int64_t depth = is_large ? trial.between(500, 700) : trial.between(1, 70);
  const int64_t columns = trial.between(1, 300);
  const bool transposed = trial.chance();
  Value* x = trial.input({encoding, {trial.chance(30) ? 1 : trial.between(2, is_large ? 70 : 300), depth}});
  return layer(trial, ops::MatMul{false, transposed}, x, transposed ? Shape{columns, depth} : Shape{depth, columns},
               transposed ? 0 : 1);
}

TEST(CpuProducts, FloatConvolution) {
  expect_like_reference(150, {"convolution"}, [](Trial& trial) { return dense_convolution(trial, {DType::f32}); });
}

TEST(CpuProducts, QuantizedConvolutionIsExact) {
  expect_like_reference(150, {"convolution", 0}, [](Trial& trial) { return dense_convolution(trial, trial.bytes()); });
}

TEST(CpuProducts, WinogradConvolution) {
  expect_like_reference(50, {"convolution"}, [](Trial& trial) {
    const Encoding encoding = trial.chance() ? trial.bytes() : Encoding{DType::f32};
    const int64_t depth = trial.between(20, trial.chance(90) ? 70 : 300);
    Value* x = trial.input({encoding, {trial.between(1, 2), trial.between(7, 30), trial.between(7, 30), depth}});
    const ops::Window window = {{}, {}, {trial.between(0, 2), 1}, {1, trial.between(0, 2)}};
    return layer(trial, ops::Conv{window}, x, {trial.between(17, 70), 3, 3, depth}, 0);
  });
}

TEST(CpuProducts, WinogradAlongOneAxis) {
  expect_like_reference(50, {"convolution"}, [](Trial& trial) {
    const int64_t depth = trial.between(30, 50);
    const int64_t length = trial.one_of({3, 5, 6, 7});
    const Shape kernel = trial.one_of<Shape>({{length}, {length, 1}, {1, length}, {length, 2}});
    ops::Window window = {
        {}, trial.shape(kernel.rank(), 3), trial.shape(kernel.rank(), 3), trial.shape(kernel.rank(), 3)};
    Shape x = {trial.between(1, 2), depth};
    for (const int64_t taps : kernel) x = x.splice(x.rank() - 1, x.rank() - 1, {taps > 2 ? trial.between(60, 90) : 4});
    if (kernel[0] == 1) window.pads_begin[0] = window.pads_end[0] = 0;
    if (kernel[-1] == 2) window.strides = {1, trial.between(1, 2)};
    const Tensor numbers = trial.tensor({DType::f32, x});
    if (trial.chance(15)) numbers.elements<float>()[trial.between(0, numbers.count() - 1)] = NAN;
    Shape weights = kernel.splice(0, 0, {trial.between(25, 50)});
    weights.push_back(depth);
    return layer(trial, ops::Conv{window}, trial.input(numbers), weights, 0);
  });
}

TEST(CpuProducts, LargeLayersRunInBands) {
  expect_like_reference(10, {"in bands"}, [](Trial& trial) {
    const bool is_float = trial.chance();
    const int64_t wide = trial.one_of({24, 32, 35}) * (is_float ? 1 : 4);
    const int64_t height = trial.one_of({17, 40, 75});
    Value* x = trial.input({is_float ? Encoding{DType::f32} : trial.bytes(),
                            {trial.between(1, 2), height, 3000 / height, trial.one_of({3, 8})}});
    const auto add = [&](int64_t columns, int64_t kernel, int64_t stride, int64_t groups) {
      const ops::Window window = {{stride, 1}, {}, {trial.one_of({0, 1, 4}) * (kernel / 3), 1}, {kernel / 3, 0}};
      x = layer(trial, ops::Conv{window, groups}, x, {columns, kernel, kernel, x->shape()[-1] / groups}, 0, true);
    };
    add(wide, trial.one_of({1, 2}), 1, 1);
    add(wide, 3, trial.one_of({1, 1, 2, 4}), wide);
    add(trial.one_of({8, 20}), 1, trial.one_of({1, 2}), 1);
    return trial.epilogue(x);
  });
}

TEST(CpuProducts, FewColumnsOnWideVectors) {
  expect_like_reference(40, {"convolution"}, [](Trial& trial) {
    const Encoding encoding = trial.chance() ? trial.bytes() : Encoding{DType::f32};
    return convolution(trial, encoding, trial.one_of({1, 2}), 8 * trial.between(1, 3), trial.between(2, 24),
                       trial.shape(2, 3));
  });
}

TEST(CpuProducts, TransposedConvolution) {
  expect_like_reference(120, {"transposed convolution"}, [](Trial& trial) {
    const int64_t rank = trial.one_of({1, 2, 2, 3});
    const int64_t groups = trial.one_of({1, 1, 3});
    const int64_t depth = trial.between(1, 12);
    Shape x = {2};
    while (x.rank() <= rank) x.push_back(trial.between(7, rank == 1 ? 90 : rank == 2 ? 12 : 8));
    x.push_back(groups * depth);
    Shape weights = trial.shape(rank, 6 - rank).splice(0, 0, {groups * trial.between(1, 24 / rank / groups)});
    weights.push_back(depth);
    const ops::ConvTranspose op = {random_window(trial, rank), groups, Shape::filled(rank, trial.between(0, 1))};
    return layer(trial, op, trial.input({trial.chance() ? trial.bytes() : Encoding{DType::f32}, x}), weights, 0);
  });
}

TEST(CpuProducts, TransposedConvolutionInBands) {
  expect_like_reference(12, {"transposed convolution"}, [](Trial& trial) {
    const int64_t rank = trial.one_of({1, 2, 2, 3});
    const Shape sizes[] = {{9, 130}, {2, trial.between(20, 30), 31}, {2, 9, 7, 11}};
    const Shape x = sizes[rank - 1].splice(rank + 1, rank + 1, {3});
    const Shape weights =
        Shape::filled(rank, rank == 3 ? 3 : 4).splice(rank, rank, {3}).splice(0, 0, {rank == 1 ? 40 : 12});
    const ops::ConvTranspose op = {random_window(trial, rank), 1, Shape::filled(rank, trial.between(0, 1))};
    return layer(trial, op, trial.input({trial.chance() ? trial.bytes() : Encoding{DType::f32}, x}), weights, 0);
  });
}

TEST(CpuProducts, TransposedConvolutionThatTilesOrIsDepthwise) {
  expect_like_reference(80, {"transposed convolution"}, [](Trial& trial) {
    const int64_t rank = trial.one_of({1, 2, 2, 3});
    const int64_t channels = trial.between(1, 20);
    const Shape kernel = trial.shape(rank, 3);
    const bool is_depthwise = trial.chance(30);
    const Shape x = trial.shape(rank, rank == 1 ? 700 : 9).splice(rank, rank, {channels}).splice(0, 0, {2});
    const Shape weights = kernel.splice(rank, rank, {is_depthwise ? 1 : channels})
                              .splice(0, 0, {is_depthwise ? channels : trial.one_of({1, 2, 19})});
    const ops::ConvTranspose op = {{is_depthwise ? trial.shape(rank, 2) : kernel}, is_depthwise ? channels : 1};
    return layer(trial, op, trial.input({trial.chance() ? trial.bytes() : Encoding{DType::f32}, x}), weights, 0);
  });
}

TEST(CpuProducts, SixteenBitConvolutionIsExact) {
  expect_like_reference(30, {"convolution", 0},
                        [](Trial& trial) { return dense_convolution(trial, trial.quantized(DType::i16)); });
}

TEST(CpuProducts, FloatDepthwise) {
  expect_like_reference(150, {"depthwise"}, [](Trial& trial) { return depthwise_convolution(trial, {DType::f32}); });
}

TEST(CpuProducts, QuantizedDepthwiseIsExact) {
  expect_like_reference(150, {"depthwise", 0},
                        [](Trial& trial) { return depthwise_convolution(trial, trial.bytes()); });
}

// Sets with dot products have a kernel for these alone.
TEST(CpuProducts, QuantizedDepthwiseOfThreeByThreeIsExact) {
  expect_like_reference(60, {"depthwise", 0}, [](Trial& trial) {
    return convolution(trial, trial.bytes(), trial.chance() ? trial.between(2, 40) : trial.between(41, 150), 1, 1,
                       {3, 3});
  });
}

TEST(CpuProducts, SixteenBitDepthwiseIsExact) {
  expect_like_reference(40, {"depthwise", 0},
                        [](Trial& trial) { return depthwise_convolution(trial, trial.quantized(DType::i16)); });
}

TEST(CpuProducts, FloatFullyConnected) {
  expect_like_reference(80, {"fully connected"}, [](Trial& trial) { return fully_connected(trial, {DType::f32}); });
}

TEST(CpuProducts, QuantizedFullyConnectedIsExact) {
  expect_like_reference(80, {"fully connected", 0}, [](Trial& trial) { return fully_connected(trial, trial.bytes()); });
}

TEST(CpuProducts, FloatsByWeightsThatStayQuantized) {
  expect_like_reference(24, {"fully connected f32 by"}, [](Trial& trial) {
    const int64_t depth = 32 * trial.between(15, 18);
    const int64_t columns = trial.between(280, 330);
    const int column_axis = trial.one_of({0, 1});
    const int64_t block = trial.one_of({0, 16, 32});
    const DType dtype = trial.one_of({DType::i8, DType::u8});
    const int64_t span = trial.one_of({16, 17, 256});
    const int64_t least = dtype == DType::i8 ? -span / 2 : 0;
    const bool has_one_zero = trial.chance();
    Quantization scales = {{}, {}, block > 0 ? 1 - column_axis : column_axis, block};
    for (int64_t left = block > 0 ? depth / block * columns : trial.one_of<int64_t>({1, columns}); left > 0; --left) {
      scales.scales.push_back(static_cast<float>(trial.between(1, 100)) / 1e3F / static_cast<float>(span));
      scales.zeros.push_back(static_cast<int32_t>(least + (has_one_zero ? span / 2 : trial.between(0, span - 1))));
    }
    std::vector<double> numbers(depth * columns);
    for (double& number : numbers) number = static_cast<double>(least + trial.between(0, span - 1));
    Tensor weights = Tensor::uninitialized(
        {Encoding::quantized(dtype, scales), column_axis == 0 ? Shape{columns, depth} : Shape{depth, columns}});
    weights.write(numbers);
    return trial.epilogue(trial.graph.add(ops::MatMul{false, column_axis == 0},
                                          {trial.input({DType::f32, {trial.one_of({1, 3, 4, 9}), depth}}),
                                           trial.graph.constant(weights), trial.constant({DType::f32, {columns}})}));
  });
}

TEST(CpuProducts, PlainIntegersWithZeroPoints) {
  expect_like_reference(60, {"fully connected"}, [](Trial& trial) {
    const Shape sizes = trial.shape(3, 70);
    const DType x = trial.one_of({DType::i8, DType::u8});
    const DType weights = trial.one_of({DType::i8, DType::u8});
    return trial.graph.add(ops::MatMul{},
                           {trial.input({x, {sizes[0], sizes[1]}}), trial.constant({weights, {sizes[1], sizes[2]}}),
                            nullptr, trial.chance(80) ? trial.input({x, {trial.chance() ? sizes[0] : 1}}) : nullptr,
                            trial.chance() ? trial.constant({weights, {trial.chance() ? sizes[2] : 1}}) : nullptr});
  });
}

TEST(CpuProducts, PlainIntegersBecomeFloatsInTheTile) {
  expect_like_reference(40, {.kernel = "fully connected", .is_alone = true}, [](Trial& trial) {
    const Shape sizes = trial.shape(3, 90);
    const auto by_column = [&] { return Type{DType::f32, trial.one_of<Shape>({{}, {sizes[2]}, {sizes[0], 1}})}; };
    Value* scales = trial.input(by_column());
    Value* sums = trial.graph.add(
        ops::MatMul{}, {trial.input({DType::u8, {sizes[0], sizes[1]}}),
                        trial.constant({DType::i8, {sizes[1], sizes[2]}}), nullptr, trial.input({DType::u8, {}})});
    Value* x =
        trial.graph.add(ops::Binary{ops::BinaryFn::mul}, {trial.graph.add(ops::Cast{DType::f32}, {sums}), scales});
    if (trial.chance()) x = trial.graph.add(ops::Binary{ops::BinaryFn::add}, {trial.constant(by_column()), x});
    return trial.epilogue(x);
  });
}

TEST(CpuProducts, SumsBeyondInt32AreNotWrapped) {
  expect_like_reference(1, {"", 0}, [](Trial& trial) {
    const auto filled = [](DType dtype, double number, const Shape& shape) {
      return Tensor::of(std::vector(shape.count(), number), shape).encoded(Encoding::quantized(dtype, 1, 0));
    };
    return trial.graph.add(
        ops::MatMul{},
        {trial.input(filled(DType::i16, 32767, {1, 600})), trial.graph.constant(filled(DType::i8, 127, {600, 2}))},
        Encoding::quantized(DType::i16, 1e6F, 0));
  });
}

TEST(CpuProducts, BatchedMatMul) {
  expect_like_reference(100, {"matmul"}, [](Trial& trial) {
    const ops::MatMul op = {trial.chance(), trial.chance()};
    const Shape sizes = trial.shape(3, 70);
    const int64_t depth = trial.chance(5) ? 0 : sizes[1];
    const auto operand = [&](int64_t rows, int64_t columns, bool transposed) {
      if (transposed) std::swap(rows, columns);
      const Shape batch = trial.one_of<Shape>({{}, {3}, {2, 1}, {2, 3}});
      return trial.input({DType::f32, trial.chance(10) ? Shape{depth} : Shape{rows, columns}.splice(0, 0, batch)});
    };
    Value* product =
        trial.graph.add(op, {operand(sizes[0], depth, op.transpose_a), operand(depth, sizes[2], op.transpose_b)});
    return product->rank() == 0 ? product : trial.epilogue(product);
  });
}

// Two operands of a batched product, given as the model runs.
std::vector<Value*> byte_operands(Trial& trial, const ops::MatMul& op, const Shape& sizes, const Encoding& a,
                                  const Encoding& b) {
  const auto shape = [&](int64_t rows, int64_t columns, bool transposed) {
    if (transposed) std::swap(rows, columns);
    return Shape{rows, columns}.splice(0, 0, trial.one_of<Shape>({{}, {3}, {2, 1}, {2, 3}}));
  };
  Value* first = trial.input({a, shape(sizes[0], sizes[1], op.transpose_a)});
  return {first, trial.input({b, shape(sizes[1], sizes[2], op.transpose_b)})};
}

TEST(CpuProducts, QuantizedBatchedMatMulIsExact) {
  expect_like_reference(80, {"matmul int8", 0}, [](Trial& trial) {
    const ops::MatMul op = {trial.chance(), trial.chance()};
    Shape sizes = trial.shape(3, 90);
    if (trial.chance(40)) sizes = {sizes[0], round_up(sizes[1], 16), round_up(sizes[2], 16)};
    const Encoding a = trial.bytes();
    const Encoding b = trial.bytes();
    std::vector<Value*> operands = byte_operands(trial, op, sizes, a, b);
    const Encoding sums = Encoding::quantized(DType::i32, a.scale() * b.scale() * trial.one_of({1.0F, 0.7F}), 0);
    if (trial.chance(30)) operands.push_back(trial.constant({sums, {sizes[2]}}));
    const auto range = static_cast<float>(std::sqrt(sizes[1]));
    return trial.graph.add(op, operands,
                           trial.one_of({trial.bytes(range), trial.bytes(range), trial.quantized(DType::i16, range),
                                         Encoding{DType::f32}}));
  });
}

TEST(CpuProducts, BatchedMatMulOfPlainBytes) {
  expect_like_reference(60, {"matmul int8"}, [](Trial& trial) {
    const ops::MatMul op = {trial.chance(), trial.chance()};
    const Shape sizes = trial.shape(3, 70);
    const DType a = trial.one_of({DType::i8, DType::u8});
    const DType b = trial.one_of({DType::i8, DType::u8});
    std::vector<Value*> operands = byte_operands(trial, op, sizes, {a}, {b});
    const int64_t all_rows = op.transpose_a ? sizes[0] : operands[0]->shape().count() / sizes[1];
    operands.push_back(nullptr);
    operands.push_back(trial.chance(80) ? trial.input({a, {trial.one_of<int64_t>({1, sizes[0], all_rows})}}) : nullptr);
    operands.push_back(trial.chance(80) ? trial.input({b, {trial.chance() ? sizes[2] : 1}}) : nullptr);
    return trial.graph.add(op, operands);
  });
}

TEST(CpuProducts, BatchedSumsBeyondInt32AreNotWrapped) {
  expect_like_reference(1, {.float_error = 0, .may_fall_back = true}, [](Trial& trial) {
    const auto largest = [&](const Shape& shape) {
      return trial.input(
          Tensor::of(std::vector(shape.count(), 255.0), shape).encoded(Encoding::quantized(DType::u8, 1, 0)));
    };
    return trial.graph.add(ops::MatMul{}, {largest({1, 34000}), largest({34000, 2})}, Encoding{DType::f32});
  });
}

TEST(CpuProducts, Attention) {
  expect_like_reference(40, {"attention"}, [](Trial& trial) {
    const Shape sizes = trial.shape(4, 70);
    const auto operand = [&](const Shape& shape) { return trial.input({DType::f32, shape}); };
    const Shape mask = trial.one_of<Shape>({{sizes[1]}, {2, 1, 1, sizes[1]}, {sizes[0], sizes[1]}});
    const auto keep = [&] {
      return binary(trial.graph, ops::BinaryFn::less, operand(trial.chance() ? mask : Shape{3, sizes[0], sizes[1]}),
                    0.5);
    };
    return trial.graph.add(ops::Attention{0.5F, -3},
                           {operand({2, 3, sizes[0], sizes[2]}), operand({2, trial.one_of({1, 3}), sizes[1], sizes[2]}),
                            operand({2, 3, sizes[1], sizes[3]}), trial.chance(70) ? operand(mask) : nullptr,
                            trial.chance() ? keep() : nullptr});
  });
}

TEST(CpuProducts, NaNAndInfinityStayInPlace) {
  expect_like_reference(30, {""}, [](Trial& trial) {
    const int64_t channels = trial.between(8, 40);
    const Tensor x = trial.tensor({DType::f32, {1, 14, 13, channels}});
    for (const float odd : {NAN, INFINITY}) x.elements<float>()[trial.between(0, x.count() - 1)] = odd;
    const int64_t groups = trial.chance() ? channels : 1;
    Value* weights = trial.constant({DType::f32, {channels, 3, 3, channels / groups}});
    return trial.graph.add(
        ops::Unary::relu(),
        {trial.graph.add(ops::Conv{{.padding = ops::Padding::same_upper}, groups}, {trial.input(x), weights})});
  });
}

}  // namespace
}  // namespace ulna
