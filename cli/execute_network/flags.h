// The flags of Arm NN's ExecuteNetwork, and the options that they stand for.
#pragma once

#include "command.h"

namespace ulna::cli {

struct Flags {
  std::string model_path;
  std::vector<std::string> backends;
  // Each of these is a list between commas, but the shapes are between colons.
  std::string input_files, input_names, input_shapes;
  std::string output_files, output_names;
  std::string compared_files;
  std::vector<std::string> compared_backends;
  std::string executor = "parser";
  std::string plugin_folder;
  int iterations = 1;
  int threads = 0;
  int concurrent_runs = 0;
  int subgraph = 0;
  int tuning_level = 0;
  double threshold_ms = 0;
  bool is_quiet = false;
  bool uses_fast_math = false;
  bool uses_float16 = false;
  bool quantizes = false;
  bool dequantizes = false;
  bool profiles = false;
  bool shows_details = false;
  bool shows_only_details = false;
  bool prints_layers = false;
  bool writes_layers = false;
  bool writes_dot = false;
  bool serializes = false;
  bool compares_with_tflite = false;

  Parameters parameters();
  // Refuses what can't be done, and names what is done otherwise than in Arm NN. It loads the plug-ins too.
  Options options() const;
  // Those of the second model, if there is one to compare with.
  std::optional<Options> compared_options(const Options& first) const;
};

}  // namespace ulna::cli
