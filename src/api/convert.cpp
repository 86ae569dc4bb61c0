#include "ulna/convert.h"

#include "api/load.h"
#include "formats/onnx/write/write.h"
#include "optimize/optimize.h"
#include "ulna/builder.h"

namespace ulna {
namespace {

namespace fs = std::filesystem;

// `source` is empty for a builder's model.
void write_onnx(Imported model, const fs::path& source, const fs::path& target, const ConvertOptions& options) {
  require(target.extension() == ".onnx", "{}: ulna writes only ONNX, so the name must end in .onnx", target.string());
  Graph& graph = model.graph;
  const onnx::Interface interface = within_model(source.string(), [&] {
    optimize(graph);
    const onnx::Interface ports(graph);
    if (!options.int8_weights) onnx::make_weights_unsigned(graph);
    onnx::put_channels_first(graph);
    optimize(graph);
    onnx::standardize(graph);
    return ports;
  });
  within_model(target.string(), [&] { onnx::save(model, interface, {target, options.external_data, source}); });
}

}  // namespace

void convert(const fs::path& source, const fs::path& target, const ConvertOptions& options) {
  write_onnx(import_file(source, {.signature = options.signature}), source, target, options);
}

void Builder::save(const fs::path& path, const ConvertOptions& options) const {
  require(!graph_->outputs().empty(), "a model needs an output");
  require(options.signature.empty(), "a built model has no signature \"{}\"", options.signature);
  write_onnx({graph_->clone()}, {}, path, options);
}

}  // namespace ulna
