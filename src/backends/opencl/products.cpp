// Convolutions, matrix products and attention.
#include "ulna/ops/products.h"

#include <cmath>

#include "backends/opencl/layers.h"
#include "graph/strided_copy.h"
#include "ulna/ops/attention.h"

namespace ulna::opencl {
namespace {

enum Input : uint8_t { kX, kWeights, kBias };

// Weights as they come: [batches, columns, depth] if `is_by_column`, else [batches, depth, columns].
struct Matrices {
  int64_t batches, columns, depth;
  bool is_by_column;

  int64_t panels() const { return ceil_div(columns, kPanel); }
  Shape packed() const { return {batches, panels(), depth, kPanel}; }
  // Into that shape: the whole panels, and then the last one. Its spare columns are left as they are.
  std::array<Copy, 2> packing() const {
    const int64_t across = is_by_column ? depth : 1;
    const auto part = [&](int64_t first, int64_t count, int64_t width) {
      return Copy{.from = first * kPanel * across,
                  .to = first * depth * kPanel,
                  .axes = {{batches, columns * depth, panels() * depth * kPanel},
                           {count, kPanel * across, depth * kPanel},
                           {depth, is_by_column ? 1 : columns, kPanel},
                           {width, across, 1}}};
    };
    return {part(0, columns / kPanel, kPanel), part(columns / kPanel, 1, columns % kPanel)};
  }
};

Matrices matrices_of(const ops::MatMul& op, const Shape& b) {
  if (b.rank() == 1) return {1, 1, b[0], true};
  return {b.count(0, b.rank() - 2), b[op.column_axis(b)], b[op.transpose_b ? -1 : -2], op.transpose_b};
}

bool is_exact(const Node& node) {
  const Value* weights = node.input(kWeights);
  if (!weights->is_constant()) return false;
  const auto* matmul = node.op.as<ops::MatMul>();
  const int channel_axis = matmul ? matmul->column_axis(weights->shape()) : 0;
  return ops::sums_exactly(node.input(kX)->type, weights->type, channel_axis, node.output()->type);
}

bool is_finite(const Tensor& weights) {
  return !is_float(weights.dtype()) ||
         std::ranges::all_of(weights.read<float>(), [](float weight) { return std::isfinite(weight); });
}

std::string_view type_name(DType dtype) {
  if (is_float(dtype)) return dtype == DType::f16 ? "half" : "float";
  return dtype == DType::i8 ? "char" : dtype == DType::u8 ? "uchar" : "short";
}

// Which kernel sums the products, and how.
struct Style {
  std::string name;
  Family family;
  int axes = 0;
  bool is_transposed = false;
};

// What all products share: the weights and the bias on the device, and the kernel that reads them.
class Product {
 public:
  // Of weights that are found at run time, without a bias.
  Product(Loader& loader, const Node& node, const Style& style, DType x, Epilogue epilogue)
      : copy_(&loader.routine("copy")), epilogue_(std::move(epilogue)) {
    build(loader, node, style, x);
  }

  Product(const Request& request, const Style& style, const std::function<Matrices(const Shape&)>& layout_of)
      : epilogue_(request.loader, request.node.output(), request.followers) {
    Loader& loader = request.loader;
    const Node& node = request.node;
    const Value* weights = node.input(kWeights);
    const auto* matmul = node.op.as<ops::MatMul>();
    if (!weights->is_constant() || (matmul && matmul->transpose_a)) copy_ = &loader.routine("copy");
    loader.need(node.input(kX));
    if (!weights->is_constant()) {
      loader.need(weights);
    } else {
      const Matrices layout = layout_of(weights->shape());
      const bool is_narrow = loader.settings.stores_halves || weights->type.dtype == DType::f16;
      weight_dtype_ = is_exact(node) ? weights->type.dtype : is_narrow ? DType::f16 : DType::f32;
      const Tensor stored = is_exact(node) ? weights->known : weights->known.encoded({weight_dtype_});
      has_finite_weights_ = style.axes > 0 && is_finite(stored);
      pack(loader, stored, layout);
      if (is_exact(node)) prepare_rescaling(loader, node, layout, matmul ? 1 : layout.batches);
    }
    if (!rescaling_) loader.need(bias_ = node.input(kBias));
    build(loader, node, style, loader.stored(node.input(kX)).dtype);
  }

  const Routine& copy() const { return *copy_; }

