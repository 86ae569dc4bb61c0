// Products of two matrices that are both known only at run time, and attention, which is two of them.
#include <bit>

#include "backends/cpu/byte_panels.h"
#include "backends/cpu/weights.h"
#include "backends/cpu/work.h"
#include "core/numbers.h"
#include "ulna/ops/attention.h"

namespace ulna::cpu {
namespace {

constexpr int64_t kRowsPerBlock = 48;

bool all_plain_floats(const Node& node) {
  const auto is_plain = [](const Value* value) { return !value || value->type.dtype == DType::f32; };
  return std::ranges::all_of(std::array{node.input(0), node.input(1), node.input(2), node.input(3), node.output()},
                             is_plain);
}

// Where each matrix of a batch starts in a tensor that may be broadcast.
class Batched {
 public:
  Batched(const Shape& tensor, const Shape& batch) : batch_(batch) {
    const int matrix = std::max(tensor.rank() - 2, 0);
    strides_ = broadcast_strides(tensor.slice(0, matrix), batch);
    for (int64_t& stride : strides_) stride *= tensor.count(matrix, tensor.rank());
  }

  int64_t offset(int64_t index) const {
    int64_t offset = 0;
    for (int axis = batch_.rank() - 1; axis >= 0 && index > 0; index /= batch_[axis--])
      offset += index % batch_[axis] * strides_[axis];
    return offset;
  }

