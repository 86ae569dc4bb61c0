// Checked access to what a FlatBuffer holds.
#pragma once

#include <flatbuffers/flatbuffers.h>

#include <span>

#include "ulna/error.h"

namespace ulna {

using Bytes = std::span<const std::byte>;

inline flatbuffers::Verifier verifier_for(Bytes bytes) {
  // A larger file keeps its weights past the FlatBuffer.
  const size_t size = std::min<size_t>(bytes.size(), FLATBUFFERS_MAX_BUFFER_SIZE - 1);
  return flatbuffers::Verifier(reinterpret_cast<const uint8_t*>(bytes.data()), size);
}

// Any vector or string of a file may be absent, which means empty.
template <class T>
size_t length(const flatbuffers::Vector<T>* vector) {
  return vector != nullptr ? vector->size() : 0;
}

template <class T>
auto at(const flatbuffers::Vector<T>* vector, int64_t index, std::string_view what) {
  require(index >= 0 && static_cast<size_t>(index) < length(vector), "there is no {} {}", what, index);
  return vector->Get(index);
}

template <class To = int64_t, class T>
std::vector<To> all_of(const flatbuffers::Vector<T>* vector) {
  std::vector<To> result;
  for (size_t i = 0; i < length(vector); ++i) result.push_back(vector->Get(i));
  return result;
}

template <class T>
std::vector<const T*> tables(const flatbuffers::Vector<flatbuffers::Offset<T>>* vector) {
  return all_of<const T*>(vector);
}

inline std::string text(const flatbuffers::String* string) { return string != nullptr ? string->str() : ""; }

// An absent table has all its defaults.
template <class T>
const T& or_defaults(const T* table) {
  // A list of no fields, and the table's distance back to it.
  alignas(4) static constexpr uint8_t kEmpty[] = {4, 0, 4, 0, 4, 0, 0, 0};
  return table != nullptr ? *table : *reinterpret_cast<const T*>(kEmpty + 4);
}

}  // namespace ulna
