// What one run of `ulna run` gave, and the forms that it is shown in.
#pragma once

#include "feed.h"
#include "media/segments.h"
#include "report.h"

namespace ulna::cli {

// What the call asks to see.
struct Question {
  std::vector<std::string> labels;
  std::string labels_path;  // If they come from a file, they must fit some output.
  int top = 0;
  double min_score = 0;
  bool wants_drawing = false;
};

struct Output {
  std::string name;
  Tensor tensor;
  std::optional<std::vector<Finding>> classes = {};
  std::optional<Segmentation> segmentation = {};
};

struct Result {
  Feed feed;
  std::vector<Output> outputs;
  std::optional<std::vector<Finding>> detections;
};

Result interpret(const Model& model, Feed feed, const std::vector<Tensor>& outputs, const Question& question);

// Which outputs list all of their values.
enum class Values : uint8_t { all, unexplained, none };

// Adds the notes, outputs and detections.
void add_to(Json& report, const Result& result, Values values);
void print(const Result& result);
// To a .npz file, or the only output to a .npy.
void save(const Result& result, const std::string& path);
void draw(const Result& result, const std::string& path);

}  // namespace ulna::cli
