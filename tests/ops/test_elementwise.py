"""Elementwise ops: types and edge cases against the wheel, and the kernel against NumPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from numpy.testing import assert_allclose, assert_array_equal

import brazen.core as mx
from harness.case import ALL, INTEGERS
from harness.inputs import dtype_named, widened
from support.mlx_wheel import assert_matches_wheel
from support.op_probes import SEEDED, evaluated, for_each_dtype, strided

UNARY = """positive negative abs sign square floor ceil trunc round real imag conj reciprocal sqrt
rsqrt exp expm1 log log2 log10 log1p sigmoid erf erfinv sin cos tan arcsin arccos arctan sinh cosh
tanh arcsinh arccosh arctanh degrees radians isnan isinf isposinf isneginf isfinite logical_not
bitwise_invert to_fp8 from_fp8""".split()  # noqa: SIM905
HOLOMORPHIC = """square sqrt exp log log2 log10 log1p sin cos tan arcsin arccos arctan sinh cosh
tanh arcsinh arccosh arctanh""".split()  # noqa: SIM905
BINARY = """add subtract multiply divide floor_divide remainder divmod power maximum minimum
logaddexp arctan2 equal not_equal less less_equal greater greater_equal logical_and logical_or
logical_xor bitwise_and bitwise_or bitwise_xor left_shift right_shift""".split()  # noqa: SIM905


@pytest.mark.parametrize("name", UNARY)
def test_unary_ops_follow_the_wheel_on_every_dtype(name):
    # The wheel computes several float64 functions to float32's precision only.
    trials = [(dtype,) for dtype in ALL]
    assert_matches_wheel(for_each_dtype, name, [t for t in trials if t != ("float64",)])
    assert_matches_wheel(for_each_dtype, name, [("float64",)], rtol=1e-6)


@pytest.mark.parametrize("name", BINARY)
def test_binary_ops_follow_the_wheel_on_every_pair_of_dtypes(name):
    trials = [(a, b) for a in ALL for b in ALL]
    assert_matches_wheel(for_each_dtype, name, [t for t in trials if "float64" not in t])
    assert_matches_wheel(for_each_dtype, name, [t for t in trials if "float64" in t], rtol=1e-6)


@pytest.mark.parametrize(
    "source",
    [
        "divmod(A([-7, 7, -7, 7, 1, -1]), A([2, -2, -2, 2, 3, 3]))",
        "floor_divide(A([1, 0, -1]), 0), remainder(A([1, 0, -1]), 0)",
        "divmod(A([-7.0, 7, 1, 1]), A([2.0, -2, 0, inf]))",
        "left_shift(A([1, 1, 1, -1]), A([31, 32, 33, -1]))",
        "right_shift(A([100, -100, 100, -100]), A([32, 32, 33, -1]))",
        "power(A([2, 0, 0, 3]), A([-1, -1, 0, 40]))",
        "[f(A([True, False] * 2), A([True, True, False, False])) for f in (add, subtract, power)]",
        "sign(A([nan, -0.0, -inf])), sign(A([0j, 3 + 4j]))",
        "[f(A([0.0, nan, 1]), A([1.0, 1, nan])) for f in (maximum, minimum)]",
        "less(A([1 + 2j, 1 + 2j, 2]), A([1 + 3j, 1 + 2j, 1 + 9j]))",
        "round(A([15, 25, -15, -25, 14, 26]), -1), round(A([1.5 + 2.5j])), round(A(1.2345), 2)",
        "to_fp8(A([nan, inf, -inf, 448, 464, 1e3, -0.0, 2**-9, 2**-10, 1.0625, 1.1875]))",
        "to_fp8(linspace(-1, 1, 9999) ** 5 * 500), from_fp8(arange(256).astype(uint8), float32)",
        "nan_to_num(A([nan, inf, -inf], float16)), nan_to_num(A([nan, inf, -inf]), 1, 2, 3)",
        "[f(A([complex(1, inf), inf, complex(0, nan)])) for f in (isinf, isfinite, isposinf)]",
        "isclose(A([inf, inf, nan, 1, 1]), A([inf, -inf, nan, inf, 1 + 1e-6]), equal_nan=True)",
        "array_equal(A([1]), A([[1]])), array_equal(A(0.1, float16), 0.1)",
        "array_equal(A([nan]), A([nan]), equal_nan=True), allclose(A(nan), A(nan))",
        "clip(A([1, 5]), 2.5, None), clip(A([1, 5], int8), 2, 3), clip(A([1, 5]), 4, 2)",
        "where(A([2.0, 0]), 1, 2.0), where(True, A(1, float16), 2.0), where(A([1j]), 1, 2)",
        "logical_and(A([2, 0], uint8), 256), exp(1), add(1, 2.5), pow(2, A([3], int8))",
        "logaddexp(A([inf, -inf, inf, nan]), A([inf, -inf, -inf, 1]))",
        "[gradients(f, A([1.0, 2, 3]), A([2.0, 2, 2])) for f in (maximum, minimum)]",
        "gradients(lambda x: clip(x, 0, 1), A([0.0, 1, 0.5])), gradients(abs, A([0.0, -1]))",
        "gradients(power, A([0.0, 2, 2]), A([2.0, 0, 3]))",
        "gradients(remainder, A([-7.0]), A([2.0]))",
        "[gradients(f, A([1 + 2j])) for f in (exp, log, sqrt, tanh, abs, real, imag, conj, sign)]",
        "[gradients(f, A([1 + 2j]), A([0.5 - 1j])) for f in (multiply, divide, power)]",
    ],
)
def test_edge_cases_follow_the_wheel(source):
    assert_matches_wheel(evaluated, source, raises=False)


@pytest.mark.parametrize(
    "source",
    [
        "add(ones(2), ones(3))",
        "where(ones(2), ones(3), 1)",
        "clip(ones(2), None, None)",
        "from_fp8(ones(2, uint8), int32)",
        "nan_to_num(A([1j]))",
    ],
)
def test_invalid_calls_raise_as_the_wheel_does(source):
    assert_matches_wheel(evaluated, source, raises=True)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_arithmetic_wraps_and_never_traps(dtype):
    info = np.iinfo(dtype)
    edges = [info.min, info.min + 1, info.max, 0, 1, 2, 7, info.bits - 1, info.bits, -1, -7]
    edges = [value for value in edges if value >= info.min]

    def inside(count):
        return 0 <= count < info.bits

    references = {
        mx.add: lambda x, y: x + y,
        mx.subtract: lambda x, y: x - y,
        mx.multiply: lambda x, y: x * y,
        mx.floor_divide: lambda x, y: x // y if y else 0,
        mx.remainder: lambda x, y: x % y if y else x,
        mx.power: lambda x, y: pow(x, y, 2**64) if y >= 0 or abs(x) == 1 else 0,
        mx.left_shift: lambda x, y: x << y if inside(y) else 0,
        mx.right_shift: lambda x, y: x >> (y if inside(y) else info.bits),
    }
    a = mx.array(np.array(edges, dtype))
    for function, reference in references.items():
        exact = [[reference(x, y) for y in edges] for x in edges]
        wrapped = [[(v - info.min) % 2**info.bits + info.min for v in row] for row in exact]
        assert function(a[:, None], a).tolist() == wrapped, function


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_division_of_floats_is_numpys(dtype):
    info = mx.finfo(dtype_named(dtype))
    sizes = [0, info.smallest_normal / 4, 0.1, 0.3, 1, 6, 1 / info.eps, info.max, np.inf, np.nan]
    sizes += list(np.exp(np.random.default_rng(0).uniform(-9, 9, 40)))
    a = mx.array(np.array([*sizes, *np.negative(sizes)]), mx.float64).astype(dtype_named(dtype))
    # NumPy divides a half type as float32.
    x = widened(a).astype(np.float64 if dtype == "float64" else np.float32)
    with np.errstate(all="ignore"):
        expected = np.divmod(x[:, None], x)
    for results in (mx.divmod(a[:, None], a), (a[:, None] // a, a[:, None] % a)):
        for result, wanted in zip(map(widened, results), expected, strict=True):
            wanted = widened(mx.array(wanted, dtype_named(x.dtype.name)).astype(a.dtype))
            assert_array_equal(result, wanted)
            assert_array_equal(np.signbit(result[wanted == 0]), np.signbit(wanted[wanted == 0]))
    assert mx.divmod(1.0, 0.1)[0].item() == 9


def test_vecdot_multiplies_in_the_dtype_of_its_sum():
    assert mx.vecdot(mx.array([100], mx.int8), mx.array([100], mx.int8)).item() == 10_000


def test_astype_saturates_or_wraps_what_does_not_fit():
    a = mx.array([np.nan, np.inf, -np.inf, 300.7, -1.5, 3e9] * 7)
    assert a.astype(mx.int32).tolist() == [0, 2**31 - 1, -(2**31), 300, -1, 2**31 - 1] * 7
    assert a.astype(mx.int64).tolist() == [0, 2**63 - 1, -(2**63), 300, -1, 3 * 10**9] * 7
    assert a.astype(mx.uint8).tolist() == [0, 255, 0, 44, 255, 0] * 7


@pytest.mark.parametrize("source", ALL)
def test_astype_between_every_pair(source):
    a = mx.array(np.linspace(0, 100, 41)).astype(dtype_named(source))
    for target in ALL:
        expected = widened(a).real.astype(target.replace("bfloat16", "float32"))
        assert_array_equal(widened(a.astype(dtype_named(target))), expected, err_msg=target)


def test_complex_limits():
    lowest = mx.array([complex(-np.inf, -np.inf)])
    assert mx.exp(lowest).tolist() == [0]
    assert mx.logaddexp(mx.array([1 + 1j]), lowest).tolist() == [1 + 1j]
    assert_allclose(widened(mx.log1p(mx.array([1e-10 + 1e-10j]))), 1e-10 + 1e-10j, rtol=1e-6)
    with_nan = mx.array([complex(1, np.nan)])
    assert np.isnan(widened(mx.maximum(5, with_nan))) and np.isnan(widened(mx.minimum(0, with_nan)))


@pytest.mark.parametrize("name", [*HOLOMORPHIC, "logaddexp", "cumprod", "logcumsumexp"])
def test_complex_cotangents_meet_the_conjugate_derivative(name):
    function, reference = {
        "logaddexp": (lambda a: mx.logaddexp(a, 1), lambda z: np.log(np.exp(z) + np.e)),
        "logcumsumexp": (mx.logcumsumexp, lambda z: np.log(np.cumsum(np.exp(z)))),
    }.get(name) or (getattr(mx, name), getattr(np, name))
    z = np.array([0.5 + 0.25j, -1.5 + 0.75j, -0.5 - 1.25j, 1.5 - 0.5j])  # One in each quadrant.
    g = z[::-1]
    jacobian = [(reference(z + step) - reference(z - step)) / 2e-6 for step in np.eye(4) * 1e-6]
    _, (result,) = mx.vjp(function, [mx.array(z.tolist())], [mx.array(g.tolist())])
    assert_allclose(widened(result), np.conj(jacobian) @ g, rtol=1e-5)


def test_round_keeps_large_values():
    assert mx.round(mx.array([1000.5], mx.float16), 2).tolist() == [1000.5]
    assert mx.round(mx.array([2.0**100, 0.0, 1.5]), 50).tolist() == [2.0**100, 0, 1.5]
    assert mx.round(mx.array([2.0**100]), -50).tolist() == [0]
    assert mx.round(mx.array([2**62 + 11], mx.int64), -1).tolist() == [round(2**62 + 11, -1)]
    assert mx.round(mx.array([2**30 + 15]), 1).tolist() == [2**30 + 15]


def test_isclose_does_not_wrap():
    a = mx.array([1, 100, 0], mx.uint8)
    assert mx.isclose(a, mx.array([2, 99, 255], mx.uint8), atol=1.5).tolist() == [True, True, False]


def test_no_derivative_passes_through_booleans():
    slope = mx.grad(lambda x: ((x.astype(mx.bool_) - (x > 1)) * x).sum())
    assert slope(mx.array([0.0, 0.5, 2.0])).tolist() == [0, 1, 0]


def test_where_with_one_argument():
    rows, columns = mx.where(mx.array([[0, 1], [2, 0]]))
    assert (rows.tolist(), columns.tolist()) == ([0, 1], [1, 0])


@SEEDED
@given(st.data())
def test_any_layout_and_broadcast(data):
    lengths = st.lists(st.sampled_from([1, 2, 3, 17, 64, 530]), max_size=4)
    shape = tuple(data.draw(lengths.filter(lambda shape: np.prod(shape) < 80_000)))
    shapes = [tuple(n if data.draw(st.booleans()) else 1 for n in shape) for _ in range(3)]
    (a, x), (b, y), (c, z) = (data.draw(strided(part)) for part in shapes)
    result = mx.where(a > 0, a * b + c, b.astype(mx.float16))
    assert_array_equal(np.array(result), np.where(x > 0, x * y + z, y.astype(np.float16)))


STEPS = [mx.add, mx.subtract, mx.multiply, mx.divide, mx.maximum, mx.less, mx.logical_or, mx.power]
STEPS += [lambda a, b, f=f: f(a) for f in (mx.exp, mx.tanh, mx.abs, mx.square, mx.isnan, mx.sign)]
STEPS += [lambda a, b: a.astype(b.dtype), lambda a, b: mx.where(a, b, a)]


@SEEDED
@given(
    st.lists(st.sampled_from(ALL), min_size=1, max_size=20),
    st.lists(st.tuples(st.sampled_from(STEPS), st.integers(0, 50)), min_size=1, max_size=40),
    hnp.array_shapes(min_dims=0, max_dims=2, max_side=40),
)
def test_a_fused_chain_equals_its_steps_bit_for_bit(dtypes, program, shape):
    rng = np.random.default_rng(0)
    inputs = [mx.array(rng.normal(size=shape) * 4).astype(dtype_named(name)) for name in dtypes]
    mx.eval(inputs)

    def run(after_step):
        values = list(inputs)
        for step, choice in program:
            values.append(step(values[-1], values[choice % len(values)]))
            after_step(values[-1])
        return values[-1]

    assert_array_equal(widened(run(lambda _: None)), widened(run(mx.eval)))


def test_a_chain_works_in_the_memory_of_its_dying_input():
    a = mx.arange(2**20, dtype=mx.float32)
    mx.eval(a)
    before = mx.get_active_memory()
    mx.reset_peak_memory()
    a = mx.sqrt(a * a) + 1
    mx.eval(a)
    assert mx.get_peak_memory() - before < a.nbytes / 2
    assert_allclose(np.array(a), np.arange(2**20) + 1, rtol=2**-22)
