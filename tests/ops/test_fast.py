"""Norms, RoPE, cross-entropy and the gated delta rule.

Tests named `kernel` also run on the other instruction sets.
"""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import brazen.core as mx
from support import dense
from support.dense import KERNEL_DTYPES, LAYOUTS, assert_rounded_once, evaluate, exact, normal
from support.mlx_wheel import assert_matches_wheel

fast = mx.fast
seeded = settings(max_examples=60, derandomize=True, deadline=None, database=None)
dtypes, layouts = st.sampled_from(KERNEL_DTYPES), st.sampled_from(LAYOUTS)
widths = st.sampled_from([3, 8, 17, 64, 100, 2051])


def assert_backward(function, x, rng):
    """Checks a backward kernel against derivatives of the float64 composite."""
    output = function(x)
    cotangent = normal(rng, output.shape, dense.name_of(output.dtype))
    (actual,) = mx.vjp(function, [x], [cotangent])[1]
    wide = x.astype(mx.float64)
    (expected,) = mx.vjp(function, [wide], [cotangent.astype(function(wide).dtype)])[1]
    assert_rounded_once(actual, exact(expected), 4 * max(1.0, np.abs(exact(expected)).max()))


@seeded
@given(widths, dtypes, layouts, st.booleans(), st.booleans())
def test_kernel_of_norms(width, dtype, layout, weighted, biased):
    rng = np.random.default_rng(width)
    x = normal(rng, (2, 19, width), dtype, layout)
    weight = normal(rng, (2 * width,), dtype)[::2] if weighted else None
    bias = normal(rng, (width,), dtype) if biased else None
    scale, shift = exact(weight) if weighted else 1.0, exact(bias) if biased else 0.0
    assert_rounded_once(fast.rms_norm(x, weight, 1e-5), dense.rms_norm(exact(x), scale))
    assert_rounded_once(
        fast.layer_norm(x, weight, bias, 1e-5), dense.layer_norm(exact(x), scale, shift)
    )
    assert_backward(lambda x: fast.rms_norm(x, weight, 1e-5), x, rng)
    assert_backward(lambda x: fast.layer_norm(x, weight, bias, 1e-5), x, rng)


def test_norms_take_values_far_from_zero():
    large = mx.full((100,), 60000, mx.float16)
    assert (exact(fast.rms_norm(large, None, 1e-5)) == 1).all()
    shifted = mx.array([4095.0, 4097.0] * 50)
    assert exact(fast.layer_norm(shifted, None, None, 0.0)).tolist() == [-1, 1] * 50


