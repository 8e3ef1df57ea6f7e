"""The heads' norms, RoPE, quantization and the writes to pages are one launch, for any tokens."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import brazen.core as mx
from cli.commands import environment, python
from cuda.fused.test_attention_input import Layer
from support.dense import exact

PAGE = 16


def by_token(heads):
    return heads.squeeze(2) if heads.shape[2] == 1 else heads.squeeze(0).swapaxes(0, 1)


class PagedLayer(Layer):
    """Its tokens are the batch, or else the positions. Every fifth one is padding."""

    def check(self, group_size=None, wrap=lambda function: function, seen=lambda value: value):
        tokens, width = self.batch * self.length, self.width
        pages = tokens // PAGE + 1
        slots = np.where(np.arange(tokens) % 5 == 4, -1, self.random.permutation(tokens) + 1)

        def parts(rows):
            return mx.quantize(rows, group_size, 8) if group_size else [rows]

        def step(joined, pools, slots):
            q, k, v = mx.split(joined * 1, [3 * width, 5 * width], -1)
            k, v = self.heads(k, 3, seen), self.heads(v, 3, seen, is_turned=False)
            rows = [seen(part) for each in (k, v) for part in parts(seen(by_token(each)))]
            written = [mx.fast.write_pages(*pair, slots) for pair in zip(pools, rows, strict=True)]
            return self.heads(q, 3, seen) + 0, written

        joined = self.normal(self.batch, self.length, 7 * width)
        pools = [part for _ in "kv" for part in parts(self.normal(pages, 2, PAGE, width))]
        before = [np.array(pool.view(mx.uint8)) for pool in pools]
        q, pools = wrap(step)(joined, pools, mx.array(slots, mx.int32))
        mx.eval(q, pools)

        is_kept = np.isin(np.arange(pages * PAGE), slots, invert=True).reshape(pages, PAGE)
        for pool, old in zip(pools, before, strict=True):
            is_same = (np.array(pool.view(mx.uint8)) == old).all((1, 3))
            assert is_same[is_kept].all()
        x, k, v = np.split(exact(joined), [3 * width, 5 * width], -1)
        self.assert_close(exact(q), self.exact_heads(x, 3))
        page, place = np.divmod(slots[slots >= 0], PAGE)
        stored = [np.array(pool if pool.dtype == mx.uint32 else exact(pool)) for pool in pools]
        stored = [pool[page, :, place] for pool in stored]
        k, v = (by_token(self.exact_heads(x, 3, x is k))[slots >= 0] for x in (k, v))
        if not group_size:
            self.assert_close(stored[0], k)
            np.testing.assert_array_equal(stored[1], v)
            return
        scales, biases = (part.repeat(group_size, -1) for part in stored[1:3])
        self.assert_close(stored[0].view(np.uint8) * scales + biases, k, abs(scales).max())
        with mx.stream(mx.cpu):
            wanted = parts(mx.array(v, mx.float32).astype(self.dtype))
        for actual, expected in zip(stored[3:], wanted, strict=True):
            np.testing.assert_array_equal(actual, exact(expected))

    def assert_close(self, actual, expected, step=0):
        bound = 1e-5 if self.dtype == mx.float32 else 2 * mx.finfo(self.dtype).eps
        np.testing.assert_allclose(actual, expected, atol=bound * abs(expected).max() + step)


@pytest.mark.sanitize
@pytest.mark.parametrize("group_size", [None, 32])
def test_a_small_step(group_size):
    PagedLayer(width=96, dims=32, batch=7, norm="rms", ragged=True).check(group_size)


@settings(derandomize=True, deadline=None, max_examples=40, suppress_health_check=list(HealthCheck))
@given(
    st.sampled_from(["bfloat16", "float32"]),
    st.sampled_from([(64, 64), (128, 128), (192, 64), (256, 16), (64, 24), (320, 64)]),
    st.sampled_from([(1, 1), (6, 1), (1, 6)]),
    st.sampled_from([None, 32, 64]),
    st.sampled_from([None, "rms", "layer"]),
    st.sets(st.sampled_from(["norms_first", "scaled", "freqs", "ragged", "traditional"])),
)
def test_every_form(dtype, widths, tokens, group_size, norm, flags):
    PagedLayer(dtype, *widths, *tokens, norm=norm, **dict.fromkeys(flags, True)).check(group_size)


@pytest.mark.parametrize("tokens", [(700, 1), (1, 1100)])
@pytest.mark.parametrize("group_size", [None, 128])
def test_many_tokens(tokens, group_size):
    PagedLayer("float16", 128, 128, *tokens, norm="rms", ragged=True).check(group_size, mx.compile)


@pytest.mark.parametrize("group_size", [None, 32])
def test_each_value_may_be_held(group_size):
    def run(held):
        values = []

        def hold(value):
            values.append(value if len(values) == held else None)
            return value

        PagedLayer(width=32, dims=32, batch=3, norm="rms").check(group_size, seen=hold)
        return len(values)

    for held in range(run(-1)):
        run(held)


@pytest.mark.parametrize("shape", [(2, 2, 3, 16), (1, 4, 4, 16)])
def test_views_that_mix_tokens_and_heads_come_after_rope(shape):
    x = Layer("float32").normal(*shape)
    heads = shape[1]
    tokens = x.size // heads // 16

    def rows():
        turned = mx.fast.rope(x, 16, traditional=False, base=1e4, scale=1.0, offset=2)
        return turned.reshape(tokens, heads, 16)

    expected = exact(rows())
    slots = mx.arange(tokens, dtype=mx.int32)
    pool = mx.fast.write_pages(mx.zeros((1, heads, PAGE, 16)), rows(), slots)
    np.testing.assert_array_equal(exact(pool)[0, :, :tokens].swapaxes(0, 1), expected)


def test_a_layer_is_one_launch(tmp_path):
    program = f"""
        import runpy, sys
        sys.path.insert(0, {str(Path(__file__).parents[2])!r})
        import brazen.core as mx
        layer = runpy.run_path({__file__!r})["PagedLayer"]
        for tokens, group_size in ((1, None), (3, 64), (1500, None)):
            made = layer(width=64, dims=64, batch=tokens, norm="rms", ragged=True)
            made.check(group_size, mx.compile)
    """
    path = tmp_path / "trace"
    python(program, env=environment(BRAZEN_TRACE=path, BRAZEN_CUDA_TRACE="0", BRAZEN_DEVICE="gpu"))
    names = [event["name"] for event in json.loads(path.read_text())]
    assert names.count("AttentionInput") == 3
    assert not {"Norm", "Rope", "WritePages", "Transpose"} & set(names)
    # Those that made the pools, and the CPU's.
    assert names.count("Quantize") == 3
