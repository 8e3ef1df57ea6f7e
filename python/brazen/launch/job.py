"""What each back end's ranks must be told, and on which host each runs."""

from __future__ import annotations

import ipaddress
import itertools
import json
import os
import secrets
import shlex
import shutil
import sys
from dataclasses import dataclass, field

from brazen.launch.hostfile import Host

LAST_PORT = 65535

# A rank must not take the place that an outer job, or a shell's profile, describes.
CONTRACT = (
    *("MLX_RANK", "MLX_WORLD_SIZE", "MLX_HOSTFILE", "NCCL_HOST_IP", "NCCL_PORT"),
    *("MLX_JACCL_COORDINATOR", "MLX_IBV_DEVICES", "MLX_JACCL_RING"),
    *("JACCL_RANK", "JACCL_COORDINATOR", "JACCL_IBV_DEVICES", "JACCL_RING"),
    *("OMPI_COMM_WORLD_SIZE", "BRAZEN_LOCAL_RANKS"),
)

# Open MPI's own `--stdin all` hangs or loses input, in versions 4 and 5. So each host's agent makes
# a named pipe for each rank. A rank takes any that is free, and tries n times, 0.1 s apart.
_OPEN_INPUT = (
    'while [ $((n -= 1)) -ge 0 ]; do for p in "$BRAZEN_MPI_INPUT"*/*.pipe; do '
    '[ -O "$p" ] && mkdir "$p.taken" 2>/dev/null && exec < "$p" && break 2; done; sleep 0.1; done'
)


@dataclass
class Request:
    """What the user asked for. There is one host for each rank."""

    command: list[str]
    hosts: list[Host]
    backend: str = "ring"
    variables: dict[str, str] = field(default_factory=dict)
    cwd: str | None = None
    python: str | None = None
    starting_port: int = 32323
    connections_per_ip: int = 1
    nccl_port: int = 12345
    mpi_arguments: list[str] = field(default_factory=list)
    verbose: bool = False
    #: Whether the program finishes its work after a first signal, and so has no deadline then.
    drains: bool = False


@dataclass
class Process:
    """A process for an agent to start."""

    host: Host
    name: str
    variables: dict[str, str]


@dataclass
class Job:
    """Processes that run one command. None in it stands for the host's Python."""

    command: list[str | None]
    processes: list[Process]
    variables: dict[str, str]
    files: dict[str, str] = field(default_factory=dict)  # Each variable gets its text's path.
    input_prefix: str | None = None  # Of the folders where mpirun's ranks find their input.


def make_job(request: Request) -> Job:
    """Check that the hosts suit the back end, and describe the processes to start."""
    if request.backend == "mpi":
        return _mpi_job(request)
    if request.mpi_arguments:
        raise ValueError(f"--mpi-arg is for --backend mpi, but the back end is {request.backend}.")
    processes = [
        Process(host, f"Rank {rank}", {"MLX_RANK": str(rank)})
        for rank, host in enumerate(request.hosts)
    ]
    variables = {"BRAZEN_JOB_SECRET": secrets.token_hex(16), **request.variables}
    if request.verbose:
        variables |= {"BRAZEN_COMM_VERBOSE": "1", "MLX_RING_VERBOSE": "1"}
    job = Job(_program(request), processes, variables)
    {"ring": _add_ring, "nccl": _add_nccl}.get(request.backend, _add_jaccl)(job, request)
    return job


def _program(request: Request) -> list[str | None]:
    first, *rest = request.command
    if request.cwd is not None and os.path.isfile(first):
        first = os.path.abspath(first)
    is_python = request.python is not None or first.endswith(".py") or first.startswith("-")
    return [request.python, first, *rest] if is_python else [first, *rest]


def _endpoint(address: str, port: int) -> str:
    if port > LAST_PORT:
        raise ValueError(f"The ranks need ports past {LAST_PORT}. Give a lower --starting-port.")
    return f"[{address}]:{port}" if ":" in address else f"{address}:{port}"


