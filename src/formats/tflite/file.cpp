#include "formats/tflite/file.h"

namespace ulna::tflite {
namespace {

DType dtype_of(fb::TensorType type) {
  using enum fb::TensorType;
  constexpr std::pair<fb::TensorType, DType> kDTypes[] = {
      {FLOAT32, DType::f32},    {FLOAT16, DType::f16},  {BFLOAT16, DType::bf16}, {FLOAT64, DType::f64},
      {INT8, DType::i8},        {UINT8, DType::u8},     {INT16, DType::i16},     {UINT16, DType::u16},
      {INT32, DType::i32},      {UINT32, DType::u32},   {INT64, DType::i64},     {UINT64, DType::u64},
      {INT4, DType::i8},        {UINT4, DType::u8},     {INT2, DType::i8},       {COMPLEX64, DType::f32},
      {COMPLEX128, DType::f64}, {BOOL, DType::boolean}, {RESOURCE, DType::i32},
  };
  for (const auto& [known, dtype] : kDTypes)
    if (known == type) return dtype;
  return DType::none;
}

// Of a type that has several elements in a byte; else 0.
int packed_bits(fb::TensorType type) {
  if (type == fb::TensorType::INT2) return 2;
  return type == fb::TensorType::INT4 || type == fb::TensorType::UINT4 ? 4 : 0;
}

}  // namespace

File::File(Bytes bytes, std::span<const Bytes> buffers) : bytes_(bytes), buffers_(buffers) {
  flatbuffers::Verifier verifier = verifier_for(bytes);
  require(fb::VerifyModelBuffer(verifier), "the TFLite file is damaged or cut off");
  model_ = fb::GetModel(bytes.data());
  require(model_->version() == 3, "the TFLite file has version {}, not 3", model_->version());
}

Bytes File::inside_or_at(const flatbuffers::Vector<uint8_t>* inside, uint64_t offset, uint64_t size) const {
  if (offset <= 1) return inside != nullptr ? std::as_bytes(std::span(inside->data(), inside->size())) : Bytes();
  require(offset <= bytes_.size() && size <= bytes_.size() - offset,
          "the file is cut off: it has {} bytes, and names {} at offset {}", bytes_.size(), size, offset);
  return bytes_.subspan(offset, size);
}

Kind File::kind(const fb::Operator& op) const {
  const fb::OperatorCode& entry = *at(model_->codes(), op.code_index(), "operator code");
  const auto code = static_cast<fb::Builtin>(std::max<int>(entry.code(), entry.short_code()));
  if (code == fb::Builtin::CUSTOM) return {text(entry.custom_name()), true};
  const std::string name = fb::EnumNameBuiltin(code);
  return {name.empty() ? format("BUILTIN_{}", static_cast<int>(code)) : name, false};
}

Bytes File::buffer(uint32_t index) const {
  if (index < buffers_.size()) return buffers_[index];
  if (index == 0 && length(model_->buffers()) == 0) return {};
  const fb::Buffer& buffer = *at(model_->buffers(), index, "buffer");
  return inside_or_at(buffer.data(), buffer.offset(), buffer.size());
}

Bytes File::custom_options(const fb::Operator& op) const {
  return inside_or_at(op.custom_options(), op.custom_offset(), op.custom_size());
}

std::string File::signature_names() const {
  std::string names;
  for (const fb::Signature* signature : tables(model_->signatures()))
    names += (names.empty() ? "" : ",") + text(signature->name());
  return names;
}

bool Declared::is_complex() const {
  return tensor_.type() == fb::TensorType::COMPLEX64 || tensor_.type() == fb::TensorType::COMPLEX128;
}

std::string Declared::obstacle() const {
  const fb::TensorType type = tensor_.type();
  if (dtype_of(type) == DType::none || (packed_bits(type) != 0 && file_.buffer(tensor_.buffer()).empty())) {
    const std::string_view known = fb::EnumNameTensorType(type);
    return format("tensors of type {}", known.empty() ? std::to_string(static_cast<int>(type)) : std::string(known));
  }
  if (tensor_.external_buffer() != 0) return "weights in another file";
  const fb::Quantization* quantization = tensor_.quantization();
  if (quantization == nullptr || quantization->details_type() == fb::QuantizationDetails::NONE) return "";
  const fb::Blockwise* blocks = quantization->details_as_Blockwise();
  return blocks != nullptr && length(blocks->block_shape()) == 0 ? "" : "custom or multi-axis quantization";
}

DType Declared::dtype() const {
  const DType dtype = dtype_of(tensor_.type());
  return dtype == DType::none ? DType::u8 : dtype;  // Only a refused operator sees the stand-in.
}

Encoding Declared::encoding() const { return size_of(dtype()) <= 2 ? full_encoding() : Encoding{dtype()}; }

Encoding Declared::full_encoding() const {
  const fb::Quantization* stored = tensor_.quantization();
  if (stored == nullptr || !is_integer(dtype()) || !obstacle().empty()) return {dtype()};
  if (const fb::Blockwise* blocks = stored->details_as_Blockwise())
    return Encoding::quantized(dtype(), blockwise(*blocks));

  Quantization result{.scales = all_of<float>(stored->scales()), .zeros = {}};
  if (result.scales.empty() || (result.is_per_tensor() && result.scales[0] == 0)) return {dtype()};
  for (const int64_t zero : all_of(stored->zeros())) {
    require(std::in_range<int32_t>(zero), "tensor \"{}\" has zero point {}", name(), zero);
    result.zeros.push_back(static_cast<int32_t>(zero));
  }
  if (result.zeros.size() <= 1) result.zeros.resize(result.scales.size(), result.zeros.empty() ? 0 : result.zeros[0]);
  // Old converters gave a bias the axis of its weights.
  if (!result.is_per_tensor() && shape().rank() > 1) result.axis = shape().axis(stored->axis());
  const Type type(Encoding::quantized(dtype(), std::move(result)), shape());
  within(format("tensor \"{}\"", name()), [&] { type.check_quantization(); });
  return type.encoding();
}

Quantization Declared::blockwise(const fb::Blockwise& blocks) const {
  const auto elements = [&](int index) {
    const Tensor tensor = Declared(file_, subgraph_, index).stored_elements();
    require(static_cast<bool>(tensor), "the quantization of tensor \"{}\" is not constant", name());
    return tensor;
  };
  require(blocks.block() > 0, "tensor \"{}\" has blocks of {}", name(), blocks.block());
  Quantization result{elements(blocks.scales()).read<float>(), {}, shape().axis(-1), blocks.block()};
  result.zeros =
      blocks.zeros() < 0 ? std::vector<int32_t>(result.scales.size()) : elements(blocks.zeros()).read<int32_t>();
  return result;
}

Shape Declared::with_parts(Shape shape) const {
  if (is_complex()) shape.push_back(2);
  return shape;
}

Shape Declared::shape() const {
  const Shape result = with_parts(Shape(all_of(tensor_.shape())));
  for (const int64_t dim : result) require(dim >= 0, "tensor \"{}\" has shape {}", name(), result);
  return result;
}

Shape Declared::open_shape() const {
  const auto* dims = length(tensor_.shape_signature()) > 0 ? tensor_.shape_signature() : tensor_.shape();
  Shape result = with_parts(Shape(all_of(dims)));
  std::ranges::replace(result, -1, kUnknown);
  return result;
}

Tensor Declared::stored_elements() const {
  const Bytes bytes = file_.buffer(tensor_.buffer());
  if (bytes.empty() && tensor_.sparsity() == nullptr)
    return shape().count() == 0 ? Tensor::zeros({dtype(), shape()}) : Tensor();

  const int bits = packed_bits(tensor_.type());
  const auto count = static_cast<int64_t>(bytes.size() / size_of(dtype()));
  Tensor list = bits == 0 ? Tensor({dtype(), {count}}, bytes.data())
                          : unpack_bits(bytes, bits, dtype(), 1, count * 8 / bits).reshaped({count * 8 / bits});
  if (dtype() == DType::boolean && count > 0) list = list.as({DType::u8, {count}}).cast(DType::boolean);
  if (tensor_.sparsity() != nullptr) return densify(*tensor_.sparsity(), list, shape());
  require(list.count() >= shape().count(), "tensor \"{}\" is {}, but has only {} bytes", name(), Type(dtype(), shape()),
          bytes.size());
  return {{dtype(), shape()}, list.bytes(), list.is_view() ? nullptr : std::make_shared<Tensor>(list)};
}

Tensor Declared::constant() const {
  if (!obstacle().empty()) return Tensor::zeros({dtype(), {}});
  const Tensor elements = stored_elements();
  return elements ? elements.as({encoding(), elements.shape()}) : elements;
}

}  // namespace ulna::tflite
