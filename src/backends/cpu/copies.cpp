// Operators that only move data.
#include <bit>
#include <cstring>

#include "backends/cpu/codec.h"
#include "backends/cpu/kernels.h"
#include "backends/cpu/work.h"
#include "graph/strided_copy.h"

namespace ulna::cpu {
namespace {

constexpr size_t kMostAxes = 2 * kMaxRank + 2;
constexpr int64_t kLargePlane = 48;

// Two axes, the innermost of a copy. Strides are in bytes.
using Plane = std::array<Copy::Axis, 2>;
using PlaneFn = void (*)(const Isa&, const Plane&, const std::byte*, std::byte*);

// Runs of kBytes up to twice as many, as two moves that overlap.
template <int64_t kBytes>
void move_short_runs(const Isa& /*isa*/, const Plane& plane, const std::byte* from, std::byte* to) {
  const auto [runs, from_stride, to_stride] = plane[0];
  const int64_t tail = plane[1].count * plane[1].to_stride - kBytes;
  for (int64_t run = 0; run < runs; ++run, from += from_stride, to += to_stride) {
    std::memcpy(to, from, kBytes);
    if (tail > 0) std::memcpy(to + tail, from + tail, kBytes);
  }
}

void move_long_runs(const Isa& /*isa*/, const Plane& plane, const std::byte* from, std::byte* to) {
  for (int64_t run = 0; run < plane[0].count; ++run)
    std::memcpy(to + run * plane[0].to_stride, from + run * plane[0].from_stride, plane[1].count * plane[1].to_stride);
}

template <class T>
void fill_runs(const Isa& /*isa*/, const Plane& plane, const std::byte* from, std::byte* to) {
  const auto [runs, from_stride, to_stride] = plane[0];
  for (int64_t run = 0, length = plane[1].count; run < runs; ++run, from += from_stride, to += to_stride)
    std::fill_n(reinterpret_cast<T*>(to), length, *reinterpret_cast<const T*>(from));
}

// An inner axis that is too short for a loop of its own changes places with the outer, a band at a time.
template <class T>
void move_elements(const Isa& /*isa*/, const Plane& plane, const std::byte* from, std::byte* to) {
  const auto [outer, inner] = plane;
  const auto move_line = [](Copy::Axis axis, const std::byte* source, std::byte* target) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < axis.count; ++i)
      std::memcpy(target + i * axis.to_stride, source + i * axis.from_stride, sizeof(T));
  };
  const int64_t band = inner.count <= 8 && outer.count > inner.count ? 256 : 1;
  for (int64_t i = 0; i < outer.count; i += band, from += band * outer.from_stride, to += band * outer.to_stride) {
    if (band == 1) move_line(inner, from, to);
    for (int64_t j = 0; band > 1 && j < inner.count; ++j)
      move_line({std::min(band, outer.count - i), outer.from_stride, outer.to_stride}, from + j * inner.from_stride,
                to + j * inner.to_stride);
  }
}

template <int64_t kSize>
void transpose_plane(const Isa& isa, const Plane& plane, const std::byte* from, std::byte* to) {
  const ConvertRoutines& by = isa.conversions;
  const Transpose transpose = kSize == 1 ? isa.columns.transpose_bytes : kSize == 2 ? by.transpose_words : by.transpose;
  transpose(from, plane[1].from_stride / kSize, to, plane[0].to_stride / kSize, plane[1].count, plane[0].count);
}

class FastCopy {
 public:
  FastCopy(Copy given, const Type& type, int64_t parts, int64_t chunks)
      : copy_(simplified(std::move(given))), zero_(zero_element(type)), parts_(parts) {
    const auto size = static_cast<int64_t>(size_of(type.dtype));
    std::vector<Copy::Axis>& axes = copy_.axes;
    if (axes.size() == 1) axes.insert(axes.begin(), {1, 0, 0});
    move_ = choose(axes, size);
    for (Copy::Axis& axis : axes) axis = {axis.count, axis.from_stride * size, axis.to_stride * size};
    copy_.from *= size;
    copy_.to *= size;
    // The outermost axis that is long enough is cut into parts.
    const int64_t enough = 2 * std::min(parts, std::max<int64_t>(chunks, 8));
    while (cut_axis_ + 1 < axes.size() && axes[cut_axis_].count < enough && parts > 1) ++cut_axis_;
    if (axes[cut_axis_].count < 256 && cut_axis_ + 1 == axes.size())
      cut_axis_ = std::ranges::max_element(axes.begin(), axes.end() - 1, {}, &Copy::Axis::count) - axes.begin();
    const int64_t count = axes[cut_axis_].count;
    split_ = Split(count, parts, count >= 64 * parts ? 16 : 1);
  }