def _reachable_addresses(host: Host, hosts: list[Host]) -> list[str]:
    addresses = host.addresses()
    if not host.ips and ipaddress.ip_address(addresses[0]).is_loopback:
        for other in hosts:
            if other.ssh != host.ssh and not other.is_local:
                raise ValueError(
                    f"{host.label}: {other.ssh} cannot reach {host.ssh} at {addresses[0]}. Name "
                    'it by its network address, or list that under "ips" in a hostfile.'
                )
    return addresses


def _add_ring(job: Job, request: Request) -> None:
    ports = itertools.count(request.starting_port)
    endpoints = [
        [
            _endpoint(address, next(ports))
            for address in _reachable_addresses(host, request.hosts)
            for _ in range(request.connections_per_ip)
        ]
        for host in request.hosts
    ]
    job.files["MLX_HOSTFILE"] = json.dumps(endpoints)


def _add_nccl(job: Job, request: Request) -> None:
    job.variables |= {
        "MLX_WORLD_SIZE": str(len(request.hosts)),
        "NCCL_HOST_IP": _reachable_addresses(request.hosts[0], request.hosts)[0],
        "NCCL_PORT": str(request.nccl_port),
    }


def _add_jaccl(job: Job, request: Request) -> None:
    hosts = request.hosts
    for rank, host in enumerate(hosts):
        if host.rdma and (len(host.rdma) != len(hosts) or host.rdma[rank]):
            raise ValueError(
                f'{host.label}: "rdma" must have an entry for each of the {len(hosts)} ranks, '
                f"with null for its own, but is {json.dumps(host.rdma)}."
            )
    coordinator = _reachable_addresses(hosts[0], hosts)[0]
    job.variables["MLX_JACCL_COORDINATOR"] = _endpoint(coordinator, request.starting_port)
    job.files["MLX_IBV_DEVICES"] = json.dumps([host.rdma or [None] * len(hosts) for host in hosts])
    if request.backend == "jaccl-ring":
        job.variables["MLX_JACCL_RING"] = "1"


def _mpi_job(request: Request) -> Job:
    """mpirun starts the ranks, so it is the only process that is ours."""
    if shutil.which("mpirun") is None:
        raise ValueError("--backend mpi needs Open MPI's mpirun on the PATH.")
    try:
        extra = [word for text in request.mpi_arguments for word in shlex.split(text)]
    except ValueError as error:
        raise ValueError(f"Cannot split --mpi-arg into words: {error}.") from error
    hosts = [host.name for host in request.hosts]
    inputs = f"/tmp/brazen-input-{secrets.token_hex(8)}"
    variables = {"BRAZEN_MPI_INPUT": inputs, **request.variables}
    command = ["mpirun", "--host", ",".join(hosts), "--stdin", "none"]
    steps = ["n=1" if set(hosts) == {"localhost"} else "n=300", _OPEN_INPUT]
    if not {"--bind-to", "-bind-to"} & set(extra):
        command += ["--bind-to", "none"]  # Open MPI would otherwise give a rank one core.
        steps.append("export BRAZEN_LOCAL_RANKS=$OMPI_COMM_WORLD_LOCAL_SIZE")
    if "BRAZEN_SSH" in os.environ:
        command += ["--mca", "plm_rsh_agent", os.environ["BRAZEN_SSH"]]
    # By name alone, so that no value shows on a command line.
    for name in ("PYTHONPATH", *variables):
        command += ["-x", name]

    first, *rest = [sys.executable if word is None else word for word in _program(request)]
    found = shutil.which(first) or shutil.which(first, path=os.curdir)
    program = shlex.join([os.path.abspath(found) if found else first, *rest])
    rank = ["sh", "-c", "; ".join([*steps, f"exec {program}"])]
    here = Process(Host("localhost", "mpirun"), "mpirun", {})
    return Job([*command, *extra, "--", *rank], [here], variables, input_prefix=inputs)
