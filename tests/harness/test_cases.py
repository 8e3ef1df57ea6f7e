"""Runs every row of the cases_*.py tables, on every device."""

import importlib
from pathlib import Path

import numpy as np
import pytest

import brazen.core as mx
from harness.case import INEXACT, Index, Mask
from harness.inputs import (
    EPSILON,
    LAYOUTS,
    draw,
    draw_all,
    generator,
    name_of,
    widened,
)

TABLES = {
    path.stem.removeprefix("cases_"): importlib.import_module(f"harness.{path.stem}").CASES
    for path in sorted(Path(__file__).parent.glob("cases_*.py"))
}
# An op's own roundings, its inputs' conditioning and a different order of summation.
ROUNDINGS = 8
BATCH = 3


def cases(keep=lambda case: True):
    rows = [
        pytest.param(case, id=f"{table}-{case.name}")
        for table, rows in TABLES.items()
        for case in rows
        if keep(case)
    ]
    return pytest.mark.parametrize("case", rows)


@pytest.fixture(autouse=True, params=[d for d in ("cpu", "gpu") if mx.is_available(getattr(mx, d))])
def device(request):
    with mx.stream(getattr(mx, request.param)):
        yield


def as_list(result):
    return list(result) if isinstance(result, list | tuple) else [result]


def assert_close(actual, expected, tolerance, label):
    """Within `tolerance` of the largest finite expected value; equal, if that is 0."""
    expected = np.asarray(expected)
    assert actual.shape == expected.shape, label
    if tolerance == 0:
        np.testing.assert_array_equal(actual, expected, err_msg=label)
        return
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0.0)
    np.testing.assert_allclose(actual, expected, 0, tolerance * max(scale, 1e-3), err_msg=label)


def assert_results(case, results, expected, label):
    assert len(results) == len(expected), label
    for result, wanted in zip(results, expected, strict=True):
        name = name_of(result.dtype)
        wanted = np.asarray(wanted)
        if name in INEXACT:
            # What overflows the dtype is expected to be infinite.
            with np.errstate(invalid="ignore"):
                wanted = np.where(
                    np.abs(wanted) > mx.finfo(result.dtype).max, wanted * np.inf, wanted
                )
        elif wanted.dtype.kind in "iu":
            wanted = wanted.astype(name)  # Integers wrap.
        assert_close(widened(result), wanted, ROUNDINGS * case.slack * EPSILON.get(name, 0), label)


def check_against_reference(case, inputs, label):
    before = [widened(a) for a in inputs]
    results = as_list(case.run(*inputs))
    mx.eval(results)
    with np.errstate(all="ignore"):
        expected = as_list(case.reference(*[a.copy() for a in before]))
    assert_results(case, results, expected, label)
    for a, original in zip(inputs, before, strict=True):
        np.testing.assert_array_equal(widened(a), original, err_msg=f"{label}: an input changed")


@cases()
def test_values(case):
    for dtype in case.dtypes:
        for trial in case.shapes:
            check_against_reference(case, draw_all(case, trial, dtype), f"{dtype} {trial}")


@cases()
def test_layouts(case):
    # Each layout meets each trial, and the dtypes take turns.
    turn = 0
    for trial in case.shapes:
        for layout in LAYOUTS:
            dtype = case.dtypes[turn % len(case.dtypes)]
            turn += 1
            inputs = [layout(a) for a in draw_all(case, trial, dtype)]
            check_against_reference(case, inputs, f"{layout.__name__} {dtype} {trial}")


@cases()
def test_donated_inputs(case):
    """Inputs that nothing else holds may be overwritten, which must not change the result."""
    dtype, trial = case.dtypes[0], case.shapes[0]
    expected = [widened(a) for a in as_list(case.run(*draw_all(case, trial, dtype)))]
    results = as_list(case.run(*draw_all(case, trial, dtype)))
    mx.eval(results)
    assert_results(case, results, expected, dtype)


class Differentiable:
    """A case as a function of its float inputs alone, with real float outputs."""

    def __init__(self, case):
        self.case = case
        self.dtype = "float64" if "float64" in case.dtypes else "float32"
        trial = case.shapes[0]
        self.inputs = draw_all(case, trial, self.dtype)
        self.free = [i for i, spec in enumerate(trial) if not isinstance(spec, Index | Mask)]
        self.point = [self.inputs[i] for i in self.free]
        self.rng = generator(case.name, "directions")
        self.kept = [name_of(a.dtype) in INEXACT for a in as_list(case.run(*self.inputs))]
        # Outputs may be narrower than inputs, and then set the precision.
        names = {self.dtype, *(name_of(a.dtype) for a in self(*self.point))}
        self.epsilon = max(EPSILON[name] for name in names)

    def outputs_of(self, function, inputs, point):
        inputs = list(inputs)
        for i, value in zip(self.free, point, strict=True):
            inputs[i] = value
        outputs = []
        for a, keep in zip(as_list(function(*inputs)), self.kept, strict=True):
            if keep:
                outputs += [a.real, a.imag] if "complex" in str(a.dtype) else [a]
        return outputs

    def __call__(self, *point):
        return self.outputs_of(self.case.run, self.inputs, point)

    def reference(self, *point):
        return self.outputs_of(self.case.reference, map(widened, self.inputs), point)

    def like(self, arrays):
        return [draw(self.rng, a.shape, name_of(a.dtype), (-1, 1)) for a in arrays]


