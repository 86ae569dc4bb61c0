"""The structure of ONNX files: subgraphs, functions, external data, properties, and files that are wrong."""

import numpy as np
import onnx
import pytest
from onnx import helper

import ulna
from onnx_models import assert_agrees, floats, load, longs, one_node, parse

X = np.array([1, -2, 3], np.float32)
AFFINE = "g (float[3] x) => (float[3] y) { t = Mul(x, w) y = Add(t, x) }"


def test_nodes_out_of_order():
    model = parse("g (float[3] x) => (float[3] y) { y = Add(t, x) t = Mul(x, w) }", w=X)
    np.testing.assert_array_equal(load(model)(X), X * X + X)


def test_an_initializer_listed_as_an_input_is_a_weight():
    model = load(parse("g (float[3] w, float[3] x) => (float[3] y) { y = Mul(x, w) }", w=X))
    assert [tensor.name for tensor in model.inputs] == ["x"]
    np.testing.assert_array_equal(model(X), X * X)


def test_declared_shapes_and_names_of_dimensions_are_not_trusted():
    model = load(parse("g (float[n] a, float[n] b) => (float[n, 7] y) { y = Concat<axis = 0>(a, b) }"))
    np.testing.assert_array_equal(model(X, X[:1]), [1, -2, 3, 1])


def test_sparse_initializer():
    model = parse(AFFINE)
    values, indices = helper.make_tensor("w", 1, [1], [5]), helper.make_tensor("", 7, [1], [2])
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [3]))
    np.testing.assert_array_equal(load(model)(X), [1, -2, 18])


def test_same_padding_counts_the_dilation():
    x, weights = np.arange(5, dtype=np.float32).reshape(1, 1, 5), np.ones((1, 1, 2), np.float32)
    model, _ = one_node("Conv", [x, weights], auto_pad="SAME_UPPER", dilations=[3])
    np.testing.assert_array_equal(load(model)(x).ravel(), [2, 3, 5, 2, 3])


