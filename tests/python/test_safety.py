"""Limits, cancelling, real time, forks, and files that change."""

import os
import resource
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import armnn_files
import tflite_files
import ulna
from tflite_files import Graph, Op, x
from tiny import ADD, COUNTER, command, onnx_bytes, onnx_model, program

ENDLESS = """(int64 trips) => (float y) {
    zero = Constant<value = float {0}>()  yes = Constant<value = bool {1}>()
    y = Loop<body = body (int64 i, bool on, float a) => (bool still, float b) {
        one = Constant<value = float {1}>()  still = Identity(on)  b = Add(a, one)
    }>(trips, yes, zero)
}"""
FOREVER = 2**62
SPREAD = "(int64[1] size) => (float y) { all = ConstantOfShape(size)  e = Exp(all)  y = ReduceSum<keepdims = 0>(e) }"


def cap():
    resource.setrlimit(resource.RLIMIT_AS, (2 << 30,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (20,) * 2)


def script(text, *arguments):
    folders = os.pathsep.join([str(Path(__file__).parent), str(Path(ulna.__file__).parents[1])])
    environment = os.environ | {"PYTHONPATH": folders, "OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run(
        [sys.executable, "-c", text, *map(str, arguments)], capture_output=True, text=True, timeout=300, env=environment
    )
    assert done.returncode == 0, done.stderr


def chain(kind, length, size):
    """Work on constants, in a file that is small beside it."""
    steps = " ".join(f"c{i + 1} = {kind.format(f'c{i}')}" for i in range(length))
    return onnx_bytes(f"""(float x) => (float y) {{
        size = Constant<value = int64[2] {{{size}, {size}}}>()
        c0 = ConstantOfShape<value = float[1] {{1}}>(size)  {steps}  y = Add(x, c{length})
    }}""")


def many_large_constants():
    fills = " ".join(f"c{i} = ConstantOfShape<value = float[1] {{{i}}}>(size)" for i in range(2000))
    names = ", ".join(f"c{i}" for i in range(2000))
    return onnx_bytes(
        f"(float x) => (float y) {{ size = Constant<value = int64[1] {{1000000}}>()  {fills}  y = Sum(x, {names}) }}"
    )


def sparse_weights(*sizes):
    model = onnx_model("(float x) => (float y) { y = Neg(x) }")
    for i, size in enumerate(sizes):
        values, places = numpy_helper.from_array(np.float32([1]), f"w{i}"), numpy_helper.from_array(np.int64([0]))
        model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, places, [size]))
    return model.SerializeToString()


def nested_branches(depth):
    """As raw fields, since protobuf refuses to nest so deep."""

    def field(number, content):
        size, prefix = len(content), bytes([number << 3 | 2])
        while size > 127:
            prefix, size = prefix + bytes([size & 127 | 128]), size >> 7
        return prefix + bytes([size]) + content

    graph = b""
    for _ in range(depth):
        graph = field(1, field(5, field(6, graph)))
    return b"\x08\x09" + field(7, graph)


def too_many_nodes():
    model = onnx_model("(float x) => (float y) { y = Neg(x) }")
    model.graph.MergeFromString(b"\x0a\x00" * 500_000)
    return model.SerializeToString()


REFUSED = {
    "more than 8 axes": lambda: onnx_bytes("(float[1, 1, 1, 1, 1, 1, 1, 1, 1] x) => (float y) { y = Neg(x) }"),
    "nested more than 48": lambda: nested_branches(10_000),
    "limit of 500000, which max_nodes": too_many_nodes,
    "which max_memory": lambda: sparse_weights(1 << 29),
    "on top of 8388608": lambda: sparse_weights(1 << 20, 1 << 20, 255 << 20),
}


@pytest.mark.parametrize("message", REFUSED)
def test_past_a_limit_is_refused_under_a_cap(tmp_path, message):
    (tmp_path / "m.onnx").write_bytes(REFUSED[message]())
    assert message in command("inspect", tmp_path / "m.onnx", status=1, preexec_fn=cap).stderr


@pytest.mark.parametrize(
    "make",
    [
        lambda: chain("Neg({})", 1, 1_000_000),
        lambda: chain("Concat<axis = 0>({0}, {0})", 40, 2),
        lambda: chain("MatMul({0}, {0})", 100, 1000),
        many_large_constants,
    ],
    ids=["one huge", "doubling", "slow", "many"],
)
def test_constant_folding_stays_under_a_cap(tmp_path, make):
    (tmp_path / "m.onnx").write_bytes(make())
    command("inspect", tmp_path / "m.onnx", preexec_fn=cap)


