"""What crosses the bus, and which ops leave the GPU, as BRAZEN_TRACE shows them."""

import textwrap

from cli.commands import environment, python
from core.test_timeline import spans

PRELUDE = """
import pickle
import numpy as np
import brazen.core as mx
host = mx.array(np.ones(2000, np.float32))
"""
UP, DOWN = ("upload", "8000 bytes, host to GPU"), ("download", "8000 bytes, GPU to host")


def traced(folder, program, names=("upload", "download")):
    """The names and details of the chosen spans, in order."""
    variables = environment(BRAZEN_DEVICE="gpu", BRAZEN_TRACE=folder / "t", BRAZEN_CUDA_TRACE=0)
    python(PRELUDE + textwrap.dedent(program), env=variables, cwd=folder)
    found = sorted(spans(folder / "t"), key=lambda span: span["ts"])
    return [(span["name"], span["args"]["detail"]) for span in found if span["name"] in names]


def test_arrays_that_are_only_read_cross_once(tmp_path):
    program = """
        made = host + 1
        for x in [made, host] * 2:
            np.array(x), bytes(memoryview(x)), np.from_dlpack(x).sum(), pickle.dumps(x), x.tolist()
            mx.eval(x + 1)
        view = np.asarray(made)
        mx.eval(made + 1)
    """
    assert traced(tmp_path, program) == [UP, DOWN]


def test_a_write_through_a_view_crosses_once(tmp_path):
    program = """
        for x in (host + 1, host):
            np.asarray(x)[0] = 5
            for _ in range(2):
                mx.eval(x + 1)
    """
    assert traced(tmp_path, program) == [UP, DOWN, UP, UP]


def test_a_number_in_the_program_is_not_uploaded(tmp_path):
    program = """
        x, places = mx.arange(6.0).reshape(2, 3), mx.arange(2)[:, None]
        assert mx.put_along_axis(x, places, mx.array(7.0), 1).tolist() == [[7, 1, 2], [3, 7, 5]]
    """
    assert traced(tmp_path, program, names=["upload"]) == []


def test_a_file_is_uploaded_and_a_cpu_op_downloads(tmp_path):
    program = """
        mx.save("x.npy", host)
        mx.eval(mx.exp(mx.load("x.npy"), stream=mx.cpu))
    """
    assert traced(tmp_path, program) == [UP, DOWN]


def test_a_fallback_to_the_cpu_gives_its_op_and_reason(tmp_path):
    program = """
        mx.eval(mx.linalg.inv(mx.eye(2), stream=mx.cpu))
        mx.eval(mx.linalg.inv(mx.eye(2)))
        mx.eval(mx.ones((2,) * 9)[(mx.array([0, 1]),) * 9])
    """
    assert traced(tmp_path, program, ["CPU fallback"]) == [
        ("CPU fallback", "Solve: it has no GPU kernel"),
        ("CPU fallback", "Gather: it has too many index arrays or axes"),
    ]