CONSTANTS = {"one": np.int64(1), "first": longs(0), "last": longs(-1), "table": floats(3, 4), "unit": floats(1)}
CONSTANTS |= {"cube": floats(2, 4, 1), "repeats": longs(2, 0, 1)}
CONTROL = {
    "branches of different rank": """g (float[n] x, int64 k) => (float[] y) {
        c = Greater(k, one)
        t = If(c) <then_branch = a () => (float[] u) { u = Unsqueeze(x, first) },
                   else_branch = b () => (float[] v) { v = Neg(x) }>
        s = Softmax(t)
        y = ReduceSum(s, last) }""",
    "a carried value that grows, and a stacked one": """g (float[3] x, int64 k) => (float[] y, float[] z) {
        y, z = Loop(k, "", x) <body = b (int64 i, bool c, float[] a) => (bool d, float[] e, float[] f) {
            d = Identity(c)  e = Concat<axis = 0>(a, x)  f = ReduceSum(e) }> }""",
    "a capture from two graphs up": """g (float[3] x, int64 k) => (float[] y) {
        y = Loop(k, "", x) <body = b (int64 i, bool c, float[] a) => (bool d, float[] e) {
            d = Identity(c)  early = Less(i, one)
            e = If(early) <then_branch = t () => (float[] u) { u = Mul(a, x) },
                       else_branch = f () => (float[] v) { v = Sub(a, x) }> }> }""",
    "a condition that ends the loop early": """g (float[3] x, int64 k) => (float[] y) {
        go = Greater(k, one)
        y = Loop(k, go, x) <body = b (int64 i, bool c, float[] a) => (bool d, float[] e) {
            d = Less(i, one)  e = Mul(a, x) }> }""",
    "a body's condition with none to start from": """g (float[3] x, int64 k) => (float[] y) {
        y = Loop(k, "", x) <body = b (int64 i, bool c, float[] a) => (bool d, float[] e) {
            d = Less(i, one)  e = Mul(a, x) }> }""",
    "PyTorch's repeat_interleave": """g (float[n] x, int64 k) => (float[] y) {
        rows = Mul(x, cube)  counts = Mul(k, repeats)  n = Shape(x)  ones = Expand(one, n)
        parts = SplitToSequence<axis = 2>(rows, ones)  times = SplitToSequence(counts, ones)  none = SequenceEmpty()
        trips = SequenceLength(parts)
        all = Loop(trips, "", none) <body = b (int64 i, bool c, seq(float[p, q, r]) l)
            => (bool d, seq(float[p, q, t]) m) { d = Identity(c)  part = SequenceAt(parts, i)
            count = SequenceAt(times, i)  e = Expand(part, count)  m = SequenceInsert(l, e) }>
        y = ConcatFromSequence<axis = 2>(all) }""",
    "edits at changing positions": """g (float[n] x, int64 k) => (float[] y, float[] z, float[] w) {
        rows = Mul(x, cube)  s = SplitToSequence<axis = -1>(rows, k)  back = Neg(one)
        t = SequenceInsert(s, cube, back)  u = SequenceInsert(t, rows, one)  p = Sub(k, one)
        v = SequenceErase(u, p)
        y = ConcatFromSequence<axis = -1>(v)  short = SequenceErase(v)  z = SequenceAt(short, back)
        columns = SplitToSequence<axis = -1, keepdims = 0>(rows)
        w = ConcatFromSequence<axis = -2, new_axis = 1>(columns) }""",
    "branches that give sequences": """g (float[3] x, int64 k) => (float[] y) {
        c = Greater(k, one)
        s = If(c) <then_branch = a () => (seq(float[p]) u) { u = SequenceConstruct(x, unit) },
                   else_branch = b () => (seq(float[p]) v) { v = SequenceEmpty() }>
        t = SequenceInsert(s, x)  y = ConcatFromSequence<axis = 0>(t) }""",
    "a list that a loop appends to": """g (float[3] x, int64 k) => (float[] y, float[] z, float[] w, int64 n) {
        start = SequenceConstruct(x)
        s, w = Loop(k, "", start, x) <body = b (int64 i, bool c, seq(float[3]) l, float[3] a)
            => (bool d, seq(float[3]) m, float[3] e) { d = Identity(c)  e = Add(a, x)  m = SequenceInsert(l, e) }>
        y = ConcatFromSequence<axis = -1>(s)  z = ConcatFromSequence<axis = 1, new_axis = 1>(s)
        n = SequenceLength(s) }""",
    "a split of any length": """g (float[n] x, int64 k) => (float[] y, float[] z) {
        s = SplitToSequence(x)  t = SequenceInsert(s, unit)  y = SequenceAt(t, k)
        z = ConcatFromSequence<axis = 0>(t) }""",
    "a scan backwards and across": """g (float[3] x, int64 k) => (float[] y, float[] z) {
        y, z = Scan(x, table) <num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
            scan_output_axes = [-1], scan_output_directions = [1],
            body = b (float[3] a, float[3] row) => (float[3] e, float[3] f) { e = Add(a, row)  f = Mul(a, row) }> }""",
    "functions with attributes": """g (float[3] x, int64 k) => (float[] y) {
            t = local.Twice<slope = 0.5>(x)  y = local.Leak(t) }
        <domain: "local", opset_import: ["": 18, "local": 1]>
        Twice <slope> (a) => (b) { c = local.Leak<rate: float = @slope>(a)  b = Add(c, c) }
        <domain: "local", opset_import: ["": 18]>
        Leak <rate: float = 0.25> (a) => (b) { b = LeakyRelu<alpha: float = @rate>(a) }""",
    "a sequence read at a changing position": """g (float[3] x, int64 k) => (float[] y) {
        t = Concat<axis = 0>(x, x)  u = Neg(x)  s = SequenceConstruct(x, t, x, u)  y = SequenceAt(s, k) }""",
}


@pytest.mark.parametrize("text", CONTROL.values(), ids=CONTROL)
def test_control_flow(text):
    model = parse(text, **CONSTANTS)
    for graph in all_graphs(model.graph):  # The notation can't say "any rank".
        for value in [*graph.input, *graph.output]:
            if value.type.tensor_type.elem_type == onnx.TensorProto.FLOAT and not value.type.tensor_type.shape.dim:
                value.type.tensor_type.ClearField("shape")
    assert_agrees(model, *({"x": X, "k": np.array(k)} for k in (1, 3)))


