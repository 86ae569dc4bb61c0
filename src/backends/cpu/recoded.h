// Float32 weights in another form, and the rows of input that they meet in the same form.
#pragma once

#include <optional>

#include "backends/cpu/padded.h"
#include "backends/cpu/panels.h"

namespace ulna::cpu {

// The fastest recoding for a product of these sizes that the precision allows, or null if none beats the float tile.
// That does `share` of the multiplications, which is less than 1 with Winograd's convolution.
const Recoding* choose_recoding(const Isa& isa, Precision precision, double rows, int64_t depth, int64_t columns,
                                double share);

class Recoded {
 public:
  static int64_t steps(const Recoding& recoding, int64_t depth);
  // The weights are [columns][depth], or transposed. Nothing where the results would be less accurate than promised.
  static std::optional<Recoded> of(const Isa& isa, const Recoding& recoding, const Tensor& weights, int64_t columns,
                                   bool is_transposed);
  // False if they turn out not to be finite.
  bool pack(const Isa& isa, const Tensor& weights, bool is_transposed, const Panels& panels, std::byte* packed);

  std::string_view name() const { return recoding_->name; }
  int64_t scratch_size(int64_t rows) const { return rows * (row_bytes_ + 16); }
  // Recodes the rows that `args` names, whose taps have `depth` numbers.
  void recode_rows(const TileArgs& args, int64_t depth, std::byte* scratch) const;
  // Points `args` at those instead.
  void redirect(TileArgs& args, int64_t column, const std::byte* scratch) const;

 private:
  Recoded(const Recoding& recoding, int64_t depth);

  const Recoding* recoding_;
  int64_t steps_, row_bytes_;
  Padded<float> input_factors_, weight_factors_, scales_, pair_sums_;
};

}  // namespace ulna::cpu
