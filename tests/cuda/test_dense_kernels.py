"""The few cases of the dense tests that together reach each kernel, for compute-sanitizer."""

import pytest

from cuda import test_conv, test_dense, test_fft, test_other_cards

CASES = [
    (test_dense.test_few_rows, "bfloat16", 3),
    (test_dense.test_half_activations_meet_a_float32_adapter, 131, 21, 77, "dense"),
    (test_dense.test_a_large_matrix_by_a_low_rank, "bfloat16", "transposed", 8),
    (test_dense.test_a_split_sum_gets_its_addend_once_and_repeats_exactly, ("bfloat16",) * 2),
    (test_other_cards.test_small_bfloat16_values_count_where_the_large_ones_meet_zeros,),
    (test_dense.test_a_short_k, 260, 259, 13, "dense"),
    (test_dense.test_masked_tiles, "bfloat16", 64, "out"),
    (test_dense.test_masked_tiles, "bfloat16", 32, "rhs"),
    (test_dense.test_masked_tiles, "float32", 64, "out lhs"),
    (test_dense.test_masked_batches_with_factors, "transposed", "dense", 64),
    (test_dense.test_gathered_tiles, "bfloat16", 150, 1, "transposed"),
    (test_dense.test_segments_start_anywhere, "bfloat16", 8, "dense"),
    (test_conv.test_patches_in_words_of_each_size, "bfloat16", 3, 3),
    (test_conv.test_tiles_that_gather_their_own_patches, 72, 10, 2, (3, 2)),
    (test_conv.test_depthwise, "bfloat16", 24, 1, 70, 5),
    (test_fft.test_rows_do_not_leak_into_each_other, "irfft", 15),
    (test_fft.test_rows_do_not_leak_into_each_other, "ifft", 15),
    (test_fft.test_hadamard, "bfloat16", 14),
]


@pytest.mark.sanitize
@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0].__name__.removeprefix("test_"))
def test_reaches_a_kernel(case):
    case[0](*case[1:])
