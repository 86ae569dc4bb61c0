#include "backends/cpu/winograd.h"

namespace ulna::cpu {
namespace {

constexpr int kPlanes = 36;
constexpr int64_t kMostTiles = 54;
constexpr int64_t kSliceFloats = 6144;
// Keeps planes from sharing cache sets. In bytes.
constexpr int64_t kPlaneGap = 64;

// In units of one step of a tile on one vector.
double winograd_cost(int64_t tiles, int64_t steps, int64_t column_vectors, const Tile& tile) {
  const double transforms =
      static_cast<double>((tile.lanes == 16 ? 300 : 90) * steps * ceil_div(tiles, kMostTiles) * column_vectors +
                          260 * tiles * (ceil_div(steps, tile.lanes) + column_vectors));
  // A step on words takes two instructions.
  return static_cast<double>(kPlanes * (steps + 4) * tiles * column_vectors) +
         transforms * (tile.operands == Operands::floats ? 1 : 0.8);
}

class Winograd {
 public:
  Winograd(const Isa& isa, const Weights& weights, const Epilogue& epilogue, const ops::WindowAxes& axes, Inputs in,
           const Tensor& out, int threads)
      : transforms_(weights.is_float() ? isa.winograd.floats : isa.winograd.words),
        weights_(weights),
        epilogue_(epilogue),
        spreads_(epilogue.prepare(in, out.shape())),
        height_(axes[1]),
        width_(axes[2]),
        depth_(in[0].shape()[-1]),
        channels_(out.shape()[-1]),
        tiles_across_(ceil_div(width_.output, 4)),
        tiles_down_(ceil_div(height_.output, 4)) {
    const Tile& tile = weights.panels().tile();
    const int64_t steps = weights.panels().steps() / 9;
    const int64_t tiles = out.shape()[0] * tiles_down_ * tiles_across_;
    const int64_t shares = std::min<int64_t>(
        threads, chunk_count(winograd_cost(tiles, steps, channels_ / tile.lanes + 1, tile) / 2, threads));
    // Each block of tiles transforms the weights again, and each share of the panels the input.
    const int64_t most = std::clamp<int64_t>((256 << 10) / (kPlanes * 4 * steps) / tile.rows * tile.rows,
                                             steps > 64 ? kMostTiles : 30, kMostTiles);
    const int64_t blocks = ceil_div(tiles, most);
    work_ = {weights.panels(), tiles, blocks, shares};

    const int64_t widest = int64_t{tile.widest_panel_vectors} * tile.lanes;
    row_size_ = round_up(steps, tile.lanes) * 4;
    input_plane_ = work_.blocks.largest() * row_size_ + kPlaneGap;
    // The transformed weights of so many steps are still in the cache when they are used. Only floats sum in slices.
    slice_ = weights.is_float() ? ceil_div(steps, ceil_div(steps, kSliceFloats / widest)) : steps;
    weight_plane_ = slice_ * widest * 4 + kPlaneGap;
    output_plane_ = work_.blocks.largest() * widest * 4 + kPlaneGap;
    inputs_at_ = scratch_.add(kPlanes * input_plane_);
    weights_at_ = scratch_.add(6 * weight_plane_);
    outputs_at_ = scratch_.add(kPlanes * output_plane_);
    if (weights.is_float()) return;
    conversion_ = Split::by_cost(in[0].count(), 0.1, threads, 64);
    shared_.add(in[0].count() * 2);
    sums_at_ = shared_.add((out.count() + kPadding) * 4);
  }

  size_t worker_scratch() const { return scratch_.size(); }
  size_t shared_scratch() const { return shared_.size(); }

  bool run(const Call& call) const {
    conversion_.run(call, [&](int64_t first, int64_t last, int) {
      weights_.convert(call.in[0].bytes() + first, call.shared_scratch + first * 2, last - first,
                       weights_.input_zero());
    });
    return work_.run(
        call, [&](int64_t block, int64_t share, std::byte* scratch) { return run_block(call, block, share, scratch); });
  }

