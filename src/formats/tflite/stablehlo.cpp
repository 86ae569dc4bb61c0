// The operators from StableHLO that work on windows of any rank, and TFLite's own forms of them.
#include "formats/slicing.h"
#include "formats/tflite/importer.h"
#include "ulna/ops/indexing.h"
#include "ulna/ops/movement.h"
#include "ulna/ops/reduce.h"
#include "ulna/ops/shapes.h"

namespace ulna::tflite {
namespace {

Value* entry(Graph& graph, Value* list, int64_t index) {
  return squeeze(graph, slice(graph, list, -1, index, index + 1), {-1});
}

// Windows in a tensor. Their elements are laid out as [batch..., one axis for each of the tensor's].
struct Windows {
  Value* starts;  // [batch..., one for each of `start_axes`]. Along other axes, windows start at 0.
  Shape start_axes;
  Value* sizes;  // A list.
};

enum class Outside : uint8_t { moves_inside, gives_minus_one };

// Where each element of the windows lies in x, once that is flat.
Value* flat_places(Graph& graph, Value* x, const Windows& windows, Outside outside) {
  const int rank = x->rank();
  const Shape batch = windows.starts->shape().slice(0, windows.starts->rank() - 1);
  require(
      may_equal(windows.starts->shape()[-1], windows.start_axes.rank()) && may_equal(windows.sizes->shape(), {rank}),
      "its windows do not fit {}", x->type);
  Shape window_axes;
  for (int axis = 0; axis < rank; ++axis) window_axes.push_back(batch.rank() + axis);

  Value* places = scalar(graph, 0, DType::i64);
  Value* is_inside = graph.constant(Tensor::scalar(true));
  for (int axis = 0; axis < rank; ++axis) {
    Value* dim = entry(graph, shape_of(graph, x), axis);
    Value* size = entry(graph, windows.sizes, axis);
    if (dim->known.has_data() && size->known.has_data() && outside == Outside::moves_inside)
      require(size->known.item<int64_t>() <= dim->known.item<int64_t>(), "a window is larger than {}", x->type);
    Value* coordinates = along(graph, iota(graph, size), axis, rank);
    if (const auto* found = std::ranges::find(windows.start_axes, axis); found != windows.start_axes.end()) {
      Value* start = cast(graph, entry(graph, windows.starts, found - windows.start_axes.begin()), DType::i64);
      if (outside == Outside::moves_inside)
        start =
            binary(graph, Binary::max, binary(graph, Binary::min, start, binary(graph, Binary::sub, dim, size)), 0.0);
      coordinates = binary(graph, Binary::add, unsqueeze(graph, start, window_axes), coordinates);
    }
    is_inside = binary(graph, Binary::bit_and, is_inside, binary(graph, Binary::less, coordinates, dim));
    is_inside = binary(graph, Binary::bit_and, is_inside, binary(graph, Binary::greater_equal, coordinates, 0.0));
    places = binary(graph, Binary::add, binary(graph, Binary::mul, places, dim), coordinates);
  }
  if (outside == Outside::moves_inside) return places;
  return graph.add(ops::Select{}, {is_inside, places, scalar(graph, -1, DType::i64)});
}

// The starts, with the axis that lists the coordinates last.
Value* coordinates_last(Graph& graph, Value* starts, int64_t axis) {
  if (axis == starts->rank()) return unsqueeze(graph, starts, {-1});
  Shape order;
  for (int other = 0; other < starts->rank(); ++other)
    if (other != axis) order.push_back(other);
  order.push_back(axis);
  return transpose(graph, starts, order);
}

// The axes of a tensor: first those of the batch, then those of the window.
Shape batch_then_window(int rank, const Shape& window_axes) {
  Shape order;
  for (int axis = 0; axis < rank; ++axis)
    if (std::ranges::count(window_axes, axis) == 0) order.push_back(axis);
  require(order.rank() + window_axes.rank() == rank, "window axes {} do not fit rank {}", window_axes, rank);
  return order.splice(order.rank(), order.rank(), window_axes);
}

// Axes of the window, counted from the end of [batch..., window...].
Shape from_end(const flatbuffers::Vector<int64_t>* axes, const Value* x) {
  Shape result(all_of(axes));
  for (int64_t& axis : result) axis = x->shape().axis(axis) - x->rank();
  return result;
}

struct Reducer {
  Binary binary;
  ops::ReduceFn reduce;
  ops::Combine combine;
};

constexpr Reducer kAdd = {Binary::add, ops::ReduceFn::sum, ops::Combine::add};
constexpr Reducer kMultiply = {Binary::mul, ops::ReduceFn::product, ops::Combine::mul};
constexpr Reducer kMin = {Binary::min, ops::ReduceFn::min, ops::Combine::min};
constexpr Reducer kMax = {Binary::max, ops::ReduceFn::max, ops::Combine::max};

// What a subgraph of one operator computes.
Reducer reducer_of(const Call& call, int number) {
  constexpr std::pair<std::string_view, Reducer> kReducers[] = {
      {"ADD", kAdd},     {"STABLEHLO_ADD", kAdd},     {"MUL", kMultiply},    {"STABLEHLO_MULTIPLY", kMultiply},
      {"MINIMUM", kMin}, {"STABLEHLO_MINIMUM", kMin}, {"LOGICAL_AND", kMin}, {"STABLEHLO_AND", kMin},
      {"MAXIMUM", kMax}, {"STABLEHLO_MAXIMUM", kMax}, {"LOGICAL_OR", kMax},  {"STABLEHLO_OR", kMax},
  };
  const File& file = call.scope.importer.file;
  const auto* operators = file.subgraph(number).operators();
  if (length(operators) == 1)
    for (const auto& [name, reducer] : kReducers)
      if (file.kind(*operators->Get(0)).name == name) return reducer;
  throw Unsupported("a subgraph that is not one sum, product, minimum or maximum");
}

Values gather(const Call& call) {
  Graph& graph = call.graph;
  const auto& options = call.options<fb::StablehloGatherOptions>();
  const Windows windows{coordinates_last(graph, call[1], options.index_axis()), Shape(all_of(options.start_axes())),
                        integers(graph, all_of(options.sizes()))};
  Value* places = flat_places(graph, call[0], windows, Outside::moves_inside);
  Value* picked = moved(graph, ops::Gather{}, {reshape(graph, call.stored(0), {-1}), places});
  if (length(options.collapsed_axes()) > 0)
    picked = squeeze(graph, picked, from_end(options.collapsed_axes(), call[0]));
  const Shape places_of_axes = batch_then_window(picked->rank(), Shape(all_of(options.offset_axes())));
  Shape order = places_of_axes;
  for (int axis = 0; axis < order.rank(); ++axis) order[places_of_axes[axis]] = axis;
  return {transpose(graph, picked, order)};
}

Value* scatter_flat(Graph& graph, ops::Combine combine, Value* flat, Value* places, Value* updates) {
  return graph.add(ops::ScatterElements{0, combine},
                   {flat, reshape(graph, places, {-1}), reshape(graph, updates, {-1})});
}

// What falls outside goes to a spare last element, which is dropped.
Values scatter(const Call& call) {
  Graph& graph = call.graph;
  const auto& options = call.options<fb::StablehloScatterOptions>();
  const bool replaces = length(call.scope.importer.file.subgraph(options.subgraph()).operators()) == 0;
  Value* x = call.plain(0);
  Value* updates =
      transpose(graph, call.plain(2), batch_then_window(call[2]->rank(), Shape(all_of(options.window_axes()))));
  if (length(options.inserted_axes()) > 0) updates = unsqueeze(graph, updates, from_end(options.inserted_axes(), x));
  const Windows windows{coordinates_last(graph, call[1], options.index_axis()), Shape(all_of(options.start_axes())),
                        slice(graph, shape_of(graph, updates), 0, updates->rank() - x->rank(), kMaxRank)};
  Value* flat = concat(graph, {reshape(graph, x, {-1}), graph.constant(Tensor::zeros({x->type.dtype, {1}}))}, 0);
  flat = scatter_flat(graph, replaces ? ops::Combine::replace : reducer_of(call, options.subgraph()).combine, flat,
                      flat_places(graph, x, windows, Outside::gives_minus_one), updates);
  return {graph.add(ops::Reshape{}, {slice(graph, flat, 0, 0, -1), shape_of(graph, x)})};
}

Values dynamic_update_slice(const Call& call) {
  Graph& graph = call.graph;
  Value* x = call.plain(0);
  Windows window{call.list(2), {}, shape_of(graph, call[1])};
  for (int axis = 0; axis < x->rank(); ++axis) window.start_axes.push_back(axis);
  Value* flat = scatter_flat(graph, ops::Combine::replace, reshape(graph, x, {-1}),
                             flat_places(graph, x, window, Outside::moves_inside), call.plain(1));
  return {graph.add(ops::Reshape{}, {flat, shape_of(graph, x)})};
}

Values pad(const Call& call) {
  Graph& graph = call.graph;
  const auto& options = call.options<fb::StablehloPadOptions>();
  Shape dilations(all_of(options.interior()));
  for (int64_t& dilation : dilations) dilation = plus(dilation, 1);
  Value* pads = concat(graph, {integers(graph, all_of(options.low())), integers(graph, all_of(options.high()))}, 0);
  return {moved(graph, ops::Pad{}, {dilate(graph, call.stored(0), dilations, call.stored(1)), pads, call.stored(1)})};
}

// One axis at a time. An absent list is all ones.
Value* reduce_windows(Graph& graph, const Reducer& reducer, Value* x, Value* initial, const Shape& sizes,
                      const Shape& strides, const Shape& dilations) {
  require(sizes.rank() == x->rank(), "a window of {} does not fit {}", sizes, x->type);
  const auto number = [&](int64_t n) { return graph.constant(Tensor::scalar(n)); };
  for (int axis = 0; axis < sizes.rank(); ++axis) {
    const int64_t stride = strides.rank() > 0 ? strides[axis] : 1;
    const int64_t dilation = dilations.rank() > 0 ? dilations[axis] : 1;
    require(sizes[axis] > 0 && stride > 0 && dilation > 0, "a window's sizes, strides and dilations must be positive");
    if (sizes[axis] == 1 && stride == 1) continue;
    const int64_t reach = times(sizes[axis] - 1, dilation);
    Value* end = binary(graph, Binary::sub, entry(graph, shape_of(graph, x), axis), number(reach));
    Value* starts = unsqueeze(graph, graph.add(ops::Range{}, {number(0), end, number(stride)}), {1});
    Value* taps = graph.add(ops::Range{}, {number(0), number(plus(reach, 1)), number(dilation)});
    x = graph.add(ops::Gather{axis}, {x, binary(graph, Binary::add, starts, taps)});
    x = graph.add(ops::Reduce{reducer.reduce}, {x, integers(graph, Shape{axis + 1})});
  }
  return binary(graph, reducer.binary, x, reshape(graph, initial, {}));
}

Values padded_reduce_window(const Call& call) {
  Graph& graph = call.graph;
  const auto& options = call.options<fb::StablehloReduceWindowOptions>();
  Value* x = call.plain(0);
  Value* initial = call.plain(1);
  if (length(options.base_dilations()) > 0) x = dilate(graph, x, Shape(all_of(options.base_dilations())), initial);
  if (length(options.pads()) > 0) {
    Value* pairs = reshape(graph, integers(graph, all_of(options.pads())), {-1, 2});
    x = graph.add(ops::Pad{}, {x, pad_list(graph, pairs), initial});
  }
  return {reduce_windows(graph, reducer_of(call, options.subgraph()), x, initial, Shape(all_of(options.window())),
                         Shape(all_of(options.strides())), Shape(all_of(options.window_dilations())))};
}

Values reduce_window(const Call& call) {
  constexpr Reducer kReducers[] = {kAdd, kMultiply, kMin, kMax, kMin, kMax};
  const int function = call.options<fb::ReduceWindowOptions>().function();
  require(function >= 1 && function <= std::ssize(kReducers), "function {} is unknown", function);
  return {reduce_windows(call.graph, kReducers[function - 1], call.plain(0), call.plain(1), Shape(call.integers(2)),
                         Shape(call.integers(3)), Shape(call.integers(4)))};
}

constexpr std::string_view kSimpleReducer = "Its subgraph is one sum, product, minimum or maximum.";

constexpr Row kRows[] = {
    {"DYNAMIC_UPDATE_SLICE", dynamic_update_slice},
    {"REDUCE_WINDOW", reduce_window, "The window must be constant."},
    {"STABLEHLO_GATHER", gather},
    {"STABLEHLO_PAD", pad},
    {"STABLEHLO_REDUCE_WINDOW", padded_reduce_window, kSimpleReducer},
    {"STABLEHLO_SCATTER", scatter, "Its subgraph is empty, or one sum, product, minimum or maximum."},
};

}  // namespace

Rows stablehlo_rows() { return kRows; }

}  // namespace ulna::tflite
