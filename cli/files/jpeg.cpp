// JPEG by libjpeg-turbo, which can shrink a photo while it decodes it.
#include <cstdio>
// jpeglib.h needs FILE.
#include <jpeglib.h>
// The numbers of the messages depend on jpeglib.h.
#include <jerror.h>

#include "files/pictures.h"

namespace ulna::cli {
namespace {

[[noreturn]] void refuse(j_common_ptr decoder) {
  require(decoder->err->msg_code != JWRN_JPEG_EOF, "the picture is cut off");
  std::array<char, JMSG_LENGTH_MAX> message{};
  decoder->err->format_message(decoder, message.data());
  fail("the picture can't be decoded: {}", message.data());
}

// libjpeg only warns of damage, and goes on with grey. Some cameras cause the warnings here, and the pixels are right.
void heed(j_common_ptr decoder, int level) {
  constexpr std::array kHarmless = {JWRN_EXTRANEOUS_DATA, JWRN_JFIF_MAJOR, JWRN_NOT_SEQUENTIAL, JWRN_ADOBE_XFORM};
  if (level < 0 && std::ranges::count(kHarmless, decoder->err->msg_code) == 0) refuse(decoder);
}

}  // namespace

std::optional<Picture> decode_jpeg(Bytes bytes, int channels, Size needed) {
  jpeg_error_mgr errors = {};
  jpeg_decompress_struct decoder = {};
  decoder.err = jpeg_std_error(&errors);
  errors.error_exit = refuse;
  errors.emit_message = heed;
  jpeg_create_decompress(&decoder);
  const std::unique_ptr<jpeg_decompress_struct, void (*)(j_decompress_ptr)> owner(&decoder, jpeg_destroy_decompress);
  jpeg_mem_src(&decoder, reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size());
  jpeg_read_header(&decoder, TRUE);
  const Size size = {decoder.image_height, decoder.image_width};
  check_size(size);
  if (decoder.num_components == 4) return std::nullopt;

  // With twice the pixels left, it is still the final filter that decides how the picture looks.
  const auto leaves_enough = [&](int64_t divisor) {
    return size.height / divisor >= 2 * needed.height && size.width / divisor >= 2 * needed.width;
  };
  while (decoder.scale_denom < 8 && leaves_enough(int64_t{2} * decoder.scale_denom)) decoder.scale_denom *= 2;
  decoder.out_color_space = channels == 1 ? JCS_GRAYSCALE : channels == 3 ? JCS_RGB : JCS_EXT_RGBA;
  jpeg_start_decompress(&decoder);
  const Tensor pixels = Tensor::uninitialized({DType::u8, {decoder.output_height, decoder.output_width, channels}});
  uint8_t* const first = pixels.elements<uint8_t>().data();
  while (decoder.output_scanline < decoder.output_height) {
    uint8_t* row = first + int64_t{decoder.output_scanline} * decoder.output_width * channels;
    jpeg_read_scanlines(&decoder, &row, 1);
  }
  return Picture{pixels, size};
}

}  // namespace ulna::cli