  // `converted` holds, for each input, where its elements lie in the scratch area, or -1. It may be empty.
  void run(const Isa& isa, const Call& call, const std::vector<int64_t>& converted, int64_t part) const {
    // An axis with fewer pieces than there are parts spreads them evenly, so that threads still share them.
    const int64_t piece = part * split_.chunks() / parts_;
    if (piece == (part + 1) * split_.chunks() / parts_) return;
    std::byte* to = call.out[copy_.output].bytes();
    const std::byte* from = copy_.input == Copy::kZero     ? reinterpret_cast<const std::byte*>(&zero_)
                            : copy_.input == Copy::kOutput ? to
                            : !converted.empty() && converted[copy_.input] >= 0
                                ? call.shared_scratch + converted[copy_.input]
                                : call.in[copy_.input].bytes();
    if (split_.chunks() == 1) return walk(isa, copy_.axes, from + copy_.from, to + copy_.to);
    std::array<Copy::Axis, kMostAxes> axes;
    std::ranges::copy(copy_.axes, axes.begin());
    Copy::Axis& cut = axes[cut_axis_];
    const int64_t first = split_.start(piece);
    cut.count = split_.start(piece + 1) - first;
    walk(isa, std::span(axes).first(copy_.axes.size()), from + copy_.from + first * cut.from_stride,
         to + copy_.to + first * cut.to_stride);
  }

 private:
  // May reorder the axes.
  PlaneFn choose(std::vector<Copy::Axis>& axes, int64_t size) const {
    const Copy::Axis inner = axes.back();
    // A small plane would be all overhead, so it takes the nearest axis that is long.
    const auto is_long = [&](const Copy::Axis& axis) { return axis.count * inner.count >= kLargePlane; };
    if (const auto found = std::find_if(axes.rbegin() + 1, axes.rend(), is_long); found != axes.rend())
      std::rotate(found.base() - 1, found.base(), axes.end() - 1);
    if (inner.from_stride == 1 && inner.to_stride == 1) {
      constexpr PlaneFn kShort[] = {move_short_runs<1>,  move_short_runs<2>,  move_short_runs<4>, move_short_runs<8>,
                                    move_short_runs<16>, move_short_runs<32>, move_short_runs<64>};
      const auto order = static_cast<size_t>(std::bit_width(static_cast<uint64_t>(inner.count * size)));
      return order >= 1 && order <= std::size(kShort) ? kShort[order - 1] : move_long_runs;
    }
    const auto by_size = [&](PlaneFn one, PlaneFn two, PlaneFn four, PlaneFn eight) {
      return size == 1 ? one : size == 2 ? two : size == 4 ? four : eight;
    };
    if (inner.from_stride == 0 && inner.to_stride == 1)
      return by_size(fill_runs<uint8_t>, fill_runs<uint16_t>, fill_runs<uint32_t>, fill_runs<uint64_t>);
    const auto dense = std::ranges::find(axes, 1, &Copy::Axis::from_stride);
    if (size <= 4 && inner.to_stride == 1 && dense != axes.end() && dense->count * inner.count >= kLargePlane) {
      std::rotate(dense, dense + 1, axes.end() - 1);
      return by_size(transpose_plane<1>, transpose_plane<2>, transpose_plane<4>, nullptr);
    }
    return by_size(move_elements<uint8_t>, move_elements<uint16_t>, move_elements<uint32_t>, move_elements<uint64_t>);
  }

