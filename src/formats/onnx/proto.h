// The messages of onnx.proto, as far as inference needs them. Texts and tensors are views into the file.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string_view>
#include <vector>

#include "ulna/error.h"

namespace ulna::onnx {

// Graphs and functions lie at most so deep in each other.
inline constexpr int kMaxNesting = 48;

inline constexpr std::string_view kScaleKey = "SCALE_TENSOR", kZeroKey = "ZERO_POINT_TENSOR";
// ONNX has no state. With an input's name after them, these properties of a model name the output that is the input's
// next value, and the constant that is its first, unless that is zeros.
inline constexpr std::string_view kStatePrefix = "state:", kStartPrefix = "first_state:";

using Names = std::vector<std::string_view>;
using Properties = std::map<std::string_view, std::string_view>;
// Domain to version. The default domain is "".
using Opsets = std::map<std::string_view, int64_t>;

struct TensorProto {
  std::string_view name;
  int64_t element_type = 0;
  std::vector<int64_t> dims;
  // The elements are in one of these four.
  std::string_view raw;
  std::vector<std::string_view> float_runs;
  std::vector<int64_t> integers;
  Properties external;
  bool is_external = false;
  // Set if the tensor is sparse. The fields above then hold its non-zero elements.
  std::shared_ptr<const TensorProto> sparse_indices;
  std::vector<int64_t> dense_dims;
};

struct GraphProto;

struct Attribute {
  // The file's numbers. A sparse tensor is read as a tensor.
  enum Kind : uint8_t { kNone, kFloat, kInteger, kText, kTensor, kGraph, kFloats, kIntegers, kTexts, kOther };

  std::string_view name;
  // In a function: the caller's attribute that stands in for this one.
  std::string_view reference;
  Kind kind = kNone;
  // A single number or text is a list of one.
  std::vector<float> floats;
  std::vector<int64_t> integers;
  Names texts;
  std::shared_ptr<const TensorProto> tensor;
  std::shared_ptr<const GraphProto> graph;
};

struct NodeProto {
  std::string_view name, op_type, domain, overload;
  Names inputs, outputs;
  std::vector<Attribute> attributes;
};

struct ValueInfo {
  std::string_view name;
  int64_t element_type = 0;  // 0 if it is not declared as a tensor.
  bool has_shape = false;
  std::vector<int64_t> dims;  // Negative where no number is given.
  Names dim_names;
};

struct GraphProto {
  std::string_view name, description;
  std::vector<NodeProto> nodes;
  std::vector<TensorProto> initializers;
  std::vector<ValueInfo> inputs, outputs;
  std::map<std::string_view, ValueInfo> declared;  // Outputs and inner values.
  // For a value's name, the constants that quantize it, under kScaleKey and kZeroKey.
  std::map<std::string_view, Properties> annotations;
  // What it, or a graph inside it, reads from the graphs around it. Sorted.
  Names captures;
};

struct FunctionProto {
  std::string_view name, domain, overload;
  GraphProto body;
  std::vector<Attribute> defaults;
  Opsets opsets;
};

struct ModelProto {
  std::string_view producer, domain, description;
  int64_t version = 0;
  GraphProto graph;
  Opsets opsets;
  Properties properties;
  std::vector<FunctionProto> functions;
};

ModelProto parse_model(std::string_view bytes);

// A node's inputs, and what its subgraphs capture.
Names names_read(const NodeProto& node);
// The indices of the nodes, each after those that it reads, and otherwise in the file's order.
std::vector<size_t> running_order(const GraphProto& graph);

}  // namespace ulna::onnx
