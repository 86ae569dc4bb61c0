// The builder. A layer comes as a dataclass of ulna.layers, whose fields are read by name.
#include "ulna/builder.h"

#include "convert.h"
#include "ulna/ops/indexing.h"
#include "ulna/ops/normalize.h"
#include "ulna/ops/products.h"
#include "ulna/ops/reduce.h"
#include "ulna/ops/shapes.h"

namespace ulna::python {
namespace {

using Operands = std::vector<Operand>;

template <class T>
T to_number(nb::handle object) {
  T number{};
  if (!nb::try_cast(object, number)) fail("{} is not a value that fits here", nb::repr(object).c_str());
  return number;
}

// None stands for a dimension that is open, or for a shape of any rank.
Shape to_shape(nb::handle list) {
  if (list.is_none()) return Shape::unranked();
  if (!nb::hasattr(list, "__iter__")) fail("expected a sequence of integers, not {}", nb::repr(list).c_str());
  Shape shape;
  for (const nb::handle dim : list) shape.push_back(dim.is_none() ? kUnknown : to_number<int64_t>(dim));
  return shape;
}

// From None, anything that NumPy takes as a dtype, or an ulna.Quantized.
Encoding to_encoding(nb::handle object) {
  if (object.is_none()) return {};
  if (!nb::hasattr(object, "zero_point"))
    return {parse_dtype(to_text(nb::module_::import_("numpy").attr("dtype")(object).attr("name")))};
  Quantization quantization{borrow(object.attr("scale"), DType::f32).tensor.read<float>(),
                            borrow(object.attr("zero_point"), DType::i32).tensor.read<int32_t>(),
                            to_number<int>(object.attr("axis")), to_number<int64_t>(object.attr("block"))};
  if (quantization.zeros.size() == 1)
    quantization.zeros.assign(quantization.scales.size(), int32_t{quantization.zeros[0]});
  const Encoding encoding = Encoding::quantized(to_encoding(object.attr("dtype")).dtype, std::move(quantization));
  Type(encoding, Shape::unranked()).check_quantization();
  return encoding;
}

Operand to_operand(nb::handle object, DType for_numbers = DType::f32) {
  if (object.is_none()) return {};
  return nb::isinstance<Operand>(object) ? nb::cast<Operand>(object) : Operand(borrow(object, for_numbers).tensor);
}

// Floats are rounded into the encoding. Integers are taken as they are stored.
Operand constant(nb::handle array, nb::handle dtype) {
  const Encoding encoding = to_encoding(dtype);
  const bool is_real = is_float(borrow(array).tensor.dtype()) && is_float(encoding.real_dtype());
  const Borrowed given = borrow(array, is_real ? encoding.real_dtype() : encoding.dtype);
  const Tensor& tensor = given.tensor;
  if (encoding.dtype == DType::none) return tensor;
  if (is_real) return tensor.encoded(encoding);
  require(tensor.dtype() == encoding.dtype, "expected {}, not {}", encoding.dtype, tensor.dtype());
  return tensor.as({encoding, tensor.shape()});
}

// The fields of a dataclass. An error names the field.
class Fields {
 public:
  explicit Fields(nb::object object) : object_(std::move(object)) {}

  template <class T>
  T get(const char* name) const {
    return within(name, [&] { return to_number<T>(object_.attr(name)); });
  }
  std::optional<float> maybe(const char* name) const {
    return object_.attr(name).is_none() ? std::nullopt : std::optional(get<float>(name));
  }
  Shape shape(const char* name) const {
    const Shape numbers = within(name, [&] { return to_shape(object_.attr(name)); });
    require(numbers.is_static(), "{}: expected integers, not None", name);
    return numbers;
  }
  Operand list(const char* name) const {
    if (object_.attr(name).is_none()) return {};
    const Shape numbers = shape(name);
    return Tensor::view(numbers, {numbers.rank()});
  }
  Operand operand(const char* name) const {
    return within(name, [&] { return to_operand(object_.attr(name)); });
  }
  Fields part(const char* name) const { return Fields(object_.attr(name)); }
  DType dtype(const char* name) const { return to_encoding(object_.attr(name)).dtype; }

