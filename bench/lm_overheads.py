"""What a language model costs besides its layers: sampling, start-up and mapped weights.

The model is the 1B one of lm.py, with a tokenizer as large as Llama 3's. Its files are in the page
cache. This prints Markdown tables.
"""

import contextlib
import itertools
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import results
from common import HERE, Channel, Worker, describe_brazen, option_parser, print_table, timed
from lm_models import AFFINE, model_path

STEPS = 32


def sampling_milliseconds(path: Path) -> tuple[list[float], list[float]]:
    """Of each whole step of decoding with top-p, and of its sampler, whose caches are then cold."""
    from lm_worker import generate_step, load, mx

    # isort: split
    from mlx_lm.sample_utils import make_sampler  # Needs the alias, which lm_worker has made.

    sampler, sampling = make_sampler(temp=0.8, top_p=0.9), []

    def sample(logprobs: mx.array) -> mx.array:
        mx.eval(logprobs)
        seconds, token = timed(lambda: mx.array(sampler(logprobs).tolist()))
        sampling.append(1e3 * seconds)
        return token

    model = load(path)

    def step_times(sampler: object) -> list[float]:
        steps = generate_step(mx.arange(64), model, max_tokens=STEPS + 1, sampler=sampler)
        times = [time.perf_counter() for _ in steps]
        return [1e3 * (after - before) for before, after in itertools.pairwise(times)]

    step_times(sample)
    return step_times(sampler), sampling[1:]


def seconds_to_output(*arguments: object) -> float:
    """From starting `brazen` to the first byte that it prints."""
    command = [sys.executable, "-m", "brazen", *map(str, arguments)]
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        first = process.stdout.read(1)
        seconds = time.perf_counter() - start
        errors = process.communicate()[1].decode()
    if process.returncode != 0 or not first:
        raise SystemExit(f"{errors}\n{' '.join(command)} failed ({process.returncode}).")
    return seconds


def start_up_seconds(repeats: int) -> dict[str, list[float]]:
    folder, file = model_path("1b", AFFINE), model_path("1b", "q4_k")
    own = ["generate", "--max-tokens", 2, "Hello", "--model"]
    theirs = ["run", "-u", "-m", "mlx_lm", "generate", "--max-tokens", 2, "--prompt", "Hello"]
    theirs += ["--verbose", "false", "--model"]
    commands = {
        "`import mlx_lm`": ["run", "-c", "import mlx_lm; print(flush=True)"],
        "`brazen generate`, folder": [*own, folder],
        "`brazen generate`, GGUF": [*own, file],
        "`brazen run -m mlx_lm generate`, to its second token": [*theirs, folder],
    }
    rounds = [[seconds_to_output(*c) for c in commands.values()] for _ in range(repeats + 1)]
    return dict(zip(commands, map(list, zip(*rounds[1:], strict=True)), strict=True))


def proportional_bytes() -> int:
    """This process's resident memory, with each shared page divided among those that have it."""
    rollup = Path("/proc/self/smaps_rollup").read_text()
    return 1024 * int(rollup.partition("\nPss:")[2].split()[0])


def serve_decoding(path: Path) -> None:
    """A worker, which loads the model only when asked, so that all have their imports by then."""
    channel = Channel()
    from lm_worker import generate, load, mx

    model = None
    while request := channel.request():
        if request == "decode":
            model = model or load(path)
            channel.answer(generate(model, mx.arange(8), STEPS, repeats=1)["decode"][0])
        else:
            channel.answer(proportional_bytes())


def mapping_figures(path: Path, threads: int, repeats: int) -> dict:
    """Two processes' memory as a share of the files, and decoding in turns with copied weights."""
    program = f"import lm_overheads as o; o.serve_decoding(o.Path({str(path)!r}))"
    command = [f"PYTHONPATH={os.pathsep.join([str(HERE), *sys.path])}", sys.executable, "-c"]
    with contextlib.ExitStack() as stack:
        first, second, copying = workers = [
            stack.enter_context(Worker(["env", f"BRAZEN_MMAP={on}", *command, program], threads))
            for on in (1, 1, 0)
        ]
        for worker in workers:
            worker.ask("memory")
        imports = first.ask("memory") + second.ask("memory")
        for worker in workers:
            worker.ask("decode")
        together = first.ask("memory") + second.ask("memory") - imports
        rounds = [[first.ask("decode"), copying.ask("decode")] for _ in range(repeats)]
    mapped, copied = map(list, zip(*rounds, strict=True))
    size = sum(file.stat().st_size for file in list(path.glob("*.safetensors")) or [path])
    return {"two_processes": together / size, "mapped_rates": mapped, "copied_rates": copied}


def print_mapping(models: dict[str, dict]) -> None:
    header = ["Mapped weights", "Two processes above imports, of the file's size", "Decode, tok/s"]
    rows = []
    for name, figures in models.items():
        rates = figures["mapped_rates"], figures["copied_rates"]
        ratio = statistics.median(a / b for a, b in zip(*rates, strict=True))
        memory = f"{figures['two_processes']:.2f}x"
        rows.append([name, memory, *map(results.median_and_range, rates), f"{ratio:.3f}"])
    print_table([*header, "From a copy, tok/s", "Median ratio"], rows)


def main() -> None:
    options = option_parser(__doc__, repeats=5).parse_args()
    os.environ["BRAZEN_THREADS"] = str(options.threads)
    starts = start_up_seconds(options.repeats)
    mapping = {
        name: mapping_figures(model_path("1b", kind), options.threads, options.repeats)
        for name, kind in (("folder", AFFINE), ("GGUF", "q4_k"))
    }
    steps, sampling = sampling_milliseconds(model_path("1b", AFFINE))

    about = f"{describe_brazen()}, {options.threads} threads"
    print(f"{about}. Median (range) of {options.repeats} starts, and of {STEPS} steps.\n")
    importing = statistics.median(next(iter(starts.values())))
    rows = [
        [
            name,
            results.median_and_range(seconds, 2),
            f"{statistics.median(seconds) - importing:.2f}",
        ]
        for name, seconds in starts.items()
    ]
    print_table(["From process start", "To the first token, s", "Beyond the import, s"], rows)
    share = statistics.median(sampling) / statistics.median(steps)
    row = [
        "top-p over 128,256 tokens",
        results.median_and_range(sampling, 2),
        results.median_and_range(steps),
    ]
    print_table(["Sampler", "Its time, ms", "A whole step, ms", "Share"], [[*row, f"{share:.1%}"]])
    print_mapping(mapping)
    results.note(mapping=mapping)
    results.save("lm_overheads", about, start_seconds=starts, step_ms=steps, top_p_ms=sampling)


if __name__ == "__main__":
    main()
