// TensorFlow Lite (LiteRT) files.
#pragma once

#include "formats/import.h"

namespace ulna {

// What an interpreter may ask for, beyond what the file says.
struct TfliteChanges {
  // In place of the signature's.
  std::optional<int> subgraph = {};
  // In place of the declared ones, and like those without the last axis of a complex tensor.
  std::span<const Shape> input_shapes = {};
  // In place of the file's.
  std::span<const std::span<const std::byte>> buffers = {};
  // Makes any fault in an operator an ops::Custom.
  bool is_lenient = false;
};

bool looks_like_tflite(std::span<const std::byte> bytes);
Imported import_tflite(const ImportRequest& request, const TfliteChanges& changes = {});
std::vector<SupportedOperator> tflite_operators();

}  // namespace ulna
