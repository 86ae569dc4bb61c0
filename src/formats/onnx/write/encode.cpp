#include "formats/onnx/write/encode.h"

#include <protozero/pbf_writer.hpp>

#include "formats/onnx/tensors.h"
#include "graph/control.h"

namespace ulna::onnx {
namespace {

using Port = Interface::Port;

// In AttributeProto, the field that holds a kind of value follows the kind's number by one.
uint32_t field_of(Attribute::Kind kind) { return kind + 1; }

Message attribute(std::string_view name, Attribute::Kind kind) {
  Message message;
  message.text(1, name).integer(20, kind);
  return message;
}

Message attribute(std::string_view name, const Setting& setting) {
  using enum Attribute::Kind;
  if (const auto* number = std::get_if<int64_t>(&setting))
    return attribute(name, kInteger).integer(field_of(kInteger), *number);
  if (const auto* number = std::get_if<float>(&setting)) return attribute(name, kFloat).real(field_of(kFloat), *number);
  if (const auto* text = std::get_if<std::string>(&setting)) return attribute(name, kText).text(field_of(kText), *text);
  const auto* numbers = std::get_if<Shape>(&setting);
  Message message = attribute(name, numbers ? kIntegers : kTexts);
  if (numbers)
    for (const int64_t number : *numbers) message.integer(field_of(kIntegers), number);
  else
    for (const std::string& text : std::get<std::vector<std::string>>(setting)) message.text(field_of(kTexts), text);
  return message;
}

Message graph_attribute(std::string_view name, const Message& graph) {
  return attribute(name, Attribute::kGraph).message(field_of(Attribute::kGraph), graph);
}

Message value_info(const Port& port) {
  Message tensor;
  tensor.integer(1, element_code(port.type.dtype));
  if (port.type.shape.is_ranked()) {
    Message shape;
    for (size_t axis = 0; const int64_t size : port.type.shape) {
      Message dim;
      if (is_known(size))
        dim.integer(1, size);
      else if (axis < port.dim_names.size() && !port.dim_names[axis].empty())
        dim.text(2, port.dim_names[axis]);
      shape.message(1, dim);
      ++axis;
    }
    tensor.message(2, shape);
  }
  return Message().text(1, port.name).message(2, Message().message(1, tensor));
}

// No later opset changes the meaning of a node that the writer makes.
int64_t opset_for(const Standard& op, const Node& node) {
  const std::string& kind = op.kind;
  if (kind == "BitCast" || kind == "CumProd") return 26;
  if (op.attributes.contains("ceil_mode")) return 22;  // It drops a window that would start past the input.
  if (kind == "QuantizeLinear" || kind == "DequantizeLinear") {
    const Value* integers = kind == "QuantizeLinear" ? node.output() : node.inputs[0];
    if (size_of(integers->type.dtype) == 2 || op.attributes.contains("block_size")) return 21;
  }
  return kind == "DFT" || kind == "Gelu" || kind == "GridSample" || kind == "IsInf" ? 20 : kUsualOpset;
}

bool is_alias(const Node* node) {
  const auto* op = node ? node->op.as<Standard>() : nullptr;
  return op != nullptr && op->kind == "Identity";
}

const Value* origin_of(const Value* value) {
  while (is_alias(value->producer)) value = value->producer->inputs[0];
  return value;
}

}  // namespace

Message& Message::integer(uint32_t field, int64_t number) {
  protozero::pbf_writer(bytes).add_int64(field, number);
  return *this;
}

Message& Message::real(uint32_t field, float number) {
  protozero::pbf_writer(bytes).add_float(field, number);
  return *this;
}

Message& Message::text(uint32_t field, std::string_view text) {
  opening(field, text.size()).bytes += text;
  return *this;
}

Message& Message::entry(uint32_t field, std::string_view key, std::string_view value) {
  return message(field, Message().text(1, key).text(2, value));
}

Message& Message::opening(uint32_t field, uint64_t size) {
  protozero::add_varint_to_buffer(&bytes,
                                  field << 3 | static_cast<uint32_t>(protozero::pbf_wire_type::length_delimited));
  protozero::add_varint_to_buffer(&bytes, size);
  return *this;
}

std::string_view bytes_of(const Tensor& tensor) {
  return {reinterpret_cast<const char*>(tensor.bytes()), tensor.byte_size()};
}

std::set<const Value*> needed_for(std::vector<const Value*> roots) {
  std::set<const Value*> needed;
  while (!roots.empty()) {
    const Value* value = roots.back();
    roots.pop_back();
    if (value == nullptr || !needed.insert(value).second || value->producer == nullptr) continue;
    roots.insert(roots.end(), value->producer->inputs.begin(), value->producer->inputs.end());
  }
  return needed;
}

std::string GraphEncoder::Namer::operator()(const std::string& wanted) {
  std::string name = wanted;
  while (!repeats_.try_emplace(name).second) name = format("{}_{}", wanted, ++repeats_[wanted]);
  return name;
}

std::string GraphEncoder::add_constant(const Tensor& tensor, const std::string& wanted) {
  const Tensor plain = tensor.as({tensor.dtype(), tensor.shape()});
  const size_t hash = std::hash<std::string_view>()(bytes_of(plain));
  for (auto [twin, end] = by_contents_.equal_range(hash); twin != end; ++twin)
    if (twin->second->tensor == plain) return twin->second->name;
  constants_.push_back({value_names_(wanted.empty() ? "constant" : wanted), plain});
  by_contents_.emplace(hash, &constants_.back());
  return constants_.back().name;
}

std::string GraphEncoder::name_of(const Value* value, Names& names) {
  if (value == nullptr) return "";
  value = origin_of(value);
  const auto [entry, is_new] = names.try_emplace(value);
  if (is_new && value->producer == nullptr)
    entry->second = add_constant(value->known, value->name);
  else if (is_new)
    entry->second = value_names_(value->name.empty() ? "value" : value->name);
  return entry->second;
}

Message GraphEncoder::encode_node(const Node& node, Names& names) {
  Message message;
  std::span<Value* const> inputs = node.inputs;
  std::string_view kind = node.op.name();
  if (const auto* choice = node.op.as<ops::If>()) {
    message.message(5,
                    graph_attribute("then_branch", encode_subgraph(*choice->then_branch, 0, inputs.subspan(1), names)));
    message.message(5,
                    graph_attribute("else_branch", encode_subgraph(*choice->else_branch, 0, inputs.subspan(1), names)));
    inputs = inputs.first(1);
  } else if (const auto* loop = node.op.as<ops::Loop>()) {
    const size_t own = 2 + loop->carried;
    message.message(5, graph_attribute("body", encode_subgraph(*loop->body, own, inputs.subspan(own), names)));
    inputs = inputs.first(own);
  } else {
    const Standard& op = *node.op.as<Standard>();
    for (const auto& [name, setting] : op.attributes) message.message(5, attribute(name, setting));
    kind = op.kind;
    opset_ = std::max(opset_, opset_for(op, node));
  }
  for (const Value* input : inputs) message.text(1, name_of(input, names));
  for (const Value* output : node.outputs) message.text(2, name_of(output, names));
  const bool has_name = !node.sources.empty() && !node.sources[0]->name.empty();
  return message.text(3, node_names_(has_name ? node.sources[0]->name : std::string(kind))).text(4, kind);
}

void GraphEncoder::add_nodes(const Graph& graph, const std::vector<Port>& outputs, Names& names, Message& message) {
  std::vector<const Value*> roots;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i].name.empty()) continue;
    roots.push_back(origin_of(graph.outputs()[i].value));
    if (roots.back()->producer != nullptr) names.emplace(roots.back(), outputs[i].name);
  }
  const std::set<const Value*> needed = needed_for(roots);
  for (const Node* node : graph.sorted())
    if (!is_alias(node) && std::ranges::any_of(node->outputs, [&](const Value* it) { return needed.contains(it); }))
      message.message(1, encode_node(*node, names));

  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i].name.empty()) continue;
    // An input, a constant or another output has a name already.
    if (const std::string held = name_of(graph.outputs()[i].value, names); held != outputs[i].name)
      message.message(1, Message().text(1, held).text(2, outputs[i].name).text(4, "Identity"));
    message.message(12, value_info(outputs[i]));
  }
}

