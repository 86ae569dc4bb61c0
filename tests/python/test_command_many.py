"""`ulna run` on many files, and what it draws."""

import contextlib
import json
import os
import pty
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from tiny import ADD, COUNTER, command, identity, onnx_bytes, report, start

GREY = 100


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("add.onnx").write_bytes(onnx_bytes(ADD))
    Path("same.onnx").write_bytes(identity("f4", [1]))
    Image.new("RGB", (200, 100), (GREY,) * 3).save("grey.png")


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(str(text))


def lines(*arguments, **options):
    return [json.loads(line) for line in start("ulna", "run", *arguments, **options).stdout.splitlines()]


def values(found):
    return [line["outputs"][0]["values"] for line in found]


@pytest.mark.parametrize("threads", [1, 3])
def test_a_folder_gives_a_line_for_each_file_in_order(threads):
    names = [f"in/{number // 10}/{number:02}.txt" for number in range(40)]
    write({name: number for number, name in enumerate(names)} | {"in/.hidden": "x", "in/.git/config": "x"})
    found = lines("same.onnx", "in", "--threads", threads)
    assert [line["file"] for line in found] == names
    assert values(found) == [[number] for number in range(40)]


def test_state_is_reset_for_each_file():
    Path("count.onnx").write_bytes(onnx_bytes(COUNTER))
    write({"a.txt": 3, "b.txt": 4})
    assert values(lines("count.onnx", "b.txt", "a.txt", "--state", "after=before", "--threads", 1)) == [[-4], [-3]]


def test_a_bad_file_costs_none_of_the_others():
    write({"in/a.txt": 1, "in/b.txt": "one", "in/c\x1b.txt": "", "in/e.txt": 5})
    Path("in/d").symlink_to("nowhere")
    Path("in/round").symlink_to(".")
    done = start("ulna", "run", "same.onnx", "in", "missing.txt", status=1)
    found = [json.loads(line) for line in done.stdout.splitlines()]
    assert ["error" in line for line in found] == [False, True, True, True, False, True, True]
    assert values([found[0], found[4]]) == [[1], [5]]
    assert found[1] == {"file": "in/b.txt", "error": 'input "x": in/b.txt: line 1, item 1: "one" is not a number'}
    assert "in/c\\x1b.txt: is empty" in done.stderr and done.stderr.endswith("5 of 7 files failed\n")


def test_a_failed_run_names_its_file_and_costs_no_other():
    graph = "(int64[1] i) => (float[1] y) <float[2] table = {7, 8}> { y = Gather(table, i) }"
    Path("pick.onnx").write_bytes(onnx_bytes(graph))
    write({"far.txt": 9, "near.txt": 1})
    done = start("ulna", "run", "pick.onnx", "far.txt", "near.txt", "--threads", 1, status=1)
    assert done.stderr.startswith("ulna: far.txt: pick.onnx: ")
    assert values([json.loads(done.stdout.splitlines()[1])]) == [[8]]


def test_named_inputs_are_shared_and_archives_fill_the_rest():
    write({"1.txt": "1 2", "2.txt": "3 4"})
    assert values(lines("add.onnx", "1.txt", "2.txt", "-i", "b=10")) == [[11, 12], [13, 14]]
    for number in (1, 2):
        np.savez(f"{number}.npz", a=np.float32([[1, 2]]), b=np.float32([number, number]))
    assert values(lines("add.onnx", "1.npz", "2.npz", "--each")) == [[2, 3], [3, 4]]


def test_explained_outputs_list_their_values_only_with_json():
    Path("three.onnx").write_bytes(identity("f4", [3]))
    write({"a.txt": "1 3 2"})
    (output,) = lines("three.onnx", "a.txt", "--each", "--min-score", 2)[0]["outputs"]
    assert [each["class"] for each in output["top"]] == [1, 2] and "values" not in output
    assert values(lines("three.onnx", "a.txt", "--each", "--top", 1, "--json")) == [[1, 3, 2]]


