// A verified .tflite file, and checked access to what it holds.
#pragma once

#include "formats/common.h"
#include "formats/flatbuffer.h"
#include "formats/import.h"
#include "formats/tflite/schema_generated.h"

namespace ulna::tflite {

struct Kind {
  std::string name;
  bool is_custom;
};

class File {
 public:
  // Any `buffers` stand in for the file's own.
  explicit File(Bytes bytes, std::span<const Bytes> buffers = {});

  Bytes bytes() const { return bytes_; }
  const fb::Model& model() const { return *model_; }
  const fb::Subgraph& subgraph(int64_t index) const { return *at(model_->subgraphs(), index, "subgraph"); }
  Kind kind(const fb::Operator& op) const;
  Bytes buffer(uint32_t index) const;
  Bytes custom_options(const fb::Operator& op) const;
  // With commas between them.
  std::string signature_names() const;

 private:
  Bytes inside_or_at(const flatbuffers::Vector<uint8_t>* inside, uint64_t offset, uint64_t size) const;

  Bytes bytes_;
  std::span<const Bytes> buffers_;
  const fb::Model* model_ = nullptr;
};

// A tensor as the file declares it. A complex one has a last axis of 2, and a resource is an int32 that numbers it.
class Declared {
 public:
  Declared(const File& file, const fb::Subgraph& subgraph, int64_t index)
      : file_(file), subgraph_(subgraph), tensor_(*at(subgraph.tensors(), index, "tensor")) {}

  std::string name() const { return text(tensor_.name()); }
  bool is_variable() const { return tensor_.is_variable(); }
  bool is_complex() const;
  // Why ulna can't hold it, or nothing.
  std::string obstacle() const;

  DType dtype() const;
  // As kernels take it. They ignore the quantization of all but 8 and 16-bit integers.
  Encoding encoding() const;
  Encoding full_encoding() const;
  // The shape that it had when it was converted, and that with the dimensions that may change left open.
  Shape shape() const;
  Shape open_shape() const;
  // With the last axis that a complex tensor gains.
  Shape with_parts(Shape shape) const;
  // The elements, if the file has them: a view, unless they are sparse or packed.
  Tensor constant() const;

 private:
  Tensor stored_elements() const;
  Quantization blockwise(const fb::Blockwise& blocks) const;

  const File& file_;
  const fb::Subgraph& subgraph_;
  const fb::Tensor& tensor_;
};

// `elements` lists what a sparse tensor stores.
Tensor densify(const fb::Sparsity& sparsity, const Tensor& elements, const Shape& shape);

void read_metadata(const File& file, Imported& imported);

}  // namespace ulna::tflite
