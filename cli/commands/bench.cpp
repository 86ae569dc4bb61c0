// ulna bench: time and memory, for the whole model and for each kernel.
#include <ctime>
#include <fstream>
#include <nlohmann/json.hpp>

#include "feed.h"
#include "machine_limits.h"
#include "report.h"
#include "sources.h"
#include "stopwatch.h"

namespace ulna::cli {
namespace {

constexpr size_t kFewestRuns = 5;
constexpr size_t kMostProfiles = 25;

double cpu_seconds() { return static_cast<double>(std::clock()) / CLOCKS_PER_SEC; }

// getrusage would count the memory of the process that started this one.
int64_t peak_memory() {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != "VmHWM:") continue;
  int64_t kilobytes = 0;
  status >> kilobytes;
  return kilobytes * 1024;
}

// By nearest rank.
double percentile(std::vector<double> numbers, size_t percent) {
  const auto rank = numbers.begin() + ceil_div(static_cast<int64_t>(numbers.size() * percent), 100) - 1;
  std::ranges::nth_element(numbers, rank);
  return *rank;
}

// One run's kernels, each with its median time over the runs that took the same way through the model.
std::vector<Timing> typical_profile(const std::vector<std::vector<Timing>>& profiles) {
  std::vector<Timing> typical = profiles.back();
  for (size_t i = 0; i < typical.size(); ++i) {
    std::vector<double> times;
    for (const std::vector<Timing>& profile : profiles)
      if (i < profile.size() && profile[i].nodes == typical[i].nodes) times.push_back(profile[i].seconds);
    typical[i].seconds = percentile(times, 50);
  }
  return typical;
}

// "Conv+Add"
std::string operators_of(const Timing& timing) {
  std::string text;
  for (const Node* node : timing.nodes) text += format("{}{}", text.empty() ? "" : "+", node->op.name());
  return text;
}

Json describe_step(const Timing& timing) {
  Json nodes = Json::array();
  for (const Node* node : timing.nodes) nodes.push_back({{"name", name_of(*node)}, {"operator", node->op.name()}});
  return {{"backend", timing.backend},  {"kernel", timing.kernel},     {"nodes", nodes},
          {"ms", timing.seconds * 1e3}, {"products", timing.products}, {"bytes", timing.bytes}};
}

// A step, or all the steps of one kernel.
struct Rated {
  Timing timing;
  Limit limit;

  double share() const { return timing.seconds > 0 ? limit.seconds / timing.seconds : 0; }

  void operator+=(const Rated& other) {
    timing.seconds += other.timing.seconds;
    timing.products += other.timing.products;
    timing.bytes += other.timing.bytes;
    limit.seconds += other.limit.seconds;
    if (limit.name != other.limit.name) limit.name = "mixed";
  }
};

Json describe_rated(const Rated& step) {
  Json json = describe_step(step.timing);
  json["limit"] = nullptr;
  if (!step.limit.name.empty())
    json["limit"] = {{"name", step.limit.name}, {"rate", step.limit.rate}, {"share", step.share()}};
  return json;
}

// The format of Perfetto and chrome://tracing, which counts microseconds.
Json to_trace(const std::vector<Timing>& profile) {
  Json events = Json::array();
  for (const Timing& timing : profile)
    events.push_back({{"name", timing.kernel},
                      {"cat", timing.backend},
                      {"ph", "X"},
                      {"pid", 1},
                      {"tid", 1},
                      {"ts", timing.start_seconds * 1e6},
                      {"dur", timing.seconds * 1e6},
                      {"args", describe_step(timing)}});
  return {{"traceEvents", events}};
}

void print_profile(const std::vector<Rated>& profile) {
  double total = 0;
  for (const Rated& step : profile) total += step.timing.seconds;
  const auto row = [&](const Rated& step) -> std::vector<std::string> {
    const Timing& timing = step.timing;
    const auto rate = [&](int64_t amount) {
      return amount > 0 && timing.seconds > 0 ? format("{:.1f}", static_cast<double>(amount) / timing.seconds / 1e9)
                                              : "";
    };
    return {format("{:.4f}", timing.seconds * 1e3),
            format("{:.1f}", total > 0 ? timing.seconds / total * 100 : 0),
            rate(2 * timing.products),
            rate(timing.bytes),
            step.limit.name.empty() ? "" : format("{:.0f}", step.share() * 100),
            step.limit.name,
            timing.backend,
            timing.kernel};
  };

  Table kernels = {{"ms", "%", "Gop/s", "GB/s", "% of", "limit", "backend", "kernel"}};
  Table steps = kernels;
  steps[0].insert(steps[0].end(), {"operators", "output", "node"});
  std::vector<Rated> sums;
  for (const Rated& step : profile) {
    const Timing& timing = step.timing;
    steps.push_back(row(step));
    if (!timing.nodes.empty())
      steps.back().insert(steps.back().end(), {operators_of(timing), to_string(timing.nodes.back()->output()->shape()),
                                               name_of(*timing.nodes.front())});
    const auto sum = std::ranges::find_if(sums, [&](const Rated& other) {
      return other.timing.backend == timing.backend && other.timing.kernel == timing.kernel;
    });
    if (sum == sums.end())
      sums.push_back(step);
    else
      *sum += step;
  }
  std::ranges::sort(sums, std::greater(), [](const Rated& sum) { return sum.timing.seconds; });
  for (const Rated& sum : sums) kernels.push_back(row(sum));
  print_line("steps");
  print_table(steps, ">>>>><<<<<<");
  print_line("kernels");
  print_table(kernels, ">>>>><<<");
  print_line("whole model");
}

void print_summary(const Json& report) {
  const auto milliseconds = [&](const char* key) { return format("{:.4f}", report[key].get<double>()); };
  print_table({{"load", milliseconds("load_ms"), "ms"},
               {"first run", milliseconds("first_run_ms"), "ms"},
               {"median", milliseconds("median_ms"), "ms"},
               {"p99", milliseconds("p99_ms"), "ms"},
               {"CPU time", milliseconds("cpu_ms"), "ms a run"},
               {"peak memory", format("{:.1f}", report["peak_memory_bytes"].get<double>() / 1e6), "MB"},
               {"runs", report["runs"].dump()},
               {"threads", report["threads"].dump()}},
              "<><");
}

struct Bench {
  ModelSettings model_settings;
  FeedSettings feed_settings;
  double seconds = 1;
  int runs = 0;
  bool shows_profile = false;
  bool tunes = false;
  std::string trace_path;

