#include "backends/opencl/cache.h"

#include <fstream>
#include <sstream>

#include "core/output.h"
#include "core/system.h"
#include "ulna/error.h"

namespace ulna::opencl {
namespace {

namespace fs = std::filesystem;

// 64-bit FNV-1a, which is the same in every build.
std::string digest(std::string_view text) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const char c : text) hash = (hash ^ static_cast<uint8_t>(c)) * 0x100000001b3;
  return format("{:08x}{:08x}", hash >> 32, hash & UINT32_MAX);
}

// It holds the whole key, so two keys with one digest are told apart. Drivers may crash on a damaged binary.
std::string heading(const std::string& key, std::string_view contents) {
  return format("{} {}\n{}", key.size(), digest(contents), key);
}

}  // namespace

fs::path Cache::default_folder() {
  if (const auto own = environment("ULNA_CACHE_DIR")) return *own;
  if (const auto caches = environment("XDG_CACHE_HOME")) return fs::path(*caches) / "ulna";
  if (const auto home = environment("HOME")) return fs::path(*home) / ".cache" / "ulna";
  return {};
}

fs::path Cache::file_for(const std::string& key) const { return folder_ / ("opencl-" + digest(key)); }

std::optional<std::string> Cache::read(const std::string& key) const {
  std::error_code error;
  if (folder_.empty() || !fs::is_regular_file(file_for(key), error)) return std::nullopt;
  std::ostringstream stream;
  stream << std::ifstream(file_for(key), std::ios::binary).rdbuf();
  const std::string entry = std::move(stream).str();
  std::string contents = entry.substr(std::min(heading(key, "").size(), entry.size()));
  return entry.starts_with(heading(key, contents)) ? std::optional(std::move(contents)) : std::nullopt;
}

bool Cache::write(const std::string& key, const std::string& contents) const {
  if (folder_.empty()) return false;
  std::error_code error;
  fs::create_directories(folder_, error);
  try {
    write_whole(file_for(key), heading(key, contents) + contents);
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace ulna::opencl
