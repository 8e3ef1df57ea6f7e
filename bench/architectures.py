"""Ranks all of mlx-lm's architectures, each with a few mid-sized layers and random 4-bit weights.

They are timed in one process, and their launches are counted in another, under BRAZEN_TRACE.
"""

import argparse
import collections
import sys
import tempfile
from pathlib import Path

from common import count, option_parser
from page import model_tables
from zoo import launches, runner
from zoo.architectures import ARCHITECTURES, configuration

LAYERS = {"cpu": 4, "gpu": 16}
# The prompts are longer than the sliding windows.
WORKS = {"cpu": ["prefill:160", "decode:160"], "gpu": ["prefill:1024", "decode:512"]}
STEPS = "steps:2"


def count_launches(configs: dict[str, dict], options: argparse.Namespace) -> dict[str, dict]:
    """What each model's call on one token launches."""
    jobs = [runner.Job(name, config, [STEPS], 1) for name, config in configs.items()]
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder, "trace")
        settings = {"BRAZEN_TRACE": str(trace), "BRAZEN_CUDA_TRACE": "0"}
        found: dict[str, dict] = {}
        while jobs:  # A process that takes over from a failed one writes a new trace.
            done = dict(
                runner.share_process(jobs, options.limit, **runner.settings_of(options), **settings)
            )
            windows = {
                n: f[STEPS]["samples"] for n, f in done.items() if "samples" in f.get(STEPS, {})
            }
            found |= launches.count(trace, windows, options.device)
            jobs = jobs[len(done) :]
    return found


def main() -> None:
    parser = option_parser(__doc__, repeats=2)
    runner.add_options(parser)
    add = parser.add_argument
    add("--only", nargs="+", choices=ARCHITECTURES, metavar="NAME", help="Llama always runs")
    add("--layers", type=count, help=f"an even number (default: {LAYERS})")
    add("--untimed", action="store_true", help="only count the launches")
    add("--kernels", action="store_true", help="also list what each one launches")
    options = parser.parse_args()
    layers = options.layers or LAYERS[options.device]
    if layers % 2:
        parser.error(f"--layers is {layers}, which is odd")
    names = ["llama", *(options.only or ARCHITECTURES)]
    configs = {name: configuration(name, is_tiny=False, layers=layers) for name in names}

    counted = count_launches(configs, options)
    works = [] if options.untimed else WORKS[options.device]
    jobs = [runner.Job(name, config, works, options.repeats) for name, config in configs.items()]
    report = {"models": {name: {} for name in configs}}
    if not options.untimed:
        report["read_limit"] = runner.read_limit(options)
        report["models"].update(runner.run(jobs, options.limit, **runner.settings_of(options)))
    for name, figures in report["models"].items():
        if name in counted:
            figures["launches"] = counted[name]["launches"] / configs[name]["num_hidden_layers"]
        else:
            figures.setdefault("error", "its call on one token failed")
        runner.add_share(figures, report.get("read_limit"))
    if not options.untimed:
        runner.save("architectures", options, layers=layers, **report)
    print(model_tables.ranking(report))
    for name, each in counted.items() if options.kernels else ():
        kinds = collections.Counter(each["kernels"]).most_common()
        print(f"\n{name}:", ", ".join(f"{number} {kind}" for kind, number in kinds))
    sys.exit(any(map(model_tables.errors, report["models"].values())))


if __name__ == "__main__":
    main()
