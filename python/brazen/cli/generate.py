"""`brazen generate`: stream an answer to standard output, and its speed to standard error."""

import argparse
import os
import sys
from typing import Any

import brazen.core as mx
from brazen.cli.answers import Answer, grammar_of, request_options
from brazen.cli.models import Models
from brazen.cli.terminal import Display
from brazen.lm.chat import Chat, ChatOptions, ReplyFormat, Turn
from brazen.lm.engine.core import LONGEST_CONTEXT, stated_context
from brazen.lm.errors import explaining


def _read_prompt(word: str) -> str:
    given = sys.stdin.buffer.read() if word == "-" else os.fsencode(word)
    try:
        return given.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"The prompt is not UTF-8 text: see byte {error.start}.") from error


def _turn(tokenizer: Any, text: str, raw: bool, grammar: str | None) -> Turn:
    if raw or not tokenizer.has_chat_template:
        return Turn(tokenizer.encode(text), grammar, ReplyFormat())
    with explaining("Cannot make a chat of the prompt, so try --raw"):
        messages = [{"role": "user", "content": text}]
        turn = Chat(tokenizer).prepare(messages, ChatOptions(grammar=grammar))
    # The reply is shown as the model writes it, unless it is to match a grammar.
    whole = ReplyFormat(opens_with_space=turn.form.opens_with_space)
    return turn if grammar else Turn(turn.tokens, None, whole)


def _warn_if_past_context(model: Any, length: int) -> None:
    if (context := stated_context(model)) and context < length:
        print(
            f"brazen: The prompt and answer may reach {length} tokens. The model was made for "
            f"{context}, and may write nonsense after that.",
            file=sys.stderr,
        )


def _report(prompt: list[int], answer: Answer) -> None:
    device = mx.device_info()
    if mx.default_device() == mx.gpu:
        ran_on = device["device_name"]
    else:
        ran_on = f"{device['instruction_set']}, {device['threads']} threads"
    print(
        f"\nPrompt: {len(prompt)} tokens, {answer.prompt_rate:.1f} tok/s\n"
        f"Answer: {len(answer.result.tokens)} tokens, {answer.rate:.1f} tok/s\n"
        f"Peak memory: {mx.get_peak_memory() / 1e9:.3f} GB\n"
        f"Ran on: {ran_on}",
        file=sys.stderr,
    )


def generate(options: argparse.Namespace) -> None:
    """Load `options.model` and answer `options.prompt`."""
    text, request, grammar = (
        _read_prompt(options.prompt),
        request_options(options),
        grammar_of(options),
    )
    models = Models(options)
    turn = _turn(models.tokenizer, text, options.raw, grammar)
    if not turn.tokens:
        raise ValueError("The prompt is empty, and this model needs at least one token.")
    length = len(turn.tokens) + min(options.max_tokens, LONGEST_CONTEXT)
    if not models.leads:
        return models.follow(1, length)

    answer, parser, display = Answer(), turn.parser(), Display(is_exact=not sys.stdout.isatty())
    with models.engine(1, length) as engine:
        _warn_if_past_context(models.model, min(length, engine.context_length))
        for piece in answer.stream(engine, turn.tokens, grammar=turn.grammar, **request):
            display.show(parser.feed(piece))
    display.show(parser.finish())
    display.end()
    _report(turn.tokens, answer)

    if answer.result.finish_reason == "length":
        is_full = len(answer.result.tokens) < options.max_tokens
        limit = f"the context of {engine.context_length} tokens" if is_full else "--max-tokens"
        if grammar:
            raise ValueError(f"The answer reached the end of {limit}, so it may be incomplete.")
        if is_full:
            print(f"brazen: The answer reached the end of {limit}.", file=sys.stderr)
