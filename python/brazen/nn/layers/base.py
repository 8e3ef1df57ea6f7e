"""Module, the container that every layer and model derives from."""

from __future__ import annotations

import os
import textwrap
from collections.abc import Callable, Iterable
from typing import Any, Self

import brazen.core as mx
from brazen.utils import tree_flatten

# Called with the module that owns a value, the value's dotted path within it, and the value.
Filter = Callable[["Module", str, Any], bool]


class Module(dict[str, Any]):
    """A tree of arrays and other modules that can list, replace, freeze and save them.

    Arrays, lists, tuples and dicts assigned as attributes become the dict's items. An array
    among them, or within their lists and dicts, is a parameter unless the attribute's name
    starts with an underscore. Subclasses call `super().__init__()` and define `__call__`.
    """

    __call__: Callable

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.__getattr__ is _GETATTR and cls.__getattribute__ is dict.__getattribute__:
            mx._read_items_as_attributes(cls)

    def __init__(self) -> None:
        self._no_grad: set[str] = set()
        self._training = True

    @property
    def training(self) -> bool:
        """Whether the module is in training mode, as it is when new."""
        return self._training

    @property
    def state(self) -> Self:
        """The module itself, as a live tree to hand to `eval` or `compile`."""
        return self

    def _extra_repr(self) -> str:
        return ""

    def __repr__(self) -> str:
        opening = f"{type(self).__name__}({self._extra_repr()}"
        lines = [
            textwrap.indent(f"({path}): {child!r}", "  ") for path, child in self._named_children()
        ]
        return "\n".join([opening, *lines, ")"]) if lines else f"{opening})"

    def __getattr__(self, key: str) -> Any:
        try:
            return self[key]
        except KeyError:
            pass
        # Looking again reports the true cause when a property is what failed.
        return object.__getattribute__(self, key)

    def __setattr__(self, key: str, val: Any) -> None:
        if isinstance(val, (mx.array, dict, list, tuple)):
            self.__dict__.pop(key, None)
            self[key] = val
        else:
            object.__setattr__(self, key, val)
            self.pop(key, None)

    def __delattr__(self, name: str) -> None:
        if name in self:
            del self[name]
        else:
            object.__delattr__(self, name)

    def load_weights(
        self,
        file_or_weights: str | os.PathLike | Iterable[tuple[str, mx.array]],
        strict: bool = True,
    ) -> Self:
        """Set parameters from a .safetensors or .npz file, or from (path, array) pairs.

        If `strict`, paths and shapes must be exactly the module's, or nothing is changed.
        """
        if isinstance(file_or_weights, str | os.PathLike):
            weights = mx.load(os.fspath(file_or_weights))
            if not isinstance(weights, dict):
                raise ValueError(f"[load_weights] {file_or_weights} holds no named arrays.")
        else:
            weights = dict(file_or_weights)
        if strict:
            _check_weights(weights, tree_flatten(self.parameters(), destination={}))
        _replace(self, _nest_like(self, weights), _PARAMETERS, strict=False)
        return self

    def save_weights(self, file: str | os.PathLike) -> None:
        """Write the parameters to a .safetensors or .npz file."""
        file = os.fspath(file)
        weights = tree_flatten(self.parameters(), destination={})
        if file.endswith(".safetensors"):
            mx.save_safetensors(file, weights)
        elif file.endswith(".npz"):
            mx.savez(file, **weights)
        else:
            raise ValueError(f"[save_weights] The name {file} must end in .safetensors or .npz.")

    @staticmethod
    def is_module(value: Any) -> bool:
        """Whether `value` is a Module; handy as `is_leaf` for the tree functions."""
        return isinstance(value, Module)

    @staticmethod
    def valid_child_filter(module: Module, key: str, value: Any) -> bool:
        """Keeps modules and the containers that may hold them."""
        return isinstance(value, (dict, list))

    @staticmethod
    def valid_parameter_filter(module: Module, key: str, value: Any) -> bool:
        """Keeps parameters and the containers that may hold them."""
        return isinstance(value, (mx.array, dict, list)) and not key.startswith("_")

    @staticmethod
    def trainable_parameter_filter(module: Module, key: str, value: Any) -> bool:
        """Keeps what `valid_parameter_filter` does, unless it is frozen."""
        return Module.valid_parameter_filter(module, key, value) and key not in module._no_grad

    def filter_and_map(
        self, filter_fn: Filter, map_fn: Callable | None = None, is_leaf_fn: Filter | None = None
    ) -> dict[str, Any]:
        """Copy the tree, keeping what `filter_fn` accepts and passing leaves through `map_fn`.

        A rejected attribute is left out. A rejected entry of a list or plain dict becomes {}, so
        that the others keep their places.
        """

        def members(owner: Module) -> dict[str, Any]:
            return {
                key: visit(owner, key, value)
                for key, value in owner.items()
                if filter_fn(owner, key, value)
            }

        def entry(owner: Module, path: str, value: Any) -> Any:
            return visit(owner, path, value) if filter_fn(owner, path, value) else {}

        def visit(owner: Module, path: str, value: Any) -> Any:
            is_container = isinstance(value, (dict, list))
            if is_leaf_fn(owner, path, value) if is_leaf_fn else not is_container:
                return map_fn(value) if map_fn else value
            if isinstance(value, Module):
                return members(value)
            if isinstance(value, dict):
                return {key: entry(owner, f"{path}.{key}", item) for key, item in value.items()}
            if isinstance(value, list):
                return [entry(owner, f"{path}.{at}", item) for at, item in enumerate(value)]
            raise RuntimeError(
                f"[filter_and_map] '{path}' is a {type(value).__name__}, which filter_fn accepts "
                "but is_leaf_fn does not."
            )

        return members(self)

    def parameters(self) -> dict[str, Any]:
        """All parameters, frozen or not, as nested dicts and lists."""
        return self.filter_and_map(self.valid_parameter_filter)

    def trainable_parameters(self) -> dict[str, Any]:
        """The parameters that are not frozen, as nested dicts and lists."""
        return self.filter_and_map(self.trainable_parameter_filter)

    def children(self) -> dict[str, Any]:
        """The modules directly below this one, as nested dicts and lists."""
        return self.filter_and_map(
            self.valid_child_filter, is_leaf_fn=lambda _, __, value: isinstance(value, Module)
        )

    def leaf_modules(self) -> dict[str, Any]:
        """The descendants whose own children, if they have any, hold no data."""

        def is_leaf(_: Module, __: str, value: Any) -> bool:
            return isinstance(value, Module) and not tree_flatten(value.children())

        return self.filter_and_map(self.valid_child_filter, is_leaf_fn=is_leaf)

    def _named_children(self) -> list[tuple[str, Module]]:
        return tree_flatten(self.children(), is_leaf=self.is_module)

    def named_modules(self) -> list[tuple[str, Module]]:
        """(path, module) for this module and all below it: parents first, last child first."""
        found: list[tuple[str, Module]] = []
        self.apply_to_modules(lambda path, module: found.append((path, module)))
        return found

    def modules(self) -> list[Module]:
        """This module and all below it."""
        return [module for _, module in self.named_modules()]

    def apply_to_modules(self, apply_fn: Callable[[str, Module], Any]) -> Self:
        """Call `apply_fn(path, module)` on this module and all below it.

        A module's children are looked up after its call, so `apply_fn` may replace them.
        """
        pending: list[tuple[str, Module]] = [("", self)]
        while pending:
            path, module = pending.pop()
            apply_fn(path, module)
            stem = f"{path}." if path else ""
            pending += [(stem + name, child) for name, child in module._named_children()]
        return self

    def update(self, parameters: Any, strict: bool = True) -> Self:  # type: ignore[override]
        """Replace the parameters that the tree names. If `strict`, each must exist."""
        _replace(self, parameters, _PARAMETERS, strict)
        return self

    def update_modules(self, modules: Any, strict: bool = True) -> Self:
        """Replace the descendants that the tree names. If `strict`, each must exist."""
        _replace(self, modules, _MODULES, strict)
        return self

    def apply(
        self, map_fn: Callable[[mx.array], mx.array], filter_fn: Filter | None = None
    ) -> Self:
        """Replace each parameter that `filter_fn` accepts with `map_fn(parameter)`."""
        mapped = self.filter_and_map(filter_fn or Module.valid_parameter_filter, map_fn)
        return self.update(mapped)

    def set_dtype(
        self,
        dtype: mx.Dtype,
        predicate: Callable[[mx.Dtype], bool] | None = lambda x: mx.issubdtype(x, mx.floating),
    ) -> None:
        """Cast the parameters whose dtype `predicate` accepts: by default, the floating ones."""
        self.apply(lambda x: x.astype(dtype) if predicate is None or predicate(x.dtype) else x)

    def _own_parameter_paths(self) -> list[str]:
        def is_own(module: Module, key: str, value: Any) -> bool:
            # Not `self`, which the walk's closures would keep until the next collection.
            return not module.is_module(value) and module.valid_parameter_filter(module, key, value)

        return [path for path, _ in tree_flatten(self.filter_and_map(is_own))]

    def freeze(
        self, *, recurse: bool = True, keys: str | list[str] | None = None, strict: bool = False
    ) -> Self:
        """Stop training all parameters, or the members named in `keys`, such as "bias".

        `recurse` takes in the modules below. If `strict`, some module must have each key.
        """
        modules: list[Module] = self.modules() if recurse else [self]
        names = _member_names("freeze", modules, keys, strict)
        for module in modules:
            module._no_grad.update(module._own_parameter_paths() if keys is None else names)
        return self

    def unfreeze(
        self, *, recurse: bool = True, keys: str | list[str] | None = None, strict: bool = False
    ) -> Self:
        """Undo `freeze`, with the same arguments."""
        modules: list[Module] = self.modules() if recurse else [self]
        names = _member_names("unfreeze", modules, keys, strict)
        for module in modules:
            if keys is None:
                module._no_grad.clear()
            else:
                module._no_grad.difference_update(names)
        return self

    def _set_training_mode(self, mode: bool) -> None:
        self._training = mode

    def train(self, mode: bool = True) -> Self:
        """Put this module and all below it in training mode, or take them out of it."""
        return self.apply_to_modules(lambda _, module: module._set_training_mode(mode))

    def eval(self) -> Self:
        """Leave training mode: dropout stops, and batch norm uses its running statistics."""
        return self.train(False)


