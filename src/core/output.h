// Files that are written whole or not at all. An Error gives the cause; the caller adds the path.
#pragma once

#include <filesystem>
#include <functional>
#include <span>
#include <string_view>

namespace ulna {

// `write` fills a temporary file, which takes the place of `path` only if all went well.
void write_whole(const std::filesystem::path& path, const std::function<void(const std::filesystem::path&)>& write);
// A pipe or device is written as it is.
void write_whole(const std::filesystem::path& path, std::string_view contents);
// Returns once the file is on the disk, with whatever it held before.
void append_to_file(const std::filesystem::path& path, std::span<const std::string_view> pieces);

}  // namespace ulna
