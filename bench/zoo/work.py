"""What is timed on a model, all through mlx-lm's own loops. Each gives a rate for each round."""

import contextlib
import io
import sys
import tempfile
import time
from typing import Any

import numpy as np
from serving.load import TOKEN_IDS, work_of

import brazen
import brazen.core as mx
from brazen import nn, optimizers
from zoo.published import LORA_RANK

brazen.alias_mlx()

from mlx_lm.generate import BatchGenerator, generate_step  # noqa: E402
from mlx_lm.models.cache import make_prompt_cache  # noqa: E402
from mlx_lm.sample_utils import make_sampler  # noqa: E402

WARMING_TOKENS = 16
rng = np.random.default_rng(0)


def random_tokens(count: int) -> list[int]:
    return rng.integers(0, TOKEN_IDS, count).tolist()


def check(logprobs: mx.array) -> None:
    if not mx.isfinite(logprobs).all().item():
        raise ValueError(f"The model's output is not finite: {logprobs}")


def token_times(model: nn.Module, prompt: int, decoded: int = 0, **options: Any) -> list[float]:
    """The clock at the start, at the first token, and at each of the `decoded` after it."""
    tokens = mx.array(random_tokens(prompt))
    mx.synchronize()
    times = [time.monotonic()]
    for step in generate_step(tokens, model, max_tokens=decoded + 1, **options):
        times.append(time.monotonic())
        _, logprobs = step
    check(logprobs)
    return times


def prefill(model: nn.Module, tokens: int, rounds: int) -> list[float]:
    """The first token belongs to the prompt's time, as in mlx-lm's own report."""
    runs = [token_times(model, tokens) for _ in range(rounds + 1)]
    return [tokens / (end - start) for start, end in runs[1:]]


def decode(model: nn.Module, cached: int, rounds: int, **options: Any) -> list[float]:
    """The rounds follow each other in one answer. One more goes first, to prepare the kernels."""
    steps = 64 if mx.default_device() == mx.gpu else 8
    ends = token_times(model, cached, (rounds + 1) * steps, **options)[1 + steps :: steps]
    return (steps / np.diff(ends)).tolist()


def kv8(model: nn.Module, cached: int, rounds: int) -> list[float]:
    """Decoding with an 8-bit cache."""
    return decode(model, cached, rounds, kv_bits=8, quantized_kv_start=0)


def sampled(model: nn.Module, cached: int, rounds: int) -> list[float]:
    """Decoding with top-k and top-p."""
    return decode(model, cached, rounds, sampler=make_sampler(0.7, top_p=0.9, top_k=40))


def serve(model: nn.Module, clients: int, rounds: int, scale: float = 1) -> list[float]:
    """Output tokens, for the requests of serve.py's clients.

    It takes many seconds, so there is one round, after one whose answers are cut short.
    """

    def rate(seed: int, most_tokens: int) -> float:
        prompts, counts = map(list, zip(*work_of(clients, seed, scale), strict=True))
        counts = [min(count, most_tokens) for count in counts]
        batches = BatchGenerator(
            model, completion_batch_size=clients, prefill_batch_size=min(8, clients)
        )
        start, made = time.monotonic(), 0
        with contextlib.closing(batches):
            batches.insert(prompts, counts)
            while responses := batches.next_generated():
                made += len(responses)
        return made / (time.monotonic() - start)

    if rounds > 1:
        rate(0, WARMING_TOKENS)
    return [rate(1, sys.maxsize)]


def lora(model: nn.Module, batch: int, tokens: int, rounds: int) -> list[float]:
    """Steps of the trainer, with adapters on each block's linear layers. They stay in the model."""
    from mlx_lm.tuner import trainer
    from mlx_lm.tuner.utils import linear_to_lora_layers

    model.freeze()
    settings = {"rank": LORA_RANK, "scale": 2.0, "dropout": 0.0}
    linear_to_lora_layers(model, len(model.layers), settings)
    rates = []

    class Reporter(trainer.TrainingCallback):
        def on_train_loss_report(self, report: dict) -> None:
            rates.append(batch * tokens * report["iterations_per_second"])

    # Each sequence has one more token than the model sees, to be the last target.
    data = [(random_tokens(tokens + 1), 0) for _ in range(batch)]
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        arguments = trainer.TrainingArgs(
            batch_size=batch,
            iters=2 * rounds,  # The first steps are slower.
            steps_per_report=1,
            max_seq_length=tokens + 1,
            adapter_file=f"{folder}/adapters.safetensors",
        )
        trainer.train(
            model, optimizers.Adam(1e-5), data, args=arguments, training_callback=Reporter()
        )
    return rates[rounds:]


def steps(model: nn.Module, cached: int, rounds: int) -> list[float]:
    """Gives no rate, but the clock before and after `rounds` calls of the model on one token."""
    cache, times = make_prompt_cache(model), []
    for length in (cached, *[1] * (5 + rounds)):  # A schedule takes a few runs to settle.
        tokens = mx.array([random_tokens(length)])
        times.append(time.monotonic())
        mx.eval(model(tokens, cache=cache))
    return [times[-rounds], time.monotonic()]
