import pytest

from brazen.cli import main
from lm.samples import NARROW, write_model


@pytest.fixture
def model_file(tmp_path):
    return write_model(tmp_path / "model.gguf", NARROW, "f32")


@pytest.fixture
def command(capsys):
    def run(*arguments, status=0):
        try:
            result = main([str(word) for word in arguments])
        except SystemExit as stop:
            result = stop.code
        output = capsys.readouterr()
        assert result == status, output
        return output

    return run
