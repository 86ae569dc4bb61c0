#include "media/segments.h"

#include <cmath>
#include <map>

namespace ulna::cli {
namespace {

struct Grid {
  Size size;
  int64_t channels;
  bool is_planar;
};

std::optional<Grid> grid_of(Shape shape, const View& view) {
  while (shape.rank() > 2 && shape[0] == 1) shape = shape.slice(1, shape.rank());
  if (shape.rank() == 2) shape = view.is_planar ? shape.splice(0, 0, {1}) : shape.splice(2, 2, {1});
  if (shape.rank() != 3 || shape.count() == 0) return std::nullopt;
  for (const bool is_planar : {view.is_planar, !view.is_planar}) {
    const Size size = is_planar ? Size{shape[1], shape[2]} : Size{shape[0], shape[1]};
    const double stretch =
        static_cast<double>(size.height * view.size.width) / static_cast<double>(size.width * view.size.height);
    if (size.height > 1 && size.width > 1 && stretch > 0.8 && stretch < 1.25)
      return Grid{size, shape[is_planar ? 0 : 2], is_planar};
  }
  return std::nullopt;
}

std::vector<int32_t> best_channels(const std::vector<float>& scores, const Grid& grid) {
  const int64_t area = grid.size.height * grid.size.width;
  const int64_t stride = grid.is_planar ? area : 1;
  std::vector<int32_t> classes(area);
  for (int64_t pixel = 0; pixel < area; ++pixel) {
    const float* score = &scores[grid.is_planar ? pixel : pixel * grid.channels];
    int32_t best = 0;
    for (int32_t channel = 1; channel < grid.channels; ++channel)
      if (score[channel * stride] > score[best * stride]) best = channel;
    classes[pixel] = best;
  }
  return classes;
}

// One channel holds classes if it is whole numbers, else probabilities or, if they can't be that, logits.
std::vector<int32_t> classes_in_channel(const std::vector<float>& values) {
  const auto [low, high] = std::ranges::minmax(values);
  if (low >= 0 && holds_whole_numbers(values)) return {values.begin(), values.end()};
  constexpr float kRounding = 0.01F;
  const float threshold = low >= -kRounding && high <= 1 + kRounding ? 0.5F : 0;
  std::vector<int32_t> classes(values.size());
  std::ranges::transform(values, classes.begin(), [&](float value) { return value > threshold ? 1 : 0; });
  return classes;
}

}  // namespace

std::optional<Segmentation> find_segments(const Tensor& output, const View& view, std::span<const std::string> labels) {
  const std::optional<Grid> grid = grid_of(output.shape(), view);
  if (!grid) return std::nullopt;
  const std::vector<float> values = output.dequantized().read<float>();
  const std::vector<int32_t> classes = grid->channels > 1 ? best_channels(values, *grid) : classes_in_channel(values);
  std::map<int32_t, int64_t> counts;
  for (const int32_t each : classes) ++counts[each];

  // A mask's only label is for what it marks.
  std::vector<std::string> names(labels.begin(), labels.end());
  if (grid->channels == 1 && names.size() == 1) names.emplace(names.begin());
  const int64_t count = grid->channels > 1 ? grid->channels : std::max(std::ssize(names), counts.rbegin()->first + 1L);
  const auto fitting = fit_labels(names, count);
  Segmentation result = {Tensor::of(classes, {grid->size.height, grid->size.width}), {}, fitting.has_value()};
  for (const auto& [index, pixels] : counts)
    result.shares.push_back(
        {index, fitting ? (*fitting)[index] : "", static_cast<float>(pixels) / static_cast<float>(classes.size())});
  std::ranges::stable_sort(result.shares, std::greater(), &Finding::score);
  return result;
}

}  // namespace ulna::cli
