// Walks the output rows of a depthwise convolution or a pooling.
#pragma once

#include "backends/cpu/kernels.h"
#include "backends/cpu/work.h"
#include "ulna/ops/window.h"

namespace ulna::cpu {

class WindowRows {
 public:
  // More kernel rows than this, in depth and height together, are left to other kernels.
  static constexpr int64_t kMostLines = 256;

  // A piece of an output row.
  struct Piece {
    WindowRow row;
    // For each of the row's lines, which of the kernel's rows it is.
    const int64_t* kernel_rows;
    int64_t z, y;
    // In elements of the output.
    int64_t offset, count;
  };

  WindowRows(const ops::WindowAxes& axes, const Tensor& in, const Tensor& out, double cycles_per_element, int threads)
      : axes_(axes),
        channels_(out.shape()[-1]),
        line_bytes_(axes[2].input * channels_ * static_cast<int64_t>(size_of(in.dtype()))),
        // Long rows go in pieces that stay in cache, and that threads can share. 56 suits blocks of both 7 and 8.
        width_(std::min(axes[2].output, round_up(std::max<int64_t>(4096 / channels_, 1), 56))),
        pieces_per_row_(ceil_div(axes[2].output, width_)) {
    const int64_t rows = out.count() / channels_ / axes[2].output;
    split_ = Split::by_cost(rows * pieces_per_row_, static_cast<double>(largest_piece()) * cycles_per_element, threads);
  }

  // In elements.
  int64_t largest_piece() const { return width_ * channels_; }

  // Calls visit(piece, worker) for all of input 0 and output 0. It is left to the visitor to set `row.out`.
  template <class Visitor>
  void run(const Call& call, const Visitor& visit) const {
    split_.run(call, [&](int64_t first, int64_t last, int worker) { run_pieces(call, first, last, worker, visit); });
  }
  // The same for some rows, on this thread.
  template <class Visitor>
  void run_rows(const Call& call, int64_t first, int64_t last, const Visitor& visit) const {
    run_pieces(call, first * pieces_per_row_, last * pieces_per_row_, 0, visit);
  }

 private:
  template <class Visitor>
  void run_pieces(const Call& call, int64_t first, int64_t last, int worker, const Visitor& visit) const {
    const auto& [depth, height, width] = axes_;
    const std::byte* lines[kMostLines];
    int64_t kernel_rows[kMostLines];
    Piece piece = {{lines, 0, channels_, width.input, width.kernel, width.stride, width.dilation, width.pad_begin,
                    first % pieces_per_row_ * width_, 0, nullptr},
                   kernel_rows,
                   0,
                   0,
                   0,
                   0};
    const int64_t row = first / pieces_per_row_;
    piece.y = row % height.output;
    piece.z = row / height.output % depth.output;
    int64_t image = row / height.output / depth.output;
    piece.offset = (row * width.output + piece.row.first) * channels_;
    for (int64_t index = first; index < last; ++index, piece.offset += piece.count) {
      piece.row.last = std::min(piece.row.first + width_, width.output);
      piece.count = (piece.row.last - piece.row.first) * channels_;
      int64_t count = 0;
      for (int64_t tap_z = 0; tap_z < depth.kernel; ++tap_z) {
        for (int64_t tap_y = 0; tap_y < height.kernel; ++tap_y) {
          const int64_t z = depth.reach(piece.z, tap_z);
          const int64_t y = height.reach(piece.y, tap_y);
          if (z < 0 || z >= depth.input || y < 0 || y >= height.input) continue;
          kernel_rows[count] = tap_z * height.kernel + tap_y;
          lines[count++] = call.in[0].bytes() + ((image * depth.input + z) * height.input + y) * line_bytes_;
        }
      }
      piece.row.line_count = count;
      visit(piece, worker);

      piece.row.first = piece.row.last == width.output ? 0 : piece.row.last;
      if (piece.row.first > 0 || ++piece.y < height.output) continue;
      piece.y = 0;
      if (++piece.z < depth.output) continue;
      piece.z = 0;
      ++image;
    }
  }

  ops::WindowAxes axes_;
  int64_t channels_, line_bytes_, width_, pieces_per_row_;
  Split split_;
};

struct PieceLaunch {
  WindowRows rows;
  std::function<void(const Call&, const WindowRows::Piece&, int worker)> run;
  size_t worker_scratch;
  int64_t products;
};
using PreparePieces = std::function<PieceLaunch(Inputs in, const Tensor& out, int threads)>;

// The kernel of a convolution that works piece by piece. It also gives the request its line kernel.
Kernel piece_kernel(const Request& request, std::string name, const PreparePieces& prepare);

}  // namespace ulna::cpu
