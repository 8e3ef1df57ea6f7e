"""The substitutions that each serve one architecture, against float64 or the original."""

import numpy as np
import pytest
from bench.zoo.architectures import configuration
from mlx_lm import kernels
from mlx_lm.models import (
    bailing_hybrid,
    bailing_moe_linear,
    dbrx,
    granitemoehybrid,
    jamba,
    phi3small,
    plamo3,
    recurrent_gemma,
)
from mlx_lm.models.bitlinear_layers import BitLinear

import brazen.core as mx
from brazen import nn

EPS = 1e-3
TOLERANCES = {mx.float32: 1e-5, mx.float16: 4e-3, mx.bfloat16: 3e-2}
each_dtype = pytest.mark.parametrize("dtype", TOLERANCES, ids=str)


def normal(*shape, dtype=mx.float32):
    """The same values as an array and in float64."""
    values = mx.array(np.random.default_rng(shape).normal(size=shape).astype(np.float32))
    return values.astype(dtype), np.array(values.astype(dtype).astype(mx.float32), np.float64)


def assert_close(actual, expected, dtype, within=None):
    assert (actual.dtype, actual.shape) == (dtype, expected.shape)
    error = np.abs(np.array(actual.astype(mx.float32)) - expected).max()
    assert error <= TOLERANCES[within or dtype] * np.abs(expected).max()


def normalized(x):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + EPS)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def ternary_layer(weights, scale, dtype, inverted=False):
    layer = BitLinear(*weights.shape[::-1], bias=False, invert_weight_scales=inverted)
    quarters = np.split(weights + 1, 4)
    layer.weight = mx.array(sum(q << 2 * i for i, q in enumerate(quarters)).astype(np.uint8))
    layer.weight_scale = mx.array([scale], dtype)
    return layer


@each_dtype
@pytest.mark.parametrize("inverted", [False, True])
@pytest.mark.parametrize("shape", [(1, 1, 128), (2, 3, 96), (2, 9, 128), (1, 40)])
def test_ternary_layers(shape, inverted, dtype):
    weights = np.random.default_rng(0).integers(-1, 2, (24, shape[-1]))
    x, exact = normal(*shape, dtype=dtype)
    expected = exact @ weights.T * (4 if inverted else 0.25)
    assert_close(ternary_layer(weights, 0.25, dtype, inverted)(x), expected, dtype)


@pytest.mark.parametrize("rows", [1, 20])
def test_a_ternary_sum_may_pass_float16s_range(rows):
    layer = ternary_layer(np.ones((4, 128), int), 1 / 64, mx.float16)
    assert layer(mx.full((rows, 128), 1024, mx.float16)).tolist() == [[2048] * 4] * rows


@each_dtype
@pytest.mark.parametrize("offset", [None, 5, [3, 11]])
def test_heads_are_normalized_and_turned(offset, dtype):
    qkvg, exact = normal(2, 3, 2 * (4 + 2) * 16, dtype=dtype)
    sizes = {"n_heads": 4, "n_kv_heads": 2, "head_dim": 16, "eps": EPS, "query_scale": 2.5}
    heads = normalized(exact.reshape(2, 3, -1, 16))
    if offset is None:
        queries, keys = kernels.qk_norm(qkvg, **sizes)
    else:
        given = offset if isinstance(offset, int) else mx.array(offset)
        queries, keys = kernels.qk_norm_rope(qkvg, **sizes, rope_base=100.0, offset=given)
        positions = np.reshape(offset, (-1, 1)) + np.arange(3)
        angles = positions[..., None, None] * 100.0 ** -(np.arange(8) / 8)
        heads = (heads.view(np.complex128) * np.exp(1j * angles)).view(np.float64)
    assert_close(queries, 2.5 * heads[:, :, :4], dtype)
    assert_close(keys, heads[:, :, 4:6], dtype)


@each_dtype
def test_the_attentions_output_is_gated(dtype):
    (x, exact_x), (gate, exact_gate) = (
        normal(2, 4, 3, 8, dtype=dtype),
        normal(2, 3, 32, dtype=dtype),
    )
    expected = normalized(exact_x).swapaxes(1, 2).reshape(2, 3, 32) * sigmoid(exact_gate)
    assert_close(kernels.rms_norm_sigmoid_gate(x, gate, eps=EPS), expected, dtype)


