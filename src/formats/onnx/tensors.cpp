#include "formats/onnx/tensors.h"

#include <bit>
#include <charconv>
#include <cstring>

#include "core/budget.h"

namespace ulna::onnx {
namespace {

namespace fs = std::filesystem;

static_assert(std::endian::native == std::endian::little, "ONNX tensors are read in place");

// In the order of the file's codes.
// clang-format off
constexpr ElementType kElementTypes[] = {
    {"undefined"}, {"float", DType::f32}, {"uint8", DType::u8}, {"int8", DType::i8}, {"uint16", DType::u16},
    {"int16", DType::i16}, {"int32", DType::i32}, {"int64", DType::i64}, {"string"}, {"bool", DType::boolean},
    {"float16", DType::f16}, {"double", DType::f64}, {"uint32", DType::u32}, {"uint64", DType::u64},
    {"complex64"}, {"complex128"}, {"bfloat16", DType::bf16},
    {"float8e4m3fn"}, {"float8e4m3fnuz"}, {"float8e5m2"}, {"float8e5m2fnuz"},
    {"uint4", DType::u8, 4}, {"int4", DType::i8, 4}, {"float4e2m1"}, {"float8e8m0"},
    {"uint2", DType::u8, 2}, {"int2", DType::i8, 2},
};
// clang-format on

std::span<const std::byte> bytes_of(std::string_view text) { return std::as_bytes(std::span(text)); }

bool lies_in(const fs::path& path, const fs::path& folder) {
  const fs::path relative = path.lexically_relative(folder);
  return !relative.empty() && *relative.begin() != "..";
}

// A link may not lead out of the folder, or a model could hand any file of the user's to its outputs. The exception is
// a Hugging Face cache, where each file under MODEL/snapshots is a link into MODEL/blobs.
bool may_read(const fs::path& real_file, const fs::path& real_folder) {
  if (lies_in(real_file, real_folder)) return true;
  for (fs::path above = real_folder; above.has_relative_path(); above = above.parent_path())
    if (above.filename() == "snapshots" && real_file.parent_path() == above.parent_path() / "blobs") return true;
  return false;
}

fs::path confined(const fs::path& folder, std::string_view location) {
  require(!folder.empty(), "a model with external data must be loaded by its path");
  const fs::path relative = fs::path(location).lexically_normal();
  require(!relative.empty() && location.find('\0') == std::string_view::npos, "it is not a file's name");
  require(relative.is_relative() && *relative.begin() != "..", "it lies outside the model's folder");
  std::error_code fault;
  const fs::path real_folder = fs::canonical(folder, fault);
  fs::path real_file = fault ? fs::path() : fs::canonical(real_folder / relative, fault);
  require(!fault, "{}", fault.message());
  require(may_read(real_file, real_folder), "it links to a file outside the model's folder");
  require(fs::is_regular_file(real_file, fault), "it is not a plain file");
  return real_file;
}

size_t number_in(const Properties& place, std::string_view key, size_t absent) {
  const auto entry = place.find(key);
  if (entry == place.end()) return absent;
  const std::string_view text = entry->second;
  size_t number = 0;
  const auto [end, fault] = std::from_chars(text.begin(), text.end(), number);
  require(fault == std::errc() && end == text.end(), "its {} is \"{}\"", key, text);
  return number;
}

// The bytes of elements that the file holds as a list of numbers.
Tensor listed_bytes(const TensorProto& proto, size_t element_size) {
  std::string bytes;
  for (const std::string_view run : proto.float_runs) bytes += run;
  for (const int64_t& number : proto.integers) bytes.append(reinterpret_cast<const char*>(&number), element_size);
  return Tensor::view(std::span(reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size()), {std::ssize(bytes)})
      .clone();
}

Tensor densify(const Tensor& values, const Tensor& indices, const Shape& shape) {
  const Type type(values.dtype(), shape);
  // An index is either flat, or a row of coordinates.
  const Shape bounds = indices.rank() == 2 ? shape : Shape{shape.count()};
  const std::vector<int64_t> coordinates = indices.integers();
  require(std::ssize(coordinates) == values.count() * bounds.rank(), "{} are not indices of {}", indices, values);
  Tensor dense = Tensor::zeros(type);
  const size_t size = size_of(type.dtype);
  auto coordinate = coordinates.begin();
  for (int64_t i = 0; i < values.count(); ++i) {
    int64_t offset = 0;
    for (const int64_t bound : bounds) {
      require(*coordinate >= 0 && *coordinate < bound, "sparse index {} is outside {}", *coordinate, shape);
      offset = offset * bound + *coordinate++;
    }
    std::memcpy(dense.bytes() + offset * size, values.bytes() + i * size, size);
  }
  return dense;
}

}  // namespace

const ElementType& element_type(int64_t code) {
  return kElementTypes[code >= 0 && code < std::ssize(kElementTypes) ? code : 0];
}

DType plain_dtype(int64_t code) {
  const ElementType& type = element_type(code);
  require_support(type.dtype != DType::none && type.packed_bits == 0, "element type {} is not supported", type.name);
  return type.dtype;
}

int64_t element_code(DType dtype) {
  return std::ranges::find(kElementTypes, dtype, &ElementType::dtype) - std::begin(kElementTypes);
}

Tensor TensorReader::read(const TensorProto& proto) {
  const Tensor values = read_dense(proto);
  return proto.sparse_indices ? densify(values, read_dense(*proto.sparse_indices), Shape(proto.dense_dims)) : values;
}

Tensor TensorReader::read_dense(const TensorProto& proto) {
  const auto [name, dtype, packed_bits] = element_type(proto.element_type);
  require_support(dtype != DType::none, "element type {} is not supported", name);
  const Type type(dtype, Shape(proto.dims));
  const size_t size = packed_bits == 0 ? type.byte_size() : ceil_div(times(type.byte_size(), packed_bits), 8);
  if (size == 0) return Tensor::uninitialized(type);

  Tensor listed;
  std::span<const std::byte> bytes = bytes_of(proto.raw);
  if (proto.is_external) {
    bytes = external_bytes(proto.external, size);
  } else if (bytes.empty() && proto.float_runs.size() == 1) {
    bytes = bytes_of(proto.float_runs[0]);
  } else if (bytes.empty()) {
    listed = listed_bytes(proto, size_of(dtype));
    bytes = {listed.bytes(), listed.byte_size()};
  }
  require(bytes.size() == size, "{} needs {} bytes, but has {}", type, size, bytes.size());

  if (packed_bits != 0) return unpack_bits(bytes, packed_bits, dtype, 1, type.shape.count()).as(type);
  // The file's true may be any byte but 0.
  if (dtype == DType::boolean) return Tensor({DType::u8, type.shape}, bytes.data()).cast(dtype);
  return listed ? listed.as(type) : Tensor(type, bytes.data());
}

std::span<const std::byte> TensorReader::external_bytes(const Properties& place, size_t size) {
  require(place.contains("location"), "its external data has no location");
  return within(format("external data \"{}\"", place.at("location")), [&] {
    const fs::path path = confined(folder_, place.at("location"));
    locations_.emplace(place.at("location"));
    std::shared_ptr<const MappedFile>& file = files_[path];
    if (!file) {
      file = std::make_shared<const MappedFile>(path);
      MemoryBudget::allow_for_file(file->bytes().size());
    }
    const size_t offset = number_in(place, "offset", 0);
    const size_t length = number_in(place, "length", size);
    const size_t held = file->bytes().size();
    require(offset <= held && length <= held - offset, "it has {} bytes, too few for {} at {}", held, length, offset);
    return file->bytes().subspan(offset, length);
  });
}

std::vector<std::shared_ptr<const void>> TensorReader::mapped_files() const {
  std::vector<std::shared_ptr<const void>> files;
  for (const auto& [path, file] : files_) files.push_back(file);
  return files;
}

}  // namespace ulna::onnx
