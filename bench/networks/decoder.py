"""distilgpt2 with a key-value cache. Each layer works out its shapes in the graph, as in PyTorch's export."""

import numpy as np
import onnx

from answers import Array
from networks.transformers import LOWEST, Transformer

LAYERS, HEADS, WIDTH = 6, 12, 768
HEAD_WIDTH = WIDTH // HEADS
VOCABULARY, POSITIONS = 50257, 1024


class Decoder(Transformer):
    def dim(self, x: str, axis: int) -> str:
        return self.add("Gather", self.add("Shape", x), axis)

    def reshape_tokens(self, x: str, like: str, rest: list[int]) -> str:
        """To the batch and tokens of `like`, and then `rest`."""
        leading = [self.add("Unsqueeze", self.dim(like, axis), [0]) for axis in (0, 1)]
        return self.add("Reshape", x, self.add("Concat", *leading, rest, axis=0))

    def project(self, x: str, inputs: int, outputs: int, gain: float = 1) -> str:
        weights = self.normal(inputs, outputs, deviation=gain * inputs**-0.5)
        rows = self.add("Gemm", self.add("Reshape", x, [-1, inputs]), weights, self.normal(outputs))
        return self.reshape_tokens(rows, x, [outputs])

    def cached(self, name: str, new: str) -> str:
        past = self.input(f"past.{name}", ["batch", HEADS, "past", HEAD_WIDTH])
        self.add("Concat", past, new, axis=2)
        return self.expose(f"present.{name}", ["batch", HEADS, "total", HEAD_WIDTH])

    def causal_attention(self, x: str, layer: int, mask: str) -> str:
        queries, keys, values = (
            self.add("Transpose", self.reshape_tokens(part, part, [HEADS, HEAD_WIDTH]), perm=[0, 2, 1, 3])
            for part in self.split(self.project(x, WIDTH, 3 * WIDTH), [WIDTH] * 3, axis=2)
        )
        keys, values = self.cached(f"{layer}.key", keys), self.cached(f"{layer}.value", values)
        scores = self.add("MatMul", queries, self.add("Transpose", keys, perm=[0, 1, 3, 2]))
        total = self.dim(keys, 2)
        rows = self.add("Range", self.add("Sub", total, self.dim(queries, 2)), total, 1)
        is_seen = self.add("LessOrEqual", self.add("Range", 0, total, 1), self.add("Unsqueeze", rows, [1]))
        scores = self.add("Where", is_seen, self.add("Div", scores, HEAD_WIDTH**0.5), LOWEST)
        weights = self.add("Softmax", self.add("Add", scores, mask), axis=-1)
        mixed = self.add("Transpose", self.add("MatMul", weights, values), perm=[0, 2, 1, 3])
        return self.project(self.reshape_tokens(mixed, mixed, [WIDTH]), WIDTH, WIDTH, gain=0.5)

    def tanh_feed_forward(self, x: str) -> str:
        wide = self.project(x, WIDTH, 4 * WIDTH)
        cubic = self.add("Add", wide, self.add("Mul", self.add("Pow", wide, 3.0), 0.044715))
        gate = self.add("Add", self.add("Tanh", self.add("Mul", cubic, (2 / np.pi) ** 0.5)), 1.0)
        return self.project(self.add("Mul", self.add("Mul", wide, 0.5), gate), 4 * WIDTH, WIDTH, gain=0.5)


def distilgpt2() -> onnx.ModelProto:
    """It gives the logits of the last token only."""
    net = Decoder(HEADS, epsilon=1e-5)
    ids, mask, positions = (
        net.input(name, ["batch", length], onnx.TensorProto.INT64)
        for name, length in (("input_ids", "tokens"), ("attention_mask", "total"), ("position_ids", "tokens"))
    )
    words = net.constant(net.normal(VOCABULARY, WIDTH))
    x = net.add("Add", net.add("Gather", words, ids), net.add("Gather", net.normal(POSITIONS, WIDTH), positions))
    mask = net.additive_mask(mask)
    for layer in range(LAYERS):
        x = net.add("Add", net.causal_attention(net.norm(x, WIDTH), layer, mask), x)
        x = net.add("Add", x, net.tanh_feed_forward(net.norm(x, WIDTH)))
    last = net.add("Slice", net.norm(x, WIDTH), [-1], [POSITIONS], [1])
    net.add("MatMul", last, net.add("Transpose", words, perm=[1, 0]))
    return net.finish("logits", ["batch", 1, VOCABULARY])


def text(tokens: int, random: np.random.Generator) -> list[Array]:
    """The inputs for a whole text at once, with an empty cache."""
    ids = random.integers(VOCABULARY, size=(1, tokens))
    cache = [np.zeros((1, HEADS, 0, HEAD_WIDTH), np.float32)] * (2 * LAYERS)
    return [ids, np.ones_like(ids), np.arange(tokens)[None], *cache]
