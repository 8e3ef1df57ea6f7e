"""What every rank checks. Each can make all ranks' inputs, and so the answers, with NumPy."""

import random
import time

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import brazen.core as mx
from brazen.core import distributed as d

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
DTYPES = ["bool_", *INTEGERS, "float16", "bfloat16", "float32", "float64", "complex64"]


def draw(group, *shape, seed=0):
    return np.random.default_rng(seed).normal(size=(group.size(), *shape)).astype(np.float32)


def references(group):
    return {
        d.all_sum: lambda everyone: everyone.sum(0),
        d.all_max: lambda everyone: everyone.max(0),
        d.all_min: lambda everyone: everyone.min(0),
        d.all_gather: np.concatenate,
        d.sum_scatter: lambda everyone: np.split(everyone.sum(0), group.size())[group.rank()],
    }


def error_of(call):
    try:
        call()
    except (ValueError, RuntimeError) as error:
        return str(error)
    raise AssertionError("no error")


def check_values_in_every_dtype_and_layout(world):
    rng, size = np.random.default_rng(0), world.size()
    layouts = [
        lambda a: a,
        lambda a: a.swapaxes(-1, -2),
        lambda a: a[..., ::-1, 1::2],
        lambda a: a[..., :0],
    ]
    for name in DTYPES:
        dtype = getattr(mx, name)
        everyone = rng.integers(0, 2 if name == "bool_" else 30, (size, 2 * size, 5 * size))
        with mx.stream(mx.cpu if name == "float64" else mx.default_device()):
            for layout in layouts:
                x = layout(mx.array(everyone[world.rank()], dtype))
                for op, reference in references(world).items():
                    result, expected = op(x), reference(layout(everyone))
                    assert (result.dtype, result.shape) == (dtype, expected.shape), (op, name)
                    expected = expected > 0 if name == "bool_" else expected
                    assert result.tolist() == expected.tolist(), (op, name)


def check_scalars_broadcasts_and_large_arrays(world):
    rank, size = world.rank(), world.size()
    assert d.all_gather(rank).tolist() == list(range(size))
    assert d.all_sum(1, stream=mx.cpu).item() == size
    assert d.all_max(mx.full((2, 2), rank), group=world).tolist() == [[size - 1] * 2] * 2
    assert np.isnan(d.all_min(np.nan if rank == 1 else 1.0).item())
    x = mx.arange(3_000_001) * (rank + 1)
    assert_array_equal(d.all_sum(x), np.arange(3_000_001) * sum(range(size + 1)))
    assert_array_equal(x, np.arange(3_000_001) * (rank + 1))


def check_bad_arguments_leave_the_group_usable(world):
    assert "first axis" in error_of(lambda: d.sum_scatter(mx.ones(world.size() + 1)))
    assert "first axis" in error_of(lambda: d.sum_scatter(1))
    for peer in (-1, world.rank(), world.size()):
        assert f"with rank {peer}" in error_of(lambda peer=peer: d.send(1, peer))
        assert f"with rank {peer}" in error_of(lambda peer=peer: d.recv((), mx.int32, peer))
    assert "not for nccl" in error_of(lambda: d.init(backend="nccl"))
    assert d.all_sum(1).item() == world.size()


def pass_on(world, x):
    """Gives the previous rank's x, and what to evaluate so that the next rank gets ours."""
    rank, size = world.rank(), world.size()
    if rank == 0:
        sent = d.send(x, 1)
        return d.recv_like(x, size - 1), sent
    return d.recv_like(x, rank - 1), d.send(x, (rank + 1) % size)


def check_send_and_recv_follow_the_program(world):
    # Too long for a socket's buffer, so in the order of the outputs every rank would wait.
    compiled = mx.compile(lambda x: pass_on(world, x))
    for step, exchange in enumerate([lambda x: pass_on(world, x), compiled, compiled]):
        for length in (0, 2_000_000):
            x = (mx.arange(length) + world.rank() + step)[::-1]
            received, sent = exchange(x)
            mx.eval(received, sent)
            assert_array_equal(sent, x)
            previous = (world.rank() - 1) % world.size()
            assert_array_equal(received, np.arange(length)[::-1] + previous + step)


def check_ranks_with_different_graphs_agree(world):
    size = world.size()
    rng = random.Random(world.rank())

    def tangle(x):
        # Rank 0 has enough memory in play for its planner to move steps.
        big = mx.arange(20_000_000.0 if world.rank() == 0 else 12.0)
        sums = [d.all_sum(x[None] * i if i % 2 else big[i : i + 1]) for i in range(12)]
        sums.append(d.all_sum(sums[3] + sums[0]))
        order = rng.sample(range(13), 13)
        return {str(i): sums[i] + 0 for i in order}

    for function in (tangle, mx.compile(tangle)):
        results = function(mx.array(1.0))
        mx.eval(results)
        found = [results[str(i)].item() for i in range(13)]
        assert found == [i * size for i in range(12)] + [3 * size * size]


