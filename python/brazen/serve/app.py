"""The routes."""

import functools
from collections.abc import Awaitable, Callable
from importlib import resources
from typing import Any

from fastapi import FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic.json_schema import models_json_schema
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.types import Receive, Scope, Send

from brazen.lm import Engine
from brazen.serve.access import Access
from brazen.serve.apis.chat_completions import ChatCompletionRequest
from brazen.serve.apis.completions import CompletionRequest
from brazen.serve.apis.embeddings import EmbeddingRequest, embedding_list
from brazen.serve.apis.messages import CountTokensRequest, MessageRequest
from brazen.serve.apis.models import describe_model, list_models
from brazen.serve.apis.responses import ResponseRequest
from brazen.serve.apis.sampling import Generating
from brazen.serve.bodies import Fields, parse
from brazen.serve.errors import ApiError, JsonResponse, speaks_anthropic
from brazen.serve.gate import Gate
from brazen.serve.generation import Generator
from brazen.serve.metrics import Metrics
from brazen.serve.model import ServedModel
from brazen.serve.settings import Settings

GENERATING: dict[str, type[Generating]] = {
    "/v1/chat/completions": ChatCompletionRequest,
    "/v1/completions": CompletionRequest,
    "/v1/responses": ResponseRequest,
    "/v1/messages": MessageRequest,
}
BODIES: dict[str, type[Fields]] = {
    **GENERATING,
    "/v1/messages/count_tokens": CountTokensRequest,
    "/v1/embeddings": EmbeddingRequest,
}
_PAGE_FILES = {
    "/": ("index.html", "text/html"),
    "/chat.js": ("chat.js", "text/javascript"),
    "/chat.css": ("chat.css", "text/css"),
}
_PAGE_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
        "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    ),
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",
}
# The engine cannot be interrupted while it embeds, so a hang-up takes effect between batches.
_EMBEDDING_BATCH = 32


class _Generated(Response):
    """A response whose status and form are known only once its request is translated."""

    def __init__(self, respond: Callable[[Scope, Send], Awaitable[None]]) -> None:
        super().__init__()
        self._respond = respond

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._respond(scope, send)


def _add_apis(app: FastAPI, model: ServedModel, generator: Generator) -> None:
    """Bodies are parsed by workers, where FastAPI would do it on the event loop."""

    def add_generating(path: str, kind: type[Generating]) -> None:
        @app.post(path, name=kind.__name__)
        async def generate(request: Request) -> Response:
            body = request.scope["body"]
            return _Generated(
                lambda scope, send: generator.answer(
                    lambda: parse(kind, body).translate(model), scope, send
                )
            )

    for path, kind in GENERATING.items():
        add_generating(path, kind)

    @app.post("/v1/messages/count_tokens")
    async def count_tokens(request: Request) -> Response:
        with generator.places(1):
            body = await generator.prepare(parse, CountTokensRequest, request.scope["body"])
            turn = await generator.prepare(body.turn, model)
        return JsonResponse({"input_tokens": len(turn.tokens)})

    @app.post("/v1/embeddings")
    async def embeddings(request: Request) -> Response:
        with generator.places(1):
            body = await generator.prepare(parse, EmbeddingRequest, request.scope["body"])
            prompts, rows = await generator.prepare(body.prompts, model), []
            for start in range(0, len(prompts), _EMBEDDING_BATCH):
                batch = prompts[start : start + _EMBEDDING_BATCH]
                vectors = await generator.embed(batch, body.pooling)
                rows += await generator.prepare(body.encode, vectors, start)
            return Response(embedding_list(model, prompts, rows), media_type="application/json")

    @app.get("/v1/models")
    async def models(request: Request) -> Response:
        return JsonResponse(list_models(model, speaks_anthropic(request.scope)))

    @app.get("/v1/models/{name:path}")
    async def one_model(name: str, request: Request) -> Response:
        return JsonResponse(describe_model(model, name, speaks_anthropic(request.scope)))


def _add_page_file(app: FastAPI, path: str, name: str, media_type: str) -> None:
    content = (resources.files("brazen.serve") / "page" / name).read_bytes()

    @app.api_route(path, methods=["GET", "HEAD"], include_in_schema=False)
    async def page_file() -> Response:
        return Response(content, headers=_PAGE_HEADERS, media_type=media_type)


def _add_bodies(document: dict[str, Any]) -> dict[str, Any]:
    references, schemas = models_json_schema(
        [(kind, "validation") for kind in BODIES.values()],
        ref_template="#/components/schemas/{model}",
    )
    document["components"]["schemas"] |= schemas["$defs"]
    for path, kind in BODIES.items():
        content = {"application/json": {"schema": references[kind, "validation"]}}
        document["paths"][path]["post"]["requestBody"] = {"required": True, "content": content}
    return document


async def _no_route(request: Request, error: HTTPException) -> Response:
    message = f"{error.detail}: {request.method} {request.scope['path']}."
    response = ApiError(error.status_code, message).response(request.scope)
    response.headers.update(error.headers or {})
    return response


def create_app(engine: Engine, settings: Settings) -> FastAPI:
    model, metrics = ServedModel(engine, settings.model_name), Metrics(engine.statistics)
    generator = Generator(model, metrics, settings.max_queue)
    app = FastAPI(
        title="Brazen",
        openapi_url=None,  # Also FastAPI's pages about it, which load scripts from other hosts.
        redirect_slashes=False,
        lifespan=generator.running,
        exception_handlers={HTTPException: _no_route},
    )
    app.add_middleware(Gate, Access(settings, {"/health", *_PAGE_FILES}), metrics)
    if settings.allowed_origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=settings.allowed_origins,
            allow_methods=["GET", "POST"],
            allow_headers=["*"],
            allow_private_network=True,
        )
    _add_apis(app, model, generator)
    for path, (name, media_type) in _PAGE_FILES.items():
        _add_page_file(app, path, name, media_type)

    @app.api_route("/health", methods=["GET", "HEAD"], include_in_schema=False)
    async def health() -> Response:
        return JsonResponse({"status": "ok"})

    @app.get("/metrics")
    async def prometheus() -> Response:
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.get("/openapi.json", include_in_schema=False)
    async def openapi() -> Response:
        return JsonResponse(await generator.prepare(document))

    document = functools.cache(lambda: _add_bodies(app.openapi()))
    return app
