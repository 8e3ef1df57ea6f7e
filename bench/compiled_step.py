"""One training step of a small network, compiled, beside PyTorch's eager step on the same device.

The work is tiny, so this times what each library spends around its kernels. PyTorch runs in the
Python that $BRAZEN_TORCH_PYTHON names, or else in this one. `--no-peer` leaves it out, and saves
nothing.
"""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial

import results

BATCH, WIDTH, CLASSES = 16, 32, 10
ROUNDS, STEPS = 15, 200


def micros(step: Callable[[], object]) -> list[float]:
    rounds = []
    for _ in range(ROUNDS + 1):
        start = time.perf_counter()
        for _ in range(STEPS):
            step()
        rounds.append((time.perf_counter() - start) / STEPS * 1e6)
    return rounds[1:]


def brazen_step() -> Callable[[], object]:
    import brazen.core as mx
    from brazen import nn, optimizers

    hidden = [layer for _ in range(3) for layer in (nn.Linear(WIDTH, WIDTH), nn.ReLU())]
    model, optimizer = nn.Sequential(*hidden, nn.Linear(WIDTH, CLASSES)), optimizers.Adam(1e-4)
    x, y = mx.random.normal((BATCH, WIDTH)), mx.random.randint(0, CLASSES, (BATCH,))
    state = [model.state, optimizer.state]

    @partial(mx.compile, inputs=state, outputs=state)
    def train(x: mx.array, y: mx.array) -> mx.array:
        loss, gradients = nn.value_and_grad(
            model, lambda: nn.losses.cross_entropy(model(x), y, reduction="mean")
        )()
        optimizer.update(model, gradients)
        return loss

    return lambda: mx.eval(train(x, y), state)


def torch_step(device: str) -> Callable[[], object]:
    import torch
    from torch import nn

    hidden = [layer for _ in range(3) for layer in (nn.Linear(WIDTH, WIDTH), nn.ReLU())]
    model = nn.Sequential(*hidden, nn.Linear(WIDTH, CLASSES)).to(device)
    optimizer = torch.optim.Adam(model.parameters(), 1e-4, fused=True)
    x, y = torch.randn(BATCH, WIDTH).to(device), torch.randint(CLASSES, (BATCH,)).to(device)

    def train() -> float:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        return loss.item()

    return train


def main() -> None:
    if sys.argv[1:2] == ["--peer"]:
        print(json.dumps(micros(torch_step(sys.argv[2]))))
        return
    import brazen.core as mx

    on_gpu = mx.default_device() == mx.gpu
    ours = micros(brazen_step())
    work = f"compiled Adam step, 4 layers of {WIDTH}, batch {BATCH}"
    if sys.argv[1:] == ["--no-peer"]:
        print(f"{work}: {results.median_and_range(ours)} µs")
        return
    python = os.environ.get("BRAZEN_TORCH_PYTHON") or sys.executable
    command = [python, __file__, "--peer", "cuda" if on_gpu else "cpu"]
    theirs = json.loads(subprocess.check_output(command))
    results.record(work, ours, "PyTorch, eager", theirs, "µs")
    results.save(
        "gpu_compiled_step" if on_gpu else "compiled_step", mx.device_info()["device_name"]
    )
    ratio = statistics.median(theirs) / statistics.median(ours)
    cells = [results.median_and_range(times) for times in (ours, theirs)]
    print(f"{work}: {cells[0]} µs; PyTorch {cells[1]} µs; {ratio:.2f}x")


if __name__ == "__main__":
    main()
