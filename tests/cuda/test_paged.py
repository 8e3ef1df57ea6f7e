"""How the GPU's paged kernels find and share their work. See also ops/test_paged.py."""

import json

import numpy as np
import pytest

import brazen.core as mx
from cli.commands import environment, python
from support.dense import exact
from support.paged import Batch

large = pytest.mark.large
LLAMA = {"group": 4, "width": 128, "value_width": 128, "page_size": 64, "dtype": "bfloat16"}
# On Hopper the first takes `wgmma`, and the second `mma`.
UNITS = [(128, "bfloat16"), (32, "float16"), (32, "float32")]


def check(sequences, **options):
    batch = Batch(sequences, **LLAMA | options)
    batch.check(batch.attend())


def lengths(count, longest):
    return np.random.default_rng(count).integers(1, longest, count).tolist()


@pytest.mark.parametrize("group_size", [None, 64])
@pytest.mark.parametrize("keys", [1, 17, 64, 65, 700, 2100, pytest.param(40_001, marks=large)])
def test_one_sequence_decodes_at_every_length(keys, group_size):
    check([(1, keys)], group_size=group_size)


@pytest.mark.parametrize("count", [3, 31, 32, 70, pytest.param(300, marks=large)])
@pytest.mark.parametrize("window_size", [-1, 70])
def test_a_ragged_batch_shares_the_blocks(count, window_size):
    sequences = [(1, length) for length in (*lengths(count - 1, 200), 1500)]
    check(sequences, width=32, value_width=32, window_size=window_size, has_sinks=True)


@pytest.mark.parametrize("group", [1, 7, 40])
def test_drafts_beside_single_tokens(group):
    check([(5, 300), (1, 90), (2, 2), (9, 140)], group=group, key_heads=1, padding=1)


def test_a_prompt_in_a_step_that_has_as_many_rows_as_tokens():
    batch = Batch([(1, 30), (70, 200)], **LLAMA, window_size=50)
    table = mx.concatenate([batch.table, mx.zeros((68, 4), mx.int32)])
    batch.check(batch.attend(sequences=table))


@pytest.mark.parametrize("group_size", [None, 32])
@pytest.mark.parametrize(("width", "dtype"), [*UNITS, (96, "float16"), (256, "bfloat16")])
def test_prompts_beside_decoding(width, dtype, group_size):
    options = {"width": width, "value_width": width, "dtype": dtype, "group_size": group_size}
    check([(1, 150), (70, 300), (1, 3), (33, 33)], key_heads=1, page_size=16, **options)


@pytest.mark.parametrize("group_size", [None, 64])
@pytest.mark.parametrize(("widths", "latent"), [((192, 128), False), ((576, 512), True)])
def test_unequal_widths(widths, latent, group_size):
    options = {"width": widths[0], "value_width": widths[1], "group_size": group_size}
    check([(1, 300), (20, 90)], key_heads=1, group=6, latent=latent, **options)


def test_more_prompts_than_the_grid_has_blocks():
    check([(17, 17 + n) for n in lengths(40, 60)], width=64, value_width=64, key_heads=1)


@pytest.mark.parametrize(("width", "dtype"), UNITS)
def test_a_short_prompt_splits_a_long_cache(width, dtype):
    check([(20, 2100), (1, 9), (18, 40)], width=width, value_width=width, dtype=dtype, key_heads=1)


@large
@pytest.mark.parametrize("group_size", [None, 64])
def test_a_models_step(group_size):
    decoding = [(1, length) for length in lengths(60, 1400)]
    check([*decoding, (700, 1500), (300, 300)], key_heads=8, group_size=group_size)


@pytest.mark.parametrize("scale", [-0.125, 0.0])
def test_a_scale_that_is_not_positive(scale):
    batch = Batch([(1, 90), (30, 50)])
    arguments = batch.arguments() | {"scale": scale}
    batch.arguments = lambda: arguments
    batch.check(batch.attend())


def test_unused_rows_and_tokens_may_lie_anywhere():
    batch = Batch([(1, 40), (2, 9), (1, 70)], padding=45)
    unused = [(5, 0, -1, 7)] * 40
    table = mx.array([row for used in batch.rows for row in (*unused, used)] + unused, mx.int32)
    batch.check(batch.attend(sequences=table))