def check_eval_does_not_overtake_async_eval(world):
    for _ in range(20):
        early = [d.all_sum(i) for i in range(5)]
        for x in early:
            mx.async_eval(x)
        if world.rank() == 0:
            time.sleep(0.002)
        assert d.all_sum(100).item() == 100 * world.size()
        assert [x.item() for x in early] == [i * world.size() for i in range(5)]


def check_collectives_keep_their_order_across_devices(world):
    devices = [mx.cpu, mx.default_device()]
    for slow in devices:
        # On one rank only, a device's queue is behind the other's.
        if world.rank() == 0:
            mx.async_eval(mx.sort(mx.arange(20_000, stream=slow), stream=slow))
        sums = [d.all_sum(mx.array([i]), stream=devices[i % 2]) for i in range(6)]
        for x in sums[:-1]:
            mx.async_eval(x)
        assert [x.item() for x in reversed(sums)] == [i * world.size() for i in reversed(range(6))]


def check_a_failure_in_the_background_does_not_shift_later_collectives(world):
    with mx.stream(mx.cpu):
        first = d.all_sum(mx.arange(1.0, 2.0**44 if world.rank() == 0 else 2.0)[:1])
        mx.async_eval(first)
        if world.rank() == 0:
            assert "Cannot allocate" in error_of(d.all_sum(mx.array([100.0])).item)
            d.all_sum(mx.array([1.0])).item()
        else:
            assert first.item() == world.size()


def check_compile_repeats_every_collective(world):
    size = world.size()
    # Neither depends on the argument, and they look alike.
    both = mx.compile(lambda x: x + d.all_sum(1) + d.all_sum(1))
    for step in range(3):
        if world.rank() == 0:
            assert both(mx.array(0)).item() == 2 + 2 * step * (size - 1)
        else:
            mx.eval(d.all_sum(step), d.all_sum(step))
    shapeless = mx.compile(lambda x: d.sum_scatter(d.all_gather(x)), shapeless=True)
    for length in (1, 3):
        assert shapeless(mx.ones(length)).tolist() == [size] * length


def check_derivatives_against_finite_differences(world):
    rank, size, step = world.rank(), world.size(), 1e-6
    everyone, tangents = (draw(world, size, 2, seed=seed).astype(float) for seed in (1, 2))
    x, tangent = mx.array(everyone[rank], mx.float32), mx.array(tangents[rank], mx.float32)
    for op, reference in references(world).items():
        slope = (reference(everyone + step * tangents) - reference(everyone)) / step
        assert_allclose(mx.jvp(op, [x], [tangent])[1][0], slope, atol=1e-4)

        # The job's loss counts a shared result once, and each rank's share of a divided one.
        whole = references(world)[d.all_sum if op is d.sum_scatter else op]
        expected = np.zeros(x.shape)
        for index in np.ndindex(x.shape):
            moved = everyone.copy()
            moved[rank][index] += step
            expected[index] = (np.sin(whole(moved)) - np.sin(whole(everyone))).sum() / step
        assert_allclose(mx.grad(lambda x, op=op: mx.sin(op(x)).sum())(x), expected, atol=1e-4)
    assert_allclose(mx.grad(d.all_max)(mx.array(1.0)), 1 / size)
    assert mx.grad(lambda x: d.all_gather(x)[1] * 3)(mx.array(1.0)).item() == 3 * (rank == 1)
    assert "send" in error_of(lambda: mx.grad(lambda x: d.send(x, int(not rank)))(mx.array(1.0)))


def check_vmap_against_a_loop(world):
    x = mx.array(draw(world, 3, 2 * world.size(), 2)[world.rank()])
    for op in references(world):
        assert_allclose(mx.vmap(op)(x), mx.stack([op(entry) for entry in x]), atol=1e-5)
    scalars = x[:, 0, 0]
    assert_array_equal(mx.vmap(d.all_gather)(scalars), mx.stack(list(map(d.all_gather, scalars))))


def check_split(world):
    rank, size = world.rank(), world.size()
    half = world.split(rank % 2, key=size - rank)
    members = list(range(rank % 2, size, 2))[::-1]
    assert (half.rank(), half.size()) == (members.index(rank), len(members))
    gathered, total = d.all_gather(mx.array([rank]), group=half), d.all_sum(1)
    mx.eval(total, gathered)
    assert (gathered.tolist(), total.item()) == (members, size)


def check_checkpoint_receives_a_message_once(world):
    if world.rank() == 0:
        mx.eval([d.send(mx.array(value), 1) for value in (3.0, 5.0)])
    elif world.rank() == 1:
        scaled = mx.checkpoint(lambda x: x * d.recv_like(x, 0))
        value, slope = mx.value_and_grad(scaled)(mx.array(2.0))
        mx.eval(value, slope)
        assert (value.item(), slope.item()) == (6, 3)
        assert d.recv_like(value, 0).item() == 5
