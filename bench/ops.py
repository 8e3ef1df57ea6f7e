"""The speed of single ops, in turns with PyTorch. Prints Markdown tables.

Both sides get the same inputs and threads, allocate their own results, and must agree on them.
PyTorch runs with its default settings, in the Python that $BRAZEN_TORCH_PYTHON names (default:
this one).
"""

import sys

import numpy as np
import results
from common import (
    HERE,
    Worker,
    best_and_median,
    count,
    log,
    option_parser,
    print_table,
    speedup,
    torch_python,
)
from ops_worker import BLOCK, CASES, MASKS

# Of the largest value compared. It admits bfloat16's rounding, and not a different computation.
AGREEMENT = 0.02


def in_turns(turns: list[tuple[Worker, str]], repeats: int) -> list[list[float]]:
    """The milliseconds that each worker's case took, in each repeat after one to warm up."""
    log(turns[0][1])
    rounds = [[worker.ask(case) for worker, case in turns] for _ in range(repeats + 1)]
    ours, *others = (np.array(answer["sample"]) for answer in rounds[-1])
    for theirs in others:
        tolerance = AGREEMENT * np.abs(np.nan_to_num(theirs)).max()
        if not np.allclose(ours, theirs, rtol=0, atol=tolerance, equal_nan=True):
            raise SystemExit(f"The results of '{turns[0][1]}' differ:\n{ours}\n{theirs}")
    return [[1e3 * answer["seconds"] for answer in side] for side in zip(*rounds[1:], strict=True)]


def main() -> None:
    parser = option_parser(__doc__, repeats=7)
    add = parser.add_argument
    add("--shape", type=count, nargs=3, default=[32, 1024, 1024], help="of the float32 array a")
    add("--matrix", type=count, default=2048, help="the side of the square matrices")
    add("--only", default="", metavar="TEXT", help="run the rows whose names contain this")
    options = parser.parse_args()
    if options.matrix % (2 * BLOCK):
        parser.error(f"--matrix must be a multiple of {2 * BLOCK}")
    plain, masks = ([name for name in names if options.only in name] for names in (CASES, MASKS))
    if not plain and not masks:
        parser.error(f"no row's name contains '{options.only}'")
    peer_python = torch_python("torch", "numpy")

    def start(python: str, side: str) -> Worker:
        command = [python, HERE / "ops_worker.py", side, options.matrix, *options.shape]
        return Worker(command, options.threads)

    rows, masked_rows = [], []
    with start(sys.executable, "brazen") as brazen, start(peer_python, "torch") as torch:
        about = f"{brazen.ask()}; {torch.ask()}"
        for name in plain:
            ours, theirs = in_turns([(brazen, name), (torch, name)], options.repeats)
            results.record(name, ours, "PyTorch", theirs, "ms")
            rows.append([name, *map(best_and_median, (ours, theirs)), speedup(ours, theirs)])
        for name in masks:
            turns = [(brazen, name), (brazen, f"{name} expanded"), (torch, f"{name} expanded")]
            ours, *others = in_turns(turns, options.repeats)
            results.record(f"block_masked_mm, {name}", ours, "PyTorch", others[-1], "ms")
            masked_rows.append([f"`{name}`", best_and_median(ours)])
            for times in others:
                masked_rows[-1] += [best_and_median(times), speedup(ours, times)]

    print(
        f"{about}; {options.threads} threads. `a` is {' x '.join(map(str, options.shape))} "
        f"float32, and the matrices are {options.matrix} square. Milliseconds: best (median) of "
        f"{options.repeats}.\n"
    )
    if rows:
        print_table(["Op", "Brazen", "PyTorch", "Speed-up"], rows)
    if masked_rows:
        header = [f"Three quarters of the {BLOCK} x {BLOCK} blocks off", "`block_masked_mm`"]
        header += ["Mask expanded, Brazen", "Speed-up", "Mask expanded, PyTorch", "Speed-up"]
        print_table(header, masked_rows)
    results.save(
        "ops", f"{about}; {options.threads} threads", shape=options.shape, matrix=options.matrix
    )


if __name__ == "__main__":
    main()
