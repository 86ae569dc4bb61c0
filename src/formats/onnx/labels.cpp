#include "formats/onnx/labels.h"

#include <charconv>
#include <optional>

namespace ulna::onnx {
namespace {

using Labels = std::vector<std::string>;

constexpr std::string_view kKeys[] = {"labels",  "names",    "class_names",  "class_labels",
                                      "classes", "id2label", "Image.Labels", "character"};
constexpr std::string_view kSpace = " \t\r\n";

void skip_space(std::string_view& text) { text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size())); }

bool take(std::string_view& text, char mark) {
  skip_space(text);
  if (!text.starts_with(mark)) return false;
  text.remove_prefix(1);
  return true;
}

void append_utf8(std::string& text, uint32_t code) {
  constexpr uint32_t kLeads[] = {0, 0xc0, 0xe0, 0xf0};
  const int tails =
      static_cast<int>(code >= 0x80) + static_cast<int>(code >= 0x800) + static_cast<int>(code >= 0x10000);
  text += static_cast<char>(kLeads[tails] | code >> 6 * tails);
  for (int tail = tails - 1; tail >= 0; --tail) text += static_cast<char>(0x80 | (code >> 6 * tail & 0x3f));
}

// The four digits after \u.
uint32_t take_code(std::string_view& text) {
  const std::string_view digits = text.substr(0, 4);
  uint32_t code = '?';
  std::from_chars(digits.begin(), digits.end(), code, 16);
  text.remove_prefix(digits.size());
  return code;
}

void take_escape(std::string_view& text, std::string& word) {
  const char letter = text[0];
  text.remove_prefix(1);
  if (letter != 'u') {
    const size_t control = std::string_view("ntr").find(letter);
    word += control == std::string_view::npos ? letter : "\n\t\r"[control];
    return;
  }
  uint32_t code = take_code(text);
  if (code >> 10 == 0xd800 >> 10 && text.starts_with("\\u")) {
    text.remove_prefix(2);
    code = 0x10000 + ((code & 0x3ff) << 10) + (take_code(text) & 0x3ff);
  }
  append_utf8(word, code);
}

// A quoted text, or a bare number.
std::optional<std::string> take_word(std::string_view& text) {
  for (const char quote : {'"', '\''}) {
    if (!take(text, quote)) continue;
    for (std::string word; !text.empty();) {
      const char letter = text[0];
      text.remove_prefix(1);
      if (letter == quote) return word;
      if (letter == '\\' && !text.empty())
        take_escape(text, word);
      else
        word += letter;
    }
  }
  const std::string_view digits = text.substr(0, text.find_first_not_of("0123456789"));
  text.remove_prefix(digits.size());
  return digits.empty() ? std::nullopt : std::optional<std::string>(digits);
}

// The rest of ["a", "b"] or {0: 'a', 1: 'b'}, in JSON's or Python's notation.
Labels parse_literal(std::string_view text, bool has_keys) {
  std::map<size_t, std::string> by_index;
  do {
    std::optional<std::string> word = take_word(text);
    size_t index = by_index.size();
    if (word && has_keys) {
      if (std::from_chars(word->data(), word->data() + word->size(), index).ec != std::errc()) return {};
      word = take(text, ':') ? take_word(text) : std::nullopt;
    }
    if (!word) return {};
    by_index[index] = *word;
  } while (take(text, ','));
  if (!take(text, has_keys ? '}' : ']') || by_index.rbegin()->first + 1 != by_index.size()) return {};
  Labels labels;
  for (const auto& [index, label] : by_index) labels.push_back(label);
  return labels;
}

// One to a line, or else between commas.
Labels parse_plain(std::string_view text) {
  const char separator = text.find('\n') == std::string_view::npos ? ',' : '\n';
  Labels labels;
  while (!text.empty()) {
    if (separator == ',') skip_space(text);
    std::string_view label = text.substr(0, text.find(separator));
    text.remove_prefix(std::min(label.size() + 1, text.size()));
    if (label.ends_with('\r')) label.remove_suffix(1);
    labels.emplace_back(label);
  }
  return labels.size() > 1 ? labels : Labels();  // A single word is more likely a count or a file's name.
}

Labels parse_labels(std::string_view text) {
  std::string_view rest = text;
  if (take(rest, '{')) return parse_literal(rest, true);
  if (take(rest, '['))
    if (Labels labels = parse_literal(rest, false); !labels.empty()) return labels;
  return parse_plain(text);
}

}  // namespace

Labels find_labels(const Properties& properties) {
  for (const std::string_view key : kKeys)
    if (properties.contains(key))
      if (Labels labels = parse_labels(properties.at(key)); !labels.empty()) return labels;
  return {};
}

std::string list_labels(const Labels& labels) {
  std::string text = "[";
  for (const std::string& label : labels) {
    text += text.size() > 1 ? ", \"" : "\"";
    for (const char letter : label) {
      const bool is_plain = static_cast<uint8_t>(letter) >= ' ' && letter != '"' && letter != '\\';
      text += is_plain ? std::string(1, letter) : format("\\u{:04x}", letter);
    }
    text += '"';
  }
  return text + ']';
}

}  // namespace ulna::onnx
