"""The rows for tokenizers and prompts, against what mlx-lm does without them."""

import importlib
import io
import json
import sys

import pytest

from brazen.lm import gguf_to_folder, load_gguf
from lm.reference import read_gguf
from lm.samples import AWKWARD, NARROW, TEMPLATE, byte_level, sentence_piece, write_model
from lm.tokenizer_samples import PLAIN_TEMPLATE, byte_level_tokenizer, write_folder

tokenizer_utils = importlib.import_module("mlx_lm.tokenizer_utils")
generation = importlib.import_module("mlx_lm.generate")

DEFAULT_SYSTEM = (
    "{% if messages[0].role != 'system' %}<|im_start|>system\nBe kind.<|im_end|>\n{% endif %}"
)
LLAMA2 = (
    "{% for m in messages %}{% if m.role == 'user' %}<s>[INST] {{ m.content }} [/INST]"
    "{% else %} {{ m.content }} </s>{% endif %}{% endfor %}"
)


def test_loading_keeps_the_steps_of_the_file(tmp_path):
    source = byte_level_tokenizer()
    source.add_tokens(["caf\u00e9"])
    write_folder(tmp_path, source, {"model_type": "qwen2"}, tokenizer_class="Qwen2Tokenizer")
    ours, theirs = tokenizer_utils.load(tmp_path), tokenizer_utils.load.__wrapped__(tmp_path)
    text = f"{AWKWARD} nai\u0308ve"
    assert ours.encode(text) == source.encode(text).ids != theirs.encode(text)
    ids = [source.token_to_id("caf\u00e9")]
    assert ours.decode(ids) == "caf\u00e9" != theirs.decode(ids)


@pytest.mark.parametrize(
    ("settings", "defaults"),
    [
        ({"chat_template": "<tool_call>{{ tool_call.name }}"}, {}),
        ({"chat_template": TEMPLATE, "tool_parser_type": "mistral"}, {"tool_parser_type": "glm47"}),
        ({"chat_template": TEMPLATE, "chat_template_type": "deepseek_v32"}, {}),
        ({"chat_template": TEMPLATE}, {"chat_template_type": "muse_spark"}),
        ({}, {"chat_template_type": "deepseek_v32", "tool_parser_type": "muse_spark"}),
        ({}, {"eos_token_ids": [5, 6]}),
    ],
)
def test_loading_sets_up_the_wrapper_as_the_original_does(tmp_path, settings, defaults):
    source = byte_level_tokenizer()
    source.add_tokens(["</think>"])
    write_folder(tmp_path, source, eos_token="<|im_end|>", **settings)

    def state(load):
        wrapper = load(tmp_path, defaults=defaults)
        wrapper.eos_token_ids.discard(0)  # An end of a turn that the folder does not declare.
        own = {name: v for name, v in vars(wrapper).items() if not name.endswith("tokenizer")}
        return own, wrapper.init_kwargs.get("tool_parser_type"), wrapper.special_tokens_map

    assert state(tokenizer_utils.load) == state(tokenizer_utils.load.__wrapped__)


def model_folder(tmp_path, template, tokenizer=None):
    keys = {"tokenizer.ggml.add_bos_token": True, "tokenizer.chat_template": template}
    path = write_model(tmp_path / "m.gguf", NARROW, "f32", keys, tokenizer=tokenizer)
    gguf_to_folder(path, tmp_path / "model")
    return tmp_path / "model"


def test_an_exported_file_has_the_models_tokenizer(tmp_path):
    folder, path = model_folder(tmp_path, TEMPLATE), tmp_path / "exported.gguf"
    export = importlib.import_module("mlx_lm.fuse").convert_to_gguf
    config = json.loads((folder / "config.json").read_text())
    export.__wrapped__(folder, {}, config, str(path))
    assert "tokenizer.ggml.merges" not in read_gguf(path)[0]
    export(folder, {}, config, str(path))
    exported = load_gguf(path)[1]
    assert exported.encode(AWKWARD) == [0, *byte_level()[0].encode(AWKWARD).ids]
    assert exported.chat_template == TEMPLATE


