"""mlx-lm on real models, and beside the real MLX wheel."""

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
from brazen.lm.loading import find_folder
from cli.commands import BRAZEN, TIMEOUT_S, brazen
from lm.measures import perplexity
from lm.pretrained import GPT2, four_bit_flags, real_model
from lm.samples import DEMO_MODEL, NARROW, PROSE, random_tokens, write_model
from support.mlx_wheel import assert_matches_wheel, on_brazen, on_wheel

CAPITALS = {"France": "Paris", "Japan": "Tokyo", "Italy": "Rome", "Germany": "Berlin"}
# Prompts, each with a word of its answer. GPT-2 follows no instructions, but continues text.
QUIZZES = {
    DEMO_MODEL: [(f"What is the capital of {land}?", city) for land, city in CAPITALS.items()],
    GPT2: [
        ("January, February, March,", "April"),
        ("The White House said that President Barack", "Obama"),
        ("June, July, August, September,", "October"),
        ("The protests began in Hong", "Kong"),
    ],
}


@pytest.fixture
def quiz():
    return QUIZZES[real_model()]


@pytest.fixture(scope="module")
def four_bit(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo") / "4bit"
    brazen("run", "-m", "mlx_lm", "convert", *four_bit_flags(), "--mlx-path", folder)
    if real_model() == GPT2:
        (folder / "chat_template.jinja").write_text("{{ messages[-1].content }}")
    return folder


@pytest.mark.model
def test_generate(four_bit, quiz):
    prompt, word = quiz[0]
    flags = ["--model", four_bit, "--max-tokens", 16, "--prompt", prompt]
    assert word in brazen("run", "-m", "mlx_lm", "generate", *flags).stdout


@pytest.mark.model
def test_chat(four_bit, quiz):
    (first, first_word), (second, second_word) = quiz[:2]
    turns = f"{first}\n{second}\nq\n"
    flags = ["--model", four_bit, "--max-tokens", 16]
    answers = brazen("run", "-m", "mlx_lm", "chat", *flags, input=turns).stdout
    assert first_word in answers
    assert second_word in answers


@pytest.mark.model
def test_server_answers_four_requests_at_once(four_bit, quiz, tmp_path):
    with socket.socket() as spare:
        spare.bind(("127.0.0.1", 0))
        port = spare.getsockname()[1]
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def ask(prompt):
        turn = {"role": "user", "content": prompt}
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
            with ThreadPoolExecutor(len(quiz)) as pool:
                answers = list(pool.map(ask, [prompt for prompt, _ in quiz]))
        finally:
            server.kill()
    for (_, word), answer in zip(quiz, answers, strict=True):
        assert word in answer


@pytest.mark.model
def test_the_demo_command(quiz):
    prompt, word = quiz[0]
    flags = ["--model", real_model(), "--bits", 4, "--max-tokens", 16]
    assert word in brazen("generate", *flags, prompt).stdout


@pytest.mark.model
def test_gpt2():
    model, tokenizer = mlx_lm.load(GPT2)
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
def test_float32_matches_the_wheel(four_bit):
    folder = find_folder(real_model())
    prompt = mlx_lm.utils.load_tokenizer(folder).encode("Paris is")
    assert_same_answer(folder, prompt, 3)
    assert_same_answer(four_bit, prompt, 2)


@pytest.mark.parametrize("side", [on_wheel, on_brazen])
def test_each_side_loads_the_others_folder(tmp_path, side):
    def convert(m, source, destination):
        import mlx_lm

        return mlx_lm.convert(source, destination, quantize=True)

    gguf_to_folder(write_model(tmp_path / "model.gguf", NARROW, "f32"), tmp_path / "plain")
    assert side(convert, str(tmp_path / "plain"), str(tmp_path / "4bit")) is None
    assert_same_answer(tmp_path / "4bit", random_tokens(5), 4)