# For `_replace`: the op and the noun that its errors name, and the type that it replaces.
_GETATTR = Module.__getattr__
_PARAMETERS = ("update", "parameter", mx.array)
_MODULES = ("update_modules", "module", Module)


def _member_names(op: str, modules: list[Module], keys: Any, strict: bool) -> list[str]:
    names = [keys] if isinstance(keys, str) else list(keys or ())
    for name in names:
        if strict and not any(name in module for module in modules):
            raise KeyError(f"[{op}] No module here has a member named '{name}'.")
    return names


def _check_weights(given: dict[str, Any], wanted: dict[str, mx.array]) -> None:
    for paths, problem in (
        (given.keys() - wanted.keys(), "not in the model"),
        (wanted.keys() - given.keys(), "missing"),
    ):
        if paths:
            listing = ",\n".join(sorted(paths))
            raise ValueError(f"[load_weights] {len(paths)} parameters are {problem}:\n{listing}.")
    for path, value in given.items():
        if not isinstance(value, mx.array):
            raise ValueError(f"[load_weights] {path} is a {type(value).__name__}, not an array.")
        if value.shape != wanted[path].shape:
            raise ValueError(
                f"[load_weights] {path} has shape {value.shape}, "
                f"but the model needs {wanted[path].shape}."
            )


