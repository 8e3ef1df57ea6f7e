"""Paths and file objects: laziness, files that change or are something else, and safe saving."""

import gc
import gzip
import io
import os
import resource
import stat
import threading
import time

import numpy as np
import pytest

import brazen.core as mx
from support.saving import FORMATS, load_named, save_named, saved_bytes

# Too large, even compressed, to be read whole when it is opened.
LARGE = np.random.default_rng(0).random(100_000, np.float32)
each_format = pytest.mark.parametrize("kind", FORMATS)


@pytest.fixture
def path(kind, tmp_path):
    """A file whose array "a" is LARGE."""
    path = tmp_path / f"file.{kind}"
    save_named(path, kind, {"a": mx.array(LARGE)})
    return path


def assert_holds(file, kind, expected):
    np.testing.assert_array_equal(np.array(load_named(file, kind)["a"]), expected)


def open_descriptors():
    return len(os.listdir("/proc/self/fd"))


@pytest.mark.parametrize("kind", FORMATS[1:])
def test_each_array_is_read_when_it_is_needed(kind, tmp_path):
    path = tmp_path / f"file.{kind}"
    save_named(path, kind, dict.fromkeys("abc", mx.array(LARGE)))
    gc.collect()
    memory, descriptors = mx.get_active_memory(), open_descriptors()
    arrays = load_named(path, kind)
    assert mx.get_active_memory() == memory
    mx.eval(arrays["b"])
    assert mx.get_active_memory() - memory == LARGE.nbytes
    assert open_descriptors() == descriptors + 1
    mx.async_eval(arrays)
    mx.synchronize()
    assert open_descriptors() == descriptors


def test_small_files_hold_no_descriptor(tmp_path):
    mx.save(tmp_path / "small", mx.arange(3))
    gc.collect()
    before = open_descriptors()
    arrays = [mx.load(tmp_path / "small.npy") for _ in range(20)]
    assert open_descriptors() == before
    (tmp_path / "small.npy").write_bytes(b"")
    assert mx.stack(arrays).tolist() == [[0, 1, 2]] * 20


@each_format
def test_saving_over_a_lazily_loaded_file_keeps_the_data(kind, path):
    saved, kept = load_named(path, kind), load_named(path, kind)
    save_named(path, kind, {"a": saved["a"] * 2})
    assert_holds(path, kind, LARGE * 2)
    path.unlink()
    np.testing.assert_array_equal(np.array(kept["a"]), LARGE)


@each_format
@pytest.mark.parametrize("change", ["truncate", "overwrite"])
def test_a_file_that_changes_in_place_is_an_error(kind, path, change):
    with open(path, "r+b", buffering=0) as file:
        # A change just before the load too, since time stamps are coarse.
        file.write(path.read_bytes()[:1])
        array = load_named(path, kind)["a"]
        file.seek(5000)
        file.truncate() if change == "truncate" else file.write(b"four")
    for _ in range(2):
        with pytest.raises(RuntimeError, match="changed since it was opened"):
            mx.eval(array)


def test_a_loaded_array_is_a_constant_to_transforms(tmp_path):
    mx.save(tmp_path / "w", mx.array([1.0, 2.0]))

    def weighted(x):
        return (x * mx.load(tmp_path / "w.npy")).sum()

    assert mx.grad(weighted)(mx.ones(2)).tolist() == [1, 2]
    assert mx.vmap(weighted)(mx.ones((2, 2))).tolist() == [3, 3]
    compiled = mx.compile(weighted)
    assert [compiled(mx.full((2,), x)).item() for x in (1.0, 2.0)] == [3, 6]


