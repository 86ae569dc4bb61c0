#include "formats/onnx/scope.h"

#include "ulna/ops/custom.h"

namespace ulna::onnx {
namespace {

std::string kind_of(const NodeProto& node) {
  return node.domain.empty() ? std::string(node.op_type) : format("{}.{}", node.domain, node.op_type);
}

// Stands in for a node that can't be translated.
Bindings add_custom(const NodeProto& node, const Call& call, const GraphProto& proto, const std::string& reason) {
  ops::Custom custom{kind_of(node), reason};
  for (const auto& [name, attribute] : call.attributes()) {
    if (attribute->kind == Attribute::kText) {
      const std::string_view text = attribute->texts[0];
      custom.attributes.emplace(name, Tensor::list(std::vector<uint8_t>(text.begin(), text.end())));
    } else if (const Expr numbers = call.as_constant(*attribute).tensor) {
      custom.attributes.emplace(name, numbers.known().owned());
    }
  }
  Exprs inputs;
  for (size_t slot = 0; slot < call.input_count(); ++slot) {
    Binding input = call.binding(slot);
    if (!input.tensor && !input.sequence) inputs.emplace_back();
    for (const Expr* part : input.parts()) inputs.push_back(*part);
  }
  for (const std::string_view name : node.outputs) {
    const auto declared = proto.declared.find(name);
    Type type =
        declared == proto.declared.end() ? Type(DType::none, Shape::unranked()) : declared_type(declared->second);
    if (type.dtype == DType::none) type.dtype = !inputs.empty() && inputs[0] ? inputs[0].dtype() : DType::f32;
    custom.results.push_back(type);
  }
  const Node* added = call.graph().add_node(custom, values_of(inputs), std::vector<Encoding>(node.outputs.size()));
  return Results(exprs_of(call.graph(), added->outputs));
}

}  // namespace

Type declared_type(const ValueInfo& info) {
  const ElementType& element = element_type(info.element_type);
  Type type(element.packed_bits == 0 ? element.dtype : DType::none, Shape::unranked());
  if (!info.has_shape || info.dims.size() > kMaxRank) return type;
  type.shape = {};
  for (const int64_t dim : info.dims) type.shape.push_back(dim < 0 ? kUnknown : dim);
  return type;
}

Translation::Translation(const ModelProto& model, const ImportRequest& request, Graph& graph)
    : main_graph(graph), tensors(request.folder), max_nodes(request.max_nodes) {
  require_node_count(std::ssize(model.graph.nodes), max_nodes);
  for (const FunctionProto& function : model.functions)
    functions[{function.domain, function.name, function.overload}] = &function;
}

Scope Scope::inner(Graph& graph) const {
  require(sources_.size() <= kMaxNesting, "graphs and functions are nested more than {} deep", kMaxNesting);
  Scope scope(translation_, graph);
  scope.opsets_ = opsets_;
  scope.caller_attributes_ = caller_attributes_;
  scope.sources_ = sources_;
  graph.set_sources(sources_);
  return scope;
}

const Binding& Scope::find(std::string_view name) const {
  const auto found = names_.find(name);
  require(found != names_.end(), "nothing gives \"{}\" a value", name);
  return found->second;
}

void Scope::bind(std::string_view name, const Binding& binding) {
  if (binding.tensor && binding.tensor.value()->name.empty()) binding.tensor.value()->name = name;
  names_[name] = binding;
}

const Attribute* Scope::caller_attribute(std::string_view name) const {
  const auto found = caller_attributes_.find(name);
  return found == caller_attributes_.end() ? nullptr : found->second;
}

Binding Scope::constant(const TensorProto& proto) const {
  Binding binding;
  try {
    binding.tensor = {graph_, graph_.constant(translation_.tensors.read(proto))};
    binding.packed_bits = element_type(proto.element_type).packed_bits;
  } catch (const Unsupported& lack) {
    binding.problem = lack.what();
  }
  return binding;
}

Bindings Scope::translate(const GraphProto& proto) {
  for (const TensorProto& tensor : proto.initializers)
    if (!names_.contains(tensor.name))
      bind(tensor.name, within(format("initializer \"{}\"", tensor.name), [&] { return constant(tensor); }));

  sources_.insert(sources_.begin(), nullptr);
  for (const size_t index : running_order(proto)) {
    const NodeProto& node = proto.nodes[index];
    sources_[0] =
        std::make_shared<const Source>(Source{static_cast<int>(index), std::string(node.name), kind_of(node)});
    graph_.set_sources(sources_);
    within(*sources_[0], [&] { translate(node, proto); });
  }
  sources_.erase(sources_.begin());
  graph_.set_sources(sources_);

  Bindings outputs;
  for (const ValueInfo& output : proto.outputs) outputs.push_back(find(output.name));
  return outputs;
}

void Scope::translate(const NodeProto& node, const GraphProto& proto) {
  require_node_count(++translation_.node_count, translation_.max_nodes);
  if (node.outputs.empty()) return;
  const auto opset = opsets_->find(node.domain);
  require(opset != opsets_->end() || !node.domain.empty(), "the file names no opset for the default domain");
  const Call call(*this, node, opset == opsets_->end() ? 1 : opset->second);

  const auto stand_in = [&](const std::string& reason) {
    if (translation_.first_custom.empty()) translation_.first_custom = kind_of(node);
    graph_.set_sources(sources_);
    return add_custom(node, call, proto, reason);
  };
  Bindings results;
  try {
    results = lower(node, call);
  } catch (const Unsupported& lack) {
    results = stand_in(lack.what());
  } catch (const NotYetKnown& lack) {
    results = stand_in(lack.what());
  } catch (const Error& fault) {
    if (translation_.first_custom.empty() || translation_.node_count > translation_.max_nodes) throw;
    results = stand_in(format("{}, perhaps only since it follows {}", fault.what(), translation_.first_custom));
  }
  for (size_t i = 0; i < node.outputs.size(); ++i)
    if (call.wants(i)) bind(node.outputs[i], results[i]);
}

Bindings Scope::lower(const NodeProto& node, const Call& call) const {
  const auto function = translation_.functions.find({node.domain, node.op_type, node.overload});
  const auto row = lowerings().find(kind_of(node));
  const bool is_built_in = row != lowerings().end();
  require_support(is_built_in || function != translation_.functions.end(), "");

  const bool expands = function != translation_.functions.end() && !(is_built_in && node.domain.empty());
  Bindings results = expands ? expand(*function->second, call) : row->second.lower(call);
  // Vendors' operators grow options with no new version, and later opsets may do anything.
  if (!expands && (!node.domain.empty() || call.opset() > kNewestOpset)) call.require_all_read();
  for (size_t i = results.size(); i < call.output_count(); ++i)
    require_support(!call.wants(i), "output {} is not supported", i);
  return results;
}

Bindings Scope::expand(const FunctionProto& function, const Call& call) const {
  const std::vector<ValueInfo>& parameters = function.body.inputs;
  require(call.input_count() <= parameters.size(), "the function has only {} inputs", parameters.size());
  Scope body = inner(graph_);
  if (!function.opsets.empty()) body.opsets_ = &function.opsets;
  body.caller_attributes_ = call.attributes();
  for (const Attribute& attribute : function.defaults) body.caller_attributes_.emplace(attribute.name, &attribute);
  for (size_t slot = 0; slot < parameters.size(); ++slot) body.bind(parameters[slot].name, call.binding(slot));
  return body.translate(function.body);
}

}  // namespace ulna::onnx
