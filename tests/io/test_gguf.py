import io
import struct

import gguf
import numpy as np
import pytest

import brazen.core as mx
from support.files import (
    BLOCK_TYPES,
    BOOL,
    LIST,
    NUMBER_TYPES,
    STRING,
    TYPES,
    UINT32,
    gguf_bytes,
    gguf_integer,
    gguf_key,
    gguf_list,
    gguf_string,
    gguf_tensor,
    gguf_with_blocks,
    random_blocks,
)
from support.mlx_wheel import assert_matches_wheel
from support.saving import as_bytes

AFFINE_BITS = {"q4_0": 4, "q4_1": 4, "q8_0": 8}


def load(data, **options):
    return mx.load(io.BytesIO(data), "gguf", **options)


def finish(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def default_values(arrays, name):
    """What the arrays of a load without `packed` stand for, computed in NumPy."""
    weight = np.array(arrays["w.weight"])
    if name not in AFFINE_BITS:
        assert list(arrays) == ["w.weight"] and weight.dtype == np.float16
        return weight
    scales, biases = (np.array(arrays[f"w.{part}"])[..., None] for part in ("scales", "biases"))
    assert (weight.dtype, scales.dtype, biases.dtype) == (np.uint32, np.float16, np.float16)
    bits = AFFINE_BITS[name]
    codes = (weight[..., None] >> np.arange(0, 32, bits, np.uint32)) % 2**bits
    groups = codes.reshape(*scales.shape[:-1], 32).astype(np.float32) * scales + biases
    return groups.reshape(*weight.shape[:-1], -1)


@pytest.mark.parametrize("name", BLOCK_TYPES)
def test_blocks_stand_for_what_the_gguf_package_says(name):
    rows = random_blocks(name, (2, 5, 3))
    values = default_values(load(gguf_with_blocks(name, rows)), name)
    expected = gguf.dequantize(rows, TYPES[name.upper()])
    np.testing.assert_array_equal(values, expected.astype(values.dtype))


def test_a_tensor_of_many_pieces(tmp_path):
    rows = np.tile(random_blocks("q8_0", (61, 7)), (300, 1))
    (tmp_path / "w.gguf").write_bytes(gguf_with_blocks("q8_0", rows))
    values = default_values(mx.load(tmp_path / "w.gguf"), "q8_0")
    assert np.array_equal(values, gguf.dequantize(rows, TYPES.Q8_0))


def test_the_order_of_codes_in_a_q4_1_block():
    block = struct.pack("<ee16B", 1, -8, *(j + 16 * (15 - j) for j in range(16)))
    arrays = load(gguf_with_blocks("q4_1", np.frombuffer(block, np.uint8)))
    assert default_values(arrays, "q4_1").tolist() == [*range(-8, 8), *range(7, -9, -1)]


@pytest.mark.parametrize("name", AFFINE_BITS)
def test_affine_triples_are_the_wheels(name, tmp_path):
    path = tmp_path / "w.gguf"
    path.write_bytes(gguf_with_blocks(name, random_blocks(name, (3, 2))))
    assert_matches_wheel(lambda m, p: m.mx.load(p), str(path), raises=False, rtol=0, atol=0)


@pytest.mark.parametrize("name", BLOCK_TYPES)
def test_packed_tensors_keep_every_bit(name, tmp_path):
    kind = TYPES[name.upper()]
    rows = random_blocks(name, (2, 3, 2))
    path = tmp_path / "w.gguf"
    writer = gguf.GGUFWriter(path, "test")
    writer.add_tensor("w.weight", rows, raw_dtype=kind)
    writer.add_tensor("norm", np.ones(3, np.float32))
    finish(writer)

    arrays = mx.load(path, packed=True)
    types = mx.gguf_tensor_types(path)
    assert types == {"w.weight": name, "norm": "f32"}
    mx.save_gguf(path, arrays, types=types)
    stored = {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}
    assert stored.keys() == types.keys() and stored["w.weight"].tensor_type == kind
    np.testing.assert_array_equal(stored["w.weight"].data, rows, strict=True)

    if name in ("mxfp4", "nvfp4"):
        values = mx.dequantize(arrays["w.weight"], arrays["w.scales"], mode=name, dtype=mx.float32)
        np.testing.assert_allclose(np.array(values), gguf.dequantize(rows, kind), 0, 2.0**-126)
    else:
        np.testing.assert_array_equal(np.array(arrays["w.weight"]), rows, strict=True)


def test_every_scale_of_nvfp4():
    blocks = np.random.default_rng(0).integers(0, 256, (64, 36), np.uint8)
    blocks[:, :4] = np.arange(256).reshape(64, 4)
    expected = gguf.dequantize(blocks, TYPES.NVFP4)
    np.testing.assert_array_equal(load(gguf_with_blocks("nvfp4", blocks))["w.weight"], expected)
    with pytest.raises(RuntimeError, match="block 32 has a scale with a sign"):
        mx.eval(load(gguf_with_blocks("nvfp4", blocks), packed=True))

    arrays = load(gguf_with_blocks("nvfp4", blocks[:32]), packed=True)
    values = mx.dequantize(arrays["w.weight"], arrays["w.scales"], mode="nvfp4", dtype=mx.float32)
    np.testing.assert_array_equal(values, expected[:32])
    mx.save_gguf(file := io.BytesIO(), arrays, types={"w.weight": "nvfp4"})
    assert blocks[:32].tobytes() in file.getvalue()
    for scale in (0x7F, 0xB8):
        arrays["w.scales"][3, 1] = scale
        with pytest.raises(ValueError, match="negative or NaN"):
            mx.save_gguf(io.BytesIO(), arrays, types={"w.weight": "nvfp4"})


def test_files_pass_both_ways_with_the_gguf_package(tmp_path):
    path = tmp_path / "file.gguf"
    tensors = {
        t: np.arange(6).reshape(2, 3).astype(t) for t in ("i1", "i2", "i4", "i8", "f2", "f8")
    }
    halves = gguf.quantize(np.array([[1e30, -2.5]], np.float32), TYPES.BF16)
    writer = gguf.GGUFWriter(path, "test")
    writer.add_custom_alignment(256)
    for number, dtype in NUMBER_TYPES.items():
        value, kind = np.dtype(dtype).type(5).item(), gguf.GGUFValueType(number)
        writer.add_key_value(dtype, value, kind)
        writer.add_key_value(f"{dtype}s", [value] * 2, gguf.GGUFValueType.ARRAY, kind)
    writer.add_array("words", ["a", "", "é"])
    writer.add_array("nested", [[1, 2], [3]])
    for name, values in tensors.items():
        writer.add_tensor(name, values)
    writer.add_tensor("bf16", halves, raw_dtype=TYPES.BF16)
    finish(writer)

    arrays, metadata = mx.load(path, return_metadata=True)
    for dtype in NUMBER_TYPES.values():
        for key, shape in ((dtype, ()), (f"{dtype}s", (2,))):
            expected = np.full(shape, 5, dtype)
            np.testing.assert_array_equal(np.array(metadata[key]), expected, strict=True)
    assert metadata["words"] == ["a", "", "é"]
    assert [item.tolist() for item in metadata["nested"]] == [[1, 2], [3]]
    for name, values in tensors.items():
        np.testing.assert_array_equal(np.array(arrays[name]), values, strict=True)
    assert arrays["bf16"].dtype == mx.bfloat16 and as_bytes(arrays["bf16"]) == halves.tobytes()

    def summary(reader):
        fields = {key: [p.tobytes() for p in field.parts] for key, field in reader.fields.items()}
        return fields, {t.name: (t.tensor_type, t.data.tolist()) for t in reader.tensors}

    mx.save_gguf(tmp_path / "again.gguf", arrays, metadata)
    assert summary(gguf.GGUFReader(tmp_path / "again.gguf")) == summary(gguf.GGUFReader(path))


def test_odd_metadata_is_saved_as_it_was_loaded():
    words = gguf_list(STRING, [gguf_string(b"\xe2\x82"), gguf_string(b"a\0b")])
    keys = [
        gguf_key("empty", LIST, gguf_list(UINT32, [])),
        gguf_key("nested", LIST, gguf_list(LIST, [words, gguf_list(LIST, [words])])),
        gguf_key(b"\xff", STRING, gguf_string(b"\xed\xa0\x80")),
    ]
    _, metadata = load(gguf_bytes(keys, version=2), return_metadata=True)
    assert metadata["nested"][0] == ["\udce2\udc82", "a\0b"]
    file = io.BytesIO()
    mx.save_gguf(file, {}, metadata)
    assert file.getvalue().rstrip(b"\0") == gguf_bytes(keys)


def test_a_bool_is_zero_or_one():
    _, metadata = load(gguf_bytes([gguf_key("flag", BOOL, b"\x80")]), return_metadata=True)
    assert as_bytes(metadata["flag"]) == b"\1"


def test_split_files(tmp_path):
    writer = gguf.GGUFWriter(tmp_path / "model.gguf", "test", split_max_tensors=2)
    for i in range(5):
        writer.add_tensor(f"t{i}", np.full(3, i, np.int32))
    finish(writer)
    parts = sorted(tmp_path.iterdir())
    assert parts[0].name == "model-00001-of-00003.gguf"
    for part in parts:
        arrays, metadata = mx.load(part, return_metadata=True)
        assert {k: v.tolist() for k, v in arrays.items()} == {f"t{i}": [i] * 3 for i in range(5)}
        assert metadata == {"general.architecture": "test"}
        assert mx.gguf_tensor_types(part) == dict.fromkeys(arrays, "i32")

    with pytest.raises(RuntimeError, match=r"part 1 of 3.*ends in -00001-of-00003\.gguf"):
        load(parts[0].read_bytes())
    parts[2].write_bytes(gguf_bytes([gguf_integer("split.count", 3), gguf_integer("split.no", 2)]))
    with pytest.raises(RuntimeError, match="hold 4 tensors, and should hold 5"):
        mx.load(parts[0])
    parts[2].write_bytes(parts[1].read_bytes())
    with pytest.raises(RuntimeError, match="not say that it is part 3 of 3"):
        mx.load(parts[0])
    parts[2].unlink()
    with pytest.raises(ValueError, match=r"00003-of-00003\.gguf': No such file"):
        mx.load(parts[0])


def with_key(value_type, value):
    return gguf_bytes([gguf_key("k", value_type, value)])


def with_tensors(*tensors):
    return gguf_bytes(tensors=[gguf_tensor(*fields) for fields in tensors], data=bytes(64))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (gguf_bytes(version=1), "version 1"),
        (gguf_bytes(version=3 << 24), "big-endian"),
        (b"GGUF" + struct.pack("<IQQ", 3, 2**63, 0), "tensors, and the limit"),
        (b"GGUF" + struct.pack("<IQQ", 3, 0, 2**63), "keys and inner lists"),
        *(
            (gguf_bytes([gguf_integer("general.alignment", n)]), "alignment")
            for n in (0, 24, 2**31)
        ),
        (gguf_bytes([gguf_key("general.alignment", STRING, gguf_string("32"))]), "alignment"),
        (gguf_bytes([gguf_integer("k", 1)] * 2), "key 'k' twice"),
        (with_key(13, b""), "'k' has the unknown type 13"),
        (with_key(STRING, struct.pack("<Q", 2**64 - 1)), "cut short"),
        *((with_key(LIST, struct.pack("<IQ", t, 2**62)), "cut short") for t in (UINT32, STRING)),
        (with_key(LIST, struct.pack("<IQ", LIST, 2**62)), "keys and inner lists"),
        (with_key(LIST, struct.pack("<IQ", LIST, 1) * 1000), "nested more than 8"),
        (with_tensors(("a", (1,)), ("b", (1,), 99, 32)), "'b' has the type 99,"),
        (with_tensors(("a", (256,), TYPES.Q8_K)), r"'a' has the type 15 \(Q8_K\)"),
        (with_tensors(("a", (2, 16), TYPES.Q4_0)), "not whole q4_0 blocks"),
        (with_tensors(("a", (), TYPES.Q4_0)), "not whole q4_0 blocks"),
        (with_tensors(("a", (1,) * 65)), "65 axes"),
        (with_tensors(("a", (2**32, 2**32))), "impossibly large"),
        (with_tensors(("a", (17,))), "cut short.*tensor 'a' needs 68"),
        (with_tensors(("a", (1,), 0, 4)), "not aligned"),
        (with_tensors(("a", (1,), 0, 2**64 - 32)), "impossible offset"),
        (with_tensors(("a", (9,)), ("b", (1,), 0, 32)), "'a' and 'b' overlap"),
        (with_tensors(("a", (1,)), ("a", (1,), 0, 32)), "two tensors named 'a'"),
        (with_tensors(("a.weight", (32,), 2), ("a.scales", (1,), 0, 32)), "'a.scales' is needed"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damage_is_an_error_at_load(data, message, tmp_path):
    (tmp_path / "file.gguf").write_bytes(data)
    with pytest.raises(RuntimeError, match=message):
        mx.load(tmp_path / "file.gguf")


def test_a_large_file_cannot_claim_a_large_header(tmp_path):
    with open(tmp_path / "sparse.gguf", "wb") as file:
        file.write(with_key(STRING, struct.pack("<Q", 2**28)))
        file.truncate(2**29)
    with pytest.raises(RuntimeError, match="longer than the limit"):
        mx.load(tmp_path / "sparse.gguf")


def test_what_cannot_be_saved_leaves_no_file(tmp_path):
    rows, codes = mx.zeros((2, 18), mx.uint8), mx.zeros((2, 4), mx.uint32)
    deep, endless = [[[[[[[[["a"]]]]]]]]], []
    endless.append(endless)
    for arrays, metadata, types, message in [
        ({"a": rows}, {}, {}, "give its block type"),
        ({"a": rows}, {}, {"a": "q9"}, "'q9' of 'a' is unsupported"),
        ({"a": rows}, {}, {"a": "q4_1"}, "not whole q4_1 blocks"),
        ({"a": rows}, {}, {"b": "q4_0"}, "names 'b'"),
        ({"a": mx.ones(18)}, {}, {"a": "q4_0"}, "does not convert"),
        ({"a": mx.ones(18)}, {}, {"a": "f16"}, "does not convert"),
        ({"a.weight": codes}, {}, {"a.weight": "mxfp4"}, "needs 'a.scales'"),
        ({"a.weight": codes, "a.scales": rows}, {}, {"a.weight": "mxfp4"}, r"shape \(2, 1\)"),
        ({}, {"general.alignment": mx.array(0, mx.uint32)}, {}, "power of two"),
        ({}, {"k": [mx.array(1)]}, {}, "only lists and arrays of one axis"),
        ({}, {"k": deep}, {}, "at most 8 deep"),
        ({}, {"k": endless}, {}, "'k' has a list"),
        ({}, {"k": ["a", ["b"]]}, {}, "'k' has a list"),
    ]:
        with pytest.raises((ValueError, RuntimeError), match=message):
            mx.save_gguf(tmp_path / "file", arrays, metadata, types=types)
    assert not list(tmp_path.iterdir())
