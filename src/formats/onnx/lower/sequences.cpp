// Sequences and optionals. No node of the graph holds one: a sequence is a list of values or, once its length
// or a position in it is found at run time, joined into two values: its items' elements, and their shapes.
#include "formats/onnx/lower/shared.h"
#include "formats/onnx/scope.h"
#include "ulna/ops/indexing.h"

namespace ulna::onnx {
namespace {

// Each edit copies a sequence, so long ones would take quadratic time and memory.
constexpr int64_t kMaxLength = 4096;

Results as_sequence(const Call& call, Exprs items, DType dtype = DType::f32) {
  require_support(std::ssize(items) <= kMaxLength, "a sequence of more than {} tensors is not supported", kMaxLength);
  call.scope().translation().node_count += std::ssize(items) / 16;
  return Bindings{Binding::of_sequence(std::move(items), dtype)};
}

// `last` is the largest position allowed, and the default.
Exprs::iterator position(Exprs& items, Expr given, int64_t last) {
  const int64_t count = std::ssize(items), index = given ? given.known().item<int64_t>() : last;
  require(index >= -count && index <= last, "position {} is outside a sequence of {}", index, count);
  return items.begin() + (index < 0 ? index + count : index);
}

// Whether the first input is a list of values, and the position in it is known too.
bool is_listed(const Call& call, Expr place = {}) { return call.binding(0).sequence && (!place || place.is_known()); }

Binding joined_input(const Call& call) {
  require(call.binding(0).is_sequence(), "input 0 is not a sequence");
  return joined(call.graph(), call.binding(0));
}

Expr flat(Expr x) { return x.reshape({x.dims().product()}); }

Expr running_sums(Expr list) { return list.apply(ops::Accumulate{}, {list.number(0, DType::i64)}); }

// Items [first, last) of a joined sequence, whose elements are [start, end). Each is a list of one.
struct Stretch {
  Expr first, last, start, end;

