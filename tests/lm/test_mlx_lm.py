"""Unmodified mlx-lm on real models, and beside the real MLX wheel."""

import json
import socket
import subprocess
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import mlx_lm
import pytest

import brazen.core as mx
from brazen.lm import gguf_to_folder
from cli.commands import BRAZEN, TIMEOUT_S, brazen
from lm.measures import perplexity
from lm.samples import DEMO_MODEL, NARROW, PROSE, random_tokens, write_model
from support.mlx_wheel import assert_matches_wheel, on_brazen, on_wheel

CAPITALS = {"France": "Paris", "Japan": "Tokyo", "Italy": "Rome", "Germany": "Berlin"}
QUESTION = "What is the capital of {}?"


@pytest.fixture(scope="module")
def four_bit(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo") / "4bit"
    brazen("run", "-m", "mlx_lm", "convert", "--hf-path", DEMO_MODEL, "--mlx-path", folder, "-q")
    return folder


@pytest.mark.model
def test_generate(four_bit):
    flags = ["--model", four_bit, "--max-tokens", 16, "--prompt", QUESTION.format("France")]
    assert "Paris" in brazen("run", "-m", "mlx_lm", "generate", *flags).stdout


@pytest.mark.model
def test_chat(four_bit):
    turns = f"{QUESTION.format('France')}\n{QUESTION.format('Japan')}\nq\n"
    flags = ["--model", four_bit, "--max-tokens", 16]
    answers = brazen("run", "-m", "mlx_lm", "chat", *flags, input=turns).stdout
    assert "Paris" in answers
    assert "Tokyo" in answers


@pytest.mark.model
def test_server_answers_four_requests_at_once(four_bit, tmp_path):
    with socket.socket() as spare:
        spare.bind(("127.0.0.1", 0))
        port = spare.getsockname()[1]
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def ask(country):
        turn = {"role": "user", "content": QUESTION.format(country)}
        body = json.dumps({"messages": [turn], "max_tokens": 16, "temperature": 0}).encode()
        with direct.open(f"http://127.0.0.1:{port}/v1/chat/completions", body, TIMEOUT_S) as reply:
            return json.load(reply)["choices"][0]["message"]["content"]

    log = tmp_path / "server.log"
    flags = ["--model", str(four_bit), "--host", "127.0.0.1", "--port", str(port)]
    command = [*BRAZEN, "run", "-m", "mlx_lm", "server", *flags]
    with log.open("w") as output, subprocess.Popen(command, stderr=output) as server:
        try:
            deadline = time.monotonic() + TIMEOUT_S
            while "Starting httpd" not in log.read_text():
                assert server.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.1)
            with ThreadPoolExecutor(len(CAPITALS)) as pool:
                answers = list(pool.map(ask, CAPITALS))
        finally:
            server.kill()
    for capital, answer in zip(CAPITALS.values(), answers, strict=True):
        assert capital in answer


@pytest.mark.model
def test_the_demo_command():
    flags = ["--model", DEMO_MODEL, "--bits", 4, "--max-tokens", 16]
    assert "Paris" in brazen("generate", *flags, QUESTION.format("France")).stdout


@pytest.mark.model
def test_gpt2():
    model, tokenizer = mlx_lm.load("openai-community/gpt2")
    answer = mlx_lm.generate(model, tokenizer, "one, two, three, four,", max_tokens=4)
    assert answer.strip() == "five, six,"


@pytest.mark.model
@pytest.mark.cpu
def test_int8_activations_keep_perplexity(four_bit):
    model, tokenizer = mlx_lm.load(four_bit)
    # Rounding moves one window's perplexity by 0.8% either way, and so the mean of ten by 0.25%.
    text = {"tokens": tokenizer.encode(PROSE), "context": 256, "chunks": 10}
    rounded = perplexity(model, **text)
    model.set_dtype(mx.float32)
    exact = perplexity(model, **text)
    print(f"perplexity {rounded:.4f} with int8 activations, {exact:.4f} in float32")
    assert rounded == pytest.approx(exact, rel=0.01)


def greedy_in_float32(m, folder, prompt, count):
    """Each step's token and logits, through the KV cache."""
    from pathlib import Path

    from mlx_lm.models.cache import make_prompt_cache
    from mlx_lm.utils import load_model

    model, _ = load_model(Path(folder))
    model.set_dtype(m.mx.float32)
    cache, inputs, steps = make_prompt_cache(model), m.mx.array([prompt]), []
    for _ in range(count):
        logits = model(inputs, cache=cache)[:, -1]
        inputs = logits.argmax(-1, keepdims=True)
        steps.append((inputs.item(), logits))
    return steps


def assert_same_answer(folder, prompt, count):
    case = (greedy_in_float32, str(folder), prompt, count)
    assert_matches_wheel(*case, rtol=0, atol=1e-3, raises=False)


@pytest.mark.model
def test_float32_matches_the_wheel(demo_folder, four_bit):
    prompt = mlx_lm.utils.load_tokenizer(demo_folder).encode("Paris is")
    assert_same_answer(demo_folder, prompt, 3)
    assert_same_answer(four_bit, prompt, 2)


@pytest.mark.parametrize("side", [on_wheel, on_brazen])
def test_each_side_loads_the_others_folder(tmp_path, side):
    def convert(m, source, destination):
        import mlx_lm

        return mlx_lm.convert(source, destination, quantize=True)

    gguf_to_folder(write_model(tmp_path / "model.gguf", NARROW, "f32"), tmp_path / "plain")
    assert side(convert, str(tmp_path / "plain"), str(tmp_path / "4bit")) is None
    assert_same_answer(tmp_path / "4bit", random_tokens(5), 4)
