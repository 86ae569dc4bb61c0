#include "ulna/inspect.h"

#include <unordered_map>

#include "api/load.h"
#include "graph/print.h"

namespace ulna {
namespace {

// Takes whatever is left, so that the load goes through.
class StandIn : public Backend {
 public:
  std::optional<std::string> decline(const Node&) const override { return std::nullopt; }

  std::vector<Step> compile(std::span<const Node* const> region) override {
    std::vector<Step> steps;
    for (const Node* node : region)
      steps.emplace_back(reference_step(*node)).kernel = {
          "", [](Inputs, Outputs, int) -> Launch { fail("no backend can run it"); }};
    return steps;
  }
};

}  // namespace

std::string to_dot(const Graph& graph, const std::vector<Placement>& placement) {
  std::unordered_map<const Node*, std::string> remarks;
  for (const auto& [node, backend, kernel, declined] : placement)
    remarks[node] = backend + (backend.empty() || kernel.empty() ? "" : ": ") + kernel;
  return to_dot(graph, [&](const Node& node) { return remarks[&node]; });
}

Inspection inspect(const std::filesystem::path& path, const Options& options) {
  const Graph* graph = nullptr;
  LoadHooks hooks = {.warns = false};
  hooks.before_compiling = [&](Model::Loaded& model) {
    graph = &model.graph;
    std::vector<NamedBackend>& backends = model.backends.backends;
    backends.insert(backends.begin() + static_cast<ptrdiff_t>(model.backends.preferred_count++),
                    {std::string(kNoBackend), std::make_shared<StandIn>()});
  };
  const Model model = load(import_file(path, options), options, path.string(), hooks);
  return {model, to_dot(*graph, model.placement())};
}

}  // namespace ulna
