"""The paths that the GPU's row kernels choose by size and alignment. See also ops/test_fast.py."""

import numpy as np
import pytest

import brazen.core as mx
from support import dense
from support.dense import assert_rounded_once, exact, normal

fast = mx.fast
large = pytest.mark.large


def norm_backward(x, weight, cotangent, centered):
    x = x - x.mean(-1, keepdims=True) * centered
    scale = 1 / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5)
    rows, weighted = x * scale, cotangent * weight
    shift = weighted.mean(-1, keepdims=True) * centered
    return (weighted - shift - rows * (weighted * rows).mean(-1, keepdims=True)) * scale


# Rows for one lane, for part of a warp and for a block, and rows that outrun the registers.
@pytest.mark.parametrize(
    "shape",
    [
        (1,),
        (131, 8),
        (3, 50, 128),
        (1, 4096),
        (9, 2056),
        (2, 2053),
        (2, 16400),
        pytest.param((70_000, 128), marks=large),
        pytest.param((600, 4096), marks=large),
    ],
)
@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize("centered", [False, True])
def test_norms(shape, dtype, centered):
    rng = np.random.default_rng(0)
    x, cotangent = normal(rng, shape, dtype), normal(rng, shape, dtype)
    # Neither of these is aligned.
    weight, bias = (normal(rng, (shape[-1] + 1,), dtype)[1:] for _ in range(2))
    name, rows = ("layer_norm", [weight, bias]) if centered else ("rms_norm", [weight])
    (out,), (gradient,) = mx.vjp(lambda x: getattr(fast, name)(x, *rows, 1e-5), [x], [cotangent])
    assert_rounded_once(out, getattr(dense, name)(exact(x), *map(exact, rows)))
    expected = norm_backward(exact(x), exact(weight), exact(cotangent), centered)
    assert_rounded_once(gradient, expected, 4 * max(4.0, np.abs(expected).max()))


@pytest.mark.parametrize("shape", [(2, 5, 3, 64), (2,) * 10 + (8,)])
def test_norm_of_transposed_rows(shape):
    x = normal(np.random.default_rng(1), shape, "bfloat16")
    x = x.transpose(*reversed(range(x.ndim - 1)), -1)
    assert_rounded_once(fast.rms_norm(x, None, 1e-5), dense.rms_norm(exact(x)))


def test_norm_may_write_over_its_input():
    x = normal(np.random.default_rng(2), (3, 9000))
    assert_rounded_once(fast.rms_norm(x * 2, None, 1e-5), dense.rms_norm(exact(x) * 2))


@pytest.mark.parametrize(
    ("length", "heads", "dims", "width"),
    [
        (1, 32, 128, 128),
        (3, 5, 6, 11),
        (25, 11, 128, 128),
        (90, 5, 32, 88),
        pytest.param(1100, 21, 128, 128, marks=large),
    ],
)
@pytest.mark.parametrize("traditional", [False, True])
@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_rope_of_a_transposed_projection(length, heads, dims, width, traditional, dtype):
    rng = np.random.default_rng(3)
    x = normal(rng, (2, length, heads, width), dtype).transpose(0, 2, 1, 3)
    periods = np.float32(10 ** rng.uniform(0, 5, dims // 2))
    for offset, freqs in ((3_000_000, None), ([131_000, -9], periods)):
        base, given = (5e5, None) if freqs is None else (None, mx.array(freqs))
        result = fast.rope(
            x,
            dims,
            traditional=traditional,
            base=base,
            scale=1.0,
            offset=mx.array(offset),
            freqs=given,
        )
        assert_rounded_once(
            result, dense.rope(exact(x), dims, traditional, 5e5, 1.0, offset, freqs)
        )


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint32", "int64", "uint64"])
def test_integers_of_every_dtype(dtype):
    rng = np.random.default_rng(4)
    values = np.array([200 if dtype[0] == "u" else -99, 0, 7, 0], dtype)
    given, values = mx.array(values)[::2], values[::2].astype(np.int64)
    x = normal(rng, (2, 1, 300))
    result = fast.rope(x, 300, traditional=False, base=1e4, scale=1.0, offset=given)
    assert_rounded_once(result, dense.rope(exact(x), 300, offset=values))
    x = x[:, 0]
    assert_rounded_once(fast.cross_entropy(x, given), dense.cross_entropy(exact(x), values))


@pytest.mark.parametrize(
    "shape", [(1, 1), (150, 13), (3, 1000), (3, 20_011), pytest.param((300, 50_257), marks=large)]
)
@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize("layout", ["dense", "sliced"])
def test_cross_entropy(shape, dtype, layout):
    rng = np.random.default_rng(5)
    logits, cotangent = normal(rng, shape, dtype, layout), normal(rng, shape[:1])
    targets = rng.integers(0, shape[1], shape[0])
    targets[0], targets[-1] = 0, shape[1] - 1
    (loss,), (gradient,) = mx.vjp(
        lambda x: fast.cross_entropy(x, mx.array(targets)), [logits], [cotangent]
    )
    wide = exact(logits)
    assert_rounded_once(loss, dense.cross_entropy(wide, targets))
    slopes = np.exp(wide) / np.exp(wide).sum(-1, keepdims=True)
    slopes[np.arange(shape[0]), targets] -= 1
    assert_rounded_once(gradient, slopes * exact(cotangent)[:, None])


def test_cross_entropy_of_logits_that_are_not_finite():
    logits = np.zeros((4, 40), np.float32)
    logits[0, 1:], logits[1, 5], logits[2, 9], logits[3] = -np.inf, np.inf, np.nan, -np.inf
    loss = fast.cross_entropy(mx.array(logits), mx.zeros(4, mx.int32))
    np.testing.assert_array_equal(np.array(loss), [0, np.inf, np.nan, np.nan])


@pytest.mark.sanitize
def test_a_small_case_of_each_kernel():
    test_norms((9, 2056), "bfloat16", True)
    test_norms((131, 8), "bfloat16", False)
    test_rope_of_a_transposed_projection(90, 5, 32, 88, False, "bfloat16")
    test_cross_entropy((3, 20011), "bfloat16", "sliced")
