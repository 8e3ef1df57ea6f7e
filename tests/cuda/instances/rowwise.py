"""Norms, softmax and cross-entropy."""

ALL = (75, 80, 90)
INSTANCES = [
    ("rowwise/norm.cuh", "norm<BFloat, 8>", ALL),
    ("rowwise/norm.cuh", "norm_backward<Half, 1>", ALL),
    ("rowwise/softmax.cuh", "softmax<float, 4, 8>", ALL),
    ("rowwise/cross_entropy.cuh", "cross_entropy<Half, false>", ALL),
    ("rowwise/cross_entropy.cuh", "cross_entropy<float, true>", ALL),
]
