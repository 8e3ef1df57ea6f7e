"""mlx-lm's layers of experts give the same without sorting their tokens."""

import numpy as np
import pytest

import brazen.core as mx
from brazen import nn, utils


@pytest.mark.parametrize("kind", ["SwitchGLU", "SwitchMLP"])
@pytest.mark.parametrize("form", ["dense", "quantized", "adapted"])
@pytest.mark.parametrize("shape", [(2, 20), (40,)])
def test_results_and_gradients_are_the_originals(kind, form, shape):
    from mlx_lm.models import switch_layers
    from mlx_lm.tuner.lora import LoRASwitchLinear

    mx.random.seed(0)
    layer = getattr(switch_layers, kind)(64, 64, 5, bias=True)
    if form != "dense":
        nn.quantize(layer, 64, 4)
    if form == "adapted":
        for name in set(layer) - {"activation"}:
            layer[name] = LoRASwitchLinear.from_base(layer[name], r=2)
            layer[name].lora_b = mx.random.normal(layer[name].lora_b.shape) / 50
    x, indices = mx.random.normal((2, 20, 64)), mx.random.randint(0, 5, (*shape, 2))

    def results(call):
        def loss(parameters, x):
            layer.update(parameters)
            out = call(layer, x, indices)
            return mx.sin(out).sum(), out

        found = mx.value_and_grad(loss, (0, 1))(layer.trainable_parameters(), x)
        return [value for _, value in utils.tree_flatten(found)]

    ours = type(layer).__call__
    for actual, expected in zip(results(ours), results(ours.__wrapped__), strict=True):
        np.testing.assert_allclose(actual, expected, 1e-4, 1e-4, strict=True)