  Parameters parameters() {
    return join({model_settings.parameters(),
                 feed_settings.parameters(),
                 {
                     {"--seconds", "S", "How long to keep running (default: 1)", &seconds},
                     {"--runs", "N", "Run exactly so often instead", &runs},
                     {"--profile", "", "Time each kernel too", &shows_profile},
                     {"--tune", "", "First find the fastest tiles for opencl, and store them", &tunes},
                     {"--trace", "FILE", "Write one run's kernels as a Chrome trace", &trace_path},
                 }});
  }

  bool wants_more(size_t done, double start) const {
    return runs > 0 ? done < static_cast<size_t>(runs) : done < kFewestRuns || now() - start < seconds;
  }

  // The backend tunes during its first run, and later loads find the tiles in its cache.
  void tune(Options options) const {
    options.backend_options["opencl"]["tune"] = "on";
    const Model model = Model::load(model_settings.path, options);
    require(std::ranges::count(model.placement(), "opencl", &Placement::backend) > 0,
            "--tune is for the backend opencl, and no node runs on that");
    model(read_feed(model, feed_settings, Missing::invent).tensors);
  }

  void operator()() const {
    const Options options = model_settings.options();
    spare_sources("--trace", {trace_path}, {model_settings.path});
    spare_sources("--trace", {trace_path}, feed_settings.paths());
    if (tunes) tune(options);
    const double load_start = now();
    const Model model = Model::load(model_settings.path, options);
    Session session = model.session();
    const double load = now() - load_start;
    const Feed feed = read_feed(model, feed_settings, Missing::invent);
    const auto run = [&] { session(feed.tensors); };
    const double first_run = seconds_of(run);

    std::vector<double> times;
    const double cpu_start = cpu_seconds();
    for (const double start = now(); wants_more(times.size(), start);) times.push_back(seconds_of(run));
    const double cpu = (cpu_seconds() - cpu_start) / static_cast<double>(times.size());
    const int64_t memory = peak_memory();
    Json report = {{"model", model_settings.path},
                   {"notes", feed.notes},
                   {"threads", model.threads()},
                   {"runs", times.size()},
                   {"load_ms", load * 1e3},
                   {"first_run_ms", first_run * 1e3},
                   {"median_ms", percentile(times, 50) * 1e3},
                   {"p99_ms", percentile(times, 99) * 1e3},
                   {"cpu_ms", cpu * 1e3},
                   {"peak_memory_bytes", memory}};

    if (shows_profile || !trace_path.empty()) profile(session, feed, {model.threads(), options.precision}, report);
    if (model_settings.json)
      print_json(report);
    else
      print_summary(report);
  }

  void profile(Session& session, const Feed& feed, Limits limits, Json& report) const {
    std::vector<std::vector<Timing>> profiles;
    for (const double start = now(); profiles.size() < kMostProfiles && wants_more(profiles.size(), start);)
      profiles.push_back(session.profile(feed.tensors));
    if (!trace_path.empty()) within(trace_path, [&] { write_whole(trace_path, to_text(to_trace(profiles.back()))); });
    if (!shows_profile) return;
    report["profile"] = Json::array();
    std::vector<Rated> steps;
    for (const Timing& timing : typical_profile(profiles)) {
      steps.push_back({timing, limits.of(timing)});
      report["profile"].push_back(describe_rated(steps.back()));
    }
    if (!model_settings.json) print_profile(steps);
  }
};

}  // namespace

Command bench_command() { return make_command<Bench>("bench", "Time a model, and each of its kernels"); }

}  // namespace ulna::cli
