"""Fusing single layers: what is kept of a change far smaller than the weights' own steps."""

import numpy as np
import pytest

from integrations.tiny_llama import tiny_llama, with_lora  # isort: split

from mlx_lm.models.switch_layers import SwitchLinear
from mlx_lm.tuner import dora, lora
from mlx_lm.utils import dequantize_model, load_model, save

import brazen.core as mx
from brazen import nn
from brazen.utils import tree_unflatten

ROWS, WIDTH = 512, 256
LAYERS = {
    lora.LoRALinear: lambda: nn.Linear(WIDTH, ROWS),
    dora.DoRALinear: lambda: nn.Linear(WIDTH, ROWS),
    lora.LoRAEmbedding: lambda: nn.Embedding(ROWS, WIDTH),
    dora.DoRAEmbedding: lambda: nn.Embedding(ROWS, WIDTH),
    lora.LoRASwitchLinear: lambda: SwitchLinear(WIDTH, ROWS // 2, 2),
}
FORMATS = {
    "dense": None,
    "affine": {"group_size": 64, "bits": 4},
    "affine 8": {"group_size": 32, "bits": 8},
    "mxfp4": {"group_size": 32, "bits": 4, "mode": "mxfp4"},
    "q4_k": {"group_size": 256, "bits": 4, "mode": "q4_k"},
}


def values(layer):
    if "scales" not in layer:
        return np.array(layer.weight.astype(mx.float32), np.float64)
    parts = [
        layer[name].astype(mx.float32) if layer[name].dtype != mx.uint8 else layer[name]
        for name in ("scales", "biases")
        if name in layer
    ]
    form = {"group_size": layer.group_size, "bits": layer.bits, "mode": layer.mode}
    return np.array(mx.dequantize(layer.weight, *parts, dtype=mx.float32, **form), np.float64)


def exact_sum(adapter, weight):
    a, b = np.array(adapter.lora_a, np.float64), np.array(adapter.lora_b, np.float64)
    change = b @ a if weight.ndim == 3 else (a @ b).T if "linear" in adapter else a @ b
    total = weight + adapter.scale * change
    if "m" in adapter:
        total *= (np.array(adapter.m.astype(mx.float32)) / np.linalg.norm(total, axis=1))[:, None]
    return total


@pytest.mark.parametrize("dequantize", [False, True])
@pytest.mark.parametrize("dtype", [mx.bfloat16, mx.float16])
@pytest.mark.parametrize(
    ("kind", "form"),
    [(k, f) for k in LAYERS for f in FORMATS if f == "dense" or k is not dora.DoRAEmbedding],
)
def test_a_small_change_is_kept(kind, form, dtype, dequantize):
    mx.random.seed(0)
    layer = LAYERS[kind]()
    layer.set_dtype(dtype)
    if FORMATS[form]:
        layer = layer.to_quantized(**FORMATS[form])
    before = values(layer)
    adapter = kind.from_base(layer, r=8)
    adapter.lora_b = mx.random.normal(adapter.lora_b.shape)
    # A fifth of bfloat16's step at a typical weight, and a fifteenth of an 8-bit one.
    adapter.scale = 1e-3 * before.std().item() / (adapter.lora_a.std().item() * 8**0.5)
    change = exact_sum(adapter, before) - before

    def kept(fused):
        return np.vdot(values(fused) - before, change) / np.vdot(change, change)

    fused = adapter.fuse(dequantize)
    assert kept(fused) == pytest.approx(1, abs=0.05)
    assert np.std(values(fused) - before - change) < before.std() / 100
    assert ("scales" in fused) == (form != "dense" and not dequantize)
    assert fused.get("scales", fused.weight).dtype == (mx.bfloat16 if form == "mxfp4" else dtype)
    assert fused.get("bias") is layer.get("bias")
    assert np.array_equal(values(adapter.fuse(dequantize)), values(fused))
    if kind is lora.LoRALinear and form in ("dense", "mxfp4") and dtype == mx.bfloat16:
        assert kept(kind.fuse.__wrapped__(adapter, dequantize)) < 0.8


@pytest.mark.parametrize("dtype", [mx.bfloat16, mx.float16, mx.float32])
def test_weights_of_any_size_survive(dtype):
    sizes = mx.array([0, 1e-7, 1e-4, 1, 2e4])[:, None]
    layer = nn.Linear(64, 5, bias=False)
    layer.weight = (sizes * mx.random.uniform(-1, 1, (5, 64), key=mx.random.key(1))).astype(dtype)
    assert mx.array_equal(lora.LoRALinear.from_base(layer).fuse().weight, layer.weight)
    packed = layer.to_quantized()
    error = values(lora.LoRALinear.from_base(packed).fuse()) - values(packed)
    assert (np.abs(error) <= np.array(sizes) / 100 + 2**-24).all()


@pytest.mark.parametrize("bits", [2, 3, 4, 5, 6, 8])
def test_an_untrained_adapter_changes_no_affine_weight(bits):
    mx.random.seed(0)
    layer = nn.Linear(64, 8)
    layer.set_dtype(mx.bfloat16)
    layer = layer.to_quantized(bits=bits)
    np.testing.assert_array_equal(values(lora.LoRALinear.from_base(layer).fuse()), values(layer))


def test_experts_keep_their_global_scales():
    mx.random.seed(0)
    experts = SwitchLinear(64, 8, 3).to_quantized(16, 4, "nvfp4", global_scale=True)
    x, indices = mx.random.normal((3, 1, 64)), mx.arange(3)
    fused = lora.LoRASwitchLinear.from_base(experts).fuse()
    np.testing.assert_allclose(fused(x, indices), experts(x, indices), atol=0.03)
    right, wrong = (
        np.array(each(nn.Sequential(experts)).layers[0](x, indices) - experts(x, indices))
        for each in (dequantize_model, dequantize_model.__wrapped__)
    )
    assert np.abs(right).max() < 0.03 < 1 < np.abs(wrong).max()


@pytest.mark.parametrize("listed", [False, True])
def test_the_saved_configuration_gives_each_layers_format(listed, tmp_path):
    class NoTokenizer:
        def save_pretrained(self, folder):
            pass

    model, form = tiny_llama(), {"group_size": 32, "bits": 4, "mode": "affine"}
    nn.quantize(model, **form)
    paths = [path for path, layer in model.named_modules() if "scales" in layer]
    config = vars(model.args) | {"quantization": form | dict.fromkeys(paths * listed, form)}
    adapters = with_lora(model, keys=["mlp.up_proj"]).named_modules()
    model.update_modules(tree_unflatten([(p, m.fuse()) for p, m in adapters if "lora_a" in m]))

    save(tmp_path / "fused", tmp_path, model, NoTokenizer(), config, donate_model=False)
    loaded, config = load_model(tmp_path / "fused")
    assert config["quantization"]["model.layers.0.mlp.up_proj"] == form | {"bits": 8}
    assert len(config["quantization"]) == len(form) + (len(paths) if listed else 1)
    assert mx.array_equal(loaded(mx.array([[1, 2]])), model(mx.array([[1, 2]])))
