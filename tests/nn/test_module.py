"""Module's bookkeeping, and the public names and signatures, against the wheel."""

import copy
import pickle

import pytest

import brazen.core as mx
from brazen import nn
from nn.expressions import assert_agrees, assert_both_refuse
from support.mlx_wheel import on_brazen, on_wheel

MODEL = (
    "L = lambda: nn.Linear(2, 2); n = module(a=r(1), b=[r(1), 3, L(), [], 's'], t=(r(1), L()), "
    "c={'x': L(), '_y': r(1), 'z': 2}, d=module(e=L(), w=r(1)), f=nn.Sequential(nn.ReLU()), "
    "_p=r(1), _q=L(), count=3); "
)

PROGRAMS = [
    "describe(n), n.state is n",
    "tree_map(repr, [n.children(), n.leaf_modules()], is_leaf=nn.Module.is_module)",
    "[path for path, _ in n.named_modules()], len(n.modules())",
    "n.a = 3; n.count = r(1); n.d = None; del n.c; list(n), n.a, n.count, n.d, hasattr(n, 'c')",
    "describe(n.freeze())",
    "describe(n.freeze(recurse=False))",
    "describe(n.freeze(keys=['bias', 'a'], strict=True))",
    "describe(n.freeze(keys='d'))",
    "describe(n.freeze().unfreeze(keys='bias'))",
    "describe(n.freeze().unfreeze(recurse=False))",
    "n.eval(); n.d.train(); [x.training for x in n.modules()]",
    "describe(n.apply(lambda x: x + 1))",
    "describe(n.apply(lambda x: x + 1, nn.Module.trainable_parameter_filter))",
    "n.i = mx.arange(2); n.set_dtype(mx.float16); describe(n)",
    "n.i = mx.arange(2); n.set_dtype(mx.float16, None); describe(n)",
    "describe(n.update({'a': r(3), 'd': {'e': {'bias': r(2)}}}))",
    "describe(n.update({'zz': r(1), 'd': 4, 'b': [r(2)] * 9}, strict=False))",
    "describe(n.update_modules({'b': [{}, {}, nn.ReLU()], 'd': {'e': nn.Tanh()}}))",
    "describe(n.update_modules({'zz': L()}, strict=False))",
    "describe(n.load_weights([(k, v + 1) for k, v in tree_flatten(n.parameters())]))",
    "describe(n.load_weights([('d.e.bias', r(5)), ('zz', r(1))], strict=False))",
    "n.filter_and_map(lambda _, key, v: key != 'c.x', lambda v: type(v).__name__)",
    "nn.value_and_grad(n.freeze(keys='bias'), lambda x: (n.d.e(x).sum(), x))(r(2))",
    "nn.value_and_grad(n.d, nn.utils.checkpoint(n.d, lambda x: n.d.e(x).sum()))(r(2))",
    "nn.average_gradients(n.parameters())",
]

MISTAKES = [
    "n.update({'zz': r(1)})",
    "n.update({'a': 3})",
    "n.update({'a': []})",
    "n.update({'d': r(1)})",
    "n.update({'b': [r(1), {}, {}, [], {}, r(1)]})",
    "n.update(3)",
    "n.update_modules({'zz': L()})",
    "n.update_modules({'a': L()})",
    "n.update_modules({'d': r(1)})",
    "n.freeze(keys='zz', strict=True)",
    "n.unfreeze(keys='bias', recurse=False, strict=True)",
    "L().load_weights([('weight', r(2, 2))])",
    "L().load_weights([('weight', r(2, 2)), ('bias', r(3))])",
    "L().load_weights([('weight', r(2, 2)), ('bias', 3)])",
    "L().load_weights([('weight', r(2, 2)), ('bias', r(2)), ('zz', r(2))])",
    "L().save_weights('weights.txt')",
]


@pytest.mark.parametrize("program", PROGRAMS)
def test_program(program):
    assert_agrees(MODEL + program)


@pytest.mark.parametrize("program", MISTAKES)
def test_mistake(program):
    assert_both_refuse(MODEL + program)


