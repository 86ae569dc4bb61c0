#include "command.h"

#include "core/text.h"
#include "ulna/registry.h"

namespace ulna::cli {

Parameters join(std::initializer_list<Parameters> groups) {
  Parameters all;
  for (const Parameters& group : groups) all.insert(all.end(), group.begin(), group.end());
  return all;
}

std::pair<std::string, std::string> split_assignment(std::string_view option, const std::string& text) {
  const size_t equals = text.find('=');
  require_usage(equals != std::string::npos && equals + 1 < text.size(), "{} takes NAME=VALUE, not \"{}\"", option,
                text);
  return {text.substr(0, equals), text.substr(equals + 1)};
}

Parameters CommonSettings::parameters() {
  return {
      {"--backends", "A,B", "In order of preference (default: cpu)", &backends},
      {"--plugin", "PATH", "Load a backend from a file, or those in a folder", &plugins},
      {"--backend-option", "BACKEND.KEY=VALUE", "Set one of a backend's own options", &backend_options},
      {"--threads", "N", "Default: ULNA_THREADS, or else the usable cores", &threads},
      {"--precision", "NAME", "f32 (default), fast, bf16 or f16", &precision},
      {"--json", "", "Print the result as JSON", &json},
  };
}

Options CommonSettings::options() const {
  Options options{.threads = threads};
  if (!backends.empty()) {
    options.backends = split_list(backends);
    require_usage(std::ssize(options.backends) > std::ranges::count(backends, ','),
                  "--backends takes names between commas, not \"{}\"", backends);
  }
  try {
    options.precision = parse_precision(precision);
  } catch (const Error& error) {
    throw UsageError(error.what());
  }
  for (const std::string& text : backend_options) {
    const auto [key, value] = split_assignment("--backend-option", text);
    const size_t dot = key.find('.');
    require_usage(dot != std::string::npos, "--backend-option takes BACKEND.KEY=VALUE, not \"{}\"", text);
    options.backend_options[key.substr(0, dot)][key.substr(dot + 1)] = value;
  }
  for (const std::string& path : plugins) load_plugins(path);
  return options;
}

Parameters ModelSettings::parameters() {
  return join({
      {{"model", "FILE", "The model", &path}},
      CommonSettings::parameters(),
      {
          {"--signature", "NAME", "Which of a TFLite file's signatures to load", &signature},
          {"--state", "OUTPUT=INPUT", "Feed an output back to an input, which starts as zeros", &state},
          {"--hint", "NODE=BACKEND", "Ask a backend first for one node", &hints},
          {"--no-optimize", "", "Run the graph as the file has it", &skips_optimizer},
          {"--max-nodes", "N", format("The most that the file may have (default: {})", Options().max_nodes),
           &max_nodes},
          {"--max-memory", "MIB", "For the load, and for each run (default: 3/4 of the machine's)", &max_mebibytes},
      },
  });
}

Options ModelSettings::options() const {
  Options options = CommonSettings::options();
  options.signature = signature;
  options.optimize = !skips_optimizer;
  if (max_nodes > 0) options.max_nodes = max_nodes;
  options.max_memory = int64_t{max_mebibytes} << 20;
  for (const std::string& link : state) options.state.insert(split_assignment("--state", link));
  for (const std::string& hint : hints) options.hints.insert(split_assignment("--hint", hint));
  return options;
}

}  // namespace ulna::cli
