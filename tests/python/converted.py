"""A converted model, as ONNX's checker, ONNX Runtime and ulna see it."""

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

import ulna
from tflite_files import run


def convert(content, folder):
    """From the bytes of a file to the path of the checked result."""
    (folder / "source").write_bytes(content)
    ulna.convert(folder / "source", folder / "converted.onnx")
    onnx.checker.check_model(folder / "converted.onnx", full_check=True)
    return folder / "converted.onnx"


def kinds(path):
    return [node.op_type for node in onnx.load(path).graph.node]


class Peer:
    """ONNX Runtime, with any state fed back as docs/convert.md says."""

    def __init__(self, path, *, optimize=True):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 4
        if not optimize:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        self.session = onnxruntime.InferenceSession(path, options)
        properties = self.session.get_modelmeta().custom_metadata_map
        self.links = {key.removeprefix("state:"): name for key, name in properties.items() if key.startswith("state:")}
        self.state = {name: first_state(onnx.load(path).graph, name, properties) for name in self.links}

    def __call__(self, *arrays):
        names = [port.name for port in self.session.get_inputs() if port.name not in self.links]
        results = self.session.run(None, dict(zip(names, map(np.asarray, arrays), strict=True)) | self.state)
        named = list(zip((port.name for port in self.session.get_outputs()), results, strict=True))
        self.state = {name: dict(named)[output] for name, output in self.links.items()}
        return [result for name, result in named if name not in self.links.values()]


def first_state(graph, name, properties):
    constants = {tensor.name: tensor for tensor in graph.initializer}
    if f"first_state:{name}" in properties:
        return numpy_helper.to_array(constants[properties[f"first_state:{name}"]])
    declared = next(port.type.tensor_type for port in graph.input if port.name == name)
    zero = 0
    for annotation in graph.quantization_annotation:
        if annotation.tensor_name == name:
            zero = numpy_helper.to_array(constants[annotation.quant_parameter_tensor_names[1].value])
    shape = [dim.dim_value for dim in declared.shape.dim]
    return np.full(shape, zero, onnx.helper.tensor_dtype_to_np_dtype(declared.elem_type))


def reloaded(path):
    """ulna, called as a Peer is."""
    model = ulna.load(path, threads=1)
    return lambda *arrays: run(model, arrays)
