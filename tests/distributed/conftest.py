import json
import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from cli.commands import call
from distributed.jobs import free_ports, wait_until
from support.tools import require


@pytest.fixture(scope="session")
def over_ssh(tmp_path_factory):
    """The flags for two hosts, `near` and `far`, that an sshd of our own serves on loopback."""
    sshd = shutil.which("sshd", path="/usr/sbin:/usr/bin")
    require("OpenSSH", sshd and shutil.which("ssh"))
    folder, port = tmp_path_factory.mktemp("ssh"), free_ports()
    key, log = folder / "key", folder / "log"
    call("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key)
    (folder / "known").write_text(f"[127.0.0.1]:{port} {key.with_suffix('.pub').read_text()}")
    (folder / "server").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {key}\nAuthorizedKeysFile {key}.pub\n"
        "StrictModes no\nUsePAM no\nPasswordAuthentication no\nPidFile none\n"
        f"SetEnv HOME={folder}\n"
    )
    (folder / "client").write_text(
        f"Host locked\nUser no-such-user\nHost *\nHostName 127.0.0.1\nPort {port}\n"
        f"IdentityFile {key}\nIdentitiesOnly yes\nIdentityAgent none\n"
        f"UserKnownHostsFile {folder}/known\nKexAlgorithms curve25519-sha256\n"
    )
    hosts = [{"ssh": name, "ips": ["127.0.0.1"]} for name in ("near", "far")]
    envs = [f"PYTHONPATH={os.environ.get('PYTHONPATH', '')}"]
    (folder / "hosts.json").write_text(json.dumps({"hosts": hosts, "envs": envs}))
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)

    command = [sshd, "-D", "-f", folder / "server", "-E", log]
    with subprocess.Popen(command) as server, pytest.MonkeyPatch.context() as patch:
        try:
            patch.setenv("BRAZEN_SSH", shlex.join(["ssh", "-F", str(folder / "client")]))
            wait_until(lambda: server.poll() or (log.exists() and "listening" in log.read_text()))
            assert server.poll() is None, log.read_text()
            yield ["--hostfile", folder / "hosts.json"]
        finally:
            server.terminate()
