// The options of load_delegate, which are Arm NN's.
#pragma once

#include "ulna/model.h"

namespace ulna::delegate {

struct Settings {
  Options options;
  bool may_fall_back = true;
  bool tunes = false;
  // The least severe messages that are printed. Nothing for none.
  std::optional<Severity> severity = Severity::warning;
  bool prints_tensors = false;
  bool profiles = false;
  bool profile_has_times = true;
  std::filesystem::path dot_file;

  // Prints on stderr, if the severity is asked for.
  void say(Severity level, std::string_view message) const;
};

void print_message(Severity severity, std::string_view message);

// An unknown key or a bad value is an Error. Loads the plug-ins that are named.
Settings read_settings(std::span<const char* const> keys, std::span<const char* const> values);

}  // namespace ulna::delegate
