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

    @functools.cached_property
    def _logits_program(self):
        program, libraries = self.scratch / "llama_logits", llama_cpp.BINARIES
        includes = [f"-I{llama_cpp.SOURCE / folder}" for folder in ("include", "ggml/include")]
        linking = [f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lllama"]
        source = Path(__file__).with_name("llama_logits.cpp")
        _run(os.environ.get("CXX", "c++"), "-w", *includes, source, "-o", program, *linking)
        return program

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

    def perplexity(self, model, text, context, chunks):
        path = self.scratch / "text.txt"
        path.write_text(text)
        flags = ["-c", context, "-b", context, "--chunks", chunks, "-t", 1, "--no-escape"]
        result = _run(llama_cpp.BINARIES / "llama-perplexity", "-m", model, "-f", path, *flags)
        return float(re.search(rb"PPL = ([0-9.]+)", result.stdout + result.stderr)[1])
