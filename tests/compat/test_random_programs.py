"""Random programs agree with the wheel in value, shape, dtype and exception type.

BRAZEN_PROGRAM_SEEDS=START:STOP runs other programs than the usual ones.
"""

import os

from compat.batches import CRASHED, each_on_wheel
from compat.differences import excuse
from compat.programs import HERE, Step, agree, earlier_steps, random_program, run, scope_for

SEEDS = range(*map(int, os.environ.get("BRAZEN_PROGRAM_SEEDS", "0:600").split(":")))


def comparable_steps(program, theirs):
    """The steps whose inputs have the same bits on both sides, so that no difference cascades."""
    ours = run(HERE, program)
    for step, expression in enumerate(program):
        used = earlier_steps(expression)
        if all(agree(ours[n], theirs[n], exactly=True) and "data" in ours[n] for n in used):
            yield Step(expression, [ours[n] for n in used], ours[step], theirs[step])


def test_random_programs():
    programs = [random_program(seed) for seed in SEEDS]
    faults, agreed, refused = [], 0, 0
    outcomes = each_on_wheel(run, programs, [scope_for])
    for seed, program, theirs in zip(SEEDS, programs, outcomes, strict=True):
        if theirs is CRASHED:
            run(HERE, program)  # There is no answer to compare, but Brazen must survive it.
            continue
        for step in comparable_steps(program, theirs):
            if agree(step.ours, step.theirs):
                agreed += 1
                refused += isinstance(step.ours, dict) and "error" in step.ours
            elif not excuse(step):
                faults.append(f"Seed {seed}: {step}")
    assert not faults, "\n".join(faults)
    # Crashes, excuses and invalid calls must stay the exception.
    assert agreed > 0.8 * sum(map(len, programs))
    assert 0.05 * agreed < refused < 0.3 * agreed
