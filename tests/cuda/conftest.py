import pytest

import brazen.core as mx


@pytest.fixture(autouse=True)
def on_gpu(request):
    """Tests in this folder run on the GPU, unless they are marked `no_gpu`."""
    if request.node.get_closest_marker("no_gpu"):
        yield
        return
    if not mx.cuda.is_available():
        pytest.skip(f"needs a GPU: {mx.backends()['cuda']}")
    with mx.stream(mx.gpu):
        if request.config.getoption("--exact-allocations"):
            mx.set_cache_limit(0)
        yield
