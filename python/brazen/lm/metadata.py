"""GGUF metadata as plain Python values, checked as they are read."""

import copy
import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

import brazen.core as mx

REQUIRED: Any = object()
ANY: Any = object()
SURROGATE = re.compile(r"[\ud800-\udfff]")


def is_text(value: Any) -> bool:
    """Whether `value` is a string that was UTF-8 in the file. Other bytes arrive as surrogates."""
    return isinstance(value, str) and SURROGATE.search(value) is None


class Metadata:
    """A file's keys. Each getter raises ValueError if its key is absent or has another kind."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self._values = values
        self._read: set[str] = set()
        self.prefix = ""

    def section(self, name: str) -> "Metadata":
        """The keys that start with `name` and a dot."""
        section = copy.copy(self)
        section.prefix += f"{name}."
        return section

    def names(self) -> list[str]:
        """The keys of this section, without its prefix."""
        start = self.prefix
        return [key.removeprefix(start) for key in self._values if key.startswith(start)]

    def refuse_unread(self, harmless: Mapping[str, Any]) -> None:
        """Raise ValueError for a key that no getter has read, unless its value is `harmless`."""
        for key in self.names():
            if self.prefix + key in self._read or harmless.get(key) is ANY:
                continue
            value = self._get(key, REQUIRED, "anything", lambda _: True)
            if key not in harmless or value != harmless[key]:
                raise ValueError(
                    f"The GGUF key '{self.prefix}{key:.80}' = {value!r:.60} is not supported."
                )

    def __contains__(self, key: str) -> bool:
        return self.prefix + key in self._values

    def _get(self, key: str, default: Any, wanted: str, is_valid: Any) -> Any:
        if key not in self:
            if default is REQUIRED:
                raise ValueError(f"The GGUF file lacks the key '{self.prefix}{key}'.")
            return default
        self._read.add(self.prefix + key)
        value = self._values[self.prefix + key]
        if isinstance(value, mx.array):
            value = value.tolist()
        if not is_valid(value):
            raise ValueError(
                f"The GGUF key '{self.prefix}{key}' should be {wanted}, but is {value!r:.60}."
            )
        return value

    def integer(self, key: str, default: Any = REQUIRED, low: int = 1, high: int = 2**31) -> int:
        """A whole number from `low` up to, and not including, `high`."""
        wanted = f"a whole number from {low} to {high - 1}"
        return self._get(key, default, wanted, lambda v: type(v) is int and low <= v < high)

    def number(self, key: str, default: Any = REQUIRED) -> float:
        """A finite number, not below zero, as the shortest decimal that gives the same float32."""
        value = self._get(
            key,
            default,
            "a finite number of 0 or more",
            lambda v: type(v) in (int, float) and math.isfinite(v) and v >= 0,
        )
        return float(str(np.float32(value)))

    def flag(self, key: str, default: bool) -> bool:
        """A boolean."""
        return bool(self._get(key, default, "a boolean", lambda v: v in (0, 1)))

    def text(self, key: str, default: Any = REQUIRED) -> str:
        """A string."""
        return self._get(key, default, "UTF-8 text", is_text)

    def items(self, key: str, kind: type, default: Any = REQUIRED, count: int = -1) -> list[Any]:
        """A list of `kind`, with `count` items if that is given."""

        def is_valid(value: Any) -> bool:
            # An array holds one kind throughout.
            is_list = isinstance(value, list) and all(type(item) is kind for item in value[:1])
            return is_list and count in (-1, len(value))

        amount = "" if count < 0 else f"{count} "
        return self._get(key, default, f"a list of {amount}{kind.__name__} values", is_valid)

    def is_list(self, key: str) -> bool:
        """Whether the key is there, and holds an array."""
        return isinstance(self._get(key, None, "anything", lambda _: True), list)

    def per_layer(self, key: str, layers: int) -> list[int]:
        """A whole number for each layer, from a key that may have one for all of them."""
        if not self.is_list(key):
            return [self.integer(key, low=0)] * layers
        values = self.items(key, int, count=layers)
        return self._get(key, values, "a list of sizes", lambda _: min(values) >= 0)

    def expect(self, key: str, wanted: Any) -> None:
        """Raise ValueError if the key is there with another value."""
        if isinstance(wanted, float):
            value = self.number(key, wanted)
            wanted = float(str(np.float32(wanted)))
        else:
            value = self._get(key, wanted, "anything", lambda _: True)
        if value != wanted:
            raise ValueError(
                f"The GGUF key '{self.prefix}{key}' is {value!r:.60}, and only {wanted!r:.60} is "
                "supported in this model."
            )


def typed(values: Mapping[str, Any]) -> dict[str, Any]:
    """Python values in the types that llama.cpp expects, ready for `save_gguf`."""
    scalars = {bool: mx.bool_, int: mx.uint32, float: mx.float32}
    elements = {bool: mx.bool_, int: mx.int32, float: mx.float32}

    def convert(value: Any) -> Any:
        is_list = isinstance(value, list) and len(value) > 0
        dtype = elements.get(type(value[0])) if is_list else scalars.get(type(value))
        return value if dtype is None else mx.array(value, dtype)

    return {key: convert(value) for key, value in values.items() if value is not None}
