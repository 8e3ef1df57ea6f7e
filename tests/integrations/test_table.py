"""The table of substitutions: its rows fit mlx-lm, and are applied however that is started."""

import inspect
import pkgutil
import re
from types import ModuleType

import pytest

from brazen.integrations import hook
from brazen.integrations.table import SUBSTITUTIONS, Substitution
from cli.commands import brazen, environment

IS_SUBSTITUTED = "from mlx_lm.utils import load_config as f; print(hasattr(f, '__wrapped__'))"


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("row", SUBSTITUTIONS, ids=lambda row: row.name)
def test_a_row_applies_and_its_replacement_exists(row):
    function = pkgutil.resolve_name(row.target)
    assert getattr(function, "__func__", function).__code__.co_name == "stand_in"
    assert inspect.isfunction(pkgutil.resolve_name(f"brazen.integrations.{row.replacement}"))


def test_no_target_has_two_rows():
    assert len({row.target for row in SUBSTITUTIONS}) == len(SUBSTITUTIONS)


@pytest.mark.parametrize(
    ("target", "cause"),
    [("other:present", r"it takes \(a, \*rest\) and not \(a\)"), ("other:gone", "does not exist")],
)
def test_a_row_for_another_release_is_skipped_with_one_warning(target, cause):
    module = ModuleType("other")
    module.present = original = lambda a, *rest: a
    with pytest.warns(RuntimeWarning, match=rf"other\.\w+ alone.*{cause}.*it miscounts") as warned:
        hook.substitute(module, Substitution(target, "a", "nowhere:nothing", "it miscounts"))
    assert len(warned) == 1
    assert module.present is original


@pytest.mark.parametrize(("setting", "expected"), [("1", "True"), ("0", "False")])
def test_one_variable_turns_them_off(setting, expected):
    variables = environment(BRAZEN_SUBSTITUTIONS=setting)
    assert brazen("run", "-c", IS_SUBSTITUTED, env=variables).stdout.strip() == expected
    listed = set(re.findall(r"mlx_lm[\w.]+", brazen("info", env=variables).stdout))
    assert listed == {row.name for row in SUBSTITUTIONS if setting == "1"}


def test_a_module_that_is_run_as_a_program_has_its_substitutions(tmp_path):
    (tmp_path / "lora.yaml").write_text("learning_rat: 0.1\n")
    result = brazen("run", "-m", "mlx_lm.lora", "--config", tmp_path / "lora.yaml", status=1)
    assert "there is no setting 'learning_rat'" in result.stderr
