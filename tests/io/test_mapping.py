"""Arrays that are mapped from their files."""

import json
import os
import signal
import sys
import textwrap
import threading

import numpy as np
import pytest
import safetensors.numpy

import brazen.core as mx
from cli.commands import call, environment
from support.files import entry, gguf_with_blocks, random_blocks, safetensors_bytes

pytestmark = [pytest.mark.cpu, pytest.mark.usefixtures("steady_memory")]

VALUES = np.arange(1 << 18, dtype=np.float32).reshape(512, 512)


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "weights.safetensors"
    safetensors.numpy.save_file({"w": VALUES, "small": VALUES[0]}, path)
    return path


def mapped(path, **options):
    with mx.mapped_files():
        arrays = mx.load(path, **options)
    mx.eval(arrays)
    return arrays


def is_in_address_space(path):
    with open("/proc/self/maps") as ranges:
        return str(path) in ranges.read()


def test_only_large_arrays_are_mapped_and_only_while_they_live(file):
    before, active = mx.get_mapped_memory(), mx.get_active_memory()
    arrays = mapped(file)
    assert mx.get_mapped_memory() - before == VALUES.nbytes
    assert mx.get_active_memory() - active == VALUES.nbytes + VALUES[0].nbytes
    assert is_in_address_space(file) and mx.array_equal(arrays["w"], mx.array(VALUES))
    del arrays["w"]
    assert not is_in_address_space(file) and mx.get_mapped_memory() == before
    assert arrays["small"].tolist() == VALUES[0].tolist()


def test_nothing_is_mapped_unless_this_thread_asks(file, monkeypatch):
    held = [mx.load(file)]
    with mx.mapped_files():
        thread = threading.Thread(target=lambda: held.append(mx.load(file)))
        thread.start()
        thread.join()
        monkeypatch.setenv("BRAZEN_MMAP", "0")
        held.append(mx.load(file))
    mx.eval(held)
    assert len(held) == 3 and not is_in_address_space(file)


def test_packed_gguf_blocks_are_mapped(tmp_path):
    blocks = random_blocks("Q4_K", (512, 4))
    path = tmp_path / "blocks.gguf"
    path.write_bytes(gguf_with_blocks("Q4_K", blocks))
    weight = mapped(path, packed=True)["w.weight"]
    assert is_in_address_space(path) and bytes(weight) == blocks.tobytes()


def test_the_file_is_never_written(file):
    stored = file.read_bytes()
    donor, updated, exported, shared = (mapped(file)["w"] for _ in range(4))
    donor += 1
    updated[3] = -1.0
    mx.eval(donor, updated)
    np.asarray(exported)[0, 0] = 7
    np.from_dlpack(shared)
    assert np.array_equal(donor, VALUES + 1) and np.array_equal(shared, VALUES)
    assert (updated[3, 5].item(), updated[4, 0].item(), exported[0, 0].item()) == (-1, 2048, 7)
    assert file.read_bytes() == stored


@pytest.mark.parametrize("offset", range(4))
@pytest.mark.parametrize("bits", [3, 4, 8])
def test_tensors_at_any_offset_as_mlx_saves_them(tmp_path, offset, bits):
    dense = mx.random.normal((1024, 768), key=mx.random.key(0))
    copies = mx.quantize(dense.astype(mx.bfloat16), group_size=32, bits=bits)
    header, data = {}, b""
    for name, kind, part in zip("abc", ("U32", "BF16", "BF16"), copies, strict=True):
        header[name] = entry(kind, part.shape, (len(data), len(data) + part.nbytes))
        data += bytes(part.view(mx.uint8))
    text = json.dumps(header).encode()
    path = tmp_path / "unaligned.safetensors"
    path.write_bytes(safetensors_bytes(text + b" " * ((offset - len(text)) % 8), data))

    def uses(*parts):
        form = {"group_size": 32, "bits": bits}
        x, chosen = dense[:64].astype(mx.bfloat16), mx.array([3, 0])
        experts = [part.reshape(4, 256, -1) for part in parts]
        return [
            *(mx.quantized_matmul(x[:rows], *parts, **form) for rows in (1, 5, 64)),
            mx.quantized_matmul(dense.T[:2].astype(mx.bfloat16), *parts, transpose=False, **form),
            mx.gather_qmm(x[:1], *experts, rhs_indices=chosen, **form),
            mx.dequantize(*(part[chosen] for part in parts), **form),
            mx.dequantize(*parts, **form),
            *(parts[0] >> 4, parts[0].max(), parts[0].sum(0), mx.contiguous(parts[0].T)),
        ]

    before = mx.get_mapped_memory()
    arrays = mapped(path)
    aligned = copies[:1] if offset % 2 else copies
    assert mx.get_mapped_memory() - before == sum(part.nbytes for part in aligned)
    assert all(map(mx.array_equal, uses(*(arrays[name] for name in "abc")), uses(*copies)))


