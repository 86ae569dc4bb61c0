#include "parameters.h"

#include <algorithm>
#include <functional>

namespace ulna::delegate {
namespace {

// What a field of the struct holds.
enum Form : uint8_t {
  kWord,       // An int or a float.
  kLong,       // An int64_t.
  kFlag,       // A bool.
  kCode,       // An enum, which a file keeps in a byte.
  kCodeFrom1,  // The same, but the struct counts from 1.
  kInts,       // Room for eight ints, then their count.
  kLongs,      // The same of int64_t.
  kPerAxis,    // Room for eight int64_t, one for each axis of the first input.
  kFloats,     // A count, then a pointer to floats.
};

constexpr int kRoom = 8;

struct Field {
  Form form;
  flatbuffers::voffset_t place;  // Among the fields of the table in schema.fbs.
};

// The struct's fields in order, up to the last that the importer reads.
struct Layout {
  std::vector<fb::Builtin> codes;
  fb::Options kind;
  std::vector<Field> fields;
  fb::MoreOptions more_kind = fb::MoreOptions::NONE;
};

// For a struct whose fields come in the table's order.
std::vector<Field> in_order(std::initializer_list<Form> forms) {
  std::vector<Field> fields;
  for (const Form form : forms) fields.push_back({form, static_cast<flatbuffers::voffset_t>(fields.size())});
  return fields;
}

const std::vector<Layout>& layouts() {
  using enum fb::Builtin;
  using Table = fb::Options;
  static const std::vector<Layout> all = {
      {{CONV_2D}, Table::Conv2DOptions, in_order({kCodeFrom1, kWord, kWord, kCode, kWord, kWord})},
      {{DEPTHWISE_CONV_2D},
       Table::DepthwiseConv2DOptions,
       in_order({kCodeFrom1, kWord, kWord, kWord, kCode, kWord, kWord})},
      // The struct has width, height and depth, and the table depth, width and height.
      {{CONV_3D, CONV_3D_TRANSPOSE},
       Table::Conv3DOptions,
       {{kCodeFrom1, 0}, {kWord, 2}, {kWord, 3}, {kWord, 1}, {kWord, 6}, {kWord, 7}, {kWord, 5}, {kCode, 4}}},
      {{TRANSPOSE_CONV}, Table::TransposeConvOptions, in_order({kCodeFrom1, kWord, kWord, kCode})},
      {{AVERAGE_POOL_2D, MAX_POOL_2D, L2_POOL_2D},
       Table::Pool2DOptions,
       in_order({kCodeFrom1, kWord, kWord, kWord, kWord, kCode})},
      {{FULLY_CONNECTED}, Table::FullyConnectedOptions, in_order({kCode, kCode, kFlag, kFlag})},
      {{BATCH_MATMUL}, Table::BatchMatMulOptions, in_order({kFlag, kFlag, kFlag})},
      {{SVDF}, Table::SVDFOptions, in_order({kWord, kCode})},
      {{RNN}, Table::RNNOptions, in_order({kCode})},
      {{UNIDIRECTIONAL_SEQUENCE_RNN}, Table::SequenceRNNOptions, in_order({kFlag, kCode})},
      {{BIDIRECTIONAL_SEQUENCE_RNN}, Table::BidirectionalSequenceRNNOptions, in_order({kFlag, kCode, kFlag})},
      {{LSTM}, Table::LSTMOptions, in_order({kCode, kWord, kWord, kCode})},
      {{UNIDIRECTIONAL_SEQUENCE_LSTM},
       Table::UnidirectionalSequenceLSTMOptions,
       in_order({kCode, kWord, kWord, kFlag})},
      {{BIDIRECTIONAL_SEQUENCE_LSTM},
       Table::BidirectionalSequenceLSTMOptions,
       in_order({kCode, kWord, kWord, kFlag, kFlag})},
      {{ADD}, Table::AddOptions, in_order({kCode})},
      {{SUB}, Table::SubOptions, in_order({kCode})},
      {{MUL}, Table::MulOptions, in_order({kCode})},
      {{DIV}, Table::DivOptions, in_order({kCode})},
      {{LEAKY_RELU}, Table::LeakyReluOptions, in_order({kWord})},
      {{GELU}, Table::GeluOptions, in_order({kFlag})},
      {{FAKE_QUANT}, Table::FakeQuantOptions, in_order({kWord, kWord, kWord, kFlag})},
      {{BUCKETIZE}, Table::BucketizeOptions, in_order({kFloats})},
      {{SOFTMAX}, Table::SoftmaxOptions, in_order({kWord})},
      {{L2_NORMALIZATION}, Table::L2NormOptions, in_order({kCode})},
      {{LOCAL_RESPONSE_NORMALIZATION},
       Table::LocalResponseNormalizationOptions,
       in_order({kWord, kWord, kWord, kWord})},
      {{MEAN, SUM, REDUCE_MAX, REDUCE_MIN, REDUCE_PROD, REDUCE_ANY, REDUCE_ALL},
       Table::ReducerOptions,
       in_order({kFlag})},
      {{CUMSUM}, Table::CumsumOptions, in_order({kFlag, kFlag})},
      {{RESIZE_BILINEAR}, Table::ResizeBilinearOptions, {{kFlag, 2}, {kFlag, 3}}},
      {{RESIZE_NEAREST_NEIGHBOR}, Table::ResizeNearestNeighborOptions, in_order({kFlag, kFlag})},
      {{RESHAPE}, Table::ReshapeOptions, in_order({kInts})},
      {{SQUEEZE}, Table::SqueezeOptions, in_order({kInts})},
      {{CONCATENATION}, Table::ConcatenationOptions, in_order({kWord, kCode})},
      {{PACK}, Table::PackOptions, in_order({kWord, kWord})},
      {{UNPACK}, Table::UnpackOptions, in_order({kWord, kWord})},
      {{STRIDED_SLICE}, Table::StridedSliceOptions, in_order({kWord, kWord, kWord, kWord, kWord, kFlag})},
      {{MIRROR_PAD}, Table::MirrorPadOptions, in_order({kCodeFrom1})},
      {{SPACE_TO_DEPTH}, Table::SpaceToDepthOptions, in_order({kWord})},
      {{DEPTH_TO_SPACE}, Table::DepthToSpaceOptions, in_order({kWord})},
      {{GATHER}, Table::GatherOptions, in_order({kWord, kWord})},
      {{ONE_HOT}, Table::OneHotOptions, in_order({kWord})},
      {{REVERSE_SEQUENCE}, Table::ReverseSequenceOptions, in_order({kWord, kWord})},
      {{STABLEHLO_PAD}, Table::NONE, in_order({kPerAxis, kPerAxis, kPerAxis}), fb::MoreOptions::StablehloPadOptions},
      {{STABLEHLO_GATHER},
       Table::NONE,
       in_order({kLongs, kLongs, kLongs, kLong, kLongs}),
       fb::MoreOptions::StablehloGatherOptions},
      {{REDUCE_WINDOW}, Table::NONE, in_order({kWord}), fb::MoreOptions::ReduceWindowOptions},
  };
  return all;
}

// Steps through a struct as a C compiler lays it out.
class Cursor {
 public:
  explicit Cursor(const void* start) : start_(static_cast<const std::byte*>(start)) {}

