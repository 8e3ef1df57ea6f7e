"""Small valid files for the fuzzers to start from, with every feature of each format."""

import io
import json
import struct
import tempfile
import zipfile
from pathlib import Path

import numpy as np

from chat.reply_words import WORDS
from support import files


def safetensors_seeds():
    sizes = {"BOOL": 1, "U8": 1, "I16": 2, "BF16": 2, "F32": 4, "I64": 8, "C64": 8, "F8_E4M3": 1}
    for dtype, size in sizes.items():
        header = {"a": files.entry(dtype, [2, 3], [0, 6 * size])}
        yield files.safetensors_bytes(header, bytes(range(6 * size)))
    header = {
        "__metadata__": {"format": "mlx", "\u00e9\n": "\U0001f600"},
        "scalar": files.entry("U32", [], [0, 4]),
        "empty": files.entry("F16", [0, 5], [4, 4]),
        "more": files.entry("F64", [1], [4, 12]) | {"extra": [{"a": [-1.5, None, True]}]},
    }
    yield files.safetensors_bytes(header, bytes(12))
    yield json.dumps(header).encode() + b"\xff" * 12
    yield json.dumps(header | {"__metadata__": None}).encode() + b"\xff" * 12


def gguf_seeds():
    for name in files.BLOCK_TYPES:
        yield files.gguf_with_blocks(name, files.random_blocks(name, (2, 1)))
    for number, dtype in files.NUMBER_TYPES.items():
        value = np.ones(1, dtype).tobytes()
        many = files.gguf_list(number, [value] * 3)
        keys = [files.gguf_key("one", number, value), files.gguf_key("many", files.LIST, many)]
        yield files.gguf_bytes(keys)
    strings = files.gguf_list(files.STRING, [files.gguf_string(text) for text in ("a", b"\xff")])
    keys = [
        files.gguf_integer("general.alignment", 8),
        files.gguf_key("name", files.STRING, files.gguf_string("tiny")),
        files.gguf_key("nested", files.LIST, files.gguf_list(files.LIST, [strings, strings])),
    ]
    kinds = ["F32", "F16", "BF16", "F64", "I8", "I16", "I32", "I64"]
    tensors = [files.gguf_tensor(k, (1, 1), files.TYPES[k], 8 * i) for i, k in enumerate(kinds)]
    yield files.gguf_bytes(keys, tensors, bytes(range(64)), version=2, alignment=8)
    yield files.gguf_bytes(
        [files.gguf_integer("split.count", 2), files.gguf_integer("split.no", 0)]
    )


def with_zip64_end(archive):
    """The same archive, ending as a large one does."""
    count, size, offset = struct.unpack("<HII", archive[-12:-2])
    record = struct.pack("<4sQ2H2I4Q", b"PK\6\6", 44, 45, 45, 0, 0, count, count, size, offset)
    locator = struct.pack("<4sIQI", b"PK\6\7", 0, offset + size, 1)
    return archive[:-22] + record + locator + archive[-22:]


def numpy_seeds():
    grid = np.arange(6).reshape(2, 3)
    arrays = [grid.astype(code) for code in ("?", "u1", "<i2", ">f4", ">c8", "<f8")]
    arrays += [grid.T, grid.astype("u2").view("V2"), np.float16(1), np.zeros((0, 2))]
    for values in arrays:
        yield files.npy_bytes(values)
    yield files.npy_bytes(grid, version=(2, 0))
    entries = {"a.npy": files.npy_bytes(arrays[3].T), "d/": b"", "d/b": files.npy_bytes(True)}
    for compression in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        yield files.zip_bytes(entries, compression, comment=b"note")
        yield b"prefix" + with_zip64_end(files.zip_bytes(entries, compression, zip64=True))
    # zipfile widens the directory's fields only above this size.
    limit, zipfile.ZIP64_LIMIT = zipfile.ZIP64_LIMIT, 1
    try:
        file = io.BytesIO()
        np.savez(file, grid, grid)
    finally:
        zipfile.ZIP64_LIMIT = limit
    yield file.getvalue()


