"""Brazen's side of the language-model benchmark. Each measurement gets a process of its own.

python bench/lm_worker.py make FOLDER
python bench/lm_worker.py measure MODEL PROMPT_TOKENS DECODED_TOKENS
"""

import json
import os
import sys
import time
from pathlib import Path

import numpy as np
from random_gguf import Shape, random_bytes

import brazen

brazen.alias_mlx()

from mlx_lm import utils as mlx_lm_utils  # noqa: E402
from mlx_lm.generate import generate_step  # noqa: E402
from mlx_lm.models.cache import make_prompt_cache  # noqa: E402

import brazen.core as mx  # noqa: E402
from brazen import nn  # noqa: E402
from brazen.lm.from_gguf import GGUFModel  # noqa: E402

# Long enough to take the prefill kernels, as llama-bench's own warm-up does.
WARM_UP_TOKENS = 64


def make_affine_folder(folder: Path) -> None:
    """Write the benchmark's model with random codes in MLX's default 4-bit format."""
    shape = Shape()
    config = {
        "model_type": "llama",
        "hidden_size": shape.width,
        "num_hidden_layers": shape.layers,
        "intermediate_size": shape.hidden,
        "num_attention_heads": shape.heads,
        "num_key_value_heads": shape.kv_heads,
        "vocab_size": shape.vocabulary,
        "rope_theta": shape.rope_base,
        "rms_norm_eps": 1e-5,
        "quantization": {"group_size": 64, "bits": 4},
    }
    staged = folder.with_suffix(".partial")
    staged.mkdir(exist_ok=True)
    mlx_lm_utils.save_config(config, staged / "config.json")
    model, _ = mlx_lm_utils.load_model(staged, lazy=True, strict=False)
    model.set_dtype(mx.bfloat16)
    nn.quantize(model, **config["quantization"])
    rng = np.random.default_rng(0)
    for layer in model.modules():
        if "scales" in layer:
            codes = random_bytes(rng, layer.weight.nbytes).view(np.uint32)
            layer.weight = mx.array(codes.reshape(layer.weight.shape))
            # Codes 0..15 have mean 7.5 and spread 4.6.
            scale = (layer.weight.shape[-1] * 8) ** -0.5 / 4.6
            layer.scales = mx.full(layer.scales.shape, scale, mx.bfloat16)
            layer.biases = -7.5 * layer.scales
    mlx_lm_utils.save_model(staged, model)
    staged.rename(folder)


def resident_bytes() -> int:
    """This process's resident memory, mapped files included."""
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def measure(path: Path, prompt_tokens: int, decoded_tokens: int) -> dict:
    """Time mlx-lm's generate loop, and note the memory in use at each decoded token."""
    after_imports = resident_bytes()
    model = mlx_lm_utils.load_model(path)[0] if path.is_dir() else GGUFModel(path).build()
    mx.eval(model.parameters())
    files = path.glob("*.safetensors") if path.is_dir() else [path]
    prompt = mx.array(np.random.default_rng(0).integers(model.args.vocab_size, size=prompt_tokens))
    for _ in generate_step(prompt[:WARM_UP_TOKENS], model, max_tokens=2):
        pass

    cache = make_prompt_cache(model)
    times, memory = [], []
    start = time.perf_counter()
    # The first token belongs to the prompt's time, as in mlx-lm's own report.
    for step in generate_step(prompt, model, max_tokens=decoded_tokens + 1, prompt_cache=cache):
        times.append(time.perf_counter())
        memory.append((resident_bytes() - after_imports, sum(layer.nbytes for layer in cache)))
        _, logprobs = step
    if logprobs.dtype != mx.bfloat16 or not mx.isfinite(logprobs).all().item():
        raise SystemExit(f"The model's output is not finite bfloat16: {logprobs}")
    device = mx.device_info(mx.cpu)
    return {
        "prefill": prompt_tokens / (times[0] - start),
        "decode": decoded_tokens / (times[-1] - times[0]),
        "weights": sum(file.stat().st_size for file in files),
        "memory": memory[1:],
        "device": f"{device['device_name']}, {device['instruction_set']}",
    }


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["make", folder]:
            make_affine_folder(Path(folder))
        case ["measure", model, prompt_tokens, decoded_tokens]:
            print(json.dumps(measure(Path(model), int(prompt_tokens), int(decoded_tokens))))
        case _:
            raise SystemExit(__doc__)
