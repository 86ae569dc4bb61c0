#include "backends/cpu/recoded.h"

#include <bit>
#include <cmath>
#include <cstring>

#include "backends/cpu/work.h"

namespace ulna::cpu {
namespace {

// Calls visit(panel, its columns one after another), which may be unaligned.
template <class Visit>
void for_panels(const Isa& isa, const Tensor& weights, bool is_transposed, const Panels& panels, const Visit& visit) {
  const int64_t depth = weights.count() / panels.columns();
  std::vector<float> columns;
  for (int64_t panel = 0; panel < panels.count(); ++panel) {
    const auto* from =
        reinterpret_cast<const float*>(weights.bytes()) + panels.start(panel) * (is_transposed ? 1 : depth);
    if (is_transposed) {
      columns.resize(panels.width(panel) * depth);
      isa.conversions.transpose(from, panels.columns(), columns.data(), depth, depth, panels.width(panel));
    }
    visit(panel, is_transposed ? columns.data() : from);
  }
}

// For each input: its shares of the columns' squares, summed, and its largest weight in magnitude.
struct InputSizes {
  std::vector<float> shares, peaks;
};

InputSizes input_sizes(const Isa& isa, const Tensor& weights, bool is_transposed, const Panels& panels) {
  const int64_t depth = weights.count() / panels.columns();
  InputSizes sizes = {std::vector<float>(depth + kPadding), std::vector<float>(depth + kPadding)};
  for_panels(isa, weights, is_transposed, panels, [&](int64_t panel, const float* columns) {
    for (int64_t i = 0; i < panels.width(panel); ++i)
      isa.recoders.add_shares(columns + i * depth, depth, sizes.shares.data(), sizes.peaks.data());
  });
  sizes.shares.resize(depth);
  sizes.peaks.resize(depth);
  return sizes;
}

// Rounds down, but not below 2^-50.
float power_of_two(float x) {
  return std::bit_cast<float>(std::bit_cast<uint32_t>(std::max(x, 0x1p-50F)) & 0x7f800000);
}

// Errors follow the sizes of whole rows, so each input is scaled by a power of two to the size of its weights, and they
// to the size of the others.
std::vector<float> input_factors(std::vector<float> shares, int64_t columns) {
  const float usual = static_cast<float>(columns) / static_cast<float>(shares.size());
  for (float& share : shares) share = power_of_two(std::sqrt(2 * share / usual));
  return shares;
}

// An input whose scaled weights are all far below the others' would add more to the errors than to any result. Shares
// miss that beside a dead column, and beside a lone huge weight.
void lower_to_peaks(std::vector<float>& factors, const std::vector<float>& peaks) {
  double squares = 0;
  for (size_t k = 0; k < peaks.size(); ++k) squares += std::pow(double{peaks[k]} / factors[k], 2);
  const auto least = static_cast<float>(std::sqrt(squares / static_cast<double>(peaks.size())) / 4);
  for (size_t k = 0; k < peaks.size(); ++k) factors[k] = std::min(factors[k], power_of_two(peaks[k] / least));
}

// It keeps the sums over pairs from growing.
void mix_signs(std::vector<float>& factors) {
  for (uint32_t noise = 1; float& factor : factors) {
    noise = noise * 1664525 + 1013904223;
    if (noise >> 31 != 0) factor = -factor;
  }
}

// Where many weights are next to nothing, as in a filter bank, a small result may stand beside large inputs.
bool is_dense(const Tensor& weights, bool is_transposed, const std::vector<float>& factors) {
  constexpr int64_t kSamples = 16;
  const int64_t depth = std::ssize(factors);
  const int64_t columns = weights.count() / depth;
  std::vector<float> sizes(depth);
  int64_t counted = 0, small = 0;
  for (int64_t sample = 0; sample < kSamples; ++sample) {
    const int64_t column = sample * columns / kSamples;
    for (int64_t k = 0; k < depth; ++k) {
      std::memcpy(&sizes[k], weights.bytes() + 4 * (is_transposed ? k * columns + column : column * depth + k), 4);
      sizes[k] = std::abs(sizes[k] / factors[k]);
    }
    const float largest = std::ranges::max(sizes);
    counted += largest > 0 ? depth : 0;
    small += std::ranges::count_if(sizes, [&](float size) { return size < largest / 512; });
  }
  return 4 * small < counted;
}

// What follows the rows in scratch.
template <class Byte>
auto offsets_of(Byte* scratch, int64_t rows, int64_t row_bytes) {
  return reinterpret_cast<std::conditional_t<std::is_const_v<Byte>, const int64_t, int64_t>*>(scratch +
                                                                                              rows * row_bytes);
}

}  // namespace

const Recoding* choose_recoding(const Isa& isa, Precision precision, double rows, int64_t depth, int64_t columns,
                                double share) {
  // In multiply-adds of a vector. Fetching a vector of weights from memory takes as long as so many.
  constexpr double kFetch = 16;
  const auto vectors = static_cast<double>(ceil_div(columns, isa.tiles.floats.lanes));
  const auto time = [&](int64_t steps, double for_each_vector, double for_each_row) {
    return std::max(rows * (vectors * for_each_vector + for_each_row), kFetch * vectors * static_cast<double>(steps));
  };
  const Recoding* best = nullptr;
  double least = 0.95 * time(depth, share * static_cast<double>(depth) + 6, 0);
  for (const Recoding& recoding : isa.recodings) {
    const bool scales = recoding.recoder.scales;
    const double taken =
        time(Recoded::steps(recoding, depth),
             recoding.product_cost * static_cast<double>(round_up(depth, recoding.recoder.numbers)) + (scales ? 10 : 6),
             recoding.recode_cost * static_cast<double>(ceil_div(depth, isa.tiles.floats.lanes)) + (scales ? 50 : 10));
    const bool is_too_narrow = precision == Precision::fast && depth * columns < recoding.fewest_weights;
    if (recoding.precision > precision || is_too_narrow || taken >= least) continue;
    best = &recoding;
    least = taken;
  }
  return best;
}

int64_t Recoded::steps(const Recoding& recoding, int64_t depth) {
  return round_up(ceil_div(depth, recoding.recoder.numbers) * recoding.recoder.steps, recoding.tile.steps_together);
}

// An odd number of cache lines keeps a tile's rows from sharing cache sets.
Recoded::Recoded(const Recoding& recoding, int64_t depth)
    : recoding_(&recoding), steps_(steps(recoding, depth)), row_bytes_(round_up((steps_ + kPadding) * 4, 64) | 64) {}

std::optional<Recoded> Recoded::of(const Isa& isa, const Recoding& recoding, const Tensor& weights, int64_t columns,
                                   bool is_transposed) {
  Recoded result(recoding, weights.count() / columns);
  if (!recoding.recoder.scales) return result;
  const auto [shares, peaks] = input_sizes(isa, weights, is_transposed, Panels(isa, recoding.tile, columns, 0));
  // Beyond these, squares or scales leave the range of float32.
  if (const float largest = std::ranges::max(peaks); largest < 0x1p-40F || largest > 0x1p40F) return std::nullopt;
  std::vector<float> factors = input_factors(shares, columns);
  if (!is_dense(weights, is_transposed, factors)) return std::nullopt;
  lower_to_peaks(factors, peaks);
  mix_signs(factors);
  result.input_factors_ = Padded(factors);
  for (float& factor : factors) factor = 1 / factor;
  result.weight_factors_ = Padded(factors);
  return result;
}

bool Recoded::pack(const Isa& isa, const Tensor& weights, bool is_transposed, const Panels& panels, std::byte* packed) {
  const int64_t depth = weights.count() / panels.columns();
  std::vector<int64_t> offsets(std::max(panels.width(0), panels.width(panels.count() - 1)));
  for (int64_t i = 0; i < std::ssize(offsets); ++i) offsets[i] = i * depth * 4;
  const std::shared_ptr<std::byte> rows = allocate(offsets.size() * row_bytes_);
  std::vector<float> scales(panels.columns());
  std::vector<float> pair_sums(panels.columns());
  for_panels(isa, weights, is_transposed, panels, [&](int64_t panel, const float* columns) {
    recoding_->recoder.recode({reinterpret_cast<const std::byte*>(columns), offsets.data(), panels.width(panel),
                               &kNoOffset, 1, depth, weight_factors_.from(), rows.get(), row_bytes_,
                               &scales[panels.start(panel)], &pair_sums[panels.start(panel)]});
    panels.pack_panel(panel, rows.get(), row_bytes_ / 4, 1, packed);
  });
  const auto is_finite = [](float x) { return std::isfinite(x); };
  scales_ = Padded(scales);
  pair_sums_ = Padded(pair_sums);
  return std::ranges::all_of(scales, is_finite) && std::ranges::all_of(pair_sums, is_finite);
}

void Recoded::recode_rows(const TileArgs& args, int64_t depth, std::byte* scratch) const {
  int64_t* offsets = offsets_of(scratch, args.rows, row_bytes_);
  for (int64_t row = 0; row < args.rows; ++row) offsets[row] = row * row_bytes_;
  auto* scales = reinterpret_cast<float*>(offsets + args.rows);
  recoding_->recoder.recode({args.a, args.row_offsets, args.rows, args.tap_offsets, args.taps, depth,
                             input_factors_.from(), scratch, row_bytes_, scales, scales + args.rows});
}

void Recoded::redirect(TileArgs& args, int64_t column, const std::byte* scratch) const {
  args.a = scratch;
  args.row_offsets = offsets_of(scratch, args.rows, row_bytes_);
  args.tap_offsets = &kNoOffset;
  args.taps = 1;
  args.steps = steps_;
  if (!recoding_->recoder.scales) return;
  const auto* scales = reinterpret_cast<const float*>(args.row_offsets + args.rows);
  args.scales = {scales, scales_.from(column)};
  args.pair_sums = {scales + args.rows, pair_sums_.from(column)};
  args.late_bias = static_cast<const float*>(std::exchange(args.bias, nullptr));
}

}  // namespace ulna::cpu
