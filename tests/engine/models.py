"""Tiny float32 models, and what mlx-lm's own loop gives for them."""

import functools
import queue
import tempfile
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from mlx_lm.generate import generate_step

import brazen.core as mx
from brazen import nn
from brazen.lm import Request, Result, Sampling
from brazen.lm.engine.adapters import Adapted
from brazen.lm.engine.paged_model import PagedModel
from compat.architectures import VOCABULARY, read_model, write_model

PAGE = 16
# Log-probabilities are a few dozen float32 sums deep, in orders that differ.
TOLERANCE = 5e-4


def new_model(architecture="llama", seed=0, quantization=None, **changes):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.safetensors"
        write_model(path, architecture, quantization, seed, **changes)
        model = read_model(SimpleNamespace(mx=mx, nn=nn), str(path))
        mx.eval(model.parameters())
    return model


tiny_model = functools.cache(new_model)


def random_prompts(*lengths, seed=0):
    rng = np.random.default_rng(seed)
    return [rng.integers(1, VOCABULARY, length).tolist() for length in lengths]


def plain_greedy(model, prompt, count, **options):
    """The tokens of `generate_step`, and all their log-probabilities."""
    steps = list(generate_step(mx.array(prompt), model, max_tokens=count, **options))
    return [token for token, _ in steps], np.array([np.array(row) for _, row in steps])


def assert_greedy(result, expected, tolerance=TOLERANCE):
    """Where the two likeliest tokens tie, either may be taken, and the rest is not compared."""
    tokens, logprobs = expected
    assert len(result.tokens) == len(tokens)
    for at, token in enumerate(result.tokens):
        if result.scores:
            assert abs(result.scores[at].logprob - logprobs[at, token]) < tolerance, at
        if token != tokens[at]:
            assert logprobs[at, tokens[at]] - logprobs[at, token] < tolerance, at
            break


def footprint_of(model):
    return PagedModel(Adapted(model, {}), PAGE, None).footprint


def limit_pages(engine, pages):
    """Whatever the sizes of the model's pages and states, which `cache_bytes` has to share."""
    worker = engine._worker
    limits = worker._setup.limits
    worker._setup.limits = replace(
        limits, pages=pages, window_pages=min(pages, limits.window_pages)
    )
    worker._restart()
    return engine


def assert_nothing_held(engine):
    counts = engine.statistics()
    assert (counts.running, counts.waiting, counts.pages_in_use) == (0, 0, 0)


class Caller:
    """Submits requests that each have their own settings."""

    def __init__(self, engine):
        self._engine, self._results, self._ended = engine, [], queue.SimpleQueue()

    def submit(self, prompt, count, sampling=None, cancel_after=None, **options):
        result, cancels = Result(), queue.SimpleQueue()

        def on_part(part):
            before = len(result.tokens)
            result.extend(part)
            if part.finish_reason:
                self._ended.put(result)
            elif cancel_after and before < cancel_after <= len(result.tokens):
                cancels.get()()

        request = Request(prompt, count, sampling or Sampling(), **options)
        cancels.put(self._engine.submit(request, on_part))
        self._results.append(result)

    def wait(self):
        for _ in self._results:
            self._ended.get(timeout=120)
        return self._results
