"""What a row of the table of architectures holds, and the parts that many rows share."""

from dataclasses import dataclass

import brazen.core as mx
from brazen.lm.architectures import layouts as moves
from brazen.lm.architectures import special_keys as special
from brazen.lm.architectures.keys import (
    Config,
    Experts,
    Fixed,
    Heads,
    Implied,
    Key,
    NoWindow,
    Part,
    Rope,
)


@dataclass(frozen=True)
class Architecture:
    """One model family under its two names."""

    gguf_name: str
    model_type: str
    class_name: str
    models: str  # As people know them.
    parts: tuple[Part, ...]
    layouts: tuple[moves.Layout, ...] = ()
    # Where two rows have one GGUF name, the later is for files in which this key is above zero.
    # If it has none, it is only written.
    marker: str | None = None
    # The model type whose class runs a file, if that has matrices more like the file's.
    runs_as: str | None = None
    # Arguments of mlx-lm's class that GGUF expresses otherwise, or that have no effect.
    respelled: tuple[str, ...] = ()
    reads_output_bias: bool = False

    def arrange(self, name: str, tensor: mx.array, config: Config, to_file: bool) -> mx.array:
        """A tensor, named as within its layer, in the file's arrangement or in the model's."""
        for layout in self.layouts:
            tensor = layout(name, tensor, config, to_file)
        return tensor


SIZES = (
    Key("context_length", "max_position_embeddings"),
    Key("embedding_length", "hidden_size"),
    Key("attention.head_count", "num_attention_heads"),
    Key("attention.layer_norm_rms_epsilon", "rms_norm_eps", float),
)
WIDTH = Key("feed_forward_length", "intermediate_size")
EXPERT_WIDTH = Key("expert_feed_forward_length", "moe_intermediate_size")
SHARED_WIDTH = Key("expert_shared_feed_forward_length", "shared_expert_intermediate_size")
DENSE = (*SIZES, WIDTH, Heads(), Rope(), NoWindow())
PARTIAL = (*SIZES, WIDTH, Heads(is_partial=True), Rope(), NoWindow())
LLAMA = (*SIZES, WIDTH, Heads(), Rope(has_divisors=True), NoWindow())
QWEN_EXPERTS = (
    Experts("num_experts"),
    EXPERT_WIDTH,
    Fixed(decoder_sparse_step=1, mlp_only_layers=[], norm_topk_prob=True),
)
SIGMOID_ROUTER = Implied("expert_gating_func", special.SIGMOID)
WEIGHTED_EXPERTS = (
    Key("expert_weights_scale", "routed_scaling_factor", float, 1),
    Key("expert_weights_norm", "norm_topk_prob", bool, False),
)
GROUPED_EXPERTS = (
    Experts("n_routed_experts"),
    EXPERT_WIDTH,
    Key("expert_shared_count", "n_shared_experts"),
    *WEIGHTED_EXPERTS,
    special.GroupedRouter(),
)
