"""One way to save and load named arrays, whatever the format."""

import io

import numpy as np

import brazen.core as mx

# Each is also a file name's ending.
FORMATS = ["npy", "npz", "compressed.npz", "safetensors", "gguf"]
DTYPES = [
    *("bool_", "uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64"),
    *("float16", "bfloat16", "float32", "float64", "complex64"),
]


def save_named(file, kind, arrays):
    """An npy file takes the one array named "a"."""
    if kind == "npy":
        mx.save(file, arrays["a"])
    elif kind.endswith("npz"):
        (mx.savez if kind == "npz" else mx.savez_compressed)(file, **arrays)
    else:
        getattr(mx, f"save_{kind}")(file, arrays)


def load_named(file, kind):
    loaded = mx.load(file, format=kind.split(".")[-1])
    return {"a": loaded} if kind == "npy" else loaded


def saved_bytes(kind, arrays):
    file = io.BytesIO()
    save_named(file, kind, arrays)
    return file.getvalue()


def as_bytes(array):
    return np.array(array.reshape(-1).view(mx.uint8)).tobytes()