def all_graphs(graph):
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from all_graphs(attribute.g)


def test_a_branch_that_does_not_fit_fails_only_when_taken():
    text = """g (float[3] x, bool c) => (float[3] y) {
        y = If(c) <then_branch = a () => (float[3] u) { u = Add(x, w) },
                   else_branch = b () => (float[3] v) { v = Neg(x) }> }"""
    model = load(parse(text, w=floats(2)))
    np.testing.assert_array_equal(model(X, np.array(False)), -X)
    with pytest.raises(ulna.Error, match="then branch.*Add"):
        model(X, np.array(True))
    np.testing.assert_array_equal(model(X, np.array(False)), -X)


def test_a_branch_that_does_not_fit_fails_though_only_its_shape_is_read():
    text = """g (float[3] x, bool c) => (int64[1] y) {
        t = If(c) <then_branch = a () => (float[3] u) { u = Add(x, w) },
                   else_branch = b () => (float[3] v) { v = Neg(x) }>
        y = Shape(t) }"""
    model = load(parse(text, w=floats(2)))
    assert model(X, np.array(False)) == [3]
    with pytest.raises(ulna.Error, match="then branch.*Add"):
        model(X, np.array(True))


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("s = SplitToSequence(x)  y = SequenceAt(s, k)", "position is outside"),
        ("s = SplitToSequence(x)  b = Neg(k)  t = SequenceInsert(s, x, b)  y = SequenceAt(t, one)", "is outside"),
        ("n = Shape(x)  r = Expand(k, n)  s = SplitToSequence(x, r)  y = SequenceAt(s, one)", "do not add up"),
        ("s = SplitToSequence(x)  t = SequenceInsert(s, x)  y = ConcatFromSequence<axis = 0, new_axis = 1>(t)", "fit"),
    ],
)
def test_a_sequence_is_checked_at_run_time(nodes, message):
    model = load(parse(f"g (float[n] x, int64 k) => (float[m] y) {{ {nodes} }}", **CONSTANTS))
    with pytest.raises(ulna.Error, match=message):
        model(X, np.array(4))


def test_random_numbers_differ_between_nodes_and_runs_until_a_reset():
    text = """g (float[n] x) => (float[n] a, float[n] b, float[n] c) {
        a = RandomNormalLike<mean = 3.0, scale = 2.0>(x)  b = RandomUniformLike(x)  c = RandomUniformLike(x) }"""
    model, feeds = load(parse(text)), {"x": floats(20000)}
    first = model.run(feeds)
    found = [first["a"].mean(), first["a"].std(), first["b"].mean(), np.corrcoef(first["b"], first["c"])[0, 1]]
    np.testing.assert_allclose(found, [3, 2, 0.5, 0], atol=0.05)
    assert not np.array_equal(model.run(feeds)["a"], first["a"])
    model.reset()
    np.testing.assert_array_equal(model.run(feeds)["a"], first["a"])


def with_external_weights(folder, **place):
    model = parse(AFFINE)
    tensor = model.graph.initializer.add(name="w", data_type=1, dims=[3], data_location=1)
    for key, value in place.items():
        tensor.external_data.add(key=key, value=str(value))
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def test_external_data_at_an_odd_offset(tmp_path, monkeypatch):
    path = with_external_weights(tmp_path, location="w.bin", offset=1, length=12)
    (tmp_path / "w.bin").write_bytes(b"." + X.tobytes())
    monkeypatch.chdir(tmp_path)
    np.testing.assert_array_equal(ulna.load("model.onnx")(X), X * X + X)
    with pytest.raises(ulna.Error, match="by its path"):
        ulna.load(path.read_bytes())


def test_external_data_in_a_hugging_face_cache(tmp_path):
    path = with_external_weights(tmp_path / "snapshots/1234/onnx", location="w.bin")
    (tmp_path / "blobs").mkdir()
    (tmp_path / "blobs/b").write_bytes(X.tobytes())
    path.rename(tmp_path / "blobs/a")
    path.symlink_to("../../../blobs/a")
    path.with_name("w.bin").symlink_to("../../../blobs/b")
    np.testing.assert_array_equal(ulna.load(path)(X), X * X + X)


