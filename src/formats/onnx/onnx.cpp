#include "formats/onnx/onnx.h"

#include <set>

#include "formats/onnx/labels.h"
#include "formats/onnx/scope.h"

namespace ulna {
namespace onnx {
namespace {

// Nothing if the graph has no such constant.
Tensor initializer(const GraphProto& proto, std::string_view name, TensorReader& reader) {
  const auto found = std::ranges::find(proto.initializers, name, &TensorProto::name);
  return found == proto.initializers.end() ? Tensor() : reader.read(*found);
}

// The encoding of an input or output: quantized, if an annotation gives its integers one scale.
Encoding annotated(const GraphProto& proto, std::string_view name, DType dtype, TensorReader& reader) {
  const auto found = proto.annotations.find(name);
  if (found == proto.annotations.end() || !is_integer(dtype)) return {dtype};
  const auto single = [&](std::string_view key) {
    const Tensor tensor = found->second.contains(key) ? initializer(proto, found->second.at(key), reader) : Tensor();
    return tensor && tensor.count() == 1 ? tensor : Tensor();
  };
  const Tensor scale = single(kScaleKey), zero = single(kZeroKey);
  return scale && zero ? Encoding::quantized(dtype, scale.item<float>(), zero.item<int32_t>()) : Encoding{dtype};
}

void add_inputs(const GraphProto& proto, Scope& scope, TensorReader& reader) {
  std::set<std::string_view> weights, seen;
  for (const TensorProto& tensor : proto.initializers) weights.insert(tensor.name);
  for (const ValueInfo& input : proto.inputs) {
    if (weights.contains(input.name)) continue;  // Older files list their weights as inputs too.
    require(seen.insert(input.name).second, "two inputs are named \"{}\"", input.name);
    require(input.element_type != 0, "input \"{}\" is not a tensor, which ulna does not support", input.name);
    require(input.dims.size() <= kMaxRank, "input \"{}\" has more than {} axes", input.name, kMaxRank);
    within(format("input \"{}\"", input.name), [&] { plain_dtype(input.element_type); });
    const Type plain = declared_type(input), type(annotated(proto, input.name, plain.dtype, reader), plain.shape);
    const Expr x(scope.graph(), scope.graph().add_input(std::string(input.name), type));
    scope.bind(input.name, type.is_quantized() ? x.apply(ops::Reinterpret{type.dtype}) : x);
  }
}

void add_outputs(const GraphProto& proto, const Bindings& results, Graph& graph, TensorReader& reader) {
  for (size_t i = 0; i < results.size(); ++i) {
    const std::string name(proto.outputs[i].name);
    require(results[i].problem.empty(), "output \"{}\": {}", name, results[i].problem);
    require(results[i].is_tensor(), "output \"{}\" is not a tensor, which ulna does not support", name);
    const Expr y = results[i].tensor;
    const Encoding encoding = annotated(proto, name, y.dtype(), reader);
    graph.add_output(name, (encoding.is_quantized() ? y.apply(ops::Reinterpret{y.dtype()}, {}, encoding) : y).value());
  }
}

// The count is the graph's last input.
void carry_run_count(Expr count) {
  Graph& graph = count.graph();
  graph.add_output("next run count", (count + 1).value());
  graph.add_state(graph.inputs().size() - 1, graph.outputs().size() - 1, Tensor::scalar<int64_t>(0));
}

// False, with nothing changed, unless the names are those of an input and an output that fit each other.
bool link_state(const ModelProto& model, std::string_view from, std::string_view to, Graph& graph,
                TensorReader& reader) {
  const auto inputs = std::span(graph.inputs()).first(graph.inputs().size() - graph.initial_state().size());
  const auto outputs = std::span(graph.outputs()).first(graph.outputs().size() - graph.initial_state().size());
  const auto input = std::ranges::find(inputs, to, &Graph::Port::name);
  const auto output = std::ranges::find(outputs, from, &Graph::Port::name);
  if (input == inputs.end() || output == outputs.end()) return false;
  const Type &type = input->value->type, &next = output->value->type;
  if (!type.shape.is_static() || type.encoding() != next.encoding() || !may_equal(type.shape, next.shape)) return false;

  const auto named = model.properties.find(format("{}{}", kStartPrefix, to));
  const Tensor start = named == model.properties.end() ? Tensor::zeros({DType::f32, type.shape}).encoded(type)
                                                       : initializer(model.graph, named->second, reader);
  require(start.dtype() == type.dtype && start.shape() == type.shape, "state \"{}\" can't start as {}", to, start);
  graph.add_state(input - inputs.begin(), output - outputs.begin(), start.as(type));
  return true;
}

void read_properties(const ModelProto& model, Imported& imported, TensorReader& reader) {
  imported.metadata = {model.properties.begin(), model.properties.end()};
  for (const auto& [key, value] : model.properties) {
    if (!key.starts_with(kStatePrefix)) continue;
    const std::string_view input = key.substr(kStatePrefix.size());
    if (!link_state(model, value, input, imported.graph, reader)) continue;
    imported.metadata.erase(std::string(key));
    imported.metadata.erase(format("{}{}", kStartPrefix, input));
  }
  imported.labels = find_labels(model.properties);
  for (const auto* ports : {&model.graph.inputs, &model.graph.outputs})
    for (const ValueInfo& port : *ports)
      imported.declared.emplace(
          port.name, Imported::Declared{declared_type(port).shape, {port.dim_names.begin(), port.dim_names.end()}});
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
  onnx::Translation translation(model, request, imported.graph);
  onnx::Scope scope(translation, model.opsets);
  onnx::add_inputs(model.graph, scope, translation.tensors);
  onnx::add_outputs(model.graph, scope.translate(model.graph), imported.graph, translation.tensors);
  if (translation.run_count) onnx::carry_run_count(translation.run_count);

  onnx::read_properties(model, imported, translation.tensors);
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
