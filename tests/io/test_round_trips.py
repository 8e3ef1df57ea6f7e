"""What holds for every format: values survive, and files pass to and from the MLX wheel."""

import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import brazen.core as mx
from support.mlx_wheel import assert_matches_wheel, assert_same, on_brazen, on_wheel
from support.saving import DTYPES, FORMATS, as_bytes, load_named, save_named, saved_bytes

GGUF_DTYPES = ["int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64"]
WHEEL_DTYPES = {
    "npy": DTYPES,
    "npz": DTYPES,
    "compressed.npz": DTYPES,
    "safetensors": [name for name in DTYPES if name != "float64"],
    "gguf": ["int8", "int16", "int32", "float16", "float32"],
}
QUICK = settings(max_examples=40, deadline=None, derandomize=True, database=None)


def dtypes_of(kind):
    return GGUF_DTYPES if kind == "gguf" else DTYPES


def random_array(dtype_name, shape, seed=0):
    """Random bits, so that NaN payloads and subnormals are tried too."""
    dtype = getattr(mx, dtype_name)
    top = 2 if dtype == mx.bool_ else 256
    data = np.random.default_rng(seed).integers(0, top, int(np.prod(shape)) * dtype.size, np.uint8)
    return mx.array(data).view(dtype).reshape(shape)


def assert_identical(actual, expected):
    assert actual.keys() == expected.keys()
    for name, array in expected.items():
        assert (actual[name].dtype, actual[name].shape) == (array.dtype, array.shape)
        assert as_bytes(actual[name]) == as_bytes(array)


@pytest.mark.parametrize("kind", FORMATS)
def test_every_dtype_and_layout(kind, tmp_path):
    path = tmp_path / f"file.{kind}"
    for name in dtypes_of(kind):
        base = random_array(name, (4, 6))
        layouts = [base.T, base[::-1, 1::2], mx.broadcast_to(base[0, 0], (2, 3)), base[1, 2]]
        for array in [base, base[:0], *layouts]:
            assert_identical(
                load_named(io.BytesIO(saved_bytes(kind, {"a": array})), kind), {"a": array}
            )
        save_named(path, kind, {"a": base.T})
        assert_identical(load_named(path, kind), {"a": base.T})


@pytest.mark.parametrize("kind", FORMATS)
def test_an_array_of_many_pieces(kind, tmp_path):
    arrays = {"a": mx.arange(1_500_007, dtype=mx.int32) // 1000}
    path = tmp_path / f"file.{kind}"
    save_named(path, kind, arrays)
    assert_identical(load_named(path, kind), arrays)
    with open(path, "rb") as file:
        assert_identical(load_named(file, kind), arrays)


@st.composite
def contents(draw):
    kind = draw(st.sampled_from(FORMATS))
    arrays = st.builds(
        random_array,
        st.sampled_from(dtypes_of(kind)),
        st.lists(st.integers(0, 4), max_size=4).map(tuple),
        st.integers(0, 99),
    )
    if kind == "npy":
        return kind, {"a": draw(arrays)}
    names = st.text(st.characters(codec="utf-8", min_codepoint=1), max_size=6)
    return kind, draw(st.dictionaries(names, arrays, max_size=4))


@QUICK
@given(contents())
def test_any_contents_survive(case):
    kind, arrays = case
    assert_identical(load_named(io.BytesIO(saved_bytes(kind, arrays)), kind), arrays)


@QUICK
@given(contents(), st.data())
def test_a_truncated_file_is_refused_unless_only_padding_went(case, data):
    kind, arrays = case
    whole = saved_bytes(kind, arrays)
    length = data.draw(st.integers(1, len(whole) - 1))
    try:
        loaded = load_named(io.BytesIO(whole[:length]), kind)
    except (RuntimeError, ValueError) as error:
        assert "cut short" in str(error)
    else:
        assert kind == "gguf" and len(whole) - length < 32
        assert_identical(loaded, arrays)


def write_samples(m, stem, kind, dtypes):
    mx = m.mx
    grid = mx.arange(6).reshape(2, 3)
    arrays = {name: grid.astype(getattr(mx, name)).T for name in dtypes}
    if kind == "npy":
        for name, array in arrays.items():
            mx.save(f"{stem}-{name}", array)
    elif kind.endswith("npz"):
        (mx.savez if kind == "npz" else mx.savez_compressed)(stem, grid, grid[0, 1], **arrays)
    elif kind == "safetensors":
        mx.save_safetensors(stem, arrays | {"none": grid[:0]}, {"é": "a\nb"})
    else:
        metadata = {"text": "é", "texts": ["a", ""], "one": mx.array(1.5), "many": mx.array([1, 2])}
        mx.save_gguf(stem, arrays, metadata)


def read_samples(m, stem, kind, dtypes):
    if kind == "npy":
        return [m.mx.load(f"{stem}-{name}.npy") for name in dtypes]
    if kind.endswith("npz"):
        return m.mx.load(f"{stem}.npz")
    return m.mx.load(f"{stem}.{kind}", return_metadata=True)


@pytest.mark.parametrize("kind", FORMATS)
def test_files_pass_both_ways_with_the_wheel(kind, tmp_path):
    ours, theirs = [(str(tmp_path / name), kind, WHEEL_DTYPES[kind]) for name in "ab"]
    assert on_brazen(write_samples, *ours) is None
    assert on_wheel(write_samples, *theirs) is None
    expected = assert_matches_wheel(read_samples, *theirs, raises=False, rtol=0, atol=0)
    assert_same(on_wheel(read_samples, *ours), expected, rtol=0, atol=0)


INVALID_CALLS = [
    *(
        f"mx.load(path + '.{extension}')"
        for extension in ("npy", "npz", "safetensors", "gguf", "x")
    ),
    "mx.load(path)",
    "mx.load(3)",
    "mx.load(3, 'npy')",
    "mx.load(b'a.npy')",
    "mx.save(path, a), mx.load(path + '.npy', return_metadata=True)",
    *(
        f"mx.save(path, a), mx.load(path + '.npy', format='{name}')"
        for name in ("npz", "safetensors", "gguf", "x")
    ),
    "mx.save(path, 1)",
    "mx.save(path, m.np.ones(2))",
    "mx.save(3, a)",
    "mx.save(path + '/x', a)",
    "mx.savez(path + '/x', a)",
    "mx.savez(path, a, arr_0=a)",
    "mx.savez(path, 1)",
    "mx.savez(a=a)",
    "mx.save_safetensors(path + '/x', {'a': a})",
    "mx.save_safetensors(path, [a])",
    "mx.save_safetensors(path, {1: a})",
    "mx.save_safetensors(path, {'a': 1})",
    "mx.save_safetensors(path, {'a': a}, {'k': 1})",
    "mx.save_gguf(path + '/x', {'a': a})",
    "mx.save_gguf(path, {'a': a.astype(mx.uint8)})",
    "mx.save_gguf(path, {}, {'k': 1})",
    "mx.save_gguf(path, {}, {'k': a[None]})",
    "mx.save_gguf(path, {}, {'k': a.astype(mx.float16)})",
]


def test_load_takes_its_file_by_name(tmp_path):
    mx.save(tmp_path / "a.npy", mx.array([1, 2]))
    assert mx.load(file=tmp_path / "a.npy").tolist() == [1, 2]


@pytest.mark.parametrize("call", INVALID_CALLS)
def test_invalid_calls_raise_as_on_the_wheel(call, tmp_path):
    case = f"lambda m, path: (lambda mx, a: ({call}))(m.mx, m.mx.ones(2))"
    assert_matches_wheel(case, str(tmp_path / "file"), raises=True)
