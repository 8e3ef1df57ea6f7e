"""Download the files that a name means into the hub's cache, or find them there."""

import contextlib
import glob
from collections.abc import Sequence
from pathlib import Path

import huggingface_hub
from huggingface_hub import errors

from brazen.lm.hub.choices import Layout, choose
from brazen.lm.hub.names import HubName


def _explained(name: HubName, error: BaseException) -> OSError:
    if isinstance(error, errors.GatedRepoError):
        return PermissionError(
            f"'{name.repo}' is gated. Accept its terms on its Hugging Face page, "
            "then log in with `hf auth login`."
        )
    if isinstance(error, errors.RepositoryNotFoundError):
        return FileNotFoundError(
            f"There is no file or folder '{name}' here, and no '{name.repo}' on Hugging Face. "
            "Check the name, or log in with `hf auth login` if it is private."
        )
    if isinstance(error, errors.RevisionNotFoundError):
        return FileNotFoundError(f"'{name.repo}' has no branch, tag or commit '{name.revision}'.")
    cause = error.__cause__ or error
    reason = (str(cause).strip() or type(cause).__name__).splitlines()[0]
    return OSError(
        f"Cannot download '{name}' ({reason:.200}). Check the network and free disk space, "
        "or give the path of a folder or GGUF file."
    )


def _snapshot(name: HubName, files: Sequence[str], is_offline: bool) -> Path:
    folder = huggingface_hub.snapshot_download(
        name.repo,
        revision=name.revision or None,
        allow_patterns=[glob.escape(file) for file in files],
        local_files_only=is_offline,
    )
    if absent := [file for file in files if not Path(folder, file).is_file()]:
        raise FileNotFoundError(f"{absent[0]} is not in the cache")
    return Path(folder)


def _sizes(entries: Sequence[object]) -> dict[str, int]:
    return {each.path: each.size for each in entries if isinstance(each, huggingface_hub.RepoFile)}


def _cached_files(name: HubName) -> dict[str, int]:
    """The repository as it was last listed, so that a name means the same as it did then."""
    with contextlib.suppress(errors.CachedRepoTreeNotFoundError):
        return _sizes(
            huggingface_hub.get_cached_repo_tree(name.repo, revision=name.revision or None)
        )
    # Other programs download single files, and keep no list.
    with contextlib.suppress(errors.LocalEntryNotFoundError):
        folder = _snapshot(name, [], is_offline=True)
        files = filter(Path.is_file, folder.rglob("*"))
        return {str(file.relative_to(folder)): file.stat().st_size for file in files}
    return {}


def download(name: HubName, layouts: Sequence[Layout], settings_only: bool) -> Path:
    """The folder or GGUF file that `name` means. If the hub does not answer, the cache does."""
    failure = None
    try:
        revision = name.revision or None
        files = _sizes(
            [*huggingface_hub.HfApi().list_repo_tree(name.repo, recursive=True, revision=revision)]
        )
    except Exception as error:
        # The hub's client changes its HTTP library, and with it the errors, between releases.
        failure, files = error, _cached_files(name)
        if not files:
            raise _explained(name, error) from error
    choice = choose(name, files, layouts)
    try:
        needed = choice.settings if settings_only else choice.files
        return _snapshot(name, needed, is_offline=failure is not None) / choice.path
    except Exception as error:
        raise _explained(name, failure or error) from error
