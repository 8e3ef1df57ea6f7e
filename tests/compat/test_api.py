"""Every public name of the wheel's core exists here, and takes every call that the wheel's does."""

import ast
import re
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest

import brazen.core as mx
from compat.batches import each_on_wheel
from support.mlx_wheel import on_brazen, on_wheel

# Metal, custom CUDA kernels and collectives, which need peers, cannot be called here. Their names
# and signatures are still compared.
UNAVAILABLE = r"metal\.|fast\.\w+_kernel|distributed\."

# Not called with made-up arguments, since they change the process or write files.
STATEFUL = r"set_|save|export|clear_|reset_|(en|dis)able_|new_|config\.|random\.seed|.*__"


def public_names(m):
    """Each dotted name, with its signatures and their defaults, or else its value or kind."""
    import inspect

    def described(item):
        if inspect.ismodule(item) or inspect.isclass(item):
            return "namespace"
        if overloads := getattr(item, "__nb_signature__", None):
            return [(entry[0], [repr(value) for value in entry[2] or ()]) for entry in overloads]
        if callable(item):
            return "callable"
        return "attribute" if inspect.isdatadescriptor(item) else repr(item)

    def listed(owner, prefix):
        for name in dir(owner):
            item = getattr(owner, name)
            special = name.startswith("__") and inspect.isclass(owner) and callable(item)
            if name.startswith("_") and not special:
                continue
            if name in ("__class__", "__init_subclass__", "__subclasshook__", "__new__"):
                continue
            yield prefix + name, described(item)
            if inspect.ismodule(item) or inspect.isclass(item):
                yield from listed(item, f"{prefix}{name}.")

    return dict(listed(m.mx, ""))


@dataclass
class Parameter:
    name: str
    annotation: str
    default: str | None
    by_position: bool = True
    by_name: bool = True


def split_outside_brackets(text, separator):
    parts, depth = [""], 0
    for character in text:
        depth += (character in "([") - (character in ")]")
        if character == separator and depth == 0:
            parts.append("")
        else:
            parts[-1] += character
    return [part.strip() for part in parts]


def parameters_of(signature, defaults):
    """Reads a printed signature, whose annotations are not always valid Python."""
    inside = re.match(r"def \w+\((.*)\)", signature.split(") ->")[0].removesuffix(")") + ")")[1]
    parameters, by_position = [], True
    for text in filter(None, split_outside_brackets(inside, ",")):
        if text == "/":
            for earlier in parameters:
                earlier.by_name = False
            continue
        head, *default = split_outside_brackets(text, "=")
        name, _, annotation = (part.strip() for part in head.partition(":"))
        default = re.sub(r"\\=?(\d+)", lambda at: defaults[int(at[1])], "=".join(default))
        if name not in ("*", "self"):
            parameters.append(Parameter(name, annotation, default or None, by_position))
        by_position &= not name.startswith("*")
    return parameters


def value_of(default):
    """Lets 0 equal 0.0, and [] equal ()."""
    try:
        value = ast.literal_eval(default)
    except (ValueError, SyntaxError):
        return default.rpartition(".")[2]
    return tuple(value) if isinstance(value, list) else value


def shortfalls(ours, theirs):
    """The ways in which a call written for one of the wheel's overloads could fail on ours."""
    named = {parameter.name: parameter for parameter in ours}
    for position, wanted in enumerate(theirs):
        if wanted.name.startswith("*"):
            if not any(name.count("*") == wanted.name.count("*") for name in named):
                yield f"lacks {wanted.name}"
            continue
        if wanted.by_position:
            found = ours[position] if position < len(ours) and ours[position].by_position else None
        else:
            found = named.get(wanted.name)
        if found is None or (wanted.by_name and (found.name, found.by_name) != (wanted.name, True)):
            yield f"lacks {wanted.name}"
        elif wanted.default and value_of(found.default or "required") != value_of(wanted.default):
            yield f"{wanted.name} defaults to {found.default}, not {wanted.default}"
    yield from (
        f"requires {extra.name}"
        for extra in ours[len(theirs) :]
        if extra.default is None and not extra.name.startswith("*")
    )


@pytest.fixture(scope="module")
def theirs():
    names = on_wheel(public_names)
    assert len(names) > 500, names
    return names


@pytest.fixture(scope="module")
def ours():
    return on_brazen(public_names)


def test_no_name_is_missing(ours, theirs):
    missing = sorted(theirs.keys() - ours.keys())
    assert not missing, " ".join(missing)


