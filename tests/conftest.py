import os

import pytest

# NumPy's own threads spin after each call, and would starve ours and the other test processes.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def pytest_addoption(parser):
    parser.addoption(
        "--exact-allocations",
        action="store_true",
        help="cache no GPU memory in tests/cuda, so that a checker sees any access past an array",
    )
    parser.addoption("--slow", action="store_true", help="also run the tests that take minutes")


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and not item.config.getoption("--slow"):
        pytest.skip("takes minutes; `make test-slow` runs it")
    if item.get_closest_marker("model") and os.environ.get("HF_HUB_OFFLINE") == "1":
        pytest.skip("needs a download")


@pytest.fixture(autouse=True)
def on_cpu_if_marked(request, monkeypatch):
    if not request.node.get_closest_marker("cpu"):
        yield
        return
    import brazen.core as mx

    previous = mx.default_device()
    monkeypatch.setenv("BRAZEN_DEVICE", "cpu")  # For child processes.
    mx.set_default_device(mx.cpu)
    yield
    mx.set_default_device(previous)
