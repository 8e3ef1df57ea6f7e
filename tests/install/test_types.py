"""A type checker takes a right program, and finds the mistakes in a wrong one."""

import sys

from install import typed_program
from install.environments import check_types


def test_mypy_tells_right_calls_from_wrong(tmp_path):
    check_types(sys.executable, tmp_path)


def test_the_right_calls_run(tmp_path):
    typed_program.arrays(tmp_path)
    typed_program.training()
    assert (tmp_path / "factors.npz").exists()
