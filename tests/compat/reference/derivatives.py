"""The derivatives of `programs.scope_for`, by finite differences. NaN means that there is none."""

import numpy as np

from compat.reference.arrays import Array, level, require

# Powers of two, so that the differences of a piecewise linear function are exact.
STEP = 2.0**-24
NUDGE_SPACING = 16 * STEP
# The rounding errors of a second difference are divided by both of its steps. The 5 keeps its
# points off the ties of a rounding.
INNER_STEP, OUTER_STEP = 2.0**-16, 5 * 2.0**-14

# At a kink or a tie, the derivative just beside it is as right as the mean of the two sides. These
# move all elements down or up, each a little further than the one before or after it.
NUDGES = [None, *((sign, order) for sign in (-1, 1) for order in (-1, 1))]


def nudged(x, nudge):
    if nudge is None:
        return x.values
    sign, order = nudge
    ramp = np.arange(1, x.size + 1)[::order].reshape(x.shape)
    return x.values + sign * NUDGE_SPACING * ramp * scale_of(x.values)


def scale_of(point):
    return 2.0 ** np.frexp(np.nan_to_num(point / 4, posinf=0, neginf=0))[1].clip(0)


class Function:
    """The first result of an expression, as a function of float64 values."""

    def __init__(self, expression, x):
        self.expression, self.shape, self.dtype = expression, x.shape, x.dtype
        self.result = self.array_at(x.values)
        require(isinstance(self.result, Array), "Only arrays have derivatives.")
        self.is_constant = level(self.result.dtype) < 2

    def array_at(self, point):
        result = self.expression(Array(point, self.dtype))
        return result[0] if isinstance(result, list | tuple) else result

    def __call__(self, point):
        return self.array_at(point).values

    def slope(self, point, index, step):
        """The derivative of each result with respect to one element."""
        move = np.zeros(point.shape)
        move[index] = step = step * scale_of(point[index])
        slope = (self(point + move) - self(point - move)) / (2 * step)
        exists = np.isfinite(slope) & np.isfinite(self.result.values)
        if exists.all():
            return slope
        return np.where(exists, slope, np.where(self.reached(index), np.nan, 0))

    def reached(self, index):
        """The results that depend on an element. Every domain holds one of the two points."""
        is_element = np.zeros(self.shape, bool)
        is_element[index] = True
        return np.all([np.isnan(self(np.where(is_element, np.nan, x))) for x in (0.5, 1.5)], 0)

    def gradient(self, point, cotangent, step):
        gradient = np.zeros(point.shape)
        for index in () if self.is_constant else np.ndindex(point.shape):
            gradient[index] = np.vdot(cotangent.values, self.slope(point, index, step)).real
        return gradient


def jvp(data, nudge, expression, x):
    f, point, tangent = Function(expression, x), nudged(x, nudge), data(1, x.shape, x.dtype).values
    total = np.zeros(f.result.shape)
    for index in () if f.is_constant else np.ndindex(x.shape):
        total = total + tangent[index] * f.slope(point, index, STEP)
    return [Array(total, f.result.dtype)]


def vjp(data, nudge, expression, x):
    f = Function(expression, x)
    cotangent = data(1, f.result.shape, f.result.dtype)
    return [Array(f.gradient(nudged(x, nudge), cotangent, STEP), x.dtype)]


def second(data, expression, x):
    """The Hessian is symmetric, so this is the gradient's slope along the outer cotangent."""
    f = Function(expression, x)
    cotangent, direction = data(1, f.result.shape, f.result.dtype), data(1, x.shape, x.dtype)
    # Three points on one side, so that no kink at x lies between them.
    at_x, a, b, c = (
        f.gradient(x.values + n * OUTER_STEP * direction.values, cotangent, INNER_STEP)
        for n in range(4)
    )
    slope = (-5 * a + 8 * b - 3 * c) / (2 * OUTER_STEP)
    return [Array(np.where(np.isfinite(at_x), slope, np.nan), x.dtype)]
