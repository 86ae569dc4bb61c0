// Chooses a kernel for each node, and the elementwise nodes that it takes along.
#include "backends/cpu/cpu.h"

#include "backends/cpu/broadcasts.h"
#include "backends/cpu/chain.h"
#include "backends/cpu/kernels.h"
#include "backends/reference/reference.h"
#include "core/system.h"
#include "graph/infer.h"
#include "runtime/fusion.h"

namespace ulna {
namespace cpu {
namespace {

enum class Fuses : uint8_t {
  nothing,
  epilogue,  // Elementwise nodes, where their result can overwrite the kernel's.
  chain,     // Any elementwise nodes.
};

struct Builder {
  std::string_view op;  // Empty for any.
  std::optional<Step> (*build)(const Request&);
  Fuses fuses = Fuses::nothing;
};

// The first that gives a step wins.
constexpr Builder kBuilders[] = {
    {"Conv", depthwise_by_dots, Fuses::epilogue},
    {"Conv", depthwise, Fuses::epilogue},
    {"Conv", convolution, Fuses::epilogue},
    {"MatMul", small_weight_matmul, Fuses::epilogue},
    {"MatMul", fully_connected, Fuses::epilogue},
    {"MatMul", batched_matmul, Fuses::epilogue},
    {"MatMul", byte_matmul},
    {"ConvTranspose", transposed_convolution, Fuses::epilogue},
    {"Attention", attention},
    {"Gru", recurrent},
    {"Lstm", recurrent},
    {"Rnn", recurrent},
    {"Accumulate", accumulate},
    {"ArgReduce", arg_reduce},
    {"DetectionPostProcess", detection},
    {"Dft", fourier},
    {"DynamicQuantize", dynamic_quantize},
    {"Gather", gather},
    {"GatherElements", gather},
    {"GatherNd", gather},
    {"GridSample", grid_sample},
    {"LocalNormalize", local_normalize},
    {"Normalize", normalize},
    {"Pool", whole_image_pool},
    {"Pool", pool},
    {"Reduce", reduce},
    {"Resize", resize},
    {"RoiAlign", roi_align},
    {"ScatterElements", scatter},
    {"ScatterNd", scatter},
    {"Softmax", softmax},
    {"SuppressBoxes", suppress_boxes},
    {"TopK", top_k},
    {"", strided_copies},
    {"", elementwise, Fuses::chain},
    {"Binary", integer_arithmetic},
    {"Cast", cast},
    {"Select", select_stored},
};

constexpr std::string_view kArithmetic[] = {"Attention",      "Binary", "Conv",   "ConvTranspose", "Gru",
                                            "LocalNormalize", "Lstm",   "MatMul", "Normalize",     "Pool",
                                            "Reduce",         "Resize", "Rnn",    "Softmax",       "Unary"};

// Null unless the node is a product with constant weights.
Value* weights_of(const Node& node) {
  const bool is_product = node.op.name() == "Conv" || node.op.name() == "MatMul";
  return is_product && node.inputs[1]->is_constant() ? node.inputs[1] : nullptr;
}

size_t weight_bytes(Nodes region) {
  size_t bytes = 0;
  for (const Node* node : region) bytes += weights_of(*node) ? weights_of(*node)->type.byte_size() : 0;
  return bytes;
}

void release_packed_weights(const Step& step) {
  Value* weights = weights_of(*step.nodes[0]);
  if (weights && weights->only_user() && std::ranges::count(step.inputs, weights) == 0) release_elements(*weights);
}

class Fuser {
 public:
  Fuser(const Isa& isa, Precision precision, Nodes region)
      : isa_(isa), precision_(precision), memory_(weight_bytes(region)), fusion_(region) {}

  std::vector<Step> steps() {
    return join_into_bands(fusion_.steps([&](const Node& node) { return build(node); }), line_kernels_,
                           isa_.cache_bytes());
  }