 private:
  struct Place {
    int64_t image, y, x;
  };

  Place place_of(int64_t tile) const {
    return {tile / tiles_across_ / tiles_down_, tile / tiles_across_ % tiles_down_ * 4, tile % tiles_across_ * 4};
  }
  static int within(int64_t count, int most) { return static_cast<int>(std::clamp<int64_t>(count, 0, most)); }

  void transform_input(const Call& call, const Place& place, std::byte* planes) const {
    const int64_t y = place.y - height_.pad_begin;
    const int64_t x = place.x - width_.pad_begin;
    transforms_.input({width_.input * depth_, depth_, within(-y, 6), within(height_.input - y, 6), within(-x, 6),
                       within(width_.input - x, 6), depth_, planes, input_plane_ / weights_.operand_size()},
                      weights_.is_float() ? call.in[0].bytes() : call.shared_scratch,
                      ((place.image * height_.input + y) * width_.input + x) * depth_);
  }

  bool run_block(const Call& call, int64_t block, int64_t share, std::byte* scratch) const {
    const Panels& panels = weights_.panels();
    const int64_t first = work_.blocks.start(block);
    const int64_t count = work_.blocks.start(block + 1) - first;
    std::byte* inputs = scratch + inputs_at_;
    std::byte* weights = scratch + weights_at_;
    std::byte* outputs = scratch + outputs_at_;
    std::byte* sums = weights_.is_float() ? call.out[0].bytes() : call.shared_scratch + sums_at_;
    const float* residual = epilogue_.residual(call);
    const int64_t row_stride = width_.output * channels_;

    struct Target {
      int64_t offset;
      int rows, columns;
    } targets[2 * kMostTiles];
    int64_t offsets[2 * kMostTiles];
    for (int64_t i = 0; i < count; ++i) {
      const Place place = place_of(first + i);
      transform_input(call, place, inputs + i * row_size_);
      targets[i] = {(place.image * height_.output + place.y) * row_stride + place.x * channels_,
                    within(height_.output - place.y, 4), within(width_.output - place.x, 4)};
      offsets[i] = i * row_size_;
    }

    bool is_finite = true;
    for (int64_t panel = work_.panels.start(share); panel < work_.panels.start(share + 1); ++panel) {
      TileArgs args = panels.args(weights_.packed(), panel, panel + 1);
      const std::byte* filters = args.weights;
      const int64_t columns = args.columns;
      args.columns = args.c_stride = round_up(columns, panels.tile().lanes);
      args.row_offsets = offsets;
      args.rows = count;
      const int64_t steps = args.steps / 9;
      const int64_t step_bytes = args.columns * 4;
      for (int64_t step = 0; step < steps; step += slice_) {
        args.steps = std::min(slice_, steps - step);
        // Each plane fetches a quarter of a tap of the next slice, which may be the next panel's.
        const std::byte* next = filters + (step + slice_ < steps ? step + slice_ : 9 * steps) * step_bytes;
        args.upcoming_per_step = args.columns;
        for (int plane = 0; plane < kPlanes; ++plane) {
          args.upcoming = next + plane / 4 * steps * step_bytes + plane % 4 * args.steps * args.columns;
          if (plane % 6 == 0)
            transforms_.weights(plane / 6, filters + step * step_bytes, depth_ * args.columns,
                                args.steps * step_bytes / weights_.operand_size(), weights,
                                weight_plane_ / weights_.operand_size());
          args.a = inputs + plane * input_plane_ + step * 4;
          args.weights = weights + plane % 6 * weight_plane_;
          args.c = outputs + plane * output_plane_;
          args.residual = step > 0 ? static_cast<float*>(args.c) : nullptr;
          panels.tile().multiply(args);
        }
      }
      const int64_t channel = panels.start(panel);
      for (int64_t i = 0; i < count; ++i) {
        const int64_t offset = targets[i].offset + channel;
        is_finite &= transforms_.output({row_stride, channels_, 0, targets[i].rows, 0, targets[i].columns, columns,
                                         outputs + i * args.columns * 4, output_plane_ / 4},
                                        {weights_.bias(channel), sums + offset * 4,
                                         residual ? residual + offset : nullptr, epilogue_.low(), epilogue_.high()});
      }
    }

    const int64_t channel = panels.start(work_.panels.start(share));
    const int64_t columns = panels.start(work_.panels.start(share + 1)) - channel;
    for (int64_t i = 0, end = 0; i < count; i = end) {
      // Tiles that stand side by side are finished together.
      end = std::min(count, i + tiles_across_ - (first + i) % tiles_across_);
      const int64_t pixels = (end - 1 - i) * 4 + targets[end - 1].columns;
      for (int row = 0; row < targets[i].rows; ++row) {
        const int64_t offset = targets[i].offset + row * row_stride + channel;
        if (!weights_.is_float())
          weights_.rescale(at<int32_t>(sums, offset * 4), channels_, pixels, channel, columns,
                           call.out[0].bytes() + offset * weights_.output_size());
        epilogue_.run(spreads_, call, offset, pixels, columns, channels_);
      }
    }
    return is_finite;
  }

