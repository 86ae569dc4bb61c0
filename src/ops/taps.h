// Which pixels a sample of an image reads, and with what weights.
#pragma once

#include <algorithm>
#include <cmath>

#include "ulna/ops/sample.h"

namespace ulna::ops {

inline double cubic_weight(double distance) {
  constexpr double kA = -0.75;
  const double d = std::abs(distance);
  return d <= 1 ? ((kA + 2) * d - (kA + 3)) * d * d + 1 : ((d - 5) * d + 8) * d * kA - 4 * kA;
}

// The pixel that is read for `index`, or -1 for none.
inline int64_t pixel_inside(const GridSample& op, int64_t index, int64_t size) {
  if (index >= 0 && index < size) return index;
  if (op.outside == GridSample::Outside::zero || size == 0) return -1;
  if (op.outside == GridSample::Outside::edge || size == 1) return std::clamp<int64_t>(index, 0, size - 1);
  const int64_t repeated = op.units == GridSample::Units::edges ? 1 : 0;  // The mirror stands beside the last pixel.
  const int64_t period = 2 * (size - 1 + repeated), phase = (index % period + period) % period;
  return phase < size ? phase : period - phase - repeated;
}

// Calls take(pixel, weight) for the pixels along one axis that a place reads: four at most.
template <class Take>
void for_grid_taps(const GridSample& op, double place, int64_t size, const Take& take) {
  const auto length = static_cast<double>(size);
  if (op.units == GridSample::Units::edges) place = ((place + 1) * length - 1) / 2;
  if (op.units == GridSample::Units::corners) place = (place + 1) / 2 * (length - 1);
  if (std::isnan(place)) {
    if (size > 0) take(0, place);
    return;
  }
  place = std::clamp(place, -0x1p50, 0x1p50);
  const auto add = [&](double index, double weight) {
    const int64_t pixel = pixel_inside(op, static_cast<int64_t>(index), size);
    if (pixel >= 0) take(pixel, weight);
  };
  // In float32, so that a tie of the file's own numbers stays one.
  if (op.interpolation == Interpolation::nearest) return add(std::nearbyint(static_cast<float>(place)), 1);
  const bool is_cubic = op.interpolation == Interpolation::cubic;
  for (int step = is_cubic ? -1 : 0; step < (is_cubic ? 3 : 2); ++step) {
    const double index = std::floor(place) + step;
    add(index, is_cubic ? cubic_weight(place - index) : 1 - std::abs(place - index));
  }
}

// A box along one axis.
struct RoiSpan {
  RoiSpan(const RoiAlign& op, double first, double last, int64_t cells, int64_t size)
      : start(first * op.scale - (op.half_pixel ? 0.5 : 0)), size(size) {
    const auto length = static_cast<float>(last * op.scale) - static_cast<float>(first * op.scale);
    cell = (op.half_pixel ? length : std::max(length, 1.0F)) / static_cast<float>(cells);
    const double wanted = op.samples > 0 ? static_cast<double>(op.samples) : std::ceil(cell);
    require(std::isfinite(start + cell) && wanted <= static_cast<double>(size + kSpareSamples),
            "a box from {} to {} takes too many samples", first, last);
    samples = static_cast<int64_t>(std::max(wanted, 0.0));
  }

  // Calls take(pixel, weight) twice for each sample of a cell. One that lies more than a pixel outside has no weight.
  template <class Take>
  void for_taps(int64_t index, const Take& take) const {
    for (int64_t i = 0; i < samples && size > 0; ++i) {
      const double part = (static_cast<double>(i) + 0.5) / static_cast<double>(samples);
      const double place = start + (static_cast<double>(index) + part) * cell;
      const double weight = place < -1 || place > static_cast<double>(size) ? 0 : 1;
      const double clamped = std::clamp(place, 0.0, static_cast<double>(size - 1)), low = std::floor(clamped);
      take(static_cast<int64_t>(low), weight * (1 - (clamped - low)));
      take(std::min(static_cast<int64_t>(low) + 1, size - 1), weight * (clamped - low));
    }
  }

  static constexpr int64_t kSpareSamples = 256;
  double start, cell = 0;
  int64_t size, samples = 0;
};

}  // namespace ulna::ops
