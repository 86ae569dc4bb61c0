"""Files that Arm NN itself wrote, with the answers of its reference backend. tests/armnn makes them."""

import io
import tarfile
from itertools import count, takewhile
from pathlib import Path

import numpy as np
import pytest

import ulna
from armnn_files import UNSAVED

with tarfile.open(Path(__file__).parents[1] / "armnn/files.tar.xz") as archive:
    FILES = {member.name: archive.extractfile(member).read() for member in archive if member.isfile()}
NAMES = [name.removesuffix(".armnn") for name in FILES if name.endswith(".armnn")]
REFUSED = ["Merge", "StandIn"]


def arrays(name, part):
    keys = takewhile(FILES.__contains__, (f"{name}.{part}{i}.npy" for i in count()))
    return [np.load(io.BytesIO(FILES[key])) for key in keys]


def kind_of(name):
    return name.split("/")[1].split("-")[0]


def within_channel(x, subtracts_mean):
    """Local normalization of [N, H, W, C] over 3 by 3 pixels, with alpha 0.4, beta 0.75 and k 2."""
    result = np.empty_like(x)
    for row, column in np.ndindex(x.shape[1:3]):
        near = x[:, max(row - 1, 0) : row + 2, max(column - 1, 0) : column + 2]
        mean = near.mean(axis=(1, 2), keepdims=True) * subtracts_mean
        squares = np.square(near - mean).sum(axis=(1, 2))
        result[:, row, column] = (x[:, row, column] - mean[:, 0, 0]) / (2 + 0.4 * squares) ** 0.75
    return result


def integer_lstm(x, hidden, cell, constants, zero=0, weight_zero=0, has_bias=True):
    """One plain step, to (hidden, cell), with the scales of tests/armnn/recurrent.cpp."""
    real = [(array.astype(float) - zero) / 128 for array in (x, hidden)]
    weights = [(array.astype(float) - weight_zero) / 256 for array in constants[:8]]
    sums = [real[0] @ weights[i].T + real[1] @ weights[4 + i].T + constants[8 + i] / 32768 * has_bias for i in range(4)]
    entry, forget, _, exit_ = 1 / (1 + np.exp(-np.array(sums)))
    new = forget * cell / 2048 + entry * np.tanh(sums[2])
    return (np.rint(exit_ * np.tanh(new) * 128) + zero).astype(x.dtype), np.rint(new * 2048).astype(np.int16)


def q_lstm(inputs, constants, has_bias=True):
    hidden, cell = integer_lstm(*inputs, constants, has_bias=has_bias)
    return [hidden, cell, hidden]


# The right answers, from the inputs and the constants, where CpuRef has none or a wrong one.
CORRECTIONS = {
    # It has no kernel for these.
    "Dequantize-per_axis": lambda inputs, _: [inputs[0] * np.float32([0.1, 0.2, 0.3])],
    "QuantizedLstm": lambda inputs, constants: integer_lstm(inputs[0], inputs[2], inputs[1], constants, 128, 100)[::-1],
    "Switch": lambda inputs, _: [inputs[0], inputs[0]],
    # It writes nothing.
    "Normalization-contrast_nhwc": lambda inputs, _: [within_channel(inputs[0], True)],
    "Normalization-contrast_nchw": lambda inputs, _: [
        within_channel(inputs[0].transpose(0, 2, 3, 1), True).transpose(0, 3, 1, 2)
    ],
    # It takes the layout for NCHW.
    "Normalization-within_nhwc": lambda inputs, _: [within_channel(inputs[0], False)],
    # It adds the gates' biases only after a layer normalization.
    "QLstm-plain": q_lstm,
}

# CpuRef's QLstm rounds each gate to 16 bits on the way, which shows in the 16-bit cell state.
CELL_STEPS = 4


def assert_close(got, want, steps):
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    if want.dtype.kind == "f":
        tolerance = 2e-3 if want.dtype == np.float16 else 1e-5
        np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance)
    else:
        np.testing.assert_allclose(got.astype(int), want.astype(int), rtol=0, atol=steps)


@pytest.mark.parametrize("name", [name for name in NAMES if kind_of(name) not in REFUSED])
def test_answers(name):
    inputs = arrays(name, "in")
    correct = CORRECTIONS.get(name.split("/")[1])
    wanted = correct(inputs, arrays(name, "constant")) if correct else arrays(name, "out")
    for options in [{"backends": ["cpu"]}, {"backends": ["reference"], "optimize": False}]:
        model = ulna.load(FILES[name + ".armnn"], **options)
        results = model.run({f"in{i}": array for i, array in enumerate(inputs)})
        assert len(results) == len(wanted)
        for output in model.outputs:
            want = wanted[int(output.name.removeprefix("out"))]
            is_rough_cell = kind_of(name) == "QLstm" and want.dtype == np.int16 and not correct
            # Arm NN rounds ties away from zero, so a quantized result may be one step off.
            assert_close(results[output.name], want, CELL_STEPS if is_rough_cell else 1 if output.quantization else 0)


def test_the_corrections_differ_from_arm_nn_only_as_they_say():
    name = "2308/QLstm-plain"
    unbiased = q_lstm(arrays(name, "in"), arrays(name, "constant"), has_bias=False)
    for got, want, steps in zip(unbiased, arrays(name, "out"), [1, CELL_STEPS, 1], strict=True):
        assert_close(got, want, steps)
    name = "2308/Normalization-within_nchw"
    [x], [want] = arrays(name, "in"), arrays(name, "out")
    assert_close(within_channel(x.transpose(0, 2, 3, 1), False).transpose(0, 3, 1, 2), want, 0)


@pytest.mark.parametrize("name", [name for name in NAMES if kind_of(name) in REFUSED])
def test_what_cannot_run_is_refused_by_name(name):
    with pytest.raises(ulna.Error, match=f"operator {kind_of(name)} is not supported"):
        ulna.load(FILES[name + ".armnn"])


def test_binding_ids_are_listed_in_the_order_of_the_ports():
    model = ulna.load(FILES["2308/QuantizedLstm.armnn"])
    assert model.metadata["input_ids"].split(",") == [f"7{port.name[-1]}" for port in model.inputs]
    assert model.metadata["output_ids"].split(",") == [f"4{port.name[-1]}" for port in model.outputs]


def test_every_kind_has_a_test():
    accepted = {operator.name for operator in ulna.operators() if operator.format == "armnn"}
    tested = {kind_of(name) for name in NAMES} | {name.split("-")[0] for name in UNSAVED}
    assert accepted == tested - set(REFUSED)
    assert len(accepted) + len(REFUSED) + len(["Input", "Output"]) == 73


def test_damage_is_an_error_and_never_a_crash():
    random = np.random.default_rng(1)
    refused = 0
    for name in NAMES:
        whole = FILES[name + ".armnn"]
        with pytest.raises(ulna.Error, match="damaged or cut off"):
            ulna.load(whole[: len(whole) // 2])
        for _ in range(10):
            data = bytearray(whole)
            data[random.integers(len(data))] = random.choice([0, 1, 2, 3, 4, 8, 12, 128, 255])
            try:
                ulna.load(bytes(data), optimize=False, backends=["reference"])
            except ulna.Error:
                refused += 1
    assert refused > len(NAMES)
