"""What /metrics reports."""

from collections.abc import Callable, Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from starlette.types import Scope

from brazen.lm.engine.requests import Statistics

# By the fields of Statistics.
_GAUGES = {
    "running": ("sequences_running", "Sequences in the engine's batch."),
    "waiting": ("sequences_waiting", "Sequences that wait for a place in the batch."),
    "page_limit": ("pages_limit", "The most pages that the KV cache may have."),
    "pages_in_use": ("pages_in_use", "Pages that sequences hold."),
    "pages_cached": ("pages_cached", "Pages that only the prefix cache holds."),
}
_TOTALS = {
    "steps": "Steps of the model.",
    "prompt_tokens": "Tokens of prompts.",
    "cached_tokens": "Tokens of prompts that came from the prefix cache.",
    "generated_tokens": "Tokens generated.",
    "drafted_tokens": "Tokens proposed by speculation.",
    "accepted_tokens": "Proposed tokens that were accepted.",
    "preemptions": "Times that a sequence gave up its pages, to be computed again.",
}
# From half a millisecond to 250 seconds.
_BUCKETS = [float(f"{step}e{power}") for power in range(-3, 3) for step in (0.5, 0.75, 1, 1.5, 2.5)]


class Metrics:
    def __init__(self, statistics: Callable[[], Statistics]) -> None:
        self._statistics = statistics
        self.registry = registry = CollectorRegistry()
        registry.register(self)
        ProcessCollector(registry=registry)
        self._requests = Counter(
            "brazen_requests", "Requests that have ended.", ["path", "status"], registry=registry
        )
        self.first_token = Histogram(
            "brazen_time_to_first_token_seconds",
            "From a request's arrival to the first token of each choice.",
            buckets=_BUCKETS,
            registry=registry,
        )
        self.between_tokens = Histogram(
            "brazen_time_between_tokens_seconds",
            "From each token of a choice to the next.",
            buckets=_BUCKETS,
            registry=registry,
        )

    def count(self, scope: Scope, status: int | None) -> None:
        # The route's pattern, since a label that clients choose would grow without bound.
        self._requests.labels(getattr(scope.get("route"), "path", "other"), status).inc()

    def collect(self) -> Iterator[Metric]:
        statistics = self._statistics()
        for field, (name, meaning) in _GAUGES.items():
            yield GaugeMetricFamily(f"brazen_{name}", meaning, getattr(statistics, field))
        for field, meaning in _TOTALS.items():
            yield CounterMetricFamily(f"brazen_{field}", meaning, getattr(statistics, field))
