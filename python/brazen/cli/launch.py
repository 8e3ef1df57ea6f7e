"""The command line of `brazen launch`, which is that of `mlx.launch`."""

import argparse
import itertools
import os
import sys

from brazen.cli.values import port, positive_integer
from brazen.launch.hostfile import BACKENDS, Hostfile, parse_variable
from brazen.launch.job import Request
from brazen.launch.launcher import launch

_SWITCHES = ("-h", "--help", "--verbose", "--print-python")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="brazen launch",
        usage="%(prog)s [OPTIONS] [--] (SCRIPT.py | -m MODULE | -c CODE | PROGRAM) [ARGS ...]",
        description="Start a program once for each rank, on this host or over ssh.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    where = parser.add_mutually_exclusive_group().add_argument
    where("--hosts", default="127.0.0.1", help="hosts, with commas between (default: this one)")
    where("--hostfile", metavar="FILE", help="a JSON file of hosts and their addresses")
    counted = {"type": positive_integer, "default": 1, "metavar": "N"}
    add("-n", "--repeat-hosts", **counted, help="ranks on each host (default: 1)")  # type: ignore[arg-type]
    add("--backend", choices=BACKENDS, help="default: the hostfile's, or ring")
    add("--env", action="append", default=[], metavar="NAME=VALUE", help="set for every rank")
    add("--cwd", metavar="FOLDER", help="the ranks' working directory (default: this one)")
    add("--python", metavar="PATH", help="run the command with this Python")
    ports = "ring's first port, or jaccl's only one (default: %(default)s)"
    add("-p", "--starting-port", type=port, default=Request.starting_port, metavar="P", help=ports)
    add("--connections-per-ip", **counted, help="for ring (default: 1)")  # type: ignore[arg-type]
    add("--nccl-port", type=port, default=Request.nccl_port, metavar="P", help="default: 12345")
    add("--mpi-arg", action="append", default=[], metavar="WORDS", help="more for mpirun")
    add("--verbose", action="store_true", help="say what starts where, and how ranks connect")
    add("--print-python", action="store_true", help="print this Python's path and exit")
    return parser


def _split(arguments: list[str]) -> tuple[list[str], list[str]]:
    """Our options, and the command, none of whose words are ours."""
    ours: list[str] = []
    rest = arguments.copy()
    while rest and rest[0].startswith("-") and rest[0] not in ("-m", "-c"):
        word = rest.pop(0)
        if word == "--":
            break
        needs_value = (
            word not in _SWITCHES and "=" not in word and (word[1:2] == "-" or not word[2:])
        )
        # Joined, so that a value may start with a dash.
        ours.append(f"{word}={rest.pop(0)}" if needs_value and rest else word)
    return ours, rest


def launch_command(arguments: list[str]) -> int:
    """Carry out `brazen launch ARGUMENTS`."""
    parser = _parser()
    ours, command = _split(arguments)
    options = parser.parse_args(ours)
    if options.print_python:
        print(sys.executable)
        return 0
    if not command:
        parser.error("name a script, a module or a program to run")
    if options.hostfile is None:
        listing = Hostfile.from_list(options.hosts)
    else:
        listing = Hostfile.from_file(options.hostfile)
    return launch(
        Request(
            command,
            hosts=[host for host in listing.hosts for _ in range(options.repeat_hosts)],
            backend=options.backend or listing.backend or "ring",
            variables=dict(parse_variable(text, "--env") for text in listing.envs + options.env),
            cwd=options.cwd,
            python=options.python,
            starting_port=options.starting_port,
            connections_per_ip=options.connections_per_ip,
            nccl_port=options.nccl_port,
            mpi_arguments=options.mpi_arg,
            verbose=options.verbose,
            drains=("brazen", "serve") in itertools.pairwise(map(os.path.basename, command)),
        )
    )
