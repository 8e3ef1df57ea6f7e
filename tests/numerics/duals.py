"""Reference values and derivatives in long double, whose range holds any power of a float64 that
these tests need. So a textbook formula is right as it stands."""

import math

import numpy as np

from support import special

REAL = np.longdouble

# For each ufunc, its partial derivatives from its operands and result. Ties break as in MLX.
PARTIALS = {
    np.add: lambda a, b, y: (1, 1),
    np.subtract: lambda a, b, y: (1, -1),
    np.multiply: lambda a, b, y: (b, a),
    np.divide: lambda a, b, y: (1 / b, -y / b),
    np.power: lambda a, b, y: (times(b, a ** (b - 1)), times(y, np.log(a))),
    np.remainder: lambda a, b, y: (1, -(a // b)),
    np.maximum: lambda a, b, y: (a > b, a <= b),
    np.minimum: lambda a, b, y: (a < b, a >= b),
    np.logaddexp: lambda a, b, y: (1 / (1 + np.exp(b - a)), 1 / (1 + np.exp(a - b))),
    np.arctan2: lambda a, b, y: (b / (a * a + b * b), -a / (a * a + b * b)),
    np.negative: lambda a, y: (-1,),
    np.absolute: lambda a, y: (np.sign(a),),
    np.square: lambda a, y: (2 * a,),
    np.sqrt: lambda a, y: (0.5 / y,),
    np.exp: lambda a, y: (y,),
    np.expm1: lambda a, y: (np.exp(a),),
    np.log: lambda a, y: (1 / a,),
    np.log2: lambda a, y: (1 / a / np.log(REAL(2)),),
    np.log10: lambda a, y: (1 / a / np.log(REAL(10)),),
    np.log1p: lambda a, y: (1 / (1 + a),),
    np.sin: lambda a, y: (np.cos(a),),
    np.cos: lambda a, y: (-np.sin(a),),
    np.tan: lambda a, y: (np.cos(a) ** -2,),
    np.arcsin: lambda a, y: ((1 - a * a) ** -0.5,),
    np.arccos: lambda a, y: (-((1 - a * a) ** -0.5),),
    np.arctan: lambda a, y: (1 / (1 + a * a),),
    np.sinh: lambda a, y: (np.cosh(a),),
    np.cosh: lambda a, y: (np.sinh(a),),
    np.tanh: lambda a, y: (np.cosh(a) ** -2,),
    np.arcsinh: lambda a, y: ((a * a + 1) ** -0.5,),
    np.arccosh: lambda a, y: ((a * a - 1) ** -0.5,),
    np.arctanh: lambda a, y: (1 / (1 - a * a),),
    **dict.fromkeys([np.sign, np.floor, np.ceil, np.trunc, np.rint], lambda a, y: (0,)),
}


def times(slope, factor):
    """What does not move has no effect, whatever the factor."""
    return np.where(slope == 0, 0, slope * factor)


class Dual(np.lib.mixins.NDArrayOperatorsMixin):
    """Values, and their derivatives along one direction."""

    def __init__(self, value, slope=0):
        self.value = np.asarray(value, REAL)
        self.slope = np.broadcast_to(np.asarray(slope, REAL), self.value.shape)

    def __array_ufunc__(self, ufunc, method, *operands):
        operands = [dual(operand) for operand in operands]
        values = [operand.value for operand in operands]
        result = ufunc(*values)
        if result.dtype == bool:
            return result
        partials = zip(operands, PARTIALS[ufunc](*values, result), strict=True)
        return Dual(result, sum(times(operand.slope, partial) for operand, partial in partials))

    def __getitem__(self, index):
        return Dual(self.value[index], self.slope[index])

    def sum(self):
        return Dual(self.value.sum(-1, keepdims=True), self.slope.sum(-1, keepdims=True))

    def mean(self):
        return self.sum() / self.value.shape[-1]

    def peak(self):
        """The largest of each row, as a constant."""
        return self.value.max(-1, keepdims=True)


def dual(a):
    return a if isinstance(a, Dual) else Dual(a)


def where(condition, a, b):
    a, b = dual(a), dual(b)
    return Dual(np.where(condition, a.value, b.value), np.where(condition, a.slope, b.slope))


def joined(columns):
    return Dual(np.hstack([c.value for c in columns]), np.hstack([c.slope for c in columns]))


def erf(a):
    slope = 2 / math.sqrt(math.pi) * np.exp(-(a.value**2))
    return Dual(special.erf(a.value.astype(np.float64)), times(a.slope, slope))


def erfinv(a):
    value = special.erfinv(a.value.astype(np.float64))
    return Dual(value, times(a.slope, math.sqrt(math.pi) / 2 * np.exp(value**2)))


def sigmoid(a):
    return np.exp(-np.logaddexp(0, -a))


def log_softmax(a):
    shifted = a - a.peak()
    return shifted - np.log(np.exp(shifted).sum())
