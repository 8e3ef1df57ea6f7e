"""`serve` in a process of its own: its address, a port in use, and signals."""

import re
import signal
import socket
import subprocess
import sys

import pytest

from brazen.serve import Settings, serve
from cli.commands import environment
from docs.pages import ROOT
from serve.scripted import TIMEOUT_S
from serve.serving import BODIES, Client, finish

PATH = "/v1/completions"
# It holds two requests. A line on its input lets the first end.
PROGRAM = """
import sys, threading
import brazen.lm
from brazen.serve import Settings, serve
from serve.scripted import ScriptedEngine

def direct():
    for _ in range(2):
        engine.say("Before", release := threading.Event(), " and after")
        print("ready", flush=True)
        engine.next_sequence()
        yield release

def release_the_first():
    first, _ = direct()
    print("ready", flush=True)
    sys.stdin.readline()
    first.set()

engine = ScriptedEngine(brazen.lm.load(sys.argv[1])[1])
threading.Thread(target=release_the_first, daemon=True).start()
serve(engine, Settings(model_name="tiny", port=0))
"""


def test_a_signal_drains_and_a_second_one_stops(model_file):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [sys.executable, "-c", PROGRAM, model_file]
    with subprocess.Popen(command, text=True, env=environment(ROOT / "tests"), **pipes) as process:
        try:
            address = next(line for line in process.stderr if "Serving" in line)
            server = Client(int(re.search(r"http://127\.0\.0\.1:(\d+)", address)[1]))
            connections = []
            for _ in range(2):
                assert process.stdout.readline() == "ready\n"
                connections.append(server.start("POST", PATH, BODIES[PATH]))
            assert process.stdout.readline() == "ready\n"

            with server.socket() as idle:
                idle.sendall(b"HEAD /health HTTP/1.1\r\nHost: localhost\r\n\r\n")
                assert idle.recv(4096).startswith(b"HTTP/1.1 200")
                process.send_signal(signal.SIGTERM)
                assert "second signal" in process.stderr.readline()
                assert idle.recv(1) == b""
            print(file=process.stdin, flush=True)
            assert finish(connections[0]).json()["choices"][0]["text"] == "Before and after"
            assert process.poll() is None

            process.send_signal(signal.SIGTERM)
            with pytest.raises(ConnectionError):
                finish(connections[1])
            assert (process.wait(TIMEOUT_S), process.stderr.read()) == (0, "")
        finally:
            process.kill()


def test_a_port_in_use(engine):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(OSError, match=f"port {port} of 127.0.0.1: Address already in use"):
            serve(engine, Settings(model_name="tiny", port=port))
