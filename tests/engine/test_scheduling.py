"""Whatever else is going on, each request gets its own answer, and gives its pages back."""

import functools
import gc
import queue
import threading
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import brazen.core as mx
from brazen.lm import Engine, Request
from brazen.lm.engine import core, sizing
from engine.models import (
    PAGE,
    Caller,
    assert_greedy,
    assert_nothing_held,
    footprint_of,
    limit_pages,
    new_model,
    plain_greedy,
    random_prompts,
    tiny_model,
)

TEXTS = random_prompts(70, 70)
LONGEST = 40
FAMILIES = ["llama", "qwen3_5", "mamba2", "gpt_oss", "deepseek_v3", "llama4"]


@functools.cache
def expected(architecture, prompt):
    return plain_greedy(tiny_model(architecture), list(prompt), LONGEST)


# Prompts that share prefixes, which end at the edges of pages and chunks, or near them.
lengths = st.sampled_from([1, 2, PAGE - 1, PAGE, PAGE + 1, 2 * PAGE + 1, 3 * PAGE])
prompts = st.builds(lambda a, b: tuple(TEXTS[0][:a] + TEXTS[1][: b // 2]), lengths, lengths)
requests = st.tuples(prompts, st.integers(1, LONGEST), st.none() | st.integers(1, 9))


@pytest.mark.parametrize("architecture", FAMILIES)
@settings(max_examples=15, derandomize=True, deadline=None, database=None)
@given(
    waves=st.lists(st.lists(requests, min_size=1, max_size=7), min_size=1, max_size=3),
    pages=st.integers(7, 20),
    max_sequences=st.integers(1, 6),
    drafter=st.sampled_from(["none", "lookup", "llama", "qwen3_5"]),
)
def test_random_crowds(architecture, waves, pages, max_sequences, drafter):
    model = tiny_model(architecture)
    draft_model = tiny_model(drafter) if drafter in FAMILIES and architecture != "llama4" else None
    with Engine(model, None, max_sequences, drafter != "none", draft_model=draft_model) as engine:
        limit_pages(engine, pages)
        for wave in waves:
            caller = Caller(engine)
            for prompt, count, cancel_after in wave:
                caller.submit(prompt, count, logprobs=0, cancel_after=cancel_after)
            for (prompt, count, cancel_after), result in zip(wave, caller.wait(), strict=True):
                if result.finish_reason == "cancelled":
                    assert cancel_after <= len(result.tokens) <= count
                    count = len(result.tokens)
                tokens, logprobs = expected(architecture, prompt)
                assert_greedy(result, (tokens[:count], logprobs))
            assert_nothing_held(engine)


@pytest.mark.parametrize("architecture", ["llama", "qwen3_5"])
def test_prompts_that_come_together_compute_their_prefix_once(architecture):
    with Engine(tiny_model(architecture)) as engine:
        results = engine.generate([TEXTS[0]] * 4, 2)
    assert [result.cached_tokens for result in results] == [0, 64, 64, 64]


def test_a_recurrent_state_is_kept_where_prompts_part():
    with Engine(tiny_model("qwen3_5")) as engine:
        prompts = [TEXTS[0][:35] + TEXTS[1][start : start + 30] for start in range(3)]
        assert [engine.generate([each], 1)[0].cached_tokens for each in prompts] == [0, 0, 32]


def test_the_prefix_that_was_used_least_recently_goes_first():
    first, second, third = random_prompts(33, 33, 33, seed=3)
    with limit_pages(Engine(tiny_model()), 6) as engine:
        order = [first, second, first, third, first, second]
        cached = [engine.generate([each], 1)[0].cached_tokens for each in order]
    assert cached == [0, 0, 32, 0, 32, 16]


@pytest.mark.parametrize("architecture", ["llama", "qwen3_5", "gemma3_text"])
def test_a_draft_model_that_is_right_saves_steps(architecture, monkeypatch):
    model, draft = tiny_model(architecture), new_model(architecture)
    monkeypatch.setattr(core, "_weight_bytes", lambda each: 1 if each is draft else 50)
    with Engine(model, draft_model=draft) as engine:
        (result,) = engine.generate([TEXTS[0][:9]], LONGEST, logprobs=0)
        assert_greedy(result, expected(architecture, tuple(TEXTS[0][:9])))
        assert engine.statistics().steps < LONGEST / 3


@pytest.mark.parametrize("vocabulary", [80, 128])
def test_a_draft_model_may_have_other_spare_tokens(vocabulary):
    draft = tiny_model(vocab_size=vocabulary)
    with Engine(tiny_model(), draft_model=draft) as engine:
        (result,) = engine.generate([TEXTS[0][:48]], LONGEST, logprobs=0)
    assert_greedy(result, expected("llama", tuple(TEXTS[0][:48])))


def test_speculation_backs_off_where_it_does_not_pay(monkeypatch):
    for device in ("CPU", "GPU"):
        monkeypatch.setattr(sizing, device, replace(getattr(sizing, device), ridge=5))
    with Engine(tiny_model(), context_length=700, draft_model=tiny_model(seed=1)) as engine:
        # Nothing predicts such text, and the draft model is not told of the penalty.
        engine.generate([[1]], 600, frequency_penalty=2)
        assert 0 < engine.statistics().drafted_tokens < 60


@pytest.mark.cpu
def test_the_pool_grows_only_as_it_is_used():
    model = tiny_model()
    gc.collect()
    mx.synchronize()
    before = mx.get_active_memory()
    with Engine(model, speculate=False, cache_bytes=1 << 30, context_length=100_000) as engine:
        engine.generate([TEXTS[0] * 10], 1)
        token_bytes = 2 * 2 * 2 * 16 * 4
        assert 700 * token_bytes <= mx.get_active_memory() - before < 2 * 700 * token_bytes
    mx.synchronize()
    assert mx.get_active_memory() - before < 10 * PAGE * token_bytes


def test_threads_may_share_an_engine():
    results = {}

    def ask(length):
        parts = engine.stream(TEXTS[0][:length], 10)
        results[length] = [token for part in parts for token in part.tokens]

    with Engine(tiny_model(), speculate=False) as engine:
        threads = [threading.Thread(target=ask, args=(n,)) for n in range(1, 40, 3)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        alone = engine.generate([TEXTS[0][:length] for length in results], 10)
    assert list(results.values()) == [result.tokens for result in alone]


def test_closing_a_stream_cancels_it():
    with Engine(tiny_model(), context_length=1 << 20) as engine:
        parts = engine.stream([1], None)
        next(parts)
        parts.close()
        engine.generate([[1]], 1)
        assert_nothing_held(engine)


def test_closing_the_engine_ends_what_is_left():
    parts = []
    with Engine(tiny_model(), max_sequences=1, context_length=1 << 20) as engine:
        for _ in range(3):
            engine.submit(Request([1], None), parts.append)
    assert [part.finish_reason for part in parts if part.finish_reason] == ["cancelled"] * 3
    with pytest.raises(RuntimeError, match="closed"):
        engine.generate([[1]])


@pytest.mark.parametrize(
    ("architecture", "window"), [("gemma3_text", 4), ("gpt_oss", 33), ("recurrent_gemma", 20)]
)
def test_sliding_layers_hold_only_their_windows(architecture, window):
    model = tiny_model(architecture, sliding_window=window, attention_window_size=window)
    footprint, (text,) = footprint_of(model), random_prompts(400)
    budget = 34 * footprint.page + 13 * footprint.window_page + 8 * footprint.state
    with Engine(model, max_sequences=1, cache_bytes=budget, context_length=460) as engine:
        assert engine._worker._setup.limits.window_pages < 25 or footprint.state
        # The last shares a prefix whose window has been overwritten.
        for length, cached in [(380, 0), (400, 368), (40, 0)]:
            (result,) = engine.generate([text[:length]], 30, logprobs=0)
            assert_greedy(result, plain_greedy(model, text[:length], 30))
            assert result.cached_tokens == cached
        assert_nothing_held(engine)


@pytest.mark.parametrize("architecture", ["llama", "qwen3_5"])
def test_a_long_prompt_does_not_hold_up_short_ones(architecture):
    order, (long,) = queue.SimpleQueue(), random_prompts(3000)
    with Engine(tiny_model(architecture), context_length=4000) as engine:
        requests = [Request(prompt, 1) for prompt in (long, TEXTS[0], [5])]
        engine._start((each, lambda _, each=each: order.put(len(each.prompt))) for each in requests)
        assert [order.get() for _ in requests][-1] == 3000


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(
    st.builds(sizing.Footprint, *[st.sampled_from([0, 100, 3000])] * 3, st.integers(1, 5000)),
    st.integers(1, 10**7),
    st.integers(1, 10**5),
)
def test_the_caches_fit_their_budget(footprint, budget, context):
    footprint = footprint if footprint.window_page else replace(footprint, window=0)
    try:
        limits = sizing.fit(footprint, sizing.CPU, budget, context)
    except MemoryError:
        assert budget < 5 * (footprint.page + footprint.window_page + 2 * footprint.state)
        return
    states = (2 * limits.sequences + limits.snapshots) * footprint.state
    pages = limits.pages * footprint.page + limits.window_pages * footprint.window_page
    assert states + pages <= budget and 0 < limits.context <= min(context, limits.pages * PAGE)