def test_saves_files_of_one_name_apart_and_does_not_read_them_again():
    write({"in/a/x.txt": 1, "in/b/x.txt": 2})
    for _ in range(2):
        assert len(lines("same.onnx", "in", "-o", "in/out")) == 2
    assert [np.load(f"in/out/{name}/x.txt.npz")["y"] for name in "ab"] == [1, 2]


def test_shows_progress_only_on_a_terminal():
    write({"a.txt": 1, "b.txt": "bad", "c.txt": 3})
    call = ["ulna", "run", "same.onnx", "a.txt", "b.txt", "c.txt"]
    assert "[" not in start(*call, status=1).stderr
    ours, theirs = pty.openpty()
    assert len(start(*call, status=1, stderr=theirs).stdout.splitlines()) == 3
    os.close(theirs)
    shown = b""
    with contextlib.suppress(OSError):
        while piece := os.read(ours, 4096):
            shown += piece
    os.close(ours)
    assert b"] 0/3" in shown and b"[" + b"#" * 20 + b" " * 10 + b"] 2/3" in shown
    assert shown.count(b"\r\x1b[Kulna: ") == 2


def test_stops_once_stdout_is_full():
    write({f"in/{number}.txt": number for number in range(5)})
    with Path("/dev/full").open("w") as full:
        done = command("run", "same.onnx", "in", "-o", "out", "--threads", 1, status=1, stdout=full)
    assert "No space left" in done.stderr and len(list(Path("out").iterdir())) == 1


def seeing(outputs, nodes, constants, shape="1, 4, 8, 3"):
    """A model that takes a picture, and gives constants."""
    Path("sees.onnx").write_bytes(onnx_bytes(f"(float[{shape}] x) => ({outputs}) <{constants}> {{ {nodes} }}"))
    return ["run", "sees.onnx", "grey.png"]


def giving(array, **options):
    dtype = {"f": "float", "i": "int64"}[array.dtype.kind] + str(list(array.shape))
    return seeing(f"{dtype} y", "y = Identity(c)", f"{dtype} c = {{{', '.join(map(str, array.flat))}}}", **options)


def detecting(box="0.4, 0.25, 0.9, 1.5"):
    return seeing(
        "float[1, 2, 4] boxes, float[1, 2] classes, float[1, 2] scores, float[1] count",
        "boxes = Identity(b) classes = Identity(c) scores = Identity(s) count = Identity(n)",
        f"float[1, 2, 4] b = {{{box}, 0, 0, 1, 0.1}}, float[1, 2] c = {{1, 0}}, float[1, 2] s = {{0.9, 0.2}}, "
        "float[1] n = {2}",
    )


def painted(name="out.png"):
    return (np.asarray(Image.open(name).convert("RGB")) != GREY).any(axis=2)


def test_weak_objects_are_left_out_unless_asked_for():
    options = [[], ["--top", 5], ["--min-score", 0.2], ["--min-score", 0.95]]
    assert [len(report(*detecting(), *each)["detections"]) for each in options] == [1, 2, 2, 0]


def test_draws_a_box_with_its_caption():
    write({"labels.txt": "cat\nbär\x1b\n"})
    command(*detecting(), "--draw", "out.png", "--labels", "labels.txt")
    frame = np.zeros((100, 200), bool)
    frame[40:90, 50:] = True
    frame[42:88, 52:198] = False
    assert_array_equal(painted()[40:], frame[40:])
    assert painted()[28:40, 50:80].all() and not painted()[:28].any() and not painted()[:, :50].any()
    assert (np.asarray(Image.open("out.png"))[28:40] == 0).all(axis=2).sum() > 50


def test_draws_a_wild_box_inside_the_picture():
    command(*detecting("1e30, -1e30, -5, 1e30"), "--draw", "out.bmp")
    assert painted("out.bmp").shape == (100, 200)