  template <class T>
  const T* take(size_t count = 1) {
    const size_t offset = (end_ + alignof(T) - 1) / alignof(T) * alignof(T);
    end_ = offset + count * sizeof(T);
    return reinterpret_cast<const T*>(start_ + offset);
  }

 private:
  const std::byte* start_;
  size_t end_ = 0;
};

// A table's vectors are written before it, so each field is first read as what adds it.
using Adder = std::function<void(flatbuffers::voffset_t)>;

Adder read_field(flatbuffers::FlatBufferBuilder& builder, Form form, Cursor& cursor, int rank) {
  const auto number = [&](auto value) -> Adder {
    return [&builder, value](flatbuffers::voffset_t slot) { builder.AddElement(slot, value); };
  };
  const auto list = [&](const auto* first, int count) -> Adder {
    const flatbuffers::Offset<void> vector = builder.CreateVector(first, count).Union();
    return [&builder, vector](flatbuffers::voffset_t slot) { builder.AddOffset(slot, vector); };
  };
  const auto counted = [&](const auto* first) { return list(first, std::min(*cursor.take<int>(), kRoom)); };
  switch (form) {
    case kWord:
      return number(*cursor.take<int32_t>());
    case kLong:
      return number(*cursor.take<int64_t>());
    case kFlag:
      return number(*cursor.take<uint8_t>());
    case kCode:
      return number(static_cast<uint8_t>(*cursor.take<int>()));
    case kCodeFrom1:
      return number(static_cast<uint8_t>(std::max(*cursor.take<int>() - 1, 0)));
    case kInts:
      return counted(cursor.take<int32_t>(kRoom));
    case kLongs:
      return counted(cursor.take<int64_t>(kRoom));
    case kPerAxis:
      return list(cursor.take<int64_t>(kRoom), std::min(rank, kRoom));
    case kFloats:
      break;
  }
  const int count = *cursor.take<int>();
  return list(*cursor.take<const float*>(), count);
}

}  // namespace

WrittenOptions write_options(flatbuffers::FlatBufferBuilder& builder, fb::Builtin code, const void* parameters,
                             int rank) {
  const auto layout =
      std::ranges::find_if(layouts(), [&](const Layout& it) { return std::ranges::count(it.codes, code); });
  if (layout == layouts().end() || parameters == nullptr) return {};

  Cursor cursor(parameters);
  std::vector<Adder> adders;
  for (const Field& field : layout->fields) adders.push_back(read_field(builder, field.form, cursor, rank));
  const flatbuffers::uoffset_t start = builder.StartTable();
  for (size_t i = 0; i < adders.size(); ++i) adders[i](flatbuffers::FieldIndexToOffset(layout->fields[i].place));
  const flatbuffers::Offset<void> table = builder.EndTable(start);
  if (layout->kind != fb::Options::NONE) return {layout->kind, table};
  return {.more_kind = layout->more_kind, .more_table = table};
}

}  // namespace ulna::delegate
