"""mlx-lm's GPTQ on 16-bit models."""

import copy

import numpy as np
import pytest
from mlx_lm.quant import gptq

import brazen.core as mx
from brazen import nn


@pytest.mark.parametrize("dtype", [mx.bfloat16, mx.float16])
def test_the_hessian_of_inputs_with_a_large_mean(dtype):
    x = (100 + mx.random.normal((4, 16, 32), key=mx.random.key(0))).astype(dtype)
    catcher = gptq.Catcher(nn.Identity())
    assert catcher(x[:2]).dtype == catcher(x[2:]).dtype == dtype
    rows = np.array(x.astype(mx.float32), np.float64).reshape(-1, 32)
    np.testing.assert_allclose(catcher.H, rows.T @ rows, rtol=1e-5)


def test_gptq_of_a_bfloat16_model_beats_rounding():
    mx.random.seed(0)
    model = nn.Sequential(nn.Linear(128, 64, bias=False))
    model.set_dtype(mx.bfloat16)
    # Inputs that lie near a few directions, as real ones do.
    x = mx.random.normal((8, 32, 4)) @ mx.random.normal((4, 128)) + 30 * mx.random.normal((128,))
    expected, rounded = model(x), copy.deepcopy(model)
    nn.quantize(rounded, 32, 4)
    model, _ = gptq.gptq_quantize(model, x.astype(mx.bfloat16), 4, 32, 8, 32)
    ours, plain = (mx.linalg.norm(each(x) - expected).item() for each in (model, rounded))
    assert ours < plain / 4
