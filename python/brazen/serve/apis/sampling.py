"""The fields that all the APIs share, with the extensions that clients of local servers send."""

import dataclasses
import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated, Any

from pydantic import Field

from brazen.lm import grammars
from brazen.lm.engine.requests import MAX_TOP_LOGPROBS, Request, Sampling
from brazen.serve.bodies import Fields, Items
from brazen.serve.errors import ApiError
from brazen.serve.model import ServedModel
from brazen.serve.replies import Answer
from brazen.serve.settings import (
    MAX_LOGIT_BIASES,
    MAX_LOGPROBS,
    MAX_STOP_LENGTH,
    MAX_STOPS,
)

Count = Annotated[int, Field(ge=0, lt=2**31)]
Positive = Annotated[int, Field(ge=1, lt=2**31)]
TopLogprobs = Annotated[int, Field(ge=0, le=MAX_TOP_LOGPROBS)]
Stop = Annotated[str, Field(min_length=1, max_length=MAX_STOP_LENGTH)]
Stops = Annotated[Items[Stop], Field(max_length=MAX_STOPS)]
Schema = dict[str, Any]
_TokenId = Annotated[str, Field(pattern=r"^[0-9]{1,9}$")]
_Bias = Annotated[float, Field(ge=-100, le=100)]
#: A field's name, the function that makes its grammar, and its value, which is None if absent.
Constraint = tuple[str, Callable[[Any], str], Any]
ANY_OBJECT = {"type": "object"}


@contextmanager
def blaming(field: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ApiError(400, f"`{field}` is not valid: {error}", field) from None


def _seed_of_choice(seed: int | None, choice: int) -> int | None:
    """The first has the seed itself. Adding to it would repeat the choices of nearby seeds."""
    if seed is None:
        return None
    if choice:
        seed = int.from_bytes(hashlib.sha256(f"{seed} {choice}".encode()).digest()[:8])
    return seed % 2**64


class StructuredOutputs(Fields):
    json_: Schema | None = Field(default=None, alias="json")
    json_object: bool = False
    regex: str | None = None
    choice: Items[str] | None = None
    grammar: str | None = None


class Generating(Fields):
    """A request for text."""

    model: str = ""
    stream: bool = False
    temperature: float = Field(1.0, ge=0, le=2)
    top_p: float = Field(1.0, ge=0, le=1)
    top_k: int = Field(0, ge=-1, lt=2**31)
    min_p: float = Field(0.0, ge=0, le=1)
    seed: int | None = Field(None, ge=-(2**63), lt=2**64)
    presence_penalty: float = Field(0.0, ge=-2, le=2)
    frequency_penalty: float = Field(0.0, ge=-2, le=2)
    logit_bias: dict[_TokenId, _Bias] = Field({}, max_length=MAX_LOGIT_BIASES)
    ignore_eos: bool = False
    # vLLM's names.
    repetition_penalty: float | None = Field(None, ge=0.01, le=100)
    structured_outputs: StructuredOutputs = StructuredOutputs()
    guided_json: Schema | None = None
    guided_regex: str | None = None
    guided_choice: Items[str] | None = None
    guided_grammar: str | None = None
    # llama.cpp's.
    repeat_penalty: float | None = Field(None, ge=0.01, le=100)
    json_schema: Schema | None = None
    grammar: str | None = None

    def translate(self, model: ServedModel) -> Answer:
        raise NotImplementedError

    def one_of(self, *names: str) -> Any:
        """The value of a field that has several names."""
        values = {getattr(self, name) for name in names} - {None}
        if len(values) > 1:
            raise ApiError(400, f"`{'` and `'.join(names)}` disagree.", names[0])
        return values.pop() if values else None

    def constraint(self, format_field: str, schema: Schema | None) -> str | None:
        """The grammar of the API's own field, or of an extension."""
        more = self.structured_outputs
        known: list[Constraint] = [
            (format_field, grammars.json_schema, schema),
            ("json_schema", grammars.json_schema, self.json_schema),
            ("grammar", grammars.lark, self.grammar or None),
            ("guided_json", grammars.json_schema, self.guided_json),
            ("guided_regex", grammars.regex, self.guided_regex),
            ("guided_choice", grammars.choice, self.guided_choice),
            ("guided_grammar", grammars.lark, self.guided_grammar),
            ("structured_outputs.json", grammars.json_schema, more.json_),
            ("structured_outputs.regex", grammars.regex, more.regex),
            ("structured_outputs.choice", grammars.choice, more.choice),
            ("structured_outputs.grammar", grammars.lark, more.grammar),
        ]
        if more.json_object:
            known.append(("structured_outputs.json_object", grammars.json_schema, ANY_OBJECT))
        given = [each for each in known if each[2] is not None]
        if not given:
            return None
        (name, make, value), *others = given
        if others:
            raise ApiError(400, f"`{name}` and `{others[0][0]}` cannot both be given.", name)
        with blaming(name):
            return make(value)

    def requests(
        self, model: ServedModel, prompts: Sequence[Sequence[int]], n: int = 1, **options: Any
    ) -> list[Request]:
        """`n` for each prompt. The options are fields of Request."""
        biases = {int(token): bias for token, bias in self.logit_bias.items()}
        if biases:
            with blaming("logit_bias"):
                model.check_tokens(biases)
        sampling = Sampling(
            temperature=self.temperature,
            top_k=max(self.top_k, 0),
            top_p=self.top_p,
            min_p=self.min_p,
            presence_penalty=self.presence_penalty,
            frequency_penalty=self.frequency_penalty,
            repetition_penalty=self.one_of("repetition_penalty", "repeat_penalty") or 1.0,
            logit_bias=biases,
        )
        samplings = [
            dataclasses.replace(sampling, seed=_seed_of_choice(self.seed, choice))
            for choice in range(n)
        ]
        options |= {"ignore_eos": self.ignore_eos, "adapter": model.adapter(self.model)}
        for prompt in prompts:
            model.check_room(prompt)
        requests = [
            Request(prompt, sampling=each, **options) for prompt in prompts for each in samplings
        ]
        _check_logprobs(requests, model.engine.context_length)
        return requests


def _check_logprobs(requests: list[Request], context_length: int) -> None:
    """The context bounds those of one choice. Many such would not fit in memory."""
    if len(requests) == 1 or requests[0].logprobs is None:
        return
    tokens = 0
    for request in requests:
        room = context_length - len(request.prompt)
        tokens += room if request.max_tokens is None else min(room, request.max_tokens)
        tokens += len(request.prompt) * request.score_prompt
    if tokens * (requests[0].logprobs + 1) > MAX_LOGPROBS:
        message = f"`logprobs` could give over {MAX_LOGPROBS:,} numbers. Lower `max_tokens` or `n`."
        raise ApiError(400, message, "logprobs")