@pytest.mark.parametrize(
    ("place", "message"),
    [
        ({"location": "../other.bin"}, "outside"),
        ({"location": "{}/other.bin"}, "outside"),
        ({"location": "link.bin"}, "outside"),
        ({"location": "missing.bin"}, "missing.bin"),
        ({"location": "."}, "not a plain file"),
        ({"location": "w.bin", "offset": 4}, "too few"),
        ({"location": "w.bin", "offset": -1}, "offset"),
        ({"location": "w.bin", "length": 8}, "needs 12 bytes"),
    ],
)
def test_bad_external_data(tmp_path, place, message):
    path = with_external_weights(tmp_path / "model", **place | {"location": place["location"].format(tmp_path)})
    (tmp_path / "other.bin").write_bytes(X.tobytes())
    path.with_name("w.bin").write_bytes(X.tobytes())
    path.with_name("link.bin").symlink_to("../other.bin")
    with pytest.raises(ulna.Error, match=message):
        ulna.load(path)


@pytest.mark.parametrize(
    ("key", "text", "labels"),
    [
        ("names", "{1: 'cat', 0: \"it's\"}", ["it's", "cat"]),
        ("labels", '["a, b", "\\u00e9\\ud83d\\ude00"]', ["a, b", "\xe9\U0001f600"]),
        ("id2label", '{"0": "no", "1": "yes"}', ["no", "yes"]),
        ("classes", "cat, dog", ["cat", "dog"]),
        ("character", "[\n,\n", ["[", ","]),
        ("classes", "80", []),
        ("names", "{0: 'cut", []),
    ],
)
def test_labels_from_properties(key, text, labels):
    model = parse(AFFINE, w=X)
    helper.set_model_props(model, {key: text})
    loaded = load(model)
    assert (list(loaded.labels), loaded.metadata[key]) == (labels, text)


def doubling_functions(depth):
    head = '<domain: "local", opset_import: ["": 18, "local": 1]>'
    calls = (f"{head} F{i} (a) => (b) {{ c = local.F{i + 1}(a)  b = local.F{i + 1}(c) }}" for i in range(depth))
    return f"y = local.F0(x) }} {' '.join(calls)} {head} F{depth} (a) => (b) {{ b = Identity(a)"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Add(x, nowhere)", 'Add.*"nowhere"'),
        ("t = Neg(y)  y = Neg(t)", "cycle"),
        ("y = Neg(x)  y = Abs(x)", 'two nodes write "y"'),
        ("y = Add(x)", "input 1 is missing"),
        ("y = Softmax<axis = 4294967296>(x)", "axis"),
        ("y = Elu<alpha = [1]>(x)", "wrong type"),
        ("t = local.Blend(x)  u = Cast<to = 8>(t)  y = Frobnicate(u)", "(?s)local.Blend.*string.*Frobnicate"),
        ('y = local.F(x) } <domain: "local", opset_import: ["local": 1]> F (a) => (b) { b = local.F(a)', "nested"),
        pytest.param(doubling_functions(40), "more nodes than the limit", id="doubling functions"),
    ],
)
def test_bad_graphs(body, message):
    with pytest.raises(ulna.Error, match=message):
        load(parse(f"g (float[3] x) => (float[3] y) {{ {body} }}"))


def test_an_unknown_option_of_a_vendor_operator_is_refused():
    with pytest.raises(ulna.Error, match="sharpness"):
        load(one_node("ms.QuickGelu", [X], sharpness=2)[0])


def test_every_cut_is_refused():
    whole = parse(AFFINE, w=X)
    del whole.opset_import[1:]
    data = whole.SerializeToString()
    for size in range(1, len(data)):
        with pytest.raises(ulna.Error, match="cut off|not a"):
            ulna.load(data[:size])


@pytest.mark.parametrize("text", CONTROL.values(), ids=CONTROL)
def test_damaged_files_load_or_are_refused(text):
    data = parse(text, **CONSTANTS).SerializeToString()
    rng, refused = np.random.default_rng(1), 0
    for _ in range(300):
        damaged = bytearray(data)
        damaged[rng.integers(len(data))] = rng.integers(128)
        try:
            ulna.load(bytes(damaged), threads=1)
        except ulna.Error:
            refused += 1
    assert 0 < refused < 300