def test_the_bias_chooses_experts_but_does_not_weigh_them():
    logits, bias = mx.array([[0.0, 2.0, 0.0, -2.0]]), mx.array([0.0, 0.0, 0.0, 1.0])
    settings = {"top_k": 3, "multiplier": 0.5, "score_eps": 0.25, "route_scale": 2.0}
    chosen, weights = kernels.expert_routing(logits, bias, **settings)
    assert (chosen.dtype, chosen.tolist()) == (mx.uint32, [[3, 1, 0]])
    assert_close(weights, 2 * sigmoid(np.array([[-1.0, 1.0, 0.0]])) / 1.75, mx.float32)


@each_dtype
def test_experts_are_normalized_and_added(dtype):
    (experts, e), (weights, w), (scale, s) = normal(2, 3, 16, dtype=dtype), normal(2, 3), normal(16)
    actual = kernels.post_expert_norm_combine(experts, weights, norm_weight=scale, eps=EPS)
    assert_close(actual, np.einsum("tkd,tk->td", normalized(e * s), w), dtype)


@each_dtype
@pytest.mark.parametrize("has_weights", [False, True])
def test_a_branch_joins_the_float32_stream(has_weights, dtype):
    (branch, b), (stream, s) = normal(3, 16, dtype=dtype), normal(1, 3, 16)
    vectors, exact = normal(4, 16, dtype=dtype)
    norm = nn.RMSNorm(16, EPS)
    norm.weight = vectors[3]
    total, normed = kernels.norm_add_norm(
        branch[None],
        stream,
        alpha=vectors[0],
        beta=vectors[1],
        post_weight=vectors[2] if has_weights else None,
        post_eps=EPS,
        next_norm=norm if has_weights else None,
    )
    expected = exact[0] * s + exact[1] * normalized(b * exact[2] if has_weights else b)
    assert_close(total, expected, mx.float32, within=dtype)
    assert_close(kernels.pre_norm(total, norm, dtype=dtype), normalized(expected) * exact[3], dtype)
    if has_weights:
        assert mx.array_equal(normed, kernels.pre_norm(total, norm, dtype=dtype))
    else:
        assert normed is None


def test_dbrx_groups_a_prompt_by_expert():
    block = dbrx.SparseMoeBlock(dbrx.ModelArgs.from_dict(configuration("dbrx")))
    block.eval()
    x, _ = normal(2, 7, 64)
    expected = np.array(dbrx.SparseMoeBlock.__call__.__wrapped__(block, x))
    assert_close(block(x), expected, mx.float32)
    assert not block.training


@each_dtype
@pytest.mark.parametrize("module", [bailing_moe_linear, bailing_hybrid], ids=["plain", "masked"])
def test_lightning_attention_in_pieces(module, dtype):
    (q, k, v), exact = normal(3, 2, 3, 21, 8, dtype=dtype)
    slopes = np.array([-0.01, -0.2, -0.9], np.float32)
    mask = np.arange(21) >= np.array([[0], [4 * (module is bailing_hybrid)]])
    state, expected = np.zeros((2, 3, 8, 8)), np.zeros((2, 3, 21, 8))
    for row, time in np.argwhere(mask):
        eq, ek, ev = exact[:, row, :, time]
        state[row] = state[row] * np.exp(slopes)[:, None, None] + np.einsum("hk,hv->hkv", ek, ev)
        expected[row, :, time] = 0.5 * np.einsum("hk,hkv->hv", eq, state[row])
    h, pieces = None, []
    for part in (slice(0, 13), slice(13, 14), slice(14, 21)):
        more = {"mask": mx.array(mask[:, part])} if module is bailing_hybrid else {}
        inputs = (each[:, :, part] for each in (q, k, v))
        y, h = module.recurrent_gla(*inputs, mx.array(slopes), scale=0.5, h=h, **more)
        pieces.append(y)
    assert_close(mx.concatenate(pieces, 2), expected, dtype)
    assert_close(h, state, mx.float32, within=dtype)


