"""mlx-lm's training loop, with Brazen's substitutions and without."""

import math
from unittest import mock

import numpy as np
import pytest

from integrations.tiny_llama import tiny_llama, with_lora  # isort: split

from mlx_lm.tuner import trainer

import brazen.core as mx
from brazen import nn, optimizers
from brazen.optimizers._loss_scaling import LossScaler
from brazen.utils import tree_flatten

# Tokens, and how many of them are the prompt.
GOOD = [([1, 2, 3, 4], 0), ([5, 6, 7, 8, 9, 10], 3)]
TOO_LONG = ([1] * 20, 12)
LIMIT = 12


def train(model, data, folder, loop=trainer.train, optimizer=None, **settings):
    """Gives the loss at each step."""
    curve = []

    class Reporter(trainer.TrainingCallback):
        def on_train_loss_report(self, report):
            curve.append(report["train_loss"])

    defaults = {"batch_size": 1, "iters": 4, "max_seq_length": LIMIT, "steps_per_report": 1}
    args = trainer.TrainingArgs(adapter_file=folder / "adapters.safetensors", **defaults | settings)
    np.random.seed(0)
    loop(model, optimizer or optimizers.Adam(1e-3), data, args=args, training_callback=Reporter())
    return curve


def is_finite(file):
    return all(mx.isfinite(part).all() for part in mx.load(file).values())


@pytest.mark.parametrize("batch_size", [1, 2])
def test_the_loss_is_the_mean_over_target_tokens(batch_size):
    model, losses = tiny_llama(), []
    for tokens, prompt in GOOD:
        logits = np.array(model(mx.array([tokens]))[0], np.float64)
        log_p = logits - np.log(np.exp(logits).sum(-1, keepdims=True))
        losses += [-log_p[at - 1, tokens[at]] for at in range(max(prompt, 1), len(tokens))]
    expected = pytest.approx(np.mean(losses), rel=1e-4)
    assert trainer.evaluate(model, GOOD, batch_size, -1) == expected
    assert trainer.evaluate.__wrapped__(model, GOOD, batch_size, -1) != expected


@pytest.mark.parametrize("empty", [TOO_LONG, ([1, 2], 2), ([1], 0)])
def test_validation_skips_and_counts_empty_batches(empty, capsys):
    model = tiny_llama()
    found = trainer.evaluate(model, [*GOOD, empty], 1, -1, LIMIT)
    assert "Skipped 1 of 3 batches" in capsys.readouterr().out
    assert found == pytest.approx(trainer.evaluate(model, GOOD, 1, -1, LIMIT))
    assert math.isnan(trainer.evaluate.__wrapped__(model, [*GOOD, TOO_LONG], 1, -1, LIMIT))


def test_training_skips_and_counts_empty_batches(tmp_path, capsys):
    data = [GOOD[0], TOO_LONG]
    curve = train(with_lora(tiny_llama()), data, tmp_path)
    assert "batches, which had no target token within the first 12" in capsys.readouterr().out
    assert curve == train(with_lora(tiny_llama()), data[:1], tmp_path)
    assert np.isnan(train(with_lora(tiny_llama()), data, tmp_path, trainer.train.__wrapped__)).any()


def test_batches_keep_their_order_from_pass_to_pass():
    data = [([index] * 3, 0) for index in range(5)]
    orders = [
        [
            batch[0][0, 0].item()
            for _, batch in zip(range(15), each(data, 1, 8, True, 7), strict=False)
        ]
        for each in (trainer.iterate_batches, trainer.iterate_batches.__wrapped__)
    ]
    assert orders[0] == orders[1]


@pytest.mark.parametrize("ranks", [1, 2, 4])
@pytest.mark.parametrize("count", [4, 5, 7, 10])
def test_a_pass_uses_each_example_once(count, ranks):
    data = [([index] * (2 + index * 5 % 7), 0) for index in range(count)]

    def passes(iterate):
        groups = [mock.Mock(rank=lambda at=at: at, size=lambda: ranks) for at in range(ranks)]
        return [[batch for batch, _ in iterate(data, 4, 9, comm_group=group)] for group in groups]

    def used(passes):
        return [row[0] for batches in passes for batch in batches for row in batch.tolist()]

    ours, whole = passes(trainer.iterate_batches), count // 4 * 4
    assert len({len(batches) for batches in ours}) == 1
    assert len(used(ours)) == len(set(used(ours))) == (count if count % 4 >= ranks else whole)
    assert len(used(passes(trainer.iterate_batches.__wrapped__))) == whole


