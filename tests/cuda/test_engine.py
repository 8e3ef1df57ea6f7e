"""The engine gives the CPU's tokens, in few launches."""

import json
from pathlib import Path

import numpy as np
import pytest

import brazen.core as mx
from cli.commands import environment, python
from compat.architectures import read_model
from cuda.test_models import WIDE, Modules, written

FOUR_BITS = {"bits": 4, "group_size": 32}
VIEWS = ("Reshape", "Transpose", "Slice", "Broadcast", "Identity", "StopGradient")


def answers(path, lengths, **options):
    from brazen.lm import Engine

    prompts = [np.random.default_rng(length).integers(0, 90, length).tolist() for length in lengths]
    options |= {"speculate": False, "cache_bytes": 1 << 22, "context_length": 128}
    with Engine(read_model(Modules, path), **options) as engine:
        assert engine.is_paged
        return [result.tokens for result in engine.generate(prompts, 8, temperature=0)]


@pytest.mark.parametrize(
    "architecture", ["llama", "qwen3_moe", "gpt_oss", "deepseek_v3", "qwen3_next"]
)
def test_greedy_tokens(tmp_path, architecture):
    path = written(tmp_path, architecture)
    with mx.stream(mx.cpu):
        expected = answers(path, (70, 5, 20))
    assert answers(path, (70, 5, 20)) == expected


@pytest.mark.parametrize(
    ("architecture", "kv_bits", "steps"), [("llama", 8, 6), ("qwen3_moe", None, 8)]
)
def test_a_decoding_layer_takes_few_steps(tmp_path, architecture, kv_bits, steps):
    path = written(tmp_path, architecture, FOUR_BITS, **WIDE)
    program = f"""
        import sys
        sys.path[:0] = {[str(folder) for folder in Path(__file__).parents[1:3]]!r}
        from cuda.test_engine import answers
        answers({str(path)!r}, [5], kv_bits={kv_bits})
    """
    trace = tmp_path / "trace"
    python(program, env=environment(BRAZEN_TRACE=trace, BRAZEN_CUDA_TRACE="0", BRAZEN_DEVICE="gpu"))
    events = [event for event in json.loads(trace.read_text()) if event["ph"] == "X"]
    names = [event["name"] for event in sorted(events, key=lambda e: (e["ts"], -e["dur"]))]
    assert not {"CPU fallback", "Rope", "WritePages"} & set(names)
    kernels = [name for name in names if name[0].isupper() and name not in VIEWS]
    ends = [index for index, name in enumerate(kernels) if name == "PagedAttention"]
    assert ends[-1] - ends[-2] == steps


def test_a_long_chunk_on_expanded_latents(tmp_path):
    from brazen.lm import Engine

    path = written(tmp_path, "deepseek_v3")
    prompt = np.random.default_rng(0).integers(0, 90, 270).tolist()

    def logprob():
        with Engine(read_model(Modules, path), cache_bytes=1 << 22, context_length=512) as engine:
            return engine.generate([prompt], 1, logprobs=0)[0].scores[0].logprob

    with mx.stream(mx.cpu):
        expected = logprob()
    assert logprob() == pytest.approx(expected, abs=1e-3)
