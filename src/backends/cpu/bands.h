// Runs a row of convolutions band by band, so that the large tensors between them never leave the cache.
#pragma once

#include <map>

#include "ulna/backend/backend.h"

namespace ulna::cpu {

// A kernel on images that makes any few lines of its result, on one thread. Lines count through the whole batch, and
// one call stays within an image. It touches only the lines of input 0 that it needs.
struct LineLaunch {
  std::function<void(const Call&, int64_t first, int64_t last)> run;
  size_t shared_scratch, worker_scratch;
  int64_t products;
};
using LineKernel = std::function<LineLaunch(Inputs in, const Tensor& out, int64_t most_lines)>;

// `line_kernels` has those of the convolutions that have one, by their steps' first nodes.
std::vector<Step> join_into_bands(std::vector<Step> steps, const std::map<const Node*, LineKernel>& line_kernels,
                                  int64_t cache_bytes);

}  // namespace ulna::cpu
