// Gathering and scattering. The indices are first checked and turned into offsets: once, if they are constant.
#include "ulna/ops/indexing.h"

#include <atomic>
#include <bit>
#include <cstring>
#include <numeric>

#include "backends/cpu/kernels.h"
#include "backends/cpu/work.h"

namespace ulna::cpu {
namespace {

// In each of `blocks` equal blocks of the data, `count` slices are picked. Sizes and offsets are in bytes.
struct Picks {
  int64_t blocks, block_size, count, slice_size;
  std::function<void(const std::byte* indices, int64_t* offsets)> locate;
};

[[noreturn, gnu::noinline]] void refuse(int64_t index, int64_t dim) {
  fail("index {} is outside an axis of {}", index, dim);
}

int64_t wrapped(int64_t index, int64_t dim) {
  const int64_t place = index < 0 ? index + dim : index;
  if (static_cast<uint64_t>(place) >= static_cast<uint64_t>(dim)) refuse(index, dim);
  return place;
}

int64_t bytes_from(const Tensor& data, int axis) {
  return data.shape().count(axis, data.rank()) * static_cast<int64_t>(size_of(data.dtype()));
}

template <class Index>
Picks slices_along(const Tensor& data, const Shape& indices, int axis) {
  const int64_t slice = bytes_from(data, axis + 1);
  return {
      data.shape().count(0, axis), bytes_from(data, axis), indices.count(), slice,
      [slice, count = indices.count(), dim = data.shape()[axis]](const std::byte* stored, int64_t* __restrict offsets) {
        for (const Index index : std::span(reinterpret_cast<const Index*>(stored), count))
          *offsets++ = wrapped(index, dim) * slice;
      }};
}

template <class Index>
Picks elements_along(const Tensor& data, const Shape& indices, int axis) {
  const int64_t size = bytes_from(data, data.rank());
  Shape strides = data.shape().strides();
  for (int64_t& stride : strides) stride *= size;
  const int64_t along = std::exchange(strides[axis], 0);
  const Shape rows = indices.slice(0, indices.rank() - 1);
  return {1, 0, indices.count(), size,
          [=, dim = data.shape()[axis], length = indices[-1], step = strides[-1]](const std::byte* stored,
                                                                                  int64_t* __restrict offsets) {
            const auto* index = reinterpret_cast<const Index*>(stored);
            Shape row = Shape::filled(rows.rank(), 0);
            do {
              const int64_t start = offset_of(row, strides);
              for (int64_t i = 0; i < length; ++i) *offsets++ = start + i * step + wrapped(*index++, dim) * along;
            } while (next_index(row, rows));
          }};
}

template <class Index>
Picks slices_at(const Tensor& data, const Shape& indices, int batch_dims) {
  const int end = batch_dims + static_cast<int>(indices[-1]);
  const int64_t slice = bytes_from(data, end);
  const int64_t batches = indices.count(0, batch_dims);
  const int64_t per_batch = indices.count(batch_dims, indices.rank() - 1);
  return {1, 0, batches * per_batch, slice,
          [=, dims = data.shape().slice(batch_dims, end)](const std::byte* stored, int64_t* __restrict offsets) {
            const auto* index = reinterpret_cast<const Index*>(stored);
            for (int64_t batch = 0; batch < batches; ++batch) {
              for (int64_t i = 0; i < per_batch; ++i) {
                int64_t place = batch;
                for (const int64_t dim : dims) place = place * dim + wrapped(*index++, dim);
                *offsets++ = place * slice;
              }
            }
          }};
}

template <class Index>
Picks picks_of(const Op& op, const Tensor& data, const Shape& indices) {
  const Shape& shape = data.shape();
  if (const auto* by = op.as<ops::Gather>()) return slices_along<Index>(data, indices, shape.axis(by->axis));
  if (const auto* by = op.as<ops::ScatterElements>()) return elements_along<Index>(data, indices, shape.axis(by->axis));
  return slices_at<Index>(data, indices, op.is<ops::GatherNd>() ? op.as<ops::GatherNd>()->batch_dims : 0);
}

// Where the slices come in equal groups of neighbours, makes each group one slice.
void join_neighbours(Picks& picks, std::vector<int64_t>& offsets) {
  int64_t group = picks.count;
  for (int64_t i = 1; i < picks.count && group > 1; ++i)
    if (offsets[i] != offsets[i - 1] + picks.slice_size) group = std::gcd(group, i);
  if (group <= 1) return;
  picks.count /= group;
  picks.slice_size *= group;
  for (int64_t i = 0; i < picks.count; ++i) offsets[i] = offsets[i * group];
  offsets.resize(picks.count);
  offsets.shrink_to_fit();
}

// Slices [first, last) of all blocks together, between the data and a dense list. A kSize of 0 takes any size.
template <bool kGathers, int64_t kSize>
void move_slices(const Picks& picks, const int64_t* offsets, std::byte* data, std::byte* list, int64_t first,
                 int64_t last) {
  const int64_t size = kSize > 0 ? kSize : picks.slice_size;
  const int64_t count = picks.count;
  const int64_t block_size = picks.block_size;
  data += first / count * block_size;
  list += first * size;
  for (int64_t pick = first % count, left = last - first; left > 0; pick = 0, data += block_size) {
    const int64_t end = std::min(count, pick + left);
    for (left -= end - pick; pick < end; ++pick, list += size)
      std::memcpy(kGathers ? list : data + offsets[pick], kGathers ? data + offsets[pick] : list, size);
  }
}

// As move_slices does for a scatter, whose data is one block, but it adds floats.
void add_slices(const Picks& picks, const int64_t* offsets, std::byte* data, std::byte* list, int64_t first,
                int64_t last) {
  const int64_t length = picks.slice_size / 4;
  for (int64_t pick = first; pick < last; ++pick) {
    float* sums = at<float>(data, offsets[pick]);
    std::transform(sums, sums + length, at<float>(list, pick * picks.slice_size), sums, std::plus());
  }
}

template <bool kGathers>
Launch prepare(const Op& op, bool adds, Inputs in, int threads) {
  Picks picks = (in[1].dtype() == DType::i32 ? picks_of<int32_t> : picks_of<int64_t>)(op, in[0], in[1].shape());
  std::vector<int64_t> fixed(in[1].has_data() ? picks.count : 0);
  if (!fixed.empty()) {
    picks.locate(in[1].bytes(), fixed.data());
    join_neighbours(picks, fixed);
  }
  const int64_t size = picks.slice_size;
  const auto move = adds        ? add_slices
                    : size == 1 ? move_slices<kGathers, 1>
                    : size == 4 ? move_slices<kGathers, 4>
                    : size == 8 ? move_slices<kGathers, 8>
                                : move_slices<kGathers, 0>;
  // Of two updates to one place, the later counts.
  const Split split =
      Split::by_cost(picks.blocks * picks.count, 1 + static_cast<double>(size) / 12, kGathers ? threads : 1);
  const size_t scratch = fixed.empty() ? times(picks.count, sizeof(int64_t)) : 0;
  auto run = [=, picks = std::move(picks), fixed = std::move(fixed), data_size = in[0].byte_size()](const Call& call) {
    const int64_t* offsets = fixed.empty() ? at<int64_t>(call.shared_scratch, 0) : fixed.data();
    if (scratch > 0) picks.locate(call.in[1].bytes(), at<int64_t>(call.shared_scratch, 0));
    if (!kGathers) std::memcpy(call.out[0].bytes(), call.in[0].bytes(), data_size);
    split.run(call, [&](int64_t first, int64_t last, int) {
      move(picks, offsets, (kGathers ? call.in[0] : call.out[0]).bytes(), (kGathers ? call.out[0] : call.in[2]).bytes(),
           first, last);
    });
  };
  return {std::move(run), scratch};
}

// With an index for each element, a list of offsets would cost more than the moves.
template <class Index, class T>
Launch pick_elements(const Shape& data, const Shape& indices, int axis, int threads) {
  Shape strides = data.strides();
  const int64_t along = std::exchange(strides[axis], 0);
  const Shape rows = indices.slice(0, indices.rank() - 1);
  const Split split = Split::by_cost(rows.count(), 2 * static_cast<double>(indices[-1]), threads);
  return {[=](const Call& call) {
    std::atomic<const Index*> wrong = nullptr;
    split.run(call,
              [&, along, dim = data[axis], length = indices[-1], step = strides[-1]](int64_t first, int64_t last, int) {
                Shape row = rows;
                for (int64_t i = rows.rank() - 1, rest = first; i >= 0; rest /= rows[i--]) row[i] = rest % rows[i];
                const Index* index = call.input<Index>(1) + first * length;
                T* __restrict to = call.output<T>() + first * length;
                for (; first < last; ++first, next_index(row, rows)) {
                  const T* from = call.input<T>(0) + offset_of(row, strides);
#pragma GCC unroll 4
                  for (int64_t i = 0; i < length; ++i, ++index, from += step) {
                    int64_t place = *index;
                    if (static_cast<uint64_t>(place) >= static_cast<uint64_t>(dim)) [[unlikely]] {
                      if (place >= 0 || place < -dim) return wrong.store(index);
                      place += dim;
                    }
                    *to++ = from[place * along];
                  }
                }
              });
    if (wrong) refuse(*wrong, data[axis]);
  }};
}

template <class Index>
Launch prepare_elements(const Tensor& data, const Shape& indices, int axis, int threads) {
  constexpr std::array kBySize = {pick_elements<Index, uint8_t>, pick_elements<Index, uint16_t>,
                                  pick_elements<Index, uint32_t>, pick_elements<Index, uint64_t>};
  return kBySize[std::countr_zero(size_of(data.dtype()))](data.shape(), indices, data.shape().axis(axis), threads);
}

bool has_usual_indices(const Node& node) {
  const DType dtype = node.inputs[1]->type.dtype;
  return dtype == DType::i32 || dtype == DType::i64;
}

}  // namespace

std::optional<Step> gather(const Request& request) {
  const Node& node = request.node;
  const auto* slices = node.op.as<ops::Gather>();
  if ((slices && slices->batch_dims != 0) || !moves_stored_elements(node) || !has_usual_indices(node))
    return std::nullopt;
  if (const auto* elements = node.op.as<ops::GatherElements>())
    return request.step("gather", [axis = elements->axis](Inputs in, Outputs, int threads) {
      const auto prepare_for = in[1].dtype() == DType::i32 ? prepare_elements<int32_t> : prepare_elements<int64_t>;
      return prepare_for(in[0], in[1].shape(), axis, threads);
    });
  return request.step("gather",
                      [&node](Inputs in, Outputs, int threads) { return prepare<true>(node.op, false, in, threads); });
}

std::optional<Step> scatter(const Request& request) {
  const Node& node = request.node;
  const auto* elements = node.op.as<ops::ScatterElements>();
  const Encoding& result = node.output()->type;
  const ops::Combine combine = elements ? elements->combine : node.op.as<ops::ScatterNd>()->combine;
  const bool adds = combine == ops::Combine::add && result.dtype == DType::f32;
  if ((combine != ops::Combine::replace && !adds) || !has_usual_indices(node) ||
      node.inputs[0]->type.encoding() != result || node.inputs[2]->type.encoding() != result ||
      (result.is_quantized() && !result.is_quantized_per_tensor()))
    return std::nullopt;
  return request.step(
      "scatter", [&node, adds](Inputs in, Outputs, int threads) { return prepare<false>(node.op, adds, in, threads); });
}

}  // namespace ulna::cpu
