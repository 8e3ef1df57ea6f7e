"""Each of the GPU's attention kernels at the edges of its tiles. See also ops/test_attention.py."""

import numpy as np
import pytest

import brazen.core as mx
from support.attention import Expected
from support.dense import exact, normal

attend = mx.fast.scaled_dot_product_attention
large = pytest.mark.large


def make(queries, keys, widths=(128, 128), dtype="bfloat16", heads=(4, 2), batch=1):
    """Queries as a projection leaves them, and keys and values in a cache with NaN past its end."""
    rng = np.random.default_rng(queries + keys)
    q = normal(rng, (batch, queries, heads[0], widths[0]), dtype).swapaxes(1, 2)
    caches = [normal(rng, (batch, heads[1], keys + 3, width), dtype) for width in widths]
    past = mx.array(np.arange(keys + 3)[:, None] >= keys)
    return q, *(mx.where(past, np.nan, cache)[:, :, :keys] for cache in caches)


def options_for(kind, q, k):
    rng = np.random.default_rng(0)
    (batch, heads, queries, width), keys = q.shape, k.shape[2]
    seen = rng.random((batch, 1, queries, keys)) < 0.6
    seen[..., : keys // 2] = seen[:, :, queries // 2, :] = False
    added = np.where(seen, rng.standard_normal((heads, queries, keys)), -np.inf)
    behind = np.arange(keys - queries, keys)[:, None] - np.arange(keys)
    padded = (behind >= 0) & (np.arange(keys) >= rng.integers(5, 20, (batch, 1, 1, 1)))
    # One hole, in a tile that would otherwise not need the mask.
    padded[..., queries // 3, keys // 3] = False
    ragged = (abs(behind) < 70) & (np.arange(queries)[:, None] > 0)
    return {"scale": float(np.float32(width**-0.5))} | {
        "plain": {},
        "causal": {"mask": "causal"},
        "window": {"window_size": 37},
        "sinks": {"mask": "causal", "window_size": 150, "sinks": mx.arange(heads).astype(q.dtype)},
        "bool": {"mask": mx.array(seen)},
        "added": {"mask": mx.array(added, q.dtype)},
        "padded": {"mask": mx.array(padded)},
        "added band": {"mask": mx.array(np.where(abs(behind) < 140, 0, -np.inf), q.dtype)},
        "lowest": {"mask": mx.array(np.where(ragged, 0, mx.finfo(q.dtype).min), q.dtype)},
        "by head": {"mask": mx.array(abs(behind - 90 * np.arange(heads)[:, None, None]) < 130)},
        "negative": {"mask": "causal", "scale": -0.125},
    }[kind]


def check(inputs, kind, backward=True):
    options = options_for(kind, *inputs[:2])
    expected = Expected(*inputs, **options)
    expected.check_output(attend(*inputs, **options))
    if not backward:
        return
    if "sinks" in options:
        inputs = (*inputs, options.pop("sinks"))
    cotangent = normal(np.random.default_rng(1), expected.out.shape).astype(inputs[0].dtype)

    def run(q, k, v, sinks=None):
        return attend(q, k, v, sinks=sinks, **options)

    expected.check_gradients(mx.vjp(run, inputs, [cotangent])[1], cotangent)


KINDS = ("plain", "causal", "window", "sinks", "bool", "added", "padded", "added band", "negative")
# On Hopper the first takes `wgmma`, and the second `mma`.
UNITS = [((128, 128), "bfloat16"), ((32, 32), "float16"), ((32, 32), "float32")]
WIDTHS = [(64, 64), (80, 80), (192, 128), (256, 256), (20, 3)]


@pytest.mark.parametrize("keys", [1, 15, 17, 256, 257, 700, pytest.param(100_001, marks=large)])
@pytest.mark.parametrize(("widths", "dtype"), UNITS)
def test_decode_at_every_length(keys, widths, dtype):
    check(make(1, keys, widths, dtype, heads=(4, 1)), "plain", backward=False)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("queries", "heads"), [(3, (6, 2)), (7, (3, 1))])
def test_decode_of_a_few_queries(kind, queries, heads):
    check(make(queries, 530, heads=heads), kind, backward=False)


@pytest.mark.parametrize("widths", [*WIDTHS, (576, 512)])
def test_decode_at_every_width(widths):
    check(make(1, 400, widths, "float16", heads=(16, 1)), "causal", backward=False)


@pytest.mark.parametrize(("batch", "keys"), [(3, 200), pytest.param(70, 1000, marks=large)])
def test_decode_of_a_batch(batch, keys):
    check(make(2, keys, batch=batch), "bool", backward=False)


@pytest.mark.parametrize("kind", ["padded", "added band", "lowest"])
def test_decode_of_a_long_cache_splits_what_the_mask_leaves(kind):
    keys = mx.device_info()["multiprocessors"] * 515
    check(make(2, keys, (64, 64), heads=(2, 1)), kind, backward=False)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("widths", "dtype"), UNITS)
