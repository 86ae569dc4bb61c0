// The entry points of a TFLite external delegate, and the calls that the interpreter makes. No exception passes them.
#include <atomic>

#include "claim.h"
#include "core/log.h"
#include "kernel.h"

namespace ulna::delegate {
namespace {

// Several interpreters may share one.
struct Instance {
  Settings settings;
  tfl::Delegate face = {};
  std::atomic<int> part_count = 0;
};

template <class Work>
tfl::Status guarded(tfl::Context* context, const Work& work) {
  try {
    work();
    return tfl::Status::ok;
  } catch (const std::exception& error) {
    context->report_error(context, "ulna: %s\n", error.what());
    return tfl::Status::error;
  }
}

template <void (Kernel::*kStep)(tfl::Context&)>
tfl::Status call_kernel(tfl::Context* context, tfl::Node* node) {
  return guarded(context, [&] { (static_cast<Kernel*>(node->user_data)->*kStep)(*context); });
}

void free_kernel(tfl::Context* context, void* user_data) {
  const std::unique_ptr<Kernel> kernel(static_cast<Kernel*>(user_data));
  guarded(context, [&] { kernel->print_profile(); });
}

// Each part draws into a file of its own: graph.dot, graph.1.dot, and so on.
Settings settings_for_part(Instance& instance) {
  Settings settings = instance.settings;
  std::filesystem::path& file = settings.dot_file;
  if (const int number = instance.part_count++; number > 0 && !file.empty())
    file.replace_extension(format("{}{}", number, file.extension().string()));
  return settings;
}

void take_nodes(tfl::Context& context, Instance& instance) {
  const Claim claim(context, instance.settings);
  const tfl::Registration kernels = {.free = free_kernel,
                                     .prepare = call_kernel<&Kernel::prepare>,
                                     .invoke = call_kernel<&Kernel::invoke>,
                                     .code = static_cast<int>(fb::Builtin::DELEGATE),
                                     .custom_name = "ulna"};
  check(context.replace_nodes(&context, kernels, claim.nodes().get(), &instance.face), "hand over its nodes");

  for (const int index : plan_of(context)) {
    tfl::Node& node = *node_of(context, index).first;
    if (node.delegate != &instance.face || node.user_data != nullptr) continue;
    const auto& partition = *static_cast<const tfl::Partition*>(node.parameters);
    node.user_data = new Kernel(claim.part(partition), settings_for_part(instance));
  }
}

tfl::Delegate* create(std::span<const char* const> keys, std::span<const char* const> values) {
  offer_log_callback([](Severity severity, std::string_view message) {
    if (severity == Severity::warning) print_message(severity, message);
  });
  auto* instance = new Instance{read_settings(keys, values)};
  instance->face = {.data = instance, .flags = tfl::kAllowsDynamicTensors};
  instance->face.prepare = [](tfl::Context* context, tfl::Delegate* self) {
    return guarded(context, [&] { take_nodes(*context, *static_cast<Instance*>(self->data)); });
  };
  return &instance->face;
}

}  // namespace

extern "C" [[gnu::visibility("default")]] tfl::Delegate* tflite_plugin_create_delegate(
    const char* const* keys, const char* const* values, size_t count, void (*report_error)(const char*)) {
  // Python passes the count as an int, which leaves the upper half undefined.
  count = static_cast<uint32_t>(count);
  try {
    return create({keys, count}, {values, count});
  } catch (const std::exception& error) {
    if (report_error != nullptr)
      report_error(error.what());
    else
      print_message(Severity::warning, error.what());
    return nullptr;
  }
}

extern "C" [[gnu::visibility("default")]] void tflite_plugin_destroy_delegate(tfl::Delegate* delegate) {
  if (delegate != nullptr) delete static_cast<Instance*>(delegate->data);
}

}  // namespace ulna::delegate
