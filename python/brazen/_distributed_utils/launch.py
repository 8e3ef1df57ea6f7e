"""Starting a job, as mlx-lm asks for it."""

import argparse
import sys
from typing import Any

from brazen.launch.hostfile import Host, parse_variable
from brazen.launch.job import Request
from brazen.launch.launcher import launch


def launch_ring(parser: Any, hosts: list[Host], args: argparse.Namespace, cmd: list[str]) -> None:
    """Run `cmd` on `args.backend`, and exit with its status if it fails."""
    names = ("backend", "cwd", "python", "starting_port", "connections_per_ip", "verbose")
    variables = dict(parse_variable(text, "envs") for text in args.env)
    settings = {name: getattr(args, name) for name in names}
    if status := launch(Request(cmd, hosts, variables=variables, **settings)):
        sys.exit(status)


launch_jaccl = launch_ring
