#include "ulna/backend/node.h"

#include "core/text.h"

namespace ulna {

std::string to_string(const Source& source) {
  if (source.name.empty()) return format("node {} ({})", source.number, printable(source.kind));
  return format("node {} \"{}\" ({})", source.number, printable(source.name), printable(source.kind));
}

std::string to_string(const Node& node) {
  return node.sources.empty() ? format("node {} ({})", node.id, node.op.name()) : to_string(*node.sources[0]);
}

}  // namespace ulna
