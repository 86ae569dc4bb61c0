// A node of standard ONNX as an operator of ulna's graph, so that a translation can mix both.
#pragma once

#include <map>
#include <variant>

#include "formats/onnx/expr.h"

namespace ulna::onnx {

using Setting = std::variant<int64_t, float, std::string, Shape, std::vector<std::string>>;
using Settings = std::map<std::string, Setting>;

struct Standard {
  static constexpr Traits kTraits{.name = "Standard", .required = 0, .reads_stored = true};
  // An Identity only gives a value another type, and is left out of the file.
  std::string kind;
  Settings attributes = {};
  std::vector<Type> results = {};

  void infer(Inputs, Types out) const { std::ranges::copy(results, out.begin()); }
  bool operator==(const Standard&) const = default;
};

// Adds the node, with quantized tensors as their integers.
Exprs emit_stored(const Standard& op, const Exprs& inputs);
// Adds the node, after a DequantizeLinear for each quantized input and before a QuantizeLinear for each such result.
Exprs emit(Standard op, Exprs inputs);
// For one result of the first input's real dtype and shape.
Expr emit_alike(const std::string& kind, const Exprs& inputs, const Settings& attributes = {});

// The same stored elements in another encoding.
Expr retyped(Expr x, const Encoding& encoding);
// Both add nothing where x is as wanted already.
Expr dequantized(Expr x);
Expr encoded(Expr x, const Encoding& encoding);
// The quantized value that x is the float32 form of, or else x. Elements should be moved in that form: from opset 21
// on, ONNX Runtime fails where it moves int8 quantization across a reshape or transpose by itself.
Expr before_dequantizing(Expr x);

}  // namespace ulna::onnx
