"""A new scalar function, loss, layer or `linalg` function must join the sweep, or say why not."""

import inspect
import re

import brazen.core as mx
from brazen import nn
from docs.pages import ROOT
from numerics import cases, test_linalg

SWEPT = {case.name for case in cases.CASES}

SCALAR_FUNCTIONS_LEFT_OUT = {
    # They round nothing, or have tests of every kind of value in ops/test_elementwise.py.
    *["astype", "imag", "conjugate", "to_fp8", "from_fp8", "quotient"],
    # Only derivatives and norms use them.
    *["divide_no_nan", "unit"],
}

# They only join other layers, or are products and lookups, which sum in float32.
LAYER_FILES_LEFT_OUT = {
    *["base", "containers", "convolution", "convolution_transpose", "distributed", "embedding"],
    *["_fully_sharded", "linear", "quantized", "transformer"],
}
# test_layers.py has their extreme cases, or they do no arithmetic on their input.
LAYERS_LEFT_OUT = {
    *["Dropout", "Dropout2d", "Dropout3d", "Upsample", "RNN", "GRU", "LSTM", "ALiBi"],
    *["MaxPool1d", "MaxPool2d", "MaxPool3d", "RoPE", "SinusoidalPositionalEncoding"],
}


def public(module):
    return {name: item for name, item in vars(module).items() if callable(item) and name[0] != "_"}


def test_every_scalar_function_of_floats_is_swept():
    table = (ROOT / "src/core/scalar/table.inc").read_text()
    rows = re.findall(r"^BRAZEN_SCALAR\((\w+), \d, (\w+)", table, re.MULTILINE)
    names = {name for name, rule in rows if rule not in ("kTest", "kLogical", "kBits", "kShift")}
    assert names - SWEPT == SCALAR_FUNCTIONS_LEFT_OUT


def test_every_loss_is_swept():
    losses = public(nn.losses).items()
    names = {name for name, item in losses if item.__module__ == nn.losses.__name__}
    assert len(names) >= 14
    assert names - SWEPT == set()


def test_every_activation_and_layer_is_swept():
    names = set()
    for name, item in public(nn.layers).items():
        file = item.__module__.rpartition(".")[2]
        applies_a_function = file == "activations" and inspect.isclass(item)
        if file not in LAYER_FILES_LEFT_OUT and not applies_a_function:
            names.add(name)
    assert names - SWEPT == LAYERS_LEFT_OUT


def test_every_linalg_function_is_swept():
    swept = {case[0] for case in test_linalg.CASES} | set(test_linalg.SPECTRA) | test_linalg.OTHERS
    assert set(public(mx.linalg)) == swept
