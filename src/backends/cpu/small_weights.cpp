// A float32 fully connected layer whose weights stay quantized. With few rows, as in decoding, it takes as long as its
// weights take to read, and those are a quarter or an eighth the size of floats.
#include <cstring>

#include "backends/cpu/weights.h"
#include "backends/cpu/work.h"
#include "core/numbers.h"

namespace ulna::cpu {
namespace {

// Fewer stay in the cache as floats.
constexpr int64_t kFewestWeights = 1 << 17;
// More rows share one expansion of a panel to floats.
constexpr int64_t kMostSingleRows = 3;
// More are faster on weights that were expanded at load.
constexpr int64_t kMostKnownRows = 16;
constexpr float kOrigin = 0x1p23F;

class SmallWeights {
 public:
  SmallWeights(const Request& request, int column_axis, int64_t block)
      : isa_(request.isa),
        width_(int64_t{SmallPanel::kVectors} * isa_.columns.lanes),
        columns_(request.node.inputs[kWeights]->shape()[column_axis]),
        depth_(request.node.inputs[kWeights]->shape()[1 - column_axis]),
        block_(block),
        bias_(float_bias(request.node, columns_)) {
    const Tensor& weights = request.node.inputs[kWeights]->known;
    const auto* bytes = reinterpret_cast<const uint8_t*>(weights.bytes());
    const uint8_t flip = weights.dtype() == DType::i8 ? 0x80 : 0;
    uint8_t least = UINT8_MAX, most = 0;
    for (const uint8_t byte : std::span(bytes, weights.count())) {
      least = std::min<uint8_t>(least, byte ^ flip);
      most = std::max<uint8_t>(most, byte ^ flip);
    }
    bits_ = most - least < 16 ? 4 : 8;
    words_ = request.memory.take(panels() * panel_words() * 4);
    pack_numbers(bytes, column_axis, flip, least);
    pack_scales(*weights.type().quantization, column_axis, flip - least);
  }

  int bits() const { return bits_; }

  Launch prepare(const Epilogue& epilogue, Inputs in, const Tensor& out, int threads) const {
    const int64_t rows = out.count() / columns_;
    const Split split =
        Split::by_cost(panels(), static_cast<double>((rows + 1) * depth_ * SmallPanel::kVectors) / 2, threads);
    const auto run = [=, this, &epilogue, spreads = epilogue.prepare(in, out.shape())](const Call& call) {
      split.run(call, [&](int64_t first, int64_t last, int worker) {
        for (int64_t index = first; index < last; ++index)
          multiply(index, call.input<float>(kX), rows, call.output<float>(), call.worker_scratch<float>(worker));
        epilogue.run(spreads, call, first * width_, rows, std::min(last * width_, columns_) - first * width_, columns_);
      });
    };
    return {run, 0, (rows > kMostSingleRows ? depth_ : 1) * width_ * sizeof(float), out.count() * depth_};
  }

 private:
  int64_t panels() const { return ceil_div(columns_, width_); }
  int64_t panel_words() const { return depth_ * bits_ / 32 * width_; }

  void pack_numbers(const uint8_t* bytes, int column_axis, uint8_t flip, uint8_t least) {
    std::vector<uint8_t> numbers(width_ * depth_);
    for (int64_t index = 0; index < panels(); ++index) {
      const int64_t columns = std::min(width_, columns_ - index * width_);
      if (column_axis == 0)
        std::memcpy(numbers.data(), bytes + index * width_ * depth_, columns * depth_);
      else
        isa_.columns.transpose_bytes(bytes + index * width_, columns_, numbers.data(), depth_, depth_, columns);
      for (uint8_t& number : numbers) number = (number ^ flip) - least;
      for (size_t i = 0; bits_ == 4 && i < numbers.size() / 2; ++i)
        numbers[i] = numbers[2 * i] | numbers[2 * i + 1] << 4;
      isa_.conversions.transpose(numbers.data(), depth_ * bits_ / 32, words_.get() + index * panel_words() * 4, width_,
                                 width_, depth_ * bits_ / 32);
    }
  }

