"""OpenAI's /v1/embeddings."""

import base64
from typing import Literal

import numpy as np
from pydantic_core import to_json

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

    def encode(self, rows: np.ndarray, first_index: int) -> list[bytes]:
        """The JSON of each. That of all the rows at once would keep the GIL for too long."""
        if self.dimensions:
            if self.dimensions > rows.shape[1]:
                message = f"`dimensions` is over the model's width, which is {rows.shape[1]}."
                raise ApiError(400, message, "dimensions")
            rows = rows[:, : self.dimensions]
            rows = rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-30)
        items = []
        for index, row in enumerate(rows.astype("<f4"), first_index):
            is_text = self.encoding_format == "base64"
            values = base64.b64encode(row.tobytes()).decode() if is_text else row.tolist()
            items.append(to_json({"object": "embedding", "index": index, "embedding": values}))
        return items


def embedding_list(model: ServedModel, prompts: list[list[int]], items: list[bytes]) -> bytes:
    tokens = sum(map(len, prompts))
    usage = {"prompt_tokens": tokens, "total_tokens": tokens}
    head = to_json({"object": "list", "model": model.name, "usage": usage})
    return b'%b,"data":[%b]}' % (head[:-1], b",".join(items))