 private:
  Step build(const Node& node) {
    Step plain = reference_step(node);
    if (!plain.kernel.prepare) return plain;
    for (const Builder& builder : kBuilders) {
      if (!builder.op.empty() && builder.op != node.op.name()) continue;
      const std::vector<const Node*> epilogue = followers(node, builder.fuses);
      const Request request = {isa_, precision_, memory_, node, epilogue};
      std::optional<Step> step = builder.build(request);
      if (!step) continue;
      if (builder.fuses == Fuses::epilogue) allow_broadcasts(request, *step);
      release_packed_weights(*step);
      const Shape& shape = step->outputs[0]->shape();
      if (request.line_kernel && shape.is_static() && shape.rank() == 4 && node.inputs[0]->shape().is_static())
        line_kernels_[&node] = request.line_kernel;
      return *std::move(step);
    }
    return plain;
  }

  std::vector<const Node*> followers(const Node& head, Fuses fuses) const {
    static_assert(Fusion::kMostFollowers < Chain::kMostNodes);
    if (fuses == Fuses::nothing) return {};
    const auto may_be_last = [&](const Node& node) {
      return fuses == Fuses::chain || size_of(node.output()->type.dtype) == size_of(head.output()->type.dtype);
    };
    return fusion_.followers(
        head, [&](const Node& node) { return Chain::takes(isa_, node); }, may_be_last, likely_equal);
  }

  const Isa& isa_;
  Precision precision_;
  WeightMemory memory_;
  Fusion fusion_;
  std::map<const Node*, LineKernel> line_kernels_;
};

class CpuBackend : public ReferenceBackend {
 public:
  explicit CpuBackend(const BackendOptions& options) {
    std::string cap = environment("ULNA_ISA").value_or("");
    for (const auto& [key, value] : options.values) {
      require(key == "isa", "it has no option \"{}\"; it has \"isa\"", key);
      cap = value;
    }
    isa_ = choose_isa(cap);
    // float16 is granted as `fast`, which is finer.
    const Precision allowed = options.precision == Precision::f16 ? Precision::fast : options.precision;
    for (const Recoding& recoding : isa_ ? isa_->recodings : std::span<const Recoding>())
      if (recoding.precision <= allowed) precision_ = std::max(precision_, recoding.precision);
  }

  Precision granted_precision() const override { return precision_; }

  std::map<std::string, std::string> capabilities() const override {
    return {{"isa", std::string(isa_ ? isa_->name : "none")}};
  }

  // The runtime then offers the node in float32, and keeps it so from one such node to the next.
  std::optional<std::string> decline(const Node& node) const override {
    const DType dtype = node.input(0) ? node.input(0)->type.dtype : DType::none;
    if ((dtype == DType::f16 || dtype == DType::bf16) && std::ranges::count(kArithmetic, node.op.name()) > 0)
      return format("it does not compute in {}", dtype);
    return ReferenceBackend::decline(node);
  }

  std::vector<Step> compile(Nodes region) override {
    return isa_ ? Fuser(*isa_, precision_, region).steps() : ReferenceBackend::compile(region);
  }

 private:
  const Isa* isa_;
  Precision precision_ = Precision::f32;
};

}  // namespace

Step Request::step() const {
  Step step = {{&node}, {}, {node.outputs.begin(), node.outputs.end()}, {}};
  step.nodes.insert(step.nodes.end(), epilogue.begin(), epilogue.end());
  step.outputs[0] = step.nodes.back()->output();
  return step;
}

Step Request::step(std::string name, decltype(Kernel::prepare) prepare) const {
  Step result = step();
  result.inputs = {node.inputs.begin(), node.inputs.end()};
  result.kernel = {std::move(name), std::move(prepare)};
  return result;
}

}  // namespace cpu

std::unique_ptr<Backend> make_cpu_backend(const BackendOptions& options) {
  return std::make_unique<cpu::CpuBackend>(options);
}

}  // namespace ulna
