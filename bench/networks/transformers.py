"""ViT-Small and MiniLM-L6, with attention and GELU spelled out as exporters write them."""

import numpy as np
import onnx

from answers import Array
from networks.classifiers import CLASSES
from networks.to_onnx import OnnxGraph

WIDTH = 384  # Of both.
VOCABULARY = 30522
LOWEST = float(np.finfo(np.float32).min)


class Transformer(OnnxGraph):
    def __init__(self, heads: int, epsilon: float) -> None:
        super().__init__()
        self._random = np.random.default_rng(0)
        self._heads = heads
        self._epsilon = epsilon

    def normal(self, *shape: int, deviation: float = 0.1) -> Array:
        return self._random.standard_normal(shape, np.float32) * np.float32(deviation)

    def linear(self, x: str, inputs: int = WIDTH, outputs: int = WIDTH, gain: float = 1) -> str:
        product = self.add("MatMul", x, self.normal(inputs, outputs, deviation=gain * inputs**-0.5))
        return self.add("Add", self.normal(outputs), product)

    def norm(self, x: str, width: int = WIDTH) -> str:
        return self.add("LayerNormalization", x, 1 + self.normal(width), self.normal(width), epsilon=self._epsilon)

    def additive_mask(self, mask: str) -> str:
        mask = self.add("Cast", self.add("Unsqueeze", self.add("Unsqueeze", mask, [1]), [2]), to=onnx.TensorProto.FLOAT)
        return self.add("Mul", self.add("Sub", 1.0, mask), LOWEST)

    def attention(self, x: str, mask: str | None = None) -> str:
        def split_heads(order: list[int]) -> str:
            heads = self.add("Reshape", self.linear(x), [0, 0, self._heads, WIDTH // self._heads])
            return self.add("Transpose", heads, perm=order)

        queries, keys, values = split_heads([0, 2, 1, 3]), split_heads([0, 2, 3, 1]), split_heads([0, 2, 1, 3])
        scores = self.add("Div", self.add("MatMul", queries, keys), (WIDTH / self._heads) ** 0.5)
        weights = self.add("Softmax", self.add("Add", scores, mask) if mask else scores, axis=-1)
        mixed = self.add("Transpose", self.add("MatMul", weights, values), perm=[0, 2, 1, 3])
        return self.linear(self.add("Reshape", mixed, [0, 0, WIDTH]), gain=0.5)

    def feed_forward(self, x: str, width: int = WIDTH) -> str:
        wide = self.linear(x, width, 4 * width)
        gate = self.add("Add", self.add("Erf", self.add("Div", wide, 2**0.5)), 1.0)
        return self.linear(self.add("Mul", self.add("Mul", wide, gate), 0.5), 4 * width, width, gain=0.5)


def vit_small(batch: int) -> onnx.ModelProto:
    net = Transformer(heads=6, epsilon=1e-6)
    image = net.input("image", [batch, 3, 224, 224])
    weights = net.normal(WIDTH, 3, 16, 16, deviation=0.05)
    patches = net.add("Conv", image, weights, net.normal(WIDTH), kernel_shape=[16, 16], strides=[16, 16])
    patches = net.add("Transpose", net.add("Reshape", patches, [batch, WIDTH, -1]), perm=[0, 2, 1])
    x = net.add("Concat", net.normal(1, 1, WIDTH).repeat(batch, 0), patches, axis=1)
    x = net.add("Add", x, net.normal(1, 197, WIDTH))
    for _ in range(12):
        x = net.add("Add", net.attention(net.norm(x)), x)
        x = net.add("Add", net.feed_forward(net.norm(x)), x)
    first = net.add("Gather", net.norm(x), 0, axis=1)
    net.add("Gemm", first, net.normal(CLASSES, WIDTH, deviation=0.05), net.normal(CLASSES), transB=1)
    return net.finish("logits", [batch, CLASSES])


def minilm_l6() -> onnx.ModelProto:
    """For any batch and length, as the published file is."""
    net = Transformer(heads=12, epsilon=1e-12)
    ids, mask, kinds = (
        net.input(name, ["batch", "tokens"], onnx.TensorProto.INT64)
        for name in ("input_ids", "attention_mask", "token_type_ids")
    )
    length = net.add("Unsqueeze", net.add("Gather", net.add("Shape", ids), 1), [0])
    positions = net.add("Slice", np.arange(512)[None], [0], length, [1], [1])
    x = net.add(
        "Add", net.add("Gather", net.normal(VOCABULARY, WIDTH), ids), net.add("Gather", net.normal(2, WIDTH), kinds)
    )
    x = net.norm(net.add("Add", x, net.add("Gather", net.normal(512, WIDTH), positions)))
    mask = net.additive_mask(mask)
    for _ in range(6):
        x = net.norm(net.add("Add", net.attention(x, mask), x))
        x = net.norm(net.add("Add", net.feed_forward(x), x))
    return net.finish("last_hidden_state", ["batch", "tokens", WIDTH])
