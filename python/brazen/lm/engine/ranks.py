"""Tensor parallelism: rank 0's commands, sent to the other ranks as JSON."""

import json
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any

import numpy as np

import brazen.core as mx
from brazen.lm.engine.answer import Answer
from brazen.lm.engine.requests import Request, Sampling
from brazen.lm.engine.worker import Add, Cancel, Close, Command, Embed


def _encode(command: Command) -> list[Any]:
    match command:
        case Add(key, answer):
            # Rank 0 alone looks for stop texts, and cancels when it finds one.
            return ["add", key, asdict(replace(answer.request, stop=()))]
        case Cancel(key):
            return ["cancel", key]
        case Embed(key, prompts, pooling):
            return ["embed", key, prompts, pooling]
    return ["close"]


def _decode(words: list[Any], answer_to: Callable[[Request], Answer]) -> Command:
    match words:
        case ["add", key, fields]:
            biases = {int(token): bias for token, bias in fields["sampling"]["logit_bias"].items()}
            sampling = Sampling(**fields["sampling"] | {"logit_bias": biases})
            return Add(key, answer_to(Request(**fields | {"sampling": sampling})))
        case ["cancel", key]:
            return Cancel(key)
        case ["embed", key, prompts, pooling]:
            return Embed(key, prompts, pooling)
    return Close()


def share(
    group: Any, answer_to: Callable[[Request], Answer], commands: list[Command]
) -> list[Command]:
    """A collective, which gives each rank the commands of rank 0."""
    text = json.dumps(list(map(_encode, commands))).encode() if commands else b""
    size = int(mx.distributed.all_sum(mx.array(len(text), mx.int64), group=group).item())
    if size == 0:
        return []
    own = mx.array(np.frombuffer(text.ljust(size, b"\0"), np.uint8))
    received = np.array(mx.distributed.all_sum(own, group=group)).tobytes()
    return commands or [_decode(words, answer_to) for words in json.loads(received)]
