"""ulna.ray on two nodes of this machine, which talk over loopback and to nothing else."""

import os
import signal
import tempfile
import time
from pathlib import Path

import numpy as np
import pytest

os.environ |= {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Or else Ray exchanges 127.0.0.1 for an outward address.
}

import ray  # noqa: E402
from ray.cluster_utils import Cluster  # noqa: E402

import ulna  # noqa: E402
import ulna.ray  # noqa: E402
from ulna import layers  # noqa: E402

DIGITS = Path(__file__).resolve().parents[2] / "examples/digits/digits.onnx"
PICTURES = np.random.default_rng(0).random((400, 1, 8, 8), np.float32)


@pytest.fixture(scope="module")
def two_nodes():
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory() as folder:
        patch.setenv("HOME", folder)
        patch.setenv("RAY_TMPDIR", folder)
        # Even with no dashboard and no usage statistics, this server asks cloud providers' addresses where it is.
        patch.setattr("ray._private.node.Node.start_api_server", lambda *_, **__: None)
        cluster = Cluster()
        try:
            for _ in range(2):
                # So does the search for TPUs, where it finds one.
                cluster.add_node(node_ip_address="127.0.0.1", include_dashboard=False, num_cpus=1, resources={"TPU": 0})
            ray.init(cluster.address, _node_ip_address="127.0.0.1")
            yield
        finally:
            ray.shutdown()
            cluster.shutdown()


def test_a_job_equals_one_process_though_a_worker_is_killed(two_nodes, tmp_path):
    driver, fatal = os.getpid(), PICTURES[210]

    def watch(seen):
        if os.getpid() == driver or seen.node.sources[0].kind != "Input":
            return
        (tmp_path / f"worker {ray.get_runtime_context().get_node_id()} {os.getpid()}").touch()
        # The first worker to start must not finish the job alone.
        deadline = time.monotonic() + 120
        while len(list(tmp_path.glob("worker *"))) < 2 and time.monotonic() < deadline:
            time.sleep(0.1)
        if np.array_equal(seen.array[0], fatal) and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)

    file = tmp_path / "digits.onnx"
    file.write_bytes(DIGITS.read_bytes())
    model = ulna.load(file, debug=watch)
    rows = ray.data.from_items([{"id": i, "image": x} for i, x in enumerate(PICTURES)], override_num_blocks=20)
    job = ulna.ray.map_batches(rows, model, inputs="image", batch_size=20, compute=ray.data.ActorPoolStrategy(size=2))
    file.unlink()  # Workers need no file.
    results = sorted(job.take_all(), key=lambda row: row["id"])

    assert [row["id"] for row in results] == list(range(len(PICTURES)))
    np.testing.assert_array_equal(
        [row["scores"] for row in results], [model(x[None])[0] for x in PICTURES], strict=True
    )
    assert (tmp_path / "killed").exists()
    assert len({path.name.split()[1] for path in tmp_path.glob("worker *")}) == 2


def built(shape, layer, *constants, **options):
    builder = ulna.Builder()
    builder.output("y", builder.add(layer, builder.input("x", shape), *constants))
    return ulna.load(builder, **options)


def test_a_job_takes_rows_of_different_shapes(two_nodes):
    rows = ray.data.from_items([{"x": np.ones(n, np.float32)} for n in (1, 2, 3)], override_num_blocks=1)
    job = ulna.ray.map_batches(
        rows, built((None,), layers.Binary("mul"), 2), compute=ray.data.ActorPoolStrategy(size=1)
    )
    assert [row["y"].tolist() for row in job.take_all()] == [[2], [2, 2], [2, 2, 2]]


@pytest.mark.parametrize(("shape", "batched"), [((1, 2), False), ((2,), False), ((None, 2), False), ((None, 2), True)])
def test_a_batch_gains_a_column(shape, batched):
    predictor = ulna.ray.Predictor(built(shape, layers.Binary("mul"), 2), "a", "b", batched)
    batch = predictor({"id": np.arange(3), "a": np.float32([[1, 2], [3, 4], [5, 6]])})
    assert list(batch) == ["id", "a", "b"]
    assert batch["b"].tolist() == [[2, 4], [6, 8], [10, 12]]


def test_each_row_starts_from_the_first_state():
    builder = ulna.Builder()
    total = builder.add(layers.Binary("add"), builder.input("x", (1,)), builder.input("before", (1,)))
    builder.output("y", total)
    builder.output("after", total)
    predictor = ulna.ray.Predictor(ulna.load(builder, state={"after": "before"}))
    assert predictor({"x": np.float32([1, 2, 3])})["y"].tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"inputs": {"z": "x"}}, 'no input "z"; the inputs are "x"'),
        ({"outputs": {"z": "y"}}, 'no output "z"'),
        ({"inputs": "a"}, 'no column "a" for input "x"; the columns are "x"'),
        ({"outputs": "x"}, 'already a column "x"'),
        ({"batched": True}, r'"y" has shape \(\), so it is not a batch of 3 rows'),
    ],
)
def test_refuses(options, cause):
    with pytest.raises(ulna.Error, match=cause):
        ulna.ray.Predictor(built((None, 2), layers.Reduce("sum")), **options)({"x": np.ones((3, 2), np.float32)})
