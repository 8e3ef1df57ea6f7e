import collections
import functools
import gc
import weakref

import numpy as np
import pytest

import brazen.core as mx
from brazen import nn, optimizers


def counted(function, **options):
    """The compiled function, and a list with an entry for each time that its body ran."""
    runs = []

    def body(*args, **kwargs):
        runs.append(None)
        return function(*args, **kwargs)

    return mx.compile(body, **options), runs


def test_body_runs_once_for_each_kind_of_arguments():
    f, runs = counted(lambda x, scale=1: x * scale)
    x = mx.ones(3)
    calls = [(x,), (x + 1,), (mx.ones(4),), (x.astype(mx.int32),), (x, 2), (x, 2), (x, 3), (x,)]
    counts = []
    for args in calls:
        assert f(*args).tolist() == (args[0] * (args[1:] or [1])[0]).tolist()
        counts.append(len(runs))
    assert counts == [1, 1, 2, 3, 4, 4, 5, 5]


def test_constants_of_different_types_are_different_keys():
    f = mx.compile(lambda x, c: x + c)
    x = mx.array([True])
    for c in (0, 0.0, True, 1, -1, -2):
        assert (f(x, c).dtype, f(x, c).tolist()) == ((x + c).dtype, (x + c).tolist())
    g = mx.compile(lambda x, c: 1 / (x * c))
    assert [g(mx.array(1.0), c).item() for c in (0.0, -0.0)] == [np.inf, -np.inf]


def test_structure_is_part_of_the_key():
    f = mx.compile(lambda tree: tree)
    x, y = mx.array(1), mx.array(2)
    for tree in ([x, y], (x, y), [[x], y], [[x, y]], {"a": x, "b": y}, {"b": x, "a": y}, [x, "a"]):
        assert repr(f(tree)) == repr(tree)
    g = mx.compile(lambda a=x, b=x: a - 2 * b)
    assert [g(a=y).item(), g(b=y).item()] == [0, -3]


def test_results_may_be_any_tree():
    Pair = collections.namedtuple("Pair", "first second")
    f = mx.compile(lambda x: {"pair": Pair(x + 1, "text"), "none": None, "same": x})
    for value in (1, 5):
        result = f(mx.array(value))
        assert isinstance(result["pair"], Pair)
        assert result == {"pair": (value + 1, "text"), "none": None, "same": value}


def test_other_arguments_are_refused():
    with pytest.raises(ValueError, match="but one is object"):
        mx.compile(lambda x: x)(object())


def test_evaluating_an_argument_is_an_error():
    with pytest.raises(ValueError, match="compile or vmap"):
        mx.compile(lambda x: x.item())(mx.array(1))


@pytest.mark.parametrize("dtype", [mx.float32, mx.float16, mx.bfloat16])
def test_fusion_rounds_as_separate_ops_do(dtype):
    x, r = mx.random.normal((2, 5000), key=mx.random.key(0)).astype(dtype)
    product = x * r
    mx.eval(product)
    assert mx.array_equal(mx.compile(lambda x, r: (x * r) * (1 / 3))(x, r), product * (1 / 3))


def test_fused_chain_stores_only_its_result():
    f = mx.compile(lambda x: mx.tanh(x * 2 + 1) * mx.sigmoid(x) + mx.exp(-x))
    x = mx.ones(1 << 20)
    mx.eval(x)
    before = mx.get_active_memory()
    mx.reset_peak_memory()
    mx.eval(f(x))
    assert mx.get_peak_memory() - before < 1.1 * x.nbytes


def test_shapeless_graph_serves_other_shapes():
    f, runs = counted(lambda x, y: (mx.sigmoid(x) * y).T.flatten().sum(0), shapeless=True)
    for x, y in [((2, 3), (2, 3)), ((1, 5), (4, 5)), ((7, 2), (1, 1))]:
        a, b = mx.zeros(x), mx.ones(y)
        assert f(a, b).item() == 0.5 * np.prod(np.broadcast_shapes(x, y))
    assert len(runs) == 1
    with pytest.raises(ValueError, match="broadcast"):
        f(mx.zeros((2, 3)), mx.zeros((2, 4)))


