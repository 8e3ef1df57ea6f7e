"""A convolution in NumPy that does insert its zeros, as a reference."""

import numpy as np


def convolved(x, w, stride=1, padding=0, kernel_dilation=1, input_dilation=1, groups=1, flip=False):
    spatial = x.ndim - 2
    ends = np.broadcast_to(padding, (2, spatial))
    stride, kernel_dilation, input_dilation = (
        np.broadcast_to(setting, spatial) for setting in (stride, kernel_dilation, input_dilation)
    )
    for axis, (before, after), step in zip(range(1, 4), ends.T, input_dilation, strict=False):
        rows = np.moveaxis(x, axis, 0)
        spread = np.zeros(((len(rows) - 1) * step + 1, *rows.shape[1:]), x.dtype)
        spread[::step] = rows
        spread = np.pad(spread, [(max(before, 0), max(after, 0))] + [(0, 0)] * (x.ndim - 1))
        x = np.moveaxis(spread[max(-before, 0) : len(spread) - max(-after, 0)], 0, axis)
    axes = tuple(range(1, spatial + 1))
    spans = (np.array(w.shape[1:-1]) - 1) * kernel_dilation + 1
    windows = np.lib.stride_tricks.sliding_window_view(x, spans, axes)
    windows = windows[
        (slice(None), *(slice(None, None, n) for n in (*stride, 1, *kernel_dilation)))
    ]
    positions, depth = windows.shape[: spatial + 1], np.prod(w.shape[1:])
    weights = np.moveaxis(np.flip(w, axes) if flip else w, -1, 1)
    products = windows.reshape(np.prod(positions), groups, depth).swapaxes(0, 1) @ weights.reshape(
        groups, len(w) // groups, depth
    ).swapaxes(1, 2)
    return products.swapaxes(0, 1).reshape(*positions, len(w))
