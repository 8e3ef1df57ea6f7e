"""One side of bench/ops.py. It describes itself, and then times each case that is requested."""

import functools
import sys
from types import SimpleNamespace

import numpy as np
from common import Channel, describe_brazen, timed

BLOCK = 64
TINY_CALLS = 10_000
SAMPLE = 256
MASKS = ("mask_out", "mask_lhs", "mask_rhs")

# Each takes a side and the inputs. `side.lib` is brazen.core or torch.
CASES = {
    "`max(a)`": lambda side, x: side.lib.max(x.a),
    "`max(a)` with a NaN": lambda side, x: side.lib.max(x.with_nan),
    "`min(a)`": lambda side, x: side.lib.min(x.a),
    "`min(a)` with a NaN": lambda side, x: side.lib.min(x.with_nan),
    "`cumsum(a, 0)`": lambda side, x: side.lib.cumsum(x.a, 0),
    "`cumsum(a, 1)`": lambda side, x: side.lib.cumsum(x.a, 1),
    "`cumsum(a, 2)`": lambda side, x: side.lib.cumsum(x.a, 2),
    "`exp(a)`": lambda side, x: side.lib.exp(x.a),
    "`softmax(a, -1)`": lambda side, x: side.lib.softmax(x.a, -1),
    "`tanh(a * 2 + 1) * a`, uncompiled": lambda side, x: side.lib.tanh(x.a * 2 + 1) * x.a,
    "matmul, float32": lambda _, x: x.left @ x.right,
    "matmul, bfloat16": lambda _, x: x.half_left @ x.half_right,
    f"{TINY_CALLS:,} tiny additions, each evaluated": lambda side, x: side.add_often(x.tiny),
}


class Brazen:
    def __init__(self):
        import brazen.core as mx

        self.lib, self.about = mx, describe_brazen()

    def array(self, values, dtype):
        return self.finish(self.lib.array(values).astype(getattr(self.lib, dtype)))

    def finish(self, result):
        self.lib.eval(result)
        return result

    def to_numpy(self, result):
        return np.asarray(result.astype(self.lib.float32))

    def add_often(self, tiny):
        mx = self.lib
        for _ in range(TINY_CALLS):
            total = tiny + tiny
            mx.eval(total)
        return total


class Torch:
    def __init__(self):
        import torch

        self.lib, self.about = torch, f"PyTorch {torch.__version__}"

    def array(self, values, dtype):
        return self.lib.tensor(values, dtype=getattr(self.lib, dtype))

    def finish(self, result):
        return result

    def to_numpy(self, result):
        return result.float().numpy()

    def add_often(self, tiny):
        for _ in range(TINY_CALLS):
            total = tiny + tiny
        return total


def masked(name, side, x):
    return side.lib.block_masked_mm(x.left, x.right, BLOCK, **{name: x.mask})


def expanded(name, side, x):
    """The masked product without the op. Broadcasting is the cheapest way to expand the mask."""

    def mask(matrix):
        blocks = x.mask.shape[0]
        tiles = matrix.reshape(blocks, BLOCK, blocks, BLOCK)
        return (tiles * x.mask.reshape(blocks, 1, blocks, 1)).reshape(matrix.shape)

    left = mask(x.left) if name == "mask_lhs" else x.left
    right = mask(x.right) if name == "mask_rhs" else x.right
    return mask(left @ right) if name == "mask_out" else left @ right


def make_inputs(side, matrix, shape):
    rng = np.random.default_rng(0)
    a = rng.standard_normal(shape, np.float32)
    with_nan = a.copy()
    with_nan.flat[-1] = np.nan  # Last, so that stopping at the first NaN would save nothing.
    left, right = rng.standard_normal((2, matrix, matrix), np.float32)
    blocks = matrix // BLOCK
    mask = rng.permutation(blocks * blocks).reshape(blocks, blocks) % 4 == 0
    floats = {"a": a, "with_nan": with_nan, "left": left, "right": right, "tiny": left[0, :4]}
    return SimpleNamespace(
        **{name: side.array(values, "float32") for name, values in floats.items()},
        half_left=side.array(left, "bfloat16"),
        half_right=side.array(right, "bfloat16"),
        mask=side.array(mask, "bool" if isinstance(side, Torch) else "bool_"),
    )


def measure(case, side, inputs):
    """The time of one run, and some of its results for the two sides to compare."""
    seconds, result = timed(lambda: side.finish(case(side, inputs)))
    values = side.to_numpy(result).ravel()
    places = np.random.default_rng(0).integers(values.size, size=SAMPLE)
    return {"seconds": seconds, "sample": values[places].tolist()}


def serve(side, matrix, shape):
    channel, inputs = Channel(), make_inputs(side, matrix, shape)
    cases = dict(CASES)
    for name in MASKS:
        cases[name] = functools.partial(masked, name)
        cases[f"{name} expanded"] = functools.partial(expanded, name)
    channel.request()
    channel.answer(side.about)
    while True:
        channel.answer(measure(cases[channel.request()], side, inputs))


if __name__ == "__main__":
    matrix, *shape = map(int, sys.argv[2:])
    serve({"brazen": Brazen, "torch": Torch}[sys.argv[1]](), matrix, shape)