  const WinogradTransforms& transforms_;
  const Weights& weights_;
  const Epilogue& epilogue_;
  Chain::Spreads spreads_;
  ops::WindowAxis height_, width_;
  int64_t depth_, channels_, tiles_across_, tiles_down_, slice_;
  WinogradWork work_;
  // In bytes.
  int64_t row_size_, input_plane_, weight_plane_, output_plane_;
  ScratchLayout scratch_;
  size_t inputs_at_, weights_at_, outputs_at_;
  // Integers pass through shared scratch: the input as words, and the sums.
  Split conversion_;
  ScratchLayout shared_;
  size_t sums_at_ = 0;
};

}  // namespace

double winograd_share(const Tile& tile, const WeightLayout& layout, const ops::WindowAxes& axes) {
  const auto fits = [](const ops::WindowAxis& axis) {
    return axis.kernel == 3 && axis.stride == 1 && axis.dilation == 1;
  };
  const bool is_flat = axes[0].input == 1 && axes[0].kernel == 1 && axes[0].output == 1 && axes[0].pad_begin == 0;
  if (tile.lanes == 1 || layout.groups != 1 || !is_flat || !fits(axes[1]) || !fits(axes[2])) return INFINITY;
  const int64_t steps = layout.taps * layout.depth / (tile.operands == Operands::floats ? 9 : 18);
  const int64_t vectors = ceil_div(layout.columns, tile.lanes);
  const int64_t tiles = ceil_div(axes[1].output, 4) * ceil_div(axes[2].output, 4);
  const double direct = static_cast<double>(axes[1].output * axes[2].output) * static_cast<double>(9 * steps * vectors);
  return winograd_cost(tiles, steps, vectors, tile) / direct;
}

decltype(&winograd) choose_winograd(const Weights& weights, const ops::WindowAxes& axes) {
  constexpr double kWorthwhile = 0.85;
  const Tile& tile = weights.panels().tile();
  const bool is_real = weights.is_float() && !weights.is_recoded() && tile.steps_together == 1;
  const bool is_exact = weights.operands() == Operands::words && weights.input_size() == 1 && weights.rescaler() &&
                        weights.layout().depth % 2 == 0 && weights.largest_product() < kLargestWinogradSum;
  if ((is_real || is_exact) && winograd_share(tile, weights.layout(), axes) < kWorthwhile) return winograd;
  return is_real && winograd_lines_share(tile, weights.layout(), axes) < kWorthwhile ? winograd_lines : nullptr;
}

Launch winograd(const Isa& isa, const Weights& weights, const Epilogue& epilogue, const ops::WindowAxes& axes,
                Inputs in, const Tensor& out, int threads, Launch direct) {
  Winograd fast(isa, weights, epilogue, axes, in, out, threads);
  direct.shared_scratch = std::max(direct.shared_scratch, fast.shared_scratch());
  return unless_not_finite(std::move(fast), std::move(direct));
}

}  // namespace ulna::cpu
