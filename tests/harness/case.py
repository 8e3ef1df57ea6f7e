"""One row of the op table that the harness checks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

HALVES = ("float16", "bfloat16")
FLOATS = ("float32", "float64", *HALVES)
SIGNED = ("int8", "int16", "int32", "int64")
UNSIGNED = ("uint8", "uint16", "uint32", "uint64")
INTEGERS = SIGNED + UNSIGNED
INEXACT = (*FLOATS, "complex64")
REALS = FLOATS + INTEGERS
NUMBERS = (*REALS, "complex64")
ALL = (*NUMBERS, "bool")


@dataclass(frozen=True)
class Index:
    """An int32 input with values in [0, stop), which has no derivative."""

    shape: tuple
    stop: int


@dataclass(frozen=True)
class Mask:
    """A boolean input, which has no derivative."""

    shape: tuple


@dataclass(frozen=True)
class Case:
    name: str
    # Takes Brazen arrays, and gives an array or a sequence of them.
    run: Callable
    # The same on NumPy arrays, which arrive as float64, complex128, or their own integer type.
    reference: Callable
    # One entry for each trial: a tuple with a shape, an Index or a Mask for each input.
    shapes: Sequence[tuple]
    # The dtypes given to the inputs that are plain shapes.
    dtypes: Sequence[str] = FLOATS
    # Those inputs are drawn from this range; integers are rounded, and unsigned ones made positive.
    domain: tuple = (-3.0, 3.0)
    # Multiplies the tolerance, which is otherwise a few roundings of the largest output.
    slack: float = 1.0
    # Check derivatives, in float64 if that is among the dtypes. They run on the first trial only.
    differentiable: bool = True
    # Check under vmap and compile. Off for ops that must evaluate their input.
    traceable: bool = True


# Shapes for ops that take any: awkward for vector loops and threads, empty, and scalar.
ANY_SHAPES = [(2, 3), (5, 67), (3, 1, 1031), (40003,), (0, 3), ()]


def each(shapes, inputs=1):
    """Trials in which all inputs have the same shape."""
    return [(shape,) * inputs for shape in shapes]
