"""Hostfiles and flags, and the environment that they give each rank."""

import json
import re
import sys
from pathlib import Path

import pytest

from brazen.cli import main
from brazen.launch.hostfile import Hostfile
from brazen.launch.job import Request, make_job
from cli.commands import call, python, write
from distributed.jobs import launch
from support.mlx_wheel import wheel_python

HOSTS = [
    {"ssh": "127.0.0.1", "ips": ["127.0.0.1", "127.0.0.2"], "rdma": [None, "a"]},
    {"ssh": "127.0.0.1", "ips": ["127.0.0.3"], "rdma": [["a", "b"], None]},
]
HOSTFILE = {"backend": "jaccl-ring", "envs": ["MLX_A=1", "MLX_B=2"], "hosts": HOSTS}


@pytest.mark.parametrize(
    "flags",
    [
        "--env MLX_B=3",
        "--backend jaccl -p 5000",
        "--backend ring --connections-per-ip 2 -p 5000",
        "--backend nccl --nccl-port 6000",
    ],
)
def test_ranks_are_told_what_mlx_launch_tells_them(flags, tmp_path):
    code = """
        import json, os
        def value(text):
            return json.load(open(text)) if os.path.isfile(text) else text
        told = {k: value(v) for k, v in os.environ.items() if k.startswith(("MLX_", "NCCL_"))}
        told.pop("MLX_DISABLE_COMPILE", None)
        json.dump(told, open(os.path.join(os.path.dirname(__file__), told["MLX_RANK"]), "w"))
    """
    script = write(tmp_path / "show.py", code)
    hostfile = write(tmp_path / "hosts.json", json.dumps(HOSTFILE))
    words = ["--hostfile", hostfile, "-p", 32323, *flags.split(), sys.executable, script]

    def told():
        files = [tmp_path / rank for rank in "01"]
        found = [json.loads(file.read_text()) for file in files]
        for file in files:
            file.unlink()
        return found

    call(Path(wheel_python()).with_name("mlx.launch"), *words, input="")
    expected = told()
    launch(*words)
    assert told() == expected


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("content", [HOSTFILE, HOSTS])
def test_a_file_from_windows(encoding, content, tmp_path):
    path = tmp_path / "hosts.json"
    path.write_text(json.dumps(content, indent=2), encoding, newline="\r\n")
    hosts = Hostfile.from_file(path).hosts
    assert [{"ssh": host.ssh, "ips": host.ips, "rdma": host.rdma} for host in hosts] == HOSTS


def second(**entry):
    return json.dumps([{"ssh": "localhost", "ips": ["127.0.0.1"]}, {"ssh": "localhost", **entry}])


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ('[{"ssh": "localhost"},\n]', "", "not valid JSON.*line"),
        ("[]", "", "at least one host"),
        ('["localhost"]', "", r"hosts\[0\]: expected an object"),
        ('[{"ssh": "localhost", "ssh": "::1"}]', "", "'ssh' is given twice"),
        ('{"hosts": [{"ssh": "localhost"}], "backend": "gloo"}', "", "'gloo', not one of"),
        ('{"hosts": [{"ssh": "localhost"}], "envs": ["A=1", "B C=2"]}', "", r"envs\[1\]"),
        (second(ssh=None), "", r'hosts\[1\]: "ssh" must name'),
        (second(ssh="-V"), "", r"hosts\[1\]: '-V' is not a host"),
        (second(ssh="me@-V"), "", r"hosts\[1\]: 'me@-V' is not a host"),
        (second(ssh="a b"), "", r"hosts\[1\]: 'a b' is not a host"),
        (second(ips="127.0.0.1"), "", r'hosts\[1\]: "ips" must be a list'),
        (second(IP=["127.0.0.1"]), "", r"hosts\[1\]: 'IP' should be spelled"),
        (second(ips=["127.0.0.1:80"]), "", r"hosts\[1\]: '127.0.0.1:80' is not an address"),
        (second(ips=["127.0.0.256"]), "", r"hosts\[1\]: '127.0.0.256' is not an address"),
        (second(ips=["127.0.0.010"]), "", r"hosts\[1\]: '127.0.0.010' is not an address"),
        (second(ips=["::1%l\no"]), "", r"hosts\[1\]: .* is not an address"),
        (second(rdma=["a\0", None]), "", r"hosts\[1\]: .*cannot be printed"),
        (r'{"hosts": [{"ssh": "localhost"}], "envs": ["A=\ud800"]}', "", r"envs\[0\]"),
        (second(rdma=[1, None]), "", r'hosts\[1\]: "rdma" must list'),
        (second(rdma=["a"]), "--backend jaccl", r"hosts\[1\].*each of the 2 ranks"),
        (second(), "-p 65535", "ports past 65535"),
        (second(), "--mpi-arg -q", "is for --backend mpi"),
        (second(), "--env =1", "'=1' is not NAME=VALUE"),
    ],
)
def test_a_wrong_entry_is_named(text, flags, message, tmp_path, capsys):
    hostfile = write(tmp_path / "hosts.json", text)
    assert main(["launch", "--hostfile", str(hostfile), *flags.split(), "true"]) == 1
    assert re.search(message, capsys.readouterr().err)


def test_loopback_is_not_offered_to_other_hosts():
    hosts = Hostfile.from_list("localhost,elsewhere").hosts
    with pytest.raises(ValueError, match="entry 1: elsewhere cannot reach localhost"):
        make_job(Request(["true"], hosts))


def test_a_job_starts_the_way_that_mlx_lm_share_asks(tmp_path):
    code = """
        import argparse, brazen
        brazen.alias_mlx()
        from mlx._distributed_utils.common import Hostfile
        from mlx._distributed_utils.launch import launch_jaccl
        file = Hostfile.from_file("hosts.json")
        args = argparse.Namespace(backend=file.backend, env=file.envs, cwd=".", python=None)
        vars(args).update(verbose=False, starting_port=32323, connections_per_ip=1)
        launch_jaccl(None, file.hosts, args, ["sh", "-c", "echo $MLX_B $MLX_JACCL_RING"])
    """
    write(tmp_path / "hosts.json", json.dumps(HOSTFILE))
    assert python(code, cwd=tmp_path, input="").stdout == "2 1\n" * 2
