// ulna convert: any model as standard ONNX.
#include "ulna/convert.h"

#include <nlohmann/json.hpp>

#include "command.h"
#include "report.h"

namespace ulna::cli {
namespace {

struct Convert {
  std::string source;
  std::string target;
  ConvertOptions options;
  CommonSettings common;

  Parameters parameters() {
    return join({
        {
            {"model", "FILE", "The model", &source},
            {"output", "FILE", "The .onnx file to write", &target},
            {"--signature", "NAME", "Which of a TFLite file's signatures to convert", &options.signature},
            {"--int8-weights", "", "Leave int8 weights so, though ONNX Runtime may saturate on them",
             &options.int8_weights},
            {"--external-data", "", "Put the weights into OUTPUT.data, as for a model over 2 GB",
             &options.external_data},
        },
        common.parameters(),
    });
  }

  void operator()() const {
    // The common options are checked, but the file is the same for all.
    if (common.options().precision != Precision::f32)
      note("--precision is ignored: the file keeps the model's types, and a precision is chosen when it is loaded");
    convert(source, target, options);
    if (common.json) print_json({{"model", source}, {"output", target}});
  }
};

}  // namespace

Command convert_command() { return make_command<Convert>("convert", "Write a model as standard ONNX"); }

}  // namespace ulna::cli
