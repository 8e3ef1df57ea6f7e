"""all_sum of float32 among ranks on this machine, beside MLX's ring and Open MPI.

Needs Open MPI with mpicc and its headers, UCX, a build with BRAZEN_TESTS, and in BRAZEN_MLX_PYTHON
a Python that has the MLX wheel.
"""

import json
import os
import shutil
import socket
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import results
from common import HERE, best_and_median, count, option_parser, output_of, print_table, speedup

SIZES = {"4 KB": 4 << 10, "256 KB": 256 << 10, "64 MB": 64 << 20}
Measure = Callable[[int], float]


def free_addresses(ranks: int) -> list[str]:
    servers = [socket.create_server(("127.0.0.1", 0)) for _ in range(ranks)]
    addresses = [f"127.0.0.1:{server.getsockname()[1]}" for server in servers]
    for server in servers:
        server.close()
    return addresses


def run_ranks(command: list, backend: str, ranks: int) -> str:
    """What rank 0 prints. Both frameworks are started by hand, so that they are started alike."""
    addresses = free_addresses(ranks)
    with tempfile.NamedTemporaryFile("w") as hostfile, ThreadPoolExecutor(ranks) as pool:
        json.dump([[address] for address in addresses], hostfile)
        hostfile.flush()
        if backend == "ring":
            contract = {"MLX_HOSTFILE": hostfile.name}
        else:
            contract = {"MLX_JACCL_COORDINATOR": addresses[0], "MLX_WORLD_SIZE": str(ranks)}
        contract["BRAZEN_LOCAL_RANKS"] = str(ranks)
        outputs = pool.map(lambda r: output_of(command, MLX_RANK=str(r), **contract), range(ranks))
        return next(iter(list(outputs)))


def mpirun(command: list, ranks: int) -> str:
    flags = ["--allow-run-as-root", "--oversubscribe", "--mca", "pml", "ob1"]
    # Open MPI 5 calls its shared-memory transport sm, and still takes this name for it.
    return output_of(["mpirun", *flags, "--mca", "btl", "self,vader", "-n", ranks, *command])


def compare(group: str, sides: dict[str, Measure], repeats: int) -> None:
    """The last side is the peer, and the ratio is its time over the first's."""
    rows = []
    for label, size in SIZES.items():
        rounds = [[measure(size) * 1e6 for measure in sides.values()] for _ in range(repeats)]
        times = [list(side) for side in zip(*rounds, strict=True)]
        cells = [best_and_median(side, digits=1 if size < 1 << 20 else 0) for side in times]
        *own, peer = sides
        for name, micros in zip(own, times, strict=False):
            results.record(f"`{name}`, {label}", micros, peer, times[-1], "µs", group)
        rows.append([label, *cells, speedup(times[0], times[-1])])
    print_table(["Size", *(f"{name}, us" for name in sides), f"Speed of {next(iter(sides))}"], rows)


def compare_in_python(ranks: int, repeats: int) -> None:
    reference = os.environ.get("BRAZEN_MLX_PYTHON")
    if not reference:
        raise SystemExit("BRAZEN_MLX_PYTHON must name a Python that has the MLX wheel.")

    def side(python: list[str], package: str) -> Measure:
        command = [*python, HERE / "collectives_worker.py", package]
        return lambda size: float(run_ranks([*command, size], "ring", ranks))

    # -I drops PYTHONPATH, through which Brazen's alias could stand in for the wheel.
    sides = {"ring": side([sys.executable], "brazen"), "MLX's ring": side([reference, "-I"], "mlx")}
    compare("collectives from Python", sides, repeats)


def compare_natively(ranks: int, repeats: int) -> None:
    program = Path(
        os.environ.get("BRAZEN_BUILD_DIR") or HERE.parent / "build/wheel", "allreduce_bench"
    )
    if not program.exists():
        raise SystemExit("allreduce_bench has not been built. Use `make bench-collectives`.")
    if not shutil.which("mpicc"):
        raise SystemExit("The peer needs mpicc. Debian's package is libopenmpi-dev.")

    def side(backend: str) -> Measure:
        def measure(size: int) -> float:
            command = [program, "-b", size, "-e", size]
            text = (
                mpirun(command, ranks) if backend == "mpi" else run_ranks(command, backend, ranks)
            )
            return float(text.split()[-3]) * 1e-6

        return measure

    with tempfile.TemporaryDirectory() as folder:
        peer = Path(folder, "open_mpi")
        output_of(["mpicc", "-O2", HERE / "native/open_mpi.c", "-o", peer])
        sides = {backend: side(backend) for backend in ("jaccl", "ring", "mpi")}
        sides["MPI_Allreduce"] = lambda size: float(mpirun([peer, size], ranks))
        compare("collectives from C++", sides, repeats)


def main() -> None:
    parser = option_parser(__doc__, repeats=5)
    parser.add_argument("--ranks", type=count, default=2)
    parser.add_argument("--only", choices=["python", "native"])
    options = parser.parse_args()
    about = f"all_sum of float32 among {options.ranks} ranks on one machine"
    try:
        if options.only != "native":
            compare_in_python(options.ranks, options.repeats)
        if options.only != "python":
            compare_natively(options.ranks, options.repeats)
    finally:
        results.save("collectives", about)


if __name__ == "__main__":
    main()
