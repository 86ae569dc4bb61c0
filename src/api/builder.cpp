#include "ulna/builder.h"

#include "api/load.h"
#include "graph/emit.h"
#include "graph/layers.h"

namespace ulna {
namespace {

// Checks what was declared of the results, and brings them into their encodings.
void apply_declarations(Graph& graph, layers::Values& results, const LayerOptions& options) {
  const size_t declared = std::max(options.shapes.size(), options.encodings.size());
  require(declared <= results.size(), "{} results are declared, but there are {}", declared, results.size());
  for (size_t i = 0; i < options.shapes.size(); ++i)
    require(may_equal(options.shapes[i], results[i]->shape()), "result {} is declared as {}, but its shape is {}", i,
            options.shapes[i], results[i]->shape());
  for (size_t i = 0; i < options.encodings.size(); ++i) {
    const Encoding& wanted = options.encodings[i];
    if (wanted.dtype == DType::none) continue;
    require(wanted.is_quantized() || wanted.dtype == results[i]->type.real_dtype(),
            "result {} is declared as {}, but it is {}", i, wanted.dtype, results[i]->type);
    results[i] = encode(graph, results[i], wanted);
  }
}

void require_new_name(const std::vector<Graph::Port>& ports, const std::string& name) {
  require(!name.empty(), "it needs a name");
  require(std::ranges::count(ports, name, &Graph::Port::name) == 0, "the name is taken");
}

}  // namespace

std::string to_string(const Layer& layer) {
  if (layer.name.empty()) return format("layer {} ({})", layer.number, layer.kind);
  return format("layer {} \"{}\" ({})", layer.number, layer.name, layer.kind);
}

void Visitor::operator()(const Layer& layer) const {
  const auto found = handlers_.find(layer.descriptor.type());
  (found != handlers_.end() ? found->second : default_policy_)(layer);
}

Builder::Builder() : graph_(std::make_shared<Graph>()) {}

Operand Builder::input(const std::string& name, const Type& type) {
  const Operand result = add_layer("Input", layers::Input{}, {}, {name}, [&](layers::Lowering& to) {
    require_new_name(to.graph.inputs(), name);
    require(type.dtype != DType::none, "it needs an element type");
    return layers::Values{to.graph.add_input(name, type)};
  })[0];
  layers_.back().binding = static_cast<int>(graph_->inputs().size()) - 1;
  return result;
}

void Builder::output(const std::string& name, const Operand& value) {
  add_layer("Output", layers::Output{}, {value}, {name}, [&](layers::Lowering& to) {
    require_new_name(to.graph.outputs(), name);
    to.graph.add_output(name, to.inputs(1)[0]);
    return layers::Values{};
  });
  layers_.back().binding = static_cast<int>(graph_->outputs().size()) - 1;
}

std::vector<Operand> Builder::add_operator(const Op& op, std::any descriptor, const std::vector<Operand>& inputs,
                                           const LayerOptions& options) {
  return add_layer(op.name(), std::move(descriptor), inputs, options, [&](layers::Lowering& to) {
    require(options.results > 0, "it can't have {} results", options.results);
    return to.finish(op, to.all_inputs(), options.results);
  });
}

// The nodes of a refused layer stay in the graph, but nothing reads them, so they reach no model.
std::vector<Operand> Builder::add_layer(std::string_view kind, std::any descriptor, const std::vector<Operand>& inputs,
                                        const LayerOptions& options, const Lower& lower) {
  Graph& graph = *graph_;
  const auto number = static_cast<int>(layers_.size());
  Layer layer{number, kind, options.name, options.backend, -1, std::move(descriptor), inputs};
  graph.set_sources({std::make_shared<const Source>(Source{number, layer.name, std::string(kind), layer.backend})});
  const auto value_of = [&](const Operand& operand) -> Value* {
    if (!operand) return nullptr;
    if (operand.layer_ < 0) return graph.constant(layer.constants.emplace_back(operand.tensor_));
    require(operand.graph_.lock() == graph_, "an input belongs to another builder");
    return operand.value_;
  };
  within(layer, [&] {
    layers::Values values;
    for (const Operand& input : layer.inputs) values.push_back(value_of(input));
    layers::Lowering lowering(graph, values, options.encodings);
    lowering.value_of = value_of;
    layers::Values results = lower(lowering);
    apply_declarations(graph, results, options);
    for (Value* result : results) {
      if (result->name.empty()) result->name = layer.name;
      Operand& output = layer.outputs.emplace_back();
      output.tensor_ = Tensor::placeholder(result->type);
      output.layer_ = number;
      output.slot_ = static_cast<int>(layer.outputs.size()) - 1;
      output.graph_ = graph_;
      output.value_ = result;
    }
  });
  return layers_.emplace_back(std::move(layer)).outputs;
}

void Builder::visit(const Visitor::Handler& visitor) const {
  // By number, since a visitor may add layers. Those are not visited.
  for (size_t i = 0, count = layers_.size(); i < count; ++i) visitor(layers_[i]);
}

Model Builder::build(const Options& options) const {
  require(!graph_->outputs().empty(), "a model needs an output");
  return load(graph_->clone(), options);
}

}  // namespace ulna
