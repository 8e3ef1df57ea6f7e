"""Norms, RoPE, cross-entropy, the gated delta rule and attention."""

ALL = (75, 80, 90)
INSTANCES = [
    ("fast/norm.cuh", "norm_rows<BFloat, 8>", ALL),
    ("fast/norm.cuh", "norm_rows_backward<Half, 1>", ALL),
    ("fast/rope.cuh", "rope<float, 4>", ALL),
    ("fast/cross_entropy.cuh", "cross_entropy<Half>", ALL),
    ("fast/cross_entropy.cuh", "cross_entropy_backward<float>", ALL),
    ("fast/gated_delta.cuh", "gated_delta<8, 4, 4, false>", ALL),
    ("fast/mask_spans.cuh", "find_mask_spans<Bool>", ALL),
]

# The third argument of a Tiling is its unit: lanes, warps or warpgroups.
for tiling, targets in (
    ("Tiling<BFloat, BFloat, 0, 32, 32, 4, 16, 2>", (75,)),
    ("Tiling<Half, Bool, 1, 32, 64, 4, 16, 2>", (75, 80)),
    ("Tiling<BFloat, NoMask, 2, 128, 128, 8, 64, 3>", (90,)),
):
    INSTANCES += [
        ("fast/prefill.cuh", f"attend_many<{tiling}>", targets),
        ("fast/attention_backward.cuh", f"attention_backward_queries<{tiling}>", targets),
        ("fast/attention_backward.cuh", f"attention_backward_keys<{tiling}, true, true>", targets),
    ]
INSTANCES.append(("fast/decode.cuh", "attend_few<Tiling<Half, NoMask, 1, 64, 64, 1, 16, 2>>", ALL))
