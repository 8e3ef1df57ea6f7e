"""/v1/models, which OpenAI and Anthropic both have."""

import time
from typing import Any

from brazen.serve.model import ServedModel


def describe_model(model: ServedModel, name: str, for_anthropic: bool) -> dict[str, Any]:
    name, context = model.name_for(name), model.engine.context_length
    if not for_anthropic:
        details = {"created": model.created, "owned_by": "brazen", "max_model_len": context}
        return {"id": name, "object": "model", **details}
    return {
        "id": name,
        "type": "model",
        "display_name": name,
        "created_at": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(model.created)),
        "lifecycle": "active",
        "max_input_tokens": context,
    }


def list_models(model: ServedModel, for_anthropic: bool) -> dict[str, Any]:
    names = [model.name, *model.engine.adapters]
    data = [describe_model(model, name, for_anthropic) for name in names]
    if for_anthropic:
        return {"data": data, "has_more": False, "first_id": names[0], "last_id": names[-1]}
    return {"object": "list", "data": data}
