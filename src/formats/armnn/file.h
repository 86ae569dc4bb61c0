// A verified .armnn file, and checked access to what it holds.
#pragma once

#include "formats/armnn/schema_generated.h"
#include "formats/common.h"
#include "formats/flatbuffer.h"

namespace ulna::armnn {

// What a number of the file picks from a list. One past its end comes from a later Arm NN.
template <class T, size_t kCount>
T pick(const T (&choices)[kCount], size_t number, std::string_view what) {
  require_support(number < kCount, "{} {}", what, number);
  return choices[number];
}

class File {
 public:
  explicit File(Bytes bytes);

  const fb::Network& network() const { return *network_; }
  const fb::Versions& versions() const { return or_defaults(network_->versions()); }

  // A table within a table of the file. Null if either is absent.
  template <class T>
  const T* field(const void* parent, int number) const {
    const auto* table = &or_defaults(static_cast<const flatbuffers::Table*>(parent));
    const flatbuffers::voffset_t offset = flatbuffers::FieldIndexToOffset(number);
    require(table->VerifyOffset(verifier_, offset) && verifier_.VerifyTable(table->GetPointer<const T*>(offset)),
            "the file is damaged or cut off");
    return table->GetPointer<const T*>(offset);
  }
  // A view, with the declared type.
  Tensor read(const fb::Constant& constant) const;

 private:
  // One for the whole file, so that its count of tables bounds the work.
  mutable flatbuffers::Verifier verifier_;
  const fb::Network* network_ = nullptr;
};

// With the scales as they stand, whether or not they fit the shape. An absent one has no dtype and no rank.
Type declared_type(const fb::TensorInfo* info);
// An int32 has a scale only where it is a bias.
Encoding without_bias_scale(const Encoding& encoding);

}  // namespace ulna::armnn
