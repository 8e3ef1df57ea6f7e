"""Experts that the GPU has no room for run on the CPU."""

import dataclasses
import logging
import os
import re

import numpy as np
import pytest

import brazen.core as mx
from brazen import lm
from brazen.cli import main
from brazen.lm.models import widen
from brazen.lm.offloading import OnCPU
from brazen.utils import tree_flatten
from lm.samples import NARROW, random_tokens, write_model

pytestmark = pytest.mark.usefixtures("steady_memory")

SHAPE = dataclasses.replace(NARROW, architecture="qwen3moe", layers=3, experts=32, experts_used=2)
PROMPT = random_tokens(9)


def size_of(module):
    return sum(array.nbytes for _, array in tree_flatten(module.parameters()))


def logits_of(model):
    return np.array(model(mx.array([PROMPT])).astype(mx.float32))


def tokens_of(model):
    with lm.Engine(model, speculate=False, cache_bytes=1 << 21, context_length=128) as engine:
        assert engine.is_paged
        return [each.tokens for each in engine.generate([PROMPT, PROMPT[3:]], 5, temperature=0)]


@pytest.fixture
def file(tmp_path):
    return write_model(tmp_path / "model.gguf", SHAPE, "f32")


@pytest.mark.parametrize(
    ("kind", "bits", "share", "moved"),
    [("f32", None, 1.2, 0), ("f32", None, 0.8, 2), ("f32", 8, 0.4, 3), ("q8_0", None, 1.05, 1)],
)
def test_the_room_decides_and_the_results_stay(tmp_path, caplog, kind, bits, share, moved):
    source = write_model(tmp_path / "model.gguf", SHAPE, kind)
    with mx.stream(mx.cpu):
        if bits:
            lm.gguf_to_folder(source, source := tmp_path / "folder", "float32")
        reference = lm.load(source, bits, "float32")[0]
        expected = logits_of(reference)
    room, before = int(share * size_of(reference)), mx.get_active_memory()
    with caplog.at_level(logging.WARNING, "brazen"):
        model = lm.load(source, bits, "float32", gpu_memory=before + room)[0]
    experts = [layer.mlp.switch_mlp for layer in model.layers]
    assert [isinstance(each, OnCPU) for each in experts] == [False] * (3 - moved) + [True] * moved
    assert (f"experts of {moved} of its 3 layers" in caplog.text) == (moved > 0)
    # The CPU's quantized products round their inputs to 8 bits.
    tolerance = 0.05 if bits or kind != "f32" else 1e-3
    np.testing.assert_allclose(logits_of(model), expected, atol=tolerance * expected.std())
    on_gpu = size_of(model) - moved * size_of(experts[0])
    assert on_gpu <= mx.get_active_memory() - before < min(room, on_gpu + size_of(experts[0]) / 4)


def test_the_engine_gives_the_same_tokens(file):
    with mx.stream(mx.cpu):
        reference = lm.load(file, dtype="float32")[0]
        expected = tokens_of(reference)
    bound = mx.get_active_memory() + size_of(reference) * 8 // 10
    assert tokens_of(lm.load(file, dtype="float32", gpu_memory=bound)[0]) == expected


def test_a_small_gpu_needs_no_option(file, monkeypatch):
    facts = mx.device_info() | {"free_memory": file.stat().st_size // 5}
    monkeypatch.setattr(mx, "device_info", lambda: facts)
    monkeypatch.setattr(mx, "get_cache_memory", lambda: 0)
    model = lm.load(file, dtype="float16")[0]
    assert isinstance(model.layers[-1].mlp.switch_mlp, OnCPU)
    before = mx.get_active_memory()
    assert widen(model)
    mx.eval(model.parameters())
    assert mx.get_active_memory() - before < size_of(model.layers[-1].mlp) / 4


def test_the_command_stays_within_the_bound(file, capsys):
    before, limit = mx.get_active_memory(), mx.get_memory_limit()
    bound = before + file.stat().st_size * 4 // 10
    words = ["generate", "--model", str(file), "--max-tokens", "3", "Hello", "--gpu-memory"]
    mx.reset_peak_memory()
    try:
        assert main([*words, f"{bound / 1e9}G"]) == 0
        # A real cuBLASLt may take a workspace that is larger than this whole model.
        workspace = 0 if "simulator" in os.environ.get("BRAZEN_CUDA_LIBRARIES", "") else 32 << 20
        assert mx.get_peak_memory() <= bound + workspace
        assert main([*words, "0.0001"]) == 1
    finally:
        mx.set_memory_limit(limit)
    assert re.search("apart from its experts, take .* under --gpu-memory", capsys.readouterr().err)
