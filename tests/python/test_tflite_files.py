"""The TFLite file format: names, shapes, buffers, metadata, what is refused, and damage."""

import io
import logging
import zipfile

import flatbuffers
import numpy as np
import pytest

import tflite_flow_cases
import ulna
from test_tflite_operators import CASES
from tflite_files import TANH, Graph, LiteRT, Op, assert_close, build, const, given, pack, run, schema, table, write, x


def dense():
    return Graph(Op("FULLY_CONNECTED", [x(2, 3), x(4, 3).constant(), x(4).constant()], keepNumDims=False))


def test_open_dimensions_may_change():
    source, pooled, shape, rows, target = x(1, 4, 4, 2), x(), x(dtype="int32"), x(dtype="int32"), x(dtype="int32")
    source.fields["shapeSignature"] = [-1, -1, 4, 2]
    content = write(
        Graph(
            Op("CONV_2D", [source, x(3, 3, 3, 2).constant(), x(3).constant()], pooled, strideH=2, strideW=2),
            Op("SHAPE", [pooled], shape, outType=2),
            Op("STRIDED_SLICE", [shape, const([0]), const([1]), const([1])], rows, shrinkAxisMask=1),
            Op("PACK", [rows, const(-1)], target, valuesCount=2),
            Op("RESHAPE", [pooled, target]),
        )
    )
    model = ulna.load(content)
    assert tuple(model.inputs[0].shape) == (None, None, 4, 2)
    for batch, height in [(1, 4), (3, 7)]:
        image = x(batch, height, 4, 2).sample(np.random.default_rng(0))
        assert_close(run(model, [image]), LiteRT(content)(image))


def test_a_signature_is_chosen_by_name():
    def signature(key, subgraph):
        inputs, outputs = [table("TensorMap", name="x", tensorIndex=0)], [table("TensorMap", name="y", tensorIndex=1)]
        return table("SignatureDef", signatureKey=key, subgraphIndex=subgraph, inputs=inputs, outputs=outputs)

    file = build(Graph(Op("NEG", [x(2)])), Graph(Op("SQUARE", [x(2)])))
    file.signatureDefs = [signature("negate", 0), signature("square", 1)]
    numbers = np.float32([2, 3])
    first = ulna.load(pack(file))
    assert first.metadata["signatures"] == "negate,square"
    assert first.run({"t0": numbers})["t1"].tolist() == [-2, -3]
    assert ulna.load(pack(file), signature="square").run({"x": numbers})["y"].tolist() == [4, 9]
    with pytest.raises(ulna.Error, match='no signature "cube"; the file has negate,square'):
        ulna.load(pack(file), signature="cube")


def test_names_are_made_unique():
    inputs = [x(2, fields={"name": name}) for name in ["a", "a", ""]]
    assert [info.name for info in ulna.load(write(Graph(Op("ADD_N", inputs)))).inputs] == ["a", "a_1", "input_2"]


def test_buffers_may_follow_the_flatbuffer_unaligned():
    file = build(dense())
    numbers = np.ones((2, 3), np.float32)
    want = LiteRT(pack(file))(numbers)
    start, tail = 2001, b""
    for buffer in file.buffers[1:]:
        buffer.offset, buffer.size = start + len(tail), len(buffer.data)
        tail, buffer.data = tail + buffer.data.tobytes(), None
    content = pack(file).ljust(start, b"\0") + tail
    assert_close(run(ulna.load(content), [numbers]), want)
    with pytest.raises(ulna.Error, match="cut off"):
        ulna.load(content[:-1])


def test_an_integer_bias_has_the_scale_of_the_sums():
    inputs = [x(1, 1, dtype="int8", scale=0.5), const([[2], [4]], "int8", scale=[0.5, 0.25])]
    bias = const([8, 8], scale=[9.0, 9.0], axis=3)
    model = ulna.load(write(Graph(Op("FULLY_CONNECTED", [*inputs, bias], x(dtype="int8", scale=0.125)))))
    assert model(np.int8([[1]])).tolist() == [[20, 12]]


def test_a_fused_tanh_is_applied():
    model = ulna.load(write(Graph(Op("ADD", [x(2), const(1, "float32")], fusedActivationFunction=TANH))))
    assert_close([model(np.float32([0, 1]))], [np.tanh(np.float32([1, 2]))])


