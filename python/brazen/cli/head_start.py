"""Make the most of the second that `brazen generate` spends importing mlx-lm."""

import contextlib
import gc
import itertools
import sys
from collections.abc import Iterator
from pathlib import Path

import brazen.core as mx

# About what one core reads in that time. More would delay the model's own loading.
MOST_BYTES = 1 << 30


@contextlib.contextmanager
def lasting_imports() -> Iterator[None]:
    """Nearly all that the imports make lives to the end, so the collector need never look at it."""
    if "mlx_lm" in sys.modules or not gc.isenabled():  # The process is another program's.
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def warm_up_weights(source: str) -> None:
    """Read the first weights of a local model in the background, and drop them.

    Their pages stay in the system's file cache and in our allocator's, so that loading them again
    is a plain copy, which waits for neither the disk nor fresh memory.
    """
    path = Path(source)
    # Whatever is wrong with the model is for its real loading to report.
    with contextlib.suppress(ValueError, OSError, RuntimeError):
        if mx.default_device() != mx.cpu or mx.device_info()["threads"] == 1:
            return
        if path.is_file():
            files = [mx.load(path, format="gguf", packed=True)]
        else:
            files = [mx.load(f) for f in sorted(path.glob("model*.safetensors")) if f.is_file()]
        arrays = [array for file in files for array in file.values()]
        ends = itertools.accumulate(array.nbytes for array in arrays)
        mx.async_eval([array for array, end in zip(arrays, ends, strict=True) if end <= MOST_BYTES])
