// Operators that read an image at places that a tensor gives. Each result is a weighted sum of whole pixels.
#include "backends/cpu/float_step.h"
#include "backends/cpu/work.h"
#include "ops/taps.h"

namespace ulna::cpu {
namespace {

// Lists in scratch memory.
struct Taps {
  Taps(std::byte* memory, int64_t room) : indices(at<int64_t>(memory, 0)), weights(at<float>(memory, room * 8)) {}
  static int64_t byte_size(int64_t room) { return times(room, 12); }

  void add(int64_t index, double weight) {
    indices[count] = index;
    weights[count++] = static_cast<float>(weight);
  }
  void add_or_merge(int64_t index, double weight) {
    const int64_t place = std::find(indices, indices + count, index) - indices;
    if (place == count) return add(index, weight);
    weights[place] += static_cast<float>(weight);
  }
  // From taps over some axes to taps over those and the next, whose length is `size`.
  void extend(const Taps& inner, int64_t size) {
    for (int64_t i = count - 1; i >= 0; --i) {
      const int64_t index = indices[i] * size;
      const float weight = weights[i];
      for (int64_t j = 0; j < inner.count; ++j) {
        indices[i * inner.count + j] = index + inner.indices[j];
        weights[i * inner.count + j] = weight * inner.weights[j];
      }
    }
    count *= inner.count;
  }
  void blend(const Isa& isa, const float* pixels, int64_t channels, float* to) const {
    if (count == 0)
      std::fill_n(to, channels, 0.0F);
    else
      isa.rows.sample({pixels, to, indices, weights, 1, count, channels});
  }

  int64_t* indices;
  float* weights;
  int64_t count = 0;
};

Launch prepare(const Isa& isa, const ops::GridSample& op, const Shape& shape, const Tensor& out, int threads) {
  constexpr int64_t kMostAlongAxis = 4;
  const int axes = shape.rank() - 2;
  const int64_t channels = shape[-1];
  const int64_t places = out.count() / channels;
  const int64_t room = Shape::filled(axes, kMostAlongAxis).count();
  const Split split = Split::by_cost(places, static_cast<double>(60 + channels), threads);
  ScratchLayout scratch;
  scratch.add(Taps::byte_size(room));
  const size_t along_at = scratch.add(Taps::byte_size(kMostAlongAxis));
  const auto run = [=, &isa, per_image = places / shape[0]](const Call& call) {
    split.run(call, [&](int64_t first, int64_t last, int worker) {
      for (int64_t place = first; place < last; ++place) {
        Taps taps(call.worker_scratch(worker), room);
        taps.add(place / per_image, 1);
        for (int axis = 1; axis <= axes; ++axis) {
          Taps along(call.worker_scratch(worker) + along_at, kMostAlongAxis);
          ops::for_grid_taps(op, call.input<float>(1)[(place + 1) * axes - axis], shape[axis],
                             [&](int64_t pixel, double weight) { along.add(pixel, weight); });
          taps.extend(along, shape[axis]);
        }
        taps.blend(isa, call.input<float>(0), channels, call.output<float>() + place * channels);
      }
    });
  };
  return {run, 0, scratch.size()};
}

Launch prepare(const Isa& isa, const ops::RoiAlign& op, const Shape& shape, int64_t boxes, int threads) {
  const int64_t height = shape[1], width = shape[2], channels = shape[3];
  const int64_t room = std::max(height, times(height, width));
  const Split split = Split::by_cost(boxes, static_cast<double>(op.rows * op.columns * (200 + 2 * channels)), threads);
  ScratchLayout scratch;
  scratch.add(Taps::byte_size(room));
  const size_t along_at = scratch.add(Taps::byte_size(width));
  const auto run = [=, &isa](const Call& call) {
    const auto spans_of = [&](int64_t index) {
      const float* box = call.input<float>(1) + 4 * index;
      return std::pair(ops::RoiSpan(op, box[0], box[2], op.columns, width),
                       ops::RoiSpan(op, box[1], box[3], op.rows, height));
    };
    const auto* images = call.input<int64_t>(2);
    // Whatever may fail does so here, on the calling thread.
    for (int64_t box = 0; box < boxes; ++box) {
      require(images[box] >= 0 && images[box] < shape[0], "image {} is outside {}", images[box], shape);
      spans_of(box);
    }
    split.run(call, [&](int64_t first, int64_t last, int worker) {
      float* to = call.output<float>() + first * op.rows * op.columns * channels;
      for (int64_t box = first; box < last; ++box) {
        const auto [across, down] = spans_of(box);
        const double share = 1 / static_cast<double>(std::max<int64_t>(across.samples * down.samples, 1));
        for (int64_t cell = 0; cell < op.rows * op.columns; ++cell, to += channels) {
          Taps taps(call.worker_scratch(worker), room);
          Taps along(call.worker_scratch(worker) + along_at, width);
          down.for_taps(cell / op.columns, [&](int64_t y, double weight) { taps.add_or_merge(y, weight * share); });
          across.for_taps(cell % op.columns, [&](int64_t x, double weight) { along.add_or_merge(x, weight); });
          taps.extend(along, width);
          taps.blend(isa, call.input<float>(0) + images[box] * height * width * channels, channels, to);
        }
      }
    });
  };
  return {run, 0, scratch.size()};
}

}  // namespace

std::optional<Step> grid_sample(const Request& request) {
  if (request.node.inputs[1]->type.dtype != DType::f32) return std::nullopt;
  const ops::GridSample op = *request.node.op.as<ops::GridSample>();
  return float_step(request, "grid sample", [op, &isa = request.isa](Inputs in, Outputs out, int threads) {
    return prepare(isa, op, in[0].shape(), out[0], threads);
  });
}

std::optional<Step> roi_align(const Request& request) {
  const Node& node = request.node;
  const ops::RoiAlign op = *node.op.as<ops::RoiAlign>();
  if (op.takes_max || node.inputs[1]->type.dtype != DType::f32 || node.inputs[2]->type.dtype != DType::i64)
    return std::nullopt;
  return float_step(request, "roi align", [op, &isa = request.isa](Inputs in, Outputs out, int threads) {
    return prepare(isa, op, in[0].shape(), out[0].shape()[0], threads);
  });
}

}  // namespace ulna::cpu
