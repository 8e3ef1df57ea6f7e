"""Stop tokens, tokens that are known by name and built-in chat templates, against llama.cpp."""

import ctypes
import re
import subprocess

import pytest
from bench import llama_cpp
from bench.random_gguf import write_gguf
from transformers.utils.chat_template_utils import render_jinja_template

import brazen.core as mx
from brazen.lm.chat_templates import BUILT_IN
from brazen.lm.metadata import Metadata
from brazen.lm.stop_tokens import FIM_MARKERS, MESSAGE_MARKERS, TURN_ENDS
from brazen.lm.tokenizer_checks import VARIED_TEXTS, require_same_tokenizer
from brazen.lm.tokenizer_from_gguf import write_tokenizer
from brazen.lm.tokenizer_loading import load_tokenizer
from brazen.lm.tokenizer_to_gguf import tokenizer_metadata
from lm.samples import NARROW, byte_level

pytestmark = pytest.mark.llama_cpp

LARGE = [pytest.param(name, marks=pytest.mark.slow) for name in ("qwen35", "gemma-4")]


def their_stops(path):
    command = [llama_cpp.BINARIES / "llama-tokenize", "--model", path, "--prompt", "a", "--verbose"]
    # It logs from a thread that it does not wait for, so the end of a log may be missing.
    logs = (subprocess.run(command, capture_output=True, check=True).stderr for _ in range(20))
    log = next(log for log in logs if b"max token length" in log)
    return {int(index) for index in re.findall(rb"EOG token *= (\d+)", log)}


def our_tokenizer(values, folder):
    folder.mkdir(exist_ok=True)
    return load_tokenizer(folder, write_tokenizer(Metadata(values), folder))


@pytest.mark.parametrize(
    "names",
    [
        TURN_ENDS,
        [*MESSAGE_MARKERS, "</s>"],
        *(
            [spellings[at % len(spellings)] for spellings in FIM_MARKERS.values()]
            for at in range(9)
        ),
    ],
)
def test_tokens_that_it_knows_by_name(peer, tmp_path, names):
    keys = byte_level()[1] | NARROW.metadata() | {"general.architecture": "llama"}
    extra = [name for name in names if name not in keys["tokenizer.ggml.tokens"]]
    keys["tokenizer.ggml.tokens"] = keys["tokenizer.ggml.tokens"] + extra
    keys["tokenizer.ggml.token_type"] = keys["tokenizer.ggml.token_type"] + [1] * len(extra)
    path = write_gguf(tmp_path / "vocabulary.gguf", keys, {})
    ours, text = our_tokenizer(keys, tmp_path), " a ".join(names)
    assert ours.eos_token_ids == their_stops(path)
    assert ours.encode(text) == peer.tokenize(path, text)


@pytest.mark.parametrize(
    "name", ["llama-spm", "phi-3", "qwen2", "starcoder", "deepseek-coder", *LARGE]
)
def test_real_vocabularies_there_and_back(peer, tmp_path, name):
    path = peer.vocabularies / f"ggml-vocab-{name}.gguf"
    ours = our_tokenizer(mx.load(str(path), return_metadata=True)[1], tmp_path)
    text = "".join(VARIED_TEXTS) + " ".join([*ours.get_added_vocab(), "</s>\n a"])
    assert ours.encode(text) == peer.tokenize(path, text)
    assert ours.eos_token_ids == their_stops(path)
    model_type = {"phi-3": "phi3", "gemma-4": "gemma4_text"}.get(name)
    config = {"vocab_size": len(ours), "eos_token_id": list(ours.eos_token_ids)}
    written = tokenizer_metadata(tmp_path, config | {"model_type": model_type})
    # Only the model's name says that Phi-3's tokens swallow spaces.
    keys = {"general.name": name} | {k: v for k, v in written.items() if v is not None}
    require_same_tokenizer(ours, our_tokenizer(keys, tmp_path / "again"))


@pytest.mark.parametrize("name", BUILT_IN)
@pytest.mark.parametrize("start", [0, 1])
def test_built_in_templates(peer, name, start):
    chat = [("system", "Be brief."), ("user", "a "), ("assistant", " b\n"), ("user", "c")][start:]
    messages = (ctypes.c_char_p * (2 * len(chat)))(*(t.encode() for turn in chat for t in turn))
    text = ctypes.create_string_buffer(1000)
    apply = ctypes.CDLL(llama_cpp.BINARIES / "libllama.so").llama_chat_apply_template
    length = apply(name.encode(), messages, ctypes.c_size_t(len(chat)), True, text, len(text))
    turns = [{"role": role, "content": content} for role, content in chat]
    ours = render_jinja_template([turns], chat_template=BUILT_IN[name], add_generation_prompt=True)
    assert ours[0] == [text.raw[:length].decode()]
