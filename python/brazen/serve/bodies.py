"""From a request's bytes to its fields, or to an error that names the one at fault."""

import codecs
import sys
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import ErrorDetails, from_json, to_json

from brazen.serve.errors import ApiError
from brazen.serve.settings import MAX_JSON_DEPTH, MAX_JSON_KEYS

_Item = TypeVar("_Item")
#: A list that is checked only as far as its first bad item.
Items = Annotated[list[_Item], Field(fail_fast=True)]


def typed_by_default(tag: str) -> BeforeValidator:
    """For a union whose usual member may leave out its `type`."""
    return BeforeValidator(
        lambda item: item | {"type": item.get("type") or tag} if isinstance(item, dict) else item
    )


def _describe_the_rest(schema: dict[str, Any], fields: type["Fields"]) -> None:
    for name in fields.IGNORED:
        schema["properties"][name] = {"description": "Accepted, and has no effect."}
    for name, values in fields.ONLY.items():
        schema["properties"][name] = {"enum": list(values)}


class Fields(BaseModel):
    """A JSON object. A null counts as absent, and a field that is not declared is refused."""

    model_config = ConfigDict(
        extra="forbid", strict=True, frozen=True, json_schema_extra=_describe_the_rest
    )
    #: Bookkeeping, which would not change the answer.
    IGNORED: ClassVar[tuple[str, ...]] = ()
    #: Fields that we do not honour, with the values that ask for what we do anyway.
    ONLY: ClassVar[Mapping[str, tuple[Any, ...]]] = {}

    @model_validator(mode="before")
    @classmethod
    def _without_what_has_no_effect(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        return {
            name: value
            for name, value in data.items()
            if not (value is None or name in cls.IGNORED or value in cls.ONLY.get(name, ()))
        }


def _check_values(document: Any) -> None:
    level, keys = [document], 0
    for _ in range(MAX_JSON_DEPTH + 1):
        inner: list[Any] = []
        for value in level:
            if type(value) is dict:
                keys += len(value)
                inner += value.values()
            elif type(value) is list:
                inner += value
            elif type(value) in (int, float) and abs(value) > sys.float_info.max:
                raise ApiError(400, "The body has a number too large for a 64-bit float.")
        if keys > MAX_JSON_KEYS:
            raise ApiError(400, f"The body has over the limit of {MAX_JSON_KEYS:,} keys.")
        if not (level := inner):
            return
    raise ApiError(400, f"The body is nested over the limit of {MAX_JSON_DEPTH} levels.")


def _path(error: ErrorDetails, value: Any) -> list[str | int]:
    """Where an error is, without the steps by which pydantic names the members of unions."""
    path: list[str | int] = []
    ends_in_key = error["type"] in ("missing", "extra_forbidden")
    tagged = None
    for step in error["loc"][: -1 if ends_in_key else None]:
        if isinstance(value, dict) and value is not tagged and value.get("type") == step:
            tagged = value  # A member's tag may also be one of its keys, as "text" is.
        elif isinstance(step, int) or (isinstance(value, dict) and step in value):
            path.append(step)
            value = value[step]
    return [*path, error["loc"][-1]] if ends_in_key else path


def _explain(errors: list[ErrorDetails], document: Any) -> ApiError:
    # Each member of a union has its own complaint. The one that got furthest is the likely one.
    located = [(_path(error, document), error) for error in errors[:32]]
    path, error = max(located, key=lambda pair: len(pair[0]))
    context = error.get("ctx", {})
    match error["type"]:
        case "missing":
            problem = "is required"
        case "extra_forbidden":
            problem = f"is not supported (it is {to_json(error['input']).decode()[:80]})"
        case "union_tag_not_found":
            problem = "should be an object with a `type`"
        case "union_tag_invalid":
            path.append("type")
            problem = f"{context['tag']!r} is not supported, only {context['expected_tags']}"
        case "literal_error":
            problem = f"{error['input']!r:.80} is not supported, only {context['expected']}"
        case _:
            problem = f"is not valid: {error['msg']}"
    name = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)[1:200]
    return ApiError(400, f"`{name}` {problem}.", name)


_Fields = TypeVar("_Fields", bound=Fields)


def parse(kind: type[_Fields], body: bytes) -> _Fields:
    try:
        text = body.removeprefix(codecs.BOM_UTF8)
        document = from_json(text, allow_inf_nan=False, cache_strings="keys")
    except ValueError as error:
        raise ApiError(400, f"The body is not valid JSON in UTF-8: {error}.") from None
    if not isinstance(document, dict):
        raise ApiError(400, "The body should be a JSON object.")
    _check_values(document)
    try:
        return kind.model_validate(document)
    except ValidationError as error:
        raise _explain(error.errors(include_url=False), document) from None
