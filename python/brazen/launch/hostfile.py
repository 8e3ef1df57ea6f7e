"""Hosts, from `--hosts` or from a hostfile in the format of `mlx.launch`."""

from __future__ import annotations

import contextlib
import ipaddress
import json
import re
import socket
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

BACKENDS = ("ring", "mpi", "nccl", "jaccl", "jaccl-ring")

# What ssh and mpirun read as a name and nothing else.
_DESTINATION = re.compile(r"(?!-)(?:[\w.+\\@-]+@)?(?!-)[\w.:%-]+")
# What no variable can hold: a null, and surrogates that do not stand for a byte.
_UNPASSABLE = re.compile(r"[\0\ud800-\udc7f\udd00-\udfff]")


@dataclass
class Host:
    """Where one rank runs."""

    ssh: str
    label: str  # For errors: where the user wrote it.
    ips: list[str] = field(default_factory=list)
    rdma: list[str | list[str] | None] = field(default_factory=list)

    def __post_init__(self) -> None:
        if not _DESTINATION.fullmatch(self.ssh):
            raise ValueError(
                f"{self.label}: {self.ssh!r} is not a host. Write NAME or USER@NAME, and put "
                "ports and other options in ~/.ssh/config."
            )

    @property
    def is_local(self) -> bool:
        return self.ssh.lower() in ("localhost", "127.0.0.1", "::1")

    @property
    def name(self) -> str:
        """The same for all ways to write this host."""
        return "localhost" if self.is_local else self.ssh

    def addresses(self) -> list[str]:
        """The listed addresses, or else the one that the host's name stands for here."""
        return [self._resolve(name) for name in self.ips or [self.ssh.rpartition("@")[2]]]

    def _resolve(self, name: str) -> str:
        with contextlib.suppress(ValueError):
            # That module takes any text for the interface that follows a "%".
            if re.fullmatch(r"[\w.:%-]+", name):
                return str(ipaddress.ip_address(name))
        # The resolver would read 10.0.0.010 as octal, and 10.1 as 10.0.0.1.
        if not re.fullmatch(r"[\w.-]*[^\W\d][\w.-]*", name):
            raise ValueError(f"{self.label}: {name!r} is not an address, such as 10.0.0.2.")
        try:
            found = socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError) as error:
            raise ValueError(
                f"{self.label}: cannot find the address of {name!r} ({error}). List the host's "
                'IP addresses under "ips" in a hostfile.'
            ) from error
        return str(min(found, key=lambda entry: entry[0] != socket.AF_INET)[4][0])


@dataclass
class Hostfile:
    """The hosts of a job, with the back end and the variables that go with them."""

    hosts: list[Host]
    backend: str = ""
    envs: list[str] = field(default_factory=list)

    @classmethod
    def from_list(cls, text: str) -> Hostfile:
        names = enumerate(text.split(","))
        return cls([Host(name.strip(), f"--hosts, entry {index + 1}") for index, name in names])

    @classmethod
    def from_file(cls, path: str | Path) -> Hostfile:
        content = _read_json(path)
        if isinstance(content, list):
            content = {"hosts": content}
        _check_object(content, ("hosts", "backend", "envs"), str(path))
        entries = content.get("hosts")
        if not isinstance(entries, list) or not entries:
            raise ValueError(f'{path}: "hosts" must list at least one host.')
        backend = content.get("backend") or ""
        if backend not in ("", *BACKENDS):
            raise ValueError(f'{path}: "backend" is {backend!r}, not one of {", ".join(BACKENDS)}.')
        envs = _strings(content, "envs", str(path))
        for index, setting in enumerate(envs):
            parse_variable(setting, f"{path}, envs[{index}]")
        hosts = [_host(entry, f"{path}, hosts[{index}]") for index, entry in enumerate(entries)]
        return cls(hosts, backend, envs)


def parse_variable(setting: str, label: str) -> tuple[str, str]:
    """NAME=VALUE, or NAME alone for an empty value."""
    name, _, value = setting.partition("=")
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) or _UNPASSABLE.search(value):
        raise ValueError(f"{label}: {setting!r} is not NAME=VALUE.")
    return name, value


def _read_json(path: str | Path) -> Any:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        counts = Counter(name for name, _ in pairs)
        if repeated := [name for name, count in counts.items() if count > 1]:
            raise ValueError(f"{repeated[0]!r} is given twice in {pairs!r:.200}")
        return dict(pairs)

    try:
        # Given bytes, json reads a byte order mark and UTF-16 too.
        return json.loads(Path(path).read_bytes(), object_pairs_hook=without_repeats)
    except OSError as error:
        raise ValueError(f"Cannot read the hostfile {path}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise ValueError(f"The hostfile {path} is not valid JSON: {error}.") from error


def _check_object(value: Any, keys: tuple[str, ...], label: str) -> None:
    if not isinstance(value, dict):
        raise ValueError(f'{label}: expected an object with "{keys[0]}", but found {value!r}.')
    # Other keys are ignored, as by mlx.launch, unless they look like a slip for one of ours.
    stems = {key.rstrip("s"): key for key in keys}
    for key in value:
        meant = stems.get(key.strip().lower().rstrip("s"), key)
        if meant != key:
            raise ValueError(f'{label}: {key!r} should be spelled "{meant}".')


def _is_strings(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)


def _strings(owner: dict[str, Any], key: str, label: str) -> list[str]:
    value = [] if owner.get(key) is None else owner[key]
    if not _is_strings(value):
        raise ValueError(f'{label}: "{key}" must be a list of strings, but is {value!r}.')
    return value


def _host(entry: Any, label: str) -> Host:
    _check_object(entry, ("ssh", "ips", "rdma"), label)
    if not isinstance(entry.get("ssh"), str):
        raise ValueError(f'{label}: "ssh" must name the host, but is {entry.get("ssh")!r}.')
    rdma = [] if entry.get("rdma") is None else entry["rdma"]
    if not isinstance(rdma, list) or not all(
        link is None or isinstance(link, str) or _is_strings(link) for link in rdma
    ):
        raise ValueError(
            f'{label}: "rdma" must list, for each host, null, a device or a list of devices, '
            f"but is {rdma!r}."
        )
    devices = (
        name for link in rdma if link for name in ([link] if isinstance(link, str) else link)
    )
    if not all(name.isprintable() for name in devices):
        raise ValueError(f'{label}: "rdma" has a device whose name cannot be printed: {rdma!r}.')
    ips = [address.strip() for address in _strings(entry, "ips", label)]
    return Host(entry["ssh"].strip(), label, ips, rdma)
