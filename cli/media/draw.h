// Paints what a model found on the picture that it saw.
#pragma once

#include "media/segments.h"

namespace ulna::cli {

class Canvas {
 public:
  // RGB, as `decode_picture` gives it.
  explicit Canvas(const Tensor& pixels);

  // uint8[height, width, 3]
  const Tensor& pixels() const { return pixels_; }

  void draw_boxes(const std::vector<Finding>& objects);
  // Tints all but the background, and names the classes.
  void draw_segments(const Segmentation& segmentation);
  // In the top left corner.
  void draw_list(const std::vector<Finding>& findings);

 private:
  using Colour = std::array<uint8_t, 3>;

  static Colour colour_of(int64_t index);
  void fill(int64_t top, int64_t left, int64_t bottom, int64_t right, Colour colour);
  // On a patch of the class's colour, which is moved into the picture if need be.
  void draw_caption(int64_t top, int64_t left, const Finding& finding, bool is_share = false);

  Tensor pixels_;
  Size size_;
  // The pixels in one dot of the font.
  int64_t dot_;
};

}  // namespace ulna::cli
