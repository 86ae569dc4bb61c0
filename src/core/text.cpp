#include "core/text.h"

#include <algorithm>
#include <array>
#include <bit>

#include "ulna/error.h"

namespace ulna {
namespace {

// ASCII's and Latin-1's controls, which steer a terminal, and those that turn the direction of writing.
bool is_control(std::string_view character) {
  return character < " " || (character >= "\x7F" && character < "\xC2\xA0") ||
         (character >= "\xE2\x80\xA8" && character < "\xE2\x80\xAF") ||
         (character >= "\xE2\x81\xA6" && character < "\xE2\x81\xAA");
}

}  // namespace

size_t character_size(std::string_view text) {
  if (text.empty()) return 0;
  const auto first = static_cast<uint8_t>(text[0]);
  const size_t size = std::countl_one(first);
  if (size == 0) return 1;
  if (size == 1 || size > 4 || size > text.size()) return 0;
  uint32_t code = first & (0x7FU >> size);
  for (const char next : text.substr(1, size - 1)) {
    if ((next & 0xC0) != 0x80) return 0;
    code = code << 6 | (next & 0x3F);
  }
  constexpr std::array<uint32_t, 3> kSmallest = {0x80, 0x800, 0x10000};
  const bool is_surrogate = code >= 0xD800 && code <= 0xDFFF;
  return code >= kSmallest[size - 2] && code <= 0x10FFFF && !is_surrogate ? size : 0;
}

std::string printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const std::string_view character = text.substr(0, character_size(text));
    const bool is_plain = !is_control(character);
    result += is_plain ? std::string(character) : format("\\x{:02x}", static_cast<uint8_t>(text[0]));
    text.remove_prefix(is_plain ? character.size() : 1);
  }
  return result;
}

std::string_view without_mark(std::string_view text) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  return text.substr(text.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0);
}

std::vector<std::string> split_list(std::string_view text, char separator) {
  std::vector<std::string> items;
  while (!text.empty()) {
    const std::string_view item = text.substr(0, text.find(separator));
    if (const size_t first = item.find_first_not_of(' '); first != std::string_view::npos)
      items.emplace_back(item.substr(first, item.find_last_not_of(' ') + 1 - first));
    text.remove_prefix(std::min(item.size() + 1, text.size()));
  }
  return items;
}

}  // namespace ulna
