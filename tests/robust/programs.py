"""Runs programs that limit, interrupt or end their own process."""

import textwrap
from pathlib import Path

from cli.commands import environment, python

MIB = 1 << 20

PRELUDE = """
import os, resource, signal, sys, threading, time
import brazen.core as mx
from robust.status import status

MIB = 1 << 20
# A job that a shell started in the background inherits an ignored SIGINT.
signal.signal(signal.SIGINT, signal.default_int_handler)

def press_ctrl_c(delay=0.05):
    threading.Timer(delay, os.kill, (os.getpid(), signal.SIGINT)).start()

def endless_chain():
    x = mx.ones(1 << 24)
    for _ in range(200_000):
        x = mx.cumsum(x)
    return x
"""


def run(program, status=0, **variables):
    """The words that it prints. It must print no errors."""
    variables = environment(Path(__file__).parents[1], BRAZEN_DEVICE="cpu", **variables)
    done = python(PRELUDE + textwrap.dedent(program), status=status, env=variables)
    assert done.stderr == ""
    return done.stdout.split()
