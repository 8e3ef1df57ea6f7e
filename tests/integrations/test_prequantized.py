"""Folders that other tools have quantized, against the same weights in float32."""

import copy
import json
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
from mlx_lm import convert, utils
from mlx_lm.tuner.utils import linear_to_lora_layers

import brazen.core as mx
from brazen import nn
from brazen.lm import Engine, checks, folder_to_gguf, load
from brazen.lm.prequantized import codes, layers
from brazen.utils import tree_flatten, tree_unflatten
from cli.commands import call
from integrations.prequantized import (
    FORMATS,
    as_bfloat16,
    nf4_state,
    random_model,
    twins,
    words,
    write_folder,
)
from integrations.test_model_settings import TORCH
from integrations.tiny_llama import LORA
from lm.folders import folder_of
from lm.measures import FLOAT32_ERROR, ROUNDED_ERROR, logits_of, typical_error
from lm.reference import relative_error

TOKENS = list(range(3, 43))
# One for each way in which a layer computes.
KINDS = ("gptq symmetric", "gptq ordered", "awq", "fp8 by channel", "fp8 by block", "nvfp4", "nf4")
LAYER = "model.layers.0.mlp.down_proj"
STATE = "weight.quant_state.bitsandbytes__nf4"


def model_of(folder):
    return utils.load_model(folder)[0]


def error_between(model, other):
    return relative_error(logits_of(model, TOKENS), logits_of(other, TOKENS))


def weights_of(model):
    packed = [(path, layer) for path, layer in model.named_modules() if "scales" in layer]
    return {path: np.array(checks.dequantized(layer)) for path, layer in packed}


def assert_same_weights(model, expected):
    actual = weights_of(model)
    assert actual.keys() == expected.keys()
    assert all(np.array_equal(actual[path], expected[path]) for path in actual)


@pytest.mark.parametrize("bits", range(1, 9))
def test_codes_are_a_stream_of_bits(bits):
    values = np.random.default_rng(bits).integers(2**bits, size=(3, 96), dtype=np.uint8)
    packed = codes.pack(mx.array(values), bits)
    assert np.array_equal(np.array(packed).view(np.int32), words(values, bits))
    assert np.array_equal(codes.unpack(packed, bits), values)


@pytest.mark.parametrize("model_type", ["qwen2", "qwen3_moe"])
@pytest.mark.parametrize("form", FORMATS)
def test_a_model_has_its_files_weights_and_stays_packed(tmp_path, form, model_type):
    model, twin = map(model_of, twins(tmp_path, form, model_type))
    dense, weights = dict(twin.named_modules()), weights_of(model)
    assert len(weights) == 7
    for path, weight in weights.items():
        # A global scale divides, and its reciprocal is rounded to float32.
        np.testing.assert_allclose(weight, dense[path].weight, rtol=2**-22 * (form == "nvfp4"))
    packed = [layer for layer in model.modules() if "scales" in layer]
    size = sum(array.nbytes for layer in packed for _, array in tree_flatten(layer.parameters()))
    assert size < 1.25 * sum(weight.size for weight in weights.values())
    assert error_between(model, twin) < FLOAT32_ERROR


@pytest.mark.parametrize("model_type", ["mixtral", "deepseek_v3"])
@pytest.mark.parametrize("form", ["gptq ordered", "fp8 by block", "nf4"])
def test_classes_that_rename_and_rearrange_tensors(tmp_path, form, model_type):
    assert error_between(*map(model_of, twins(tmp_path, form, model_type))) < FLOAT32_ERROR


@pytest.mark.parametrize("form", KINDS)
def test_no_dtype_changes_a_weight_or_widens_the_activations(tmp_path, form):
    model, twin = map(model_of, twins(tmp_path, form, "qwen3_moe", np.float16))
    weights = weights_of(model)
    assert_same_weights(
        model,
        {
            path: dict(twin.named_modules())[path].weight if form != "nvfp4" else weights[path]
            for path in weights
        },
    )
    for dtype in (mx.float16, mx.bfloat16):
        model.set_dtype(dtype)
        assert model(mx.array([TOKENS])).dtype == dtype
        assert typical_error(logits_of(model, TOKENS), logits_of(twin, TOKENS)) < ROUNDED_ERROR
        assert_same_weights(model, weights)


