// Picking boxes, by ONNX's NonMaxSuppression.
#include "ulna/ops/detection.h"

#include <cmath>

#include "formats/onnx/write/step.h"
#include "ulna/ops/indexing.h"
#include "ulna/ops/movement.h"

namespace ulna::onnx {
namespace {

// Of boxes [n, 4] and scores [classes, n]: the class and the box of each that is kept, class by class, best first.
Expr suppress(Expr boxes, Expr scores, Expr most, Expr overlap, Expr least_score) {
  const Standard op{"NonMaxSuppression", {}, {{DType::i64, {kUnknown, 3}}}};
  return emit(op, {boxes.unsqueeze({0}), scores.unsqueeze({0}), most, overlap, least_score})[0].slice(1, 1, 3);
}

// Adds zeros along the first axis. The reshape shows the length to shape inference.
Expr filled_to(Expr x, Expr length) {
  return x.apply(ops::Pad{}, {x.list({0, length - x.dim(0)}), {}, x.list({0})}).reshape({length, x.dims(1, kEnd)});
}

Exprs suppress_boxes(const Step& step) {
  require(!step[5] || (step[5].is_known() && step[5].known().item<float>() == 0), "it has no soft suppression");
  const Expr scores = step[1].cast(DType::f32), most = step.list(2);
  // ONNX keeps a box whose overlap equals the threshold, so it gets the float below.
  const Expr overlap = (step.scalar(3, DType::f32) * (1 - 0x1p-24)).apply(ops::Unary::clamp(0, 1));
  const Expr kept =
      suppress(step[0].cast(DType::f32), scores.unsqueeze({0}), most, overlap, step.scalar(4, DType::f32)).gather(1, 1);
  return {filled_to(kept, most), filled_to(scores.gather(0, kept), most), kept.dim(0).reshape({})};
}

Expr decoded_boxes(const ops::DetectionPostProcess& op, Expr encodings, Expr anchors) {
  const Expr divisors =
      anchors.constant(Tensor::list<float>({op.y_scale, op.x_scale, op.height_scale, op.width_scale}));
  const Expr codes = encodings.gather(0, 0).slice(1, 0, 4) / divisors, sizes = anchors.slice(1, 2, 4);
  const Expr centres = codes.slice(1, 0, 2) * sizes + anchors.slice(1, 0, 2);
  const Expr halves = codes.slice(1, 2, 4).apply(UnaryFn::exp) * sizes * 0.5;
  return concat({centres - halves, centres + halves}, 1);
}

Exprs detection_post_process(const Step& step) {
  const auto& op = step.op<ops::DetectionPostProcess>();
  const Expr boxes = decoded_boxes(op, step[0].cast(DType::f32), step[2].cast(DType::f32));
  const Expr scores = step[1].cast(DType::f32).gather(0, 0).slice(1, -op.classes, kEnd);
  const Expr overlap = boxes.number(op.iou_threshold, DType::f32);
  // ONNX drops a box whose score equals the threshold.
  const Expr least_score = boxes.number(std::nextafter(op.score_threshold, -HUGE_VALF), DType::f32);
  const Expr length = boxes.list({op.max_detections * op.max_classes_per_detection});
  const auto results = [&](Expr picked, Expr classes, Expr best, Expr count) {
    Exprs all = {boxes.gather(0, picked), classes.cast(DType::f32), best};
    for (Expr& result : all) result = filled_to(result, length).unsqueeze({0});
    all.push_back(count.cast(DType::f32));
    return all;
  };

  if (op.regular) {
    const Expr by_class = scores.transpose({1, 0}), most = boxes.list({op.max_detections});
    const Expr kept = suppress(boxes, by_class, min(most, op.detections_per_class), overlap, least_score);
    const Expr count = min(kept.dim(0), most);
    const Exprs best = by_class.apply(ops::GatherNd{}, {kept}).apply_for(2, ops::TopK{}, {count});
    return results(kept.gather(1, 1).gather(0, best[1]), kept.gather(1, 0).gather(0, best[1]), best[0], count);
  }

  const int64_t listed = std::min(op.classes, op.max_classes_per_detection);
  const Expr highest = scores.reduce(ReduceFn::max, scores.list({1})).unsqueeze({0});
  const Expr kept = suppress(boxes, highest, boxes.list({op.max_detections}), overlap, least_score).gather(1, 1);
  const Exprs best = scores.gather(0, kept).apply_for(2, ops::TopK{}, {scores.list({listed})});
  const auto spread = [&](Expr x, double filler) {
    const Expr pads = x.list({0, 0, 0, op.max_classes_per_detection - listed});
    return x.apply(ops::Pad{}, {pads, x.number(filler, x.dtype())}).reshape({-1});
  };
  const Expr picked = spread(kept.unsqueeze({1}).expand({1, listed}), -1);
  Exprs all = results(picked, spread(best[1], 0), spread(best[0], 0), kept.dim(0));
  if (listed < op.max_classes_per_detection) all[0] = filled_to((picked >= 0).unsqueeze({1}), length).select(all[0], 0);
  return all;
}

constexpr Translator kRows[] = {
    {"DetectionPostProcess", detection_post_process},
    {"SuppressBoxes", suppress_boxes},
};

}  // namespace

Translators detection_translators() { return kRows; }

}  // namespace ulna::onnx
