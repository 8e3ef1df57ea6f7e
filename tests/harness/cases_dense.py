"""Dense products and the fused model ops."""

import numpy as np

import brazen.core as mx
from harness.case import FLOATS, INEXACT, NUMBERS, Case, Index, Mask
from support import dense
from support.dense import KERNEL_DTYPES

fast = mx.fast
attend = fast.scaled_dot_product_attention
SEGMENTS = np.array([[0, 2], [1, 5], [3, 3]])


def fused(name, run, reference, shapes, **options):
    """Two rows, since float64 takes an op's composite and so would not check its kernels' rules."""
    return [
        Case(name, run, reference, shapes, KERNEL_DTYPES, **options),
        Case(f"{name}_float64", run, reference, shapes[:1], ("float64",), **options),
    ]


def rope_cases(name, **options):
    options = {"traditional": False, "base": 100.0, "scale": 0.5, "offset": 3} | options
    return fused(
        name,
        lambda x: fast.rope(x, 4, **options),
        lambda x: dense.rope(x, 4, **options),
        [((2, 2, 3, 6),), ((1, 35, 4),), ((0, 2, 4),)],
    )


def attention_cases(name, extra=(), keywords=(), **options):
    """`keywords` names the arguments that the `extra` inputs are passed as."""

    def calling(function):
        return lambda q, k, v, *rest: function(
            q, k, v, scale=0.25, **dict(zip(keywords, rest, strict=True)), **options
        )

    shapes = [((1, 4, 3, width), (1, 2, 5, width), (1, 2, 5, 2), *extra) for width in (3, 37)]
    return fused(name, calling(attend), calling(dense.attention), shapes, domain=(-1, 1), slack=2)


CASES = [
    Case(
        "matmul",
        mx.matmul,
        np.matmul,
        [
            ((2, 3, 4), (4, 2)),
            ((4,), (2, 4, 3)),
            ((3, 4), (4,)),
            ((67,), (67,)),
            ((2, 1, 19, 35), (3, 35, 21)),
            ((3, 0), (0, 2)),
        ],
        INEXACT,
        slack=2,
    ),
    Case("matmul_batched", mx.matmul, np.matmul, [((2, 1, 3, 4), (3, 4, 2))]),
    Case("matmul_layer", lambda x, w: x @ w.T, lambda x, w: x @ w.T, [((2, 3, 4), (5, 4))]),
    Case(
        "addmm",
        lambda c, a, b: mx.addmm(c, a, b, 0.5, -2.0),
        lambda c, a, b: 0.5 * a @ b - 2 * c,
        [((2,), (2, 3, 4), (4, 2)), ((19, 1), (19, 35), (35, 21)), ((3,), (3, 4), (4,))],
        INEXACT,
    ),
    Case("inner", mx.inner, np.inner, [((2, 3), (4, 3)), ((5,), (5,)), ((), (3,))], INEXACT),
    Case("outer", mx.outer, np.outer, [((2, 3), (4,)), ((), (0,))], NUMBERS),
    Case(
        "tensordot",
        lambda a, b: mx.tensordot(a, b, [[2, 0], [0, 1]]),
        lambda a, b: np.tensordot(a, b, [[2, 0], [0, 1]]),
        [((2, 3, 4), (4, 2, 2))],
        INEXACT,
    ),
    Case(
        "gather_mm",
        mx.gather_mm,
        dense.gather_mm,
        [
            ((3, 2, 4), (2, 2, 4, 3), Index((3, 1), 3), Index((2,), 4)),
            ((7, 1, 35), (3, 35, 21), Index((20,), 7), Index((20,), 3)),
        ],
    ),
    Case(
        "segmented_mm",
        lambda a, b: mx.segmented_mm(a, b, mx.array(SEGMENTS)),
        lambda a, b: dense.segmented_mm(a, b, SEGMENTS),
        [((2, 5), (5, 3)), ((19, 6), (6, 21))],
    ),
    *(
        case
        for kind, mask in (("scaled", tuple), ("boolean", Mask))
        for case in fused(
            f"block_masked_mm_{kind}",
            lambda a, b, *masks: mx.block_masked_mm(a, b, 32, *masks),
            lambda a, b, *masks: dense.block_masked_mm(a, b, 32, *masks),
            [((2, 33, 34), (34, 35), mask((2, 2)), mask((2, 2, 2)), mask((1, 2)))],
            domain=(-1, 1),
            slack=2,
        )
    ),
    *fused(
        "rms_norm",
        lambda x, weight: fast.rms_norm(x, weight, 2.0**-10),
        lambda x, weight: dense.rms_norm(x, weight, 2.0**-10),
        [((2, 3, 5), (5,)), ((67,), (67,)), ((0, 3), (3,))],
    ),
    *fused(
        "layer_norm",
        lambda x, weight, bias: fast.layer_norm(x, weight, bias, 2.0**-10),
        lambda x, weight, bias: dense.layer_norm(x, weight, bias, 2.0**-10),
        [((2, 3, 5), (5,), (5,)), ((5, 67), (67,), (67,))],
    ),
    *rope_cases("rope"),
    *rope_cases("rope_traditional", traditional=True),
    *fused(
        "rope_freqs",
        lambda x, offset, freqs: fast.rope(
            x, 4, traditional=False, base=None, scale=1.0, offset=offset, freqs=freqs
        ),
        lambda x, offset, freqs: dense.rope(x, 4, offset=offset, freqs=freqs),
        [((2, 2, 3, 5), Index((2,), 3), (2,))],
        domain=(2, 4),
    ),
    *attention_cases("attention"),
    *attention_cases("attention_causal", [(4,)], ["sinks"], mask="causal", window_size=3),
    *attention_cases("attention_boolean", [Mask((3, 5))], ["mask"]),
    *attention_cases("attention_additive", [(4, 1, 5), (4,)], ["mask", "sinks"]),
    Case(
        "cross_entropy",
        fast.cross_entropy,
        dense.cross_entropy,
        [((2, 3, 5), Index((2, 3), 5)), ((1031,), Index((), 1031))],
        KERNEL_DTYPES,
    ),
    Case(
        "gated_delta_update",
        fast.gated_delta_update,
        dense.gated_delta,
        [
            (
                (2, 3, 1, 3),
                (2, 3, 1, 3),
                (2, 3, 2, 2),
                (2, 3, 2),
                (2, 3, 2),
                (2, 2, 2, 3),
                Mask((2, 3)),
            )
        ],
        FLOATS,
        domain=(-1, 1),
    ),
]
