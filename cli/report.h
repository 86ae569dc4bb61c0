// Results go to stdout and messages to stderr. Whatever a model calls its parts, they stay text on both.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

#include "core/text.h"
#include "ulna/model.h"

namespace ulna::cli {

using Json = nlohmann::ordered_json;
using Table = std::vector<std::vector<std::string>>;

void note(std::string_view message);
// As `note`, but keeps the lines of a list of faults.
void note_failure(const std::exception& error);
// What an exception means to the user.
std::string cause_of(const std::exception& error);
// Throws if anything printed so far did not reach stdout.
void flush_results();
void print_line(std::string_view line);
// `alignment` has one of < and > for each column.
void print_table(const Table& rows, std::string_view alignment);

std::string to_text(const Json& json);
void print_json(const Json& json);
// Its name, dtype, shape and quantization.
Json describe(const std::string& name, const Type& type);
// JSON has no NaN or infinity, so they become "nan", "inf" and "-inf".
Json to_number(double number);

// The first name that the file gives the node.
std::string name_of(const Node& node);

}  // namespace ulna::cli