def two_negations():
    first = Op("NEG", [x(2)], x(2))
    return tflite_files.write(Graph(first, Op("NEG", first.outputs, x(2))))


def armnn_sum():
    return armnn_files.one_layer("Addition", [armnn_files.X, armnn_files.Y], armnn_files.info(armnn_files.X.shape))


@pytest.mark.parametrize(("make", "nodes"), [(lambda: onnx_bytes(ADD), 2), (two_negations, 2), (armnn_sum, 4)])
def test_the_limit_on_nodes_is_an_option(make, nodes):
    ulna.load(make(), max_nodes=nodes)
    with pytest.raises(ulna.Error, match=f"limit of {nodes - 1}, which max_nodes"):
        ulna.load(make(), max_nodes=nodes - 1)


@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_a_run_past_the_memory_limit_fails_and_the_next_works(backend):
    session = ulna.load(onnx_bytes(SPREAD), max_memory=1 << 20, backends=backend).session()
    for _ in range(20):
        with pytest.raises(ulna.Error, match="limit of 1048576, which max_memory"):
            session([1 << 20])
        assert session([50_000]) == 50_000
    with pytest.raises(ulna.Error, match="max_memory"):
        ulna.load(onnx_bytes(SPREAD))([1 << 42])


def test_outputs_must_fit_but_do_not_count_once_they_are_returned():
    model = ulna.load(onnx_bytes("(int64[1] size) => (float[n] y) { y = ConstantOfShape(size) }"), max_memory=1 << 20)
    assert sum(len(kept) for kept in [model([200_000]) for _ in range(10)]) == 2_000_000
    with pytest.raises(ulna.Error, match="max_memory"):
        model([300_000])


def test_the_memory_limit_ends_a_loop_that_stacks_without_end():
    stacking = """(int64 trips, float[m] x) => (int64[n] y, float[k] z) {
        y = Loop<body = body (int64 i, bool on) => (bool still, int64 item) {
            still = Identity(on)  item = Neg(i)
        }>(trips, "")
        z = Neg(x)
    }"""
    session = ulna.load(onnx_bytes(stacking), max_memory=1 << 18).session()
    with pytest.raises(ulna.Error, match="Loop.*max_memory"):
        session(FOREVER, [0.0])
    assert session(3, np.zeros(60_000, "f4"))[0].tolist() == [0, -1, -2]


def test_the_command_takes_the_limits(tmp_path):
    (tmp_path / "m.onnx").write_bytes(sparse_weights(1 << 20))
    assert "max_memory" in command("inspect", tmp_path / "m.onnx", "--max-memory", 3, status=1).stderr
    command("inspect", tmp_path / "m.onnx", "--max-memory", 5)
    (tmp_path / "m.onnx").write_bytes(onnx_bytes(ADD))
    assert "max_nodes" in command("inspect", tmp_path / "m.onnx", "--max-nodes", 1, status=1).stderr


def test_a_list_of_faults_keeps_its_lines_but_no_name_adds_one(tmp_path):
    model = onnx_model("(float[2] x) => (float[2] y) { t = Odd(x)  y = Odder(t) }")
    model.graph.node[0].op_type = "Odd\n  forged"
    path = tmp_path / "two\nlines.onnx"
    onnx.save(model, path)
    with pytest.raises(ulna.Error) as caught:
        ulna.load(path)
    messages = [command(name, path, status=1).stderr for name in ("bench", "compare")]
    for message in [str(caught.value), *messages]:
        heading, first, second = message.splitlines()
        assert heading.endswith("two\\x0alines.onnx: no backend can run these nodes:")
        assert first.startswith("  node 0 (Odd\\x0a  forged)") and second.startswith("  node 1 (Odder)")


def endless_while():
    """It goes on while its input is negative."""
    number, result = x(), x()
    condition = Op("LESS", [x(), tflite_files.const(0, "float32")], x(dtype="bool"))
    loop = Op("WHILE", [x()], x(), condSubgraphIndex=1, bodySubgraphIndex=2)
    return tflite_files.write(Graph(loop), Graph(condition), Graph(Op("FLOOR", [number], result)))


