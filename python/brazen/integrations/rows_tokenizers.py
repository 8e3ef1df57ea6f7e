"""Substitutions for tokenizers."""

from brazen.integrations.row import Substitution

ROWS: tuple[Substitution, ...] = (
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
)
