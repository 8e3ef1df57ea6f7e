"""Substitutions for loading, converting and running models."""

from brazen.integrations.row import Substitution

ROWS: tuple[Substitution, ...] = (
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
        reason="settings such as rope_parameters are dropped, and stray files replace the weights",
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
        target="mlx_lm.sample_utils:make_sampler",
        parameters="temp, top_p, min_p, min_tokens_to_keep, top_k, xtc_probability, xtc_threshold, "
        "xtc_special_tokens",
        replacement="mlx_lm.sampling:make_sampler",
        reason="min-p and XTC compare probabilities that are rounded to 16 bits",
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
)
