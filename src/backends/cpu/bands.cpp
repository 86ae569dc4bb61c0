#include "backends/cpu/bands.h"

#include <cstring>

#include "backends/cpu/work.h"
#include "ulna/ops/products.h"

namespace ulna::cpu {
namespace {

// Lines that two bands need are moved for each band, and made again by each thread.
constexpr int64_t kMostSharedLines = 4;
constexpr int64_t kThinnestBand = 3;
constexpr size_t kMostLayers = 6;
constexpr int64_t kFewestLinesPerThread = 6;

struct Layer {
  Step step;
  LineKernel kernel;
  ops::WindowAxis height;
  size_t first_slot = 0;  // Among the joined step's inputs.

  const Type& result() const { return step.outputs[0]->type; }
  int64_t line_bytes() const { return static_cast<int64_t>(result().byte_size()) / result().shape.count(0, 2); }
};
using Layers = std::vector<Layer>;

// How many lines of each layer's result a band of the last one's needs.
std::array<int64_t, kMostLayers> lines_for(const Layers& layers, int64_t band) {
  std::array<int64_t, kMostLayers> lines = {};
  for (size_t i = layers.size(); i-- > 0; band = (band - 1) * layers[i].height.stride + layers[i].height.extent())
    lines[i] = band = std::min(band, layers[i].height.output);
  return lines;
}

bool fits_cache(const Layers& layers, int64_t band, int64_t cache_bytes) {
  const auto lines = lines_for(layers, band);
  int64_t bytes = 0;
  for (size_t i = 0; i + 1 < layers.size(); ++i) bytes += lines[i] * layers[i].line_bytes();
  return bytes <= cache_bytes / 2;
}

// The tensors that one thread calls the layers with. Those between them are bound as it goes.
class Operands {
 public:
  Operands(const Layers& layers, Inputs in) : layers_(&layers), in_(in.begin(), in.end()) {
    for (const Layer& layer : layers) {
      if (!out_.empty()) in_[layer.first_slot] = out_.back();
      out_.push_back(Tensor::placeholder(layer.result()));
    }
  }

  Inputs in(size_t i) const {
    return std::span(in_).subspan((*layers_)[i].first_slot, (*layers_)[i].step.inputs.size());
  }
  Outputs out(size_t i) const { return std::span(out_).subspan(i, 1); }
  void bind(const Call& call) {
    for (size_t slot = 0; slot < in_.size(); ++slot) in_[slot].rebind(call.in[slot].bytes());
    out_.back().rebind(call.out[0].bytes());
  }
  void bind_result(size_t i, const std::byte* data) {
    out_[i].rebind(data);
    in_[(*layers_)[i + 1].first_slot].rebind(data);
  }

 private:
  const Layers* layers_;
  std::vector<Tensor> in_, out_;
};

class Bands {
 public:
  Bands(const Layers& layers, Inputs in, int threads, int64_t cache_bytes)
      : layers_(layers),
        operands_(threads, Operands(layers, in)),
        lines_(layers.back().result().shape.count(0, 2), threads) {
    while (band_ < layers.back().height.output && fits_cache(layers, band_ + 1, cache_bytes)) ++band_;
    const auto most = lines_for(layers, band_);
    size_t shared = 0, own = 0;
    for (size_t i = 0; i < layers.size(); ++i) {
      launches_.push_back(layers[i].kernel(operands_[0].in(i), operands_[0].out(i)[0], most[i]));
      shared = std::max(shared, launches_[i].shared_scratch);
      own = std::max(own, launches_[i].worker_scratch);
      products_ += launches_[i].products;
      if (i + 1 < layers.size()) buffers_at_[i] = scratch_.add(most[i] * layers[i].line_bytes());
    }
    shared_at_ = scratch_.add(static_cast<int64_t>(shared));
    own_at_ = scratch_.add(static_cast<int64_t>(own));
  }

  Launch launch() && {
    const size_t own = scratch_.size();
    const int64_t products = products_;
    return {std::move(*this), 0, own, products};
  }

  void operator()(const Call& call) {
    const int64_t height = layers_.back().height.output;
    lines_.run(call, [&](int64_t first, int64_t last, int worker) {
      operands_[worker].bind(call);
      for (int64_t image = first / height; image * height < last; ++image)
        run_image(operands_[worker], call.worker_scratch(worker), image, std::max<int64_t>(first - image * height, 0),
                  std::min(last - image * height, height));
    });
  }

 private:
  struct Range {
    int64_t first = 0, last = 0;
  };

  void run_image(Operands& operands, std::byte* scratch, int64_t image, int64_t first, int64_t last) const {
    const Workers alone(1);
    Range held[kMostLayers];
    for (; first < last; first += band_) {
      Range wanted[kMostLayers];
      wanted[layers_.size() - 1] = {first, std::min(first + band_, last)};
      for (size_t i = layers_.size() - 1; i > 0; --i) {
        const ops::WindowAxis& axis = layers_[i].height;
        if (wanted[i].first < wanted[i].last)
          wanted[i - 1] = {std::clamp<int64_t>(axis.reach(wanted[i].first, 0), 0, axis.input),
                           std::clamp<int64_t>(axis.reach(wanted[i].last - 1, axis.kernel - 1) + 1, 0, axis.input)};
      }
      for (size_t i = 0; i < layers_.size(); ++i) {
        const int64_t start = image * layers_[i].height.output;
        const int64_t kept = std::max<int64_t>(std::min(held[i].last, wanted[i].last) - wanted[i].first, 0);
        if (i + 1 < layers_.size()) {
          // The buffer stands for a part of the whole tensor.
          const int64_t line = layers_[i].line_bytes();
          std::byte* buffer = scratch + buffers_at_[i];
          if (kept > 0) std::memmove(buffer, buffer + (wanted[i].first - held[i].first) * line, kept * line);
          operands.bind_result(i, buffer - (start + wanted[i].first) * line);
        }
        held[i] = wanted[i];
        if (wanted[i].first + kept < wanted[i].last)
          launches_[i].run({operands.in(i), operands.out(i), alone, scratch + shared_at_, scratch + own_at_, 0},
                           start + wanted[i].first + kept, start + wanted[i].last);
      }
    }
  }

