// Loading and running a model.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "ulna/backend/backend.h"
#include "ulna/reports.h"
#include "ulna/tensor.h"

namespace ulna {

class Graph;
class Session;

using NamedTensors = std::map<std::string, Tensor>;

struct Options {
  // 0 takes ULNA_THREADS, or else the cores that the process may use.
  int threads = 0;
  // In order of preference.
  std::vector<std::string> backends = {"cpu"};
  Precision precision = Precision::f32;
  bool optimize = true;
  // Output name to input name: each run's output is the next run's input, which starts as zeros.
  std::map<std::string, std::string> state = {};
  // Inputs that are fixed at load.
  NamedTensors constants = {};
  // Which of a TFLite file's signatures to load. Empty for the first.
  std::string signature = {};
  // Node name to the backend that is asked first for it.
  std::map<std::string, std::string> hints = {};
  // Backend name to its own options.
  std::map<std::string, std::map<std::string, std::string>> backend_options = {};
  // Sees every node's outputs. Backends then don't fuse nodes.
  std::function<void(const Observation&)> debug = nullptr;
  // The most nodes that a file may have. Those of an ONNX function count once for each call.
  int64_t max_nodes = 500'000;
  // The most bytes of tensors that the load may hold, and each session too. 0 takes three quarters of the machine's or
  // the cgroup's memory, and keeps the reading of a file in proportion to its size.
  int64_t max_memory = 0;
};

// A run asks this on its own thread: at its start, in each round of a loop, and every so often between kernels. If the
// answer is true, the run throws Cancelled, and leaves the state as it was.
using ShouldCancel = std::function<bool()>;

class Cancelled : public Error {
 public:
  using Error::Error;
};

// An input or output. A dimension that is not fixed fails is_known().
struct TensorInfo {
  std::string name;
  Type type;
};

// Immutable. Any number of threads may call it, and copies share everything.
class Model {
 public:
  static Model load(const std::filesystem::path& path, const Options& options = {});
  // The bytes are needed only during the call.
  static Model load(std::span<const std::byte> bytes, const Options& options = {});

  // In the file's order.
  const std::vector<TensorInfo>& inputs() const;
  const std::vector<TensorInfo>& outputs() const;
  const std::map<std::string, std::string>& metadata() const;
  const std::vector<std::string>& labels() const;
  int threads() const;

  // In the order of running.
  const std::vector<Placement>& placement() const;
  // For each backend that was asked for.
  const std::map<std::string, Precision>& granted_precision() const;
  // How often each rewrite fired.
  const std::map<std::string, int>& rewrites() const;

  // A quantized tensor is passed as its stored integers. The outputs belong to the caller.
  NamedTensors run(const NamedTensors& inputs, const ShouldCancel& should_cancel = nullptr) const;
  // The same, in the order of inputs() and outputs().
  std::vector<Tensor> operator()(std::span<const Tensor> inputs, const ShouldCancel& should_cancel = nullptr) const;
  // Puts the state that `run` carries back to its start.
  void reset() const;

  Session session() const;

  struct Loaded;
  explicit Model(std::shared_ptr<Loaded> loaded) : loaded_(std::move(loaded)) {}

 private:
  std::shared_ptr<Loaded> loaded_;
};

// The memory and state of one stream of runs. One thread may use it at a time.
class Session {
 public:
  Session(Session&& other) noexcept;
  Session& operator=(Session&& other) noexcept;
  ~Session();

  NamedTensors run(const NamedTensors& inputs, const ShouldCancel& should_cancel = nullptr);
  std::vector<Tensor> operator()(std::span<const Tensor> inputs, const ShouldCancel& should_cancel = nullptr);
  // Writes into the caller's buffers, which must have the results' dtypes and shapes, and not overlap the inputs.
  void run_into(std::span<const Tensor> inputs, std::span<const Tensor> outputs,
                const ShouldCancel& should_cancel = nullptr);
  // For real time: from now on, run_into on aligned inputs of these shapes makes no allocation, lock or system call,
  // until a run has other shapes. It keeps the state. If the model can't comply, the Error names the node.
  void prepare(std::span<const Shape> input_shapes);
  // Runs once, and times each kernel.
  std::vector<Timing> profile(std::span<const Tensor> inputs);
  void reset();
  // Another stream, which starts in this one's state.
  Session clone() const;

  // Use Model::session.
  explicit Session(std::shared_ptr<const Model::Loaded> loaded);

 private:
  struct Stream;

  std::shared_ptr<const Model::Loaded> loaded_;
  std::unique_ptr<Stream> stream_;
};

}  // namespace ulna
