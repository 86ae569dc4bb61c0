"""The kinds and format versions that Debian's Arm NN does not write, and faulty files."""

import numpy as np
import pytest
from numpy import bool_, float32, uint8, uint32

import armnn_files as files
import ulna
from armnn_files import UNSAVED, Network, X, Y, constant, floats, info, ints, one_layer, origins


def check(data, inputs, want):
    for options in [{"backends": ["cpu"]}, {"backends": ["reference"], "optimize": False}]:
        np.testing.assert_allclose(ulna.load(data, **options)(*inputs), want, rtol=1e-5, strict=True)


@pytest.mark.parametrize("name", UNSAVED)
def test_what_debian_does_not_save(name):
    inputs, want, descriptor = UNSAVED[name]
    result = info(want.shape, files.BOOLEAN if want.dtype == bool else files.FLOAT)
    check(one_layer(name.split("-")[0], inputs, result, descriptor), inputs, want)


@pytest.mark.parametrize("versions", [None, (0,), (1,), (1, 1), (1, 1, 1)])
@pytest.mark.parametrize("identifier", [None, b"ARMN"])
def test_ports_are_found_in_each_version(versions, identifier):
    data = one_layer("Greater", [X, Y], info(X.shape, files.BOOLEAN), versions=versions, identifier=identifier)
    check(data, [X, Y], X > Y)
    assert ulna.load(data).metadata == {"input_ids": "0,-1", "output_ids": "0"}


POINTWISE = (*map(uint32, [0, 0, 0, 0, 1, 1, 1, 1]), bool_(False), uint8(0))


@pytest.mark.parametrize("versions", [(1, 0, 0), (1, 0, 1), (1, 1, 0), (1, 1, 1)])
@pytest.mark.parametrize("as_input", [False, True])
def test_depthwise_weights_in_each_version_beside_another_constant(versions, as_input):
    weights = floats(1, 2, 3, 4, 5, 6).reshape(1, 1, 1, 6)
    stored = weights if versions[1] else weights.reshape(2, 3).T.reshape(3, 2, 1, 1).copy()
    addend = weights * 100
    network = Network()
    sources = [network.input(info([1, 1, 1, 2]))]
    if as_input:
        sources.append(network.add("Constant", [], [info(stored.shape)], constant(stored)))
    result = [info(addend.shape)]
    product = network.add("DepthwiseConvolution2d", sources, result, POINTWISE, None if as_input else constant(stored))
    total = network.add("Addition", [product, network.add("Constant", [], result, constant(addend))], result)
    x = floats(1, 10).reshape(1, 1, 1, 2)
    check(network.finish(total, versions=versions), [x], x.repeat(3, -1) * weights + addend)


def test_old_depthwise_weights_have_a_scale_for_each_output_channel():
    described = info([2, 2, 1, 1], files.SYMMETRIC_INT8, scales=[1, 2, 3, 4])
    weights = constant(np.int8([1, 10, 2, 20]), described)
    x = np.ones([1, 1, 1, 2], float32)
    data = one_layer("DepthwiseConvolution2d", [x], info([1, 1, 1, 4]), POINTWISE, weights, versions=(1,))
    check(data, [x], floats([[[1, 4, 30, 80]]]))


def test_a_bias_without_a_scale_counts_in_steps_of_the_products():
    network = Network()
    x = network.input(info([1, 1], files.OLD_UINT8, 0.5))
    weights = constant(uint8([4]), info([1, 1], files.OLD_UINT8, 0.25))
    bias = constant(ints(80), info([1], files.INT32))
    y = network.add("FullyConnected", [x], [info([1, 1], files.OLD_UINT8, 1)], (bool_(True),), weights, bias)
    check(network.finish(y, versions=None), [uint8([[6]])], uint8([[13]]))


def test_the_old_number_of_int16():
    network = Network()
    x = network.input(info([2], files.OLD_INT16, 0.5))
    check(network.finish(network.add("Dequantize", [x], [info([2])])), [np.int16([-600, 3])], floats(-300, 1.5))


def test_an_input_slot_may_override_the_shape():
    network = Network()
    y = network.add("Abs", [network.input(info([2, 3]))], [info([3, 2])], overridden=info([3, 2]))
    check(network.finish(y), [X], abs(X).reshape(3, 2))


def test_shapes_may_be_open():
    network = Network()
    x = network.input(info([None, 3]))
    both = network.add("Concat", [x, x], [info(None)], origins(0, [0, 0], [0, 0]))
    data = network.finish(network.add("Reshape", [both], [info([None])], (ints(-1),)))
    for rows in (X, X[:1]):
        check(data, [rows], np.tile(rows.ravel(), 2))


