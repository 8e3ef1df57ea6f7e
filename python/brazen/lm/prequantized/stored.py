"""What the readers of all formats share."""

import dataclasses
import json
from collections.abc import Callable, Collection
from typing import Any

import brazen.core as mx
from brazen.lm.prequantized.matrices import Matrix


@dataclasses.dataclass(frozen=True)
class StoredLayer:
    """One layer's tensors, by their names within it. A reader pops those that it uses."""

    tensors: dict[str, mx.array]
    types: dict[str, str]
    """As safetensors names them, since all the small floats load as uint8."""


Reader = Callable[[StoredLayer], Matrix]


def refuse_unless(settings: dict[str, Any], key: str, supported: Collection[Any] = ()) -> None:
    """Raise ValueError if `key` is set to anything but nothing or one of these values."""
    value = settings.get(key)
    if value and (value.lower() if isinstance(value, str) else value) not in tuple(supported):
        choices = f" These are: {', '.join(map(str, supported))}." if supported else ""
        raise ValueError(f"{key} = {json.dumps(value):.80} is not supported.{choices}")
