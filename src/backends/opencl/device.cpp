#include "backends/opencl/device.h"

#define CL_HPP_ENABLE_EXCEPTIONS
#define CL_HPP_MINIMUM_OPENCL_VERSION 120
#define CL_HPP_TARGET_OPENCL_VERSION 120
#include <CL/opencl.hpp>
#include <cstring>
#include <deque>
#include <mutex>

#include "core/system.h"

namespace ulna::opencl {

struct Buffer {
  cl::Buffer memory;
};

struct Program {
  cl::Kernel kernel;
  size_t largest_group;
  std::mutex mutex = {};  // A kernel's arguments are shared until it is enqueued.
};

struct Device::Driver {
  Driver(cl::Device device, DeviceFacts facts) : device(std::move(device)), facts(std::move(facts)) {}

  cl::Device device;
  DeviceFacts facts;
  cl::Context context;                         // Made once the device is chosen.
  std::map<std::string, ProgramPtr> programs;  // By folder too, so that each cache is filled.
  std::mutex mutex;
  Device handle{this};
};

namespace {

// A driver's threads don't survive a fork, so a child that called it would wait for ever.
bool is_forked_child = false;

template <class Work>
decltype(auto) call_driver(const Work& work) {
  if (is_forked_child) throw Unusable("OpenCL can't be used in a process that was forked after it had started");
  try {
    return work();
  } catch (const cl::BuildError& error) {
    const cl::BuildLogType logs = error.getBuildLog();
    throw Unusable(
        format("the driver failed to build a kernel: {}", logs.empty() ? "" : logs[0].second.substr(0, 2000)));
  } catch (const cl::Error& error) {
    const int code = error.err();
    const bool lacks_memory = code == CL_MEM_OBJECT_ALLOCATION_FAILURE || code == CL_OUT_OF_RESOURCES ||
                              code == CL_OUT_OF_HOST_MEMORY || code == CL_INVALID_BUFFER_SIZE;
    throw Unusable(
        format("{}{} gave error {}", lacks_memory ? "the device has too little memory: " : "", error.what(), code));
  }
}

DeviceFacts facts_of(const cl::Platform& platform, const cl::Device& device) {
  return {device.getInfo<CL_DEVICE_NAME>(),
          platform.getInfo<CL_PLATFORM_NAME>(),
          format("{}, {}", device.getInfo<CL_DRIVER_VERSION>(), device.getInfo<CL_DEVICE_VERSION>()),
          (device.getInfo<CL_DEVICE_TYPE>() & CL_DEVICE_TYPE_GPU) != 0,
          device.getInfo<CL_DEVICE_HOST_UNIFIED_MEMORY>() != 0,
          static_cast<size_t>(std::min<cl_ulong>(device.getInfo<CL_DEVICE_GLOBAL_MEM_SIZE>(), SIZE_MAX)),
          static_cast<size_t>(std::min<cl_ulong>(device.getInfo<CL_DEVICE_MAX_MEM_ALLOC_SIZE>(), SIZE_MAX))};
}

// Never destroyed: some drivers have shut down before static destructors run.
std::deque<Device::Driver>& drivers() {
  static auto* const found = [] {
    call_in_forked_child([] { is_forked_child = true; });
    auto* list = new std::deque<Device::Driver>;
    const auto unless_broken = [](const auto& work) {
      try {
        work();
      } catch (const cl::Error& error) {
        log(Severity::debug, format("opencl: {} gave error {}", error.what(), error.err()));
      }
    };
    std::vector<cl::Platform> platforms;
    unless_broken([&] { cl::Platform::get(&platforms); });
    for (const cl::Platform& platform : platforms) {
      unless_broken([&] {
        std::vector<cl::Device> devices;
        platform.getDevices(CL_DEVICE_TYPE_ALL, &devices);
        for (const cl::Device& device : devices) list->emplace_back(device, facts_of(platform, device));
      });
    }
    return list;
  }();
  return *found;
}

std::string lowered(std::string text) {
  for (char& c : text) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return text;
}

size_t number_of(const std::vector<DeviceFacts>& all, const std::string& wish) {
  if (wish.empty()) return (std::ranges::find_if(all, &DeviceFacts::is_gpu) - all.begin()) % all.size();
  const bool is_number = wish.find_first_not_of("0123456789") == wish.npos;
  std::string known;
  for (size_t i = 0; i < all.size(); ++i) {
    const std::string words =
        format("{} ({}, {})", all[i].name, all[i].platform, all[i].is_gpu ? "GPU" : "not a graphics card");
    if (is_number ? wish == format("{}", i) : lowered(words).find(lowered(wish)) != words.npos) return i;
    known += format("{}{}: {}", known.empty() ? "" : "; ", i, words);
  }
  throw Unusable(format("there is no OpenCL device \"{}\"; the devices are {}", wish, known));
}

std::optional<cl::Program> from_binary(const Device::Driver& driver, const std::string& binary,
                                       const std::string& flags) {
  try {
    cl::Program program(driver.context, {driver.device}, {{binary.begin(), binary.end()}});
    program.build(flags.c_str());
    return program;
  } catch (const cl::Error&) {
    return std::nullopt;
  }
}

}  // namespace

std::vector<DeviceFacts> Device::all() {
  std::vector<DeviceFacts> list;
  for (const Driver& driver : drivers()) list.push_back(driver.facts);
  return list;
}

Device& Device::choose(const std::string& wish) {
  return call_driver([&]() -> Device& {
    if (drivers().empty()) throw Unusable("there is no OpenCL platform with a device");
    Driver& driver = drivers()[number_of(all(), wish)];
    const std::lock_guard lock(driver.mutex);
    if (driver.context() == nullptr) driver.context = cl::Context(driver.device);
    return driver.handle;
  });
}

const DeviceFacts& Device::facts() const { return driver_->facts; }

ProgramPtr Device::build(const std::string& source, const Cache& cache) {
  return call_driver([&] {
    const std::lock_guard lock(driver_->mutex);
    ProgramPtr& built = driver_->programs[cache.folder().string() + source];
    if (built) return built;
    // Quantizing divides, and should round as the reference does.
    const bool divides_exactly =
        (driver_->device.getInfo<CL_DEVICE_SINGLE_FP_CONFIG>() & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT) != 0;
    const std::string flags =
        format("-cl-std=CL1.2 -w{}", divides_exactly ? " -cl-fp32-correctly-rounded-divide-sqrt" : "");
    const std::string key = format("{}{}\n{}", facts().identity(), flags, source);
    const std::optional<std::string> binary = cache.read(key);
    std::optional<cl::Program> program = binary ? from_binary(*driver_, *binary, flags) : std::nullopt;
    log(Severity::debug, program ? "opencl: a kernel comes from the cache" : "opencl: a kernel is compiled");
    if (!program) {
      program.emplace(driver_->context, source).build(flags.c_str());
      // Asking for the binary makes some drivers compile again, so the folder is tried first.
      if (cache.write("writable", "")) {
        const std::vector<unsigned char> bytes = program->getInfo<CL_PROGRAM_BINARIES>().at(0);
        cache.write(key, {bytes.begin(), bytes.end()});
      }
    }
    const cl::Kernel kernel(*program, "run");
    return built =
               std::make_shared<Program>(kernel, kernel.getWorkGroupInfo<CL_KERNEL_WORK_GROUP_SIZE>(driver_->device));
  });
}

BufferPtr Device::upload(std::span<const std::byte> bytes) {
  std::vector<std::byte> padded(bytes.size() + kSpareBytes);
  std::ranges::copy(bytes, padded.begin());
  return call_driver([&] {
    return std::make_shared<Buffer>(
        cl::Buffer(driver_->context, CL_MEM_READ_ONLY | CL_MEM_COPY_HOST_PTR, padded.size(), padded.data()));
  });
}

struct Queue::State {
  struct Slot {
    Buffer buffer;
    size_t size = 0;
    void* mapped = nullptr;
  };

