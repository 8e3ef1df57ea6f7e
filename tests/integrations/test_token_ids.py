from types import SimpleNamespace

import pytest

import brazen
from brazen import nn


@pytest.mark.parametrize("embedding", [nn.Embedding, nn.QuantizedEmbedding])
def test_a_request_with_a_token_that_the_model_lacks_is_refused(embedding):
    brazen.alias_mlx()
    tokenize = pytest.importorskip("mlx_lm.server").ResponseGenerator._tokenize
    model = nn.Sequential(nn.Embedding(4, 64), embedding(10, 64))

    def prompt_of(function, tokens, bias):
        return function(
            SimpleNamespace(model_provider=SimpleNamespace(model=model)),
            SimpleNamespace(encode=lambda text: tokens),
            SimpleNamespace(request_type="text", prompt=""),
            SimpleNamespace(logits=SimpleNamespace(logit_bias=bias)),
        )[0]

    assert prompt_of(tokenize, [0, 9], {9: 1.0}) == [0, 9]
    for tokens, bias, message in [
        ([10], None, "The prompt has token 10"),
        ([1], {50256: -100.0}, "logit_bias has token 50256"),
        ([1], {-1: 1.0}, "logit_bias has token -1"),
    ]:
        assert prompt_of(tokenize.__wrapped__, tokens, bias) == tokens
        with pytest.raises(ValueError, match=message):
            prompt_of(tokenize, tokens, bias)
