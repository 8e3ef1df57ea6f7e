"""The recurrent layers."""

import brazen.core as mx
from harness.case import Index, Mask
from harness.cases_dense import fused
from support import recurrent


def cases(name, function, names, shapes, **options):
    def on(module):
        return lambda *arrays: getattr(module, function)(
            **dict(zip(names.split(), arrays, strict=True)), **options
        )

    return fused(name, on(mx.fast), on(recurrent), [shapes], domain=(-1, 1))


KEYS, VALUES, GATES, STATE = (2, 3, 1, 3), (2, 3, 2, 2), (2, 3, 2), (2, 2, 2, 3)
CASES = [
    *cases(
        "linear_recurrence_delta",
        "linear_recurrence",
        "q k v gate beta state mask log_rate step_bias skip",
        (KEYS, KEYS, VALUES, GATES, GATES, STATE, Mask((2, 3)), (2,), (2,), (2,)),
        rule="delta",
        beta_is_logit=True,
        norm_eps=0.75,
        scale=0.5,
    ),
    *cases(
        "linear_recurrence_low_rank",
        "linear_recurrence",
        "q k v gate a b",
        (KEYS, KEYS, VALUES, (*GATES, 3), KEYS, KEYS),
        rule="low_rank",
    ),
    *cases(
        "selective_scan",
        "selective_scan",
        "x step b c rate skip state",
        (GATES, GATES, (2, 3, 4), (2, 3, 4), (2, 4), (2,), (2, 2, 4)),
    ),
    *cases(
        "causal_conv1d",
        "causal_conv1d",
        "x weight bias state mask lengths",
        ((2, 4, 3), (3, 3, 1), (3,), (2, 2, 3), Mask((2, 4)), Index((2,), 5)),
        silu=True,
    ),
]
