"""The engine and the server: one user, many clients, a repeated prefix, and speculation.

Each client sends three requests, one after another, of 128 to 896 tokens in and 64 to 448 out,
times --scale. On the CPU the model is a GGUF file, which llama-server serves too. On the GPU the
models are those of families.py, and up to 64 clients also go through mlx-lm's BatchGenerator.
Weights are random and speculation is off, except in its own part, which downloads the demo model.
"""

import argparse
import contextlib
import itertools
import os
import sys
from collections.abc import Iterator

import llama_cpp
import results
from common import Worker, count, log, option_parser
from lm_models import model_path
from page import tables
from serving import clients as http_clients
from serving import llama_server, load
from zoo import runner
from zoo.published import configuration

PARTS = ("one_user", "clients", "prefix", "speculation")
# The numbers of clients, for each model. The prefix is measured on the first.
PLANS = {
    "cpu": {"llama-1b": [8]},
    "gpu": {"llama-8b": [16, 64, 256], "llama-1b": [], "qwen3-30b-a3b": [16], "qwen3.5-9b": [16]},
}
SCALES, STEPS = {"cpu": 0.25, "gpu": 1}, {"cpu": 64, "gpu": 256}
# With more, it runs out of memory.
MOST_FOR_MLX_LM = 64
SMALLEST_SCALE = 1 / 32

DEMO_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXT = (
    "The ferry leaves the north pier at seven every morning, unless the wind is too strong. It "
    "carries forty cars and about two hundred passengers, most of whom work in the town across the "
    "bay. The crossing takes fifty minutes. In winter the captain follows the coast, because ice "
    "drifts into the middle of the channel, and the trip can then take twice as long. Tickets are "
    "sold on board, and childen under twelve travel free. A small kitchen on the upper deck serves "
    "coffee, soup and fresh bread. The last boat returns at nine in the evening, and anyone who "
    "misses it has to drive around the bay, which takes nearly three hours."
)
QUESTIONS = {
    "Rewriting a text": f"Correct the spelling in this text, and write all of it again.\n\n{TEXT}",
    "Free prose": "Write a long story about a lighthouse keeper who finds a map.",
}


@contextlib.contextmanager
def brazen_side(options: argparse.Namespace, *loading: object) -> Iterator[Worker]:
    command = [sys.executable, "-m", "serving.worker", options.device]
    with Worker(command, options.threads) as worker:
        worker.ask(loading)
        yield worker


def one_user(worker: Worker, name: str, options: argparse.Namespace) -> None:
    ours, theirs = worker.ask(["one_user", STEPS[options.device], options.repeats])
    results.record(f"One user, {name}", ours, "mlx-lm's loop on Brazen", theirs, "tok/s")


def prefix(worker: Worker, name: str, options: argparse.Namespace) -> None:
    seen, new = worker.ask(["prefix", options.repeats])
    results.record(f"First token after a repeated prefix, {name}", seen, "a new prefix", new, "ms")


def speculation(options: argparse.Namespace) -> None:
    with brazen_side(options, "load", DEMO_MODEL, 4) as worker:
        for work, question in QUESTIONS.items():
            # Its rounds are short, and the difference to find is small.
            found = worker.ask(["speculation", question, 128, 5 * options.repeats])
            results.record(f"{work}, with lookup", found["on"], "no lookup", found["off"], "tok/s")
            log(f"{work}: {found['share']:.0%} of the tokens were guessed")


