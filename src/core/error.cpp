#include "ulna/error.h"

#include <fmt/args.h>

#include "core/fork.h"
#include "core/log.h"
#include "core/text.h"

namespace ulna {
namespace {

LogCallback log_callback;  // Under brief_mutex.

}  // namespace

std::string detail::format(std::string_view pattern, std::initializer_list<Argument> arguments) {
  fmt::dynamic_format_arg_store<fmt::format_context> store;
  for (const Argument& argument : arguments) std::visit([&](const auto& value) { store.push_back(value); }, argument);
  return fmt::vformat(pattern, store);
}

void set_log_callback(LogCallback callback) {
  const std::lock_guard lock(brief_mutex());
  log_callback.swap(callback);
}

void offer_log_callback(LogCallback callback) {
  const std::lock_guard lock(brief_mutex());
  if (!log_callback) log_callback.swap(callback);
}

void log(Severity severity, std::string_view message) {
  std::unique_lock lock(brief_mutex());
  const LogCallback callback = log_callback;
  lock.unlock();
  if (callback) callback(severity, printable(message));
}

}  // namespace ulna
