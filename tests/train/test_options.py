"""mlx-lm's ways of fine-tuning, on tiny random models."""

import dataclasses
import json
import shutil

import mlx_lm
import pytest

import brazen.core as mx
from brazen.lm import folder_to_gguf, gguf_to_folder
from lm.measures import FLOAT32_ERROR, logits_of, typical_error
from lm.samples import NARROW, random_tokens, write_model
from support.mlx_wheel import assert_matches_wheel, on_brazen, on_wheel
from train.runs import adapted, fused, in_process, train, widened

# As narrow as K-quants allow.
TINY = dataclasses.replace(NARROW, layers=2, width=256, hidden=256, heads=4, kv_heads=2)
EXPERTS = dataclasses.replace(TINY, architecture="qwen3moe", experts=4, experts_used=2)
STEPS = 8
FLAGS = ("--num-layers", -1, "--learning-rate", 1e-3)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    files = {"plain": (TINY, "f32"), "gguf": (TINY, None), "experts": (EXPERTS, None)}
    for name, (shape, kind) in files.items():
        gguf_to_folder(write_model(root / f"{name}.gguf", shape, kind), root / name)
    for mode in ("affine", "mxfp4"):
        paths = ["--hf-path", root / "plain", "--mlx-path", root / mode]
        in_process("convert", *paths, "-q", "--q-mode", mode)
    return root


@pytest.fixture
def tune(data, tmp_path):
    def tune(model, *flags, steps=STEPS):
        adapter = tmp_path / f"adapter{len(list(tmp_path.iterdir()))}"
        return train(model, data, adapter, *FLAGS, *flags, steps=steps)

    return tune


def assert_same_weights(first, second):
    assert first.keys() == second.keys()
    for name in first:
        assert mx.array_equal(first[name], second[name]), name


@pytest.mark.parametrize(
    ("model", "kind"),
    [
        *((model, "lora") for model in ("plain", "affine", "mxfp4", "gguf", "experts")),
        ("affine", "dora"),
        ("gguf", "dora"),
    ],
)
def test_adapters_learn_and_fuse(models, tune, tmp_path, model, kind):
    run = tune(models / model, "--fine-tune-type", kind)
    assert run.after < 0.75 * run.before
    # In float32 only the order of the sums tells the fused model from the adapted one.
    run.model = widened(run.model, tmp_path / "wide")
    tokens = random_tokens(16)
    expected = logits_of(adapted(run), tokens)
    actual = logits_of(fused(run, tmp_path / "fused", "--dequantize"), tokens)
    base = logits_of(mlx_lm.load(run.model)[0], tokens)
    # The float modes always decode to bfloat16, whose 8 bits then hold the fused weights.
    tolerance = 2**-6 if model == "mxfp4" else FLOAT32_ERROR
    assert typical_error(actual, expected) < tolerance < 0.1 < typical_error(base, expected)


def validation_loss(m, folder, adapter, data):
    """In float32, so that only the weights count."""
    import json

    import mlx_lm

    model, tokenizer = mlx_lm.load(folder, adapter_path=adapter)
    model.set_dtype(m.mx.float32)
    losses = []
    with open(f"{data}/valid.jsonl") as lines:
        for line in lines:
            tokens = m.mx.array([tokenizer.encode(json.loads(line)["text"])])
            losses.append(m.nn.losses.cross_entropy(model(tokens[:, :-1]), tokens[:, 1:]).mean())
    return (sum(losses) / len(losses)).item()


@pytest.mark.parametrize(
    ("model", "kind"),
    [
        *((model, "lora") for model in ("plain", "affine", "mxfp4", "gguf", "experts")),
        ("affine", "dora"),
        ("plain", "full"),
    ],
)
def test_fusing_keeps_the_gain_of_a_short_run(models, tune, data, tmp_path, model, kind):
    run = tune(models / model, "--fine-tune-type", kind, "--learning-rate", 5e-5, steps=3)
    folder = tmp_path / "fused"
    fused(run, folder)
    cases = [(run.model, None), (run.model, str(run.adapter)), (folder, None)]
    base, tuned, after = (on_brazen(validation_loss, str(a), b, str(data)) for a, b in cases)
    assert base - after > 0.95 * (base - tuned) > 0
    if model in ("affine", "mxfp4"):
        assert on_wheel(validation_loss, str(folder), None, str(data)) == pytest.approx(after, 1e-3)
    if model == "gguf":
        folder_to_gguf(folder, tmp_path / "fused.gguf")
        gguf_to_folder(tmp_path / "fused.gguf", tmp_path / "again")
        again = on_brazen(validation_loss, str(tmp_path / "again"), None, str(data))
        assert base - again > 0.95 * (base - tuned)


def test_fusing_a_folder_whose_name_looks_like_a_pattern(models, tune, tmp_path):
    run = tune(models / "affine", steps=2)
    run.model = shutil.copytree(run.model, tmp_path / "run[1]")
    (run.model / "generation_config.json").write_text('{"top_k": 7}')
    fused(run, tmp_path / "fused")
    assert (tmp_path / "fused" / "generation_config.json").read_text() == '{"top_k": 7}'


