"""Each format of adapter, and the conversions, against float64 NumPy and llama.cpp."""

import dataclasses
import itertools

import gguf
import numpy as np
import pytest

from adapters.samples import (
    ALPHA,
    EMBEDDING,
    HEAD,
    adapted_logits,
    peft_name,
    random_pairs,
    write_gguf_adapter,
    write_peft,
)
from brazen.lm import Engine, convert_adapter, gguf_to_folder, load, load_gguf
from brazen.lm.adapters import apply_adapter
from lm.measures import FLOAT32_ERROR, ROUNDED_ERROR, logits_of
from lm.reference import Reference, relative_error
from lm.samples import NARROW, random_tokens, write_model

TOKENS = random_tokens(12)
UNTIED = dataclasses.replace(NARROW, tied=False)
EXPERTS = dataclasses.replace(UNTIED, architecture="qwen3moe", experts=4, experts_used=2)
QUERY = peft_name("blk.0.attn_q")


def error_of(model, adapter, expected):
    adapted = apply_adapter(load_gguf(model, "float32")[0], adapter)
    return relative_error(logits_of(adapted, TOKENS), expected)


def uneven(name):
    return 2 if name.endswith("attn_k") else 4


@pytest.mark.parametrize("kind", ["f32", "q8_0"])
@pytest.mark.parametrize("is_folder", [False, True])
def test_both_formats_on_both_kinds_of_model(tmp_path, kind, is_folder):
    model = base = write_model(tmp_path / "model.gguf", NARROW, kind)
    if is_folder:
        gguf_to_folder(model, base := tmp_path / "folder", "float32")
    pairs = random_pairs(NARROW, [EMBEDDING])
    expected = adapted_logits(model, pairs, TOKENS)
    assert relative_error(adapted_logits(model, {}, TOKENS), expected) > 0.2
    folder = write_peft(tmp_path / "peft", pairs)
    file = write_gguf_adapter(tmp_path / "lora.gguf", pairs, NARROW)
    for adapter in (folder / "adapter_model.safetensors", file):
        adapted, _ = load(base, dtype="float32", adapter=adapter)
        assert relative_error(logits_of(adapted, TOKENS), expected) < FLOAT32_ERROR


def test_a_quantized_adapter_without_alpha(model_file, tmp_path):
    pairs = random_pairs(NARROW, rank=lambda _: 32)
    file = write_gguf_adapter(
        tmp_path / "a.gguf", pairs, NARROW, {"adapter.lora.alpha": 0.0}, "q8_0"
    )
    q8 = gguf.GGMLQuantizationType.Q8_0
    rounded = {n: [gguf.dequantize(gguf.quantize(x, q8), q8) for x in p] for n, p in pairs.items()}
    expected = adapted_logits(model_file, rounded, TOKENS, lambda name, rank: 1)
    assert error_of(model_file, file, expected) < FLOAT32_ERROR


@pytest.mark.parametrize("kind", ["f32", "q8_0"])
@pytest.mark.parametrize("saved", [[HEAD], [EMBEDDING, HEAD]])
def test_modules_to_save_in_a_tied_model(tmp_path, kind, saved):
    model, pairs = write_model(tmp_path / "model.gguf", NARROW, kind), random_pairs(NARROW)
    rng, size = np.random.default_rng(1), (NARROW.vocabulary, NARROW.width)
    whole = {name: rng.normal(0, 0.1, size).astype("f4") for name in saved}
    tensors = {f"{peft_name(name)}.weight": value for name, value in whole.items()}
    folder = write_peft(tmp_path / "peft", pairs, tensors)
    expected = adapted_logits(model, pairs, TOKENS, whole=whole)
    assert error_of(model, folder, expected) < FLOAT32_ERROR
    rounded = logits_of(load(model, adapter=folder)[0], TOKENS)
    assert relative_error(rounded, expected) < ROUNDED_ERROR