@pytest.fixture
def run(monkeypatch):
    """Runs one of mlx-lm's commands, and returns each prompt that reached the model."""

    def run(name, *arguments, stdin="", is_original=False):
        command, prompts = importlib.import_module(f"mlx_lm.{name}"), []
        home = command if name == "cache_prompt" else generation
        step = home.generate_step

        def recording(prompt, *args, **kwargs):
            prompts.append(prompt.tolist())
            return step(prompt, *args, **kwargs)

        with monkeypatch.context() as patch:
            patch.setattr(home, "generate_step", recording)
            patch.setattr(sys, "argv", [name, *map(str, arguments)])
            patch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin.encode()), "utf-8"))
            (command.main.__wrapped__ if is_original else command.main)()
        return prompts

    return run


@pytest.mark.parametrize("name", ["generate", "cache_prompt", "chat"])
def test_a_byte_order_mark_is_dropped(tmp_path, run, name):
    flags = {
        "generate": ["--prompt", "-", "--max-tokens", 1],
        "cache_prompt": ["--prompt", "-", "--prompt-cache-file", tmp_path / "c.safetensors"],
        "chat": ["--max-tokens", 1],
    }
    command = [name, "--model", model_folder(tmp_path, TEMPLATE), *flags[name]]
    clean, marked = "an object\nq\n", "\ufeffan object\nq\n"
    assert run(*command, stdin=marked) == run(*command, stdin=clean)
    assert run(*command, stdin=marked, is_original=True) != run(*command, stdin=clean)


@pytest.mark.parametrize(
    "flags", [["--prompt", "a"], ["--prompt", "\ufeff<s>a", "--ignore-chat-template"]]
)
def test_a_prompt_has_one_bos(tmp_path, run, flags):
    folder = model_folder(tmp_path, "{{ messages[0].content }}", sentence_piece())
    prompts = run("generate", "--model", folder, "--max-tokens", 1, *flags)
    assert prompts == [[1, *sentence_piece()[0].encode("a")]]


def test_a_prompt_that_continues_a_cache_has_no_bos(tmp_path, run, monkeypatch):
    cache = ["--prompt-cache-file", tmp_path / "cache.safetensors"]
    folder = model_folder(tmp_path, None, sentence_piece())
    run("cache_prompt", "--model", folder, "--prompt", "an", *cache)
    command, expected = (
        ["generate", "--prompt", "object", "--max-tokens", 1, *cache],
        sentence_piece()[0].encode("object"),
    )
    assert run(*command) == [expected]
    monkeypatch.setattr(generation, "generate", generation.generate.__wrapped__)
    assert run(*command) == [[1, *expected]]


@pytest.mark.parametrize(
    ("template", "sample", "flags", "expected"),
    [
        (TEMPLATE, None, [], None),
        (TEMPLATE, None, ["--system-prompt", "Be brief."], None),
        (DEFAULT_SYSTEM + TEMPLATE, None, [], None),
        (PLAIN_TEMPLATE, None, [], "\n[user] the name\n"),
        (LLAMA2, sentence_piece, [], "<s>[INST] the name [/INST]"),
    ],
)
def test_a_chats_second_turn_follows_the_first(
    tmp_path, run, monkeypatch, template, sample, flags, expected
):
    folder = model_folder(tmp_path, template, sample and sample())
    command = ["chat", "--model", folder, "--max-tokens", 1, *flags]
    first, second, anew = run(*command, stdin="an object\nthe name\nr\nan object\nq\n")
    expected = expected or "\n<|im_start|>user\nthe name<|im_end|>\n<|im_start|>assistant\n"
    assert second == tokenizer_utils.load(folder).encode(expected, add_special_tokens=False)
    assert anew == first
    chat = importlib.import_module("mlx_lm.chat")
    monkeypatch.setattr(chat, "stream_generate", chat.stream_generate.__wrapped__)
    assert run(*command, stdin="an object\nthe name\nq\n")[1][0] == first[0]
