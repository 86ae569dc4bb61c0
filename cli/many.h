// Working through many files.
#pragma once

#include <chrono>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

namespace ulna::cli {

// The paths in their order, with each folder replaced by all files below it, sorted. Hidden ones and the folders in
// `left_out` are passed over. A folder that can't be read stays, so that its turn reports it.
std::vector<std::string> list_files(const std::vector<std::string>& paths, const std::vector<std::string>& left_out);
// Each file's path from the deepest folder that holds them all.
std::vector<std::filesystem::path> relative_names(const std::vector<std::string>& files);

using Finish = std::function<void()>;
// Calls work(index, worker) for each index below `count`, on so many threads. What those return is called in the order
// of the indices, one at a time. An exception stops it all.
void in_order(size_t count, size_t workers, const std::function<Finish(size_t, size_t)>& work);

// A bar on stderr, if that is a terminal.
class Progress {
 public:
  explicit Progress(size_t total);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { hide(); }

  void advance();
  // Before something else is printed. The next `advance` shows it again.
  void hide();

 private:
  using Clock = std::chrono::steady_clock;

  void show();

  size_t total_;
  size_t done_ = 0;
  bool is_shown_ = false;
  Clock::time_point start_ = Clock::now();
  Clock::time_point shown_at_;
};

}  // namespace ulna::cli
