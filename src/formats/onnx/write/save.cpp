// The model around the graph: its inputs and outputs, state, properties and constants, and the files that hold them.
#include "core/output.h"
#include "formats/onnx/labels.h"
#include "formats/onnx/tensors.h"
#include "formats/onnx/write/encode.h"

namespace ulna::onnx {
namespace {

namespace fs = std::filesystem;
using Metadata = std::map<std::string, std::string>;

// Protobuf's limit, less room for what surrounds the graph.
constexpr uint64_t kMostGraphBytes = (uint64_t{1} << 31) - (1 << 24);
// Smaller constants stay in the model, where shape inference can read them.
constexpr size_t kLeastExternalBytes = 1024;
// So that an engine can map each constant.
constexpr int64_t kExternalAlignment = 4096;
// These describe the source's format, and not its model.
constexpr std::string_view kDroppedKeys[] = {"input_ids", "output_ids", "min_runtime_version", "signatures"};

// The bytes of a file, with the constants as views.
class Pieces {
 public:
  void add(std::string bytes) { add_view(owned_.emplace_back(std::move(bytes))); }
  void add_view(std::string_view bytes) {
    views_.push_back(bytes);
    size_ += std::ssize(bytes);
  }
  int64_t size() const { return size_; }
  void append_to(const fs::path& path) const { append_to_file(path, views_); }