  // Of `count` items from a position, which may count from the end.
  Stretch(const Binding& items, Expr given, int count) {
    const Expr length = items.shapes.dim(0), place = given.cast(DType::i64).reshape({1});
    const Expr index = (place < 0).select(place + length, place);
    first = index.reshape({})
                .checked((index >= 0) & (index + count <= length), "the position is outside the sequence")
                .reshape({1});
    last = first + count;
    const Expr starts = length.list({0, running_sums(items.shapes.reduce(ReduceFn::product, length.list({1})))});
    start = starts.gather(0, first);
    end = starts.gather(0, last);
  }
};

// The dimensions before an axis, and after it.
Expr dims_before(Expr dims, int axis) { return dims.slice(0, 0, axis); }
Expr dims_after(Expr dims, int axis) { return dims.slice(0, axis == -1 ? kEnd : axis + 1, kEnd); }

// Items [outer, lengths[i], inner] make up a whole [outer, total, inner]. For each of the whole's rows of `inner`
// elements, which row it is among the joined items.
Expr joined_rows(Expr outer, Expr lengths, Expr total) {
  const Expr ends = running_sums(lengths);
  const Expr marks = total.number(0, DType::i64)
                         .expand({total + 1})
                         .apply(ops::ScatterElements{0, ops::Combine::add}, {ends, ends * 0 + 1});
  const Expr owners = running_sums(marks).slice(0, 0, total), starts = (ends - lengths).gather(0, owners);
  return flat(starts * (outer - 1) + total.iota() + outer.iota().unsqueeze({1}) * lengths.gather(0, owners));
}

Results length(const Call& call) {
  if (is_listed(call)) return call.constant(Tensor::scalar<int64_t>(std::ssize(sequence(call, 0))));
  return joined_input(call).shapes.dim(0).reshape({});
}

Results at(const Call& call) {
  if (is_listed(call, call[1])) {
    Exprs items = sequence(call, 0);
    return *position(items, call[1], std::ssize(items) - 1);
  }
  const Binding items = joined_input(call);
  const Stretch item(items, call[1], 1);
  return items.tensor.slice(0, item.start, item.end).reshape({items.shapes.gather(0, item.first).squeeze({0})});
}

Results insert(const Call& call) {
  const Expr x = call[1], place = call.optional(2);
  if (is_listed(call, place)) {
    Exprs items = sequence(call, 0);
    items.insert(position(items, place, std::ssize(items)), x);
    return as_sequence(call, items);
  }
  const Binding items = joined_input(call);
  const Expr shape = x.dims().unsqueeze({0});
  const Expr elements = items.tensor, shapes = items.shapes.reshape({items.shapes.dim(0), shape.dim(1)});
  if (!place) return Bindings{Binding::of_joined(concat({elements, flat(x)}, 0), concat({shapes, shape}, 0))};
  const Stretch gap(items, place, 0);
  return Bindings{
      Binding::of_joined(concat({elements.slice(0, 0, gap.start), flat(x), elements.slice(0, gap.end, kEnd)}, 0),
                         concat({shapes.slice(0, 0, gap.first), shape, shapes.slice(0, gap.last, kEnd)}, 0))};
}

Results erase(const Call& call) {
  const Expr place = call.optional(1);
  if (is_listed(call, place)) {
    Exprs items = sequence(call, 0);
    require(!items.empty(), "the sequence is empty");
    const DType dtype = items[0].dtype();
    items.erase(position(items, place, std::ssize(items) - 1));
    return as_sequence(call, items, dtype);
  }
  const Binding items = joined_input(call);
  const Stretch item(items, place ? place : items.shapes.list({-1}), 1);
  const auto without = [](Expr x, Expr from, Expr to) {
    return concat({x.slice(0, 0, from), x.slice(0, to, kEnd)}, 0);
  };
  return Bindings{
      Binding::of_joined(without(items.tensor, item.start, item.end), without(items.shapes, item.first, item.last))};
}

Binding split_and_join(Expr x, int axis, Expr given, bool keeps_axis) {
  const Expr total = x.dim(axis), before = dims_before(x.dims(), axis), after = dims_after(x.dims(), axis);
  const Expr is_sound = equal(given.reduce(ReduceFn::sum, {}), total) & (given >= 0).reduce(ReduceFn::min, {});
  const Expr lengths = given.checked(is_sound, "the parts do not add up to the axis");
  Expr elements = x;
  if (axis != 0) {
    const Expr rows = x.reshape({before.product() * total, after.product()});
    elements = rows.apply(ops::ScatterNd{}, {joined_rows(before.product(), lengths, total).unsqueeze({1}), rows});
  }
  const auto for_each_item = [&](Expr dims) { return dims.expand({lengths.dim(0), dims.dim(0)}); };
  Exprs columns = {for_each_item(before), for_each_item(after)};
  if (keeps_axis) columns.insert(columns.begin() + 1, lengths.unsqueeze({1}));
  return Binding::of_joined(flat(elements), concat(columns, 1));
}

Results split_to_sequence(const Call& call) {
  const Expr x = call[0], split = call.optional(1) ? call[1].cast(DType::i64) : x.number(1, DType::i64);
  const int axis = call.axis(0);
  const bool keeps_axis = call.flag("keepdims", true) || call.optional(1);
  Expr lengths = split;
  if (split.rank() == 0) {
    const Expr total = x.dim(axis);
    lengths = min(total - x.number(0, DType::i64).apply(ops::Range{}, {total, max(split, 0)}), split);
  }
  const int64_t parts = lengths.type().shape[0];
  if (!is_known(parts) || parts > kMaxLength) return Bindings{split_and_join(x, axis, lengths, keeps_axis)};
  // Only short lists are worked out as they are added, and the items' shapes follow from this one.
  if (split.rank() == 0 && parts > 0) {
    std::vector<int64_t> sizes(parts, split.known().item<int64_t>());
    sizes.back() = x.size(axis) - sizes[0] * (parts - 1);
    lengths = x.list_of(sizes);
  }
  Exprs items = parts == 0 ? Exprs() : x.split(axis, parts, lengths);
  if (!keeps_axis)
    for (Expr& item : items) item = item.squeeze({axis});
  return as_sequence(call, items, x.dtype());
}

Results concat_from_sequence(const Call& call) {
  const int axis = call.axis({});
  const bool stacks = call.flag("new_axis");
  if (is_listed(call)) return stacks ? stack(sequence(call, 0), axis) : concat(sequence(call, 0), axis);
  const Binding items = joined_input(call);
  // To stack is to give each item an axis of 1, and to join them along that.
  Expr shapes = items.shapes;
  if (stacks) {
    const Expr place = axis >= 0 ? shapes.list({axis}) : shapes.dim(1) + (axis + 1);
    const Expr ones = shapes.number(1, DType::i64).expand({shapes.dim(0), 1});
    shapes = concat({shapes.slice(1, 0, place), ones, shapes.slice(1, place, kEnd)}, 1);
  }
  const Expr first = shapes.gather(0, 0), axes = first.dim(0).iota();
  const Expr fit = equal(shapes, first).apply(BinaryFn::bit_or, equal(axes, axes.gather(0, axis)));
  const Expr lengths = shapes.gather(1, axis).checked(fit, "the items' shapes do not fit together");
  const Expr total = lengths.reduce(ReduceFn::sum, {}, true), before = dims_before(first, axis),
             after = dims_after(first, axis);
  Expr rows = items.tensor.reshape({before.product() * total, after.product()});
  if (axis != 0) rows = rows.gather(0, joined_rows(before.product(), lengths, total));
  return rows.reshape({before, total, after});
}

bool has_element(const Binding& optional) { return optional.tensor || optional.sequence || !optional.problem.empty(); }

Results optional_get_element(const Call& call) {
  require(has_element(call.binding(0)), "the optional is empty");
  return Bindings{call.binding(0)};
}

constexpr Lowering kRows[] = {
    {"ConcatFromSequence", concat_from_sequence, kSequenceLimits},
    {"Optional", [](const Call& call) -> Results { return Bindings{call.binding(0)}; }, kSequenceLimits},
    {"OptionalGetElement", optional_get_element, kSequenceLimits},
    {"OptionalHasElement",
     [](const Call& call) -> Results { return call.constant(Tensor::scalar(has_element(call.binding(0)))); },
     kSequenceLimits},
    {"SequenceAt", at, kSequenceLimits},
    {"SequenceConstruct", [](const Call& call) { return as_sequence(call, call.inputs()); }, kSequenceLimits},
    {"SequenceEmpty", [](const Call& call) { return as_sequence(call, {}, call.dtype("dtype", DType::f32)); },
     kSequenceLimits},
    {"SequenceErase", erase, kSequenceLimits},
    {"SequenceInsert", insert, kSequenceLimits},
    {"SequenceLength", length, kSequenceLimits},
    {"SplitToSequence", split_to_sequence, kSequenceLimits},
};

}  // namespace

const Exprs& sequence(const Call& call, size_t slot) {
  const std::optional<Exprs>& items = call.binding(slot).sequence;
  require_support(items.has_value(), "input {} is not a sequence whose length is known at load", slot);
  return *items;
}

Binding joined(Graph& graph, const Binding& binding) {
  if (!binding.sequence) return binding;
  const auto empty = [&](const Type& type) { return Expr(graph, graph.constant(Tensor::zeros(type))); };
  if (binding.sequence->empty())
    return Binding::of_joined(empty({binding.empty_dtype, {0}}), empty({DType::i64, {0, 0}}));
  Exprs elements, shapes;
  for (const Expr item : *binding.sequence) {
    elements.push_back(flat(item));
    shapes.push_back(item.dims());
    require_support(may_equal(shapes.back().type().shape, shapes[0].type().shape),
                    "the sequence's items differ in rank");
  }
  return Binding::of_joined(concat(elements, 0), stack(shapes, 0));
}

Lowerings sequence_lowerings() { return kRows; }

}  // namespace ulna::onnx
