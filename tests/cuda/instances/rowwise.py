"""Norms, softmax, cross-entropy and the gated delta rule."""

ALL = (75, 80, 90)
INSTANCES = [
    ("rowwise/norm.cuh", "norm<BFloat, 8>", ALL),
    ("rowwise/norm.cuh", "norm_backward<Half, 1>", ALL),
    ("rowwise/softmax.cuh", "softmax<float, 4, 8>", ALL),
    ("rowwise/cross_entropy.cuh", "cross_entropy<Half, false>", ALL),
    ("rowwise/cross_entropy.cuh", "cross_entropy<float, true>", ALL),
    ("recurrent/gated_delta.cuh", "gated_delta<8, 4, 4, false>", ALL),
    ("recurrent/gated_delta.cuh", "gated_delta<8, 3, 1, true>", (90,)),
]