def test_a_variable_that_is_never_assigned_keeps_its_first_value():
    main = Graph(Op("CALL_ONCE", [], [], initSubgraphIndex=1), Op("READ_VARIABLE", [const(7)], x(2)))
    doubled = Op("ADD", [const([1, 2], "float32")] * 2)
    model = ulna.load(write(main, Graph(doubled, Op("ASSIGN_VARIABLE", [const(7), *doubled.outputs], []))))
    assert [model().tolist() for _ in range(2)] == [[2, 4], [2, 4]]


def description():
    """Metadata with a name, the input's normalization and the output's labels."""
    builder = flatbuffers.Builder()

    def record(*fields):
        builder.StartObject(len(fields))
        for slot, value in enumerate(fields):
            if isinstance(value, bytes):
                builder.PrependUint8Slot(slot, value[0], 0)
            elif value:
                builder.PrependUOffsetTRelativeSlot(slot, value, 0)
        return builder.EndObject()

    def one(item):
        builder.StartVector(4, 1, 4)
        builder.PrependUOffsetTRelative(item)
        return builder.EndVector()

    mean, deviation = (builder.CreateNumpyVector(np.float32(numbers)) for numbers in ([1, 2, 3.5], [127.5]))
    source = record(0, 0, 0, 0, one(record(b"\1", record(mean, deviation))))
    result = record(0, 0, 0, 0, 0, 0, one(record(builder.CreateString("labels.txt"), 0, b"\2")))
    subgraphs = one(record(0, 0, one(source), one(result)))
    builder.Finish(record(builder.CreateString("Tiny"), builder.CreateString("Sorts."), 0, subgraphs), b"M001")
    return bytes(builder.Output())


def described(metadata, compression=zipfile.ZIP_STORED):
    file = build(dense())
    file.metadata = [table("Metadata", name="TFLITE_METADATA", buffer=len(file.buffers))]
    file.buffers.append(table("Buffer", data=list(metadata)))
    content = io.BytesIO(pack(file))
    with zipfile.ZipFile(content, "a", compression) as archive:
        archive.writestr("other.txt", "no")
        archive.writestr("labels.txt", "\ufeffcat\r\n\nsea lion\nant\n\r\n")
    return content.getvalue()


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_metadata_and_labels(compression):
    model = ulna.load(described(description(), compression))
    assert model.metadata == {"name": "Tiny", "description": "Sorts.", "mean": "1,2,3.5", "std": "127.5"}
    assert model.labels == ["cat", "", "sea lion", "ant"]


@pytest.mark.parametrize(
    ("content", "warning"),
    [
        (described(description()[:40]), "metadata is damaged"),
        (described(description()).replace(b"sea lion", b"sea bass"), "can't be read"),
    ],
    ids=["metadata", "checksum"],
)
def test_damaged_metadata_is_a_warning(content, warning, caplog):
    with caplog.at_level(logging.WARNING):
        assert ulna.load(content).labels == []
    assert warning in caplog.text


def test_a_missing_archive_is_no_warning(caplog):
    with caplog.at_level(logging.INFO):
        assert ulna.load(described(description())[:-30]).labels == []
    assert [record.levelno for record in caplog.records if "labels" in record.message] == [logging.INFO]


def test_all_unsupported_operators_are_named_at_once():
    a, b, c, words = x(2, 3), x(2, 3), x(3, 2), x(2, fields={"type": schema.TensorType.STRING})
    content = write(
        Graph(
            Op("Blend", [x(2, 3)], a),
            Op("HASHTABLE_IMPORT", [a], []),
            Op("LSH_PROJECTION", [a], b),
            Op("TRANSPOSE", [b, given([1, 0])], c),
            Op("EQUAL", [words, c], x(2, dtype="bool")),
        )
    )
    with pytest.raises(ulna.Error) as error:
        ulna.load(content)
    for part in ["Blend", "HASHTABLE_IMPORT", "LSH_PROJECTION", "TRANSPOSE", "not constant", "STRING"]:
        assert part in str(error.value)


