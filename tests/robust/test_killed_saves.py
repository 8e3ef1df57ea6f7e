"""A save that is killed or interrupted leaves the old file whole, and nothing beside it."""

import os

import pytest

from robust.programs import run

SAVES = """
        values = mx.random.uniform(shape=(1 << 18,), key=mx.random.key(0))
        SAVES = {
            "a.npy": lambda name, x: mx.save(name, x),
            "a.npz": lambda name, x: mx.savez(name, x),
            "compressed.npz": lambda name, x: mx.savez_compressed(name, x),
            "a.safetensors": lambda name, x: mx.save_safetensors(name, {"a": x}),
            "a.gguf": lambda name, x: mx.save_gguf(name, {"a": x}),
            "function": lambda name, x: mx.export_function(name, lambda y: x + y, mx.array(0.0)),
        }
        mx.eval(values)

        def contents():
            return {name: open(name, "rb").read() for name in os.listdir()}
"""


@pytest.fixture
def in_folder(tmp_path):
    try:
        os.close(os.open(tmp_path, os.O_WRONLY | os.O_TMPFILE))
    except OSError:
        pytest.skip("this file system has no unnamed files")
    return f"{SAVES}\n        os.chdir({str(tmp_path)!r})"


@pytest.mark.parametrize("replaces", [False, True])
def test_a_kill_at_any_point_of_the_data(in_folder, replaces):
    """The limit on a file's size has the system kill the process at an exact byte."""
    program = f"""{in_folder}
        for name, save in SAVES.items():
            if {replaces}:
                save(name, mx.arange(5.0))
            before = contents()
            for byte in (0, 20, 100_000):
                if (child := os.fork()) == 0:
                    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
                    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
                    resource.setrlimit(resource.RLIMIT_FSIZE, (byte, byte))
                    save(name, values[: 1 << 16])
                    os._exit(0)
                assert os.WTERMSIG(os.waitpid(child, 0)[1]) == signal.SIGXFSZ
                assert contents() == before, (name, byte, os.listdir())
        print(len(os.listdir()))
    """
    assert run(program, BRAZEN_THREADS=1) == ["6" if replaces else "0"]


@pytest.mark.parametrize("rounds", [1, pytest.param(30, marks=pytest.mark.slow)])
@pytest.mark.parametrize("how", ["SIGKILL", "SIGINT"])
def test_a_signal_at_a_random_moment_leaves_one_version_whole(in_folder, how, rounds):
    program = f"""{in_folder}
        import random
        random.seed(0)
        versions = [values[: 1 << 16], values[1 << 16 : 1 << 18]]
        for name, save in SAVES.items():
            whole = [save(name, x) or contents()[name] for x in versions]
            for _ in range({rounds}):
                reader, writer = os.pipe()
                if (child := os.fork()) == 0:
                    try:
                        os.write(writer, b"!")
                        while True:
                            for x in versions:
                                save(name, x)
                    except KeyboardInterrupt:
                        os._exit(0)
                os.read(reader, 1)
                time.sleep(random.uniform(0, 0.02))
                os.kill(child, signal.{how})
                assert os.waitpid(child, 0)[1] == {9 if how == "SIGKILL" else 0}
                found = contents()
                assert found.pop(name) in whole
                # A kill can fall between naming a file and renaming or removing it.
                assert all(data in [b"", *whole] and {how == "SIGKILL"} for data in found.values())
                for other in found:
                    os.remove(other)
            os.remove(name)
        print("done")
    """
    assert run(program, BRAZEN_THREADS=1) == ["done"]
