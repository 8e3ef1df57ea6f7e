"""Attention and its gradients in float64, and how far a device may be from them.

A GPU's tensor cores take the probabilities, and the scores' cotangents, rounded to the inputs' half
type, and its backward pass reads the rounded output. Each such rounding is an independent error,
uniform within half a unit in the last place. Their variances are carried through the sums, and a
result may be off by six standard deviations. The CPU, and float32, get no such slack.
"""

import numpy as np

import brazen.core as mx
from support.dense import ROUNDING, assert_rounded_once, attention_weights, exact, name_of


def as_numpy(value):
    if not isinstance(value, mx.array):
        return value
    return np.array(value) if value.dtype == mx.bool_ else exact(value)


class Expected:
    def __init__(self, q, k, v, **options):
        self.scale, self.group = options["scale"], q.shape[1] // k.shape[1]
        self.q = exact(q)
        self.k, self.v = (exact(x).repeat(self.group, 1) for x in (k, v))
        self.p = attention_weights(self.q, self.k, **{n: as_numpy(x) for n, x in options.items()})
        self.out = self.p @ self.v
        rounds = mx.default_device() == mx.gpu and q.dtype != mx.float32
        self.unit = ROUNDING[name_of(q.dtype)] * rounds
        self.subnormal = 2.0**-25 * (rounds and q.dtype == mx.float16)
        self.out_variance = self.variance(self.p) @ self.v**2

    def variance(self, rounded):
        return np.maximum(self.unit * np.abs(rounded), self.subnormal * (rounded != 0)) ** 2 / 3

    def by_key(self, of_scores, rows):
        sums = of_scores.swapaxes(-1, -2) @ rows
        return sums.reshape(len(sums), -1, self.group, *sums.shape[2:]).sum(2)

    def check_output(self, actual):
        assert_rounded_once(actual, self.out, 4.0, 6 * np.sqrt(self.out_variance))

    def check_gradients(self, actual, cotangent, expected=None):
        """Those of q, k, v and perhaps the sinks, against these formulas or given values."""
        p, cotangent = self.p, exact(cotangent)
        means = (cotangent * self.out).sum(-1, keepdims=True)
        of_scores = p * (cotangent @ self.v.swapaxes(-1, -2) - means)
        sink_weights = 1 - p.sum(-1, keepdims=True)
        formulas = (
            self.scale * of_scores @ self.k,
            self.scale * self.by_key(of_scores, self.q),
            self.by_key(p, cotangent),
            -(means * sink_weights).sum((0, 2, 3)),
        )
        of_means = (cotangent**2 * (self.out_variance + self.variance(self.out))).sum(-1)[..., None]
        rounding = self.variance(of_scores)
        variances = (
            self.scale**2 * (rounding @ self.k**2 + of_means * (p @ self.k) ** 2),
            self.scale**2 * self.by_key(rounding + of_means * p**2, self.q**2),
            self.by_key(self.variance(p), cotangent**2),
            (of_means * sink_weights**2).sum((0, 2, 3)),
        )
        for i, gradient in enumerate(actual):
            wanted = formulas[i] if expected is None else exact(expected[i])
            magnitude = 4 * max(4.0, np.abs(wanted).max(initial=0))
            assert_rounded_once(gradient, wanted, magnitude, 6 * np.sqrt(variances[i]))
