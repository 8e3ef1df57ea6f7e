"""Brazen's side of lm.py: Llama-3.1-8B's shapes through unmodified mlx-lm, in a process of its own.

It prints its figures as JSON. With `--first-token` it stops after the start-up figures.
"""

import json
import statistics
import sys
import time

import brazen

brazen.alias_mlx()

from mlx_lm.generate import generate_step  # noqa: E402
from mlx_lm.models import llama  # noqa: E402

import brazen.core as mx  # noqa: E402
from brazen import nn  # noqa: E402
from lm import CONFIG, CONTEXT, PROMPT  # noqa: E402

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
    return model


def generate(model: nn.Module, prompt_tokens: int, decoded: int = 0) -> tuple[float, float]:
    """The seconds until the first token, and from then to the last."""
    prompt = mx.array(range(prompt_tokens))
    mx.synchronize()
    times = [time.perf_counter()]
    for step in generate_step(prompt, model, max_tokens=decoded + 1):
        times.append(time.perf_counter())
        _, logprobs = step
    if logprobs.dtype != mx.bfloat16 or not mx.isfinite(logprobs).all().item():
        raise SystemExit(f"The model's output is not finite bfloat16: {logprobs}")
    return times[1] - times[0], times[-1] - times[1]


def main() -> None:
    start = time.perf_counter()
    mx.default_device()
    figures = {"driver start": time.perf_counter() - start}
    model = random_model()
    figures["first token"] = generate(model, CONTEXT)[0]
    figures["later first token"] = generate(model, CONTEXT)[0]
    if "--first-token" not in sys.argv:
        # The cache has CONTEXT tokens in the middle of the run.
        runs = [generate(model, CONTEXT - DECODED // 2, DECODED)[1] for _ in range(3)]
        figures["decode"] = DECODED / statistics.median(runs)
        figures["prefill"] = PROMPT / statistics.median(
            generate(model, PROMPT)[0] for _ in range(5)
        )
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
