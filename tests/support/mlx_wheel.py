"""Run one piece of code on the real MLX wheel and on Brazen, and compare the outcomes.

The wheel lives in an environment of its own, whose interpreter BRAZEN_MLX_PYTHON names. A case is a
self-contained function, lambda or source string. It sees no globals and no closure; its first
parameter is a namespace with `mx`, `nn`, `optim`, `utils` and `np`. Other arguments are pickled:

    def total(m, data, axis):
        return m.mx.array(data).sum(axis)

    assert_matches_wheel(total, np.ones((2, 3), np.float32), 0)
    assert_matches_wheel(lambda m: m.mx.zeros(3).reshape(2), raises=True)
    assert_matches_wheel("lambda m: m.mx.arange(3)")

The wheel's process imports this file too, so it imports pytest only inside functions.
"""

import ast
import atexit
import contextlib
import functools
import importlib
import inspect
import os
import pickle
import select
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import numpy as np

# Far above any honest case, even on a loaded machine; it only turns a hang into a failure.
REPLY_TIMEOUT_S = 300

# A few roundings of each type: 4 units in the last place for the half types, and room for a
# different order of summation for the wide ones. Used as both rtol and atol.
DEFAULT_TOLERANCE = {
    "float16": 4 * 2.0**-10,
    "bfloat16": 4 * 2.0**-7,
    "float32": 1e-5,
    "complex64": 1e-5,
    "float64": 1e-10,
}


@dataclass(eq=False)
class Value:
    """An evaluated array. bfloat16 data is widened to float32, and bool is named "bool"."""

    dtype_name: str
    shape: tuple
    data: np.ndarray


@dataclass
class Raised:
    """The exception that a case ended with."""

    type_name: str
    message: str


class WheelCrashed(AssertionError):
    """The wheel's process died or hung. The next call starts a new one."""


class _Namespace:
    """Imports each part of a framework on first use."""

    np = np

    def __init__(self, package):
        self.package = package

    def __getattr__(self, name):
        parts = {"mx": "core", "nn": "nn", "optim": "optimizers", "utils": "utils"}
        if name not in parts:
            raise NameError(f"A case's namespace has no '{name}'.")
        return importlib.import_module(f"{self.package}.{parts[name]}")


@functools.cache
def _lambdas_in(path):
    tree = ast.parse(Path(path).read_text())
    return [node for node in ast.walk(tree) if isinstance(node, ast.Lambda)]


def _lambda_source(code):
    """inspect.getsource gives whole lines, so find the smallest lambda that spans the bytecode."""
    spans = [
        ((line, column), (end_line, end_column))
        for line, end_line, column, end_column in code.co_positions()
        if column is not None and (column, end_column) != (0, 0)
    ]
    candidates = [
        node
        for node in _lambdas_in(code.co_filename)
        if node.lineno == code.co_firstlineno
        and all(
            (node.body.lineno, node.body.col_offset) <= start
            and end <= (node.body.end_lineno, node.body.end_col_offset)
            for start, end in spans
        )
    ]
    return ast.unparse(max(candidates, key=lambda node: node.col_offset))


def _source_of(case):
    if isinstance(case, str):
        return textwrap.dedent(case).strip()
    if case.__name__ == "<lambda>":
        return _lambda_source(case.__code__)
    return textwrap.dedent(inspect.getsource(case))


@functools.lru_cache(maxsize=256)
def _function_of(source):
    """The source's last statement, a def or a lambda, may use the statements before it."""
    tree = ast.parse(source)
    last = tree.body[-1]
    scope = {"__name__": "case"}
    if isinstance(last, ast.FunctionDef):
        last.decorator_list = []
        exec(compile(tree, "<case>", "exec"), scope)
        return scope[last.name]
    tree.body.pop()
    exec(compile(tree, "<case>", "exec"), scope)
    return eval(compile(ast.Expression(last.value), "<case>", "eval"), scope)


def _portable(mx, item):
    """Replaces what belongs to one framework with what both processes can hold."""
    if isinstance(item, mx.array):
        mx.eval(item)
        wide = item.astype(mx.float32) if item.dtype == mx.bfloat16 else item
        return Value(_portable(mx, item.dtype), tuple(item.shape), np.array(wide))
    if isinstance(item, mx.Dtype):
        return str(item).rpartition(".")[2]
    if isinstance(item, dict):
        return {key: _portable(mx, value) for key, value in item.items()}
    if isinstance(item, list | tuple):
        values = [_portable(mx, value) for value in item]
        return values if isinstance(item, list) else tuple(values)
    return item


def _run(package, request):
    source, args, kwargs = pickle.loads(request)
    namespace = _Namespace(package)
    mx = namespace.mx
    try:
        return _portable(mx, _function_of(source)(namespace, *args, **kwargs))
    except Exception as error:
        return Raised(type(error).__name__, str(error))