  const Device::Driver& driver;
  bool maps;
  bool is_timed = false;
  cl::CommandQueue queue = {};
  std::vector<Slot> slots = {};
  std::vector<size_t> written = {};
  std::vector<std::pair<size_t, std::span<std::byte>>> reads = {};
  std::vector<cl::Event> events = {};
  bool has_mappings = false;

  void map(Slot& slot, cl_bool waits, cl_map_flags flags) {
    slot.mapped = queue.enqueueMapBuffer(slot.buffer.memory, waits, flags, 0, slot.size + kSpareBytes);
    has_mappings = true;
  }
  void unmap(Slot& slot) {
    if (slot.mapped) queue.enqueueUnmapMemObject(slot.buffer.memory, std::exchange(slot.mapped, nullptr));
  }
  void unmap_all() {
    if (std::exchange(has_mappings, false))
      for (Slot& slot : slots) unmap(slot);
  }
};

Queue::Queue(Device& device, bool maps) : state_(new State{*device.driver_, maps}) {}

Queue::~Queue() {
  if (is_forked_child) {
    static_cast<void>(state_.release());
    return;
  }
  try {
    state_->unmap_all();
    if (state_->queue() != nullptr) state_->queue.finish();
  } catch (const cl::Error& error) {
    log(Severity::debug, format("opencl: {} gave error {}", error.what(), error.err()));
  }
}

void Queue::begin(std::span<const size_t> slot_sizes, bool is_timed) {
  State& state = *state_;
  call_driver([&] {
    if (state.queue() == nullptr || state.is_timed != is_timed)
      state.queue =
          cl::CommandQueue(state.driver.context, state.driver.device, is_timed ? CL_QUEUE_PROFILING_ENABLE : 0);
    state.is_timed = is_timed;
    state.slots.resize(std::max(state.slots.size(), slot_sizes.size()));
    for (size_t i = 0; i < slot_sizes.size(); ++i) {
      State::Slot& slot = state.slots[i];
      if (slot.buffer.memory() != nullptr && slot.size >= slot_sizes[i]) continue;
      state.unmap(slot);
      slot = {};
      const cl_mem_flags flags = CL_MEM_READ_WRITE | (state.maps ? CL_MEM_ALLOC_HOST_PTR : 0);
      slot = {{cl::Buffer(state.driver.context, flags, slot_sizes[i] + kSpareBytes)}, slot_sizes[i]};
    }
  });
}

const Buffer* Queue::slot(size_t index) const { return &state_->slots[index].buffer; }

void Queue::write(size_t slot, std::span<const std::byte> bytes) {
  if (bytes.empty()) return;
  State& state = *state_;
  State::Slot& target = state.slots[slot];
  call_driver([&] {
    if (!state.maps) {
      state.queue.enqueueWriteBuffer(target.buffer.memory, CL_FALSE, 0, bytes.size(), bytes.data());
      return;
    }
    if (target.mapped == nullptr) state.map(target, CL_TRUE, CL_MAP_WRITE_INVALIDATE_REGION);
    std::memcpy(target.mapped, bytes.data(), bytes.size());
    state.written.push_back(slot);
  });
}

void Queue::run(const Command& command) {
  State& state = *state_;
  call_driver([&] {
    state.unmap_all();
    const std::lock_guard lock(command.program->mutex);
    cl::Kernel& kernel = command.program->kernel;
    cl_uint index = 0;
    kernel.setArg(index++, command.buffers[0]->memory);
    for (const int32_t number : command.numbers) kernel.setArg(index++, number);
    for (const Buffer* buffer : command.buffers.subspan(1)) kernel.setArg(index++, buffer->memory);
    const size_t group = std::min(command.group, command.program->largest_group);
    state.queue.enqueueNDRangeKernel(kernel, cl::NullRange, (command.items + group - 1) / group * group, group, nullptr,
                                     state.is_timed ? &state.events.emplace_back() : nullptr);
  });
}

void Queue::read(size_t slot, std::span<std::byte> bytes) {
  if (bytes.empty()) return;
  State& state = *state_;
  call_driver([&] {
    if (!state.maps) {
      state.queue.enqueueReadBuffer(state.slots[slot].buffer.memory, CL_FALSE, 0, bytes.size(), bytes.data());
      return;
    }
    state.map(state.slots[slot], CL_FALSE, CL_MAP_READ);
    state.reads.emplace_back(slot, bytes);
  });
}

std::vector<Interval> Queue::finish() {
  State& state = *state_;
  return call_driver([&] {
    // At the end of a run the inputs are mapped, so that the next need not wait for that.
    if (!state.reads.empty())
      for (const size_t slot : state.written) state.map(state.slots[slot], CL_FALSE, CL_MAP_WRITE_INVALIDATE_REGION);
    state.queue.finish();
    for (const auto& [slot, bytes] : state.reads) std::memcpy(bytes.data(), state.slots[slot].mapped, bytes.size());
    std::vector<Interval> times;
    for (const cl::Event& event : state.events) {
      const cl_ulong start = event.getProfilingInfo<CL_PROFILING_COMMAND_START>();
      times.push_back(
          {static_cast<double>(start - state.events[0].getProfilingInfo<CL_PROFILING_COMMAND_START>()) * 1e-9,
           static_cast<double>(event.getProfilingInfo<CL_PROFILING_COMMAND_END>() - start) * 1e-9});
    }
    state.written.clear();
    state.reads.clear();
    state.events.clear();
    return times;
  });
}

}  // namespace ulna::opencl
