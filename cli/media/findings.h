// What a model's outputs mean: the best classes, or the objects found.
#pragma once

#include <optional>

#include "ulna/tensor.h"

namespace ulna::cli {

struct Finding {
  int64_t index;
  std::string label;  // Empty without labels.
  float score;
  std::vector<float> box = {};  // Top, left, bottom and right, as parts of the picture's size.
};

struct Range {
  double low, high;  // NaN if there is no other number.
  int64_t nans;
};
// Of the stored numbers.
Range range_of(const Tensor& tensor);

bool is_background(const std::string& label);
bool holds_whole_numbers(const std::vector<float>& numbers);
// Whether it is one row of several scores.
bool holds_scores(const Tensor& tensor);
// One label for each of `count` classes, or nothing if they don't fit. A leading background label may be left over.
std::optional<std::span<const std::string>> fit_labels(std::span<const std::string> labels, int64_t count);
std::vector<Finding> top_classes(const Tensor& scores, std::span<const std::string> labels, int most);

// From the four outputs of TFLite's detection post-processing, or nothing if these are others.
std::optional<std::vector<Finding>> top_detections(std::span<const Tensor> outputs, std::span<const std::string> labels,
                                                   int most);

}  // namespace ulna::cli
