import collections
import io
from pathlib import Path

import gguf
import numpy as np
import pytest

import brazen.core as mx
from brazen import nn
from support.mlx_wheel import assert_matches_wheel

STORED = Path(__file__).parent / "version2.brazenfn"


@pytest.fixture
def path(tmp_path):
    return str(tmp_path / "function.mlxfn")


def test_calls_match_the_wheel(path):
    def case(m, path):
        mx = m.mx
        v, s = mx.array([1.0, 2.0]), mx.array(2.0)

        def attempt(call):
            try:
                return call()
            except Exception as error:
                return type(error).__name__

        mx.export_function(path, lambda x, y: (x + y, x), v, y=s, metadata="notes")
        f, metadata = mx.import_function(path, return_metadata=True)
        results = [metadata, f(v, y=s), f((v,), {"y": s})]
        for call in (
            lambda: f(v, s),
            lambda: f(s, y=s),
            lambda: f(v, y=2.0),
            lambda: mx.export_function(path, lambda x: x, 1.0),
            lambda: mx.export_function(path, lambda x: {"a": x}, v),
            lambda: mx.import_function(path + ".missing"),
        ):
            results.append(attempt(call))
        with mx.exporter(path, lambda x, y=None: x if y is None else x * y) as exporter:
            exporter(v)
            exporter({"x": v, "y": s})
            results.append(attempt(lambda: exporter(v)))
        results.append(attempt(lambda: exporter(s)))
        f = mx.import_function(path)
        return [*results, f(v), f(y=s, x=v)]

    assert_matches_wheel(case, path, raises=False)


def small_model():
    mx.random.seed(0)
    model = nn.Sequential(nn.Embedding(9, 64), nn.RMSNorm(64), nn.Linear(64, 32), nn.GELU())
    nn.quantize(model)
    mx.eval(model)
    return lambda tokens: mx.softmax(model(tokens), -1).max(-1)


def test_a_model_round_trips_and_its_graphs_share_constants(path):
    model = small_model()
    sizes = []
    with mx.exporter(path, model) as exporter:
        for length in (1, 3):
            exporter(mx.zeros(length, mx.int32))
            sizes.append(Path(path).stat().st_size)
    tokens = mx.array([4, 0, 8])
    assert mx.array_equal(mx.import_function(path)(tokens)[0], model(tokens))
    assert sizes[1] < 1.9 * sizes[0]


def test_a_stored_model_still_opens():
    """It was written from `small_model` when its format was new, and is never regenerated."""
    tokens = mx.array([4, 0, 8])
    stored = mx.import_function(STORED)
    np.testing.assert_allclose(stored(tokens)[0], small_model()(tokens), 1e-5)


def q4_0_error(blocks, weights):
    return np.linalg.norm(
        gguf.dequantize(np.array(blocks), gguf.GGMLQuantizationType.Q4_0) - weights
    )


def test_every_stored_op_still_gives_its_results():
    """The first release wrote graphs that between them have every op, and what they gave.

    Neither file is ever regenerated. An array's name is its graph's, "in" or "out", and a number.
    """
    function = mx.import_function(STORED.with_name("version2_ops.brazenfn"))
    graphs = collections.defaultdict(lambda: {"in": {}, "out": {}})
    with np.load(STORED.with_name("version2_ops.npz")) as arrays:
        for key, value in arrays.items():
            name, side, _ = key.rsplit("/", 2)
            graphs[name][side][key] = value
    assert len(graphs) > 100
    for name, graph in graphs.items():
        results = function(**{key: mx.array(value) for key, value in graph["in"].items()})
        for found, wanted in zip(results, graph["out"].values(), strict=True):
            if name == "quantize_blocks plain":  # The encoder's search is no part of the format.
                [weights] = graph["in"].values()
                assert q4_0_error(found, weights) < 1.05 * q4_0_error(wanted, weights)
            else:
                np.testing.assert_allclose(found, wanted, 1e-4, 1e-4, err_msg=name, strict=True)


@pytest.mark.parametrize("version", [1, 3])
def test_other_versions_are_refused(version):
    whole = STORED.read_bytes()
    with pytest.raises(RuntimeError, match=f"has version {version}, .* reads only version 2"):
        mx.import_function(io.BytesIO(whole[:8] + bytes([version]) + whole[9:]))


def test_an_imported_function_can_be_transformed(path):
    custom = mx.custom_function(mx.sin)
    custom.vjp(lambda x, cotangent, output: cotangent * mx.cos(x))
    mx.export_function(path, mx.checkpoint(lambda x: custom(x) * 2), mx.array(0.0))
    f = mx.import_function(path)
    x = mx.array([0.0, 1.0])
    np.testing.assert_allclose(mx.vmap(mx.grad(lambda x: f(x)[0]))(x), 2 * np.cos([0, 1]), 1e-6)


def test_shapeless(path):
    mx.export_function(path, lambda x: mx.exp(x).sum(-1), mx.zeros((2, 3)), shapeless=True)
    assert mx.import_function(path)(mx.zeros((1, 5)))[0].tolist() == [5]
    mx.export_function(path, lambda x: x / x.shape[0], mx.zeros(2), shapeless=True)
    with pytest.raises(ValueError, match="read a shape"):
        mx.import_function(path)(mx.zeros(3))


def test_what_could_not_be_read_is_not_written(path):
    with pytest.raises(ValueError, match="view as bool"):
        mx.export_function(path, lambda x: x.view(mx.bool_), mx.zeros(2, mx.uint8))
    assert not Path(path).exists()


def test_damage_is_an_error(path):
    mx.export_function(path, lambda x: x * mx.array([1.0, 2.0]), mx.zeros(2))
    whole = Path(path).read_bytes()
    damaged = [whole[:length] for length in range(len(whole))]
    damaged += [whole + b"\n"]
    for at in range(len(whole)):
        damaged.append(whole[:at] + bytes([whole[at] ^ 0x40]) + whole[at + 1 :])
    for data in damaged:
        with pytest.raises(RuntimeError, match="Cannot read"):
            mx.import_function(io.BytesIO(data))


def test_callback_gets_the_graph():
    parts = []
    mx.export_function(parts.append, lambda x, y: mx.exp(x) + y * 2, mx.zeros(2), y=mx.zeros(()))
    by_type = {part["type"]: part for part in parts}
    x, y = by_type["inputs"]["inputs"]
    assert x[1:] == ((2,), mx.float32)
    assert by_type["keyword_inputs"]["keywords"] == [("y", y[0])]
    assert [value.item() for _, value in by_type["constants"]["constants"]] == [2]
    assert [p["name"] for p in parts if p["type"] == "primitive"] == ["exp", "multiply", "add"]
    assert by_type["primitive"]["outputs"] == by_type["outputs"]["outputs"]


def test_dot_shows_the_graph_and_quotes_names():
    x = mx.array([1.0, 2.0])
    text = io.StringIO()
    mx.export_to_dot(text, **{'say "hi"': mx.exp(x) + x})
    assert text.getvalue().splitlines() == [
        "digraph {",
        '  n0 [shape=ellipse, label="float32 (2,)"];',
        r'  n1 [shape=rectangle, label="exp\nfloat32 (2,)"];',
        "  n0 -> n1;",
        r'  n2 [shape=rectangle, label="say \"hi\"\nadd\nfloat32 (2,)"];',
        "  n1 -> n2;",
        "  n0 -> n2;",
        "}",
    ]
