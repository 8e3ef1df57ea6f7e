"""Every public function, class and method has a docstring, and the stubs repeat those of core."""

import ast
import enum
import importlib
import inspect
import pkgutil
from pathlib import Path

import pytest

import brazen.core as mx


def modules_of(name):
    module = importlib.import_module(name)
    if module is mx:
        return [mx, *(m for name, m in vars(mx).items() if inspect.ismodule(m) and is_public(name))]
    below = pkgutil.walk_packages(getattr(module, "__path__", []), f"{name}.")
    return [
        module,
        *(importlib.import_module(each.name) for each in below if "._" not in each.name),
    ]


def is_public(name):
    return not name.startswith("_") or name == "__array_namespace_info__"


def is_ours(item):
    return (getattr(item, "__module__", None) or "").startswith("brazen.")


def is_function(item):
    return inspect.isroutine(item) or type(item).__name__ in ("nb_func", "nb_method")


def public_items(module):
    """(dotted name within the module, item), with what classes inherit from Brazen's own."""
    for name, item in vars(module).items():
        if not (is_public(name) and is_ours(item) and (inspect.isclass(item) or is_function(item))):
            continue
        yield name, item
        if inspect.isclass(item) and not issubclass(item, enum.Enum):
            names = {key for base in item.__mro__ if is_ours(base) for key in vars(base)}
            for key in sorted(filter(is_public, names)):
                member = getattr(item, key)
                if is_function(member) or inspect.isdatadescriptor(member):
                    yield f"{name}.{key}", member


def docstrings(item):
    """One for each overload, without the signatures that nanobind puts into `__doc__`."""
    if inspect.isclass(item):
        return [item.__doc__]
    item = item.fget if isinstance(item, property) else item
    if overloads := getattr(item, "__nb_signature__", None):
        return [overload[1] for overload in overloads]
    return [inspect.getdoc(item)]  # An override may rely on its base's.


@pytest.mark.parametrize(
    ("package", "known"),
    [
        ("brazen.core", {"sin", "savez", "array.shape", "array.sum", "rms_norm", "Group.rank"}),
        ("brazen.nn", {"relu", "Linear", "Conv1d.training", "cross_entropy", "checkpoint"}),
        ("brazen.optimizers", {"Adam.apply_single", "cosine_decay"}),
        ("brazen.utils", {"tree_map"}),
    ],
)
def test_public_names_have_docstrings(package, known):
    missing, seen = [], set()
    for module in modules_of(package):
        missing += [] if module.__doc__ else [module.__name__]
        for name, item in public_items(module):
            seen.add(name)
            missing += [] if all(docstrings(item)) else [f"{module.__name__}.{name}"]
    assert known <= seen
    assert not missing


def definitions(node, prefix=""):
    for child in node.body:
        if isinstance(child, ast.FunctionDef | ast.ClassDef):
            yield prefix + child.name, child
        if isinstance(child, ast.ClassDef):
            yield from definitions(child, f"{child.name}.")


def stub_of(module):
    name = "__init__" if module is mx else module.__name__.rpartition(".")[2]
    return ast.parse((Path(mx.__file__).parent / "core" / f"{name}.pyi").read_text())


def parameter_names(function):
    return [node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)]


@pytest.mark.parametrize("module", modules_of("brazen.core"), ids=lambda module: module.__name__)
def test_stubs_match_the_bindings(module):
    stubs = {}
    for name, node in definitions(stub_of(module)):
        stubs.setdefault(name, []).append(node)
    for name, item in public_items(module):
        if getattr(item, "__name__", None) not in (None, name.rpartition(".")[2]):
            continue  # Another name for a function.
        nodes = stubs[name]
        assert set(docstrings(item)) <= set(map(ast.get_docstring, nodes)), name
        if not is_function(item):
            continue
        # A result typed `object` could not be used at all.
        assert all(ast.unparse(node.returns) != "object" for node in nodes), name
        if overloads := getattr(item, "__nb_signature__", None):
            bound = [ast.parse(each[0].replace("\\", "") + ": ...").body[0] for each in overloads]
            assert list(map(parameter_names, nodes)) == list(map(parameter_names, bound)), name
