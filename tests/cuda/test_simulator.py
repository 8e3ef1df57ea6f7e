"""The simulator against NumPy: the back end's tests are only as good as it is."""

import math
import os
from pathlib import Path

import numpy as np
import pytest

from .simulator.driver import FOLDER, Driver, DriverError

pytestmark = [
    pytest.mark.no_gpu,
    pytest.mark.skipif(not (FOLDER / "libcuda.so.1").exists(), reason="no simulator"),
    pytest.mark.skipif(os.environ.get("BRAZEN_SIM_ARCH", "90") != "90", reason="needs sm_90"),
]
CHECKS = Path(__file__).parent / "simulator" / "checks"


@pytest.fixture(scope="module")
def driver():
    return Driver()


@pytest.fixture(scope="module")
def run(driver):
    module = driver.compile("".join(path.read_text() for path in sorted(CHECKS.glob("*.cu"))))
    return lambda *arguments, **options: driver.run(module, *arguments, **options)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_library_functions(run, rng, dtype):
    x = (rng.normal(size=200) * 10.0 ** rng.integers(-3, 14, 200)).astype(dtype)
    out = np.zeros((9, 200), dtype)
    run(f"functions_{dtype}", x, out, threads=200)
    power = float(x.dtype.type(0.3))
    x = x.astype(np.float64)
    expected = [np.sin(x), np.cos(x), abs(x) ** power, [*map(math.erf, x)], np.fmod(x, 7)]
    expected += [np.log1p(abs(x)), np.tanh(x), np.rint(x), np.exp(-abs(x))]
    limits = np.finfo(dtype)
    np.testing.assert_allclose(out, expected, rtol=4 * limits.eps, atol=limits.tiny)


def test_conversions_round_and_saturate(run, rng):
    x = (rng.integers(-4096, 4096, 4096) * 2.0 ** rng.integers(-38, 24, 4096)).astype(np.float32)
    x[:4] = np.inf, -np.inf, 65520, 65519
    halves, back, whole = np.zeros(4096, np.float16), np.zeros_like(x), np.zeros(4096, np.int32)
    run("narrow", x, halves, back, whole, blocks=32, threads=128)
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(halves.view(np.uint16), x.astype(np.float16).view(np.uint16))
    np.testing.assert_array_equal(back, halves)
    np.testing.assert_array_equal(whole, np.floor(x.astype(np.float64)).clip(-(2**31), 2**31 - 1))


def test_integer_instructions(run, rng):
    x = (rng.integers(-(2**31), 2**31, 64) >> rng.integers(0, 24, 64)).astype(np.int32)
    out = np.zeros((10, 32), np.uint32)
    run("integers", x, out)
    for a, b, got in zip(x[:32].tolist(), (x[32:] | 1).tolist(), out.T.tolist(), strict=True):
        bits, both = f"{a % 2**32:032b}", np.array([a, b], np.int32).view(np.int8)
        expected = [int(a / b), int(math.fmod(a, b)), a * b >> 32, a >> (b & 31), bits.count("1")]
        expected += [(bits + "1").index("1"), int(bits[::-1], 2)]
        expected += [both[[3, 7, 0, 4]].view(np.int32)[0], both[:4].astype(int) @ both[4:] + 5]
        expected += [b << 7 | int(bits[:7], 2)]
        assert got == [int(value) % 2**32 for value in expected]


def test_lanes_warps_and_blocks_wait_for_each_other(run, rng):
    x, totals = rng.integers(0, 40, (6, 96), np.int32), np.full(6, -1, np.int32)
    run("suffix_sums", x, totals, blocks=6, threads=96)
    np.testing.assert_array_equal(totals, ((x + 2) // 3).sum(1)[::-1].cumsum()[::-1])


@pytest.mark.parametrize(
    ("how", "message"),
    list(
        enumerate(
            [
                "offset 128 in an allocation of 128 bytes",
                "offset 124 in 124 bytes of shared memory",
                "misaligned",
                "deadlock",
                "unsupported instruction",
            ]
        )
    ),
)
def test_faults_name_their_cause_and_place(run, capfd, how, message):
    with pytest.raises(DriverError):
        run("misbehave", np.zeros(32, np.int32), how, shared=124)
    printed = capfd.readouterr().err
    assert message in printed
    assert "misbehave" in printed
    assert "PTX line" in printed


def test_launch_limits(run):
    for options in ({"threads": 1025}, {"blocks": 0}, {"shared": 48 * 1024 + 1}):
        with pytest.raises(DriverError):
            run("misbehave", np.zeros(32, np.int32), -1, **options)


def test_warp_product_needs_its_wait(run, rng):
    a, b = (rng.integers(-9, 9, (16, n)).astype(np.float16) for n in (16, 8))
    out = np.zeros((16, 8), np.float32)
    run("warp_product", a, b, out, 1)
    np.testing.assert_array_equal(out, a.astype(np.float64) @ b)
    run("warp_product", a, b, out, 0)
    assert np.isnan(out).all()


def group_product(driver, run, rng, span, mistake=0):
    """The matrices are smaller than the boxes, which fill up with zeros."""
    a, b = (rng.integers(-9, 9, (m, 56)).astype(np.float16) for m in (56, 7))
    maps = driver.tensor_map(a, (64, span // 2), span), driver.tensor_map(b, (8, span // 2), span)
    out = np.zeros((64, 8), np.float32)
    run("group_product", *maps, out, span, mistake, threads=160)
    return out, np.pad(a.T.astype(np.float64) @ b.T, ((0, 8), (0, 1)))


@pytest.mark.parametrize("span", [16, 32, 64, 128])
def test_group_product(driver, run, rng, span):
    np.testing.assert_array_equal(*group_product(driver, run, rng, span))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [(1, "read before"), (2, "changed in shared"), (3, "no fence.proxy.async")],
)
def test_group_product_needs_its_wait_and_fence(driver, run, rng, capfd, mistake, message):
    with pytest.raises(DriverError):
        group_product(driver, run, rng, 128, mistake)
    assert message in capfd.readouterr().err


def test_boxes_are_clipped_and_swizzled(driver, run, rng):
    matrix, out = rng.integers(1, 99, (16, 40)).astype(np.float16), np.zeros((8, 4, 8), np.float16)
    run("add_box", driver.tensor_map(matrix, (8, 32), 64), out, threads=1)
    matrix[12:, 16:] += matrix[:4, 8:32]
    expected = np.pad(matrix[10:, 16:], ((0, 2), (0, 8))).reshape(8, 4, 8)
    rows = np.arange(8)[:, None]
    np.testing.assert_array_equal(out[rows, np.arange(4) ^ rows // 2], expected)
