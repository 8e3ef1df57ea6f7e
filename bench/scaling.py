"""What ten times the graph nodes, tensors in a file or metadata entries costs.

Each case runs at two sizes, each time in a process of its own on one thread. Time is the least CPU
time of the repeats, and memory is how far the process's peak rises. Ratios near 10 are linear.
"""

import argparse
import json
import os
import tempfile
import time
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import brazen.core as mx

Work = Callable[[], Any]
WIDTH = 16


def chain(x: mx.array) -> mx.array:
    total = x[0]
    for _ in range(len(x)):
        total = mx.sin(total)[::-1]
    return total.sum()


def fan_out(x: mx.array) -> mx.array:
    row = x[0]
    return mx.stack([row * index for index in range(len(x))]).sum()


def slices(x: mx.array) -> mx.array:
    return sum(mx.sin(row) for row in x).sum()


def gathers(x: mx.array) -> mx.array:
    return sum(mx.sin(x[mx.array(index)]) for index in range(len(x))).sum()


def writes(x: mx.array, place: Callable[[int], Any] = int) -> mx.array:
    table, row = mx.zeros_like(x), x[0]
    for index in range(len(x)):
        table[place(index)] = row = mx.sin(row)
    return mx.square(table).sum()


def checkpoint_chain(x: mx.array) -> mx.array:
    total, step = x[0], mx.checkpoint(mx.sin)
    for _ in range(len(x)):
        total = step(total)
    return total.sum()


def wide_checkpoint(x: mx.array) -> mx.array:
    first = x[0, 0]
    step = mx.checkpoint(lambda parts: [mx.sin(part) for part in parts])
    return mx.stack(step([first * index for index in range(len(x))])).sum()


GRAPHS = {
    "chain": chain,
    "fan-out": fan_out,
    "slices": slices,
    "gathers": gathers,
    "slice writes": writes,
    "scatters": partial(writes, place=mx.array),
    "chain of checkpoints": checkpoint_chain,
    "wide checkpoint": wide_checkpoint,
}


def exported(function: Callable, x: mx.array) -> Any:
    mx.export_function("function", function, x)
    return mx.import_function("function")(x)


TRANSFORMS: dict[str, Callable[[Callable, mx.array], Any]] = {
    "eval": lambda f, x: f(x),
    "grad": lambda f, x: mx.grad(f)(x),
    "jvp": lambda f, x: mx.jvp(f, [x], [x]),
    "vmap": lambda f, x: mx.vmap(f)(mx.stack([x, x])),
    "compile": lambda f, x: mx.compile(f)(x),
    "compiled grad": lambda f, x: mx.compile(mx.grad(f))(x),
    "export": exported,
}


def graph_case(function: Callable, transform: Callable, count: int) -> Work:
    x = mx.ones((count, WIDTH))
    mx.eval(x)
    return lambda: mx.eval(transform(function, x))


def tree_case(count: int) -> Work:
    tree = {f"w{index}": mx.array(1.0) for index in range(count)}
    gradient = mx.grad(lambda parts: sum(mx.sin(part) for part in parts.values()))
    return lambda: mx.eval(mx.compile(gradient)(tree))


def tensors(count: int) -> tuple[dict, dict]:
    return {f"layers.{index}.weight": mx.array([1.0] * WIDTH) for index in range(count)}, {}


def metadata(count: int) -> tuple[dict, dict]:
    return {"w": mx.array([1.0])}, {f"key.{index}": f"value {index}" for index in range(count)}


def vocabulary(count: int) -> tuple[dict, dict]:
    return {"w": mx.array([1.0])}, {"tokens": [f"token {index}" for index in range(count)]}


SAVERS: dict[str, Callable[[str, dict, dict], None]] = {
    "safetensors": mx.save_safetensors,
    "gguf": mx.save_gguf,
    "npz": lambda path, arrays, _: mx.savez(path, **arrays),
    "compressed.npz": lambda path, arrays, _: mx.savez_compressed(path, **arrays),
}
FILES = [
    *((kind, tensors) for kind in SAVERS),
    *(("safetensors", metadata), ("gguf", metadata), ("gguf", vocabulary)),
]


def save_case(kind: str, contents: Callable, count: int) -> Work:
    return partial(SAVERS[kind], f"file.{kind}", *contents(count))


def load_case(kind: str, contents: Callable, count: int) -> Work:
    # Elsewhere, since the memory that saving frees would serve the load.
    in_child(lambda: save_case(kind, contents, count)())
    return lambda: mx.eval(mx.load(f"file.{kind}", return_metadata="npz" not in kind))


CASES: dict[str, Callable[[int], Work]] = {
    **{
        f"{graph}, {name}": partial(graph_case, function, transform)
        for graph, function in GRAPHS.items()
        for name, transform in TRANSFORMS.items()
    },
    "tree of arguments, compiled grad": tree_case,
    **{
        f"{kind} {contents.__name__}, {verb}": partial(case, kind, contents)
        for kind, contents in FILES
        for verb, case in (("save", save_case), ("load", load_case))
    },
}


def in_child(work: Work) -> Any:
    """What `work` returns in a fork of this process."""
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        try:
            os.write(writer, json.dumps(work()).encode())
        except BaseException:
            traceback.print_exc()
        os._exit(0)
    os.close(writer)
    with open(reader) as pipe:
        answer = pipe.read()
    if os.waitpid(child, 0)[1] != 0 or not answer:
        raise SystemExit("A case failed.")
    return json.loads(answer)


def status(field: str) -> int:
    return int(Path("/proc/self/status").read_text().partition(f"{field}:")[2].split()[0]) * 1024


def cost(name: str, count: int) -> tuple[float, int]:
    """CPU seconds and bytes. Pages of code are left out of the latter."""
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        work = CASES[name](count)
        before, start = status("RssAnon"), time.process_time()
        work()
        return time.process_time() - start, status("VmHWM") - status("RssFile") - before


def least_cost(name: str, count: int, repeats: int) -> list[float]:
    runs = [in_child(partial(cost, name, count)) for _ in range(repeats)]
    return [min(column) for column in zip(*runs, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("words", nargs="*", help="run only the cases whose names have one of these")
    parser.add_argument("--count", type=int, default=3000, help="the smaller size")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--json", action="store_true", help="print the costs instead of a table")
    options = parser.parse_args()
    os.environ.update(BRAZEN_THREADS="1", BRAZEN_DEVICE="cpu")

    counts = options.count, 10 * options.count
    if not options.json:
        print(f"| Case | ms at {counts[1]:,} | Ratio | MB at {counts[1]:,} | Ratio |")
        print("|---|---:|---:|---:|---:|")
    for name in CASES:
        if options.words and not any(word in name for word in options.words):
            continue
        small, large = (least_cost(name, count, options.repeats) for count in counts)
        if options.json:
            print(json.dumps({"name": name, "small": small, "large": large}), flush=True)
            continue
        times, sizes = (
            big / little if little > 0 else 0 for big, little in zip(large, small, strict=True)
        )
        cells = f"{large[0] * 1e3:.0f} | {times:.1f} | {large[1] / 1e6:.1f} | {sizes:.1f}"
        print(f"| {name} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
