"""Read a folder's tokenizer files as a tokenizer of the transformers library.

For most models, transformers itself takes only the vocabulary from tokenizer.json. It rebuilds the
other steps from a class that the folder names, and loses some, such as SmolLM's cutting of digits.
"""

import functools
from pathlib import Path
from typing import Any

from tokenizers import AddedToken, Tokenizer
from transformers import AutoTokenizer, TokenizersBackend
from transformers.models.auto.tokenization_auto import (
    REGISTERED_TOKENIZER_CLASSES,
    TOKENIZER_MAPPING_NAMES,
)

from brazen.lm.chat_templates import resolve_templates
from brazen.lm.errors import explaining
from brazen.lm.folders import read_json
from brazen.lm.tokenizer_decoding import Decoder

Settings = dict[str, Any]

FILE, SETTINGS_FILE = "tokenizer.json", "tokenizer_config.json"
ROLES = TokenizersBackend.SPECIAL_TOKENS_ATTRIBUTES
# Settings that say how to build a tokenizer, which is built already.
RECIPE = (
    *("tokenizer_class", "auto_map", "trust_remote_code", "use_fast", "name_or_path", "vocab"),
    *("tokenizer_file", "vocab_file", "merges_file", "gguf_file", "post_processor"),
    *("added_tokens_decoder", "add_bos_token", "add_eos_token", "clean_up_tokenization_spaces"),
)
# Some of these were published with a wrong pattern. Told of their folder, transformers warns of
# that, and mends it on request.
MISTRAL_TYPES = ("mistral", "mistral3", "ministral", "pixtral", "voxtral")


class PreTrainedTokenizerFast(TokenizersBackend):
    """A tokenizer that is given whole.

    Saving records the class's name, and transformers takes this name for tokenizer.json as it is.
    """

    _tokenizer: Any

    def __init__(self, backend: Tokenizer, /, **settings: Any) -> None:
        self._tokenizer = backend
        super().__init__(**settings)

    @functools.cached_property
    def _whole_decoder(self) -> Decoder:
        return Decoder(self._tokenizer)

    @functools.cached_property
    def _vocabulary(self) -> dict[str, int]:
        return super().get_vocab()

    def get_vocab(self) -> dict[str, int]:
        return self._vocabulary.copy()

    def _add_tokens(self, *args: Any, **kwargs: Any) -> int:
        for outdated in ("_whole_decoder", "_vocabulary"):
            vars(self).pop(outdated, None)
        return super()._add_tokens(*args, **kwargs)

    def _decode(
        self,
        token_ids: Any,
        skip_special_tokens: bool = False,
        clean_up_tokenization_spaces: bool | None = None,
        **kwargs: Any,
    ) -> str:
        ids = token_ids["input_ids"] if isinstance(token_ids, dict) else token_ids
        text = self._whole_decoder([ids] if isinstance(ids, int) else ids, skip_special_tokens)
        return self.clean_up_tokenization(text) if clean_up_tokenization_spaces else text


def framing(tokenizer: Any) -> tuple[list[int], list[int]]:
    """The ids that a tokenizer of transformers puts before and after each text."""
    framed = tokenizer("a", return_special_tokens_mask=True)
    ids, is_added = framed["input_ids"], framed["special_tokens_mask"]
    start = [*is_added, 0].index(0)
    return ids[:start], ids[start + is_added.count(0) :]


def _read_text(file: Path) -> str:
    with explaining(f"Cannot read {file}"):
        return file.read_text(encoding="utf-8-sig")


def _read_optional(file: Path) -> Settings:
    return read_json(file) if file.exists() else {}


def _read_settings(folder: Path) -> Settings:
    """tokenizer_config.json, with what older and newer folders keep in files beside it."""
    settings = _read_optional(folder / SETTINGS_FILE)
    if settings.get("added_tokens_decoder") is None:
        settings |= _read_optional(folder / "special_tokens_map.json")
        added = _read_optional(folder / "added_tokens.json")
        settings["added_tokens_decoder"] = {i: {"content": token} for token, i in added.items()}
    files = {file.stem: file for file in (folder / "additional_chat_templates").glob("*.jinja")}
    if (default := folder / "chat_template.jinja").exists():
        files["default"] = default
    if files:
        settings["chat_template"] = {name: _read_text(file) for name, file in files.items()}
    return settings


def _as_text(token: Any) -> Any:
    """Older files describe a special token, where newer ones only spell it."""
    if isinstance(token, list):
        return [_as_text(each) for each in token]
    return token.get("content", token) if isinstance(token, dict) else token


