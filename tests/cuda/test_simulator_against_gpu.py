"""The simulator against a real Hopper GPU, one instruction at a time."""

import numpy as np
import pytest

from .simulator import instruction_forms as forms
from .simulator.driver import FOLDER, Driver, real_hopper

pytestmark = [
    pytest.mark.no_gpu,
    pytest.mark.skipif(not (FOLDER / "libcuda.so.1").exists(), reason="no simulator"),
]


@pytest.fixture(scope="module")
def drivers():
    return real_hopper() or pytest.skip("needs an sm_90 GPU"), Driver()


def results(driver, form, inputs):
    out = np.zeros_like(inputs)
    module = driver.create("cuModuleLoadData", forms.kernel(form).encode())
    driver.run(module, "apply", inputs, out, blocks=forms.BLOCKS, threads=forms.THREADS)
    if ".f64 lz" in form:  # Only NaNs of 64 bits keep their payloads.
        out[np.isnan(out[:, 2].view(np.float64)) & (".s64" not in form) & (".u64" not in form)] = 0
    return out


def disagreement(drivers, form, inputs):
    real, simulated = (results(driver, form, inputs) for driver in drivers)
    rows = np.flatnonzero((real != simulated).any(axis=1))
    if rows.size == 0:
        return []
    shown = (
        " ".join(f"{word:x}" for word in part[rows[0], :5]) for part in (inputs, real, simulated)
    )
    return ["{}: {} differ; from {} the GPU gives {}, not {}".format(form, rows.size, *shown)]


def test_instructions_agree(drivers):
    rng = np.random.default_rng(0)
    bits, found = forms.awkward_bits(rng), []
    for form in forms.expand(forms.SCALAR):
        found += disagreement(drivers, form, bits)
    for form in forms.expand(forms.PRODUCTS):
        found += disagreement(drivers, form, forms.whole_numbers(rng, form))
    assert not found, "\n".join(found)
