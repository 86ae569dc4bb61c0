"""A convolutional network that runs on sample pictures as it is built.

So each batch norm takes its statistics from data, as in training, and each tensor knows its range for quantizing.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from answers import Array

SIDE = 224  # Of the sample pictures.
EPSILON = 1e-3  # Of batch norms.

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "": lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "relu6": lambda x: np.clip(x, 0, 6),
    "sigmoid": lambda x: (np.tanh(x / 2) + 1) / 2,
    "silu": lambda x: x * (np.tanh(x / 2) + 1) / 2,
    "hard_sigmoid": lambda x: np.clip(x / 6 + 0.5, 0, 1),
    "hard_swish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
}


@dataclass(frozen=True)
class Window:
    size: int = 1
    stride: int = 1
    pads: tuple[int, int] = (0, 0)  # Before and after, on both axes.

    def slide(self, pictures: Array) -> Array:
        """[batch, row, column, channel, window row, window column]"""
        padded = np.pad(pictures, [(0, 0), self.pads, self.pads, (0, 0)])
        windows: Array = sliding_window_view(padded, (self.size, self.size), (1, 2))
        return windows[:, :: self.stride, :: self.stride]


def same_pads(extent: int, size: int, stride: int) -> tuple[int, int]:
    """TensorFlow's, which put the odd one last."""
    total = max((-(-extent // stride) - 1) * stride + size - extent, 0)
    return total // 2, total - total // 2


@dataclass(eq=False)
class Layer:
    kind: str
    inputs: list["Layer"]
    samples: Array  # Its result on the sample pictures, channels last.
    activation: str = ""
    window: Window = field(default_factory=Window)
    weights: Array = field(default_factory=lambda: np.empty(0))  # [output, input, row, column], or [output, input].
    bias: Array = field(default_factory=lambda: np.empty(0))
    name: str = "image"

    @property
    def channels(self) -> int:
        return int(self.samples.shape[-1])


def sample_pictures(count: int, random: np.random.Generator, size: int = SIDE) -> Array:
    """Noise on several scales, since neighbouring pixels of a real picture are alike."""
    scales = [random.normal(0, 0.4, (count, size // cell, size // cell, 3)) for cell in (1, 4, 16, 56, 224)]
    layers = [noise.repeat(size // noise.shape[1], 1).repeat(size // noise.shape[1], 2) for noise in scales]
    pictures: Array = np.tanh(np.sum(layers, axis=0)).astype(np.float32)
    return pictures


def tiled(pictures: Array, side: int) -> Array:
    """Repeated, or cut, to another size."""
    count = -(-side // pictures.shape[1])
    return np.tile(pictures, (1, count, count, 1))[:, :side, :side]


class ConvNet:
    def __init__(self, pads_as_tensorflow: bool = False) -> None:
        self._random = np.random.default_rng(0)
        self._pads_as_tensorflow = pads_as_tensorflow
        self.image = Layer("input", [], sample_pictures(4, self._random))
        self.layers: list[Layer] = []

    def conv(
        self, x: Layer, channels: int, size: int = 1, stride: int = 1, activation: str = "", gain: float = 1
    ) -> Layer:
        """With its batch norm folded in, as exporters leave it."""
        window = self._window(x, size, stride)
        weights = self._normal((channels, x.channels, size, size))
        sums = np.tensordot(window.slide(x.samples), weights, ([3, 4, 5], [1, 2, 3]))
        return self._normalize(Layer("conv", [x], sums, activation, window, weights), gain)

    def depthwise(self, x: Layer, size: int, stride: int, activation: str) -> Layer:
        window = self._window(x, size, stride)
        weights = self._normal((x.channels, 1, size, size))
        windows = window.slide(x.samples)
        sums = sum(windows[..., row, column] * weights[:, 0, row, column] for row, column in np.ndindex(size, size))
        return self._normalize(Layer("depthwise", [x], np.asarray(sums), activation, window, weights), 1)

    def dense(self, x: Layer, channels: int, activation: str = "") -> Layer:
        """Without batch norm. On a picture it is a convolution."""
        weights, bias = self._normal((channels, x.channels), x.channels**-0.5), self._normal((channels,), 0.1)
        kind, stored = ("dense", weights) if x.samples.ndim == 2 else ("conv", weights[..., None, None])
        return self._append(Layer(kind, [x], x.samples @ weights.T + bias, activation, weights=stored, bias=bias))

    def transposed(self, x: Layer, channels: int) -> Layer:
        """A transposed convolution of size and stride 2, without batch norm."""
        weights, bias = self._normal((x.channels, channels, 2, 2), x.channels**-0.5), self._normal((channels,), 0.1)
        count, height, width, _ = x.samples.shape
        blocks = np.tensordot(x.samples, weights, 1).transpose(0, 1, 4, 2, 5, 3)
        samples = blocks.reshape(count, 2 * height, 2 * width, channels) + bias
        return self._append(Layer("transposed", [x], samples, "", Window(2, 2), weights, bias))

    def batch_norm(self, x: Layer, activation: str) -> Layer:
        """One that follows no convolution. Its weights are gamma, beta, mean and variance."""
        gamma, beta = self._gamma_and_beta(x.channels, activation, 1)
        mean, variance = x.samples.mean((0, 1, 2)), x.samples.var((0, 1, 2))
        samples = (x.samples - mean) * (gamma / np.sqrt(variance + EPSILON)) + beta
        return self._append(
            Layer("batch_norm", [x], samples, activation, weights=np.stack([gamma, beta, mean, variance]))
        )

    def concat(self, *parts: Layer) -> Layer:
        return self._append(Layer("concat", list(parts), np.concatenate([part.samples for part in parts], -1)))

    def halves(self, x: Layer) -> tuple[Layer, Layer]:
        first, second = np.split(x.samples, 2, -1)
        return self._append(Layer("first_half", [x], first)), self._append(Layer("second_half", [x], second))

    def shuffle(self, x: Layer) -> Layer:
        """Interleaves the two halves of the channels."""
        return self._append(Layer("shuffle", [x], x.samples[..., np.arange(x.channels).reshape(2, -1).T.ravel()]))

    def upsample(self, x: Layer) -> Layer:
        return self._append(Layer("upsample", [x], x.samples.repeat(2, 1).repeat(2, 2)))

    def halve(self, x: Layer, kind: str) -> Layer:
        """By a "max_pool" or an "average_pool" of size 2."""
        windows = Window(2, 2).slide(x.samples)
        samples = windows.max((4, 5)) if kind == "max_pool" else windows.mean((4, 5))
        return self._append(Layer(kind, [x], samples, window=Window(2, 2)))

    def add(self, a: Layer, b: Layer, activation: str = "") -> Layer:
        return self._append(Layer("add", [a, b], a.samples + b.samples, activation))

    def multiply(self, a: Layer, b: Layer) -> Layer:
        return self._append(Layer("multiply", [a, b], a.samples * b.samples))

    def max_pool(self, x: Layer, size: int, stride: int) -> Layer:
        """The samples are padded with zeros, which is right for values that are not negative."""
        window = self._window(x, size, stride)
        return self._append(Layer("max_pool", [x], window.slide(x.samples).max((4, 5)), window=window))

    def mean(self, x: Layer, flat: bool = False) -> Layer:
        return self._append(Layer("mean", [x], x.samples.mean((1, 2), keepdims=not flat)))

    def _window(self, x: Layer, size: int, stride: int) -> Window:
        pads = same_pads(x.samples.shape[1], size, stride) if self._pads_as_tensorflow else (size // 2, size // 2)
        return Window(size, stride, pads)

    def _normal(self, shape: tuple[int, ...], deviation: float = 1) -> Array:
        return self._random.standard_normal(shape, np.float32) * np.float32(deviation)

    def _gamma_and_beta(self, channels: int, activation: str, gain: float) -> tuple[Array, Array]:
        # Mostly positive offsets keep a deep random network from magnifying rounding errors more than a trained one.
        gamma = gain * (1 + self._normal((channels,), 0.15))
        return gamma, gain * (0.7 * bool(activation) + self._normal((channels,), 0.3))

    def _normalize(self, layer: Layer, gain: float) -> Layer:
        gamma, beta = self._gamma_and_beta(layer.channels, layer.activation, gain)
        scale = gamma / np.sqrt(layer.samples.var((0, 1, 2)) + EPSILON)
        layer.bias = beta - layer.samples.mean((0, 1, 2)) * scale
        layer.weights = layer.weights * scale[:, None, None, None]
        layer.samples = layer.samples * scale + layer.bias
        return self._append(layer)

    def _append(self, layer: Layer) -> Layer:
        layer.samples = ACTIVATIONS[layer.activation](layer.samples)
        layer.name = f"{layer.kind}_{len(self.layers)}"
        self.layers.append(layer)
        return layer
