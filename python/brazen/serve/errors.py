"""Refusals and failures, in the shape that each API gives them."""

import logging
from typing import Any

from pydantic_core import to_json
from starlette.responses import Response
from starlette.types import Scope

from brazen.lm.errors import NotFiniteError

_log = logging.getLogger("brazen.serve")
_MAX_MESSAGE_LENGTH = 2000  # A message may quote the request.
_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    429: "rate_limit_error",
}


class JsonResponse(Response):
    media_type = "application/json"

    def render(self, content: Any) -> bytes:
        return to_json(content)


def speaks_anthropic(scope: Scope) -> bool:
    path = scope["path"]
    has_version = any(name == b"anthropic-version" for name, _ in scope["headers"])
    return path.startswith("/v1/messages") or (has_version and path.startswith("/v1/models"))


class ApiError(Exception):
    def __init__(
        self, status: int, message: str, param: str | None = None, code: str | None = None
    ) -> None:
        super().__init__(message)
        self.status, self.param, self.code = status, param, code
        self.message = message[:_MAX_MESSAGE_LENGTH].encode(errors="replace").decode()

    @staticmethod
    def of(error: Exception) -> "ApiError":
        """The engine and the chat layer raise ValueError for what is the request's fault."""
        if isinstance(error, ApiError):
            return error
        if isinstance(error, ValueError):
            return ApiError(500 if isinstance(error, NotFiniteError) else 400, str(error))
        _log.error("A request failed.", exc_info=error)
        return ApiError(500, f"The server failed with {type(error).__name__}. Its log says more.")

    def _type(self, of_failure: str) -> str:
        usual = "invalid_request_error" if self.status < 500 else of_failure
        return _TYPES.get(self.status, usual)

    def for_openai(self) -> dict[str, Any]:
        details = {"type": self._type("server_error"), "param": self.param, "code": self.code}
        return {"error": {"message": self.message, **details}}

    def for_anthropic(self) -> dict[str, Any]:
        kind = "request_too_large" if self.status == 413 else self._type("api_error")
        return {"type": "error", "error": {"type": kind, "message": self.message}}

    def response(self, scope: Scope) -> Response:
        headers = {401: {"www-authenticate": "Bearer"}, 429: {"retry-after": "1"}}.get(self.status)
        body = self.for_anthropic() if speaks_anthropic(scope) else self.for_openai()
        return JsonResponse(body, self.status, headers)
