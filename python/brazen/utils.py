"""Functions over trees: nested lists, tuples and dicts, with anything else as a leaf."""

from collections.abc import Callable, Iterable
from itertools import zip_longest
from typing import Any

LeafTest = Callable[[Any], bool]
_CONTAINERS = (tuple, list, dict)


def _branches(tree: Any, is_leaf: LeafTest | None) -> Iterable[tuple[Any, Any]] | None:
    """The (key, child) pairs of a container, or None for a leaf."""
    if is_leaf is not None and is_leaf(tree):
        return None
    if not isinstance(tree, _CONTAINERS):
        return None
    return tree.items() if isinstance(tree, dict) else enumerate(tree)


def _rebuild(like: Any, children: list[Any]) -> Any:
    """A container of the same kind as `like`. Dict subclasses become plain dicts."""
    if isinstance(like, dict):
        return dict(zip(like, children, strict=True))
    if hasattr(like, "_fields"):
        return type(like)(*children)
    return type(like)(children)


def _map_alone(fn: Callable, tree: Any) -> Any:
    """A quantized cache is mapped three times in each layer, so its leaves cost no further call."""
    children = tree.values() if isinstance(tree, dict) else tree
    mapped = [_map_alone(fn, it) if isinstance(it, _CONTAINERS) else fn(it) for it in children]
    return _rebuild(tree, mapped)


def tree_map(fn: Callable, tree: Any, *rest: Any, is_leaf: LeafTest | None = None) -> Any:
    """Build a tree shaped like `tree` from `fn(leaf, *others)`.

    `others` are whatever the trees in `rest` hold at the leaf's place. They may have more
    entries than `tree`, or go deeper.
    """
    if not rest and is_leaf is None and isinstance(tree, _CONTAINERS):
        return _map_alone(fn, tree)
    branches = _branches(tree, is_leaf)
    if branches is None:
        return fn(tree, *rest)
    children = [
        tree_map(fn, child, *[other[key] for other in rest], is_leaf=is_leaf)
        for key, child in branches
    ]
    return _rebuild(tree, children)


def tree_map_with_path(
    fn: Callable, tree: Any, *rest: Any, is_leaf: LeafTest | None = None, path: Any = None
) -> Any:
    """Like `tree_map`, but `fn` first gets the leaf's dotted path, which starts with `path`."""
    branches = _branches(tree, is_leaf)
    if branches is None:
        return fn(path, tree, *rest)
    stem = f"{path}." if path else ""
    children = [
        tree_map_with_path(
            fn, child, *[other[key] for other in rest], is_leaf=is_leaf, path=f"{stem}{key}"
        )
        for key, child in branches
    ]
    return _rebuild(tree, children)


def tree_flatten(
    tree: Any,
    prefix: str = "",
    is_leaf: LeafTest | None = None,
    destination: list[tuple[str, Any]] | dict[str, Any] | None = None,
) -> Any:
    """List the leaves as (dotted path, leaf) pairs, or add them to `destination` and return it.

    Paths are `prefix` + "." + keys, less the first character: pass ".model" to get "model.x".
    """
    if not isinstance(destination, list | dict | None):
        raise ValueError(
            "[tree_flatten] The destination must be a list, a dict or None, "
            f"not {type(destination).__name__}."
        )
    leaves: list[tuple[str, Any]] = []
    _collect_leaves(tree, prefix, is_leaf, leaves)
    if destination is None:
        return leaves
    if isinstance(destination, list):
        destination.extend(leaves)
    else:
        destination.update(leaves)
    return destination


def _collect_leaves(
    tree: Any, path: str, is_leaf: LeafTest | None, leaves: list[tuple[str, Any]]
) -> None:
    branches = _branches(tree, is_leaf)
    if branches is None:
        leaves.append((path[1:], tree))
        return
    for key, child in branches:
        _collect_leaves(child, f"{path}.{key}", is_leaf, leaves)


def tree_unflatten(tree: Iterable[tuple[str, Any]] | dict[str, Any]) -> Any:
    """Undo `tree_flatten`. A level whose keys are all indices is a list, with {} in its gaps."""
    pairs = list(tree.items() if isinstance(tree, dict) else tree)
    return _nest(pairs, "")


def _nest(pairs: list[tuple[str, Any]], where: str) -> Any:
    if pairs and not any(path for path, _ in pairs):
        if len(pairs) > 1:
            raise ValueError(f"[tree_unflatten] The path '{where[1:]}' is given more than once.")
        return pairs[0][1]

    groups: dict[str, list[tuple[str, Any]]] = {}
    for path, leaf in pairs:
        head, _, tail = path.partition(".")
        groups.setdefault(head, []).append((tail, leaf))
    children = {head: _nest(group, f"{where}.{head}") for head, group in groups.items()}

    by_index = {int(head): child for head, child in children.items() if head.isdecimal()}
    if len(by_index) < len(children):
        return children
    return [by_index.get(index, {}) for index in range(max(by_index, default=-1) + 1)]


def tree_reduce(
    fn: Callable[[Any, Any], Any],
    tree: Any,
    initializer: Any = None,
    is_leaf: LeafTest | None = None,
) -> Any:
    """Fold the leaves with `fn(total, leaf)`. Without an initializer the first leaf starts it."""
    branches = _branches(tree, is_leaf)
    if branches is None:
        return tree if initializer is None else fn(initializer, tree)
    total = initializer
    for _, child in branches:
        total = tree_reduce(fn, child, total, is_leaf)
    return total


def _is_vacant(tree: Any) -> bool:
    return tree is None or (isinstance(tree, dict | list | tuple) and len(tree) == 0)


def tree_merge(tree_a: Any, tree_b: Any, merge_fn: Callable[[Any, Any], Any] | None = None) -> Any:
    """Overlay two trees. None and empty containers give way; `merge_fn` settles other clashes."""
    if _is_vacant(tree_a):
        return tree_b if tree_a is None or not _is_vacant(tree_b) else tree_a
    if _is_vacant(tree_b):
        return tree_a
    if isinstance(tree_a, dict) and isinstance(tree_b, dict):
        return {
            key: tree_merge(tree_a.get(key), tree_b.get(key), merge_fn)
            for key in {**tree_a, **tree_b}
        }
    if isinstance(tree_a, list | tuple) and isinstance(tree_b, list | tuple):
        merged = [tree_merge(a, b, merge_fn) for a, b in zip_longest(tree_a, tree_b)]
        return _rebuild(tree_a, merged)
    if merge_fn is None:
        raise ValueError(
            f"[tree_merge] A {type(tree_a).__name__} and a {type(tree_b).__name__} are in the "
            "same place, and there is no merge_fn to combine them."
        )
    return merge_fn(tree_a, tree_b)
