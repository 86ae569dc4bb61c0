// Writing a model as standard ONNX.
#pragma once

#include <filesystem>
#include <string>

namespace ulna {

struct ConvertOptions {
  // Which of a TFLite file's signatures to convert. Empty for the first.
  std::string signature = {};
  // Leaves int8 weights so. ONNX Runtime is faster on them than on uint8, but can be far off on x86-64 without VNNI.
  bool int8_weights = false;
  // Puts the weights into a second file, named like the first with ".data" added. Models over 2 GB always do.
  bool external_data = false;
};

// Reads any file that Model::load does. The target's name ends in ".onnx", and it is written whole or not at all.
void convert(const std::filesystem::path& source, const std::filesystem::path& target,
             const ConvertOptions& options = {});

}  // namespace ulna
