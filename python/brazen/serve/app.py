"""The routes."""

from typing import TYPE_CHECKING

from fastapi import FastAPI

from brazen.serve.access import Access
from brazen.serve.gate import Gate
from brazen.serve.metrics import Metrics
from brazen.serve.settings import Settings

if TYPE_CHECKING:
    from brazen.lm import Engine


def create_app(engine: "Engine", settings: Settings) -> FastAPI:
    app = FastAPI(title="Brazen", docs_url=None, redoc_url=None)
    app.add_middleware(Gate, Access(settings, {"/health"}), Metrics(engine.statistics))

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    return app
