"""Random programs agree with the wheel in value, shape, dtype and exception type.

Where they do not, Brazen must agree with the reference. BRAZEN_PROGRAM_SEEDS=START:STOP runs other
programs than the usual ones.
"""

import os
from dataclasses import replace

import numpy as np
import pytest

from compat.batches import CRASHED, each_on_wheel
from compat.differences import DERIVATIVE_TOLERANCE, is_confirmed, layout, references
from compat.programs import HERE, STEPS, Step, agree, earlier_steps, random_program, run, scope_for
from support.mlx_wheel import DEFAULT_TOLERANCE

SEEDS = range(*map(int, os.environ.get("BRAZEN_PROGRAM_SEEDS", "0:600").split(":")))


@pytest.fixture(scope="module")
def steps():
    """Those whose inputs have the same bits on both sides, so that no difference cascades."""
    programs, steps = [random_program(seed) for seed in SEEDS], []
    outcomes = each_on_wheel(run, programs, [scope_for])
    for seed, program, theirs in zip(SEEDS, programs, outcomes, strict=True):
        ours = run(HERE, program)
        if theirs is CRASHED:
            continue  # There is no answer to compare, but Brazen had to survive it.
        for number, expression in enumerate(program):
            used = earlier_steps(expression)
            if all(agree(ours[n], theirs[n], exactly=True) and layout(ours[n]) for n in used):
                inputs = {f"v{n}": theirs[n] for n in used}
                steps.append(Step(seed, expression, inputs, ours[number], theirs[number]))
    return steps


def is_error(outcome):
    return isinstance(outcome, dict) and "error" in outcome


def is_small(step):
    """Finite differences take two evaluations for each element."""
    return all(a["data"].size <= 24 for a in step.inputs.values())


def test_random_programs(steps):
    agreed = [step for step in steps if agree(step.ours, step.theirs)]
    faults = [
        f"{step}\nThe reference gives {next(references(step))}"
        for step in steps
        if not agree(step.ours, step.theirs) and not is_confirmed(step, references(step))
    ]
    assert not faults, "\n\n".join(faults)
    # Crashes, differences and invalid calls must stay the exception.
    assert len(agreed) > 0.8 * len(SEEDS) * (1 + STEPS)
    assert 0.05 < np.mean([is_error(step.ours) for step in agreed]) < 0.3


def wrong_outcomes(outcome, rng, may_be_nan):
    """Outcomes that differ from this one in a single way."""
    for error in ("ValueError", "IndexError", "RuntimeError", "TypeError"):
        if not is_error(outcome) or error != outcome["error"]:
            yield {"error": error, "message": ""}
    if is_error(outcome):
        yield {"dtype": "float32", "data": np.zeros((), np.float32)}
    elif isinstance(outcome, list):
        yield outcome[:-1]
        yield from ([wrong, *outcome[1:]] for wrong in wrong_outcomes(outcome[0], rng, may_be_nan))
    elif layout(outcome):
        dtype, data = outcome["dtype"], outcome["data"]
        yield {"dtype": "float16" if dtype == "float32" else "float32", "data": data}
        yield {"dtype": dtype, "data": data[None]}
        if data.size:
            place = rng.integers(data.size)
            old = data.flat[place]
            if data.dtype.kind in "biu":
                values = [~old]
            else:
                share = 3 * max(DEFAULT_TOLERANCE[dtype], DERIVATIVE_TOLERANCE)
                error = share * np.abs(data[np.isfinite(data)]).max(initial=1)
                values = [(old if np.isfinite(old) else 0) + error] + [np.nan] * (not may_be_nan)
            for value in values:
                changed = data.copy()
                changed.flat[place] = value
                yield {"dtype": dtype, "data": changed}


def has_non_finite(outcome):
    if isinstance(outcome, list):
        return any(map(has_non_finite, outcome))
    return layout(outcome) is not None and not np.isfinite(outcome["data"]).all()


def test_no_wrong_outcome_is_confirmed(steps):
    differing = [step for step in steps if is_small(step) and not agree(step.ours, step.theirs)]
    assert len(differing) > len(SEEDS) / 20
    rng = np.random.default_rng(0)
    for step in differing:
        right = list(references(step))
        for wrong in wrong_outcomes(step.ours, rng, may_be_nan=has_non_finite(right[0])):
            assert not is_confirmed(replace(step, ours=wrong, theirs=None), right), (step, wrong)


def test_the_reference_is_a_model_of_mlx(steps):
    """Or it could confirm a change that breaks programs. It lacks only a few corners."""
    verdicts = []
    for step in filter(is_small, steps[:2000]):
        if is_error(step.theirs) or not agree(step.ours, step.theirs):
            continue
        if exact := next(references(step)):
            assert not is_error(exact), (step, exact)
            verdicts.append(is_confirmed(replace(step, ours=step.theirs), references(step)))
    assert len(verdicts) > min(500, len(steps) / 4)
    assert np.mean(verdicts) > 0.97
