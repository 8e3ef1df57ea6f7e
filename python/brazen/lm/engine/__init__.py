"""The inference engine. Its loop is C++, and this package gives it models, text and a thread."""

from brazen.lm.engine.engine import Engine
from brazen.lm.engine.requests import Request, Result, Sampling, Statistics, TokenScore

__all__ = ["Engine", "Request", "Result", "Sampling", "Statistics", "TokenScore"]
