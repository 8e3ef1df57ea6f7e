"""Substitutions for indices that clients do not check."""

from brazen.integrations.row import Substitution

ROWS: tuple[Substitution, ...] = (
    Substitution(
        target="mlx_lm.server:ResponseGenerator._tokenize",
        parameters="self, tokenizer, request, args",
        replacement="mlx_lm.token_ids:tokenize_request",
        reason="one request's token that the model lacks fails every request in its batch",
    ),
)