STACK = mx.arange(3 * 64 * 64).reshape(3, 64, 64).astype(mx.float32) % 7
PACKED = mx.quantize(STACK)
PICKS = {"lhs_indices": mx.array([0, 0]), "rhs_indices": mx.array([2, 1])}
WITH_A_RULE = mx.custom_function(lambda x: (mx.sin(x), x.sum(1)))
WITH_A_RULE.vjp(lambda x, cotangents, outputs: cotangents[0])
FOR_ANY_ROWS = {
    "quantize": mx.quantize,
    "view": lambda x: [x.view(mx.uint16)],
    "qr": lambda x: mx.linalg.qr(x, stream=mx.cpu),
    "svd": lambda x: mx.linalg.svd(x, stream=mx.cpu),
    "partition": lambda x: [mx.partition(x, 1, axis=0)],
    "gather_mm": lambda x: [mx.gather_mm(x, STACK, **PICKS)],
    "gather_qmm": lambda x: [mx.gather_qmm(x, *PACKED, **PICKS)],
    "segmented_mm": lambda x: [mx.segmented_mm(x, STACK[0], mx.array([[0, 9], [5, 64]]))],
    "custom_function": WITH_A_RULE,
    "checkpoint": mx.checkpoint(lambda x: [mx.sin(x).T]),
}


@pytest.mark.parametrize("name", FOR_ANY_ROWS)
def test_shapeless_ops_trace_once(name, tmp_path):
    function = FOR_ANY_ROWS[name]
    compiled, runs = counted(function, shapeless=True)
    path = str(tmp_path / "function.brazenfn")
    mx.export_function(path, function, mx.zeros((2, 64)), shapeless=True)
    for rows in (2, 5, 3):
        x = mx.random.normal((rows, 64), key=mx.random.key(rows))
        wanted = [a.tolist() for a in function(x)]
        assert [a.tolist() for a in compiled(x)] == wanted
        assert [a.tolist() for a in mx.import_function(path)(x)] == wanted
    assert len(runs) == 1


def test_shapeless_rules_run_at_the_new_lengths():
    doubled = mx.custom_function(mx.sin)
    doubled.vjp(lambda x, cotangent, output: cotangent * mx.full(x.shape, 2.0))
    f, runs = counted(
        lambda x: mx.checkpoint(mx.square)(x).sum() + doubled(x).sum(), shapeless=True
    )
    f(mx.zeros(2))
    assert mx.grad(f)(mx.array([1.0, 2.0, 3.0])).tolist() == [4, 6, 8]
    assert len(runs) == 1


@pytest.mark.parametrize("reduction", [mx.argmax, mx.logsumexp])
def test_shapeless_refuses_an_empty_array_as_the_function_does(reduction):
    f = mx.compile(lambda x: reduction(x, -1), shapeless=True)
    f(mx.zeros((2, 3)))
    with pytest.raises(ValueError, match="empty"):
        f(mx.zeros((0, 3)))
    assert mx.vmap(f)(mx.zeros((0, 2, 3))).shape == (0, 2)


@pytest.mark.cpu
def test_shapeless_float64_embedding_follows_its_ids():
    table = [part[0] for part in PACKED]
    f = mx.compile(lambda i: mx.quantized_embedding(i, *table, dtype=mx.float64), shapeless=True)
    for shape in [(2, 3), (3, 2)]:
        assert f(mx.zeros(shape, mx.int32)).shape == (*shape, 64)


@pytest.mark.parametrize(
    "f",
    [
        lambda i: mx.take(mx.array([10, 20, 30]), i).sum(),
        lambda i: i.mean(),
        lambda i: i / len(i),
        lambda i: i + mx.arange(i.shape[0]),
        lambda i: mx.ones_like(i),
        lambda i: i[-1],
        lambda i: mx.grad(lambda s: (s * i).sum())(mx.array(1.0)),
    ],
)
def test_shapeless_never_keeps_a_stale_shape(f):
    compiled = mx.compile(f, shapeless=True)
    for indices in ([0], [0, 1, 2], [2, 1]):
        assert compiled(mx.array(indices)).tolist() == f(mx.array(indices)).tolist()


