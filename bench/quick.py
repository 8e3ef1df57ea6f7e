"""Makes all the figures of docs/performance.md for one device, in 10 to 16 minutes.

Each benchmark is a process of its own, and the most important go first. One that fails, or that the
time limit ends, leaves the others' figures as they are. They are written to build/bench, from where
report.py takes them. llama.cpp's build and settings, and the CPU's models, are made on first use,
and that run needs a much higher limit.
"""

import argparse
import contextlib
import os
import signal
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import results

HERE = Path(__file__).resolve().parent
SECONDS = {"cpu": 960, "gpu": 600}
# A script with its arguments, by the part's name.
PARTS = {
    "cpu": {
        "lm": "lm.py --cases short small experts --skip q4_0 q6_k q8_0",
        "serve": "serve.py cpu",
        "families": "families.py cpu",
        "architectures": "architectures.py cpu",
        "compiled_step": "compiled_step.py",
        "ops": "ops.py --repeats 3 --matrix 1024",  # PyTorch's bfloat16 is very slow on AVX2.
        "lora": "lora.py --batch 1",
        "formats": "formats.py --repeats 3",
        "lm_wheel": "lm_wheel.py",
        "files": "files.py",
        "lm_overheads": "lm_overheads.py --repeats 2",
        "collectives": "collectives.py --repeats 2",
    },
    "gpu": {
        "warm_up": "gpu --warm-up",
        "lm": "gpu lm",
        "families": "families.py gpu",
        "compiled_step": "compiled_step.py",
        "kernels": "gpu matvec fused_linear quantized_matmul attention dense reductions",
        "lm_start": "gpu lm_start",
        "architectures": "architectures.py gpu",
        "serve": "serve.py gpu",
    },
}
# The share of the time that a part may take, if it makes no figure itself.
SHARES = {"warm_up": 0.1}
SECONDS_TO_SAVE = 2


def run(command: str, device: str, seconds: float) -> str:
    """Says how it ended. At the limit, it is asked to save what it has, and then killed."""
    script, *arguments = command.split()
    process = subprocess.Popen(
        [sys.executable, HERE / script, *arguments],
        env=os.environ | {"BRAZEN_DEVICE": device, "PYTHONUNBUFFERED": "1"},
        process_group=0,
    )
    try:
        return "failed" if process.wait(seconds) else "done"
    except subprocess.TimeoutExpired:
        return "out of time"
    finally:
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.terminate()
            process.wait(SECONDS_TO_SAVE)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def device_name(device: str) -> str:
    """Another process asks, so that this one holds no GPU."""
    program = f"import brazen.core as mx; print(mx.device_info(mx.{device})['device_name'])"
    name = subprocess.check_output([sys.executable, "-c", program], text=True).strip()
    return name if device == "gpu" else f"{len(os.sched_getaffinity(0))} cores of {name}"


def own_files(device: str) -> list[Path]:
    paths = sorted(results.FOLDER.glob("*.json"))
    return [path for path in paths if results.device_of(path.stem) == device]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("device", choices=PARTS)
    add("--only", nargs="+", metavar="PART", help="run these, and keep the other parts' figures")
    add("--seconds", type=float, help=f"the limit for all parts together (default: {SECONDS})")
    add("--machine", help='what the page calls this machine, as in "on MACHINE"')
    add("--archive", type=Path, help="also put the figures in this .tar.gz file")
    options = parser.parse_args()
    device, parts = options.device, PARTS[options.device]
    if unknown := set(options.only or ()) - set(parts):
        parser.error(f"there is no part {unknown.pop()!r}. Choose from {', '.join(parts)}")
    if not options.only:
        for path in own_files(device):
            path.unlink()
    machine = "gpu_machine" if device == "gpu" else "machine"
    if options.machine or not (results.FOLDER / f"{machine}.json").exists():
        results.save(machine, options.machine or device_name(device))

    limit = options.seconds or SECONDS[device]
    deadline, outcomes = time.monotonic() + limit, {}
    for part in options.only or parts:
        start = time.monotonic()
        seconds = min(deadline - start, SHARES.get(part, 1) * limit)
        outcome = run(parts[part], device, seconds) if seconds > 0 else "out of time"
        outcomes[part] = f"{outcome} after {time.monotonic() - start:.0f} s"
        if options.archive:  # After each part, in case this process is ended too.
            with tarfile.open(options.archive, "w:gz") as archive:
                for path in own_files(device):
                    archive.add(path, path.name)
    print(*(f"{part}: {outcome}" for part, outcome in outcomes.items()), sep="\n")
    sys.exit(not all(outcome.startswith("done") for outcome in outcomes.values()))


if __name__ == "__main__":
    main()
