"""Gemma's tokenizers, which mark spaces but add none."""

import json

import pytest
from bench.random_gguf import write_gguf
from tokenizers import Tokenizer, pre_tokenizers

from brazen.lm.metadata import Metadata
from brazen.lm.tokenizer_from_gguf import write_tokenizer
from brazen.lm.tokenizer_to_gguf import tokenizer_metadata
from lm.samples import AWKWARD, NARROW, PROSE, VOCABULARY, sentence_piece

TEXT = AWKWARD + PROSE[:1000]


def ours(keys, folder):
    folder.mkdir()
    write_tokenizer(Metadata(keys), folder)
    return Tokenizer.from_file(str(folder / "tokenizer.json"))


@pytest.mark.parametrize(
    ("model_type", "kind"), [("gemma3_text", "llama"), ("gemma4_text", "gemma4")]
)
def test_a_folders_tokenizer_keeps_sentencepieces_ids(tmp_path, model_type, kind):
    model, keys = sentence_piece(space_prefix=False)
    source = ours(keys, tmp_path / "source")
    source.pre_tokenizer = pre_tokenizers.Split(" ", "merged_with_previous")
    source.save(str(tmp_path / "source/tokenizer.json"))
    assert json.loads(source.to_str())["pre_tokenizer"]["type"] == "Split"
    config = {"vocab_size": VOCABULARY, "model_type": model_type}
    written = tokenizer_metadata(tmp_path / "source", config)
    assert written["tokenizer.ggml.model"] == kind
    tokenizer = ours({k: v for k, v in written.items() if v is not None}, tmp_path / "written")
    ids = tokenizer.encode(TEXT).ids
    assert ids == [model.bos_id(), *model.encode(TEXT)]
    assert tokenizer.decode(ids) == TEXT


@pytest.mark.llama_cpp
def test_runs_of_white_space_that_are_tokens_of_their_own(peer, tmp_path):
    keys = sentence_piece(space_prefix=False)[1] | NARROW.metadata()
    runs = [" " * count for count in range(2, 8)] + ["\n", "\n\n", "<b>"]
    for key, more in (("tokens", runs), ("scores", [0.0] * 9), ("token_type", [4] * 9)):
        keys[f"tokenizer.ggml.{key}"] = keys[f"tokenizer.ggml.{key}"] + more
    path = write_gguf(tmp_path / "vocabulary.gguf", keys | {"general.architecture": "llama"}, {})
    tokenizer = ours(keys, tmp_path / "ours")
    assert tokenizer.encode(TEXT).ids == peer.tokenize(path, TEXT)
    assert tokenizer.decode(tokenizer.encode(TEXT).ids) == TEXT