@pytest.mark.parametrize("model_type", ["qwen2", "qwen3_moe"])
def test_zero_points_keep_16_bit_scales_and_lose_nothing(tmp_path, model_type):
    model, twin = map(model_of, twins(tmp_path, "awq", model_type, np.float16))
    assert {layer.scales.dtype for layer in model.modules() if "scales" in layer} == {mx.float16}
    model.set_dtype(mx.float32)
    assert error_between(model, twin) < FLOAT32_ERROR / 10


def test_a_bfloat16_model_takes_the_dtype_of_its_float16_scales(tmp_path):
    (config, tensors), _ = random_model("gptq symmetric")
    tensors |= {name: as_bfloat16(t) for name, t in tensors.items() if t.dtype == np.float32}
    assert model_of(write_folder(tmp_path, config, tensors))(mx.array([TOKENS])).dtype == mx.float16


@pytest.mark.parametrize("model_type", ["qwen2", "qwen3_moe"])
def test_a_long_prompt_goes_through_blocks_in_pieces(tmp_path, monkeypatch, model_type):
    monkeypatch.setattr(layers, "MOST_COPIED", 3000)
    assert (
        error_between(*map(model_of, twins(tmp_path, "fp8 by block", model_type))) < FLOAT32_ERROR
    )


@pytest.fixture(scope="module")
def tokenizer_folder(tmp_path_factory):
    return folder_of(tmp_path_factory.mktemp("tokenizer"))


def with_tokenizer(folder, source):
    for file in source.glob("tokenizer*"):
        shutil.copy(file, folder)
    return folder


@pytest.mark.parametrize("form", KINDS)
def test_converting_keeps_the_weights(tmp_path, tokenizer_folder, form):
    source = with_tokenizer(twins(tmp_path, form, "qwen3_moe", np.float16)[0], tokenizer_folder)
    weights = weights_of(model_of(source))
    convert(str(source), tmp_path / "saved", dtype="bfloat16")
    assert_same_weights(model_of(tmp_path / "saved"), weights)
    assert mx.int16 not in {t.dtype for t in mx.load(tmp_path / "saved/model.safetensors").values()}

    convert(str(source), tmp_path / "rest", quantize=True, q_bits=8)
    more = weights_of(model_of(tmp_path / "rest"))
    assert "lm_head" in more
    assert all(np.array_equal(more[path], weights[path]) for path in weights)

    convert(str(tmp_path / "saved"), tmp_path / "plain", dtype="float32", dequantize=True)
    plain = dict(model_of(tmp_path / "plain").named_modules())
    assert all(np.array_equal(plain[path].weight, weights[path]) for path in weights)


def test_a_model_that_is_saved_can_go_on(tmp_path, tokenizer_folder):
    source = with_tokenizer(twins(tmp_path, "awq", dtype=np.float16)[0], tokenizer_folder)
    model, tokenizer, config = utils.load(str(source), return_config=True)
    weights = weights_of(model)
    utils.save(tmp_path / "saved", source, model, tokenizer, config, donate_model=False)
    model.set_dtype(mx.bfloat16)
    assert_same_weights(model, weights)
    assert_same_weights(model_of(tmp_path / "saved"), weights)


@pytest.mark.parametrize("form", ["gptq ordered", "fp8 by block", "nf4"])
def test_a_gguf_file_gets_the_weights_in_order(tmp_path, tokenizer_folder, form):
    (config, tensors), dense = random_model(form)
    vocabulary = json.loads((tokenizer_folder / "config.json").read_text())["vocab_size"]
    tables = dict.fromkeys(("model.embed_tokens.weight", "lm_head.weight"))
    tables = {name: np.resize(tensors[name], (vocabulary, 128)) for name in tables}
    source = write_folder(
        tmp_path / "packed", config | {"vocab_size": vocabulary}, tensors | tables
    )
    folder_to_gguf(with_tokenizer(source, tokenizer_folder), tmp_path / "model.gguf", "f32")
    written = load(tmp_path / "model.gguf", dtype="float32")[0]
    assert np.array_equal(written.layers[0].mlp.down_proj.weight, dense[1][f"{LAYER}.weight"])
    folder_to_gguf(source, tmp_path / "default.gguf")
    assert load(tmp_path / "default.gguf")[0].layers[0].mlp.down_proj.mode == "q8_0"


@pytest.mark.parametrize("form", KINDS)
def test_the_engine_gives_the_tokens_of_the_dense_model(tmp_path, tokenizer_folder, form):
    answers = []
    for folder in twins(tmp_path, form, "qwen3_moe"):
        with Engine(*load(with_tokenizer(folder, tokenizer_folder))) as engine:
            results = engine.generate([TOKENS, TOKENS[:5], TOKENS[7:9]], max_tokens=6)
            answers.append([result.tokens for result in results])
    assert answers[0] == answers[1]


