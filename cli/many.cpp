#include "many.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <condition_variable>
#include <map>
#include <mutex>
#include <thread>

#include "ulna/error.h"

namespace ulna::cli {
namespace {

namespace fs = std::filesystem;

void list_folder(const fs::path& folder, const std::vector<std::string>& left_out, std::vector<std::string>& files) {
  std::error_code error;
  std::vector<fs::directory_entry> entries(fs::directory_iterator(folder, error), {});
  if (error) return files.push_back(folder);
  std::sort(entries.begin(), entries.end());
  for (const fs::directory_entry& entry : entries) {
    if (entry.path().filename().string().starts_with('.')) continue;
    // A link to a folder could lead round in a circle.
    if (!entry.is_directory(error) || entry.is_symlink(error))
      files.push_back(entry.path());
    else if (std::ranges::none_of(left_out,
                                  [&](const std::string& other) { return fs::equivalent(entry, other, error); }))
      list_folder(entry, left_out, files);
  }
}

}  // namespace

std::vector<std::string> list_files(const std::vector<std::string>& paths, const std::vector<std::string>& left_out) {
  std::vector<std::string> files;
  for (const std::string& path : paths) {
    std::error_code error;
    if (fs::is_directory(path, error))
      list_folder(path, left_out, files);
    else
      files.push_back(path);
  }
  return files;
}

std::vector<fs::path> relative_names(const std::vector<std::string>& files) {
  const fs::path here = fs::current_path();
  std::vector<fs::path> names;
  for (const std::string& file : files) names.push_back((here / file).lexically_normal());
  fs::path common = names.at(0).parent_path();
  for (const fs::path& name : names)
    while (*name.parent_path().lexically_relative(common).begin() == "..") common = common.parent_path();
  for (fs::path& name : names) name = name.lexically_relative(common);
  return names;
}

void in_order(size_t count, size_t workers, const std::function<Finish(size_t, size_t)>& work) {
  // While one is slow, the results after it wait in memory.
  const size_t most_ahead = 8 * workers;
  std::mutex mutex;
  std::condition_variable changed;
  std::map<size_t, Finish> waiting;
  size_t started = 0;
  size_t finished = 0;
  std::exception_ptr fault;
  const auto serve = [&](size_t worker) {
    std::unique_lock lock(mutex);
    try {
      while (true) {
        // A plain `wait` would need the libstdc++ of GCC 12, which RHEL 9 lacks.
        while (!fault && started >= finished + most_ahead) changed.wait_for(lock, std::chrono::hours(1));
        if (fault || started == count) return;
        const size_t index = started++;
        lock.unlock();
        Finish finish = work(index, worker);
        lock.lock();
        waiting[index] = std::move(finish);
        for (; !fault && waiting.contains(finished); ++finished) waiting.extract(finished).mapped()();
        changed.notify_all();
      }
    } catch (...) {
      if (!lock) lock.lock();
      if (!fault) fault = std::current_exception();
      changed.notify_all();
    }
  };
  {
    std::vector<std::jthread> threads;
    for (size_t worker = 1; worker < workers; ++worker) threads.emplace_back(serve, worker);
    serve(0);
  }
  if (fault) std::rethrow_exception(fault);
}

Progress::Progress(size_t total) : total_(total) { show(); }

void Progress::advance() {
  ++done_;
  if (!is_shown_ || Clock::now() - shown_at_ > std::chrono::milliseconds(100)) show();
}

void Progress::hide() {
  if (is_shown_) std::fputs("\r\x1b[K", stderr);
  is_shown_ = false;
}

void Progress::show() {
  winsize window = {};
  if (ioctl(STDERR_FILENO, TIOCGWINSZ, &window) != 0) return;  // It is no terminal.
  constexpr size_t kWidth = 30;
  shown_at_ = Clock::now();
  std::string line = format("[{:<{}}] {}/{}", std::string(kWidth * done_ / total_, '#'), kWidth, done_, total_);
  if (done_ > 0) {
    const double rate = static_cast<double>(done_) / std::chrono::duration<double>(shown_at_ - start_).count();
    line += format(", {:.1f} a second, {:.0f} s left", rate, static_cast<double>(total_ - done_) / rate);
  }
  // A line that wraps could not be written over.
  if (window.ws_col > 0) line.resize(std::min<size_t>(line.size(), window.ws_col - 1));
  std::fprintf(stderr, "\r%s\x1b[K", line.c_str());
  is_shown_ = true;
}

}  // namespace ulna::cli
