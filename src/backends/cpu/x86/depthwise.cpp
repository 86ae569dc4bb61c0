// Depthwise convolution of bytes by dot products, for windows that are three wide and at most three high.
#include "backends/cpu/weights.h"
#include "backends/cpu/window_rows.h"

namespace ulna::cpu {
namespace {

struct DotFilters {
  // Of few channels, so many pixels share a block.
  int64_t pixels;
  // Weights beyond int8 are the sum of two.
  int parts;
  Padded<int32_t> filters;
  Rescaler rescaler;
};

DotFilters pack(const FloatFilters& from, int64_t channels, int64_t lanes, int64_t stride, int32_t zero) {
  const int64_t block = 4 * lanes;
  const int64_t pixels = stride == 1 ? std::max<int64_t>(block / channels, 1) : 1;
  const int64_t taps = std::ssize(from.weights) / channels;
  const int parts = std::ranges::all_of(from.weights, [](float w) { return w >= INT8_MIN && w <= INT8_MAX; }) ? 1 : 2;
  std::vector<int64_t> order(round_up(channels, block));
  std::vector<int32_t> filters(order.size() * (1 + 3 * parts));
  for (int64_t first = 0; first < channels; first += block) {
    for (int64_t i = 0; i < block; ++i) {
      const int64_t byte = i % lanes / 4 * 16 + i / lanes * 4 + i % 4;
      const int64_t channel = order[first + i] =
          (std::max<int64_t>(std::min(first, channels - block), 0) + byte) % channels;
      int32_t* bias = &filters[first * (1 + 3 * parts) + i];
      *bias = static_cast<int32_t>(*from.bias.from(channel));
      for (int tap = 0; tap < taps; ++tap) {
        const auto weight = static_cast<int32_t>(from.weights[channel * taps + tap]);
        const int32_t shares[2] = {weight / parts, weight - weight / parts};
        for (int part = 0; part < parts; ++part)
          reinterpret_cast<int8_t*>(bias + (1 + 3 * part + tap % 3) * block)[tap / 3] =
              static_cast<int8_t>(shares[part]);
        *bias -= zero * weight;
      }
    }
  }
  return {pixels, parts, Padded(filters), from.rescaler->reordered(order)};
}

}  // namespace

std::optional<Step> depthwise_by_dots(const Request& request) {
  const Node& node = request.node;
  const ops::Conv conv = *node.op.as<ops::Conv>();
  const Type& x = node.inputs[kX]->type;
  if (!request.isa.depthwise_dots || !has_constant_weights(node) || !x.is_quantized() ||
      size_of(node.output()->type.dtype) != 1)
    return std::nullopt;
  const Shape shape = node.inputs[kWeights]->shape();
  const int64_t channels = conv.groups;
  if (channels == 1 || shape[0] != channels || shape[-1] != 1 || shape[-2] != 3 || shape.count() > 9 * channels)
    return std::nullopt;

  Step step = request.step();
  step.inputs = {node.inputs[kX]};
  const Epilogue epilogue(request, Epilogue::Abilities::bounds, step);
  const std::optional<FloatFilters> filters = FloatFilters::of(node, epilogue);
  if (!filters || !filters->rescaler || std::ranges::max(filters->weights) > 2 * INT8_MAX) return std::nullopt;
  const uint8_t flip = x.dtype == DType::i8 ? 0x80 : 0;
  const auto packed = std::make_shared<const DotFilters>(
      pack(*filters, channels, request.isa.byte_tile->lanes,
           conv.window.strides.rank() > 0 ? conv.window.strides[-1] : 1, x.zero() + flip));

  const auto prepare = [=, convolve = request.isa.depthwise_dots](Inputs in, const Tensor& out, int threads) {
    const WindowRows rows(conv.axes(in[0].shape(), shape), in[0], out, 0.25 + epilogue.cycles(), threads);
    const auto zero = static_cast<uint8_t>(in[0].type().zero());
    const std::vector padding(in[0].shape()[-2] * channels, std::byte{zero});
    const auto run = [=, &packed = *packed, &epilogue, spreads = epilogue.prepare(in, out.shape())](
                         const Call& call, const WindowRows::Piece& piece, int /*worker*/) {
      const WindowRow& window = piece.row;
      DotRow row = {{padding.data(), padding.data(), padding.data()},
                    window.width * channels,
                    (window.first * window.stride - window.pad) * channels,
                    window.dilation * channels,
                    packed.pixels * window.stride * channels,
                    packed.pixels * channels,
                    call.output<uint8_t>() + piece.offset,
                    piece.count,
                    packed.filters.from(),
                    packed.parts,
                    &packed.rescaler.how(),
                    flip,
                    zero};
      for (int64_t i = 0; i < window.line_count; ++i) row.lines[piece.kernel_rows[i]] = window.lines[i];
      convolve(row);
      epilogue.run(spreads, call, piece.offset, piece.count);
    };
    return PieceLaunch{rows, run, 0, out.count() * shape.count() / channels};
  };
  step.kernel = piece_kernel(request, "depthwise int8 by dot products", prepare);
  return step;
}

}  // namespace ulna::cpu
