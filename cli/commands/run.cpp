// ulna run: one run and what it means, or one for each of many files.
#include <malloc.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "core/system.h"
#include "many.h"
#include "result.h"
#include "runtime/thread_pool.h"
#include "sources.h"

namespace ulna::cli {
namespace {

namespace fs = std::filesystem;

// More files than one run is likely to take.
constexpr int kManyFiles = 16;

// Else each file's buffers go back to the system, and the next file's page faults take a fifth of its time.
void keep_freed_memory() {
#ifdef M_MMAP_THRESHOLD
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 256 << 20);
#endif
}

// Inside `folder`, with the folders that it needs.
std::string place_in(const std::string& folder, const fs::path& name) {
  const fs::path path = folder / name;
  std::error_code error;
  fs::create_directories(path.parent_path(), error);
  require(!error, "{}: can't be made: {}", path.parent_path().string(), error.message());
  return path;
}

fs::path resolved(const fs::path& path) {
  std::error_code error;
  const fs::path found = fs::weakly_canonical(fs::absolute(path, error), error);
  return error ? path : found;
}

fs::path archive_name(fs::path name) { return name += ".npz"; }
fs::path drawing_name(fs::path name) { return names_picture(name) ? name : name += ".jpg"; }

struct Run {
  ModelSettings model_settings;
  FeedSettings feed_settings;
  Question question;
  std::string output_path;
  std::string drawing_path;
  std::string dump_path;
  bool runs_each = false;

  Parameters parameters() {
    return join({
        model_settings.parameters(),
        feed_settings.parameters(),
        {
            {"--each", "", "Run once for each file and print JSON Lines, as for a folder or many files", &runs_each},
            {"--labels", "FILE", "The names of the classes, one a line (default: the model's own)",
             &question.labels_path},
            {"--top", "N", "How many classes or objects to print (default: 5 classes)", &question.top},
            {"--min-score", "S", "Leave out what scores less (default: 0.4 for objects, unless --top is given)",
             &question.min_score},
            {"--draw", "FILE", "Paint the result on the picture: a .jpg, .png or .bmp, or a folder for many files",
             &drawing_path},
            {"-o,--output", "FILE", "Save the outputs: a .npz, a .npy for the only one, or a folder for many files",
             &output_path},
            {"--dump", "FILE", "Write every node's outputs to a .npz file", &dump_path},
        },
    });
  }

  void operator()() {
    require_usage(dump_path.empty() || is_npz(dump_path), "--dump takes a .npz file, not {}", dump_path);
    const std::vector<std::string> files = list_files(feed_settings.files, {output_path, drawing_path});
    runs_each |= files != feed_settings.files;
    require(!files.empty() || feed_settings.files.empty(), "there is no file in {}",
            feed_settings.files.empty() ? "" : feed_settings.files[0]);

    Arrays dumped;
    Options options = model_settings.options();
    if (!dump_path.empty())
      options.debug = [&](const Observation& seen) {
        dumped.emplace_back(
            format("{:04}_{}_{}", dumped.size(), seen.node.op.name(), seen.node.outputs[seen.slot]->name),
            seen.tensor.dequantized().clone());
      };
    // Threads do more with a file each than with a part of each kernel, and they decode too.
    const int threads = resolve_thread_count(options.threads);
    if (std::ssize(files) >= std::max(threads, kManyFiles)) options.threads = 1;
    const Model model = Model::load(model_settings.path, options);
    question.wants_drawing = !drawing_path.empty();
    question.labels = question.labels_path.empty() ? model.labels() : within(question.labels_path, [&] {
      return parse_labels(as_text(MappedFile(question.labels_path).bytes()));
    });

    const Feeder feeder(model, feed_settings);
    const size_t open = feeder.open_count();
    const bool can_fill = open == 1 || (open > 1 && std::ranges::any_of(files, is_npz));
    if (!runs_each && !(can_fill && files.size() > open)) return run_once(model, feeder, dumped);
    require_usage(!files.empty(), "--each needs files");
    require_usage(can_fill,
                  "each file must fill the inputs that -i leaves open, and those are {}: use -i or .npz files", open);
    run_each(model, feeder, files, std::min<size_t>(threads, files.size()));
  }