def _add_missing_tokens(backend: Tokenizer, listed: dict[Any, Settings]) -> None:
    """Some folders list the last of their added tokens in the settings alone."""
    for index, entry in sorted((int(index), entry) for index, entry in listed.items()):
        token = entry["content"]
        if backend.id_to_token(index) is None and backend.token_to_id(token) is None:
            backend.add_tokens([AddedToken(**{k: v for k, v in entry.items() if k != "__type"})])
            if backend.token_to_id(token) != index:
                raise ValueError(f"{token!r} has the id {index}, but no token has the one before")


def _is_reachable(backend: Tokenizer, token: Any) -> bool:
    """Whether text gives `token` already. Otherwise a template could not use it."""
    if not token or (index := backend.token_to_id(str(token))) is None:
        return False
    text = backend.decode([index], skip_special_tokens=False)
    return (
        len(str(token)) == 1
        or index in backend.encode(f"{text} a{text}", add_special_tokens=False).ids
    )


def _assemble(
    folder: Path, backend: Tokenizer, config: Settings, stored: Settings, given: Settings
) -> Any:
    _add_missing_tokens(backend, stored["added_tokens_decoder"])
    settings = {
        key: _as_text(value) if key.endswith(("_token", "_tokens")) else value
        for key, value in (stored | given).items()
        # Even if it is empty, extra_special_tokens would hide additional_special_tokens.
        if key not in RECIPE and value != {}
    }
    if config.get("model_type") in MISTRAL_TYPES:
        settings |= {"name_or_path": str(folder), "is_local": True}
    # GPT-2's folder leaves these to the defaults of its class.
    for role in ("bos_token", "eos_token"):
        if role not in settings and type(index := config.get(f"{role}_id")) is int and index >= 0:
            settings[role] = backend.id_to_token(index)
    # The constructor would make each of these an added token, and so change the ids of a text.
    roles = {
        role: settings.pop(role) for role in ROLES if _is_reachable(backend, settings.get(role))
    }
    tokenizer: Any = PreTrainedTokenizerFast(backend, **settings)
    for name, value in (roles | {"name_or_path": str(folder)}).items():
        setattr(tokenizer, name, value)
    # DeepSeek's folders, among others, ask for their BOS token in the settings alone.
    if stored.get("add_bos_token") and framing(tokenizer) == ([], []):
        tokenizer.add_bos_token = True
    for name in given.keys() & {"add_bos_token", "add_eos_token"}:
        setattr(tokenizer, name, given[name])
    return tokenizer


def _build_without_the_file(folder: Path, config: Settings, given: Settings) -> Any:
    """Older folders have SentencePiece's or tiktoken's file, or a vocabulary and merges."""
    missing = f"{folder / FILE} is missing, and no other file there gives a tokenizer"
    with explaining(missing):
        tokenizer = AutoTokenizer.from_pretrained(folder, **given)
    # With no vocabulary at all, transformers makes a tokenizer of special tokens alone.
    is_empty = len(tokenizer) <= len(tokenizer.get_added_vocab()) + len(ROLES)
    # Merges do not say how text is cut into words, and another model's class may cut it otherwise.
    is_borrowed = (
        TOKENIZER_MAPPING_NAMES.get(config.get("model_type", "")) != type(tokenizer).__name__
    )
    if is_empty or (is_borrowed and "merges_file" in tokenizer.vocab_files_names):
        raise FileNotFoundError(f"{missing}.")
    return tokenizer


def read_tokenizer(folder: Path, given: Settings) -> Any:
    """The tokenizer in `folder`. `given` are settings that take the place of the folder's."""
    config, stored = _read_optional(folder / "config.json"), _read_settings(folder)
    with explaining(f"Cannot read the chat template in {folder}"):
        templates = resolve_templates((stored | given).get("chat_template"))
    given = given | {"chat_template": templates}
    trusts_code = given.get("trust_remote_code") and stored.get("auto_map")
    if trusts_code or stored.get("tokenizer_class") in REGISTERED_TOKENIZER_CLASSES:
        return AutoTokenizer.from_pretrained(folder, **given)

    if (folder / FILE).exists():
        text = _read_text(folder / FILE)
        with explaining(f"{folder / FILE} is damaged"):
            backend = Tokenizer.from_str(text)
    else:
        built = _build_without_the_file(folder, config, given)
        if not isinstance(built, TokenizersBackend):
            return built
        backend, stored = built.backend_tokenizer, stored | built.special_tokens_map
    with explaining(f"{folder / SETTINGS_FILE} does not fit the tokenizer"):
        return _assemble(folder, backend, config, stored, given)
