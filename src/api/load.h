// The one place that puts the parts together.
#pragma once

#include "core/fork.h"
#include "core/list_error.h"
#include "formats/import.h"
#include "optimize/optimize.h"
#include "runtime/program.h"
#include "ulna/model.h"

namespace ulna {

// Where `inspect` and `compare` step into a load.
struct LoadHooks {
  bool fuses = true;
  bool warns = true;
  // Called in place of the optimizer, even if that is off.
  std::function<std::vector<AppliedRewrite>(Graph&)> optimize = nullptr;
  // The graph is final, and the backends may be exchanged.
  std::function<void(Model::Loaded&)> before_compiling = nullptr;
};

// The result keeps the file mapped.
Imported import_file(const std::filesystem::path& path, const Options& options);
Imported import_bytes(std::span<const std::byte> bytes, const Options& options);

// `name` starts every error message, if it is not empty.
Model load(Imported imported, const Options& options = {}, const std::string& name = "", const LoadHooks& hooks = {});
inline Model load(Graph graph, const Options& options = {}) { return load(Imported{std::move(graph)}, options); }

struct Model::Loaded {
  std::string name;
  Graph graph;
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
  std::map<std::string, std::string> metadata;
  std::vector<std::string> labels;
  // For each state, whether ulna had to choose a dimension of its first value.
  std::vector<bool> is_start_guessed;
  int threads = 1;
  int64_t max_memory = 0;
  std::function<void(const Observation&)> debug;
  BackendChoice backends;
  std::map<std::string, Precision> granted_precision;
  std::map<std::string, int> rewrites;
  std::vector<Placement> placement;
  Program program;

  // Sessions for Model::run to borrow. With state there is only one, and the lock is held while it runs.
  ForkSafeLock lock;
  std::vector<Session> idle_sessions;
  std::unique_ptr<Session> stateful_session;
  // In a forked child, the one that a thread of the parent was running. Only its state is sound.
  const Session* interrupted_session = nullptr;
};

// Runs `work`, and starts any Error with the model's name. Whatever the file calls its parts, the message is plain
// text.
template <class Work>
decltype(auto) within_model(const std::string& name, const Work& work) {
  try {
    return work();
  } catch (const ListError& error) {
    throw ListError(name.empty() ? "" : name + ": ", error);
  } catch (const Error& error) {
    fail("{}{}{}", printable(name), name.empty() ? "" : ": ", printable(error.what()));
  } catch (const std::bad_alloc&) {
    fail("{}{}out of memory", printable(name), name.empty() ? "" : ": ");
  }
}

// For Graphviz, with each node's backend and kernel.
std::string to_dot(const Graph& graph, const std::vector<Placement>& placement);

// Throws unless the tensor fits the description.
void check_input(const TensorInfo& wanted, const Tensor& tensor);
// The error lists the names that there are.
size_t find_tensor(const std::vector<TensorInfo>& list, const std::string& name, std::string_view kind);

}  // namespace ulna
