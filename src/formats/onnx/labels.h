#pragma once

#include <string>

#include "formats/onnx/proto.h"

namespace ulna::onnx {

// ONNX has no place for class names, so this knows the properties and notations that exporters use. Empty if none fits.
std::vector<std::string> find_labels(const Properties& properties);
// As a JSON list, for the property "labels".
std::string list_labels(const std::vector<std::string>& labels);

}  // namespace ulna::onnx
