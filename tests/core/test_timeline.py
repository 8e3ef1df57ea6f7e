"""BRAZEN_TRACE."""

import json

import pytest

import brazen.core as mx
from cli.commands import environment, python

PROGRAM = """
    import os, brazen.core as mx
    x = mx.arange(6.0).reshape(2, 3)
    mx.eval(mx.tanh(x @ x.T) + 1)
"""


def spans(path):
    return [event for event in json.loads(path.read_text()) if event["ph"] == "X"]


def test_each_kernel_is_a_span_with_its_shapes(tmp_path):
    path = tmp_path / 'a "trace".json'
    path.write_text("An older and much longer file. " * 1000)
    python(PROGRAM, env=environment(BRAZEN_TRACE=path))
    named = {span["name"]: span for span in spans(path)}
    product, chain = named["Matmul"], named["Elementwise"]
    assert product["args"]["detail"] == "float32 (2, 3), float32 (3, 2) -> float32 (2, 2)"
    assert chain["args"]["detail"].startswith("tanh add ")
    assert 0 < product["dur"] <= chain["ts"] - product["ts"]


@pytest.mark.large
@pytest.mark.skipif(not mx.cuda.is_available(), reason="needs a GPU")
def test_the_gpu_has_a_track_of_its_own(tmp_path):
    python(PROGRAM, env=environment(BRAZEN_TRACE=tmp_path / "trace", BRAZEN_DEVICE="gpu"))
    named = {span["name"]: span for span in spans(tmp_path / "trace")}
    assert named["elementwise"]["tid"] == 0
    assert 0 < named["elementwise"]["ts"] - named["Elementwise"]["ts"] < 60e6


@pytest.mark.cpu
def test_a_child_gets_its_own_file_and_a_sudden_end_leaves_it_whole(tmp_path):
    ending = """
    if os.fork() == 0:
        for _ in range(2000):
            mx.eval(mx.cumsum(x))
        os._exit(0)
    os.wait()
    """
    python(PROGRAM + ending, env=environment(BRAZEN_TRACE=tmp_path / "trace"))
    parent, child = ({span["name"] for span in spans(path)} for path in sorted(tmp_path.iterdir()))
    assert ("Matmul" in parent, "Scan" in parent) == (True, False)
    assert ("Matmul" in child, "Scan" in child) == (False, True)


def test_a_path_that_cannot_be_written_is_named(tmp_path):
    result = python(PROGRAM, env=environment(BRAZEN_TRACE=tmp_path / "no" / "trace"), status=1)
    assert "[BRAZEN_TRACE] Cannot write" in result.stderr
    assert "No such file or directory" in result.stderr
