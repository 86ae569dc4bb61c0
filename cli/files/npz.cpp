// NumPy's .npz format: a zip of .npy files.
#include <minizip/unzip.h>
#include <minizip/zip.h>

#include <algorithm>

#include "core/system.h"
#include "core/text.h"
#include "files/files.h"

namespace ulna::cli {
namespace {

constexpr std::string_view kSuffix = ".npy";
// minizip counts the bytes of one call in an int.
constexpr size_t kPiece = size_t{1} << 30;
constexpr size_t kLongestName = 0xFFFF;

using Archive = std::unique_ptr<void, int (*)(void*)>;

Tensor read_member(unzFile archive, size_t size) {
  // Nothing that large can be allocated, and the size is only the file's word.
  require(size < size_t{1} << 48, "claims {} bytes", size);
  const std::shared_ptr<std::byte> bytes = allocate(size);
  require(unzOpenCurrentFile(archive) == UNZ_OK, "can't be unpacked");
  for (size_t done = 0; done < size;) {
    const int read = unzReadCurrentFile(archive, bytes.get() + done, std::min(size - done, kPiece));
    require(read > 0, "is cut off or damaged");
    done += read;
  }
  require(unzCloseCurrentFile(archive) == UNZ_OK, "is damaged: its checksum is wrong");
  return parse_npy({bytes.get(), size});
}

bool write_member(zipFile archive, const std::string& name, std::string_view contents) {
  constexpr int kNameIsUtf8 = 1 << 11;
  const zip_fileinfo info = {};
  const bool is_huge = contents.size() >= UINT32_MAX;
  if (zipOpenNewFileInZip4_64(archive, name.c_str(), &info, nullptr, 0, nullptr, 0, nullptr, 0, 0, 0, 0, 0, 0, nullptr,
                              0, 0, kNameIsUtf8, static_cast<int>(is_huge)) != ZIP_OK)
    return false;
  for (size_t done = 0; done < contents.size(); done += kPiece)
    if (zipWriteInFileInZip(archive, &contents[done], std::min(contents.size() - done, kPiece)) != ZIP_OK) return false;
  return zipCloseFileInZip(archive) == ZIP_OK;
}

// The name itself, so that NumPy finds the array by it. What a zip can't hold, and what would lead out of the folder
// when it is unpacked, is written as %XX.
std::string member_name(std::string_view name) {
  const bool may_escape = name.starts_with('/') || name.find("..") != std::string_view::npos;
  std::string result;
  while (!name.empty()) {
    const size_t size = character_size(name);
    const auto first = static_cast<uint8_t>(name[0]);
    const bool is_plain = size > 0 && first >= ' ' && first != '\\' && !(may_escape && first == '/');
    result += is_plain ? std::string(name.substr(0, size)) : format("%{:02X}", first);
    name.remove_prefix(is_plain ? size : 1);
  }
  result += kSuffix;
  require(result.size() <= kLongestName, "a name of {} bytes is too long for a zip", result.size());
  return result;
}

}  // namespace

Arrays read_npz(const std::filesystem::path& path) {
  const Archive archive(unzOpen64(path.c_str()), unzClose);
  require(archive != nullptr, "is not a whole .npz file");
  Arrays arrays;
  std::vector<char> buffer(kLongestName + 1);
  for (int status = unzGoToFirstFile(archive.get()); status != UNZ_END_OF_LIST_OF_FILE;
       status = unzGoToNextFile(archive.get())) {
    unz_file_info64 info = {};
    if (status == UNZ_OK)
      status = unzGetCurrentFileInfo64(archive.get(), &info, buffer.data(), buffer.size(), nullptr, 0, nullptr, 0);
    require(status == UNZ_OK, "is a damaged .npz file");
    const std::string name(buffer.data(), info.size_filename);
    require(name.ends_with(kSuffix), "holds {}, which is not an array", name);
    arrays.emplace_back(name.substr(0, name.size() - kSuffix.size()),
                        within(name, [&] { return read_member(archive.get(), info.uncompressed_size); }));
  }
  return arrays;
}

void write_npz(const std::filesystem::path& path, const Arrays& arrays) {
  write_whole(path, [&](const std::filesystem::path& temporary) {
    Archive archive(zipOpen64(temporary.c_str(), APPEND_STATUS_CREATE),
                    [](zipFile zip) { return zipClose(zip, nullptr); });
    const bool is_written = archive != nullptr && std::ranges::all_of(arrays, [&](const auto& array) {
                              return write_member(archive.get(), member_name(array.first), to_npy(array.second));
                            });
    if (!is_written || zipClose(archive.release(), nullptr) != ZIP_OK)
      fail("can't be written: {}", std::generic_category().message(errno));
  });
}

}  // namespace ulna::cli
