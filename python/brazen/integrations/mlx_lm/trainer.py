"""mlx-lm's training loop: it learns from target tokens alone, and saves only finite weights."""

import inspect
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from mlx_lm.cli_ui import rprint
from mlx_lm.tuner import trainer
from mlx_lm.tuner.datasets import CacheDataset

import brazen.core as mx
from brazen import nn
from brazen.lm.adapters.lora import not_finite
from brazen.optimizers._loss_scaling import LossScaler
from brazen.utils import tree_flatten

Batch = tuple[mx.array, mx.array]


def default_loss(original: Callable[..., Any], model: nn.Module, batch: Any, lengths: Any) -> Any:
    """Leave out the padding after each example. The original takes a length for a last index."""
    loss, tokens = original(model, batch, lengths - mx.array([0, 1]))
    return mx.where(tokens > 0, loss, 0), tokens


def iterate_batches(
    original: Callable[..., Iterator[Batch]],
    dataset: Any,
    batch_size: int,
    max_seq_length: int,
    loop: bool = False,
    seed: int | None = None,
    comm_group: mx.distributed.Group | None = None,
) -> Iterator[Batch]:
    """Use every example. Skip and count batches with no target token, whose loss is 0 / 0."""
    rank, ranks = (0, 1) if comm_group is None else (comm_group.rank(), comm_group.size())
    # A program may run a collective for each batch, so a pass that ends is as long on every rank.
    in_step = ranks > 1 and not loop
    rest = _left_over(dataset, batch_size)
    rest = [] if in_step and len(rest) < ranks else rest[rank::ranks]

    def one_pass(seed: int | None) -> Iterator[Batch]:
        yield from original(dataset, batch_size, max_seq_length, False, seed, comm_group)
        if rest:
            yield from original(rest, len(rest), max_seq_length)

    count = empty = 0
    why = f"no target token within the first {max_seq_length} (max_seq_length)"
    try:
        while True:
            for batch in one_pass(seed):
                # The first token of an example is never a target.
                has_target = any(max(start, 1) < end for start, end in np.array(batch[1]))
                count, empty = count + 1, empty + (not has_target)
                if has_target or in_step:
                    yield batch
            if empty == count and not in_step:
                raise ValueError(f"Every batch of the data set has {why}.")
            if not loop:
                return
            seed = None
    finally:
        if empty:
            where = f" on rank {rank}" if ranks > 1 else ""
            print(f"Skipped {empty} of {count} batches{where}, which had {why}.")


def _left_over(dataset: Any, batch_size: int) -> list[Any]:
    """The examples that mlx-lm never uses, since they come after its last full batch."""
    is_lazy = isinstance(dataset, CacheDataset)
    length = dataset.itemlen if is_lazy else lambda index: len(dataset[index][0])
    order = sorted(range(len(dataset)), key=length)
    return [dataset[index] for index in order[len(order) - len(order) % batch_size :]]


def _arguments(original: Callable[..., Any], /, *args: Any, **options: Any) -> dict[str, Any]:
    """A call's arguments by name. The defaults were bound before their functions were replaced."""
    call = inspect.signature(original).bind(*args, **options)
    call.arguments.setdefault("loss", trainer.default_loss)
    call.arguments.setdefault("iterate_batches", trainer.iterate_batches)
    call.apply_defaults()
    return call.arguments


def evaluate(original: Callable[..., float], *args: Any, **options: Any) -> float:
    """Use this module's loss and batches by default."""
    return original(**_arguments(original, *args, **options))


class _SavingChecked:
    """The trainer's arguments. It reads `adapter_file` just before each save, and only then."""

    def __init__(self, arguments: Any, model: nn.Module) -> None:
        self._arguments, self._model = arguments, model

    def __getattr__(self, name: str) -> Any:
        return getattr(self._arguments, name)

    @property
    def adapter_file(self) -> Any:
        file = self._arguments.adapter_file
        if name := not_finite(tree_flatten(self._model.trainable_parameters(), destination={})):
            raise FloatingPointError(
                f"Training has diverged: {name} is no longer finite, so {file} is left as it was. "
                "Try a lower learning rate."
            )
        return file


def train(original: Callable[..., None], /, *args: Any, **options: Any) -> None:
    """Also scale a float16 model's loss, and check the weights before each save."""
    call = _arguments(original, *args, **options)
    call["args"] = _SavingChecked(call["args"], call["model"])
    if all(part.dtype != mx.float16 for _, part in tree_flatten(call["model"].parameters())):
        return original(**call)
    scaler = LossScaler(call["optimizer"])
    original(**call | {"optimizer": scaler, "loss": scaler.scaled(call["loss"])})
    if overflows := scaler.overflows.item():
        rprint(f"Left out {overflows} gradients that overflowed float16 while the loss was scaled.")
