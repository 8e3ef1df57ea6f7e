"""Quantized weights and caches, adapters, embeddings and tensor parallelism."""

import copy
import json
import queue
import threading

import numpy as np
import pytest
from mlx_lm.tuner.utils import linear_to_lora_layers

import brazen.core as mx
from brazen.lm import Engine, Request
from brazen.lm.engine import worker
from brazen.lm.engine.paged_cache import Pools
from brazen.utils import tree_flatten, tree_map
from cli.commands import environment
from distributed.jobs import launch
from engine.models import (
    TOLERANCE,
    Caller,
    assert_greedy,
    new_model,
    plain_greedy,
    random_prompts,
    tiny_model,
)
from lm.samples import write_model

PROMPTS = random_prompts(40, 7)


def teacher_forced(model, prompt, answer):
    logits = np.array(model(mx.array([prompt + answer]))[0].astype(mx.float32), np.float64)
    logprobs = logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True)
    return logprobs[np.arange(len(answer)) + len(prompt) - 1, answer]


def errors(engine, reference):
    results = engine.generate(PROMPTS, 20, logprobs=0, temperature=1, seed=0)
    return np.abs(
        [
            [score.logprob for score in result.scores]
            - teacher_forced(reference, prompt, result.tokens)
            for prompt, result in zip(PROMPTS, results, strict=True)
        ]
    )


@pytest.mark.parametrize("architecture", ["llama", "qwen3_moe", "qwen3_5", "deepseek_v3", "phi"])
@pytest.mark.parametrize("dtype", [mx.bfloat16, mx.float16], ids=str)
def test_quantized_models_in_half_types(architecture, dtype):
    model = new_model(architecture, quantization=dict(group_size=32, bits=8))
    model.set_dtype(dtype)
    reference = copy.deepcopy(model)
    reference.set_dtype(mx.float32)
    with Engine(model) as engine:
        assert engine.is_paged and np.median(errors(engine, reference)) < 0.06


@pytest.mark.parametrize("architecture", ["llama", "gemma2", "gpt_oss", "deepseek_v3"])
def test_an_8_bit_cache_is_close_and_smaller(architecture):
    model = tiny_model(architecture, head_dim=64, kv_lora_rank=64, qk_rope_head_dim=32)
    options = dict(cache_bytes=1 << 22, context_length=1 << 20)
    with Engine(model, **options) as plain, Engine(model, kv_bits=8, **options) as packed:
        assert packed.context_length > 3 * plain.context_length
        assert 1e-4 < np.median(errors(packed, model)) < 0.03


def write_adapter(folder, model, kind, seed, keys=None):
    """Gives the model with that adapter."""
    settings = {"rank": 4 + seed, "scale": 2.0 - seed / 2, "dropout": 0.1} | (
        {"keys": keys} if keys else {}
    )
    adapted = copy.deepcopy(model).freeze()
    linear_to_lora_layers(adapted, 2, settings, use_dora=kind == "dora")
    mx.random.seed(seed)
    trained = tree_map(
        lambda a: a + 0.2 * mx.random.normal(a.shape), adapted.trainable_parameters()
    )
    folder.mkdir()
    mx.save_safetensors(folder / "adapters.safetensors", dict(tree_flatten(trained)))
    config = {"fine_tune_type": kind, "num_layers": 2, "lora_parameters": settings}
    (folder / "adapter_config.json").write_text(json.dumps(config))
    return adapted.update(trained).eval()


@pytest.mark.parametrize(
    ("architecture", "kinds", "mixed", "drafter"),
    [
        ("llama", "dora lora", 1, "llama"),
        ("llama", "lora lora", 2, None),
        ("qwen3_moe", "lora lora", 1, None),
        ("qwen3_5", "lora lora", 2, None),
        ("llama4", "lora lora", 1, None),
    ],
)
def test_each_request_has_its_own_adapter(tmp_path, architecture, kinds, mixed, drafter):
    models = {None: tiny_model(architecture)}
    keys = [None, ["self_attn.q_proj", "self_attn.o_proj"]]
    for seed, (name, kind) in enumerate(zip("ab", kinds.split(), strict=True)):
        models[name] = write_adapter(tmp_path / name, models[None], kind, seed, keys[seed])
    asked = [(name, prompt) for prompt in (*PROMPTS, PROMPTS[0]) for name in models]
    adapters = {name: tmp_path / name for name in "ab"}
    with Engine(
        models[None], adapters=adapters, draft_model=drafter and tiny_model(drafter)
    ) as engine:
        assert engine._worker._setup._adapted.mixed_count == mixed
        caller = Caller(engine)
        for name, prompt in asked:
            caller.submit(prompt, 12, adapter=name, logprobs=0)
        results = caller.wait()
        with pytest.raises(ValueError, match="no adapter 'c'"):
            engine.generate(PROMPTS, adapter="c")
    assert len({tuple(result.tokens) for result in results[:3]}) == 3
    for (name, prompt), result in zip(asked, results, strict=True):
        assert_greedy(result, plain_greedy(models[name], prompt, 12))


