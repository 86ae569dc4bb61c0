// The elementwise nodes after a kernel: what it can do in registers before it stores, and a chain for the rest.
#pragma once

#include <cmath>

#include "backends/cpu/chain.h"

namespace ulna::cpu {

class Epilogue {
 public:
  enum class Abilities : uint8_t {
    none,
    bounds,
    residual_and_bounds,
    // Of integer sums: to make floats of them, scaled by column, and then the same.
    scales_residual_and_bounds,
  };

  // Adds what it reads to the step's inputs.
  Epilogue(const Request& request, Abilities abilities, Step& step);

  // The kernel first makes floats of its sums: times this input, which has one number or one for each column, and plus
  // the late bias, if that is not null.
  bool has_scales() const { return scales_slot_ >= 0; }
  const Tensor* scales(const Call& call) const { return has_scales() ? &call.in[scales_slot_] : nullptr; }
  const Value* late_bias() const { return late_bias_; }
  // It adds this input of the step, which is shaped like its result, unless it is null.
  const float* residual(const Call& call) const {
    return residual_slot_ < 0 ? nullptr : call.input<float>(residual_slot_);
  }
  // It then clamps. For a quantized result these are stored numbers.
  float low() const { return low_; }
  float high() const { return high_; }
  // A quantized result may also have a highest stored number for each channel, which is at least `low`.
  const std::vector<float>& ceilings() const { return ceilings_; }

  Chain::Spreads prepare(Inputs in, const Shape& result) const {
    return chain_ ? chain_->prepare(in, result) : Chain::Spreads();
  }
  // Finishes a part of the output that the kernel has just stored.
  void run(const Chain::Spreads& spreads, const Call& call, int64_t first, int64_t count) const {
    if (chain_) chain_->run(spreads, call, first, count);
  }
  void run(const Chain::Spreads& spreads, const Call& call, int64_t first, int64_t rows, int64_t columns,
           int64_t stride) const;
  double cycles() const { return chain_ ? chain_->cycles() : 0; }

 private:
  size_t take_scales(Nodes nodes, const Value* result, Step& step);
  bool take_residual(const Node& node, const Value* result, Step& step);
  bool take_ceilings(const Node& node, const Value* result);
  bool take_bounds(const Node& node, const Value* result);

  int scales_slot_ = -1;
  const Value* late_bias_ = nullptr;
  int residual_slot_ = -1;
  float low_;
  float high_;
  std::vector<float> ceilings_;
  std::shared_ptr<const Chain> chain_;
};

}  // namespace ulna::cpu
