// Winograd's F(4, 3) along one axis, for float32 filters of any length: they are cut into groups of three taps, and
// each group takes half the products.
#include "backends/cpu/winograd.h"

namespace ulna::cpu {
namespace {

constexpr int kPlanes = 6;
constexpr int64_t kMostTiles = 96;
constexpr int64_t kPlaneGap = 16;

// The axis that is transformed, and the one inside it, which may be trivial.
struct Axes {
  ops::WindowAxis along, across;
};

std::optional<Axes> axes_of(const ops::WindowAxes& axes) {
  const auto is_batch = [](const ops::WindowAxis& axis) {
    return axis.kernel == 1 && axis.output == axis.input && axis.stride == 1 && axis.pad_begin == 0;
  };
  if (!is_batch(axes[0])) return std::nullopt;
  const Axes result = is_batch(axes[1]) ? Axes{axes[2], {}} : Axes{axes[1], axes[2]};
  return result.along.stride == 1 ? std::optional(result) : std::nullopt;
}

// A tile is four outputs, one dilation apart.
int64_t tiles_along(const ops::WindowAxis& axis) { return ceil_div(axis.output, 4 * axis.dilation) * axis.dilation; }

class WinogradLines {
 public:
  WinogradLines(const Isa& isa, const Weights& weights, const Epilogue& epilogue, const Axes& axes, Inputs in,
                const Tensor& out, int threads)
      : routines_(isa.winograd),
        weights_(weights),
        epilogue_(epilogue),
        spreads_(epilogue.prepare(in, out.shape())),
        along_(axes.along),
        across_(axes.across),
        depth_(in[0].shape()[-1]),
        channels_(out.shape()[-1]),
        groups_(ceil_div(along_.kernel, 3)),
        slab_(across_.kernel * depth_),
        tiles_along_(tiles_along(along_)) {
    const Tile& tile = weights.panels().tile();
    const int64_t steps = groups_ * slab_;
    const int64_t tiles = out.count() / channels_ / along_.output * tiles_along_;
    const int64_t shares =
        std::min<int64_t>(threads, chunk_count(static_cast<double>(out.count() * steps) / 10, threads));
    // Each block of tiles transforms the weights again, so a block may be small only if they are few.
    const int64_t least = channels_ <= 2 * tile.lanes ? 18 : 48;
    const int64_t blocks =
        ceil_div(tiles, std::clamp<int64_t>((128 << 10) / (kPlanes * 4 * steps), least, kMostTiles - tile.rows));
    work_ = {weights.panels(), tiles, blocks, shares};
    finishing_ = Split::by_cost(epilogue.cycles() > 0 ? out.count() : 0, epilogue.cycles(), threads, 64);

    const int64_t widest = int64_t{tile.widest_panel_vectors} * tile.lanes;
    input_plane_ = round_up(work_.blocks.largest() * steps, kPlaneGap) + kPlaneGap;
    weight_plane_ = steps * widest + kPlaneGap;
    output_plane_ = work_.blocks.largest() * widest + kPlaneGap;
    inputs_at_ = scratch_.add(kPlanes * input_plane_ * 4);
    weights_at_ = scratch_.add(kPlanes * weight_plane_ * 4);
    outputs_at_ = scratch_.add(kPlanes * output_plane_ * 4);
  }

  size_t worker_scratch() const { return scratch_.size(); }

  bool run(const Call& call) const {
    const bool is_finite = work_.run(
        call, [&](int64_t block, int64_t share, std::byte* scratch) { return run_block(call, block, share, scratch); });
    finishing_.run(call, [&](int64_t first, int64_t last, int) { epilogue_.run(spreads_, call, first, last - first); });
    return is_finite;
  }

 private:
  void transform_input(const float* image, int64_t y, int64_t x, float* planes) const {
    // The taps across lie side by side unless they are dilated.
    const int64_t run = across_.dilation == 1 ? across_.kernel : 1;
    for (int64_t group = 0; group < groups_; ++group) {
      for (int64_t tap = 0; tap < across_.kernel; tap += run, planes += run * depth_) {
        const int64_t left = across_.reach(x, tap);
        const int64_t first = std::clamp<int64_t>(-left, 0, run);
        const int64_t last = std::clamp(across_.input - left, first, run);
        const float* lines[kPlanes];
        for (int i = 0; i < kPlanes; ++i) {
          const int64_t row = along_.reach(y, 3 * group + i);
          lines[i] = row >= 0 && row < along_.input && first < last
                         ? image + (row * across_.input + left + first) * depth_
                         : nullptr;
          if (last - first < run) std::fill_n(planes + i * input_plane_, run * depth_, 0.0F);
        }
        routines_.line_input(lines, (last - first) * depth_, planes + first * depth_, input_plane_);
      }
    }
  }