  // `names` are in the enum's order.
  template <class Enum>
  Enum choice(const char* name, const std::vector<std::string_view>& names) const {
    return static_cast<Enum>(place_among(name, names));
  }
  // Of an enum that has a to_string.
  template <class Enum>
  Enum function(Enum last) const {
    std::vector<std::string_view> names;
    for (int i = 0; i <= static_cast<int>(last); ++i) names.push_back(to_string(static_cast<Enum>(i)));
    return choice<Enum>("fn", names);
  }

  Layout layout() const { return choice<Layout>("layout", {"NCHW", "NHWC"}); }
  ops::Window window() const {
    return {shape("strides"),
            shape("dilations"),
            shape("pads_begin"),
            shape("pads_end"),
            choice<ops::Padding>("padding", {"given", "same_upper", "same_lower"}),
            get<bool>("ceil")};
  }

 private:
  size_t place_among(const char* name, const std::vector<std::string_view>& names) const {
    const std::string given = within(name, [&] { return to_text(object_.attr(name)); });
    const auto found = std::ranges::find(names, given);
    if (found != names.end()) return found - names.begin();
    std::string all;
    for (const std::string_view one : names) all += format("{}{}", all.empty() ? "" : ", ", one);
    fail("{} must be one of {}, not \"{}\"", name, all, given);
  }

