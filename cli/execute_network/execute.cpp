// ExecuteNetwork: what the command does when it is started under the name of Arm NN's.
#include <sys/stat.h>
#include <unistd.h>

#include "api/load.h"
#include "core/system.h"
#include "execute_network/flags.h"
#include "execute_network/formats.h"
#include "feed.h"
#include "many.h"
#include "sources.h"
#include "ulna/convert.h"
#include "ulna/inspect.h"

namespace ulna::cli {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;
using Tensors = std::vector<Tensor>;

double seconds_since(Clock::time_point start) { return std::chrono::duration<double>(Clock::now() - start).count(); }

// Scripts look for these lines on stdout.
void info(std::string_view message) { print_line(format("Info: {}", message)); }

// Arm NN's scripts know the name, so another user could have made it first, with links in it.
fs::path temporary_folder(std::string_view name) {
  fs::path folder = fs::temp_directory_path() / name;
  if (mkdir(folder.c_str(), S_IRWXU) != 0 && errno != EEXIST)
    fail("{}: can't be made: {}", folder.string(), std::generic_category().message(errno));
  struct stat status = {};
  require(lstat(folder.c_str(), &status) == 0 && S_ISDIR(status.st_mode) && status.st_uid == geteuid() &&
              (status.st_mode & S_IWOTH) == 0,
          "{} is not a folder of your own: remove it, or set TMPDIR", folder.string());
  return folder;
}

void write_file(const fs::path& path, std::string_view contents) {
  within(path.string(), [&] { write_whole(path, contents); });
}

// The model's tensors in the order of the names, or all of them if there are none.
std::vector<size_t> order_of(const std::vector<TensorInfo>& tensors, const std::string& names, std::string_view kind) {
  std::vector<size_t> order;
  for (const std::string& name : split_list(names)) order.push_back(find_tensor(tensors, name, kind));
  if (!order.empty()) return order;
  while (order.size() < tensors.size()) order.push_back(order.size());
  return order;
}

// A list of files with one for each tensor, or several such sets that the iterations take in turn.
class FileSets {
 public:
  FileSets(std::string_view flag, const std::string& list, size_t size) : paths_(split_list(list)), size_(size) {
    require_usage(paths_.empty() || (size > 0 && paths_.size() % size == 0),
                  "{} has {} files, and needs a multiple of {}: one for each tensor", flag, paths_.size(), size);
  }

  size_t count() const { return paths_.empty() ? 0 : paths_.size() / size_; }
  const std::string& path(size_t iteration, size_t tensor) const {
    return paths_[iteration % count() * size_ + tensor];
  }
  // Whether no later iteration has the same set.
  bool is_last_for(size_t iteration, size_t iterations) const {
    return iteration + count() >= iterations && count() > 0;
  }

 private:
  std::vector<std::string> paths_;
  size_t size_;
};

class ExecuteNetwork : public Flags {
 public:
  void operator()() {
    Options options = this->options();
    spare_sources("-w", split_list(output_files), {model_path});
    spare_sources("-w", split_list(output_files), split_list(input_files));
    if (writes_dot) write_dot(fs::path(model_path).replace_extension(".dot"), options);
    if (serializes) return serialize(options);
    if (prints_layers || writes_layers) options.debug = layer_watcher();
    const Clock::time_point start = Clock::now();
    const Model model = Model::load(model_path, options);
    const double load_seconds = seconds_since(start);
    info(format("Initialization time: {:.2f} ms.", load_seconds * 1e3));
    for (const auto& [backend, granted] : model.granted_precision())
      if (granted != options.precision)
        note(format("{}: {} computes with the precision {}", uses_float16 ? "--fp16-turbo-mode" : "--enable-fast-math",
                    backend, granted));

    choose_tensors(model);
    const std::vector<Tensors> input_sets = read_inputs(model);
    const double slowest_ms = run(model, options, input_sets);
    is_watching_ = false;
    if (profiles) print_profile(model, load_seconds, input_sets);
    require(threshold_ms == 0 || slowest_ms <= threshold_ms, "a run took {:.2f} ms, and --threshold-time is {} ms",
            slowest_ms, threshold_ms);
  }

