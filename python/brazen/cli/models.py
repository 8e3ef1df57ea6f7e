"""Load what the model's options name, and run its engine, alone or on the ranks of a launch."""

import argparse
import contextlib
import io
import os
import signal
import sys
from collections.abc import Iterator
from typing import Any

import brazen.core as mx
from brazen.lm import Engine, hub, load
from brazen.lm.adapters import find_adapter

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
        with self._loading_output():
            self._adapters = {name: find_adapter(source) for name, source in sources.items()}
            self.model, self.tokenizer = load(
                options.model, options.bits, options.dtype, lazy=self._group.size() > 1
            )
            if options.draft_model:
                self._draft_model, tokenizer = load(options.draft_model, dtype=options.dtype)
                if self._sample_ids(tokenizer) != self._sample_ids(self.tokenizer):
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
                cache_bytes=options.cache_bytes,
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
