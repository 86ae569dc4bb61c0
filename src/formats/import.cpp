#include "formats/import.h"

#include "formats/armnn/armnn.h"
#include "formats/onnx/onnx.h"
#include "formats/tflite/tflite.h"

namespace ulna {

Imported import_model(const ImportRequest& request) {
  require(!request.bytes.empty(), "the file is empty");
  if (looks_like_tflite(request.bytes)) return import_tflite(request);
  if (looks_like_onnx(request.bytes)) return import_onnx(request);
  if (looks_like_armnn(request.bytes)) return import_armnn(request);
  fail("this is not a TFLite, ONNX or Arm NN model");
}

std::vector<SupportedOperator> supported_operators() {
  std::vector<SupportedOperator> all = tflite_operators();
  for (SupportedOperator& row : onnx_operators()) all.push_back(std::move(row));
  for (SupportedOperator& row : armnn_operators()) all.push_back(std::move(row));
  return all;
}

}  // namespace ulna
