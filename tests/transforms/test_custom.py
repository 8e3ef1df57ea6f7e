import gc
import weakref

import numpy as np
import pytest

import brazen.core as mx
from support.mlx_wheel import assert_matches_wheel


def test_rules_are_called_as_the_wheel_calls_them():
    def case(m):
        mx = m.mx
        seen = []

        @mx.custom_function
        def product(x, y, k=1):
            return x * y * k

        @product.vjp
        def _(primals, cotangent, output, **options):
            seen.append((primals, cotangent, output, options))
            return 7 * cotangent, 9 * cotangent

        @product.jvp
        def _(primals, tangents):
            seen.append((primals, tangents))
            return 5 * tangents[0]

        @product.vmap
        def _(inputs, axes):
            return inputs[0] + 100, axes[0]

        s = mx.array(2.0)
        results = [
            product(s, s),
            mx.grad(product, (0, 1))(s, s),
            mx.grad(lambda x: product(x, s, k=3))(s),
            mx.grad(lambda x: product(x, 2.0))(s),
            mx.jvp(lambda x: product(x, s), [s], [s]),
            mx.vmap(product, (1, None))(mx.arange(6.0).reshape(2, 3), s),
        ]
        return results, seen

    assert_matches_wheel(case, raises=False)


def straight_through():
    f = mx.custom_function(mx.round)
    f.vjp(lambda x, cotangent, output: cotangent * x)
    return f


def test_rule_survives_other_transforms():
    f = straight_through()
    x = mx.array([0.25, 1.75])
    for g in (f, mx.vmap(f), mx.compile(f), mx.checkpoint(f), mx.compile(mx.vmap(f))):
        assert g(x).tolist() == [0, 2]
        assert mx.grad(lambda x, g=g: g(x).sum())(x).tolist() == x.tolist()
    assert mx.vmap(mx.grad(f))(x).tolist() == x.tolist()
    assert mx.grad(mx.grad(f))(x[0]).item() == 1
    assert mx.jvp(f, [x], [x])[1][0].tolist() == [0, 0]


@pytest.mark.parametrize(
    "outer",
    [
        lambda f: f,
        mx.compile,
        lambda f: mx.compile(mx.vmap(mx.compile(f))),
        lambda f: mx.compile(mx.checkpoint(f)),
    ],
)
def test_a_rule_that_refers_to_its_owner_is_freed(outer):
    class Owner:
        def __init__(self):
            self.scale = 3
            f = mx.custom_function(mx.round)
            f.vjp(lambda x, cotangent, output: cotangent * self.scale)
            self.run = outer(f)
            self.lazy = self.run(mx.ones(2))

    owner = Owner()
    gc.collect()
    assert mx.grad(lambda x, run: run(x).sum())(mx.ones(2), owner.run).tolist() == [3, 3]
    watcher = weakref.ref(owner)
    del owner
    gc.collect()
    assert watcher() is None


def test_rules_outlive_the_compiled_function_that_met_them():
    def rounded(x):
        result = mx.compile(straight_through())(x)
        gc.collect()
        return result.sum()

    x = mx.array([0.25, 1.75])
    for f in rounded, *[mx.compile(rounded)] * 2:
        assert mx.grad(f)(x).tolist() == x.tolist()


def test_a_rule_with_the_wrong_answer_is_an_error():
    f = mx.custom_function(mx.exp)
    for answer, message in [
        (mx.ones(5), "shape"),
        ([mx.ones(2)] * 2, "2 arrays"),
        (None, "0 arrays"),
    ]:
        f.vjp(lambda *_, answer=answer: answer)
        with pytest.raises(ValueError, match=message):
            mx.grad(lambda x: f(x).sum())(mx.ones(2))


def test_checkpoint_differentiates_what_it_captures():
    def loss(w, wrap):
        return wrap(lambda x: {"y": mx.sin(x * w)})(w * 2)["y"].sum()

    w = mx.array([0.3, 0.7])
    np.testing.assert_allclose(mx.grad(loss)(w, mx.checkpoint), mx.grad(loss)(w, lambda f: f), 1e-6)


def test_checkpoint_repeats_its_random_numbers():
    def masked(x):
        return x * mx.random.bernoulli(0.5, x.shape)

    x = mx.ones(10_000)
    (output,), (gradient,) = mx.vjp(mx.checkpoint(masked), [x], [x])
    assert 0 < output.sum().item() < x.size
    assert mx.array_equal(output, gradient)


@pytest.mark.parametrize("outer", [lambda f: f, mx.compile])
def test_checkpoint_lowers_peak_memory(outer):
    w = mx.eye(32)

    def block(x):
        for _ in range(8):
            x = mx.sin(x @ w)
        return x

    def peak(wrap):
        def loss(x):
            for _ in range(8):
                x = wrap(block)(x)
            return x.sum()

        x = mx.ones((8192, 32))
        mx.eval(x)
        before = mx.get_active_memory()
        mx.reset_peak_memory()
        mx.eval(outer(mx.grad(loss))(x))
        return (mx.get_peak_memory() - before) / x.nbytes

    # 64 saved products, against 8 block inputs and one block's 8 products.
    assert peak(lambda f: f) >= 64
    assert peak(mx.checkpoint) <= 24


@pytest.mark.parametrize("outer", [lambda f: f, mx.compile])
def test_checkpoint_differentiates_only_what_is_asked_for(outer):
    """A packed weight has no derivative, whether it is an argument or compile's traced state."""
    x = mx.random.normal((3, 64), key=mx.random.key(0))
    w, scales, biases = mx.quantize(mx.random.normal((8, 64), key=mx.random.key(1)))

    def derivatives(wrap):
        def compute(x, w, scales):
            layer = wrap(lambda x, w: mx.sin(mx.quantized_matmul(x, w, scales, biases)))
            first = mx.grad(lambda x: layer(x, w).sum())
            second = mx.grad(lambda x: mx.square(first(x)).sum())
            batched = mx.grad(lambda x: mx.vmap(lambda row: layer(row, w))(x).sum())
            return first(x), second(x), batched(x), mx.jvp(lambda x: layer(x, w), [x], [x])[1][0]

        return outer(compute)(x, w, scales)

    for actual, expected in zip(derivatives(mx.checkpoint), derivatives(lambda f: f), strict=True):
        assert mx.allclose(actual, expected, rtol=1e-4, atol=1e-4)
