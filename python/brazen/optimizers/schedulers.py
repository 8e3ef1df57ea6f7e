"""Learning-rate schedules: functions from the step to a value."""

import math
from collections.abc import Sequence

import brazen.core as mx
from brazen.optimizers._base import Schedule


def _require_steps(op: str, name: str, steps: int) -> None:
    if steps <= 0:
        raise ValueError(f"[{op}] {name} must be positive, but is {steps}.")


def exponential_decay(init: float, decay_rate: float) -> Schedule:
    """Multiplies by `decay_rate` at every step."""
    return lambda step: init * decay_rate**step


def step_decay(init: float, decay_rate: float, step_size: int) -> Schedule:
    """Multiplies by `decay_rate` once every `step_size` steps."""
    _require_steps("step_decay", "step_size", step_size)
    return lambda step: init * decay_rate ** (step // step_size)


def cosine_decay(init: float, decay_steps: int, end: float = 0.0) -> Schedule:
    """Half a cosine wave from `init` to `end` over `decay_steps`, then constant."""
    _require_steps("cosine_decay", "decay_steps", decay_steps)

    def schedule(step: mx.array) -> mx.array:
        angle = mx.minimum(step, decay_steps) * (math.pi / decay_steps)
        return end + (init - end) * 0.5 * (1 + mx.cos(angle))

    return schedule


def linear_schedule(init: float, end: float, steps: int) -> Schedule:
    """A straight line from `init` to `end` over `steps`, then constant."""
    _require_steps("linear_schedule", "steps", steps)
    return lambda step: init + mx.minimum(step, steps) * ((end - init) / steps)


def join_schedules(schedules: Sequence[Schedule], boundaries: Sequence[int]) -> Schedule:
    """Switches to the next schedule at each boundary, and counts its steps from there."""
    if len(schedules) != len(boundaries) + 1:
        raise ValueError(
            "[join_schedules] There must be one more schedule than boundaries, "
            f"but there are {len(schedules)} and {len(boundaries)}."
        )

    def schedule(step: mx.array) -> mx.array:
        value = schedules[0](step)
        for start, later in zip(boundaries, schedules[1:], strict=True):
            value = mx.where(step < start, value, later(step - start))
        return value

    return schedule
