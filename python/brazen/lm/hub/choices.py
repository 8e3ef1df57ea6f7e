"""The models in a repository, and the one that a name means."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from mlx_lm.utils import DEFAULT_ALLOW_PATTERNS

from brazen.lm.folders import WEIGHTS_PATTERN
from brazen.lm.hub.names import HubName

_GGUF = re.compile(r"(?P<label>.*?)(-\d{5}-of-(?P<count>\d{5}))?\.gguf", re.IGNORECASE)
# Vision projectors, draft heads and importance matrices. NAME-Q4_K_M-imatrix.gguf is a model.
_COMPANION = re.compile(
    r"mmproj|^mtp-|^imatrix|\.imatrix\.gguf$|^(?!.*(?<![a-z0-9])[it]?q\d).*imatrix", re.IGNORECASE
)
_TEMPLATES = "additional_chat_templates"


@dataclass(frozen=True)
class Layout:
    """A kind of folder: its file of settings, and patterns for its weights and other files."""

    noun: str
    settings: str
    weights: Sequence[str]
    others: Sequence[str] = ()


MODEL = Layout("model", "config.json", [WEIGHTS_PATTERN], DEFAULT_ALLOW_PATTERNS)
ADAPTER = Layout(
    "adapter", "adapter_config.json", ["adapters.safetensors", "adapter_model.safetensors"]
)


@dataclass(frozen=True)
class Choice:
    """A folder, or a GGUF file with its other parts. A tag is looked for in `label`."""

    path: str
    label: str
    files: Sequence[str]
    #: What tells the model's shape: a folder's settings, or all of a GGUF file.
    settings: Sequence[str]
    lacks_parts: bool = False


def _folders(files: Mapping[str, int], layouts: Sequence[Layout]) -> Iterator[Choice]:
    inside = defaultdict(list)
    for file in files:
        inside[posixpath.dirname(file).removesuffix(_TEMPLATES).rstrip("/")].append(file)

    def matching(folder: str, *patterns: str) -> list[str]:
        names = {file: posixpath.basename(file) for file in inside[folder]}
        return [file for file in names if any(fnmatchcase(names[file], p) for p in patterns)]

    for folder in inside:
        for each in layouts:
            if (settings := matching(folder, each.settings)) and matching(folder, *each.weights):
                needed = matching(folder, each.settings, *each.weights, *each.others)
                yield Choice(folder, folder, needed, settings)
                break


def _gguf_files(files: Mapping[str, int]) -> Iterator[Choice]:
    parts = defaultdict(list)
    for file in sorted(files):
        if (match := _GGUF.fullmatch(file)) and not _COMPANION.search(posixpath.basename(file)):
            parts[match["label"], int(match["count"] or 1)].append(file)
    for (label, count), found in parts.items():
        yield Choice(found[0], label, found, found, lacks_parts=len(found) < count)


def _tagged(choices: list[Choice], tag: str) -> list[Choice]:
    """Q4_K is not Q4_K_M, and F16 is not BF16."""
    tag = tag.lower().removesuffix(".gguf")
    named = [each for each in choices if posixpath.basename(each.label).lower() == tag]
    word = re.compile(rf"(?<![a-z0-9]){re.escape(tag)}(?![a-z0-9_])")
    return named or [each for each in choices if word.search(each.label.lower())]


def _meant(name: HubName, choices: list[Choice], is_file: bool) -> list[Choice]:
    if is_file:
        folder = None if _GGUF.fullmatch(name.path) else posixpath.dirname(name.path)
        choices = [each for each in choices if name.path in each.files or each.path == folder]
    elif name.path:
        choices = [each for each in choices if f"{each.path}/".startswith(f"{name.path}/")]
    if name.tag not in ("", "latest"):
        choices = _tagged(choices, name.tag)
    elif itself := [each for each in choices if each.path == name.path]:
        return itself
    # Some repositories have the same file both whole and in parts.
    if len({each.label for each in choices}) == 1:
        return [min(choices, key=lambda each: (each.lacks_parts, len(each.files)))]
    return choices


def _listed(
    name: HubName, shown: list[Choice], every: list[Choice], files: Mapping[str, int]
) -> str:
    """Each choice's size and shortest name."""
    lines = []
    for size, _, each in sorted((sum(files[f] for f in c.files), c.path, c) for c in shown):
        tag = re.split(r"[-./]", each.label)[-1]
        own = replace(name, path="", tag=tag)
        if not tag.isidentifier() or _meant(own, every, is_file=False) != [each]:
            own = replace(name, path=each.path, tag="")
        amount = f"{size / 1e9:.2f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"
        lines.append(f"\n  {amount:>10}  {own}")
    return "".join(lines)


def choose(name: HubName, files: Mapping[str, int], layouts: Sequence[Layout]) -> Choice:
    """What `name` means in a repository of these `files`, each with its size."""
    files = {file: size for file, size in files.items() if file.isprintable()}
    noun = layouts[0].noun
    every = [*_folders(files, layouts), *_gguf_files(files)]
    if not every:
        if ADAPTER not in layouts and ADAPTER.settings in files:
            raise ValueError(f"'{name}' is an adapter. Give it as one, beside its model.")
        raise FileNotFoundError(f"'{name.repo}' has no {noun} in safetensors or GGUF files.")
    meant = _meant(name, every, is_file=name.path in files)
    if not meant:
        choices = _listed(name, every, every, files)
        raise FileNotFoundError(f"'{name}' names no {noun}. The repository has these:{choices}")
    if len(meant) > 1:
        choices = _listed(name, meant, every, files)
        raise ValueError(f"'{name}' could be more than one {noun}. Choose one:{choices}")
    if meant[0].lacks_parts:
        raise FileNotFoundError(f"'{name.repo}' lacks some of the parts of {meant[0].path}.")
    return meant[0]
