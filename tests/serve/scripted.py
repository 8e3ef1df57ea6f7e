"""An engine whose model says what a test tells it to, a token to a step."""

import itertools
import queue
import threading
from concurrent.futures import Future

import numpy as np

from brazen.lm.engine.requests import Result, Statistics, TokenScore

TIMEOUT_S = 600  # It only turns a hang into a failure.
#: In a script: go on saying "a" until cancelled or at the limit.
FOREVER = object()
WIDTH = 8


def score(token, count):
    """Numbers that a test can work out from the token."""
    top = tuple((40 + rank, -0.25 * (rank + 1)) for rank in range(count))
    return TokenScore(token, -token / 64, top)


def embedding(prompt, pooling="last"):
    row = np.random.default_rng([*prompt, pooling == "mean"]).standard_normal(WIDTH)
    return np.float32(row / np.linalg.norm(row))


class Sequence:
    def __init__(self, request, on_part):
        self.request, self.on_part = request, on_part
        self.is_cancelled, self.finish_reason = False, None
        self.ended = threading.Event()

    def cancel(self):
        self.is_cancelled = True

    def outcome(self):
        assert self.ended.wait(TIMEOUT_S)
        return self.finish_reason


class ScriptedEngine:
    """`say` takes texts, exceptions to fail with, events to wait for, and FOREVER."""

    adapters = ("pirate",)

    def __init__(self, tokenizer, context_length=4096, max_sequences=4):
        self.tokenizer, self.vocabulary_size = tokenizer, len(tokenizer)
        self.context_length, self.max_sequences = context_length, max_sequences
        self.reset()
        self._arrivals = queue.SimpleQueue()
        self._generated = 0
        self._running = {}
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def reset(self):
        self.say("Hello there.")
        self.cached_tokens = 0
        self.submitted = queue.SimpleQueue()
        self.last = None

    def say(self, *script):
        self.script = script

    def next_sequence(self):
        return self.submitted.get(timeout=TIMEOUT_S)

    def prompt(self):
        return self.tokenizer.decode(list(self.last.prompt))

    def _steps(self, script):
        """Tokens with their texts, or None for a step with no token."""
        detokenizer = self.tokenizer.detokenizer
        for item in script:
            if isinstance(item, Exception):
                raise item
            if item is FOREVER:
                yield from itertools.repeat((self.tokenizer.convert_tokens_to_ids("a"), "a"))
            elif isinstance(item, threading.Event):
                while not item.wait(0.001):
                    yield None
            else:
                for token in self.tokenizer.encode(item, add_special_tokens=False):
                    detokenizer.add_token(token)
                    yield token, detokenizer.last_segment
        yield self.tokenizer.eos_token_id, ""

    def _parts(self, request, script):
        room = self.context_length - len(request.prompt)
        left = room if request.max_tokens is None else min(room, request.max_tokens)
        scored = request.prompt[1:] if request.score_prompt else ()
        prompt_scores = [score(token, request.logprobs) for token in scored]
        if not left:
            yield Result(prompt_scores=prompt_scores, finish_reason="length")
        for step in self._steps(script):
            if step is None:
                yield None
                continue
            token, text = step
            left -= 1
            part = Result([token], text, prompt_scores=prompt_scores)
            prompt_scores = []
            if request.logprobs is not None:
                part.scores = [score(token, request.logprobs)]
            if text in request.stop:  # Only stop texts of one token are found.
                part.text, part.stop_text = "", text
            if part.stop_text or token == self.tokenizer.eos_token_id:
                part.finish_reason = "stop"
            elif not left:
                part.finish_reason = "length"
            yield part

    def submit(self, request, on_part):
        sequence = Sequence(request, on_part)
        self.last = request
        self._arrivals.put((sequence, self._parts(request, self.script)))
        self.submitted.put(sequence)
        return sequence.cancel

    def _step(self, sequence, parts):
        try:
            part = Result(finish_reason="cancelled") if sequence.is_cancelled else next(parts)
        except Exception as error:
            part = Result(finish_reason="error", error=error)
        if part is None:
            return
        part.cached_tokens = self.cached_tokens
        self._generated += len(part.tokens)
        sequence.on_part(part)
        if part.finish_reason:
            del self._running[sequence]
            sequence.finish_reason = part.finish_reason
            sequence.ended.set()

    def _run(self):
        while True:
            while not self._running or not self._arrivals.empty():
                if (arrival := self._arrivals.get()) is None:
                    return
                self._running[arrival[0]] = arrival[1]
            for sequence, parts in list(self._running.items()):
                self._step(sequence, parts)

    def submit_embedding(self, prompts, pooling="last"):
        future = Future()
        future.set_result(np.stack([embedding(prompt, pooling) for prompt in prompts]))
        return future

    def statistics(self):
        return Statistics(running=len(self._running), generated_tokens=self._generated)

    def close(self):
        self._arrivals.put(None)
        self._thread.join()
