"""Who may call the server: the checks of the Host header, of the origin and of the key."""

import hmac
import re
import socket

from starlette.datastructures import Headers
from starlette.types import Scope

from brazen.serve.errors import ApiError
from brazen.serve.settings import Settings, ip_address, is_loopback

_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([^:\[\]]+))(?::\d*)?")


class Access:
    def __init__(self, settings: Settings, public_paths: set[str]) -> None:
        self._settings, self._public_paths = settings, public_paths
        self._is_exposed = not is_loopback(settings.host)
        self._names = {settings.host.lower(), *settings.allowed_hosts}
        if self._is_exposed:
            self._names.add(socket.gethostname().lower())

    def check(self, scope: Scope) -> None:
        headers = Headers(scope=scope)
        host = headers.get("host", "").lower()
        self._check_host(host)
        self._check_origin(headers, host, scope["path"])
        if scope["path"] not in self._public_paths:
            self._check_key(headers)

    def _check_host(self, host: str) -> None:
        """A web page can point a name of its own at this machine, and then be of our origin."""
        match = _HOST.fullmatch(host)
        name = (match[1] or match[2]) if match else ""
        is_ours = is_loopback(name) or (self._is_exposed and ip_address(name))
        if not is_ours and self._names.isdisjoint((name, "*")):
            raise ApiError(403, f"The Host header {host!r} is not allowed. See --allow-host.")

    def _check_origin(self, headers: Headers, host: str, path: str) -> None:
        """CORS alone only hides the answer: a form's request would still be carried out."""
        origin = headers.get("origin")
        if origin is not None:
            allowed = {f"http://{host}", f"https://{host}", *self._settings.allowed_origins}
            if allowed.isdisjoint((origin.lower(), "*")):
                raise ApiError(403, f"The origin {origin!r} is not allowed. See --allow-origin.")
        # An image or a script is fetched with no Origin. A link may lead to the chat page.
        elif headers.get("sec-fetch-site") in ("cross-site", "same-site") and path != "/":
            raise ApiError(403, "Pages of other origins may not load this.")

    def _check_key(self, headers: Headers) -> None:
        if (key := self._settings.api_key) is None:
            return
        scheme, _, token = headers.get("authorization", "").partition(" ")
        given = (token.strip() if scheme.lower() == "bearer" else "", headers.get("x-api-key", ""))
        if not any(hmac.compare_digest(each.encode(), key.encode()) for each in given):
            message = "The API key is missing or wrong. Send it as a Bearer token or as x-api-key."
            raise ApiError(401, message, code="invalid_api_key")
