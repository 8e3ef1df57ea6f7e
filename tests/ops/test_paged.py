"""Writing to pools of pages, and attention on them."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import brazen.core as mx
from support.dense import KERNEL_DTYPES, exact, normal
from support.guard_pages import after_guard, before_guard
from support.paged import Batch

write_pages = mx.fast.write_pages
seeded = settings(max_examples=80, derandomize=True, deadline=None, database=None)


def ints(*values):
    return mx.array(values, mx.int32)


@st.composite
def batches(draw):
    def pick(*choices):
        return draw(st.sampled_from(choices))

    counts = [pick(1, 1, 1, 2, 5, 9, 16, 70) for _ in range(pick(1, 2, 4))]
    group_size = pick(None, None, 32, 64)
    widths = [(64, 64), (192, 128)] + ([] if group_size else [(8, 8), (5, 3), (130, 33)])
    width, value_width = pick(*widths)
    return Batch(
        [(count, count + pick(0, 1, 15, 31, 95, 255, 600)) for count in counts],
        key_heads=pick(1, 3),
        group=pick(1, 3, 4, 20),
        width=width,
        value_width=value_width,
        latent=pick(False, False, True),
        page_size=pick(16, 32, 64, 256),
        dtype=pick(*KERNEL_DTYPES),
        group_size=group_size,
        window_size=pick(-1, -1, 1, 43, 281),
        softcap=pick(0.0, 0.0, 2.0),
        has_sinks=pick(False, True),
        padding=pick(0, 2),
        seed=draw(st.integers(0, 1000)),
    )


@seeded
@given(batches())
def test_attention_kernel_matches_numpy(batch):
    batch.check(batch.attend())


@pytest.mark.parametrize("group_size", [None, 64])
@pytest.mark.parametrize("shape", [(1, 16, 576, 512, True), (2, 2, 256, 256, False)])
def test_attention_kernel_takes_wide_heads_and_long_contexts(shape, group_size):
    batch = Batch([(1, 2100), (3, 700), (1, 1)], *shape, dtype="bfloat16", group_size=group_size)
    batch.check(batch.attend())


@pytest.mark.cpu
@pytest.mark.parametrize("group_size", [None, 32])
@pytest.mark.parametrize("guarded", [before_guard, after_guard])
def test_attention_kernel_reads_only_its_arrays(guarded, group_size):
    batch = Batch([(1, 64), (40, 64)], page_size=16, dtype="float16", group_size=group_size)
    # The pools are cut to the pages in use, so that the first and the last are read.
    keys, values = ([guarded(x[batch.pages]) for x in p] for p in (batch.keys, batch.values))
    pages = guarded(mx.arange(8, dtype=mx.int32))
    batch.check(batch.attend(q=guarded(batch.q), keys=keys, values=values, pages=pages))


@pytest.mark.parametrize("group_size", [None, 32])
def test_attention_takes_any_strides(group_size):
    batch = Batch([(1, 70), (30, 50)], group_size=group_size)

    def strided(x, a=0, b=-1):
        return mx.contiguous(x.swapaxes(a, b)).swapaxes(a, b)

    actual = batch.attend(
        q=strided(batch.q),
        keys=[strided(x, 1, 2) for x in batch.keys],
        values=[strided(x) for x in batch.values],
        sequences=strided(batch.table),
        pages=mx.repeat(batch.pages, 2)[::2],
    )
    batch.check(actual)


@pytest.mark.cpu
def test_a_sequence_does_not_depend_on_the_others():
    batch = Batch([(1, 3000), (4, 900), (9, 1200), (100, 300), (1, 20)])
    together = batch.attend()
    for index, (first, count, _, _) in enumerate(batch.rows):
        alone = batch.attend(sequences=batch.table[index : index + 1])
        assert mx.array_equal(alone[first : first + count], together[first : first + count])


def test_attention_with_no_sequence_gives_zeros():
    batch = Batch([(2, 5)])
    for sequences in (batch.table[:0], batch.table[1:]):
        actual = batch.attend(sequences=sequences, pages=batch.pages[:0])
        assert mx.array_equal(actual, mx.zeros((2, 6, 64)))
    assert batch.attend(q=batch.q[:0]).shape == (0, 6, 64)


@pytest.mark.cpu
@pytest.mark.parametrize(
    ("rows", "pages", "message"),
    [
        ([(0, 5, 40, 0)], (0, 1), "5 tokens from 0 on"),
        ([(-1, 1, 40, 0)], (0, 1), "from -1 on"),
        ([(0, -1, 40, 0)], (0, 1), "-1 tokens"),
        ([(2**31 - 1, 2**31 - 1, 40, 0)], (0, 1), "up to 4 are left"),
        ([(0, 2, 40, 0), (1, 1, 40, 0)], (0, 1), "Sequence 1 .* from 2 up to 4"),
        ([(0, 4, 3, 0)], (0, 1), "a length of 3"),
        ([(0, 4, 65, 0)], (0, 1), "entries 0 up to 3"),
        ([(0, 4, 40, -1)], (0, 1), "entries -1"),
        ([(0, 4, 2**31 - 1, 2**31 - 1)], (0, 1), "which has 2"),
        ([(0, 4, 40, 0)], (0, 4), "page 4"),
        ([(0, 4, 40, 0)], (-1, 1), "page -1"),
    ],
)
def test_attention_refuses_indices_out_of_range(rows, pages, message):
    with pytest.raises(IndexError, match=message):
        mx.eval(Batch([(4, 40)]).attend(sequences=ints(*rows), pages=ints(*pages)))


def pools(*shape, dtype=mx.float32):
    return [mx.zeros(shape, dtype)]


def packed(width, group_size=32, bits=8, dtype=mx.float32):
    return list(mx.quantize(mx.zeros((4, 2, 32, width), dtype), group_size, bits))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"q": mx.zeros((1, 4, 6, 64))}, r"\(tokens, heads, width\)"),
        ({"q": mx.zeros((4, 5, 64))}, "must divide"),
        ({"q": mx.zeros((4, 6, 32))}, "equally wide"),
        ({"q": mx.zeros((4, 6, 64), mx.int32)}, "floating"),
        ({"q": mx.zeros((4, 6, 64), mx.float16)}, "keys must be .*float16"),
        ({"keys": []}, "one array, or codes"),
        ({"keys": pools(4, 32, 64)}, "page size, width"),
        ({"values": pools(5, 2, 32, 64)}, "agree in all but"),
        ({"keys": pools(4, 2, 24, 64), "values": pools(4, 2, 24, 64)}, "power of two"),
        ({"keys": pools(4, 2, 8, 64), "values": pools(4, 2, 8, 64)}, "power of two"),
        ({"values": []}, "either values or"),
        ({"value_width": 32}, "either values or"),
        ({"values": [], "value_width": 65}, "keys have 64"),
        ({"keys": packed(64)}, "values must be 3 arrays"),
        ({"keys": packed(64), "values": [], "value_width": 48}, "whole groups of 32"),
        ({"keys": packed(64), "values": packed(64, 64)}, "scales of the values"),
        ({"keys": packed(64, bits=4), "values": packed(64, bits=4)}, "with 8 bits"),
        ({"keys": packed(64, dtype=mx.float16), "values": packed(64)}, "scales of the keys"),
        ({"sequences": ints((0, 4, 40))}, r"shape \(n, 4\)"),
        ({"sequences": ints(0, 4, 40, 0)}, "two axes"),
        ({"pages": mx.zeros(2, mx.int64)}, "pages must be int32"),
        ({"window_size": 0}, "window_size"),
        ({"softcap": -1.0}, "softcap"),
        ({"softcap": float("nan")}, "softcap"),
        ({"sinks": mx.zeros(2)}, "sinks must have shape"),
    ],
)
def test_attention_refuses_bad_arguments(changes, message):
    with pytest.raises(ValueError, match=message):
        Batch([(4, 40)]).attend(**changes)


@seeded
@given(
    st.sampled_from([*KERNEL_DTYPES, "uint32", "uint8", "int64"]),
    st.sampled_from([(1, 1, 1), (3, 2, 5), (40, 3, 64), (90, 8, 130)]),
    st.sampled_from([(0, 0), (0, 1), (0, 2)]),
    st.integers(0, 1000),
)
def test_writing_matches_numpy(dtype, shape, swapped, seed):
    rng = np.random.default_rng(seed)
    tokens, heads, width = shape
    expected = rng.integers(0, 100, (6, heads, 16, width))
    rows = rng.integers(100, 200, shape)
    slots = np.where(rng.random(tokens) < 0.2, -3, rng.permutation(96)[:tokens])
    dtype = getattr(mx, dtype)
    given_rows = mx.array(rows.swapaxes(*swapped).copy(), dtype).swapaxes(*swapped)
    pool = write_pages(mx.array(expected, dtype), given_rows, mx.array(slots, mx.int32))
    written = slots[slots >= 0]
    expected[written // 16, :, written % 16] = rows[slots >= 0]
    assert pool.dtype == dtype
    np.testing.assert_array_equal(exact(pool), expected)


@pytest.mark.parametrize("holder", [lambda pool: pool, lambda pool: pool.reshape(-1)])
def test_a_pool_that_is_held_is_refused_until_it_is_let_go(holder):
    pool = mx.zeros((2, 1, 16, 4))
    held = holder(pool)
    mx.eval(held)
    pool = write_pages(pool, mx.ones((1, 1, 4)), ints(17))
    with pytest.raises(RuntimeError, match="cannot be written in place"):
        mx.eval(pool)
    assert not held.any()
    del held
    assert pool[1, 0, 1].tolist() == [1] * 4


@pytest.mark.cpu
def test_a_slot_past_the_pool_is_refused():
    with pytest.raises(IndexError, match="Slot 32 is out of range for a pool of 32"):
        mx.eval(write_pages(mx.zeros((2, 1, 16, 4)), mx.ones((2, 1, 4)), ints(0, 32)))


@pytest.mark.parametrize(
    ("pool", "rows", "slots", "message"),
    [
        ((2, 16, 4), mx.ones((1, 1, 4)), ints(0), "page size, width"),
        ((2, 1, 16, 4), mx.ones((1, 1, 5)), ints(0), r"must have shape \(1, ?1, ?4\)"),
        ((2, 1, 16, 4), mx.ones((1, 1, 4)), ints(0, 1), "For 2 slots"),
        ((2, 1, 16, 4), mx.ones((1, 1, 4), mx.float16), ints(0), "as the pool is"),
        ((2, 1, 16, 4), mx.ones((1, 1, 4)), mx.array([0], mx.uint32), "must be int32"),
        ((2, 1, 16, 4), mx.ones((1, 1, 4)), mx.array(0), "one axis"),
    ],
)
def test_writing_refuses_bad_arguments(pool, rows, slots, message):
    with pytest.raises(ValueError, match=message):
        write_pages(mx.zeros(pool), rows, slots)


def layers(pools, x, slots, sequences, pages):
    """Gives the pools first, so that nothing but their readers puts the attention before them."""
    written = []
    for pool in pools:
        written.append(write_pages(pool, x[:, :1], slots))
        x = x + mx.fast.paged_attention(x, written[-1:], written[-1:], sequences, pages, scale=0.3)
    return written, x


@pytest.mark.parametrize("step", [layers, mx.compile(layers)], ids=["plain", "compiled"])
@pytest.mark.parametrize("run", [mx.eval, mx.async_eval])
def test_steps_hand_their_pools_on(step, run):
    tokens = normal(np.random.default_rng(0), (20, 2, 8))
    state, outputs = [mx.full((3, 1, 16, 8), mx.nan) for _ in range(2)], []
    for i in range(20):
        slot = ints((32 if i < 16 else -16) + i)
        state, out = step(state, tokens[i : i + 1], slot, ints((0, 1, i + 1, 0)), ints(2, 0))
        run(state, out)
        outputs.append(out)

    x = exact(tokens)
    for _ in range(2):
        scores = np.where(np.tri(20)[:, None], 0.3 * x @ x[:, 0].T, -np.inf)
        x = x + np.exp(scores) / np.exp(scores).sum(-1, keepdims=True) @ x[:, 0]
    np.testing.assert_allclose(exact(mx.concatenate(outputs)), x, atol=1e-5)
