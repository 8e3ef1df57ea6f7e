"""What the owner of a server chooses, and the limits that every server has."""

import ipaddress
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

# docs/server.md states each of these.
MAX_HEAD_BYTES = 64 << 10
MAX_BODY_BYTES = 8 << 20
MAX_HELD_BODY_BYTES = 256 << 20
MAX_JSON_DEPTH = 64
MAX_JSON_KEYS = 200_000
MAX_MESSAGES = 10_000
MAX_TOOLS = 512
MAX_CHOICES = 128
MAX_EMBEDDING_INPUTS = 2048
MAX_STOPS = 64
MAX_STOP_LENGTH = 1024
MAX_LOGIT_BIASES = 1024
MAX_LOGPROBS = 1_000_000
MAX_UNREAD_TOKENS = 32_768
#: For a request to arrive whole, and for a client to take any of what is sent to it.
PATIENCE_SECONDS = 60

_ORIGIN = re.compile(r"[a-z][a-z0-9+.-]*://[^/\s?#@*]+")
_HOST_NAME = re.compile(r"[a-z0-9_.-]+")


def ip_address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def is_loopback(host: str) -> bool:
    address = ip_address(host)
    return address.is_loopback if address else host.lower() == "localhost"


@dataclass(frozen=True, kw_only=True)
class Settings:
    #: What answers and the list of models call the model.
    model_name: str
    host: str = "127.0.0.1"
    #: With 0, the system picks one.
    port: int = 8080
    api_key: str | None = field(default=None, repr=False)
    #: How many sequences may wait, beyond those that the engine runs at once.
    max_queue: int = 1024
    #: Web pages that may call the server, such as "https://example.com", or "*".
    allowed_origins: Sequence[str] = ()
    #: More names that the Host header may have, or "*".
    allowed_hosts: Sequence[str] = ()

    def __post_init__(self) -> None:
        if not 0 <= self.port <= 65535:
            raise ValueError(f"The port should be from 0 to 65535, but is {self.port}.")
        if self.max_queue < 0:
            raise ValueError(f"The queue's limit should be 0 or more, but is {self.max_queue}.")
        if isinstance(self.allowed_origins, str) or isinstance(self.allowed_hosts, str):
            raise ValueError("The allowed origins and hosts should be lists.")
        # As browsers spell them.
        origins = tuple(origin.lower().removesuffix("/") for origin in self.allowed_origins)
        hosts = tuple(host.lower() for host in self.allowed_hosts)
        object.__setattr__(self, "allowed_origins", origins)
        object.__setattr__(self, "allowed_hosts", hosts)
        for origin in origins:
            if origin != "*" and not _ORIGIN.fullmatch(origin):
                raise ValueError(f"{origin!r} is not an origin, such as https://example.com.")
        for host in hosts:
            if host != "*" and not (_HOST_NAME.fullmatch(host) or ip_address(host)):
                raise ValueError(f"{host!r} is not a host's name. Give it with no scheme or port.")

        if self.api_key is not None:
            if not re.fullmatch(r"[!-~]+", self.api_key):
                raise ValueError("The API key should be ASCII text with no spaces, and not empty.")
        elif not is_loopback(self.host):
            raise ValueError(f"Other machines may reach {self.host!r}, so it needs --api-key.")
        elif "*" in origins + hosts:
            raise ValueError("With '*', any web page may call the server, so it needs --api-key.")
