// Which of an interpreter's nodes ulna takes.
#pragma once

#include <set>

#include "part.h"
#include "settings.h"

namespace ulna::delegate {

class Claim {
 public:
  // Throws if a node is left to the interpreter, and the settings forbid that.
  Claim(tfl::Context& context, const Settings& settings);

  tfl::OwnedInts nodes() const;
  Part part(const tfl::Partition& partition) const;

 private:
  std::span<const tfl::Partition> preview() const;
  void add_to(Part& part, const Operation& operation, std::set<int>& at_hand) const;
  void find_constants();
  bool leave_refused(const Options& options);
  bool leave_shared_constants();
  void leave(int node, std::string_view reason);

  tfl::Context& context_;
  std::vector<int> plan_;
  std::map<int, Operation> taken_;
  // For each tensor that follows from constants alone, such as dequantized weights, the node that makes it.
  std::map<int, Operation> constant_makers_;
  std::vector<std::string> left_;
};

// For each operation of an imported part that no backend can run, its place in the part, and why.
std::map<int, std::string> refusals(const Graph& graph, const Options& options);

}  // namespace ulna::delegate
