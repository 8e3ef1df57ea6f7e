"""Layers in GGUF modes, alone and under mlx-lm's code, which assumes MLX's packing."""

import importlib
import pickle
from pathlib import Path

import gguf
import numpy as np
import pytest

import brazen
import brazen.core as mx
from brazen import nn
from brazen.nn.layers.distributed import shard_linear
from brazen.utils import tree_flatten

MODES = [
    *["q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "iq4_nl"],
    *["q2_k", "q3_k", "q4_k", "q5_k", "q6_k", "iq4_xs"],
]
WIDTH, ROWS = 512, 6


@pytest.fixture(params=MODES)
def mode(request):
    mx.random.seed(0)
    return request.param


def lm(name):
    brazen.alias_mlx()
    pytest.importorskip("mlx_lm")
    return importlib.import_module(f"mlx_lm.{name}")


def decoded(layer):
    kind = gguf.GGMLQuantizationType[layer.mode.upper()]
    return gguf.dequantize(np.array(layer.weight), kind).astype(np.float64)


def assert_close(actual, expected):
    # Float32 sums of WIDTH products of size 1 / sqrt(WIDTH).
    np.testing.assert_allclose(np.array(actual), np.array(expected), rtol=1e-4, atol=1e-4)


def test_linear_and_embedding(mode):
    x = mx.random.normal((2, WIDTH))
    linear = nn.Linear(WIDTH, ROWS).to_quantized(mode=mode)
    assert_close(linear(x), np.array(x) @ decoded(linear).T + np.array(linear.bias))
    assert f"input_dims={WIDTH}," in repr(linear)
    assert linear.scales.shape == (0, WIDTH // linear.group_size)

    table = nn.Embedding(ROWS, WIDTH).to_quantized(mode=mode)
    assert_close(table(mx.array([4, 0])), decoded(table)[[4, 0]])
    assert_close(table.as_linear(x), np.array(x) @ decoded(table).T)
    table.set_dtype(mx.bfloat16)
    assert table(mx.array([0])).dtype == mx.bfloat16


def test_bits_is_the_digit_in_the_name(mode):
    bits = nn.QuantizedLinear(WIDTH, ROWS, mode=mode).bits
    assert (type(bits), bits) == (int, int(next(filter(str.isdigit, mode))))


def test_a_pickle_of_format_1_loads():
    stored = (Path(__file__).parent / "released" / "q4_0_linear.pickle").read_bytes()
    assert b"BlockBits" in stored
    layer = pickle.loads(stored)
    assert (type(layer.bits), layer.bits) == (int, 4)
    assert "input_dims=64, output_dims=2" in repr(layer)
    for twin in (layer, pickle.loads(pickle.dumps(layer))):
        assert_close(twin(mx.eye(64)), decoded(layer).T + np.array(layer.bias))


@pytest.mark.parametrize(
    ("adapter", "base"),
    [
        ("lora.LoRALinear", "Linear"),
        ("dora.DoRALinear", "Linear"),
        ("lora.LoRAEmbedding", "Embedding"),
    ],
)
def test_adapters_fuse(mode, adapter, base):
    module, name = adapter.split(".")
    is_linear = base == "Linear"
    dense = nn.Linear(WIDTH, ROWS) if is_linear else nn.Embedding(ROWS, WIDTH)
    x = mx.random.normal((2, WIDTH)) if is_linear else mx.array([1, 5])
    from_base = getattr(lm(f"tuner.{module}"), name).from_base
    adapted, misjudged = (
        make(dense.to_quantized(mode=mode), scale=1) for make in (from_base, from_base.__wrapped__)
    )
    assert misjudged.lora_a.size + misjudged.lora_b.size > adapted.lora_a.size + adapted.lora_b.size
    adapted.lora_b = mx.random.normal(adapted.lora_b.shape) / 10

    unpacked = adapted.fuse(dequantize=True)
    assert_close(unpacked(x), adapted(x))
    # Rounding to 8 bits moves each weight by less than 1 / 255 of its group's range.
    error = np.array(adapted.fuse()(x) - adapted(x))
    assert np.linalg.norm(error) < 0.02 * np.linalg.norm(adapted(x))


@pytest.mark.parametrize("bits", [3, 5, 6])
def test_dora_fits_codes_that_do_not_divide_a_word(bits):
    layer, x = nn.QuantizedLinear(WIDTH, ROWS, bits=bits), mx.random.normal((2, WIDTH))
    assert_close(lm("tuner.dora").DoRALinear.from_base(linear=layer)(x), layer(x))


def small_model():
    model = nn.Module()
    model.table = nn.Embedding(ROWS, WIDTH)
    model.dense = nn.Linear(WIDTH, ROWS)
    model.experts = lm("models.switch_layers").SwitchLinear(WIDTH, ROWS, 3, bias=False)
    return model


def test_parameter_count_and_experts(mode):
    model = small_model()
    count = lm("utils").get_total_parameters(model)
    nn.quantize(model, mode=mode)
    assert lm("utils").get_total_parameters(model) == count
    assert lm("utils").get_total_parameters.__wrapped__(model) > count
    assert model.experts.input_dims == WIDTH
    x = mx.random.normal((1, 1, WIDTH))
    assert_close(model.experts(x, mx.array([2]))[0], np.array(x[0]) @ decoded(model.experts)[2].T)


def test_loader_may_infer_the_format_from_saved_shapes(mode):
    saved, loaded = small_model(), small_model()
    nn.quantize(saved, mode=mode)
    weights = tree_flatten(saved.parameters(), destination={})
    infer = lm("utils").infer_quant_config
    assert infer.__wrapped__("dense", loaded.dense, weights)["mode"] == "affine"
    nn.quantize(loaded, mode=mode, class_predicate=lambda path, layer: infer(path, layer, weights))
    loaded.load_weights(weights)
    assert {layer.mode for layer in loaded.values()} == {mode}


@pytest.mark.parametrize(("sharding", "axis"), [("all-to-sharded", 0), ("sharded-to-all", 1)])
def test_shards_are_whole_blocks(mode, sharding, axis):
    class SecondOfTwo:
        def rank(self):
            return 1

        def size(self):
            return 2

    whole = nn.QuantizedLinear(WIDTH, ROWS, mode=mode)
    shard = shard_linear(whole, sharding, group=SecondOfTwo())
    np.testing.assert_array_equal(decoded(shard), np.split(decoded(whole), 2, axis)[1])
    assert shard.scales.shape[1] * shard.group_size == decoded(shard).shape[1]
