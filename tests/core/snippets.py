"""Compares short pieces of code between Brazen and the MLX wheel."""

import pytest

from harness.case import ALL
from support.mlx_wheel import assert_matches_wheel

DTYPE_NAMES = ["bool_" if name == "bool" else name for name in ALL]

_PRELUDE = """
def case(namespace):
    import copy, operator, pickle
    mx, np = namespace.mx, namespace.np
    array = mx.array
    v = array([1, 2, 3])
    h = array([1.5, -2.0], mx.float16)
    m = array([[0, 1, 2], [3, 4, 5]])
    t = array(np.arange(24, dtype=np.float32).reshape(2, 3, 4))
"""


def assert_agrees(snippet, raises=False):
    """The snippet is statements and a last expression, with "; " between them.

    It sees `mx`, `np`, `array`, and the arrays v (3,), h (2,) in float16, m (2, 3) and t (2, 3, 4).
    """
    *statements, result = snippet.split("; ")
    body = "".join(f"    {line}\n" for line in [*statements, f"return {result}"])
    assert_matches_wheel(_PRELUDE + body, raises=raises)


def lines(text):
    return [line.strip() for line in text.strip().splitlines()]


def agreement_test(valid, invalid, setup=""):
    """A test of each line: the valid ones give the wheel's results, the others its error types."""
    rows = [pytest.param(line, False, id=line) for line in lines(valid)]
    rows += [pytest.param(line, True, id=line) for line in lines(invalid)]

    @pytest.mark.parametrize(("snippet", "raises"), rows)
    def test(snippet, raises):
        assert_agrees(setup + snippet, raises)

    return test
