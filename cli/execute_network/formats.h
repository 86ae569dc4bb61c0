// What Arm NN's ExecuteNetwork prints and writes, which scripts read.
#pragma once

#include "report.h"

namespace ulna::cli {

enum class Place : uint8_t { console, file };

// The stored numbers, each with a space after it.
std::string spell(const Tensor& tensor, Place place);
std::string network_info(const std::vector<TensorInfo>& inputs, const std::vector<TensorInfo>& outputs);
// The root mean square of the differences between the bytes.
double byte_error(const Tensor& a, const Tensor& b);
// Between their real numbers. NaN if only one has a NaN somewhere.
double largest_difference(const Tensor& a, const Tensor& b);

// One line of JSON.
std::string describe_layer_output(const Observation& seen);
// Unique in the model, and safe whatever the layer is called.
std::string file_name_for(const Observation& seen);

// Each run's kernels.
using Runs = std::vector<std::vector<Timing>>;
// As JSON under "ArmNN". Without runs it has no measurements.
void print_profile(const Model& model, bool with_details, double load_seconds, const Runs& runs);

}  // namespace ulna::cli
