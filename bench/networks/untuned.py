"""Architectures unlike the main suite's, to show how speed carries over to other models."""

import numpy as np
import onnx

from networks.classifiers import BRANCH_GAIN, CLASSES, classify
from networks.convnet import SIDE, ConvNet, Layer
from networks.to_onnx import OnnxGraph, add_layers
from networks.transformers import Transformer

YOLO_SIDE, YOLO_CLASSES, YOLO_BINS = 640, 80, 16
YOLO_STRIDES = (8, 16, 32)


def densenet121(net: ConvNet) -> ConvNet:
    x = net.max_pool(net.conv(net.image, 64, 7, 2, "relu"), 3, 2)
    for block, repeats in enumerate([6, 12, 24, 16]):
        if block:
            x = net.halve(net.conv(net.batch_norm(x, "relu"), x.channels // 2), "average_pool")
        features = [x]
        for _ in range(repeats):
            features.append(net.conv(net.conv(net.batch_norm(x, "relu"), 128, activation="relu"), 32, 3))
            x = net.concat(*features)
    return classify(net, net.batch_norm(x, "relu"))


def shufflenet_v2(net: ConvNet) -> ConvNet:
    def branch(x: Layer, channels: int, stride: int) -> Layer:
        return net.conv(net.depthwise(x, 3, stride, ""), channels, activation="relu")

    x = net.max_pool(net.conv(net.image, 24, 3, 2, "relu"), 3, 2)
    for half, repeats in [(58, 4), (116, 8), (232, 4)]:
        for stride in [2] + [1] * (repeats - 1):
            kept, changed = (branch(x, half, 2), x) if stride == 2 else net.halves(x)
            x = net.shuffle(net.concat(kept, branch(net.conv(changed, half, activation="relu"), half, stride)))
    return classify(net, net.conv(x, 1024, activation="relu"))


def unet(net: ConvNet) -> ConvNet:
    """With padded convolutions and 32 channels at the top, as is usual. It gives two logits for each pixel."""

    def block(x: Layer, channels: int) -> Layer:
        return net.conv(net.conv(x, channels, 3, 1, "relu"), channels, 3, 1, "relu")

    levels = [block(net.image, 32)]
    for channels in (64, 128, 256, 512):
        levels.append(block(net.halve(levels[-1], "max_pool"), channels))
    x = levels.pop()
    for skip in reversed(levels):
        x = block(net.concat(net.transposed(x, skip.channels), skip), skip.channels)
    net.dense(x, 2)
    return net


def convnext_tiny(batch: int) -> onnx.ModelProto:
    """Its layer norms keep the activations' scale, so it needs no samples."""
    net = Transformer(heads=1, epsilon=1e-6)

    def conv(x: str, inputs: int, outputs: int, size: int, **attributes: int | list[int]) -> str:
        weights = net.normal(outputs, inputs, size, size, deviation=inputs**-0.5 / size)
        return net.add("Conv", x, weights, net.normal(outputs), kernel_shape=[size] * 2, **attributes)

    def norm_pixels(x: str, width: int) -> str:
        return net.norm(net.add("Transpose", x, perm=[0, 2, 3, 1]), width)

    def planar(x: str) -> str:
        return net.add("Transpose", x, perm=[0, 3, 1, 2])

    x = planar(norm_pixels(conv(net.input("image", [batch, 3, SIDE, SIDE]), 3, 96, 4, strides=[4, 4]), 96))
    for stage, (width, repeats) in enumerate([(96, 3), (192, 3), (384, 9), (768, 3)]):
        if stage:
            x = conv(planar(norm_pixels(x, width // 2)), width // 2, width, 2, strides=[2, 2])
        for _ in range(repeats):
            y = net.feed_forward(norm_pixels(conv(x, 1, width, 7, group=width, pads=[3] * 4), width), width)
            x = net.add("Add", net.add("Mul", 1 + net.normal(width, 1, 1), planar(y)), x)
    pooled = net.add("Flatten", planar(norm_pixels(net.add("GlobalAveragePool", x), 768)))
    net.add("Gemm", pooled, net.normal(CLASSES, 768, deviation=0.05), net.normal(CLASSES), transB=1)
    return net.finish("logits", [batch, CLASSES])


def yolo_heads(net: ConvNet) -> list[Layer]:
    """For each stride, the bins of four distances and then the classes."""

    def conv(x: Layer, channels: int, size: int = 3, stride: int = 1, gain: float = 1) -> Layer:
        return net.conv(x, channels, size, stride, "silu", gain)

    def c2f(x: Layer, channels: int, repeats: int = 1, has_shortcuts: bool = False) -> Layer:
        parts = list(net.halves(conv(x, channels, 1)))
        for _ in range(repeats):
            y = conv(conv(parts[-1], channels // 2), channels // 2, gain=BRANCH_GAIN if has_shortcuts else 1)
            parts.append(net.add(parts[-1], y) if has_shortcuts else y)
        return conv(net.concat(*parts), channels, 1)

    def head(x: Layer, channels: int) -> Layer:
        return net.dense(conv(conv(x, channels), channels), channels)

    stages = [conv(net.image, 16, 3, 2)]
    for channels, repeats in [(32, 1), (64, 2), (128, 2), (256, 1)]:
        stages.append(c2f(conv(stages[-1], channels, 3, 2), channels, repeats, has_shortcuts=True))
    pyramid = [conv(stages[4], 128, 1)]
    for _ in range(3):
        pyramid.append(net.max_pool(pyramid[-1], 5, 1))
    top = conv(net.concat(*pyramid), 256, 1)
    middle = c2f(net.concat(net.upsample(top), stages[3]), 128)
    levels = [c2f(net.concat(net.upsample(middle), stages[2]), 64)]
    for skip in (middle, top):
        levels.append(c2f(net.concat(conv(levels[-1], levels[-1].channels, 3, 2), skip), skip.channels))
    return [net.concat(head(x, 4 * YOLO_BINS), head(x, YOLO_CLASSES)) for x in levels]


def yolov8n(batch: int) -> onnx.ModelProto:
    """With its boxes decoded. They are in units of the picture's side, so that they don't dwarf the scores."""
    net, graph = ConvNet(), OnnxGraph()
    heads = yolo_heads(net)
    names = add_layers(graph, net, batch, YOLO_SIDE)
    flat = [graph.add("Reshape", names[head], [batch, head.channels, -1]) for head in heads]
    bins, classes = graph.split(graph.add("Concat", *flat, axis=2), [4 * YOLO_BINS, YOLO_CLASSES], axis=1)
    bins = graph.add("Transpose", graph.add("Reshape", bins, [batch, 4, YOLO_BINS, -1]), perm=[0, 2, 1, 3])
    steps = np.arange(YOLO_BINS, dtype=float).reshape(1, -1, 1, 1)
    distances = graph.add("Conv", graph.add("Softmax", bins, axis=1), steps, kernel_shape=[1, 1])
    before, after = graph.split(graph.add("Reshape", distances, [batch, 4, -1]), [2, 2], axis=1)
    grids = [np.indices((YOLO_SIDE // stride,) * 2)[::-1].reshape(1, 2, -1) + 0.5 for stride in YOLO_STRIDES]
    cells = np.concatenate(grids, axis=2)
    sizes = np.repeat(np.divide(YOLO_STRIDES, YOLO_SIDE), [grid.shape[2] for grid in grids])[None]
    low, high = graph.add("Sub", cells, before), graph.add("Add", cells, after)
    centres, extents = graph.add("Div", graph.add("Add", low, high), 2.0), graph.add("Sub", high, low)
    boxes = graph.add("Mul", graph.add("Concat", centres, extents, axis=1), sizes)
    graph.add("Concat", boxes, graph.add("Sigmoid", classes), axis=1)
    return graph.finish("detections", [batch, 4 + YOLO_CLASSES, cells.shape[2]])
