// JPEG, PNG and BMP.
#pragma once

#include <optional>

#include "files/files.h"

namespace ulna::cli {

struct Size {
  int64_t height, width;
};

inline constexpr int64_t kMostPixels = int64_t{1} << 28;

struct Picture {
  Tensor pixels;  // uint8 or uint16, as [height, width, channels]: grey, RGB or RGBA.
  Size size;      // The file's. `pixels` may be a smaller copy.
  bool has_alpha = false;
  bool is_turned = false;
};

bool is_picture(Bytes bytes);
// Upright. It may be shrunk if it is far larger than `needed`.
Picture decode_picture(Bytes bytes, int channels, Size needed = {kMostPixels, kMostPixels});

// Whether `encode_picture` knows the format that the name asks for.
bool names_picture(const std::filesystem::path& name);
// From uint8[height, width, 3].
std::string encode_picture(const Tensor& pixels, const std::filesystem::path& name);

// Refuses an empty picture, and one so large that a small file would use up the memory.
void check_size(Size size);
// As it is stored. Nothing for the inks of a printer, which libjpeg does not turn into RGB.
std::optional<Picture> decode_jpeg(Bytes bytes, int channels, Size needed);

}  // namespace ulna::cli