@seeded
@given(dtypes, layouts, st.booleans(), st.data())
def test_kernel_of_rope(dtype, layout, traditional, data):
    rng = np.random.default_rng(0)
    dims, width = data.draw(st.sampled_from([(2, 2), (6, 9), (64, 64), (40, 80), (260, 260)]))
    leading = data.draw(st.sampled_from([(2, 1), (2, 3, 1), (2, 5, 37), (2, 2, 3, 4)]))
    # A float32 angle would be off by 0.1 at the last of these.
    offset = data.draw(st.sampled_from([0, 5, -3, [7, 0], [11], 2_000_000]))
    freqs = 2.0 ** rng.integers(0, 12, dims // 2) if data.draw(st.booleans()) else None
    options = {"traditional": traditional, "scale": data.draw(st.sampled_from([1.0, 0.25]))}

    def turn(x):
        periods = {"base": 5e5} if freqs is None else {"base": None, "freqs": mx.array(freqs)}
        position = mx.array(offset) if isinstance(offset, list) else offset
        return fast.rope(x, dims, offset=position, **periods, **options)

    x = normal(rng, (*leading, width), dtype, layout)
    expected = dense.rope(exact(x), dims, base=5e5, offset=offset, freqs=freqs, **options)
    assert_rounded_once(turn(x), expected)
    assert_backward(turn, x, rng)


def test_rope_gives_every_batch_entry_the_offset():
    result = fast.rope(mx.ones((2, 1, 1, 2)), 2, traditional=False, base=1e4, scale=1.0, offset=5)
    np.testing.assert_allclose(exact(result).reshape(2, 2), [[1.24259, -0.67526]] * 2, atol=1e-5)


@settings(seeded, max_examples=30)
@given(widths, dtypes, layouts)
def test_kernel_of_cross_entropy(classes, dtype, layout):
    rng = np.random.default_rng(classes)
    logits = normal(rng, (2, 19, classes), dtype, layout)
    targets = rng.integers(-min(classes, 99), classes, (19, 2))

    def loss(logits):
        return fast.cross_entropy(logits, mx.array(targets).T)

    assert_rounded_once(loss(logits), dense.cross_entropy(exact(logits), targets.T))
    assert_backward(loss, logits, rng)


def test_cross_entropy_backward_reuses_the_logits_only_if_they_are_free():
    logits, targets = mx.contiguous(mx.ones((2000, 500))), mx.zeros(2000, mx.int32)
    gradient = mx.grad(lambda x: fast.cross_entropy(x, targets).sum())
    mx.eval(gradient(logits))
    assert (exact(logits) == 1).all()
    before = mx.get_active_memory()
    mx.reset_peak_memory()
    mx.eval(gradient(logits * 2))
    assert mx.get_peak_memory() - before < 1.5 * logits.nbytes


@pytest.mark.parametrize(("steps", "key_width", "width"), [(1, 128, 70), (9, 21, 5), (0, 4, 4)])
@pytest.mark.parametrize("per_feature", [False, True])
def test_kernel_of_gated_delta(steps, key_width, width, per_feature):
    rng = np.random.default_rng(0)
    q, k = (normal(rng, (2, steps, 2, key_width)) * key_width**-0.5 for _ in range(2))
    v, state = normal(rng, (2, steps, 4, width)), normal(rng, (2, 4, width, key_width))
    gamma = mx.sigmoid(normal(rng, (2, steps, 4, key_width)[: 3 + per_feature]))
    beta = mx.sigmoid(normal(rng, (2, steps, 4)))
    mask = rng.random((2, steps)) < 0.7
    inputs = (q, k, v, gamma, beta, state)
    results = fast.gated_delta_update(*inputs, mx.array(mask))
    mx.eval(results)
    for actual, expected in zip(results, dense.gated_delta(*map(exact, inputs), mask), strict=True):
        assert_rounded_once(actual, expected)


@pytest.mark.skipif(mx.cuda.is_available(), reason="there is a GPU")
def test_custom_kernels_say_that_they_cannot_run():
    kernel = fast.metal_kernel("blur", ["x"], ["y"], "")
    with pytest.raises(RuntimeError, match=r"metal_kernel.*'blur'"):
        kernel(inputs=[mx.ones(1)])
    with pytest.raises(RuntimeError, match=r"cuda_kernel.*'blur'"):
        fast.cuda_kernel("blur", ["x"], ["y"], "")
    lists = dict.fromkeys(["inputs", "output_shapes", "output_dtypes", "scalars"], ())
    with pytest.raises(RuntimeError, match=r"precompiled_cuda_kernel.*'blur'"):
        fast.precompiled_cuda_kernel(
            name="blur", compiled_source=b"", grid=(1, 1, 1), threadgroup=(1, 1, 1), **lists
        )


def rope(x="R(2, 3, 6)", dims=4, base=100.0, offset=2, freqs=None, traditional=False):
    options = f"traditional={traditional}, base={base}, scale=0.5, offset={offset}, freqs={freqs}"
    return f"mx.fast.rope({x}, {dims}, {options})"


def gated_delta(gamma="R(1, 3, 4) / 4", dtype="float32", options=""):
    q, v = f"R(1, 3, 2, 2, dtype='{dtype}') / 4", f"R(1, 3, 4, 5, dtype='{dtype}')"
    return f"mx.fast.gated_delta_update({q}, {q}, {v}, {gamma}, R(1, 3, 4) / 8, {options})"


@pytest.mark.parametrize(
    "expression",
    [
        "mx.fast.rms_norm(R(2, 5, dtype='bfloat16'), R(5, dtype='bfloat16'), 1e-5)",
        "mx.fast.rms_norm(R(2, 5, dtype='int32'), R(5, dtype='float16'), 1e-5)",
        "[mx.fast.rms_norm(R(5, dtype='float16'), R(5), 0.1), mx.fast.rms_norm(R(2, 0), None, 1)]",
        "mx.fast.layer_norm(R(2, 5, dtype='float16'), None, R(5), 1e-5)",
        "mx.fast.layer_norm(R(2, 5, dtype='float16'), R(5, dtype='float16'), R(5), 1e-5)",
        rope(),
        rope(traditional=True, offset="A([3, -1])"),
        rope(x="R(2, 2, 2, 3, 4, dtype='float16')", offset="A([3, 1], mx.int64)"),
        rope(base=None, freqs="A([2, float('inf')])"),
        f"mx.grad(lambda f: {rope(base=None, freqs='f')}.sum())(A([2.0, 3.0]))",
        "mx.fast.cross_entropy(R(2, 3), A([-1, 0]))",
        "mx.fast.cross_entropy(R(3, dtype='float64'), A(1))",
        "mx.fast.cross_entropy(mx.log(A([[1e39, 1], [0, 0], [0, 1]])), A([1, 0, 1]))",
        gated_delta(),
        gated_delta(dtype="float16"),
        gated_delta(gamma="R(1, 3, 4, 2) / 4", options="R(1, 4, 5, 2), A([[True, False, True]])"),
    ],
)
def test_results_match_the_wheel(expression):
    assert_matches_wheel(evaluate, expression, raises=False)


@pytest.mark.parametrize(
    "expression",
    [
        "mx.fast.rms_norm(R(2, dtype='int32'), None, 1e-5)",
        "mx.fast.rms_norm(R(2) * 1j, None, 1e-5)",
        "mx.fast.rms_norm(A(1.0), None, 1e-5)",
        "mx.fast.rms_norm(R(2), R(1), 1e-5)",
        "mx.fast.layer_norm(R(2), R(1, 2), None, 1e-5)",
        "mx.fast.layer_norm(R(2), None, R(3), 1e-5)",
        rope(x="R(2, 4)"),
        rope(x="R(1, 2, 4, dtype='int32')"),
        *(rope(dims=dims) for dims in (0, 3, 8)),
        *(rope(offset=offset) for offset in (1.0, "A([1, 2, 3])", "A([[1]])")),
        rope(base=None),
        rope(freqs="R(2)"),
        rope(base=None, freqs="R(3)"),
        "mx.fast.cross_entropy(R(2, 3, dtype='int32'), A([0, 1]))",
        "mx.fast.cross_entropy(R(2, 3), A([0.0, 1.0]))",
        "mx.fast.cross_entropy(R(2, 3), A([0]))",
        "mx.fast.cross_entropy(R(2, 0), A([0, 0]))",
        gated_delta(gamma="R(1, 3, 2)"),
    ],
)
def test_errors_match_the_wheel(expression):
    assert_matches_wheel(evaluate, expression, raises=True)
