"""llama.cpp's side: its server, with the settings that are fastest on this machine."""

import contextlib
import itertools
import json
import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from http.client import HTTPConnection
from pathlib import Path

import llama_cpp
from common import log
from lm_models import model_path

from serving import clients as http_clients
from serving import load
from serving.clients import HOST

# Each is tried both ways.
CHOICES = (
    ("--flash-attn on", "--flash-attn off"),
    ("--repack", "--no-repack"),
    ("--kv-unified", "--no-kv-unified"),
)
# No prompt comes twice, so saving them would only cost time.
FIXED = "--load-mode none --cache-ram 0 --top-k 1 --samplers top_k --offline"
TRIAL_SCALE = 0.125


def _free_port() -> int:
    with socket.create_server((HOST, 0)) as probe:
        return probe.getsockname()[1]


def _is_ready(port: int) -> bool:
    with contextlib.closing(HTTPConnection(HOST, port)) as connection:
        try:
            connection.request("GET", "/health")
            return connection.getresponse().status == 200
        except OSError:
            return False


@contextlib.contextmanager
def serving(model: Path, settings: str, clients: int, threads: int, scale: float) -> Iterator[int]:
    """Runs the server, and gives its port."""
    port = _free_port()
    context = clients * (int(scale * (load.PROMPT_TOKENS[1] + load.ANSWER_TOKENS[1])) + 8)
    flags = {"model": model, "host": HOST, "port": port, "threads": threads}
    flags |= {"parallel": clients, "ctx-size": context}
    words = [word for name, value in flags.items() for word in (f"--{name}", str(value))]
    command = [llama_cpp.BINARIES / "llama-server", *words, *f"{FIXED} {settings}".split()]
    # Unmapped, and with this tunable, its weights get huge pages as ours do.
    environment = os.environ | {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
    with (
        tempfile.TemporaryFile("w+", errors="replace") as output,
        subprocess.Popen(command, stdout=output, stderr=output, env=environment) as process,
    ):
        try:
            while not _is_ready(port):
                if process.poll() is not None:
                    output.seek(0)
                    raise SystemExit(f"{output.read()}\nllama-server failed to start.")
                time.sleep(0.1)
            yield port
        finally:
            process.kill()


def best_settings(size: str, name: str, clients: int, threads: int, retune: bool) -> str:
    """Found once, on a model with fewer layers and with shorter requests, and cached."""

    def rate(settings: str) -> float:
        trial = model_path(f"{size}-trial", name)
        with serving(trial, settings, clients, threads, TRIAL_SCALE) as port:
            works = [load.work_of(clients, seed, TRIAL_SCALE) for seed in range(2)]
            best = max(load.rate(work, http_clients.run(port, clients, work)) for work in works)
        log(f"llama-server with {settings}: {best:.0f} tok/s")
        return best

    cached = llama_cpp.ROOT / f"settings-server-{size}-{name}-{clients}-t{threads}.json"
    if retune or not cached.exists():
        cached.write_text(json.dumps(max(map(" ".join, itertools.product(*CHOICES)), key=rate)))
    return json.loads(cached.read_text())
