"""Time loading files from the page cache, beside each format's own Python package."""

import tempfile
import time
from pathlib import Path

import gguf
import numpy as np
import results
import safetensors.numpy
from common import describe_brazen

import brazen.core as mx

MATRICES, SHAPE = 16, (2048, 4096)
# Llama 3's vocabulary.
TOKENS, MERGES = 128_256, 280_147


def seconds(run, repeats):
    def once():
        mx.clear_cache()  # So that every load pays for fresh pages, as a program's first does.
        start = time.perf_counter()
        result = run()
        elapsed = time.perf_counter() - start
        del result
        return elapsed

    return min(once() for _ in range(repeats))


def evaluated(path, **options):
    arrays = mx.load(path, **options)
    mx.eval(arrays)
    return arrays


def cases(folder):
    """Each is a title, the peer's name, our way and the peer's way."""
    matrix = mx.random.normal(SHAPE).astype(mx.float16)
    weights = {f"w{i}": matrix for i in range(MATRICES)}
    size = f"{MATRICES * matrix.nbytes >> 20} MiB"

    path = folder / "weights.safetensors"
    mx.save_safetensors(path, weights)
    yield (
        f"safetensors, {size}",
        "safetensors",
        lambda: evaluated(path),
        lambda: safetensors.numpy.load_file(path),
    )

    path = folder / "weights.npz"
    mx.savez(path, **weights)
    yield f"npz, {size}", "NumPy", lambda: evaluated(path), lambda: dict(np.load(path))

    path = folder / "blocks.gguf"
    mx.save_gguf(path, {"w": mx.quantize(matrix, mode="q4_k")[0]}, types={"w": "q4_k"})

    def decode():
        tensor = gguf.GGUFReader(path).tensors[0]
        return gguf.dequantize(tensor.data, tensor.tensor_type).astype(np.float16)

    yield f"Q4_K {SHAPE} to float16", "gguf", lambda: evaluated(path), decode

    path = folder / "vocabulary.gguf"
    tokens = [f"token{i}" for i in range(TOKENS)]
    mx.save_gguf(path, {}, {"tokens": tokens, "merges": [f"left right{i}" for i in range(MERGES)]})
    title = f"GGUF header, {TOKENS + MERGES:,} strings"
    yield title, "gguf", lambda: mx.load(path, return_metadata=True), lambda: gguf.GGUFReader(path)


def main():
    with tempfile.TemporaryDirectory() as folder:
        for title, peer, ours, theirs in cases(Path(folder)):
            own = seconds(ours, 3)
            first = seconds(theirs, 1)
            best = first if first > 1 else min(first, seconds(theirs, 2))
            print(f"{title}: Brazen {own * 1e3:.0f} ms, {peer} {best * 1e3:.0f} ms", flush=True)
            results.record(title, [own * 1e3], peer, [best * 1e3], "ms")
    results.save("files", describe_brazen())


if __name__ == "__main__":
    main()
