"""What the sharded layers send, with collectives that pretend a second rank holds twice as much."""

import pytest

from support.mlx_wheel import assert_matches_wheel


def with_pretend_peer(m, scenario):
    from types import SimpleNamespace
    from unittest import mock

    mx, nn = m.mx, m.nn
    group = mock.Mock(rank=lambda: 0, size=lambda: 2)
    collectives = SimpleNamespace(
        all_sum=lambda x, **_: 3 * x,
        all_max=lambda x, **_: x,
        all_gather=lambda x, **_: mx.concatenate([x, 2 * x]),
        sum_scatter=lambda x, **_: 3 * x[: len(x) // 2],
    )

    def gradients(layer, width):
        x = mx.random.normal((3, width))
        loss = lambda parameters, x: mx.sin(layer.update(parameters)(x)).sum()  # noqa: E731
        return mx.value_and_grad(loss, (0, 1))(layer.trainable_parameters(), x)

    mx.random.seed(0)
    with mock.patch.multiple(mx.distributed, **vars(collectives)):
        return eval(scenario, dict(locals()))


@pytest.mark.parametrize(
    "scenario",
    [
        "gradients(nn.AllToShardedLinear(4, 6, group=group), 4)",
        "gradients(nn.ShardedToAllLinear(4, 6, group=group), 2)",
        "gradients(nn.QuantizedAllToShardedLinear(64, 6, group=group), 64)",
        "gradients(nn.fully_shard(nn.Linear(4, 6), group=group), 4)",
        "nn.utils.clip_grad_norm_sharded([mx.arange(4.0)], 1.0, group)",
        *[
            "nn.average_gradients({'a': mx.arange(6.0).reshape(2, 3), "
            f"'b': [mx.array(1.0), mx.ones(2, mx.{dtype}), mx.arange(3.0)]}}, group, {size})"
            for size in (0, 26, 1000)
            for dtype in ("float32", "float16")
        ],
    ],
)
def test_matches_wheel(scenario):
    assert_matches_wheel(with_pretend_peer, scenario, raises=False)
