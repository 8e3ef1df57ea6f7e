"""Language-model speed and memory, in turns with llama.cpp. Prints Markdown tables.

The models have random weights. Brazen runs mlx-lm's own generate loop with bfloat16 activations,
sampling included. llama.cpp's benchmark tools run the same file (Q4_0 beside MLX's affine 4-bit
format, which has the same size) with the same threads, and decode at the same depth. Models and
llama.cpp are built on first use and kept in $BRAZEN_PEERS (default: build/peers).
"""

import argparse
import collections
import dataclasses
import json
import statistics
import sys

import llama_cpp
import lm_llama_cpp
import results
from common import (
    HERE,
    count,
    describe_brazen,
    log,
    option_parser,
    output_of,
    print_table,
    read_ceiling,
)
from lm_cases import CASES, Case
from lm_models import AFFINE, model_path
from random_gguf import BLOCKS, SMALL_BLOCKS


def run_brazen(case: Case, name: str, threads: int) -> dict:
    sizes = [case.prompt, case.decode, case.sequences, case.repeats]
    command = [sys.executable, HERE / "lm_worker.py", model_path(case.size, name), *sizes]
    return json.loads(output_of(command, BRAZEN_THREADS=str(threads)))


class Comparison:
    """One format in one case. The sides take turns, so that a noisy spell falls on both."""

    def __init__(self, case: Case, name: str, options: argparse.Namespace) -> None:
        self.case, self.name = case, name
        self.ours, self.theirs = collections.defaultdict(list), collections.defaultdict(list)
        beside, threads = lm_llama_cpp.format_beside(name), options.threads
        self.settings = {
            phase: lm_llama_cpp.best_settings(case, beside, phase, threads, options.retune)
            for phase in (case.phases if options.peer else ())
        }
        for number in range(1, options.repeats + 1):
            log(f"{case.title}, {name}: round {number} of {options.repeats}")
            figures = run_brazen(case, name, threads)
            self.weights, self.read = figures.pop("weights"), figures.pop("read")
            for key, samples in figures.items():
                self.ours[key] += samples
            for phase, settings in self.settings.items():
                self.theirs[phase] += lm_llama_cpp.speeds(case, beside, phase, settings, threads)

    def speed_row(self, phase: str, ceiling: float) -> list[str]:
        ours, theirs = self.ours[phase], self.theirs[phase]
        work = f"{phase.capitalize()}, {self.case.title}, {self.name}"
        row = [work, results.median_and_range(ours), "-", "-", "-", "-"]
        if theirs:
            results.record(work, ours, "llama.cpp", theirs, "tok/s")
            ratio = statistics.median(ours) / statistics.median(theirs)
            row[2:4] = results.median_and_range(theirs), f"{ratio:.2f}x"
            row[5] = str(self.settings[phase])
        if phase == "decode":
            rate = statistics.median(ours) / self.case.sequences * self.read / 1e9
            row[4] = f"{rate:.1f} ({rate / ceiling:.0%})"
        return row

    def memory_row(self) -> list[str]:
        resident, cache = max(self.ours["memory"])
        sizes = [f"{size / 1e6:.0f}" for size in (self.weights, cache, resident)]
        ratio = resident / (self.weights + cache)
        return [f"{self.case.title}, {self.name}", *sizes, f"{ratio:.2f}x"]


def print_flatness(name: str, tokens: int, threads: int) -> None:
    log(f"{name}: decoding {tokens} tokens")
    memory = run_brazen(dataclasses.replace(CASES["short"], decode=tokens), name, threads)["memory"]
    rows = []
    for done in sorted({1, *(max(1, tokens * eighth // 8) for eighth in range(1, 9))}):
        resident, cache = memory[done - 1]
        rows.append([str(done), *(f"{size / 1e6:.0f}" for size in (cache, resident - cache))])
    print_table([f"Tokens decoded ({name})", "KV cache, MB", "Resident but for it, MB"], rows)


def parse_options() -> argparse.Namespace:
    parser = option_parser(__doc__, repeats=3)
    add = parser.add_argument
    add("--rounds", dest="repeats", type=count, help="the same as --repeats")
    add("--cases", nargs="+", choices=CASES, default=list(CASES))
    add(
        "--formats",
        nargs="+",
        choices=[AFFINE, *BLOCKS, *SMALL_BLOCKS],
        help="in place of each case's own",
    )
    add("--skip", nargs="+", choices=BLOCKS, default=[], help="formats to leave out")
    add("--prompt", type=count, help="tokens of prefill, likewise")
    add("--decode", type=count, help="tokens of decode, likewise")
    add("--long", type=count, nargs="?", const=2000, metavar="N", help="follow memory for N tokens")
    add("--no-peer", dest="peer", action="store_false", help="leave llama.cpp out")
    add("--retune", action="store_true", help="search llama.cpp's settings again")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    changes = {key: v for key in ("formats", "prompt", "decode") if (v := getattr(options, key))}
    cases = [dataclasses.replace(CASES[name], **changes) for name in options.cases]
    features = llama_cpp.ensure_built() if options.peer else None
    ceiling = read_ceiling(options.threads)
    about, done = f"{describe_brazen()}, {options.threads} threads", []
    for case in cases:
        names = [name for name in case.formats if case.has(name) and name not in options.skip]
        done += [Comparison(case, name, options) for name in names]
    ceiling = max(ceiling, read_ceiling(options.threads))  # Noise can only lower it.

    print(
        f"{about}. Median (range) of {options.repeats} rounds. Read ceiling: {ceiling:.1f} GB/s.\n"
    )
    header = ["Work", "Tokens/s", "llama.cpp", "Ratio", "Weights read, GB/s (of ceiling)"]
    rows = [each.speed_row(phase, ceiling) for each in done for phase in each.case.phases]
    print_table([*header, "llama.cpp's settings"], rows)
    resident = "Most resident in decode, above imports, MB"
    rows = [each.memory_row() for each in done if each.ours["memory"]]
    print_table(["Model", "Weights, MB", "KV cache, MB", resident, "Ratio"], rows)
    if options.long:
        print_flatness(cases[0].formats[0], options.long, options.threads)
    if options.peer:
        print(f"llama.cpp of llama-cpp-python {llama_cpp.VERSION}: `{features}`")
        results.save("lm", about, read_ceiling=ceiling, peer_version=llama_cpp.VERSION)


if __name__ == "__main__":
    main()
