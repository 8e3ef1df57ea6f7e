"""Generation and sampling in half types, and with logits that are not finite."""

import dataclasses
import http.client
import json
import math
from types import SimpleNamespace

import numpy as np
import pytest
from bench.random_gguf import random_model
from mlx_lm import sample_utils
from mlx_lm.generate import BatchGenerator, generate_step, speculative_generate_step
from mlx_lm.models.cache import QuantizedKVCache, RotatingKVCache, make_prompt_cache

import brazen.core as mx
import brazen.lm
from brazen import nn
from brazen.lm.from_gguf import GGUFModel
from cli.commands import TIMEOUT_S
from compat import architectures
from lm.reference import Reference
from lm.samples import NARROW, byte_level, write_model
from robust.test_server import COMPLETION, HOST, serving

SHAPE = dataclasses.replace(NARROW, tied=False)
PROMPT, COUNT = [300, 301, 302], 6
# Once it has read this token, the model's residual passes float16's range.
LOUD = 77


def write_loud(path, value=1.0):
    """Dimension 0 is clear but in the loud token, and makes one hidden unit give 2.5e5 there."""
    tensors = random_model(SHAPE, lambda _: "f16")[1]
    weight = {name.split(".")[-2]: array for name, (array, _) in tensors.items()}
    weight["token_embd"] *= 11
    weight["token_embd"][:, 0] = weight["attn_output"][0] = 0
    weight["token_embd"][LOUD, 0] = 20 * value
    for name in ("ffn_gate", "ffn_up"):
        weight[name][0] = 0
        weight[name][0, 0] = 1
    weight["ffn_down"][:, 0] = 3000 * np.sign(weight["output"][LOUD + 1])
    return write_model(path, SHAPE, "f16", tensors=tensors)


@pytest.fixture(scope="module")
def loud_file(tmp_path_factory):
    return write_loud(tmp_path_factory.mktemp("loud") / "model.gguf")


@pytest.fixture(scope="module")
def nan_file(tmp_path_factory):
    return write_loud(tmp_path_factory.mktemp("nan") / "model.gguf", math.nan)


def plain(model, prompt, step=generate_step, **options):
    return list(step(mx.array(prompt), model, max_tokens=COUNT, **options))


def speculative(model, prompt, **options):
    steps = speculative_generate_step(mx.array(prompt), model, model, max_tokens=COUNT, **options)
    return [step[:2] for step in steps]


def batched(model, prompt, **options):
    """The steps for `prompt`, which runs beside a harmless one."""
    generator = BatchGenerator(model, max_tokens=COUNT, **options)
    _, uid = generator.insert([PROMPT[:2], prompt])
    responses = [each for step in iter(generator.next_generated, []) for each in step]
    assert len(responses) == 2 * COUNT
    return [(each.token, each.logprobs) for each in responses if each.uid == uid]


LOOPS = [plain, speculative, batched]


def assert_follows(path, prompt, steps):
    """Each step's log-probabilities are the reference's, to within bfloat16's rounding."""
    tokens, logprobs = zip(*steps, strict=True)
    logits = Reference(path).logits([*prompt, *tokens[:-1]])[len(prompt) - 1 :]
    expected = logits - np.log(np.exp(logits).sum(-1, keepdims=True))
    np.testing.assert_allclose(np.array(mx.stack(logprobs)), expected, rtol=0, atol=0.15)
    assert len(tokens) == COUNT


@pytest.mark.parametrize("loop", LOOPS)
@pytest.mark.parametrize("prompt", [[*PROMPT, LOUD], [LOUD, *PROMPT, LOUD]])
def test_a_float16_overflow_gives_the_right_tokens(loud_file, loop, prompt):
    steps = loop(GGUFModel(loud_file).build(), prompt)
    assert_follows(loud_file, prompt, steps)
    assert steps[0][0] == Reference(loud_file).greedy(prompt, 1)[0] == LOUD + 1
    broken = plain(GGUFModel(loud_file).build(), prompt, generate_step.__wrapped__)
    assert mx.isnan(broken[0][1]).all()


@pytest.mark.parametrize("loop", LOOPS)
def test_an_overflow_within_the_answer_loses_and_repeats_nothing(loud_file, loop):
    successors = mx.arange(512) + 1
    successors[LOUD - 2] = LOUD
    chosen = []

    def count_up(tokens, logits):
        chosen.append(successors[tokens[-1]])
        return logits

    def sampler(logprobs):
        return mx.stack(chosen[-len(logprobs) :]).astype(mx.uint32)

    model, prompt = GGUFModel(loud_file).build(), [LOUD - 4]
    steps = loop(model, prompt, sampler=sampler, logits_processors=[count_up])
    assert [token for token, _ in steps] == [LOUD - 3, LOUD - 2, *range(LOUD, LOUD + 4)]
    assert_follows(loud_file, prompt, steps)
    assert model.model.norm.weight.dtype == mx.bfloat16


@pytest.mark.parametrize("rotates", [False, True])
@pytest.mark.parametrize("earlier", [[], PROMPT])
def test_an_overflow_keeps_the_callers_cache_right(loud_file, earlier, rotates):
    model = GGUFModel(loud_file).build()
    cache = [RotatingKVCache(64)] if rotates else make_prompt_cache(model)
    if earlier:
        model(mx.array([earlier]), cache)
    steps = plain(model, [5, LOUD], prompt_cache=cache)
    assert_follows(loud_file, [*earlier, 5, LOUD], steps)
    assert cache[0].offset == len(earlier) + 2 + COUNT


