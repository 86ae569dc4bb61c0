#include "formats/slicing.h"

#include "ulna/ops/movement.h"

namespace ulna {
namespace {

using ops::BinaryFn;
using Values = std::vector<Value*>;

// Bounds of a slice that lie past any tensor's ends.
constexpr int64_t kPastEnd = INT32_MAX;
constexpr int64_t kBeforeStart = INT32_MIN;

int64_t list_length(const Value* list) {
  require_support(is_known(list->shape()[0]), "a list whose length is known only at run time");
  require(list->shape()[0] <= 32, "a list of {} is longer than any rank", list->shape()[0]);
  return list->shape()[0];
}

// `replacement` where `list` holds -1, and `otherwise` elsewhere.
Value* where_minus_one(Graph& graph, Value* list, int64_t replacement, Value* otherwise) {
  Value* is_minus_one = binary(graph, BinaryFn::equal, list, -1);
  return graph.add(ops::Select{}, {is_minus_one, integers(graph, Shape{replacement}), otherwise});
}

// What a strided slice's entry is for. Entries past an ellipsis count their axes from the end.
struct SliceEntry {
  bool is_new_axis, is_index;
  int64_t input_axis = 0, output_axis = 0;
};

std::map<int, SliceEntry> slice_entries(const SliceMasks& masks, int count) {
  const auto has = [](uint32_t mask, int entry) { return (mask >> entry & 1) != 0; };
  int ellipsis = 0;
  while (ellipsis < count && !has(masks.ellipsis, ellipsis)) ++ellipsis;
  std::map<int, SliceEntry> entries;
  for (const int direction : {1, -1}) {
    int64_t input_axis = direction > 0 ? 0 : -1;
    int64_t output_axis = input_axis;
    for (int i = direction > 0 ? 0 : count - 1; direction > 0 ? i < ellipsis : i > ellipsis; i += direction) {
      require(!has(masks.ellipsis, i), "it has more than one ellipsis");
      const bool is_new_axis = has(masks.new_axis, i);
      const bool is_index = !is_new_axis && has(masks.shrink, i);
      entries[i] = {is_new_axis, is_index, input_axis, output_axis};
      if (!is_new_axis) input_axis += direction;
      if (!is_index) output_axis += direction;
    }
  }
  return entries;
}

Value* pad_spatial_axes(Graph& graph, Value* x, Value* pads) {
  if (pads->known.has_data() && std::ranges::count(pads->known.integers(), 0) == pads->known.count()) return x;
  Shape axes;
  for (int64_t axis = 1; axis <= list_length(pads) / 2; ++axis) axes.push_back(axis);
  return moved(graph, ops::Pad{}, {x, folded(graph, pads), nullptr, integers(graph, axes)});
}

}  // namespace

Value* slice_by_size(Graph& graph, Value* x, Value* starts, Value* sizes) {
  if (starts->is_constant() && sizes->is_constant() && x->shape().is_ranked()) {
    const Shape first(starts->known.integers());
    const Shape count(sizes->known.integers());
    for (int axis = 0; axis < x->rank(); ++axis) {
      const int64_t dim = is_known(x->shape()[axis]) ? x->shape()[axis] : kPastEnd;
      require(first[axis] >= 0 && count[axis] >= -1 && count[axis] <= dim - first[axis],
              "a slice of size {} from {} is outside {}", count, first, x->type);
    }
  }
  Value* ends = where_minus_one(graph, sizes, kPastEnd, binary(graph, BinaryFn::add, starts, sizes));
  return moved(graph, ops::Slice{}, {x, starts, folded(graph, ends)});
}

Value* strided_slice(Graph& graph, Value* x, const std::array<Value*, 3>& lists, const SliceMasks& masks) {
  const auto count = static_cast<int>(list_length(lists[0]));
  const auto constant = [&](int64_t number) { return integers(graph, Shape{number}); };

  Values starts, ends, steps;
  Shape axes, dropped, added;
  for (const auto& [i, entry] : slice_entries(masks, count)) {
    if (entry.is_new_axis) {
      added.push_back(entry.output_axis);
      continue;
    }
    Value* start = slice(graph, lists[0], 0, i, i + 1);
    Value* end = slice(graph, lists[1], 0, i, i + 1);
    Value* step = slice(graph, lists[2], 0, i, i + 1);
    const bool is_open_start = (masks.begin >> i & 1) != 0;
    const bool is_open_end = (masks.end >> i & 1) != 0;
    const auto by_direction = [&](int64_t forward, int64_t backward) {
      return graph.add(ops::Select{},
                       {binary(graph, BinaryFn::greater, step, 0.0), constant(forward), constant(backward)});
    };
    if (is_open_start) start = by_direction(0, -1);
    if (entry.is_index) {
      dropped.push_back(entry.input_axis);
      end = where_minus_one(graph, start, kPastEnd, binary(graph, BinaryFn::add, start, 1));
      step = constant(1);
    } else if (is_open_end) {
      if (is_open_start && step->known.has_data() && step->known.item<int64_t>() == 1) continue;
      end = by_direction(kPastEnd, kBeforeStart);
    } else if (masks.ends_are_lengths) {
      end = binary(graph, BinaryFn::add, start, end);
    }
    axes.push_back(entry.input_axis);
    starts.push_back(start);
    ends.push_back(end);
    steps.push_back(step);
  }

  const auto joined = [&](const Values& parts) { return folded(graph, concat(graph, parts, 0)); };
  if (!starts.empty())
    x = moved(graph, ops::Slice{}, {x, joined(starts), joined(ends), integers(graph, axes), joined(steps)});
  if (dropped.rank() > 0) x = squeeze(graph, x, dropped);
  return added.rank() > 0 ? unsqueeze(graph, x, added) : x;
}

Value* reverse_axes(Graph& graph, Value* x, Value* axes) {
  const auto each = [&](int64_t number) { return integers(graph, Shape::filled(list_length(axes), number)); };
  return moved(graph, ops::Slice{}, {x, each(-1), each(kBeforeStart), axes, each(-1)});
}

Value* pad_list(Graph& graph, Value* pairs) {
  return folded(graph, reshape(graph, transpose(graph, cast(graph, pairs, DType::i64), {1, 0}), {-1}));
}

Value* space_to_batch(Graph& graph, Value* x, Value* blocks, Value* pads) {
  return moved(graph, ops::SpaceToBatch{}, {pad_spatial_axes(graph, x, pad_list(graph, pads)), blocks});
}

Value* batch_to_space(Graph& graph, Value* x, Value* blocks, Value* crops) {
  Value* whole = moved(graph, ops::BatchToSpace{}, {x, blocks});
  return pad_spatial_axes(graph, whole, unary(graph, ops::UnaryFn::neg, pad_list(graph, crops)));
}

}  // namespace ulna