def test_constants_and_kinds(ours, theirs):
    def kind(description):
        return "callable" if isinstance(description, list) else description

    both = theirs.keys() & ours.keys()
    assert {name: kind(ours[name]) for name in both} == {name: kind(theirs[name]) for name in both}


def test_signatures(ours, theirs):
    faults = []
    for name, overloads in theirs.items():
        if not isinstance(overloads, list) or not isinstance(ours.get(name), list):
            continue  # Slots have no printed signature.
        for overload in overloads:
            wanted = parameters_of(*overload)
            best = min(
                (list(shortfalls(parameters_of(*own), wanted)) for own in ours[name]), key=len
            )
            faults += [f"{name} {fault}" for fault in best]
    assert not faults, "\n".join(faults)


# A value for a required parameter, by the first of these words in its annotation.
SAMPLES = {
    "list[array]": "[x]",
    "array": "x",
    "Callable": "abs",
    "Dtype": "mx.float32",
    "Device": "mx.cpu",
    "Sequence": "(1,)",
    "tuple": "(1,)",
    "str": "'a'",
    "": "1",
}
# What users pass where a signature promises less.
STAND_INS = (
    "None", "True", "1", "1.0", "(1,)", "[1]", "(1, 1)", "[(1, 1)]", "range(1, 2)", "(x,)", "x",
    "np.int64(1)", "np.float32(1)", "np.bool_(1)", "np.ones(1, int)", "mx.array(1)", "mx.array(1.)",
)  # fmt: skip


def calls_of(name, parameters):
    """Calls that pass each parameter by position, by name, and as each of the stand-ins."""
    function = f"x.{name.removeprefix('array.')}" if name.startswith("array.") else f"mx.{name}"
    parameters = [each for each in parameters if not each.name.startswith("*")]

    def sample(parameter):
        if parameter.default:
            return re.sub(r"^(mlx\.core\.)?(?=(b?float|int)\d)", "mx.", parameter.default)
        return next(value for word, value in SAMPLES.items() if word in parameter.annotation)

    values = {each.name: sample(each) for each in parameters}
    required = {each.name for each in parameters if each.default is None}

    def call(positional_count, changes):
        items = list((values | changes).items())
        texts = [value for _, value in items[:positional_count]]
        wanted = required | changes.keys()
        texts += [f"{key}={value}" for key, value in items[positional_count:] if key in wanted]
        return f"{function}({', '.join(texts)})"

    for count in range(len(parameters) + 1):
        yield call(count, {})
    usual = sum(not each.by_name or (each.by_position and not each.default) for each in parameters)
    for key, value in values.items():
        for stand_in in (value,) if key == "stream" else (value, *STAND_INS):
            yield call(usual, {key: stand_in})


# The wheel builds a graph for these, and then fails, reads stray memory or misreads the argument.
REFUSED_ON_PURPOSE = {
    r"mx\.as_strided\(x, (offset|strides)=": "ValueError",
    r"mx\.(take|put)_along_axis\(x, (indices=)?(x|mx\.array\(1\.\))": "ValueError",
    r"mx\.(gather_)?qqmm\(": "ValueError",
    r"mx\.full_like\(mx\.array\(1\.?\), x\)": "ValueError",
    r"mx\.pad\(.*constant_values=x": "ValueError",
    # An integer is not a device.
    r"mx\.(\w*stream|synchronize|is_available|device_\w+)\((\w+=)?(1|True|\w+\.\w+\(1\))\)": (
        "TypeError"
    ),
}


def intended_error(call):
    return next((error for form, error in REFUSED_ON_PURPOSE.items() if re.match(form, call)), None)


def failure(m, call):
    """The type of the call's exception, or None. Nothing is evaluated."""
    mx = m.mx
    try:
        eval(call, {"mx": mx, "np": m.np, "x": mx.ones((2, 2))})
    except Exception as error:
        return type(error).__name__


def test_calls_that_the_wheel_takes(ours, theirs):
    """Printed signatures are written by hand, and often say less than a function accepts."""
    calls = {
        call
        for name, overloads in theirs.items()
        if isinstance(overloads, list) and name in ours
        if not re.match(f"{UNAVAILABLE}|{STATEFUL}|[A-Z]|custom_function\\.", name)
        for overload in overloads
        for call in calls_of(name, parameters_of(*overload))
    }
    calls = sorted(calls)
    errors = each_on_wheel(failure, calls)
    taken = [call for call, error in zip(calls, errors, strict=True) if error is None]
    assert len(taken) > 2000
    here = SimpleNamespace(mx=mx, np=np)
    refused = [
        f"{call}: {error}"
        for call in taken
        if (error := failure(here, call)) and error != intended_error(call)
    ]
    assert not refused, "\n".join(refused)
