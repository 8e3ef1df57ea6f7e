"""Arrays that pass between the CPU, the GPU and other libraries."""

import pickle
import threading

import numpy as np
import pytest

import brazen.core as mx


def on_gpu(values):
    result = mx.array(values) + 0
    mx.eval(result)
    return result


def test_ops_on_either_device_read_each_others_results():
    x = mx.arange(6.0).reshape(2, 3)
    y = mx.add(x.T, 1, stream=mx.cpu)
    z = mx.multiply(y[::-1] * 2, x.T, stream=mx.cpu)
    host = np.arange(6.0).reshape(2, 3).T
    np.testing.assert_array_equal(z + y, (host + 1)[::-1] * 2 * host + host + 1)


def test_a_host_array_crosses_once():
    x = mx.array(np.ones(1 << 16, np.float32))
    before = mx.get_active_memory()
    for _ in range(3):
        mx.eval(x + 1)
        assert mx.get_active_memory() - before == x.nbytes


def test_broadcast_scalars_take_no_memory():
    before = mx.get_active_memory()
    x = mx.broadcast_to(mx.array(0), (1 << 20, 1 << 20)).T[5:]
    mx.eval(x)
    assert mx.get_active_memory() == before
    assert (x[:2, :2] + 1).tolist() == [[1, 1], [1, 1]]


@pytest.mark.parametrize("make", [mx.array, on_gpu])
def test_writes_through_a_numpy_view_reach_the_gpu(make):
    x = make([1, 2, 3])
    assert (x * 2).tolist() == [2, 4, 6]
    view = np.array(x, copy=False)
    view[0] = 5
    assert (x * 2).tolist() == [10, 4, 6]
    view[1] = 7
    del view
    assert (x * 2).tolist() == [10, 14, 6]
    assert x.tolist() == [5, 7, 3]


def test_a_numpy_view_keeps_its_values():
    x = on_gpu([1, 2, 3])
    view = np.array(x, copy=False)
    x += 1
    assert (x.tolist(), view.tolist()) == ([2, 3, 4], [1, 2, 3])


def test_borrowed_memory_is_read_afresh():
    host = np.ones(4, np.float32)
    x = mx.asarray(host, copy=False)
    mx.eval(x + 1)
    host[0] = 9
    assert (x + 1).tolist() == [10, 2, 2, 2]


def test_files_and_pickles(tmp_path):
    x = on_gpu(np.arange(4000, dtype=np.float32).reshape(40, 100))
    mx.save_safetensors(tmp_path / "x.safetensors", {"x": x, "column": x[:, 3]})
    loaded = mx.load(tmp_path / "x.safetensors")
    assert mx.array_equal(loaded["x"], x)
    assert mx.array_equal(loaded["column"], x[:, 3])
    assert mx.array_equal(pickle.loads(pickle.dumps(x.T)), x.T)


def test_a_cache_is_updated_in_place():
    cache = mx.zeros((8, 256, 64)) + 1
    mx.eval(cache)
    mx.reset_peak_memory()
    before = mx.get_active_memory()
    for step in range(4):
        cache[:, step : step + 1] = mx.full((8, 1, 64), step + 2.0) * 1
        mx.async_eval(cache[:, : step + 1] * 2)
    mx.synchronize()
    assert cache[0, :5, 0].tolist() == [2, 3, 4, 5, 1]
    assert mx.get_peak_memory() - before < cache.nbytes // 2


def test_threads_share_arrays():
    x, results = mx.arange(100) * 2, {}

    def work(number):
        with mx.stream(mx.gpu):
            results[number] = [(x + number + step)[7].item() for step in range(20)]

    threads = [threading.Thread(target=work, args=(number,)) for number in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == {number: [14 + number + step for step in range(20)] for number in range(4)}


def test_dlpack_with_ourselves_and_numpy():
    x = on_gpu([1.0, 2.0, 3.0])
    assert x.__dlpack_device__() == (2, 0)
    assert np.from_dlpack(x).tolist() == [1, 2, 3]
    before = mx.get_active_memory()
    shared = mx.from_dlpack(x.__dlpack__(stream=1), copy=False)
    assert mx.get_active_memory() == before
    reverse = mx.from_dlpack(x[::-1].__dlpack__(stream=1))
    del x
    assert (shared + reverse).tolist() == [4, 4, 4]


@pytest.mark.large
def test_dlpack_with_pytorch_makes_no_copy():
    torch = pytest.importorskip("torch")
    x = mx.arange(6).reshape(2, 3).astype(mx.bfloat16).T
    tensor = torch.from_dlpack(x)
    assert (tensor.device.type, tensor.stride()) == ("cuda", (1, 3))
    assert tensor.tolist() == x.tolist()
    tensor += 1
    torch.cuda.synchronize()
    assert x.tolist() == (x + 0).tolist() == [[1, 4], [2, 5], [3, 6]]

    source = torch.arange(4.0, device="cuda")
    shared, copied = mx.from_dlpack(source, copy=False), mx.array(source)
    source *= 2
    torch.cuda.synchronize()
    assert (shared + 1).tolist() == [1, 3, 5, 7]
    assert copied.tolist() == source.div(2).tolist()
    assert torch.from_dlpack(mx.ones((2, 2))).device.type == "cuda"
