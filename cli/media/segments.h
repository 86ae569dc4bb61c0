// An output that gives each part of a picture a class.
#pragma once

#include "media/findings.h"
#include "media/fit.h"

namespace ulna::cli {

struct Segmentation {
  Tensor classes;               // int32[height, width]
  std::vector<Finding> shares;  // The score is the part of the picture that a class covers. The largest come first.
  bool has_labels;
};

// From scores for each class, a mask, or the classes themselves. Nothing unless it has about the picture's proportions.
std::optional<Segmentation> find_segments(const Tensor& output, const View& view, std::span<const std::string> labels);

}  // namespace ulna::cli
