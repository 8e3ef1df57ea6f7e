"""ERNIE 4.5's router bias is loaded, used and saved."""

import json

import numpy as np
import pytest
from bench.zoo.architectures import configuration
from mlx_lm import utils as mlx_lm_utils
from mlx_lm.models import ernie4_5_moe

import brazen.core as mx
from brazen.utils import tree_flatten

BLOCK, BIAS = "model.layers.1.mlp", "moe_statics.e_score_correction_bias"
CONFIG = configuration("ernie4_5_moe") | {
    **{"moe_num_experts": 8, "moe_k": 2, "moe_num_shared_experts": 1},
    **{"num_hidden_layers": 2, "moe_layer_start_index": 1, "moe_layer_interval": 1},
}
VALUES = np.random.default_rng(0).normal(0, 0.1, (1, 8)).astype(np.float32)


def load(folder, biases):
    mx.random.seed(0)
    model = ernie4_5_moe.Model(ernie4_5_moe.ModelArgs.from_dict(CONFIG))
    weights = {name: w for name, w in tree_flatten(model.parameters()) if BIAS not in name}
    mx.save_safetensors(str(folder / "model.safetensors"), weights | biases)
    (folder / "config.json").write_text(json.dumps(CONFIG))
    return mlx_lm_utils.load_model(folder)[0]


def in_float64(block, x, bias):
    def matrix(layer):
        return np.array(layer.weight, np.float64)

    def feed_forward(layers):
        gate, up = (
            x @ matrix(each).swapaxes(-1, -2) for each in (layers.gate_proj, layers.up_proj)
        )
        return (gate / (1 + np.exp(-gate)) * up) @ matrix(layers.down_proj).swapaxes(-1, -2)

    shares = np.exp(x @ matrix(block.gate).T)
    merits = shares / shares.sum(-1, keepdims=True) + bias
    shares *= merits >= np.sort(merits)[:, -2:-1]
    shares /= shares.sum(-1, keepdims=True)
    routed = np.einsum("te,etd->td", shares, feed_forward(block.switch_mlp))
    return routed + feed_forward(block.shared_experts)


@pytest.mark.parametrize("name", [f"{BLOCK}.{BIAS}", f"{BLOCK}.gate.{BIAS}", None])
def test_the_bias_chooses_the_experts(tmp_path, caplog, name):
    block = load(tmp_path, {name: mx.array(VALUES)} if name else {}).layers[1].mlp
    x = np.random.default_rng(1).normal(size=(30, CONFIG["hidden_size"])).astype(np.float32)
    biased, plain = in_float64(block, x, VALUES), in_float64(block, x, 0)
    assert np.abs(biased - plain).max() > 0.01
    np.testing.assert_allclose(block(mx.array(x[None]))[0], biased if name else plain, atol=1e-5)
    assert ("Convert the original again" in caplog.text) == (name is None)


def test_the_bias_is_saved_and_is_not_rounded(tmp_path):
    model = load(tmp_path, {f"{BLOCK}.{BIAS}": mx.array(VALUES)})
    uncast = [
        name for name, _ in tree_flatten(model.parameters()) if not model.cast_predicate(name)
    ]
    assert uncast == [f"{BLOCK}.{BIAS}"]
    model, config = mlx_lm_utils.quantize_model(model, CONFIG, 32, 8)
    mlx_lm_utils.save_model(saved := tmp_path / "saved", model)
    mlx_lm_utils.save_config(config, saved / "config.json")
    again = dict(tree_flatten(mlx_lm_utils.load_model(saved)[0].parameters()))
    np.testing.assert_array_equal(again[f"{BLOCK}.{BIAS}"], VALUES)