 private:
  Shape batch_, strides_;
};

// Calls work(matrix, first row, rows, whether the matrix is a new one, scratch) for blocks of rows.
template <class Work>
void for_row_blocks(const Split& split, const Call& call, int64_t rows, const Work& work) {
  split.run(call, [&](int64_t first, int64_t last, int worker) {
    for (int64_t row = first, count = 0; row < last; row += count) {
      count = std::min({kRowsPerBlock, rows - row % rows, last - row});
      work(row / rows, row % rows, count, row == first || row % rows == 0, call.worker_scratch(worker));
    }
  });
}

// Each chunk packs for itself, so chunks hold whole matrices where there are enough.
Split split_rows(int64_t matrices, int64_t rows, int64_t products_per_row, int threads) {
  const double cycles = static_cast<double>(products_per_row) / 12;
  if (matrices >= threads) return Split::by_cost(matrices * rows, cycles, threads, rows);
  return {matrices * rows,
          std::min<int64_t>(chunk_count(cycles * static_cast<double>(matrices * rows), threads), threads)};
}

Launch prepare_matmul(const Isa& isa, const ops::MatMul& op, const Epilogue& epilogue, Inputs in, const Tensor& out,
                      int threads) {
  const ops::MatMul::Sizes size = op.sizes(in[0].shape(), in[1].shape());
  const bool a_is_transposed = op.transpose_a && size.rows > 1;
  const bool b_is_transposed = op.transpose_b && in[1].rank() > 1;
  const Batched a_matrices(in[0].shape(), size.batch);
  const Batched b_matrices(in[1].shape(), size.batch);
  const Panels panels(isa, isa.tiles.floats, size.columns, size.depth);
  const Split split = split_rows(size.batch.count(), size.rows, size.depth * size.columns, threads);
  ScratchLayout scratch;
  const size_t packed_at = scratch.add(panels.byte_size());
  const size_t rows_at = scratch.add(a_is_transposed ? kRowsPerBlock * size.depth * 4 : 0);
  const size_t bias_at = scratch.add(in[2] ? size.columns * 4 : 0);

  const auto run = [=, &isa, &epilogue, spreads = epilogue.prepare(in, out.shape())](const Call& call) {
    for_row_blocks(split, call, size.rows, [&](int64_t matrix, int64_t row, int64_t rows, bool is_new, std::byte* own) {
      float* bias = call.in[2] ? at<float>(own, bias_at) : nullptr;
      if (is_new) {
        panels.pack(call.input<float>(1) + b_matrices.offset(matrix), b_is_transposed ? size.depth : 1,
                    b_is_transposed ? 1 : size.columns, own + packed_at);
        if (bias) std::copy_n(call.input<float>(2), size.columns, bias);
      }
      const float* a = call.input<float>(0) + a_matrices.offset(matrix) + row * (a_is_transposed ? 1 : size.depth);
      if (a_is_transposed) {
        isa.conversions.transpose(a, size.rows, own + rows_at, size.depth, size.depth, rows);
        a = at<float>(own, rows_at);
      }
      const int64_t offset = (matrix * size.rows + row) * size.columns;
      panels.multiply(a, size.depth, rows, own + packed_at, bias, call.output<float>() + offset, size.columns);
      epilogue.run(spreads, call, offset, rows * size.columns);
    });
  };
  return {run, 0, scratch.size(), out.count() * size.depth};
}

// The zero points of `count` lines from `first` on. Plain integers get them from an input, whose list repeats.
std::span<const int32_t> zeros_of(const Tensor& operand, const Tensor& given, int64_t first, int64_t count,
                                  int32_t* buffer) {
  if (operand.type().is_quantized()) return operand.type().quantization->zeros;
  const int64_t listed = given ? given.count() : 1;
  const std::span<int32_t> zeros(buffer, listed == 1 ? 1 : count);
  for (int32_t& zero : zeros) {
    const auto byte = given ? static_cast<uint8_t>(given.bytes()[first++ % listed]) : uint8_t{0};
    zero = given && given.dtype() == DType::i8 ? int32_t{static_cast<int8_t>(byte)} : byte;
  }
  return zeros;
}

// Nothing if the sums or their rescaling could leave the range of int32.
std::optional<Launch> prepare_byte_matmul(const Isa& isa, const ops::MatMul& op, const Epilogue& epilogue, Inputs in,
                                          const Tensor& out, int threads) {
  const ops::MatMul::Sizes size = op.sizes(in[kX].shape(), in[kWeights].shape());
  if (size.depth == 0 || size.depth > BytePanels::kDeepest) return std::nullopt;
  std::shared_ptr<const Rescaler> rescaler;
  Padded<int32_t> bias;
  if (in[kX].type().is_quantized()) {
    const Encoding& weights = in[kWeights].type();
    if (!ops::sums_exactly(in[kX].type(), weights, op.column_axis(in[kWeights].shape()), out.type()))
      return std::nullopt;
    const ops::Rescaling how = ops::rescaling(in[kX].type(), weights, in[kBias], out.type(), size.columns);
    const auto [low, high] = std::ranges::minmax(how.biases);
    const auto largest_sum = static_cast<double>(size.depth * 255 * 255 + std::max(-low, high));
    if (largest_sum > INT32_MAX || !Rescaler::takes(how, out.type(), largest_sum)) return std::nullopt;
    rescaler = std::make_shared<const Rescaler>(how, out.type(), epilogue);
    if (in[kBias]) bias = Padded(std::vector<int32_t>(how.biases.begin(), how.biases.end()));
  }
  const bool a_is_transposed = op.transpose_a && size.rows > 1;
  const bool b_is_transposed = !op.transpose_b && size.columns > 1;
  const Batched a_matrices(in[kX].shape(), size.batch);
  const Batched b_matrices(in[kWeights].shape(), size.batch);
  const BytePanels panels(isa, size.columns, size.depth);
  const bool rescales_later = rescaler && !rescaler->fuses(size.columns, panels.tile().lanes);
  const Split split = split_rows(size.batch.count(), size.rows, (size.depth / 4 + 4) * size.columns, threads);
  const int64_t lines = std::max(kRowsPerBlock, size.columns);
  ScratchLayout scratch;
  const size_t packed_at = scratch.add(panels.byte_size());
  const size_t staged_at = scratch.add(panels.scratch_size(lines));
  const size_t zeros_at = scratch.add(lines * 4);
  const size_t sums_at = scratch.add(rescales_later ? (kRowsPerBlock * size.columns + kPadding) * 4 : 0);

  const auto run = [=, &isa](const Call& call) {
    const Tensor& a = call.in[kX];
    const Tensor& b = call.in[kWeights];
    for_row_blocks(split, call, size.rows, [&](int64_t matrix, int64_t row, int64_t rows, bool is_new, std::byte* own) {
      auto* zeros = at<int32_t>(own, zeros_at);
      if (is_new)
        panels.pack({b.bytes() + b_matrices.offset(matrix), b.dtype(), size.columns,
                     b_is_transposed ? size.columns : size.depth, b_is_transposed,
                     zeros_of(b, call.in[kWeightZero], 0, size.columns, zeros)},
                    own + packed_at, own + staged_at);
      std::byte* to = call.out[0].bytes() + (matrix * size.rows + row) * size.columns * size_of(call.out[0].dtype());
      TileArgs result = {};
      result.bias = bias.from();
      result.c = rescales_later ? own + sums_at : to;
      result.c_stride = size.columns;
      result.rescaling = rescaler && !rescales_later ? &rescaler->how() : nullptr;
      const int64_t start = a_matrices.offset(matrix);
      panels.multiply({a.bytes() + start + row * (a_is_transposed ? 1 : size.depth), a.dtype(), rows,
                       a_is_transposed ? size.rows : size.depth, a_is_transposed,
                       zeros_of(a, call.in[kXZero], start / size.depth + row, rows, zeros)},
                      own + packed_at, result, own + staged_at);
      if (rescales_later) isa.conversions.rescale_integers(rescaler->how(), own + sums_at, 0, rows * size.columns, to);
    });
  };
  return Launch{run, 0, scratch.size(), out.count() * size.depth};
}

// By bits, so that it needs no branch and a hidden NaN leaves no trace.
void scale_or_fill(const ops::Attention op, const uint8_t* keep, float* scores, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    const uint32_t kept = keep[i] != 0 ? UINT32_MAX : 0;
    scores[i] = std::bit_cast<float>((std::bit_cast<uint32_t>(scores[i] * op.scale) & kept) |
                                     (std::bit_cast<uint32_t>(op.filler) & ~kept));
  }
}

// The scores of a few rows at a time never leave the cache.
Launch prepare_attention(const Isa& isa, const ops::Attention& op, Inputs in, const Tensor& out, int threads) {
  const Shape batch = out.shape().slice(0, out.rank() - 2);
  const int64_t queries = out.shape()[-2];
  const int64_t width = out.shape()[-1];
  const int64_t keys = in[1].shape()[-2];
  const int64_t depth = in[1].shape()[-1];
  const auto as_matrices = [](const Tensor& mask) { return broadcast(mask ? mask.shape() : Shape{}, {1, 1}); };
  const Shape mask_shape = as_matrices(in[3]);
  const Shape keep_shape = as_matrices(in[4]);
  const int64_t mask_stride = mask_shape[-2] == 1 ? 0 : keys;
  const int64_t keep_stride = keep_shape[-2] == 1 ? 0 : keys;
  const std::array matrices = {Batched(in[0].shape(), batch), Batched(in[1].shape(), batch),
                               Batched(in[2].shape(), batch), Batched(mask_shape, batch), Batched(keep_shape, batch)};
  const Panels key_panels(isa, isa.tiles.floats, keys, depth);
  const Panels value_panels(isa, isa.tiles.floats, width, keys);
  const Split split = split_rows(batch.count(), queries, keys * (depth + width + 16), threads);
  ScratchLayout scratch;
  const size_t keys_at = scratch.add(key_panels.byte_size());
  const size_t values_at = scratch.add(value_panels.byte_size());
  const size_t scores_at = scratch.add(std::min(kRowsPerBlock, queries) * keys * 4);

  const auto run = [=, &isa](const Call& call) {
    for_row_blocks(split, call, queries, [&](int64_t matrix, int64_t row, int64_t rows, bool is_new, std::byte* own) {
      const auto input = [&](int slot) { return call.input<float>(slot) + matrices[slot].offset(matrix); };
      if (is_new) {
        key_panels.pack(input(1), depth, 1, own + keys_at);
        value_panels.pack(input(2), 1, width, own + values_at);
      }
      auto* scores = at<float>(own, scores_at);
      key_panels.multiply(input(0) + row * depth, depth, rows, own + keys_at, nullptr, scores, keys);
      const float* mask = call.in[3] ? input(3) + row * mask_stride : nullptr;
      const uint8_t* keep = call.in[4] ? call.input<uint8_t>(4) + matrices[4].offset(matrix) : nullptr;
      for (int64_t i = 0; i < rows; ++i) {
        float* line = scores + i * keys;
        if (keep) scale_or_fill(op, keep + (row + i) * keep_stride, line, keys);
        isa.rows.softmax(line, mask ? mask + i * mask_stride : nullptr, line, keys, keep ? 1 : op.scale, false);
      }
      value_panels.multiply(scores, keys, rows, own + values_at, nullptr,
                            call.output<float>() + (matrix * queries + row) * width, width);
    });
  };
  return {run, 0, scratch.size(), batch.count() * queries * keys * (depth + width)};
}

}  // namespace

