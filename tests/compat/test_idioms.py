"""How arrays meet Python and NumPy in real programs, beyond what signatures and ops show."""

import pytest

from compat.batches import each_on_wheel
from compat.programs import HERE, agree, run, scope_for

IDIOMS = [
    "[1, 2, 3][mx.array(1)], list(range(mx.array(3))), 2.0 in v0[0]",
    "sum(v0), max(v0[0]), sorted(v0[0, ::-1]), list(reversed(v0))",
    "f'{mx.array(1.2345):.2f} {v0} {mx.array(3):d}', '%d %f' % (mx.array(3), mx.array(2.5))",
    "int(mx.array([[2.5]])), float(mx.array([1]))",
    "np.sin(v0).tolist(), np.stack([v0, v0]).shape, np.ones(5)[mx.array([1, 2])].tolist()",
    "type(np.ones(3) + v0).__name__, type(np.float32(2) * v0).__name__",
    "[v0.astype(mx.float16) * x for x in (np.float32(2), np.float64(2), np.ones(3))]",
    "v0[np.int64(0) : np.int64(1)], v0[np.int64(1), np.int32(2)], v0[[[0], [1]], [1, 2]]",
    "v0[None][:, [0, 1], ..., 2], v0[None].at[:, [0, 1], ..., 2].add(mx.array([[1, 2]]))",
    "assigned(mx.zeros((2, 2, 4)), np.s_[:, 1, mx.array([3, 0, 1])], v0)",
    "mx.concatenate(v0), mx.stack(v0), mx.split(v0, np.array([1, 2]), 1)",
    "mx.arange(stop=4, step=2), mx.arange(5, None, 2), mx.linspace(mx.array(0), mx.array(1), 3)",
    "mx.random.seed(3), mx.random.normal((2,)), mx.random.state[0], mx.random.permutation(5)",
    "mx.Device(mx.cpu) == mx.cpu, mx.distributed.init().size(), mx.distributed.all_sum(v0)",
    "mx.value_and_grad(lambda x: (x.sum(), 'a', None, 3))(v0)",
    "mx.flip(v0, (1, -1)), mx.take(v0, True), mx.array([True, False]).at[:].subtract(1)",
    "mx.nan_to_num(mx.array([complex(np.nan, 1), np.inf, -np.inf, 1j]), 1.0, 2.0, -2.0)",
]
MISTAKES = [
    "mx.exp([1])",
    "mx.exp(None)",
    "mx.add(v0, 'a')",
    "mx.where([1], v0, v0)",
    "mx.sum([1])",
    "mx.stack(row for row in v0)",
    "mx.array([np.float32(1)])",
    "v0.astype(mx.uint8) == -1",
    "mx.pad(v0.astype(mx.uint16), 1, constant_values=-2)",
    "mx.logsumexp(mx.array(1.0), 0)",
    "mx.argmax(mx.zeros(0), 1)",
    "mx.nan_to_num(mx.array([1j]))",
    "vjp(lambda x: x.view(mx.bfloat16), v0)",
    "jvp(lambda x: x.view(mx.bfloat16), v0)",
]


@pytest.mark.parametrize("expression", IDIOMS + MISTAKES)
def test_agrees_with_the_wheel(expression):
    program = ["mx.arange(6.0).reshape(2, 3)", expression]
    ((_, theirs),) = each_on_wheel(run, [program], [scope_for])
    _, ours = run(HERE, program)
    assert agree(ours, theirs), (ours, theirs)
    assert ("error" in ours) == (expression in MISTAKES), ours
