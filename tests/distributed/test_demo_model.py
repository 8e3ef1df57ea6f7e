"""mlx-lm on three ranks, one for each of the demo model's key heads."""

import pytest

import brazen
from distributed.jobs import run_checks
from lm.pretrained import demo_model

brazen.alias_mlx()


@pytest.mark.model
def test_generation_chat_and_lora(tmp_path, monkeypatch):
    from brazen.lm.loading import find_folder
    from train.runs import write_data

    monkeypatch.setenv("MODEL", str(find_folder(demo_model())))
    monkeypatch.setenv("DATA", str(write_data(tmp_path)))
    monkeypatch.setenv("ADAPTER", str(tmp_path / "adapter"))
    typed = "What is the capital of France?\nq\n"
    output = run_checks("distributed.checks_of_a_model", "-n", 3, typed=typed)
    assert output.count(" passed\n") == 3 * 4, output
