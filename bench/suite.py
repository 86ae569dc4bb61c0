"""Builds the benchmark suite: public architectures with seeded weights, each with an input and its answer."""

import argparse
import importlib
import itertools
import logging
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx

from answers import Answers, Array
from engines import keep_peers_offline
from networks import classifiers, decoder, transformers, untuned
from networks.convnet import SIDE, ConvNet, sample_pictures, tiled
from networks.to_onnx import OnnxGraph, to_onnx
from networks.to_tflite import FORMS, stored_input, to_tflite
from workloads import DECODED_TOKENS

TOKENS = 128
LARGE_SIDE = 704  # 9.9 times the area.
# Two right engines drift apart on a quantized network, since a rounding difference grows from layer to layer.
CHECKS = {"float32": ("max", 2e-5), "int8": ("l2", 0.1)}


class Model(NamedTuple):
    name: str
    contents: bytes
    inputs: list[Array]
    kind: str = "float32"  # A key of CHECKS.


Build = Callable[[ConvNet], ConvNet]
Group = Iterator[tuple[str, Iterable[Model]]]  # Folders, and models for them.


def plain_answer(path: Path, inputs: list[Array]) -> Array:
    """From the format's own engine, with its optimizer off."""
    if path.suffix == ".tflite":
        litert: Any = importlib.import_module("ai_edge_litert.interpreter")  # Only some releases have annotations.
        plain = litert.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        interpreter = litert.Interpreter(str(path), experimental_op_resolver_type=plain)
        interpreter.allocate_tensors()
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], inputs[0])
        interpreter.invoke()
        return np.asarray(interpreter.get_tensor(interpreter.get_output_details()[0]["index"]))
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    names = [tensor.name for tensor in session.get_inputs()]
    return np.asarray(session.run(None, dict(zip(names, inputs, strict=True)))[0])


def quantize(model: onnx.ModelProto, samples: Array | None = None) -> bytes:
    """By ONNX Runtime's own tool, in the forms that it runs fastest: QDQ with samples, and dynamic without."""
    from onnxruntime import quantization

    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "float32.onnx"), Path(folder, "int8.onnx")
        onnx.save(model, source)
        # Weights of seven bits don't saturate its AVX2 kernels.
        settings = {"per_channel": True, "reduce_range": True}
        if samples is None:
            quantization.quantize_dynamic(source, target, **settings)
        else:
            feeds = ({"image": batch} for batch in samples)
            reader = argparse.Namespace(get_next=lambda: next(feeds, None))
            quantization.quantize_static(
                source, target, reader, activation_type=quantization.QuantType.QUInt8, **settings
            )
        return target.read_bytes()


def planar(pictures: Array) -> Array:
    return np.ascontiguousarray(pictures.transpose(0, 3, 1, 2))


def onnx_forms(build: Build, pictures: Array, has_qdq: bool) -> Iterator[Model]:
    batch, side = pictures.shape[:2]
    net = build(ConvNet())
    model = to_onnx(net, batch, side)
    yield Model(f"{build.__name__}.onnx", model.SerializeToString(), [planar(pictures)])
    if has_qdq:
        samples = planar(tiled(net.image.samples, side))[:, None].repeat(batch, 1)
        yield Model(f"{build.__name__}_qdq.onnx", quantize(model, samples), [planar(pictures)], "int8")


def tflite_forms(build: Build, pictures: Array) -> Iterator[Model]:
    net = build(ConvNet(pads_as_tensorflow=build is not classifiers.resnet50))
    for suffix, kind in [("f32", "float32"), ("int8", "int8")]:
        contents, stored = to_tflite(net, len(pictures), FORMS[kind]), stored_input(net, pictures, FORMS[kind])
        yield Model(f"{build.__name__}_{suffix}.tflite", contents, [stored], kind)


def minilm_forms(batch: int, random: np.random.Generator) -> Iterator[Model]:
    ids = random.integers(transformers.VOCABULARY, size=(batch, TOKENS))
    sentence = [ids, np.ones_like(ids), np.zeros_like(ids)]
    model = transformers.minilm_l6()
    yield Model("minilm_l6.onnx", model.SerializeToString(), sentence)
    yield Model("minilm_l6_dynamic.onnx", quantize(model), sentence, "int8")