  bool run_block(const Call& call, int64_t block, int64_t share, std::byte* scratch) const {
    const Panels& panels = weights_.panels();
    const int64_t first = work_.blocks.start(block);
    const int64_t count = work_.blocks.start(block + 1) - first;
    const int64_t steps = groups_ * slab_;
    auto* inputs = at<float>(scratch, inputs_at_);
    auto* weights = at<float>(scratch, weights_at_);
    auto* outputs = at<float>(scratch, outputs_at_);
    const float* residual = epilogue_.residual(call);

    struct Target {
      int64_t offset;
      int rows;
    } targets[2 * kMostTiles];
    int64_t offsets[2 * kMostTiles];
    for (int64_t i = 0; i < count; ++i) {
      const int64_t x = (first + i) % across_.output;
      const int64_t tile = (first + i) / across_.output % tiles_along_;
      const int64_t image = (first + i) / across_.output / tiles_along_;
      const int64_t y = tile * 4 - tile % along_.dilation * 3;
      transform_input(call.input<float>(0) + image * along_.input * across_.input * depth_, y, x, inputs + i * steps);
      targets[i] = {((image * along_.output + y) * across_.output + x) * channels_,
                    static_cast<int>(std::clamp<int64_t>(ceil_div(along_.output - y, along_.dilation), 0, 4))};
      offsets[i] = i * steps * 4;
    }

    bool is_finite = true;
    for (int64_t panel = work_.panels.start(share); panel < work_.panels.start(share + 1); ++panel) {
      TileArgs args = panels.args(weights_.packed(), panel, panel + 1);
      const int64_t columns = args.columns;
      args.columns = args.c_stride = round_up(columns, panels.tile().lanes);
      const int64_t size = slab_ * args.columns;
      for (int64_t group = 0; group < groups_; ++group)
        routines_.line_weights(reinterpret_cast<const float*>(args.weights) + 3 * group * size,
                               std::min<int64_t>(along_.kernel - 3 * group, 3), size, weights + group * size,
                               weight_plane_);
      args.row_offsets = offsets;
      args.rows = count;
      args.steps = steps;
      for (int plane = 0; plane < kPlanes; ++plane) {
        args.a = reinterpret_cast<const std::byte*>(inputs + plane * input_plane_);
        args.weights = reinterpret_cast<const std::byte*>(weights + plane * weight_plane_);
        args.c = outputs + plane * output_plane_;
        panels.tile().multiply(args);
      }
      const int64_t channel = panels.start(panel);
      for (int64_t i = 0; i < count; ++i) {
        if (targets[i].rows == 0) continue;
        const int64_t offset = targets[i].offset + channel;
        is_finite &= routines_.line_output({along_.dilation * across_.output * channels_, 0, 0, targets[i].rows, 0, 1,
                                            columns, outputs + i * args.columns, output_plane_},
                                           {weights_.bias(channel), call.output<float>() + offset,
                                            residual ? residual + offset : nullptr, epilogue_.low(), epilogue_.high()});
      }
    }
    return is_finite;
  }

  const WinogradRoutines& routines_;
  const Weights& weights_;
  const Epilogue& epilogue_;
  Chain::Spreads spreads_;
  ops::WindowAxis along_, across_;
  // A slab is the weights of one column for one tap along.
  int64_t depth_, channels_, groups_, slab_, tiles_along_;
  WinogradWork work_;
  Split finishing_;
  // In floats.
  int64_t input_plane_, weight_plane_, output_plane_;
  ScratchLayout scratch_;
  size_t inputs_at_, weights_at_, outputs_at_;
};

}  // namespace

double winograd_lines_share(const Tile& tile, const WeightLayout& layout, const ops::WindowAxes& window) {
  const std::optional<Axes> axes = axes_of(window);
  const int lanes = tile.lanes;
  if (!axes || lanes == 1 || layout.groups != 1) return INFINITY;
  // In vector multiply-adds, for one line of outputs.
  const double slab = static_cast<double>(layout.taps * layout.depth) / static_cast<double>(axes->along.kernel);
  const auto vectors = static_cast<double>(ceil_div(layout.columns, lanes));
  const auto groups = static_cast<double>(ceil_div(axes->along.kernel, 3));
  const auto tiles = static_cast<double>(tiles_along(axes->along));
  const double tiles_per_block = std::min(tiles * static_cast<double>(axes->across.output), 48.0);
  const double per_tile =
      vectors * (kPlanes * (groups * slab + 8) + 30 + (lanes == 16 ? 72 : 24) * groups * slab / tiles_per_block) +
      groups * (70 + 24 * slab / lanes);
  return tiles * per_tile / (static_cast<double>(axes->along.output * axes->along.kernel) * slab * vectors);
}

Launch winograd_lines(const Isa& isa, const Weights& weights, const Epilogue& epilogue, const ops::WindowAxes& axes,
                      Inputs in, const Tensor& out, int threads, Launch direct) {
  return unless_not_finite(WinogradLines(isa, weights, epilogue, *axes_of(axes), in, out, threads), std::move(direct));
}

}  // namespace ulna::cpu
