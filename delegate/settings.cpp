#include "settings.h"

#include <strings.h>

#include <charconv>
#include <cstdio>

#include "core/text.h"
#include "ulna/registry.h"

namespace ulna::delegate {
namespace {

using Text = const std::string&;

bool is(Text text, const char* word) { return strcasecmp(text.c_str(), word) == 0; }

bool flag(Text text) {
  if (is(text, "true") || text == "1") return true;
  require(is(text, "false") || text == "0", "it must be true or false, not \"{}\"", text);
  return false;
}

int number(Text text, int least, int most) {
  int value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  require(error == std::errc() && end == text.data() + text.size() && value >= least && value <= most,
          "it must be a number from {} to {}, not \"{}\"", least, most, text);
  return value;
}

std::optional<Severity> severity(Text text) {
  if (is(text, "trace") || is(text, "debug")) return Severity::debug;
  if (is(text, "info")) return Severity::info;
  if (is(text, "warning")) return Severity::warning;
  require(is(text, "error") || is(text, "fatal"), "it must be trace, debug, info, warning, error or fatal, not \"{}\"",
          text);
  return std::nullopt;
}

void add_plugins(Settings&, Text path) {
  if (!path.empty()) load_plugins(path);
}

// Of the precisions that are asked for, the lowest counts.
template <Precision kPrecision>
void lower_precision(Settings& settings, Text text) {
  if (flag(text)) settings.options.precision = std::max(settings.options.precision, kPrecision);
}

constexpr std::pair<std::string_view, void (*)(Settings&, Text)> kKeys[] = {
    {"backends", [](Settings& it, Text text) { it.options.backends = split_list(text); }},
    {"dynamic-backends-path", add_plugins},
    {"number-of-threads", [](Settings& it, Text text) { it.options.threads = number(text, 0, 64); }},
    {"enable-fast-math", lower_precision<Precision::fast>},
    {"reduce-fp32-to-bf16", lower_precision<Precision::bf16>},
    {"reduce-fp32-to-fp16", lower_precision<Precision::f16>},
    {"gpu-tuning-level", [](Settings& it, Text text) { it.tunes = number(text, 0, 3) > 0; }},
    {"disable-tflite-runtime-fallback", [](Settings& it, Text text) { it.may_fall_back = !flag(text); }},
    {"logging-severity", [](Settings& it, Text text) { it.severity = severity(text); }},
    {"debug-data", [](Settings& it, Text text) { it.prints_tensors = flag(text); }},
    {"serialize-to-dot", [](Settings& it, Text text) { it.dot_file = text; }},
    {"enable-internal-profiling", [](Settings& it, Text text) { it.profiles = flag(text); }},
    {"internal-profiling-detail", [](Settings& it, Text text) { it.profile_has_times = number(text, 0, 2) != 2; }},
};

constexpr std::string_view kOwnCache = "opencl keeps its kernels and tuning in the folder that \"opencl.cache\" names";
constexpr std::string_view kOwnProfile = "\"enable-internal-profiling\" times each kernel, on the GPU too";

// Arm NN's keys that mean nothing here, and why.
constexpr std::pair<std::string_view, std::string_view> kIdleKeys[] = {
    {"infer-output-shape", "shapes are always inferred"},
    {"allow-expanded-dims", "shapes are always inferred"},
    {"memory-import", "the interpreter's buffers are always used in place"},
    {"save-cached-network", kOwnCache},
    {"cached-network-filepath", kOwnCache},
    {"gpu-tuning-file", kOwnCache},
    {"gpu-mlgo-tuning-file", kOwnCache},
    {"gpu-enable-profiling", kOwnProfile},
    {"gpu-kernel-profiling-enabled", kOwnProfile},
    {"enable-external-profiling", kOwnProfile},
    {"timeline-profiling", kOwnProfile},
    {"outgoing-capture-file", kOwnProfile},
    {"incoming-capture-file", kOwnProfile},
    {"file-only-external-profiling", kOwnProfile},
    {"counter-capture-period", kOwnProfile},
    {"profiling-file-format", kOwnProfile},
};

void warn_of_idle(std::string_view key, std::string_view why) {
  print_message(Severity::warning, format("option \"{}\" has no effect: {}", key, why));
}

void set_option(Settings& settings, Text key, Text value) {
  for (const auto& [known, set] : kKeys)
    if (key == known) return set(settings, value);
  for (const auto& [idle, why] : kIdleKeys)
    if (key == idle) return warn_of_idle(key, why);
  const size_t dot = key.find('.');
  require(dot != key.npos, "there is no such option");
  settings.options.backend_options[key.substr(0, dot)][key.substr(dot + 1)] = value;
}

// As in Arm NN, one list serves machines that lack some of its backends.
void settle_backends(Settings& settings) {
  const std::vector<std::string> listed = std::exchange(settings.options.backends, {});
  std::vector<std::string>& kept = settings.options.backends;
  std::string missing = "the list of backends is empty";
  for (const std::string& name : listed) {
    try {
      kept.push_back(registered_name(name));
    } catch (const Error& error) {
      missing = error.what();
      print_message(Severity::warning, missing);
    }
  }
  require(!kept.empty(), "{}", missing);
  // What a device declines runs on the CPU either way, and stays in one piece this way.
  if (settings.may_fall_back && std::ranges::count(kept, "cpu") + std::ranges::count(kept, "reference") == 0)
    kept.emplace_back("cpu");
}

// Finds a bad option now, and not once a model is loaded.
void settle_backend_options(Options& options, bool tunes) {
  if (tunes && std::ranges::count(options.backends, "opencl") > 0)
    options.backend_options["opencl"]["tune"] = "on";
  else if (tunes)
    warn_of_idle("gpu-tuning-level", "GpuAcc is not among the backends");
  for (const auto& [backend, values] : options.backend_options) {
    if (std::ranges::count(options.backends, registered_name(backend)) > 0)
      describe_backend(backend, {options.precision, values});
    else
      for (const auto& [key, value] : values)
        warn_of_idle(format("{}.{}", backend, key), format("{} is not among the backends", backend));
  }
}

}  // namespace

void print_message(Severity severity, std::string_view message) {
  constexpr std::string_view kNames[] = {"debug", "info", "warning"};
  std::fputs(format("ulna: {}: {}\n", kNames[static_cast<size_t>(severity)], message).c_str(), stderr);
}

void Settings::say(Severity level, std::string_view message) const {
  if (severity && level >= *severity) print_message(level, message);
}

Settings read_settings(std::span<const char* const> keys, std::span<const char* const> values) {
  Settings settings;
  for (size_t i = 0; i < keys.size(); ++i)
    within(format("option \"{}\"", keys[i]), [&] { set_option(settings, keys[i], values[i]); });
  settle_backends(settings);
  settle_backend_options(settings.options, settings.tunes);
  return settings;
}

}  // namespace ulna::delegate
