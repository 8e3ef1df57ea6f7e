"""Brazen may disagree with the wheel only where it gives what the reference does.

docs/compatibility.md lists these disagreements.
"""

import re
from itertools import chain

import numpy as np

from compat.programs import agree, close
from compat.reference import LARGE, evaluate
from compat.reference.derivatives import NUDGES

DERIVATIVE = r"^(vjp|jvp|second)\("
# Second differences are good to about four digits, and so is an inverse's derivative in float32.
DERIVATIVE_TOLERANCE = 1e-3
# Where these have no finite value, which infinity or NaN they give depends on the order of their
# steps, and so does whether a term that is known to be 0 is computed. Complex results are alike.
ORDER_DECIDES_NAN = rf"{DERIVATIVE}|fft|linalg\.(?!norm)|conv"


def layout(outcome):
    is_array = isinstance(outcome, dict) and "data" in outcome
    return (outcome["dtype"], outcome["data"].shape) if is_array else None


def references(step):
    """The step's right outcome. A derivative has more: those beside a kink, and in a limit."""
    exact = evaluate(step.expression, step.inputs)
    yield exact
    if re.match(DERIVATIVE, step.expression) and isinstance(exact, list):
        is_finite = all(np.isfinite(a["data"]).all() for a in (*exact, *step.inputs.values()))
        for nan in [None] if is_finite else [None, 2 * LARGE, -2 * LARGE]:
            for nudge in [None] if step.expression.startswith("second") else NUDGES:
                nearby = evaluate(step.expression, step.inputs, nudge, nan)
                if isinstance(nearby, list):  # An error at another point says nothing of this one.
                    yield nearby


def matches(expression, ours, theirs, reference, exact):
    """Whether `ours` is `reference`. `exact`, the first reference, says which elements exist."""
    if all(isinstance(outcome, list) for outcome in (ours, reference, exact)):
        if len(ours) != len(reference):
            return False
        if not isinstance(theirs, list) or len(theirs) != len(ours):
            theirs = [None] * len(ours)
        parts = zip(ours, theirs, reference, exact, strict=True)
        return all(agree(*part[:2]) or matches(expression, *part) for part in parts)
    if layout(ours) is None or not layout(ours) == layout(reference) == layout(exact):
        return agree(ours, reference)
    tolerance = DERIVATIVE_TOLERANCE if re.match(DERIVATIVE, expression) else 0
    # Both ways, or a difference taken across a jump would be so large that it hid any error.
    is_right = close(ours, reference, tolerance) & close(reference, ours, tolerance)
    if re.search(ORDER_DECIDES_NAN, expression) or ours["dtype"] == "complex64":
        is_no_value = ~np.isfinite(ours["data"]) | (ours["data"] == 0)
        is_as_wheel = layout(theirs) == layout(ours) and close(ours, theirs)
        is_right |= ~np.isfinite(exact["data"]) & (is_no_value | is_as_wheel)
    return is_right.all()


def is_confirmed(step, right_outcomes):
    """Whether Brazen's outcome is one of the step's `references`."""
    right_outcomes = iter(right_outcomes)
    exact = next(right_outcomes)
    return exact is not None and any(
        matches(step.expression, step.ours, step.theirs, reference, exact)
        for reference in chain([exact], right_outcomes)
    )
