"""Whatever rewrites meet in one graph, its values are those of the ops run one by one."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import brazen.core as mx
from cli.commands import environment, python
from patterns.graphs import results

# Roundings add up over the layers, and over their gradients.
TOLERANCES = {"float32": 1e-5, "float16": 3e-2}


def check(seeds, dtype, folder):
    program = f"""
        import pickle, sys
        sys.path.insert(0, {str(Path(__file__).parents[1])!r})
        from patterns.graphs import mx, results
        with open({str(folder / "expected")!r}, "wb") as file:
            pickle.dump([results(seed, mx.{dtype}) for seed in {seeds!r}], file)
    """
    python(program, env=environment(BRAZEN_REWRITES="0"))
    for seed, expected in zip(seeds, pickle.loads((folder / "expected").read_bytes()), strict=True):
        for ours, theirs in zip(results(seed, getattr(mx, dtype)), expected, strict=True):
            bound = TOLERANCES[dtype] * (np.linalg.norm(theirs) + np.sqrt(theirs.size))
            assert np.linalg.norm(ours - theirs) <= bound, f"seed {seed}"


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_random_graphs(dtype, tmp_path):
    check(range(40), dtype, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", TOLERANCES)
def test_many_random_graphs(dtype, tmp_path):
    check(range(40, 2000), dtype, tmp_path)