def tiny_perceptron(random: np.random.Generator) -> Model:
    """About ten microseconds in ONNX Runtime, most of which is the call."""
    graph = OnnxGraph()
    x = graph.input("features", [1, 64])
    for inputs, outputs in itertools.pairwise([64, 128, 128, 128, 10]):
        x = graph.add("Gemm", x, random.normal(0, inputs**-0.5, (inputs, outputs)), random.normal(0, 0.1, outputs))
        x = graph.add("Softmax" if outputs == 10 else "Relu", x)
    features = random.standard_normal((1, 64), np.float32)
    return Model("perceptron.onnx", graph.finish("scores", [1, 10]).SerializeToString(), [features])


def main_models(batch: int, random: np.random.Generator) -> Iterator[Model]:
    pictures = sample_pictures(batch, random)
    for build, has_qdq in [
        (classifiers.mobilenet_v2, True),
        (classifiers.mobilenet_v3_small, False),
        (classifiers.efficientnet_b0, False),
        (classifiers.resnet18, False),
        (classifiers.resnet50, True),
    ]:
        yield from onnx_forms(build, pictures, has_qdq)
    for build in (classifiers.mobilenet_v1, classifiers.mobilenet_v2, classifiers.resnet50):
        yield from tflite_forms(build, pictures)
    yield Model("vit_small.onnx", transformers.vit_small(batch).SerializeToString(), [planar(pictures)])
    yield from minilm_forms(batch, random)


def main_group(batch: int, random: np.random.Generator) -> Group:
    return ((model.kind, [model]) for model in main_models(batch, random))


def untuned_group(batch: int, random: np.random.Generator) -> Group:
    pictures = sample_pictures(batch, random)
    for build, has_qdq in [(untuned.densenet121, False), (untuned.shufflenet_v2, True), (untuned.unet, True)]:
        yield "untuned", onnx_forms(build, pictures, has_qdq)
    for write, side in [(untuned.convnext_tiny, SIDE), (untuned.yolov8n, untuned.YOLO_SIDE)]:
        contents = write(batch).SerializeToString()
        yield "untuned", [Model(f"{write.__name__}.onnx", contents, [planar(tiled(pictures, side))])]


def scenarios_group(_batch: int, random: np.random.Generator) -> Group:
    pictures = sample_pictures(8, random)
    yield "scenarios/tiny", [tiny_perceptron(random)]
    yield "scenarios/picture", onnx_forms(classifiers.mobilenet_v2, pictures[:1], has_qdq=False)
    yield "scenarios/picture", tflite_forms(classifiers.mobilenet_v2, pictures[:1])
    yield "scenarios/sentence", minilm_forms(1, random)
    text = decoder.text(DECODED_TOKENS, random)
    yield "scenarios/decoder", [Model("distilgpt2.onnx", decoder.distilgpt2().SerializeToString(), text)]
    for folder, inputs in [("batch", pictures), ("large_picture", tiled(pictures[:1], LARGE_SIDE))]:
        for build in (classifiers.mobilenet_v2, classifiers.resnet18):
            yield f"scenarios/{folder}", onnx_forms(build, inputs, has_qdq=True)
    yield "scenarios/batch", minilm_forms(len(pictures), random)


GROUPS = {"main": main_group, "untuned": untuned_group, "scenarios": scenarios_group}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="gets the folders float32 and int8, or one named as the group")
    parser.add_argument("--group", choices=GROUPS, default="main")
    parser.add_argument("--batch", type=int, default=1, help="the scenarios have their own")
    arguments = parser.parse_args()
    keep_peers_offline()
    logging.disable(logging.WARNING)  # The quantizer's advice.
    for folder, models in GROUPS[arguments.group](arguments.batch, np.random.default_rng(1)):
        for name, contents, inputs, kind in models:
            path = arguments.folder / folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(contents)
            Answers(inputs, [plain_answer(path, inputs)], *CHECKS[kind]).write(path.with_suffix(".npz"))
            print(f"{path}: {len(contents) / 1e6:.1f} MB", flush=True)


if __name__ == "__main__":
    main()
