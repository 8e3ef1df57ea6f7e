"""Brazen's side of lm.py: Llama-3.1-8B's shapes through mlx-lm, in a process of its own.

It prints its figures as JSON. With `--first-token` it stops after the start-up figures. With
`--warm-up` the model has two layers, which need the same kernels.
"""

import itertools
import json
import statistics
import sys
import tempfile
import time

import brazen
import brazen.core as mx

brazen.alias_mlx()

# Importing mlx-lm would start the driver unseen.
started = time.perf_counter()
mx.default_device()
DRIVER_SECONDS = time.perf_counter() - started

import lm_host  # noqa: E402
from mlx_lm.generate import generate_step  # noqa: E402
from mlx_lm.models import cache, llama  # noqa: E402
from mlx_lm.tuner import trainer  # noqa: E402
from mlx_lm.tuner.utils import linear_to_lora_layers  # noqa: E402

from brazen import nn, optimizers  # noqa: E402
from lm import CONFIG, CONTEXT, LORA_BATCH, LORA_RANK, LORA_TOKENS, PROMPT  # noqa: E402

DECODED = 128


def random_model() -> nn.Module:
    """Random 4-bit codes, scaled so that activations keep their size."""
    model = llama.Model(llama.ModelArgs(model_type="llama", tie_word_embeddings=False, **CONFIG))
    model.set_dtype(mx.bfloat16)
    nn.quantize(model)
    for layer in model.modules():
        if "scales" in layer:
            halves = mx.random.randint(0, 1 << 16, (2, *layer.weight.shape), mx.uint32)
            layer.weight = halves[0] << 16 | halves[1]
            # Codes 0..15 have mean 7.5 and spread 4.6.
            scale = (layer.weight.shape[-1] * 8) ** -0.5 / 4.6
            layer.scales = mx.contiguous(mx.full(layer.scales.shape, scale, mx.bfloat16))
            layer.biases = -7.5 * layer.scales
    mx.eval(model.parameters())
    if (dtype := model(mx.array([[0]])).dtype) != mx.bfloat16:
        raise SystemExit(f"The model's activations are {dtype}, and not bfloat16.")
    return model


def generate(model: nn.Module, prompt_tokens: int, decoded: int = 0) -> tuple[float, float]:
    """The seconds until the first token, and from then to the last."""
    prompt = mx.array(list(range(prompt_tokens)))
    mx.synchronize()
    times = [time.perf_counter()]
    for step in generate_step(prompt, model, max_tokens=decoded + 1):
        times.append(time.perf_counter())
        _, logprobs = step
    if not mx.isfinite(logprobs).all().item():
        raise SystemExit(f"The model's output is not finite: {logprobs}")
    return times[1] - times[0], times[-1] - times[1]


def executor_seconds(model: nn.Module) -> float:
    """For the median step of decoding."""
    steps = generate_step(mx.arange(CONTEXT - DECODED // 2), model, max_tokens=DECODED)
    clocks = [lm_host.executor_seconds() for _ in steps]
    return statistics.median(after - before for before, after in itertools.pairwise(clocks))


def building_seconds(model: nn.Module) -> float:
    """To describe one decoding step, with nothing evaluated."""
    caches = cache.make_prompt_cache(model)
    mx.eval(model(mx.arange(CONTEXT - 1)[None], caches), [each.state for each in caches])
    filled = [(each.keys, each.values, each.offset) for each in caches]

    def step(token: mx.array) -> mx.array:
        for each, (keys, values, offset) in zip(caches, filled, strict=True):
            each.keys, each.values, each.offset = mx.array(keys), mx.array(values), offset
        return model(token, caches)

    token, times = mx.array([[1]]), []
    for _ in range(DECODED):
        start = time.perf_counter()
        graph = step(token)
        times.append(time.perf_counter() - start)
        del graph
    return statistics.median(times)


def fine_tune(model: nn.Module, steps: int = 9) -> dict[str, object]:
    """Adapters on every linear layer of every block, trained by mlx-lm's own loop."""
    model.freeze()
    lora = {"rank": LORA_RANK, "scale": 2.0, "dropout": 0.0}
    linear_to_lora_layers(model, len(model.layers), lora)
    rates = []

    class Reporter(trainer.TrainingCallback):
        def on_train_loss_report(self, report: dict) -> None:
            rates.append(report["iterations_per_second"])

    # Each sequence has one more token than the model sees, to be the last target.
    data = [(list(range(row, row + LORA_TOKENS + 1)), 0) for row in range(LORA_BATCH)]
    mx.reset_peak_memory()
    with tempfile.TemporaryDirectory() as folder:
        arguments = trainer.TrainingArgs(
            batch_size=LORA_BATCH,
            iters=steps,
            steps_per_report=1,
            max_seq_length=LORA_TOKENS + 1,
            adapter_file=f"{folder}/adapters.safetensors",
        )
        trainer.train(
            model, optimizers.Adam(1e-5), data, args=arguments, training_callback=Reporter()
        )
    speeds = [LORA_BATCH * LORA_TOKENS * rate for rate in rates[steps // 2 :]]
    return {"lora": speeds, "lora bytes": mx.get_peak_memory()}


def main() -> None:
    figures: dict[str, object] = {"driver start": DRIVER_SECONDS}
    if "--warm-up" in sys.argv:
        CONFIG["num_hidden_layers"] = 2
    model = random_model()
    figures["first token"] = generate(model, CONTEXT)[0]
    figures["later first token"] = generate(model, CONTEXT)[0]
    if "--first-token" not in sys.argv:
        # The cache has CONTEXT tokens in the middle of the run.
        runs = [generate(model, CONTEXT - DECODED // 2, DECODED)[1] for _ in range(5)]
        figures["decode"] = [DECODED / seconds for seconds in runs]
        figures |= {"building": building_seconds(model), "executor": executor_seconds(model)}
        generate(model, PROMPT)
        figures["prefill"] = [PROMPT / generate(model, PROMPT)[0] for _ in range(5)]
        figures |= fine_tune(model)
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
