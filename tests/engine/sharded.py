"""A rank of test_tensor_parallelism."""

import re
import sys

import numpy as np

import brazen.core as mx
from brazen.lm import Engine, Sampling, grammars, load
from engine.models import Caller, assert_greedy, new_model, plain_greedy, random_prompts

group = mx.distributed.init(strict=True)
prompts = random_prompts(70, 5, 33)
for architecture in ("llama", "qwen3_5"):
    with Engine(new_model(architecture), group=group) as engine:
        if group.rank() > 0:
            engine.follow()
            continue
        whole = new_model(architecture)
        for prompt, result in zip(prompts, engine.generate(prompts, 20, logprobs=0), strict=True):
            assert_greedy(result, plain_greedy(whole, prompt, 20))
        caller, sampling = Caller(engine), Sampling(temperature=0.8, seed=3, logit_bias={4: 1})
        caller.submit(prompts[0], 20, sampling)
        caller.submit(prompts[1], 100, Sampling(temperature=1), cancel_after=2)
        drawn, cancelled = caller.wait()
        assert cancelled.finish_reason == "cancelled"
        vectors = engine.embed(prompts)
    with Engine(whole) as alone:
        assert alone.generate(prompts[:1], 20, sampling=sampling)[0].tokens == drawn.tokens
        np.testing.assert_allclose(vectors, alone.embed(prompts), atol=1e-5)
    print(architecture, "agrees")

model, tokenizer = load(sys.argv[1], dtype="float32", lazy=True)
with Engine(model, tokenizer, group=group) as engine:
    if group.rank() > 0:
        engine.follow()
    else:
        (result,) = engine.generate(["in"], 30, grammar=grammars.regex("[a-c]{5}!"), temperature=1)
        assert re.fullmatch("[a-c]{5}!", result.text)
        print("a grammar agrees")
