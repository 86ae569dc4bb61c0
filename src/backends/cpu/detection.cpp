// Suppression of overlapping boxes. They come off a heap, so only those that are needed are sorted and decoded.
#include "backends/cpu/codec.h"
#include "backends/cpu/kernels.h"
#include "backends/cpu/work.h"
#include "ops/boxes.h"

namespace ulna::cpu {
namespace {

struct Candidate {
  float score;
  int64_t box;

  // Of equal scores, the first is the better.
  bool operator<(const Candidate& other) const {
    return score < other.score || (score == other.score && box > other.box);
  }
};

// The last step of an SSD detector, where a box competes by its best score.
struct Detector {
  // The scores of the classes, without the background's.
  const float* scores_of(const Call& call, int64_t box, float* buffer) const {
    const int64_t first = (box + 1) * call.in[1].shape()[2] - op.classes;
    if (scores.is_plain()) return call.input<float>(1) + first;
    scores.decode(call.in[1].bytes(), first, op.classes, buffer);
    return buffer;
  }

  ops::Box box_of(const Call& call, int64_t box) const {
    float code[4], anchor[4];
    codes.decode(call.in[0].bytes(), box * call.in[0].shape()[2], 4, code);
    anchors.decode(call.in[2].bytes(), box * 4, 4, anchor);
    return ops::decode_box(op, code, anchor);
  }

  void run(const Call& call, Candidate* heap, float* buffer) const {
    Candidate* end = heap;
    for (int64_t box = 0, boxes = call.in[2].shape()[0]; box < boxes; ++box) {
      const float* row = scores_of(call, box, buffer);
      float range[2] = {row[0], row[0]};
      if (!std::isnan(row[0])) isa.elements.widen_range(row, op.classes, range);
      if (range[1] >= op.score_threshold) *end++ = {range[1], box};
    }
    for (const Tensor& output : call.out) std::memset(output.bytes(), 0, output.byte_size());
    auto* kept = call.output<ops::Box>(0);
    int64_t count = 0;
    for (std::make_heap(heap, end); end != heap && count < op.max_detections; std::pop_heap(heap, end--)) {
      const ops::Box box = box_of(call, heap->box);
      if (std::any_of(kept, kept + count,
                      [&](const ops::Box& better) { return overlap(better, box) > op.iou_threshold; }))
        continue;
      const float* row = scores_of(call, heap->box, buffer);
      call.output<float>(1)[count] = static_cast<float>(std::find(row, row + op.classes, heap->score) - row);
      call.output<float>(2)[count] = heap->score;
      kept[count++] = box;
    }
    *call.output<float>(3) = static_cast<float>(count);
  }

  const Isa& isa;
  ops::DetectionPostProcess op;
  Codec codes, scores, anchors;
};

void suppress(const Isa& isa, const Call& call, Candidate* heap, ops::Box* kept) {
  const auto* scores = call.input<float>(1);
  const float iou_threshold = *call.input<float>(3);
  const float score_threshold = *call.input<float>(4);
  Candidate* end = heap;
  constexpr int64_t kBlock = 1024;
  int32_t above[kBlock + kPadding];
  for (int64_t first = 0, boxes = call.in[1].count(); first < boxes; first += kBlock) {
    const int64_t count =
        isa.rows.list_above(scores + first, std::min(kBlock, boxes - first), 1, score_threshold, above);
    for (const int32_t i : std::span(above, count))
      if (scores[first + i] > score_threshold) *end++ = {scores[first + i], first + i};  // Not a NaN.
  }
  for (const Tensor& output : call.out) std::memset(output.bytes(), 0, output.byte_size());
  int32_t count = 0;
  const int64_t most = call.out[0].count();
  for (std::make_heap(heap, end); end != heap && count < most; std::pop_heap(heap, end--)) {
    const ops::Box box = ops::box_between(call.input<float>(0) + 4 * heap->box);
    if (std::any_of(kept, kept + count, [&](const ops::Box& better) { return overlap(better, box) >= iou_threshold; }))
      continue;
    call.output<int32_t>(0)[count] = static_cast<int32_t>(heap->box);
    call.output<float>(1)[count] = heap->score;
    kept[count++] = box;
  }
  *call.output<int32_t>(2) = count;
}

}  // namespace

std::optional<Step> suppress_boxes(const Request& request) {
  const Node& node = request.node;
  const auto is_plain = [&](int slot) { return node.inputs[slot]->type.dtype == DType::f32; };
  const auto is_single = [&](int slot) {
    return is_plain(slot) && node.inputs[slot]->shape().is_static() && node.inputs[slot]->shape().count() == 1;
  };
  const Value* sigma = node.input(5);
  if (!is_plain(0) || !is_plain(1) || !is_single(3) || !is_single(4) || node.outputs[1]->type.is_quantized() ||
      (sigma && !(sigma->is_constant() && is_single(5) && sigma->known.item<float>() == 0)))
    return std::nullopt;
  return request.step("suppress boxes", [&isa = request.isa](Inputs in, Outputs, int) {
    ScratchLayout scratch;
    scratch.add(times(in[1].count(), sizeof(Candidate)));
    const size_t kept_at = scratch.add(times(in[1].count(), sizeof(ops::Box)));
    const auto run = [&isa, kept_at](const Call& call) {
      suppress(isa, call, at<Candidate>(call.shared_scratch, 0), at<ops::Box>(call.shared_scratch, kept_at));
    };
    return Launch{run, scratch.size()};
  });
}

std::optional<Step> detection(const Request& request) {
  const Node& node = request.node;
  const auto codec = [&](int slot) { return Codec(request.isa, node.inputs[slot]->type); };
  const Detector detector = {request.isa, *node.op.as<ops::DetectionPostProcess>(), codec(0), codec(1), codec(2)};
  if (detector.op.regular || detector.op.max_classes_per_detection != 1 || !detector.codes.can_decode() ||
      !detector.scores.can_decode() || !detector.anchors.can_decode() ||
      std::ranges::any_of(node.outputs, [](const Value* output) { return output->type.is_quantized(); }))
    return std::nullopt;
  return request.step("detection", [detector](Inputs in, Outputs, int) {
    ScratchLayout scratch;
    scratch.add(times(in[2].shape()[0], sizeof(Candidate)));
    const size_t scores_at = scratch.add(times(detector.op.classes, sizeof(float)));
    const auto run = [&detector, scores_at](const Call& call) {
      detector.run(call, at<Candidate>(call.shared_scratch, 0), at<float>(call.shared_scratch, scores_at));
    };
    return Launch{run, scratch.size()};
  });
}

}  // namespace ulna::cpu
