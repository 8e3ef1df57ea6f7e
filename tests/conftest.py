import gc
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
    parser.addoption(
        "--last-skipped", action="store_true", help="run only the tests that the last run skipped"
    )


def pytest_terminal_summary(terminalreporter, config):
    if hasattr(config, "cache") and not hasattr(config, "workerinput"):
        skipped = terminalreporter.stats.get("skipped", [])
        config.cache.set("brazen/skipped", [report.nodeid for report in skipped])


def pytest_collection_modifyitems(config, items):
    if config.getoption("--last-skipped"):
        skipped = set(config.cache.get("brazen/skipped", []))
        # A module that was skipped whole is listed by its path.
        items[:] = [item for item in items if {item.nodeid, item.nodeid.split("::")[0]} & skipped]


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and not item.config.getoption("--slow"):
        pytest.skip("takes minutes; `make test-slow` runs it")
    if item.get_closest_marker("model") and os.environ.get("HF_HUB_OFFLINE") == "1":
        pytest.skip("needs a download")


@pytest.fixture(autouse=True, scope="module")
def frozen_heap():
    """Otherwise each full collection takes a second, walking every test and imported package."""
    gc.collect()
    gc.freeze()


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


@pytest.fixture
def steady_memory():
    """Nothing that an earlier test left behind is freed during this one."""
    import brazen.core as mx

    mx.synchronize()
    gc.disable()
    yield
    gc.enable()
