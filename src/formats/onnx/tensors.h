// The file's element types and tensors as ulna's.
#pragma once

#include <filesystem>
#include <set>

#include "core/system.h"
#include "formats/common.h"
#include "formats/onnx/proto.h"

namespace ulna::onnx {

struct ElementType {
  std::string_view name;
  DType dtype = DType::none;
  // 4 or 2 for the packed integers, which are held in a byte each. Otherwise 0.
  int packed_bits = 0;
};
// Its dtype is `none` if ulna lacks it.
const ElementType& element_type(int64_t code);
// Throws Unsupported unless ulna has the type as it is.
DType plain_dtype(int64_t code);
int64_t element_code(DType dtype);

class TensorReader {
 public:
  explicit TensorReader(std::filesystem::path folder) : folder_(std::move(folder)) {}

  // A view, wherever the elements lie in a file just as ulna holds them.
  Tensor read(const TensorProto& proto);
  std::vector<std::shared_ptr<const void>> mapped_files() const;
  // As the model names them.
  const std::set<std::string>& locations() const { return locations_; }

 private:
  Tensor read_dense(const TensorProto& proto);
  std::span<const std::byte> external_bytes(const Properties& place, size_t size);

  std::filesystem::path folder_;
  std::map<std::filesystem::path, std::shared_ptr<const MappedFile>> files_;
  std::set<std::string> locations_;
};

}  // namespace ulna::onnx
