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
        reason="each turn of a chat gets another BOS token",
    ),
)
