// Turns exact sums into a product's stored results.
#pragma once

#include "backends/cpu/epilogue.h"
#include "backends/cpu/padded.h"
#include "ulna/ops/products.h"

namespace ulna::cpu {

class Rescaler {
 public:
  // Whether the routines can give this result, from sums up to that size.
  static bool takes(const ops::Rescaling& how, const Encoding& result, double largest_sum);

  Rescaler(const ops::Rescaling& how, const Encoding& result, const Epilogue& epilogue);

  // For a kernel whose channel i is channel order[i].
  Rescaler reordered(std::span<const int64_t> order) const;

  const Rescaling& how() const { return how_; }
  // Whether a kernel can rescale runs of so many channels itself, in registers.
  bool fuses(int64_t channels, int lanes) const { return size_of(how_.dtype) == 1 && channels % lanes == 0; }

 private:
  Padded<float> multipliers_, late_biases_, ceilings_;
  Rescaling how_ = {};
};

}  // namespace ulna::cpu
