"""Writes .armnn files, for what Debian's releases of Arm NN never write. A table is a tuple of its fields."""

import flatbuffers
import numpy as np
from numpy import bool_, float32, int32, uint8, uint32

# The tags of Arm NN's union of layers.
KINDS = {
    "Activation": 1, "Addition": 2, "Constant": 5, "Convolution2d": 6, "DepthwiseConvolution2d": 7,
    "FullyConnected": 8, "Input": 9, "Output": 11, "Pooling2d": 13, "Reshape": 14, "Equal": 19, "Pad": 22, "Rsqrt": 23,
    "Greater": 25, "ResizeBilinear": 26, "StridedSlice": 28, "Mean": 30, "Merger": 31, "DetectionPostProcess": 34,
    "Dequantize": 38, "Concat": 41, "Abs": 47, "ScatterNd": 73, "Future": 200,
}  # fmt: skip
FLOAT, OLD_UINT8, INT32, BOOLEAN, OLD_INT16, SYMMETRIC_INT8 = 1, 2, 3, 4, 5, 9


def write(builder, value):
    if isinstance(value, str):
        return builder.CreateString(value)
    if isinstance(value, np.ndarray):
        return builder.CreateNumpyVector(value.ravel())
    offsets = [None if part is None or isinstance(part, np.generic) else write(builder, part) for part in value]
    if isinstance(value, list):
        builder.StartVector(4, len(value), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()
    builder.StartObject(len(value))
    for slot, (part, offset) in enumerate(zip(value, offsets, strict=True)):
        if offset is not None:
            builder.PrependUOffsetTRelativeSlot(slot, offset, 0)
        elif part is not None:
            getattr(builder, f"Prepend{part.dtype.name.capitalize()}Slot")(slot, part.item(), None)
    return builder.EndObject()


def info(shape, dtype=FLOAT, scale=0.0, zero=0, scales=None, axis=0):
    """With None for a shape or a dimension that is not known."""
    dims = [] if shape is None else shape
    return (
        *(np.array([dim or 0 for dim in dims], uint32), uint8(dtype), float32(scale), int32(zero)),
        *(scales and np.array(scales, float32), uint32(axis), uint32(0 if shape is None else 1 if dims else 2)),
        np.array([dim is not None for dim in dims], uint8),
    )


def constant(array, described=None):
    width = uint8(array.itemsize.bit_length())
    return (described or info(array.shape), width, (array.view(f"u{array.itemsize}"),))


class Network:
    """Layer indices count down from 100, so that none is its place in the file, and the file lists readers first."""

    def __init__(self):
        self.layers, self.ports = [], {"Input": [], "Output": []}

    def add(self, kind, inputs, results, *fields, name="", overridden=None):
        """Returns the connection to the first result: the layer's index, with the slot in the upper half."""
        index = 100 - len(self.layers)
        slots = [(uint32(i), np.uint64(at), bool_(bool(overridden)), overridden) for i, at in enumerate(inputs)]
        base = (uint32(index), name, uint32(0), slots, [(uint32(i), result) for i, result in enumerate(results)])
        if kind in self.ports:
            binding = -len(self.ports[kind])
            self.ports[kind].append((index, binding))
            base = (base, int32(binding))
        self.layers.insert(0, (uint8(KINDS[kind]), (base, *fields)))
        return index

    def input(self, described, name=""):
        return self.add("Input", [], [described], name=name)

    def finish(self, *outputs, versions=(1, 1, 1), identifier=None):
        for output in outputs:
            self.add("Output", [output], [])
        by_binding = bool(versions and versions[0])
        ids = [np.array([port[by_binding] for port in self.ports[kind]], int32) for kind in self.ports]
        builder = flatbuffers.Builder()
        root = write(builder, (self.layers, *ids, versions and tuple(map(uint32, versions))))
        builder.Finish(root, identifier)
        return bytes(builder.Output())


def one_layer(kind, inputs, result, *fields, **options):
    """From example inputs, and the result's description."""
    network = Network()
    sources = [network.input(info(x.shape, INT32 if x.dtype == int32 else FLOAT)) for x in inputs]
    return network.finish(network.add(kind, sources, [result], *fields, name="subject"), **options)


def floats(*rows):
    return np.array(rows, float32)


def ints(*numbers):
    return np.array(numbers, int32)


def origins(axis, *places):
    return (uint32(axis), uint32(len(places)), uint32(len(places[0])), [(ints(*place),) for place in places])


X = floats([-1, 4, 0], [2, -9, 1])
Y = floats([2, 4, 0], [1, -9, 3])
SCATTER = [floats(1, 2, 3, 4), ints([3], [0]), floats(2, 5)]

# Kinds and options that neither 20.08 nor 23.08 saves: (inputs, answer, descriptor).
UNSAVED = {
    "Abs": ([X], abs(X), None),
    "Rsqrt": ([floats(4, 0.25)], floats(0.5, 2), None),
    "Equal": ([X, Y], X == Y, None),
    "Greater": ([X, Y], X > Y, None),
    "Merger": ([X, Y], np.concatenate([X, Y], 1), origins(1, [0, 0], [0, 3])),
    "ResizeBilinear": (
        [floats(0, 4, 8, 12).reshape(1, 2, 2, 1)],
        floats(0, 2, 4, 4, 8, 10, 12, 12).reshape(1, 2, 4, 1),
        (uint32(4), uint32(2)),
    ),
    "Activation-soft_relu": ([floats(0, 1, 100)], floats(np.log(2), np.log1p(np.e), 100), (uint8(5),)),
    "Activation-gelu": ([floats(-1, 0, 1)], floats(-0.15865525, 0, 0.84134475), (uint8(12),)),
    "StridedSlice-ellipsis_and_new_axis": (
        [X],
        X[None, ..., 1:3],
        (ints(0, 0, 1), ints(0, 0, 3), ints(1, 1, 1), int32(0), int32(0), int32(0), int32(2), int32(1)),
    ),
    "ScatterNd-update": (SCATTER, floats(5, 2, 3, 2), ()),
    "ScatterNd-add": (SCATTER, floats(6, 2, 3, 6), (uint8(1),)),
    "ScatterNd-sub": (SCATTER, floats(-4, 2, 3, 2), (uint8(2),)),
    "ScatterNd-max": (SCATTER, floats(5, 2, 3, 4), (uint8(3),)),
    "ScatterNd-min": (SCATTER, floats(1, 2, 3, 2), (uint8(4),)),
    "ScatterNd-from_shape": ([ints(4), *SCATTER[1:]], floats(5, 0, 0, 2), (uint8(0), bool_(False))),
}
