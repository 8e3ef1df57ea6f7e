"""The functions whose graphs, between them, have every op that a function file can hold."""

import brazen.core as mx
from harness.case import INEXACT, Case
from harness.inputs import draw_all, name_of
from harness.test_cases import TABLES, as_list

CASES = [case for rows in TABLES.values() for case in rows if case.traceable]
# Ops that the harness reaches only on constants, or not at all. These need no reference.
CASES += [
    Case(name, run, None, [shapes], dtypes=["float32", "bfloat16"])
    for name, run, shapes in [
        ("quantize_floats", lambda w: mx.quantize(w, mode="nvfp4"), [(2, 64)]),
        ("quantize_blocks", lambda w: mx.quantize(w, mode="q4_0")[0], [(2, 64)]),
        ("qqmm", lambda x, w: mx.qqmm(x, w), [(2, 32), (3, 32)]),
        ("depends", lambda a, b: mx.depends(a, [b]), [(2, 3), (5,)]),
        ("large_range", lambda a: a + mx.arange(1100).sum(), [(3,)]),
    ]
]


def forms(case, dtype, trial):
    """(name, function, inputs) for a case and for its transforms, whose rules make nodes too."""
    inputs = draw_all(case, trial, dtype)
    free = [i for i, a in enumerate(inputs) if name_of(a.dtype) in INEXACT]

    def plain(*arrays):
        return as_list(case.run(*arrays))

    def of_free(arrays):
        def function(*point):
            given = dict(zip(free, point, strict=True))
            return plain(*[given.get(i, a) for i, a in enumerate(arrays)])

        return function, [arrays[i] for i in free]

    def backward(*arrays):
        return mx.vjp(*of_free(arrays), plain(*arrays))[1]

    def forward(*arrays):
        function, point = of_free(arrays)
        return mx.jvp(function, point, point)[1]

    yield "plain", plain, inputs
    if case.differentiable and free:
        yield "vjp", backward, inputs
        yield "jvp", forward, inputs
    for size in (2, 0) if inputs else ():
        batch = [mx.broadcast_to(a, (size, *a.shape)) for a in inputs]
        yield f"vmap of {size}", mx.vmap(plain), batch
    for i in range(len(inputs) if len(inputs) > 1 else 0):
        axes = tuple(0 if i == j else None for j in range(len(inputs)))
        batch = [mx.stack([a, a]) if i == j else a for j, a in enumerate(inputs)]
        yield f"vmap over input {i}", mx.vmap(plain, axes), batch
