"""`Engine`: generation for any number of callers at once. See docs/engine.md."""

import functools
import itertools
import os
import queue
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import fields
from typing import Any, Literal, Self

import numpy as np

from brazen.lm.adapters import sharing_weights
from brazen.lm.engine import fp8, ranks
from brazen.lm.engine.adapters import Adapted
from brazen.lm.engine.core import Setup
from brazen.lm.engine.embedding import body_of
from brazen.lm.engine.intake import Intake
from brazen.lm.engine.requests import Request, Result, Sampling, Statistics, require_count
from brazen.lm.engine.worker import Add, Cancel, Embed, Worker

Prompt = str | Sequence[int]
Pooling = Literal["last", "mean"]


def _request(prompt: Any, max_tokens: int | None, options: dict[str, Any]) -> Request:
    names = {each.name for each in fields(Sampling)} & options.keys()
    others = {name: value for name, value in options.items() if name not in names}
    if names or "sampling" not in others:
        return Request(prompt, max_tokens, Sampling(**{n: options[n] for n in names}), **others)
    return Request(prompt, max_tokens, **others)


class Engine:
    """Serves an mlx-lm model with a paged KV cache, continuous batching and a prefix cache.

    Any thread may use it. The model's weights must not change while it is open.
    """

    def __init__(
        self,
        model: Any,
        tokenizer: Any = None,
        max_sequences: int | None = None,
        speculate: bool = True,
        *,
        context_length: int | None = None,
        kv_bits: int | None = None,
        activations: Literal["fp8"] | None = None,
        cache_bytes: int | None = None,
        draft_model: Any = None,
        adapters: Mapping[str, str | os.PathLike[str]] | None = None,
        group: Any = None,
    ) -> None:
        sizes = dict(
            max_sequences=max_sequences, context_length=context_length, cache_bytes=cache_bytes
        )
        for name, size in sizes.items():
            require_count(name, 1 if size is None else size, 1)
        if kv_bits not in (None, 8):
            raise ValueError(f"kv_bits should be 8 or None, but is {kv_bits}.")
        if activations not in (None, "fp8"):
            raise ValueError(f"activations should be 'fp8' or None, but is {activations!r}.")
        if activations:
            fp8.require_tensor_cores()
            model = sharing_weights(model)
        if draft_model is not None and not speculate:
            raise ValueError("A draft model is of no use without speculation.")
        group = group if group is not None and group.size() > 1 else None
        if group is not None:
            if adapters or not hasattr(model, "shard"):
                what = "adapters" if adapters else "this architecture"
                raise ValueError(f"Tensor parallelism does not support {what}.")
            model.shard(group)
        adapted = Adapted(model, adapters or {})
        if activations:  # The cache is then sized from the memory that the copies leave.
            fp8.use_fp8(*adapted.models)
        draft = None if draft_model is None else Adapted(draft_model, {})
        setup = Setup(adapted, draft, speculate=speculate, kv_bits=kv_bits, group=group, **sizes)
        self.tokenizer, self.adapters = tokenizer, tuple(adapters or ())
        self.context_length, self.max_sequences = setup.limits.context, setup.limits.sequences
        self.vocabulary_size = setup.vocabulary
        #: False if the model could not be traced, and runs on mlx-lm's own caches.
        self.is_paged = setup.is_paged
        self._model, self._keys = model, itertools.count()
        self._intake = Intake(
            tokenizer, setup.vocabulary, self.context_length, adapted.names, group
        )
        self._follows = group is not None and group.rank() > 0
        share = functools.partial(ranks.share, group, self._intake.answer) if group else None
        self._worker = Worker(setup, model, share)
        if not self._follows:
            weakref.finalize(self, self._worker.close)
            if share:
                self._worker.send()

    def _start(
        self, requests: Iterable[tuple[Request, Callable[[Result], None]]]
    ) -> Callable[[], None]:
        if self._follows:
            raise RuntimeError("Only rank 0 takes requests. The others call follow().")
        added = [Add(next(self._keys), self._intake.answer(*each)) for each in requests]
        self._worker.send(*added)
        return functools.partial(self._worker.send, *(Cancel(each.key) for each in added))

    def submit(self, request: Request, on_part: Callable[[Result], None]) -> Callable[[], None]:
        """Starts a request, or raises ValueError, and gives a function that cancels it.

        The engine's thread calls `on_part` with each new part. The last has a `finish_reason`.
        """
        return self._start([(request, on_part)])

    def stream(
        self, prompt: Prompt, max_tokens: int | None = 256, **options: Any
    ) -> Iterator[Result]:
        """The parts of one answer, as they come. Closing the iterator cancels the rest."""
        parts: queue.SimpleQueue[Result] = queue.SimpleQueue()
        cancel = self.submit(_request(prompt, max_tokens, options), parts.put)
        try:
            while (part := parts.get()).finish_reason is None:
                yield part
        except BaseException:
            cancel()
            raise
        if part.error is not None:
            raise part.error
        yield part

    def generate(
        self,
        prompts: Sequence[Prompt],
        max_tokens: int | Sequence[int | None] | None = 256,
        **options: Any,
    ) -> list[Result]:
        """Answers all the prompts together. `options` are fields of `Sampling` and of `Request`."""
        if isinstance(prompts, str) or any(isinstance(each, int | np.integer) for each in prompts):
            raise ValueError("generate takes a list of prompts. Put a single one in a list.")
        limits = (
            list(max_tokens) if isinstance(max_tokens, Iterable) else [max_tokens] * len(prompts)
        )
        if len(limits) != len(prompts):
            raise ValueError(f"There are {len(prompts)} prompts, but {len(limits)} max_tokens.")
        results = [Result() for _ in prompts]
        ended: queue.SimpleQueue[Result] = queue.SimpleQueue()

        def collect(result: Result, part: Result) -> None:
            result.extend(part)
            if part.finish_reason is not None:
                ended.put(result)

        cancel = self._start(
            (_request(prompt, limit, options), functools.partial(collect, result))
            for prompt, limit, result in zip(prompts, limits, results, strict=True)
        )
        try:
            for _ in results:
                if (error := ended.get().error) is not None:
                    raise error
        except BaseException:
            cancel()
            raise
        return results

    def embed(self, prompts: Sequence[Prompt], pooling: Pooling = "last") -> np.ndarray:
        """For each prompt, the last layer's output at its last token or their mean, at length 1."""
        future = self.submit_embedding(prompts, pooling)
        try:
            return future.result()
        finally:
            future.cancel()

    def submit_embedding(
        self, prompts: Sequence[Prompt], pooling: Pooling = "last"
    ) -> Future[np.ndarray]:
        """Starts `embed`, or raises ValueError. Cancelling the future ends the work."""
        if pooling not in ("last", "mean"):
            raise ValueError(f"pooling should be 'last' or 'mean', but is {pooling!r}.")
        if isinstance(prompts, str) or len(prompts) == 0:
            raise ValueError("embed takes a list of one or more prompts.")
        body_of(self._model)
        key, send = next(self._keys), self._worker.send
        command = Embed(key, [self._intake.tokens(prompt) for prompt in prompts], pooling)
        command.result.add_done_callback(lambda it: send(Cancel(key)) if it.cancelled() else None)
        send(command)
        return command.result

    def statistics(self) -> Statistics:
        return self._worker.statistics()

    def follow(self) -> None:
        """On a rank other than 0, takes part in rank 0's steps until that closes its engine."""
        if not self._follows:
            raise RuntimeError("Only the ranks after 0 of a group follow.")
        self._worker.run()

    def close(self) -> None:
        """Cancels what is left, and frees the caches."""
        if not self._follows:
            self._worker.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
