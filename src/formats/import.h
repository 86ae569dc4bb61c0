// Model files to graphs. Importers only translate.
#pragma once

#include <filesystem>
#include <map>
#include <span>

#include "graph/graph.h"

namespace ulna {

struct ImportRequest {
  // Outlives the load. Weights are views into it.
  std::span<const std::byte> bytes;
  // Where external data lies. Empty for a model given as bytes.
  std::filesystem::path folder = {};
  // A TFLite signature's name. Empty for the first.
  std::string signature = {};
  int64_t max_nodes = INT64_MAX;
};

// For every importer, before it translates a node beyond the limit.
inline void require_node_count(int64_t count, int64_t max_nodes) {
  require(count <= max_nodes, "the model has more nodes than the limit of {}, which max_nodes sets", max_nodes);
}

// An operator that can't be translated becomes an ops::Custom, so that all of them can be named at once.
struct Imported {
  Graph graph;
  std::map<std::string, std::string> metadata = {};
  std::vector<std::string> labels = {};
  // Other files that weights are views into.
  std::vector<std::shared_ptr<const void>> storage = {};
  // Where those lie, from the model's folder.
  std::vector<std::string> external_files = {};
  // What the file says of its inputs and outputs, by name. Nothing relies on it, but a conversion passes it on.
  struct Declared {
    Shape shape;
    std::vector<std::string> dim_names;
  };
  std::map<std::string, Declared> declared = {};
};

// Tells the format from the bytes.
Imported import_model(const ImportRequest& request);

struct SupportedOperator {
  std::string format;  // "tflite", "onnx" or "armnn"
  std::string domain;  // Empty for the format's standard set.
  std::string name;
  std::string limits;  // In sentences; empty if there are none.
};

// What the importers translate.
std::vector<SupportedOperator> supported_operators();

}  // namespace ulna
