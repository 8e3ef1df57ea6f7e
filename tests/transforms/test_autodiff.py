import numpy as np
import pytest

import brazen.core as mx
from support.mlx_wheel import assert_matches_wheel

CALLS = [
    "mx.grad(lambda x: x)(v)",
    "mx.grad(lambda x: x)(v[:1])",
    "mx.value_and_grad(lambda x: (x * x, 'a', {'b': x}))(s)",
    "mx.grad(lambda x: (x * x, x))(s)",
    "mx.value_and_grad(lambda x: [x * x, x])(s)",
    "mx.grad(lambda x: x * x)(2.0)",
    "mx.grad(lambda x: x['a'] * x['b'][0])({'a': s, 'b': [s + 1, (v,)]})",
    "mx.grad(lambda x, y: x * y * y, argnums=(1, 0))(s, s + 1)",
    "mx.grad(lambda x, y: x * y, argnums=(1,))(s, s)",
    "mx.grad(lambda x, y: x * y, argnums=-1)(s, s)",
    "mx.grad(lambda x, y: x * y, argnums=(0, 0))(s, s)",
    "mx.grad(lambda x, y: x * y, argnums=2)(s, s)",
    "mx.grad(lambda x, y: x * y, argnames='y')(s, y=s)",
    "mx.grad(lambda x, z, y: x * y, argnums=(0, 1), argnames=['y'])(s, s, y=s)",
    "mx.grad(lambda x, y: x * y, argnames='y')(s, s)",
    "mx.grad(lambda x: x, argnums=[])(s)",
    "mx.grad(lambda x: x * x)(mx.array(3))",
    "mx.grad(lambda x: 1.0)(s)",
    "mx.grad(lambda x: s)({})",
    "mx.grad(lambda x, y: x * y)(s, s)",
    "mx.grad(lambda x: (x.astype(mx.float32) * v).sum())(v.astype(mx.bfloat16))",
    "mx.vjp(lambda x: x * x, [v], [v])",
    "mx.vjp(lambda x: (x, x + 1), [v], [v, v])",
    "mx.vjp(lambda x: x * x, [v], [s])",
    "mx.vjp(lambda x: (x, x), [v], [v])",
    "mx.vjp(lambda x: (mx.stop_gradient(x), x), [v], [v])",
    "mx.vjp(lambda x: x * mx.array(1 + 2j) * x, [v * (2 - 1j)], [v * 1j])",
    "mx.jvp(lambda x: x * mx.array(1 + 2j) * x, [v * (2 - 1j)], [v * 1j])",
    "mx.jvp(lambda x, y: (x * y, s), [v, s], [v, s])",
    "mx.jvp(lambda x: x * x, [v], [s])",
    "mx.jvp(lambda x: x * x, [v], [])",
]


@pytest.mark.parametrize("call", CALLS)
def test_calls_match_the_wheel(call):
    assert_matches_wheel(
        f"lambda m: (lambda mx, s, v: {call})(m.mx, m.mx.array(2.0), m.mx.array([1.0, 2.0]))"
    )


def test_an_output_that_is_repeated_counts_each_time():
    x = mx.array([1.0, 2.0])
    assert mx.vjp(lambda x: (x, x), [x], [x, x])[1][0].tolist() == [2, 4]


def test_derivatives_of_any_order():
    f = mx.sin
    for order in range(1, 7):
        f = mx.grad(f)
        assert f(mx.array(0.3)).item() == pytest.approx(np.sin(0.3 + order * np.pi / 2), abs=1e-6)


def test_nested_derivatives_keep_their_variables_apart():
    def outer(x):
        return x * mx.grad(lambda y: x + y)(mx.array(1.0))

    assert mx.grad(outer)(mx.array(1.0)).item() == 1
    assert mx.grad(lambda x: mx.grad(lambda y: x * y * y)(x))(mx.array(3.0)).item() == 12


def test_function_may_evaluate_and_branch():
    def f(x):
        y = x * x
        return y * x if y.item() > 1 else y

    assert mx.grad(f)(mx.array(2.0)).item() == 12
    assert mx.grad(f)(mx.array(0.5)).item() == 1
    assert mx.grad(mx.grad(f))(mx.array(2.0)).item() == 12


@pytest.mark.parametrize("evaluate", [mx.eval, mx.async_eval])
def test_outer_value_evaluated_after_an_inner_grad(evaluate):
    def outer(x):
        y = x * x
        slope = mx.grad(lambda z: z * y)(mx.array(1.0))
        evaluate(y, slope)
        return y + slope

    assert mx.grad(outer)(mx.array(3.0)).item() == 12


def test_evaluating_under_grad_keeps_no_memory_afterwards():
    def f(x):
        total = mx.exp(mx.ones(1 << 20) * x).sum()
        mx.eval(total)
        return total

    before = mx.get_active_memory()
    value, gradient = mx.value_and_grad(f)(mx.array(0.0))
    assert gradient.item() == value.item() == 1 << 20
    assert mx.get_active_memory() - before < 1024


def test_index_results_have_zero_derivatives():
    x = mx.array([3.0, 1.0, 2.0])
    for f, shape in [(mx.argmax, ()), (mx.argsort, (3,))]:
        _, (tangent,) = mx.jvp(f, [x], [x])
        assert (tangent.dtype, tangent.shape, tangent.any().item()) == (mx.uint32, shape, False)
    _, (gradient,) = mx.vjp(mx.argsort, [x], [mx.ones(3, mx.uint32)])
    assert gradient.tolist() == [0, 0, 0]


def test_a_change_in_place_reaches_the_tree_but_not_the_array():
    def f(tree):
        tree["w"][0] = 5.0
        tree["w"] *= 2
        return tree["w"].sum()

    w = mx.array([1.0, 2.0])
    tree = {"w": w}
    assert mx.grad(f)(tree)["w"].tolist() == [0, 2]
    assert (tree["w"].tolist(), w.tolist()) == ([10, 4], [1, 2])


def test_a_tree_that_contains_itself_is_an_error():
    tree = [mx.array(1.0)]
    tree.append(tree)
    for call in (mx.eval, mx.grad(lambda t: t[0]), mx.compile(lambda t: t[0])):
        with pytest.raises(RecursionError):
            call(tree)


def test_a_hundred_thousand_chained_sines():
    def chain(x):
        for _ in range(100_000):
            x = mx.sin(x)
        return x

    value, slope = 1.0, 1.0
    for _ in range(100_000):
        value, slope = np.sin(value), slope * np.cos(value)
    x = mx.array(1.0, mx.float64)
    assert mx.grad(chain)(x).item() == pytest.approx(slope)
    assert mx.jvp(chain, [x], [x])[1][0].item() == pytest.approx(slope)
    assert mx.vmap(chain)(x[None]).item() == pytest.approx(value)
    assert mx.compile(chain)(x).item() == pytest.approx(value)
