#include "media/fit.h"

#include <algorithm>
#include <cmath>

#include "media/resample.h"

namespace ulna::cli {
namespace {

// Where an input has a picture's axes. A grey one may have no axis for channels.
struct Layout {
  int height, width;
  std::optional<int> channels;
};

Layout layout_of(const Type& type) {
  const Shape& shape = type.shape;
  require(shape.is_ranked(), "its shape is open: give --shape");
  const int rank = shape.rank();
  const auto holds_channels = [&](int axis) {
    return axis >= 0 && (shape[axis] == 1 || shape[axis] == 3 || shape[axis] == 4);
  };
  std::optional<Layout> layout;
  if (rank >= 3 && holds_channels(rank - 1))
    layout = {rank - 3, rank - 2, rank - 1};
  else if (holds_channels(rank - 3))
    layout = {rank - 2, rank - 1, rank - 3};
  else if ((rank == 2 && is_known(shape[0]) && shape[0] > 1) || (rank == 3 && !is_known(shape[0])))
    layout = {rank - 2, rank - 1, std::nullopt};
  if (!layout) fail("{} can't hold a picture{}", type, shape.is_static() ? "" : " as it stands: give --shape");
  const int batch_axes = std::min(layout->height, layout->channels.value_or(rank));
  for (int axis = 0; axis < batch_axes; ++axis)
    require(may_equal(shape[axis], 1), "{} takes more than one picture", type);
  return *layout;
}

// input = (pixel - mean) / deviation, with pixels from 0 to 255.
struct Normalization {
  std::vector<double> mean, deviation;
};

Normalization usual_normalization(const Type& type, int64_t channels) {
  if (type.is_quantized()) {  // The pixels span all stored values.
    const double step = (highest(type.dtype) - lowest(type.dtype)) / 255;
    return {{(type.zero() - lowest(type.dtype)) / step}, {1 / (step * type.scale())}};
  }
  if (type.dtype == DType::i8) return {{128}, {1}};
  if (!is_float(type.dtype)) return {{0}, {1}};
  return channels == 1 ? Normalization{{0}, {255}} : Normalization{{127.5}, {127.5}};
}

std::vector<double> per_channel(const char* option, const std::string& text, double otherwise, int64_t channels) {
  if (text.empty()) return {otherwise};
  std::vector<double> numbers = within(option, [&] { return parse_numbers(text, DType::f64).read<double>(); });
  require(numbers.size() == 1 || std::ssize(numbers) == channels, "{} has {} numbers for {} channels", option,
          numbers.size(), channels);
  require(std::ranges::all_of(numbers, [](double number) { return std::isfinite(number); }), "{} is not finite",
          option);
  return numbers;
}

std::string listed(const std::vector<double>& numbers) {
  std::string text;
  for (const double number : numbers) text += format("{}{:.5g}", text.empty() ? "" : ",", number);
  return text;
}

// Plain integers are rounded and saturated too.
Tensor encode(const Tensor& real, const Encoding& to) {
  if (to.is_quantized() || is_float(to.dtype)) return real.encoded(to);
  require(is_integer(to.dtype), "a picture or sound can't be {}", to.dtype);
  return real.encoded(Encoding::quantized(to.dtype, 1, 0)).as({to, real.shape()});
}

}  // namespace

Shape shape_for(const Shape& shape, int64_t count) {
  if (!shape.is_ranked()) return {count};
  Shape result = shape;
  const auto open = [&] { return std::ranges::count_if(result, std::not_fn(is_known)); };
  if (open() > 1 && !is_known(result[0])) result[0] = 1;
  require(open() <= 1 || count == 1, "shape {} is open: give --shape", shape);
  int64_t fixed = 1;
  for (const int64_t dim : result) fixed = times(fixed, is_known(dim) ? dim : 1);
  std::ranges::replace_if(result, std::not_fn(is_known), ceil_div(count, std::max<int64_t>(fixed, 1)));
  return result;
}

Fitted fit_picture(Bytes file, const Type& type, const FitSettings& settings) {
  const Layout layout = layout_of(type);
  const int64_t channels = layout.channels ? type.shape[*layout.channels] : 1;
  const auto size_or = [&](Size open) {
    return Size{is_known(type.shape[layout.height]) ? type.shape[layout.height] : open.height,
                is_known(type.shape[layout.width]) ? type.shape[layout.width] : open.width};
  };
  const Picture original = decode_picture(file, static_cast<int>(channels), size_or({kMostPixels, kMostPixels}));
  const Size size = size_or(original.size);
  Shape shape = type.shape;
  shape[layout.height] = size.height;
  shape[layout.width] = size.width;
  std::ranges::replace_if(shape, std::not_fn(is_known), 1);
  const Tensor picture = resize_picture(original.pixels, size);

  const auto [mean, deviation] = settings.mean.empty() && settings.deviation.empty()
                                     ? usual_normalization(type, channels)
                                     : Normalization{per_channel("--mean", settings.mean, 0, channels),
                                                     per_channel("--std", settings.deviation, 1, channels)};
  require(std::ranges::count(deviation, 0) == 0, "--std can't be 0");
  const bool is_planar = layout.channels < layout.height;
  const bool swaps_colours = settings.is_bgr && channels >= 3;
  const int64_t area = picture.count() / channels;
  const float* pixels = picture.elements<float>().data();
  const Tensor real = Tensor::uninitialized({DType::f32, shape});
  for (int64_t channel = 0; channel < channels; ++channel) {
    const float* from = pixels + (swaps_colours && channel < 3 ? 2 - channel : channel);
    float* to = real.elements<float>().data() + (is_planar ? channel * area : channel);
    const auto shift = static_cast<float>(mean[channel % mean.size()]);
    const auto divisor = static_cast<float>(deviation[channel % deviation.size()]);
    for (int64_t i = 0; i < area; ++i) to[is_planar ? i : i * channels] = (from[i * channels] - shift) / divisor;
  }
  const std::string colours =
      channels == 1 ? "grey" : format("{}{}", swaps_colours ? "BGR" : "RGB", channels == 4 ? "A" : "");
  std::string how = format("{}x{} picture as {}x{} {}, --mean {} --std {}", original.size.width, original.size.height,
                           size.width, size.height, colours, listed(mean), listed(deviation));
  if (original.is_turned) how += ", turned upright";
  if (original.has_alpha && channels != 4) how += ", alpha dropped";
  return {encode(real, type), how, View{size, is_planar}};
}

Fitted fit_sound(Sound sound, const Type& type, const FitSettings& settings) {
  std::string how = format("{} samples at {} Hz as one channel", sound.samples.size(), sound.rate);
  if (settings.rate > 0 && settings.rate != sound.rate) {
    // What would be cut off is not worth resampling. A second more keeps the filter's edge away.
    if (type.shape.is_static())
      sound.samples.resize(
          std::min<size_t>(sound.samples.size(), times(type.shape.count() / settings.rate + 2, sound.rate)));
    sound = resample(sound, settings.rate);
    how += format(", resampled to {} Hz", sound.rate);
  }
  const int64_t given = std::ssize(sound.samples);
  const Shape shape = shape_for(type.shape, given);
  require(shape.count() > 1 && std::ranges::max(shape) == shape.count(), "{} can't hold a row of samples", type);
  sound.samples.resize(shape.count());
  // Plain integers are PCM, which spans their range.
  const bool is_pcm = is_integer(type.dtype) && !type.is_quantized();
  require(!is_pcm || lowest(type.dtype) < 0, "{} can't hold signed samples", type);
  if (is_pcm)
    for (float& sample : sound.samples) sample *= static_cast<float>(-lowest(type.dtype));
  if (given != shape.count())
    how += format(", {} to {}", given > shape.count() ? "cut" : "padded with silence", shape.count());
  return {encode(Tensor::of(sound.samples, shape), type), how};
}

}  // namespace ulna::cli
