"""The TFLite delegate, inside LiteRT."""

import json
import runpy
import subprocess
import sys

import numpy as np
import pytest
from ai_edge_litert.interpreter import OpResolverType, load_delegate

import ulna
from test_tflite_operators import CASES
from tflite_files import VALID, Graph, LiteRT, Op, assert_close, const, in_parts, write, x

# What stays with the interpreter.
LEFT = {
    *("IF", "WHILE", "STABLEHLO_WHILE", "STABLEHLO_CASE", "STABLEHLO_COMPOSITE"),
    *("STABLEHLO_SCATTER", "STABLEHLO_REDUCE_WINDOW"),
    *("CALL_ONCE", "VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE"),
}
ONLY_ULNA = {"disable-tflite-runtime-fallback": True}
PLAIN = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
RNG = np.random.default_rng(0)


def delegated(content, options=ONLY_ULNA, kernels=OpResolverType.AUTO):
    return LiteRT(content, kernels, experimental_delegates=[load_delegate(ulna.delegate_path(), options)])


def part_count(runner):
    return sum(op["op_name"] == "DELEGATE" for op in runner.interpreter._get_ops_details())


def convolution(source, **options):
    return Op("CONV_2D", [source, x(3, 3, 3, 2).constant(), x(3).constant()], strideH=1, strideW=1, **options)


def hashed(source):
    """Puts an axis in front, and looks its only row up with an operator that ulna lacks."""
    table, row, found = x(1, *source.shape), x(1, *source.shape), x(1, dtype="uint8")
    lookup = Op("HASHTABLE_LOOKUP", [const([0]), const([0]), table], [row, found])
    return [Op("EXPAND_DIMS", [source, const(0)], table), lookup]


def dense():
    weights, bias = const([[1, 2, 3], [4, 5, 6]], "float32"), const([10, 20], "float32")
    return write(Graph(Op("FULLY_CONNECTED", [x(1, 3), weights, bias], keepNumDims=False)))


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_operator(case):
    content, stays = write(*case.graphs), bool(LEFT & set(case.kinds))
    runner = delegated(content, {} if stays else ONLY_ULNA, PLAIN)
    # A fault in one of LiteRT's own nodes shows through the delegate too.
    answers = [LiteRT(content)(*feed) for feed in case.feeds()] if stays and case.expect else case.answers()
    for arrays, want in zip(case.feeds(), answers, strict=True):
        assert_close([in_parts(array) for array in runner(*arrays)], want, **case.tolerance)


def test_public_models_give_their_answers(shared):
    check = runpy.run_path(str(shared / "check.py"))
    for path in sorted([*shared.glob("models/*.tflite"), *shared.glob("cases/*.tflite")]):
        if path.stem == "person_detect_int8":  # LiteRT can't open it.
            continue
        stays = path.stem.startswith(("wakeword", "if_", "while_"))
        runner, stored = (
            delegated(path.read_bytes(), {} if stays else ONLY_ULNA),
            dict(np.load(path.with_suffix(".npz"))),
        )
        for step in range(sum(key.endswith("_out0") for key in stored)):
            results = runner(*check["arrays"](stored, step, "in"))
            for got, want in zip(results, check["arrays"](stored, step, "out"), strict=True):
                error = check["error"](got, want, str(stored["metric"]), int(stored.get("top", 0)))
                assert error <= stored["tolerance"], path.name


@pytest.mark.parametrize("kernels", [OpResolverType.AUTO, PLAIN])
@pytest.mark.parametrize("is_whole", [True, False])
def test_inputs_are_resized(is_whole, kernels):
    first = convolution(x(1, 4, 4, 2), padding=VALID, outputs=x(1, 2, 2, 3))
    middle = [Op("NEG", first.outputs)] if is_whole else hashed(first.outputs[0])
    graph = Graph(first, *middle, Op("ABS", middle[-1].outputs[:1]))
    runner, plain = delegated(write(graph), {}, kernels), LiteRT(write(graph))
    for shape in [(1, 4, 4, 2), (3, 4, 4, 2), (2, 4, 4, 2), (2, 7, 5, 2), (1, 4, 4, 2)]:
        image = x(*shape).sample(RNG)
        runner.interpreter.resize_tensor_input(0, shape)
        runner.interpreter.allocate_tensors()
        (want,) = plain(image)
        assert tuple(runner.interpreter.get_output_details()[0]["shape"]) == want.shape
        assert_close(runner(image), [want])