def test_a_prompt_that_fills_its_batch_is_skipped(models, tmp_path):
    rows = [{"prompt": prompt, "completion": "the name"} for prompt in ("a", "b " * 99, "c")]
    for name in ("train", "valid"):
        (tmp_path / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    flags = ["--mask-prompt", "--batch-size", 1, "--max-seq-length", 40]
    run = train(models / "affine", tmp_path, tmp_path / "adapter", *FLAGS, *flags, steps=4)
    assert run.after < run.before
    assert all(mx.isfinite(part).all() for part in run.weights().values())


def test_a_run_that_diverges_leaves_the_old_adapter(models, tune):
    first = tune(models / "affine", steps=2)
    before = {file: file.read_bytes() for file in first.adapter.iterdir()}
    flags = ["--adapter-path", first.adapter, "--learning-rate", 1e38, "--num-layers", 1]
    with pytest.raises(FloatingPointError, match="diverged"):
        tune(models / "affine", *flags, steps=3)
    assert {file: file.read_bytes() for file in first.adapter.iterdir()} == before


def test_full_fine_tuning_keeps_half_precision(models, tune):
    run = tune(models / "plain", "--fine-tune-type", "full")
    assert run.after < 0.75 * run.before
    assert {part.dtype for part in run.weights().values()} == {mx.bfloat16}


def test_full_fine_tuning_of_packed_weights_is_refused(models, tune):
    with pytest.raises(RuntimeError, match="A packed weight has no gradient"):
        tune(models / "affine", "--fine-tune-type", "full")


@pytest.mark.parametrize("optimizer", ["adamw", "sgd", "adafactor", "muon"])
def test_other_optimizers(models, tune, optimizer):
    run = tune(models / "affine", "--optimizer", optimizer)
    assert run.after < run.before


def test_gradient_accumulation_updates_every_other_step(models, tune):
    plain = tune(models / "affine", steps=2)
    run = tune(models / "affine", "--grad-accumulation-steps", 2, steps=2)
    assert run.curve[0] == plain.curve[0]
    assert run.after == run.before > plain.after
    assert all(part.any() for part in run.weights().values())


@pytest.mark.parametrize(("model", "dropout"), [("affine", 0), ("affine", 0.25), ("experts", 0)])
def test_checkpointing_changes_no_bit(models, tune, tmp_path, model, dropout):
    config = tmp_path / "config.yaml"
    config.write_text(json.dumps({"lora_parameters": {"rank": 4, "scale": 20, "dropout": dropout}}))
    plain = tune(models / model, "--config", config)
    run = tune(models / model, "--config", config, "--grad-checkpoint")
    assert run.after < 0.9 * run.before
    assert_same_weights(run.weights(), plain.weights())


def test_resuming_starts_from_the_saved_adapter(models, tune):
    first = tune(models / "affine", "--save-every", STEPS - 1)
    # The last validation comes before the last step, so it saw the weights in this file.
    saved = first.adapter / f"{STEPS - 1:07d}_adapters.safetensors"
    # A fresh Adam's first steps are its largest, and at the full rate they can overshoot.
    second = tune(models / "affine", "--resume-adapter-file", saved, "--learning-rate", 5e-5)
    assert second.before == pytest.approx(first.after, abs=1e-3)
    assert second.after < second.before


def test_resuming_may_overwrite_the_file_that_it_read(models, tune):
    first = tune(models / "affine")
    resume = ["--resume-adapter-file", first.adapter / "adapters.safetensors", "--save-every", 1]
    elsewhere = tune(models / "affine", *resume)
    tune(models / "affine", *resume, "--adapter-path", first.adapter)
    assert_same_weights(first.weights(), elsewhere.weights())


def adapter_after_sgd(m, model, data, root, kind):
    import contextlib
    import io
    from types import SimpleNamespace

    from mlx_lm import lora

    adapter = f"{root}/{m.mx.__name__}"
    paths = {"model": model, "data": data, "adapter_path": adapter}
    settings = {"train": True, "fine_tune_type": kind, "optimizer": "sgd", "learning_rate": 0.01}
    sizes = {"iters": 3, "batch_size": 2, "val_batches": 1, "num_layers": -1, "max_seq_length": 16}
    with contextlib.redirect_stdout(io.StringIO()):
        lora.run(SimpleNamespace(**(lora.CONFIG_DEFAULTS | paths | settings | sizes)))
    weights = m.mx.load(f"{adapter}/adapters.safetensors")
    # Each is scaled to a largest value of 1, so that one tolerance suits all.
    return {name: weights[name] / weights[name].abs().max() for name in sorted(weights)}


@pytest.mark.parametrize("kind", ["lora", "dora"])
def test_float32_gives_the_wheels_adapter(models, data, tmp_path, kind):
    paths = (widened(models / "affine", tmp_path / "model"), data, tmp_path)
    arguments = (*map(str, paths), kind)
    assert_matches_wheel(adapter_after_sgd, *arguments, rtol=0, atol=FLOAT32_ERROR, raises=False)
