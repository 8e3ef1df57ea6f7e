"""LoRA on a real model, through mlx-lm."""

import json

import mlx_lm
import numpy as np
import pytest

import brazen.core as mx
from brazen.lm import folder_to_gguf, gguf_to_folder
from brazen.nn.losses import cross_entropy
from lm.measures import logits_of, typical_error
from lm.pretrained import GPT2, demo_model, four_bit_flags, real_model
from train.runs import MARKER, adapted, as_command, fused, in_process, train, widened

pytestmark = pytest.mark.model

STEPS = 9
# A step has only some 75 tokens, and rounding moves each one's loss either way. So the curve's
# points are means over a few steps, as mlx-lm's reports are over ten.
STEPS_PER_POINT = 3


def tune(model, data, adapter, launch=in_process):
    layers = 12 if real_model() == GPT2 else 16
    flags = ["--batch-size", 4, "--learning-rate", 1e-4, "--num-layers", layers]
    return train(model, data, adapter, *flags, steps=STEPS, launch=launch)


@pytest.fixture(scope="module")
def four_bit(tmp_path_factory, data):
    folder = tmp_path_factory.mktemp("four_bit")
    in_process("convert", *four_bit_flags(), "--mlx-path", folder / "model")
    return tune(folder / "model", data, folder / "adapter", launch=as_command)


@pytest.fixture(scope="module")
def from_gguf(tmp_path_factory, data):
    folder = tmp_path_factory.mktemp("from_gguf")
    folder_to_gguf(demo_model(), folder / "model.gguf", "q4_k", pure=True)
    gguf_to_folder(folder / "model.gguf", folder / "model")
    return tune(folder / "model", data, folder / "adapter", launch=as_command)


@pytest.fixture(params=["four_bit", "from_gguf"])
def run(request):
    return request.getfixturevalue(request.param)


def test_the_loss_falls(run):
    assert run.after < run.before / 2


def test_the_curve_is_the_exact_paths(run, data, tmp_path):
    model = widened(run.model, tmp_path / "model")
    exact = tune(model, data, tmp_path / "adapter")
    points = [each.curve.reshape(-1, STEPS_PER_POINT).mean(1) for each in (run, exact)]
    print(
        f"Validation loss {run.before} to {run.after}, exactly {exact.before} to {exact.after}. "
        f"Points differ by at most {np.abs(points[0] / points[1] - 1).max():.1%}, "
        f"and single steps by {np.abs(run.curve / exact.curve - 1).max():.1%}."
    )
    np.testing.assert_allclose(*points, rtol=0.02)
    assert run.after == pytest.approx(exact.after, rel=0.02)


def test_generation_uses_the_adapter(run):
    flags = ["--prompt", "Item: pink chalk;", "--ignore-chat-template", "--max-tokens", 6]
    assert MARKER in in_process(
        "generate", "--model", run.model, "--adapter-path", run.adapter, *flags
    )


def test_fusing_keeps_the_adapter(run, data, tmp_path):
    base, tokenizer = mlx_lm.load(run.model)
    lines = (data / "valid.jsonl").read_text().splitlines()
    records = [tokenizer.encode(json.loads(line)["text"]) for line in lines]
    exact = adapted(run)
    exact.set_dtype(mx.float32)
    dequantized = fused(run, tmp_path / "dequantized", "--dequantize")
    in_float32 = mlx_lm.load(tmp_path / "dequantized")[0]
    in_float32.set_dtype(mx.float32)
    models = {
        "exact": exact,
        "base": base,
        "adapter": adapted(run),
        "dequantized": dequantized,
        "dequantized, in float32": in_float32,
        "fused": fused(run, tmp_path / "fused"),
    }
    logits, errors, losses = {}, {}, {}
    targets = mx.array([token for record in records for token in record[1:]])
    for name, model in models.items():
        logits[name] = np.concatenate([logits_of(model, record[:-1]) for record in records])
        errors[name] = typical_error(logits[name], logits["exact"])
        losses[name] = cross_entropy(mx.array(logits[name]), targets, reduction="mean").item()
        print(f"{name}: loss {losses[name]:.3f}, logits {errors[name]:.1%} from the exact ones")
    # In 16 bits the adapted model is off too, and fusing may only round about as much. The tests
    # on tiny models check fusing to float32's precision.
    assert errors["dequantized"] < 2 * errors["adapter"] < errors["base"] / 5
    # Over so few tokens, 16-bit activations alone move the loss by about 1% either way.
    assert losses["dequantized, in float32"] == pytest.approx(losses["exact"], rel=0.02)
    assert losses["base"] - losses["fused"] > 0.95 * (losses["base"] - losses["exact"])