  // `weights` may be null if they were packed at load.
  void plan(Planner& planner, const Extent& extent, ProductArguments arguments, const Array& x, const Array* weights,
            const Matrices& layout, const Array& result) const {
    Memory panels = {weights_.get()};
    if (!weights_) {
      const Array packed = planner.scratch(layout.packed());
      for (const Copy& part : layout.packing()) plan_copy(planner, *copy_, part, *weights, packed);
      panels = packed.memory;
    }
    Memory extras = rescaling_ ? Memory{rescaling_.get()} : panels;
    if (bias_) {
      extras = planner.arrays.at(bias_).memory;
      arguments.bias = planner.arrays.at(bias_).format();
      arguments.has_bias = 1;
    }
    arguments.x = x.format();
    arguments.result = result_;
    planner.count_products(times(times(extent.rows, extent.columns), times(extent.batches, layout.depth)) /
                           phases(arguments));
    planner.dispatch(*routine_, extent, planner.add(arguments), {x.memory, panels, extras},
                     epilogue_.ending(planner, result));
  }

 private:
  int64_t phases(const ProductArguments& arguments) const {
    return is_transposed_ ? int64_t{arguments.axes[0].stride} * arguments.axes[1].stride * arguments.axes[2].stride : 1;
  }

  void pack(Loader& loader, const Tensor& weights, const Matrices& layout) {
    narrow(layout.packed().count());
    const std::vector<Tensor> packed = {Tensor::zeros({weights.dtype(), layout.packed()})};
    for (const Copy& part : layout.packing()) run_copy(part, std::span(&weights, 1), packed);
    weights_ = loader.upload({packed[0].bytes(), packed[0].byte_size()});
  }

  void prepare_rescaling(Loader& loader, const Node& node, const Matrices& layout, int64_t groups) {
    const Type& x = node.input(kX)->type;
    const Value* bias = node.input(kBias);
    const ops::Rescaling how = ops::rescaling(x, node.input(kWeights)->type, bias ? bias->known : Tensor(),
                                              node.output()->type, groups * layout.columns);
    std::vector<Rescale> panels(groups * layout.panels());
    const auto span_of = [](DType dtype, double zero) { return std::max(highest(dtype) - zero, zero - lowest(dtype)); };
    double largest_sum = 0;
    for (int64_t channel = 0; channel < groups * layout.columns; ++channel) {
      const int64_t column = channel % layout.columns;
      Rescale& panel = panels[channel / layout.columns * layout.panels() + column / kPanel];
      const int64_t lane = column % kPanel;
      panel.weight_zeros[lane] = how.weight_zeros[channel];
      panel.bias_low_words[lane] = static_cast<int32_t>(how.biases[channel]);
      panel.bias_high_words[lane] = static_cast<int32_t>(how.biases[channel] >> 32);
      panel.multipliers[lane] = how.multipliers[channel];
      panel.late_biases[lane] = how.late_biases.empty() ? 0 : how.late_biases[channel];
      const double largest_product = span_of(x.dtype, x.zero()) * span_of(weight_dtype_, how.weight_zeros[channel]);
      largest_sum = std::max(largest_sum, largest_product * static_cast<double>(layout.depth) +
                                              std::abs(static_cast<double>(how.biases[channel])));
    }
    sum_type_ = largest_sum <= INT32_MAX ? "int" : "long";
    result_ = format_of(node.output()->type).value();
    rescaling_ = loader.upload(std::as_bytes(std::span(panels)));
  }

  void build(Loader& loader, const Node& node, const Style& style, DType x) {
    is_transposed_ = style.is_transposed;
    const std::string kernel = format(
        "#define X {}\n#define WEIGHT {}\n#define SUM {}\n#define EXACT {}\n#define AXES {}\n#define TRANSPOSED "
        "{}\n#define FINITE {}\n{}{}",
        type_name(x), type_name(weight_dtype_), sum_type_, rescaling_ != nullptr, style.axes, style.is_transposed,
        has_finite_weights_, kernel_text("sums"),
        kernel_text(style.family == Family::depthwise ? "depthwise" : "product"));
    const Type& first = node.input(kX)->type;
    const std::string layer = format("{} {} of {}{} by {}", style.name, node.op.describe(), first.dtype, first.shape,
                                     node.input(kWeights)->shape());
    routine_ = make_routine(loader.settings, style.name, style.family, epilogue_.source(kernel), layer);
  }