@pytest.mark.parametrize("how", ["deleted", "renamed over", "saved over"])
def test_replacing_the_file_does_no_harm(file, how):
    with mx.mapped_files():
        pending = mx.load(file)["w"]
    weight = mapped(file)["w"]
    if how == "deleted":
        file.unlink()
    elif how == "renamed over":
        file.with_name("other").write_bytes(b"other")
        file.with_name("other").replace(file)
    else:
        mx.save_safetensors(file, {"again": weight, "w": -weight})
        assert np.array_equal(safetensors.numpy.load_file(file)["again"], VALUES)
    assert np.array_equal(weight + pending, 2 * VALUES)


def test_a_change_before_the_first_use_is_an_exception(file):
    with mx.mapped_files():
        weight = mx.load(file)["w"]
    os.truncate(file, 1000)
    with pytest.raises(RuntimeError, match=r"weights\.safetensors.*has changed"):
        mx.eval(weight)


PROGRAM = """
import faulthandler, io, mmap, os, resource, sys
import brazen.core as mx

resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
path = sys.argv[1]
with mx.mapped_files():
    w = mx.load(path)["w"]
mx.eval(w)

def overwrite():
    with open(path, "r+b") as file:
        file.seek(500_000)
        file.write(b"new bytes")
"""


def run(path, program, status):
    variables = environment(BRAZEN_DEVICE="cpu", BRAZEN_THREADS=3)
    code = PROGRAM + textwrap.dedent(program)
    return call(sys.executable, "-c", code, path, status=status, env=variables)


ENDINGS = {
    "cut short": "os.truncate(path, 5000); print((w @ w).sum())",
    "cut within its last page": "os.truncate(path, os.stat(path).st_size - 1); print(w[0].sum())",
    "overwritten": "overwrite(); print((w @ w).sum())",
    "in the background": "overwrite(); y = w @ w; mx.async_eval(y); print(y)",
    "read directly": "overwrite(); print(w.tolist())",
    "saved": "overwrite(); mx.save(path + '.npy', w)",
    "under faulthandler": "faulthandler.enable(); overwrite(); print(w.sum())",
    "while it is read": """
        class Overwriting(io.BytesIO):
            def write(self, data):
                overwrite()
                return super().write(data)
        mx.savez(Overwriting(), w, w)
    """,
}


@pytest.mark.parametrize("case", ENDINGS)
def test_using_a_changed_file_ends_the_run_and_names_it(file, case):
    link = file.with_name("link.safetensors")
    link.symlink_to(file)
    done = run(link, ENDINGS[case], status=1)
    assert done.stdout == "" and "cut short or changed in place" in done.stderr
    assert link.name in done.stderr and file.name in done.stderr


def test_a_changed_file_that_is_no_longer_used_does_no_harm(file):
    program = """
        with open(path, "wb") as file:
            mx.save_safetensors(file, {"w": mx.ones(1 << 18)})
        with mx.mapped_files():
            print(mx.load(path)["w"].sum().item())
    """
    assert run(file, program, status=0).stdout == "262144.0\n"


@pytest.mark.parametrize("has_handler", [False, True])
def test_other_bus_errors_are_passed_on(file, has_handler, monkeypatch):
    monkeypatch.setenv("PYTHONFAULTHANDLER", "1" * has_handler)
    program = """
        with open(path + ".own", "w+b") as file:
            file.truncate(10_000)
            own = mmap.mmap(file.fileno(), 0)
            file.truncate(0)
        own[9000]
    """
    done = run(file, program, status=-signal.SIGBUS)
    assert ("Bus error" in done.stderr) == has_handler and file.name not in done.stderr
