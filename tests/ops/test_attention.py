"""Fused attention. Tests named `kernel` also run on the other instruction sets."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import brazen.core as mx
from support import dense
from support.attention import Expected
from support.dense import KERNEL_DTYPES, LAYOUTS, assert_rounded_once, evaluate, exact, normal
from support.mlx_wheel import assert_matches_wheel

attend = mx.fast.scaled_dot_product_attention
seeded = settings(max_examples=120, derandomize=True, deadline=None, database=None)
# Few queries take one kernel, and many the other.
both_kernels = pytest.mark.parametrize("queries", [2, 70])


@st.composite
def problems(draw):
    """Gives q, k and v, and the keyword arguments."""

    def pick(*choices):
        return draw(st.sampled_from(choices))

    rng = np.random.default_rng(draw(st.integers(0, 1000)))
    batch, key_heads, group = pick(1, 2), pick(1, 3), pick(1, 3, 4)
    queries, keys = pick(1, 1, 2, 5, 17, 70, 150), pick(1, 7, 96, 130, 300, 530)
    width, value_width = pick((64, 64), (8, 8), (5, 3), (24, 80), (130, 33))
    dtype, heads = pick(*KERNEL_DTYPES), key_heads * group
    q = normal(rng, (batch, heads, queries, width), dtype, pick(*LAYOUTS))
    k = normal(rng, (batch, key_heads, keys, width), dtype, pick(*LAYOUTS))
    v = normal(rng, (batch, key_heads, keys, value_width), dtype, pick(*LAYOUTS))

    shape = pick((queries, keys), (batch, 1, 1, keys), (batch, heads, queries, keys), (queries, 1))
    # Long hidden runs let whole tiles and chunks be skipped.
    seen = (rng.random(shape) < 0.7) & (np.arange(shape[-1]) >= pick(0, 100, 260))
    added = np.where(seen, rng.standard_normal(shape), -np.inf)
    masks = {"causal": "causal", "bool": mx.array(seen), "added": mx.array(added, q.dtype)}
    return (q, k, v), {
        "scale": float(np.float32(width**-0.5)),
        "mask": masks.get(pick(None, "causal", "causal", "bool", "added")),
        "window_size": pick(-1, -1, 1, 40, 280),
        "sinks": normal(rng, (heads,), dtype) if pick(False, True) else None,
    }


def as_float64(value):
    is_float = isinstance(value, mx.array) and value.dtype != mx.bool_
    return value.astype(mx.float64) if is_float else value


@seeded
@given(problems())
def test_kernel_matches_numpy(problem):
    inputs, options = problem
    Expected(*inputs, **options).check_output(attend(*inputs, **options))


@settings(seeded, max_examples=50)
@given(problems())
def test_kernel_backward_matches_the_float64_composite(problem):
    inputs, options = problem
    reference = Expected(*inputs, **options)
    sinks = options.pop("sinks")
    inputs = [*inputs] if sinks is None else [*inputs, sinks]
    shape = (*inputs[0].shape[:3], inputs[2].shape[3])
    cotangent = normal(
        np.random.default_rng(0), shape, dense.name_of(inputs[0].dtype), "transposed"
    )

    def gradients(convert):
        def run(q, k, v, sinks=None):
            return attend(q, k, v, sinks=sinks, **{n: convert(x) for n, x in options.items()})

        return mx.vjp(run, [convert(x) for x in inputs], [convert(cotangent)])[1]

    reference.check_gradients(gradients(lambda x: x), cotangent, gradients(as_float64))


def test_causal_mask_ends_at_the_last_key():
    v = mx.arange(1.0, 5.0).reshape(1, 1, 4, 1)
    result = attend(mx.zeros((1, 1, 2, 1)), mx.zeros((1, 1, 4, 1)), v, scale=1.0, mask="causal")
    np.testing.assert_allclose(exact(result).ravel(), [2, 2.5], rtol=1e-6)


@both_kernels
@pytest.mark.parametrize("keys", [0, 4])
@pytest.mark.parametrize("mask", [False, -np.inf])
def test_kernel_gives_zeros_when_no_key_is_seen(mask, keys, queries):
    inputs = [mx.ones((1, 1, length, 3)) for length in (queries, keys, keys)]
    outputs, gradients = mx.vjp(
        lambda *qkv: attend(*qkv, scale=1.0, mask=mx.array(mask)), inputs, inputs[:1]
    )
    assert not any(exact(result).any() for result in (*outputs, *gradients))


@both_kernels
def test_kernel_keeps_a_nan_to_the_queries_that_see_it(queries):
    rng = np.random.default_rng(0)
    q, k, v = (normal(rng, (1, 1, length, 16)) for length in (queries, 300, 300))
    k[0, 0, -1, 3] = np.nan
    for mask in ("causal", mx.tri(queries, 300, 300 - queries, mx.bool_)):
        result = exact(attend(q, k, v, scale=1.0, mask=mask))[0, 0]
        assert np.isfinite(result[:-1]).all()
        assert np.isnan(result[-1]).all()


@both_kernels
def test_kernel_takes_huge_scores_and_finite_mask_values(queries):
    rng = np.random.default_rng(1)
    q, k, v = (mx.round(normal(rng, (1, 1, length, 8)) * 30) for length in (queries, 300, 300))
    mask = np.where(rng.random((queries, 300)) < 0.5, 0, np.finfo(np.float32).min)
    mask[0] = np.finfo(np.float32).min
    expected = dense.attention(exact(q), exact(k), exact(v), 1.0, mask)
    assert_rounded_once(attend(q, k, v, scale=1.0, mask=mx.array(mask, mx.float32)), expected)


@both_kernels
@pytest.mark.parametrize("hidden", [False, -np.inf, float(np.finfo(np.float32).min)])
def test_kernel_reads_only_the_window_of_a_mask_array(hidden, queries):
    rng = np.random.default_rng(5)
    # With fewer heads, a large GPU would treat the longer prompt as it does decoding.
    q, k, v = (normal(rng, (1, 20, length, 16)) for length in (queries, 2100, 2100))
    behind = np.arange(2000 - queries, 2000)[:, None] - np.arange(2100)
    seen = (behind >= 0) & (behind < 45)
    mask = mx.array(seen) if hidden is False else mx.where(mx.array(seen), 0.0, hidden)
    # A GPU goes through few keys sooner than it could search the mask.
    if mx.default_device() == mx.cpu or queries > 2:
        v_with_gaps = mx.where(mx.array(seen.any(0)[:, None]), v, np.nan)
    else:
        v_with_gaps = v
    Expected(q, k, v, scale=0.25, mask=seen).check_output(
        attend(q, k, v_with_gaps, scale=0.25, mask=mask)
    )


@both_kernels
def test_kernel_weighs_the_lowest_number_where_a_band_hides_all_else(queries):
    rng = np.random.default_rng(6)
    q, k, v = (normal(rng, (1, 2, length, 8)) for length in (queries, 300, 300))
    mask = np.where(np.arange(300) < 100, 0, np.finfo(np.float32).min)
    options = {"scale": 0.5, "window_size": 20}
    Expected(q, k, v, mask=mask, **options).check_output(
        attend(q, k, v, mask=mx.array(mask, mx.float32), **options)
    )


@pytest.mark.parametrize(("heads", "key_width"), [(5, 512), (20, 576), (48, 512)])
def test_kernel_decodes_with_many_heads_whose_values_lie_in_their_keys(heads, key_width):
    rng = np.random.default_rng(7)
    q, k = (normal(rng, (1, *sizes, key_width), "bfloat16") for sizes in ((heads, 1), (1, 290)))
    options = {"scale": 0.0625, "mask": normal(rng, (heads, 1, 290), "bfloat16")}
    Expected(q, k, k[..., :512], **options).check_output(attend(q, k, k[..., :512], **options))


def extra_bytes(compute):
    """The peak memory that computing some arrays adds."""
    before = mx.get_active_memory()
    mx.reset_peak_memory()
    mx.eval(compute())
    return max(0, mx.get_peak_memory() - before)


def test_backward_stores_no_score_matrix():
    length = 6144
    x = normal(np.random.default_rng(2), (1, 1, length, 4))
    loss = mx.grad(lambda *qkv: attend(*qkv, scale=1.0, mask="causal").sum(), (0, 1, 2))
    # Each of at most 16 tasks holds two tiles of 64 queries: a third of the scores, at worst.
    assert extra_bytes(lambda: loss(x, x, x)) < 4 * length * length / 2


def test_decoding_reads_the_cache_in_place():
    # A computed array, since one from NumPy has yet to move to the device.
    cache = -normal(np.random.default_rng(3), (1, 2, 4096, 64), "bfloat16")
    mx.eval(cache)
    q, keys = cache[:, :, :1], cache[:, :, :4000]
    assert extra_bytes(lambda: attend(q, keys, keys, scale=1.0)) < cache.nbytes / 8


def test_merging_heads_afterwards_is_a_view():
    x = normal(np.random.default_rng(4), (1, 4, 256, 64))
    out = attend(x, x, x, scale=1.0)
    mx.eval(out)
    assert extra_bytes(lambda: out.transpose(0, 2, 1, 3).reshape(1, 256, -1)) == 0


def call(q="R(2, 4, 3, 5)", k="R(2, 2, 6, 5)", v="R(2, 2, 6, 4)", options=""):
    return f"mx.fast.scaled_dot_product_attention({q}, {k}, {v}, scale=0.1, {options})"


@pytest.mark.parametrize(
    "expression",
    [
        call(),
        call(options="mask='causal', sinks=R(4)"),
        call(options="window_size=2"),
        call(options="window_size=2, mask='causal'"),
        call(options="mask=R(3, 6) > 0"),
        call(options="mask=R(4, 1, 6, dtype='int32')"),
        call(q="R(2, 4, 3, 5, dtype='float16')"),
        call(q="R(2, 4, 3, 5, dtype='float64')"),
        call(k="R(2, 2, 0, 5)", v="R(2, 2, 0, 4)"),
        f"mx.grad(lambda mask: {call(options='mask=mask')}.sum())(R(3, 6))",
        f"mx.grad(lambda sinks: {call(options='sinks=sinks')}.sum())(R(4))",
    ],
)
def test_results_match_the_wheel(expression):
    assert_matches_wheel(evaluate, expression, raises=False, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    "expression",
    [
        call(q="R(4, 3, 5)"),
        call(q="R(1, 4, 3, 5)"),
        call(q="R(2, 3, 3, 5)"),
        call(q="R(2, 4, 3, 6)"),
        call(q="R(2, 4, 3, 5) * 1j"),
        call(v="R(2, 2, 5, 4)"),
        call(v="R(2, 1, 6, 4)"),
        call(options="mask='upper'"),
        call(options="mask=R(2, 6)"),
        call(options="mask=R(1, 1, 1, 3, 6)"),
        call(options="mask=R(3, 6, dtype='float64')"),
        call(options="sinks=R(2)"),
        call(options="window_size=0"),
    ],
)
def test_errors_match_the_wheel(expression):
    assert_matches_wheel(evaluate, expression, raises=True)
