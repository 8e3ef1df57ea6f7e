"""Devices, streams, memory controls, settings, and the group of one."""

import threading

import pytest

import brazen.core as mx
from core.snippets import agreement_test

VALID = """
    [repr(x) for x in (mx.cpu, mx.Device(mx.gpu, 1), mx.default_device(), mx.Device(mx.cpu).type)]
    d = mx.default_device(); d == mx.cpu, mx.cpu == d, d != mx.gpu, d == mx.Device(mx.cpu, 1)
    s = mx.default_stream(mx.cpu); repr(s), s == mx.default_stream(s.device), s == 0
    s = mx.new_stream(mx.cpu); s == mx.new_stream(mx.cpu), s.device == mx.cpu, mx.exp(v, stream=s)
    s = mx.new_thread_local_stream(mx.cpu); s == s, mx.exp(v, stream=s), mx.synchronize(s)
    mx.device_count(mx.cpu), mx.is_available(mx.cpu), mx.is_available(mx.Device(mx.cpu, 3))
    mx.device_info()["architecture"], mx.device_info(mx.cpu) == mx.device_info()
    mx.metal.is_available(), mx.metal.is_nax_available(), mx.cuda.get_arch_list()
    g = mx.distributed.init(); g.rank(), g.size(), mx.distributed.all_sum(1, group=g)
    d = mx.distributed; d.is_available(), d.is_available("ring"), d.is_available("pigeon")
    mx.distributed.init(backend="ring").size()
    d = mx.distributed; [f(m) for f in (d.all_max, d.all_min, d.all_gather, d.sum_scatter)]
"""

INVALID = """
    mx.stream(None)
    mx.exp(v, stream="cpu")
    mx.set_default_stream(mx.cpu)
    mx.set_cache_limit(-1)
    mx.get_array_buffer_size(v + 1)
    mx.distributed.init(strict=True)
    mx.distributed.init(backend="carrier pigeon")
    mx.distributed.init().split(0)
    mx.distributed.send(v, 0)
    mx.distributed.recv((1,), mx.int32, 0)
    mx.distributed.recv_like(v, 0)
"""


test_calls_match_the_wheel = pytest.mark.cpu(agreement_test(VALID, INVALID))


@pytest.mark.parametrize(
    "use",
    [
        mx.default_stream,
        mx.new_stream,
        mx.new_thread_local_stream,
        mx.set_default_device,
        mx.stream,
        mx.synchronize,
        lambda device: mx.zeros(1, stream=device),
    ],
)
def test_a_missing_device_is_an_error(use):
    missing = mx.Device(mx.gpu, 99)
    assert mx.device_info(missing) == {}
    with pytest.raises(ValueError, match="no GPU with index 99"):
        use(missing)


def test_stream_blocks_nest_and_survive_errors():
    original, inner = mx.default_stream(mx.cpu), mx.new_stream(mx.cpu)
    context = mx.stream(inner)
    with pytest.raises(KeyError), context:
        with mx.stream(original), context:
            assert mx.default_stream(mx.cpu) == inner
        assert mx.default_stream(mx.cpu) == inner
        raise KeyError
    assert mx.default_stream(mx.cpu) == original


def test_a_thread_local_stream_differs_between_threads():
    name = mx.new_thread_local_stream(mx.cpu)
    seen = []

    def look():
        with mx.stream(name):
            seen.append(mx.default_stream(mx.cpu))

    look()
    look()
    thread = threading.Thread(target=look)
    thread.start()
    thread.join()
    assert seen[0] == seen[1] != seen[2]
    assert len(set(seen)) == 2


def test_memory_figures_follow_an_array():
    mx.clear_cache()
    mx.reset_peak_memory()
    before = mx.get_active_memory()
    a = mx.ones(2**20, mx.uint8)
    mx.eval(a)
    assert mx.get_peak_memory() >= mx.get_active_memory() >= before + 2**20
    del a
    assert mx.get_cache_memory() >= 2**20
    mx.clear_cache()
    assert mx.get_cache_memory() == 0


@pytest.mark.parametrize("setter", [mx.set_cache_limit, mx.set_memory_limit, mx.set_wired_limit])
def test_setting_a_limit_gives_the_previous_one(setter):
    original = setter(2**33)
    assert setter(original) == 2**33


def test_buffer_size_counts_shared_memory_once():
    a = mx.ones(2**14)
    tree = [a, {"view": a[2:]}, "text"]
    mx.eval(tree)
    tree.append(tree)
    assert mx.get_array_buffer_size(tree, a) == mx.get_array_buffer_size(tree[1]) == a.nbytes


def test_metal_keeps_its_old_names_and_refuses_the_rest():
    with pytest.warns(DeprecationWarning, match="use get_peak_memory"):
        assert mx.metal.get_peak_memory() == mx.get_peak_memory()
    with pytest.raises(RuntimeError, match="no Metal device"):
        mx.metal.start_capture("trace.gputrace")


def test_settings_override_the_environment(monkeypatch):
    name = "BRAZEN_TEST_SETTING"
    assert mx.config.get(name, 3) == 3
    monkeypatch.setenv(name, "many")
    with pytest.raises(ValueError, match="not an integer"):
        mx.config.get(name, 3)
    monkeypatch.setenv(name, "4")
    with mx.config.scoped_update(**{name: 5}):
        assert mx.config.get(name, 3) == 5
    assert mx.config.get(name, 3) == 4
    mx.config.update(name + "_2", 6)
    assert mx.config.get(name + "_2", 3) == 6


def test_a_strict_init_says_how_to_launch():
    with pytest.raises(RuntimeError, match="brazen launch"):
        mx.distributed.init(strict=True, backend="ring")
