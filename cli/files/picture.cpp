#include <libexif/exif-data.h>
#include <stb_image.h>
#include <stb_image_write.h>

#include <algorithm>
#include <climits>
#include <cstring>

#include "files/pictures.h"

namespace ulna::cli {
namespace {

constexpr std::string_view kJpegStart = "\xFF\xD8\xFF";
constexpr std::string_view kPngStart = "\x89PNG";

// stb takes the missing part of a JPEG or BMP as zeros, so we watch whether it asks for any.
struct Reader {
  Bytes rest;
  bool ran_out = false;

  Bytes take(int size) {
    const Bytes taken = rest.first(std::min<size_t>(std::max(size, 0), rest.size()));
    rest = rest.subspan(taken.size());
    return taken;
  }
};

constexpr stbi_io_callbacks kCallbacks = {
    .read =
        [](void* user, char* data, int size) {
          auto& reader = *static_cast<Reader*>(user);
          const Bytes taken = reader.take(size);
          reader.ran_out |= taken.empty() && size > 0;
          std::ranges::copy(as_text(taken), data);
          return static_cast<int>(taken.size());
        },
    .skip = [](void* user, int size) { static_cast<Reader*>(user)->take(size); },
    .eof = [](void* user) { return static_cast<int>(static_cast<Reader*>(user)->rest.empty()); },
};

Picture decode_by_stb(Bytes bytes, int channels) {
  int width = 0;
  int height = 0;
  int stored_channels = 0;
  Reader reader{bytes};
  if (stbi_info_from_callbacks(&kCallbacks, &reader, &width, &height, nullptr) != 0)
    check_size({std::abs(int64_t{height}), width});  // A BMP's height is negative if its rows run downwards.
  reader = {bytes};
  const bool is_deep = stbi_is_16_bit_from_callbacks(&kCallbacks, &reader) != 0;
  reader = {bytes};
  const auto load = [&](auto* function) -> void* {
    return function(&kCallbacks, &reader, &width, &height, &stored_channels, channels);
  };
  const std::shared_ptr<void> pixels(is_deep ? load(stbi_load_16_from_callbacks) : load(stbi_load_from_callbacks),
                                     stbi_image_free);
  const std::string_view fault = pixels || !stbi_failure_reason() ? "" : stbi_failure_reason();
  require(!reader.ran_out && fault != "outofdata", "the picture is cut off");
  require(pixels != nullptr, "the picture can't be decoded: {}", fault);
  check_size({height, width});
  return {{{is_deep ? DType::u16 : DType::u8, {height, width, channels}}, pixels.get(), pixels},
          {height, width},
          stored_channels % 2 == 0};
}

// A PNG's EXIF chunk, in the form that a JPEG has it. Empty if there is none.
std::string exif_of_png(std::string_view file) {
  constexpr size_t kFrame = 12;  // Length, kind and checksum.
  for (size_t at = 8; at + kFrame <= file.size();) {
    const size_t length = exif_get_long(reinterpret_cast<const uint8_t*>(&file[at]), EXIF_BYTE_ORDER_MOTOROLA);
    if (file.substr(at + 4, 4) == "eXIf") return std::string("Exif\0\0", 6).append(file.substr(at + 8, length));
    at += length + kFrame;
  }
  return {};
}

// From 1, upright, to 8.
int exif_orientation(std::string_view data) {
  const std::unique_ptr<ExifData, void (*)(ExifData*)> exif(
      exif_data_new_from_data(reinterpret_cast<const uint8_t*>(data.data()), std::min<size_t>(data.size(), INT_MAX)),
      exif_data_unref);
  const ExifEntry* entry = exif ? exif_content_get_entry(exif->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION) : nullptr;
  if (entry == nullptr || entry->format != EXIF_FORMAT_SHORT || entry->size < 2) return 1;
  const int orientation = exif_get_short(entry->data, exif_data_get_byte_order(exif.get()));
  return orientation >= 1 && orientation <= 8 ? orientation : 1;
}

Tensor upright(const Tensor& picture, int orientation) {
  const bool swaps_axes = orientation >= 5;
  const bool flips_rows = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  const bool flips_columns = orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
  const int64_t height = picture.shape()[0];
  const int64_t width = picture.shape()[1];
  const size_t pixel = picture.shape()[2] * size_of(picture.dtype());
  Tensor result =
      Tensor::uninitialized({picture.dtype(), swaps_axes ? picture.shape().permuted({1, 0, 2}) : picture.shape()});
  const std::byte* from = picture.bytes();
  for (int64_t row = 0; row < height; ++row)
    for (int64_t column = 0; column < width; ++column, from += pixel) {
      const int64_t y = flips_rows ? height - 1 - row : row;
      const int64_t x = flips_columns ? width - 1 - column : column;
      std::memcpy(result.bytes() + (swaps_axes ? x * height + y : y * width + x) * pixel, from, pixel);
    }
  return result;
}

std::string extension_of(const std::filesystem::path& name) {
  std::string extension = name.extension();
  for (char& letter : extension) letter = static_cast<char>(std::tolower(static_cast<uint8_t>(letter)));
  return extension == ".jpeg" ? ".jpg" : extension;
}

}  // namespace

bool is_picture(Bytes bytes) {
  constexpr auto kStarts = std::to_array<std::string_view>({kJpegStart, kPngStart, "BM"});
  return std::ranges::any_of(kStarts, [&](std::string_view start) { return as_text(bytes).starts_with(start); });
}

void check_size(Size size) {
  require(size.height > 0 && size.width > 0, "the picture is empty");
  require(size.height * size.width <= kMostPixels, "the picture is {}x{}, and the limit is {} pixels", size.width,
          size.height, kMostPixels);
}

Picture decode_picture(Bytes bytes, int channels, Size needed) {
  const std::string_view file = as_text(bytes);
  const int orientation = file.starts_with(kPngStart) ? exif_orientation(exif_of_png(file)) : exif_orientation(file);
  const auto turned = [&](Size size) { return orientation >= 5 ? Size{size.width, size.height} : size; };
  const auto jpeg = file.starts_with(kJpegStart) ? decode_jpeg(bytes, channels, turned(needed)) : std::nullopt;
  Picture picture = jpeg ? *jpeg : decode_by_stb(bytes, channels);
  if (orientation == 1) return picture;
  return {upright(picture.pixels, orientation), turned(picture.size), picture.has_alpha, true};
}

bool names_picture(const std::filesystem::path& name) {
  const std::string extension = extension_of(name);
  return extension == ".jpg" || extension == ".png" || extension == ".bmp";
}

std::string encode_picture(const Tensor& pixels, const std::filesystem::path& name) {
  constexpr int kQuality = 92;
  const auto append = [](void* file, void* data, int size) {
    static_cast<std::string*>(file)->append(static_cast<char*>(data), size);
  };
  const auto height = static_cast<int>(pixels.shape()[0]);
  const auto width = static_cast<int>(pixels.shape()[1]);
  const std::string extension = extension_of(name);
  std::string file;
  const int succeeded = extension == ".png" ? stbi_write_png_to_func(append, &file, width, height, 3, pixels.bytes(), 0)
                        : extension == ".bmp"
                            ? stbi_write_bmp_to_func(append, &file, width, height, 3, pixels.bytes())
                            : stbi_write_jpg_to_func(append, &file, width, height, 3, pixels.bytes(), kQuality);
  require(succeeded != 0, "the picture can't be encoded");
  return file;
}

}  // namespace ulna::cli
