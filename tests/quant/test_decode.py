"""dequantize and quantized_embedding."""

import gguf
import numpy as np
import pytest

import brazen.core as mx
from quant.reference import (
    FLOAT_MODES,
    FORMATS,
    GGUF_FORMATS,
    KINDS,
    MLX_FORMATS,
    NAMED,
    gguf_type,
    gguf_values,
    random_packed,
    to_numpy,
)
from support.mlx_wheel import assert_matches_wheel


@pytest.mark.parametrize("format", GGUF_FORMATS, ids=str)
def test_any_bytes_decode_as_in_the_gguf_package(format):
    size = gguf.GGML_QUANT_SIZES[gguf_type(format.mode)][1]
    blocks = np.random.default_rng(0).integers(0, 256, (2, 37, 11 * size), np.uint8)
    expected = mx.array(gguf_values(blocks, format.mode))
    assert mx.dequantize(mx.array(blocks), mode=format.mode).dtype == mx.float32
    for dtype in (mx.float32, mx.float16, mx.bfloat16, mx.float64):
        actual = mx.dequantize(mx.array(blocks), mode=format.mode, dtype=dtype)
        assert actual.dtype == dtype
        np.testing.assert_array_equal(to_numpy(actual), to_numpy(expected.astype(dtype)))


def test_a_q4_1_block_by_hand():
    header = np.array([1, -8], np.float16).view(np.uint8)
    block = np.concatenate([header, [j + 16 * (15 - j) for j in range(16)]]).astype(np.uint8)
    values = mx.dequantize(mx.array(block[None]), mode="q4_1")
    assert values.tolist() == [[*range(-8, 8), *range(7, -9, -1)]]


@pytest.mark.parametrize("format", MLX_FORMATS, ids=str)
def test_mlx_modes_decode_as_on_the_wheel(format):
    def decode(m, words, scales, biases, arguments):
        mx, results = m.mx, []
        for dtype in (mx.float32, mx.float16, mx.bfloat16):
            parts = [mx.array(words), mx.array(scales)]
            if biases is not None:
                parts = [parts[0], parts[1].astype(dtype), mx.array(biases).astype(dtype)]
            results.append(mx.dequantize(*parts, **arguments))
            results.append(mx.dequantize(*parts, **arguments, dtype=mx.float32))
            results.append(mx.dequantize(*parts, **arguments, dtype=dtype))
        return results

    weight = random_packed(np.random.default_rng(1), format, (2, 5, 384))
    words, scales, biases = [*map(np.array, weight.parts), None][:3]
    assert_matches_wheel(
        decode, words, scales, biases, format.arguments, rtol=0, atol=0, raises=False
    )


@pytest.mark.parametrize("format", FLOAT_MODES, ids=str)
def test_every_scale_with_every_element(format):
    def decode(m, mode, bits, group_size):
        words = m.np.tile(m.np.arange(256, dtype="uint8").view("uint32"), (256, 1))
        scales = m.np.arange(256, dtype="uint8")[:, None].repeat(2048 // bits // group_size, 1)
        return m.mx.dequantize(m.mx.array(words), m.mx.array(scales), mode=mode, dtype=m.mx.float32)

    assert_matches_wheel(decode, **format.arguments, rtol=0, atol=0, raises=False)


def test_a_global_scale_decodes_as_on_the_wheel_and_honours_dtype():
    def decode(m, words, scales):
        parts = m.mx.array(words), m.mx.array(scales)
        return m.mx.dequantize(*parts, mode="nvfp4", global_scale=m.mx.array(77.7))

    weight = random_packed(np.random.default_rng(2), NAMED["nvfp4"], (2, 9, 96))
    wide = assert_matches_wheel(decode, *map(np.array, weight.parts), rtol=0, atol=0, raises=False)
    narrow = mx.dequantize(
        *weight.parts, mode="nvfp4", global_scale=mx.array([77.7]), dtype=mx.float16
    )
    assert narrow.dtype == mx.float16
    np.testing.assert_array_equal(np.array(narrow), wide.data.astype(np.float16))


@pytest.mark.parametrize("format", FORMATS, ids=str)
def test_views_decode_as_numpy_does(format):
    weight = random_packed(np.random.default_rng(3), format, (3, 6, 3 * format.group_size))
    for view in (weight.map(lambda a: a[::-1, 1::2]), weight.map(lambda a: a.swapaxes(0, 1))):
        actual = mx.dequantize(*view.parts, **format.arguments, dtype=mx.float32)
        # Two roundings of numbers up to 2.
        np.testing.assert_allclose(to_numpy(actual), view.values, rtol=0, atol=2.0**-22)
    column_major = [mx.contiguous(part.swapaxes(1, 2)).swapaxes(1, 2) for part in weight.parts]
    assert mx.array_equal(
        mx.dequantize(*column_major, **format.arguments),
        mx.dequantize(*weight.parts, **format.arguments),
    )


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float64"])
@pytest.mark.parametrize("format", FORMATS, ids=str)
def test_embedding_gives_the_rows_of_dequantize(format, dtype):
    weight = random_packed(np.random.default_rng(4), format, (11, 3 * format.group_size), dtype)
    ids = np.array([[3, 0, 10], [-1, 3, -11]])
    for result in (None, getattr(mx, dtype)):
        table = mx.dequantize(*weight.parts, **format.arguments, dtype=result)
        rows = mx.quantized_embedding(
            mx.array(ids), *weight.parts, **format.arguments, dtype=result
        )
        assert rows.dtype == table.dtype
        np.testing.assert_array_equal(to_numpy(rows), to_numpy(table)[ids])


@pytest.mark.parametrize("format", KINDS, ids=str)
@pytest.mark.parametrize(
    ("dtype", "outside"),
    [("int32", 11), ("int8", -12), ("uint32", 2**32 - 1), ("int64", 2**32), ("uint64", 2**64 - 1)],
)
def test_an_id_past_the_vocabulary_is_an_error(format, dtype, outside):
    weight = random_packed(np.random.default_rng(5), format, (11, 256))
    ids = mx.array(np.array([outside, 2], dtype))
    for wanted in (None, mx.float64):
        rows = mx.quantized_embedding(ids, *weight.parts, **format.arguments, dtype=wanted)
        # NumPy tries a second way to read an array if the first fails.
        with pytest.raises(IndexError, match="out of range"):
            np.array(rows.astype(mx.float32))


@pytest.mark.parametrize("shape", [(), (0,), (2, 0), (5000,)])
def test_embedding_takes_ids_of_any_shape(shape):
    rng = np.random.default_rng(6)
    weight = random_packed(rng, NAMED["q8_0"], (7, 64))
    ids = np.asarray(rng.integers(0, 7, shape))
    rows = mx.quantized_embedding(mx.array(ids), *weight.parts, mode="q8_0")
    assert rows.shape == (*shape, 64)
    np.testing.assert_array_equal(to_numpy(rows), weight.values[ids])