@pytest.mark.parametrize("extension", ["npy", "npz", "safetensors", "gguf"])
@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS pointer"),
        (b"\n<!DOCTYPE html><html><body>404</body></html>", "web page"),
        (b'{"error": "Access is restricted"}', "JSON text"),
        (gzip.compress(b"data", mtime=0), "gzip"),
        (b"Entry not found\xff\x1b", r"starts with 'Entry not found\\xff\\x1b'"),
        (None, "folder"),
    ],
)
def test_what_a_file_really_is_gets_named(extension, contents, message, tmp_path):
    path = tmp_path / f"weights.{extension}"
    path.mkdir() if contents is None else path.write_bytes(contents)
    with pytest.raises((RuntimeError, ValueError), match=message) as caught:
        mx.load(path)
    assert path.name in str(caught.value)


@pytest.mark.parametrize("real", ["npy", "npz", "safetensors", "gguf"])
def test_a_file_of_another_format_gets_named(real):
    data = saved_bytes(real, {"a": mx.ones(2)})
    for claimed in {"npy", "npz", "safetensors", "gguf"} - {real}:
        with pytest.raises((RuntimeError, ValueError), match=f"(?i)it is .*{real} file"):
            mx.load(io.BytesIO(data), claimed)


def test_loading_a_pipe_does_not_wait(tmp_path):
    os.mkfifo(tmp_path / "pipe.npy")
    with pytest.raises(RuntimeError, match="pipe"):
        mx.load(tmp_path / "pipe.npy")


def test_names_and_extensions(tmp_path):
    for kind in FORMATS:
        save_named(str(tmp_path / "x.y"), kind, {"a": mx.ones(1)})
    assert sorted(os.listdir(tmp_path)) == ["x.y.gguf", "x.y.npy", "x.y.npz", "x.y.safetensors"]
    for name in (os.fsdecode(b"\xff $(x).npy"), "n" * 251 + ".npy"):
        mx.save(tmp_path / name, mx.array(7))
        assert np.load(tmp_path / name) == mx.load(tmp_path / name).item() == 7
    with pytest.raises(ValueError, match="zero byte"):
        mx.save(f"{tmp_path}/x.y.npy\0", mx.ones(1))
    with pytest.raises(ValueError, match="zero byte"):
        mx.load(f"{tmp_path}/x.y.npy\0.npy")
    with pytest.raises(ValueError, match="folder"):
        mx.load(tmp_path)


@each_format
def test_a_full_disk_leaves_the_old_file_whole(kind, path):
    replacement = {"a": mx.array(LARGE + 1)}
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        with pytest.raises((RuntimeError, OSError), match="File too large"):
            save_named(path, kind, replacement)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert_holds(path, kind, LARGE)
    assert os.listdir(path.parent) == [path.name]


@each_format
def test_a_failed_evaluation_leaves_the_old_file_whole(kind, path, tmp_path_factory):
    doomed = tmp_path_factory.mktemp("source") / "doomed.npy"
    np.save(doomed, LARGE)
    unreadable = mx.load(doomed)
    doomed.write_bytes(b"")
    with pytest.raises(RuntimeError, match="changed"):
        save_named(path, kind, {"0": mx.array(LARGE), "a": unreadable})
    assert_holds(path, kind, LARGE)
    assert os.listdir(path.parent) == [path.name]


def test_permissions_are_kept_and_new_files_follow_the_umask(tmp_path):
    path = tmp_path / "a.npy"
    previous = os.umask(0o027)
    try:
        mx.save(path, mx.ones(1))
        assert stat.S_IMODE(path.stat().st_mode) == 0o640
        path.chmod(0o664)
        mx.save(path, mx.ones(1))
        assert stat.S_IMODE(path.stat().st_mode) == 0o664
    finally:
        os.umask(previous)


