#include "part.h"

#include "formats/tflite/tflite.h"

namespace ulna::delegate {
namespace {

using flatbuffers::Offset;

class Writer {
 public:
  explicit Writer(const tfl::Context& context) : context_(context) {}

  Graph import(const Part& part, std::span<const Shape> shapes) {
    const std::vector<int> inputs = numbers_of(part.inputs);
    std::vector<Offset<fb::OperatorCode>> codes;
    std::vector<Offset<fb::Operator>> operators;
    for (const Operation& operation : part.operations) {
      operators.push_back(write_operator(operation, codes.size()));
      codes.push_back(
          fb::CreateOperatorCodeDirect(builder_, 0, operation.kind.c_str(), static_cast<int>(operation.code)));
    }
    std::vector<int> outputs = numbers_of(part.outputs);
    for (const int variable : part.variables) outputs.push_back(number_of(variable));

    const std::vector subgraphs = {fb::CreateSubgraphDirect(builder_, &tensors_, &inputs, &outputs, &operators)};
    fb::FinishModelBuffer(builder_, fb::CreateModelDirect(builder_, 3, &codes, &subgraphs));
    const auto bytes = std::as_bytes(std::span(builder_.GetBufferPointer(), builder_.GetSize()));
    return import_tflite({bytes}, {.input_shapes = shapes, .buffers = buffers_, .is_lenient = true}).graph;
  }

 private:
  template <class To = int, class From>
  Offset<flatbuffers::Vector<To>> write_list(const tfl::Array<From>* list) {
    return list == nullptr ? 0 : builder_.CreateVector(std::vector<To>(list->begin(), list->end()));
  }

  Offset<fb::Quantization> write_quantization(const tfl::Tensor& tensor) {
    if (tensor.quantization_kind == tfl::QuantizationKind::none) return 0;
    if (tensor.quantization_kind == tfl::QuantizationKind::affine) {
      const auto& affine = *static_cast<const tfl::AffineQuantization*>(tensor.quantization);
      const auto scales = write_list<float>(affine.scales);
      return fb::CreateQuantization(builder_, scales, write_list<int64_t>(affine.zeros), {}, 0, affine.axis);
    }
    const auto& blocks = *static_cast<const tfl::BlockQuantization*>(tensor.quantization);
    const int scales = number_of(blocks.scales);
    const int zeros = number_of(blocks.zeros);
    const bool is_shaped = tensor.quantization_kind == tfl::QuantizationKind::shaped_blocks;
    const auto table = fb::CreateBlockwise(builder_, scales, zeros, blocks.block,
                                           write_list(is_shaped ? blocks.block_shape : nullptr));
    return fb::CreateQuantization(builder_, 0, 0, fb::QuantizationDetails::Blockwise, table.Union());
  }

  Offset<fb::Sparsity> write_sparsity(const tfl::Sparsity* sparsity) {
    if (sparsity == nullptr) return 0;
    std::vector<Offset<fb::Level>> levels;
    for (const tfl::SparseLevel& level : std::span(sparsity->levels, sparsity->level_count)) {
      const auto write_ints = [&](const tfl::Ints* ints) {
        return fb::CreateInts(builder_, write_list(level.is_compressed != 0 ? ints : nullptr)).Union();
      };
      levels.push_back(fb::CreateLevel(builder_, level.is_compressed != 0, level.size, fb::Indices::Ints,
                                       write_ints(level.segments), fb::Indices::Ints, write_ints(level.indices)));
    }
    return fb::CreateSparsity(builder_, write_list(sparsity->order), write_list(sparsity->blocked_axes),
                              builder_.CreateVector(levels));
  }

