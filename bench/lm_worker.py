"""Brazen's side of the language-model benchmark. Each measurement gets a process of its own.

python bench/lm_worker.py MODEL PROMPT_TOKENS DECODED_TOKENS [SEQUENCES [REPEATS]]
"""

import json
import os
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
from zoo.weights import bytes_read
from zoo.work import check

import brazen

brazen.alias_mlx()

from mlx_lm import utils as mlx_lm_utils  # noqa: E402
from mlx_lm.generate import BatchGenerator, generate_step  # noqa: E402
from mlx_lm.models.cache import make_prompt_cache, trim_prompt_cache  # noqa: E402

import brazen.core as mx  # noqa: E402
from brazen.lm.from_gguf import GGUFModel  # noqa: E402
from brazen.utils import tree_reduce  # noqa: E402

# Long enough to take the prefill kernels, as llama-bench's own warm-up does.
WARM_UP_TOKENS = 64


def resident_bytes() -> int:
    """This process's resident memory, mapped files included."""
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


AFTER_IMPORTS = resident_bytes()


def generate(model: Any, prompt: mx.array, decoded: int, repeats: int) -> dict:
    """Time mlx-lm's generate loop, and note the memory in use at each decoded token."""
    cache = make_prompt_cache(model)
    figures: dict[str, list] = {"prefill": [], "decode": [], "memory": []}
    for repeat in range(repeats):
        # A repeat goes back to the end of the prompt.
        trim_prompt_cache(cache, cache[0].offset - (len(prompt) - 1) if repeat else 0)
        unseen, times = prompt[cache[0].offset :], []
        start = time.perf_counter()
        # The first token belongs to the prompt's time, as in mlx-lm's own report.
        for step in generate_step(unseen, model, max_tokens=decoded + 1, prompt_cache=cache):
            times.append(time.perf_counter())
            if len(times) > 1:
                held = sum(layer.nbytes for layer in cache)
                figures["memory"].append((resident_bytes() - AFTER_IMPORTS, held))
            _, logprobs = step
        check(logprobs)
        if repeat == 0:
            figures["prefill"].append(len(prompt) / (times[0] - start))
        figures["decode"].append(decoded / (times[-1] - times[0]))
    return figures


def generate_together(model: Any, prompts: list[list[int]], decoded: int) -> float:
    """The tokens a second of all sequences, in the batch generator that mlx-lm's server uses."""
    generator = BatchGenerator(model)
    # The step that ends a sequence also copies its cache out, so it is left untimed.
    generator.insert(prompts, [decoded + 2] * len(prompts))
    times = []
    while responses := generator.next_generated():
        if len(responses) != len(prompts):
            raise SystemExit(f"Only {len(responses)} sequences of {len(prompts)} ran together.")
        times.append(time.perf_counter())
        logprobs = responses[-1].logprobs
    generator.close()
    check(logprobs)
    return len(prompts) * decoded / (times[decoded] - times[0])


def load(path: Path) -> Any:
    with mx.mapped_files():  # As in `brazen.lm.load`, which would also load the tokenizer.
        model = mlx_lm_utils.load_model(path)[0] if path.is_dir() else GGUFModel(path).build()
    mx.eval(model.parameters())
    if (dtype := model(mx.array([[0]])).dtype) != mx.bfloat16:
        raise SystemExit(f"The model's activations are {dtype}, and not bfloat16.")
    for _ in generate_step(mx.arange(WARM_UP_TOKENS), model, max_tokens=2):
        pass
    return model


def measure(path: Path, prompt: int, decoded: int, sequences: int = 1, repeats: int = 1) -> dict:
    model = load(path)
    prompts = np.random.default_rng(0).integers(model.args.vocab_size, size=(sequences, prompt))
    if sequences == 1:
        figures = generate(model, mx.array(prompts[0]), decoded, repeats)
    else:
        rates = [generate_together(model, prompts.tolist(), decoded) for _ in range(repeats)]
        figures = {"decode": rates}
    weights = tree_reduce(lambda total, a: total + a.nbytes, model.parameters(), 0)
    return figures | {"weights": weights, "read": bytes_read(model, vars(model.args))}


if __name__ == "__main__":
    if not 4 <= len(sys.argv) <= 6:
        raise SystemExit(__doc__)
    print(json.dumps(measure(Path(sys.argv[1]), *map(int, sys.argv[2:]))))