@pytest.mark.parametrize("kind", ["f32", "q8_0"])
def test_dora(tmp_path, kind):
    model, name = write_model(tmp_path / "model.gguf", NARROW, kind), "blk.0.attn_v"
    a, b = random_pairs(NARROW)[name]
    lengths = np.linspace(0.5, 2, len(b), dtype="f4")
    tensors = {f"{peft_name(name)}.lora_magnitude_vector": lengths}
    folder = write_peft(tmp_path / "peft", {name: (a, b)}, tensors, use_dora=True)
    rows = Reference(model).tensors[f"{name}.weight"] + ALPHA / 4 * b @ a
    rows *= (lengths / np.linalg.norm(rows, axis=1))[:, None]
    expected = adapted_logits(model, {}, TOKENS, whole={name: rows})
    convert_adapter(folder, tmp_path / "mlx", model=model)
    for adapter in (folder, tmp_path / "mlx"):
        assert error_of(model, adapter, expected) < FLOAT32_ERROR
    with pytest.raises(ValueError, match="no DoRA"):
        convert_adapter(folder, tmp_path / "lora.gguf", model=model)


@pytest.mark.parametrize("seed", range(3))
def test_every_route_between_formats_keeps_the_logits(tmp_path, seed):
    rng, model = np.random.default_rng(seed), write_model(tmp_path / "model.gguf", UNTIED, "f32")
    ranks = {name: int(rng.integers(1, 6)) for name in random_pairs(UNTIED, [EMBEDDING, HEAD])}
    alphas = {name: int(rng.integers(-2, 8)) for name in ranks}
    pairs = random_pairs(UNTIED, [EMBEDDING, HEAD], ranks.get, seed)
    patterns = {
        key: {peft_name(name).rpartition(".")[2]: value for name, value in values.items()}
        for key, values in {"rank_pattern": ranks, "alpha_pattern": alphas}.items()
    }
    source = write_peft(tmp_path / "source", pairs, use_rslora=True, **patterns)
    expected = adapted_logits(model, pairs, TOKENS, lambda name, rank: alphas[name] / rank**0.5)
    for step, to in enumerate(["gguf", "mlx-lm", "peft", "mlx-lm", "gguf", "peft"]):
        convert_adapter(source, source := tmp_path / f"{step}.{to}", to, model)
        assert error_of(model, source, expected) < FLOAT32_ERROR


def test_the_command_and_mlx_lms_own_loader(model_file, tmp_path, command):
    from mlx_lm.tuner.utils import load_adapters

    pairs = random_pairs(NARROW, rank=uneven)
    file = write_gguf_adapter(tmp_path / "lora.gguf", pairs, NARROW)
    assert "--model" in command("convert", file, tmp_path / "mlx", status=1).err
    assert "mlx-lm" in command("convert", file, tmp_path / "mlx", "--model", model_file).out
    assert "format peft" in command("convert", tmp_path / "mlx", tmp_path / "other").out
    assert "exists already" in command("convert", tmp_path / "mlx", file, status=1).err
    assert "for adapters" in command("convert", model_file, "x", "--to", "peft", status=1).err
    adapted = load_adapters.__wrapped__(load_gguf(model_file, "float32")[0], tmp_path / "mlx")
    expected = adapted_logits(model_file, pairs, TOKENS)
    assert relative_error(logits_of(adapted, TOKENS), expected) < FLOAT32_ERROR


def test_a_tied_embedding_is_converted_only_if_it_means_the_same(model_file, tmp_path):
    pairs = random_pairs(NARROW, [EMBEDDING])
    apart = write_peft(tmp_path / "apart", pairs)
    for name, cause in {"out": "tied to it apart", "out.gguf": "also the output layer"}.items():
        with pytest.raises(ValueError, match=cause):
            convert_adapter(apart, tmp_path / name, model=model_file)
        assert not (tmp_path / name).exists()
    pairs[HEAD] = tuple(half.T.copy() for half in reversed(pairs[EMBEDDING]))
    convert_adapter(write_peft(tmp_path / "alike", pairs), tmp_path / "mlx", model=model_file)
    convert_adapter(tmp_path / "mlx", tmp_path / "back")
    for name in ("mlx", "back"):
        expected = adapted_logits(model_file, pairs, TOKENS)
        assert error_of(model_file, tmp_path / name, expected) < FLOAT32_ERROR


def test_the_engine_mixes_plain_adapters_of_any_format(model_file, tmp_path):
    pairs = {name: random_pairs(NARROW, seed=seed) for seed, name in enumerate(["peft", "gguf"])}
    pairs |= {"head": random_pairs(NARROW, [HEAD]), None: {}}
    sources = {name: write_peft(tmp_path / name, pairs[name]) for name in ("peft", "head")}
    sources["gguf"] = write_gguf_adapter(tmp_path / "lora.gguf", pairs["gguf"], NARROW)
    with Engine(load_gguf(model_file, "float32")[0], adapters=sources) as engine:
        assert engine._worker._setup._adapted.mixed_count == 2
        for name in pairs:
            answer = engine.generate([TOKENS], max_tokens=6, adapter=name)[0].tokens
            logits = adapted_logits(model_file, pairs[name], [*TOKENS, *answer])
            assert logits[len(TOKENS) - 1 : -1].argmax(-1).tolist() == answer


