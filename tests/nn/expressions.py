"""Compare one-line programs with the wheel, so that a table row reads like user code."""

from support.mlx_wheel import assert_matches_wheel


def evaluate(m, program):
    """Runs "statement; ...; expression" from a fixed seed, with the helpers below in scope."""
    import importlib

    mx, nn = m.mx, m.nn
    generator = m.np.random.default_rng(0)

    def r(*shape, dtype=mx.float32):
        return mx.array(generator.standard_normal(shape).astype("float32")).astype(dtype)

    def module(**members):
        result = nn.Module()
        for name, value in members.items():
            setattr(result, name, value)
        return result

    def describe(layer):
        return repr(layer), layer.parameters(), layer.trainable_parameters()

    def exercise(layer, *inputs):
        """The layer as made, its output, and its gradients away from constant initial values."""
        made = describe(layer)
        layer.update(m.utils.tree_map(lambda p: p + r(*p.shape) / 8, layer.trainable_parameters()))

        def loss(parameters, x):
            outputs = m.utils.tree_flatten(layer.update(parameters)(x, *inputs[1:]))
            return sum(mx.sin(y).mean() for _, y in outputs)

        output = layer(*inputs)
        argnums = (0, 1) if mx.issubdtype(inputs[0].dtype, mx.floating) else 0
        return made, output, mx.grad(loss, argnums)(layer.trainable_parameters(), inputs[0])

    class Rank:
        """Stands in for a group, where nothing is sent."""

        def __init__(self, rank, size):
            self.rank, self.size = lambda: rank, lambda: size

    distributed = importlib.import_module(f"{m.package}.nn.layers.distributed")
    scope = {"optim": m.optim, "losses": nn.losses, **vars(m.utils), **locals()}
    mx.random.seed(7)
    *statements, expression = program.split("; ")
    exec("\n".join(statements), scope)
    return eval(expression, scope)


def assert_agrees(program, tolerance=None):
    assert_matches_wheel(evaluate, program, raises=False, rtol=tolerance, atol=tolerance)


def assert_both_refuse(program):
    outcome = assert_matches_wheel(evaluate, program, raises=True)
    assert outcome.type_name not in ("AttributeError", "TypeError"), outcome