 private:
  void write_dot(const fs::path& path, const Options& options) const {
    spare_sources("-v", {path}, {model_path});
    write_file(path, inspect(model_path, options).dot);
    info(format("The optimized network has been written to: {}", path.string()));
  }

  void serialize(const Options& options) const {
    note("--serialize-to-armnn: ulna writes ONNX in place of .armnn");
    fs::path path = temporary_folder("ArmNNSerializeNetwork") / fs::path(model_path).filename();
    convert(model_path, path.replace_extension(".onnx"));
    info(format("The pre-optimized network has been serialized to: {}", path.string()));
    write_dot(path.replace_extension(".dot"), options);
  }

  std::function<void(const Observation&)> layer_watcher() const {
    const fs::path folder = writes_layers ? temporary_folder("ArmNNIntermediateLayerOutputs") : "";
    if (writes_layers) info(format("Intermediate tensors will be written to: {}", folder.string()));
    return [this, folder](const Observation& seen) {
      if (!is_watching_) return;
      const std::string line = describe_layer_output(seen);
      if (prints_layers) std::fputs(line.c_str(), stdout);
      if (writes_layers) write_file(folder / file_name_for(seen), line);
    };
  }

  void choose_tensors(const Model& model) {
    input_order_ = order_of(model.inputs(), input_names, "input");
    require_usage(input_order_.size() == model.inputs().size(), "--input-name has {} names, and the model {} inputs",
                  input_order_.size(), model.inputs().size());
    output_order_ = order_of(model.outputs(), output_names, "output");
    // So Arm NN's parser has them, and scripts count on which file gets which.
    if (output_names.empty() && executor == "parser")
      std::ranges::stable_sort(output_order_, {}, [&](size_t index) { return model.outputs()[index].name; });
    std::vector<TensorInfo> inputs;
    for (const size_t index : input_order_) inputs.push_back(model.inputs()[index]);
    for (const size_t index : output_order_) outputs_.push_back(model.outputs()[index]);
    std::puts(network_info(inputs, outputs_).c_str());
  }

  std::vector<Tensors> read_inputs(const Model& model) const {
    FeedSettings settings;
    settings.quantizes = quantizes;
    Feeder shaped(model, settings);
    const std::vector<std::string> shapes = split_list(input_shapes, ':');
    require_usage(shapes.empty() || shapes.size() == input_order_.size(),
                  "--input-tensor-shape has {} shapes, and the model {} inputs", shapes.size(), input_order_.size());
    for (size_t i = 0; i < shapes.size(); ++i) shaped.set_shape(input_order_[i], shapes[i]);

    const FileSets files("--input-tensor-data", input_files, input_order_.size());
    warn_of_spare_sets("--input-tensor-data", files);
    std::vector<Tensors> sets(std::clamp<size_t>(files.count(), 1, iterations));
    for (size_t set = 0; set < sets.size(); ++set) {
      Feeder feeder = shaped;
      for (size_t i = 0; files.count() > 0 && i < input_order_.size(); ++i)
        feeder.read_input(input_order_[i], files.path(set, i));
      const Feed feed = feeder.finish(Missing::zeros);
      for (const std::string& text : feed.notes) note(text);
      sets[set] = feed.tensors;
    }
    return sets;
  }

  void warn_of_spare_sets(std::string_view flag, const FileSets& files) const {
    if (files.count() > static_cast<size_t>(iterations))
      note(format("{} has {} sets of files, and --iterations uses only {}", flag, files.count(), iterations));
  }

  Tensors chosen(const Tensors& outputs) const {
    Tensors tensors;
    for (const size_t index : output_order_)
      tensors.push_back(dequantizes ? outputs[index].dequantized() : outputs[index]);
    return tensors;
  }

