"""`brazen info`: what this installation runs on."""

import textwrap

import brazen
import brazen.core as mx
from brazen.integrations.hook import is_enabled
from brazen.integrations.table import SUBSTITUTIONS


def print_info() -> None:
    """Print the version, the processor and its use, the back ends, and the substitutions."""
    device = mx.device_info(mx.Device(mx.cpu))
    rows = {
        "version": brazen.__version__,
        "MLX API level": mx.__version__,
        "processor": f"{device['device_name']} ({device['architecture']})",
        "instruction set": device["instruction_set"],
        "threads": device["threads"],
        "memory": f"{int(device['total_memory']) / 1e9:.1f} GB",
        **{f"{name} back end": state for name, state in mx.backends().items()},
    }
    if gpu := mx.device_info(mx.Device(mx.gpu)):
        size = int(gpu["total_memory"]) / 1e9
        rows["GPU"] = f"{gpu['device_name']} ({gpu['architecture']}, {size:.1f} GB)"
    rows["default device"] = mx.default_device().type.name
    names = ", ".join(sorted(row.name for row in SUBSTITUTIONS))
    rows["substitutions"] = textwrap.fill(names, 100) if is_enabled() else "turned off"
    width = max(map(len, rows))
    for label, value in rows.items():
        print(f"{label:{width}}  {value}".replace("\n", "\n" + " " * (width + 2)))
