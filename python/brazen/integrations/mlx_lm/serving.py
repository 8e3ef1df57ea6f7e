"""The server fails a request whose logits are not finite, and goes on with the others."""

import json
import math
from collections.abc import Callable, Iterator
from http import HTTPStatus
from typing import Any

from brazen.integrations.mlx_lm.batching import checks_its_sequences
from brazen.lm.errors import NotFiniteError


def run_batches(original: Callable[..., None], generator: Any) -> None:
    """This is a thread of its own, which an error would end for good."""
    checks_its_sequences.set(True)
    original(generator)


def _checked(responses: Iterator[Any]) -> Iterator[Any]:
    for response in responses:
        if not math.isfinite(response.logprob):
            raise NotFiniteError
        yield response


def generate(original: Callable[..., Any], *args: Any, **kwargs: Any) -> tuple[Any, Iterator[Any]]:
    context, responses = original(*args, **kwargs)
    return context, _checked(responses)


def handle_completion(
    original: Callable[..., None], handler: Any, *args: Any, **kwargs: Any
) -> None:
    try:
        original(handler, *args, **kwargs)
    except NotFiniteError as error:
        handler.log_error("%s", error)
        body = json.dumps({"error": str(error)})
        if handler.stream:
            body = f"data: {body}\n\n"
        else:
            handler._headers_buffer.clear()  # It holds a status of 200, not sent yet.
            handler._set_completion_headers(HTTPStatus.INTERNAL_SERVER_ERROR)
            handler.end_headers()
        handler.wfile.write(body.encode())