  // In the file, to which it is added when first asked for.
  int number_of(int index) {
    if (index < 0) return -1;
    if (numbers_.contains(index)) return numbers_[index];
    const tfl::Tensor& tensor = context_.tensors[index];
    const auto number = static_cast<int>(tensors_.size());
    numbers_[index] = number;
    tensors_.emplace_back();
    const bool is_constant = tensor.allocation == tfl::Allocation::constant;
    buffers_.emplace_back(tensor.data, is_constant ? tensor.byte_size : 0);

    const Offset<fb::Quantization> quantization = write_quantization(tensor);
    const Offset<fb::Sparsity> sparsity = write_sparsity(tensor.sparsity);
    const auto name = builder_.CreateString(tensor.name != nullptr ? tensor.name : "");
    tensors_[number] = fb::CreateTensor(builder_, write_list(tensor.dims), file_type(tensor).value(), number, name,
                                        quantization, tensor.is_variable, sparsity);
    return number;
  }

  std::vector<int> numbers_of(const std::vector<int>& indices) {
    std::vector<int> numbers;
    for (const int index : indices) numbers.push_back(number_of(index));
    return numbers;
  }

  Offset<fb::Operator> write_operator(const Operation& operation, uint32_t code_index) {
    const std::vector<int> inputs = numbers_of(operation.inputs);
    const std::vector<int> outputs = numbers_of(operation.outputs);
    const int rank = inputs.empty() || inputs[0] < 0 ? 0 : shape_of(context_.tensors[operation.inputs[0]].dims).rank();
    const auto [kind, table, more_kind, more_table] =
        write_options(builder_, operation.code, operation.parameters, rank);
    const auto* first = reinterpret_cast<const uint8_t*>(operation.custom_options.data());
    const std::vector<uint8_t> custom(first, first + operation.custom_options.size());
    return fb::CreateOperatorDirect(builder_, code_index, &inputs, &outputs, kind, table, &custom, 0, 0, more_kind,
                                    more_table);
  }

  const tfl::Context& context_;
  flatbuffers::FlatBufferBuilder builder_;
  std::map<int, int> numbers_;
  std::vector<Offset<fb::Tensor>> tensors_;
  std::vector<std::span<const std::byte>> buffers_;  // One for each tensor.
};

}  // namespace

void check(tfl::Status status, std::string_view action) {
  require(status == tfl::Status::ok, "the interpreter failed to {}", action);
}

std::vector<int> plan_of(tfl::Context& context) {
  tfl::Ints* plan = nullptr;
  check(context.get_plan(&context, &plan), "list its nodes");
  return {plan->begin(), plan->end()};
}

std::pair<tfl::Node*, tfl::Registration*> node_of(tfl::Context& context, int index) {
  std::pair<tfl::Node*, tfl::Registration*> found;
  check(context.get_node(&context, index, &found.first, &found.second), "show a node");
  return found;
}

std::optional<fb::TensorType> file_type(const tfl::Tensor& tensor) {
  using enum fb::TensorType;
  // The interpreter counts from 1.
  constexpr fb::TensorType kTypes[] = {FLOAT32,   INT32,  UINT8,   INT64,   STRING,     BOOL,   INT16,
                                       COMPLEX64, INT8,   FLOAT16, FLOAT64, COMPLEX128, UINT64, RESOURCE,
                                       VARIANT,   UINT32, UINT16,  INT4,    BFLOAT16,   INT2,   UINT4};
  if (tensor.type < 1 || tensor.type > std::ssize(kTypes)) return std::nullopt;
  return kTypes[tensor.type - 1];
}

bool is_complex(const tfl::Tensor& tensor) {
  return file_type(tensor) == fb::TensorType::COMPLEX64 || file_type(tensor) == fb::TensorType::COMPLEX128;
}

Shape shape_of(const tfl::Ints* dims) {
  Shape shape;
  if (dims != nullptr)
    for (const int dim : *dims) shape.push_back(dim < 0 ? kUnknown : dim);
  return shape;
}

Graph import_part(const tfl::Context& context, const Part& part, std::span<const Shape> shapes) {
  return Writer(context).import(part, shapes);
}

}  // namespace ulna::delegate
