// Operators that move elements, or read or change a shape.
#include "ulna/ops/movement.h"

#include <cmath>

#include "formats/onnx/write/step.h"
#include "ulna/ops/check.h"
#include "ulna/ops/indexing.h"
#include "ulna/ops/shapes.h"

namespace ulna::onnx {
namespace {

bool may_hold(Expr list, int64_t number) {
  return !list.is_known() || std::ranges::count(list.known().integers(), number) > 0;
}

bool is_empty(Expr list) { return list && list.is_ranked() && list.type().shape.count() == 0; }

// Integers go through unchanged, so these need no Q and DQ to be right. But with them, an engine sees the scales on
// both sides, and can run the neighbours on integers. They are left out where they would lose something.
Exprs moved_as(const Step& step, const std::string& kind, const Exprs& inputs, const Settings& attributes = {}) {
  const Type& type = step.result();
  const bool round_trips = type.is_quantized_per_tensor() && size_of(type.dtype) <= 2 && std::isnormal(type.scale());
  if (round_trips || !moves_stored_elements(step.node)) return step.as(kind, inputs, attributes);
  Standard op{kind, attributes};
  for (const Value* output : step.node.outputs) op.results.push_back(output->type);
  return emit_stored(op, inputs);
}

Exprs transpose(const Step& step) {
  const Shape& order = step.op<ops::Transpose>().order;
  return moved_as(step, "Transpose", {step[0]}, order.rank() > 0 ? Settings{{"perm", order}} : Settings{});
}

Exprs slice(const Step& step) {
  if (is_empty(step[1])) return {step[0]};
  return moved_as(step, "Slice", {step[0], step.list(1), step.list(2), step.list(3), step.list(4)});
}

Exprs split(const Step& step) {
  const int axis = step.op<ops::Split>().axis;
  const int64_t parts = std::ssize(step.node.outputs);
  const Expr x = step[0];
  if (parts == 1) return {x};
  Expr sizes = step.list(1);
  if (!sizes) {  // Engines differ over num_outputs where the last part is shorter.
    const Expr size = (x.dim(axis) + (parts - 1)) / parts;
    sizes = x.list({size.expand({parts - 1}), x.dim(axis) - size * (parts - 1)});
  } else if (may_hold(sizes, -1)) {
    sizes = (sizes < 0).select(x.dim(axis) - sizes.reduce(ReduceFn::sum, {}) - 1, sizes);
  }
  return moved_as(step, "Split", {x, sizes}, {{"axis", axis}});
}

// The beginnings and the ends of all axes, as two rows.
Expr pads_of(const Step& step) {
  const Expr pads = step.list(1).reshape({2, -1});
  if (!step[3]) return pads;
  const Expr zeros = pads.number(0, DType::i64).expand({2, step[0].dims().dims()});
  return zeros.apply(ops::ScatterElements{1}, {step.list(3).expand({pads.dims()}), pads});
}

Expr pad_symmetrically(Expr x, Expr pads) {
  const std::vector<int64_t> known = pads.is_known() ? pads.known().integers() : std::vector<int64_t>();
  for (int axis = 0, rank = x.rank(); axis < rank; ++axis) {
    if (!known.empty() && known[axis] == 0 && known[rank + axis] == 0) continue;
    const Expr both = pads.gather(1, axis), before = both.slice(0, 0, 1), after = both.slice(0, 1, 2);
    const Expr first = max(-before, 0), kept = x.dim(axis) - first - max(-after, 0);
    const Expr phase = ((x.dim(axis) + before + after).iota() - max(before, 0)).apply(BinaryFn::floor_mod, kept * 2);
    x = x.gather(axis, first + min(phase, kept * 2 - 1 - phase));
  }
  return x;
}

Exprs pad(const Step& step) {
  const auto& op = step.op<ops::Pad>();
  if (op.mode == ops::PadMode::symmetric) return {pad_symmetrically(step[0], pads_of(step))};
  const Expr pads = step[3] ? pads_of(step).reshape({-1}) : step.list(1);
  return step.as("Pad", {step[0], pads, step.scalar(2, step.real_dtype())}, {{"mode", op.describe()}});
}

// A block and a spatial axis side by side, with the other axes merged so that the rank stays low.
Exprs space_to_batch(const Step& step) {
  const Expr x = step[0], blocks = step.list(1);
  const int64_t count = blocks.size(0);
  const Expr coarse = x.dims(1, 1 + count) / blocks, rest = x.dims(1 + count, kEnd);
  const Expr apart = x.reshape({x.dim(0), stack({coarse, blocks}, 1).reshape({-1}), rest.product()});
  Shape order;
  for (int64_t i = 0; i < count; ++i) order.push_back(2 + 2 * i);
  order.push_back(0);
  for (int64_t i = 0; i <= count; ++i) order.push_back(1 + 2 * i);
  return {apart.with_rank(order.rank()).transpose(order).reshape({x.dim(0) * blocks.product(), coarse, rest})};
}

Exprs batch_to_space(const Step& step) {
  const Expr x = step[0], blocks = step.list(1);
  const int64_t count = blocks.size(0);
  const Expr batch = x.dim(0) / blocks.product(), coarse = x.dims(1, 1 + count), rest = x.dims(1 + count, kEnd);
  Shape order = {count};
  for (int64_t i = 0; i < count; ++i) {
    order.push_back(count + 1 + i);
    order.push_back(i);
  }
  order.push_back(2 * count + 1);
  return {x.reshape({blocks, batch, coarse, rest.product()}).transpose(order).reshape({batch, coarse * blocks, rest})};
}

Exprs gather(const Step& step) {
  const auto& op = step.op<ops::Gather>();
  const Expr x = step[0], indices = step[1].dtype() == DType::i32 ? step[1] : step.indices(1);
  const int shared = op.batch_dims < 0 ? op.batch_dims + indices.rank() : op.batch_dims;
  if (shared == 0) return moved_as(step, "Gather", {x, indices}, {{"axis", op.axis}});

  const int axis = x.type().shape.axis(op.axis);
  Expr y = x.move_axis(axis, shared).apply(ops::GatherNd{shared}, {indices.unsqueeze({-1})});
  for (int between = 0; between < axis - shared; ++between) y = y.move_axis(indices.rank() + between, shared + between);
  return {y};
}

Settings reduction(ops::Combine combine) {
  constexpr const char* kNames[] = {"none", "add", "mul", "max", "min"};
  return {{"reduction", kNames[static_cast<size_t>(combine)]}};
}

Exprs scatter_elements(const Step& step) {
  const auto& op = step.op<ops::ScatterElements>();
  Settings attributes = reduction(op.combine);
  attributes["axis"] = op.axis;
  return step.as("ScatterElements", {step[0], step.indices(1), step[2]}, attributes);
}

Exprs non_zero(const Step& step) {
  const Expr is_set = step[0].cast(DType::boolean);
  const bool is_scalar = is_set.type().shape == Shape{};
  const Standard op{"NonZero", {}, {{DType::i64, {is_scalar ? 1 : step.result().shape[1], kUnknown}}}};
  const Expr places = emit(op, {is_scalar ? is_set.reshape({1}) : is_set})[0].transpose({1, 0});
  return {is_scalar ? places.slice(1, 0, 0) : places};
}

Exprs range(const Step& step) {
  const DType dtype = step.real_dtype() == DType::f16 ? DType::f32 : step.real_dtype();
  return emit({"Range", {}, {{dtype, step.result().shape}}},
              {step.scalar(0, dtype), step.scalar(1, dtype), step.scalar(2, dtype)});
}

Exprs reshape(const Step& step) {
  const Shape& result = step.result().shape;
  const Expr shape = result.is_static() && !step[1].is_known() ? step[0].list_of(result) : step.list(1);
  const bool zero_copies = step.op<ops::Reshape>().zero_copies && step[1].is_known() == shape.is_known();
  return moved_as(step, "Reshape", {step[0], shape},
                  !zero_copies && may_hold(shape, 0) ? Settings{{"allowzero", 1}} : Settings{});
}

Exprs with_axes(const Step& step, const std::string& kind) {
  return is_empty(step[1]) ? Exprs{step[0]} : moved_as(step, kind, {step[0], step.list(1)});
}

// ONNX has no assertion, but an index out of range fails too. The shape makes x wait for it.
Exprs check(const Step& step) {
  const Expr x = step[0], condition = step.scalar(1, DType::boolean);
  const Expr has_failed = step.op<ops::Check>().expected ? condition.apply(UnaryFn::invert) : condition;
  const Expr zero = x.list({0}).gather(0, has_failed.cast(DType::i64));
  return moved_as(step, "Reshape", {x, x.dims() + zero}, {{"allowzero", 1}});
}

constexpr Translator kRows[] = {
    {"BatchToSpace", batch_to_space},
    {"Check", check},
    {"Concat",
     [](const Step& step) { return moved_as(step, "Concat", step.inputs(), {{"axis", step.op<ops::Concat>().axis}}); }},
    {"Expand", [](const Step& step) { return moved_as(step, "Expand", {step[0], step.list(1)}); }},
    {"Flatten",
     [](const Step& step) { return moved_as(step, "Flatten", {step[0]}, {{"axis", step.op<ops::Flatten>().axis}}); }},
    {"Gather", gather},
    {"GatherElements",
     [](const Step& step) {
       const int axis = step.op<ops::GatherElements>().axis;
       return moved_as(step, "GatherElements", {step[0], step.indices(1)}, {{"axis", axis}});
     }},
    {"GatherNd",
     [](const Step& step) {
       const int shared = step.op<ops::GatherNd>().batch_dims;
       return moved_as(step, "GatherND", {step[0], step.indices(1)}, {{"batch_dims", shared}});
     }},
    {"NonZero", non_zero},
    {"Pad", pad, Takes::wide_integers},
    {"Range", range, Takes::wide_integers},
    {"Reshape", reshape},
    {"ScatterElements", scatter_elements, Takes::wide_integers},
    {"ScatterNd",
     [](const Step& step) {
       return step.as("ScatterND", {step[0], step.indices(1), step[2]}, reduction(step.op<ops::ScatterNd>().combine));
     },
     Takes::wide_integers},
    {"ShapeOf", [](const Step& step) { return emit_stored({"Shape", {}, {step.result()}}, {step[0]}); },
     Takes::anything},
    {"Slice", slice},
    {"SpaceToBatch", space_to_batch},
    {"Split", split},
    {"Squeeze", [](const Step& step) { return with_axes(step, "Squeeze"); }},
    {"Tile", [](const Step& step) { return moved_as(step, "Tile", {step[0], step.list(1)}); }},
    {"Transpose", transpose},
    {"Unsqueeze", [](const Step& step) { return with_axes(step, "Unsqueeze"); }},
};

}  // namespace

Translators movement_translators() { return kRows; }

}  // namespace ulna::onnx
