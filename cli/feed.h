// From the command line to a model's inputs.
#pragma once

#include "command.h"
#include "media/fit.h"

namespace ulna::cli {

struct FeedSettings : FitSettings {
  std::vector<std::string> files;
  std::vector<std::string> named;
  std::vector<std::string> shapes;
  bool quantizes = false;

  Parameters parameters();
  // The files, and the values of the named inputs, which may be files too.
  std::vector<std::string> paths() const;
};

struct Feed {
  std::vector<Tensor> tensors;     // In the model's order.
  std::vector<std::string> notes;  // What was done to the files, and what was made up.
  bool has_media = false;          // Whether a picture or sound is among them.
  std::string picture_path;        // Of the first picture, which is seen as `view`.
  std::optional<View> view;
};

// What becomes of an input that the call does not give.
enum class Missing : uint8_t { refuse, invent, zeros };

// Gathers the inputs of one run. It starts with the settings' shapes and named inputs, but not their files.
class Feeder {
 public:
  Feeder(const Model& model, const FeedSettings& settings);

  // How many inputs are not given yet.
  size_t open_count() const;
  void set_shape(size_t index, const std::string& dims);
  void read_input(size_t index, const std::string& path);
  // Archives go by name, and the other files to the open inputs in order.
  void read_files(const std::vector<std::string>& paths);
  Feed finish(Missing missing);

 private:
  std::string place(size_t index) const;
  size_t next_open(const std::string& what) const;
  void set(size_t index, const std::string& source, const std::function<Fitted(const Type&)>& make);
  Fitted read_file(const std::string& path, const Type& type);
  Fitted take_numbers(const Type& type, const std::function<Tensor(const Type&)>& read) const;
  void read_archive(const std::string& path);

  FitSettings fit_settings_;
  bool quantizes_;
  std::vector<TensorInfo> inputs_;
  Feed feed_;
};

// From all that the settings give. It prints the notes.
Feed read_feed(const Model& model, const FeedSettings& settings, Missing missing);

inline bool is_npz(const std::string& path) { return path.ends_with(".npz"); }
// A .npy or text file that fills `type`. The text may start with `name`.
Tensor parse_array(Bytes bytes, const Type& type, std::string_view name = {});

}  // namespace ulna::cli
