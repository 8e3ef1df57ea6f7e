"""The substitutions for recurrent layers, against mlx-lm's own, in each architecture with one."""

import contextlib
import pkgutil
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from mlx_lm.generate import BatchGenerator, generate_step
from mlx_lm.models import gated_delta, ssm
from mlx_lm.models.cache import make_prompt_cache

import brazen.core as mx
from brazen import nn
from brazen.integrations.table import SUBSTITUTIONS
from brazen.utils import tree_flatten
from compat.architectures import random_tokens, read_model, write_model

ARCHITECTURES = [
    *("qwen3_5", "qwen3_next", "kimi_linear", "kimi_k3", "bailing_moe_v3", "olmo_hybrid"),
    *("mamba2", "falcon_h1", "granitemoehybrid", "nemotron_h", "plamo2", "mamba", "jamba"),
    "rwkv7",
]
# Their rows only keep the padding out.
PADDED = ["bailing_moe_linear", "recurrent_gemma", "baichuan_m1", "longcat_flash_ngram"]
STAND_INS = {
    row.name: pkgutil.resolve_name(row.target)
    for row in SUBSTITUTIONS
    if row.replacement.startswith(("mlx_lm.recurrent:", "mlx_lm.padding:"))
}


@pytest.fixture
def model(architecture, tmp_path):
    path = write_model(tmp_path / "model.safetensors", architecture)
    return read_model(SimpleNamespace(mx=mx, nn=nn), path)


@contextlib.contextmanager
def originals():
    with pytest.MonkeyPatch.context() as patch:
        importers = [m for key, m in sys.modules.items() if key.startswith("mlx_lm.models.")]
        for target, stand_in in STAND_INS.items():
            path, _, name = target.rpartition(".")
            for owner in (pkgutil.resolve_name(path), *importers):
                if vars(owner).get(name) is stand_in:
                    patch.setattr(owner, name, stand_in.__wrapped__)
        yield


def assert_close(actual, expected, what=""):
    expected = np.array(expected)
    bound = 3e-4 * np.abs(expected).max() + 1e-7
    np.testing.assert_allclose(np.array(actual), expected, 0, bound, equal_nan=False, err_msg=what)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_a_cache_goes_back_and_forth_between_ours_and_the_originals(model):
    """So a prompt cache that was saved with either still means the same."""
    tokens = mx.array(random_tokens(2, 26))
    with originals():
        expected = model(tokens, cache=make_prompt_cache(model))
    cache = make_prompt_cache(model)
    pieces = []
    for number, piece in enumerate(mx.split(tokens, [3, 22, 23, 24], 1)):
        with originals() if number % 3 == 0 else contextlib.nullcontext():
            pieces.append(model(piece, cache=cache))
    assert_close(mx.concatenate(pieces, 1), expected)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_gradients_in_training(model):
    tokens = mx.array(random_tokens(2, 20))
    model.train()

    def gradients():
        def loss():
            return nn.losses.cross_entropy(model(tokens[:, :-1]), tokens[:, 1:], reduction="mean")

        return dict(tree_flatten(nn.value_and_grad(model, loss)()[1]))

    with originals():
        expected = gradients()
    for name, gradient in gradients().items():
        assert_close(gradient, expected[name], name)


@pytest.mark.parametrize("architecture", ARCHITECTURES + PADDED)
def test_prompts_of_unequal_length_give_in_a_batch_what_they_give_alone(model):
    prompts = [random_tokens(length, seed=length) for length in (21, 2, 11)]
    batches = BatchGenerator(model, max_tokens=2, prefill_step_size=8)
    batched = {uid: [] for uid in batches.insert(prompts)}
    while responses := batches.next_generated():
        for response in responses:
            batched[response.uid].append(response.logprobs)
    batches.close()
    for prompt, found in zip(prompts, batched.values(), strict=True):
        with originals():
            alone = [step[1] for step in generate_step(mx.array(prompt), model, max_tokens=2)]
        assert_close(mx.stack(found), mx.stack(alone))


def normal(*shape):
    return mx.array(np.random.default_rng(shape).standard_normal(shape))


@pytest.mark.parametrize("options", [{}, {"lower_bound": -5.0}, {"allow_neg_eigval": True}])
@pytest.mark.parametrize("gate", [(4,), (4, 8)])
def test_the_options_of_the_delta_rule(options, gate):
    keys, mask = normal(2, 19, 2, 8) / 4, normal(2, 19) > -1
    rates = normal(4).reshape(4, *[1] * len(gate[1:]))
    inputs = (keys[:, ::-1], keys, normal(2, 19, 4, 5), normal(2, 19, *gate), -normal(2, 19, 4))
    inputs += (rates, normal(*gate), normal(2, 4, 5, 8), mask)
    y, state = gated_delta.gated_delta_update(*inputs, **options)
    expected = gated_delta.gated_delta_update.__wrapped__(*inputs, **options)
    assert_close(y, expected[0] * mask[..., None, None])
    assert_close(state, expected[1])


def test_lengths_without_a_mask_end_a_mamba2_sequence():
    x, b, step = normal(2, 19, 4, 5), normal(2, 19, 2, 8), normal(2, 19, 4)

    def update(function, rows, steps, **options):
        xs, bs, sizes = (a[rows, :steps] for a in (x, b, step))
        return function(xs, normal(4), bs, -bs, -normal(4), sizes, normal(4), **options)[1]

    states = update(ssm.ssm_update, slice(2), 19, lengths=mx.array([7, 30]))
    assert_close(states[:1], update(ssm.ssm_update.__wrapped__, slice(0, 1), 7))
    assert_close(states[1:], update(ssm.ssm_update.__wrapped__, slice(1, 2), 19))


@pytest.mark.parametrize(
    ("architecture", "key"), [("mamba2", "n_groups"), ("granitemoehybrid", "mamba_n_groups")]
)
def test_each_group_of_heads_has_its_own_norm(tmp_path, architecture, key):
    path = write_model(tmp_path / "model.safetensors", architecture, **{key: 2})
    model = read_model(SimpleNamespace(mx=mx, nn=nn), path)
    norm = next(module.norm for module in model.modules() if "A_log" in module)
    x, gate = np.array(normal(2, 1, 3, norm.weight.size), np.float64)
    gated = (x * gate / (1 + np.exp(-gate))).reshape(1, 3, 2, -1)
    expected = gated / np.sqrt((gated**2).mean(-1, keepdims=True) + norm.eps)
    assert_close(
        norm(mx.array(x), mx.array(gate)), expected.reshape(x.shape) * np.array(norm.weight)
    )


@pytest.mark.parametrize("architecture", ["rwkv7"])
def test_a_slow_decay_is_kept_in_bfloat16(model):
    model.set_dtype(mx.bfloat16)
    layer = next(module for module in model.modules() if "w_lora" in module)
    # With no key, a step only decays the state.
    layer.k_proj, layer.w_lora = mx.zeros_like, lambda x: mx.full(x.shape, -7.0, x.dtype)
    x = normal(1, 200, layer.num_heads * layer.head_dim).astype(mx.bfloat16)
    cache = [None, mx.ones((1, layer.num_heads, layer.head_dim, layer.head_dim))]
    layer(x, x.reshape(1, 200, layer.num_heads, -1), cache)
    assert_close(cache[1], np.full(cache[1].shape, np.exp(-200 * np.exp(-0.5) / (1 + np.exp(7)))))
