import io
import struct
import zipfile

import numpy as np
import pytest

import brazen.core as mx
from fuzz.seeds import SEEDS
from support.files import npy_bytes, npy_with_header, zip_bytes
from support.saving import DTYPES, as_bytes, saved_bytes

NUMPY_DTYPES = [name for name in DTYPES if name != "bfloat16"]
ONE = npy_bytes(np.arange(100, dtype=np.int32))
STORED = zip_bytes({"a.npy": ONE})
DEFLATED = zip_bytes({"a.npy": ONE}, zipfile.ZIP_DEFLATED)


def load(data, extension):
    return mx.load(io.BytesIO(data), extension)


def sample(dtype):
    values = np.arange(24).reshape(2, 3, 4) * (1 - 2j if dtype == "complex64" else 1)
    return values.astype(dtype)


@pytest.mark.parametrize("dtype", NUMPY_DTYPES)
def test_numpy_files_of_any_order_load(dtype):
    values = sample(dtype)
    swapped = values.astype(values.dtype.newbyteorder(">"))
    for stored in (values, np.asfortranarray(values), swapped, np.asfortranarray(swapped)):
        loaded = [load(npy_bytes(stored, version), "npy") for version in ((1, 0), (2, 0), (3, 0))]
        for save in (np.savez, np.savez_compressed):
            file = io.BytesIO()
            save(file, stored)
            loaded.append(load(file.getvalue(), "npz")["arr_0"])
        for array in loaded:
            np.testing.assert_array_equal(np.array(array), values, strict=True)


@pytest.mark.parametrize("dtype", NUMPY_DTYPES)
def test_numpy_reads_our_files(dtype):
    for values in (sample(dtype), np.zeros((0, 2), dtype), np.ones((), dtype)):
        array = mx.array(values, getattr(mx, dtype))
        loaded = [np.load(io.BytesIO(saved_bytes("npy", {"a": array})))]
        for kind in ("npz", "compressed.npz"):
            loaded.append(np.load(io.BytesIO(saved_bytes(kind, {"é/a": array})))["é/a"])
        for result in loaded:
            np.testing.assert_array_equal(result, values, strict=True)


def test_an_empty_archive_and_compression():
    assert (
        load(saved_bytes("npz", {}), "npz")
        == dict(np.load(io.BytesIO(saved_bytes("npz", {}))))
        == {}
    )
    data = saved_bytes("compressed.npz", {"a": mx.zeros(1_000_000)})
    assert len(data) < 5000
    assert not load(data, "npz")["a"].any()


def test_more_entries_than_a_plain_zip_can_count():
    data = saved_bytes("npz", dict.fromkeys(map(str, range(2**16)), mx.array(1)))
    assert len(zipfile.ZipFile(io.BytesIO(data)).namelist()) == len(load(data, "npz")) == 2**16


def test_an_archive_that_zipfile_wrote_after_other_bytes():
    file = io.BytesIO()
    file.write(b"before")
    np.savez(file, a=np.arange(3))
    for start in (0, 6):
        file.seek(start)
        assert mx.load(file, "npz")["a"].tolist() == [0, 1, 2]


def test_every_numpy_seed_of_the_fuzzer_loads_as_in_numpy():
    for seed in SEEDS["numpy"]():
        if seed.startswith(b"\x93"):
            pairs = [(load(seed, "npy"), seed)]
        else:
            archive, arrays = zipfile.ZipFile(io.BytesIO(seed)), load(seed, "npz")
            names = [name for name in archive.namelist() if not name.endswith("/")]
            pairs = [(arrays[name.removesuffix(".npy")], archive.read(name)) for name in names]
        for array, member in pairs:
            expected = np.load(io.BytesIO(member))
            assert as_bytes(array) == expected.astype(expected.dtype.newbyteorder("<")).tobytes()


def test_headers_of_other_writers_and_odd_bools():
    data = npy_with_header('{"shape":(3L,),"fortran_order":False,"descr":"b1"}', b"\0\2\xff")
    assert as_bytes(load(data, "npy")) == b"\0\1\1"
    assert as_bytes(load(zip_bytes({"a": data}, comment=b"note"), "npz")["a"]) == b"\0\1\1"


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (np.array(["a"]), "'<U1'"),
        (np.array([1j]), "'<c16'"),
        (np.array([None]), "pickled"),
        (np.zeros(1, [("x", "f4")]), "structured"),
    ],
)
def test_unsupported_dtypes_are_named(values, message):
    with pytest.raises(ValueError, match=message):
        load(npy_bytes(values), "npy")


