// Winograd's convolution, for filters of 3 x 3: a quarter of the products.
//
// The weights are transformed on the way, from the panels that the direct convolution uses. That costs a little on each
// run, but takes no memory or load time, reads a quarter as much, and leaves the choice to each shape.
#pragma once

#include <atomic>

#include "backends/cpu/weights.h"
#include "backends/cpu/work.h"

namespace ulna::cpu {

// Its time over the direct convolution's, which is infinite where it does not apply.
double winograd_share(const Tile& tile, const WeightLayout& layout, const ops::WindowAxes& axes);

// On floats the transforms spread a NaN, and turn an infinity into one. Then `direct` does the work again.
Launch winograd(const Isa& isa, const Weights& weights, const Epilogue& epilogue, const ops::WindowAxes& axes,
                Inputs in, const Tensor& out, int threads, Launch direct);

// The same along one axis, for filters of other sizes and dilated ones: up to half the products.
double winograd_lines_share(const Tile& tile, const WeightLayout& layout, const ops::WindowAxes& window);
Launch winograd_lines(const Isa& isa, const Weights& weights, const Epilogue& epilogue, const ops::WindowAxes& axes,
                      Inputs in, const Tensor& out, int threads, Launch direct);

// One of the two, or null where neither pays.
decltype(&winograd) choose_winograd(const Weights& weights, const ops::WindowAxes& axes);

// Threads share blocks of tiles, or the panels where there are too few blocks.
struct WinogradWork {
  WinogradWork() = default;
  WinogradWork(const Panels& all, int64_t tiles, int64_t block_count, int64_t shares)
      : blocks(tiles, block_count >= shares ? round_up(block_count, shares) : block_count, all.tile().rows),
        panels(all.count(), block_count >= shares ? 1 : shares) {}

  // Calls run_block(block, share of the panels, scratch) for each pair. False if any of them was.
  template <class RunBlock>
  bool run(const Call& call, const RunBlock& run_block) const {
    std::atomic<bool> is_finite = true;
    call.workers.for_each(blocks.chunks() * panels.chunks(), [&](int64_t chunk, int worker) {
      if (!run_block(chunk / panels.chunks(), chunk % panels.chunks(), call.worker_scratch(worker))) is_finite = false;
    });
    return is_finite;
  }

  Split blocks, panels;
};

template <class Fast>
Launch unless_not_finite(Fast fast, Launch direct) {
  direct.worker_scratch = std::max(direct.worker_scratch, fast.worker_scratch());
  direct.run = [fast = std::move(fast), again = std::move(direct.run)](const Call& call) {
    if (!fast.run(call)) again(call);
  };
  return direct;
}

}  // namespace ulna::cpu
