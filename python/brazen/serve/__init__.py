"""An HTTP server for `brazen.lm.Engine`, with OpenAI's and Anthropic's APIs."""

from brazen.serve.server import serve
from brazen.serve.settings import Settings

__all__ = ["Settings", "serve"]