  // Returns the longest time of a run.
  double run(const Model& model, const Options& options, const std::vector<Tensors>& input_sets) const {
    const FileSets written("--write-outputs-to-file", output_files, outputs_.size());
    const FileSets expected("--compare-output", compared_files, outputs_.size());
    warn_of_spare_sets("--write-outputs-to-file", written);
    warn_of_spare_sets("--compare-output", expected);
    std::optional<Model> other;
    if (const std::optional<Options> other_options = compared_options(options))
      other = Model::load(model_path, *other_options);
    // A model's state goes from run to run within a session, so each has a twin to be compared with.
    std::vector<Session> sessions;
    std::vector<Session> twins;
    while (std::ssize(sessions) < std::clamp(concurrent_runs, 1, iterations)) {
      sessions.push_back(model.session());
      if (other) twins.push_back(other->session());
    }

    double slowest_ms = 0;
    in_order(iterations, sessions.size(), [&](size_t iteration, size_t worker) -> Finish {
      const Tensors& inputs = input_sets[iteration % input_sets.size()];
      const Clock::time_point start = Clock::now();
      const Tensors all = sessions[worker](inputs);
      const double ms = seconds_since(start) * 1e3;
      const Tensors others = other ? chosen(twins[worker](inputs)) : Tensors();
      return [&, iteration, ms, outputs = chosen(all), others] {
        for (size_t i = 0; i < outputs.size(); ++i) {
          if (!is_quiet)
            std::puts(format("{}: {}", printable(outputs_[i].name), spell(outputs[i], Place::console)).c_str());
          if (other) print_difference(i, outputs[i], others[i]);
          if (expected.is_last_for(iteration, iterations))
            compare_with_file(i, outputs[i], expected.path(iteration, i));
          if (written.is_last_for(iteration, iterations)) write_output(i, outputs[i], written.path(iteration, i));
        }
        info(format("Inference time: {:.2f} ms", ms));
        flush_results();
        slowest_ms = std::max(slowest_ms, ms);
      };
    });
    return slowest_ms;
  }

  void write_output(size_t index, const Tensor& tensor, const std::string& path) const {
    const std::string& name = outputs_[index].name;
    info(format("Writing output: {} to file: '{}'", name, path));
    if (path.ends_with(".npy")) return write_file(path, to_npy(tensor));
    write_file(path, (executor == "parser" ? printable(name) + ": " : "") + spell(tensor, Place::file));
  }

  void compare_with_file(size_t index, const Tensor& tensor, const std::string& path) const {
    within(path, [&] {
      const MappedFile file(path);
      // Text keeps six digits, so the output is rounded alike: what -w wrote then differs by nothing.
      const Tensor rounded = is_npy(file.bytes()) ? tensor : parse_numbers(spell(tensor, Place::file), tensor.dtype());
      const Tensor stored = parse_array(file.bytes(), tensor.type(), outputs_[index].name);
      print_difference(index, rounded.as(tensor.type()), stored.as(tensor.type()));
    });
  }

  void print_difference(size_t index, const Tensor& tensor, const Tensor& other) const {
    print_line(format("Byte level root mean square error: {:g}", byte_error(tensor, other)));
    info(format("Largest difference in {}: {:g}", outputs_[index].name, largest_difference(tensor, other)));
  }

  // In runs of their own, so that timing the kernels does not slow the others.
  void print_profile(const Model& model, double load_seconds, const std::vector<Tensors>& input_sets) const {
    Session session = model.session();
    Runs runs(shows_only_details ? 0 : iterations);
    for (size_t i = 0; i < runs.size(); ++i) runs[i] = session.profile(input_sets[i % input_sets.size()]);
    cli::print_profile(model, shows_details || shows_only_details, load_seconds, runs);
  }

  std::vector<size_t> input_order_;
  std::vector<size_t> output_order_;
  std::vector<TensorInfo> outputs_;  // In that order.
  bool is_watching_ = true;
};

}  // namespace

Command execute_network_command() {
  return make_command<ExecuteNetwork>("ExecuteNetwork", "Runs a model with ulna, by the flags of Arm NN's command.");
}

}  // namespace ulna::cli