def test_captured_state():
    state = {"total": mx.array(0), "fixed": (mx.array(10),)}

    def add(x):
        state["total"] = state["total"] + x + state["fixed"][0]
        return x

    f, runs = counted(add, inputs=state, outputs=state)
    for _ in range(3):
        f(mx.array(1))
    state["fixed"] = (mx.array(100),)
    f(mx.array(1))
    assert (state["total"].item(), len(runs)) == (134, 1)


def test_state_survives_an_error_in_the_function():
    state = [mx.array(1)]

    def broken():
        state[0] = state[0] + 1
        raise KeyError

    with pytest.raises(KeyError):
        mx.compile(broken, inputs=state, outputs=state)()
    assert state[0].item() == 1


@pytest.mark.parametrize("state", [None, mx.random.state, [mx.random.state]])
def test_random_state(state):
    def draw():
        return mx.random.uniform(shape=(2,))

    compiled = mx.compile(draw, inputs=state, outputs=state)
    sequences = []
    for f in (draw, compiled):
        mx.random.seed(7)
        sequences.append([f().tolist(), draw().tolist(), f().tolist(), f().tolist()])
    assert sequences[0] == sequences[1]


def test_a_captured_module_can_stop_training():
    dropout = nn.Dropout(0.99)
    run = mx.compile(lambda x: dropout(x), inputs=dropout.state)
    assert run(mx.ones(100)).min().item() == 0
    dropout.eval()
    assert run(mx.ones(100)).min().item() == 1


def train(compile_step):
    mx.random.seed(0)
    model = nn.Sequential(nn.Linear(4, 8), nn.Dropout(0.3), nn.Linear(8, 1))
    optimizer = optimizers.Adam(0.01)
    state = [model.state, optimizer.state, mx.random.state]

    def step(x):
        loss, gradients = nn.value_and_grad(model, lambda: model(x).square().mean())()
        optimizer.update(model, gradients)
        return loss

    if compile_step:
        step = mx.compile(step, inputs=state, outputs=state)
    return [step(mx.ones((3, 4)) * i).item() for i in range(1, 6)]


def test_training_step_over_captured_model_and_optimizer():
    assert train(True) == train(False)


def test_closure_over_a_traced_value_is_not_cached():
    scale = []
    scaled = mx.compile(lambda x: x * scale[0])

    def loss(s):
        scale[:] = [s]
        return scaled(mx.array(3.0))

    for s in (2.0, 5.0):
        assert mx.value_and_grad(loss)(mx.array(s)) == (3 * s, 3)


def test_graph_holds_no_large_constants():
    f = mx.compile(lambda x: mx.zeros(1 << 22).at[0].add(x).sum())
    before = mx.get_active_memory()
    assert [f(mx.array(v)).item() for v in (1.0, 2.0)] == [1, 2]
    assert mx.get_active_memory() - before < 1 << 16


def test_only_numbers_that_stay_equal_are_one_constant():
    lent = mx.array(1.0)
    view = np.asarray(lent)
    one_as_bits = mx.array(0x3F800000, mx.int32)

    @mx.compile
    def f(x):
        zero = mx.array(0.0)
        return x * 1.0, x * lent, x * one_as_bits, x / 0.0, x / -0.0, x + zero, zero, mx.array(1.0)

    x = mx.array(2.0)
    assert [y.item() for y in f(x)] == [2, 2, 2.0 * 0x3F800000, np.inf, -np.inf, 2, 0, 1]
    view[...] = 5
    assert [f(x)[i].item() for i in (0, -1)] == [2, 1]


def test_disabling():
    f, runs = counted(lambda x: x.item())
    mx.disable_compile()
    try:
        assert [f(mx.array(1)), f(mx.array(2)), len(runs)] == [1, 2, 2]
    finally:
        mx.enable_compile()


def test_keeps_the_name_and_is_collected():
    class Owner:
        def __init__(self):
            self.step = mx.compile(functools.partial(self.run, 1))

        def run(self, k, x):
            return x + k, self

    assert mx.compile(train).__name__ == "train"
    owner = Owner()
    assert owner.step(mx.array(1))[0].item() == 2
    watcher = weakref.ref(owner)
    del owner
    gc.collect()
    assert watcher() is None
