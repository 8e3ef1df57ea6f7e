"""OpenAI's /v1/embeddings."""

import base64
from typing import Any, Literal

import numpy as np

from brazen.serve.apis.openai import Prompts, each_prompt
from brazen.serve.apis.sampling import Positive, blaming
from brazen.serve.bodies import Fields
from brazen.serve.errors import ApiError
from brazen.serve.model import ServedModel
from brazen.serve.settings import MAX_EMBEDDING_INPUTS


class EmbeddingRequest(Fields):
    IGNORED = ("user",)

    model: str = ""
    input: Prompts
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: Positive | None = None
    pooling: Literal["last", "mean"] = "last"

    def prompts(self, model: ServedModel) -> list[list[int]]:
        if model.adapter(self.model):
            raise ApiError(400, "`model` names an adapter, which embeddings cannot use.", "model")
        given = each_prompt(self.input)
        if len(given) > MAX_EMBEDDING_INPUTS:
            message = f"`input` has over the limit of {MAX_EMBEDDING_INPUTS:,} items."
            raise ApiError(400, message, "input")
        prompts = []
        with blaming("input"):
            for each in given:
                prompts.append(model.tokens(each))
                model.check_room(prompts[-1], answer=0)
        return prompts

    def encode(self, rows: np.ndarray) -> list[Any]:
        if self.dimensions:
            if self.dimensions > rows.shape[1]:
                message = f"`dimensions` is over the model's width, which is {rows.shape[1]}."
                raise ApiError(400, message, "dimensions")
            rows = rows[:, : self.dimensions]
            rows = rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-30)
        if self.encoding_format == "float":
            return rows.tolist()
        return [base64.b64encode(row.astype("<f4").tobytes()).decode() for row in rows]


def embedding_list(model: ServedModel, prompts: list[list[int]], rows: list[Any]) -> dict[str, Any]:
    tokens = sum(map(len, prompts))
    return {
        "object": "list",
        "data": [
            {"object": "embedding", "index": index, "embedding": row}
            for index, row in enumerate(rows)
        ],
        "model": model.name,
        "usage": {"prompt_tokens": tokens, "total_tokens": tokens},
    }