  const Layers& layers_;
  std::vector<Operands> operands_;  // For each thread.
  Split lines_;
  int64_t band_ = 1, products_ = 0;
  std::vector<LineLaunch> launches_;
  ScratchLayout scratch_;
  std::array<size_t, kMostLayers> buffers_at_ = {};
  size_t shared_at_ = 0, own_at_ = 0;
};

// For more threads than there are bands.
Launch one_after_another(const Layers& layers, Inputs in, int threads) {
  Operands operands(layers, in);
  std::vector<Launch> launches;
  Launch all;
  size_t half = 0;
  for (size_t i = 0; i < layers.size(); ++i) {
    const Launch& launch =
        launches.emplace_back(layers[i].step.kernel.prepare(operands.in(i), operands.out(i), threads));
    all.shared_scratch = std::max(all.shared_scratch, launch.shared_scratch);
    all.worker_scratch = std::max(all.worker_scratch, launch.worker_scratch);
    all.products += launch.products;
    if (i + 1 < layers.size())
      half = std::max<size_t>(half, round_up(static_cast<int64_t>(layers[i].result().byte_size()), 64));
  }
  all.shared_scratch += 2 * half;
  all.run = [=](const Call& call) mutable {
    operands.bind(call);
    for (size_t i = 0; i < launches.size(); ++i) {
      if (i + 1 < launches.size()) operands.bind_result(i, call.shared_scratch + i % 2 * half);
      launches[i].run({operands.in(i), operands.out(i), call.workers, call.shared_scratch + 2 * half,
                       call.first_worker_scratch, call.worker_scratch_stride});
    }
  };
  return all;
}

Step joined(Layers layers, int64_t cache_bytes) {
  Step step = {{}, {}, layers.back().step.outputs, {}};
  for (Layer& layer : layers) {
    layer.first_slot = step.inputs.size();
    step.inputs.insert(step.inputs.end(), layer.step.inputs.begin(), layer.step.inputs.end());
    if (layer.first_slot > 0) step.inputs[layer.first_slot] = nullptr;
    step.nodes.insert(step.nodes.end(), layer.step.nodes.begin(), layer.step.nodes.end());
    step.kernel.name += (layer.first_slot > 0 ? ", " : "") + layer.step.kernel.name;
  }
  step.kernel.name += " in bands";
  step.kernel.prepare = [layers = std::move(layers), cache_bytes](Inputs in, Outputs out, int threads) {
    return threads > 1 && out[0].shape().count(0, 2) < kFewestLinesPerThread * threads
               ? one_after_another(layers, in, threads)
               : Bands(layers, in, threads, cache_bytes).launch();
  };
  return step;
}

}  // namespace

std::vector<Step> join_into_bands(std::vector<Step> steps, const std::map<const Node*, LineKernel>& line_kernels,
                                  int64_t cache_bytes) {
  std::map<const Node*, size_t> positions;
  for (size_t position = 0; position < steps.size(); ++position)
    if (line_kernels.contains(steps[position].nodes[0])) positions[steps[position].nodes[0]] = position;
  const auto layer_of = [&](const Node* head) {
    const ops::WindowAxes axes = head->op.as<ops::Conv>()->axes(head->inputs[0]->shape(), head->inputs[1]->shape());
    return Layer{steps[positions.at(head)], line_kernels.at(head), axes[1]};
  };

  for (const Step& step : steps) {
    if (step.nodes.empty() || !positions.contains(step.nodes[0])) continue;
    Layers layers;
    for (const Value* between = step.outputs[0]; layers.size() < kMostLayers; between = layers.back().step.outputs[0]) {
      const Node* next = between->only_user();
      if (!positions.contains(next) || next->inputs[0] != between ||
          static_cast<int64_t>(between->type.byte_size()) < cache_bytes / 4)
        break;
      if (layers.empty()) layers.push_back(layer_of(step.nodes[0]));
      layers.push_back(layer_of(next));
      int64_t shared_lines = 0;
      for (const Layer& layer : std::span(layers).subspan(1)) shared_lines += layer.height.extent() - 1;
      if (shared_lines <= kMostSharedLines && fits_cache(layers, kThinnestBand, cache_bytes)) continue;
      layers.pop_back();
      break;
    }
    if (layers.size() < 2) continue;
    const size_t last = positions.at(layers.back().step.nodes[0]);
    for (const Layer& layer : layers) steps[positions.extract(layer.step.nodes[0]).mapped()] = {};
    steps[last] = joined(std::move(layers), cache_bytes);
  }
  std::erase_if(steps, [](const Step& step) { return step.nodes.empty(); });
  return steps;
}

}  // namespace ulna::cpu