  void walk(const Isa& isa, std::span<const Copy::Axis> axes, const std::byte* from, std::byte* to) const {
    if (axes.size() == 2) return move_(isa, {axes[0], axes[1]}, from, to);
    for (int64_t i = 0; i < axes[0].count; ++i)
      walk(isa, axes.subspan(1), from + i * axes[0].from_stride, to + i * axes[0].to_stride);
  }

  Copy copy_;
  uint64_t zero_;
  int64_t parts_;
  PlaneFn move_;
  size_t cut_axis_ = 0;
  Split split_;
};

// Brings an input to the output's encoding.
struct Conversion {
  size_t slot;
  Codec reader, writer;

  void run(const Call& call, std::byte* to, int64_t first, int64_t last) const {
    constexpr int64_t kBlock = 1024;
    alignas(64) float numbers[kBlock];
    for (; first < last; first += kBlock) {
      reader.decode(call.in[slot].bytes(), first, std::min(kBlock, last - first), numbers);
      writer.encode(numbers, to, first, std::min(kBlock, last - first));
    }
  }
};

Launch prepare(const Isa& isa, const Op& op, const std::vector<Conversion>& conversions, Inputs in, Outputs out,
               int threads) {
  // Copies that fill one output between them take turns on a band of it, which stays in the first-level cache.
  constexpr int64_t kBandBytes = 16384;
  std::vector<Copy> plain = op.copies(in, out);
  int64_t bytes = 0;
  for (const Tensor& output : out) bytes += static_cast<int64_t>(output.byte_size());
  const auto reads_output = [](const Copy& copy) { return copy.input == Copy::kOutput; };
  const auto first_late = std::ranges::find_if(plain, reads_output) - plain.begin();
  const int64_t chunks = chunk_count(static_cast<double>(bytes) / 12, threads);
  const int64_t parts = first_late > 1 ? std::max(chunks, bytes / kBandBytes) : chunks;
  std::vector<FastCopy> copies;
  copies.reserve(plain.size());
  for (Copy& copy : plain)
    copies.emplace_back(std::move(copy), out[0].type(), std::ssize(copies) < first_late ? parts : 1, chunks);

  ScratchLayout scratch;
  std::vector<int64_t> converted(conversions.empty() ? 0 : in.size(), -1);
  for (const Conversion& conversion : conversions)
    converted[conversion.slot] =
        static_cast<int64_t>(scratch.add(in[conversion.slot].count() * conversion.writer.size()));
  auto run = [=, &isa, &conversions, copies = std::move(copies), split = Split(parts, chunks)](const Call& call) {
    for (const Conversion& conversion : conversions)
      Split::by_cost(call.in[conversion.slot].count(), 0.7, threads, 64)
          .run(call, [&](int64_t first, int64_t last, int) {
            conversion.run(call, call.shared_scratch + converted[conversion.slot], first, last);
          });
    split.run(call, [&](int64_t first, int64_t last, int) {
      for (int64_t part = first; part < last; ++part)
        for (const FastCopy& copy : std::span(copies).first(first_late)) copy.run(isa, call, converted, part);
    });
    for (const FastCopy& copy : std::span(copies).subspan(first_late)) copy.run(isa, call, converted, 0);
  };
  return {std::move(run), scratch.size()};
}

}  // namespace

std::optional<Step> strided_copies(const Request& request) {
  const Node& node = request.node;
  if (!node.op.has_copies()) return std::nullopt;
  std::vector<Conversion> conversions;
  const bool converts = !moves_stored_elements(node);
  for (size_t slot = 0; converts && slot < node.inputs.size(); ++slot) {
    if (!node.inputs[slot] || !node.op.traits().moved.contains(slot)) continue;
    const Encoding& from = node.inputs[slot]->type;
    const Encoding& to = node.output()->type;
    const Conversion conversion = {slot, Codec(request.isa, from), Codec(request.isa, to)};
    if (node.outputs.size() > 1 || from.real_dtype() != DType::f32 || !conversion.reader.can_decode() ||
        !conversion.writer.can_encode())
      return std::nullopt;
    if (from != to) conversions.push_back(conversion);
  }
  return request.step("copy", [&isa = request.isa, &node, conversions](Inputs in, Outputs out, int threads) {
    return prepare(isa, node.op, conversions, in, out, threads);
  });
}

}  // namespace ulna::cpu