// ONNX's subgraphs read what they capture by its outer name.
Message GraphEncoder::encode_subgraph(const Graph& graph, size_t own_inputs, std::span<Value* const> captured,
                                      Names& outer) {
  Message message;
  message.text(2, node_names_("subgraph"));
  Names names;
  for (size_t i = 0; i < graph.inputs().size(); ++i) {
    const Value* input = graph.inputs()[i].value;
    if (i < own_inputs) {
      names[input] = value_names_(input->name.empty() ? "carried" : input->name);
      message.message(11, value_info({names[input], input->type}));
    } else if (!input->uses.empty() || input->output_count > 0) {
      names[input] = name_of(captured[i - own_inputs], outer);
    }
  }
  std::vector<Port> outputs;
  for (const auto& [name, value] : graph.outputs())
    outputs.push_back({value_names_(name.empty() ? "result" : name), value->type});
  add_nodes(graph, outputs, names, message);
  return message;
}

// An annotation has no axis, so it can hold only one scale.
void GraphEncoder::annotate(const Port& port, Message& graph) {
  if (port.name.empty() || !port.type.is_quantized_per_tensor()) return;
  const std::string scale = add_constant(Tensor::scalar(port.type.scale()), "");
  const std::string zero = add_constant(Tensor::scalar(port.type.zero()).cast(port.type.dtype), "");
  graph.message(14, Message().text(1, port.name).entry(2, kScaleKey, scale).entry(2, kZeroKey, zero));
}

Message GraphEncoder::encode(const Graph& graph, Interface& interface) {
  Message message;
  Names names;
  const auto claim_name = [&](Port& port) {
    const std::string given = std::exchange(port.name, value_names_(port.name));
    if (port.name != given)
      log(Severity::warning, format("ONNX allows only one \"{}\", so the next is \"{}\"", given, port.name));
  };
  for (size_t i = 0; i < interface.inputs.size(); ++i) {
    Port& port = interface.inputs[i];
    if (port.name.empty()) continue;
    claim_name(port);
    names[graph.inputs()[i].value] = port.name;
    message.message(11, value_info(port));
  }
  for (size_t i = 0; i < interface.outputs.size(); ++i) {
    Port& port = interface.outputs[i];
    const Value* value = origin_of(graph.outputs()[i].value);
    if (port.name.empty() || (names.contains(value) && names[value] == port.name)) continue;
    claim_name(port);
    if (value->producer != nullptr) names.emplace(value, port.name);
  }
  add_nodes(graph, interface.outputs, names, message);
  for (const auto* ports : {&interface.inputs, &interface.outputs})
    for (const Port& port : *ports) annotate(port, message);
  return message;
}

}  // namespace ulna::onnx
