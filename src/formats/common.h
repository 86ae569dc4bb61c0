// What the importers of all formats need alike.
#pragma once

#include <set>

#include "graph/emit.h"

namespace ulna {

// The file is sound, but asks for something that ulna lacks. The node at fault becomes an ops::Custom.
class Unsupported : public Error {
 public:
  using Error::Error;
};

template <class... Args>
void require_support(bool condition, std::string_view pattern, const Args&... arguments) {
  if (!condition) throw Unsupported(ulna::format(pattern, arguments...));
}

// Spreads integers of `bits` bits, the lowest first, over a byte each. Each row of the source starts on a byte.
Tensor unpack_bits(std::span<const std::byte> packed, int bits, DType dtype, int64_t rows, int64_t columns);

// For a value that a loop carries: forgets what `next` does not keep of `shape`. True if there was something.
bool loosen(Shape& shape, const Shape& next);

// The name of the next input or output. One that is empty or taken gets its position.
std::string port_name(std::string name, std::string_view side, std::set<std::string>& taken);

// The same stored numbers under another quantization, or none.
Value* reinterpret(Graph& graph, Value* x, const Encoding& encoding);
// An integer bias, with the scales of the sums that it is added to.
Value* in_product_steps(Graph& graph, Value* bias, float x_scale, const Quantization& weights);
// A constant in place of a result that is known at load.
Value* folded(Graph& graph, Value* x);
// The order that leaves every axis where it is.
Shape unmoved_axes(int rank);
// The int64 list 0, 1, ..., count - 1.
Value* iota(Graph& graph, Value* count);
// A list, laid along one axis of a tensor whose others are 1.
Value* along(Graph& graph, Value* list, int axis, int rank);
// Reverses the first steps of each sequence of a batch. `lengths` is an int64 list of how many.
Value* reverse_starts(Graph& graph, Value* x, Value* lengths, int time_axis, int batch_axis);
// From logits [batch, classes] and uniform numbers [batch, draws, classes], an int64 class for each draw.
Value* draw_classes(Graph& graph, Value* logits, Value* uniform);

}  // namespace ulna
