"""The heads' norms, RoPE and the writes to the cache are one launch, and give what the ops give."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import brazen.core as mx
from cli.commands import environment, python
from support import dense
from support.dense import exact

CAPACITY = 12


class Layer:
    """One layer's queries and caches. Each value that an op gives passes through `seen`."""

    def __init__(self, dtype="bfloat16", width=16, dims=16, batch=1, length=1, **options):
        self.dtype, self.width, self.dims = getattr(mx, dtype), width, dims
        self.batch, self.length, self.options = batch, length, options
        self.random = np.random.default_rng(0)
        self.gain, self.bias = self.normal(width), self.normal(width)
        self.caches = [self.normal(batch, 2, CAPACITY, width) for _ in "kv"]
        self.expected = [exact(cache) for cache in self.caches]
        self.freqs = 2.0 ** self.random.integers(0, 9, dims // 2) if options.get("freqs") else None

    def normal(self, *shape):
        made = mx.array(self.random.standard_normal(shape), mx.float32).astype(self.dtype)
        mx.eval(made)
        return made

    def offsets(self, position):
        return position + 3 * np.arange(self.batch) if self.options.get("ragged") else position

    def heads(self, x, position, seen, is_turned=True):
        options = self.options

        def norm(x):
            if options.get("norm") == "layer":
                return seen(mx.fast.layer_norm(x, self.gain, self.bias, 1e-4))
            return seen(mx.fast.rms_norm(x, self.gain, 1e-4)) if options.get("norm") else x

        x = seen(x.reshape(self.batch, self.length, -1, self.width))
        if not is_turned:
            return seen(x.transpose(0, 2, 1, 3))
        if options.get("norms_first"):
            x = seen(norm(x).transpose(0, 2, 1, 3))
        else:
            x = norm(seen(x.transpose(0, 2, 1, 3)))
        if options.get("scaled"):
            x = seen(x * 1.25)
        periods = {"base": 1e4} if self.freqs is None else {"freqs": mx.array(self.freqs)}
        offset = mx.array(self.offsets(position)) if options.get("ragged") else position
        traditional = options.get("traditional", False)
        rope = {"base": None, "scale": 1.0, "traditional": traditional, **periods}
        return seen(mx.fast.rope(x, self.dims, offset=offset, **rope))

    def exact_heads(self, x, position, is_turned=True):
        x = x.reshape(self.batch, self.length, -1, self.width).transpose(0, 2, 1, 3)
        if not is_turned:
            return x
        if self.options.get("norm") == "layer":
            x = dense.layer_norm(x, exact(self.gain), exact(self.bias), 1e-4)
        elif self.options.get("norm"):
            x = dense.rms_norm(x, exact(self.gain), 1e-4)
        x = x * (1.25 if self.options.get("scaled") else 1)
        rope = {"traditional": self.options.get("traditional", False), "scale": 1.0}
        offset = self.offsets(position)
        return dense.rope(x, self.dims, base=1e4, offset=offset, freqs=self.freqs, **rope)

    def check(self, position, seen=lambda value: value, wrap=lambda function: function):
        end = position + self.length

        def step(joined, keys, values):
            q, k, v = mx.split(seen(joined * 1), [3 * self.width, 5 * self.width], -1)
            q = self.heads(seen(q), position, seen)
            keys[..., position:end, :] = self.heads(seen(k), position, seen)
            values[..., position:end, :] = self.heads(seen(v), position, seen, is_turned=False)
            read = [seen(cache[..., :end, :]) + 0 for cache in (keys, values)]
            return q + 0, read, [keys, values]

        joined = self.normal(self.batch, self.length, 7 * self.width)
        q, read, self.caches = wrap(step)(joined, *self.caches)
        mx.eval(q, read)

        x, k, v = np.split(exact(joined), [3 * self.width, 5 * self.width], -1)
        self.expected[0][..., position:end, :] = self.exact_heads(k, position)
        self.expected[1][..., position:end, :] = self.exact_heads(v, position, is_turned=False)
        pairs = [(q, self.exact_heads(x, position)), *zip(self.caches, self.expected, strict=True)]
        pairs += [(a, b[..., :end, :]) for a, b in zip(read, self.expected, strict=True)]
        for actual, expected in pairs:
            bound = 1e-5 if self.dtype == mx.float32 else 2 * mx.finfo(self.dtype).eps
            np.testing.assert_allclose(exact(actual), expected, atol=bound * abs(expected).max())


@pytest.mark.sanitize
def test_decoding_steps_in_turn():
    layer = Layer(width=80, dims=40, norm="rms", scaled=True, freqs=True)
    for position in range(5):
        layer.check(position)


@settings(derandomize=True, deadline=None, max_examples=25, suppress_health_check=list(HealthCheck))
@given(
    st.sampled_from(["bfloat16", "float32"]),
    st.sampled_from([(2, 2), (9, 6), (64, 64), (256, 64), (260, 260)]),
    st.integers(1, 3),
    st.integers(1, 3),
    st.sampled_from([None, "rms", "layer"]),
    st.sets(st.sampled_from(["norms_first", "scaled", "freqs", "ragged", "traditional"])),
)
def test_every_form(dtype, widths, batch, length, norm, flags):
    layer = Layer(dtype, *widths, batch, length, norm=norm, **dict.fromkeys(flags, True))
    layer.check(2)
    layer.check(CAPACITY - length)


def test_each_value_may_be_held():
    options = {"norm": "rms", "scaled": True, "dtype": "float32", "length": 2}
    one_at_a_time = []
    Layer(**options).check(1, lambda value: one_at_a_time.append(exact(value)) or value)
    for index, expected in enumerate(one_at_a_time):
        values = []

        def hold(value, index=index, values=values):
            values.append(value if len(values) == index else None)
            return value

        Layer(**options).check(1, hold)
        np.testing.assert_allclose(exact(values[index]), expected, atol=1e-5)


def test_inside_a_compiled_function():
    Layer(norm="rms", length=2).check(3, wrap=mx.compile)


def test_a_cache_that_is_held_keeps_its_values():
    layer = Layer()
    kept = [(mx.array(cache), exact(cache)) for cache in layer.caches]
    layer.check(4)
    for cache, before in kept:
        np.testing.assert_array_equal(exact(cache), before)


def test_a_write_reads_its_own_array_as_it_was():
    hosts = [np.arange(256, dtype=np.float32).reshape(1, 2, 8, 16) + n for n in range(2)]
    arrays = [mx.array(host) + 0 for host in hosts]
    for each in (arrays, hosts):
        each[0][..., 1:, :] = each[0][..., :-1, :]
        each[1][..., 2:, :] = each[0][..., 1:-1, :]
        each[0][..., :1, :] = each[1][..., 3:4, :]
    mx.eval(arrays)
    for actual, expected in zip(arrays, hosts, strict=True):
        np.testing.assert_array_equal(actual, expected)


def test_writes_of_different_dtypes_move_their_bits():
    random = np.random.default_rng(0)
    dtypes = [np.uint32, np.float16, np.int64, np.uint8, np.float16]
    rows = [random.integers(0, 256, (2, 2, 1, 24), np.uint8).view(dtype) for dtype in dtypes]
    caches = [mx.array(np.zeros_like(row.repeat(5, 2))) for row in rows]
    for cache, row in zip(caches, rows, strict=True):
        cache[..., 3:4, :] = mx.array(row)
    mx.eval(caches)
    for cache, row in zip(caches, rows, strict=True):
        expected = np.zeros_like(row.repeat(5, 2))
        expected[..., 3:4, :] = row
        assert np.array(cache).tobytes() == expected.tobytes()


def test_a_layer_is_one_launch(tmp_path):
    program = f"""
        import runpy, sys
        sys.path.insert(0, {str(Path(__file__).parents[2])!r})
        runpy.run_path({__file__!r})["Layer"](norm="rms", scaled=True).check(1)
    """
    path = tmp_path / "trace"
    python(program, env=environment(BRAZEN_TRACE=path, BRAZEN_CUDA_TRACE="0", BRAZEN_DEVICE="gpu"))
    names = [event["name"] for event in json.loads(path.read_text())]
    assert names.count("AttentionInput") == 1
    assert not {"Norm", "Rope", "SliceUpdate", "Transpose"} & set(names)
