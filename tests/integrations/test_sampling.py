"""The samplers' filters against mlx-lm's own."""

import numpy as np
import pytest
from mlx_lm import sample_utils

import brazen.core as mx

FILTERS = ["apply_top_k", "apply_top_p", "apply_min_p"]


def logprobs_of(rows):
    logits = mx.array(np.random.default_rng(0).normal(size=(rows, 1500)) * 2, mx.float32)
    return logits - mx.logsumexp(logits, -1, keepdims=True)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("apply_top_k", [40]),
        ("apply_top_p", [0.9]),
        ("apply_min_p", [0.05]),
        ("apply_min_p", [0.9, 7]),
    ],
)
def test_a_filter_keeps_the_same_tokens(name, arguments):
    function, logprobs = getattr(sample_utils, name), logprobs_of(3)
    logprobs[:, ::5] = -np.inf
    assert mx.array_equal(
        function(logprobs, *arguments), function.__wrapped__(logprobs, *arguments)
    )


@pytest.mark.parametrize("xtc", [0.0, 1.0])
@pytest.mark.parametrize("rows", [1, 6])
def test_a_seed_draws_the_same_tokens(monkeypatch, rows, xtc):
    def draws(make_sampler):
        mx.random.seed(0)
        sampler = make_sampler(1.3, 0.6, 0.08, 4, 12, xtc, xtc_threshold=0.02)
        return [sampler(logprobs_of(rows)).tolist() for _ in range(18 // rows)]

    ours = draws(sample_utils.make_sampler)
    for name in FILTERS:
        monkeypatch.setattr(sample_utils, name, getattr(sample_utils, name).__wrapped__)
    assert ours == draws(sample_utils.make_sampler.__wrapped__)
    assert len(set(np.ravel(ours))) > 3


def test_min_p_is_not_rounded_and_may_be_zero():
    # The second token is 0.503 times as likely as the first, and the threshold would round to it.
    logprobs = mx.array([-8.0, -8.6875], mx.bfloat16)
    assert sample_utils.apply_min_p(logprobs, 0.51).tolist() == [-8, -np.inf]
    assert sample_utils.apply_min_p.__wrapped__(logprobs, 0.51).tolist() == logprobs.tolist()
    assert sample_utils.make_sampler(1.0, min_p=0.51)(mx.tile(logprobs, (20, 1))).sum() == 0
    assert sample_utils.apply_min_p(logprobs, 0.0).tolist() == logprobs.tolist()


@pytest.mark.parametrize(
    "options",
    [{"top_k": 1500}, {"top_k": 2.5}, {"min_p": 1.5}, {"min_tokens_to_keep": 0, "min_p": 0.1}],
    ids=str,
)
def test_bad_settings_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        sample_utils.make_sampler(1.0, **options)(logprobs_of(1))
