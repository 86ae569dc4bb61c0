#include "formats/onnx/onnx.h"

#include <set>

#include "formats/onnx/labels.h"
#include "formats/onnx/scope.h"

namespace ulna {
namespace onnx {
namespace {

void add_inputs(const GraphProto& proto, Scope& scope) {
  std::set<std::string_view> weights, seen;
  for (const TensorProto& tensor : proto.initializers) weights.insert(tensor.name);
  for (const ValueInfo& input : proto.inputs) {
    if (weights.contains(input.name)) continue;  // Older files list their weights as inputs too.
    require(seen.insert(input.name).second, "two inputs are named \"{}\"", input.name);
    require(input.element_type != 0, "input \"{}\" is not a tensor, which ulna does not support", input.name);
    require(input.dims.size() <= kMaxRank, "input \"{}\" has more than {} axes", input.name, kMaxRank);
    within(format("input \"{}\"", input.name), [&] { plain_dtype(input.element_type); });
    scope.bind(input.name, Expr(scope.graph(), scope.graph().add_input(std::string(input.name), declared_type(input))));
  }
}

void add_outputs(const GraphProto& proto, const Bindings& results, Graph& graph) {
  for (size_t i = 0; i < results.size(); ++i) {
    const std::string name(proto.outputs[i].name);
    require(results[i].problem.empty(), "output \"{}\": {}", name, results[i].problem);
    require(results[i].is_tensor(), "output \"{}\" is not a tensor, which ulna does not support", name);
    graph.add_output(name, results[i].tensor.value());
  }
}

// The count is the graph's last input.
void carry_run_count(Expr count) {
  Graph& graph = count.graph();
  graph.add_output("next run count", (count + 1).value());
  graph.add_state(graph.inputs().size() - 1, graph.outputs().size() - 1, Tensor::scalar<int64_t>(0));
}

}  // namespace
}  // namespace onnx

bool looks_like_onnx(std::span<const std::byte> bytes) {
  // Writers put the fields in order, so the first is the format's version: field 1, holding a small number.
  return bytes.size() >= 2 && bytes[0] == std::byte{0x08} && bytes[1] > std::byte{0} && bytes[1] < std::byte{0x40};
}

Imported import_onnx(const ImportRequest& request) {
  const onnx::ModelProto model =
      onnx::parse_model({reinterpret_cast<const char*>(request.bytes.data()), request.bytes.size()});
  require(request.signature.empty(), "an ONNX model has no signature \"{}\"", request.signature);
  if (model.opsets.contains("") && model.opsets.at("") > onnx::kNewestOpset)
    log(Severity::warning, format("opset {} is read as opset {}", model.opsets.at(""), onnx::kNewestOpset));

  Imported imported;
  onnx::Translation translation(model, request.folder, imported.graph);
  onnx::Scope scope(translation, model.opsets);
  onnx::add_inputs(model.graph, scope);
  onnx::add_outputs(model.graph, scope.translate(model.graph), imported.graph);
  if (translation.run_count) onnx::carry_run_count(translation.run_count);

  for (const auto& [key, value] : model.properties) imported.metadata.emplace(key, value);
  imported.labels = onnx::find_labels(model.properties);
  imported.storage = translation.tensors.mapped_files();
  imported.external_files.assign(translation.tensors.locations().begin(), translation.tensors.locations().end());
  return imported;
}

std::vector<SupportedOperator> onnx_operators() {
  std::vector<SupportedOperator> all;
  for (const auto& [name, row] : onnx::lowerings()) {
    const size_t dot = name.rfind('.');
    const std::string_view domain = dot == std::string_view::npos ? "" : name.substr(0, dot);
    all.push_back({"onnx", std::string(domain), std::string(name.substr(dot + 1)), std::string(row.limits)});
  }
  return all;
}

}  // namespace ulna
