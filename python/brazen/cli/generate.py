"""`brazen generate`: stream an answer to standard output, and its speed to standard error."""

import argparse
import contextlib
import os
import sys
from typing import Any

import brazen.core as mx
from brazen.lm import load
from brazen.lm.errors import explaining


def _prompt_tokens(tokenizer: Any, text: str, raw: bool) -> list[int]:
    if raw or not tokenizer.has_chat_template:
        return tokenizer.encode(text)
    with explaining("The model's chat template fails, so try --raw"):
        turn = {"role": "user", "content": text}
        return tokenizer.apply_chat_template([turn], add_generation_prompt=True)


def _warn_if_past_context(model: Any, length: int) -> None:
    settings = getattr(model, "args", None)
    for name in ("max_position_embeddings", "n_positions"):
        if 0 < (context := getattr(settings, name, None) or 0) < length:
            print(
                f"brazen: The prompt and answer may reach {length} tokens. The model was made for "
                f"{context}, and may write nonsense after that.",
                file=sys.stderr,
            )


def generate(options: argparse.Namespace) -> None:
    """Load `options.model` and answer `options.prompt`."""
    given = sys.stdin.buffer.read() if options.prompt == "-" else os.fsencode(options.prompt)
    try:
        text = given.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"The prompt is not UTF-8 text: see byte {error.start}.") from error

    # These need the alias, which importing brazen.lm has made.
    from mlx_lm import stream_generate
    from mlx_lm.sample_utils import make_sampler

    with contextlib.redirect_stdout(sys.stderr):  # Standard output is for the answer alone.
        model, tokenizer = load(options.model, options.bits, options.dtype)
    prompt = _prompt_tokens(tokenizer, text, options.raw)
    if not prompt:
        raise ValueError("The prompt is empty, and this model needs at least one token.")
    _warn_if_past_context(model, len(prompt) + options.max_tokens)

    sampler = make_sampler(temp=options.temperature)
    for step in stream_generate(model, tokenizer, prompt, options.max_tokens, sampler=sampler):
        print(step.text, end="", flush=True)
    print(flush=True)

    device = mx.device_info()
    if mx.default_device() == mx.gpu:
        ran_on = device["device_name"]
    else:
        ran_on = f"{device['instruction_set']}, {device['threads']} threads"
    print(
        f"\nPrompt: {step.prompt_tokens} tokens, {step.prompt_tps:.1f} tok/s\n"
        f"Answer: {step.generation_tokens} tokens, {step.generation_tps:.1f} tok/s\n"
        f"Peak memory: {step.peak_memory:.3f} GB\n"
        f"Ran on: {ran_on}",
        file=sys.stderr,
    )
