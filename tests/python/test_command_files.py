"""What the command makes of the files that it is given, seen through a model that hands its input back."""

import io
import wave

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps

from tiny import ADD, command, identity, onnx_bytes, report

RGB = np.random.default_rng(0).integers(256, size=(6, 8, 3), dtype=np.uint8)


@pytest.fixture
def read(tmp_path, monkeypatch):
    """The input that a file becomes, or the message that refuses it."""
    monkeypatch.chdir(tmp_path)

    def through_model(contents, dtype, shape, *options, name="input", status=0):
        (tmp_path / name).write_bytes(contents)
        (tmp_path / "model.onnx").write_bytes(identity(dtype, shape))
        done = command("run", "model.onnx", name, "-o", "out.npy", *options, status=status)
        return done.stderr if status else np.load("out.npy")

    return through_model


def written(write):
    file = io.BytesIO()
    write(file)
    return file.getvalue()


def npy(array, version=None):
    return written(lambda file: np.lib.format.write_array(file, array, version))


def picture(pixels, kind="png", **options):
    return written(lambda file: Image.fromarray(pixels).save(file, kind, **options))


def wav(frames, rate):
    def write(file):
        with wave.open(file, "wb") as sound:
            sound.setparams((len(frames[0]), 2, rate, 0, "NONE", ""))
            sound.writeframes(np.int16(frames).tobytes())

    return written(write)


