import io
import json
import struct

import numpy as np
import pytest
import safetensors.numpy

import brazen.core as mx
from support.files import entry, safetensors_bytes
from support.saving import DTYPES, as_bytes, saved_bytes

ENTRY = json.dumps(entry()).encode()


def load(data, **options):
    return mx.load(io.BytesIO(data), "safetensors", **options)


def test_files_pass_both_ways_with_the_safetensors_package(tmp_path):
    arrays = {name: np.arange(6).reshape(2, 3).astype(name) for name in set(DTYPES) - {"bfloat16"}}
    arrays |= {
        "scalar": np.array(3, "i2"),
        "empty": np.zeros((2, 0), "f4"),
        'é"\n': np.ones(1, "u1"),
    }
    metadata = {"format": "mlx", "\U0001f600": 'a "b"\0'}
    path = tmp_path / "file.safetensors"
    safetensors.numpy.save_file(arrays, path, metadata)
    loaded, loaded_metadata = mx.load(path, return_metadata=True)
    mx.save_safetensors(path, loaded, loaded_metadata)
    with safetensors.safe_open(path, "np") as file:
        assert file.metadata() == loaded_metadata == metadata
        assert set(file.keys()) == set(arrays)
        for name, values in arrays.items():
            np.testing.assert_array_equal(np.array(loaded[name]), values, strict=True)
            np.testing.assert_array_equal(file.get_tensor(name), values, strict=True)


def test_every_tensor_is_aligned():
    data = saved_bytes("safetensors", {name: mx.ones(3, getattr(mx, name)) for name in DTYPES})
    (length,) = struct.unpack_from("<Q", data)
    for name, fields in json.loads(data[8 : 8 + length]).items():
        assert (8 + length + fields["data_offsets"][0]) % getattr(mx, name).size == 0


def test_what_other_writers_add_is_accepted():
    header = {
        "__metadata__": None,
        "flags": entry("BOOL", [3], [1, 4]) | {"extra": {"shape": [-1.5, {"dtype": None}]}},
        "e4m3": entry("F8_E4M3", [], [4, 5]),
        "e8m0": entry("F8_E8M0", [1], [5, 6]),
    }
    data = safetensors_bytes(json.dumps(header).encode() + b" \0\0", b"?\0\x02\xff\x38\x7f?")
    arrays, metadata = load(data, return_metadata=True)
    assert metadata == {}
    assert as_bytes(arrays["flags"]) == b"\0\1\1"
    assert (arrays["e4m3"].dtype, arrays["e4m3"].item(), arrays["e8m0"].item()) == (
        mx.uint8,
        56,
        127,
    )


@pytest.mark.parametrize(
    ("kind", "shape", "loaded"),
    [
        *((f"F8_{name}", [2, 3], (2, 3)) for name in ("E5M2", "E4M3FNUZ", "E5M2FNUZ")),
        ("F6_E2M3", [2, 12], (2, 9)),
        ("F6_E3M2", [2, 2], (3,)),
        ("F4", [3, 1, 10], (3, 1, 5)),
        ("F4", [2, 3], (3,)),
        ("F4", [0, 3], (0,)),
    ],
)
def test_small_floats_load_as_their_bytes(kind, shape, loaded):
    size = int(np.prod(loaded))
    header = {"small": entry(kind, shape, [0, size]), "next": entry("U8", [1], [size, size + 1])}
    data = safetensors_bytes(json.dumps(header).encode(), bytes(range(size + 1)))
    arrays = load(data)
    assert (arrays["small"].dtype, arrays["small"].shape) == (mx.uint8, loaded)
    for name, tensor in safetensors.deserialize(data):
        assert as_bytes(arrays[name]) == tensor["data"]


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ({"a": entry(shape=[4], offsets=[0, 16])}, "cut short.*tensor 'a' needs 16"),
        ({"a": entry(shape=[3])}, r"shape \(3,\) and dtype F32 takes 12 bytes"),
        ({"a": entry(offsets=[4, 0])}, "data_offsets are 4 and 0"),
        ({"a": entry(offsets=[2**64 - 5, 2**64 - 1])}, "data_offsets are"),
        ({"a": entry(offsets=[2**63 - 5, 2**63 - 1])}, "cut short"),
        ({"a": entry(offsets=[0])}, "two data_offsets"),
        ({"a": {"dtype": "F32"}}, "needs a dtype, a shape"),
        ({"a": entry(shape=[2**32, 2**32])}, "impossibly large"),
        ({"a": entry(shape=[0, 2**63], offsets=[0, 0])}, "impossibly large"),
        ({"a": entry(shape=[1] * 65)}, "more than 64"),
        *(({"a": entry(shape=s)}, "'shape' of 'a' is not a list") for s in ([-1], [1.0], [[1]], 1)),
        ({"a": entry("F7")}, "'F7', which is unsupported"),
        ({"a": entry("F4", [], [0, 1])}, "no whole number of bytes"),
        ({"a": entry("F6_E2M3", [2, 3], [0, 4])}, "no whole number of bytes"),
        ({"a": entry("F4", [4], [0, 4])}, "takes 2 bytes"),
        ({"a": entry(4)}, "'dtype' of 'a' is not a string"),
        ({"a": entry(), "b": entry("U8", [1], [3, 4])}, "'a' and 'b' overlap"),
        ({"a": None}, "'a' is not a JSON object"),
        ([], "header is not a JSON object"),
        ({"__metadata__": {"k": 1}}, "'k' of '__metadata__' is not a string"),
        (b'{"a":' + ENTRY + b',"\\u0061":' + ENTRY + b"}", "key 'a' twice"),
        (b'{"a":{"shape":[1],"shape":[1]}}', "key 'shape' twice"),
        (b'{"a":{"x":' + b"[" * 10_000, "nested more than 16"),
        (b'{"\xff":1}', "not valid JSON"),
        (b"{}{}", "not valid JSON"),
        (b'{}\0"a":1}', "zeros"),
        (b"", "zeros"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_header_is_an_error_at_load(header, message, tmp_path):
    path = tmp_path / "file.safetensors"
    path.write_bytes(safetensors_bytes(header, bytes(4)))
    with pytest.raises(RuntimeError, match=message):
        mx.load(path)


def test_the_length_of_the_header_is_bounded():
    with pytest.raises(RuntimeError, match="limit is 100000000"):
        load(struct.pack("<Q", 2**31) + b"{}")
    with pytest.raises(RuntimeError, match="cut short"):
        load(struct.pack("<Q", 99_000_000) + b"{}")


@pytest.mark.parametrize(("name", "message"), [("__metadata__", "keeps"), ("\udcff", "not UTF-8")])
def test_names_that_the_format_cannot_hold(name, message):
    with pytest.raises(ValueError, match=message):
        saved_bytes("safetensors", {name: mx.ones(1)})
