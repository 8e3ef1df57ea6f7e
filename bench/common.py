"""What the benchmarks share. It needs only the standard library, so a peer's Python can load it."""

import argparse
import contextlib
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from llama_cpp import PEERS

HERE = Path(__file__).resolve().parent

# These benchmarks, and the processes that they start, measure the CPU. gpu/ has the others.
os.environ["BRAZEN_DEVICE"] = "cpu"


def log(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def output_of(command: list, **environment: str) -> str:
    """Run a command and return what it prints. Its errors are shown only if it fails."""
    words = [str(word) for word in command]
    result = subprocess.run(words, capture_output=True, text=True, env=os.environ | environment)
    if result.returncode != 0:
        raise SystemExit(f"{result.stderr}\n{' '.join(words)} failed ({result.returncode}).")
    return result.stdout


def read_ceiling(threads: int) -> float:
    """The machine's memory read rate in GB/s."""
    PEERS.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=PEERS) as folder:
        program = Path(folder, "read_ceiling")
        flags = ["-std=c++20", "-O3", "-march=native", "-pthread"]
        output_of(
            [os.environ.get("CXX", "c++"), *flags, HERE / "native/read_ceiling.cpp", "-o", program]
        )
        return float(output_of([program, threads]))


def print_table(header: list[str], rows: list[list[str]]) -> None:
    for row in (header, ["---"] + ["---:"] * (len(header) - 1), *rows):
        print(f"| {' | '.join(row)} |")
    print()


def best_and_median(values: list[float], best: Callable = min, digits: int = 2) -> str:
    return f"{best(values):.{digits}f} ({statistics.median(values):.{digits}f})"


def speedup(ours: list[float], theirs: list[float]) -> str:
    """How many times faster `ours` is, by the best times and then by the median ones."""
    best, typical = (pick(theirs) / pick(ours) for pick in (min, statistics.median))
    return f"{best:.2f}x ({typical:.2f}x)"


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    """The seconds that `work` takes, and its result."""
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def count(text: str) -> int:
    """An argparse type for a whole number of at least 1."""
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is less than 1")
    return int(text)


def option_parser(description: str, repeats: int) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--repeats", type=count, default=repeats)
    parser.add_argument("--threads", type=count, default=len(os.sched_getaffinity(0)))
    return parser


def describe_brazen() -> str:
    import brazen.core as mx

    device = mx.device_info(mx.cpu)
    return f"{device['device_name']}, {device['instruction_set']}"


def torch_python(*packages: str) -> str:
    """The Python that runs PyTorch's side, after checking that it has `packages`."""
    python = os.environ.get("BRAZEN_TORCH_PYTHON") or sys.executable
    probe = (
        "import sys, importlib.util as u; print(*(p for p in sys.argv[1:] if not u.find_spec(p)))"
    )
    try:
        missing = output_of([python, "-c", probe, *packages]).strip()
    except OSError as error:
        raise SystemExit(f"BRAZEN_TORCH_PYTHON names no Python that runs: {error}") from None
    if missing:
        raise SystemExit(
            f"This benchmark's peer needs packages that {python} lacks: {missing}. Install them, "
            "or set BRAZEN_TORCH_PYTHON to a Python that has them."
        )
    return python


class Worker:
    """A process that holds one side of a comparison, and answers requests through a `Channel`.

    It is stopped between requests: idle thread pools spin, and would slow the other side's turn.
    """

    def __init__(self, command: list, threads: int) -> None:
        self._words = [str(word) for word in command]
        limits = dict.fromkeys(("BRAZEN_THREADS", "OMP_NUM_THREADS"), str(threads))
        self._process = subprocess.Popen(
            self._words,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | limits,
            # In a group of its own, the kernel wakes it to exit if this process is killed.
            process_group=0,
        )

    def __enter__(self) -> "Worker":
        # A time limit must reach `__exit__`, or a long request would slow the next benchmark.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit("Ended early."))
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.wait()

    @contextlib.contextmanager
    def awake(self) -> Iterator[None]:
        self._process.send_signal(signal.SIGCONT)
        yield
        self._process.send_signal(signal.SIGSTOP)

    def ask(self, request: Any = None) -> Any:
        try:
            with self.awake():
                print(json.dumps(request), file=self._process.stdin, flush=True)
                answer = self._process.stdout.readline()
        except BrokenPipeError:
            answer = ""
        if not answer:
            raise SystemExit(f"{' '.join(self._words)} failed ({self._process.wait()}).")
        return json.loads(answer)

    def peak_resident_bytes(self) -> int:
        status = Path(f"/proc/{self._process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024


class Channel:
    """A worker's end. It takes over standard output, and discards what libraries print there."""

    def __init__(self) -> None:
        self._answers = os.fdopen(os.dup(sys.stdout.fileno()), "w")
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())

    def request(self) -> Any:
        """Wait for the next request, and exit if there will be none."""
        return json.loads(sys.stdin.readline() or sys.exit())

    def answer(self, value: Any) -> None:
        print(json.dumps(value), file=self._answers, flush=True)
