"""What the expressions of random programs should give, found without Brazen.

The expression runs as it is, with `mx` bound to float64 NumPy under MLX's rules for dtypes.
Derivatives are finite differences, and `vmap` is a loop. What NumPy lacks, such as random bits,
comes from a call that the wheel gets right.
"""

import warnings
from functools import partial
from types import SimpleNamespace

import numpy as np

from compat.programs import scope_for
from compat.reference import derivatives, from_wheel
from compat.reference.arrays import DTYPES, Array
from compat.reference.ops import MX

# Far from all test data, yet small enough to leave room for finite differences in a sum.
LARGE = 1024.0


def outcome_of(result):
    """In the form that `programs.run` gives."""
    if isinstance(result, list | tuple):
        return [outcome_of(part) for part in result]
    if not isinstance(result, Array):
        return result
    stored = result.values.astype(result.dtype)
    return {"dtype": stored.dtype.name, "data": stored.astype(result.values.dtype)}


def evaluate(expression, inputs, nudge=None, nan=None):
    """The expression's outcome, or None if it uses what the reference lacks.

    `nudge` moves the point of a first derivative. If `nan` is given, it stands for the NaNs in the
    data, and LARGE for the infinities.
    """

    def prepared(a):
        if nan is None:
            return a
        return Array(np.nan_to_num(a.values, nan=nan, posinf=LARGE, neginf=-LARGE), a.dtype)

    scope = scope_for(SimpleNamespace(mx=MX, np=np))
    data = scope["data"]
    scope |= {name: prepared(Array(a["data"], DTYPES[a["dtype"]])) for name, a in inputs.items()}
    scope |= {
        "data": lambda *args: prepared(data(*args)),
        "packed": from_wheel.packed,
        "vjp": partial(derivatives.vjp, data, nudge),
        "jvp": partial(derivatives.jvp, data, nudge),
        "second": partial(derivatives.second, data),
    }
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            return outcome_of(eval(expression, scope))
    except np.linalg.LinAlgError as error:
        return {"error": "RuntimeError", "message": str(error)}
    except IndexError as error:
        return {"error": "IndexError", "message": str(error)}
    except ValueError as error:
        return {"error": "ValueError", "message": str(error)}
    except (AttributeError, TypeError):
        return None
