"""`brazen generate`, `convert` and `info`, with their messages. The only hub is a local mock."""

import http.server
import io
import re
import socket
import sys
import threading

import pytest
from tokenizers.decoders import ByteLevel

import brazen.core as mx
from cli.commands import brazen, environment
from lm.reference import Reference
from lm.samples import NARROW, PROSE, byte_level, write_model


def test_info(command):
    text, device = command("info").out, mx.device_info(mx.cpu)
    assert re.search(rf"^instruction set +{device['instruction_set']}$", text, re.M)
    assert re.search(rf"^threads +{device['threads']}$", text, re.M)
    assert re.search(r"^cpu back end +available$", text, re.M)


@pytest.mark.parametrize("raw", [True, False])
def test_generate_prints_the_greedy_answer(command, model_file, monkeypatch, raw):
    tokenizer, prompt = byte_level()[0], "an object {{ 1 + 1 }} $HOME"
    chat = f"<|im_start|>user\n{prompt}<|im_end|>\n<|im_start|>assistant\n"
    tokens, reference = tokenizer.encode(prompt if raw else chat).ids, Reference(model_file)
    count = len(tokens)
    for _ in range(4):
        tokens.append(int(reference.logits(tokens)[-1].argmax()))
    answer = ByteLevel().decode([tokenizer.id_to_token(token) for token in tokens[count:]])

    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(prompt.encode("utf-8-sig"))))
    flags = ["--dtype", "float32", "--max-tokens", 4, *(["--raw", "-"] if raw else [prompt])]
    output = command("generate", "--model", model_file, *flags)
    assert output.out.strip() == answer.strip()
    assert re.search(rf"Prompt: {count} tokens, [0-9.]+ tok/s\nAnswer: 4 tokens", output.err)
    assert "Peak memory: " in output.err


@pytest.mark.parametrize("prompt", [["--raw", "a"], ["--raw", "<|endoftext|>a"], ["a"]])
def test_a_prompt_has_one_bos(command, tmp_path, prompt):
    keys = {
        "tokenizer.ggml.add_bos_token": True,
        "tokenizer.chat_template": "{{ messages[0].content }}",
    }
    path = write_model(tmp_path / "m.gguf", NARROW, "f32", keys)
    assert (
        "Prompt: 2 tokens" in command("generate", "--model", path, "--max-tokens", 1, *prompt).err
    )


def test_convert_there_and_back(command, model_file, tmp_path):
    command("convert", model_file, tmp_path / "folder")
    report = command("convert", tmp_path / "folder", tmp_path / "out.gguf", "--type", "Q4_K").out
    assert "5 q5_0, 3 q8_0, 3 f32" in report.replace("3 f32, 3 q8_0", "3 q8_0, 3 f32")
    answer = ["generate", "--max-tokens", 3, "object", "--model"]
    assert command(*answer, tmp_path / "folder").out == command(*answer, model_file).out
    assert "bits per weight" in command(*answer, tmp_path / "folder", "--bits", 4).err
    assert "quantized already" in command(*answer, tmp_path / "out.gguf", "--bits", 4, status=1).err


def test_convert_with_a_calibration_text(command, model_file, tmp_path, monkeypatch):
    command("convert", model_file, tmp_path / "folder")
    text, convert = tmp_path / "text.txt", ["convert", tmp_path / "folder", tmp_path / "out.gguf"]
    assert "needs a --type" in command(*convert, "--pure", status=1).err
    convert += ["--type", "q4_0", "--pure", "--calibration", text]
    assert "text.txt" in command(*convert, status=1).err
    text.write_bytes(b"caf\xe9")
    assert "text.txt is not UTF-8" in command(*convert, status=1).err
    text.write_text(PROSE[:1500], "utf-8-sig")
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    output = command(*convert)
    assert "8 q4_0, 3 f32" in output.out
    assert "Calibrating" in output.err
    assert "Writing" in output.err


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("generate --model absent.gguf hi", 1, "There is no file absent.gguf"),
        ("generate --model ./absent hi", 1, "There is no folder ./absent"),
        ("generate --model . hi", 1, "not a model folder"),
        ("generate --model page.gguf hi", 1, "a web page"),
        ("generate --model model.gguf \udcff", 1, "not UTF-8"),
        ("generate --model model.gguf --max-tokens 0 hi", 2, "not a positive whole number"),
        ("generate --model model.gguf --temperature nan hi", 2, "not a number of 0 or more"),
        ("convert model.gguf other.gguf", 1, "a .gguf file to a folder"),
        ("convert model.gguf folder --type q4_k", 1, "--type is for writing GGUF"),
        ("convert model.gguf folder --calibration a.txt", 1, "--calibration is for writing GGUF"),
        ("convert absent.gguf folder", 1, "absent.gguf"),
    ],
)
def test_mistakes_get_a_message(command, model_file, monkeypatch, arguments, status, message):
    monkeypatch.chdir(model_file.parent)
    model_file.with_name("page.gguf").write_text("<!DOCTYPE html><html>Sign in</html>")
    assert message in command(*arguments.split(), status=status).err


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json"])
@pytest.mark.parametrize("content", ["{}", "[", None])
def test_a_damaged_folder_is_named(command, model_file, tmp_path, name, content):
    folder = tmp_path / "folder"
    command("convert", model_file, folder)
    (folder / name).unlink()
    if content:
        (folder / name).write_text(content)
    assert str(folder) in command("generate", "--model", folder, "hi", status=1).err
    assert str(folder) in command("convert", folder, tmp_path / "out.gguf", status=1).err


def test_a_broken_template_and_a_short_context_are_reported(command, tmp_path):
    keys = {"tokenizer.chat_template": "{{ 1 / 0 }}", "llama.context_length": 2}
    arguments = ["--model", write_model(tmp_path / "m.gguf", NARROW, "f32", keys), "an object"]
    assert "try --raw" in command("generate", *arguments, status=1).err
    assert "made for 2" in command("generate", "--raw", "--max-tokens", 2, *arguments).err


def test_a_missing_extra_is_named(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "mlx_lm", None)
    message = command("generate", "--model", "./absent", "hi", status=1).err
    assert "pip install 'brazen[lm]'" in message


class EmptyHub(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        is_gated = "gated" in self.path
        self.send_response(403 if is_gated else 404)
        self.send_header("X-Error-Code", "GatedRepo" if is_gated else "RepoNotFound")
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *arguments):
        pass


def message_for(name, port, home):
    settings = {"HF_ENDPOINT": f"http://127.0.0.1:{port}", "HF_HOME": home, "HF_HUB_CACHE": home}
    settings |= {"HF_HUB_OFFLINE": 0, "HF_HUB_DISABLE_IMPLICIT_TOKEN": 1, "no_proxy": "127.0.0.1"}
    text = brazen("generate", "--model", name, "hi", env=environment(**settings), status=1).stderr
    assert "Traceback" not in text
    return text


@pytest.mark.parametrize(
    ("name", "message"), [("owner/absent", "Check the name"), ("owner/gated", "Accept its terms")]
)
def test_the_hubs_refusal_is_explained(tmp_path, name, message):
    with http.server.HTTPServer(("127.0.0.1", 0), EmptyHub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            assert message in message_for(name, server.server_port, tmp_path)
        finally:
            server.shutdown()


def test_no_network_is_explained(tmp_path):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))  # It never listens, so connections are refused.
        assert "Check the network" in message_for("owner/model", deaf.getsockname()[1], tmp_path)
