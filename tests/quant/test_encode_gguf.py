"""quantize in GGUF's modes. The `gguf` package reads what it writes."""

import ctypes
import os
import subprocess
import sys

import gguf
import numpy as np
import pytest
from bench import llama_cpp
from hypothesis import given, settings
from hypothesis import strategies as st

import brazen.core as mx
from quant.reference import GGUF_FORMATS, WITHOUT_ENCODER, gguf_type, gguf_values

TYPES = [format for format in GGUF_FORMATS if format.mode not in WITHOUT_ENCODER]
every_type = pytest.mark.parametrize("format", TYPES, ids=str)


def encoded(values, format, importance=None):
    w = mx.array(np.asarray(values, np.float32))
    importance = None if importance is None else mx.array(np.asarray(importance, np.float32))
    return np.array(mx.quantize(w, mode=format.mode, importance=importance)[0])


def round_trip(values, format, importance=None):
    return gguf_values(encoded(values, format, importance), format.mode).astype(np.float64)


def uneven(shape):
    return np.exp(2 * np.random.default_rng(7).standard_normal(shape)).astype(np.float32)


def rms(values):
    return np.sqrt(np.mean(np.square(values, dtype=np.float64)))


@every_type
@pytest.mark.parametrize("dtype", [mx.float32, mx.bfloat16, mx.float16], ids=str)
def test_the_stored_arrays(format, dtype):
    block_bytes = gguf.GGML_QUANT_SIZES[gguf_type(format.mode)][1]
    groups = 512 // format.group_size
    w = mx.random.normal((3, 5, 512), key=mx.random.key(0)).astype(dtype)
    weight, scales = mx.quantize(w, **format.arguments)
    assert (weight.dtype, weight.shape) == (mx.uint8, (3, 5, groups * block_bytes))
    assert (scales.dtype, scales.shape) == (dtype, (3, 0, groups))
    assert mx.array_equal(weight, mx.quantize(w.astype(mx.float32), mode=format.mode)[0])
    assert mx.dequantize(weight, scales, mode=format.mode).dtype == dtype
    assert mx.quantization_format(format.mode) == {
        "group_size": format.group_size,
        "bits": format.bits,
        "block_bytes": block_bytes,
        "has_biases": False,
        "raw_blocks": True,
    }


@every_type
@pytest.mark.parametrize("size", [1e-3, 0.02, 1, 1000])
def test_error_is_well_below_that_of_one_fixed_scale(format, size):
    values = np.random.default_rng(0).standard_normal((16, 1024)) * size
    half = 2**format.bits // 2
    # Evenly spaced levels at their best spacing. A scale for every few values must do far better.
    fixed = min(
        rms((np.clip(np.floor(values / step), -half, half - 1) + 0.5) * step - values)
        for step in np.linspace(1.8, 4.4, 14) * size / half
    )
    assert rms(round_trip(values, format) - values) < 0.8 * fixed


@every_type
def test_zeros_and_constants(format):
    values = np.outer([0, -0.0, 1, -1, 0.7, -777], np.ones(256))
    # The scale is a normal float16 for all of these, and sometimes so is an offset.
    np.testing.assert_allclose(round_trip(values, format), values, rtol=2.0**-10, atol=0)


@every_type
def test_huge_values_saturate_and_tiny_ones_vanish(format):
    signs = np.random.default_rng(1).choice([-1, 1], 256)
    decoded = round_trip(np.outer([3e38, 1e12, 1e-12, 1e-42], signs), format)
    assert np.isfinite(decoded).all()
    assert (decoded[:2] * signs > 6e4).all()
    assert np.abs(decoded[2:]).max() < 1e-6


