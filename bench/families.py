"""Published models of each family through mlx-lm, and their share of the read limit.

The weights are random 4-bit codes. Each model has a process of its own, and one that fails leaves
the others' figures. The work is prefill:TOKENS, decode:CACHED, kv8:CACHED (an 8-bit cache),
sampled:CACHED (top-k and top-p), serve:CLIENTS, or lora:BATCHxTOKENS, which must come last.
"""

import argparse
import re
import statistics
import sys
from concurrent.futures import ThreadPoolExecutor

from common import log, option_parser
from page import model_tables
from zoo import runner
from zoo.published import configuration

CPU_WORK = ["prefill:512", "decode:512"]
GPU_WORK = ["prefill:2048", "decode:512"]
# The first model of each device is the one that the others are compared with.
PLANS = {
    "cpu": {
        "llama-1b": [*CPU_WORK, "kv8:512", "sampled:512"],
        "qwen3.5-0.8b": CPU_WORK,
        "mamba2-370m": CPU_WORK,
        "qwen3-30b-a3b:12": CPU_WORK,
        "gemma3-1b": CPU_WORK,
        "gpt-oss-20b:4": CPU_WORK,
        "deepseek-v2-lite:6": CPU_WORK,
    },
    "gpu": {
        "llama-8b": [*GPU_WORK, "decode:16384", "kv8:16384", "sampled:512"],
        "llama-1b": GPU_WORK,
        "qwen3-30b-a3b": [*GPU_WORK, "lora:2x1024"],
        "qwen3.5-9b": [*GPU_WORK, "lora:1x128"],
        "gpt-oss-20b": GPU_WORK,
        "gemma3-12b": GPU_WORK,
        "deepseek-v2-lite": GPU_WORK,
        "mamba2-370m": GPU_WORK,
    },
}
# Enough for each model to have all its kinds of layer.
WARM_UP_LAYERS = 6


def work_name(text: str) -> str:
    size = r"[1-9]\d*"
    if not re.fullmatch(f"(prefill|decode|kv8|sampled|serve):{size}|lora:{size}x{size}", text):
        raise argparse.ArgumentTypeError(f"{text} is none of the kinds of work that --help lists")
    return text


def compile_kernels(plan: dict[str, list[str]], options: argparse.Namespace) -> None:
    """Fill the GPU's kernel cache on many cores at once, with a few layers of each model."""

    def warm_up(name: str) -> None:
        works = [work for work in plan[name] if not work.startswith(("serve", "lora"))]
        job = runner.Job(name, configuration(name, WARM_UP_LAYERS), works, 1)
        runner.run([job], options.limit, **runner.settings_of(options))

    log("Compiling the kernels")
    with ThreadPoolExecutor(options.threads) as pool:
        list(pool.map(warm_up, plan))


def main() -> None:
    parser = option_parser(__doc__, repeats=3)
    runner.add_options(parser)
    parser.add_argument("--models", nargs="+", metavar="NAME[:LAYERS]")
    parser.add_argument("--work", nargs="+", type=work_name, help="in place of each model's own")
    options = parser.parse_args()
    own, usual = PLANS[options.device], GPU_WORK if options.device == "gpu" else CPU_WORK
    plan = {name: options.work or own.get(name, usual) for name in options.models or own}
    try:
        jobs = [
            runner.Job(n, configuration(n), works, options.repeats) for n, works in plan.items()
        ]
    except ValueError as error:
        parser.error(str(error))

    if options.device == "gpu" and len(jobs) > 1:
        compile_kernels(plan, options)
    limits = [runner.read_limit(options)]
    report = {"models": {}}
    for job in jobs:
        report["models"].update(runner.run([job], options.limit, **runner.settings_of(options)))
        figures = report["models"][job.name]
        if options.device == "cpu":  # A virtual machine's bandwidth can halve within a minute.
            limits.append(runner.read_limit(options))
        runner.add_share(figures, max(limits[-2:]))
        report["read_limit"] = statistics.median(limits)
        log(f"{job.name}: {model_tables.rates(figures, job.works)}")
        runner.save("families", options, **report)  # After each, in case this process is ended.
    print(f"The read limit is {report['read_limit']:,.1f} GB/s.\n")
    print(model_tables.families(report))
    sys.exit(any(map(model_tables.errors, report["models"].values())))


if __name__ == "__main__":
    main()
