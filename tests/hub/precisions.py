"""Checks each precision's promise on trained weights, against the reference backend.

usage: precisions.py FOLDER PICTURE...

FOLDER is the download cache. Needs huggingface_hub, safetensors, onnx and pillow.
"""

import sys

import numpy as np
from compare import error, sentences
from huggingface_hub import hf_hub_download
from onnx import TensorProto, helper, numpy_helper
from PIL import Image
from safetensors.numpy import load_file

import ulna

PROMISES = {"f32": 1e-5, "fast": 1e-3, "bf16": np.inf}


def resnet50(weights):
    nodes = []

    def add(op, *inputs, **attributes):
        nodes.append(helper.make_node(op, inputs, [f"{op}_{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def layer(x, conv, norm, stride=1):
        pad = weights[f"{conv}.weight"].shape[-1] // 2
        x = add("Conv", x, f"{conv}.weight", strides=[stride] * 2, pads=[pad] * 4)
        parts = ("weight", "bias", "running_mean", "running_var")
        return add("BatchNormalization", x, *(f"{norm}.{part}" for part in parts))

    x = add("Relu", layer("image", "conv1", "bn1", 2))
    x = add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage, blocks in enumerate([3, 4, 6, 3], 1):
        for block in range(blocks):
            name, stride = f"layer{stage}.{block}", 2 if block == 0 and stage > 1 else 1
            y = add("Relu", layer(x, f"{name}.conv1", f"{name}.bn1"))
            y = add("Relu", layer(y, f"{name}.conv2", f"{name}.bn2", stride))
            shortcut = x if block else layer(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
            x = add("Relu", add("Add", layer(y, f"{name}.conv3", f"{name}.bn3"), shortcut))
    logits = add("Gemm", add("Flatten", add("GlobalAveragePool", x)), "fc.weight", "fc.bias", transB=1)
    graph = helper.make_graph(
        nodes,
        "resnet50",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, [1, 3, 224, 224])],
        [helper.make_tensor_value_info(logits, TensorProto.FLOAT, [1, 1000])],
        [numpy_helper.from_array(array, name) for name, array in weights.items() if array.dtype == np.float32],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]).SerializeToString()


def picture(path):
    pixels = np.asarray(Image.open(path).convert("RGB").resize((224, 224))) / 255
    return {"image": ((pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).transpose(2, 0, 1)[None].astype("f")}


def main(folder, *pictures):
    weights = load_file(hf_hub_download("timm/resnet50.a1_in1k", "model.safetensors", cache_dir=folder))
    encoder = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", cache_dir=folder)
    is_kept = True
    for name, source, feeds in [
        ("ResNet-50", resnet50(weights), list(map(picture, pictures))),
        ("MiniLM", encoder, list(sentences(np.random.default_rng(0)))),
    ]:

        def answers(source=source, feeds=feeds, **options):
            model = ulna.load(source, **options)
            return [model.run(feed)[model.outputs[0].name] for feed in feeds]

        wanted = answers(backends=["reference"])
        for precision, promise in PROMISES.items():
            largest = max(map(error, answers(precision=precision), wanted))
            print(f"{name}, {precision}: {largest:.1e}")
            is_kept &= largest <= promise
    return int(not is_kept)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