@every_type
@pytest.mark.parametrize("poison", [np.nan, np.inf, -np.inf])
def test_a_value_that_is_not_finite_marks_its_own_block(format, poison):
    values = np.random.default_rng(2).standard_normal((3, format.group_size))
    clean = round_trip(values, format)
    values[1, 21] = poison
    decoded = round_trip(values, format)
    assert np.isnan(decoded[1]).all()
    np.testing.assert_array_equal(decoded[::2], clean[::2])


@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    format=st.sampled_from(TYPES),
    seed=st.integers(0, 2**32),
    power=st.integers(-8, 8),
    centre=st.sampled_from([0, 0, 3, -3]),
    density=st.sampled_from([1, 0.3, 0.01]),
)
def test_error_is_bounded_by_the_spacing_of_levels(format, seed, power, centre, density):
    rng = np.random.default_rng(seed)
    shape = (4, format.group_size)
    values = (rng.standard_t(3, shape) + centre) * (rng.random(shape) < density) * 2.0**power
    for block, decoded in zip(values, round_trip(values, format), strict=True):
        # Plain rounding misses by at most half a step, and float16 has no step under 2^-24.
        step = 2 * np.abs(block).max() / (2**format.bits - 1)
        assert rms(decoded - block) <= step / 2 + 2.0**-24


@every_type
def test_importance_lowers_the_weighted_error(format):
    values, importance = np.random.default_rng(3).standard_normal((32, 512)), uneven(512)
    plain, fitted = (round_trip(values, format, each) - values for each in (None, importance))
    assert rms(fitted * importance**0.5) < 0.9 * rms(plain * importance**0.5)


@pytest.mark.parametrize("mode", ["q4_0", "q4_k"])
def test_each_matrix_has_its_own_importance(mode):
    def encode(w, importance):
        return mx.quantize(w, mode=mode, importance=importance)[0]

    w = mx.random.normal((2, 3, 5, 512), key=mx.random.key(0))
    importance = mx.array(uneven((512, 3))).T
    packed = encode(w, importance[:, None])
    for index in range(3):
        assert mx.array_equal(packed[1, index], encode(w[1, index], importance[index]))
    assert mx.array_equal(mx.vmap(encode)(w[0], importance), packed[0])
    assert mx.array_equal(mx.vmap(encode, (None, 0))(w[0, 2], importance)[2], packed[0, 2])
    assert mx.array_equal(encode(w, importance[:, None] * 2.0**-70), packed)


@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    format=st.sampled_from(TYPES),
    seed=st.integers(0, 2**32),
    spread=st.sampled_from([0, 0.01, 1]),
    choices=st.lists(
        st.sampled_from([0, -1, 1e-42, 1, 1e4, 3e38, np.inf, np.nan]), min_size=1, max_size=20
    ),
)
def test_any_importance_gives_a_fair_encoding(format, seed, spread, choices):
    rng = np.random.default_rng(seed)
    values = rng.standard_normal((4, 1)) + spread * rng.standard_normal((4, 256))
    importance = rng.choice(choices, 256)
    errors = round_trip(values, format, importance) - values
    assert np.abs(errors).max() < 2 * np.abs(values).max()
    # Nothing but the most important values need be kept well.
    ranks = np.nan_to_num(importance, nan=0).clip(0, 2.0**120)
    step = 2 * np.abs(values).max() / (2**format.bits - 1)
    assert rms(errors[:, ranks == ranks.max()]) <= step / 2


@pytest.mark.parametrize(
    ("mode", "importance", "message"),
    [
        ("affine", mx.ones(64), "Only GGUF's modes"),
        ("nvfp4", mx.ones(()), "Only GGUF's modes"),
        ("q4_0", mx.ones(32), "must broadcast to"),
        ("q4_0", mx.ones((4, 64)), "must broadcast to"),
        ("q4_0", mx.ones((1, 1, 64)), "must broadcast to"),
        ("q4_0", mx.ones(64, mx.complex64), "must be real"),
    ],
)
def test_a_wrong_importance_is_refused(mode, importance, message):
    with pytest.raises(ValueError, match=message):
        mx.quantize(mx.ones((4, 64)), mode=mode, importance=importance)