ONES = np.ones(NARROW.width, "f4")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"peft_type": "IA3"}, "only LORA"),
        ({"init_lora_weights": "pissa_niter_4"}, "model's own weights"),
        ({"alora_invocation_tokens": [1]}, "alora_invocation_tokens"),
        ({"use_qalora": True}, "use_qalora"),
        ({"r": 8}, "rank 8"),
        ({"lora_alpha": "16"}, "lora_alpha should be a number"),
        ({"alpha_pattern": {"(": 1}}, "missing"),
        ({"use_dora": True}, "magnitude"),
        ({"tensors": {f"{QUERY}.lora_B.weight": None}}, "q_proj has the parts"),
        ({"tensors": {f"{QUERY}.lora_B.weight": ONES}}, "no LoRA pair"),
        ({"tensors": {f"{QUERY}.lora_B.weight": np.ones((8, 4), "f4")}}, "has shape"),
        ({"tensors": {f"{QUERY}.lora_B.weight": np.full((128, 4), np.nan)}}, "not finite"),
        ({"tensors": {f"{QUERY}.lora_E": ONES}}, "no tensor of LoRA"),
        ({"tensors": {"base_model.model.score.weight": ONES}}, "score has no place"),
        ({"tensors": {"base_model.model.model.norm.weight": ONES}}, "modules_to_save"),
        ({"tensors": {f"{peft_name(HEAD)}.weight": np.ones((600, 128), "f4")}}, "has shape"),
    ],
)
def test_what_peft_adapters_are_refused(model_file, tmp_path, change, cause):
    folder = write_peft(tmp_path / "peft", random_pairs(NARROW), **change)
    with pytest.raises(ValueError, match=f"{folder}.*{cause}"):
        apply_adapter(load_gguf(model_file)[0], folder)


@pytest.mark.parametrize(
    ("keys", "shape", "cause"),
    [
        ({"general.type": "model"}, {}, "not an adapter"),
        ({"general.architecture": "qwen2"}, {}, "for a qwen2 model"),
        ({"adapter.type": "control_vector"}, {}, "only lora"),
        ({"adapter.alora.invocation_tokens": [1]}, {}, "alora"),
        ({}, {"layers": 2}, r"blk\.1\..* has no place"),
        ({}, {"heads": 3}, "192 rows"),
    ],
)
def test_what_gguf_adapters_are_refused(model_file, tmp_path, keys, shape, cause):
    pairs = random_pairs(dataclasses.replace(NARROW, **shape))
    file = write_gguf_adapter(tmp_path / "lora.gguf", pairs, NARROW, keys)
    with pytest.raises(ValueError, match=cause):
        apply_adapter(load_gguf(model_file)[0], file)


def through_mlx_lms_format(tmp_path, shape):
    """A model, its adapter, the same after two conversions, and the logits for both."""
    model = write_model(tmp_path / "model.gguf", shape, "f32")
    pairs = random_pairs(shape, [EMBEDDING, HEAD], uneven)
    paths = [
        write_gguf_adapter(tmp_path / "a.gguf", pairs, shape),
        tmp_path / "b",
        tmp_path / "c.gguf",
    ]
    for source, destination in itertools.pairwise(paths):
        convert_adapter(source, destination, model=model)
    return model, paths[::2], adapted_logits(model, pairs, TOKENS, lambda _, rank: ALPHA / rank)


def test_experts(tmp_path):
    model, files, expected = through_mlx_lms_format(tmp_path, EXPERTS)
    assert max(error_of(model, file, expected) for file in files) < FLOAT32_ERROR


@pytest.mark.llama_cpp
@pytest.mark.parametrize("architecture", ["llama", "qwen2", "qwen3", "qwen3moe"])
def test_llama_cpp_agrees(peer, tmp_path, architecture):
    shape = EXPERTS if architecture == "qwen3moe" else UNTIED
    shape = dataclasses.replace(shape, architecture=architecture)
    model, files, _ = through_mlx_lms_format(tmp_path, shape)
    for file in files:
        assert error_of(model, files[0], peer.logits(model, TOKENS, file)) < FLOAT32_ERROR