  void run_once(const Model& model, Feeder feeder, const Arrays& dumped) const {
    require_usage(output_path.empty() || is_npz(output_path) || output_path.ends_with(".npy"),
                  "-o takes a .npz or .npy file, not {}", output_path);
    require_usage(drawing_path.empty() || names_picture(drawing_path), "--draw takes a .jpg, .png or .bmp file, not {}",
                  drawing_path);
    const std::vector<std::string> read = sources();
    spare_sources("-o", {output_path}, read);
    spare_sources("--draw", {drawing_path}, read);
    spare_sources("--dump", {dump_path}, read);
    require_usage(dump_path.empty() || output_path.empty() || resolved(dump_path) != resolved(output_path),
                  "-o and --dump both name {}", dump_path);
    feeder.read_files(feed_settings.files);
    const Feed feed = feeder.finish(Missing::refuse);
    for (const std::string& text : feed.notes) note(text);
    const Result result = interpret(model, feed, model(feed.tensors), question);

    if (!output_path.empty()) save(result, output_path);
    if (!dump_path.empty()) within(dump_path, [&] { write_npz(dump_path, dumped); });
    if (!drawing_path.empty()) draw(result, drawing_path);
    if (!model_settings.json) return print(result);
    Json report = {{"model", model_settings.path}};
    add_to(report, result, output_path.empty() ? Values::all : Values::none);
    print_json(report);
  }

  // All that the call reads, given the files in its folders.
  std::vector<std::string> sources(std::vector<std::string> files = {}) const {
    std::ranges::copy(feed_settings.paths(), std::back_inserter(files));
    files.insert(files.end(), {model_settings.path, question.labels_path});
    return files;
  }

  // Makes the folders for -o and --draw, and returns each file's name in those.
  std::vector<fs::path> prepare_folders(const std::vector<std::string>& files) const {
    require_usage(!is_npz(output_path) && !output_path.ends_with(".npy"), "for many files -o takes a folder, not {}",
                  output_path);
    require_usage(!names_picture(drawing_path), "for many files --draw takes a folder, not {}", drawing_path);
    if (output_path.empty() && drawing_path.empty()) return {};
    std::vector<fs::path> names = relative_names(files);
    const auto spare = [&](std::string_view option, const std::string& folder, fs::path (*rename)(fs::path)) {
      if (folder.empty()) return;
      std::vector<std::string> targets;
      for (const fs::path& name : names) targets.push_back(folder / rename(name));
      spare_sources(option, targets, sources(files));
    };
    spare("-o", output_path, archive_name);
    spare("--draw", drawing_path, drawing_name);
    for (const std::string& folder : {output_path, drawing_path})
      if (!folder.empty()) place_in(folder, "");
    return names;
  }

  void run_each(const Model& model, const Feeder& shared, const std::vector<std::string>& files, size_t workers) const {
    require_usage(dump_path.empty(), "--dump is for one run, not for many files");
    const std::vector<fs::path> names = prepare_folders(files);
    keep_freed_memory();
    std::vector<Session> sessions;
    while (sessions.size() < workers) sessions.push_back(model.session());

    const auto report_on = [&](size_t index, Session& session) {
      Feeder feeder = shared;
      feeder.read_files({files[index]});
      const Feed feed = feeder.finish(Missing::refuse);
      session.reset();
      const Result result = interpret(model, feed, session(feed.tensors), question);
      if (!output_path.empty()) save(result, place_in(output_path, archive_name(names[index])));
      if (!drawing_path.empty()) draw(result, place_in(drawing_path, drawing_name(names[index])));
      Json report = {{"file", files[index]}};
      add_to(report, result,
             !output_path.empty()  ? Values::none
             : model_settings.json ? Values::all
                                   : Values::unexplained);
      return report;
    };

    size_t failures = 0;
    Progress progress(files.size());
    const bool prints_to_terminal = isatty(STDOUT_FILENO) != 0;
    in_order(files.size(), workers, [&](size_t index, size_t worker) -> Finish {
      std::string line;
      std::string fault;
      try {
        line = to_text(report_on(index, sessions[worker]));
      } catch (const std::exception& error) {
        fault = cause_of(error);
        line = to_text({{"file", files[index]}, {"error", fault}});
      }
      return [&, index, line = std::move(line), fault] {
        if (prints_to_terminal || !fault.empty()) progress.hide();
        if (!fault.empty()) {
          ++failures;
          note(fault.find(files[index]) == std::string::npos ? format("{}: {}", files[index], fault) : fault);
        }
        std::puts(line.c_str());
        flush_results();
        progress.advance();
      };
    });
    require(failures == 0, "{} of {} files failed", failures, files.size());
  }
};

}  // namespace

Command run_command() { return make_command<Run>("run", "Run a model, and print, save or draw its outputs"); }

}  // namespace ulna::cli
