#include "result.h"

#include <climits>
#include <nlohmann/json.hpp>

#include "core/system.h"
#include "media/draw.h"

namespace ulna::cli {
namespace {

constexpr int kUsualTop = 5;
constexpr double kUsualObjectScore = 0.4;
constexpr int64_t kValuesShown = 10;

Json describe_findings(const std::vector<Finding>& findings, const char* measure = "score") {
  Json list = Json::array();
  for (const Finding& finding : findings) {
    Json entry = {{"class", finding.index}, {"label", nullptr}, {measure, to_number(finding.score)}};
    if (!finding.label.empty()) entry["label"] = finding.label;
    for (const float edge : finding.box) entry["box"].push_back(to_number(edge));
    list.push_back(entry);
  }
  return list;
}

void print_findings(const std::vector<Finding>& findings) {
  if (findings.empty()) return print_line("  nothing found");
  Table rows;
  for (const auto& [index, label, score, box] : findings) {
    rows.push_back({format("{:.4f}", score), format("{}", index), label});
    if (!box.empty())
      rows.back().push_back(
          format("top {:.3f}, left {:.3f}, bottom {:.3f}, right {:.3f}", box[0], box[1], box[2], box[3]));
  }
  print_table(rows, ">><<");
}

// As stored, and flat.
Json values_of(const Tensor& tensor) {
  if (tensor.dtype() == DType::u64) return tensor.read<uint64_t>();
  if (!is_float(tensor.dtype())) return tensor.integers();
  Json values = Json::array();
  for (const double value : tensor.read<double>()) values.push_back(to_number(value));
  return values;
}

// The first few real numbers, and the range of all.
std::string summarize(const Tensor& tensor) {
  const Tensor real = tensor.dequantized();
  const int64_t shown = std::min(real.count(), kValuesShown);
  std::string text = " ";
  for (const Json& value : values_of(Tensor({real.dtype(), {shown}}, real.bytes())))
    text += " " + (value.is_number_float() ? format("{:.6g}", value.get<double>())
                   : value.is_string()     ? value.get<std::string>()
                                           : value.dump());
  if (real.count() == shown) return text;
  const auto [low, high, nans] = range_of(real);
  return text + (nans > 0 ? format(" ... ({} are NaN)", nans) : format(" ... (from {:.6g} to {:.6g})", low, high));
}

void drop_below(double score, std::vector<Finding>& findings) {
  if (score > 0) std::erase_if(findings, [&](const Finding& each) { return each.score < static_cast<float>(score); });
}

}  // namespace

Result interpret(const Model& model, Feed feed, const std::vector<Tensor>& outputs, const Question& question) {
  const auto& [labels, labels_path, top, min_score, wants_drawing] = question;
  Result result = {std::move(feed), {}, top_detections(outputs, labels, top > 0 ? top : INT_MAX)};
  if (result.detections) drop_below(min_score > 0 || top > 0 ? min_score : kUsualObjectScore, *result.detections);
  const bool asks_for_classes = top > 0 || min_score > 0 || (result.feed.has_media && outputs.size() == 1);
  bool has_used_labels = result.detections.has_value();
  std::string shapes;
  for (const Tensor& tensor : outputs) {
    Output& output = result.outputs.emplace_back(Output{model.outputs()[result.outputs.size()].name, tensor});
    shapes += format("{}{}", shapes.empty() ? "" : ", ", tensor.shape());
    if (result.detections) continue;
    if (holds_scores(tensor)) {
      const auto fitting = fit_labels(labels, tensor.count());
      has_used_labels |= fitting.has_value();
      if (!fitting && !asks_for_classes) continue;
      output.classes = top_classes(tensor, fitting.value_or(std::span<const std::string>()), top > 0 ? top : kUsualTop);
      drop_below(min_score, *output.classes);
    } else if (result.feed.view && (wants_drawing || !labels.empty())) {
      // Without labels or a wish to draw, it may as well be a picture or a map of features.
      std::optional<Segmentation> found = find_segments(tensor, *result.feed.view, labels);
      has_used_labels |= found && found->has_labels;
      if (found && (found->has_labels || wants_drawing)) output.segmentation = std::move(found);
    }
  }
  require(labels_path.empty() || has_used_labels, "{}: its {} labels fit no output; the model gives {}", labels_path,
          labels.size(), shapes);
  return result;
}

void add_to(Json& report, const Result& result, Values values) {
  report["notes"] = result.feed.notes;
  report["outputs"] = Json::array();
  for (const auto& [name, tensor, classes, segmentation] : result.outputs) {
    Json output = describe(name, tensor.type());
    if (classes) output["top"] = describe_findings(*classes);
    if (segmentation) output["segments"] = describe_findings(segmentation->shares, "share");
    const bool is_explained = classes || segmentation || result.detections;
    if (values == Values::all || (values == Values::unexplained && !is_explained)) output["values"] = values_of(tensor);
    report["outputs"].push_back(std::move(output));
  }
  if (result.detections) report["detections"] = describe_findings(*result.detections);
}

void print(const Result& result) {
  if (result.detections) return print_findings(*result.detections);
  for (const auto& [name, tensor, classes, segmentation] : result.outputs) {
    if (segmentation) {
      print_line(format("{}: {}, as parts of the picture", name, tensor));
      print_findings(segmentation->shares);
      continue;
    }
    if (!classes || result.outputs.size() > 1) print_line(format("{}: {}", name, tensor));
    if (classes)
      print_findings(*classes);
    else
      print_line(summarize(tensor));
  }
}

void save(const Result& result, const std::string& path) {
  within(path, [&] {
    Arrays arrays;
    for (const Output& output : result.outputs) arrays.emplace_back(output.name, output.tensor);
    if (is_npz(path)) return write_npz(path, arrays);
    require(arrays.size() == 1, "can't hold {} outputs: use .npz", arrays.size());
    write_whole(path, to_npy(arrays[0].second));
  });
}

void draw(const Result& result, const std::string& path) {
  require_usage(result.feed.view.has_value(), "--draw needs a picture among the inputs");
  const auto first = [&](auto member) {
    return std::ranges::find_if(result.outputs, [&](const Output& output) { return (output.*member).has_value(); });
  };
  const auto segmented = first(&Output::segmentation);
  const auto classified = first(&Output::classes);
  const auto none = result.outputs.end();
  require(result.detections || segmented != none || classified != none,
          "there is nothing to draw: no output holds boxes, a segmentation or classes");
  const std::string& source = result.feed.picture_path;
  Canvas canvas(within(source, [&] { return decode_picture(MappedFile(source).bytes(), 3).pixels; }));
  if (result.detections)
    canvas.draw_boxes(*result.detections);
  else if (segmented != none)
    canvas.draw_segments(*segmented->segmentation);
  else
    canvas.draw_list(*classified->classes);
  within(path, [&] { write_whole(path, encode_picture(canvas.pixels(), path)); });
}

}  // namespace ulna::cli
