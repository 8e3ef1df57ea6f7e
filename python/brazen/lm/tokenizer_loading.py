"""Load a folder's tokenizer in mlx-lm's wrapper."""

import importlib
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from mlx_lm import tokenizer_utils
from mlx_lm import utils as mlx_lm_utils

from brazen.lm.chat_templates import by_name
from brazen.lm.stop_tokens import turn_ends
from brazen.lm.tokenizer_decoding import Detokenizer
from brazen.lm.tokenizer_files import framing, read_tokenizer


class TokenizerWrapper(tokenizer_utils.TokenizerWrapper):
    """Gives each prompt one BOS token, if the tokenizer adds one to plain text."""

    def added_bos(self) -> int | None:
        """The token that the tokenizer puts before each text, if there is exactly one."""
        before = framing(self._tokenizer)[0]
        return before[0] if len(before) == 1 else None

    def encode(self, text: Any, *args: Any, **kwargs: Any) -> Any:
        ids = self._tokenizer.encode(text, *args, **kwargs)
        is_framed = kwargs.get("add_special_tokens", True) and isinstance(ids, list)
        return (
            ids[1:] if is_framed and len(ids) > 1 and ids[0] == ids[1] == self.added_bos() else ids
        )

    def _with_bos(self, prompt: Any, bos: int) -> Any:
        token = self._tokenizer.convert_ids_to_tokens(bos)
        if isinstance(prompt, str):
            return prompt if prompt.lstrip().startswith(token) else token + prompt
        if prompt and not isinstance(prompt[0], int):
            return [self._with_bos(each, bos) for each in prompt]
        # Some templates leave a blank line before theirs.
        has_bos = bos in prompt and not self._tokenizer.decode(prompt[: prompt.index(bos)]).strip()
        return prompt if has_bos else [bos, *prompt]

    def apply_chat_template(self, *args: Any, tokenize: bool = True, **kwargs: Any) -> Any:
        if (bos := self.added_bos()) is None:
            return super().apply_chat_template(*args, tokenize=tokenize, **kwargs)
        if not tokenize:
            return self._with_bos(super().apply_chat_template(*args, tokenize=False, **kwargs), bos)
        # The token must be there before the ids are padded or made an array.
        padding, array_type = kwargs.pop("padding", False), kwargs.pop("return_tensors", None)
        ids = self._with_bos(super().apply_chat_template(*args, **kwargs), bos)
        if not padding and not array_type:
            return ids
        is_single = isinstance(ids[0], int)
        batch = {"input_ids": [ids] if is_single else ids}
        padded = self.pad(batch, padding, kwargs.get("max_length"), return_tensors=array_type)
        return padded["input_ids"][0] if is_single and not array_type else padded["input_ids"]


def _stops(tokenizer: Any, declared: int | list[int] | None) -> list[int]:
    def id_of(token: str) -> int | None:
        index = tokenizer.convert_tokens_to_ids(token)
        return (
            index if index is not None and tokenizer.convert_ids_to_tokens(index) == token else None
        )

    ends = turn_ends(id_of)
    # Unless it is special, this is an HTML tag, as in the vocabularies of Gemma and Qwen.
    if not getattr(tokenizer.added_tokens_decoder.get(ends.get("</s>")), "special", False):
        ends.pop("</s>", None)
    return [*([declared] if isinstance(declared, int) else declared or []), *ends.values()]


def _template_in_python(tokenizer: Any, defaults: dict[str, Any]) -> dict[str, Any]:
    """The wrapper's arguments for a chat format that mlx-lm has as a module."""
    own = tokenizer.init_kwargs.get("chat_template_type")
    if not (name := own or defaults.get("chat_template_type")):
        return {}
    module = importlib.import_module(f"mlx_lm.chat_templates.{name}")
    return {
        "chat_template": module.apply_chat_template if own or not tokenizer.chat_template else None,
        "response_format": getattr(module, "RESPONSE_FORMAT", None),
    }


def _tool_parser(tokenizer: Any, defaults: dict[str, Any]) -> dict[str, Any]:
    """The wrapper's arguments for reading a model's calls of tools."""
    templates = by_name(tokenizer.chat_template)
    # mlx-lm looks for clues only in a template that has no name.
    clues = SimpleNamespace(
        chat_template=templates.get("tool_use", templates.get("default")),
        get_vocab=tokenizer.get_vocab,
    )
    declared = (defaults | tokenizer.init_kwargs).get("tool_parser_type")
    if not (name := declared or tokenizer_utils._infer_tool_parser(clues)):
        return {}
    tokenizer.init_kwargs["tool_parser_type"] = name
    module = importlib.import_module(f"mlx_lm.tool_parsers.{name}")
    markers = {key: getattr(module, key) for key in ("tool_call_start", "tool_call_end")}
    return markers | {"tool_parser": module.parse_tool_call}


def wrap_tokenizer(
    folder: Path, settings: dict[str, Any], stops: int | list[int] | None, defaults: dict[str, Any]
) -> TokenizerWrapper:
    """The tokenizer in `folder`. `settings` override the folder's, which override `defaults`."""
    tokenizer = read_tokenizer(folder, settings)
    return TokenizerWrapper(
        tokenizer,
        Detokenizer,
        eos_token_ids=_stops(tokenizer, defaults.get("eos_token_ids") if stops is None else stops),
        **_template_in_python(tokenizer, defaults),
        **_tool_parser(tokenizer, defaults),
    )


def load_tokenizer(folder: Path, stops: int | list[int] | None) -> Any:
    """The tokenizer that mlx-lm loads from `folder`. `stops` are further ids that end a text."""
    return mlx_lm_utils.load_tokenizer(folder, {"trust_remote_code": False}, eos_token_ids=stops)