def test_a_model_is_loaded_again_only_for_a_dimension_that_first_changes(tmp_path):
    runner = delegated(dense(), {"serialize-to-dot": tmp_path / "graph.dot"})
    loads = []
    for batch in (1, 2, 3, 1):
        runner(np.ones((batch, 3), "f"))
        loads.append((tmp_path / "graph.dot").exists())
        (tmp_path / "graph.dot").unlink(missing_ok=True)
    assert loads == [True, True, False, False]


def test_a_bad_size_is_an_error_that_loses_nothing():
    runner = delegated(write(Graph(convolution(x(1, 4, 4, 2)))))
    image = x(1, 4, 4, 2).sample(RNG)
    before = runner(image)
    with pytest.raises(RuntimeError, match=r"ulna: node 0 \(CONV_2D\)"):
        runner(np.ones((1, 4, 4, 3), "f"))
    assert_close(runner(image), before)


def test_a_placeholder_size_may_be_too_small():
    source = x(1, 1, 1, 2, fields={"shapeSignature": [1, -1, -1, 2]})
    content, image = write(Graph(convolution(source, padding=VALID))), x(1, 5, 4, 2).sample(RNG)
    assert_close(delegated(content)(image), LiteRT(content)(image))


def test_a_shape_that_depends_on_data_reaches_the_interpreter_s_nodes():
    found = Op("UNIQUE", [x(6)], [x(1), x(dtype="int32")], idxOutType=2)
    middle = hashed(found.outputs[0])
    content = write(Graph(found, *middle, Op("ABS", middle[-1].outputs[:1])))
    runner, plain = delegated(content, {}, PLAIN), LiteRT(content)
    for numbers in np.float32([[1, 1, 2, 2, 1, 1], [1, 2, 3, 4, 5, 6], [7] * 6]):
        assert_close(runner(numbers), plain(numbers))


def test_other_nodes_stay_with_the_interpreter(capfd, tmp_path):
    weights = Op("DEQUANTIZE", [x(3, 3, dtype="float16").constant()], x(3, 3))
    first = Op("FULLY_CONNECTED", [x(2, 3), *weights.outputs, None], x(2, 3), keepNumDims=False)
    middle = hashed(first.outputs[0])
    last = Op("FULLY_CONNECTED", [middle[-1].outputs[0], *weights.outputs, None], keepNumDims=False)
    content, rows = write(Graph(weights, first, *middle, last)), x(2, 3).sample(RNG)
    runner = delegated(content, {"serialize-to-dot": tmp_path / "graph.dot"})
    assert_close(runner(rows), LiteRT(content)(rows))
    assert "node 3 (HASHTABLE_LOOKUP)" in capfd.readouterr().err
    # Both parts have the weights as a constant.
    graphs = [path.read_text() for path in tmp_path.iterdir()]
    assert len(graphs) == part_count(runner) == 2
    assert not any("float32[3, 3]" in line and "->" in line for graph in graphs for line in graph.splitlines())
    with pytest.raises(RuntimeError, match=r"does not take these nodes:\n  node 3 \(HASHTABLE_LOOKUP\)"):
        delegated(content)


def test_the_interpreter_keeps_and_resets_the_state():
    case = next(case for case in CASES if case.kinds == ["UNIDIRECTIONAL_SEQUENCE_LSTM"])
    runner, feed = delegated(write(*case.graphs)), case.feeds()[0]
    first = runner(*feed)
    assert not np.allclose(runner(*feed)[0], first[0])
    runner.interpreter.reset_all_variables()
    assert_close(runner(*feed), first, error=0)


