"""For every architecture, the engine's greedy tokens are those of mlx-lm's own loop."""

import pytest
from bench.zoo.architectures import ARCHITECTURES

from brazen.lm import Engine
from engine.models import (
    PAGE,
    assert_greedy,
    assert_nothing_held,
    limit_pages,
    new_model,
    plain_greedy,
    random_prompts,
)

# These do more with their caches than attention, or cannot take an offset for each row.
EAGER = {
    *("afm7", "dbrx", "deepseek_v32", "deepseek_v41", "glm_moe_dsa", "gpt_bigcode", "llama4"),
    *("longcat_flash_ngram", "phi3small", "plamo", "plamo2"),
}
ANSWER = 20


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_greedy_tokens(architecture):
    model = new_model(architecture)
    long, other, short = random_prompts(45, 14, 1)
    prompts = [long, other, short, long[:35] + other]
    expected = [plain_greedy(model, prompt, ANSWER) for prompt in prompts]

    def check(engine, *which):
        results = engine.generate([prompts[i] for i in which], ANSWER, logprobs=0)
        for i, result in zip(which, results, strict=True):
            assert_greedy(result, expected[i])
        assert_nothing_held(engine)
        return results

    with limit_pages(Engine(model, speculate=False), 7) as engine:
        assert engine.is_paged == (architecture not in EAGER)
        check(engine, 0)
        assert check(engine, 3)[0].cached_tokens == (2 * PAGE if engine.is_paged else 0)
        check(engine, 1, 2, 0, 1, 3)
        assert engine.statistics().preemptions > 0
    if engine.is_paged:
        with Engine(model) as engine:
            check(engine, 0)
            check(engine, 3)
            assert engine.statistics().drafted_tokens > 0
            check(engine, 0, 1, 2, 3)