std::optional<Step> batched_matmul(const Request& request) {
  const Node& node = request.node;
  if (!all_plain_floats(node)) return std::nullopt;
  Step step = request.step();
  step.inputs = {node.inputs[kX], node.inputs[kWeights], node.input(kBias)};
  const Epilogue epilogue(request, Epilogue::Abilities::none, step);
  step.kernel = {"matmul f32",
                 [&isa = request.isa, op = *node.op.as<ops::MatMul>(), epilogue](Inputs in, Outputs out, int threads) {
                   return prepare_matmul(isa, op, epilogue, in, out[0], threads);
                 }};
  return step;
}

std::optional<Step> byte_matmul(const Request& request) {
  const Node& node = request.node;
  const Type& a = node.inputs[kX]->type;
  const Type& b = node.inputs[kWeights]->type;
  const Value* bias = node.input(kBias);
  const auto fits = [&](ProductInput zero, DType dtype) {
    return !node.input(zero) || node.input(zero)->type.encoding() == Encoding{dtype};
  };
  if (!is_byte(a.dtype) || !is_byte(b.dtype) || !fits(kXZero, a.dtype) || !fits(kWeightZero, b.dtype) ||
      (bias && !(a.is_quantized() && bias->is_constant())) || (!a.is_quantized() && node.output()->type.is_quantized()))
    return std::nullopt;
  Step step = request.step();
  step.inputs = {node.inputs.begin(), node.inputs.end()};
  const Epilogue epilogue(request, Epilogue::Abilities::none, step);
  step.kernel = {"matmul int8", [&isa = request.isa, &node, epilogue](Inputs in, Outputs out, int threads) {
                   std::optional<Launch> launch =
                       prepare_byte_matmul(isa, *node.op.as<ops::MatMul>(), epilogue, in, out[0], threads);
                   return launch ? *std::move(launch) : reference_step(node).kernel.prepare(in, out, threads);
                 }};
  return step;
}

std::optional<Step> attention(const Request& request) {
  const Node& node = request.node;
  if (!all_plain_floats(node)) return std::nullopt;
  return request.step("attention", [&isa = request.isa, &node](Inputs in, Outputs out, int threads) {
    const auto is_odd = [&](const Tensor& mask) {
      return mask && (mask.rank() == 0 || mask.shape()[-1] != in[1].shape()[-2]);
    };
    if (is_odd(in[3]) || is_odd(in[4]) || in[0].shape()[-2] != out[0].shape()[-2] || in[1].count() == 0)
      return reference_step(node).kernel.prepare(in, out, threads);
    return prepare_attention(isa, *node.op.as<ops::Attention>(), in, out[0], threads);
  });
}

}  // namespace ulna::cpu
