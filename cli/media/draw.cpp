#include "media/draw.h"

#include <stb_easy_font.h>

#include <cmath>

#include "core/text.h"
#include "media/resample.h"

namespace ulna::cli {
namespace {

// In dots of the font.
constexpr int64_t kCaptionHeight = 12;
constexpr int64_t kMargin = 2;

// The font has only ASCII.
std::string caption_of(const Finding& finding, bool is_share) {
  constexpr size_t kLongest = 40;
  const std::string label = finding.label.empty() ? format("class {}", finding.index) : finding.label;
  std::string text;
  for (std::string_view rest = label; !rest.empty() && text.size() < kLongest;) {
    text += rest[0] >= ' ' && rest[0] <= '~' ? rest[0] : '?';
    rest.remove_prefix(std::max<size_t>(character_size(rest), 1));
  }
  return is_share ? format("{}: {:.0f}% of the area", text, finding.score * 100)
                  : format("{} {:.2f}", text, finding.score);
}

// The two cells of a grid that a pixel lies between, and how near it is to the second.
struct Between {
  int64_t first, second;
  float weight;
};

Between between(int64_t pixel, int64_t pixels, int64_t cells) {
  const double centre = (static_cast<double>(pixel) + 0.5) * static_cast<double>(cells) / static_cast<double>(pixels);
  const double place = std::max(centre - 0.5, 0.0);
  const auto first = static_cast<int64_t>(place);
  return {first, std::min(first + 1, cells - 1), static_cast<float>(place - std::floor(place))};
}

// The four nearest cells vote by their nearness, which smooths the steps of a coarse grid.
int32_t vote(const int32_t* upper, const int32_t* lower, float down, const Between& column) {
  const std::array classes = {upper[column.first], upper[column.second], lower[column.first], lower[column.second]};
  if (std::ranges::count(classes, classes[0]) == 4) return classes[0];
  const float right = column.weight;
  const std::array weights = {(1 - down) * (1 - right), (1 - down) * right, down * (1 - right), down * right};
  std::array<float, 4> votes = {};
  for (size_t i = 0; i < 4; ++i)
    for (size_t j = 0; j < 4; ++j) votes[i] += classes[i] == classes[j] ? weights[j] : 0;
  return classes[std::ranges::max_element(votes) - votes.begin()];
}

}  // namespace

Canvas::Canvas(const Tensor& pixels)
    : pixels_(pixels),
      size_{pixels.shape()[0], pixels.shape()[1]},
      dot_(std::max<int64_t>((size_.height + size_.width + 400) / 900, 1)) {
  if (pixels.dtype() != DType::u8) pixels_ = resize_picture(pixels, size_).cast(DType::u8);
}

// All light enough for black text. Their number is prime, so that classes in steps of ten differ too.
Canvas::Colour Canvas::colour_of(int64_t index) {
  static constexpr auto kColours = std::to_array<Colour>({
      {255, 90, 90},
      {60, 220, 100},
      {255, 220, 40},
      {90, 160, 255},
      {255, 150, 40},
      {220, 110, 255},
      {50, 225, 225},
      {255, 140, 200},
      {180, 235, 60},
      {170, 160, 255},
      {210, 170, 120},
  });
  return kColours[static_cast<uint64_t>(index) % kColours.size()];
}

void Canvas::fill(int64_t top, int64_t left, int64_t bottom, int64_t right, Colour colour) {
  uint8_t* const pixels = pixels_.elements<uint8_t>().data();
  for (int64_t y = std::max<int64_t>(top, 0); y < std::min(bottom, size_.height); ++y)
    for (int64_t x = std::max<int64_t>(left, 0); x < std::min(right, size_.width); ++x)
      std::ranges::copy(colour, pixels + (y * size_.width + x) * 3);
}

void Canvas::draw_caption(int64_t top, int64_t left, const Finding& finding, bool is_share) {
  std::string text = caption_of(finding, is_share);
  const int64_t width = (stb_easy_font_width(text.data()) + 2 * kMargin) * dot_;
  top = std::max<int64_t>(top, 0);
  left = std::max<int64_t>(std::min(left, size_.width - width), 0);
  fill(top, left, top + kCaptionHeight * dot_, left + width, colour_of(finding.index));

  // The font gives each stroke as a rectangle.
  struct Corner {
    float x, y, z, colour;
  };
  constexpr size_t kMostStrokes = 16;
  std::vector<std::array<Corner, 4>> strokes(text.size() * kMostStrokes);
  strokes.resize(stb_easy_font_print(kMargin, kMargin, text.data(), nullptr, strokes.data(),
                                     static_cast<int>(strokes.size() * sizeof strokes[0])));
  const auto scaled = [&](float dots) { return std::lround(dots) * dot_; };
  for (const auto& corners : strokes)
    fill(top + scaled(corners[0].y), left + scaled(corners[0].x), top + scaled(corners[2].y),
         left + scaled(corners[2].x), {0, 0, 0});
}

void Canvas::draw_boxes(const std::vector<Finding>& objects) {
  const auto edges_of = [&](const Finding& object) {
    std::array<int64_t, 4> edges = {};
    for (size_t i = 0; i < edges.size(); ++i) {
      const double inside = std::fmin(std::fmax(object.box[i], 0), 1);  // NaN too.
      edges[i] = std::llround(inside * static_cast<double>(i % 2 == 0 ? size_.height : size_.width));
    }
    return edges;
  };
  // The best lie on top, and captions over all lines.
  const int64_t line = dot_ + 1;
  for (const Finding& object : std::views::reverse(objects)) {
    const auto [top, left, bottom, right] = edges_of(object);
    const Colour colour = colour_of(object.index);
    fill(top, left, top + line, right, colour);
    fill(bottom - line, left, bottom, right, colour);
    fill(top, left, bottom, left + line, colour);
    fill(top, right - line, bottom, right, colour);
  }
  for (const Finding& object : std::views::reverse(objects))
    draw_caption(edges_of(object)[0] - kCaptionHeight * dot_, edges_of(object)[1], object);
}

void Canvas::draw_segments(const Segmentation& segmentation) {
  std::vector<Finding> tinted = segmentation.shares;
  const bool has_background =
      std::erase_if(tinted, [](const Finding& each) { return each.index == 0 && is_background(each.label); }) > 0;
  const int32_t* classes = segmentation.classes.elements<int32_t>().data();
  const Size grid = {segmentation.classes.shape()[0], segmentation.classes.shape()[1]};
  std::vector<Between> columns(size_.width);
  for (int64_t x = 0; x < size_.width; ++x) columns[x] = between(x, size_.width, grid.width);
  uint8_t* pixel = pixels_.elements<uint8_t>().data();
  for (int64_t y = 0; y < size_.height; ++y) {
    const Between row = between(y, size_.height, grid.height);
    for (const Between& column : columns) {
      const int32_t index =
          vote(classes + row.first * grid.width, classes + row.second * grid.width, row.weight, column);
      if (index != 0 || !has_background)
        for (size_t i = 0; i < 3; ++i) pixel[i] = (pixel[i] + colour_of(index)[i]) / 2;
      pixel += 3;
    }
  }
  // The list leaves half of the picture's height free.
  const int64_t listed = std::min(std::ssize(tinted), size_.height / 2 / (kCaptionHeight * dot_));
  for (int64_t i = 0; i < listed; ++i) draw_caption(i * kCaptionHeight * dot_, 0, tinted[i], true);
}

void Canvas::draw_list(const std::vector<Finding>& findings) {
  for (int64_t i = 0; i < std::ssize(findings); ++i) draw_caption(i * kCaptionHeight * dot_, 0, findings[i]);
}

}  // namespace ulna::cli