  const Routine* copy_ = nullptr;
  Epilogue epilogue_;
  RoutinePtr routine_;
  BufferPtr weights_, rescaling_;
  const Value* bias_ = nullptr;
  DType weight_dtype_ = DType::f32;
  std::string_view sum_type_ = "float";
  Format result_ = {};
  bool is_transposed_ = false;
  bool has_finite_weights_ = false;  // Looked at only where padding is multiplied.
};

// A tile of several rows would compute a single one several times.
Family family_for(const Shape& result) {
  const bool has_one_row = result.is_static() && result.rank() > 0 && result.count() == result[-1];
  return has_one_row ? Family::one_row_product : Family::product;
}

const Array* unless_packed(const Planner& planner, const Value* weights) {
  const auto found = planner.arrays.find(weights);
  return found == planner.arrays.end() ? nullptr : &found->second;
}

void plan_matmul(Planner& planner, const Product& product, ops::MatMul::Sizes size, const Array& a, const Array* b,
                 const Matrices& layout, float scale, const Array& result) {
  if (layout.batches == 1 && size.a_batch.count() == size.batch.count()) {
    size.rows *= size.batch.count();
    size.a_batch = size.b_batch = size.batch = {};
  }
  ProductArguments arguments = {};
  arguments.depth = narrow(size.depth);
  arguments.groups = 1;
  arguments.x_batches = planner.add_spread(size.a_batch, size.batch);
  arguments.weight_batches = planner.add_spread(size.b_batch, size.batch);
  arguments.scale = scale;
  product.plan(planner, {size.rows, size.columns, size.batch.count()}, arguments, a, b, layout, result);
}

// Repeats the single row of each matrix, where a mask has more.
Array with_rows(Planner& planner, const Routine& copy, const Array& x, int64_t rows) {
  Shape shape = x.shape();
  if (std::exchange(shape[-2], rows) == rows) return x;
  const int64_t depth = shape[-1];
  Array result = planner.make(x.type.with(shape));
  plan_copy(planner, copy,
            {.axes = {{shape.count(0, shape.rank() - 2), depth, rows * depth}, {rows, 0, depth}, {depth, 1, 1}}}, x,
            result);
  return result;
}

bool is_all(const Shape& numbers, int64_t wanted) { return std::ranges::count(numbers, wanted) == numbers.rank(); }

Style style_of(const Node& node) {
  const Shape& weights = node.input(kWeights)->shape();
  const int axes = weights.is_ranked() && weights.rank() < 5 ? 2 : 3;
  const auto* conv = node.op.as<ops::Conv>();
  if (!conv) return {"transposed convolution", Family::product, axes, true};
  if (weights.is_static() && weights[0] == conv->groups && weights[-1] == 1 && conv->groups > 1)
    return {"depthwise", Family::depthwise};
  const ops::Window& window = conv->window;
  if (weights.is_static() && is_all(weights.slice(1, weights.rank() - 1), 1) && conv->groups == 1 &&
      is_all(window.strides, 1) && is_all(window.pads_begin, 0) && is_all(window.pads_end, 0))
    return {"pointwise", family_for(node.output()->shape())};
  return {"convolution", Family::product, axes};
}

Extent extent_of(const Style& style, const ops::WindowAxes& axes, const Shape& result, const Matrices& layout) {
  if (style.family == Family::depthwise)
    return {axes[2].output, layout.columns, result[0] * axes[0].output * axes[1].output};
  Extent extent = {result[0], layout.columns, layout.batches};
  for (const ops::WindowAxis& axis : axes) {
    const int64_t phases = style.is_transposed ? axis.stride : 1;
    extent.rows *= ceil_div(axis.output, phases);
    extent.batches = times(extent.batches, phases);
  }
  return extent;
}

}  // namespace

bool is_modest(const ops::Window& window) {
  for (const Shape* list : {&window.strides, &window.dilations, &window.pads_begin, &window.pads_end})
    if (std::ranges::any_of(*list, [](int64_t number) { return number > 4096 || number < -4096; })) return false;
  return true;
}

Reason why_not_product(const Node& node) {
  const auto* conv = node.op.as<ops::Conv>();
  const auto* transposed = node.op.as<ops::ConvTranspose>();
  if ((conv && !is_modest(conv->window)) || (transposed && !is_modest(transposed->window)))
    return "its window is too large";
  if (!is_real(node.input(kX))) return "it multiplies plain integers";
  if (!is_exact(node)) {
    if (node.input(kX)->type.is_quantized())
      return "it takes a quantized input only with constant weights, quantized by channel";
    return node.output()->type.is_quantized() ? Reason("it quantizes only exact sums") : std::nullopt;
  }
  if (!format_of(node.input(kX)->type)) return "its input has several scales";
  if (size_of(node.input(kWeights)->type.dtype) > 1) return "its quantized weights have more than 8 bits";
  if (node.input(kBias) && !node.input(kBias)->is_constant())
    return "its quantized sums have a bias that is not constant";
  return std::nullopt;
}

Layer convolution(const Request& request) {
  const Node& node = request.node;
  const auto* conv = node.op.as<ops::Conv>();
  const auto* transposed = node.op.as<ops::ConvTranspose>();
  const Style style = style_of(node);
  const int64_t groups = style.family == Family::depthwise ? 1 : conv ? conv->groups : transposed->groups;
  const auto layout_of = [groups](const Shape& weights) {
    return Matrices{groups, weights[0] / groups, weights.count(1, weights.rank()), true};
  };
  return [=, &node, product = Product(request, style, layout_of), value = request.result()](Planner& planner) {
    const std::vector<Tensor> in = planner.inputs_of(node);
    const Array& x = planner.arrays.at(node.input(kX));
    const Array& result = planner.arrays.at(value);
    const Array* weights = unless_packed(planner, node.input(kWeights));
    const Matrices layout = layout_of(in[kWeights].shape());
    if (style.axes == 0 && style.family != Family::depthwise) {
      const int64_t pixels = result.shape().count() / layout.columns;
      return plan_matmul(planner, product, {{}, {}, {}, pixels, layout.depth, layout.columns}, x, weights, layout, 1,
                         result);
    }
    const ops::WindowAxes axes = conv ? conv->axes(x.shape(), in[kWeights].shape()) : transposed->axes(in);
    ProductArguments arguments = {};
    for (size_t i = 0; i < axes.size(); ++i) arguments.axes[i] = narrow(axes[i]);
    arguments.depth = narrow(in[kWeights].shape()[-1]);
    arguments.groups = narrow(groups);
    arguments.scale = 1;
    const Tensor padding = Tensor::zeros({DType::f32, {arguments.depth}}).encoded(x.type);
    arguments.padding = planner.add_bytes(padding.bytes(), padding.byte_size());
    product.plan(planner, extent_of(style, axes, result.shape(), layout), arguments, x, weights, layout, result);
  };
}

Layer matmul(const Request& request) {
  const Node& node = request.node;
  const ops::MatMul& op = *node.op.as<ops::MatMul>();
  const Product product(request, {"matmul", family_for(node.output()->shape())},
                        [&](const Shape& b) { return matrices_of(op, b); });
  return [&node, &op, product, result = request.result()](Planner& planner) {
    Array a = planner.arrays.at(node.input(kX));
    const Shape& b = planner.tensors.at(node.input(kWeights)).shape();
    const ops::MatMul::Sizes size = op.sizes(a.shape(), b);
    if (op.transpose_a) {
      const int64_t area = size.rows * size.depth;
      const Array by_row = planner.make(a.type);
      plan_copy(planner, product.copy(),
                {.axes = {{size.a_batch.count(), area, area}, {size.rows, 1, size.depth}, {size.depth, size.rows, 1}}},
                a, by_row);
      a = by_row;
    }
    plan_matmul(planner, product, size, a, unless_packed(planner, node.input(kWeights)), matrices_of(op, b), 1,
                planner.arrays.at(result));
  };
}

Layer attention(const Request& request) {
  Loader& loader = request.loader;
  const Node& node = request.node;
  for (int slot = 0; slot < 3; ++slot) loader.need(node.input(slot));
  const Product scoring(loader, node, {"attention's scores", Family::product}, loader.stored(node.input(0)).dtype,
                        Epilogue::masking(loader, node.input(4), node.op.as<ops::Attention>()->filler, node.input(3)));
  const Product blending(loader, node, {"attention", Family::product}, DType::f32, {});
  return [&node, scoring, blending, softmax = softmax_along(loader, -1, 1, false)](Planner& planner) {
    const auto array = [&](int slot) -> const Array& { return planner.arrays.at(node.input(slot)); };
    const Array& result = planner.arrays.at(node.output());
    Shape shape = result.shape();
    shape[-1] = array(2).shape()[-2];
    const auto multiply = [&](const Product& product, ops::MatMul op, const Array& a, const Array& b, float scale,
                              const Array& to) {
      ops::MatMul::Sizes size = op.sizes(a.shape(), b.shape());
      size.batch = shape.slice(0, shape.rank() - 2);
      plan_matmul(planner, product, size, a, &b, matrices_of(op, b.shape()), scale, to);
    };
    const Array scores = planner.scratch(shape);
    const Array shares = planner.scratch(shape);
    if (shape.count() > 0) {
      const Array queries = with_rows(planner, scoring.copy(), array(0), shape[-2]);
      const Array keys = with_rows(planner, scoring.copy(), array(1), shape[-1]);
      multiply(scoring, {false, true}, queries, keys, node.op.as<ops::Attention>()->scale, scores);
      softmax(planner, scores, shares);
    }
    multiply(blending, {}, shares, array(2), 1, result);
  };
}

}  // namespace ulna::opencl
