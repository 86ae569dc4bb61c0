#include "media/resample.h"

#include <cmath>
#include <numbers>
#include <numeric>

namespace ulna::cli {
namespace {

// The weights of neighbouring old samples in a new one. They add up to 1.
struct Taps {
  int64_t first;
  std::vector<float> weights;
};

// `filter` is 0 from `reach` on. It is widened when shrinking, so that every old sample counts.
Taps taps_around(double centre, double step, int64_t old_count, double reach, double (*filter)(double)) {
  const double widening = std::max(step, 1.0);
  Taps taps = {std::max<int64_t>(std::llround(std::ceil(centre - reach * widening)), 0), {}};
  const int64_t last = std::min(static_cast<int64_t>(centre + reach * widening), old_count - 1);
  for (int64_t tap = taps.first; tap <= last; ++tap)
    taps.weights.push_back(static_cast<float>(filter((static_cast<double>(tap) - centre) / widening)));
  const float total = std::accumulate(taps.weights.begin(), taps.weights.end(), 0.0F);
  for (float& weight : taps.weights) weight /= total;
  return taps;
}

// stb's own resizing aborts at some ratios.
std::vector<Taps> triangle_taps(int64_t old_count, int64_t count) {
  const double step = static_cast<double>(old_count) / static_cast<double>(count);
  std::vector<Taps> all;
  for (int64_t i = 0; i < count; ++i)
    all.push_back(taps_around((static_cast<double>(i) + 0.5) * step - 0.5, step, old_count, 1,
                              [](double distance) { return 1 - std::abs(distance); }));
  return all;
}

template <class T>
void mix_rows(const Tensor& pixels, const Taps& taps, std::span<float> row) {
  constexpr float kStepsInOne = std::numeric_limits<T>::max() / 255.0F;
  const T* from = pixels.elements<T>().data() + taps.first * std::ssize(row);
  std::ranges::fill(row, 0.0F);
  for (const float weight : taps.weights) {
    for (size_t i = 0; i < row.size(); ++i) row[i] += weight / kStepsInOne * static_cast<float>(from[i]);
    from += row.size();
  }
}

constexpr int kLobes = 12;

double lanczos(double distance) {
  const double angle = std::numbers::pi * distance;
  return angle == 0 ? 1 : kLobes * std::sin(angle) * std::sin(angle / kLobes) / (angle * angle);
}

}  // namespace

Tensor resize_picture(const Tensor& pixels, Size size) {
  require(size.height > 0 && size.width > 0, "a picture can't be resized to {}x{}", size.width, size.height);
  const int64_t channels = pixels.shape()[2];
  Tensor result = Tensor::uninitialized({DType::f32, {size.height, size.width, channels}});
  const std::vector<Taps> columns = triangle_taps(pixels.shape()[1], size.width);
  // Every pixel is summed as four channels, which is one vector.
  using Pixel = std::array<float, 4>;
  const size_t row_size = pixels.shape()[1] * channels;
  std::vector<float> row(row_size + Pixel().size());
  float* to = result.elements<float>().data();
  for (const Taps& rows : triangle_taps(pixels.shape()[0], size.height)) {
    (pixels.dtype() == DType::u8 ? mix_rows<uint8_t> : mix_rows<uint16_t>)(pixels, rows, {row.data(), row_size});
    for (const auto& [first, weights] : columns) {
      Pixel sum = {};
      const float* from = &row[first * channels];
      for (const float weight : weights) {
        for (size_t i = 0; i < sum.size(); ++i) sum[i] += weight * from[i];
        from += channels;
      }
      for (int64_t channel = 0; channel < channels; ++channel) *to++ = sum[channel];
    }
  }
  return result;
}

Sound resample(const Sound& sound, int rate) {
  const double step = static_cast<double>(sound.rate) / rate;
  require(step > 0.01 && step < 100, "{} Hz is too far from {} Hz to resample", sound.rate, rate);
  const int64_t old_count = std::ssize(sound.samples);
  Sound result{.samples = std::vector<float>(ceil_div(old_count * rate, sound.rate)), .rate = rate};
  for (size_t i = 0; i < result.samples.size(); ++i) {
    // Held at the last sample, past which the filter's weights could add up to 0.
    const double centre = std::min(static_cast<double>(i) * step, static_cast<double>(old_count - 1));
    const auto [first, weights] = taps_around(centre, step, old_count, kLobes, lanczos);
    result.samples[i] = std::inner_product(weights.begin(), weights.end(), &sound.samples[first], 0.0F);
  }
  return result;
}

}  // namespace ulna::cli
