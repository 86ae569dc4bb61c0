#include "ulna/ops/sample.h"

#include "ops/rules.h"
#include "ops/taps.h"

namespace ulna::ops {
namespace {

struct Tap {
  int64_t index;
  double weight;
};
using Taps = std::vector<Tap>;

// From taps over some axes and taps along the next, whose length is `size`, to taps over all of them.
void extend(const Taps& outer, const Taps& inner, int64_t size, Taps& result) {
  result.clear();
  for (const Tap& a : outer)
    for (const Tap& b : inner) result.push_back({a.index * size + b.index, a.weight * b.weight});
}

Taps taps_of(const RoiSpan& span, int64_t cell) {
  Taps taps;
  span.for_taps(cell, [&](int64_t pixel, double weight) { taps.push_back({pixel, weight}); });
  return taps;
}

}  // namespace

void GridSample::infer(Inputs in, Types out) const {
  require_float(in[1]);
  const Shape &x = in[0].shape(), &grid = in[1].shape();
  require(x.rank() >= 3 && grid.rank() >= 2 && may_equal(grid[-1], x.rank() - 2) && may_equal(grid[0], x[0]),
          "grid {} does not fit {}", in[1], in[0]);
  out[0].shape = with_dim(grid, -1, x[-1]);
}

void GridSample::reference(Inputs in, Outputs out) const {
  if (out[0].count() == 0) return;
  const Shape& shape = in[0].shape();
  const int axes = shape.rank() - 2;
  const int64_t channels = shape[-1], places = out[0].count() / channels;
  const std::vector<double> x = in[0].read<double>(), grid = in[1].read<double>();
  std::vector<double> y(out[0].count());
  Taps taps, along, extended;
  for (int64_t place = 0; place < places; ++place) {
    taps = {{place / (places / shape[0]), 1}};
    for (int axis = 1; axis <= axes; ++axis) {
      along.clear();
      for_grid_taps(*this, grid[(place + 1) * axes - axis], shape[axis],
                    [&](int64_t pixel, double weight) { along.push_back({pixel, weight}); });
      extend(taps, along, shape[axis], extended);
      taps.swap(extended);
    }
    for (const auto [pixel, weight] : taps)
      for (int64_t c = 0; c < channels; ++c) y[place * channels + c] += weight * x[pixel * channels + c];
  }
  out[0].write(y);
}

void RoiAlign::infer(Inputs in, Types out) const {
  require_float(in[0]);
  require_integer(in[2], "the list of images");
  const int64_t count = ranked_shape(in[1], 2, "the list of boxes")[0];
  require_shape(in[1], {count, 4}, "the list of boxes");
  require_shape(in[2], {count}, "the list of images");
  out[0].shape = {count, rows, columns, ranked_shape(in[0], 4, "the input")[3]};
}

void RoiAlign::reference(Inputs in, Outputs out) const {
  if (out[0].count() == 0) return;
  const Shape& shape = in[0].shape();
  const int64_t channels = shape[3];
  const std::vector<double> x = in[0].read<double>(), boxes = in[1].read<double>();
  std::vector<double> y(out[0].count());
  const double* box = boxes.data();
  double* result = y.data();
  Taps taps;
  for (const int64_t image : in[2].integers()) {
    require(image >= 0 && image < shape[0], "image {} is outside {}", image, shape);
    const double* pixels = x.data() + image * shape.count(1, 4);
    const RoiSpan across(*this, box[0], box[2], columns, shape[2]), down(*this, box[1], box[3], rows, shape[1]);
    const auto count = static_cast<double>(across.samples * down.samples);
    for (int64_t cell = 0; cell < rows * columns; ++cell, result += channels) {
      extend(taps_of(down, cell / columns), taps_of(across, cell % columns), shape[2], taps);
      if (takes_max && !taps.empty()) std::fill_n(result, channels, lowest(DType::f64));
      for (const auto [pixel, weight] : taps) {
        for (int64_t c = 0; c < channels; ++c) {
          const double part = weight * pixels[pixel * channels + c];
          result[c] = takes_max ? std::max(result[c], part) : result[c] + part / count;
        }
      }
    }
    box += 4;
  }
  out[0].write(y);
}

}  // namespace ulna::ops