@pytest.mark.parametrize("loop", LOOPS)
def test_a_model_that_stays_in_range_stays_in_float16(loud_file, loop):
    model = GGUFModel(loud_file).build()
    assert_follows(loud_file, PROMPT, loop(model, PROMPT))
    assert model.model.norm.weight.dtype == mx.float16


@pytest.mark.parametrize("loop", LOOPS)
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_nan_is_an_error(nan_file, loop, dtype):
    with pytest.raises(ValueError, match="not finite"):
        loop(GGUFModel(nan_file, dtype).build(), [LOUD, *PROMPT])


def test_nan_is_an_error_through_quantized_layers_and_when_only_caching(nan_file):
    model = GGUFModel(nan_file, "bfloat16").build()
    nn.quantize(model, class_predicate=lambda _, layer: isinstance(layer, nn.Linear))
    for count in (0, 1):
        with pytest.raises(ValueError, match="not finite"):
            list(generate_step(mx.array([LOUD, *PROMPT]), model, max_tokens=count))


@pytest.mark.parametrize("loop", LOOPS)
def test_processors_may_rule_out_some_tokens_but_not_all(loud_file, loop):
    model = GGUFModel(loud_file, "float32").build()

    def only(token, value=0.0):
        return [lambda _, logits: logits + mx.where(mx.arange(512) == token, value, -math.inf)]

    assert [token for token, _ in loop(model, PROMPT, logits_processors=only(9))] == [9] * COUNT
    for processors in (only(-1), only(9, math.inf)):
        with pytest.raises(ValueError, match="not finite"):
            loop(model, PROMPT, logits_processors=processors)


@pytest.mark.parametrize("loop", LOOPS)
def test_probabilities_add_up_to_one_in_bfloat16(loud_file, loop):
    def total_error(steps):
        return max(abs(np.exp(np.array(each.astype(mx.float32))).sum() - 1) for _, each in steps)

    model = GGUFModel(loud_file, "bfloat16").build()
    assert total_error(loop(model, PROMPT)) < 1e-5
    assert total_error(plain(model, PROMPT, generate_step.__wrapped__)) > 1e-3


@pytest.mark.parametrize("dtype", [mx.float16, mx.bfloat16, mx.float32], ids=str)
@pytest.mark.parametrize("temperature", [1e-5, 1e-39, 1e-300])
@pytest.mark.parametrize("options", [{}, {"top_p": 0.9, "top_k": 5, "min_p": 0.01}], ids=str)
def test_a_low_temperature_is_greedy(dtype, temperature, options):
    rng = np.random.default_rng(0)
    logprobs = np.array([-3 - rng.permutation(64) / 16 for _ in range(20)])
    sampler = sample_utils.make_sampler(temperature, **options)
    assert sampler(mx.array(logprobs, dtype)).tolist() == logprobs.argmax(-1).tolist()
    if dtype == mx.float16:
        drawn = sample_utils.categorical_sampling.__wrapped__(mx.array(logprobs, dtype), 1e-5)
        assert drawn.tolist() != logprobs.argmax(-1).tolist()


def test_a_negative_temperature_is_refused():
    with pytest.raises(ValueError, match="temperature"):
        sample_utils.make_sampler(-1)


def test_the_server_fails_only_the_request_at_fault(loud_file, tmp_path):
    brazen.lm.gguf_to_folder(loud_file, tmp_path / "folder")
    tokenizer = byte_level()[0]
    prompt = tokenizer.decode([LOUD])
    assert tokenizer.encode(prompt).ids == [LOUD]

    with serving(tmp_path / "folder", tmp_path / "log") as (_, port):

        def ask(**body):
            connection = http.client.HTTPConnection(HOST, port, timeout=TIMEOUT_S)
            body |= {"prompt": prompt, "max_tokens": 1}
            connection.request("POST", COMPLETION, json.dumps(body))
            reply = connection.getresponse()
            return reply.status, reply.read().decode()

        # A request with a seed is served alone, and not in a batch.
        for alone in ({}, {"seed": 1}):
            status, text = ask(**alone)
            assert json.loads(text)["choices"][0]["text"] == tokenizer.decode([LOUD + 1])
            status, text = ask(logit_bias={"5": math.nan}, **alone)
            assert (status, "not finite" in json.loads(text)["error"]) == (500, True)
            text = ask(logit_bias={"5": math.inf}, stream=True, **alone)[1]
            assert "not finite" in json.loads(text.split("data: ")[-1])["error"]
        assert ask()[0] == 200


def test_kv_bits_leave_the_windows_of_a_model_with_sliding_layers(tmp_path):
    path = tmp_path / "model.safetensors"
    architectures.write_model(path, "gemma3_text", head_dim=32, sliding_window=8)
    model = architectures.read_model(SimpleNamespace(mx=mx, nn=nn), path)
    prompt, cache = mx.array(architectures.random_tokens(20)), make_prompt_cache(model)
    options = {"max_tokens": 1, "kv_bits": 8, "kv_group_size": 32, "quantized_kv_start": 0}
    ((_, found),) = generate_step(prompt, model, prompt_cache=cache, **options)
    assert {type(each) for each in cache} == {RotatingKVCache, QuantizedKVCache}
    by_hand = make_prompt_cache(model)
    model(prompt[None, :-1], cache=by_hand)
    by_hand = [c if type(c) is RotatingKVCache else c.to_quantized(32, 8) for c in by_hand]
    expected = nn.log_softmax(model(prompt[None, -1:], cache=by_hand))
    np.testing.assert_allclose(found, expected[0, 0], atol=1e-4)
    with pytest.raises(NotImplementedError, match="RotatingKVCache"):
        list(
            generate_step(
                prompt, model, prompt_cache=[RotatingKVCache(8) for _ in cache], **options
            )
        )
