// A subcommand is a table of parameters and an action. Only main.cpp sees the parser, which is slow to compile.
#pragma once

#include <functional>
#include <string>
#include <variant>
#include <vector>

#include "ulna/model.h"

namespace ulna::cli {

// The call itself is wrong, whatever the files hold. The exit status is 2.
class UsageError : public Error {
 public:
  using Error::Error;
};

template <class... Args>
void require_usage(bool condition, std::string_view pattern, const Args&... arguments) {
  if (!condition) throw UsageError(format(pattern, arguments...));
}

// The target of an option that has no meaning here. If it is given, a message says so, with its help as the reason.
struct Ignored {};
enum class Zero : uint8_t { refused, allowed };

struct Parameter {
  // "-o,--output", or a bare name for a positional one. A single positional value is required.
  std::string names;
  // What stands for the value in the help.
  std::string value;
  std::string help;
  // A number must be positive. A list takes one value each time its option is given.
  std::variant<bool*, int*, double*, std::string*, std::vector<std::string>*, Ignored> target;
  Zero zero = Zero::refused;
};
using Parameters = std::vector<Parameter>;

struct Command {
  std::string name;
  std::string summary;
  Parameters parameters;
  // Owns what the parameters point to. It fails by throwing.
  std::function<void()> action;
};

// `Settings` has parameters() and operator()().
template <class Settings>
Command make_command(std::string name, std::string summary) {
  const auto settings = std::make_shared<Settings>();
  return {std::move(name), std::move(summary), settings->parameters(), [settings] { (*settings)(); }};
}

Parameters join(std::initializer_list<Parameters> groups);
// Splits the NAME=VALUE of `option`.
std::pair<std::string, std::string> split_assignment(std::string_view option, const std::string& text);

// What every subcommand takes.
struct CommonSettings {
  std::string backends;
  std::vector<std::string> plugins;
  std::vector<std::string> backend_options;
  int threads = 0;
  std::string precision = "f32";
  bool json = false;

  Parameters parameters();
  // Loads the plug-ins too.
  Options options() const;
};

// What every subcommand that loads a model takes.
struct ModelSettings : CommonSettings {
  std::string path;
  std::string signature;
  std::vector<std::string> state;
  std::vector<std::string> hints;
  bool skips_optimizer = false;
  int max_nodes = 0;
  int max_mebibytes = 0;

  Parameters parameters();
  Options options() const;
};

Command run_command();
Command inspect_command();
Command bench_command();
Command compare_command();
Command convert_command();
Command backends_command();
// Not a subcommand: the program is started under its name.
Command execute_network_command();

}  // namespace ulna::cli
