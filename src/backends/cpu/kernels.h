// The fast kernels. Each builder gives the step for a node, or nothing if it has no kernel for that case.
#pragma once

#include <optional>
#include <span>

#include "backends/cpu/bands.h"
#include "backends/cpu/isa.h"
#include "backends/cpu/weight_memory.h"

namespace ulna::cpu {

using Nodes = std::span<const Node* const>;

struct Request {
  const Isa& isa;
  Precision precision;
  WeightMemory& memory;
  const Node& node;
  // Elementwise nodes to run on the result, in place. Empty unless the kernel's row in the table asks for them.
  Nodes epilogue;
  // An Epilogue notes here which of the step's inputs are its own: [first, last).
  mutable std::pair<size_t, size_t> epilogue_slots = {};
  // A convolution that can run in bands leaves this here.
  mutable LineKernel line_kernel = {};

  // A step for all these nodes, with no inputs or kernel yet.
  Step step() const;
  // The same, with the node's own inputs.
  Step step(std::string name, decltype(Kernel::prepare) prepare) const;
};

std::optional<Step> accumulate(const Request& request);
std::optional<Step> arg_reduce(const Request& request);
std::optional<Step> attention(const Request& request);
std::optional<Step> batched_matmul(const Request& request);
std::optional<Step> byte_matmul(const Request& request);
std::optional<Step> cast(const Request& request);
std::optional<Step> convolution(const Request& request);
std::optional<Step> depthwise(const Request& request);
std::optional<Step> depthwise_by_dots(const Request& request);
std::optional<Step> detection(const Request& request);
std::optional<Step> dynamic_quantize(const Request& request);
std::optional<Step> elementwise(const Request& request);
std::optional<Step> fourier(const Request& request);
std::optional<Step> fully_connected(const Request& request);
std::optional<Step> gather(const Request& request);
std::optional<Step> grid_sample(const Request& request);
std::optional<Step> integer_arithmetic(const Request& request);
std::optional<Step> local_normalize(const Request& request);
std::optional<Step> normalize(const Request& request);
std::optional<Step> pool(const Request& request);
std::optional<Step> recurrent(const Request& request);
std::optional<Step> reduce(const Request& request);
std::optional<Step> resize(const Request& request);
std::optional<Step> roi_align(const Request& request);
std::optional<Step> scatter(const Request& request);
std::optional<Step> select_stored(const Request& request);
std::optional<Step> small_weight_matmul(const Request& request);
std::optional<Step> softmax(const Request& request);
std::optional<Step> strided_copies(const Request& request);
std::optional<Step> suppress_boxes(const Request& request);
std::optional<Step> top_k(const Request& request);
std::optional<Step> transposed_convolution(const Request& request);
std::optional<Step> whole_image_pool(const Request& request);

}  // namespace ulna::cpu
