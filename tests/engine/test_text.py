"""Answers as text: streaming, stop texts, the end of a turn and grammars."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from brazen.lm import Engine, grammars, load
from brazen.lm.engine.answer import StreamedText
from engine.models import Caller, assert_nothing_held
from lm.samples import byte_level, sentence_piece, write_model


@pytest.fixture(scope="module", params=[byte_level, sentence_piece])
def loaded(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "model.gguf"
    return load(write_model(path, tokenizer=request.param()), dtype="float32")


words = st.text("ab é\N{GRINNING FACE}\nthe", max_size=30)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(
    text=words,
    stops=st.lists(st.text("ab é\N{GRINNING FACE}t", min_size=1, max_size=4), max_size=3),
)
def test_text_ends_before_the_stop_that_is_complete_first(loaded, text, stops):
    tokenizer = loaded[1]
    prompt = tokenizer.encode("So.\n")
    tokens = tokenizer.encode("So.\n" + text)
    if tokens[: len(prompt)] != prompt:
        return
    ends = (end for end in range(len(text) + 1) if text[:end].endswith(tuple(stops)))
    end = next(ends, None)
    stop = None if end is None else max((s for s in stops if text[:end].endswith(s)), key=len)

    streamed, shown = StreamedText(tokenizer, prompt, stops), ""
    for token in [*tokens[len(prompt) :], None]:
        shown += streamed.add(token)
        if streamed.stop is not None:
            break
    assert (shown, streamed.stop) == (text if stop is None else text[: end - len(stop)], stop)


def test_the_text_continues_the_prompt(loaded):
    model, tokenizer = loaded
    the = tokenizer.encode("in the", add_special_tokens=False)[-1]
    with Engine(model, tokenizer) as engine:
        (result,) = engine.generate(["in"], 3, logit_bias={the: 100})
        assert result.text == " the the the"
        parts = list(engine.stream("in", 50, logit_bias={the: 100}, stop=["e the t"], logprobs=0))
        assert "".join(part.text for part in parts) == " th"
        assert sum(len(part.tokens) for part in parts) == sum(len(p.scores) for p in parts) == 3
        assert (parts[-1].finish_reason, parts[-1].stop_text) == ("stop", "e the t")
        engine.generate(["in"], 1)  # By now the core has heard of that stop.
        assert_nothing_held(engine)


def test_the_end_of_a_turn(loaded):
    model, tokenizer = loaded
    end = min(tokenizer.eos_token_ids)
    with Engine(model, tokenizer) as engine:
        (result,) = engine.generate(["in"], 5, logit_bias={end: 100})
        assert (result.tokens, result.text, result.finish_reason) == ([end], "", "stop")
        assert (
            engine.generate(["in"], 5, logit_bias={end: 100}, ignore_eos=True)[0].tokens
            == [end] * 5
        )
    with Engine(model) as engine:
        (result,) = engine.generate([[1]], 5, logit_bias={end: 100})
        assert (result.tokens, result.finish_reason) == ([end] * 5, "length")


def test_grammars_hold_beside_free_answers(loaded):
    patterns = [r"[a-f]{3,9}-é{2}\d", None, r"(yes|no)!"]
    with Engine(*loaded) as engine:
        (free,) = engine.generate(["in"], 40)
        caller = Caller(engine)
        for pattern in patterns:
            caller.submit(loaded[1].encode("in"), 40, grammar=pattern and grammars.regex(pattern))
        for pattern, result in zip(patterns, caller.wait(), strict=True):
            if pattern:
                assert re.fullmatch(pattern, result.text) and result.finish_reason == "stop"
            else:
                assert result.tokens == free.tokens


@pytest.mark.parametrize("speculate", [False, True])
def test_reasoning_ends_at_its_budget(loaded, speculate):
    model, tokenizer = loaded
    prompt, end = tokenizer.encode("So. So. So."), tokenizer.encode("end", add_special_tokens=False)
    # Whole characters, which repeat and so are drafted.
    letters = tokenizer.encode("the", add_special_tokens=False)
    options = {"ignore_eos": True, "logit_bias": dict.fromkeys(letters, 100)}
    with Engine(model, tokenizer, speculate=speculate) as engine:

        def answer(prompt=prompt, count=30, **more):
            return engine.generate([prompt], count, **options, **more)[0]

        free = answer()
        begun = prompt + free.tokens[:11] + end
        rest = answer(begun, 30 - 11 - len(end))
        cut = answer(reasoning_budget=(11, "", "end"))
        assert cut.tokens == begun[len(prompt) :] + rest.tokens
        assert cut.text.strip() == tokenizer.decode(cut.tokens).strip()
        assert cut.cached_tokens == 0
        # It never began, it has ended already, and there is no room for an answer.
        for budget in [(11, "<think>", "end"), (11, "", free.text.strip()[0]), (29, "", "end")]:
            assert answer(reasoning_budget=budget).tokens == free.tokens
        assert_nothing_held(engine)
