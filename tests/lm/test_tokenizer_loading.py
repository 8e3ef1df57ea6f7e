"""The short way to load a tokenizer, against mlx-lm's own."""

import json
from pathlib import Path

import pytest
from mlx_lm import utils as mlx_lm_utils
from transformers import PreTrainedTokenizerFast

from brazen.lm.loading import find_folder
from brazen.lm.metadata import Metadata, typed
from brazen.lm.tokenizer_from_gguf import write_tokenizer
from brazen.lm.tokenizer_loading import load_tokenizer
from lm.pretrained import real_model
from lm.samples import AWKWARD, byte_level, sentence_piece


def state_of(wrapper):
    inner = wrapper._tokenizer
    own = {name: v for name, v in vars(wrapper).items() if not name.endswith("tokenizer")}
    settings = {name: repr(value) for name, value in inner.init_kwargs.items()}
    return [
        (type(inner), type(wrapper.detokenizer), own, settings, inner.name_or_path),
        (inner.backend_tokenizer.to_str(), inner.get_vocab(), inner.special_tokens_map),
        (inner.chat_template, getattr(inner, "vocab_file", None), wrapper.encode(AWKWARD)),
    ]


def check(folder, monkeypatch, short):
    expected = mlx_lm_utils.load_tokenizer(folder, {"trust_remote_code": False}, eos_token_ids=[1])
    listing, plain, seen = PreTrainedTokenizerFast.get_vocab, mlx_lm_utils.load_tokenizer, []
    monkeypatch.setattr(
        mlx_lm_utils, "load_tokenizer", lambda at, *a, **k: seen.append(at) or plain(at, *a, **k)
    )
    assert state_of(load_tokenizer(folder, [1])) == state_of(expected)
    assert (folder not in seen) == short
    assert PreTrainedTokenizerFast.get_vocab is listing


def edit(path, change):
    path.write_text(json.dumps(change(json.loads(path.read_text()))))


@pytest.mark.parametrize(
    ("sample", "name"),
    [
        (byte_level, "PreTrainedTokenizerFast"),
        (byte_level, "Qwen2Tokenizer"),
        (byte_level, "LlamaTokenizer"),
        (sentence_piece, "PreTrainedTokenizerFast"),
        (sentence_piece, "LlamaTokenizer"),
    ],
)
def test_each_class_comes_out_as_mlx_lm_loads_it(tmp_path, monkeypatch, sample, name):
    write_tokenizer(Metadata(typed(sample()[1])), tmp_path)
    edit(tmp_path / "tokenizer_config.json", lambda old: old | {"tokenizer_class": name})
    (tmp_path / "tokenizer.model").write_bytes(b"only its path is kept")
    monkeypatch.chdir(tmp_path.parent)
    check(Path(tmp_path.name), monkeypatch, short=True)


@pytest.mark.parametrize(
    "order",
    [
        lambda old: {"version": old["version"], "model": old["model"]} | old,
        lambda old: {"model": old["model"]} | old,
    ],
)
def test_a_file_in_another_order_is_loaded_the_plain_way(tmp_path, monkeypatch, order):
    write_tokenizer(Metadata(typed(byte_level()[1])), tmp_path)
    edit(tmp_path / "tokenizer.json", order)
    check(tmp_path, monkeypatch, short=False)


def test_a_file_that_is_cut_short_is_refused(tmp_path):
    write_tokenizer(Metadata(typed(byte_level()[1])), tmp_path)
    file = tmp_path / "tokenizer.json"
    file.write_bytes(file.read_bytes()[:-99])
    with pytest.raises(ValueError, match=r"tokenizer\.json"):
        load_tokenizer(tmp_path, None)


@pytest.mark.model
def test_a_published_tokenizer(monkeypatch):
    check(find_folder(real_model()), monkeypatch, short=True)