@pytest.mark.parametrize(
    ("architecture", "body"),
    [
        ("llama", lambda model: model.model),
        ("mamba2", lambda model: model.backbone),
        ("qwen3_5", lambda model: model.language_model.model),
    ],
)
@pytest.mark.parametrize("pooling", ["last", "mean"])
def test_embeddings(architecture, body, pooling):
    model = tiny_model(architecture)
    with Engine(model) as engine:
        vectors = engine.embed(PROMPTS, pooling)
    for prompt, vector in zip(PROMPTS, vectors, strict=True):
        hidden = np.array(body(model)(mx.array([prompt]))[0], np.float64)
        pooled = hidden[-1] if pooling == "last" else hidden.mean(0)
        np.testing.assert_allclose(vector, pooled / np.linalg.norm(pooled), atol=1e-5)


@pytest.mark.cpu
def test_tensor_parallelism(pytestconfig, tmp_path):
    root = pytestconfig.rootpath
    variables = environment(f"{root}/tests:{root}")
    result = launch(
        "-n",
        2,
        root / "tests/engine/sharded.py",
        write_model(tmp_path / "model.gguf", kind="f32"),
        env=variables,
    )
    assert result.stdout.count("agrees") == 3


def test_adapters_share_steps(tmp_path):
    for seed, name in enumerate("ab"):
        write_adapter(tmp_path / name, tiny_model(), "lora", seed)
    adapters = {name: tmp_path / name for name in "ab"}
    with Engine(tiny_model(), speculate=False, adapters=adapters) as engine:
        ended = queue.SimpleQueue()
        requests = [Request([1], 50, adapter=name) for name in (None, "a", "b")]
        engine._start(
            (each, lambda part: part.finish_reason and ended.put(part)) for each in requests
        )
        assert [ended.get().finish_reason for _ in requests] == ["length"] * 3
        assert engine.statistics().steps == 50


@pytest.mark.cpu
@pytest.mark.slow
def test_a_trace_leaves_alone_what_the_step_before_is_computing():
    """A model's constants, such as YaRN's periods, may be pending until its first step."""
    model, (prompt,) = new_model(), random_prompts(40)
    expected = None
    for size in range(5000):
        periods = mx.arange(1.0, 9.0) * mx.ones((1 + size % 7 * 300, 1))
        for _ in range(20 + size % 97 * 3):
            periods = mx.sort(periods)
        for layer in model.layers:
            layer.self_attn.rope = lambda x, offset, periods=periods: mx.fast.rope(
                x, 16, traditional=False, base=None, scale=1, offset=offset, freqs=periods[0]
            )
        with Engine(model) as engine:
            tokens = engine.generate([prompt], 2)[0].tokens
        assert tokens == (expected := expected or tokens)


def test_a_cancelled_embedding_is_not_finished(monkeypatch):
    begun, closed = threading.Event(), threading.Event()

    def endless(*_):
        try:
            while True:
                begun.set()
                yield
        finally:
            closed.set()

    monkeypatch.setattr(worker, "embed", endless)
    with Engine(tiny_model()) as engine:
        future = engine.submit_embedding(PROMPTS)
        assert begun.wait(120)
        future.cancel()
        assert closed.wait(120)


@pytest.mark.parametrize("kv_bits", [None, 8])
def test_long_chunks_expand_their_latents(monkeypatch, kv_bits):
    model = new_model("deepseek_v3", kv_lora_rank=64, qk_rope_head_dim=32)
    counts, read = [], Pools.read
    monkeypatch.setattr(Pools, "read", lambda *given: counts.append(given[2]) or read(*given))
    (prompt,) = random_prompts(300)
    with Engine(model, kv_bits=kv_bits, context_length=512) as engine:
        (result,) = engine.generate([prompt], 4, logprobs=0)
    assert_greedy(result, plain_greedy(model, prompt, 4), 0.05 if kv_bits else TOLERANCE)
    assert set(counts) == {1, *range(2, 17, 2)}  # The first is the probe's.
