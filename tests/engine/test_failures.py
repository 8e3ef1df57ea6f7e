"""Bad requests are refused at once, and no failure of one request reaches another."""

import math

import numpy as np
import pytest
from mlx_lm.sample_utils import make_logits_processors

import brazen.core as mx
from brazen.lm import Engine, Request, Sampling
from brazen.lm.engine import sizing
from brazen.lm.engine.intake import Intake
from brazen.lm.errors import NotFiniteError
from engine.models import (
    PAGE,
    Caller,
    assert_greedy,
    assert_nothing_held,
    footprint_of,
    new_model,
    plain_greedy,
    random_prompts,
    tiny_model,
)

GOOD, OTHER = random_prompts(40, 20)


@pytest.mark.parametrize(
    ("prompts", "options", "cause"),
    [
        ([[1], []], {}, "empty"),
        ([[96]], {}, "token 96, but the model's are from 0 to 95"),
        ([[-1]], {}, "token -1"),
        ([[1] * 128], {}, "128 tokens, and the context holds 128 with the answer"),
        (["text"], {}, "needs a tokenizer"),
        ("text", {}, "list of prompts"),
        ([1, 2], {}, "list of prompts"),
        ([[1]], dict(max_tokens=[1, 2]), "1 prompts, but 2 max_tokens"),
        ([[1]], dict(max_tokens=-1), "max_tokens"),
        ([[1]], dict(max_tokens=1.5), "whole number"),
        ([[1]], dict(temperature=math.nan), "temperature"),
        ([[1]], dict(top_p=1.5), "top_p"),
        ([[1]], dict(top_k=2**40), "top_k"),
        ([[1]], dict(seed=2**70), "seed"),
        ([[1]], dict(logit_bias={96: 1}), "logit_bias has the token 96"),
        ([[1]], dict(logprobs=21), "logprobs"),
        ([[1]], dict(stop=["a"]), "need a tokenizer"),
        ([[1]], dict(stop="ab"), "list of texts"),
    ],
)
def test_a_bad_request_starts_nothing(prompts, options, cause):
    with Engine(tiny_model()) as engine:
        with pytest.raises(ValueError, match=cause):
            engine.generate(prompts, **options)
        assert engine.statistics().steps == 0


def test_what_people_pass_for_lists():
    with Engine(tiny_model()) as engine:
        (expected,) = engine.generate([GOOD], 3)
        results = engine.generate(
            [np.array(GOOD), mx.array(GOOD), tuple(GOOD)], np.array([3, 3, 3])
        )
        assert [result.tokens for result in results] == [expected.tokens] * 3
        assert engine.generate([], 3) == []


def test_an_answer_ends_with_the_context():
    with Engine(tiny_model(), context_length=50) as engine:
        results = engine.generate([GOOD, GOOD], [None, 1000])
    assert [(len(each.tokens), each.finish_reason) for each in results] == [(10, "length")] * 2


def test_the_context_is_what_the_cache_can_hold():
    model = tiny_model()
    with Engine(model, cache_bytes=3 * footprint_of(model).page) as engine:
        assert engine.context_length == 3 * PAGE
        assert [len(each.tokens) for each in engine.generate([GOOD, OTHER], None)] == [8, 28]
    with pytest.raises(MemoryError, match="too little memory"):
        Engine(model, cache_bytes=1)


def with_embedding(architecture, token, value):
    model = new_model(architecture)
    (embedding,) = [m for m in model.modules() if type(m).__name__ == "Embedding"]
    embedding.weight[token] = value
    return model


@pytest.mark.parametrize("architecture", ["llama", "qwen3_5"])
def test_nan_fails_only_its_own_request(architecture):
    model = with_embedding(architecture, 0, math.nan)
    expected = plain_greedy(model, GOOD, 20, logits_processors=make_logits_processors({0: -100}))
    with Engine(model) as engine:
        for _ in range(2):  # The second time, pages and states that held NaN are used again.
            caller = Caller(engine)
            caller.submit(GOOD, 20, Sampling(logit_bias={0: -100}))
            caller.submit([*OTHER, 0], 20)
            caller.submit(OTHER, 20, Sampling(logit_bias={0: 100}))
            good, *bad = caller.wait()
            assert_greedy(good, expected)
            assert [(each.tokens, type(each.error)) for each in bad] == [
                ([], NotFiniteError),
                ([0], NotFiniteError),
            ]
        with pytest.raises(NotFiniteError):
            engine.generate([GOOD, [0]])
        with pytest.raises(NotFiniteError):
            engine.embed([[0]])


