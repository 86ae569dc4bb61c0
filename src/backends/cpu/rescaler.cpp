#include "backends/cpu/rescaler.h"

namespace ulna::cpu {

bool Rescaler::takes(const ops::Rescaling& how, const Encoding& result, double largest_sum) {
  const DType dtype = result.dtype;
  if (dtype != DType::i8 && dtype != DType::u8 && dtype != DType::i16) return dtype == DType::f32;
  constexpr double kRoom = 0x1p31 - 0x1p24;
  return std::ranges::all_of(how.multipliers,
                             [&](float multiplier) { return std::abs(multiplier) * largest_sum < kRoom; }) &&
         std::ranges::all_of(how.late_biases, [](float bias) { return std::abs(bias) < 0x1p23F; });
}

Rescaler::Rescaler(const ops::Rescaling& how, const Encoding& result, const Epilogue& epilogue)
    : multipliers_(how.multipliers) {
  const int64_t channels = std::ssize(how.multipliers);
  const auto zero = static_cast<float>(result.zero());
  if (!how.late_biases.empty() || !epilogue.ceilings().empty()) {
    std::vector<float> ceilings = epilogue.ceilings();
    for (float& ceiling : ceilings) ceiling -= zero;
    ceilings.resize(channels, INFINITY);
    ceilings_ = Padded(ceilings);
    late_biases_ = Padded(how.late_biases.empty() ? std::vector<float>(channels) : how.late_biases);
  }
  how_ = {multipliers_.from(), late_biases_.from(),   ceilings_.from(),       channels, result.dtype,
          result.zero(),       epilogue.low() - zero, epilogue.high() - zero, {}};
  if (size_of(result.dtype) != 1) return;
  const int shift = result.dtype == DType::u8 ? 128 : 0;
  const auto as_bytes = [](float number) {
    return static_cast<int32_t>(static_cast<uint8_t>(static_cast<int>(number)) * 0x01010101U);
  };
  how_.packed = {static_cast<int32_t>(static_cast<uint16_t>(result.zero() - shift) * 0x00010001U),
                 as_bytes(epilogue.low() - static_cast<float>(shift)),
                 as_bytes(epilogue.high() - static_cast<float>(shift)), as_bytes(static_cast<float>(shift))};
}

Rescaler Rescaler::reordered(std::span<const int64_t> order) const {
  Rescaler result = *this;
  const auto reorder = [&](Padded<float>& list) {
    std::vector<float> numbers(order.size());
    for (size_t i = 0; list.from() && i < order.size(); ++i) numbers[i] = *list.from(order[i]);
    if (list.from()) list = Padded(numbers);
    return list.from();
  };
  result.how_.multipliers = reorder(result.multipliers_);
  result.how_.late_biases = reorder(result.late_biases_);
  result.how_.ceilings = reorder(result.ceilings_);
  result.how_.channels = std::ssize(order);
  return result;
}

}  // namespace ulna::cpu
