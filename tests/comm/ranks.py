"""Starts comm_rank.cpp as the ranks of a job, gives each a script and reads what came of it."""

import contextlib
import json
import os
import socket
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from support.tools import require, require_back_end

ROOT = Path(__file__).resolve().parents[2]
# Far above any honest run on a loaded machine; it only turns a hang into a failure.
TIMEOUT_S = 120
DTYPES = [
    *("bool", "uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64"),
    *("float16", "float32", "float64", "bfloat16", "complex64"),
]
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
# Shared memory alone, which spares the search for network hardware.
MPI_SETTINGS = {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self,vader"}


def program(name):
    """A program of a build with BRAZEN_TESTS: that of `make test`, or of BRAZEN_BUILD_DIR."""
    path = Path(os.environ.get("BRAZEN_BUILD_DIR") or ROOT / "build/wheel", name)
    require(f"{name}, which `make test` builds", path.exists())
    return path


@dataclass
class Step:
    """A line of a rank's script and, after the job, its outcome."""

    line: str
    block: bytes = b""
    status: str | None = None  # ok, invalid or failed
    text: str = ""
    seconds: float = 0


def call(op, data=b"", dtype="uint8", peer=0, size=None, in_at=0, out_at=0):
    """A call on `size` bytes, whose buffers start at offsets in `data`."""
    size = len(data) if size is None else size
    return Step(f"{op} {DTYPES.index(dtype)} {peer} {size} {in_at} {out_at} {len(data)}", data)


class Job(contextlib.ExitStack):
    """On exit it ends the processes that it started."""

    def __init__(self, folder, backend, size, connections=1, **environment):
        super().__init__()
        require_back_end(backend)
        self.folder, self.backend, self.size = folder, backend, size
        self.addresses = [[self.reserve() for _ in range(connections)] for _ in range(size)]
        self.environment = {"BRAZEN_JOB_SECRET": "sesame", **environment}
        self.scripts = [[] for _ in range(size)]
        self.processes = {}
        self.arguments = []

    def reserve(self):
        """A rank can listen on a port that is held this way, and nobody else is given it."""
        holder = self.enter_context(socket.socket())
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{holder.getsockname()[1]}"

    def add(self, rank, step):
        step = Step(step) if isinstance(step, str) else step
        self.scripts[rank].append(step)
        return step

    def add_to_all(self, line):
        return [self.add(rank, line) for rank in range(self.size)]

    def _contract(self, rank):
        if self.backend == "mpi":
            return MPI_SETTINGS
        variables = {"MLX_RANK": str(rank)}
        if self.backend == "ring":
            hostfile = self.folder / f"{rank}.json"
            hostfile.write_text(json.dumps(self.addresses))
            return variables | {"MLX_HOSTFILE": str(hostfile)}
        if self.backend == "nccl":
            host, port = self.addresses[0][0].split(":")
            size = str(self.size)
            return variables | {"MLX_WORLD_SIZE": size, "NCCL_HOST_IP": host, "NCCL_PORT": port}
        return variables | {
            "MLX_JACCL_COORDINATOR": self.addresses[0][0],
            "MLX_IBV_DEVICES": json.dumps([[None] * self.size] * self.size),
            "MLX_JACCL_RING": str(int(self.backend == "jaccl-ring")),
        }

    def _write_script(self, rank):
        steps = self.scripts[rank]
        (self.folder / f"{rank}.script").write_text("\n".join(step.line for step in steps))
        (self.folder / f"{rank}.in").write_bytes(b"".join(step.block for step in steps))

    def start(self, rank, prefix=(), **environment):
        self._write_script(rank)
        with open(self.folder / f"{rank}.errors", "w") as errors:
            process = subprocess.Popen(
                [*prefix, program("comm_rank"), self.folder, *self.arguments],
                env=os.environ | self._contract(rank) | self.environment | environment,
                stdin=subprocess.PIPE,
                stdout=errors,
                stderr=errors,
            )
        self.enter_context(process)
        # mpirun must live to end its ranks, and a stopped rank heeds nothing less than a kill.
        self.callback(process.terminate if self.backend == "mpi" else process.kill)
        self.processes[rank] = process
        return process

    def start_all(self):
        if self.backend == "mpi":
            for rank in range(1, self.size):
                self._write_script(rank)
            self.start(0, [*MPIRUN, "-n", str(self.size)])
        else:
            for rank in range(self.size):
                self.start(rank)

    def connect(self, rank):
        """To a rank, as soon as it listens."""
        host, port = self.addresses[rank][0].split(":")
        deadline = time.monotonic() + TIMEOUT_S
        while time.monotonic() < deadline:
            with contextlib.suppress(ConnectionRefusedError):
                return socket.create_connection((host, int(port)), TIMEOUT_S)
            time.sleep(0.01)
        raise TimeoutError(self.addresses[rank])

    def _log(self, rank):
        path = self.folder / f"{rank}.log"
        return path.read_text().splitlines() if path.exists() else []

    def wait_for_steps(self, *counts):
        """Until every rank has been through that many: one number for all, or one for each."""
        counts = counts * (self.size // len(counts))
        deadline = time.monotonic() + TIMEOUT_S
        while any(len(self._log(rank)) < count for rank, count in enumerate(counts)):
            assert time.monotonic() < deadline
            assert all(process.poll() is None for process in self.processes.values())
            time.sleep(0.01)

    def finish(self, ranks=None):
        """Waits for the processes, fills in the steps and gives the exit codes."""
        codes = [self.processes[rank].wait(TIMEOUT_S) for rank in ranks or sorted(self.processes)]
        for rank, steps in enumerate(self.scripts):
            if not (lines := self._log(rank)):
                continue
            with open(self.folder / f"{rank}.out", "rb") as results:
                for step, line in zip(steps, lines, strict=False):
                    seconds, step.status, step.text = line.split(" ", 2)
                    step.seconds = float(seconds)
                    if step.status == "ok":
                        step.block = results.read(len(step.block))
            for suffix in ("in", "out"):
                (self.folder / f"{rank}.{suffix}").unlink()
        return codes

    def errors(self, rank):
        return (self.folder / f"{rank}.errors").read_text()

    def run(self):
        """Runs ranks that must all exit cleanly."""
        self.start_all()
        assert not any(self.finish()), [self.errors(rank) for rank in self.processes]

    def assert_all_ok(self):
        for rank, steps in enumerate(self.scripts):
            for step in steps:
                assert step.status == "ok", (rank, step.line, step.text)
