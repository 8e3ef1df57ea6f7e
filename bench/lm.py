"""Language-model speed and memory, in turns with llama.cpp. Prints Markdown tables.

The model has Llama-3.2-1B's shapes and random weights. Brazen runs mlx-lm's own generate loop with
bfloat16 activations, sampling included. llama-bench runs the same file (Q4_0 beside MLX's affine
4-bit format, which has the same size) with the same threads, and decodes at the same depth.
Models and llama.cpp are built on first use and kept in $BRAZEN_PEERS (default: build/peers).
"""

import argparse
import dataclasses
import itertools
import json
import os
import statistics
import sys
import tempfile
from pathlib import Path

import llama_cpp
from common import HERE, log, output_of, print_table, read_ceiling
from random_gguf import BLOCKS, Shape, random_model, write_gguf

MODELS = llama_cpp.PEERS / "models"
AFFINE = "affine4"
PHASES = ("prefill", "decode")

# Which of these is fastest depends on the format, the phase and the processor, by up to 1.7x.
PEER_SETTINGS = [
    ["--flash-attn", attention, "--repack", repack]
    for attention, repack in itertools.product(("on", "off"), ("1", "0"))
]
# They are tried on a model with the same layers but fewer, which still overflows the caches.
TRIAL_SHAPE = dataclasses.replace(Shape(), layers=4, vocabulary=32000)


def model_path(name: str) -> Path:
    """The model in format `name`, made if it is not cached."""
    path = MODELS / (f"llama-1b-{name}" if name == AFFINE else f"llama-1b-{name}.gguf")
    if not path.exists():
        log(f"Making {path.name}")
        if name == AFFINE:
            output_of([sys.executable, HERE / "lm_worker.py", "make", path])
        else:
            write_gguf(path, *random_model(Shape(), lambda _: name))
    return path


def run_brazen(name: str, options: argparse.Namespace, decoded: int) -> dict:
    worker = [sys.executable, HERE / "lm_worker.py", "measure", model_path(name)]
    command = [*worker, options.prompt, decoded]
    return json.loads(output_of(command, BRAZEN_THREADS=str(options.threads)))


def run_peer(
    path: Path, phase: str, settings: list[str], options: argparse.Namespace, runs: int = 1
) -> float:
    """llama-bench's best tokens per second over `runs` of one phase."""
    if phase == "prefill":
        work = ["--n-prompt", options.prompt, "--n-gen", 0]
    else:
        work = ["--n-prompt", 0, "--n-gen", options.decode, "--n-depth", options.prompt]
    command = [llama_cpp.BINARIES / "llama-bench", "--model", path, *work, *settings]
    command += ["--threads", options.threads, "--repetitions", runs, "--output", "json"]
    # Unmapped, and with this tunable, its weights get huge pages as ours do.
    report = output_of([*command, "--load-mode", "none"], GLIBC_TUNABLES="glibc.malloc.hugetlb=1")
    return max(json.loads(report)[0]["samples_ts"])


def best_peer_settings(name: str, options: argparse.Namespace) -> dict[str, list[str]]:
    """llama.cpp's fastest settings for each phase, found once and cached."""
    sizes = f"t{options.threads}-p{options.prompt}-n{options.decode}"
    cached = llama_cpp.ROOT / f"settings-{name}-{sizes}.json"
    if options.retune or not cached.exists():
        log(f"Finding llama.cpp's best settings for {name}")
        with tempfile.TemporaryDirectory(dir=MODELS) as folder:
            path = write_gguf(
                Path(folder, "trial.gguf"), *random_model(TRIAL_SHAPE, lambda _: name)
            )

            def best(phase: str) -> list[str]:
                return max(PEER_SETTINGS, key=lambda s: run_peer(path, phase, s, options, runs=2))

            cached.write_text(json.dumps({phase: best(phase) for phase in PHASES}))
    return json.loads(cached.read_text())


@dataclasses.dataclass
class Results:
    """One format's rounds."""

    name: str
    ours: list[dict] = dataclasses.field(default_factory=list)
    peer: list[dict] = dataclasses.field(default_factory=list)
    peer_settings: dict[str, list[str]] = dataclasses.field(default_factory=dict)


def measure(name: str, options: argparse.Namespace) -> Results:
    """Run Brazen and llama.cpp in turns, so that a noisy spell falls on both."""
    results = Results(name)
    peer_format = "q4_0" if name == AFFINE else name
    if options.peer:
        results.peer_settings = best_peer_settings(peer_format, options)
    for number in range(1, options.rounds + 1):
        log(f"{name}: round {number} of {options.rounds}")
        results.ours.append(run_brazen(name, options, options.decode))
        if options.peer:
            path, settings = model_path(peer_format), results.peer_settings
            results.peer.append({p: run_peer(path, p, settings[p], options) for p in PHASES})
    return results


