// The constant side of a product, packed at load: weights, biases, and what turns sums into results.
#pragma once

#include "backends/cpu/recoded.h"
#include "backends/cpu/rescaler.h"

namespace ulna::cpu {

// The inputs of Conv, ConvTranspose and MatMul.
enum ProductInput : uint8_t { kX, kWeights, kBias, kXZero, kWeightZero };

// The weights are [groups][columns][taps][depth]; or, with one group and tap, maybe [depth][columns].
struct WeightLayout {
  int64_t groups, columns, taps, depth;
  int channel_axis;
  bool is_depth_major = false;
};

// Whether the node's weights, bias and weight zero point are constants, and there is something to sum.
bool has_constant_weights(const Node& node);
// Whether it is a product of float32, if perhaps with quantized constants.
bool is_float_product(const Node& node);
// Zeros if there is none.
Padded<float> float_bias(const Node& node, int64_t channels);

// For kernels that sum in float32, whatever the encoding. Bytes are exact there while their sums stay below 2^24.
struct FloatFilters {
  // In the node's own order, and without their zero points if the sums are integers.
  std::vector<float> weights;
  Padded<float> bias;
  // Set if the sums are integers.
  std::optional<Rescaler> rescaler;

  // Nothing if that would not give the reference's results. For a kernel that `takes_words`, a 16-bit input gets
  // weights and bias that hold the bits of int32.
  static std::optional<FloatFilters> of(const Node& node, const Epilogue& epilogue, bool takes_words = false);
};

class Weights {
 public:
  // Rows of the input, and where their results go.
  struct Block {
    const std::byte* a;  // As `convert` leaves it.
    const int64_t* row_offsets;
    int64_t rows;
    const int64_t* tap_offsets;
    int64_t group, first_panel, last_panel;
    std::byte* out;  // The first row's first channel.
    const float* residual;
    const Tensor* scales;  // The epilogue's.
    // The input's zero point in each row, if that is known only now.
    const int32_t* zeros;
    std::byte* scratch;  // Of `scratch_size`.
  };

  static Epilogue::Abilities abilities(const Node& node);
  static const Tile& choose_tile(const Isa& isa, DType input, const WeightLayout& layout);
  struct Form {
    const Tile& tile;
    // Is taken instead, where the weights allow it.
    const Recoding* recoding = nullptr;
  };
  // Null if no tile gives the reference's results for these types and numbers.
  static std::shared_ptr<const Weights> pack(const Request& request, const WeightLayout& layout,
                                             const Epilogue& epilogue, const Form& form);

  Weights(const Request& request, const WeightLayout& layout, const Epilogue& epilogue, const Form& form);

  const Isa& isa() const { return isa_; }
  const WeightLayout& layout() const { return layout_; }
  const Panels& panels() const { return panels_; }
  const std::byte* packed() const { return packed_.get(); }
  // Of float32 or int32, like the sums.
  const void* bias(int64_t channel) const {
    return is_float() ? static_cast<const void*>(float_bias_.from(channel)) : bias_.from(channel);
  }
  const std::optional<Rescaler>& rescaler() const { return rescaler_; }
  // Of an integer sum, without its bias.
  double largest_product() const { return largest_product_; }
  // What `convert` gives.
  Operands operands() const { return is_float() ? Operands::floats : panels_.tile().operands; }
  bool is_float() const { return input_dtype_ == DType::f32; }
  bool is_recoded() const { return recoded_.has_value(); }
  // "f32", "int16", "int8" or the recoding's.
  std::string_view type_name() const;
  int64_t input_size() const { return input_size_; }
  // Of an input element after `convert`.
  int64_t operand_size() const { return is_float() ? 4 : operands() == Operands::words ? 2 : 1; }
  int64_t output_size() const { return output_size_; }
  // Whether the tile can't read the input where it lies.
  bool converts_input() const;
  // Of a quantized input, or else 0.
  int32_t input_zero() const { return input_zero_; }

  void convert(const std::byte* from, std::byte* to, int64_t count, int32_t zero) const;
  // Writes what `convert` makes of a real zero.
  void fill_zeros(std::byte* to, int64_t count, int32_t zero) const;
  int64_t scratch_size(int64_t rows, int64_t columns) const;
  // Comes before the first `multiply` of these rows and this group.
  void start_rows(const Block& block) const;
  void multiply(const Block& block) const;
  // Stores the results for rows of integer sums, `stride` apart, that start at a channel.
  void rescale(const int32_t* sums, int64_t stride, int64_t rows, int64_t channel, int64_t columns,
               std::byte* out) const;

 private:
  int32_t operand_zero(int32_t zero) const;
  bool pack_floats(const Node& node, const Tensor& weights, std::optional<Recoded> recoded);
  bool pack_integers(const Node& node, const Epilogue& epilogue);
  void pack_ones();
  TileArgs args_for(const Block& block) const;
  void multiply_integers(const Block& block, int64_t channel, TileArgs& args) const;

  const Isa& isa_;
  WeightLayout layout_;
  int64_t steps_per_tap_;
  Panels panels_;
  DType input_dtype_;
  int64_t input_size_, output_size_;
  int32_t input_zero_;
  std::shared_ptr<std::byte> packed_;

  Padded<float> float_bias_;
  float low_, high_;
  std::optional<Recoded> recoded_;

  Padded<int32_t> bias_;
  double largest_product_ = 0;
  std::optional<Rescaler> rescaler_;
  // A tile of bytes multiplies numbers that still hold their zero points. These take them off afterwards.
  Padded<int32_t> minus_weight_sums_, minus_weight_zeros_;
  // One column of ones, which sums a row.
  std::shared_ptr<std::byte> ones_;
};

}  // namespace ulna::cpu
