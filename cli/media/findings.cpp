#include "media/findings.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace ulna::cli {
namespace {

std::string label_at(std::span<const std::string> labels, int64_t index) {
  return index >= 0 && index < std::ssize(labels) ? labels[index] : "";
}

}  // namespace

Range range_of(const Tensor& tensor) {
  Range range = {HUGE_VAL, -HUGE_VAL, 0};
  for (const double number : tensor.read<double>())
    range = {std::min(range.low, number), std::max(range.high, number), range.nans + (std::isnan(number) ? 1 : 0)};
  return range.nans == tensor.count() ? Range{NAN, NAN, range.nans} : range;
}

// An empty one comes from a file that is numbered from 1.
bool is_background(const std::string& label) {
  constexpr auto kNames = std::to_array<std::string_view>({"", "background", "__background__", "dummy", "???"});
  return std::ranges::count(kNames, label) > 0;
}

bool holds_whole_numbers(const std::vector<float>& numbers) {
  return std::ranges::all_of(numbers, [](float x) { return x == std::floor(x) && std::abs(x) < 1e9F; });
}

bool holds_scores(const Tensor& tensor) {
  return tensor.count() > 1 && std::ranges::max(tensor.shape()) == tensor.count();
}

std::optional<std::span<const std::string>> fit_labels(std::span<const std::string> labels, int64_t count) {
  if (std::ssize(labels) == count + 1 && is_background(labels[0])) return labels.subspan(1);
  return std::ssize(labels) == count ? std::optional(labels) : std::nullopt;
}

std::vector<Finding> top_classes(const Tensor& scores, std::span<const std::string> labels, int most) {
  const std::vector<float> real = scores.dequantized().read<float>();
  std::vector<int64_t> order(real.size());
  std::iota(order.begin(), order.end(), 0);
  // NaN comes first, since it is what the user most needs to see.
  const auto rank = [&](int64_t i) { return std::pair(std::isnan(real[i]) ? -HUGE_VALF : -real[i], i); };
  const auto last = order.begin() + std::min<int64_t>(most, std::ssize(order));
  std::ranges::partial_sort(order, last, {}, rank);
  std::vector<Finding> top;
  for (const int64_t index : std::span(order.begin(), last))
    top.push_back({index, label_at(labels, index), real[index]});
  return top;
}

std::optional<std::vector<Finding>> top_detections(std::span<const Tensor> outputs, std::span<const std::string> labels,
                                                   int most) {
  // Converters order the four differently, so they are told apart by shape and content.
  Tensor boxes;
  Tensor found;
  std::vector<Tensor> rows;
  for (const Tensor& output : outputs) {
    if (output.type().encoding() != Encoding{DType::f32}) return std::nullopt;
    if (output.rank() == 3) boxes = output;
    if (output.rank() == 2) rows.push_back(output);
    if (output.shape() == Shape{1}) found = output;
  }
  if (outputs.size() != 4 || !boxes || !found || rows.size() != 2) return std::nullopt;
  const int64_t slots = boxes.shape()[1];
  if (!holds_whole_numbers(rows[0].read<float>())) std::swap(rows[0], rows[1]);
  if (boxes.shape() != Shape{1, slots, 4} || rows[0].shape() != Shape{1, slots} || rows[1].shape() != rows[0].shape() ||
      !holds_whole_numbers(rows[0].read<float>()))
    return std::nullopt;

  // These models don't count the background as a class.
  if (!labels.empty() && is_background(labels[0])) labels = labels.subspan(1);
  const std::vector<int64_t> classes = rows[0].integers();
  std::vector<Finding> detections;
  for (int64_t i = 0; i < std::min({found.item<int64_t>(), slots, int64_t{most}}); ++i) {
    const std::span<float> box = boxes.elements<float>().subspan(i * 4, 4);
    detections.push_back(
        {classes[i], label_at(labels, classes[i]), rows[1].elements<float>()[i], {box.begin(), box.end()}});
  }
  return detections;
}

}  // namespace ulna::cli
