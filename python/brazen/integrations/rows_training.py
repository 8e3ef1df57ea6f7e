"""Substitutions for training."""

from brazen.integrations.row import Substitution

ROWS: tuple[Substitution, ...] = (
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
        target="mlx_lm.utils:dequantize_model",
        parameters="model",
        replacement="mlx_lm.fusing:dequantize_model",
        reason="the global scales of nvfp4 experts are dropped",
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
)