def _nest_like(tree: Any, flat: dict[str, Any], path: str = "") -> Any:
    """Arrange flat weights as `tree` is arranged, leaving out those that have no place in it.

    Paths alone cannot tell a list from a dict keyed by numbers, nor a dot within a key from one
    between keys; and a file's huge index must not size a list.
    """
    if isinstance(tree, dict):
        return {key: _nest_like(child, flat, f"{path}.{key}") for key, child in tree.items()}
    if isinstance(tree, list):
        return [_nest_like(child, flat, f"{path}.{index}") for index, child in enumerate(tree)]
    return flat.get(path[1:], {})


def _replace(
    target: Any, source: Any, kind: tuple[str, str, type], strict: bool, path: str = ""
) -> None:
    """Overwrite the leaves of one kind in `target` with what `source` holds in their places."""
    op, noun, leaf_type = kind
    if not isinstance(source, (dict, list)) or not isinstance(target, (dict, list)):
        is_placeholder = type(source) is dict and not source
        if strict and not is_placeholder:
            raise ValueError(
                f"[{op}] Cannot put a {type(source).__name__} in the place of "
                f"'{path[1:] or 'the module'}', which is a {type(target).__name__}."
            )
        return

    by_name = isinstance(source, dict)
    for key, new in source.items() if isinstance(source, dict) else enumerate(source):
        if by_name:
            exists = isinstance(target, dict) and key in target
        else:
            exists = isinstance(target, list) and key < len(target)
        if not exists:
            if strict:
                raise ValueError(f"[{op}] The module has no {noun} '{f'{path}.{key}'[1:]}'.")
        elif isinstance(new, leaf_type) and isinstance(target[key], leaf_type):
            target[key] = new
        else:
            _replace(target[key], new, kind, strict, f"{path}.{key}")
