"""How long work tells its caller where it is."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

# Given some steps and a title, it yields the steps, as `tqdm.tqdm` does.
Progress = Callable[[Sequence[Any], str], Iterable[Any]]


def quietly(steps: Sequence[Any], _title: str) -> Iterable[Any]:
    return steps
