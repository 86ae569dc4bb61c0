// ulna run: one run, and what it means.
#include <nlohmann/json.hpp>

#include "core/system.h"
#include "feed.h"
#include "media/findings.h"
#include "report.h"

namespace ulna::cli {
namespace {

constexpr int kUsualTop = 5;
constexpr size_t kValuesShown = 10;

Json describe_findings(const std::vector<Finding>& findings) {
  Json list = Json::array();
  for (const Finding& finding : findings) {
    Json entry = {{"class", finding.index}, {"label", nullptr}, {"score", to_number(finding.score)}};
    if (!finding.label.empty()) entry["label"] = finding.label;
    for (const float edge : finding.box) entry["box"].push_back(to_number(edge));
    list.push_back(entry);
  }
  return list;
}

void print_findings(const std::vector<Finding>& findings) {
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
  const std::vector<double> values = real.read<double>();
  const auto shown = static_cast<int64_t>(std::min(values.size(), kValuesShown));
  std::string text = " ";
  for (const Json& value : values_of(Tensor({real.dtype(), {shown}}, real.bytes())))
    text += " " + (value.is_number_float() ? format("{:.6g}", value.get<double>())
                   : value.is_string()     ? value.get<std::string>()
                                           : value.dump());
  if (values.size() <= kValuesShown) return text;
  const auto [low, high] = std::ranges::minmax(values);
  const auto nans = std::ranges::count_if(values, [](double value) { return std::isnan(value); });
  return text + (nans > 0 ? format(" ... ({} are NaN)", nans) : format(" ... (from {:.6g} to {:.6g})", low, high));
}

struct Result {
  Arrays outputs;
  std::vector<std::vector<Finding>> classes;  // For each output. Empty where it is not read as scores.
  std::optional<std::vector<Finding>> detections;
};

struct Run {
  ModelSettings model_settings;
  FeedSettings feed_settings;
  std::string labels_path;
  std::string output_path;
  std::string dump_path;
  int top = 0;

  Parameters parameters() {
    return join(
        {model_settings.parameters(),
         feed_settings.parameters(),
         {
             {"--labels", "FILE", "The names of the classes, one a line (default: the model's own)", &labels_path},
             {"--top", "N", "How many classes or objects to print (default: 5)", &top},
             {"-o,--output", "FILE", "Write the outputs to a .npz file, or the only one to a .npy", &output_path},
             {"--dump", "FILE", "Write every node's outputs to a .npz file", &dump_path},
         }});
  }

  void operator()() const {
    require_usage(output_path.empty() || output_path.ends_with(".npz") || output_path.ends_with(".npy"),
                  "-o takes a .npz or .npy file, not {}", output_path);
    require_usage(dump_path.empty() || dump_path.ends_with(".npz"), "--dump takes a .npz file, not {}", dump_path);
    Arrays dumped;
    Options options = model_settings.options();
    if (!dump_path.empty())
      options.debug = [&](const Observation& seen) {
        dumped.emplace_back(
            format("{:04}_{}_{}", dumped.size(), seen.node.op.name(), seen.node.outputs[seen.slot]->name),
            seen.tensor.dequantized().clone());
      };
    const Model model = Model::load(model_settings.path, options);
    const std::vector<std::string> labels = labels_path.empty() ? model.labels() : within(labels_path, [&] {
      return parse_labels(as_text(MappedFile(labels_path).bytes()));
    });
    const Feed feed = read_feed(model, feed_settings, Missing::refuse);
    const Result result = interpret(model, model(feed.tensors), labels, feed.has_media);

    if (!output_path.empty()) within(output_path, [&] { save(result.outputs); });
    if (!dump_path.empty()) within(dump_path, [&] { write_npz(dump_path, dumped); });
    if (model_settings.json)
      print_json(to_json(result, feed));
    else
      print(result);
  }

  Result interpret(const Model& model, const std::vector<Tensor>& outputs, const std::vector<std::string>& labels,
                   bool has_media) const {
    const int most = top > 0 ? top : kUsualTop;
    Result result{{}, {}, top_detections(outputs, labels, most)};
    bool has_used_labels = result.detections.has_value();
    std::string types;
    for (size_t i = 0; i < outputs.size(); ++i) {
      const Tensor& output = outputs[i];
      const auto fitting = holds_scores(output) ? fit_labels(labels, output.count()) : std::nullopt;
      const bool is_asked_for = top > 0 || (has_media && outputs.size() == 1);
      const bool has_classes = !result.detections && (fitting || (holds_scores(output) && is_asked_for));
      result.outputs.emplace_back(model.outputs()[i].name, output);
      result.classes.push_back(has_classes ? top_classes(output, fitting.value_or(std::span<const std::string>()), most)
                                           : std::vector<Finding>());
      has_used_labels |= fitting.has_value();
      types += format("{}{}", i > 0 ? ", " : "", output.shape());
    }
    require(labels_path.empty() || has_used_labels, "{}: its {} labels fit no output; the model gives {}", labels_path,
            labels.size(), types);
    return result;
  }

  void save(const Arrays& outputs) const {
    if (output_path.ends_with(".npz")) return write_npz(output_path, outputs);
    require(outputs.size() == 1, "can't hold {} outputs: use .npz", outputs.size());
    write_whole(output_path, to_npy(outputs[0].second));
  }

  Json to_json(const Result& result, const Feed& feed) const {
    Json report = {{"model", model_settings.path}, {"notes", feed.notes}, {"outputs", Json::array()}};
    for (size_t i = 0; i < result.outputs.size(); ++i) {
      const auto& [name, tensor] = result.outputs[i];
      Json output = describe(name, tensor.type());
      if (!result.classes[i].empty()) output["top"] = describe_findings(result.classes[i]);
      if (output_path.empty()) output["values"] = values_of(tensor);
      report["outputs"].push_back(std::move(output));
    }
    if (result.detections) report["detections"] = describe_findings(*result.detections);
    return report;
  }

  static void print(const Result& result) {
    if (result.detections)
      return result.detections->empty() ? print_line("  nothing found") : print_findings(*result.detections);
    for (size_t i = 0; i < result.outputs.size(); ++i) {
      const auto& [name, tensor] = result.outputs[i];
      const bool has_classes = !result.classes[i].empty();
      if (!has_classes || result.outputs.size() > 1) print_line(format("{}: {}", name, tensor));
      if (has_classes)
        print_findings(result.classes[i]);
      else
        print_line(summarize(tensor));
    }
  }
};

}  // namespace

Command run_command() { return make_command<Run>("run", "Run a model once, and print or save its outputs"); }

}  // namespace ulna::cli