def _serve():
    """The wheel's side: answers requests until its input closes."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # A case that prints must not corrupt the replies.
    with contextlib.suppress(EOFError):
        while True:
            outcome = _run("mlx", pickle.load(sys.stdin.buffer))
            try:
                reply = pickle.dumps(outcome)
            except Exception as error:
                reply = pickle.dumps(Raised("UnpicklableResult", str(error)))
            replies.write(reply)
            replies.flush()


def wheel_python():
    """The wheel's interpreter. Without one the calling test is skipped, or fails under CI."""
    import pytest

    if interpreter := os.environ.get("BRAZEN_MLX_PYTHON"):
        return interpreter
    reason = "BRAZEN_MLX_PYTHON must name a Python that has the mlx[cpu] wheel and NumPy."
    return pytest.fail(reason) if os.environ.get("CI") else pytest.skip(reason)


class _Wheel:
    """The one process that runs every case."""

    process = None

    def start(self):
        program = (
            "import sys; sys.path.append(sys.argv[1]); "
            "from support.mlx_wheel import _serve; _serve()"
        )
        # -I drops PYTHONPATH, through which Brazen's alias could stand in for the wheel.
        self.process = subprocess.Popen(
            [wheel_python(), "-I", "-c", program, str(Path(__file__).parents[1])],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, "MLX_DISABLE_COMPILE": "1"},
        )

    def stop(self):
        process, self.process = self.process, None
        if process is None:
            return None
        process.kill()
        with contextlib.suppress(OSError):
            process.stdin.close()
        process.stdout.close()
        return process.wait()

    def ask(self, request):
        if self.process is None:
            self.start()
        try:
            pickle.dump(request, self.process.stdin)
            self.process.stdin.flush()
            if not select.select([self.process.stdout], [], [], REPLY_TIMEOUT_S)[0]:
                raise TimeoutError
            return pickle.load(self.process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError) as error:
            status = self.stop()
            raise WheelCrashed(
                f"The MLX wheel gave no answer ({type(error).__name__}, exit status {status})."
            ) from None
        except BaseException:
            self.stop()  # Its late reply would be taken for the next case's.
            raise


_wheel = _Wheel()
atexit.register(_wheel.stop)


def _checked(outcome):
    """A broken case fails alike on both sides, which must not pass for agreement."""
    faults = ("NameError", "SyntaxError", "IndentationError", "UnpicklableResult")
    if isinstance(outcome, Raised) and outcome.type_name in faults:
        raise AssertionError(f"The case is not self-contained and portable: {outcome}")
    return outcome


def on_wheel(case, /, *args, **kwargs):
    """Runs a case on the MLX wheel. Gives its result with arrays as Values, or a Raised."""
    return _checked(_wheel.ask(pickle.dumps((_source_of(case), args, kwargs))))


def on_brazen(case, /, *args, **kwargs):
    """Runs a case on Brazen, in this process. Gives its result as on_wheel does."""
    return _checked(_run("brazen", pickle.dumps((_source_of(case), args, kwargs))))


def _assert_close(actual, expected, dtype_name, rtol, atol, path):
    default = DEFAULT_TOLERANCE.get(dtype_name)
    if default is None:
        np.testing.assert_array_equal(actual, expected, err_msg=path)
        return
    wide = np.result_type(expected, np.float64)
    np.testing.assert_allclose(
        np.asarray(actual, wide),
        np.asarray(expected, wide),
        rtol=default if rtol is None else rtol,
        atol=default if atol is None else atol,
        err_msg=path,
    )


def assert_same(actual, expected, rtol=None, atol=None, path="result"):
    """Compares two outcomes: structure, shapes, dtypes, values and exception types.

    Integers and booleans must be equal. Tolerances default by dtype, and NaNs must coincide.
    """
    difference = f"{path}: Brazen gave {actual!r}, the wheel {expected!r}"
    assert type(actual) is type(expected), difference
    if isinstance(expected, Raised):
        assert actual.type_name == expected.type_name, difference
    elif isinstance(expected, Value):
        assert (actual.dtype_name, actual.shape) == (expected.dtype_name, expected.shape), (
            difference
        )
        _assert_close(actual.data, expected.data, expected.dtype_name, rtol, atol, path)
    elif isinstance(expected, np.ndarray | np.generic):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), difference
        _assert_close(actual, expected, expected.dtype.name, rtol, atol, path)
    elif isinstance(expected, float | complex):
        _assert_close(actual, expected, "float32", rtol, atol, path)
    elif isinstance(expected, dict):
        assert actual.keys() == expected.keys(), difference
        for key in expected:
            assert_same(actual[key], expected[key], rtol, atol, f"{path}[{key!r}]")
    elif isinstance(expected, list | tuple):
        assert len(actual) == len(expected), difference
        for index, pair in enumerate(zip(actual, expected, strict=True)):
            assert_same(*pair, rtol, atol, f"{path}[{index}]")
    else:
        assert actual == expected, difference


def assert_matches_wheel(case, /, *args, rtol=None, atol=None, raises=None, **kwargs):
    """Runs a case on both sides, compares the outcomes and returns Brazen's.

    Two exceptions of one type agree, so say with `raises` (True or False) which outcome the case
    is meant to have wherever it is known: a typing slip would otherwise pass.
    """
    expected = on_wheel(case, *args, **kwargs)
    if raises is not None:
        assert isinstance(expected, Raised) == raises, f"The wheel gave {expected!r}"
    actual = on_brazen(case, *args, **kwargs)
    assert_same(actual, expected, rtol, atol)
    return actual
