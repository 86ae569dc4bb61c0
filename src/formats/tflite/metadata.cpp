// What a file says about itself, and the labels in the zip archive at its end. The model runs without either, so
// damage here is only a warning.
#include "core/text.h"
#include "formats/tflite/file.h"
#include "formats/tflite/metadata_generated.h"

#ifdef ULNA_HAS_MINIZIP
#include <minizip/unzip.h>
#endif

namespace ulna::tflite {
namespace {

// The text of the archive's member; empty if it can't be read, and nothing if there is no archive.
std::optional<std::string> packed_file([[maybe_unused]] Bytes archive, [[maybe_unused]] const std::string& name) {
#ifdef ULNA_HAS_MINIZIP
  constexpr size_t kLongestLabels = 64 << 20;
  zlib_filefunc64_def stdio;
  fill_fopen64_filefunc(&stdio);
  stdio.zopen64_file = [](void*, const void* path, int) -> void* {
    const Bytes bytes = *static_cast<const Bytes*>(path);
    return fmemopen(const_cast<std::byte*>(bytes.data()), bytes.size(), "r");
  };
  const std::unique_ptr<void, decltype(&unzClose)> zip(unzOpen2_64(&archive, &stdio), unzClose);
  if (zip == nullptr) return std::nullopt;
  unz_file_info64 info;
  if (unzLocateFile(zip.get(), name.c_str(), 1) != UNZ_OK ||
      unzGetCurrentFileInfo64(zip.get(), &info, nullptr, 0, nullptr, 0, nullptr, 0) != UNZ_OK ||
      info.uncompressed_size > kLongestLabels || unzOpenCurrentFile(zip.get()) != UNZ_OK)
    return "";
  std::string content(info.uncompressed_size, '\0');
  const bool is_whole = unzReadCurrentFile(zip.get(), content.data(), content.size()) == std::ssize(content);
  return unzCloseCurrentFile(zip.get()) == UNZ_OK && is_whole ? content : "";
#else
  return std::nullopt;
#endif
}

std::vector<std::string> lines(std::string_view content) {
  std::vector<std::string> result;
  while (!content.empty()) {
    std::string_view line = content.substr(0, content.find('\n'));
    content.remove_prefix(std::min(line.size() + 1, content.size()));
    if (line.ends_with('\r')) line.remove_suffix(1);
    result.emplace_back(line);
  }
  while (!result.empty() && result.back().empty()) result.pop_back();
  return result;
}

std::vector<std::string> labels(const File& file, const about::Subgraph& subgraph) {
  for (const about::Tensor* output : tables(subgraph.outputs())) {
    for (const about::PackedFile* packed : tables(output->files())) {
      if (packed->kind() != about::FileKind::AXIS_LABELS && packed->kind() != about::FileKind::VALUE_LABELS) continue;
      const std::string name = text(packed->name());
      const std::optional<std::string> content = packed_file(file.bytes(), name);
      // Any tool that rewrites the model drops the archive, so its absence is no sign of damage.
      if (!content)
        log(Severity::info, format("the labels \"{}\" are not packed into the file", name));
      else if (content->empty())
        log(Severity::warning, format("the labels \"{}\" can't be read", name));
      return lines(without_mark(content.value_or("")));
    }
  }
  return {};
}

std::string with_commas(const flatbuffers::Vector<float>* numbers) {
  std::string result;
  for (const float number : all_of<float>(numbers)) result += format("{}{:.7g}", result.empty() ? "" : ",", number);
  return result;
}

void read_description(const File& file, Bytes bytes, Imported& imported) {
  flatbuffers::Verifier verifier = verifier_for(bytes);
  if (!about::VerifyModelBuffer(verifier)) return log(Severity::warning, "the model's metadata is damaged");
  const about::Model& model = *about::GetModel(bytes.data());
  auto& metadata = imported.metadata;
  metadata["name"] = text(model.name());
  metadata["version"] = text(model.version());
  metadata["author"] = text(model.author());
  metadata["license"] = text(model.license());
  if (length(model.description()) > 0) metadata["description"] = text(model.description());
  if (length(model.subgraphs()) == 0) return;

  const about::Subgraph& subgraph = *model.subgraphs()->Get(0);
  imported.labels = labels(file, subgraph);
  if (length(subgraph.inputs()) == 0) return;
  const about::Tensor& input = *subgraph.inputs()->Get(0);
  if (const about::Sound* sound = input.content() != nullptr ? input.content()->kind_as_Sound() : nullptr)
    if (sound->rate() > 0) metadata["sample_rate"] = format("{}", sound->rate());
  for (const about::Step* step : tables(input.steps())) {
    if (const about::Normalization* normalization = step->processing_as_Normalization()) {
      metadata["mean"] = with_commas(normalization->mean());
      metadata["std"] = with_commas(normalization->deviation());
      return;
    }
  }
}

// Empty if there is none.
Bytes entry(const File& file, std::string_view name) {
  for (const fb::Metadata* metadata : tables(file.model().metadata()))
    if (metadata->name() != nullptr && metadata->name()->string_view() == name) return file.buffer(metadata->buffer());
  return {};
}

}  // namespace

void read_metadata(const File& file, Imported& imported) {
  imported.metadata["description"] = text(file.model().description());
  imported.metadata["signatures"] = file.signature_names();
  const Bytes version = entry(file, "min_runtime_version");
  const auto* digits = reinterpret_cast<const char*>(version.data());
  imported.metadata["min_runtime_version"].assign(digits, std::find(digits, digits + version.size(), '\0'));
  if (const Bytes bytes = entry(file, "TFLITE_METADATA"); !bytes.empty()) read_description(file, bytes, imported);
  std::erase_if(imported.metadata, [](const auto& pair) { return pair.second.empty(); });
}

}  // namespace ulna::tflite
