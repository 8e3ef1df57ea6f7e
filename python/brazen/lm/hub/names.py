"""The names of things on the hub. An address is only read for the name in it."""

import re
from dataclasses import dataclass
from urllib.parse import parse_qs, quote, urlsplit

from huggingface_hub import constants, parse_hf_uri
from huggingface_hub.utils import validate_repo_id

LONGEST = 1024
HOSTS = ("huggingface.co", "www.huggingface.co", "hf.co")
_TAG = re.compile(r":([\w.+-]+)(?=@|\Z)")
_PAGE = re.compile(r"[^/]+/[^/]+/(tree|blob|resolve|raw)/")
_LAST_REVISION = re.compile(r"([^/@]+/[^/@]+)(/[^@]+)@([^@]+)")


@dataclass(frozen=True)
class HubName:
    """A repository, and perhaps a `path` in it or the `tag` of one quantization."""

    repo: str
    path: str = ""
    tag: str = ""
    revision: str = ""

    def __str__(self) -> str:
        marked = zip("@/:", (quote(self.revision, safe=""), self.path, self.tag), strict=True)
        return self.repo + "".join(mark + part for mark, part in marked if part)


def _without_host(text: str) -> tuple[str, str]:
    """What follows the host of an address, and the file that a page's query has open."""
    if "://" not in text and text.partition("/")[0].lower() not in HOSTS:
        return text, ""
    if text.startswith("hf://"):
        return text.removeprefix("hf://"), ""
    address, hub = urlsplit(text if "://" in text else f"//{text}"), urlsplit(constants.ENDPOINT)
    if address.netloc.lower() == hub.netloc.lower():
        rest = address.path.removeprefix(hub.path.rstrip("/") + "/")
    elif address.netloc.lower() in HOSTS:
        rest = address.path
    else:
        raise ValueError("models come only from the hub, so download the file and give its path")
    return rest.lstrip("/"), parse_qs(address.query).get("show_file_info", [""])[0]


def _parse(text: str) -> HubName:
    if len(text) > LONGEST or not text.isprintable():
        raise ValueError(f"a name has at most {LONGEST} characters, all printable")
    rest, shown = _without_host(text)
    tag = ""
    if tagged := _TAG.search(rest):
        tag, rest = tagged[1], rest[: tagged.start()] + rest[tagged.end() :]
    rest = rest.rstrip("/")
    repo, at, revision = rest.partition("@")
    if "/" not in repo and (revision or not at):  # The oldest models have no owner.
        validate_repo_id(repo)
        return HubName(repo, "", tag, revision)
    if _PAGE.match(rest):
        found = parse_hf_uri(f"https://{HOSTS[0]}/{rest}")
    elif last := _LAST_REVISION.fullmatch(rest):
        found = parse_hf_uri(f"hf://{last[1]}@{quote(last[3], safe='')}{last[2]}")
    else:
        found = parse_hf_uri(f"hf://{rest}")
    if found.type != "model":
        raise ValueError(f"it names a {found.type}")
    return HubName(found.id, shown or found.path_in_repo, tag, found.revision or "")


def parse_name(text: str) -> HubName:
    """Read OWNER/REPO[/PATH][:TAG][@REVISION], or the address of a page or file on the hub."""
    try:
        name = _parse(text.strip())
        # Both become paths in the cache.
        for part in filter(None, (name.path, name.revision)):
            if not part.isprintable() or {"", ".", ".."} & set(part.split("/")):
                raise ValueError(f"{part!r:.60} is no path in a repository")
    except ValueError as error:
        reason = " ".join(str(getattr(error, "msg", error)).split()).rstrip(".")
        raise FileNotFoundError(
            f"{text!r:.200} is neither a file or folder here nor a name of the form "
            f"OWNER/MODEL: {reason:.200}."
        ) from error
    return name