@pytest.mark.parametrize("code", ["f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "b1"])
@pytest.mark.parametrize(
    ("endianness", "order", "version"), [("<", "C", (1, 0)), (">", "C", (2, 0)), (">", "F", (3, 0))]
)
def test_npy_in_either_order_and_endianness(read, code, endianness, order, version):
    array = (RGB // 40).astype(code)
    assert_array_equal(read(npy(array.astype(endianness + code, order), version), code, RGB.shape), array, strict=True)


@pytest.mark.parametrize("shape", [(), (0,), (3,)])
def test_npy_of_few_elements(read, shape):
    assert_array_equal(read(npy(np.ones(shape)), "f8", shape), np.ones(shape), strict=True)


@pytest.mark.parametrize(
    ("save", "names"), [(np.savez, "ba"), (np.savez_compressed, "ba"), (np.savez, ["arr_0", "arr_1"])]
)
def test_npz_by_name_or_in_order(tmp_path, save, names):
    a, b = np.float32([[1, 2]]), np.float32([10, 20])
    save(tmp_path / "in.npz", **dict(zip(names, (b, a) if names == "ba" else (a, b), strict=True)))
    (tmp_path / "add.onnx").write_bytes(onnx_bytes(ADD))
    assert report("run", tmp_path / "add.onnx", tmp_path / "in.npz")["outputs"][0]["values"] == [11, 22]


@pytest.mark.parametrize(
    "text",
    [
        b"1 2 3 -4",
        b'"1","2"\n,\n"3","-4"',
        b"\xef\xbb\xbf1,2\r\n3,-4\r\n\r\n",
        b"1\t2:3\r-4",
        b"1;2;\n+3; -4.0\n",
        b"1e0, 2, 0.3E1, -4",
        b"# from savetxt\n1 2\n3 -4\n",
        b"[[1, 2],\n [3, -4]]",
        "\ufeff1 2\r\n3 -4\r\n".encode("utf-16-le"),
        "\ufeff1 2\r\n3 -4\r\n".encode("utf-16-be"),
    ],
)
def test_numbers_in_text(read, text):
    assert read(text, "i4", ["n", 2]).tolist() == [[1, 2], [3, -4]]


@pytest.mark.parametrize(("dtype", "number"), [("i8", 2**63 - 1), ("i8", -(2**63)), ("u8", 2**64 - 1), ("u1", 255)])
def test_integers_in_text_are_exact(read, dtype, number):
    assert read(str(number).encode(), dtype, []) == number


@pytest.mark.parametrize(("dtype", "largest", "beyond"), [("f2", "65519", "65520"), ("f4", "3.4028235e38", "3.5e38")])
def test_a_float_in_text_does_not_become_infinite(read, dtype, largest, beyond):
    assert read(f"{largest} -inf 1e-400".encode(), dtype, [3]).tolist() == [np.finfo(dtype).max, -np.inf, 0]
    assert f"{beyond} does not fit float" in read(beyond.encode(), dtype, [], status=1)


NPZ = written(lambda file: np.savez(file, x=RGB))
JPEG = picture(RGB, "jpeg")
REFUSED = [
    ("x.npy", npy(RGB)[:-1], "needs 144 bytes, but the file has 143"),
    ("x.npy", npy(RGB)[:40], "cut off in its header"),
    ("x.npy", npy(RGB.astype("f4")), "expected uint8[6, 8, 3], not float32[6, 8, 3]"),
    ("x.npy", npy(RGB.astype("c8")), "not plain numbers"),
    ("x.npy", npy(RGB).replace(b"(6, 8", b"(-6,8"), "not a tuple of sizes"),
    ("x.npy", b"1 2 3", "is not a .npy file"),
    ("x.npz", NPZ[:-30], "is not a whole .npz file"),
    ("x.npz", NPZ.replace(RGB.tobytes(), RGB[::-1].tobytes()), "checksum"),
    ("x.txt", b"", "is empty"),
    ("x.txt", b"1 2 3", "3 numbers do not fill uint8[6, 8, 3], which takes 144"),
    ("x.txt", b"1 2\nthree", 'line 2, item 1: "three" is not a number'),
    ("x.txt", b"1,2\n3,,4", "line 2, item 2: a number is left out"),
    ("x.txt", b"256", "line 1, item 1: 256 does not fit uint8"),
    ("x.txt", b"1.5", "1.5 does not fit uint8"),
    ("x.txt", b"1,5;2,5", "write decimals with a point"),
    ("x.txt", "1\n2".encode("utf-16")[:-1], "line 2 is not UTF-16 text"),
    ("x.txt", b"1 2\n3 \xb5", "line 2 is not UTF-8 text"),
    ("x.txt", b"#DIV/0!,2", 'line 1, item 1: "#DIV/0!" is not a number'),
    ("x.txt", b"1 +-2", 'line 1, item 2: "+-2" is not a number'),
    ("x.jpeg", JPEG.replace(b"\0\x06\0\x08", b"\xea\x60\xea\x60"), "is 60000x60000, and the limit"),
    ("x.jpeg", JPEG[:-40] + JPEG[-2:], "can't be decoded: Corrupt JPEG data"),
    *[(f"x.{kind}", picture(RGB, kind)[:-30], "picture is cut off") for kind in ("png", "jpeg", "bmp")],
]


@pytest.mark.parametrize(("name", "contents", "cause"), REFUSED, ids=range(len(REFUSED)))
def test_refuses_a_bad_file(read, name, contents, cause):
    message = read(contents, "u1", RGB.shape, name=name, status=1)
    assert f"{name}: " in message and cause in message


GREY = RGB[..., 0]
PICTURES = {
    "bmp": (picture(RGB, "bmp"), "u1", [1, 6, 8, 3], [], RGB[None]),
    "planar": (picture(RGB), "u1", ["n", 3, "h", "w"], [], RGB.transpose(2, 0, 1)[None]),
    "signed": (picture(RGB), "i1", [6, 8, 3], [], RGB - 128.0),
    "float": (picture(RGB), "f4", [6, 8, 3], [], RGB / 127.5 - 1),
    "mean": (picture(RGB), "f4", [6, 8, 3], ["--mean", "1,2,3", "--std", "2"], (RGB - [1, 2, 3]) / 2),
    "bgr": (picture(RGB), "u1", [6, 8, 3], ["--bgr"], RGB[..., ::-1]),
    "alpha": (picture(np.dstack([RGB, GREY])), "u1", [6, 8, 3], [], RGB),
    "grey to colour": (picture(GREY), "u1", [6, 8, 3], [], np.dstack([GREY] * 3)),
    "no channel axis": (picture(GREY), "f4", ["n", 6, 8], [], GREY[None] / 255),
    "16 bits": (picture(GREY.astype("u2") * 3), "f4", [6, 8, 1], [], GREY[..., None] * 3.0 / 65535),
}


@pytest.mark.parametrize("case", PICTURES)
def test_fits_a_picture(read, case):
    contents, dtype, shape, options, wanted = PICTURES[case]
    assert_allclose(read(contents, dtype, shape, *options), wanted, atol=1e-6)


@pytest.mark.parametrize(("before", "after"), [((325, 480), (224, 224)), ((6, 80), (50, 7)), ((1, 9), (3, 1))])
def test_resizes_as_pillow_does(read, before, after):
    pixels = np.random.default_rng(0).integers(256, size=(*before, 3), dtype=np.uint8)
    wanted = np.asarray(Image.fromarray(pixels).resize(after[::-1], Image.Resampling.BILINEAR), int)
    found = read(picture(pixels), "u1", ["h", "w", 3], "--shape", f"x={after[0]},{after[1]},3")
    assert_allclose(found, wanted, atol=1)  # Pillow rounds to 8 bits between its two passes.


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("kind", ["jpeg", "png"])
def test_turns_a_photo_upright(read, orientation, kind):
    exif = Image.Exif()
    exif[0x112] = orientation
    photo = picture(GREY, kind, exif=exif)
    wanted = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(photo))), int)
    assert_allclose(read(photo, "u1", ["h", "w", 1])[..., 0], wanted, atol=1)


