#include "machine_limits.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "stopwatch.h"
#include "ulna/builder.h"
#include "ulna/ops/products.h"

namespace ulna::cli {
namespace {

constexpr double kProductSeconds = 0.05;
constexpr double kCopySeconds = 0.005;
constexpr int kFewestTries = 3;
// The operands fit a core's second-level cache, and the sizes suit every register tile.
constexpr int64_t kRowsPerThread = 240, kColumns = 192, kDepthBytes = 2048;
// The clock can't time a smaller copy, and a larger one is no slower.
constexpr size_t kSmallestCopy = size_t{1} << 15, kLargestCopy = size_t{1} << 27;

template <class Work>
double best_seconds(double budget, const Work& work) {
  double best = INFINITY;
  const double start = now();
  for (int tries = 0; tries < kFewestTries || now() - start < budget; ++tries) best = std::min(best, seconds_of(work));
  return best;
}

// Multiply-adds a second.
double product_rate(DType dtype, int threads, Precision precision) {
  const Encoding encoding = dtype == DType::f32 ? Encoding{dtype} : Encoding::quantized(dtype, 1, 0);
  const int64_t rows = kRowsPerThread * threads;
  const int64_t depth = kDepthBytes / static_cast<int64_t>(size_of(dtype));
  const auto filled = [&](const Shape& shape) {
    const Tensor tensor = Tensor::uninitialized({encoding, shape});
    std::memset(tensor.bytes(), 0x3f, tensor.byte_size());  // An ordinary number in both types.
    return tensor;
  };
  const std::vector<Tensor> inputs = {filled({rows, depth})};
  Builder builder;
  const Operand x = builder.input("x", inputs[0].type());
  builder.output("y", builder.add(ops::MatMul{}, {x, filled({depth, kColumns})}, {.encodings = {encoding}}));
  Session session = builder.build({.threads = threads, .precision = precision}).session();
  return static_cast<double>(rows * depth * kColumns) / best_seconds(kProductSeconds, [&] { session(inputs); });
}

// Bytes read and written a second, on one thread or on all, whichever is faster.
double copy_rate(size_t bytes, int threads) {
  const std::vector<char> from(bytes / 2, 1);
  std::vector<char> to(from.size());
  const auto seconds_on = [&](int count) {
    const size_t part = from.size() / count;
    const auto copy = [&](int64_t chunk, int /*worker*/) { std::memcpy(&to[chunk * part], &from[chunk * part], part); };
    return best_seconds(kCopySeconds, [&] { Workers(count).for_each(count, copy); });
  };
  return static_cast<double>(bytes) / std::min(seconds_on(1), threads > 1 ? seconds_on(threads) : INFINITY);
}

bool multiplies_bytes(const Node* node) {
  const auto has_bytes = [&](size_t slot) { return size_of(node->input(slot)->type.dtype) == 1; };
  const bool is_product = node->op.is<ops::Conv>() || node->op.is<ops::ConvTranspose>() || node->op.is<ops::MatMul>();
  return is_product && has_bytes(0) && has_bytes(1);
}

}  // namespace

Limit Limits::of(const Timing& step) {
  if (step.backend != "cpu" && step.backend != "reference") return {};
  Limit limit;
  if (step.bytes > 0) {
    const size_t size = std::clamp(std::bit_floor(static_cast<size_t>(step.bytes)), kSmallestCopy, kLargestCopy);
    double& rate = copy_rates_[size];
    if (rate == 0) rate = copy_rate(size, threads_);
    limit = {"memory", rate, static_cast<double>(step.bytes) / rate};
  }
  if (step.products > 0) {
    const DType dtype = std::ranges::any_of(step.nodes, multiplies_bytes) ? DType::i8 : DType::f32;
    double& rate = product_rates_[dtype];
    if (rate == 0) rate = product_rate(dtype, threads_, precision_);
    const double seconds = static_cast<double>(step.products) / rate;
    if (seconds > limit.seconds) limit = {dtype == DType::i8 ? "int8" : "float", 2 * rate, seconds};
  }
  return limit;
}

}  // namespace ulna::cli
