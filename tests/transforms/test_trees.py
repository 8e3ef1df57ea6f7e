"""Subclasses of the containers, and containers that a function changes."""

import collections
import time

import pytest

import brazen.core as mx
from brazen import nn, optimizers


class Pair(tuple):
    def __new__(cls, first, second):
        self = super().__new__(cls, (first, second))
        self.first, self.label = first, "kept"
        return self


class Stack(list):
    __slots__ = ("label",)

    def __init__(self, first, second):
        super().__init__((first, second))
        self.label = "kept"


class Record(dict):
    def __init__(self, first, second):
        super().__init__(first=first, second=second)
        self.__dict__ = self


class Frozen(dict):
    def __setitem__(self, key, value):
        raise TypeError


def reordered(first, second):
    result = collections.OrderedDict(second=second, first=first)
    result.move_to_end("second")
    return result


CONTAINERS = {
    "tuple": Pair,
    "named": collections.namedtuple("Named", "first second"),
    "struct": lambda first, second: time.struct_time((first, *[second] * 8)),
    "list": Stack,
    "attributes": Record,
    "frozen": lambda first, second: Frozen(first=first, second=second),
    "ordered": reordered,
    "default": lambda first, second: collections.defaultdict(list, first=first, second=second),
}


def first_of(tree):
    if hasattr(tree, "first"):
        return tree.first
    return tree["first"] if isinstance(tree, dict) else tree[0]


def traits(tree):
    keys = list(tree) if isinstance(tree, dict) else len(tree)
    return type(tree), keys, getattr(tree, "label", None), getattr(tree, "default_factory", None)


def with_rule(function):
    custom = mx.custom_function(function)
    custom.vmap(lambda inputs, axes: (function(inputs), 0))
    return custom


@pytest.mark.parametrize("transform", [mx.vmap, mx.compile, mx.checkpoint, with_rule])
@pytest.mark.parametrize("name", CONTAINERS)
def test_arguments_and_results_keep_their_types(name, transform):
    make = CONTAINERS[name]

    @transform
    def doubled(tree):
        assert traits(tree) == traits(make(0, 0))
        return make(2 * first_of(tree), first_of(tree))

    for value in (1.0, 5.0):
        result = doubled(make(mx.full(2, value), mx.zeros(2)))
        assert traits(result) == traits(make(0, 0))
        assert first_of(result).tolist() == [2 * value] * 2


@pytest.mark.parametrize("name", CONTAINERS)
def test_a_gradient_has_the_type_of_its_argument(name):
    tree = CONTAINERS[name](mx.array(3.0), mx.array(1.0))
    gradient = mx.grad(lambda tree: first_of(tree) ** 2)(tree)
    assert traits(gradient) == traits(tree)
    assert (first_of(gradient).item(), first_of(tree).item()) == (6, 3)


def test_a_modules_gradient_updates_it():
    model = nn.Sequential(nn.Linear(2, 1))
    model.layers[0].bias = mx.zeros(1)
    gradient = mx.grad(lambda model: model(mx.ones(2)).sum())(model)
    optimizers.SGD(0.5).update(model, gradient)
    assert model.layers[0].bias.tolist() == [-0.5]


def test_compile_sees_an_arguments_attributes_change():
    dropout = nn.Dropout(0.99)
    run = mx.compile(lambda layer, x: layer(x))
    assert run(dropout, mx.ones(100)).min().item() == 0
    assert run(dropout.eval(), mx.ones(100)).min().item() == 1


def test_changes_that_grads_function_makes_are_kept():
    def loss(tree):
        total = (tree["items"][0] * tree["items"][1]).sum()
        tree["items"][0] *= 10
        tree["items"].append(total + 1)
        tree["items"].reverse()
        tree["moved"] = tree.pop("inner")
        return total

    first, second, inner = mx.array(2.0), mx.array(3.0), [mx.array(0.0)]
    items = [first, second]
    tree = {"items": items, "inner": inner}
    assert mx.grad(loss)(tree) == {"items": [3, 2], "inner": [0]}
    assert tree == {"items": [7, 3, 20], "moved": [0]}
    assert (tree["items"] is items, items[1] is second, tree["moved"] is inner) == (True,) * 3
    assert first.item() == 2


def test_a_module_keeps_what_it_learns_inside_grad():
    class Counting(nn.BatchNorm):
        calls = 0

        def __call__(self, x):
            self.calls += 1
            return super().__call__(x)

    layer = Counting(1, momentum=1.0)
    mx.grad(lambda layer: layer(mx.array([[1.0], [3.0]])).sum())(layer)
    assert (layer.running_mean.tolist(), layer.calls) == ([2], 1)


def test_a_list_that_grows_through_another_name_keeps_its_gradients_shape():
    items = [mx.array(2.0)]

    def loss(given):
        items.append(mx.array(0.0))
        return given[0] ** 2

    assert (mx.grad(loss)(items), len(items)) == ([4], 2)