def calls(subgraph, times=1):
    chain = [x(2) for _ in range(times + 1)]
    options = {"decompositionSubgraphIndex": subgraph}
    return Graph(*(Op("STABLEHLO_COMPOSITE", [chain[i]], chain[i + 1], **options) for i in range(times)))


def changed(path, value):
    file = build(dense())
    *steps, last = path.split(".")
    holder = file
    for step in steps:
        holder = holder[int(step)] if step.isdigit() else getattr(holder, step)
    setattr(holder, last, value)
    return pack(file)


def sparse_with_index(index):
    tensor = tflite_flow_cases.as_sparse(x(6, 8).constant(), (1, 1))
    tensor.fields["sparsity"].dimMetadata[1].arrayIndices.values[0] = index
    return write(Graph(Op("DENSIFY", [tensor])))


FAULTS = {
    "empty": b"",
    "not a TFLite": b"\x89PNG\r\n\x1a\n" + bytes(99),
    "damaged or cut off": write(dense())[:200],
    "version 2": changed("version", 2),
    "no subgraph 0": changed("subgraphs", []),
    "no outputs": changed("subgraphs.0.outputs", []),
    "no operator code 5": changed("subgraphs.0.operators.0.opcodeIndex", 5),
    "FULLY_CONNECTED.*no tensor 99": changed("subgraphs.0.operators.0.inputs", [0, 99]),
    "input 1 is missing": changed("subgraphs.0.operators.0.inputs", [0]),
    "input 0 is missing": write(Graph(Op("TILE", [None, given([1])], x()))),
    "read before it is written": changed("subgraphs.0.operators.0.inputs", [3, 1]),
    "has 2 outputs, not 1": changed("subgraphs.0.operators.0.outputs", [3, 0]),
    "no buffer 77": changed("subgraphs.0.tensors.1.buffer", 77),
    "only 48 bytes": changed("subgraphs.0.tensors.1.shape", [5, 3]),
    "has shape .-4, 3.": changed("subgraphs.0.tensors.1.shape", [-4, 3]),
    "declared as int32": changed("subgraphs.0.tensors.3.type", schema.TensorType.INT32),
    "index 8 is outside 8": sparse_with_index(8),
    "3 scales do not fit": write(Graph(Op("DEQUANTIZE", [x(2, 4, dtype="int8", scale=[1.0, 2.0, 3.0])], x()))),
    "is outside": write(Graph(Op("SLICE", [x(4), const([2]), const([3])]))),
    "strides": write(Graph(Op("CONV_2D", [x(1, 2, 2, 1), x(1, 1, 1, 1), None]))),
    "options are damaged": write(Graph(Op("MaxPool3D", [x(1, 1, 1, 1, 1)], custom=b"\xff" * 9))),
    "before it has a value": write(Graph(Op("READ_VARIABLE", [const(0)], x()))),
    "nested more than": write(calls(0)),
    "too often": write(*(calls(i + 1, 3) for i in range(25)), Graph(inputs=(same := [x(2)]), outputs=same)),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_is_named(message):
    with pytest.raises(ulna.Error, match=message):
        ulna.load(FAULTS[message])


def test_random_damage_gives_a_model_or_an_error():
    rng = np.random.default_rng(0)
    files = [write(*case.graphs) for case in {case.kinds[0]: case for case in CASES}.values()]
    refused = 0
    for content in [*files, described(description())] * 10:
        damaged = np.frombuffer(content, np.uint8).copy()
        damaged[rng.integers(8, len(damaged), 2)] = rng.choice([0, 1, 2, 5, 255], 2)
        try:
            ulna.load(damaged.tobytes(), backends="reference", optimize=False)
        except ulna.Error:
            refused += 1
    assert len(files) < refused < 10 * len(files)


def test_public_files(shared):
    model = ulna.load(shared / "models" / "mobilenet_v2_int8.tflite")
    assert (model.labels[286], model.metadata["mean"]) == ("Egyptian cat", "127.5")
    with pytest.raises(ulna.Error, match="(?s)SignalWindow.*SignalFilterBankLog|SignalFilterBankLog.*SignalWindow"):
        ulna.load(shared / "samples" / "micro_speech_frontend_int8.tflite")
