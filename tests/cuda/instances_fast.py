"""Norms, RoPE, cross-entropy, the gated delta rule and attention."""

ALL = (75, 80, 90)
INSTANCES = [
    ("fast/norm.cuh", "norm_rows<BFloat, 8>", ALL),
    ("fast/norm.cuh", "norm_rows_backward<Half, 1>", ALL),
    ("fast/rope.cuh", "rope<BFloat, 8>", ALL),
    ("fast/cross_entropy.cuh", "cross_entropy<Half>", ALL),
    ("fast/cross_entropy.cuh", "cross_entropy_backward<float>", ALL),
    ("fast/gated_delta.cuh", "gated_delta<8, 4, 4, false>", ALL),
]
