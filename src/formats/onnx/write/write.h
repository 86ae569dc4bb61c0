// Graphs to ONNX files, in steps. After put_channels_first, the optimizer can cancel transposes.
#pragma once

#include "formats/import.h"

namespace ulna::onnx {

// Stores as uint8 the int8 weights whose products an engine may saturate. Their real numbers stay.
void make_weights_unsigned(Graph& graph);
// Turns the nodes that ONNX has channels-first into ONNX's own, between transposes.
void put_channels_first(Graph& graph);
// Turns all others into ONNX's own. The Error names the nodes that ONNX can't express.
void standardize(Graph& graph);

// The inputs and outputs as users see them. Standardizing forgets some of their types.
struct Interface {
  explicit Interface(const Graph& graph);

  struct Port {
    std::string name;
    Type type;
    std::vector<std::string> dim_names = {};
  };
  std::vector<Port> inputs, outputs;
};

struct SaveRequest {
  std::filesystem::path path;
  // Large constants go to a second file if this is set, or if the model is too large without. That file is named like
  // the first, with ".data" added.
  bool external_data = false;
  // The file that the model came from, if any. Neither it nor its external data is replaced.
  std::filesystem::path source = {};
};

void save(const Imported& model, Interface interface, const SaveRequest& request);

}  // namespace ulna::onnx
