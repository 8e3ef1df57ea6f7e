"""Inputs that have tripped array frameworks, with answers known without any reference.

Most such cases stand with the tests of their op; these are the rest.
"""

import struct

import gguf
import numpy as np
import pytest

import brazen.core as mx
from brazen import nn


def test_the_maximum_of_no_rows():
    assert mx.zeros((0, 2)).max(1).shape == (0,)
    with pytest.raises(ValueError, match=r"\[max\]"):
        mx.zeros((0, 2)).max(0)


def test_row_maxima_of_more_than_two_gibibytes():
    marks = (mx.arange(32769) % 251).astype(mx.uint8)
    rows = mx.contiguous(mx.broadcast_to(marks[:, None], (32769, 65536)))
    mx.eval(rows)
    assert rows[:, 7:].max(1).tolist() == [row % 251 for row in range(32769)]
    del rows
    mx.clear_cache()


def test_an_embedding_layer_refuses_an_id_past_its_vocabulary():
    embedding = nn.QuantizedEmbedding(10, 64)
    assert embedding(mx.array(9)).any()
    with pytest.raises(IndexError, match="out of range"):
        mx.eval(embedding(mx.array(10)))


def test_one_fully_masked_row_of_attention():
    queries, keys = mx.zeros((1, 1, 2, 1)), mx.zeros((1, 1, 4, 1))
    values = mx.arange(1.0, 5.0).reshape(keys.shape)
    mask = mx.array([[False] * 4, [True] * 4])
    result = mx.fast.scaled_dot_product_attention(queries, keys, values, scale=1.0, mask=mask)
    assert result.flatten().tolist() == [0, 2.5]


def test_a_q4_k_block_with_eight_different_scales():
    packed_scales = [0x41, 0x82, 0xC3, 0x04, 0x45, 0x86, 0xC7, 0x08, 0x19, 0x2A, 0x3B, 0x4C]
    stored = struct.pack("<ee", 0.5, 0.25) + bytes(packed_scales) + bytes([0x10, 0x01] * 64)
    block = np.frombuffer(stored, np.uint8)[None]
    expected = gguf.dequantize(block, gguf.GGMLQuantizationType.Q4_K)
    assert len(set(np.ptp(expected.reshape(8, 32), axis=1))) == 8
    actual = mx.dequantize(mx.array(block), mode="q4_k", dtype=mx.float32)
    np.testing.assert_array_equal(actual, expected)


def test_a_half_precision_divisor_does_not_round_the_quotient():
    quotients = mx.array([3.0, 6.0]).at[:].divide(mx.array(3, mx.bfloat16))
    assert quotients.tolist() == [1, 2]
