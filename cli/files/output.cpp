#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <system_error>

#include "files/files.h"

namespace ulna::cli {
namespace {

namespace fs = std::filesystem;

void check(bool succeeded) {
  if (!succeeded) fail("can't be written: {}", std::generic_category().message(errno));
}

void check(const std::error_code& error) {
  if (error) fail("can't be written: {}", error.message());
}

// Returns once the file is on the disk, with whatever it held before. A pipe or device has no disk.
void append(const fs::path& path, std::string_view contents) {
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path.c_str(), "ab"), std::fclose);
  check(file != nullptr);
  check(std::fwrite(contents.data(), 1, contents.size(), file.get()) == contents.size());
  check(std::fflush(file.get()) == 0 && (fsync(fileno(file.get())) == 0 || errno == EINVAL));
}

}  // namespace

void write_whole(const fs::path& path, const std::function<void(const fs::path&)>& write) {
  std::error_code error;
  const fs::path target = fs::weakly_canonical(path, error);  // Through a link, not over it.
  check(error);
  const fs::file_status old = fs::status(target, error);
  require(!fs::exists(old) || fs::is_regular_file(old), "is not a regular file");
  const fs::path temporary = target.parent_path() / format(".ulna-{}.part", gettid());
  fs::remove(temporary, error);
  try {
    append(temporary, "");
    if (fs::exists(old)) fs::permissions(temporary, old.permissions() | fs::perms::owner_write, error);
    write(temporary);
    append(temporary, "");
    fs::rename(temporary, target, error);
    check(error);
  } catch (...) {
    fs::remove(temporary, error);
    throw;
  }
}

void write_whole(const fs::path& path, std::string_view contents) {
  std::error_code error;
  if (fs::is_character_file(path, error) || fs::is_fifo(path, error)) return append(path, contents);
  write_whole(path, [&](const fs::path& temporary) { append(temporary, contents); });
}

}  // namespace ulna::cli