def median(rounds: list[dict], phase: str) -> float:
    return statistics.median(figures[phase] for figures in rounds)


def speed_cell(rounds: list[dict], phase: str) -> str:
    speeds = [figures[phase] for figures in rounds]
    spread = f" ({min(speeds):.1f}-{max(speeds):.1f})" if len(speeds) > 1 else ""
    return f"{median(rounds, phase):.1f}{spread}"


def print_speed(all_results: list[Results], ceiling: float) -> None:
    header = ["Format"]
    for phase in PHASES:
        header += [f"{phase.capitalize()} tok/s", "llama.cpp", "Ratio"]
    rows = []
    for results in all_results:
        ours, peer, row = results.ours, results.peer, [results.name]
        for phase in PHASES:
            row.append(speed_cell(ours, phase))
            if peer:
                row += [
                    speed_cell(peer, phase),
                    f"{median(ours, phase) / median(peer, phase):.2f}x",
                ]
            else:
                row += ["-", "-"]
        rate = median(ours, "decode") * ours[0]["weights"] / 1e9
        rows.append([*row, f"{rate:.1f} ({rate / ceiling:.0%})"])
    print_table([*header, "Weights read, GB/s (of ceiling)"], rows)


def print_memory(all_results: list[Results]) -> None:
    rows = []
    for results in all_results:
        weights = results.ours[0]["weights"]
        resident, cache = max(sample for figures in results.ours for sample in figures["memory"])
        sizes = [f"{size / 1e6:.0f}" for size in (weights, cache, resident)]
        rows.append([results.name, *sizes, f"{resident / (weights + cache):.2f}x"])
    resident_label = "Most resident in decode, above imports, MB"
    print_table(["Format", "Weights, MB", "KV cache, MB", resident_label, "Ratio"], rows)


def print_flatness(name: str, options: argparse.Namespace) -> None:
    log(f"{name}: decoding {options.long} tokens")
    memory = run_brazen(name, options, options.long)["memory"]
    rows = []
    for count in sorted({1, *(max(1, options.long * eighth // 8) for eighth in range(1, 9))}):
        resident, cache = memory[count - 1]
        rows.append([str(count), *(f"{size / 1e6:.0f}" for size in (cache, resident - cache))])
    print_table([f"Tokens decoded ({name})", "KV cache, MB", "Resident but for it, MB"], rows)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    usual = [AFFINE, "q4_0", "q4_k", "q6_k", "q8_0"]
    add("--formats", nargs="+", choices=[AFFINE, *BLOCKS], default=usual)
    add("--rounds", type=int, default=3)
    add("--threads", type=int, default=len(os.sched_getaffinity(0)))
    add("--prompt", type=int, default=512, help="tokens of prefill")
    add("--decode", type=int, default=64, help="tokens of decode")
    add("--long", type=int, nargs="?", const=2000, metavar="N", help="follow memory over N tokens")
    add("--no-peer", dest="peer", action="store_false", help="leave llama.cpp out")
    add("--retune", action="store_true", help="search llama.cpp's settings again")
    options = parser.parse_args()
    if min(options.rounds, options.threads, options.prompt, options.decode, options.long or 1) < 1:
        parser.error("counts must be at least 1")
    return options


def main() -> None:
    options = parse_options()
    MODELS.mkdir(parents=True, exist_ok=True)
    features = llama_cpp.ensure_built() if options.peer else None
    ceiling = read_ceiling(options.threads)
    all_results = [measure(name, options) for name in options.formats]
    ceiling = max(ceiling, read_ceiling(options.threads))  # Noise can only lower it.

    print(
        f"{all_results[0].ours[0]['device']}, {options.threads} threads. Prefill of "
        f"{options.prompt} tokens, then decode of {options.decode}. Median (range) of "
        f"{options.rounds} rounds. Memory read ceiling: {ceiling:.1f} GB/s.\n"
    )
    print_speed(all_results, ceiling)
    print_memory(all_results)
    if options.long:
        print_flatness(options.formats[0], options)
    if options.peer:
        print(f"llama.cpp of llama-cpp-python {llama_cpp.VERSION}: `{features}`\n")
        rows = [
            [r.name, *(f"`{' '.join(r.peer_settings[p])}`" for p in PHASES)] for r in all_results
        ]
        print_table(["Format", "Its settings for prefill", "For decode"], rows)


if __name__ == "__main__":
    main()
