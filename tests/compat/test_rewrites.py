"""With rewrites and substitutions off, each architecture gives the same logits within rounding.

It runs on the default device. The tiny models have every kind of layer, and the mid-sized ones the
sizes that the fastest kernels need.
"""

import functools
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
from bench.zoo.architectures import ARCHITECTURES

import brazen.core as mx
from compat import logits
from compat.architectures import CORRECTED, METAL_ONLY, write_model

# Each logit is a few dozen float32 sums deep, in orders that differ.
TOLERANCE = 2e-4
# Without them, Phi-3-small is not causal.
NEED_SUBSTITUTIONS = {*METAL_ONLY, *CORRECTED, "phi3small"}


@pytest.fixture(scope="module")
def plain():
    """Gives a process with no rewrites, and with substitutions only if the model needs them."""
    pools = []

    @functools.cache
    def start(needs_substitutions):
        pools.append(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("BRAZEN_REWRITES", "0")
            patch.setenv("BRAZEN_SUBSTITUTIONS", str(int(needs_substitutions)))
            pools[-1].submit(int).result()
        return pools[-1]

    yield lambda architecture: start(architecture in NEED_SUBSTITUTIONS)
    for pool in pools:
        pool.shutdown()


def errors(actual, exact):
    """For each sequence and token, relative to the spread of its logits."""
    return np.linalg.norm(actual - exact, axis=-1) / np.sqrt(exact.shape[-1]) / exact.std(-1)


def assert_same_logits(process, *case):
    exact, plain_half = process.submit(logits.in_each_dtype, *case).result()
    single, half = logits.in_each_dtype(*case)
    assert exact.std(-1).min() > 1e-3  # NaNs and constant logits would hide what the layers did.
    assert errors(single, exact).max() < TOLERANCE
    # Rounding may choose another expert for a token, in either process, so the median counts.
    rounding = np.median(errors(plain_half, exact))
    for part in np.split(errors(half, exact), [-logits.STEPS], axis=1):
        assert np.median(part) < 3 * rounding


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_tiny(plain, tmp_path, architecture):
    with mx.stream(mx.cpu):
        path = write_model(tmp_path / "model.safetensors", architecture)
    assert_same_logits(plain(architecture), logits.tiny, path, 2, 9)


@pytest.mark.large
@pytest.mark.parametrize(
    "architecture",
    [
        pytest.param(name, marks=[pytest.mark.slow] * (mx.default_device() == mx.cpu))
        for name in ARCHITECTURES
    ],
)
def test_mid_sized(plain, architecture):
    """The prompt is longer than the sliding windows, and no multiple of a recurrence's chunk."""
    assert_same_logits(plain(architecture), logits.mid_sized, architecture, 1, 139)
