"""Windows and resizes that ONNX Runtime does not take as they stand."""

import numpy as np
import onnx
import pytest

import ulna
from converted import Peer, reloaded
from ulna import Quantized
from ulna.layers import Convolution, Pooling, Resize

RNG = np.random.default_rng(0)
WIDE = {"pads_begin": (2, 3), "pads_end": (1, 0)}
CASES = {
    "a last window past the input": (Convolution(pads_end=(0, 3), ceil=True), RNG.normal(size=(2, 1, 1, 3))),
    "max with pads as large as the kernel": (Pooling("max", (2, 2), dilations=(2, 3), **WIDE),),
    "average with such pads": (Pooling("average", (2, 2), strides=(1, 2), **WIDE),),
    "average that counts them": (Pooling("average", (2, 2), True, strides=(2, 2), ceil=True, **WIDE),),
    "l2 with such pads": (Pooling("l2", (2, 3), **WIDE),),
    "dilated same max": (Pooling("max", (3, 2), strides=(2, 2), dilations=(3, 2), padding="same_upper"),),
    "dilated same average": (Pooling("average", (2, 2), True, strides=(2, 1), dilations=(2, 2), padding="same_lower"),),
    "dilated average": (Pooling("average", (2, 2), dilations=(2, 2)),),
    "cells that ceil adds": (Pooling("average", (2, 3), True, strides=(2, 2), pads_begin=(0, 1), ceil=True),),
    "bicubic": (Resize((3, 9), "cubic", half_pixel=True),),
    "trilinear": (Resize((3, 9, 2), "linear"),),
}


@pytest.mark.parametrize("dtype", [None, Quantized("uint8", 0.05, 120)], ids=["float", "quantized"])
@pytest.mark.parametrize("is_open", [False, True], ids=["fixed", "open"])
@pytest.mark.parametrize("name", CASES)
def test_both_engines_give_the_source_s_answer(name, is_open, dtype, tmp_path):
    layer, *weights = CASES[name]
    shape = (2, 5, 7, 4, 3) if name == "trilinear" else (2, 5, 7, 3)
    builder = ulna.Builder()
    source = builder.input("x", (None, None, None, *shape[3:]) if is_open else shape, dtype or "float32")
    builder.output("y", builder.add(layer, source, *(array.astype("f") for array in weights), dtype=dtype))
    builder.save(tmp_path / "built.onnx")
    onnx.checker.check_model(tmp_path / "built.onnx", full_check=True)

    model = ulna.load(builder, backends="reference", optimize=False)
    x = RNG.normal(size=shape).astype("f")
    x = model.inputs[0].quantize(x) if dtype else x
    for engine in Peer(tmp_path / "built.onnx"), reloaded(tmp_path / "built.onnx"):
        np.testing.assert_allclose(
            engine(x)[0].astype("f"), model(x).astype("f"), atol=1 if dtype else 1e-5, strict=True
        )
