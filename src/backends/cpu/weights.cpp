#include "backends/cpu/weights.h"

#include <bit>

#include "core/numbers.h"
#include "core/system.h"

namespace ulna::cpu {
namespace {

Tensor constant_input(const Node& node, ProductInput slot) {
  return node.input(slot) ? node.input(slot)->known : Tensor();
}

// What a block of integers keeps in its scratch, before its sums: three numbers for each row.
struct RowNumbers {
  explicit RowNumbers(const Weights::Block& block)
      : zeros(reinterpret_cast<int32_t*>(block.scratch)),
        sums(zeros + block.rows),
        ones(reinterpret_cast<float*>(sums + block.rows)),
        rest(block.scratch + size(block.rows)) {}
  static int64_t size(int64_t rows) { return round_up(3 * rows * 4, 64); }

  int32_t *zeros, *sums;
  float* ones;
  std::byte* rest;
};

// Plain integers have no multipliers.
ops::Rescaling rescaling_of(const Node& node, int64_t channels) {
  const Type& x = node.inputs[kX]->type;
  if (x.is_quantized())
    return ops::rescaling(x, node.inputs[kWeights]->type, constant_input(node, kBias), node.output()->type, channels);
  ops::Rescaling how;
  how.weight_zeros = node.input(kWeightZero) ? constant_input(node, kWeightZero).read<int32_t>() : std::vector{0};
  how.weight_zeros.resize(channels, how.weight_zeros[0]);
  how.biases = node.input(kBias) ? constant_input(node, kBias).integers() : std::vector<int64_t>(channels);
  return how;
}

}  // namespace

bool has_constant_weights(const Node& node) {
  const auto is_fixed = [&](ProductInput slot) { return !node.input(slot) || node.input(slot)->is_constant(); };
  return is_fixed(kWeights) && is_fixed(kBias) && is_fixed(kWeightZero) && node.inputs[kWeights]->known.count() > 0;
}

bool is_float_product(const Node& node) {
  return node.inputs[kX]->type.dtype == DType::f32 && node.output()->type.dtype == DType::f32;
}

Padded<float> float_bias(const Node& node, int64_t channels) {
  return Padded(node.input(kBias) ? constant_input(node, kBias).dequantized().read<float>()
                                  : std::vector<float>(channels));
}

std::optional<FloatFilters> FloatFilters::of(const Node& node, const Epilogue& epilogue, bool takes_words) {
  const Type& x = node.inputs[kX]->type;
  const Type& result = node.output()->type;
  const Tensor& stored = node.inputs[kWeights]->known;
  const int64_t channels = stored.shape()[0];
  if (is_float_product(node)) return FloatFilters{stored.dequantized().read<float>(), float_bias(node, channels), {}};
  const bool as_words = takes_words && x.dtype == DType::i16 && x.zero() == 0;
  if (!(is_byte(x.dtype) || as_words) || !ops::sums_exactly(x, stored.type(), 0, result)) return std::nullopt;

  const ops::Rescaling how = rescaling_of(node, channels);
  FloatFilters filters = {stored.read<float>(), Padded(std::vector<float>(how.biases.begin(), how.biases.end())),
                          Rescaler(how, result, epilogue)};
  const int64_t length = stored.count() / channels;
  double largest_sum = 0;
  for (int64_t channel = 0; channel < channels; ++channel) {
    double magnitude = 0;
    for (float& weight : std::span(filters.weights).subspan(channel * length, length))
      magnitude += std::abs(weight -= static_cast<float>(how.weight_zeros[channel]));
    largest_sum = std::max(largest_sum,
                           (as_words ? 32768 : 255) * magnitude + std::abs(static_cast<double>(how.biases[channel])));
  }
  if (largest_sum >= (as_words ? 0x1p31 : 0x1p24) || !Rescaler::takes(how, result, largest_sum)) return std::nullopt;
  if (!as_words) return filters;
  const auto bits = [](auto number) { return std::bit_cast<float>(static_cast<int32_t>(number)); };
  std::vector<float> biases(channels);
  std::ranges::transform(how.biases, biases.begin(), bits);
  std::ranges::transform(filters.weights, filters.weights.begin(), bits);
  filters.bias = Padded(biases);
  return filters;
}

Epilogue::Abilities Weights::abilities(const Node& node) {
  if (is_float_product(node)) return Epilogue::Abilities::residual_and_bounds;
  if (node.output()->type.is_quantized()) return Epilogue::Abilities::bounds;
  return node.output()->type.dtype == DType::i32 ? Epilogue::Abilities::scales_residual_and_bounds
                                                 : Epilogue::Abilities::none;
}

const Tile& Weights::choose_tile(const Isa& isa, DType input, const WeightLayout& layout) {
  const TileRoutines& tiles = isa.tiles;
  const int lanes = tiles.floats.lanes;
  if (input == DType::f32)
    return layout.columns * 2 < lanes && layout.depth >= 2 * lanes ? tiles.narrow_floats : tiles.floats;
  // Shorter sums would leave most of a matrix register empty.
  if (isa.matrix_tile && is_byte(input) && layout.taps * layout.depth >= 48 && layout.columns >= lanes)
    return *isa.matrix_tile;
  return isa.byte_tile && is_byte(input) ? *isa.byte_tile : isa.word_tile ? *isa.word_tile : tiles.words;
}

std::shared_ptr<const Weights> Weights::pack(const Request& request, const WeightLayout& layout,
                                             const Epilogue& epilogue, const Form& form) {
  const Node& node = request.node;
  if (is_float_product(node)) {
    const Tensor floats = node.inputs[kWeights]->known.dequantized();
    std::optional<Recoded> recoded;
    if (form.recoding)
      recoded = Recoded::of(request.isa, *form.recoding, floats, layout.columns, layout.is_depth_major);
    const auto weights = std::make_shared<Weights>(request, layout, epilogue, recoded ? form : Form{form.tile});
    return weights->pack_floats(node, floats, std::move(recoded)) ? weights
                                                                  : pack(request, layout, epilogue, {form.tile});
  }
  const Type& x = node.inputs[kX]->type;
  const Type& w = node.inputs[kWeights]->type;
  const auto fits = [&](ProductInput zero, DType dtype) {
    return !node.input(zero) || node.input(zero)->type.dtype == dtype;
  };
  const bool is_exact = x.is_quantized() ? ops::sums_exactly(x, w, layout.channel_axis, node.output()->type)
                                         : is_byte(x.dtype) && fits(kXZero, x.dtype) && fits(kWeightZero, w.dtype);
  if (!is_exact || !is_byte(w.dtype) || !(is_byte(x.dtype) || (x.dtype == DType::i16 && x.zero() == 0))) return nullptr;
  const auto weights = std::make_shared<Weights>(request, layout, epilogue, form);
  return weights->pack_integers(node, epilogue) ? weights : nullptr;
}

Weights::Weights(const Request& request, const WeightLayout& layout, const Epilogue& epilogue, const Form& form)
    : isa_(request.isa),
      layout_(layout),
      steps_per_tap_(steps_for(form.tile, layout.depth)),
      panels_(
          isa_, form.recoding ? form.recoding->tile : form.tile, layout.columns,
          form.recoding ? Recoded::steps(*form.recoding, layout.taps * layout.depth) : layout.taps * steps_per_tap_),
      input_dtype_(request.node.inputs[kX]->type.dtype),
      input_size_(static_cast<int64_t>(size_of(input_dtype_))),
      output_size_(static_cast<int64_t>(size_of(request.node.output()->type.dtype))),
      input_zero_(request.node.inputs[kX]->type.zero()),
      packed_(request.memory.take(times(layout.groups, panels_.byte_size()) + kWeightOverreach)),
      low_(epilogue.low()),
      high_(epilogue.high()) {}

bool Weights::pack_floats(const Node& node, const Tensor& weights, std::optional<Recoded> recoded) {
  float_bias_ = float_bias(node, layout_.groups * layout_.columns);
  recoded_ = std::move(recoded);
  if (recoded_) return recoded_->pack(isa_, weights, layout_.is_depth_major, panels_, packed_.get());
  const int64_t steps = panels_.steps();
  for (int64_t group = 0; group < layout_.groups; ++group)
    panels_.pack(weights.bytes() + group * layout_.columns * steps * 4, layout_.is_depth_major ? 1 : steps,
                 layout_.is_depth_major ? layout_.columns : 1, packed_.get() + group * panels_.byte_size());
  return true;
}

bool Weights::pack_integers(const Node& node, const Epilogue& epilogue) {
  const auto [groups, columns, taps, depth, channel_axis, is_depth_major] = layout_;
  const Tensor& weights = node.inputs[kWeights]->known;
  const ops::Rescaling how = rescaling_of(node, groups * columns);
  const bool as_bytes = operands() != Operands::words;
  const int32_t byte_shift = weights.dtype() == DType::u8 ? 128 : 0;
  const int64_t length = taps * depth;
  if (length > INT32_MAX / 256) return false;
  const int64_t tap_bytes = steps_per_tap_ * 4;
  const double largest_input = input_dtype_ == DType::i16 ? 32768 : 255;

  // Else the columns are made into whole steps first.
  const bool is_as_stored = as_bytes && byte_shift == 0 && depth == tap_bytes;
  const int64_t widest = std::max(panels_.width(0), panels_.width(panels_.count() - 1));
  std::vector<std::byte> gathered(is_depth_major ? widest * length : 0);
  std::vector<std::byte> operands(is_as_stored ? 0 : widest * taps * tap_bytes);
  std::vector<int32_t> biases(groups * columns), minus_sums(biases.size()), minus_zeros(biases.size());
  double largest_sum = 0;
  for (int64_t channel = 0, index = 0; index < groups * panels_.count(); ++index) {
    const int64_t panel = index % panels_.count();
    const int64_t width = panels_.width(panel);
    if (is_depth_major)
      isa_.columns.transpose_bytes(reinterpret_cast<const uint8_t*>(weights.bytes()) + channel, columns,
                                   reinterpret_cast<uint8_t*>(gathered.data()), depth, depth, width);
    const std::byte* stored = is_depth_major ? gathered.data() : weights.bytes() + channel * length;
    for (int64_t column = 0; column < width; ++column, ++channel) {
      const int32_t zero = how.weight_zeros[channel];
      const auto [sum, magnitude] = isa_.conversions.sum_bytes(stored + column * length, weights.dtype(), length, zero);
      largest_sum =
          std::max(largest_sum, largest_input * magnitude + std::abs(static_cast<double>(how.biases[channel])));
      largest_product_ = std::max(largest_product_, largest_input * magnitude);
      for (int64_t tap = 0; tap < taps && !is_as_stored; ++tap) {
        const std::byte* from = stored + column * length + tap * depth;
        std::byte* to = &operands[(column * taps + tap) * tap_bytes];
        if (as_bytes)
          isa_.conversions.flip_bytes(from, to, depth, byte_shift);
        else
          isa_.conversions.to_words(from, weights.dtype(), reinterpret_cast<int16_t*>(to), depth, zero);
      }
      auto bias = static_cast<uint32_t>(how.biases[channel]);
      if (as_bytes && !node.input(kXZero)) bias -= static_cast<uint32_t>(operand_zero(input_zero_)) * sum;
      biases[channel] = static_cast<int32_t>(bias);
      minus_sums[channel] = -sum;
      minus_zeros[channel] = as_bytes ? byte_shift - zero : 0;
    }
    panels_.pack_panel(panel, is_as_stored ? stored : operands.data(), panels_.steps(), 1,
                       packed_.get() + index / panels_.count() * panels_.byte_size());
  }

  if (std::ranges::any_of(minus_zeros, [](int32_t zero) { return zero != 0; })) pack_ones();
  bias_ = Padded(biases);
  if (node.input(kXZero)) minus_weight_sums_ = Padded(minus_sums);
  if (ones_) minus_weight_zeros_ = Padded(minus_zeros);
  if (epilogue.has_scales()) {
    std::vector<float> late = epilogue.late_bias() ? epilogue.late_bias()->known.read<float>() : std::vector{-0.0F};
    late.resize(groups * columns, late[0]);
    float_bias_ = Padded(late);
  }
  // Plain int32 sums wrap, in the reference too.
  if (!node.inputs[kX]->type.is_quantized()) return true;
  rescaler_.emplace(how, node.output()->type, epilogue);
  return largest_sum <= INT32_MAX && Rescaler::takes(how, node.output()->type, largest_sum);
}

void Weights::pack_ones() {
  const Panels column(isa_, panels_.tile(), 1, panels_.steps());
  std::vector<int8_t> ones(panels_.steps() * 4);
  for (int64_t tap = 0; tap < layout_.taps; ++tap) std::fill_n(&ones[tap * steps_per_tap_ * 4], layout_.depth, 1);
  ones_ = allocate(column.byte_size());
  column.pack(ones.data(), 1, 1, ones_.get());
}

std::string_view Weights::type_name() const {
  if (recoded_) return recoded_->name();
  return is_float() ? "f32" : operands() == Operands::words ? "int16" : "int8";
}

int32_t Weights::operand_zero(int32_t zero) const {
  if (operands() == Operands::unsigned_bytes && input_dtype_ == DType::i8) return zero + 128;
  return operands() == Operands::signed_bytes && input_dtype_ == DType::u8 ? zero - 128 : zero;
}

// A last step that is not full would read past the end of a caller's buffer.
bool Weights::converts_input() const {
  return operand_size() != input_size_ || operand_zero(0) != 0 || layout_.depth * operand_size() != steps_per_tap_ * 4;
}

void Weights::convert(const std::byte* from, std::byte* to, int64_t count, int32_t zero) const {
  if (operands() == Operands::words)
    isa_.conversions.to_words(from, input_dtype_, reinterpret_cast<int16_t*>(to), count, zero);
  else if (operand_zero(0) != 0)
    isa_.conversions.flip_bytes(from, to, count, 0x80);
  else
    std::memcpy(to, from, count * input_size_);
}

void Weights::fill_zeros(std::byte* to, int64_t count, int32_t zero) const {
  std::memset(to, operand_size() == 1 ? operand_zero(zero) : 0, count * operand_size());
}

int64_t Weights::scratch_size(int64_t rows, int64_t columns) const {
  if (is_float()) return recoded_ ? recoded_->scratch_size(rows) : 0;
  return RowNumbers::size(rows) + (rows * columns + kPadding) * 4;
}

TileArgs Weights::args_for(const Block& block) const {
  TileArgs args = panels_.args(packed_.get() + block.group * panels_.byte_size(), block.first_panel, block.last_panel);
  args.a = block.a;
  args.row_offsets = block.row_offsets;
  args.rows = block.rows;
  args.tap_offsets = block.tap_offsets;
  args.taps = layout_.taps;
  args.steps = steps_per_tap_;
  return args;
}

void Weights::start_rows(const Block& block) const {
  if (recoded_) recoded_->recode_rows(args_for(block), layout_.depth, block.scratch);
  if (is_float()) return;
  const RowNumbers numbers(block);
  for (int64_t row = 0; block.zeros && row < block.rows; ++row) numbers.zeros[row] = operand_zero(block.zeros[row]);
  if (block.scales) std::fill_n(numbers.ones, block.rows, 1.0F);
  if (!ones_) return;
  TileArgs sums = args_for(block);
  sums.weights = ones_.get();
  sums.panels = sums.columns = sums.c_stride = 1;
  sums.c = numbers.sums;
  panels_.tile().multiply(sums);
}

void Weights::multiply(const Block& block) const {
  const int64_t channel = block.group * layout_.columns + panels_.start(block.first_panel);
  TileArgs args = args_for(block);
  args.bias = bias(channel);
  args.c = block.out + channel * output_size_;
  args.c_stride = layout_.groups * layout_.columns;
  args.residual = block.residual ? block.residual + channel : nullptr;
  args.low = low_;
  args.high = high_;
  args.fetches_results = is_float() || block.scales;
  if (!is_float()) return multiply_integers(block, channel, args);
  if (recoded_) recoded_->redirect(args, channel, block.scratch);
  panels_.tile().multiply(args);
}

void Weights::multiply_integers(const Block& block, int64_t channel, TileArgs& args) const {
  const RowNumbers numbers(block);
  RowsAndColumns<int32_t> zero_terms[2];
  args.zero_terms = zero_terms;
  if (block.zeros && operands() != Operands::words)
    zero_terms[args.zero_term_count++] = {numbers.zeros, minus_weight_sums_.from(channel)};
  if (ones_) zero_terms[args.zero_term_count++] = {numbers.sums, minus_weight_zeros_.from(channel)};

  if (block.scales) {
    auto* scales = reinterpret_cast<float*>(numbers.rest);
    const auto* given = reinterpret_cast<const float*>(block.scales->bytes());
    block.scales->count() == 1 ? std::fill_n(scales, args.columns, *given)
                               : std::copy_n(given + channel, args.columns, scales);
    args.scales = {numbers.ones, scales};
    args.late_bias = float_bias_.from(channel);
  } else if (rescaler_ && rescaler_->fuses(args.columns, isa_.columns.lanes)) {
    args.rescaling = &rescaler_->how();
    args.channel = channel;
  } else if (rescaler_) {
    auto* out = static_cast<std::byte*>(std::exchange(args.c, numbers.rest));
    args.c_stride = args.columns;
    panels_.tile().multiply(args);
    return rescale(static_cast<int32_t*>(args.c), args.columns, block.rows, channel, args.columns, out);
  }
  panels_.tile().multiply(args);
}

void Weights::rescale(const int32_t* sums, int64_t stride, int64_t rows, int64_t channel, int64_t columns,
                      std::byte* out) const {
  const int64_t channels = layout_.groups * layout_.columns;
  // Whole rows follow each other in both arrays.
  const int64_t runs = columns == channels ? 1 : rows;
  const int64_t length = columns == channels ? rows * columns : columns;
  for (int64_t run = 0; run < runs; ++run, sums += stride, out += channels * output_size_)
    isa_.conversions.rescale_integers(rescaler_->how(), sums, channel, length, out);
}

}  // namespace ulna::cpu
