// Transposed convolution: one product gives what each input pixel adds at each tap, and then each output row collects
// its share.
#include "backends/cpu/byte_panels.h"
#include "backends/cpu/weights.h"
#include "backends/cpu/work.h"
#include "core/system.h"
#include "graph/strided_copy.h"

namespace ulna::cpu {
namespace {

constexpr int64_t kPixelsAtOnce = 96;

struct Packed {
  // Each channel makes one: there is no product, and the input is scaled as it is collected.
  bool is_depthwise() const { return groups > 1 && per_group == 1 && depth == 1; }

  int64_t groups, per_group, taps, depth;
  // A group's columns are [taps][per_group], and then zeros up to a whole vector.
  Panels panels;
  std::shared_ptr<std::byte> weights;
  // Its weights are kept only if it is depthwise, as [taps][groups]. With one group, its bias repeats for each tap.
  FloatFilters filters;
  // Of quantized input, to integers without their zero point.
  Codec reader;
  // Set if the weights are packed as bytes instead. Their sums become floats too.
  std::optional<BytePanels> byte_panels = {};
  Padded<float> ones = {}, zeros = {};

  bool decodes() const { return !reader.is_plain() && !byte_panels; }
  int64_t group_size() const { return byte_panels ? byte_panels->byte_size() : panels.byte_size(); }
  int64_t scratch_size() const { return byte_panels ? byte_panels->scratch_size(kPixelsAtOnce) : 0; }
};

// Puts a group's weights in the order [taps][per_group][depth].
void order_by_tap(const Packed& packed, const void* weights, int64_t size, int64_t group, void* to) {
  const int64_t taps = packed.taps, per_group = packed.per_group, depth = packed.depth;
  copy_strided(
      std::array<Copy::Axis, 3>{{{taps, depth, per_group * depth}, {per_group, taps * depth, depth}, {depth, 1, 1}}},
      size, static_cast<const std::byte*>(weights) + group * taps * per_group * depth * size,
      static_cast<std::byte*>(to));
}

void pack_bytes(const Isa& isa, const Tensor& weights, Packed& packed) {
  const int64_t columns = packed.taps * packed.per_group;
  const BytePanels& panels = packed.byte_panels.emplace(isa, columns, packed.depth);
  packed.weights = allocate(times(packed.groups, panels.byte_size()));
  packed.ones = Padded(std::vector(std::max(columns, kPixelsAtOnce), 1.0F));
  packed.zeros = Padded(std::vector<float>(columns));
  const std::vector<int32_t>& by_channel = weights.type().quantization->zeros;
  const std::shared_ptr<std::byte> scratch = allocate(panels.scratch_size(columns));
  std::vector<std::byte> by_tap(columns * packed.depth);
  std::vector<int32_t> zeros(columns);
  for (int64_t group = 0; group < packed.groups; ++group) {
    order_by_tap(packed, weights.bytes(), 1, group, by_tap.data());
    for (int64_t i = 0; i < columns; ++i)
      zeros[i] = by_channel[(group * packed.per_group + i % packed.per_group) % by_channel.size()];
    panels.pack({by_tap.data(), weights.dtype(), columns, packed.depth, false, zeros},
                packed.weights.get() + group * panels.byte_size(), scratch.get());
  }
}

void pack_floats(const std::vector<float>& weights, Packed& packed) {
  packed.weights = allocate(times(packed.groups, packed.group_size()));
  std::vector<float> by_tap(packed.panels.columns() * packed.depth);
  for (int64_t group = 0; group < packed.groups; ++group) {
    order_by_tap(packed, weights.data(), 4, group, by_tap.data());
    packed.panels.pack(by_tap.data(), packed.depth, 1, packed.weights.get() + group * packed.group_size());
  }
}

// One group's products for `count` pixels. `x` holds floats, or bytes if the weights do.
void multiply(const Packed& packed, const Call& call, const void* x, int64_t count, int64_t group, const float* bias,
              float* to, std::byte* scratch) {
  const int64_t stride = packed.groups * packed.depth;
  const int64_t to_stride = packed.groups * packed.panels.columns();
  const std::byte* weights = packed.weights.get() + group * packed.group_size();
  to += group * packed.panels.columns();
  if (!packed.byte_panels)
    return packed.panels.multiply(static_cast<const float*>(x) + group * packed.depth, stride, count, weights, bias, to,
                                  to_stride);
  const Type& type = call.in[kX].type();
  TileArgs result = {};
  result.c_stride = to_stride;
  result.scales = {packed.ones.from(), packed.ones.from()};
  result.late_bias = bias ? bias : packed.zeros.from();
  for (int64_t done = 0; done < count; done += kPixelsAtOnce) {
    result.c = to + done * to_stride;
    packed.byte_panels->multiply({static_cast<const std::byte*>(x) + done * stride + group * packed.depth, type.dtype,
                                  std::min(kPixelsAtOnce, count - done), stride, false, type.quantization->zeros},
                                 weights, result, scratch);
  }
}

std::shared_ptr<const Packed> pack(const Isa& isa, const Node& node, int64_t groups, FloatFilters filters) {
  const Shape& shape = node.inputs[kWeights]->shape();
  const int64_t per_group = shape[0] / groups;
  const int64_t taps = shape.count(1, shape.rank() - 1);
  const int64_t depth = shape[-1];
  const Panels panels(isa, isa.tiles.floats, round_up(taps * per_group, isa.tiles.floats.lanes), depth);
  const Type& x = node.inputs[kX]->type;
  const Codec reader(isa, x.is_quantized() ? Encoding::quantized(x.dtype, 1, x.zero()) : x.encoding());
  const std::vector<float> given = std::exchange(filters.weights, {});
  const auto packed =
      std::make_shared<Packed>(Packed{groups, per_group, taps, depth, panels, nullptr, std::move(filters), reader});
  if (packed->is_depthwise()) {
    packed->filters.weights.resize(given.size());
    isa.conversions.transpose(given.data(), taps, packed->filters.weights.data(), groups, groups, taps);
    return packed;
  }
  const Tensor& stored = node.inputs[kWeights]->known;
  if (x.is_quantized() && size_of(stored.dtype()) == 1 && depth <= BytePanels::kDeepest)
    pack_bytes(isa, stored, *packed);
  else
    pack_floats(given, *packed);
  if (groups > 1) return packed;
  std::vector<float> bias(panels.columns());
  for (int64_t i = 0; i < std::ssize(bias); ++i) bias[i] = *packed->filters.bias.from(i % per_group);
  packed->filters.bias = Padded(bias);
  return packed;
}

// The input index that reaches an output index at a tap, or -1.
int64_t source_of(const ops::WindowAxis& axis, int64_t output, int64_t tap) {
  const int64_t distance = output - axis.reach(0, tap);
  return distance >= 0 && distance % axis.stride == 0 && distance / axis.stride < axis.input ? distance / axis.stride
                                                                                             : -1;
}

// How many input indices lie before an output index at a tap.
int64_t inputs_before(const ops::WindowAxis& axis, int64_t output, int64_t tap = 0) {
  return std::clamp<int64_t>(ceil_div(output - axis.reach(0, tap), axis.stride), 0, axis.input);
}

// The lines of the input, counted through the batch, among which are all that an output row collects from.
std::pair<int64_t, int64_t> lines_for(const ops::WindowAxes& axes, int64_t row) {
  const auto& [depth, height, width] = axes;
  const int64_t image = row / height.output / depth.output * depth.input * height.input;
  const bool is_flat = depth.input == 1 && depth.output == 1;
  const ops::WindowAxis& axis = is_flat ? height : depth;
  const int64_t index = is_flat ? row % height.output : row / height.output % depth.output;
  const int64_t lines = is_flat ? 1 : height.input;
  return {image + inputs_before(axis, index, axis.kernel - 1) * lines, image + inputs_before(axis, index + 1) * lines};
}

// The products of a line lie at its number modulo `slots`.
void collect_row(const Isa& isa, const Packed& packed, const ops::WindowAxes& axes, const float* products,
                 int64_t slots, int64_t row, float* to) {
  const auto& [depth, height, width] = axes;
  const int64_t channels = packed.groups * packed.per_group;
  const int64_t pixel_size = packed.is_depthwise() ? channels : packed.groups * packed.panels.columns();
  const int64_t length = width.output * channels;
  std::copy_n(packed.filters.bias.from(), channels, to);
  for (int64_t done = channels; done < length; done *= 2) std::copy_n(to, std::min(done, length - done), to + done);
  for (int64_t line_tap = 0; line_tap < depth.kernel * height.kernel; ++line_tap) {
    const int64_t z = source_of(depth, row / height.output % depth.output, line_tap / height.kernel);
    const int64_t y = source_of(height, row % height.output, line_tap % height.kernel);
    if (z < 0 || y < 0) continue;
    const float* line = products + ((row / height.output / depth.output * depth.input + z) * height.input + y) % slots *
                                       width.input * pixel_size;
    for (int64_t tap = 0; tap < width.kernel; ++tap) {
      const int64_t first = inputs_before(width, 0, tap);
      const int64_t count = inputs_before(width, width.output, tap) - first;
      if (count <= 0) continue;
      const int64_t index = line_tap * width.kernel + tap;
      const float* from = line + first * pixel_size;
      float* sums = to + width.reach(first, tap) * channels;
      if (packed.is_depthwise()) {
        isa.rows.accumulate(from, pixel_size, &packed.filters.weights[index * channels], sums, width.stride * channels,
                            count, channels);
        continue;
      }
      for (int64_t group = 0; group < packed.groups; ++group)
        isa.rows.accumulate(from + group * packed.panels.columns() + index * packed.per_group, pixel_size, nullptr,
                            sums + group * packed.per_group, width.stride * channels, count, packed.per_group);
    }
  }
}

// Lets `sum` write a part of the output as floats, and finishes it. Sums that must be rescaled go through `spare`.
template <class Sum>
void make_part(const Isa& isa, const Packed& packed, const Epilogue& epilogue, const Chain::Spreads& spreads,
               const Call& call, int64_t first, int64_t count, float* spare, const Sum& sum) {
  const std::optional<Rescaler>& rescaler = packed.filters.rescaler;
  sum(rescaler ? spare : call.output<float>() + first);
  if (rescaler)
    isa.conversions.rescale_floats(rescaler->how(), spare, 0, count,
                                   call.out[0].bytes() + first * size_of(call.out[0].dtype()));
  epilogue.run(spreads, call, first, count);
}

bool tiles_output(const ops::WindowAxis& axis) {
  return axis.kernel == axis.stride && axis.extent() == axis.kernel && axis.pad_begin == 0 &&
         axis.output == axis.input * axis.stride;
}

// Each output pixel has one source, so the products of a piece of an input row only need to be put in their places.
Launch prepare_tiling(const Isa& isa, const Packed& packed, const Epilogue& epilogue, const ops::WindowAxes& axes,
                      Inputs in, const Tensor& out, int threads) {
  const int64_t columns = packed.panels.columns();
  const int64_t run = axes[2].kernel * packed.per_group;
  const int64_t pixels = in[kX].count() / packed.depth;
  const int64_t piece = std::min(axes[2].input, round_up(4096 / columns + 1, 48));
  const Split split =
      Split::by_cost(pixels, static_cast<double>(columns * (packed.depth + 4)) / 16, threads, axes[2].input);
  ScratchLayout scratch;
  scratch.add(times(piece, columns * 4));
  const size_t decoded_at = scratch.add(packed.decodes() ? piece * packed.depth * 4 : packed.scratch_size());
  const size_t spare_at = scratch.add(packed.filters.rescaler ? (piece * run + kPadding) * 4 : 0);
  const auto work = [=, &isa, &packed, &epilogue, spreads = epilogue.prepare(in, out.shape())](const Call& call) {
    split.run(call, [&](int64_t first, int64_t last, int worker) {
      const auto& [depth, height, width] = axes;
      std::byte* own = call.worker_scratch(worker);
      for (int64_t count = 0; first < last; first += count) {
        const int64_t line = first / width.input;
        count = std::min(piece, width.input - first % width.input);
        if (packed.decodes())
          packed.reader.decode(call.in[kX].bytes(), first * packed.depth, count * packed.depth,
                               at<float>(own, decoded_at));
        multiply(
            packed, call,
            packed.decodes() ? own + decoded_at : call.in[kX].bytes() + first * packed.depth * packed.reader.size(),
            count, 0, packed.filters.bias.from(), at<float>(own, 0), own + decoded_at);
        for (int64_t tap = 0; tap < depth.kernel * height.kernel; ++tap) {
          const int64_t row = (line / height.input * depth.kernel + tap / height.kernel) * height.output +
                              height.reach(line % height.input, tap % height.kernel);
          make_part(isa, packed, epilogue, spreads, call, (row * width.input + first % width.input) * run, count * run,
                    at<float>(own, spare_at), [&](float* to) {
                      // Pairs of floats move as single elements.
                      const int64_t unit = run == 2 ? 2 : 1;
                      const Copy::Axis plane[] = {{count, columns / unit, run / unit}, {run, 1, 1}};
                      copy_strided(std::span(plane, run == unit ? 1 : 2), 4 * unit, own + tap * run * 4,
                                   reinterpret_cast<std::byte*>(to));
                    });
        }
      }
    });
  };
  return {work, 0, scratch.size(), pixels * packed.taps * packed.per_group * packed.depth};
}

Launch prepare(const Isa& isa, const Packed& packed, const Epilogue& epilogue, const ops::WindowAxes& axes, Inputs in,
               const Tensor& out, int threads) {
  if (packed.groups == 1 && std::ranges::all_of(axes, tiles_output))
    return prepare_tiling(isa, packed, epilogue, axes, in, out, threads);
  const int64_t depth = packed.groups * packed.depth;
  const int64_t pixels = in[kX].count() / depth;
  const int64_t pixel_size = packed.is_depthwise() ? 0 : packed.groups * packed.panels.columns();
  const int64_t row_length = axes[2].output * out.shape()[-1];
  const int64_t rows = out.count() / row_length;
  const int64_t width = axes[2].input;
  // The output is made in bands, whose products stay in the cache.
  constexpr int64_t kBandBytes = 256 << 10;
  const int64_t band_pixels =
      packed.is_depthwise() ? pixels : threads * std::max(kBandBytes / (pixel_size * 4), kPixelsAtOnce);
  const int64_t band = ceil_div(rows, std::max<int64_t>(pixels / std::max<int64_t>(band_pixels, 1), 1));
  const auto lines_of_band = [=](int64_t row) {
    return std::pair(lines_for(axes, row).first, lines_for(axes, std::min(row + band, rows) - 1).second);
  };
  int64_t slots = std::max<int64_t>(packed.is_depthwise() && width > 0 ? pixels / width : 0, 1);
  for (int64_t row = 0; row < rows; row += band)
    slots = std::max(slots, lines_of_band(row).second - lines_of_band(row).first);
  ScratchLayout scratch;
  scratch.add(times(slots * width, pixel_size * 4));
  const size_t decoded_at = scratch.add(packed.decodes() ? slots * width * depth * 4 : 0);

  const auto run = [=, &isa, &packed, &epilogue, spreads = epilogue.prepare(in, out.shape())](const Call& call) {
    auto* products = at<float>(call.shared_scratch, 0);
    auto* decoded = at<float>(call.shared_scratch, decoded_at);
    const auto make_products = [&](int64_t first, int64_t last, int worker) {
      for (int64_t count = 0; first < last; first += count) {
        const int64_t place = first % (slots * width);
        count = std::min(last - first, slots * width - place);
        const void* from = call.in[kX].bytes() + first * depth * packed.reader.size();
        if (packed.decodes()) {
          from = decoded + place * depth;
          packed.reader.decode(call.in[kX].bytes(), first * depth, count * depth, decoded + place * depth);
        }
        for (int64_t group = 0; group < packed.groups && !packed.is_depthwise(); ++group)
          multiply(packed, call, from, count, group, nullptr, products + place * pixel_size,
                   call.worker_scratch(worker));
      }
    };
    const float* terms = !packed.is_depthwise() ? products : packed.decodes() ? decoded : call.input<float>(kX);
    for (int64_t top = 0, done = 0; top < rows; top += band) {
      const int64_t start = std::max(done, lines_of_band(top).first * width);
      done = lines_of_band(top).second * width;
      Split::by_cost(done - start, static_cast<double>(pixel_size * (packed.depth + 4)) / 16, threads, 24)
          .run(call,
               [&](int64_t first, int64_t last, int worker) { make_products(start + first, start + last, worker); });
      Split::by_cost(std::min(band, rows - top), static_cast<double>(row_length), threads)
          .run(call, [&](int64_t first, int64_t last, int worker) {
            for (int64_t row = top + first; row < top + last; ++row)
              make_part(isa, packed, epilogue, spreads, call, row * row_length, row_length,
                        call.worker_scratch<float>(worker),
                        [&](float* to) { collect_row(isa, packed, axes, terms, slots, row, to); });
          });
    }
  };
  const int64_t spare_size = packed.filters.rescaler ? (row_length + kPadding) * 4 : 0;
  return {run, scratch.size(), static_cast<size_t>(std::max(spare_size, packed.scratch_size())),
          pixels * packed.taps * packed.per_group * depth};
}

}  // namespace

std::optional<Step> transposed_convolution(const Request& request) {
  constexpr size_t kOutputSizes = 5;
  const Node& node = request.node;
  if (!has_constant_weights(node)) return std::nullopt;
  const ops::ConvTranspose op = *node.op.as<ops::ConvTranspose>();
  Step step = request.step();
  step.inputs = {node.inputs[kX], nullptr, nullptr, nullptr, nullptr, node.input(kOutputSizes)};
  const Epilogue epilogue(
      request, node.output()->type.is_quantized() ? Epilogue::Abilities::bounds : Epilogue::Abilities::none, step);
  std::optional<FloatFilters> filters = FloatFilters::of(node, epilogue);
  if (!filters) return std::nullopt;
  const std::shared_ptr<const Packed> packed = pack(request.isa, node, op.groups, *std::move(filters));
  step.kernel = {"transposed convolution",
                 [=, &isa = request.isa, weights = node.inputs[kWeights]->type](Inputs in, Outputs out, int threads) {
                   std::vector<Tensor> operands(in.begin(), in.end());
                   operands[kWeights] = Tensor::placeholder(weights);
                   return prepare(isa, *packed, epilogue, op.axes(operands), in, out[0], threads);
                 }};
  return step;
}

}  // namespace ulna::cpu