def test_a_float16_overflow_loses_and_repeats_nothing(caplog):
    model = with_embedding("llama", 0, 65504.0)
    model.layers[0].self_attn.o_proj.weight *= 200
    model.set_dtype(mx.float16)
    with Engine(model, speculate=False) as engine:
        caller = Caller(engine)
        caller.submit(GOOD, 20, logprobs=0, score_prompt=True)
        caller.submit(OTHER, 20, Sampling(logit_bias={0: 100}), logprobs=0)
        results = caller.wait()
    assert "runs in bfloat16 from now on" in caplog.text
    assert model.model.norm.weight.dtype == mx.bfloat16
    assert [(len(each.tokens), len(each.scores)) for each in results] == [(20, 20)] * 2
    assert [score.token for score in results[0].prompt_scores] == GOOD[1:]
    assert results[1].tokens == [0] * 20


def test_a_callback_or_a_grammar_that_fails_ends_only_its_request(monkeypatch, caplog):
    class Matcher:
        def allowed(self, tokens):
            if tokens:
                raise ValueError("too intricate")
            return np.array([1 << 5, 0, 0], np.int32)

    answer = Intake.answer

    def with_matcher(self, request, on_part):
        made = answer(self, request, on_part)
        made._matcher = Matcher() if request.prompt == [7] else None
        return made

    monkeypatch.setattr(Intake, "answer", with_matcher)
    with Engine(tiny_model()) as engine:
        caller = Caller(engine)
        engine.submit(Request(OTHER, None), lambda part: 1 / 0)
        caller.submit([7], 20)
        caller.submit(GOOD, 20, logprobs=0)
        refused, good = caller.wait()
        assert_nothing_held(engine)
    assert (refused.tokens, str(refused.error)) == ([5], "too intricate")
    assert_greedy(good, plain_greedy(tiny_model(), GOOD, 20))
    assert "its callback failed" in caplog.text


@pytest.mark.cpu
def test_a_step_that_memory_cannot_hold_is_taken_in_smaller_ones(caplog):
    class Greedy(type(tiny_model())):
        def __call__(self, ids, cache):
            logits = super().__call__(ids, cache)
            if ids.size <= PAGE:
                return logits
            return logits + mx.cumsum(mx.broadcast_to(logits[0, 0, 0], (1 << 44,)))[0]

    model = new_model()
    expected = plain_greedy(model, OTHER, 20)
    model.__class__ = Greedy
    with Engine(model, speculate=False) as engine:
        assert_greedy(engine.generate([OTHER], 20, logprobs=0)[0], expected)
    assert "Memory ran out" in caplog.text
    mx.synchronize()  # No error is left over.


def test_the_engine_goes_on_after_the_model_raises():
    class Picky(type(tiny_model())):
        def __call__(self, ids, cache):
            if ids.size == sizing.CPU.step_tokens:
                raise KeyError("not that many")
            return super().__call__(ids, cache)

    model = new_model()
    model.__class__ = Picky
    with Engine(model, speculate=False) as engine:
        with pytest.raises(KeyError, match="not that many"):
            engine.generate([GOOD])
        assert_greedy(engine.generate([OTHER], 20)[0], plain_greedy(tiny_model(), OTHER, 20))


def test_the_log_says_when_a_model_is_not_traced(caplog):
    with Engine(tiny_model("llama4")):
        assert "cannot use the paged cache (it has a ChunkedKVCache)" in caplog.text
    with pytest.raises(ValueError, match="8-bit cache need the paged cache"):
        Engine(tiny_model("llama4"), kv_bits=8)
    with pytest.raises(ValueError, match="draft model cannot use the paged cache"):
        Engine(tiny_model(), draft_model=tiny_model("llama4"))


def test_a_setting_that_the_core_cannot_take_fails_only_its_request():
    class Unconvertible:
        __le__ = __ge__ = lambda *_: True

    with Engine(tiny_model()) as engine:
        caller = Caller(engine)
        caller.submit(GOOD, 20, logprobs=0)
        caller.submit(OTHER, 20, Sampling(temperature=Unconvertible()))
        good, bad = caller.wait()
    assert_greedy(good, plain_greedy(tiny_model(), GOOD, 20))
    assert isinstance(bad.error, TypeError)