@pytest.mark.parametrize("suffix", ["safetensors", "npz"])
@pytest.mark.parametrize(("writer", "reader"), [(on_brazen, on_wheel), (on_wheel, on_brazen)])
def test_weights_cross_over(writer, reader, suffix, tmp_path):
    def run(m, file, saving):
        m.mx.random.seed(int(saving))
        model = m.nn.Sequential(m.nn.Linear(2, 3), m.nn.ReLU(), m.nn.Linear(3, 1))
        (model.save_weights if saving else model.load_weights)(file)
        return model.layers[2].weight.tolist()

    file = str(tmp_path / f"weights.{suffix}")
    written = writer(run, file, True)
    assert isinstance(written, list)
    assert reader(run, file, False) == written


def test_attributes_are_found_in_pythons_own_order():
    class Layer(nn.Module):
        kind = "of the class"

        @property
        def broken(self):
            return self.absent

    class Watched(Layer):
        def __getattr__(self, key):
            return ("seen", super().__getattr__(key))

    class Defaulted(Layer):
        def __missing__(self, key):
            return key

    layer = Layer()
    layer.size = 1
    dict.update(layer, kind="item", size="item", weight="item")
    assert (layer.kind, layer.size, layer.weight) == ("of the class", 1, "item")
    with pytest.raises(AttributeError, match="absent"):
        _ = layer.broken
    watched = Watched()
    watched.parts = []
    assert (watched.parts, watched.kind) == (("seen", []), "of the class")
    assert Defaulted().anything == "anything"
    Layer.__getattr__ = lambda self, key: "patched"
    assert layer.weight == "patched"


def test_arrays_in_a_list_survive_partial_updates():
    model = nn.Module()
    model.terms = [mx.array(2.0), mx.array(3.0)]
    model.load_weights([("terms.1", mx.array(5.0))], strict=False).freeze(keys="terms.0")
    value, gradients = nn.value_and_grad(model, lambda: model.terms[0] * model.terms[1])()
    assert (value.item(), gradients["terms"][0], gradients["terms"][1].item()) == (10, {}, 2)


def test_loading_follows_the_model_rather_than_the_paths():
    model = nn.Module()
    model.table = {"0": mx.zeros(1), "a.b": mx.zeros(1)}
    model.load_weights([("table.0", mx.ones(1)), ("table.a.b", mx.ones(1))])
    assert [value.item() for value in model.table.values()] == [1, 1]


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_are_independent(clone):
    model = nn.Sequential(nn.Linear(2, 2), nn.Dropout()).eval()
    twin = clone(model).freeze()
    assert repr(twin) == repr(model)
    assert mx.array_equal(twin(mx.ones(2)), model(mx.ones(2)))
    assert "weight" in model.layers[0].trainable_parameters()


def public_api(m, names):
    """{dotted name: parameters} for what each module defines or takes from its own package."""
    import importlib
    import inspect
    import pkgutil

    def parameters(fn):
        return [
            (p.name, p.kind.name, "function" if callable(p.default) else repr(p.default))
            for p in inspect.signature(fn).parameters.values()
            if p.name not in ("self", "_")
        ]

    if names is None:
        names = ["utils", "nn", "optimizers"]
        for package in (m.nn, m.optim):
            walk = pkgutil.walk_packages(package.__path__, f"{package.__name__}.")
            names += [found.name.partition(".")[2] for found in walk]
    api = {}
    for name in names:
        module = importlib.import_module(f"{m.package}.{name}")
        api[name] = None
        for key, value in vars(module).items():
            home = getattr(value, "__module__", None) or ""
            is_compiled = type(value).__name__ == "_gc_func"
            is_exported = home.startswith(module.__name__) or (is_compiled and "transf" not in name)
            if key.startswith("_") or not callable(value):
                continue
            if not is_exported and not home.startswith(f"{m.package}."):
                continue
            if is_exported or m.package == "brazen":
                api[f"{name}:{key}"] = parameters(value)
            if inspect.isclass(value) and (is_exported or m.package == "brazen"):
                for member in dir(value):
                    if member == "__call__" or not member.startswith("_"):
                        method = getattr(value, member)
                        is_python = inspect.isfunction(method) or inspect.ismethod(method)
                        api[f"{name}:{key}.{member}"] = parameters(method) if is_python else None
    return api


def test_names_and_signatures():
    expected = on_wheel(public_api, None)
    actual = on_brazen(public_api, [name for name in expected if ":" not in name])
    assert len(expected) > 1000
    assert [name for name in expected if actual.get(name, "missing") != expected[name]] == []
