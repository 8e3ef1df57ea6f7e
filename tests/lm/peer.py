"""llama.cpp as a reference. Build it with `python bench/llama_cpp.py`."""

import functools
import json
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from bench import llama_cpp


def _run(*command, text=b""):
    result = subprocess.run([str(word) for word in command], input=text, capture_output=True)
    assert result.returncode == 0, result.stderr.decode(errors="replace")[-3000:]
    return result


class Peer:
    """Runs llama.cpp's tools. Making one skips the test if they are not built."""

    vocabularies = llama_cpp.SOURCE / "models"

    def __init__(self, scratch):
        if not llama_cpp.is_built():
            pytest.skip("llama.cpp is not built. Run: python bench/llama_cpp.py")
        self.scratch = scratch

    def _compile(self, source, *libraries):
        program, folder = self.scratch / source.stem, llama_cpp.BINARIES
        headers = ("include", "ggml/include", "common", "vendor")
        includes = [f"-I{llama_cpp.SOURCE / each}" for each in headers]
        linking = [f"-L{folder}", f"-Wl,-rpath,{folder}", *(f"-l{name}" for name in libraries)]
        _run(os.environ.get("CXX", "c++"), "-w", *includes, source, "-o", program, *linking)
        return program

    @functools.cached_property
    def _logits_program(self):
        return self._compile(Path(__file__).with_name("llama_logits.cpp"), "llama")

    @functools.cached_property
    def _importance_program(self):
        source = llama_cpp.SOURCE / "tools/imatrix/imatrix.cpp"
        return self._compile(source, "llama-common", "llama", "ggml", "ggml-base")

    def logits(self, model, tokens, adapter=None):
        lora = ["--lora", adapter] if adapter else []
        output = _run(self._logits_program, model, *tokens, *lora).stdout
        return np.frombuffer(output, np.float32).reshape(len(tokens), -1)

    def tokenize(self, model, text):
        flags = ["--stdin", "--ids", "--no-escape", "--log-disable"]
        tool = llama_cpp.BINARIES / "llama-tokenize"
        return json.loads(_run(tool, "--model", model, *flags, text=text.encode()).stdout)

    def quantize(self, source, destination, kind, *flags):
        _run(llama_cpp.BINARIES / "llama-quantize", *flags, source, destination, kind, 1)
        return destination

    def planned_types(self, source, kind, *flags):
        """The type that `quantize` would give each tensor that it changes."""
        result = _run(llama_cpp.BINARIES / "llama-quantize", "--dry-run", *flags, source, kind)
        rows = re.findall(r"\] (\S+) +- \[.*-> .*\((\w+)\)", result.stderr.decode())
        return {name: kind.lower() for name, kind in rows}

    def importance(self, model, text, *flags):
        """llama-imatrix's file for a text."""
        (path := self.scratch / "text.txt").write_text(text)
        output = self.scratch / "importance.gguf"
        flags = ["-c", 512, "-t", 1, "--no-ppl", "--no-escape", "-o", output, *flags]
        _run(self._importance_program, "-m", model, "-f", path, *flags)
        return output

    def perplexity(self, model, text, context, chunks):
        path = self.scratch / "text.txt"
        path.write_text(text)
        flags = ["-c", context, "-b", context, "--chunks", chunks, "-t", 1, "--no-escape"]
        result = _run(llama_cpp.BINARIES / "llama-perplexity", "-m", model, "-f", path, *flags)
        return float(re.search(rb"PPL = ([0-9.]+)", result.stdout + result.stderr)[1])
