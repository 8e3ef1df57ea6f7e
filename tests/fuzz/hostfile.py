"""Fuzz hostfiles and `--hosts` with Atheris, up to the job that they describe.

Any input must be refused with a ValueError that says where the fault is, or give a job that the
system can start. Names resolve through a stub, and nothing is started.
"""

import json
import os
import socket
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["brazen", "ipaddress"]):
    from brazen.launch.hostfile import Hostfile, parse_variable
    from brazen.launch.job import Request, make_job

FOLDER = tempfile.TemporaryDirectory()
PATH = Path(FOLDER.name) / "hosts.json"


def look_up(name, port, **options):
    if len(name.encode("idna")) % 3 == 0:
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
    return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", ("192.0.2.1", 0))]


def job_for(read, source):
    try:
        listing = read()
        variables = dict(parse_variable(text, "--env") for text in listing.envs)
        backend = "ring" if listing.backend in ("", "mpi") else listing.backend
        return make_job(Request(["true"], listing.hosts, backend, variables))
    except ValueError as error:
        if source not in str(error):
            raise
        return None


def check(job):
    for process in job.processes:
        assert not process.host.ssh.startswith("-")
        assert process.host.ssh.isprintable()
        assert " " not in process.host.ssh
    for text in (*job.variables, *job.variables.values()):
        assert b"\0" not in os.fsencode(text)
    for endpoints in json.loads(job.files.get("MLX_HOSTFILE", "[]")):
        assert endpoints
        assert all(endpoint.isprintable() for endpoint in endpoints)
    devices = json.loads(job.files.get("MLX_IBV_DEVICES", "[]"))
    assert all(len(row) == len(devices) for row in devices)
    json.dumps(devices, ensure_ascii=False).encode()


def run(data):
    PATH.write_bytes(data)
    job = job_for(lambda: Hostfile.from_file(PATH), str(PATH))
    job = job or job_for(lambda: Hostfile.from_list(os.fsdecode(data)), "--hosts")
    if job:
        check(job)


if __name__ == "__main__":
    socket.getaddrinfo = look_up
    atheris.Setup(sys.argv, run)
    atheris.Fuzz()
