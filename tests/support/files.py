"""Array files built byte by byte, so that a test or a fuzzer's seed can make any field wrong."""

import io
import json
import struct
import zipfile

import gguf
import numpy as np

TYPES = gguf.GGMLQuantizationType
BLOCK_TYPES = [
    *("q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "q2_k", "q3_k", "q4_k", "q5_k", "q6_k"),
    *("iq4_nl", "iq4_xs", "mxfp4", "nvfp4", "tq1_0", "tq2_0"),
    *("iq1_s", "iq1_m", "iq2_xxs", "iq2_xs", "iq2_s", "iq3_xxs", "iq3_s"),
]
UINT32, BOOL, STRING, LIST = 4, 7, 8, 9
NUMBER_TYPES = {
    **dict(enumerate(["uint8", "int8", "uint16", "int16", "uint32", "int32", "float32", "bool"])),
    **{10: "uint64", 11: "int64", 12: "float64"},
}


def safetensors_bytes(header, data=b""):
    """`header` is JSON text, or what to write as JSON."""
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def entry(dtype="F32", shape=(1,), offsets=(0, 4)):
    return {"dtype": dtype, "shape": shape, "data_offsets": offsets}


def npy_bytes(values, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, np.asanyarray(values), version)
    return file.getvalue()


def npy_with_header(text, data=b""):
    return b"\x93NUMPY\x01\x00" + struct.pack("<H", len(text)) + text.encode() + data


def zip_bytes(entries, compression=zipfile.ZIP_STORED, zip64=False, comment=b""):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", compression) as archive:
        archive.comment = comment
        for name, data in entries.items():
            with archive.open(name, "w", force_zip64=zip64) as member:
                member.write(data)
    return file.getvalue()


def gguf_string(text):
    data = text if isinstance(text, bytes) else text.encode()
    return struct.pack("<Q", len(data)) + data


def gguf_list(item_type, items):
    return struct.pack("<IQ", item_type, len(items)) + b"".join(items)


def gguf_key(name, value_type, value):
    return gguf_string(name) + struct.pack("<I", value_type) + value


def gguf_integer(name, value):
    return gguf_key(name, UINT32, struct.pack("<I", value))


def gguf_tensor(name, shape, tensor_type=0, offset=0):
    fields = struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape[::-1], tensor_type, offset)
    return gguf_string(name) + fields


def gguf_bytes(keys=(), tensors=(), data=b"", version=3, alignment=32):
    header = b"GGUF" + struct.pack("<IQQ", version, len(tensors), len(keys))
    header += b"".join([*keys, *tensors])
    return header + bytes(-len(header) % alignment if data else 0) + data


def random_blocks(name, shape, seed=0):
    """Random rows of a block type that stand for modest numbers. `shape` ends in blocks a row."""
    kind = TYPES[name.upper()]
    block_bytes = gguf.GGML_QUANT_SIZES[kind][1]
    rng = np.random.default_rng(seed)
    count = int(np.prod(shape))
    blocks = np.empty((0, block_bytes), np.uint8)
    while len(blocks) < count:
        drawn = rng.integers(0, 256, (512, block_bytes), np.uint8)
        if name == "nvfp4":
            drawn[:, :4] &= 0x7F  # Its scales have no sign.
        with np.errstate(all="ignore"):
            largest = np.abs(gguf.dequantize(drawn, kind)).max(axis=1)
        blocks = np.concatenate([blocks, drawn[largest < 1000]])
    return blocks[:count].reshape(*shape[:-1], shape[-1] * block_bytes)


def gguf_with_blocks(name, rows, tensor_name="w.weight"):
    kind = TYPES[name.upper()]
    shape = gguf.quant_shape_from_byte_shape(rows.shape, kind)
    return gguf_bytes(tensors=[gguf_tensor(tensor_name, shape, kind)], data=rows.tobytes())
