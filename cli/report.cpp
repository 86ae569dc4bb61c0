#include "report.h"

#include <cmath>
#include <cstdio>
#include <nlohmann/json.hpp>

#include "core/list_error.h"

namespace ulna::cli {
namespace {

size_t width_of(std::string_view text) {
  return std::ranges::count_if(text, [](char byte) { return (byte & 0xC0) != 0x80; });
}

}  // namespace

void note(std::string_view message) { std::fprintf(stderr, "ulna: %s\n", printable(message).c_str()); }

void note_failure(const std::exception& error) {
  if (dynamic_cast<const ListError*>(&error) == nullptr) return note(cause_of(error));
  std::fprintf(stderr, "ulna: %s\n", error.what());
}

std::string cause_of(const std::exception& error) {
  return dynamic_cast<const std::bad_alloc*>(&error) != nullptr ? "out of memory" : error.what();
}

void flush_results() {
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0)
    fail("the result can't be written: {}", std::generic_category().message(errno));
}

void print_line(std::string_view line) { std::puts(printable(line).c_str()); }

void print_table(const Table& rows, std::string_view alignment) {
  std::vector<size_t> widths(alignment.size());
  for (const auto& row : rows)
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], width_of(printable(row[i])));
  for (const auto& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - width_of(printable(row[i])), ' ');
      line += "  " + (alignment[i] == '>' ? padding + row[i] : row[i] + padding);
    }
    print_line(line.substr(0, line.find_last_not_of(' ') + 1));
  }
}

std::string to_text(const Json& json) { return json.dump(-1, ' ', true, Json::error_handler_t::replace); }

void print_json(const Json& json) { std::puts(to_text(json).c_str()); }

Json describe(const std::string& name, const Type& type) {
  Json json = {{"name", name}, {"dtype", to_string(type.dtype)}, {"shape", nullptr}, {"quantization", nullptr}};
  if (type.shape.is_ranked()) {
    json["shape"] = Json::array();
    for (const int64_t dim : type.shape) json["shape"].push_back(is_known(dim) ? Json(dim) : Json());
  }
  if (const auto& quantization = type.quantization)
    json["quantization"] = {{"scales", quantization->scales},
                            {"zero_points", quantization->zeros},
                            {"axis", quantization->axis},
                            {"block", quantization->block}};
  return json;
}

Json to_number(double number) {
  if (std::isnan(number)) return "nan";
  return std::isinf(number) ? Json(format("{}", number)) : Json(number);
}

std::string name_of(const Node& node) { return node.sources.empty() ? "" : node.sources[0]->name; }

}  // namespace ulna::cli