RIGHT_QUARTER = np.tile(np.arange(8) >= 6, (4, 1))
SCORES = np.stack([0.5 + 0 * RIGHT_QUARTER, 1.0 * RIGHT_QUARTER])
MAPS = {
    "channels last": (SCORES.transpose(1, 2, 0)[None], "1, 4, 8, 3"),
    "channels first": (SCORES[None], "1, 3, 4, 8"),
    "classes": (RIGHT_QUARTER.astype(int)[None], "1, 8, 16, 3"),
    "probabilities": (0.3 + 0.4 * RIGHT_QUARTER[None, ..., None], "1, 4, 8, 3"),
    "logits": (3.3 * RIGHT_QUARTER[None, None] - 3, "1, 3, 4, 8"),
}


@pytest.mark.parametrize("case", MAPS)
def test_draws_a_segmentation(case):
    write({"labels.txt": "background\nthing\n"})
    call = giving(MAPS[case][0], shape=MAPS[case][1])
    assert "segments" not in report(*call)["outputs"][0]
    assert report(*call, "--labels", "labels.txt")["outputs"][0]["segments"] == [
        {"class": 0, "label": "background", "share": 0.75},
        {"class": 1, "label": "thing", "share": 0.25},
    ]
    command(*call, "--draw", "out.png")
    assert painted()[:, 150:].all() and not painted()[12:, :150].any()


def test_draws_each_of_many_pictures_upright():
    exif = Image.Exif()
    exif[0x112] = 6
    Image.open("grey.png").save("turned.JPG", exif=exif)
    Image.fromarray(np.full((100, 200), GREY * 257, np.uint16)).save("deep", "png")
    lines(*giving(np.float32([1, 2]))[1:], "turned.JPG", "deep", "--draw", "out")
    found = {path.name: (Image.open(path).format, Image.open(path).size) for path in Path("out").iterdir()}
    assert found == {
        "grey.png": ("PNG", (200, 100)),
        "turned.JPG": ("JPEG", (100, 200)),
        "deep.jpg": ("JPEG", (200, 100)),
    }
    assert painted("out/grey.png")[:24, :30].all() and not painted("out/grey.png")[24:].any()
    assert not painted("out/deep.jpg")[50:].any()


@pytest.mark.parametrize(
    ("call", "status", "cause"),
    [
        ("sees.onnx grey.png --draw out.png", 1, "there is nothing to draw"),
        ("sees.onnx grey.png --draw out.gif", 2, "--draw takes a .jpg, .png or .bmp"),
        ("sees.onnx grey.png --draw ./grey.png", 2, "would write over the input"),
        ("sees.onnx grey.png --each --draw .", 2, "would write over the input"),
        ("sees.onnx grey.png grey.png --draw out.png", 2, "--draw takes a folder"),
        ("sees.onnx grey.png grey.png -o out.npz", 2, "-o takes a folder"),
        ("sees.onnx grey.png grey.png -o add.onnx", 1, "can't be made"),
        ("sees.onnx grey.png grey.png --dump out.npz", 2, "--dump is for one run"),
        ("sees.onnx empty", 1, "there is no file in empty"),
        ("sees.onnx --each", 2, "--each needs files"),
        ("same.onnx -i x=1 --draw out.png", 2, "--draw needs a picture"),
        ("add.onnx grey.png --each", 2, "use -i or .npz"),
    ],
)
def test_a_failure_names_its_cause(call, status, cause):
    giving(np.ones((1, 30, 4)))
    Path("empty").mkdir()
    assert cause in command("run", *call.split(), status=status).stderr


def test_known_segmentation(shared):
    (line,) = lines(shared / "models/deeplabv3_f32.tflite", shared / "samples/cat.bmp", "--each")
    assert {each["label"] for each in line["outputs"][0]["segments"][:2]} == {"cat", "background"}
