"""One rank of a job: calls each `check_` function of a module with the group, and says so."""

import importlib
import sys

import brazen.core as mx

if __name__ == "__main__":
    world = mx.distributed.init(strict=True)
    for name, check in vars(importlib.import_module(sys.argv[1])).items():
        if name.startswith("check_"):
            check(world)
            sys.stdout.write(f"{name} passed\n")
