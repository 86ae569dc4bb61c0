#include "formats/common.h"

#include "ulna/ops/indexing.h"
#include "ulna/ops/movement.h"
#include "ulna/ops/reduce.h"

namespace ulna {

using ops::BinaryFn;
using ops::UnaryFn;

Tensor unpack_bits(std::span<const std::byte> packed, int bits, DType dtype, int64_t rows, int64_t columns) {
  require(rows > 0 && columns >= 0 && std::ssize(packed) % rows == 0 &&
              std::ssize(packed) / rows * 8 >= times(columns, bits),
          "{} bytes do not hold {} by {} numbers of {} bits", packed.size(), rows, columns, bits);
  Tensor result = Tensor::uninitialized({dtype, {rows, columns}});
  const int mask = (1 << bits) - 1;
  const int sign = dtype == DType::i8 ? 1 << (bits - 1) : 0;
  std::byte* to = result.bytes();
  for (int64_t row = 0; row < rows && columns > 0; ++row) {
    const std::byte* from = packed.data() + row * (std::ssize(packed) / rows);
    for (int64_t bit = 0; bit < columns * bits; bit += bits)
      *to++ = static_cast<std::byte>(((std::to_integer<int>(from[bit >> 3]) >> (bit & 7) & mask) ^ sign) - sign);
  }
  return result;
}

bool loosen(Shape& shape, const Shape& next) {
  if (!shape.is_ranked()) return false;
  const Shape before = shape;
  if (!next.is_ranked() || next.rank() != shape.rank())
    shape = Shape::unranked();
  else
    for (int axis = 0; axis < shape.rank(); ++axis)
      if (is_known(shape[axis]) && shape[axis] != next[axis]) shape[axis] = kUnknown;
  return shape != before;
}

Value* reinterpret(Graph& graph, Value* x, const Encoding& encoding) {
  if (x->type.encoding() == encoding) return x;
  require(size_of(x->type.dtype) == size_of(encoding.dtype), "{} can't be read as {}", x->type, encoding.dtype);
  if (x->is_constant()) return graph.constant(x->known.as({encoding, x->shape()}), x->name);

  return graph.add(ops::Reinterpret{encoding.dtype}, {x}, encoding);
}

Value* in_product_steps(Graph& graph, Value* bias, float x_scale, const Quantization& weights) {
  Quantization quantization{weights.scales, std::vector<int32_t>(weights.scales.size())};
  for (float& scale : quantization.scales) scale *= x_scale;
  return reinterpret(graph, bias, Encoding::quantized(bias->type.dtype, std::move(quantization)));
}

Value* folded(Graph& graph, Value* x) {
  return x->known.has_data() && !x->is_constant() ? graph.constant(x->known) : x;
}

std::string port_name(std::string name, std::string_view side, std::set<std::string>& taken) {
  if (name.empty()) name = format("{}_{}", side, taken.size());
  while (!taken.insert(name).second) name += format("_{}", taken.size());
  return name;
}

Shape unmoved_axes(int rank) {
  Shape order;
  for (int axis = 0; axis < rank; ++axis) order.push_back(axis);
  return order;
}

Value* iota(Graph& graph, Value* count) {
  Value* limit = reshape(graph, cast(graph, count, DType::i64), {});
  return graph.add(ops::Range{}, {scalar(graph, 0, DType::i64), limit, scalar(graph, 1, DType::i64)});
}

Value* along(Graph& graph, Value* list, int axis, int rank) {
  const Shape others = unmoved_axes(rank);
  const int place = others.axis(axis);
  return unsqueeze(graph, list, others.splice(place, place + 1, {}));
}

Value* reverse_starts(Graph& graph, Value* x, Value* lengths, int time_axis, int batch_axis) {
  require(time_axis != batch_axis, "time and batch are both axis {}", time_axis);
  Value* steps = along(graph, iota(graph, dimension(graph, x, time_axis)), time_axis, x->rank());
  Value* ends = along(graph, lengths, batch_axis, x->rank());
  Value* mirrored = binary(graph, BinaryFn::sub, binary(graph, BinaryFn::sub, ends, 1), steps);
  Value* from = graph.add(ops::Select{}, {binary(graph, BinaryFn::less, steps, ends), mirrored, steps});
  return moved(graph, ops::GatherElements{time_axis}, {x, graph.add(ops::Expand{}, {from, shape_of(graph, x)})});
}

// With Gumbel noise added, each class is the largest as often as it should be.
Value* draw_classes(Graph& graph, Value* logits, Value* uniform) {
  Value* noise = unary(graph, UnaryFn::log, unary(graph, UnaryFn::neg, unary(graph, UnaryFn::log, uniform)));
  return graph.add(ops::ArgReduce{.axis = 2}, {binary(graph, BinaryFn::sub, unsqueeze(graph, logits, {1}), noise)});
}

}  // namespace ulna