@each_dtype
@pytest.mark.parametrize("has_state", [False, True])
@pytest.mark.parametrize("length", [1, 2, 9, 10, 31])
def test_recurrent_gemmas_scan(length, has_state, dtype):
    (x, a), exact = normal(2, 2, length, 5, dtype=dtype)
    a, (h0, state) = mx.clip(a, 0, 1), normal(2, 5, dtype=dtype)
    states = [state * has_state]
    for time in range(length):
        states.append(exact[1, :, time].clip(0, 1) * states[-1] + exact[0, :, time])
    y, last = recurrent_gemma.rnn_scan(x, a, h0 if has_state else None)
    assert_close(y, np.stack(states[1:], 1), dtype)
    assert_close(last, states[-1], dtype)


@pytest.mark.parametrize("queries", [1, 50, 200])
def test_block_sparse_attention(queries):
    sparse = dict(blocksparse_num_local_blocks=2, blocksparse_vert_stride=3)
    config = configuration("phi3small", blocksparse_block_size=32, **sparse)
    layer = phi3small.Attention(phi3small.ModelArgs.from_dict(config), 0)
    (q, q64), (k, k64), (v, v64) = (
        normal(1, 4, queries, 8),
        normal(1, 2, 200, 8),
        normal(1, 2, 200, 4),
    )
    # mlx-lm's own mask is right for a whole prompt of whole blocks.
    seen = np.array(layer._block_sparse_mask(224, 224)[1]).reshape(4, 224, 224) & np.tri(
        224, dtype=bool
    )
    assert 0.2 < seen.mean() < 0.4
    scores = np.exp(q64 @ k64.repeat(2, 1).swapaxes(2, 3) / 3) * seen[:, 200 - queries : 200, :200]
    expected = scores / scores.sum(-1, keepdims=True) @ v64.repeat(2, 1)
    assert_close(layer._block_sparse_attention(q, k, v, 1 / 3, "causal"), expected, mx.float32)


@pytest.mark.parametrize("prompt", [1, 4, 5, 9])
def test_plamo3_sees_its_window_and_the_current_token(prompt):
    config = configuration("plamo3") | {"num_hidden_layers": 1, "sliding_window": 4}
    mx.random.seed(0)
    model = plamo3.Model(plamo3.ModelArgs.from_dict(config | {"sliding_window_pattern": 2}))
    tokens, cache = mx.arange(14)[None], model.make_cache()
    steps = [model(piece, cache) for piece in mx.split(tokens, list(range(prompt, 14)), axis=1)]
    # With one layer and relative positions, a token's logits depend on these five alone.
    expected = [np.array(model(tokens[:, max(0, end - 5) : end])[0, -1]) for end in range(1, 15)]
    assert_close(mx.concatenate(steps, 1)[0], np.stack(expected), mx.float32)


def test_jambas_experts_keep_their_shares_of_the_whole():
    mx.random.seed(0)
    block = jamba.JambaSparseMoeBlock(jamba.ModelArgs.from_dict(configuration("jamba")))
    x, exact = normal(7, 64)
    layers = block.switch_mlp
    router, gate, up, down = (
        np.array(layer.weight, np.float64).swapaxes(-1, -2)
        for layer in (block.router, layers.gate_proj, layers.up_proj, layers.down_proj)
    )
    shares = np.exp(exact @ router)
    shares /= shares.sum(-1, keepdims=True)
    shares *= shares >= np.sort(shares)[:, [-block.num_experts_per_tok]]
    outputs = (exact @ gate * sigmoid(exact @ gate) * (exact @ up)) @ down
    assert_close(block(x), np.einsum("te,etd->td", shares, outputs), mx.float32)


@pytest.mark.parametrize("limit", [None, (0.01, 2.0)])
def test_granites_time_steps_have_only_the_stated_limits(limit):
    config = {k: v for k, v in configuration("granitemoehybrid").items() if k != "time_step_limit"}
    arguments = granitemoehybrid.ModelArgs.from_dict(
        config | ({"time_step_limit": limit} if limit else {})
    )
    mixer = granitemoehybrid.GraniteMoeHybridMamba2Mixer(arguments)
    assert mixer.time_step_limit == (limit or (0, np.inf))
