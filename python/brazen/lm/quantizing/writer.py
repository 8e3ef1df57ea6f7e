"""Write a GGUF file with one tensor in memory at a time. `save_gguf` would keep them all."""

import contextlib
import os
from pathlib import Path
from typing import Any

import numpy as np

import brazen.core as mx
from brazen.lm.progress import Progress


def file_type(name: str) -> int:
    """`general.file_type` for a mixture or a float type."""
    import gguf  # Model folders do not wait for this.

    return int(gguf.LlamaFileType["ALL_F32" if name == "f32" else f"MOSTLY_{name.upper()}"])


def write_gguf(
    path: Path,
    metadata: dict[str, Any],
    tensors: dict[str, tuple[mx.array, str]],
    progress: Progress,
) -> None:
    """`metadata` is as `typed` gives it. Each lazy tensor leaves `tensors` as it is written."""
    import gguf

    kinds, keys = gguf.GGUFValueType, dict(metadata)
    writer = gguf.GGUFWriter(path, keys.pop("general.architecture"))
    for key, value in keys.items():
        kind, is_list = kinds.STRING, isinstance(value, list)
        if isinstance(value, mx.array):
            kind, is_list = kinds[np.array(value).dtype.name.upper()], value.ndim > 0
            value = value.tolist()
        if is_list and not value:
            raise ValueError(f"The GGUF key '{key}' would be an empty list.")
        writer.add_key_value(key, value, *((kinds.ARRAY, kind) if is_list else (kind,)))
    for name in tensors:
        # Given the shape in bytes, the package works out the shape in values.
        shape = tensors[name][0].view(mx.uint8).shape
        stored = gguf.GGMLQuantizationType[tensors[name][1].upper()]
        writer.add_tensor_info(name, shape, np.dtype(np.uint8), tensors[name][0].nbytes, stored)
    with contextlib.closing(writer):
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        for name in progress(list(tensors), "Writing"):
            writer.write_tensor_data(np.asarray(mx.contiguous(tensors.pop(name)[0]).view(mx.uint8)))
    with path.open("rb") as file:
        os.fsync(file.fileno())