def with_shape(shape, rest="}"):
    return npy_with_header(f"{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}{rest}")


def patched(archive, signature, offset, layout, value):
    data = bytearray(archive)
    struct.pack_into(layout, data, archive.rindex(signature) + offset, value)
    return bytes(data)


def sharing_data():
    """An archive whose second entry lies inside its first."""
    inner = zip_bytes({"b": ONE})
    outer = zip_bytes({"a": inner[: inner.index(b"PK\1\2")], "b": ONE})
    return patched(outer, b"PK\1\2", 42, "<I", 31)


@pytest.mark.parametrize(
    ("extension", "data", "message"),
    [
        ("npy", ONE[:-1], r"cut short.*shape \(100,\) needs 400"),
        ("npy", b"\x93NUMPY\4\0", "version 4"),
        ("npy", b"\x93NUMPY\2\0\xff\xff\xff\xff", "limit is 65535"),
        ("npy", with_shape((2**40,)), "cut short"),
        ("npy", with_shape((2**32, 2**32)), "impossibly large"),
        ("npy", with_shape((1,) * 65), "65 axes"),
        *(("npy", with_shape((n,)), "where a length should be") for n in (-1, 2**64)),
        ("npy", with_shape("(2 3)"), r"where '\)' should be"),
        ("npy", with_shape((0,), ", 'shape': ()}"), "repeated key 'shape'"),
        ("npy", with_shape((0,), "} x"), "stray"),
        ("npy", npy_with_header("{'descr': '<f4'}"), "not all of"),
        ("npz", zip_bytes({"notes.txt": b"no array at all"}), "'notes.txt' is not an npy array"),
        ("npz", zip_bytes({"a.npy": ONE[:-1]}), "399 bytes of data"),
        (
            "npz",
            zip_bytes({"a.npy": with_shape((2**40,))}, zipfile.ZIP_DEFLATED),
            "0 bytes of data",
        ),
        ("npz", zip_bytes({"a.npy": ONE, "a": ONE}), "two arrays named 'a'"),
        ("npz", patched(STORED, b"PK\1\2", 8, "<H", 1), "encrypted"),
        ("npz", patched(STORED, b"PK\1\2", 10, "<H", 12), "method 12"),
        ("npz", patched(STORED, b"PK\1\2", 24, "<I", 2**32 - 1), "damaged zip64 field"),
        ("npz", patched(DEFLATED, b"PK\1\2", 24, "<I", 2**31), "claims to hold 2147483648"),
        ("npz", patched(STORED, b"PK\1\2", 42, "<I", 2**31), "not where the zip directory says"),
        ("npz", patched(STORED, b"PK\1\2", 46, "c", b"b"), "not where the zip directory says"),
        ("npz", patched(STORED, b"PK\5\6", 10, "<H", 0), "does not hold the 0 entries"),
        ("npz", patched(STORED, b"PK\5\6", 12, "<I", 2**20), "outside the file"),
        ("npz", sharing_data(), "overlap"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damage_is_an_error_at_load(extension, data, message, tmp_path):
    path = tmp_path / f"file.{extension}"
    path.write_bytes(data)
    with pytest.raises(RuntimeError, match=message):
        mx.load(path)


@pytest.mark.parametrize("archive", [STORED, DEFLATED], ids=["stored", "deflated"])
def test_no_changed_byte_gives_other_values(archive):
    refused = 0
    for position in range(len(archive)):
        data = bytearray(archive)
        data[position] ^= 0x10
        try:
            arrays = load(data, "npz")
        except (RuntimeError, ValueError):
            refused += 1
        else:
            assert {name: a.tolist() for name, a in arrays.items()} == {"a": list(range(100))}
    assert refused > len(archive) / 2


@pytest.mark.parametrize("name", ["a\0b", "\udcff", "n" * 2**16], ids=["zero", "bytes", "long"])
def test_names_that_the_format_cannot_hold(name):
    with pytest.raises(ValueError, match="must be UTF-8"):
        saved_bytes("npz", {name: mx.ones(1)})


def test_the_file_may_be_a_keyword_and_so_may_an_array_of_that_name(tmp_path):
    mx.savez(file=tmp_path / "one", a=mx.array(1))
    mx.savez(tmp_path / "two", file=mx.array(2))
    assert dict(np.load(tmp_path / "one.npz")) == {"a": 1}
    assert dict(np.load(tmp_path / "two.npz")) == {"file": 2}


def test_an_archive_cut_inside_its_signature_is_called_short():
    with pytest.raises(ValueError, match="cut short"):
        mx.load(io.BytesIO(b"P"), format="npz")
