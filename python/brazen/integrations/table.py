"""Every function of another package that Brazen wraps or replaces. See docs/substitutions.md."""

from typing import NamedTuple


class Substitution(NamedTuple):
    """One function of another package, and what runs in its place."""

    target: str
    """`module:function` or `module:Class.method`."""
    parameters: str
    """The target's parameters, in order, in the release that the replacement was written for."""
    replacement: str
    """`module:function` within this package. It is imported at the target's first call."""
    reason: str
    """What goes wrong without it."""

    @property
    def module(self) -> str:
        return self.target.partition(":")[0]

    @property
    def name(self) -> str:
        return self.target.replace(":", ".")


_NOT_PAGED = "the engine's paged cache cannot be read, so requests run one at a time"
_MANY_KERNELS = "each token takes several small kernels where one will do"
_UNGROUPED_NORM = "with several groups of heads, as in Codestral Mamba, the norm spans them all"
_PADDING = "in a batch, the padding after a short prompt enters its state"
_LOOPS_AND_PADDING = "prompts run as a Python loop, and a batch's padding enters the state"

SUBSTITUTIONS = (
    # Models, generation and the server.
    Substitution(
        target="mlx_lm.utils:load_config",
        parameters="model_path",
        replacement="mlx_lm.loading:load_config",
        reason="a byte order mark is an error, and a damaged file is not named or is passed over",
    ),
    Substitution(
        target="mlx_lm.utils:load_model",
        parameters="model_path, lazy, strict, model_config, get_model_classes, trust_remote_code",
        replacement="mlx_lm.loading:load_model",
        reason="settings such as rope_parameters are dropped, stray files replace the weights, "
        "and other tools' quantized weights are refused or rounded again",
    ),
    Substitution(
        target="mlx_lm.utils:sharded_load",
        parameters="repo, pipeline_group, tensor_group, return_config, tokenizer_config, "
        "trust_remote_code",
        replacement="mlx_lm.loading:sharded_load",
        reason="a missing shard leaves random weights",
    ),
    Substitution(
        target="mlx_lm.convert:convert",
        parameters="hf_path, mlx_path, quantize, q_group_size, q_bits, q_mode, dtype, upload_repo, "
        "revision, dequantize, quant_predicate, trust_remote_code",
        replacement="mlx_lm.converting:convert",
        reason="weights that are NaN or overflow are written, and a failure leaves half a folder",
    ),
    Substitution(
        target="mlx_lm.quant.gptq:Catcher.__call__",
        parameters="self, x, *args, **kwargs",
        replacement="mlx_lm.calibration:add_to_hessian",
        reason="a 16-bit model's Hessians are rounded, and Cholesky refuses them",
    ),
    Substitution(
        target="mlx_lm.models.base:scaled_dot_product_attention",
        parameters="queries, keys, values, cache, scale, mask, sinks",
        replacement="mlx_lm.paged_attention:attend",
        reason=_NOT_PAGED,
    ),
    Substitution(
        target="mlx_lm.models.mla:MultiLinear.__call__",
        parameters="self, x, transpose",
        replacement="mlx_lm.paged_attention:expand_latent",
        reason=_NOT_PAGED,
    ),
    Substitution(
        target="mlx_lm.models.mla:QuantizedMultiLinear.__call__",
        parameters="self, x, transpose",
        replacement="mlx_lm.paged_attention:expand_latent",
        reason=_NOT_PAGED,
    ),
    Substitution(
        target="mlx_lm.models.gemma2:Attention.__call__",
        parameters="self, x, mask, cache",
        replacement="mlx_lm.paged_attention:attend_with_soft_cap",
        reason=_NOT_PAGED,
    ),
    Substitution(
        target="mlx_lm.sample_utils:make_sampler",
        parameters="temp, top_p, min_p, min_tokens_to_keep, top_k, xtc_probability, xtc_threshold, "
        "xtc_special_tokens",
        replacement="mlx_lm.sampling:make_sampler",
        reason="min-p and XTC compare probabilities that are rounded to 16 bits",
    ),
    Substitution(
        target="mlx_lm.sample_utils:apply_top_k",
        parameters="logprobs, top_k",
        replacement="mlx_lm.sampling:apply_top_k",
        reason="a scatter masks the vocabulary, which on a GPU takes a sort",
    ),
    Substitution(
        target="mlx_lm.sample_utils:apply_top_p",
        parameters="logprobs, top_p",
        replacement="mlx_lm.sampling:apply_top_p",
        reason="the whole vocabulary is sorted for each token",
    ),
    Substitution(
        target="mlx_lm.sample_utils:apply_min_p",
        parameters="logprobs, min_p, min_tokens_to_keep",
        replacement="mlx_lm.sampling:apply_min_p",
        reason="the threshold is rounded to 16 bits, and a min-p of 0 is an error",
    ),
    Substitution(
        target="mlx_lm.sample_utils:categorical_sampling",
        parameters="logits, temp",
        replacement="mlx_lm.sampling:categorical_sampling",
        reason="a low temperature overflows, and gives random tokens",
    ),
    Substitution(
        target="mlx_lm.generate:generate_step",
        parameters="prompt, model, stream, max_tokens, sampler, logits_processors, max_kv_size, "
        "prompt_cache, prefill_step_size, kv_bits, kv_group_size, quantized_kv_start, "
        "prompt_progress_callback, input_embeddings",
        replacement="mlx_lm.generation:generate_step",
        reason="logits that are not finite become text, and log-probabilities have 16 bits",
    ),
    Substitution(
        target="mlx_lm.generate:speculative_generate_step",
        parameters="prompt, model, draft_model, stream, num_draft_tokens, max_tokens, sampler, "
        "logits_processors, prompt_cache, prefill_step_size, kv_bits, kv_group_size, "
        "quantized_kv_start",
        replacement="mlx_lm.generation:generate_step",
        reason="logits that are not finite become text, and a full window keeps rejected drafts",
    ),
    Substitution(
        target="mlx_lm.generate:maybe_quantize_kv_cache",
        parameters="prompt_cache, quantized_kv_start, kv_group_size, kv_bits",
        replacement="mlx_lm.generation:quantize_caches",
        reason="--kv-bits fails for a model with some sliding layers, such as Gemma 3",
    ),
    Substitution(
        target="mlx_lm.generate:BatchGenerator.__init__",
        parameters="self, model, max_tokens, stop_tokens, sampler, logits_processors, "
        "completion_batch_size, prefill_batch_size, prefill_step_size, max_kv_size, stream",
        replacement="mlx_lm.batching:start_batches",
        reason="log-probabilities are rounded to 16 bits",
    ),
    Substitution(
        target="mlx_lm.generate:BatchGenerator._next",
        parameters="self",
        replacement="mlx_lm.batching:next_batch",
        reason="logits that are not finite become text",
    ),
    Substitution(
        target="mlx_lm.server:ResponseGenerator._generate",
        parameters="self",
        replacement="mlx_lm.serving:run_batches",
        reason="one request whose logits are not finite stops the server",
    ),
    Substitution(
        target="mlx_lm.server:ResponseGenerator.generate",
        parameters="self, request, generation_args, progress_callback",
        replacement="mlx_lm.serving:generate",
        reason="logits that are not finite become an answer",
    ),
    Substitution(
        target="mlx_lm.server:APIHandler.handle_completion",
        parameters="self, request, stop_words",
        replacement="mlx_lm.serving:handle_completion",
        reason="a request whose logits are not finite gets no reply",
    ),
    Substitution(
        target="mlx_lm.server:ResponseGenerator._tokenize",
        parameters="self, tokenizer, request, args",
        replacement="mlx_lm.token_ids:tokenize_request",
        reason="one request's token that the model lacks fails every request in its batch",
    ),
    *(
        Substitution(
            target=f"mlx_lm.models.switch_layers:{layer}.__call__",
            parameters="self, x, indices",
            replacement="mlx_lm.experts:apply_experts",
            reason="a prompt's tokens are sorted and copied for each expert, which takes time",
        )
        for layer in ("SwitchGLU", "SwitchMLP")
    ),
    *(
        Substitution(
            target=f"mlx_lm.models.{model}:Model.sanitize",
            parameters="self, weights",
            replacement=f"mlx_lm.experts:{replacement}",
            reason="the experts do not load as transformers saves them",
        )
        for model, replacement in (
            ("qwen3_5_moe", "qwen3_5_weights"),
            ("gpt_oss", "gpt_oss_weights"),
        )
    ),
    # Tokenizers and prompts.
    Substitution(
        target="mlx_lm.tokenizer_utils:load",
        parameters="model_path, tokenizer_config_extra, eos_token_ids, defaults",
        replacement="mlx_lm.tokenizing:load",
        reason="steps of tokenizer.json are lost, a prompt may get no BOS token or two, "
        "undeclared ends of a turn do not stop, and added tokens lose their accents",
    ),
    Substitution(
        target="mlx_lm.fuse:convert_to_gguf",
        parameters="model_path, weights, config, output_file_path",
        replacement="mlx_lm.tokenizing:export_gguf",
        reason="--export-gguf writes any tokenizer as SentencePiece, with no merges or template",
    ),
    *(
        Substitution(
            target=f"mlx_lm.{command}:main",
            parameters="",
            replacement="mlx_lm.prompts:main",
            reason="a byte order mark reaches the model as part of the prompt",
        )
        for command in ("generate", "cache_prompt", "chat")
    ),
    Substitution(
        target="mlx_lm.chat:stream_generate",
        parameters="model, tokenizer, prompt, max_tokens, draft_model, stream, **kwargs",
        replacement="mlx_lm.prompts:stream_turn",
        reason="each turn of a chat repeats the BOS token and the system prompt",
    ),
    Substitution(
        target="mlx_lm.generate:generate",
        parameters="model, tokenizer, prompt, verbose, **kwargs",
        replacement="mlx_lm.prompts:generate",
        reason="a prompt that continues a cache gets a second BOS token",
    ),
    # Training.
    *(
        Substitution(
            target=f"mlx_lm.tuner.{adapter}.from_base",
            parameters=f"{layer}, r, dropout, scale",
            replacement="mlx_lm.packed_layers:from_base",
            reason="an adapter for a layer in a GGUF mode gets the wrong width",
        )
        for adapter, layer in (
            ("lora:LoRALinear", "linear"),
            ("lora:LoRAEmbedding", "embedding"),
            ("dora:DoRALinear", "linear"),
        )
    ),
    Substitution(
        target="mlx_lm.utils:get_total_parameters",
        parameters="model",
        replacement="mlx_lm.packed_layers:get_total_parameters",
        reason="the parameters of layers in GGUF modes are miscounted",
    ),
    Substitution(
        target="mlx_lm.utils:infer_quant_config",
        parameters="path, module, weights",
        replacement="mlx_lm.packed_layers:infer_quant_config",
        reason="a saved layer in a GGUF mode is taken for an affine one",
    ),
    *(
        Substitution(
            target=f"mlx_lm.tuner.{adapter}.fuse",
            parameters="self, dequantize",
            replacement="mlx_lm.fusing:fuse",
            reason="fusing rounds much of the adapter away",
        )
        for adapter in (
            "lora:LoRALinear",
            "lora:LoRASwitchLinear",
            "lora:LoRAEmbedding",
            "dora:DoRALinear",
            "dora:DoRAEmbedding",
        )
    ),
    Substitution(
        target="mlx_lm.tuner.dora:DoRALinear._dequantized_weight",
        parameters="self",
        replacement="mlx_lm.fusing:dora_weight",
        reason="a layer's activation order and its FP8 or NVFP4 scales are dropped",
    ),
    Substitution(
        target="mlx_lm.utils:dequantize_model",
        parameters="model",
        replacement="mlx_lm.fusing:dequantize_model",
        reason="global scales, FP8 scales and activation order are dropped",
    ),
    Substitution(
        target="mlx_lm.utils:save",
        parameters="dst_path, src_path_or_repo, model, tokenizer, config, donate_model",
        replacement="mlx_lm.fusing:save",
        reason="fused layers are saved under their old format, and a source such as `run[1]` is "
        "taken for a pattern",
    ),
    Substitution(
        target="mlx_lm.tuner.trainer:default_loss",
        parameters="model, batch, lengths",
        replacement="mlx_lm.trainer:default_loss",
        reason="the padding after each example is learned, and counted in the loss",
    ),
    Substitution(
        target="mlx_lm.tuner.trainer:iterate_batches",
        parameters="dataset, batch_size, max_seq_length, loop, seed, comm_group",
        replacement="mlx_lm.trainer:iterate_batches",
        reason="a batch with no target token makes the loss NaN, and the examples after "
        "the last full batch are never used",
    ),
    Substitution(
        target="mlx_lm.tuner.trainer:evaluate",
        parameters="model, dataset, batch_size, num_batches, max_seq_length, loss, "
        "iterate_batches, clear_cache_threshold, progress_callback",
        replacement="mlx_lm.trainer:evaluate",
        reason="the validation loss counts padding, and is NaN if a batch has no target token",
    ),
    Substitution(
        target="mlx_lm.tuner.trainer:train",
        parameters="model, optimizer, train_dataset, val_dataset, args, loss, iterate_batches, "
        "training_callback",
        replacement="mlx_lm.trainer:train",
        reason="a float16 model's gradients underflow, and NaN is saved over a good adapter",
    ),
    Substitution(
        target="mlx_lm.tuner.datasets:load_local_dataset",
        parameters="data_path, tokenizer, config",
        replacement="mlx_lm.datasets:load_local_dataset",
        reason="a byte order mark or a blank line is an error, and errors name no file or line",
    ),
    Substitution(
        target="mlx_lm.tuner.utils:load_adapters",
        parameters="model, adapter_path",
        replacement="mlx_lm.adapters:load_adapters",
        reason="an adapter that is incomplete or holds NaN loads, and a byte order mark does not",
    ),
    Substitution(
        target="mlx_lm.lora:main",
        parameters="",
        replacement="mlx_lm.lora_command:main",
        reason="a misspelt setting in the YAML file is ignored",
    ),
    Substitution(
        target="mlx_lm.lora:train_model",
        parameters="args, model, train_set, valid_set, training_callback",
        replacement="mlx_lm.lora_command:train_model",
        reason="resuming ignores tensors that do not fit, and a failed run spoils the old adapter",
    ),
    # Recurrent layers.
    Substitution(
        target="mlx_lm.models.gated_delta:gated_delta_update",
        parameters="q, k, v, a, b, A_log, dt_bias, state, mask, use_kernel, lower_bound, "
        "allow_neg_eigval",
        replacement="mlx_lm.recurrent:gated_delta_update",
        reason="prompts and training run as a Python loop over tokens",
    ),
    Substitution(
        target="mlx_lm.models.ssm:ssm_update",
        parameters="hidden_states, A_log, B, C, D, dt, dt_bias, state, time_step_limit, mask, "
        "lengths",
        replacement="mlx_lm.recurrent:ssm_update",
        reason="a layer takes dozens of kernels, and Nemotron-H's padded prompts lose their state",
    ),
    Substitution(
        target="mlx_lm.models.qwen3_5:GatedDeltaNet.__call__",
        parameters="self, inputs, mask, cache",
        replacement="mlx_lm.recurrent:qwen3_5_layer",
        reason=_MANY_KERNELS,
    ),
    Substitution(
        target="mlx_lm.models.qwen3_next:Qwen3NextGatedDeltaNet.__call__",
        parameters="self, inputs, mask, cache",
        replacement="mlx_lm.recurrent:qwen3_next_layer",
        reason=_MANY_KERNELS,
    ),
    Substitution(
        target="mlx_lm.models.kimi_linear:ShortConv1d.__call__",
        parameters="self, x, state, mask, lengths",
        replacement="mlx_lm.recurrent:kimi_conv",
        reason=_MANY_KERNELS,
    ),
    Substitution(
        target="mlx_lm.models.bailing_moe_v3:BailingKDA._causal_conv",
        parameters="self, x, conv, cache, cache_index, mask",
        replacement="mlx_lm.recurrent:bailing_conv",
        reason=_MANY_KERNELS,
    ),
    *(
        Substitution(
            target=f"mlx_lm.models.{layer}._conv",
            parameters="self, conv_input, cache, mask",
            replacement="mlx_lm.recurrent:mamba2_conv",
            reason=_MANY_KERNELS,
        )
        for layer in (
            "mamba2:Mamba2Block",
            "falcon_h1:FalconH1Mixer",
            "granitemoehybrid:GraniteMoeHybridMamba2Mixer",
            "nemotron_h:NemotronHMamba2Mixer",
            "plamo2:Mamba",
        )
    ),
    Substitution(
        target="mlx_lm.models.mamba2:Mamba2Block.__init__",
        parameters="self, args, layer_idx",
        replacement="mlx_lm.recurrent:make_mamba2_layer",
        reason=_UNGROUPED_NORM,
    ),
    Substitution(
        target="mlx_lm.models.granitemoehybrid:GraniteMoeHybridMamba2Mixer.__init__",
        parameters="self, args",
        replacement="mlx_lm.recurrent:make_mamba2_layer",
        reason=_UNGROUPED_NORM,
    ),
    Substitution(
        target="mlx_lm.models.mamba:MambaBlock.__call__",
        parameters="self, x, cache",
        replacement="mlx_lm.recurrent:mamba_layer",
        reason=_LOOPS_AND_PADDING,
    ),
    Substitution(
        target="mlx_lm.models.jamba:JambaMambaMixer.__call__",
        parameters="self, x, cache",
        replacement="mlx_lm.recurrent:jamba_layer",
        reason=_LOOPS_AND_PADDING,
    ),
    Substitution(
        target="mlx_lm.models.rwkv7:Rwkv7TimeMixing._wkv7",
        parameters="self, r, w, k, v, a, b, state",
        replacement="mlx_lm.recurrent:wkv7",
        reason="prompts run as a Python loop over tokens, and the state is rounded to 16 bits",
    ),
    Substitution(
        target="mlx_lm.models.rwkv7:Rwkv7TimeMixing.__call__",
        parameters="self, x, v_first, cache",
        replacement="mlx_lm.recurrent:rwkv7_time_mixing",
        reason="slow decays are rounded to none, and a batch's padding enters the state",
    ),
    Substitution(
        target="mlx_lm.models.rwkv7:Rwkv7ChannelMixing.__call__",
        parameters="self, x, cache",
        replacement="mlx_lm.padding:rwkv7_channel_mixing",
        reason=_PADDING,
    ),
    Substitution(
        target="mlx_lm.models.bailing_moe_linear:LinearAttention.__call__",
        parameters="self, x, mask, cache, offset",
        replacement="mlx_lm.padding:ling_attention",
        reason=_PADDING,
    ),
    Substitution(
        target="mlx_lm.models.olmo_hybrid:GatedDeltaNet._apply_conv1d",
        parameters="self, x, conv, conv_state, cache_slot, slot_idx",
        replacement="mlx_lm.recurrent:olmo_conv",
        reason=_PADDING,
    ),
    Substitution(
        target="mlx_lm.models.recurrent_gemma:RecurrentBlock.__call__",
        parameters="self, x, cache, mask",
        replacement="mlx_lm.padding:recurrent_gemma_block",
        reason=_PADDING,
    ),
    Substitution(
        target="mlx_lm.models.baichuan_m1:Attention.__call__",
        parameters="self, x, mask, cache",
        replacement="mlx_lm.padding:baichuan_attention",
        reason=_PADDING,
    ),
    Substitution(
        target="mlx_lm.models.longcat_flash_ngram:NgramEmbedding.__call__",
        parameters="self, input_ids, cache",
        replacement="mlx_lm.padding:longcat_embedding",
        reason=_PADDING,
    ),
    # Single architectures.
    *(
        Substitution(
            target=f"mlx_lm.models.ernie4_5_moe:{target}",
            parameters=parameters,
            replacement=f"mlx_lm.families.ernie:{replacement}",
            reason="ERNIE 4.5's router bias is dropped, so tokens go to the wrong experts",
        )
        for target, parameters, replacement in (
            ("Model.__init__", "self, args", "init_model"),
            ("Model.sanitize", "self, weights", "keep_biases"),
            ("Ernie4_5_MoeMLP.__init__", "self, args", "init_experts"),
            ("Ernie4_5_MoeMLP.__call__", "self, x", "experts"),
        )
    ),
    Substitution(
        target="mlx_lm.models.jamba:JambaSparseMoeBlock.__call__",
        parameters="self, x",
        replacement="mlx_lm.experts:jamba_experts",
        reason="Jamba's chosen experts are weighed as if there were no others",
    ),
    Substitution(
        target="mlx_lm.models.granitemoehybrid:ModelArgs.from_dict",
        parameters="cls, params",
        replacement="mlx_lm.families.granite:arguments",
        reason="Granite's time steps are clipped to limits that its configuration does not state",
    ),
    Substitution(
        target="mlx_lm.models.plamo3:Model.make_cache",
        parameters="self",
        replacement="mlx_lm.families.plamo:make_cache",
        reason="once PLaMo 3's window is full, each generated token sees one token too few",
    ),
    Substitution(
        target="mlx_lm.models.bitlinear_layers:BitLinear.execute_matmul_kernel",
        parameters="self, x, packed_weights",
        replacement="mlx_lm.metal_only:ternary_matmul",
        reason="BitNet's layers need Metal",
    ),
    Substitution(
        target="mlx_lm.kernels.qk_norm:qk_norm",
        parameters="qkvg, n_heads, n_kv_heads, head_dim, eps, query_scale",
        replacement="mlx_lm.metal_only:qk_norm",
        reason="Muse Spark's layers need Metal",
    ),
    Substitution(
        target="mlx_lm.kernels.qk_norm_rope:qk_norm_rope",
        parameters="qkvg, n_heads, n_kv_heads, head_dim, eps, query_scale, rope_base, offset",
        replacement="mlx_lm.metal_only:qk_norm_rope",
        reason="Muse Spark's layers need Metal",
    ),
    Substitution(
        target="mlx_lm.kernels.rms_norm_sigmoid_gate:rms_norm_sigmoid_gate",
        parameters="x, gate, eps",
        replacement="mlx_lm.metal_only:rms_norm_sigmoid_gate",
        reason="Muse Spark's layers need Metal",
    ),
    Substitution(
        target="mlx_lm.kernels.expert_routing:expert_routing",
        parameters="logits, expert_bias, top_k, multiplier, score_eps, route_scale",
        replacement="mlx_lm.metal_only:expert_routing",
        reason="Muse Spark's layers need Metal",
    ),
    Substitution(
        target="mlx_lm.kernels.post_expert_norm_combine:post_expert_norm_combine",
        parameters="experts, weights, norm_weight, eps",
        replacement="mlx_lm.metal_only:post_expert_norm_combine",
        reason="Muse Spark's layers need Metal",
    ),
    Substitution(
        target="mlx_lm.kernels.norm_add_norm:pre_norm",
        parameters="stream, norm, dtype",
        replacement="mlx_lm.metal_only:pre_norm",
        reason="Muse Spark's layers need Metal",
    ),
    Substitution(
        target="mlx_lm.kernels.norm_add_norm:norm_add_norm",
        parameters="branch, stream, alpha, beta, post_weight, post_eps, next_norm",
        replacement="mlx_lm.metal_only:norm_add_norm",
        reason="Muse Spark's layers need Metal",
    ),
    Substitution(
        target="mlx_lm.models.dbrx:SparseMoeBlock.__call__",
        parameters="self, x",
        replacement="mlx_lm.families.dbrx:experts",
        reason="a prompt goes through DBRX's experts one token at a time",
    ),
    Substitution(
        target="mlx_lm.models.bailing_moe_linear:recurrent_gla",
        parameters="q, k, v, g, scale, h",
        replacement="mlx_lm.linear_scans:lightning_attention",
        reason="Ling's linear attention is a loop in Python",
    ),
    Substitution(
        target="mlx_lm.models.bailing_hybrid:recurrent_gla",
        parameters="q, k, v, g, scale, h, mask, chunk",
        replacement="mlx_lm.linear_scans:lightning_attention",
        reason="Ling's linear attention is a loop in Python",
    ),
    Substitution(
        target="mlx_lm.models.recurrent_gemma:rnn_scan",
        parameters="x, a, h0",
        replacement="mlx_lm.linear_scans:diagonal_scan",
        reason="a prompt takes two launches a token in each recurrent layer",
    ),
    Substitution(
        target="mlx_lm.models.phi3small:Attention._block_sparse_attention",
        parameters="self, queries, keys, values, scale, mask",
        replacement="mlx_lm.families.block_sparse:attention",
        reason="in its sparse layers, a prompt's tokens see later ones",
    ),
    Substitution(
        target="mlx_lm.models.deepseek_v41:_sinkhorn",
        parameters="comb, iters, eps",
        replacement="mlx_lm.families.sinkhorn:sinkhorn",
        reason="on a GPU, each layer takes 300 more launches",
    ),
)
