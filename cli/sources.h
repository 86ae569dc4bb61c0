// A result never takes the place of a file that the same call reads.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace ulna::cli {

// A UsageError if one of the `targets` of `option` is one of the `sources`, by whatever path. Paths that name no
// regular file, such as empty ones, are passed over.
void spare_sources(std::string_view option, const std::vector<std::string>& targets,
                   const std::vector<std::string>& sources);

}  // namespace ulna::cli
