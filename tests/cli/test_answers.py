"""The options that `generate`, `chat` and `serve` share, and `serve`'s own."""

import dataclasses
import json
import re
import signal
import subprocess
import urllib.error
import urllib.request

import numpy as np
import pytest
from safetensors.numpy import save_file

from cli.commands import BRAZEN, TIMEOUT_S, brazen, environment, python
from lm.samples import NARROW, sentence_piece, write_model

WIDTH = NARROW.width
SPLITTABLE = dataclasses.replace(NARROW, kv_heads=2)


@pytest.fixture
def answer(command, model_file):
    def run(*flags, status=0):
        words = ["generate", "--model", model_file, "--dtype", "float32", "--max-tokens", 12]
        return command(*words, *flags, "an object", status=status)

    return run


@pytest.fixture
def adapter(tmp_path):
    folder, random = tmp_path / "pirate", np.random.default_rng(0)
    folder.mkdir()
    settings = {"rank": 2, "scale": 5.0, "dropout": 0.0, "keys": ["self_attn.o_proj"]}
    config = {"num_layers": 1, "lora_parameters": settings}
    (folder / "adapter_config.json").write_text(json.dumps(config))
    shapes = {"a": (WIDTH, 2), "b": (2, WIDTH)}
    weights = {
        f"model.layers.0.self_attn.o_proj.lora_{name}": random.standard_normal(shape, np.float32)
        for name, shape in shapes.items()
    }
    save_file(weights, folder / "adapters.safetensors")
    return folder


def test_a_seed_repeats_the_draws_and_each_filter_narrows_them(answer):
    greedy, hot = answer().out, ["--temperature", 5, "--seed", 1]
    assert greedy != answer(*hot).out == answer(*hot).out != answer(*hot, "--seed", 2).out
    for narrowest in (["--top-k", 1], ["--top-p", 0.0001], ["--min-p", 1]):
        assert answer(*hot, *narrowest).out == greedy


def test_speculation_leaves_the_answer_as_it_is(answer, model_file):
    assert answer().out == answer("--no-speculation").out == answer("--draft-model", model_file).out


def test_a_draft_model_needs_the_same_vocabulary(answer, tmp_path):
    other = write_model(tmp_path / "other.gguf", NARROW, "f32", tokenizer=sentence_piece())
    assert "the model's vocabulary" in answer("--draft-model", other, status=1).err


def test_an_adapter_changes_the_answer(answer, adapter):
    assert answer().out != answer("--adapter", adapter).out
    assert (
        "only one adapter" in answer("--adapter", adapter, f"--adapter=b={adapter}", status=1).err
    )


def test_the_context_and_cache_can_be_limited(answer):
    count = int(re.search(r"Prompt: (\d+)", answer("--kv-bits", 8).err)[1])
    report = answer("--context-length", count + 3).err
    assert "Answer: 3 tokens" in report and f"the context of {count + 3} tokens" in report
    assert "context holds 4" in answer("--context-length", 4, status=1).err
    assert "too little memory" in answer("--cache-gb", 1e-7, status=1).err


@pytest.mark.parametrize(
    ("option", "source", "encoding"),
    [
        ("--json-schema", '{\r\n"const": ["\u00e9"]}', "utf-8-sig"),
        ("--json-schema", '{"const": ["\u00e9"]}', "utf-16"),
        (
            "--grammar",
            '# GBNF\r\nroot ::= "[\\"" letter "\\"]"\r\nletter ::= [\u00e9]',
            "utf-8-sig",
        ),
        ("--grammar", 'start: /\\["\u00e9"\\]/\r\n', "utf-8"),
    ],
)
def test_the_answer_follows_a_file(answer, tmp_path, option, source, encoding):
    (tmp_path / "file").write_bytes(source.encode(encoding))
    assert answer(option, tmp_path / "file").out == '["\u00e9"]\n'


def test_an_answer_that_is_cut_short_of_its_pattern_is_a_failure(answer):
    assert re.fullmatch(r"\d{3}\n", answer("--raw", "--regex", r"\d{3}").out)
    assert "may be incomplete" in answer("--regex", r"\d{30}", status=1).err


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("generate hi --json-schema absent.json", 1, "Cannot use absent.json"),
        ("generate hi --regex a --grammar b", 2, "not allowed with"),
        ("chat --regex (", 1, "unclosed group"),
        ("chat --top-p 2", 2, "not a number from 0 to 1"),
        ("chat --gpu-memory 6X", 2, "not a positive number of gigabytes"),
        ("chat --gpu-memory 6G --activations fp8", 1, "--gpu-memory leaves no room"),
        ("chat --cache-gb 0", 2, "not a positive number of gigabytes"),
        ("chat --draft-model d --no-speculation", 2, "not allowed with"),
        ("chat --system \udcff", 2, "not UTF-8"),
        ("chat --adapter absent", 1, "no adapter folder absent"),
        ("serve --adapter a=. --adapter a=.", 1, "Two adapters are named 'a'"),
        ("serve --adapter a=", 2, "neither NAME=PATH"),
        ("serve --host 0.0.0.0", 1, "needs --api-key"),
        ("serve --allow-origin example.org", 1, "not an origin"),
        ("serve --port 70000", 1, "from 0 to 65535"),
    ],
)
def test_mistakes_are_found_before_the_model_is_looked_for(
    command, monkeypatch, tmp_path, arguments, status, message
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("BRAZEN_API_KEY", raising=False)
    assert message in command(*arguments.split(), "--model", "./absent", status=status).err


def test_generate_imports_neither_the_server_nor_llguidance(model_file):
    python(f"""
        import sys
        from brazen.cli import main
        assert main(["generate", "--model", "{model_file}", "--max-tokens", "1", "a"]) == 0
        assert not sys.modules.keys() & {{"fastapi", "uvicorn", "llguidance"}}
    """)


@pytest.mark.slow
@pytest.mark.cpu
def test_only_the_first_rank_of_a_launch_answers(answer, tmp_path):
    path = write_model(tmp_path / "model.gguf", SPLITTABLE, "f32")
    words = ["generate", "--model", path, "--dtype", "float32", "--max-tokens", 12, "an object"]
    launched = brazen("launch", "-n", 2, "-m", "brazen", *words)
    assert launched.stdout == answer().out
    assert launched.stderr.count("Prompt: ") == 1


def test_serve_takes_its_key_from_the_environment_and_ends_on_a_signal(model_file, adapter):
    words = [*BRAZEN, "serve", "--model", model_file, "--port", "0", "--adapter", adapter]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    variables = environment(BRAZEN_API_KEY="secret")
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True, env=variables) as server:
        try:
            url = next(line for line in server.stderr if "Serving at" in line).split()[-1]
            with pytest.raises(urllib.error.HTTPError, match="401"):
                opener.open(f"{url}/v1/models", timeout=TIMEOUT_S)
            opener.addheaders = [("Authorization", "Bearer secret")]
            listed = json.load(opener.open(f"{url}/v1/models", timeout=TIMEOUT_S))["data"]
            assert [model["id"] for model in listed] == ["model.gguf", "pirate"]
            server.send_signal(signal.SIGTERM)
            assert server.wait(TIMEOUT_S) == 0
        finally:
            server.kill()