def central_difference(function, point, direction, step):
    ahead, behind = (
        function(*[p + sign * step * d for p, d in zip(point, direction, strict=True)])
        for sign in (1, -1)
    )
    return [
        (np.asarray(a) - np.asarray(b)) / (2 * step) for a, b in zip(ahead, behind, strict=True)
    ]


def dot(first, second):
    terms = [widened(a) * widened(b) for a, b in zip(first, second, strict=True)]
    return sum(t.sum() for t in terms), sum(np.abs(t).sum() for t in terms)


def assert_adjoint(forward, cotangents, backward, tangents, tolerance):
    """<J t, c> = <t, J' c>"""
    (left, left_size), (right, right_size) = dot(forward, cotangents), dot(backward, tangents)
    assert abs(left - right) <= tolerance * max(left_size, right_size, 1e-3)


def has_derivatives(case):
    takes_floats = any(not isinstance(spec, Index | Mask) for spec in case.shapes[0])
    return case.differentiable and takes_floats and {"float32", "float64"} & set(case.dtypes)


@cases(has_derivatives)
def test_first_derivatives(case):
    f = Differentiable(case)
    tangents = f.like(f.point)
    outputs, forward = mx.jvp(f, f.point, tangents)
    # The reference runs in float64, where this step leaves errors near 1e-9.
    expected = central_difference(
        f.reference, [*map(widened, f.point)], [*map(widened, tangents)], 1e-6
    )
    tolerance = case.slack * max(1e-6, 16 * ROUNDINGS * f.epsilon)
    for tangent, output, wanted in zip(forward, outputs, expected, strict=True):
        assert tangent.dtype == output.dtype
        assert_close(widened(tangent), wanted, tolerance, "jvp")

    cotangents = f.like(outputs)
    _, backward = mx.vjp(f, f.point, cotangents)
    assert [(g.shape, g.dtype) for g in backward] == [(p.shape, p.dtype) for p in f.point]
    assert_adjoint(forward, cotangents, backward, tangents, tolerance)


@cases(has_derivatives)
def test_second_derivatives(case):
    f = Differentiable(case)
    weights = f.like(f(*f.point))

    def gradient(*point):
        # The square makes the cotangents vary too, so a linear op's rule is itself differentiated.
        def loss(*point):
            terms = [(w * a * (1 + a / 4)).sum() for w, a in zip(weights, f(*point), strict=True)]
            return sum(terms, mx.array(0.0))

        return mx.vjp(loss, list(point), [mx.array(1.0)])[1]

    tangents = f.like(f.point)
    _, forward = mx.jvp(gradient, f.point, tangents)
    # Truncation grows as step^2 and rounding as epsilon / step. A kink within the step would spoil
    # the difference, so in float32 smaller steps are tried too.
    step = f.epsilon ** (1 / 3)
    tolerance = case.slack * max(1e-6, 400 * step**2)
    for shrink in (1, 4, 16):
        expected = central_difference(
            lambda *point: [widened(g) for g in gradient(*point)], f.point, tangents, step / shrink
        )
        try:
            for tangent, wanted in zip(forward, expected, strict=True):
                assert_close(widened(tangent), wanted, tolerance, "jvp of vjp")
            break
        except AssertionError:
            if shrink == 16:
                raise

    cotangents = f.like(f.point)
    _, backward = mx.vjp(gradient, f.point, cotangents)
    assert_adjoint(forward, cotangents, backward, tangents, tolerance)


@cases(lambda case: case.traceable and case.shapes[0])
def test_vmap(case):
    dtype, trial = case.dtypes[0], case.shapes[0]
    examples = [draw_all(case, trial, dtype, seed) for seed in range(BATCH)]
    count = len(trial)
    # All inputs on the first axis, all on the last, and each one alone.
    choices = [(0,) * count, (-1,) * count]
    choices += [
        tuple(0 if i == j else None for j in range(count)) for i in range(count) if count > 1
    ]
    for axes in choices:
        batch = [
            examples[0][i] if axis is None else mx.stack([e[i] for e in examples], axis)
            for i, axis in enumerate(axes)
        ]
        results = mx.vmap(lambda *inputs: as_list(case.run(*inputs)), axes)(*batch)
        looped = [
            as_list(
                case.run(*[(examples[0] if axis is None else e)[i] for i, axis in enumerate(axes)])
            )
            for e in examples
        ]
        assert [r.dtype for r in results] == [a.dtype for a in looped[0]]
        expected = [np.stack([widened(a) for a in column]) for column in zip(*looped, strict=True)]
        assert_results(case, results, expected, f"axes {axes}")


@cases(lambda case: case.traceable)
@pytest.mark.parametrize("shapeless", [False, True])
def test_compiled_equals_eager(case, shapeless):
    compiled = mx.compile(case.run, shapeless=shapeless)
    dtype = case.dtypes[0]
    trials = list(case.shapes)
    # The same ranks with other lengths, where the op takes them, show a shape that was built in.
    if all(isinstance(spec, tuple) for spec in trials[0]):
        trials += [tuple(tuple(n * 2 for n in spec) for spec in trials[0])]
        trials += [tuple(spec[::-1] for spec in trials[0])]
    for seed, trial in enumerate([trials[0], *trials]):
        inputs = draw_all(case, trial, dtype, seed)
        try:
            eager = as_list(case.run(*inputs))
            mx.eval(eager)
        except (ValueError, IndexError, RuntimeError) as error:
            if trial in case.shapes or "[cuda]" in str(error):
                raise
            continue
        for result, wanted in zip(as_list(compiled(*inputs)), eager, strict=True):
            assert result.dtype == wanted.dtype
            assert_close(widened(result), widened(wanted), 0, str(trial))
