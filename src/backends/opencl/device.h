// All that ulna asks of OpenCL. A driver's failure is thrown as Unusable.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "backends/opencl/cache.h"
#include "ulna/backend/plugin.h"

namespace ulna::opencl {

struct Buffer;
struct Program;
using BufferPtr = std::shared_ptr<Buffer>;
using ProgramPtr = std::shared_ptr<Program>;

// Every buffer has so many readable bytes past its size.
inline constexpr size_t kSpareBytes = 64;

struct DeviceFacts {
  std::string name, platform, driver;
  bool is_gpu = false;
  bool shares_memory = false;
  size_t memory = 0;
  size_t largest_buffer = 0;

  std::string identity() const { return format("{}\n{}\n{}\n", platform, name, driver); }
};

// There is one of each for the process, and any thread may use it.
class Device {
 public:
  // By its number in `all`, or by a part of its name or its platform's. An empty wish prefers a GPU.
  static Device& choose(const std::string& wish);
  static std::vector<DeviceFacts> all();

  const DeviceFacts& facts() const;
  // The source has one kernel, `run`. It is compiled once for each cache, unless the cache has it already.
  ProgramPtr build(const std::string& source, const Cache& cache);
  BufferPtr upload(std::span<const std::byte> bytes);

  struct Driver;
  explicit Device(Driver* driver) : driver_(driver) {}

 private:
  friend class Queue;
  Driver* driver_;
};

struct Command {
  Program* program;
  // The kernel's arguments are the first buffer, the numbers, and then the other buffers.
  std::span<const Buffer* const> buffers;
  std::span<const int32_t> numbers;
  size_t items, group;
};

struct Interval {
  double start_seconds, seconds;
};

// Commands in order, and the memory that they work in, as numbered slots. One thread may use it at a time.
class Queue {
 public:
  // With `maps`, the host reads and writes the device's memory in place.
  Queue(Device& device, bool maps);
  ~Queue();

  // Starts a run. Slots only grow.
  void begin(std::span<const size_t> slot_sizes, bool is_timed);
  const Buffer* slot(size_t index) const;
  // All writes come first, and all reads last. The host's bytes are in use until `finish`.
  void write(size_t slot, std::span<const std::byte> bytes);
  void run(const Command& command);
  void read(size_t slot, std::span<std::byte> bytes);
  // The only wait, but for the first run's mapping. In a timed run, it gives each command's time on the device.
  std::vector<Interval> finish();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace ulna::opencl
