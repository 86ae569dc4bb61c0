// Matrix products, and what is made of them.
#include "ulna/ops/products.h"

#include "formats/onnx/write/step.h"
#include "ulna/ops/attention.h"
#include "ulna/ops/normalize.h"

namespace ulna::onnx {
namespace {

Expr swapped_if(bool swaps, Expr x) { return swaps && x.rank() > 1 ? x.move_axis(-1, -2) : x; }

bool has_rank(Expr x, int rank) { return x.is_ranked() && x.rank() == rank; }

bool is_single(Expr x) { return x.is_ranked() && x.type().shape.count() == 1; }

// As a scalar or a list.
Expr flattened(Expr x) {
  if (!x) return x;
  if (is_single(x)) return has_rank(x, 0) ? x : x.reshape({});
  return has_rank(x, 1) ? x : x.reshape({-1});
}

// Engines take only one zero point for a, so those of its rows are subtracted afterwards.
Expr product_of_bytes(const Step& step, Expr a, Expr b) {
  const Expr a_zero = step[3], b_zero = step[4] ? flattened(step[4].cast(b.dtype())) : Expr();
  const bool has_row_zeros = a_zero && !is_single(a_zero);
  const Expr sums = emit({"MatMulInteger", {}, {step.result()}},
                         {a, b, has_row_zeros ? Expr() : step.scalar(3, a.dtype()), b_zero})[0];
  if (!has_row_zeros) return sums;

  const Expr centred = b_zero ? b.cast(DType::i32) - b_zero.cast(DType::i32) : b.cast(DType::i32);
  Expr zeros = a_zero.cast(DType::i32);
  if (!has_rank(zeros, a.rank()) || zeros.type().shape[-1] != 1) {
    const Expr list = zeros.reshape({-1}), rows = a.dims(0, -1);
    zeros = list.gather(0, rows.product().iota().apply(BinaryFn::floor_mod, list.dim(0))).reshape({rows, 1});
  }
  if (b.rank() == 1) return sums - zeros.squeeze({-1}) * centred.reduce(ReduceFn::sum, {});
  return sums - zeros * centred.reduce(ReduceFn::sum, b.list({-2}), true);
}

Exprs matmul(const Step& step) {
  const auto& op = step.op<ops::MatMul>();
  const Expr a = step[0], b = step[1];
  const DType dtype = step.real_dtype();
  if (is_float(dtype) && has_rank(a, 2) && has_rank(b, 2)) {
    const Expr bias = !step[2] || has_rank(step[2], 1) ? step[2] : step[2].reshape({-1});
    return step.as("Gemm", {a, b, bias}, {{"transA", int64_t{op.transpose_a}}, {"transB", int64_t{op.transpose_b}}});
  }
  // Only a Gemm adds its bias to the integer sums.
  if (const Expr x = before_dequantizing(a); x.type().is_quantized() && step[2] && has_rank(b, 2) && !op.transpose_a) {
    const Encoding encoding = step.result().is_quantized_per_tensor() ? step.result().encoding() : Encoding{};
    const Expr rows = x.reshape({x.dims(0, -1).product(), x.dim(-1)}).apply(op, {b, step[2]}, encoding);
    return {rows.reshape({x.dims(0, -1), rows.dim(1)})};
  }

  if (size_of(dtype) > 1)
    if (Exprs wide = on_wider_dtype(step, Takes::wide_integers); !wide.empty()) return wide;
  const Expr left = swapped_if(op.transpose_a, a), right = swapped_if(op.transpose_b, b);
  const Expr product = size_of(dtype) == 1 ? product_of_bytes(step, left, right)
                                           : emit({"MatMul", {}, {{dtype, step.result().shape}}}, {left, right})[0];
  return {sum_of_present(product, flattened(step[2]))};
}

Exprs attention(const Step& step) {
  const auto& op = step.op<ops::Attention>();
  Expr scores = scaled(step[0].apply(ops::MatMul{.transpose_b = true}, {step[1]}), op.scale);
  if (step[4]) scores = step[4].select(scores, op.filler);
  return {sum_of_present(scores, step[3]).apply(ops::Softmax{}).apply(ops::MatMul{}, {step[2]})};
}

constexpr Translator kRows[] = {
    {"Attention", attention},
    {"Determinant", [](const Step& step) { return step.as("Det", {step[0]}); }},
    {"MatMul", matmul},
};

}  // namespace

Translators product_translators() { return kRows; }

}  // namespace ulna::onnx
