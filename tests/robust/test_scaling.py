"""Ten times the input takes about ten times the memory. bench/scaling.py also gives the times."""

import io
import json
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import brazen.core as mx
from cli.commands import call
from robust.programs import MIB, run

BENCHMARK = Path(__file__).parents[2] / "bench" / "scaling.py"


@pytest.mark.parametrize("count", [150, pytest.param(3000, marks=pytest.mark.slow)])
def test_memory_grows_in_proportion(count):
    output = call(sys.executable, BENCHMARK, "--json", "--repeats", 1, "--count", count).stdout
    rows = [json.loads(line) for line in output.splitlines()]
    assert len(rows) > 50
    # Lists double as they grow, and memory comes in pages of up to 2 MiB.
    assert [row for row in rows if row["large"][1] > 15 * max(row["small"][1], 0) + 8 * MIB] == []


@pytest.mark.parametrize("place", [int, mx.array], ids=["slice", "gather"])
def test_the_gradient_of_many_reads_makes_one_whole_array(place):
    x = mx.ones((64, 4096))
    mx.eval(x)
    gradient = mx.grad(lambda x: sum(x[place(i)].sum() * i for i in range(64)))(x)
    before = mx.get_active_memory()
    mx.reset_peak_memory()
    mx.eval(gradient)
    assert mx.get_peak_memory() - before < 1.5 * x.nbytes
    assert gradient[:, 7].tolist() == list(range(64))


def test_depends_adds_edges_by_the_sum_of_its_lists():
    inputs, awaited = ([mx.array(i) + 1 for i in range(100)] for _ in range(2))
    results = mx.depends(inputs, awaited)
    mx.export_to_dot(drawing := io.StringIO(), results)
    assert drawing.getvalue().count("->") < 1000
    assert results[7].item() == 8
    assert mx.get_array_buffer_size(awaited) > 0  # It refuses arrays that are not evaluated.


def test_the_lists_of_a_huge_graph_are_not_kept():
    program = """
        import ctypes

        def resident():
            for _ in range(2):
                mx.eval(mx.array(1) + 1)
            ctypes.CDLL(None).malloc_trim(0)
            return status("RssAnon")

        before, x = resident(), mx.array([1, 2])
        for _ in range(200_000):
            x = x[::-1]
        print(*x.tolist(), resident() - before < 10 * MIB)
    """
    assert run(program) == ["1", "2", "True"]


ROWS = 6
bounds = st.integers(-ROWS, ROWS)
places = st.one_of(
    st.builds(slice, bounds, bounds, st.sampled_from([1, 2, -1])),
    st.integers(0, ROWS - 1),
    st.lists(st.integers(0, ROWS - 1), min_size=1, max_size=4, unique=True).map(np.array),
)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.tuples(places, st.booleans()), min_size=1, max_size=8))
def test_derivatives_of_overlapping_reads_and_writes(steps):
    def function(x, convert):
        table, total = x * 1, 0
        for number, (place, writes) in enumerate(steps):
            place = convert(place) if isinstance(place, np.ndarray) else place
            if writes:
                table[place] = table[place] * x[place] + number
            total = total + (table[place] * x[place]).sum()
        return total + (table * table).sum()

    point, direction = np.random.default_rng(0).uniform(0.5, 1, (2, ROWS, 2))

    def exact_gradient(at):
        """By a complex step, which has no cancellation."""
        nudges = 1e-30j * np.eye(at.size).reshape(-1, *at.shape)
        return np.reshape([function(at + n, np.array).imag * 1e30 for n in nudges], at.shape)

    gradient = mx.grad(lambda x: function(x, mx.array))
    x, v = mx.array(point, mx.float64), mx.array(direction, mx.float64)
    np.testing.assert_allclose(np.array(gradient(x)), exact_gradient(point), rtol=1e-12)
    ahead, behind = (exact_gradient(point + sign * 1e-5 * direction) for sign in (1, -1))
    second = mx.grad(lambda x: (gradient(x) * v).sum())(x)
    np.testing.assert_allclose(np.array(second), (ahead - behind) / 2e-5, rtol=1e-6)