@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
@pytest.mark.parametrize("progressive", [False, True])
def test_decodes_a_jpeg_as_pillow_does(read, mode, progressive):
    smooth = Image.fromarray(RGB).resize((80, 60), Image.Resampling.BICUBIC).convert(mode)
    photo = written(lambda file: smooth.save(file, "jpeg", progressive=progressive))
    assert_allclose(
        read(photo, "u1", [60, 80, 3]), np.asarray(Image.open(io.BytesIO(photo)).convert("RGB"), int), atol=2
    )


def test_a_photo_that_is_shrunk_while_it_is_decoded_looks_the_same(read):
    exif = Image.Exif()
    exif[0x112] = 6
    large = Image.fromarray(RGB).resize((1600, 400), Image.Resampling.BICUBIC)
    photo = written(lambda file: large.save(file, "jpeg", quality=95, exif=exif))
    wanted = ImageOps.exif_transpose(Image.open(io.BytesIO(photo))).resize((24, 96), Image.Resampling.BILINEAR)
    assert_allclose(read(photo, "u1", [96, 24, 3]), np.asarray(wanted, int), atol=3)
    assert (
        "400x1600 picture as 24x96 RGB, --mean 0 --std 1, turned upright"
        in command("run", "model.onnx", "input").stderr
    )


@pytest.mark.parametrize("shape", [[1, 48], [2, 6, 8, 3], [1, 6, 8, 5]])
def test_refuses_a_picture_where_none_fits(read, shape):
    assert "picture" in read(picture(RGB), "f4", shape, status=1)


@pytest.mark.parametrize(
    ("dtype", "shape", "wanted"),
    [("f4", ["n", "t"], [[0.25, -1, 0]]), ("f4", [2], [0.25, -1]), ("i2", [1, 4], [[8192, -32768, 0, 0]])],
)
def test_fits_a_sound(read, dtype, shape, wanted):
    assert read(wav([[16384, 0], [-32768, -32768], [5, -5]], 16000), dtype, shape).tolist() == wanted


@pytest.mark.parametrize(("rate", "hertz"), [(8000, [440]), (44100, [440, 12000])])
@pytest.mark.parametrize("length", ["t", 8000])
def test_resamples_a_sound_and_drops_what_is_too_high(read, rate, hertz, length):
    def tone(frequency, rate):
        return np.sin(2 * np.pi * frequency * np.arange(3 * rate) / rate) / 4

    sound = wav(32768 * sum(tone(each, rate) for each in hertz)[:, None], rate)
    found = read(sound, "f4", [length], "--rate", 16000)
    assert len(found) == (48000 if length == "t" else length)
    assert_allclose(found[50:-50], tone(440, 16000)[50 : len(found) - 50], atol=1e-3)


@pytest.fixture
def classify(tmp_path):
    (tmp_path / "model.onnx").write_bytes(identity("f4", [1, 3]))

    def call(labels):
        (tmp_path / "labels.txt").write_bytes(labels)
        return ["run", tmp_path / "model.onnx", "-i", "x=3,2,1", "--labels", tmp_path / "labels.txt"]

    return call


@pytest.mark.parametrize(
    "text",
    [
        "cat\ntench, Tinca\nbär",
        "cat\r\ntench, Tinca\r\nbär\r\n\r\n\r\n",
        "cat \rtench, Tinca\t\r bär\r",
        '"cat"\n"tench, Tinca"\n"bär"\n',
        "background\ncat\ntench, Tinca\nbär\n",
        "0 cat\n1 tench, Tinca\n2 bär\n",
        "2:bär\n0: cat\n\n1\ttench, Tinca\n",
        '0,cat\n1,"tench, Tinca"\n2,bär\n',
        '"0";"cat"\n;\n"1";"tench, Tinca"\n"2";"bär"\n',
        "0.0,cat\n1.0,tench, Tinca\n2E+00,bär\n",
        "1. cat\n2. tench, Tinca\n3. bär\n",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_labels_as_people_save_them(classify, text, encoding):
    top = report(*classify(text.encode(encoding)))["outputs"][0]["top"]
    assert [entry["label"] for entry in top] == ["cat", "tench, Tinca", "bär"]


@pytest.mark.parametrize("labels", [["30 km/h", "50 km/h", "70 km/h"], ["2", "1", "0"], ["1 a", "1 b", "2 a"]])
def test_labels_that_only_start_with_numbers(classify, labels):
    assert [entry["label"] for entry in report(*classify("\n".join(labels).encode()))["outputs"][0]["top"]] == labels


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (b"\n\n", "has no labels"),
        (b"a\nb\n", "its 2 labels fit no output; the model gives [1, 3]"),
        (b"a\nb\nc\nd\n", "its 4 labels fit no output"),
        ("a\nb\nbär".encode("latin-1"), "line 3 is not UTF-8"),
        ("a\nb\nc".encode("utf-32"), "line 1 is not UTF-8"),
    ],
)
def test_refuses_bad_labels(classify, contents, cause):
    assert f"labels.txt: {cause}" in command(*classify(contents), status=1).stderr