@pytest.mark.parametrize(("model_type", "use_dora"), [("qwen3_moe", False), ("qwen2", True)])
@pytest.mark.parametrize("form", KINDS)
def test_adapters_train_and_fuse_as_on_the_dense_model(tmp_path, form, model_type, use_dora):
    models, gradients = [*map(model_of, twins(tmp_path, form, model_type))], []
    for model in models:
        linear_to_lora_layers(model.freeze(), 1, LORA, use_dora)
        for path, layer in model.named_modules():
            for key in layer.keys() & {"lora_a", "lora_b"}:
                layer[key] = 0.02 * mx.random.normal(layer[key].shape, key=mx.random.key(len(path)))
        step = nn.value_and_grad(model, lambda model: model(mx.array([TOKENS])).square().mean())
        by_name = sorted(tree_flatten(step(model)[1]))
        gradients.append(np.concatenate([np.array(array).ravel() for _, array in by_name]))
    assert relative_error(*gradients) < FLOAT32_ERROR
    for dequantize, bound in ((True, FLOAT32_ERROR), (False, ROUNDED_ERROR)):
        model = copy.deepcopy(models[0])
        fused = [(p, m.fuse(dequantize)) for p, m in model.named_modules() if hasattr(m, "fuse")]
        model.update_modules(tree_unflatten(fused))
        assert typical_error(logits_of(model, TOKENS), logits_of(models[1], TOKENS)) < bound


class Rank:
    def __init__(self, rank):
        self.rank, self.size = lambda: rank, lambda: 2


def test_ranks_share_a_layer_with_zero_points(tmp_path):
    model, twin = map(model_of, twins(tmp_path, "awq", dtype=np.float16))
    whole, x = model.layers[0].mlp.up_proj, mx.random.normal((3, 128), key=mx.random.key(0))
    shard = nn.layers.distributed.shard_linear
    rows = [shard(whole, "all-to-sharded", group=Rank(n))(x) for n in (0, 1)]
    halves = enumerate(mx.split(x, 2, -1))
    terms = [shard(whole, "sharded-to-all", group=Rank(n))._project(half) for n, half in halves]
    for y in (mx.concatenate(rows, -1), sum(terms)):
        assert relative_error(np.array(y), np.array(twin.layers[0].mlp.up_proj(x))) < 1e-5


@pytest.mark.parametrize(("form", "cause"), [("gptq ordered", "order"), ("fp8 by block", "FP8")])
def test_layers_that_ranks_cannot_share_are_refused(tmp_path, form, cause):
    experts = model_of(twins(tmp_path, form, "qwen3_moe")[0]).layers[0].mlp.switch_mlp
    with pytest.raises(ValueError, match=cause):
        nn.layers.distributed.shard_inplace(experts.down_proj, "sharded-to-all", group=Rank(0))


@pytest.mark.parametrize("value", [0, 0.5])
def test_the_bias_that_autogptq_gives_every_layer(tmp_path, value):
    (config, tensors), _ = random_model("gptq 4")
    tensors[f"{LAYER}.bias"] = np.full(128, value, np.float16)
    layer = model_of(write_folder(tmp_path, config, tensors)).layers[0].mlp.down_proj
    assert ("bias" in layer) == bool(value)
    assert (layer(mx.zeros((1, 192))) == value).all()


def test_a_layer_may_have_its_own_bits_and_the_output_may_be_quantized(tmp_path):
    (config, tensors), (twin_config, dense) = random_model("gptq 4")
    for path in (LAYER, "lm_head"):
        shape = dense[f"{path}.weight"].shape
        own, weight = FORMATS["gptq 8"][1](np.random.default_rng(1), shape)
        tensors.pop(f"{path}.weight", None)
        tensors |= {f"{path}.{key}": tensor for key, tensor in own.items()}
        dense[f"{path}.weight"] = weight.astype(np.float32)
    dynamic = {"dynamic": {r"+:.*(down_proj|lm_head)": {"bits": 8}, "-:.*gate$": {}}}
    config["quantization_config"] = config["quantization_config"] | dynamic
    model = model_of(write_folder(tmp_path / "packed", config, tensors))
    twin = model_of(write_folder(tmp_path / "dense", twin_config, dense))
    assert (model.lm_head.bits, model.layers[0].mlp.up_proj.bits) == (8, 4)
    assert error_between(model, twin) < FLOAT32_ERROR


