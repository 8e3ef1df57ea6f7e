"""The quantized gemms and their dispatch, against float64 products of the weights' values."""

import json
import os

import numpy as np
import pytest

import brazen.core as mx
from cli.commands import environment, python
from quant.reference import (
    FORMATS,
    GGUF_FORMATS,
    HALF_FIELDS,
    KINDS,
    NAMED,
    NF4,
    assert_product,
    gguf_values,
    random_packed,
    to_array,
    to_numpy,
)

VARIABLE = "BRAZEN_QMM_TIER"
# It is only watched if it is there at the first product. Empty, it changes nothing.
os.environ.setdefault(VARIABLE, "")

GEMMS = ["simt_gemm", "sm80_gemm", "sm90_gemm"]
USUAL = NAMED["affine4g64"]
both_ways = pytest.mark.parametrize("transpose", [True, False], ids=["transposed", "plain"])
every_gemm = pytest.mark.parametrize("kernel", GEMMS)


@pytest.fixture
def force(monkeypatch):
    def choose(kernel, tokens=0, splits=0):
        architecture = int("".join(filter(str.isdigit, mx.device_info()["architecture"])))
        if (kernel == "sm80_gemm" and architecture < 80) or (
            kernel == "sm90_gemm" and architecture != 90
        ):
            pytest.skip(f"sm_{architecture} has no {kernel}")
        monkeypatch.setenv(VARIABLE, f"{kernel}:{tokens}:{splits}")

    return choose


def activations(rng, weight, leading, transpose, dtype="bfloat16"):
    return to_array(
        rng.standard_normal((*leading, weight.values.shape[-1 if transpose else -2])), dtype
    )


def assert_rounded_as(kernel, actual, x, w):
    """Each kernel must round the weights just as it says, which also shows that it ran."""
    if kernel != "simt_gemm":
        w = to_numpy(to_array(w, str(actual.dtype).rpartition(".")[2]))
    assert_product(actual, x, w, exact=True)


def check(kernel, weight, x, transpose):
    assert_rounded_as(kernel, weight.matmul(x, transpose), to_numpy(x), weight.operand(transpose))


def check_gathered(kernel, weight, x, lhs, rhs, transpose):
    actual = weight.gather(x, mx.array(lhs), mx.array(rhs), transpose=transpose)
    assert_rounded_as(kernel, actual, to_numpy(x)[lhs], weight.operand(transpose)[rhs])


@every_gemm
@both_ways
@pytest.mark.parametrize(
    "format",
    [pytest.param(f, marks=() if f in KINDS else pytest.mark.large) for f in FORMATS],
    ids=str,
)
def test_every_format(force, kernel, format, transpose):
    force(kernel, 16, 1)
    rng = np.random.default_rng(0)
    dtype = ["bfloat16", "float16"][(FORMATS.index(format) + GEMMS.index(kernel) + transpose) % 2]
    weight = random_packed(rng, format, (131, 256 + format.group_size), dtype)
    check(kernel, weight, activations(rng, weight, (11,), transpose, dtype), transpose)


@every_gemm
@both_ways
def test_nf4(force, kernel, transpose):
    force(kernel, 16, 1)
    rng = np.random.default_rng(0)
    weight = random_packed(rng, NF4, (131, 320))
    dtype = ["bfloat16", "float16"][(GEMMS.index(kernel) + transpose) % 2]
    check(kernel, weight, activations(rng, weight, (11,), transpose, dtype), transpose)


