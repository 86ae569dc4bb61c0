#include "runtime/assign.h"

#include <map>

#include "core/list_error.h"
#include "graph/control.h"
#include "graph/hints.h"
#include "ulna/ops/shapes.h"

namespace ulna {
namespace {

// Goes on with the candidates that have not declined yet.
Assignment assign_after(Assignment result, const Node& node, const BackendChoice& choice) {
  const std::vector<const NamedBackend*> list = candidates(node, choice);
  for (const NamedBackend* candidate : std::span(list).subspan(result.declined.size())) {
    const std::optional<std::string> reason = candidate->backend->decline(node);
    if (!reason) return {candidate, std::move(result.declined)};
    result.declined.emplace_back(candidate->name, *reason);
  }
  return result;
}

// Nodes that are refused for the same reasons are named once.
struct Refusal {
  std::string reasons;
  const Node* first;
  int count;
};

void collect_refusals(const Graph& graph, const BackendChoice& choice, std::vector<Refusal>& refusals) {
  for (const Node* node : graph.sorted()) {
    const std::vector<Graph*> inner = subgraphs(*node);
    for (const Graph* subgraph : inner) collect_refusals(*subgraph, choice, refusals);
    if (!inner.empty() || node->op.is<ops::ShapeOf>()) continue;
    const Assignment assignment = assign(*node, choice);
    if (assignment.backend != nullptr) continue;
    std::string reasons;
    for (const auto& [backend, reason] : assignment.declined)
      reasons += format("{}{}: {}", reasons.empty() ? "" : "; ", backend, reason);
    const auto same = std::ranges::find(refusals, reasons, &Refusal::reasons);
    if (same == refusals.end())
      refusals.push_back({reasons, node, 1});
    else
      ++same->count;
  }
}

}  // namespace

std::vector<const NamedBackend*> candidates(const Node& node, const BackendChoice& choice) {
  std::vector<const NamedBackend*> list;
  const std::string_view hint = hint_of(node);
  const auto hinted = std::ranges::find(choice.backends, hint, &NamedBackend::name);
  if (hinted != choice.backends.end()) list.push_back(&*hinted);
  for (const NamedBackend& candidate : std::span(choice.backends).first(choice.preferred_count))
    if (candidate.name != hint) list.push_back(&candidate);
  return list;
}

Assignment assign(const Node& node, const BackendChoice& choice) { return assign_after({}, node, choice); }

Assignment reassign(const Node& node, const BackendChoice& choice, Assignment current, const std::string& reason) {
  current.declined.emplace_back(current.backend->name, reason);
  return assign_after({nullptr, std::move(current.declined)}, node, choice);
}

void warn_of_fallbacks(const std::vector<Placement>& placement) {
  std::map<std::string, std::vector<const Placement*>> by_first_choice;
  for (const Placement& place : placement)
    if (!place.declined.empty()) by_first_choice[place.declined[0].first].push_back(&place);
  for (const auto& [backend, places] : by_first_choice) {
    const Placement& first = *places[0];
    log(Severity::warning,
        format("{} falls back from {} to {}: {}{}", *first.node, backend, first.backend, first.declined[0].second,
               places.size() > 1 ? format("; {} declined {} more", backend, places.size() - 1) : ""));
  }
}

void require_all_assigned(const Graph& graph, const BackendChoice& choice) {
  std::vector<Refusal> refusals;
  collect_refusals(graph, choice, refusals);
  if (refusals.empty()) return;
  std::vector<std::string> lines;
  for (const auto& [reasons, first, count] : refusals)
    lines.push_back(format("{}{}: {}", *first, count > 1 ? format(" and {} more", count - 1) : "", reasons));
  throw ListError("no backend can run these nodes:", lines);
}

}  // namespace ulna