def test_modules_that_bitsandbytes_skipped_stay_dense(tmp_path):
    (config, tensors), dense = random_model("nf4 in floats", dtype=np.float16)
    tensors = {name: t for name, t in tensors.items() if not name.startswith(LAYER)}
    tensors[f"{LAYER}.weight"] = dense[1][f"{LAYER}.weight"].astype(np.float16)
    skipped = {"llm_int8_skip_modules": ["lm_head", LAYER], "_load_in_4bit": True}
    config["quantization_config"] = config["quantization_config"] | skipped
    model = model_of(write_folder(tmp_path / "packed", config, tensors))
    mlp, twin = model.layers[0].mlp, model_of(write_folder(tmp_path / "dense", *dense))
    assert (type(mlp.down_proj), mlp.up_proj.mode) == (nn.Linear, "nf4")
    assert model(mx.array([TOKENS])).dtype == mlp.up_proj.scales.dtype == mx.float16
    assert typical_error(logits_of(model, TOKENS), logits_of(twin, TOKENS)) < ROUNDED_ERROR


def weight_scheme(**weights):
    return {"config_groups": {"group_0": {"weights": weights}}}


@pytest.mark.parametrize(
    ("form", "settings", "cause"),
    [
        ("gptq 4", {"quant_method": "hqq"}, 'quant_method = "hqq"'),
        ("nf4", {"bnb_4bit_quant_type": "fp4"}, 'bnb_4bit_quant_type = "fp4"'),
        ("nf4", {"load_in_8bit": True}, "load_in_8bit"),
        ("gptq 4", {"checkpoint_format": "marlin"}, 'checkpoint_format = "marlin"'),
        ("gptq 4", {"format": "gptq_v2"}, "disagree"),
        ("gptq 4", {"bits": 8}, r"bits = \[8\]"),
        ("gptq 4", {"pack_dtype": "int16"}, "pack_dtype"),
        ("gptq 4", {"rotation": "hadamard"}, "rotation"),
        ("gptq 4", {"adapter": {"rank": 8}}, "adapter"),
        ("gptq planes 5", {"checkpoint_format": "gptq"}, "bits = 5"),
        ("awq", {"version": "gemv"}, 'version = "gemv"'),
        ("awq", {"backend": "llm-awq"}, "backend"),
        ("awq", {"group_size": 32}, r"length of \[32\]"),
        ("w4a16", {"format": "marlin-24"}, "marlin-24"),
        ("w4a16", {"transform_config": {"config_groups": {}}}, "transform_config"),
        ("w4a16", {"sparsity_config": {"format": "sparse-bitmask"}}, "sparsity_config"),
        ("w4a16", weight_scheme(num_bits=4, group_size=32, symmetric=False), "weight_zero_point"),
        ("w4a16", weight_scheme(num_bits=3, type="codebook"), "codebook"),
        ("fp8 by block", {"fmt": "e5m2"}, "e5m2"),
        ("fp8 by block", {"weight_block_size": [32, 32]}, r"length of \[32\]"),
    ],
)
def test_a_setting_that_cannot_be_followed_is_refused_by_name(tmp_path, form, settings, cause):
    (config, tensors), _ = random_model(form)
    config["quantization_config"] = config["quantization_config"] | settings
    with pytest.raises(ValueError, match=cause):
        model_of(write_folder(tmp_path, config, tensors))


