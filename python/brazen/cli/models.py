"""Load what the model's options name, and run its engine, alone or on the ranks of a launch."""

import argparse
import contextlib
import functools
import io
import os
import signal
import sys
from collections.abc import Iterator
from typing import Any

import brazen.core as mx
from brazen.lm import Engine, hub, load
from brazen.lm.adapters import find_adapter
from brazen.lm.engine import sizing
from brazen.lm.offloading import gpu_room

SAMPLE = "The 12 quick foxes, na\u00efvely:\n    jumped."


def adapters_of(options: argparse.Namespace) -> dict[str, str]:
    """Each adapter by its name, which by default is that of its file, folder or repository."""
    sources = {}
    for given, source in options.adapters:
        on_hub = hub.hub_name(source)
        path = os.path.abspath(on_hub.path or on_hub.repo if on_hub else source)
        if (name := given or os.path.basename(path).removesuffix(".gguf")) in sources:
            raise ValueError(f"Two adapters are named {name!r}. Name them with NAME=PATH.")
        sources[name] = source
    return sources


class Models:
    """A model and its tokenizer, with any draft model and adapters."""

    def __init__(self, options: argparse.Namespace) -> None:
        self._options, sources = options, adapters_of(options)
        self._group = mx.distributed.init()
        self._draft_model = None
        if options.gpu_memory and options.activations:
            raise ValueError("--gpu-memory leaves no room for the copies that --activations makes.")
        read = functools.partial(load, dtype=options.dtype, gpu_memory=options.gpu_memory)
        with self._loading_output():
            self._adapters = {name: find_adapter(source) for name, source in sources.items()}
            if options.draft_model:  # First, since only the model can make do with the room left.
                self._draft_model, tokenizer = read(options.draft_model)
            self.model, self.tokenizer = read(
                options.model, options.bits, lazy=self._group.size() > 1
            )
        if options.draft_model and self._sample_ids(tokenizer) != self._sample_ids(self.tokenizer):
            raise ValueError("The draft model should have the model's vocabulary.")

    @staticmethod
    def _sample_ids(tokenizer: Any) -> list[int]:
        return tokenizer.encode(SAMPLE, add_special_tokens=False)

    @property
    def leads(self) -> bool:
        return self._group.rank() == 0

    @contextlib.contextmanager
    def _loading_output(self) -> Iterator[None]:
        """Standard output is for answers alone, and only the first rank reports progress."""
        place = sys.stderr if self.leads else io.StringIO()
        with contextlib.redirect_stdout(place), contextlib.redirect_stderr(place):
            yield

    def _cache_bytes(self) -> int | None:
        options = self._options
        if options.gpu_memory is None or mx.default_device() != mx.gpu:
            return options.cache_bytes
        mx.set_memory_limit(options.gpu_memory)
        share = max(1, int(gpu_room(options.gpu_memory) * sizing.GPU.memory_share))
        return min(share, options.cache_bytes or share)

    def engine(self, max_sequences: int | None, context_length: int | None = None) -> Engine:
        """`context_length` is for when the options give none."""
        options = self._options
        with self._loading_output():
            return Engine(
                self.model,
                self.tokenizer,
                max_sequences,
                speculate=not options.no_speculation,
                context_length=options.context_length or context_length,
                kv_bits=options.kv_bits,
                activations=options.activations,
                cache_bytes=self._cache_bytes(),
                draft_model=self._draft_model,
                adapters=self._adapters,
                group=self._group,
            )

    def follow(self, max_sequences: int | None, context_length: int | None = None) -> None:
        """On the other ranks, take part until the first closes its engine."""
        with self.engine(max_sequences, context_length) as engine:
            # Every rank gets a signal, and the first may have answers to finish.
            for ignored in (signal.SIGINT, signal.SIGTERM):
                signal.signal(ignored, signal.SIG_IGN)
            engine.follow()
