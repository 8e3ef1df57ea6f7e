"""Adapters that PEFT made, against its own logits, as they are and after each conversion."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from bench import llama_cpp

from brazen.lm import convert_adapter
from brazen.lm.adapters import apply_adapter
from brazen.lm.models import load_model
from cli.commands import call
from lm.measures import FLOAT32_ERROR, logits_of
from lm.reference import relative_error

TORCH = os.environ.get("BRAZEN_TORCH_PYTHON", Path(__file__).parents[2] / "build/torch/bin/python")
TOKENS = list(range(3, 120, 7))


@pytest.mark.slow
@pytest.mark.skipif(not Path(TORCH).exists(), reason="needs PyTorch and PEFT")
def test_peft_agrees_both_ways(tmp_path):
    script = [TORCH, Path(__file__).with_name("peft_models.py"), tmp_path, json.dumps(TOKENS)]
    call(*script, "make", *llama_cpp.SOURCE.glob("convert_lora_to_gguf.py"))
    errors = {}
    for case in tmp_path.iterdir():
        source, expected = case / "adapter", np.load(case / "logits.npy")
        adapters = [source, *case.glob("theirs.gguf")]
        for to in (case / "formats").read_text().split():
            adapters.append(case / f"ours.{to}")
            convert_adapter(source, adapters[-1], to, case / "model")
        assert relative_error(logits_of(load_model(case / "model")[0], TOKENS), expected) > 0.02
        for adapter in adapters:
            model = apply_adapter(load_model(case / "model")[0], adapter)
            errors[case.name, adapter.name] = relative_error(logits_of(model, TOKENS), expected)
    call(*script, "check")
    for file in tmp_path.glob("*/ours.npy"):
        expected = np.load(file.with_name("logits.npy"))
        errors[file.parent.name, "in PEFT"] = relative_error(np.load(file), expected)
    print(f"{len(errors)} comparisons, with errors of up to {max(errors.values()):.1e}")
    assert {name: error for name, error in errors.items() if not error < FLOAT32_ERROR} == {}