def function_seeds():
    """Each op of the harness, and its derivative. Only these seeds need Brazen itself."""
    import brazen.core as mx
    from transforms.exported import CASES, forms

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "seed"
        for case in CASES:
            for name, function, inputs in forms(case, case.dtypes[0], case.shapes[0]):
                if name in ("plain", "vjp"):
                    mx.export_function(str(path), function, *inputs, shapeless=True)
                    yield path.read_bytes()


def ranks_seeds():
    """A letter that picks the back end and where its list is, the rank, and the list."""
    ring = [["10.0.0.1:5000", "[fe80::1%eth0]:5001"], "name:65535"]
    devices = [[None, "a", ["a", "b"]], ["a", None, "b"], [[], "c", None]]
    for way, ranks in zip("0123", [ring, ring, devices, devices], strict=True):
        yield f"{way}1\n{json.dumps(ranks)}".encode()


def hostfile_seeds():
    hosts = [
        {"ssh": "me@first", "ips": ["10.0.0.1", "fe80::1%eth0", "name"], "rdma": [None, "a"]},
        {"ssh": "localhost", "ips": ["10.0.0.2"], "rdma": [["a", "b"], None]},
    ]
    for backend in ("ring", "jaccl", "jaccl-ring", "nccl"):
        yield json.dumps({"backend": backend, "envs": ["A=1", "B"], "hosts": hosts}).encode()
    yield json.dumps([{"ssh": "first"}, {"ssh": "::1"}]).encode("utf-16")
    yield b"first, me@10.0.0.2,localhost"


def reply_seeds():
    call = '{"name": "weather", "arguments": {"city": "Oslo"}}'
    replies = (
        f"<think>a</think>\n\nb<tool_call>{call}</tool_call>",
        "<tool_call><function=weather><parameter=days>1</parameter></function></tool_call>",
        f"{call}[TOOL_CALLS]clock[ARGS]{{}}[TOOL_CALLS][{call}]",
        "<|channel|>analysis<|message|>a<|end|><|start|>assistant to=functions.clock<|message|>{}",
    )
    for choice in range(30):
        yield from (bytes([choice, 0]) + reply.encode() for reply in replies)


def name_seeds():
    yield from (b"gpt2@v1", b"owner/repo:Q4_K_M@refs/pr/1", b"hf://owner/repo@v1/a/b.gguf")
    yield b"https://hf.co/owner/repo/blob/main/a%20b.gguf?show_file_info=c.gguf"


SEEDS = {
    "safetensors": safetensors_seeds,
    "gguf": gguf_seeds,
    "numpy": numpy_seeds,
    "function": function_seeds,
    "ranks": ranks_seeds,
    "hostfile": hostfile_seeds,
    "reply": reply_seeds,
    "name": name_seeds,
}
JSON_WORDS = ["null", "true", "1e999", "\\u0000", "\\ud800", "\\n", "[[[[", '{"a":', '"",', "[],"]

# Words that random mutation is slow to find.
DICTIONARIES = {
    "safetensors": [
        *("__metadata__", "dtype", "shape", "data_offsets", "null", "\\u0000", "\\ud800", "1e9"),
        *("4294967296", "9223372036854775807", "18446744073709551615", "[[[[", '{"a":{"a":'),
    ],
    "gguf": ["general.alignment", "split.count", "split.no", ".weight", ".scales", ".biases"],
    "numpy": ["descr", "fortran_order", "shape", "True", "False", "4294967296", "0, ", "1, "],
    "function": [],
    "ranks": [*JSON_WORDS, ":0", ":65536", "[]:"],
    "hostfile": [*JSON_WORDS, '"hosts":', '"ips":', '"envs":', '"rdma":', '"ssh":', "127.0.0.1"],
    "reply": WORDS,
    "name": ["/tree/", "/resolve/", "datasets/", "%2F", "%2e", "%00", "/../", "://["],
}
