"""The tree utilities on generated trees."""

from collections import namedtuple

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from brazen import utils
from support.mlx_wheel import assert_matches_wheel

quick = settings(max_examples=60, derandomize=True, deadline=None, database=None)


def trees(min_size):
    def containers(children):
        keys = st.sampled_from(["a", "b", "_c", "d1"])
        sizes = {"min_size": min_size, "max_size": 3}
        return st.lists(children, **sizes) | st.dictionaries(keys, children, **sizes)

    return st.recursive(st.integers(0, 99), containers, max_leaves=10)


@quick
@given(trees(min_size=1))
def test_unflatten_undoes_flatten(tree):
    assert utils.tree_unflatten(utils.tree_flatten(tree)) == tree
    assert utils.tree_unflatten(utils.tree_flatten(tree, destination={})) == tree


@quick
@given(trees(min_size=1), st.integers(2, 4))
def test_merge_reunites_a_divided_tree(tree, modulus):
    leaves = utils.tree_flatten(tree)
    some = [pair for pair in leaves if pair[1] % modulus]
    rest = [pair for pair in leaves if not pair[1] % modulus]
    assert utils.tree_merge(utils.tree_unflatten(some), utils.tree_unflatten(rest)) == tree


@quick
@given(trees(min_size=0))
def test_agrees_with_the_wheel(tree):
    def walk(m, tree):
        u = m.utils
        return (
            u.tree_map(lambda a, b: a + b, (tree,), (tree, None)),
            u.tree_map(len, [[tree]], is_leaf=lambda x: isinstance(x, list)),
            u.tree_map_with_path(lambda path, x: path, tree),
            u.tree_map_with_path(lambda path, x: path, tree, path="top"),
            u.tree_flatten(tree, ".top", lambda x: isinstance(x, list), [None]),
            u.tree_unflatten(u.tree_flatten(tree)[::-2]),
            u.tree_reduce(lambda a, b: [a, b], tree),
            u.tree_reduce(lambda a, b: a - b, tree, 5),
            u.tree_merge(tree, tree, lambda a, b: a + b),
        )

    assert_matches_wheel(walk, tree, raises=False)


def test_named_tuples_keep_their_type():
    pair = namedtuple("pair", "left right")
    assert utils.tree_map(lambda x: x + 1, pair(1, [2])).right == [3]


def test_clashes_are_named():
    with pytest.raises(ValueError, match=r"'a\.b' is given more than once"):
        utils.tree_unflatten([("a.b", 1), ("a.b", 2)])
    with pytest.raises(ValueError, match="no merge_fn"):
        utils.tree_merge({"a": 1}, {"a": 2})