def test_a_read_only_file_is_not_replaced(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tmp_path.chmod(0o777)
    np.save("a.npy", 1)
    os.chmod("a.npy", 0o444)
    user, nobody = os.geteuid(), 65534
    os.seteuid(user or nobody)  # root may write any file.
    try:
        mx.save("b.npy", mx.array(2))
        with pytest.raises(RuntimeError, match="Permission denied"):
            mx.save("a.npy", mx.array(2))
    finally:
        os.seteuid(user)
    assert np.load("a.npy") == 1


def test_links_are_followed(tmp_path):
    (tmp_path / "store").mkdir()
    (tmp_path / "store" / "middle").symlink_to("blob")
    (tmp_path / "link.npy").symlink_to("store/middle")
    for value in (1, 2):  # The first time, there is no blob yet.
        mx.save(tmp_path / "link.npy", mx.array(value))
        assert (tmp_path / "link.npy").is_symlink()
        assert np.load(tmp_path / "store" / "blob") == value
    (tmp_path / "loop.npy").symlink_to("loop.npy")
    with pytest.raises(RuntimeError, match="symbolic links"):
        mx.save(tmp_path / "loop.npy", mx.ones(1))


@each_format
def test_a_pipe_is_written_directly(kind, tmp_path):
    path = tmp_path / f"pipe.{kind}"
    os.mkfifo(path)
    received = []
    # The reader is a thread, so saving must let it run while it waits for room in the pipe.
    reader = threading.Thread(target=lambda: received.append(path.read_bytes()), daemon=True)
    reader.start()
    save_named(path, kind, {"a": mx.array(LARGE)})
    reader.join()
    assert path.is_fifo()
    assert_holds(io.BytesIO(received[0]), kind, LARGE)


class Trickle(io.RawIOBase):
    """Cannot seek, and moves a few bytes at a time."""

    def __init__(self, data=b""):
        self.inner = io.BytesIO(data)

    def readinto(self, buffer):
        return self.inner.readinto(memoryview(buffer)[:7])

    def write(self, data):
        return self.inner.write(data[:7])


@each_format
def test_streams_that_cannot_seek(kind):
    stream = Trickle()
    save_named(stream, kind, {"a": mx.arange(50)})
    assert_holds(Trickle(stream.inner.getvalue()), kind, np.arange(50))


@each_format
def test_a_file_object_is_read_at_once_from_its_position(kind):
    with io.BytesIO() as file:
        file.write(b"before")
        save_named(file, kind, {"a": mx.arange(3)})
        file.seek(6)
        array = load_named(file, kind)["a"]
    assert array.tolist() == [0, 1, 2]


def test_npy_arrays_follow_each_other_in_one_file(tmp_path):
    values = [[1, 2], [], [3]]
    with open(tmp_path / "many.npy", "w+b") as file:
        for value in values:
            mx.save(file, mx.array(value))
        file.seek(0)
        assert [mx.load(file).tolist() for _ in values] == values


def test_unusable_file_objects():
    class Failing(io.BytesIO):
        def write(self, data):
            raise KeyError("write")

        def readinto(self, buffer):
            raise KeyError("read")

    class Dry(io.BytesIO):
        def readinto(self, buffer):
            return 0

    closed = io.BytesIO()
    closed.close()
    for file, error in [
        (Failing(b"x"), KeyError),
        (io.StringIO(), ValueError),
        (closed, RuntimeError),
    ]:
        with pytest.raises(error):
            mx.load(file, "npy")
        with pytest.raises(error):
            mx.save(file, mx.ones(1))
    with pytest.raises(RuntimeError, match="no more data"):
        mx.load(Dry(b"x"), "npy")
    with pytest.raises(ValueError, match="give `format`"):
        mx.load(io.BytesIO())


@pytest.mark.parametrize("waits_at_once", [True, False])
def test_a_background_load_is_whole_whenever_the_program_waits(tmp_path, waits_at_once):
    values = np.random.default_rng(0).integers(0, 256, (17 << 20) + 3, np.uint8)
    np.save(tmp_path / "large.npy", values)
    loaded = mx.load(tmp_path / "large.npy")
    mx.async_eval(loaded)
    if not waits_at_once:
        time.sleep(0.1)
    assert np.array_equal(loaded, values)