def test_only_the_types_without_an_encoder_are_refused():
    refused = set()
    for format in GGUF_FORMATS:
        try:
            mx.eval(mx.quantize(mx.ones((1, format.group_size)), mode=format.mode))
        except ValueError as error:
            assert f"'{format.mode}' has no encoder" in str(error)
            refused.add(format.mode)
    assert refused == WITHOUT_ENCODER


def test_the_bytes_do_not_depend_on_threads_or_instructions():
    program = """if True:
        import sys, numpy as np, brazen.core as mx
        w = mx.array(np.random.default_rng(0).standard_normal((32, 512), np.float32))
        for mode in sys.argv[1:]:
            print(np.array(mx.quantize(w, mode=mode)[0]).tobytes().hex())
    """
    modes = [format.mode for format in TYPES]
    environment = os.environ | {"BRAZEN_THREADS": "1", "BRAZEN_ISA": "portable"}
    printed = subprocess.check_output([sys.executable, "-c", program, *modes], env=environment)
    values = np.random.default_rng(0).standard_normal((32, 512), np.float32)
    assert printed.decode().split() == [encoded(values, f).tobytes().hex() for f in TYPES]


@pytest.fixture(scope="module")
def peer_round_trip():
    if not llama_cpp.is_built():
        pytest.skip("llama.cpp is not built; run bench/llama_cpp.py.")
    quantize = ctypes.CDLL(llama_cpp.BINARIES / "libggml-base.so").ggml_quantize_chunk
    pointer, count = ctypes.c_void_p, ctypes.c_int64
    quantize.argtypes = [ctypes.c_int, pointer, pointer, count, count, count, pointer]

    def run(values, format, importance=None):
        kind = gguf_type(format.mode)
        blocks = np.zeros(gguf.quant_shape_to_byte_shape(values.shape, kind), np.uint8)
        columns = None if importance is None else importance.ctypes.data
        quantize(kind, values.ctypes.data, blocks.ctypes.data, 0, *values.shape, columns)
        return gguf_values(blocks, format.mode)

    return run


@pytest.fixture(
    scope="module", params=["normal", "heavy tails", pytest.param("real", marks=pytest.mark.model)]
)
def weights(request):
    """float32 rows of 256 values."""
    rng = np.random.default_rng(0)
    if request.param == "normal":
        return 0.02 * rng.standard_normal((256, 256), np.float32)
    if request.param == "heavy tails":
        return 0.02 * rng.standard_t(3, (256, 256)).astype(np.float32)

    from huggingface_hub import hf_hub_download

    from lm.pretrained import demo_model

    tensors = mx.load(hf_hub_download(demo_model(), "model.safetensors"))
    names = ("embed_tokens", "layers.0.self_attn.q_proj", "layers.11.mlp.down_proj")
    rows = [tensors[f"model.{name}.weight"].reshape(-1, 256)[:128] for name in names]
    return np.array(mx.concatenate(rows).astype(mx.float32))


@pytest.mark.llama_cpp
@every_type
def test_error_is_within_a_tenth_of_llama_cpps(peer_round_trip, weights, format):
    ours = rms(round_trip(weights, format) - weights)
    theirs = rms(peer_round_trip(weights, format) - weights)
    print(f"{format}: error {ours / rms(weights):.2%}, {ours / theirs:.2f} of llama.cpp's")
    assert ours < 1.1 * theirs


@pytest.mark.llama_cpp
@every_type
def test_the_weighted_error_is_below_llama_cpps(peer_round_trip, weights, format):
    importance = uneven(256)
    ours, theirs = (
        rms((side(weights, format, importance) - weights) * importance**0.5)
        for side in (round_trip, peer_round_trip)
    )
    print(f"{format}: with importance, {ours / theirs:.2f} of llama.cpp's")
    assert ours < theirs