def test_interpreters_share_a_delegate():
    shared = [load_delegate(ulna.delegate_path(), ONLY_ULNA)]
    negate, square = (
        LiteRT(write(Graph(Op(kind, [x(1)]))), experimental_delegates=shared) for kind in ("NEG", "SQUARE")
    )
    assert (negate(np.float32([3])), square(np.float32([3]))) == ([-3], [9])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backend": "CpuAcc"}, 'option "backend": there is no such option'),
        ({"backends": "Abacus"}, 'there is no backend "Abacus"'),
        ({"backends": ""}, "the list of backends is empty"),
        ({"number-of-threads": "2x"}, 'it must be a number from 0 to 64, not "2x"'),
        ({"enable-fast-math": "maybe"}, "it must be true or false"),
        ({"logging-severity": "loud"}, "it must be trace, debug"),
        ({"cpu.colour": "red"}, "colour"),
        ({"dynamic-backends-path": "missing.so"}, "missing.so"),
    ],
)
def test_a_bad_option_is_an_error(options, message):
    with pytest.raises(ValueError, match=message):
        load_delegate(ulna.delegate_path(), options)


def test_every_key_without_a_meaning_is_named(capfd):
    keys = """infer-output-shape allow-expanded-dims memory-import save-cached-network cached-network-filepath
        gpu-tuning-level gpu-tuning-file gpu-mlgo-tuning-file gpu-enable-profiling gpu-kernel-profiling-enabled
        enable-external-profiling timeline-profiling outgoing-capture-file incoming-capture-file
        file-only-external-profiling counter-capture-period profiling-file-format""".split()  # noqa: SIM905
    options = dict.fromkeys(keys, 1) | {"backends": "EthosNAcc,CpuAcc", "logging-severity": "fatal"}
    assert delegated(dense(), options)(np.ones((1, 3), "f"))[0].tolist() == [[16, 35]]
    messages = capfd.readouterr().err
    assert all(f'option "{key}" has no effect' in messages for key in keys)
    assert 'there is no backend "EthosNAcc"' in messages


@pytest.mark.parametrize(
    ("name", "backend"), [("CpuRef", "reference"), ("CpuAcc", "cpu"), ("CpuRef , CpuAcc", "reference")]
)
def test_the_graph_is_drawn_with_its_backend(name, backend, tmp_path):
    options = {"backends": name, "serialize-to-dot": tmp_path / "graph.dot", "enable-fast-math": "TRUE"}
    delegated(dense(), options | {"number-of-threads": 2, "reduce-fp32-to-fp16": 0})(np.ones((1, 3), "f"))
    assert backend in (tmp_path / "graph.dot").read_text()


def test_tensors_are_printed(capfd):
    delegated(dense(), {"debug-data": True})(np.ones((1, 3), "f"))
    last = json_lines(capfd.readouterr().out)[-1]
    assert [last[key] for key in ("layerName", "shape", "min", "max", "data")] == ["t3", [1, 2], 16, 35, [[16, 35]]]


@pytest.mark.parametrize("detail", [1, 2])
def test_the_profile_is_printed_at_the_end(detail, capfd):
    runner = delegated(dense(), {"enable-internal-profiling": 1, "internal-profiling-detail": detail})
    for _ in range(3):
        assert runner(np.ones((1, 3), "f"))[0].tolist() == [[16, 35]]
    del runner
    profile = json.loads(capfd.readouterr().out)["ArmNN"]
    assert profile["layer_details_#0"][0]["Backend"] == "cpu"
    if detail == 1:
        assert len(profile["inference_measurements_#1"]["Wall clock time_#1"]["raw"]) == 3
    else:
        assert len(profile) == 1


def test_it_needs_no_import_of_ulna(tmp_path):
    script = f"""
from ai_edge_litert.interpreter import load_delegate
load_delegate({ulna.delegate_path()!r}, {{"dynamic-backends-path": {str(tmp_path)!r}}})"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert "has no file named VENDOR_NAME_backend.so" in done.stderr


def test_the_example_runs(root, tmp_path, monkeypatch, capfd):
    (tmp_path / "dense.tflite").write_bytes(dense())
    monkeypatch.setattr(sys, "argv", ["delegate.py", str(tmp_path / "dense.tflite")])
    runpy.run_path(str(root / "examples/delegate.py"))
    printed = capfd.readouterr()
    assert "[[16. 35.]]" in printed.out
    assert "takes 1 of 1 nodes" in printed.err