@pytest.mark.parametrize(
    ("rows", "pages"),
    [
        ([(0, 41, 50, 0)], (0, 1)),
        ([(-1, 1, 50, 0)], (0, 1)),
        ([(0, -1, 50, 0)], (0, 1)),
        ([(2**31 - 1, 2**31 - 1, 50, 0)], (0, 1)),
        ([(0, 40, 50, 0), (1, 39, 50, 0)], (0, 1)),
        ([(0, 4, 3, 0)], (0, 1)),
        ([(0, 4, 65, 0)], (0, 1)),
        ([(0, 40, 50, -1)], (0, 1)),
        ([(0, 4, 2**31 - 1, 2**31 - 1)], (0, 1)),
        ([(0, 4, 50, 0)], (0, 4)),
        ([(0, 40, 50, 0)], (-1, 1)),
        ([(0, 1, 1, 0)], ()),
    ],
)
def test_tables_that_point_outside_the_arrays_are_reported(rows, pages):
    batch = Batch([(40, 50)])
    with pytest.raises(IndexError, match="out of range"):
        mx.eval(batch.attend(sequences=mx.array(rows, mx.int32), pages=mx.array(pages, mx.int32)))
    batch.check(batch.attend())


def test_a_slot_past_the_pool_is_reported():
    slots = mx.array([0, 32], mx.int32)
    with pytest.raises(IndexError, match="out of range"):
        mx.eval(mx.fast.write_pages(mx.zeros((2, 1, 16, 4)), mx.ones((2, 1, 4)), slots))


def test_pieces_merge_the_same_way_every_time():
    batch = Batch([(1, 900), (1, 300)], **LLAMA)
    results = [batch.attend() for _ in range(6)]
    mx.eval(results)
    assert all((exact(each) == exact(results[0])).all() for each in results)


def test_a_step_is_replayed_whatever_its_tables_hold(tmp_path):
    program = """
        import brazen.core as mx
        pool, pages = mx.zeros((4, 1, 16, 32)), mx.arange(4, dtype=mx.int32)
        slots, table = mx.zeros(1, mx.int32), mx.zeros((1, 4), mx.int32) + mx.array([0, 1, 1, 0])
        growth, q = mx.array([0, 0, 1, 0]) + 0, mx.zeros((1, 1, 32))
        padded = mx.zeros((9000, 1, 32))  # The output is over a megabyte.
        mx.eval(pool, pages, slots, table, growth, q, padded)
        for length in range(1, 21):
            pool = mx.fast.write_pages(pool, q + length, slots)
            out = mx.fast.paged_attention(padded, [pool], [pool], table, pages, scale=1.0)
            mx.eval(out)
            assert abs(out[0, 0, 0].item() - (length + 1) / 2) < 1e-4
            del out
            slots, table = slots + 1, table + growth
            mx.eval(slots, table)
    """
    path = tmp_path / "trace"
    python(program, env=environment(BRAZEN_TRACE=path, BRAZEN_CUDA_TRACE="0", BRAZEN_DEVICE="gpu"))
    events = [event for event in json.loads(path.read_text()) if event["ph"] == "X"]
    names = [event["name"] for event in sorted(events, key=lambda e: (e["ts"], -e["dur"]))]
    for op in ("WritePages", "PagedAttention"):
        after = [names[index + 1] for index, name in enumerate(names) if name == op]
        assert len(after) == 20
        assert "prepare" in after
        assert "prepare" not in after[-10:]


@pytest.mark.sanitize
@pytest.mark.parametrize("group_size", [None, 64])
def test_a_small_case_of_each_kernel(group_size):
    options = {"width": 64, "value_width": 64, "key_heads": 1, "padding": 1}
    check([(1, 300), (34, 140), (2, 20)], group_size=group_size, **options)


@pytest.mark.sanitize
def test_a_small_write():
    rows = np.arange(48, dtype=np.float32).reshape(3, 2, 8)
    slots = mx.array([17, -1, 2], mx.int32)
    pool = mx.fast.write_pages(mx.zeros((2, 2, 16, 8)), mx.array(rows), slots)
    expected = np.zeros(pool.shape)
    expected[[1, 0], :, [1, 2]] = rows[[0, 2]]
    np.testing.assert_array_equal(pool, expected)
