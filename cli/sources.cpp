#include "sources.h"

#include <sys/stat.h>

#include <optional>
#include <set>

#include "command.h"

namespace ulna::cli {
namespace {

using Identity = std::pair<dev_t, ino_t>;

std::optional<Identity> identify(const std::string& path) {
  struct stat status = {};
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return std::nullopt;
  return Identity(status.st_dev, status.st_ino);
}

}  // namespace

void spare_sources(std::string_view option, const std::vector<std::string>& targets,
                   const std::vector<std::string>& sources) {
  std::set<Identity> replaced;
  for (const std::string& target : targets)
    if (const auto file = identify(target)) replaced.insert(*file);
  if (replaced.empty()) return;
  for (const std::string& source : sources) {
    const auto file = identify(source);
    require_usage(!file || !replaced.contains(*file), "{} would write over the input {}", option, source);
  }
}

}  // namespace ulna::cli
