#include "formats/armnn/file.h"

namespace ulna::armnn {
namespace {

Shape declared_shape(const fb::TensorInfo& info) {
  if (info.rank() == fb::Rank::Scalar) return {};
  // A scalar says so, so an empty list is a shape that was never set.
  if (info.rank() == fb::Rank::Unknown || length(info.shape()) == 0) return Shape::unranked();
  Shape shape(all_of(info.shape()));
  for (int axis = 0; axis < shape.rank() && std::cmp_less(axis, length(info.is_fixed())); ++axis)
    if (info.is_fixed()->Get(axis) == 0) shape[axis] = kUnknown;
  return shape;
}

template <class Table>
Bytes bytes_of(const Table* table) {
  const auto* list = or_defaults(table).list();
  return list != nullptr ? Bytes(reinterpret_cast<const std::byte*>(list->Data()), list->size() * sizeof list->Get(0))
                         : Bytes();
}

}  // namespace

File::File(Bytes bytes) : verifier_(verifier_for(bytes)) {
  require(verifier_.VerifyBuffer<fb::Network>(nullptr), "it starts like an Arm NN file, but is damaged or cut off");
  network_ = fb::GetNetwork(bytes.data());
  const fb::Versions& own = versions();
  require(std::max({own.binding_ids(), own.depthwise_layout(), own.weights_as_inputs()}) <= 1,
          "the Arm NN file has feature versions {}, {} and {}, but only 0 and 1 are known", own.binding_ids(),
          own.depthwise_layout(), own.weights_as_inputs());
}

Tensor File::read(const fb::Constant& constant) const {
  const Type type = declared_type(constant.info());
  require(type.shape.is_static(), "a constant has shape {}", type.shape);
  // Arm NN 20.08 leaves the width out for asymmetric int8.
  const int width = constant.width();
  const Bytes bytes = width <= 1   ? bytes_of(field<fb::Bytes1>(&constant, 2))
                      : width == 2 ? bytes_of(field<fb::Bytes2>(&constant, 2))
                      : width == 3 ? bytes_of(field<fb::Bytes4>(&constant, 2))
                                   : bytes_of(field<fb::Bytes8>(&constant, 2));
  require(bytes.size() == type.byte_size(), "a constant is {}, but has {} bytes", type, bytes.size());
  if (type.dtype == DType::boolean && !bytes.empty())
    return Tensor({DType::u8, type.shape}, bytes.data()).cast(DType::boolean);
  return {type, bytes.data()};
}

Type declared_type(const fb::TensorInfo* info) {
  if (info == nullptr) return {DType::none, Shape::unranked()};
  using enum DType;
  constexpr DType kDTypes[] = {f16, f32, u8, i32, boolean, i16, u8, i16, i8, i8, i64};
  const DType dtype = pick(kDTypes, info->type(), "data type");
  const Shape shape = declared_shape(*info);
  if (!is_integer(dtype) || dtype == i64) return {dtype, shape};
  if (length(info->scales()) == 0)
    return {info->scale() == 0 ? Encoding{dtype} : Encoding::quantized(dtype, info->scale(), info->zero()), shape};

  Quantization quantization{all_of<float>(info->scales()), std::vector<int32_t>(length(info->scales()))};
  // A bias may name the axis of its weights.
  if (!quantization.is_per_tensor() && shape.is_ranked() && shape.rank() > 1)
    quantization.axis = shape.axis(info->axis());
  return {Encoding::quantized(dtype, std::move(quantization)), shape};
}

Encoding without_bias_scale(const Encoding& encoding) {
  return encoding.dtype == DType::i32 ? Encoding{DType::i32} : encoding;
}

}  // namespace ulna::armnn
