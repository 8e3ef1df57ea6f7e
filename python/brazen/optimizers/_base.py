"""The bookkeeping that every optimizer shares: state, schedules and the walk over parameters."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import brazen.core as mx
from brazen.nn.layers.base import Module
from brazen.utils import tree_flatten, tree_map, tree_merge, tree_unflatten

Schedule = Callable[[mx.array], mx.array]


class Optimizer:
    """Turns gradients into new parameters.

    `state` is a tree like the parameters with a dict in the place of each, beside "step" and
    "learning_rate". A subclass defines `init_single` and `apply_single`. `schedulers` maps
    further entries of the state to functions of the step.
    """

    def __init__(self, schedulers: dict[str, Schedule] | None = None) -> None:
        self._initialized = False
        self._state: dict[str, Any] = {"step": mx.array(0, mx.uint64)}
        self._schedulers = dict(schedulers or {})

    def update(self, model: Module, gradients: dict[str, Any]) -> None:
        """Take one step on the model's parameters, in place."""
        model.update(self.apply_gradients(gradients, model))

    def init(self, parameters: dict[str, Any]) -> None:
        """Create the state of each parameter that has none. The first step does so by itself."""
        for name in ("step", "learning_rate", *self._schedulers):
            if name in parameters and isinstance(self._state.get(name), mx.array):
                raise ValueError(
                    f"[{type(self).__name__}] A top-level parameter cannot be named '{name}', "
                    "which the optimizer's state uses."
                )
        self._filled(parameters, self._state)
        self._initialized = True

    def _filled(self, parameters: Any, state: Any) -> Any:
        """`state`, grown in place to cover `parameters`: a compiled step may have captured it."""
        if isinstance(parameters, list | tuple):
            state = state if isinstance(state, list) else list(state or ())
            state += [{} for _ in range(len(parameters) - len(state))]
            for index, child in enumerate(parameters):
                state[index] = self._filled(child, state[index])
            return state
        if not isinstance(state, dict):
            # A saved dict whose keys are all numbers comes back from its paths as a list.
            state = {str(index): entry for index, entry in enumerate(state or ()) if entry}
        if isinstance(parameters, dict):
            for key, child in parameters.items():
                state[key] = self._filled(child, state.get(key))
        elif not state:
            self.init_single(parameters, state)
        return state

    def init_single(self, parameter: mx.array, state: dict[str, Any]) -> None:
        """Fill in the empty state of one parameter."""
        raise NotImplementedError(f"[{type(self).__name__}] init_single is not defined.")

    def apply_gradients(self, gradients: dict[str, Any], parameters: dict[str, Any]) -> Any:
        """Take one step, and return the new values of the parameters that have gradients."""
        # A compiled first step that raises takes back what it had added to the state.
        if not self._initialized or not all(name in self._state for name in gradients):
            self.init(gradients)
        for name, schedule in self._schedulers.items():
            self.state[name] = schedule(self.step)
        self.state["step"] = self.step + 1
        return tree_map(self.apply_single, gradients, parameters, self.state)

    def apply_single(
        self, gradient: mx.array, parameter: mx.array, state: dict[str, Any]
    ) -> mx.array:
        """Return one parameter's new value, and advance its state."""
        raise NotImplementedError(f"[{type(self).__name__}] apply_single is not defined.")

    @property
    def state(self) -> dict[str, Any]:
        """The live state: evaluate it, capture it in `compile`, save it, or assign a saved one."""
        return self._state

    @state.setter
    def state(self, state: dict[str, Any]) -> None:
        self._initialized = False
        self._state = state

    @property
    def step(self) -> mx.array:
        """How many steps have been taken."""
        return self.state["step"]

    @property
    def learning_rate(self) -> mx.array:
        """The rate of the latest step. A schedule overwrites an assigned one at the next."""
        return self.state["learning_rate"]

    @learning_rate.setter
    def learning_rate(self, learning_rate: float | mx.array) -> None:
        self.state["learning_rate"] = mx.array(learning_rate)

    def _maybe_schedule(self, name: str, param: float | Schedule) -> None:
        """Put a constant, or a function of the step, in the state. Subclasses rely on the name."""
        if callable(param):
            self._schedulers[name] = param
            self.state[name] = param(self.step)
        else:
            self.state[name] = mx.array(param)


class MultiOptimizer(Optimizer):
    """Gives each parameter to the first optimizer whose `filter(path, gradient)` accepts it.

    The last optimizer has no filter and takes the rest.
    """

    def __init__(
        self,
        optimizers: Sequence[Optimizer],
        filters: Sequence[Callable[[str, mx.array], bool]] = [],
    ) -> None:
        super().__init__()
        if len(filters) != len(optimizers) - 1:
            raise ValueError(
                f"[MultiOptimizer] {len(optimizers)} optimizers need one filter fewer, "
                f"but there are {len(filters)}."
            )
        self.optimizers = optimizers
        self.filters = [*filters, lambda path, value: True]

    def _shares(self, tree: dict[str, Any]) -> list[tuple[Optimizer, Any]]:
        shares: list[list[tuple[str, Any]]] = [[] for _ in self.optimizers]
        for path, value in tree_flatten(tree):
            owner = next(at for at, accepts in enumerate(self.filters) if accepts(path, value))
            shares[owner].append((path, value))
        return [
            (optimizer, tree_unflatten(share) or {})
            for optimizer, share in zip(self.optimizers, shares, strict=True)
        ]

    def init(self, parameters: dict[str, Any]) -> None:
        """Create each optimizer's state for its share of the parameters."""
        for optimizer, share in self._shares(parameters):
            optimizer.init(share)

    def apply_gradients(self, gradients: dict[str, Any], parameters: dict[str, Any]) -> Any:
        """Take one step of each optimizer, and return all the new values as one tree."""
        results = [
            optimizer.apply_gradients(share, parameters)
            for optimizer, share in self._shares(gradients)
        ]
        return reduce(tree_merge, results)

    @property
    def state(self) -> dict[str, Any]:
        """{"states": the state of each optimizer}"""
        return {"states": [optimizer.state for optimizer in self.optimizers]}

    @state.setter
    def state(self, state: dict[str, Any]) -> None:
        if len(state.get("states", ())) != len(self.optimizers):
            raise ValueError(
                f"[MultiOptimizer] The state must have {len(self.optimizers)} entries in 'states'."
            )
        for optimizer, own in zip(self.optimizers, state["states"], strict=True):
            optimizer.state = own

    @property
    def step(self) -> mx.array:
        """How many steps have been taken."""
        return self.optimizers[0].step

    @property
    def learning_rate(self) -> mx.array:
        """The first optimizer's rate. Assigning sets that of all."""
        return self.optimizers[0].learning_rate

    @learning_rate.setter
    def learning_rate(self, learning_rate: float | mx.array) -> None:
        for optimizer in self.optimizers:
            optimizer.learning_rate = learning_rate
