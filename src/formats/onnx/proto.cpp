#include "formats/onnx/proto.h"

#include <algorithm>
#include <cstring>
#include <protozero/pbf_reader.hpp>
#include <queue>
#include <unordered_map>
#include <unordered_set>

namespace ulna::onnx {
namespace {

using protozero::pbf_wire_type;

// Walks the fields of a message. Unlike protozero's own getters, these check the wire type.
class Fields {
 public:
  explicit Fields(std::string_view message) : reader_(message.data(), message.size()) {}

  bool next() {
    if (is_unread_) reader_.skip();
    is_unread_ = reader_.next();
    return is_unread_;
  }
  uint32_t number() const { return reader_.tag(); }

  int64_t integer() {
    take(pbf_wire_type::varint);
    return reader_.get_int64();
  }
  std::string_view bytes() {
    take(pbf_wire_type::length_delimited);
    const protozero::data_view view = reader_.get_view();
    return {view.data(), view.size()};
  }
  // A repeated number may come packed, or one to a field.
  void append_to(std::vector<int64_t>& numbers) {
    if (reader_.wire_type() == pbf_wire_type::varint) return numbers.push_back(integer());
    take(pbf_wire_type::length_delimited);
    for (const int64_t number : reader_.get_packed_int64()) numbers.push_back(number);
  }
  std::string_view float_bytes() {
    const pbf_wire_type type = reader_.wire_type();
    if (type != pbf_wire_type::fixed32 && type != pbf_wire_type::fixed64) return bytes();
    take(type);
    const char* first = reader_.data().data();
    reader_.skip();
    return {first, reader_.data().data()};
  }
  void append_to(std::vector<float>& numbers) {
    for (std::string_view run = float_bytes(); !run.empty(); run.remove_prefix(sizeof(float))) {
      if (run.size() < sizeof(float)) throw protozero::invalid_length_exception();
      std::memcpy(&numbers.emplace_back(), run.data(), sizeof(float));
    }
  }

 private:
  void take(pbf_wire_type type) {
    if (reader_.wire_type() != type) throw protozero::unknown_pbf_wire_type_exception();
    is_unread_ = false;
  }

