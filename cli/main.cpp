#include <CLI/CLI.hpp>
#include <cmath>
#include <csignal>

#include "command.h"
#include "report.h"

namespace ulna::cli {
namespace {

constexpr int kFault = 1;
constexpr int kWrongCall = 2;

std::string check_number(const std::string& text, Zero zero) {
  const double number = std::strtod(text.c_str(), nullptr);
  if (std::isfinite(number) && (number > 0 || (number == 0 && zero == Zero::allowed))) return "";
  return format("expected a number {}, not {}", zero == Zero::allowed ? "from 0 on" : "above 0", text);
}

void add_parameter(CLI::App& app, const Parameter& parameter, Ignored) {
  CLI::Option* option = parameter.value.empty() ? app.add_flag(parameter.names) : app.add_option(parameter.names);
  option->description(parameter.help)->type_name(parameter.value)->group("Accepted and ignored, since");
  option->each([option](const std::string&) {
    note(format("{} is ignored: {}", option->get_name(), option->get_description()));
  });
}

template <class T>
void add_parameter(CLI::App& app, const Parameter& parameter, T* target) {
  const bool is_positional = !parameter.names.starts_with('-');
  if constexpr (std::is_same_v<T, bool>) {
    app.add_flag(parameter.names, *target, parameter.help);
  } else {
    CLI::Option* option = app.add_option(parameter.names, *target, parameter.help)->type_name(parameter.value);
    if constexpr (std::is_arithmetic_v<T>)
      option->check([zero = parameter.zero](const std::string& text) { return check_number(text, zero); });
    if constexpr (std::is_same_v<T, std::vector<std::string>>)
      option->allow_extra_args(is_positional);
    else
      option->required(is_positional);
  }
}

void add_parameters(CLI::App& app, const Command& command) {
  for (const Parameter& parameter : command.parameters)
    std::visit([&](auto target) { add_parameter(app, parameter, target); }, parameter.target);
}

// False if the call only asks for the help or the version.
bool parse(CLI::App& app, int argc, char** argv) {
  app.set_version_flag("--version", "ulna " ULNA_VERSION);
  try {
    app.parse(argc, argv);
    return true;
  } catch (const CLI::Success& request) {
    app.exit(request);
    return false;
  } catch (const CLI::ParseError& error) {
    throw UsageError(error.what());
  }
}

void run_alone(const Command& command, int argc, char** argv) {
  CLI::App app(command.summary, command.name);
  add_parameters(app, command);
  if (parse(app, argc, argv)) command.action();
}

void dispatch(int argc, char** argv) {
  if (argc > 0 && std::filesystem::path(argv[0]).filename() == "ExecuteNetwork")
    return run_alone(execute_network_command(), argc, argv);
  const std::vector<Command> commands = {run_command(),     inspect_command(), bench_command(),
                                         compare_command(), convert_command(), backends_command()};
  CLI::App app("Runs TFLite, ONNX and Arm NN models.", "ulna");
  app.require_subcommand(0, 1);
  for (const Command& command : commands) {
    CLI::App* subcommand = app.add_subcommand(command.name, command.summary);
    // Setting up all subcommands would take longer than running a small model.
    if (std::ranges::count(std::span(argv, argc), command.name) > 0) add_parameters(*subcommand, command);
  }
  if (!parse(app, argc, argv)) return;
  require_usage(!app.get_subcommands().empty(), "a subcommand is needed");
  for (const Command& command : commands)
    if (app.got_subcommand(command.name)) command.action();
}

}  // namespace
}  // namespace ulna::cli

int main(int argc, char** argv) {
  using namespace ulna::cli;
  // A limit on the size of files is then an error like a full disk, and leaves no part of one behind.
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    ulna::set_log_callback([](ulna::Severity severity, std::string_view message) {
      if (severity == ulna::Severity::warning) note(message);
    });
    dispatch(argc, argv);
    flush_results();
    return 0;
  } catch (const UsageError& error) {
    note(error.what());
    note("see --help");
    return kWrongCall;
  } catch (const std::exception& error) {
    note_failure(error);
  }
  return kFault;
}
