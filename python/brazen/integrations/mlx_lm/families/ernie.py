"""The bias with which ERNIE 4.5's routers choose their experts. mlx-lm has no place for it."""

import logging
from collections.abc import Callable
from typing import Any

import brazen.core as mx
from brazen import nn
from brazen.integrations.mlx_lm.experts import Weights, mix_experts

BIAS = "moe_statics.e_score_correction_bias"


def _may_be_cast(path: str) -> bool:
    """The bias stays in float32, as the probabilities that it is added to are."""
    return not path.endswith(BIAS)


def init_model(original: Callable[..., None], model: Any, args: Any) -> None:
    original(model, args)
    model.cast_predicate = _may_be_cast


def init_experts(original: Callable[..., None], block: Any, args: Any) -> None:
    original(block, args)
    block.moe_statics = nn.Module()
    block.moe_statics.e_score_correction_bias = mx.zeros((1, args.moe_num_experts))


def keep_biases(original: Callable[..., Weights], model: Any, weights: Weights) -> Weights:
    """Each bias is beside its router in ERNIE's files, and inside it in transformers' modules."""
    kept, lost = original(model, weights), 0
    for number in range(model.args.num_hidden_layers):
        block = f"model.layers.{number}.mlp"
        bias = weights.get(f"{block}.{BIAS}", weights.get(f"{block}.gate.{BIAS}"))
        if bias is None and f"{block}.gate.weight" in weights:
            bias, lost = mx.zeros((1, model.args.moe_num_experts)), lost + 1
        if bias is not None:
            kept[f"{block}.{BIAS}"] = bias
    if lost:
        logging.getLogger("brazen").warning(
            "%d of this ERNIE model's routers have no e_score_correction_bias, which mlx-lm's "
            "converter drops, so they may choose other experts. Convert the original again.",
            lost,
        )
    return kept


def experts(_original: Callable[..., mx.array], block: Any, x: mx.array) -> mx.array:
    """The bias chooses the experts, and does not weigh them."""
    probabilities = block.gate_act(block.gate(x).astype(mx.float32))
    merits = mx.stop_gradient(probabilities + block.moe_statics.e_score_correction_bias[0])
    chosen = mx.argpartition(-merits, block.k - 1, axis=-1)[..., : block.k]
    shares = mx.take_along_axis(probabilities, chosen, axis=-1)
    shares /= mx.maximum(shares.sum(-1, keepdims=True), 1e-12)
    routed = mix_experts(block.switch_mlp, x, chosen, shares)
    return routed if block.shared_experts is None else routed + block.shared_experts(x)