def crowd(worker: Worker, name: str, clients: int, options: argparse.Namespace) -> list[dict]:
    """A row of rates and latencies for each server. They take turns."""
    is_cpu, scale, seeds = options.device == "cpu", options.scale, itertools.count()
    rows: dict[str, dict] = {}

    def measure(server: str, port: int) -> None:
        http_clients.run(port, clients, load.work_of(clients, next(seeds), SMALLEST_SCALE))
        work = load.work_of(clients, next(seeds), scale)
        row = rows.setdefault(server, {"http": [], "timings": []})
        row["timings"] += (timings := http_clients.run(port, clients, work))
        row["http"].append(load.rate(work, timings))
        log(f"{name}, {clients} clients, {server}: {row['http'][-1]:.1f} tok/s")

    if is_cpu:
        tuning = ("1b", options.format, clients, options.threads, options.retune)
        results.note(peer_settings=(settings := llama_server.best_settings(*tuning)))
    port, alone = worker.ask(["start", clients]), []
    # A CPU compiles no kernels, so a little work prepares it.
    worker.ask(["crowd", next(seeds), SMALLEST_SCALE if is_cpu else scale])
    for _ in range(options.rounds):
        alone.append(worker.ask(["crowd", next(seeds), scale]))
        with worker.awake():
            measure("Brazen", port)
        if is_cpu:
            file = model_path("1b", options.format)
            with llama_server.serving(file, settings, clients, options.threads, scale) as theirs:
                measure("llama-server", theirs)
    worker.ask(["stop"])

    work = f"{clients} clients, {name}"
    if is_cpu:
        ours, theirs = (row["http"] for row in rows.values())
        results.record(f"{work}, over HTTP", ours, "llama-server", theirs, "tok/s")
    elif clients <= MOST_FOR_MLX_LM:
        theirs = worker.ask(["batch_generator", clients, scale])
        results.record(work, alone, "mlx-lm's batches on Brazen", theirs, "tok/s")
    rows["Brazen"]["engine"] = alone
    return [
        {"work": work, "server": server} | load.latencies(row.pop("timings")) | row
        for server, row in rows.items()
    ]


def parse() -> argparse.Namespace:
    parser = option_parser(__doc__, repeats=3)
    add = parser.add_argument
    add("device", choices=PLANS)
    add("--parts", nargs="+", choices=PARTS, help="default: all, but speculation only on the CPU")
    add("--models", nargs="+", metavar="NAME[:LAYERS]", help="on the GPU")
    add("--format", default="q4_k", help="of the GGUF file, on the CPU (default: q4_k)")
    add("--clients", nargs="+", type=count, metavar="N", help="in place of each model's own")
    add("--scale", type=float, help=f"of the clients' lengths (default: {SCALES})")
    add("--rounds", type=count, help="of the clients' work (default: 2 on the CPU, 1 on the GPU)")
    add("--retune", action="store_true", help="find llama-server's best settings again")
    options = parser.parse_args()
    is_cpu = options.device == "cpu"
    options.parts = options.parts or (PARTS if is_cpu else PARTS[:-1])
    options.rounds = options.rounds or (2 if is_cpu else 1)
    options.scale = SCALES[options.device] if options.scale is None else options.scale
    if not SMALLEST_SCALE <= options.scale <= 64:
        parser.error(f"--scale should be from {SMALLEST_SCALE} to 64")
    if options.models and is_cpu:
        parser.error("--models is for the GPU")
    try:
        list(map(configuration, options.models or ()))
    except ValueError as error:
        parser.error(str(error))
    return options


def main() -> None:
    options = parse()
    is_cpu, plan, parts = options.device == "cpu", PLANS[options.device], options.parts
    os.environ["PYTHONPATH"] = runner.environment()["PYTHONPATH"]
    if is_cpu and "clients" in parts:
        llama_cpp.ensure_built()
    loads: list[dict] = []
    try:
        for at, name in enumerate(options.models or plan if set(parts) - {"speculation"} else ()):
            loading = ("load", str(model_path("1b", options.format))) if is_cpu else ("make", name)
            with brazen_side(options, *loading) as worker:
                if "one_user" in parts:
                    one_user(worker, name, options)
                for clients in (
                    options.clients or plan.get(name, [16]) if "clients" in parts else ()
                ):
                    loads += crowd(worker, name, clients, options)
                if "prefix" in parts and at == 0:
                    prefix(worker, name, options)
        if "speculation" in parts:
            speculation(options)
    finally:  # A part that fails leaves the figures before it.
        report = results.save(
            "serve" if is_cpu else "gpu_serve",
            f"The engine and the server, on the {options.device.upper()}",
            loads=loads,
            scale=options.scale,
            format=options.format if is_cpu else "affine4",
        )
        print(tables.table(report["comparisons"]), tables.loads(loads), sep="\n\n")


if __name__ == "__main__":
    main()