def test_an_empty_batch_keeps_its_rank_in_step_and_counts_for_nothing():
    group = mock.Mock(rank=lambda: 1, size=lambda: 2)
    (batch,) = trainer.iterate_batches([GOOD[0], TOO_LONG], 2, LIMIT, comm_group=group)
    model = tiny_llama()
    (loss, tokens), gradients = nn.value_and_grad(model, trainer.default_loss)(model, *batch)
    assert loss.item() == tokens.item() == 0
    assert not any(part.any() for _, part in tree_flatten(gradients))


def test_data_with_no_target_at_all_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"Every batch .* \(max_seq_length\)"):
        train(with_lora(tiny_llama()), [TOO_LONG], tmp_path)
    with pytest.raises(ValueError, match="Every batch"):
        trainer.evaluate(tiny_llama(), [TOO_LONG], 1, -1, LIMIT)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("dtype", [mx.float32, mx.float16])
@pytest.mark.parametrize("steps_per_save", [1, 2, 100])
def test_nan_is_never_saved(steps_per_save, dtype, tmp_path):
    model = tiny_llama()
    model.set_dtype(dtype)
    optimizer = optimizers.SGD(lambda step: mx.where(step < 2, 1e-3, mx.nan))
    with pytest.raises(FloatingPointError, match=r"lora_. is no longer finite"):
        train(with_lora(model), GOOD, tmp_path, optimizer=optimizer, steps_per_save=steps_per_save)
    files = list(tmp_path.iterdir())
    assert len(files) == {1: 3, 2: 2, 100: 0}[steps_per_save]
    assert all(map(is_finite, files))


def test_a_float16_model_gets_the_float32_gradient(tmp_path):
    data = [(row, 0) for row in np.random.default_rng(0).integers(32, size=(8, 129)).tolist()]

    def first_update(dtype, loop):
        model = tiny_llama()
        # The last norm divides the gradient by the residual's size, which in GPT-2 is thousands.
        model.model.norm.weight /= 2000
        model.set_dtype(mx.float16)
        model.set_dtype(dtype)
        sizes = {"batch_size": 8, "max_seq_length": 129, "iters": 1}
        train(with_lora(model), data, tmp_path, loop, optimizers.SGD(1.0), **sizes)
        parts = tree_flatten(model.trainable_parameters())
        return np.concatenate([part.flatten() for name, part in parts if name.endswith("lora_b")])

    exact = first_update(mx.float32, trainer.train)
    scaled, plain = (
        np.linalg.norm(first_update(mx.float16, loop) - exact) / np.linalg.norm(exact)
        for loop in (trainer.train, trainer.train.__wrapped__)
    )
    assert scaled < 0.02 < 0.2 < plain


def scaled_steps(gradients):
    """Where plain descent takes a float16 weight whose true gradients are these."""
    model, scaler = nn.Module(), LossScaler(optimizers.SGD(1.0))
    model.w = mx.array(0, mx.float16)
    loss = scaler.scaled(lambda slope: ((model.w * slope).astype(mx.float32),))

    def step(slope):
        scaler.update(model, nn.value_and_grad(model, loss)(slope)[1])

    state = [model.state, scaler.state]
    step = mx.compile(step, state, state)
    for slope in gradients:
        step(mx.array(slope, mx.float16))
    return model.w.item(), scaler.overflows.item()


def test_the_scale_gives_way_to_large_gradients_and_comes_back():
    assert scaled_steps([512] * 4) == (-1024, 2)
    assert scaled_steps([512] * 2 + [0] * 256 + [512]) == (0, 3)
    assert scaled_steps([0] * 2000 + [1]) == (-1, 0)


def test_scaling_does_not_hide_a_model_that_has_diverged():
    assert math.isnan(scaled_steps([mx.nan] * 6)[0])