  protozero::pbf_reader reader_;
  bool is_unread_ = false;
};

std::string_view plain_domain(std::string_view domain) { return domain == "ai.onnx" ? "" : domain; }

void parse_property(std::string_view message, Properties& properties) {
  std::string_view key, value;
  for (Fields field(message); field.next();) {
    if (field.number() == 1) key = field.bytes();
    if (field.number() == 2) value = field.bytes();
  }
  properties[key] = value;
}

void parse_opset(std::string_view message, Opsets& opsets) {
  std::string_view domain;
  int64_t version = 0;
  for (Fields field(message); field.next();) {
    if (field.number() == 1) domain = field.bytes();
    if (field.number() == 2) version = field.integer();
  }
  opsets[plain_domain(domain)] = version;
}

// clang-format off
TensorProto parse_tensor(std::string_view message) {
  TensorProto tensor;
  for (Fields field(message); field.next();) {
    switch (field.number()) {
      case 1: field.append_to(tensor.dims); break;
      case 2: tensor.element_type = field.integer(); break;
      case 4: case 10: tensor.float_runs.push_back(field.float_bytes()); break;
      case 5: case 7: case 11: field.append_to(tensor.integers); break;
      case 8: tensor.name = field.bytes(); break;
      case 9: tensor.raw = field.bytes(); break;
      case 13: parse_property(field.bytes(), tensor.external); break;
      case 14: tensor.is_external = field.integer() == 1; break;
      default: break;
    }
  }
  return tensor;
}

TensorProto parse_sparse_tensor(std::string_view message) {
  TensorProto values, indices;
  std::vector<int64_t> dims;
  for (Fields field(message); field.next();) {
    if (field.number() == 1) values = parse_tensor(field.bytes());
    if (field.number() == 2) indices = parse_tensor(field.bytes());
    if (field.number() == 3) field.append_to(dims);
  }
  values.sparse_indices = std::make_shared<TensorProto>(std::move(indices));
  values.dense_dims = std::move(dims);
  return values;
}

void parse_tensor_type(std::string_view message, ValueInfo& info) {
  for (Fields field(message); field.next();) {
    if (field.number() == 1) info.element_type = field.integer();
    if (field.number() != 2) continue;
    info.has_shape = true;
    for (Fields shape(field.bytes()); shape.next();) {
      if (shape.number() != 1) continue;
      info.dims.push_back(-1);
      info.dim_names.emplace_back();
      for (Fields dim(shape.bytes()); dim.next();) {
        if (dim.number() == 1) info.dims.back() = dim.integer();
        if (dim.number() == 2) info.dim_names.back() = dim.bytes();
      }
    }
  }
}

ValueInfo parse_value_info(std::string_view message) {
  ValueInfo info;
  for (Fields field(message); field.next();) {
    if (field.number() == 1) info.name = field.bytes();
    if (field.number() != 2) continue;
    for (Fields type(field.bytes()); type.next();)
      if (type.number() == 1) parse_tensor_type(type.bytes(), info);
  }
  return info;
}

void parse_annotation(std::string_view message, GraphProto& graph) {
  std::string_view name;
  Properties constants;
  for (Fields field(message); field.next();) {
    if (field.number() == 1) name = field.bytes();
    if (field.number() == 2) parse_property(field.bytes(), constants);
  }
  graph.annotations[name] = constants;
}

GraphProto parse_graph(std::string_view message, int depth);

Attribute parse_attribute(std::string_view message, int depth) {
  Attribute it;
  int64_t declared = 0;
  for (Fields field(message); field.next();) {
    switch (field.number()) {
      case 1: it.name = field.bytes(); break;
      case 2: case 7: field.append_to(it.floats); break;
      case 3: case 8: field.append_to(it.integers); break;
      case 4: case 9: it.texts.push_back(field.bytes()); break;
      case 5: it.tensor = std::make_shared<TensorProto>(parse_tensor(field.bytes())); break;
      case 6: it.graph = std::make_shared<GraphProto>(parse_graph(field.bytes(), depth + 1)); break;
      case 20: declared = field.integer(); break;
      case 21: it.reference = field.bytes(); break;
      case 22: it.tensor = std::make_shared<TensorProto>(parse_sparse_tensor(field.bytes())); break;
      default: break;
    }
    // Old files declare no kind. Fields 2 to 9 are in the order of the kinds.
    if (field.number() >= 2 && field.number() <= 9) it.kind = static_cast<Attribute::Kind>(field.number() - 1);
  }
  if (declared > 0) it.kind = static_cast<Attribute::Kind>(std::min<int64_t>(declared, Attribute::kOther));
  if (it.tensor) it.kind = Attribute::kTensor;
  // Some writers leave out a zero or an empty text.
  if (it.kind == Attribute::kFloat) it.floats.resize(1);
  if (it.kind == Attribute::kInteger) it.integers.resize(1);
  if (it.kind == Attribute::kText) it.texts.resize(1);
  if ((it.kind == Attribute::kTensor && !it.tensor) || (it.kind == Attribute::kGraph && !it.graph))
    it.kind = Attribute::kNone;
  return it;
}

NodeProto parse_node(std::string_view message, int depth) {
  NodeProto node;
  for (Fields field(message); field.next();) {
    switch (field.number()) {
      case 1: node.inputs.push_back(field.bytes()); break;
      case 2: node.outputs.push_back(field.bytes()); break;
      case 3: node.name = field.bytes(); break;
      case 4: node.op_type = field.bytes(); break;
      case 5: node.attributes.push_back(parse_attribute(field.bytes(), depth)); break;
      case 7: node.domain = plain_domain(field.bytes()); break;
      case 8: node.overload = field.bytes(); break;
      default: break;
    }
  }
  return node;
}

Names find_captures(const GraphProto& graph) {
  std::unordered_set<std::string_view> seen = {""};
  for (const ValueInfo& input : graph.inputs) seen.insert(input.name);
  for (const TensorProto& tensor : graph.initializers) seen.insert(tensor.name);
  for (const NodeProto& node : graph.nodes) seen.insert(node.outputs.begin(), node.outputs.end());
  Names captures;
  for (const NodeProto& node : graph.nodes)
    for (const std::string_view name : names_read(node))
      if (seen.insert(name).second) captures.push_back(name);
  for (const ValueInfo& output : graph.outputs)
    if (seen.insert(output.name).second) captures.push_back(output.name);
  std::ranges::sort(captures);
  return captures;
}

GraphProto parse_graph(std::string_view message, int depth) {
  require(depth <= kMaxNesting, "graphs are nested more than {} deep", kMaxNesting);
  GraphProto graph;
  const auto declare = [&](const ValueInfo& info) { return graph.declared[info.name] = info; };
  for (Fields field(message); field.next();) {
    switch (field.number()) {
      case 1: graph.nodes.push_back(parse_node(field.bytes(), depth)); break;
      case 2: graph.name = field.bytes(); break;
      case 5: graph.initializers.push_back(parse_tensor(field.bytes())); break;
      case 10: graph.description = field.bytes(); break;
      case 11: graph.inputs.push_back(parse_value_info(field.bytes())); break;
      case 12: graph.outputs.push_back(declare(parse_value_info(field.bytes()))); break;
      case 13: declare(parse_value_info(field.bytes())); break;
      case 14: parse_annotation(field.bytes(), graph); break;
      case 15: graph.initializers.push_back(parse_sparse_tensor(field.bytes())); break;
      default: break;
    }
  }
  if (depth > 0) graph.captures = find_captures(graph);
  return graph;
}

FunctionProto parse_function(std::string_view message) {
  FunctionProto function;
  for (Fields field(message); field.next();) {
    switch (field.number()) {
      case 1: function.name = field.bytes(); break;
      case 4: function.body.inputs.emplace_back().name = field.bytes(); break;
      case 5: function.body.outputs.emplace_back().name = field.bytes(); break;
      case 7: function.body.nodes.push_back(parse_node(field.bytes(), 0)); break;
      case 9: parse_opset(field.bytes(), function.opsets); break;
      case 10: function.domain = plain_domain(field.bytes()); break;
      case 11: function.defaults.push_back(parse_attribute(field.bytes(), 0)); break;
      case 13: function.overload = field.bytes(); break;
      default: break;
    }
  }
  return function;
}

}  // namespace

ModelProto parse_model(std::string_view bytes) {
  ModelProto model;
  try {
    for (Fields field(bytes); field.next();) {
      switch (field.number()) {
        case 2: model.producer = field.bytes(); break;
        case 4: model.domain = field.bytes(); break;
        case 5: model.version = field.integer(); break;
        case 6: model.description = field.bytes(); break;
        case 7: model.graph = parse_graph(field.bytes(), 0); break;
        case 8: parse_opset(field.bytes(), model.opsets); break;
        case 14: parse_property(field.bytes(), model.properties); break;
        case 25: model.functions.push_back(parse_function(field.bytes())); break;
        default: break;
      }
    }
  } catch (const protozero::end_of_buffer_exception&) {
    fail("the ONNX file is cut off or damaged");
  } catch (const protozero::exception&) {
    fail("the file is damaged, or is not an ONNX model");
  }
  require(!model.graph.outputs.empty(), "the file has no graph with outputs: it is cut off, or is not an ONNX model");
  require(!model.opsets.empty(), "the ONNX file names no opset: it is cut off or damaged");
  return model;
}
// clang-format on

Names names_read(const NodeProto& node) {
  Names names = node.inputs;
  for (const Attribute& attribute : node.attributes)
    if (attribute.graph) names.insert(names.end(), attribute.graph->captures.begin(), attribute.graph->captures.end());
  return names;
}

std::vector<size_t> running_order(const GraphProto& graph) {
  const size_t count = graph.nodes.size();
  std::unordered_map<std::string_view, size_t> producers;
  for (size_t i = 0; i < count; ++i)
    for (const std::string_view name : graph.nodes[i].outputs)
      require(name.empty() || producers.emplace(name, i).second, "two nodes write \"{}\"", name);

  std::vector<std::vector<size_t>> readers(count);
  std::vector<size_t> awaited(count);
  std::priority_queue<size_t, std::vector<size_t>, std::greater<>> ready;
  for (size_t i = 0; i < count; ++i) {
    for (const std::string_view name : names_read(graph.nodes[i])) {
      const auto producer = producers.find(name);
      if (producer == producers.end()) continue;
      readers[producer->second].push_back(i);
      ++awaited[i];
    }
    if (awaited[i] == 0) ready.push(i);
  }

  std::vector<size_t> order;
  while (!ready.empty()) {
    order.push_back(ready.top());
    ready.pop();
    for (const size_t reader : readers[order.back()])
      if (--awaited[reader] == 0) ready.push(reader);
  }
  for (size_t i = 0; i < count; ++i)
    require(awaited[i] == 0, "node {} ({}) depends on a cycle of nodes", i, graph.nodes[i].op_type);
  return order;
}

}  // namespace ulna::onnx
