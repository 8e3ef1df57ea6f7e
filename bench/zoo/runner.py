"""Runs models in another process, so that a crash or a hang costs only one model's figures."""

import argparse
import json
import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import results
from common import output_of, read_ceiling
from page import model_tables

WORKER = [sys.executable, "-m", "zoo.worker"]


class Job(NamedTuple):
    name: str
    config: dict
    works: list[str]
    """Each is a function of work.py and its sizes, such as `decode:512` or `lora:4x1024`."""
    rounds: int


def environment(**settings: str) -> dict[str, str]:
    paths = [str(Path(__file__).resolve().parents[1]), os.environ.get("PYTHONPATH")]
    return os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, paths))} | settings


def run(jobs: list[Job], seconds: float, **settings: str) -> dict[str, dict]:
    """Each job's figures. If one ends the process or takes over `seconds`, the rest get another."""
    done: dict[str, dict] = {}
    while len(done) < len(jobs):
        done.update(share_process(jobs[len(done) :], seconds, **settings))
    return done


def share_process(jobs: list[Job], seconds: float, **settings: str) -> Iterator[tuple[str, dict]]:
    """The names and figures of the jobs that one process gets to."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(WORKER, env=environment(**settings), **pipes) as process:
        json.dump(jobs, process.stdin)
        process.stdin.close()
        for job in jobs:
            figures, is_done = collect(process, seconds)
            yield job.name, figures
            if not is_done:
                return


def collect(process: subprocess.Popen, seconds: float) -> tuple[dict, bool]:
    """The figures of the job that is running, and whether it came to its end."""
    figures: dict = {}
    alarm = threading.Timer(seconds, process.kill)
    alarm.start()
    try:
        for line in process.stdout:
            if (more := json.loads(line)) is None:
                return figures, True
            figures |= more
        status = process.wait()
        late = status == -9 and alarm.finished.wait(1)
        cause = f"took over {seconds:.0f} s" if late else f"ended with status {status}"
        return figures | {"error": f"its process {cause}"}, False
    except BaseException:
        process.kill()
        raise
    finally:
        alarm.cancel()


def add_share(figures: dict, read_limit: float | None) -> None:
    """Note how much of `read_limit` GB/s the model's decoding reaches."""
    if read_limit and (rate := model_tables.rate(figures, "decode")):
        figures["share"] = rate * figures["bytes"] / 1e9 / read_limit


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("device", choices=["cpu", "gpu"])
    parser.add_argument("--no-rewrites", action="store_true", help="run with BRAZEN_REWRITES=0")
    parser.add_argument("--no-substitutions", action="store_true", help="likewise")
    parser.add_argument("--limit", type=float, default=120, help="the most seconds for one model")


def settings_of(options: argparse.Namespace) -> dict[str, str]:
    settings = {"BRAZEN_DEVICE": options.device, "BRAZEN_THREADS": str(options.threads)}
    if options.no_rewrites:
        settings["BRAZEN_REWRITES"] = "0"
    if options.no_substitutions:
        settings["BRAZEN_SUBSTITUTIONS"] = "0"
    return settings


def read_limit(options: argparse.Namespace) -> float:
    """GB/s. On a CPU it is that of a native loop, and on a GPU that of a long sum."""
    if options.device == "cpu":
        return read_ceiling(options.threads)
    return float(output_of([*WORKER, "--read-rate"], **environment(BRAZEN_DEVICE="gpu"))) / 1e9


def save(name: str, options: argparse.Namespace, **figures: object) -> None:
    """A run with something off gets a folder of its own, which report.py does not publish."""
    off = [part for part in ("rewrites", "substitutions") if getattr(options, f"no_{part}")]
    prefix = "gpu_" if options.device == "gpu" else ""
    folder = f"without-{'-and-'.join(off)}/" if off else ""
    results.save(f"{folder}{prefix}{name}", options.device, **figures)
