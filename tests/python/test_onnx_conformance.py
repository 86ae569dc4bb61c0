"""ONNX's own tests, varied in the two ways that real models differ from them: constant inputs, and open dimensions."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import ulna
from onnx_models import load

DATA = Path(onnx.__file__).parent / "backend/test/data"
# Training, random results, text and pictures.
LEFT_OUT = ("test_training_", "test_bernoulli", "test_image_decoder", "test_tfidf")
# The codes of NumPy's own number types and bool.
TYPES = {1, 2, 3, 4, 5, 6, 7, 9, 10, 11, 12, 13}
# These need a size at load.
NEED_FIXED_SHAPES = ("test_sequence_model",)


def cases():
    for group in ("node", "simple", "pytorch-converted", "pytorch-operator"):
        for folder in sorted((DATA / group).iterdir()):
            model = onnx.load(folder / "model.onnx")
            graph = model.graph
            has_numbers = all(port.type.tensor_type.elem_type in TYPES for port in [*graph.input, *graph.output])
            is_standard = not any(node.domain for node in graph.node)
            if has_numbers and is_standard and not folder.name.startswith(LEFT_OUT):
                yield folder, model


def arrays(folder, side):
    paths = sorted(folder.glob(f"test_data_set_0/{side}_*.pb"), key=lambda path: (len(path.name), path.name))
    return [numpy_helper.to_array(onnx.load_tensor(path)) for path in paths]


def constant_after_first(graph, feeds):
    for name in list(feeds)[1:]:
        graph.initializer.append(numpy_helper.from_array(feeds.pop(name), name))


def open_first_input(graph, _):
    for port in graph.input[:1]:
        for dim in port.type.tensor_type.shape.dim:
            dim.dim_param = "n"


def feeds_of(folder, model):
    weights = {tensor.name for tensor in model.graph.initializer}
    names = [port.name for port in model.graph.input if port.name not in weights]
    return dict(zip(names, arrays(folder, "input"), strict=True))


def fault(folder, model, vary):
    feeds = feeds_of(folder, model)
    vary(model.graph, feeds)
    try:
        results = load(model).run(feeds)
    except ulna.Error as error:
        return None if vary is open_first_input and folder.name.startswith(NEED_FIXED_SHAPES) else str(error)
    return mismatch(folder, model, [results[port.name] for port in model.graph.output])


def mismatch(folder, model, results):
    for port, got, want in zip(model.graph.output, results, arrays(folder, "output"), strict=True):
        slack = 4e-3 if want.dtype == np.float16 else 1e-5
        if "dft" in folder.name or "stft" in folder.name:  # Bins near zero are differences of large sums.
            slack *= np.abs(want).max()
        if (got.shape, got.dtype) != (want.shape, want.dtype):
            return f"{port.name} is {got.dtype}{got.shape}"
        if not (np.allclose(got, want, 1e-3, slack, True) if want.dtype.kind == "f" else np.array_equal(got, want)):
            return f"{port.name} is wrong"
    return None


@pytest.mark.parametrize("vary", [constant_after_first, open_first_input])
def test_varied_conformance(vary):
    faults = {folder.name: fault(folder, model, vary) for folder, model in cases()}
    assert len(faults) > 1500
    assert not any(faults.values()), "\n".join(f"{name}: {text}" for name, text in faults.items() if text)
