// Convolution with one filter for each channel. Bytes are summed in float32 too, which is exact below 2^24.
#include "backends/cpu/weights.h"
#include "backends/cpu/window_rows.h"

namespace ulna::cpu {
namespace {

struct Filters {
  Padded<float> weights;  // [taps][channels]
  Padded<float> bias;
  std::optional<Rescaler> rescaler;
};

}  // namespace

std::optional<Step> depthwise(const Request& request) {
  const Node& node = request.node;
  const ops::Conv conv = *node.op.as<ops::Conv>();
  if (!has_constant_weights(node)) return std::nullopt;
  const Shape shape = node.inputs[kWeights]->shape();
  if (conv.groups == 1 || shape[0] != conv.groups || shape[-1] != 1 ||
      shape.count(1, shape.rank() - 2) > WindowRows::kMostLines)
    return std::nullopt;

  Step step = request.step();
  step.inputs = {node.inputs[kX]};
  const Epilogue epilogue(request, std::min(Weights::abilities(node), Epilogue::Abilities::bounds), step);
  std::optional<FloatFilters> by_channel = FloatFilters::of(node, epilogue, true);
  if (!by_channel) return std::nullopt;
  const int64_t taps = shape.count() / shape[0];
  std::vector<float> by_tap(shape.count());
  request.isa.conversions.transpose(by_channel->weights.data(), taps, by_tap.data(), shape[0], shape[0], taps);
  const auto filters = std::make_shared<const Filters>(Filters{Padded(by_tap), by_channel->bias, by_channel->rescaler});
  const bool is_signed = node.inputs[kX]->type.dtype == DType::i8;
  const bool is_words = node.inputs[kX]->type.dtype == DType::i16;
  const int32_t flip = is_signed ? 0x80 : 0;
  const int32_t zero = node.inputs[kX]->type.zero() + flip;

  const auto prepare = [=, &isa = narrowed(request.isa, shape[0])](Inputs in, const Tensor& out, int threads) {
    const WindowRows rows(conv.axes(in[0].shape(), shape), in[0], out,
                          0.2 + static_cast<double>(taps) / 14 + epilogue.cycles(), threads);
    const auto run = [=, &isa, &filters = *filters, &epilogue, spreads = epilogue.prepare(in, out.shape()),
                      size = size_of(out.dtype())](const Call& call, const WindowRows::Piece& piece, int worker) {
      const float* lines[WindowRows::kMostLines];
      for (int64_t i = 0; i < piece.row.line_count; ++i)
        lines[i] = filters.weights.from(piece.kernel_rows[i] * piece.row.kernel * piece.row.channels);
      DepthwiseRow row = {piece.row, lines, filters.bias.from(), epilogue.low(), epilogue.high(), flip, zero};
      std::byte* to = call.out[0].bytes() + piece.offset * size;
      row.out = filters.rescaler ? call.worker_scratch(worker) : to;
      if (filters.rescaler) {
        (is_words ? isa.windows.depthwise_words : isa.windows.depthwise_bytes)(row);
        const Rescale rescale = is_words ? isa.conversions.rescale_integers : isa.conversions.rescale_floats;
        rescale(filters.rescaler->how(), row.out, 0, piece.count, to);
      } else {
        isa.windows.depthwise_floats(row);
      }
      epilogue.run(spreads, call, piece.offset, piece.count);
    };
    return PieceLaunch{rows, run, filters->rescaler ? (rows.largest_piece() + kPadding) * sizeof(float) : 0,
                       out.count() * taps};
  };
  step.kernel = piece_kernel(request,
                             is_words            ? "depthwise int16"
                             : filters->rescaler ? "depthwise int8"
                                                 : "depthwise f32",
                             prepare);
  return step;
}

}  // namespace ulna::cpu
