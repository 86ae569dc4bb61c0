#include "execute_network/flags.h"

#include "core/text.h"
#include "report.h"
#include "ulna/registry.h"

namespace ulna::cli {
namespace {

// By commas or repeats, each once.
std::vector<std::string> backends_in(const std::vector<std::string>& lists) {
  std::vector<std::string> names;
  for (const std::string& list : lists)
    for (const std::string& given : split_list(list))
      if (const std::string name = registered_name(given); std::ranges::count(names, name) == 0) names.push_back(name);
  return names;
}

// What stands in for TFLite's own interpreter.
Options plain_reference(int threads) { return {.threads = threads, .backends = {"reference"}, .optimize = false}; }

}  // namespace

Parameters Flags::parameters() {
  constexpr auto kNoStream = "there is no stream of profiling packets; see -e";
  constexpr auto kCached = "compiled kernels and tuned tiles always go to the folder ULNA_CACHE_DIR, or ~/.cache/ulna";
  constexpr auto kInferred = "shapes are always inferred from the inputs";
  constexpr auto kFromFile = "the model's file says it";
  constexpr Ignored kIgnored;
  return {
      {"-m,--model-path", "FILE", "A .tflite, .onnx or .armnn file", &model_path},
      {"-c,--compute", "A,B", "Backends in order of preference: CpuAcc (default), CpuRef, GpuAcc", &backends},
      {"-d,--input-tensor-data", "FILES", "Text or .npy, for each input; more sets take turns (default: zeros)",
       &input_files},
      {"-i,--input-name", "NAMES", "The order of the inputs, for -d and -s", &input_names},
      {"-s,--input-tensor-shape", "1,3:1,4", "The shapes of the inputs", &input_shapes},
      {"-w,--write-outputs-to-file", "FILES", "Text or .npy, for each output; more sets take turns", &output_files},
      {"-o,--output-name", "NAMES", "Which outputs, and their order (default: all, by name)", &output_names},
      {"-I,--iterations", "N", "How often to run", &iterations},
      {"-N,--do-not-print-output", "", "Don't print the outputs", &is_quiet},
      {"-T,--tflite-executor", "NAME", "parser (default), delegate, opaquedelegate or tflite", &executor},
      {"-q,--quantize-input", "", "The files for quantized inputs hold real numbers", &quantizes},
      {"-l,--dequantize-output", "", "Give quantized outputs as real numbers", &dequantizes},
      {"--number-of-threads", "N", "For each run; 0 is automatic", &threads, Zero::allowed},
      {"-P,--thread-pool-size", "N", "How many runs go on at once", &concurrent_runs, Zero::allowed},
      {"--enable-fast-math", "", "Allow errors of up to 1e-3", &uses_fast_math},
      {"--fp16-turbo-mode", "", "Allow float16", &uses_float16},
      {"--tuning-level", "N", "From 1 on, tune GpuAcc in the first run", &tuning_level, Zero::allowed},
      {"-b,--dynamic-backends-path", "FOLDER", "Load the backends that are there", &plugin_folder},
      {"-x,--subgraph-number", "0", "Only the first can be chosen by number", &subgraph, Zero::allowed},
      {"-r,--threshold-time", "MS", "Fail if a run takes longer", &threshold_ms, Zero::allowed},
      {"-e,--event-based-profiling", "", "Print each kernel's times as JSON", &profiles},
      {"--output-network-details", "", "With -e, describe each layer too", &shows_details},
      {"--output-network-details-only", "", "With -e, only describe each layer", &shows_only_details},
      {"-p,--print-intermediate-layers", "", "Print each layer's outputs as a line of JSON", &prints_layers},
      {"-F,--print-intermediate-layers-to-file", "", "Write those to a temporary folder", &writes_layers},
      {"-v,--visualize-optimized-model", "", "Write the graph as it runs beside the model, as .dot", &writes_dot},
      {"--serialize-to-armnn", "", "Write the model as ONNX and .dot to a temporary folder, and don't run",
       &serializes},
      {"-C,--compare-output", "FILES", "Compare with the files of an earlier -w", &compared_files},
      {"-B,--compare-output-with-backend", "A,B", "Compare with other backends", &compared_backends},
      {"-A,--compare-with-tflite", "", "Compare with the unoptimized reference backend", &compares_with_tflite},

      {"--infer-output-shape", "", kInferred, kIgnored},
      {"--allow-expanded-dims", "", kInferred, kIgnored},
      {"--parse-unsupported", "", "an unknown operator always stays, for a plug-in to take", kIgnored},
      {"-R,--reuse-buffers", "", "buffers are always reused", kIgnored},
      {"--import-inputs-if-aligned", "", "aligned inputs are never copied", kIgnored},
      {"--save-cached-network", "", kCached, kIgnored},
      {"--cached-network-filepath", "FILE", kCached, kIgnored},
      {"--tuning-path", "FILE", kCached, kIgnored},
      {"--MLGOTuningFilePath", "FILE", "such heuristics are for Compute Library's GPU kernels", kIgnored},
      {"-a,--enable-external-profiling", "", kNoStream, kIgnored},
      {"-g,--file-only-external-profiling", "", kNoStream, kIgnored},
      {"-j,--outgoing-capture-file", "FILE", kNoStream, kIgnored},
      {"-k,--incoming-capture-file", "FILE", kNoStream, kIgnored},
      {"-u,--counter-capture-period", "N", kNoStream, kIgnored},
      {"--file-format", "NAME", kNoStream, kIgnored},
      {"--timeline-profiling", "", kNoStream, kIgnored},
      {"-f,--model-format", "NAME", kFromFile, kIgnored},
      {"-y,--input-type", "NAMES", kFromFile, kIgnored},
      {"-z,--output-type", "NAMES", kFromFile, kIgnored},
      {"-n,--concurrent", "", "-P says how many runs go on at once", kIgnored},
      {"--bf16-turbo-mode", "", "Arm NN dropped it too; ulna run has --precision bf16", kIgnored},
  };
}

Options Flags::options() const {
  require_usage(!model_path.empty(), "--model-path is required");
  require_usage(subgraph == 0, "--subgraph-number can only be 0: choose another with ulna run --signature");
  require_usage(profiles || !(shows_details || shows_only_details), "--output-network-details needs -e");
  require_usage(compared_backends.empty() || !compares_with_tflite, "-A and -B don't go together");
  constexpr auto kExecutors = std::to_array<std::string_view>({"parser", "delegate", "opaquedelegate", "tflite"});
  require_usage(std::ranges::count(kExecutors, executor) > 0,
                "--tflite-executor takes parser, delegate, opaquedelegate or tflite, not {}", executor);
  if (!plugin_folder.empty()) load_plugins(plugin_folder);
  if (executor == "tflite") {
    note(
        "--tflite-executor tflite: there is no TFLite here, so the unoptimized reference backend runs the model, "
        "whatever --compute and the precision flags say");
    return plain_reference(threads);
  }
  if (executor != "parser") note(format("--tflite-executor {}: ulna runs the whole model, without TFLite", executor));

  Options options{.threads = threads};
  if (!backends.empty()) options.backends = backends_in(backends);
  options.precision = uses_float16 ? Precision::f16 : uses_fast_math ? Precision::fast : Precision::f32;
  if (uses_float16 && uses_fast_math) note("--enable-fast-math is ignored: --fp16-turbo-mode asks for less precision");
  if (tuning_level > 0 && std::ranges::count(options.backends, "opencl") == 0)
    note("--tuning-level is ignored: only GpuAcc is tuned");
  else if (tuning_level > 0)
    options.backend_options["opencl"]["tune"] = "on";
  return options;
}

std::optional<Options> Flags::compared_options(const Options& first) const {
  if (compares_with_tflite) {
    note("--compare-with-tflite: there is no TFLite here, so the unoptimized reference backend stands in");
    return plain_reference(threads);
  }
  if (compared_backends.empty()) return std::nullopt;
  return Options{.threads = threads, .backends = backends_in(compared_backends), .precision = first.precision};
}

}  // namespace ulna::cli