@pytest.mark.parametrize(("declared", "shape"), [(None, [1]), ([], []), ([1, 1], [1, 1])])
def test_dimensions_of_one_follow_the_declaration(declared, shape):
    check(one_layer("Mean", [X], info(declared), ()), [X], np.full(shape, X.mean()))


def test_detections_are_floats_whatever_is_declared():
    settings = (uint32(1), uint32(1), uint32(1), float32(0), float32(0.5), uint32(1), bool_(False), *floats(1, 1, 1, 1))
    network = Network()
    sources = [network.input(info([1, 1, 4])), network.input(info([1, 1, 2]))]
    results = [info([1, 1, 4], files.OLD_UINT8, 1), None, None, None]
    boxes = network.add("DetectionPostProcess", sources, results, settings, constant(floats([1, 1, 1, 1])))
    check(network.finish(boxes), [floats([[0, 0, 0, 0]]), floats([[0, 1]])], floats([[0.5, 0.5, 1.5, 1.5]]))


def test_names_are_filled_in_and_made_unique():
    network = Network()
    sources = [network.input(info([1]), name) for name in ["x", "x", ""]]
    model = ulna.load(network.finish(sources[0], sources[0]))
    assert [port.name for port in model.inputs + model.outputs] == ["x", "x_1", "input_2", "output_0", "output_1"]


def test_all_that_cannot_run_is_named_at_once():
    network = Network()
    first = network.add("Future", [network.input(info([2]))], [info([2])])
    with pytest.raises(ulna.Error, match=r"(?s)Layer200 is not supported.*Activation is not supported: function 99"):
        ulna.load(network.finish(network.add("Activation", [first], [info([2])], (uint8(99),))))


def reading(source):
    """A layer with index 99, after an input with index 100."""
    network = Network()
    network.input(info([2]))
    return network.finish(network.add("Abs", [source], [info([2])], name="subject"))


def edited(change):
    network = Network()
    y = network.add("Abs", [network.input(info([2]), "x")], [info([2])])
    change(network)
    return network.finish(y)


def padded_bytes(value):
    network = Network()
    x = network.input(info([1], files.OLD_UINT8, 1))
    return network.finish(network.add("Pad", [x], [info([3], files.OLD_UINT8, 1)], (ints(1, 1), float32(value))))


SUBJECT = r'node 1 "subject" \(\w+\): '
FAULTS = {
    SUBJECT + "it depends on itself": reading(99),
    SUBJECT + "it reads the layer with index 7, but there is none": reading(7),
    SUBJECT + r"node 2 \(Input\) has no output 3": reading(100 + (3 << 32)),
    SUBJECT + r"node 0 \(Output\) has no output 0": reading(98),
    SUBJECT + "input 1 is missing": one_layer("Addition", [X], info(X.shape)),
    SUBJECT + r"the result has shape \[2, 3\], but is declared as \[3, 2\]": one_layer("Abs", [X], info([3, 2])),
    SUBJECT + "the result is float32.*, but is declared as int32": one_layer("Abs", [X], info(X.shape, files.INT32)),
    SUBJECT + "data type 77": one_layer("Abs", [X], info(X.shape, 77)),
    SUBJECT + "it has no weights": one_layer("FullyConnected", [X], info([2, 2])),
    SUBJECT + r"a constant is float32\[3, 2\], but has 8 bytes": one_layer(
        "FullyConnected", [X], info([2, 2]), (), constant(floats(1, 2), info([3, 2]))
    ),
    SUBJECT + r"the input at \[0, 4\] leaves a gap": one_layer(
        "Concat", [X, Y], info([2, 7]), origins(1, [0, 0], [0, 4])
    ),
    SUBJECT + "there is no view 1": one_layer("Concat", [X, Y], info([2, 6]), origins(1, [0, 0])),
    SUBJECT + "the file is damaged": one_layer("Reshape", [X], info([6]), (uint32(1 << 20),)),
    "the value 300 is outside uint8": padded_bytes(300),
    "another layer has index 99": edited(lambda network: network.layers.append(network.layers[0])),
    "input 5 has no layer of its own": edited(lambda network: network.ports["Input"].append((5, 5))),
    r'"x" \(Input\): it is not among': edited(lambda network: network.ports["Input"].clear()),
    "feature versions 1, 2 and 1, but only 0 and 1": one_layer("Abs", [X], info(X.shape), versions=(1, 2, 1)),
    "has no outputs": Network().finish(),
}


@pytest.mark.parametrize("message", FAULTS)
def test_faults_are_named(message):
    with pytest.raises(ulna.Error, match=message):
        ulna.load(FAULTS[message])