  // `shift` takes a stored number to its packed one.
  void pack_scales(const Quantization& given, int column_axis, int32_t shift) {
    const int64_t blocks = depth_ / block_;
    has_one_zero_ = std::ranges::count(given.zeros, given.zeros[0]) == std::ssize(given.zeros);
    scales_.resize(panels() * blocks * width_);
    origins_.resize(has_one_zero_ ? width_ : scales_.size(), kOrigin + static_cast<float>(given.zeros[0] + shift));
    for (int64_t column = 0; column < columns_; ++column) {
      for (int64_t block = 0; block < blocks; ++block) {
        const int64_t from = given.is_per_tensor() ? 0
                             : column_axis == 0    ? column * blocks + block
                                                   : block * columns_ + column;
        const int64_t to = (column / width_ * blocks + block) * width_ + column % width_;
        scales_[to] = given.scales[from];
        if (!has_one_zero_) origins_[to] = kOrigin + static_cast<float>(given.zeros[from] + shift);
      }
    }
  }

  void multiply(int64_t index, const float* x, int64_t rows, float* out, float* scratch) const {
    const SmallWeightRoutines& routines = isa_.small_weights[bits_ / 8];
    const int64_t first = index * width_;
    const int64_t columns = std::min(width_, columns_ - first);
    const int64_t blocks = depth_ / block_;
    const SmallPanel panel = {reinterpret_cast<const int32_t*>(words_.get()) + index * panel_words(),
                              blocks,
                              block_,
                              &scales_[first * blocks],
                              &origins_[has_one_zero_ ? 0 : first * blocks],
                              has_one_zero_ ? 0 : width_};
    if (rows <= kMostSingleRows) {
      for (int64_t row = 0; row < rows; ++row) {
        std::copy_n(bias_.from(first), width_, scratch);
        routines.multiply_row(panel, x + row * depth_, scratch);
        std::copy_n(scratch, columns, out + row * columns_ + first);
      }
      return;
    }
    const Tile& tile = isa_.tiles.floats;
    for (int64_t column = 0, step = int64_t{tile.panel_vectors} * tile.lanes; column < columns; column += step) {
      const Panels floats(isa_, tile, std::min(step, columns - column), depth_);
      routines.expand(panel, column, round_up(floats.columns(), tile.lanes), scratch);
      floats.multiply(x, depth_, rows, reinterpret_cast<const std::byte*>(scratch), bias_.from(first + column),
                      out + first + column, columns_);
    }
  }

  const Isa& isa_;
  int64_t width_, columns_, depth_, block_;
  Padded<float> bias_;
  int bits_ = 8;
  bool has_one_zero_ = true;
  std::shared_ptr<std::byte> words_;
  std::vector<float> scales_, origins_;
};

}  // namespace

std::optional<Step> small_weight_matmul(const Request& request) {
  const Node& node = request.node;
  const ops::MatMul& matmul = *node.op.as<ops::MatMul>();
  const Type& type = node.inputs[kWeights]->type;
  if (!has_constant_weights(node) || !is_float_product(node) || !type.is_quantized() || !is_byte(type.dtype) ||
      matmul.transpose_a || type.shape.rank() != 2 || type.shape.count() < kFewestWeights)
    return std::nullopt;
  const Quantization& scales = *type.quantization;
  const int column_axis = matmul.column_axis(type.shape);
  const int64_t depth = type.shape[1 - column_axis];
  const bool has_blocks = scales.block > 0 && !scales.is_per_tensor();
  const int64_t block = has_blocks ? scales.block : depth;
  const Shape& result = node.output()->shape();
  if ((!scales.is_per_tensor() && (scales.axis == column_axis) == has_blocks) || block % 8 != 0 || depth % block != 0 ||
      (result.is_static() && result.count() > kMostKnownRows * type.shape[column_axis]))
    return std::nullopt;

  Step step = request.step();
  step.inputs = {node.inputs[kX]};
  const Epilogue epilogue(request, Epilogue::Abilities::none, step);
  const auto weights = std::make_shared<const SmallWeights>(request, column_axis, block);
  step.kernel = {format("fully connected f32 by {} bits", weights->bits()),
                 [=](Inputs in, Outputs out, int threads) { return weights->prepare(epilogue, in, out[0], threads); }};
  return step;
}

}  // namespace ulna::cpu
