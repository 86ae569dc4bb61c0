#include "core/output.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <random>
#include <system_error>

#include "ulna/error.h"

namespace ulna {
namespace {

namespace fs = std::filesystem;

void check(bool succeeded) {
  if (!succeeded) fail("can't be written: {}", std::generic_category().message(errno));
}

void check(const std::error_code& error) {
  if (error) fail("can't be written: {}", error.message());
}

}  // namespace

void append_to_file(const fs::path& path, std::span<const std::string_view> pieces) {
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path.c_str(), "abe"), std::fclose);
  check(file != nullptr);
  for (const std::string_view piece : pieces)
    check(piece.empty() || std::fwrite(piece.data(), 1, piece.size(), file.get()) == piece.size());
  check(std::fflush(file.get()) == 0 && (fsync(fileno(file.get())) == 0 || errno == EINVAL));  // A pipe has no disk.
}

void write_whole(const fs::path& path, const std::function<void(const fs::path&)>& write) {
  std::error_code error;
  const fs::path target = fs::weakly_canonical(path, error);  // Through a link, not over it.
  check(error);
  const fs::file_status old = fs::status(target, error);
  require(!fs::exists(old) || fs::is_regular_file(old), "is not a regular file");
  // A rename would replace even a file that is write-protected.
  if (fs::exists(old)) check(faccessat(AT_FDCWD, target.c_str(), W_OK, AT_EACCESS) == 0);

  // Several such files may be open in one folder, even by one thread.
  const fs::path temporary = target.parent_path() / format(".ulna-{}-{}.part", getpid(), std::random_device()());
  try {
    append_to_file(temporary, {});
    if (fs::exists(old)) fs::permissions(temporary, old.permissions() | fs::perms::owner_write, error);
    write(temporary);
    append_to_file(temporary, {});
    fs::rename(temporary, target, error);
    check(error);
  } catch (...) {
    fs::remove(temporary, error);
    throw;
  }
}

void write_whole(const fs::path& path, std::string_view contents) {
  std::error_code error;
  if (fs::is_character_file(path, error) || fs::is_fifo(path, error)) return append_to_file(path, {&contents, 1});
  write_whole(path, [&](const fs::path& temporary) { append_to_file(temporary, {&contents, 1}); });
}

}  // namespace ulna
