"""Decoders against NumPy and the gguf package, and encoders against the CPU's bytes."""

import numpy as np
import pytest

import brazen.core as mx
from quant.reference import (
    ENCODABLE,
    FLOAT_MODES,
    FORMATS,
    KINDS,
    NAMED,
    assert_product,
    random_packed,
    to_array,
    to_numpy,
)

every_format = pytest.mark.parametrize("format", FORMATS, ids=str)
every_dtype = pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])


def bytes_of(arrays):
    return [np.array(a.view(mx.uint8)) for a in arrays]


def assert_bytes_as_on_the_cpu(function):
    with mx.stream(mx.cpu):
        expected = bytes_of(function())
    for ours, theirs in zip(bytes_of(function()), expected, strict=True):
        np.testing.assert_array_equal(ours, theirs)


@every_format
@every_dtype
def test_values(format, dtype):
    weight = random_packed(np.random.default_rng(0), format, (2, 9, 7 * format.group_size), dtype)

    def decode():
        return [mx.dequantize(*weight.parts, **format.arguments, dtype=getattr(mx, dtype))]

    assert_bytes_as_on_the_cpu(decode)
    # Affine rounds twice, and its first term is at most 2.
    error = {"float32": 2.0**-21, "float16": 2.0**-9, "bfloat16": 2.0**-6}[dtype]
    np.testing.assert_allclose(to_numpy(decode()[0]), weight.values, rtol=error, atol=error)


@pytest.mark.sanitize
@pytest.mark.parametrize("name", ["iq3_s", "tq1_0"])
def test_decoders_that_read_a_grid_or_digits(name):
    rng = np.random.default_rng(0)
    weight = random_packed(rng, NAMED[name], (19, 768))
    x = to_array(rng.standard_normal((1, 768)), "bfloat16")
    assert_product(weight.matmul(x), to_numpy(x), weight.operand(True), exact=True)


@pytest.mark.parametrize("format", FLOAT_MODES, ids=str)
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_every_small_float_reaches_the_tensor_cores_exactly(format, dtype):
    codes = np.zeros((256, 32), np.uint8)
    codes[np.arange(256), np.arange(256) % 2] = np.arange(256)
    unit = 0x38 if format.mode == "nvfp4" else 127
    scales = np.full((256, 256 // format.bits // format.group_size), unit, np.uint8)
    parts = mx.array(codes.view(np.uint32)), mx.array(scales)
    x = np.eye(4, 256 // format.bits)
    with mx.stream(mx.cpu):
        values = to_numpy(mx.dequantize(*parts, mode=format.mode, dtype=mx.float32))
    actual = mx.quantized_matmul(to_array(x, dtype), *parts, mode=format.mode)
    np.testing.assert_array_equal(to_numpy(actual), x @ values.T)


@pytest.mark.parametrize("format", KINDS, ids=str)
@pytest.mark.parametrize("index", [mx.int8, mx.uint16, mx.int32, mx.uint64], ids=str)
def test_embedding(format, index):
    table = random_packed(np.random.default_rng(1), format, (11, 3 * format.group_size))
    sign = -1 if mx.issubdtype(index, mx.signedinteger) else 1
    ids = mx.array([[0, 10, sign], [7, 10 * sign, 3]]).astype(index).T[::-1]
    assert_bytes_as_on_the_cpu(
        lambda: [mx.quantized_embedding(ids, *table.parts, **format.arguments)]
    )


def awkward_rows(rng, columns):
    """Heavy tails at sizes from subnormal to huge, zeros of both signs, one sign, and ties."""
    rows = rng.standard_t(3, (13, columns))
    rows[:6] *= np.array([1e-40, 1e-8, 1e-5, 0.02, 300, 3000])[:, None]
    rows[6] = rng.choice([0.0, -0.0], columns)
    rows[7] = rng.choice([0.0, -0.0, 1.0], columns)
    rows[8] = np.abs(rows[8]) + 1
    rows[9] = rng.integers(-15, 16, columns) / 2
    return np.clip(rows, -30000, 30000)


@pytest.mark.parametrize("format", ENCODABLE, ids=str)
@every_dtype
def test_encoders_give_the_cpus_bytes(format, dtype):
    w = to_array(awkward_rows(np.random.default_rng(2), 3 * format.group_size), dtype)
    assert_bytes_as_on_the_cpu(lambda: mx.quantize(w, **format.arguments))


@pytest.mark.parametrize(
    "name", [pytest.param("q4_0", marks=pytest.mark.sanitize), "q4_k", "q6_k", "iq4_nl"]
)
def test_encoding_with_importance_gives_the_cpus_bytes(name):
    rng, columns = np.random.default_rng(6), 2 * NAMED[name].group_size
    w = to_array(awkward_rows(rng, columns)[:12].reshape(3, 4, columns), "bfloat16")
    importance = np.exp(3 * rng.standard_normal((3, 1, columns + 1)))
    importance[0, 0, :5] = 0, 0, np.nan, -1, 1e-42
    view = to_array(importance)[..., 1:]
    assert_bytes_as_on_the_cpu(lambda: mx.quantize(w, mode=name, importance=view))


@pytest.mark.parametrize("scale", [0.0, 3.7])
def test_encoding_a_view_with_a_global_scale(scale):
    w = to_array(awkward_rows(np.random.default_rng(3), 97), "bfloat16")[::-1, 1:]
    assert_bytes_as_on_the_cpu(lambda: mx.quantize(w, mode="nvfp4", global_scale=mx.array(scale)))


@pytest.mark.parametrize("name", ["affine4g64", "mxfp4", "mxfp8", "nvfp4", "q4_0", "q4_k"])
def test_what_is_not_finite_decodes_as_from_the_cpu(name):
    """The sign and payload of a NaN depend on the processor, so the bytes may differ."""
    w = np.random.default_rng(4).standard_normal((4, 256))
    w[0, 5], w[1, 70], w[2, 255], w[3] = np.nan, np.inf, -np.inf, np.nan
    arguments = NAMED[name].arguments

    def round_trip():
        return to_numpy(mx.dequantize(*mx.quantize(to_array(w), **arguments), **arguments))

    with mx.stream(mx.cpu):
        expected = round_trip()
    np.testing.assert_array_equal(round_trip(), expected)


@pytest.mark.sanitize
@pytest.mark.parametrize("name", ["affine3g32", "nvfp4", "q8_0"])
def test_an_odd_number_of_groups_there_and_back(name):
    format = NAMED[name]
    w = to_array(np.random.default_rng(5).standard_normal((5, 3 * format.group_size)), "float16")
    assert_bytes_as_on_the_cpu(
        lambda: [mx.dequantize(*mx.quantize(w, **format.arguments), **format.arguments)]
    )