def test_prefill_and_backward_with_every_mask(kind, widths, dtype):
    check(make(100, 270, widths, dtype, heads=(3, 1)), kind)


@large
@pytest.mark.parametrize(
    ("kind", "widths", "dtype"),
    [("causal", *UNITS[0]), ("lowest", *UNITS[0]), ("bool", *UNITS[1]), ("padded", *UNITS[2])],
)
def test_a_short_prompt_splits_a_long_cache(kind, widths, dtype):
    # Too many tiles of 16 rows for the kernel of decoding.
    heads = mx.device_info()["multiprocessors"] // 2
    check(make(17, 2100, widths, dtype, heads=(heads, 1)), kind, backward=False)


def test_prefill_and_backward_with_the_lowest_number_as_a_mask():
    check(make(150, 300, (64, 64), heads=(2, 1)), "lowest")


@pytest.mark.parametrize("heads", [(2, 2), (2, 1)])
def test_a_mask_that_shows_each_head_other_keys(heads):
    check(make(130, 260, (32, 32), "float16", heads, batch=2), "by head")


@pytest.mark.parametrize("widths", WIDTHS)
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_prefill_and_backward_at_every_width(widths, dtype):
    check(make(70, 131, widths, dtype, heads=(2, 1)), "causal")


@pytest.mark.parametrize(("queries", "keys"), [(1, 1), (64, 128), (200, 30), (2, 300)])
def test_backward_at_every_length(queries, keys):
    check(make(queries, keys, (64, 64), batch=2), "causal")


@pytest.mark.parametrize("widths", [(40, 300), (512, 512), (3000, 8)])
def test_very_wide_heads(widths):
    check(make(20, 33, widths, heads=(2, 1)), "causal")


def test_very_wide_heads_over_several_steps():
    check(make(70, 100, (512, 512), heads=(2, 1)), "window", backward=False)


@large
@pytest.mark.parametrize("kind", ["causal", "sinks", "padded", "added band"])
def test_a_models_prefill_and_backward(kind):
    check(make(520, 700, heads=(8, 2), batch=2), kind)


@large
def test_pairs_in_several_sections():
    check(make(17, 200, heads=(8, 8), batch=67), "causal", backward=False)


def test_no_queries():
    q, k, v = make(0, 5)
    gradients = mx.grad(lambda *qkv: attend(*qkv, scale=1.0).sum(), (0, 1, 2))(q, k, v)
    assert [exact(x).any() for x in gradients] == [False] * 3


def test_splits_merge_the_same_way_every_time():
    inputs = make(1, 1500, heads=(4, 1))
    results = [attend(*inputs, scale=0.1) for _ in range(8)]
    mx.eval(results)
    assert all((exact(each) == exact(results[0])).all() for each in results)


@pytest.mark.sanitize
def test_a_small_case_of_decoding():
    test_decode_at_every_length(700, (128, 128), "bfloat16")
    test_decode_of_a_few_queries("bool", 7, (3, 1))
    q, k, _ = make(1, 70, (512, 8), heads=(3, 1))
    check((q, k, k), "plain", backward=False)


@large
@pytest.mark.sanitize
def test_a_small_case_of_a_split_prompt():
    test_a_short_prompt_splits_a_long_cache("causal", *UNITS[1])


@pytest.mark.sanitize
@pytest.mark.parametrize(
    ("mask", "width", "dtype"),
    [
        ("sinks", 128, "bfloat16"),
        ("padded", 128, "bfloat16"),
        ("causal", 32, "float16"),
        ("causal", 32, "float32"),
    ],
)
def test_a_small_case_of_each_form_of_tile(mask, width, dtype):
    test_prefill_and_backward_with_every_mask(mask, (width, width), dtype)
