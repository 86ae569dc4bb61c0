// The files that go into a model and come out of it. An Error gives the cause; the caller adds the path.
#pragma once

#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/output.h"
#include "ulna/tensor.h"

namespace ulna::cli {

using Bytes = std::span<const std::byte>;
using Arrays = std::vector<std::pair<std::string, Tensor>>;

inline std::string_view as_text(Bytes bytes) { return {reinterpret_cast<const char*>(bytes.data()), bytes.size()}; }

bool is_npy(Bytes bytes);
// Either order and either endianness.
Tensor parse_npy(Bytes bytes);
// bfloat16, which NumPy lacks, becomes float32.
std::string to_npy(const Tensor& tensor);
Arrays read_npz(const std::filesystem::path& path);
void write_npz(const std::filesystem::path& path, const Arrays& arrays);

// Text is UTF-8, or UTF-16 after a byte-order mark. This is false if the start is neither, or holds a zero.
bool is_text(Bytes bytes);
// A list of numbers, split by white space, commas, colons or semicolons. Brackets and # comments are passed over, and
// so is a leading "`name`: ".
Tensor parse_numbers(std::string_view text, DType dtype, std::string_view name = {});
// One label a line. If the lines are numbered, each goes to its number, and the gaps are empty.
std::vector<std::string> parse_labels(std::string_view text);

struct Sound {
  std::vector<float> samples;  // One channel, from -1 to 1.
  int rate = 0;
};
bool is_sound(Bytes bytes);
Sound read_sound(const std::filesystem::path& path);

}  // namespace ulna::cli
