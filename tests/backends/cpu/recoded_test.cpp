// Float32 products on tiles that take their operands in another form.
#include <cmath>

#include "api/load.h"
#include "backends/cpu/isa.h"
#include "backends/cpu/trial.h"
#include "ulna/ops/products.h"

namespace ulna {
namespace {

// Large enough for each recoding to pay.
constexpr int64_t kRows = 35, kDepth = 320, kColumns = 330;

struct Operands {
  explicit Operands(Trial& trial)
      : x(trial.tensor({DType::f32, {kRows, kDepth}})), weights(trial.tensor({DType::f32, {kColumns, kDepth}})) {}
  float& input(int64_t row, int64_t k) const { return x.elements<float>()[row * kDepth + k]; }
  float& weight(int64_t column, int64_t k) const { return weights.elements<float>()[column * kDepth + k]; }

  Tensor x, weights;
};

constexpr std::pair<Precision, double> kPromises[] = {
    {Precision::f32, 1e-5}, {Precision::fast, 1e-3}, {Precision::bf16, 1e-2}};

// The tolerance is taken for each row alone.
void expect_right(const Operands& operands, Precision precision, double tolerance, bool is_recoded = true) {
  Graph graph;
  graph.add_output("y", graph.add(ops::MatMul{false, true},
                                  {graph.add_input("x", operands.x.type()), graph.constant(operands.weights)}));
  const std::vector<float> want =
      load(graph.clone(), {.backends = {"reference"}})(std::span(&operands.x, 1))[0].read<float>();
  for (const cpu::Isa& isa : cpu::instruction_sets()) {
    if (!isa.is_usable() || std::ranges::count(isa.recodings, precision, &cpu::Recoding::precision) == 0) continue;
    SCOPED_TRACE(isa.name);
    Options options = {.precision = precision};
    options.backend_options["cpu"]["isa"] = isa.name;
    const Model model = load(graph.clone(), options);
    EXPECT_TRUE(!is_recoded || model.placement()[0].kernel != "fully connected f32");
    const std::vector<float> got = model(std::span(&operands.x, 1))[0].read<float>();
    const auto row = [](const std::vector<float>& all, int64_t index) {
      return Tensor::list(std::vector(all.begin() + index * kColumns, all.begin() + (index + 1) * kColumns));
    };
    for (int64_t i = 0; i < kRows; ++i) expect_close(row(got, i), row(want, i), {"", tolerance});
  }
}

TEST(CpuRecoded, EachRowKeepsItsOwnAccuracy) {
  Trial trial(0);
  const Operands operands(trial);
  for (int64_t row = 0; row < kRows; ++row)
    for (int64_t k = 0; k < kDepth; ++k)
      operands.input(row, k) *= row == 7 ? 0 : std::ldexp(1.0F, static_cast<int>(row - kRows / 2) * 4);
  for (const auto& [precision, tolerance] : kPromises) expect_right(operands, precision, tolerance);
}

TEST(CpuRecoded, InputsInDifferentUnitsStayAccurate) {
  Trial trial(1);
  const Operands operands(trial);
  for (int64_t k = 0; k < kDepth; ++k) {
    const auto unit = static_cast<float>(std::pow(10, trial.between(-6, 6)));
    for (int64_t row = 0; row < kRows; ++row) operands.input(row, k) *= unit;
    for (int64_t column = 0; column < kColumns; ++column) operands.weight(column, k) /= unit;
  }
  for (const auto& [precision, tolerance] : kPromises) expect_right(operands, precision, tolerance);
}

// Its column's errors would follow that weight, though it adds nothing to any result.
TEST(CpuRecoded, AHugeWeightOnASilentInputDoesNoHarm) {
  for (const float huge : {300.0F, 1e7F}) {
    SCOPED_TRACE(huge);
    Trial trial(5);
    const Operands operands(trial);
    operands.weight(7, 40) = huge;
    for (int64_t row = 0; row < kRows; ++row) operands.input(row, 40) = 0;
    for (const auto& [precision, tolerance] : kPromises) expect_right(operands, precision, tolerance);
  }
}

TEST(CpuRecoded, WeightsAndInputsMayLieFarApart) {
  for (const float scale : {1e-25F, 1e11F, 1e19F}) {
    SCOPED_TRACE(scale);
    Trial trial(6);
    const Operands operands(trial);
    for (float& weight : operands.weights.elements<float>()) weight *= scale;
    for (float& input : operands.x.elements<float>()) input *= 1e-4F / scale;
    for (const auto& [precision, tolerance] : kPromises) expect_right(operands, precision, tolerance, false);
  }
}

// Weight decay leaves such columns, whose weights say nothing of the inputs' units.
TEST(CpuRecoded, ADeadColumnDoesNotHideAnInputsUnit) {
  Trial trial(7);
  const Operands operands(trial);
  for (int64_t row = 0; row < kRows; ++row) operands.input(row, 40) *= 1e6F;
  for (int64_t column = 0; column < kColumns; ++column) operands.weight(column, 40) /= 1e6F;
  for (int64_t k = 0; k < kDepth; ++k) operands.weight(7, k) = k % 2 == 0 ? 1e-12F : -1e-12F;
  for (const auto& [precision, tolerance] : kPromises) expect_right(operands, precision, tolerance);
}

TEST(CpuRecoded, RowsThatEqualAColumnDoNotOverflow) {
  Trial trial(2);
  const Operands operands(trial);
  for (int64_t row = 0; row < kRows; ++row)
    for (int64_t k = 0; k < kDepth; ++k) operands.input(row, k) = row < 5 && k != row ? 0 : operands.weight(row, k);
  for (const auto& [precision, tolerance] : kPromises) expect_right(operands, precision, tolerance);
}

TEST(CpuRecoded, NaNAndInfinityStayInPlace) {
  Trial trial(3);
  const Operands operands(trial);
  operands.input(1, 0) = operands.input(2, 3) = operands.input(2, 4) = operands.input(3, 8) = INFINITY;
  operands.input(3, 9) = operands.input(kRows - 1, kDepth - 1) = -INFINITY;
  operands.input(20, 100) = NAN;
  operands.weight(5, 0) = 0;
  expect_right(operands, Precision::f32, 1e-5);
  const Operands others(trial);
  others.weight(9, 9) = INFINITY;
  others.weight(70, 1) = NAN;
  expect_right(others, Precision::f32, 1e-5, false);
}

// A logarithm would follow, so the faint bands must be as accurate as the loud ones.
TEST(CpuRecoded, AFilterBankKeepsItsFaintBands) {
  Trial trial(4);
  const Operands operands(trial);
  for (int64_t k = 0; k < kDepth; ++k) {
    for (int64_t row = 0; row < kRows; ++row) operands.input(row, k) = std::exp(static_cast<float>(-k) / 8);
    for (int64_t column = 0; column < kColumns; ++column)
      operands.weight(column, k) = std::abs(column % kDepth - k) < 4 ? 0.3F : 0;
  }
  expect_like_reference(1, {"fully connected"}, [&](Trial& each) {
    return each.graph.add(
        ops::Unary{ops::UnaryFn::log},
        {each.graph.add(ops::MatMul{false, true}, {each.input(operands.x), each.graph.constant(operands.weights)})});
  });
}

TEST(CpuRecoded, LayersKeepEachPromise) {
  for (const auto& [precision, tolerance] : kPromises) {
    expect_like_reference(5, {.float_error = tolerance, .precision = precision}, [&](Trial& trial) {
      const int64_t columns = trial.between(225, 260);
      Value* bias = trial.constant({DType::f32, {columns}});
      if (trial.chance()) {
        const int64_t depth = trial.between(450, 640);
        Value* y = trial.graph.add(ops::MatMul{}, {trial.input({DType::f32, {trial.between(1, 40), depth}}),
                                                   trial.constant({DType::f32, {depth, columns}}), bias});
        // The promise is a share of the largest output. An upper bound would shrink that below bf16's own rounding.
        if (precision != Precision::bf16) return trial.epilogue(y);
        return trial.graph.add(ops::Binary{ops::BinaryFn::add}, {y, trial.input(y->type)});
      }
      const int64_t depth = trial.between(50, 55);
      const ops::Window window = {{2, 2}, {}, {1, 1}, {0, 1}};
      return trial.graph.add(ops::Conv{window}, {trial.input({DType::f32, {1, trial.between(5, 9), 13, depth}}),
                                                 trial.constant({DType::f32, {columns, 3, 3, depth}}), bias});
    });
  }
}

}  // namespace
}  // namespace ulna
