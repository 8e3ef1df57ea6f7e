"""A reader of the manual: a folder with the files that the pages speak of, and a shell in it."""

import contextlib
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import urllib.request
from pathlib import Path

from cli.commands import BRAZEN, TIMEOUT_S, call, environment, write
from comm.ranks import program
from distributed.jobs import free_ports, is_listening, wait_until
from docs.pages import PAGES, page

TYPED = "Hello\nq\n"  # For mlx-lm's chat.


def write_models(folder):
    """Tiny random models, under the pages' names. A folder stands in for the one on the hub."""
    from bench.random_gguf import Shape

    from brazen.lm import gguf_to_folder
    from lm.samples import DEMO_MODEL, VOCABULARY, write_model

    # mlx-lm adapts 16 layers by default, and one example shares the heads among three ranks.
    shape = Shape("llama", 16, 192, 192, heads=3, kv_heads=3, vocabulary=VOCABULARY, context=2048)
    write_model(folder / "model-Q4_K_M.gguf", shape, "q4_0")
    gguf_to_folder(folder / "model-Q4_K_M.gguf", folder / "my-model")
    (folder / DEMO_MODEL).parent.mkdir()
    gguf_to_folder(write_model(folder / "plain.gguf", shape, "f16"), folder / DEMO_MODEL)
    write_data(folder / "my-data", data_forms()[0])
    return folder


def data_forms():
    (block,) = page("docs/training.md").blocks("jsonl")
    return block.text.splitlines(keepends=True)


def write_data(folder, line):
    for name in ("train", "valid"):
        write(folder / f"{name}.jsonl", line * 4)


class Reader:
    def __init__(self, folder, page):
        self.folder = folder
        # Some pages run a script that another shows.
        scripts = [block for other in PAGES for block in other.blocks("python")]
        for block in scripts + page.blocks():
            if block.file and "/" not in block.file:
                (folder / block.file).write_text(block.text)
        command = write(folder / "bin" / "brazen", f'#!/bin/sh\nexec {shlex.join(BRAZEN)} "$@"\n')
        command.chmod(0o755)
        path = [command.parent, Path(sys.executable).parent, os.environ["PATH"]]
        variables = environment(PATH=os.pathsep.join(map(str, path)), HOME=folder, HF_HUB_OFFLINE=1)
        self.options = {"cwd": folder, "env": variables}

    def copy_models(self, models):
        shutil.copytree(models, self.folder, dirs_exist_ok=True)

    def install_library(self):
        where = [program("libbrazen.so").parent, "--prefix", self.folder / ".local"]
        call("cmake", "--install", *where, "--component", "library", **self.options)

    def run_python(self, blocks):
        script = "\n".join(block.text for block in blocks)
        return call(sys.executable, "-c", script, **self.options).stdout

    def run_line(self, text):
        """Run a line as it stands, but on free ports, and with training cut short."""
        port = free_ports()
        text = text.replace("brazen launch", f"brazen launch -p {port}")
        if "mlx_lm lora" in text:
            text += " --iters 2"
        if "mlx_lm server" in text:
            return self._ask_server(f"{text} --port {port}", port)
        return call("bash", "-eo", "pipefail", "-c", text, input=TYPED, **self.options).stdout

    def _ask_server(self, text, port):
        with subprocess.Popen(["bash", "-c", text], process_group=0, **self.options) as server:
            try:
                wait_until(lambda: server.poll() is not None or is_listening(port), TIMEOUT_S)
                assert server.poll() is None
                question = json.dumps({"prompt": "Hello", "max_tokens": 2}).encode()
                direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
                url = f"http://127.0.0.1:{port}/v1/completions"
                with direct.open(url, question, TIMEOUT_S) as reply:
                    answer = json.load(reply)
                assert answer["usage"]["completion_tokens"] > 0
                return answer["choices"][0]["text"]
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(server.pid, signal.SIGKILL)
