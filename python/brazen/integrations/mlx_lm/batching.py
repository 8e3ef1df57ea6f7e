"""What `generation` does for one sequence, for each sequence of a batch."""

import copy
import itertools
import math
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import brazen.core as mx
from brazen.integrations.mlx_lm.generation import Float32Logits
from brazen.lm.errors import NotFiniteError
from brazen.lm.models import widen

# Set by a caller that checks each sequence's log-probabilities, so that the others can go on.
checks_its_sequences = ContextVar("checks_its_sequences", default=False)


def start_batches(
    original: Callable[..., None], generator: Any, model: Any, **options: Any
) -> None:
    original(generator, Float32Logits(model), **options)
    generator._brazen_peaks = ([], mx.array([]))
    generator._brazen_repeated = set()


def _repeat(generator: Any, batch: Any, response: Any) -> bool:
    """Queue a sequence again without its last token, once, if all its tokens are known."""
    uid, row = response.uid, batch.uids.index(response.uid)
    caches = response.prompt_cache or generator.extract_cache([uid])[uid][0]
    lengths = {cache.offset for cache in caches if hasattr(cache, "offset")}
    if uid in generator._brazen_repeated or lengths != {len(batch.tokens[row])}:
        return False
    generator._brazen_repeated.add(uid)
    generator.remove([uid])
    generator.insert(
        [batch.tokens[row][:-1]],
        [batch.max_tokens[row] - batch._num_tokens[row] + 1],
        samplers=[batch.samplers[row]],
        logits_processors=[batch.logits_processors[row]],
        stop_sequences=[batch.stop_sequences[row]],
    )
    queue = generator._unprocessed_sequences
    queue.appendleft((uid, *queue.pop()[1:]))
    return True


def next_batch(original: Callable[..., Any], generator: Any) -> tuple[list[Any], list[Any]]:
    batch = copy.copy(generator._generation_batch)  # It keeps the sequences that are about to end.
    uids, peaks = generator._brazen_peaks
    prompt_responses, responses = original(generator)
    if logprobs := generator._generation_batch._next_logprobs:
        generator._brazen_peaks = list(generator._generation_batch.uids), mx.stack(logprobs).max(-1)
        mx.async_eval(generator._brazen_peaks[1])

    failed = set(itertools.compress(uids, (not math.isfinite(peak) for peak in peaks.tolist())))
    for response in [response for response in responses if response.uid in failed]:
        widen(generator.model.__wrapped__)
        if _repeat(generator, batch, response):
            responses = [other for other in responses if other is not response]
        elif not checks_its_sequences.get():
            generator.remove([response.uid])
            raise NotFiniteError
    if generator._unprocessed_sequences and failed and not (prompt_responses or responses):
        return next_batch(original, generator)  # An empty answer would mean that all is done.
    return prompt_responses, responses
