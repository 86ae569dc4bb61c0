// Numbers and labels in text files.
#include <iconv.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <optional>

#include "core/text.h"
#include "files/files.h"

namespace ulna::cli {
namespace {

constexpr std::string_view kBlanks = " \t";
constexpr std::string_view kSeparators = " \t,:;";
// Python prints a list with brackets.
constexpr std::string_view kAroundNumbers = " \t[]";
constexpr size_t kMostClasses = 10'000'000;

std::string_view trim(std::string_view text, std::string_view characters = kBlanks) {
  text.remove_prefix(std::min(text.find_first_not_of(characters), text.size()));
  return text.substr(0, text.find_last_not_of(characters) + 1);
}

std::string_view unquote(std::string_view text) {
  const bool is_quoted = text.size() >= 2 && text.starts_with('"') && text.ends_with('"');
  return is_quoted ? text.substr(1, text.size() - 2) : text;
}

bool is_utf16(std::string_view text) { return text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF"); }

std::string to_utf8(std::string_view text) {
  if (!is_utf16(text)) return std::string(without_mark(text));
  std::string result(text.size() * 2, '\0');
  char* from = const_cast<char*>(text.data());
  char* to = result.data();
  size_t unread = text.size();
  size_t room = result.size();
  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  require(reinterpret_cast<intptr_t>(converter) != -1, "this system can't read UTF-16: save the file as UTF-8");
  iconv(converter, &from, &unread, &to, &room);
  iconv_close(converter);
  result.resize(result.size() - room);
  require(unread == 0, "line {} is not UTF-16 text", std::ranges::count(result, '\n') + 1);
  return result;
}

// How many of the first bytes are UTF-8, with no zero among them.
size_t text_size(std::string_view text) {
  size_t size = 0;
  while (size < text.size() && text[size] != '\0') {
    const size_t character = static_cast<uint8_t>(text[size]) < 0x80 ? 1 : character_size(text.substr(size));
    if (character == 0) break;
    size += character;
  }
  return size;
}

// Trimmed, whichever way they end, and without the blank ones at the end.
std::vector<std::string_view> split_lines(std::string_view text) {
  std::vector<std::string_view> lines;
  while (!text.empty()) {
    const std::string_view line(text.begin(), std::ranges::find_first_of(text, std::array{'\r', '\n'}));
    require(text_size(line) == line.size(), "line {} is not UTF-8 text: save the file as UTF-8", lines.size() + 1);
    lines.push_back(trim(line));
    text.remove_prefix(line.size());
    text.remove_prefix(text.starts_with("\r\n") ? 2 : std::min<size_t>(text.size(), 1));
  }
  while (!lines.empty() && lines.back().empty()) lines.pop_back();
  return lines;
}

template <class T>
std::optional<T> parse_whole(std::string_view token) {
  T number{};
  const auto [end, error] = std::from_chars(token.begin(), token.end(), number);
  return error == std::errc() && end == token.end() ? std::optional(number) : std::nullopt;
}

// Whether it keeps its value in that type, but for rounding.
bool fits(long double number, DType dtype) {
  if (!is_float(dtype)) {
    // The largest 64-bit integers round up as doubles.
    const long double limit = highest(dtype) + (size_of(dtype) == 8 ? 0 : 1);
    return number == std::floor(number) && number >= lowest(dtype) && number < limit;
  }
  const double rounds_to_infinity = dtype == DType::f16    ? 0x1.ffep15
                                    : dtype == DType::bf16 ? 0x1.ffp127
                                    : dtype == DType::f32  ? 0x1.ffffffp127
                                                           : HUGE_VAL;
  return !std::isfinite(number) || std::abs(number) < rounds_to_infinity;
}

template <class T>
T parse_number(std::string_view token, DType dtype) {
  if (dtype == DType::boolean && (token == "true" || token == "True")) return 1;
  if (dtype == DType::boolean && (token == "false" || token == "False")) return 0;
  const std::string_view digits = token.substr(token.starts_with('+') && !token.starts_with("+-") ? 1 : 0);
  // A long double holds any 64-bit integer, even one written as 1e18, but is slow to parse.
  std::optional<long double> number = parse_whole<T>(digits);
  if (!number) number = parse_whole<long double>(digits);
  if (!number) fail("\"{}\" is not a number", printable(token.substr(0, 40)));
  require(fits(*number, dtype), "{} does not fit {}", token.substr(0, 40), dtype);
  return static_cast<T>(*number);
}

template <class T>
void parse_line(std::string_view line, size_t line_number, DType dtype, std::vector<T>& numbers) {
  if (line == "#" || line.starts_with("# ") || line.find_first_not_of(" \t[],:;") == std::string_view::npos) return;
  require(line.find(';') == std::string_view::npos || line.find(',') == std::string_view::npos,
          "line {} has both commas and semicolons: write decimals with a point", line_number);
  const size_t before = numbers.size();
  try {
    for (line = trim(line, kAroundNumbers); !line.empty();) {
      const std::string_view token = line.substr(0, line.find_first_of(" \t[],:;"));
      require(!token.empty(), "a number is left out");
      numbers.push_back(parse_number<T>(unquote(token), dtype));
      line = trim(line.substr(token.size()), kAroundNumbers);
      if (!line.empty() && kSeparators.find(line[0]) != std::string_view::npos)
        line = trim(line.substr(1), kAroundNumbers);
    }
  } catch (const Error& error) {
    fail("line {}, item {}: {}", line_number, numbers.size() - before + 1, error.what());
  }
}

template <class T>
Tensor parse_numbers_as(std::string_view text, DType dtype) {
  std::vector<T> numbers;
  size_t line_number = 0;
  for (const std::string_view line : split_lines(text)) parse_line(line, ++line_number, dtype, numbers);
  return Tensor::list(numbers).cast(dtype);
}

struct Numbered {
  size_t number;
  std::string_view label;
};

// "3 cat", "3: cat", "3,cat", "3. cat", "3) cat"
std::optional<Numbered> split_number(std::string_view line) {
  const std::string_view first = line.substr(0, line.find_first_of(kSeparators));
  const std::optional<double> number = parse_whole<double>(trim(unquote(first), ".)"));
  const bool is_index = number && *number >= 0 && *number < kMostClasses && *number == std::floor(*number);
  if (!is_index || first.starts_with('.')) return std::nullopt;
  return Numbered{static_cast<size_t>(*number), trim(line.substr(first.size()), kSeparators)};
}

// Nothing unless each line has a number of its own, counting from 0 or 1: "30 km/h" is a label.
std::optional<std::vector<std::string>> numbered_labels(const std::vector<std::string_view>& lines) {
  std::vector<std::string> labels;
  for (const std::string_view line : lines) {
    if (trim(line, kSeparators).empty()) continue;
    const std::optional<Numbered> split = split_number(line);
    if (!split || split->label.empty()) return std::nullopt;
    labels.resize(std::max(labels.size(), split->number + 1));
    if (!labels[split->number].empty()) return std::nullopt;
    labels[split->number] = unquote(split->label);
  }
  if (labels.size() > 1 && labels[0].empty() && labels[1].empty()) return std::nullopt;
  return labels;
}

}  // namespace

bool is_text(Bytes bytes) {
  // A stray byte further on is better reported with its line.
  const std::string_view start = as_text(bytes).substr(0, 64);
  return is_utf16(start) ||
         (std::ranges::none_of(start, [](uint8_t byte) { return byte < '\t'; }) && text_size(start) > 0);
}

Tensor parse_numbers(std::string_view text, DType dtype, std::string_view name) {
  const std::string decoded = to_utf8(text);
  text = decoded;
  if (const std::string start = printable(name) + ": "; !name.empty() && text.starts_with(start))
    text.remove_prefix(start.size());
  if (is_float(dtype)) return parse_numbers_as<double>(text, dtype);
  return dtype == DType::u64 ? parse_numbers_as<uint64_t>(text, dtype) : parse_numbers_as<int64_t>(text, dtype);
}

std::vector<std::string> parse_labels(std::string_view text) {
  const std::string decoded = to_utf8(text);
  const std::vector<std::string_view> lines = split_lines(decoded);
  require(!lines.empty(), "has no labels");
  if (std::optional<std::vector<std::string>> numbered = numbered_labels(lines)) return *numbered;
  std::vector<std::string> labels(lines.size());
  std::ranges::transform(lines, labels.begin(), unquote);
  return labels;
}

}  // namespace ulna::cli
