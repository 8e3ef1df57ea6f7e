"""PyTorch's side of lm.py, in tokens per second for each round."""

import time
from collections.abc import Callable

import timing
import torch
import transformers
from torch.nn import functional
from zoo.published import LORA_RANK

from lm import CONFIG, CONTEXT, LORA_BATCH, LORA_TOKENS, PROMPT

WIDTH, HIDDEN = CONFIG["hidden_size"], CONFIG["intermediate_size"]
HEADS, KV_HEADS = CONFIG["num_attention_heads"], CONFIG["num_key_value_heads"]
HEAD = WIDTH // HEADS
GROUP = 64


def normal(*shape: int) -> torch.Tensor:
    return torch.randn(shape, dtype=torch.bfloat16, device="cuda")


class Int4Linear(torch.nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        codes = torch.randint(256, (outputs, inputs // 2), dtype=torch.uint8, device="cuda")
        self.packed = torch._convert_weight_to_int4pack(codes, 8)
        self.scales_and_zeros = normal(inputs // GROUP, outputs, 2) / 500

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch._weight_int4pack_mm(x, self.packed, GROUP, self.scales_and_zeros)


class Layer(torch.nn.Module):
    """For one token at a fixed position. Projections that share an input are joined."""

    def __init__(self) -> None:
        super().__init__()
        self.qkv = Int4Linear(WIDTH, (HEADS + 2 * KV_HEADS) * HEAD)
        self.mixing = Int4Linear(WIDTH, WIDTH)
        self.expansion = Int4Linear(WIDTH, 2 * HIDDEN)
        self.contraction = Int4Linear(HIDDEN, WIDTH)
        self.keys, self.values = (normal(1, KV_HEADS, CONTEXT, HEAD) for _ in range(2))

    def forward(self, x: torch.Tensor, cosine: torch.Tensor, sine: torch.Tensor) -> torch.Tensor:
        heads = self.qkv(functional.rms_norm(x, [WIDTH])).view(1, -1, 1, HEAD)
        low, high = heads[:, : HEADS + KV_HEADS].chunk(2, dim=-1)
        turned = torch.cat([low * cosine - high * sine, high * cosine + low * sine], dim=-1)
        self.keys[:, :, -1:] = turned[:, HEADS:]
        self.values[:, :, -1:] = heads[:, -KV_HEADS:]
        attended = functional.scaled_dot_product_attention(
            turned[:, :HEADS], self.keys, self.values, enable_gqa=True
        )
        x = x + self.mixing(attended.reshape(1, WIDTH))
        gate, up = self.expansion(functional.rms_norm(x, [WIDTH])).chunk(2, dim=-1)
        return x + self.contraction(functional.silu(gate) * up)


@torch.no_grad()
def decode_speeds() -> list[float]:
    """Compiled layers, all replayed as one CUDA graph: no Python and no growing cache."""
    layers: list[Callable] = [torch.compile(Layer()) for _ in range(CONFIG["num_hidden_layers"])]
    head = Int4Linear(WIDTH, CONFIG["vocab_size"])
    embedded, cosine, sine = normal(1, WIDTH), normal(HEAD // 2), normal(HEAD // 2)

    def next_token() -> torch.Tensor:
        x = embedded
        for layer in layers:
            x = layer(x, cosine, sine)
        return head(functional.rms_norm(x, [WIDTH])).argmax()

    return [1e6 / micros for micros in timing.torch_micros([next_token])]


def half_model() -> torch.nn.Module:
    with torch.device("cuda"):
        config = transformers.LlamaConfig(**CONFIG)
        return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)


def speeds(tokens: int, work: Callable[[], object]) -> list[float]:
    def seconds() -> float:
        start = time.perf_counter()
        work()
        torch.cuda.synchronize()
        return time.perf_counter() - start

    seconds()
    return [tokens / seconds() for _ in range(4)]


@torch.no_grad()
def prefill_speeds(model: torch.nn.Module) -> list[float]:
    prompt = torch.arange(PROMPT, device="cuda")[None]
    return speeds(PROMPT, lambda: model(prompt, logits_to_keep=1).logits.argmax())


def lora_speeds_and_peak(model: torch.nn.Module) -> tuple[list[float], int]:
    """The adapters stay bfloat16, which is faster and smaller than PEFT's default of float32."""
    import peft

    settings = peft.LoraConfig(r=LORA_RANK, target_modules="all-linear")
    model = peft.get_peft_model(model, settings, autocast_adapter_dtype=False)
    optimizer = torch.optim.Adam([part for part in model.parameters() if part.requires_grad], 1e-5)
    tokens = torch.arange(LORA_BATCH * LORA_TOKENS, device="cuda").view(LORA_BATCH, -1)

    def step() -> None:
        model(tokens, labels=tokens, use_cache=False).loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    torch.cuda.reset_peak_memory_stats()
    return speeds(tokens.numel(), step), torch.cuda.max_memory_allocated()
