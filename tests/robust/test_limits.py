"""Input past a limit is refused before any work. tests/io has the limits on headers."""

import functools
import io
import os
import struct
import zipfile

import pytest

import brazen.core as mx
from robust.programs import run
from support.files import LIST, gguf_bytes, gguf_integer, gguf_key, zip_bytes
from support.saving import save_named

ONE = mx.array(1.0)


def view(*shape):
    return mx.broadcast_to(ONE, shape)


def nested(depth, width=1, leaf=0):
    return functools.reduce(lambda inner, _: [inner] * width, range(depth), leaf)


def convolve(**options):
    return mx.conv_general(view(1, 4, 1), view(1, 2, 1), **options)


def product_of(count):
    return mx.einsum(",".join("i" * count), *[view(2)] * count)


# What is tried, the most that it takes, a little more, and the error for that.
LIMITS = {
    "axes": (lambda n: mx.zeros([1] * n), 64, 65, ValueError, "at most 64 axes, not 65"),
    "added axes": (lambda n: view(*[1] * n)[None], 63, 64, ValueError, "at most 64 axes"),
    "batch axes": (
        lambda n: mx.vmap(lambda x: x.reshape([1] * n))(view(2)),
        63,
        64,
        ValueError,
        "at most 64 axes",
    ),
    "nested lists": (lambda n: mx.array(nested(n)), 64, 65, ValueError, "more than 64 deep"),
    "list items": (lambda n: mx.array(nested(n, 2)), 4, 37, RuntimeError, r"over 2\^36 items"),
    "elements": (view, 2**60 - 1, 2**60, OverflowError, "too many elements"),
    "range": (mx.arange, 2**59, 2**60, ValueError, "too long"),
    "argsort": (lambda n: mx.argsort(view(n)), 2**32 - 1, 2**32, ValueError, "too long for uint32"),
    "argmax": (
        lambda n: mx.argmax(view(n)),
        2**32,
        2**32 + 1,
        OverflowError,
        "too long for uint32",
    ),
    "diagonal": (lambda n: mx.diag(view(1), n), 2**29, 2**31, ValueError, "too far out"),
    "padding": (lambda n: convolve(padding=n), 2**57, 2**58 + 1, ValueError, "too large"),
    "dilation": (lambda n: convolve(input_dilation=n), 2**55, 2**58, ValueError, "too large"),
    "empty parts": (lambda n: mx.split(view(0), n), 9, 2**20 + 1, ValueError, "at most 1048576"),
    "parts": (lambda n: mx.split(view(n), n), 9, 2**45, RuntimeError, "Cannot make .* arrays"),
    "unstacked": (lambda n: mx.unstack(view(n)), 9, 2**45, RuntimeError, "Cannot make .* arrays"),
    "einsum": (product_of, 40, 513, ValueError, "513 operands, and the limit is 512"),
    "tree depth": (
        lambda n: mx.eval(nested(n, 1, ONE)),
        100,
        30_000,
        RecursionError,
        "tree of arrays",
    ),
}


@pytest.mark.parametrize(
    ("attempt", "within", "past", "error", "message"), LIMITS.values(), ids=LIMITS
)
def test_a_builder_names_the_limit(attempt, within, past, error, message):
    attempt(within)
    with pytest.raises(error, match=message):
        attempt(past)


def test_a_matrix_too_large_for_lapack():
    with pytest.raises(RuntimeError, match="too large"):
        mx.linalg.inv(view(46341, 46341))


@pytest.mark.parametrize(
    ("kind", "data", "message"),
    [
        ("gguf", b"GGUF" + struct.pack("<IQQ", 3, 0, 2**20 + 1), "limit of 1048576"),
        (
            "gguf",
            gguf_bytes([gguf_key("k", LIST, struct.pack("<IQ", LIST, 2**20))]),
            "limit of 1048576",
        ),
        ("gguf", gguf_bytes([gguf_integer("general.alignment", 2**25)]), "from 1 to 16777216"),
        ("npz", struct.pack("<I4HIIH", 0x06054B50, 0, 0, 1, 1, 2**28 + 1, 0, 0), "268435456 bytes"),
    ],
    ids=["keys", "inner lists", "alignment", "zip directory"],
)
def test_a_header_that_claims_too_much(kind, data, message):
    with pytest.raises(RuntimeError, match=message):
        mx.load(io.BytesIO(data), kind)


def test_a_compressed_entry_that_claims_more_than_deflate_can_reach():
    data = bytearray(zip_bytes({"a.npy": bytes(100)}, zipfile.ZIP_DEFLATED))
    struct.pack_into("<I", data, data.index(b"PK\1\2") + 24, 2**30)
    with pytest.raises(RuntimeError, match="claims to hold 1073741824 bytes"):
        mx.load(io.BytesIO(data), "npz")


def assert_not_saved(folder, kind, names, message):
    """Its arrays cannot be evaluated, so the refusal has to come first."""
    with pytest.raises(ValueError, match=message):
        save_named(folder / f"file.{kind}", kind, dict.fromkeys(names, view(2**45) + 1))
    assert os.listdir(folder) == []


def test_the_longest_name_in_an_npz_file(tmp_path):
    assert_not_saved(tmp_path, "npz", ["n" * 65532], "at most 65531 bytes")
    mx.savez(tmp_path / "file.npz", **{"n" * 65531: ONE})
    assert list(mx.load(tmp_path / "file.npz")) == ["n" * 65531]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["npz", "safetensors", "gguf"])
def test_saving_refuses_what_loading_would(tmp_path, kind):
    assert_not_saved(tmp_path, kind, (f"{i:065000}" for i in range(4200)), "268435456|100000000")
    names = list(map(str, range(2**20 + 1)))
    with pytest.raises(ValueError, match="may have 1048576"):
        save_named(tmp_path / f"file.{kind}", kind, dict.fromkeys(names, ONE))
    save_named(tmp_path / f"file.{kind}", kind, dict.fromkeys(names[1:], ONE))
    assert len(mx.load(tmp_path / f"file.{kind}")) == 2**20


@pytest.mark.parametrize("variable", ["BRAZEN_THREADS", "BRAZEN_ISA", "BRAZEN_TUNING"])
def test_a_setting_that_is_not_utf8_is_still_named(variable):
    program = """
        try:
            mx.ones(MIB).sum().item()
        except (ValueError, RuntimeError) as error:
            print(error)
    """
    message = " ".join(run(program, **{variable: os.fsdecode(b"\xff")}))
    assert variable in message and r"\xff" in message