 private:
  std::deque<std::string> owned_;
  std::vector<std::string_view> views_;
  int64_t size_ = 0;
};

// What the source declared fills in what is not known. A symbol without a name there gets one here.
void name_dimensions(Interface& interface, const Imported& model) {
  std::map<int64_t, std::string> names;
  for (auto* ports : {&interface.inputs, &interface.outputs}) {
    for (Interface::Port& port : *ports) {
      Shape& shape = port.type.shape;
      const auto declared = model.declared.find(port.name);
      if (declared != model.declared.end()) {
        if (!shape.is_ranked()) shape = declared->second.shape;
        if (may_equal(shape, declared->second.shape)) port.dim_names = declared->second.dim_names;
      }
      if (!shape.is_ranked()) continue;
      port.dim_names.resize(shape.rank());
      for (int axis = 0; axis < shape.rank(); ++axis) {
        std::string& name = port.dim_names[axis];
        if (is_known(shape[axis]) || shape[axis] == kUnknown) continue;
        names.try_emplace(shape[axis], name.empty() ? format("size_{}", names.size()) : name);
        if (name.empty()) name = names[shape[axis]];
      }
    }
  }
}

// Names the states that the outputs depend on. The others, such as a count of random draws, are left out.
void name_states(Interface& interface, const Graph& graph) {
  const size_t count = graph.initial_state().size();
  const auto inputs = std::span(interface.inputs).last(count), outputs = std::span(interface.outputs).last(count);
  std::vector<const Value*> roots;
  for (const auto& port : std::span(graph.outputs()).first(graph.outputs().size() - count)) roots.push_back(port.value);
  for (size_t i = 0; i < count; ++i) inputs[i].name = outputs[i].name = "";
  for (size_t before = 0; count > 0 && std::exchange(before, roots.size()) < roots.size();) {
    const std::set<const Value*> needed = needed_for(roots);
    for (size_t i = 0; i < count; ++i) {
      if (!inputs[i].name.empty() || !needed.contains(std::span(graph.inputs()).last(count)[i].value)) continue;
      inputs[i].name = format("state_{}", i);
      outputs[i].name = format("next_state_{}", i);
      roots.push_back(std::span(graph.outputs()).last(count)[i].value);
    }
  }
}

void link_states(const Interface& interface, const Graph& graph, GraphEncoder& encoder, Metadata& metadata) {
  const std::vector<Tensor>& starts = graph.initial_state();
  int count = 0;
  for (size_t i = 0; i < starts.size(); ++i) {
    const Interface::Port& input = std::span(interface.inputs).last(starts.size())[i];
    if (input.name.empty()) continue;
    ++count;
    metadata[format("{}{}", kStatePrefix, input.name)] = std::span(interface.outputs).last(starts.size())[i].name;
    if (bytes_of(starts[i]) != bytes_of(Tensor::zeros({DType::f32, starts[i].shape()}).encoded(input.type)))
      metadata[format("{}{}", kStartPrefix, input.name)] = encoder.add_constant(starts[i], "first_" + input.name);
  }
  if (count > 0)
    log(Severity::warning,
        format("the model has state, so the file has {} more inputs and outputs; with another engine, pass each "
               "next_state_N as the next run's state_N",
               count));
}

Metadata metadata_of(const Imported& model) {
  Metadata metadata = model.metadata;
  std::erase_if(metadata, [](const auto& entry) {
    return entry.second.empty() || std::ranges::count(kDroppedKeys, entry.first) > 0;
  });
  if (find_labels({metadata.begin(), metadata.end()}) != model.labels) metadata["labels"] = list_labels(model.labels);
  return metadata;
}

// Adds the graph's field for one constant. If there is a location, a large one's elements go to `data`.
void add_constant(const Constant& constant, const std::string& location, Pieces& graph, Pieces& data) {
  std::string_view elements = bytes_of(constant.tensor);
  Message tensor;
  for (const int64_t dim : constant.tensor.shape()) tensor.integer(1, dim);
  tensor.integer(2, element_code(constant.tensor.dtype())).text(8, constant.name);
  if (location.empty() || elements.size() < kLeastExternalBytes) {
    tensor.opening(9, elements.size());
  } else {
    data.add(std::string(round_up(data.size(), kExternalAlignment) - data.size(), '\0'));
    tensor.entry(13, "location", location).entry(13, "offset", std::to_string(data.size()));
    tensor.entry(13, "length", std::to_string(elements.size())).integer(14, 1);
    data.add_view(std::exchange(elements, {}));
  }
  graph.add(Message().opening(5, tensor.bytes.size() + elements.size()).bytes + tensor.bytes);
  graph.add_view(elements);
}

// The oldest version of the format that has the opset.
int64_t format_version(int64_t opset) { return opset <= 20 ? 9 : opset <= 22 ? 10 : 13; }

void require_not_source(const fs::path& path, const fs::path& source, const Imported& model) {
  std::error_code absent;
  require(!fs::equivalent(path, source, absent), "writing it would replace the source");
  for (const std::string& name : model.external_files)
    require(!fs::equivalent(path, source.parent_path() / name, absent), "writing it would replace the source's {}",
            name);
}

}  // namespace

Interface::Interface(const Graph& graph) {
  for (const auto& [name, value] : graph.inputs()) inputs.push_back({name.empty() ? "input" : name, value->type});
  for (const auto& [name, value] : graph.outputs()) outputs.push_back({name.empty() ? "output" : name, value->type});
}

void save(const Imported& model, Interface interface, const SaveRequest& request) {
  const fs::path& path = request.path;
  require_not_source(path, request.source, model);
  name_states(interface, model.graph);
  name_dimensions(interface, model);
  GraphEncoder encoder;
  Message nodes = encoder.encode(model.graph, interface);
  nodes.text(2, path.stem().string());
  Metadata metadata = metadata_of(model);
  link_states(interface, model.graph, encoder, metadata);

  uint64_t size = nodes.bytes.size();
  for (const auto& [name, tensor] : encoder.constants()) size += tensor.byte_size() + name.size() + 128;
  const fs::path data_path = path.string() + ".data";
  const std::string location = request.external_data || size > kMostGraphBytes ? data_path.filename().string() : "";
  Pieces graph, data;
  graph.add_view(nodes.bytes);
  for (const Constant& constant : encoder.constants()) add_constant(constant, location, graph, data);
  require(std::cmp_less_equal(graph.size(), kMostGraphBytes), "the graph takes over 2 GB without its large constants");
  if (data.size() > 0) require_not_source(data_path, request.source, model);

  Message head;
  head.integer(1, format_version(encoder.opset())).text(2, "ulna").message(8, Message().integer(2, encoder.opset()));
  for (const auto& [key, value] : metadata) head.entry(14, key, value);
  const std::string_view start = head.opening(7, graph.size()).bytes;
  // Both files are complete before either takes its place.
  write_whole(path, [&](const fs::path& temporary) {
    append_to_file(temporary, {&start, 1});
    graph.append_to(temporary);
    if (data.size() == 0) return;
    within(location, [&] { write_whole(data_path, [&](const fs::path& other) { data.append_to(other); }); });
  });
}

}  // namespace ulna::onnx