@pytest.mark.parametrize("format", GGUF_FORMATS, ids=str)
def test_blocks_with_any_scale_are_rounded_once(force, format):
    force("sm90_gemm", 16, 1)
    rng = np.random.default_rng(0)
    blocks = np.array(random_packed(rng, format, (64, 256)).parts[0])
    by_block = blocks.reshape(64, 256 // format.group_size, -1)
    scales = np.array([0, 2**-24, -(2**-14), 0.3, -777, 65504], np.float16)
    for start in HALF_FIELDS[format.mode]:
        by_block[..., start : start + 2] = rng.choice(scales, (*by_block.shape[:2], 1)).view(
            np.uint8
        )
    identity = mx.eye(256, dtype=mx.bfloat16)
    actual = mx.quantized_matmul(identity, mx.array(blocks), **format.arguments)
    expected = to_array(gguf_values(blocks, format.mode).T, "bfloat16")
    np.testing.assert_array_equal(to_numpy(actual), to_numpy(expected))


@pytest.mark.large
@pytest.mark.parametrize("tokens", [16, 64])
@pytest.mark.parametrize("name", ["affine4g64", "q4_k", "q6_k"])
def test_blocks_that_share_a_multiprocessor(force, name, tokens):
    force("sm90_gemm", tokens, 1)
    rng = np.random.default_rng(1)
    weight = random_packed(rng, NAMED[name], (20_000, 768), "bfloat16")
    check("sm90_gemm", weight, activations(rng, weight, (tokens,), True), True)


@both_ways
@pytest.mark.parametrize(
    ("kernel", "tokens"),
    [
        ("simt_gemm", 64),
        *(("sm80_gemm", n) for n in (16, 32, 64)),
        *(("sm90_gemm", 16 << i) for i in range(5)),
    ],
)
def test_tile_edges(force, kernel, tokens, transpose):
    force(kernel, tokens, 1)
    rng = np.random.default_rng(1)
    for rows, shape in ((1, (1, 64)), (tokens, (128, 128)), (tokens + 1, (129, 192))):
        weight = random_packed(rng, USUAL, shape, "bfloat16")
        check(kernel, weight, activations(rng, weight, (rows,), transpose), transpose)


@every_gemm
@both_ways
@pytest.mark.parametrize(
    ("tokens", "splits"),
    [pytest.param(16, 1, marks=pytest.mark.sanitize), (16, 4), (256, 1), (256, 3)],
)
def test_long_sums_wrap_the_pipeline_and_repeat_exactly(force, kernel, tokens, splits, transpose):
    force(kernel, tokens, splits)
    rng = np.random.default_rng(2)
    k = 41 * 64 if tokens == 16 else 17 * 64
    weight = random_packed(rng, USUAL, (5, k) if transpose else (k + 3, 64), "bfloat16")
    x = activations(rng, weight, (9,), transpose)
    check(kernel, weight, x, transpose)
    assert mx.array_equal(weight.matmul(x, transpose), weight.matmul(x, transpose))


@pytest.mark.large
@pytest.mark.parametrize("kernel", [*GEMMS, "dequantize_cublas"])
@both_ways
@pytest.mark.parametrize("name", ["affine4g64", "q6_k"])
def test_many_bands_of_tiles(force, kernel, name, transpose):
    rng = np.random.default_rng(3)
    force(kernel)
    weight = random_packed(rng, NAMED[name], (1100, 1280), "bfloat16")
    check(kernel, weight, activations(rng, weight, (2400,), transpose), transpose)


@pytest.mark.large
@both_ways
@pytest.mark.parametrize("name", ["affine4g64", "q4_k"])
def test_large_weights_are_decoded_in_parts(force, name, transpose):
    force("dequantize_cublas")
    rng = np.random.default_rng(13)
    piece = random_packed(rng, NAMED[name], (768, 768), "float32")
    copies = 131  # 309 MB of float32, which is not cut between two of them.
    parts = [mx.tile(a, (copies, 1) if transpose else (1, copies)) for a in piece.parts]
    x = activations(rng, piece, (2,), transpose, "float32")
    actual = mx.quantized_matmul(x, *parts, transpose=transpose, **piece.format.arguments)
    inputs = np.repeat(to_numpy(x), copies, axis=0)
    assert_product(actual.reshape(-1, 768), inputs, piece.operand(transpose))


@both_ways
@pytest.mark.parametrize("kernel", ["simt_gemm", "dequantize_cublas"])
def test_float32_is_not_rounded(force, kernel, transpose):
    force(kernel)
    rng = np.random.default_rng(4)
    weight = random_packed(rng, USUAL, (70, 192), "float32")
    check("simt_gemm", weight, activations(rng, weight, (67,), transpose, "float32"), transpose)


@every_gemm
@both_ways
@pytest.mark.parametrize("format", KINDS, ids=str)
def test_views_at_every_alignment(force, kernel, format, transpose):
    force(kernel, 16, 1)
    rng = np.random.default_rng(5)
    dtype = ["bfloat16", "float16"][(FORMATS.index(format) + GEMMS.index(kernel) + transpose) % 2]
    groups = 256 // format.group_size + 2
    whole = random_packed(rng, format, (3, 19, (groups + 1) * format.group_size), dtype)
    weight = whole.map(lambda a: a[::-1, ::-1, a.shape[-1] // (groups + 1) :])
    check(kernel, weight, activations(rng, weight, (3, 6), transpose, dtype)[:, ::-2], transpose)


@every_gemm
@both_ways
def test_leading_axes_broadcast(force, kernel, transpose):
    force(kernel, 16)
    rng = np.random.default_rng(6)
    for leading, batch in [((17,), (2,)), ((2, 2, 3), (2, 1)), ((2, 1, 2), (3,))]:
        weight = random_packed(rng, USUAL, (*batch, 7, 64), "bfloat16")
        check(kernel, weight, activations(rng, weight, leading, transpose), transpose)


@every_gemm
@both_ways
@pytest.mark.parametrize(("tokens", "rows", "splits"), [(16, 1, 1), (16, 3, 2), (256, 5, 1)])
def test_gathered_in_any_order(force, kernel, tokens, rows, splits, transpose):
    force(kernel, tokens, splits)
    rng = np.random.default_rng(7)
    weight = random_packed(rng, USUAL, (5, 130, 64) if not transpose else (5, 9, 320), "bfloat16")
    x = activations(rng, weight, (7, rows), transpose)
    # One matrix fills a tile and starts another, one is idle, and one has a single product.
    rhs = rng.permutation(np.repeat(np.arange(5), [tokens // rows + 2, 14, 0, 1, 3]))
    check_gathered(kernel, weight, x, rng.integers(0, 7, rhs.size), rhs, transpose)


@pytest.mark.large
@pytest.mark.parametrize("kernel", ["sm80_gemm", "sm90_gemm"])
def test_inputs_that_are_still_being_computed(force, kernel):
    """These kernels start early, and read weights and tiles before they wait for x."""
    force(kernel, 256)
    rng = np.random.default_rng(14)
    delay = mx.zeros(1 << 27, mx.uint32)
    mx.eval(delay)
    for _ in range(4):  # The first round loads the kernels, which leaves them no time to overlap.
        weight = random_packed(rng, USUAL, (3, 128, 256), "bfloat16")
        x, rhs = activations(rng, weight, (800, 1), True), rng.integers(0, 3, 800)
        mx.eval(x, weight.parts)
        weight.parts[0] = weight.parts[0] + delay.max()
        check_gathered(kernel, weight, x, np.arange(800), rhs, True)


@pytest.mark.parametrize("matrices", [1030, 2100])
def test_gathered_from_very_many_matrices(force, matrices):
    force("simt_gemm")
    rng = np.random.default_rng(8)
    weight = random_packed(rng, USUAL, (matrices, 2, 64), "bfloat16")
    rhs = np.array([matrices - 1, 0, 1024, 1023, 0, matrices - 1])
    check_gathered("simt_gemm", weight, activations(rng, weight, (2, 1), True), rhs % 2, rhs, True)


@pytest.mark.sanitize
@every_gemm
@both_ways
def test_everything_at_once(force, kernel, transpose):
    """Wide and narrow gathered tiles, then a split sum, on rows that end inside 16 bytes."""
    rng = np.random.default_rng(15)
    weight = random_packed(
        rng, NAMED["q8_0" if transpose else "affine3g32"], (3, 261, 288), "bfloat16"
    )
    x = activations(rng, weight, (2, 5), transpose)
    rhs = rng.permutation(np.repeat([0, 2], [27, 1])).astype(np.uint32)
    force(kernel, 128, 1)
    check_gathered(kernel, weight, x, rhs // 2, rhs, transpose)
    force(kernel, 32, 2)
    check(kernel, weight.map(lambda a: a[2]), x, transpose)


@pytest.mark.large
@every_gemm
@pytest.mark.parametrize("order", [np.sort, np.asarray], ids=["sorted", "shuffled"])
def test_65536_pairs(force, kernel, order):
    force(kernel)
    rng = np.random.default_rng(9)
    weight = random_packed(rng, USUAL, (70, 3, 64), "bfloat16")
    x = activations(rng, weight, (512, 1), True)
    check_gathered(
        kernel,
        weight,
        x,
        rng.integers(0, 512, 65536),
        order(rng.integers(0, 70, 65536, np.int32)),
        True,
    )


@every_gemm
@pytest.mark.parametrize("side", ["lhs", "rhs"])
def test_an_index_out_of_range_is_an_error(force, kernel, side):
    force(kernel, 16)
    rng = np.random.default_rng(10)
    weight = random_packed(rng, USUAL, (2, 3, 64), "bfloat16")
    x = activations(rng, weight, (2, 1), True)
    with pytest.raises(IndexError, match="out of range"):
        mx.eval(weight.gather(x, **{side: mx.array([0, 2])}))
    check_gathered(kernel, weight, x, np.array([0, 1]), np.array([1, 1]), True)


@pytest.mark.parametrize("kernel", [*GEMMS, "auto"])
def test_shapes_that_other_kernels_have_got_wrong(force, kernel):
    force(kernel, 16)
    rng = np.random.default_rng(11)
    for leading, shape, transpose in [
        ((17,), (1, 16384), True),
        ((1, 2, 2, 2), (1, 2, 1, 2048, 64), False),
    ]:
        weight = random_packed(rng, USUAL, shape, "bfloat16")
        x = activations(rng, weight, leading, transpose)
        assert_product(weight.matmul(x, transpose), to_numpy(x), weight.operand(transpose))
    weight = random_packed(rng, NAMED["affine4g32"], (4, 40, 96), "bfloat16")
    x, rhs = activations(rng, weight, (80, 1), True), np.sort(rng.integers(0, 4, 80))
    actual = weight.gather(x, rhs=mx.array(rhs), sorted_indices=True)
    assert_product(actual, to_numpy(x), weight.operand(True)[rhs])


@pytest.mark.parametrize("seed", range(12))
def test_random_shapes_tiles_and_splits(force, seed):
    rng = np.random.default_rng(seed)
    kernel, transpose = GEMMS[seed % 3], seed % 2 == 0
    force(kernel, rng.choice([0, 16, 32]), rng.integers(0, 4))
    weight = random_packed(rng, USUAL, (rng.integers(1, 200), 64 * rng.integers(1, 9)), "bfloat16")
    check(kernel, weight, activations(rng, weight, (rng.integers(1, 40),), transpose), transpose)


@pytest.mark.large
def test_more_tiles_than_split_k_can_count(force):
    force("simt_gemm", 0, 2)
    rng = np.random.default_rng(16)
    weight = random_packed(rng, USUAL, (4100, 1, 128), "float32")
    check("simt_gemm", weight, activations(rng, weight, (4100, 1), True, "float32"), True)


def test_the_timeline_names_each_choice(tmp_path):
    program = """
        import brazen.core as mx
        parts = mx.quantize(mx.ones((64, 64)))
        for rows, transpose in [(1, True), (1, False), (20, True), (64, True)]:
            mx.eval(mx.quantized_matmul(mx.ones((rows, 64)), *parts, transpose=transpose))
    """
    trace = tmp_path / "trace.json"
    settings = {"BRAZEN_TRACE": trace, "BRAZEN_CUDA_TRACE": 0, "BRAZEN_DEVICE": "gpu"}
    python(program, env=environment(**settings))
    expected = ["gemv", "gemv_transposed", "simt_gemm", "dequantize_cublas"]
    names = [event["name"] for event in json.loads(trace.read_text())]
    assert [name for name in names if name in expected] == expected


@pytest.mark.parametrize(
    "setting",
    ["fast", "gemv,", ":16", "sm80_gemm:48", "sm80_gemm:16:-1", "simt_gemm:", "sm90_gemm:16:1:x"],
)
def test_a_bad_setting_is_an_error(monkeypatch, setting):
    monkeypatch.setenv(VARIABLE, setting)
    weight = random_packed(np.random.default_rng(12), USUAL, (2, 64))
    with pytest.raises(ValueError, match=f"{VARIABLE} must be .* not '{setting}'"):
        mx.eval(weight.matmul(mx.ones((1, 64))))