@pytest.mark.parametrize(
    ("make", "endless", "brief"), [(lambda: onnx_bytes(ENDLESS), FOREVER, 3), (endless_while, -1, 3)]
)
def test_another_thread_cancels_a_run(make, endless, brief):
    session, is_over = ulna.load(make()).session(), threading.Event()

    def cancel():
        while not is_over.wait(0.01):
            session.cancel()

    other = threading.Thread(target=cancel)
    other.start()
    try:
        with pytest.raises(ulna.Cancelled, match="the run was cancelled"):
            session(endless)
    finally:
        is_over.set()
        other.join()
    session.cancel()
    assert session(brief) == 3
    assert issubclass(ulna.Cancelled, ulna.Error)


def test_ctrl_c_in_python():
    script(f"""
import os, signal, threading, numpy, ulna
signal.signal(signal.SIGINT, signal.default_int_handler)
model = ulna.load({onnx_bytes(ENDLESS)!r})
session, out = model.session(), numpy.zeros((), "f4")
for run in model, lambda n: session.run({{"trips": n}})["y"], lambda n: session.run_into([n], [out]) or out:
    try:
        threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGINT]).start()
        run({FOREVER})
    except KeyboardInterrupt:
        assert run(3) == 3
    else:
        assert False
""")


def cpu_seconds(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return int(fields[11]) / os.sysconf("SC_CLK_TCK")


def test_ctrl_c_in_the_command(tmp_path):
    (tmp_path / "m.onnx").write_bytes(onnx_bytes(ENDLESS))
    np.save(tmp_path / "trips.npy", np.int64(FOREVER))
    with subprocess.Popen(
        [program(), "run", "m.onnx", "trips.npy", "-o", "out.npz"],
        cwd=tmp_path,
        preexec_fn=lambda: (signal.signal(signal.SIGINT, signal.SIG_DFL), cap()),
    ) as process:
        while process.poll() is None and cpu_seconds(process) < 0.1:
            time.sleep(0.01)
        process.send_signal(signal.SIGINT)
    assert process.returncode == -signal.SIGINT
    assert {path.name for path in tmp_path.iterdir()} == {"m.onnx", "trips.npy"}


@pytest.mark.parametrize("backend", ["cpu", "reference"])
@pytest.mark.parametrize("kind", ["tflite", "armnn"])
def test_a_loaded_model_does_not_need_its_file(tmp_path, kind, backend):
    path = tmp_path / "model"
    if kind == "tflite":
        path.write_bytes(tflite_files.write(Graph(Op("ADD", [x(2, 3000), x(3000).constant()], x(2, 3000)))))
    else:
        path.write_bytes(armnn_sum())
    model = ulna.load(path, backends=backend)
    inputs = [np.ones(info.shape, info.dtype) for info in model.inputs]
    want = ulna.load(path.read_bytes(), backends=backend)(*inputs)
    assert str(path) not in Path("/proc/self/maps").read_text()
    for content in (b"\xff" * path.stat().st_size, b""):
        path.write_bytes(content)
        np.testing.assert_array_equal(model.session()(*inputs), want)


def test_prepare_and_clone_keep_the_state():
    session = ulna.load(onnx_bytes(COUNTER), threads=1, state={"after": "before"}).session()
    assert session([2.0]) == -2
    session.prepare([(1,)])
    clone = session.clone()
    assert [session([1.0]), session([1.0]), clone([5.0])] == [-3, -4, -7]


CHOICE = """(float[n] x, bool flag) => (float[n] y) {{ {}
    y = If<then_branch = a () => (float[n] t) {{ t = Neg(x) }}, else_branch = b () => (float[n] e) {{ e = Abs(x) }}>({})
}}"""
GROWING = "(float[1] x, float[n] past) => (float[m] all, float[1] y) { all = Concat<axis = 0>(past, x)  y = Neg(x) }"


@pytest.mark.parametrize(
    ("graph", "options", "shapes", "message"),
    [
        (ENDLESS, {}, [()], r"node 2 \(Loop\): it is a loop"),
        (CHOICE.format("", "flag"), {}, [(2,), ()], r"\(If\): its branch depends on the data"),
        (SPREAD, {}, [(1,)], r"\(ConstantOfShape\): the shape of its result depends on the data"),
        ("(float[2, 2] x) => (float y) { y = Det(x) }", {}, [(2, 2)], r"\(Det\): it needs the reference kernel"),
        ("(float[1, n, 1] x) => (float[1, n, 2] y) { y = DFT(x) }", {}, [(1, 1009, 1)], r"\(DFT\): it needs the ref"),
        (ADD, {"backends": "reference"}, [(1, 2), (2,)], r"\(Add\): it runs on backend reference"),
        (ADD, {"threads": 2}, [(1, 2), (2,)], "2 threads"),
        (ADD, {"debug": print}, [(1, 2), (2,)], "debug callback"),
        (GROWING, {"state": {"all": "past"}, "constants": {"past": [0.0]}}, [(1,)], 'state "past" changes its shape'),
        (ADD, {}, [(1, 2)], "takes 2 inputs"),
        (ADD, {}, [(1, 3), (2,)], 'input "a" must be'),
        (ADD, {}, [(-1, 2), (2,)], "can't have shape"),
        (ADD, {}, [(None, 2), (2,)], "must be an integer"),
        (ADD, {}, [1, 2], "list of shapes"),
    ],
)
def test_prepare_refuses(graph, options, shapes, message):
    with pytest.raises(ulna.Error, match=message):
        ulna.load(onnx_bytes(graph), **{"threads": 1} | options).session().prepare(shapes)


def test_prepare_takes_a_branch_that_follows_from_shapes():
    graph = CHOICE.format("n = Size(x)  two = Constant<value = int64 {2}>()  few = Less(n, two)", "few")
    session, out = ulna.load(onnx_bytes(graph), threads=1).session(), np.zeros(1, "f4")
    session.prepare([(1,), ()])
    session.run_into([[3.0], True], [out])
    assert out == -3


WORKERS = """
import os, re, time, numpy as np, onnx, ulna
from pathlib import Path
from tiny import onnx_model

def dense(width, threads):
    model = onnx_model(f"(float[n, {width}] x) => (float[n, {width}] y) {{ y = MatMul(x, w) }}")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((width, width), "f4"), "w"))
    return ulna.load(model.SerializeToString(), threads=threads)

def field(path, name):
    return re.search(name + r":\\s*(\\w+)", Path(path).read_text())[1]

def workers():
    return [task for task in Path("/proc/self/task").iterdir() if task.name != str(os.getpid())]
"""


def test_a_forked_worker_shares_the_weights_and_has_threads():
    script(
        WORKERS
        + """
model, x = dense(3000, 2), np.ones((8, 3000), "f4")
want = model(x)
if os.fork() == 0:
    before = int(field("/proc/self/smaps_rollup", "Private_Dirty"))
    is_right = (model(x) == want).all()
    kilobytes = int(field("/proc/self/smaps_rollup", "Private_Dirty")) - before
    os._exit(0 if is_right and len(workers()) == 1 and kilobytes < 36_000 / 4 else 1)
assert os.wait()[1] == 0
"""
    )


def test_workers_that_are_not_needed_sleep():
    script(
        WORKERS
        + """
def sleeps():
    while any(field(task / "status", "State") != "S" for task in workers()):
        time.sleep(0.01)
    return np.array([int(field(task / "status", "voluntary_ctxt_switches")) for task in workers()])

x = np.ones((500, 500), "f4")
dense(500, 6)(x)
pair, before = dense(500, 2), sleeps()
time.sleep(0.05)
assert len(before) == 5 and (sleeps() == before).all()
for _ in range(3):
    pair(x)
    after = sleeps()
assert (after != before).sum() == 1, after - before
"""
    )


@pytest.mark.skipif("ULNA_TEST_LARGE" not in os.environ, reason="it takes 5 GB of memory: make test-large")
def test_a_model_of_over_2_gb(tmp_path):
    """One tensor is over 2 GB, and another lies past 4 GB. The file is mostly holes."""
    rows, width, far = 140_000, 4096, 5 << 30
    model = onnx_model(f"""(int64[n] ids) => (float[n, {width}] y) {{
        found = Gather(table, ids)  y = MatMul(found, w)
    }}""")
    for name, dims, offset in [("table", [rows, width], 0), ("w", [width, width], far)]:
        tensor = model.graph.initializer.add(name=name, data_type=1, dims=dims, data_location=1)
        tensor.external_data.add(key="location", value="weights")
        tensor.external_data.add(key="offset", value=str(offset))
    last = np.arange(width, dtype="f4")
    with (tmp_path / "weights").open("wb") as file:
        for offset, array in [((rows - 1) * width * 4, last), (far, 2 * np.eye(width, dtype="f4"))]:
            file.seek(offset)
            file.write(array)
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    np.testing.assert_allclose(ulna.load(tmp_path / "m.onnx")([rows - 1, 0]), [2 * last, 0 * last], rtol=1e-6)