  nb::object object_;
};

layers::Activation activation(const Fields& f) {
  return {f.choice<layers::ActivationFn>("fn", {"sigmoid", "relu", "soft_relu", "abs", "sqrt", "square", "hard_swish",
                                                "gelu", "tanh", "linear", "bounded_relu", "leaky_relu", "elu"}),
          f.maybe("a"), f.maybe("b")};
}

layers::Lstm lstm(const Fields& f) {
  const auto gate = [&](const char* name) -> layers::Lstm::Gate {
    const Fields own = f.part(name);
    return {own.operand("input_weights"), own.operand("recurrent_weights"), own.operand("bias"),
            own.operand("peephole"), own.operand("norm")};
  };
  return {gate("input"),
          gate("forget"),
          gate("candidate"),
          gate("output"),
          f.operand("projection"),
          f.operand("projection_bias"),
          activation(f.part("activation")),
          f.get<float>("cell_clip"),
          f.get<float>("projection_clip"),
          f.get<bool>("batch_first")};
}

layers::DetectionPostProcess detection(const Fields& f) {
  return {{f.get<int64_t>("max_detections"), f.get<int64_t>("max_classes_per_detection"),
           f.get<int64_t>("detections_per_class"), f.get<int64_t>("classes"), f.get<float>("score_threshold"),
           f.get<float>("iou_threshold"), f.get<bool>("regular"), f.get<float>("y_scale"), f.get<float>("x_scale"),
           f.get<float>("height_scale"), f.get<float>("width_scale")}};
}

layers::LocalNormalization local_normalization(const Fields& f) {
  using Own = layers::LocalNormalization;
  return {f.layout(),
          f.choice<Own::Channels>("channels", {"across", "within"}),
          f.choice<Own::Method>("method", {"brightness", "contrast"}),
          f.get<int64_t>("size"),
          f.get<float>("alpha"),
          f.get<float>("beta"),
          f.get<float>("k")};
}

// Calls add(descriptor, lists...), where the lists are further inputs.
template <class Add>
Operands with_descriptor(std::string_view kind, const Fields& f, const Add& add) {
  using namespace layers;
  if (kind == "Convolution") return add(Convolution{f.layout(), f.window(), f.get<int64_t>("groups")});
  if (kind == "DepthwiseConvolution") return add(DepthwiseConvolution{f.layout(), f.window()});
  if (kind == "TransposedConvolution")
    return add(TransposedConvolution{f.layout(), f.window(), f.get<int64_t>("groups")});
  if (kind == "FullyConnected") return add(FullyConnected{});
  if (kind == "Pooling")
    return add(Pooling{f.layout(), f.choice<ops::PoolFn>("fn", {"max", "average", "l2"}), f.shape("kernel"), f.window(),
                       f.get<bool>("counts_padding")});
  if (kind == "Resize")
    return add(Resize{f.layout(), f.choice<ops::Interpolation>("interpolation", {"nearest", "linear", "cubic"}),
                      f.shape("sizes"), f.get<bool>("align_corners"), f.get<bool>("half_pixel")});
  if (kind == "LocalNormalization") return add(local_normalization(f));
  if (kind == "BatchNormalization") return add(BatchNormalization{f.layout(), f.get<float>("epsilon")});
  if (kind == "InstanceNormalization") return add(InstanceNormalization{f.layout(), f.get<float>("epsilon")});
  if (kind == "Activation") return add(activation(f));
  if (kind == "Permute") return add(Permute{f.shape("destinations")});
  if (kind == "Pad")
    return add(Pad{f.shape("before"), f.shape("after"),
                   f.choice<ops::PadMode>("mode", {"constant", "reflect", "symmetric", "edge", "wrap"}),
                   f.get<double>("value")});
  if (kind == "Lstm") return add(lstm(f));
  if (kind == "DetectionPostProcess") return add(detection(f));

  if (kind == "Unary")
    return add(ops::Unary{f.function(ops::UnaryFn::is_inf), f.get<double>("alpha"), f.get<double>("beta")});
  if (kind == "Binary") return add(ops::Binary{f.function(ops::BinaryFn::shift_right)});
  if (kind == "Select") return add(ops::Select{});
  if (kind == "Cast") return add(ops::Cast{f.dtype("to")});
  if (kind == "Identity") return add(ops::Identity{});
  if (kind == "MatMul") return add(ops::MatMul{f.get<bool>("transpose_a"), f.get<bool>("transpose_b")});
  if (kind == "Softmax") return add(ops::Softmax{f.get<int>("axis"), f.get<bool>("log"), f.get<float>("beta")});
  if (kind == "Normalize") return add(ops::Normalize{f.shape("axes"), f.get<float>("epsilon"), f.get<bool>("centre")});
  if (kind == "Reduce")
    return add(ops::Reduce{f.choice<ops::ReduceFn>(
                               "fn", {"sum", "mean", "product", "max", "min", "l1", "l2", "sum_square", "log_sum_exp"}),
                           f.get<bool>("keep_dims")},
               f.list("axes"));
  if (kind == "ArgReduce")
    return add(ops::ArgReduce{f.get<bool>("largest"), f.get<int>("axis"), f.get<bool>("keep_dims")});
  if (kind == "Gather") return add(ops::Gather{f.get<int>("axis")});
  if (kind == "Transpose") return add(ops::Transpose{f.shape("order")});
  if (kind == "Reshape") return add(ops::Reshape{}, f.list("shape"));
  if (kind == "Concat") return add(ops::Concat{f.get<int>("axis")});
  if (kind == "Slice") return add(ops::Slice{}, f.list("starts"), f.list("ends"), f.list("axes"), f.list("steps"));
  fail("{} is not a layer of ulna.layers", kind);
}

// Python's own numbers take the dtype of the layer's other inputs. Indices keep theirs.
Operands to_inputs(std::string_view kind, nb::handle objects) {
  DType for_numbers = DType::none;
  for (const nb::handle object : objects)
    if (nb::isinstance<Operand>(object) && (for_numbers == DType::none || for_numbers == DType::boolean))
      for_numbers = nb::cast<Operand>(object).type().real_dtype();
  if (for_numbers == DType::none || (kind == "Select" && for_numbers == DType::boolean)) for_numbers = DType::f32;
  Operands inputs;
  for (const nb::handle object : objects)
    inputs.push_back(to_operand(object, kind != "Gather" ? for_numbers : inputs.empty() ? DType::f32 : DType::i64));
  return inputs;
}

nb::list to_list(const Operands& operands) {
  nb::list list;
  for (const Operand& operand : operands) list.append(operand ? nb::cast(operand, nb::rv_policy::copy) : nb::none());
  return list;
}

nb::list add_layer(Builder& builder, const nb::str& kind, nb::object descriptor, nb::handle given,
                   const nb::dict& settings) {
  LayerOptions options{to_text(settings["name"]), to_text(settings["backend"])};
  for (const nb::handle shape : settings["shapes"]) options.shapes.push_back(to_shape(shape));
  for (const nb::handle dtype : settings["dtypes"]) options.encodings.push_back(to_encoding(dtype));
  Operands inputs = to_inputs(kind.c_str(), given);
  return to_list(
      with_descriptor(kind.c_str(), Fields(std::move(descriptor)), [&](const auto& layer, const auto&... lists) {
        require(sizeof...(lists) == 0 || inputs.size() == 1, "{} takes one input, not {}", kind.c_str(), inputs.size());
        (inputs.push_back(lists), ...);
        return builder.add_all(layer, inputs, options);
      }));
}

// The fields of an ulna.Layer, but for its descriptor.
nb::dict describe(const Builder& builder, size_t number) {
  const Layer& layer = builder.layers().at(number);
  nb::list constants;
  for (const Tensor& tensor : layer.constants) constants.append(to_array(tensor.clone()));
  nb::dict fields;
  fields["number"] = layer.number;
  fields["kind"] = to_python(layer.kind);
  fields["name"] = to_python(layer.name);
  fields["backend"] = to_python(layer.backend);
  fields["binding"] = layer.binding < 0 ? nb::none() : nb::cast(layer.binding);
  fields["inputs"] = to_list(layer.inputs);
  fields["outputs"] = to_list(layer.outputs);
  fields["constants"] = constants;
  return fields;
}

}  // namespace

Model build(nb::handle builder, const Options& options) { return nb::cast<const Builder&>(builder).build(options); }

void bind_builder(nb::module_& module) {
  nb::class_<Operand> operand(module, "Operand", "What a layer reads: another layer's result, or a constant.");
  for (const char* name : {"shape", "dtype", "quantization"})
    operand.def_prop_ro(
        name, [name](const Operand& self) { return nb::getattr(nb::cast(TensorInfo{"", self.type()}), name); });
  operand.def_prop_ro("layer", &Operand::layer)
      .def_prop_ro("slot", &Operand::slot)
      .def_prop_ro("_elements", [](const Operand& self) { return to_array(self.tensor().clone()); })
      .def("__deepcopy__", [](nb::handle self, nb::handle /*memo*/) { return nb::borrow(self); })
      .def("__repr__", [](const Operand& self) { return to_python(format("<Operand {}>", self.type())); });

  nb::class_<Builder>(module, "Builder")
      .def(nb::init<>())
      .def(
          "input",
          [](Builder& self, nb::handle name, nb::handle shape, nb::handle dtype) {
            return self.input(to_text(name), {to_encoding(dtype), to_shape(shape)});
          },
          nb::arg(), nb::arg().none(), nb::arg().none())
      .def(
          "output",
          [](Builder& self, nb::handle name, nb::handle value) { self.output(to_text(name), to_operand(value)); },
          nb::arg(), nb::arg().none())
      .def("add", add_layer)
      .def("save", [](const Builder& self, const nb::bytes& path, bool int8_weights,
                      bool external_data) { self.save(to_path(path), {"", int8_weights, external_data}); })
      .def("describe", describe);
  module.def("constant", constant, nb::arg(), nb::arg().none());
}

}  // namespace ulna::python