@pytest.mark.parametrize(
    ("form", "key", "value", "cause"),
    [
        ("gptq ordered", "g_idx", None, "needs a g_idx"),
        ("gptq 4", "g_idx", np.full(192, 3, np.int32), "outside the 3"),
        ("gptq 4", "g_idx", np.arange(192, dtype=np.int32) // 80, "divisor of 16"),
        ("gptq 4", "lora_A", np.ones(3, np.float32), "lora_A is not supported"),
        ("awq", "qzeros", None, "'qzeros' is missing"),
        ("fp8 by tensor", "weight_scale", None, "has no weight_scale"),
        ("fp8 by tensor", "weight", ("U8", np.ones((128, 192), np.uint8)), "type U8"),
        ("fp8 by tensor", "weight", ("F8_E4M3", np.ones((96, 192), np.uint8)), "shape"),
        ("fp8 by tensor", "weight", ("F8_E5M2", np.ones((128, 192), np.uint8)), "type F8_E5M2"),
        ("nvfp4", "weight_global_scale", None, "weight_global_scale"),
        ("nf4", STATE, None, "nf4' is missing"),
        ("nf4", STATE.replace("nf4", "fp4"), nf4_state(), "fp4 is not supported"),
        ("nf4", STATE, nf4_state(shape=[128, 192], blocksize=32), "blocksize is 32"),
        ("nf4", STATE, nf4_state(shape=[256, 96], blocksize=64), "width is 96"),
        ("nf4", STATE, nf4_state(shape=[128, 192], blocksize=0), "blocksize = 0"),
        ("nf4", STATE, nf4_state(shape=[2, 64, 192], blocksize=64), "not describe a matrix"),
        ("nf4 in floats", STATE, nf4_state(shape=[192, 128], blocksize=128), "the shape"),
        ("nf4", "weight.nested_absmax", None, "nested_absmax' is missing"),
        ("nf4", "weight.quant_map", np.linspace(-1, 1, 16, dtype=np.float32), "levels of NF4"),
    ],
)
def test_a_damaged_layer_is_refused_by_name(tmp_path, form, key, value, cause):
    (config, tensors), _ = random_model(form)
    tensors = {n: t for n, t in (tensors | {f"{LAYER}.{key}": value}).items() if t is not None}
    # Tensor parallelism loads a whole folder without `strict`.
    for strict in (True, False):
        with pytest.raises(ValueError, match=f"{LAYER}.*{cause}"):
            utils.load_model(write_folder(tmp_path, config, tensors), strict=strict)


@pytest.mark.parametrize(
    ("settings", "cause"), [(None, "small floats"), ({"quant_method": "mxfp8"}, "is F8_E5M2")]
)
def test_small_floats_are_never_taken_for_something_else(tmp_path, settings, cause):
    config, tensors = random_model("fp8 by tensor")[1]
    name = f"{LAYER}.weight"
    stored = {name: ("F8_E5M2", np.ones(tensors[name].shape, np.uint8))}
    folder = write_folder(tmp_path, config | {"quantization_config": settings}, tensors | stored)
    with pytest.raises(ValueError, match=f"{name}.*{cause}"):
        utils.load_model(folder)


def test_a_class_that_computes_with_quantized_weights_is_refused(tmp_path):
    def classes(config):
        model_class, arguments = utils._get_classes(config)

        class Doubling(model_class):
            def sanitize(self, weights):
                return weights | {f"{LAYER}.weight": 2 * weights[f"{LAYER}.weight"]}

        return Doubling, arguments

    with pytest.raises(ValueError, match=f"computes '{LAYER}.weight'"):
        utils.load_model(twins(tmp_path, "awq")[0], get_model_classes=classes)


@pytest.mark.parametrize("form", [*KINDS, "w4a16 ordered", "w8a8"])
def test_random_damage_is_refused_or_changes_nothing(tmp_path, form):
    (config, tensors), dense = random_model(form)
    twin, draw = model_of(write_folder(tmp_path / "dense", *dense)), random.Random(form)
    names = [name for name in tensors if name.startswith(LAYER)]
    for attempt in range(16):
        settings, damaged = dict(config["quantization_config"]), dict(tensors)
        if attempt % 2:
            settings[draw.choice([*settings][1:] or ["fmt"])] = draw.choice(
                [-1, 1e9, "x", [1], {"a": 1}]
            )
        else:
            old = damaged[name := draw.choice(names)]
            kind, array = old if isinstance(old, tuple) else (None, old)
            array = draw.choice([array[1:], array[..., 1:], array[None], array[..., None]])
            damaged[name] = (kind, array) if kind else array
        folder = write_folder(
            tmp_path / "damaged", config | {"quantization_config": settings}, damaged
        )
        try:
            model = model_of(folder)
        except ValueError:
            continue
        assert error_between(model, twin) < FLOAT32_ERROR


@pytest.mark.slow
def test_checkpoints_of_the_formats_own_tools(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")  # bitsandbytes looks for kernels there.
    if not Path(TORCH).exists():
        pytest.skip("PyTorch is not installed. Run: make build/torch/.ready")
    call(
        TORCH, "-I", Path(__file__).with_name("quantized_by_tools.py"), tmp_path, json.dumps(TOKENS)
    )
    errors = {
        folder.name: relative_error(
            logits_of(model_of(folder), TOKENS), np.load(folder / "logits.npy")
        )
        for folder in tmp_path.iterdir()
    }
    assert errors
    assert {name: error for name, error in errors.items() if not error < FLOAT32_ERROR} == {}
