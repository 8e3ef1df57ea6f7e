"""Each row's own settings, against float64 NumPy on the model's logits."""

import numpy as np
import pytest

import brazen.core as mx
from brazen.lm import Engine, Sampling
from engine.models import TOLERANCE, Caller, limit_pages, random_prompts, tiny_model

PROMPT, OTHER = random_prompts(20, 37)


def logits_after(model, tokens):
    return np.array(model(mx.array([tokens]))[0], np.float64)


def log_softmax(logits):
    return logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True)


def adjusted(logits, prompt, answer, sampling):
    logits = logits.copy()
    for token in {*prompt, *answer}:
        penalty = sampling.repetition_penalty
        logits[token] *= 1 / penalty if logits[token] > 0 else penalty
    counts = np.bincount(answer, minlength=len(logits)) if answer else 0
    logits -= sampling.frequency_penalty * counts + sampling.presence_penalty * (counts > 0)
    for token, bias in sampling.logit_bias.items():
        logits[token] += bias
    return logits


def distribution(logits, sampling):
    chances = np.exp(log_softmax(logits / sampling.temperature))
    order = np.argsort(-chances)
    ranked = chances[order]
    is_kept = (np.cumsum(ranked) - ranked < sampling.top_p) & (ranked >= sampling.min_p * ranked[0])
    is_kept[sampling.top_k or len(order) :] = False
    chances[order[~is_kept]] = 0
    return chances / chances.sum()


def assert_drawn_from(tokens, chances):
    """Pearson's test, five standard deviations wide."""
    counts, expected = np.bincount(tokens, minlength=len(chances)), chances * len(tokens)
    assert not counts[chances == 0].any()
    cells = expected >= 5
    statistic = ((counts - expected)[cells] ** 2 / expected[cells]).sum()
    assert cells.sum() > 1 and statistic < cells.sum() + 5 * np.sqrt(2 * cells.sum())


def test_rows_of_one_batch_draw_from_their_own_distributions():
    model = tiny_model()
    kinds = [
        dict(temperature=1.0),
        dict(temperature=0.5, top_k=5),
        dict(temperature=2.0, top_p=0.6),
        dict(temperature=1.0, min_p=0.1, logit_bias={3: 1.0, 5: -100}),
        dict(temperature=1e-30, top_p=0.1),
    ]
    with Engine(model) as engine:
        caller = Caller(engine)
        for seed in range(600):
            for kind in kinds:
                caller.submit(PROMPT[:3], 1, Sampling(**kind, seed=seed))
        tokens = np.array([result.tokens[0] for result in caller.wait()]).reshape(-1, len(kinds))
    logits = logits_after(model, PROMPT[:3])[-1]
    for kind, drawn in zip(kinds[:-1], tokens.T, strict=False):
        sampling = Sampling(**kind)
        assert_drawn_from(drawn, distribution(adjusted(logits, [], [], sampling), sampling))
    assert set(tokens[:, -1]) == {logits.argmax()}


def test_the_draws_of_one_answer_are_independent():
    # The biases drown the model, so every position has nearly the same distribution.
    biases = dict.fromkeys(range(4), 100.0)
    with Engine(tiny_model(), context_length=2000) as engine:
        (result,) = engine.generate(
            [[1]], 1600, temperature=1e3, top_k=4, logit_bias=biases, seed=1
        )
    pairs = np.array(result.tokens).reshape(-1, 2) @ [4, 1]
    assert_drawn_from(pairs, np.full(16, 1 / 16))


@pytest.mark.parametrize("speculate", [False, True])
@pytest.mark.parametrize(
    "settings",
    [
        dict(repetition_penalty=1.8),
        dict(presence_penalty=1.5),
        dict(frequency_penalty=-0.4),
        dict(repetition_penalty=0.7, frequency_penalty=0.5, presence_penalty=-1, logit_bias={7: 2}),
    ],
    ids=str,
)
def test_penalties(settings, speculate):
    model, sampling = tiny_model(), Sampling(**settings)
    with Engine(model, speculate=speculate) as engine:
        results = engine.generate([PROMPT, OTHER], 40, sampling=sampling)
    for prompt, result in zip([PROMPT, OTHER], results, strict=True):
        rows = logits_after(model, prompt + result.tokens)[len(prompt) - 1 :]
        for at, token in enumerate(result.tokens):
            logits = adjusted(rows[at], prompt, result.tokens[:at], sampling)
            assert logits[token] > logits.max() - TOLERANCE


@pytest.mark.parametrize("architecture", ["llama", "qwen3_5"])
def test_a_seed_gives_one_answer_however_it_is_computed(architecture):
    model, options = tiny_model(architecture), dict(temperature=0.7, top_k=3, seed=5)
    with Engine(model, speculate=False) as engine:
        (expected,) = engine.generate([PROMPT], 40, **options)
        assert engine.generate([PROMPT], 40, **options | {"seed": 6})[0].tokens != expected.tokens
        assert len({tuple(r.tokens) for r in engine.generate([PROMPT] * 3, 40, temperature=1)}) == 3
    for draft_model in (None, model, tiny_model(architecture, seed=1)):
        with limit_pages(Engine(model, draft_model=draft_model), 7) as engine:
            assert engine.generate([PROMPT], 40, **options)[0].tokens == expected.tokens
            assert engine.statistics().drafted_tokens > 0
            assert engine.generate([OTHER, PROMPT], 40, **options)[1].tokens == expected.tokens
            assert engine.statistics().preemptions > 0


@pytest.mark.parametrize("architecture", ["llama", "mamba2", "llama4"])
@pytest.mark.parametrize("count", [0, 5])
def test_scores_are_the_models_own(architecture, count):
    model = tiny_model(architecture)
    options = dict(logprobs=3, score_prompt=True, temperature=2, logit_bias={1: 3})
    prompts = [OTHER, [4], PROMPT, OTHER]
    with Engine(model) as engine:
        engine.generate([OTHER], 1)  # The prefix cache has no scores.
        results = engine.generate(prompts, count, **options)
    for prompt, result in zip(prompts, results, strict=True):
        tokens, scores = prompt + result.tokens, result.prompt_scores + result.scores
        assert (len(result.tokens), result.finish_reason) == (count, "length")
        assert [score.token for score in scores] == tokens[1:]
        for score, row in zip(scores, log_softmax(logits_after(model, tokens)), strict=False):
            assert score.logprob == pytest.approx(row[score.token], abs=TOLERANCE)
            likeliest, logprobs = zip(*score.top, strict=True)
            assert logprobs == pytest.approx(np.sort(row)[:-4:-1], abs=TOLERANCE)
            assert logprobs == pytest.approx(row[list(likeliest)], abs=TOLERANCE)
