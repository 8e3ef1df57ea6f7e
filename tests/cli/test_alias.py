"""`brazen.alias_mlx`, each case in a fresh interpreter."""

import importlib.metadata
import tomllib
from pathlib import Path

import pytest

import brazen
from cli.commands import environment, python, write


@pytest.fixture
def with_other_mlx(tmp_path):
    write(tmp_path / "mlx/__init__.py", "")
    write(tmp_path / "mlx/core.py", "")
    write(tmp_path / "mlx/only_there.py", "")
    return environment(tmp_path)


def test_every_module_is_one_object_under_both_names(with_other_mlx):
    code = """
        import importlib, importlib.util, sys
        import brazen
        brazen.alias_mlx()
        brazen.alias_mlx()
        assert importlib.util.find_spec("mlx") and "brazen.core" not in sys.modules
        from mlx.core.fast import rms_norm
        for name in "", ".core", ".core.random", ".nn", ".nn.layers.quantized", ".utils":
            module = importlib.import_module("mlx" + name)
            assert module is importlib.import_module("brazen" + name), name
            assert module.__name__ == "brazen" + name
        for name in "", ".nn", ".nn.layers.quantized":
            assert importlib.util.find_spec("mlx" + name).name == "brazen" + name
        from mlx import optimizers
        assert optimizers is sys.modules["brazen.optimizers"]
        assert importlib.util.find_spec("mlx.only_there") is None
        try:
            import mlx.only_there
        except ModuleNotFoundError as error:
            print(error.name)
    """
    assert python(code, env=with_other_mlx).stdout == "mlx.only_there\n"


def test_another_mlx_already_imported_is_an_error(with_other_mlx):
    code = "import mlx.core, brazen; brazen.alias_mlx()"
    message = python(code, env=with_other_mlx, status=1).stderr
    assert "ImportError: [alias_mlx] Another mlx is already imported" in message


def test_libraries_that_look_for_mlx_find_it():
    code = """
        import brazen, importlib.metadata as metadata
        listed = len(list(metadata.distributions()))
        brazen.alias_mlx()
        import mlx.core as mx
        assert metadata.version("mlx") == mx.__version__
        assert len(list(metadata.distributions())) == listed
        from transformers.utils import is_mlx_available
        print(is_mlx_available())
    """
    assert python(code).stdout == "True\n"


def test_version_is_the_packages():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert brazen.__version__ == (project.get("version") or importlib.metadata.version("brazen"))
