"""Sharded layers and averaged gradients, against the whole model in one process."""

import copy

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import brazen.core as mx
from brazen import nn, optimizers
from brazen.nn.layers.distributed import shard_inplace, shard_linear, sum_gradients
from brazen.utils import tree_flatten, tree_map
from distributed.checks_of_arrays import error_of


def network(width, hidden):
    mx.random.seed(0)
    return nn.Sequential(nn.Linear(width, hidden), nn.Tanh(), nn.Linear(hidden, width))


def sharded(whole, **settings):
    first, activation, last = whole.layers
    return nn.Sequential(
        shard_linear(first, "all-to-sharded", **settings),
        activation,
        shard_linear(last, "sharded-to-all", **settings),
    )


def loss_and_gradients(model, x):
    def loss(parameters, x):
        return mx.sin(model.update(parameters)(x)).mean()

    return mx.value_and_grad(loss, (0, 1))(model.trainable_parameters(), x)


def assert_trees_close(found, expected):
    pairs = zip(tree_flatten(found), tree_flatten(expected), strict=True)
    for (name, a), (_, b) in pairs:
        assert a.dtype == b.dtype
        assert_allclose(a, b, rtol=1e-4, atol=2e-6, err_msg=name)


def own(world, a, axis=0):
    return mx.split(a, world.size(), axis)[world.rank()]


def check_dense_layers_and_their_gradients(world):
    whole, x = network(5, 4 * world.size()), mx.random.normal((3, 5))
    loss, (parameters, x_gradient) = loss_and_gradients(whole, x)
    first, _, last = parameters["layers"]
    first.update(tree_map(lambda a: own(world, a), first))
    last["weight"] = own(world, last["weight"], 1)
    model = copy.deepcopy(sharded(whole))
    assert_trees_close(loss_and_gradients(model, x), (loss, (parameters, x_gradient)))
    assert_trees_close(
        mx.grad(lambda x: mx.sin(nn.utils.checkpoint(model)(x)).mean())(x), x_gradient
    )
    assert_trees_close(mx.vmap(model)(x), whole(x))
    assert_trees_close(sharded(whole, segments=2)(x), whole(x))


def check_quantized_layers(world):
    formats = [("affine", 3), ("affine", 4), ("affine", 6), ("mxfp4", None), ("nvfp4", None)]
    for mode, bits in [*formats, *((name, None) for name in ("q4_0", "q8_0", "q4_k", "q6_k"))]:
        whole, x = network(256, 256 * world.size()), mx.random.normal((2, 256))
        nn.quantize(whole, bits=bits, mode=mode)
        model = sharded(whole)
        for part, layer in zip(model.layers[::2], whole.layers[::2], strict=True):
            assert part.weight.nbytes * world.size() == layer.weight.nbytes
        assert_trees_close(*(mx.vjp(each, [x], [x]) for each in (model, whole)))
    odd = nn.Linear(256 * (world.size() + 1), 4).to_quantized(mode="q4_k")
    assert "quantization groups of 256" in error_of(lambda: shard_linear(odd, "sharded-to-all"))


def check_shard_inplace(world):
    whole, x = network(5, 4 * world.size()), mx.random.normal((3, 5))
    del whole.layers[2].bias
    model = copy.deepcopy(whole)
    shard_inplace(model.layers[0], "all-to-sharded")
    shard_inplace(model.layers[2], "sharded-to-all")

    def joined(x):
        return mx.distributed.all_sum(model(sum_gradients(world)(x)))

    assert_trees_close(*(mx.vjp(f, [x], [x]) for f in (joined, whole)))


def check_average_gradients(world):
    model, x = network(5, 7), mx.random.normal((2 * world.size(), 5))
    local = loss_and_gradients(model, own(world, x))[1][0]
    for size in (0, 100, 1 << 20):
        mean = nn.average_gradients(local, all_reduce_size=size, communication_stream=mx.cpu)
        assert_trees_close(mean, loss_and_gradients(model, x)[1][0])
    mixed = [mx.array(float(world.rank()), mx.bfloat16), mx.ones((0, 2)), mx.ones(3, mx.float16)]
    means = nn.average_gradients(mixed)
    assert [(a.dtype, a.shape) for a in means] == [(a.dtype, a.shape) for a in mixed]
    assert [a.tolist() for a in means] == [(world.size() - 1) / 2, [], [1, 1, 1]]


def check_gradients_are_matched_by_name(world):
    names = ["a", "b", "c"][:: -1 if world.rank() % 2 else 1]
    local = {name: {key: mx.full(2, ord(name) + ord(key) / 4) for key in names} for name in names}
    for size in (0, 1 << 20):
        assert_trees_close(nn.average_gradients(local, all_reduce_size=size), local)

    class Scale(nn.Module):
        def __call__(self, x):
            return x * self.a + self.b - self.c

    whole = Scale()
    for name in names:
        whole[name] = mx.arange(float(world.size())) + ord(name) ** 2
    x = mx.ones(world.size())
    model = nn.fully_shard(copy.deepcopy(whole))
    assert_trees_close(model(x), whole(x))
    found, expected = (nn.value_and_grad(m, lambda m: m(x).sum())(m)[1] for m in (model, whole))
    mx.eval(found)
    assert_trees_close(found, tree_map(lambda a: own(world, a), expected))


def check_means_do_not_overflow(world):
    for dtype, value in [(mx.float16, 40_000), (mx.float16, 2**-24), (mx.bfloat16, 2.0**127)]:
        x = mx.full(world.size(), value, dtype)
        mean = nn.average_gradients([x])[0]
        assert (mean.dtype, mean.tolist()) == (dtype, x.tolist())
        layer = nn.Linear(1, world.size(), bias=False)
        layer.set_dtype(dtype)
        model = nn.fully_shard(layer)
        gradients = nn.value_and_grad(model, lambda m, x: m(x[:1]).sum())(model, x)[1]
        assert tree_flatten(gradients)[0][1].item() == value
    assert nn.average_gradients([mx.array(100, mx.int8)])[0].item() == 100

    share = mx.array([1e30 if world.rank() == 0 else 1e20])
    clipped, norm = nn.utils.clip_grad_norm_sharded([share], 1)
    assert_allclose([norm.item(), clipped[0].item()], [1e30, share.item() / 1e30], rtol=1e-6)


def check_fully_sharded_training(world):
    whole = network(world.size(), 3 * world.size())
    x = mx.random.normal((2 * world.size(), world.size()))
    model = nn.Sequential(*(nn.fully_shard(layer) for layer in copy.deepcopy(whole).layers))

    def train(model, x, clip):
        optimizer = optimizers.Adam(0.01)
        state = [model.state, optimizer.state]

        def step(x):
            gradients, norm = clip(loss_and_gradients(model, x)[1][0], 0.05)
            optimizer.update(model, gradients)
            return norm

        compiled = mx.compile(step, state, state)
        return [compiled(x) for _ in range(3)]

    norms = train(model, own(world, x), nn.utils.clip_grad_norm_sharded)
    assert_trees_close(norms, train(whole, x, optimizers.clip_grad_norm))
    shares = [own(world, a) for _, a in tree_flatten(whole.parameters())]
    assert_trees_close([a for _, a in tree_flatten(model.parameters())], shares)
    everyone = np.array(mx.distributed.all_gather(model(x)[None]))
    assert_array_equal(everyone, np.broadcast_to(everyone[0], everyone.shape))
