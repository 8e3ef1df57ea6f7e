"""The GPU's kernels for attention that a program writes out. See ops/test_attention_rewrites.py."""

import pytest

import brazen.core as mx
from support.written_attention import Written


@pytest.mark.parametrize(
    ("bits", "group_size", "widths", "dtype"),
    [
        (4, 64, (128, 64), "bfloat16"),
        (8, 128, (256, 256), "float16"),
        (8, 32, (96, 32), "float32"),
        (6, 32, (192, 320), "bfloat16"),
    ],
)
def test_decoding_reads_a_packed_cache(bits, group_size, widths, dtype):
    for keys in (1, 17, 300):
        Written(1, keys, widths, dtype, (3, 1), bits, group_size).check()


@pytest.mark.parametrize("fill", [None, -2.0])
def test_decoding_of_a_long_ragged_batch_weighs_hidden_keys_by_their_fill(fill):
    keys = mx.device_info()["multiprocessors"] * 2050
    Written(4, keys, (32, 32), "float16", (2, 1), 8, mask="where", fill=fill, window=700).check()


@pytest.mark.parametrize("fill", [None, -2.0])
def test_a_prompt_weighs_hidden_keys_by_their_fill(fill):
    Written(150, 300, heads=(1, 1), cap=True, mask="where", fill=fill, window=70).check()


@pytest.mark.sanitize
@pytest.mark.parametrize(
    "form",
    [
        {"queries": 2, "keys": 300, "widths": (128, 128), "bits": 8, "cap": True},
        {"queries": 20, "keys": 50, "bits": 4},
        {"queries": 35, "keys": 50, "widths": (32, 64), "positional": 32},
    ],
)
def test_a_small_case_of_each_rewrite(form):
    Written(**form, heads=(2, 1), mask="where").check()
