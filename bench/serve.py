"""The engine and the server: one user, many clients, a repeated prefix, and speculation.

Each client sends three requests, one after another, of 128 to 896 tokens in and 64 to 448 out,
times --scale. On the CPU the model is a GGUF file, which llama-server serves too. On the GPU the
models are those of families.py, and up to 16 clients also go through mlx-lm's BatchGenerator.
In the GPU's parts kv8 and fp8, 256 clients of the first model each send one request of 1,000 tokens
in and 1,000 out. Both have the 8-bit cache, and the second has FP8 activations too.
Weights are random and speculation is off, except in its own part, which downloads the demo model.
"""

import argparse
import contextlib
import itertools
import math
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

PARTS = {
    "cpu": ("one_user", "clients", "prefix", "speculation"),
    "gpu": ("one_user", "clients", "prefix", "kv8", "fp8"),
}
# The parts with long requests, each with its title and the engine's settings.
LONG_PARTS = {
    "kv8": ("8-bit cache", {"kv_bits": 8}),
    "fp8": ("8-bit cache, FP8 activations", {"kv_bits": 8, "activations": "fp8"}),
}
LONG_CLIENTS = 256
# The numbers of clients, for each model. The prefix is measured on the first.
PLANS = {
    "cpu": {"llama-1b": [8]},
    "gpu": {"llama-8b": [16, 64, 256], "llama-1b": [], "qwen3-30b-a3b": [16], "qwen3.5-9b": [16]},
}
SCALES, STEPS = {"cpu": 0.25, "gpu": 1}, {"cpu": 64, "gpu": 256}
# With more it is slow, and with 256 it runs out of memory.
MOST_FOR_MLX_LM = 16
# Once so many clients have done their work, nearly every size of step has been traced.
WARMING_CLIENTS = 64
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


def crowd(
    worker: Worker, name: str, clients: int, options: argparse.Namespace, part: str = "clients"
) -> list[dict]:
    """A row of rates and latencies for each server. They take turns."""
    is_cpu, scale, seeds = options.device == "cpu", options.scale, itertools.count()
    rows: dict[str, dict] = {}
    is_long, engine_settings = part in LONG_PARTS, {}
    if is_long:
        title, engine_settings = LONG_PARTS[part]
        name += f", {math.ceil(scale * load.LONG_TOKENS):,} in and out, {title}"

    def measure(server: str, port: int) -> None:
        http_clients.run(port, clients, load.work_of(clients, next(seeds), SMALLEST_SCALE))
        work = load.work_of(clients, next(seeds), scale, is_long)
        row = rows.setdefault(server, {"http": [], "timings": []})
        row["timings"] += (timings := http_clients.run(port, clients, work))
        row["http"].append(load.rate(work, timings))
        log(f"{name}, {clients} clients, {server}: {row['http'][-1]:.1f} tok/s")

    if is_cpu:
        tuning = ("1b", options.format, clients, options.threads, options.retune)
        results.note(peer_settings=(settings := llama_server.best_settings(*tuning)))
    port, alone = worker.ask(["start", clients, engine_settings]), []
    # A CPU compiles no kernels, so a little work prepares it.
    warming = SMALLEST_SCALE if is_cpu else scale * min(1, WARMING_CLIENTS / clients)
    worker.ask(["crowd", next(seeds), warming, is_long])
    for _ in range(options.rounds):
        alone.append(worker.ask(["crowd", next(seeds), scale, is_long]))
        log(f"{name}, {clients} clients, the engine alone: {alone[-1]:.1f} tok/s")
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
    elif clients <= MOST_FOR_MLX_LM and not is_long:
        theirs = worker.ask(["batch_generator", clients, scale])
        results.record(work, alone, "mlx-lm's batches on Brazen", theirs, "tok/s")
    rows["Brazen"]["engine"] = alone
    return [
        {"work": work, "server": server} | load.latencies(row.pop("timings")) | row
        for server, row in rows.items()
    ]


def long_crowds(worker: Worker, name: str, options: argparse.Namespace) -> Iterator[dict]:
    for part in filter(LONG_PARTS.__contains__, options.parts):
        if part == "fp8" and not worker.ask(["has_fp8"]):
            log("This device has no FP8 tensor cores, so that part is left out.")
            continue
        for clients in options.clients or [LONG_CLIENTS]:
            yield from crowd(worker, name, clients, options, part)


def parse() -> argparse.Namespace:
    parser = option_parser(__doc__, repeats=3)
    add = parser.add_argument
    add("device", choices=PLANS)
    known = list(dict.fromkeys(itertools.chain(*PARTS.values())))
    add("--parts", nargs="+", choices=known, help=f"default: {PARTS}")
    add("--models", nargs="+", metavar="NAME[:LAYERS]", help="on the GPU")
    add("--format", default="q4_k", help="of the GGUF file, on the CPU (default: q4_k)")
    add("--clients", nargs="+", type=count, metavar="N", help="in place of each model's own")
    add("--scale", type=float, help=f"of the clients' lengths (default: {SCALES})")
    add("--rounds", type=count, help="of the clients' work (default: 2 on the CPU, 1 on the GPU)")
    add("--retune", action="store_true", help="find llama-server's best settings again")
    options = parser.parse_args()
    is_cpu = options.device == "cpu"
    options.parts = options.parts or PARTS[options.device]
    options.rounds = options.rounds or (2 if is_cpu else 1)
    options.scale = SCALES[options.device] if options.scale is None else options.scale
    if not SMALLEST_SCALE <= options.scale <= 64:
        parser.error(f"--scale should be from {SMALLEST_SCALE} to 64")
    if options.models and is_cpu:
        parser.error("--models is for the GPU")
    if is_cpu and LONG_PARTS.keys() & options.parts:
        parser.error(f"the parts {' and '.join(LONG_PARTS)} are for the GPU")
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
    names = list(options.models or plan) if set(parts) - {"speculation"} else []
    if not {"one_user", "clients"} & set(parts):  # The other parts take only the first.
        names = names[:1]
    loads: list[dict] = []
    try:
        for at, name in enumerate(names):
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
                if at == 0:
                    loads += long_crowds(worker, name, options)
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
