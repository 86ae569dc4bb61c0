// ulna inspect: what a model takes and gives, and what runs where.
#include "ulna/inspect.h"

#include <nlohmann/json.hpp>

#include "command.h"
#include "files/files.h"
#include "graph/print.h"
#include "report.h"
#include "sources.h"

namespace ulna::cli {
namespace {

constexpr size_t kLongestValueShown = 100;

// How many nodes of each operator each backend runs.
using Census = std::map<std::pair<std::string, std::string>, int>;

Census take_census(const Model& model) {
  Census census;
  for (const Placement& placement : model.placement())
    ++census[{std::string(placement.node->op.name()), placement.backend.empty() ? "runtime" : placement.backend}];
  return census;
}

std::string reasons_of(const Placement& placement) {
  std::string text;
  for (const auto& [backend, reason] : placement.declined)
    text += format("{}{}: {}", text.empty() ? "" : "; ", backend, reason);
  return text;
}

// The nodes that no backend takes, by the reasons.
std::map<std::string, std::vector<const Node*>> unsupported_in(const Model& model) {
  std::map<std::string, std::vector<const Node*>> nodes;
  for (const Placement& placement : model.placement())
    if (placement.backend == kNoBackend) nodes[reasons_of(placement)].push_back(placement.node);
  return nodes;
}

Json to_json(const Placement& placement) {
  const Node& node = *placement.node;
  Json entry = {{"name", name_of(node)},        {"operator", node.op.name()}, {"attributes", node.op.describe()},
                {"backend", placement.backend}, {"kernel", placement.kernel}, {"declined", Json::object()}};
  for (const auto& [backend, reason] : placement.declined) entry["declined"][backend] = reason;
  for (const auto& [side, values] : {std::pair("inputs", &node.inputs), std::pair("outputs", &node.outputs)}) {
    entry[side] = Json::array();
    for (const Value* value : *values) entry[side].push_back(value ? Json(to_string(value->type)) : Json());
  }
  return entry;
}

Json to_json(const std::string& path, const Model& model, bool lists_nodes) {
  Json report = {{"model", path}};
  for (const auto& [side, tensors] : {std::pair("inputs", &model.inputs()), std::pair("outputs", &model.outputs())}) {
    report[side] = Json::array();
    for (const TensorInfo& tensor : *tensors) report[side].push_back(describe(tensor.name, tensor.type));
  }
  report["operators"] = Json::array();
  for (const auto& [key, count] : take_census(model))
    report["operators"].push_back({{"operator", key.first}, {"backend", key.second}, {"count", count}});
  report["precision"] = Json::object();
  for (const auto& [backend, precision] : model.granted_precision())
    report["precision"][backend] = to_string(precision);
  report["metadata"] = model.metadata();
  report["labels"] = model.labels();
  report["unsupported"] = Json::array();
  for (const auto& [reasons, nodes] : unsupported_in(model))
    report["unsupported"].push_back({{"first", to_string(*nodes[0])}, {"count", nodes.size()}, {"reasons", reasons}});
  if (!lists_nodes) return report;
  report["rewrites"] = model.rewrites();
  report["nodes"] = Json::array();
  for (const Placement& placement : model.placement()) report["nodes"].push_back(to_json(placement));
  return report;
}

void print_section(const std::string& title, const Table& rows, std::string_view alignment = "<<") {
  if (rows.empty()) return;
  print_line(title);
  print_table(rows, alignment);
}

void print_tensors(const std::string& title, const std::vector<TensorInfo>& tensors) {
  Table rows;
  for (const TensorInfo& tensor : tensors) rows.push_back({tensor.name, to_string(tensor.type)});
  print_section(title, rows);
}

void print(const Model& model) {
  print_tensors("inputs", model.inputs());
  print_tensors("outputs", model.outputs());
  Table operators;
  for (const auto& [key, count] : take_census(model)) operators.push_back({format("{}", count), key.first, key.second});
  print_section(format("nodes ({})", model.placement().size()), operators, "><<");
  Table backends;
  for (const auto& [backend, precision] : model.granted_precision())
    backends.push_back({backend, format("precision {}", precision)});
  print_section("backends", backends);
  Table metadata;
  for (const auto& [key, value] : model.metadata())
    metadata.push_back(
        {key, value.size() > kLongestValueShown ? format("({} bytes: see --json)", value.size()) : value});
  if (!model.labels().empty()) metadata.push_back({"labels", format("{}", model.labels().size())});
  print_section("metadata", metadata);
  Table unsupported;
  for (const auto& [reasons, nodes] : unsupported_in(model))
    unsupported.push_back({format("{}", nodes.size()), format("{}; first at {}", reasons, *nodes[0])});
  print_section("unsupported, so the model can't run", unsupported, "><");
}

void print_nodes(const Model& model) {
  Table rewrites;
  for (const auto& [name, count] : model.rewrites()) rewrites.push_back({format("{}", count), name});
  print_section("rewrites", rewrites, "><");
  Table nodes;
  for (const Placement& placement : model.placement()) {
    const std::string name = name_of(*placement.node);
    nodes.push_back({placement.backend.empty() ? "runtime" : placement.backend, placement.kernel,
                     formula_of(*placement.node) + (name.empty() ? "" : format("  \"{}\"", name))});
    if (!placement.declined.empty()) nodes.push_back({"", "", "  declined by " + reasons_of(placement)});
  }
  print_section("backend, kernel and node, in the order of running", nodes, "<<<");
}

struct Inspect {
  ModelSettings settings;
  bool lists_nodes = false;
  std::string dot_path;

  Parameters parameters() {
    return join(
        {settings.parameters(),
         {
             {"--optimized", "", "List the rewrites that fired, and each node's backend and kernel", &lists_nodes},
             {"--dot", "FILE", "Write the graph as it runs, for Graphviz", &dot_path},
         }});
  }

  void operator()() const {
    spare_sources("--dot", {dot_path}, {settings.path});
    const Inspection found = inspect(settings.path, settings.options());
    if (!dot_path.empty()) within(dot_path, [&] { write_whole(dot_path, found.dot); });
    if (settings.json) return print_json(to_json(settings.path, found.model, lists_nodes));
    print(found.model);
    if (lists_nodes) print_nodes(found.model);
  }
};

}  // namespace

Command inspect_command() { return make_command<Inspect>("inspect", "Describe a model's inputs, outputs and nodes"); }

}  // namespace ulna::cli
