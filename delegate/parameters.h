// From the C struct in which an interpreter keeps an operator's options, back to the table that a file has.
#pragma once

#include "formats/tflite/schema_generated.h"

namespace ulna::delegate {

namespace fb = tflite::fb;

// The operator's two unions of options. At most one is set.
struct WrittenOptions {
  fb::Options kind = fb::Options::NONE;
  flatbuffers::Offset<void> table = {};
  fb::MoreOptions more_kind = fb::MoreOptions::NONE;
  flatbuffers::Offset<void> more_table = {};
};

// `rank` is that of the first input.
WrittenOptions write_options(flatbuffers::FlatBufferBuilder& builder, fb::Builtin code, const void* parameters,
                             int rank);

}  // namespace ulna::delegate
