"""A folder's tokenizer as mlx-lm loads it, against the `tokenizers` library."""

import codecs
import copy
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mlx_lm import utils as mlx_lm_utils
from tokenizers import Tokenizer

from brazen.lm.tokenizer_loading import load_tokenizer
from lm.samples import AWKWARD, TEMPLATE, VOCABULARY, byte_level, sentence_piece
from lm.tokenizer_samples import (
    PLAIN_TEMPLATE,
    TURN,
    byte_level_tokenizer,
    edit,
    sentence_piece_tokenizer,
    write_folder,
)

TEXT = f"{AWKWARD} x =  7 nai\u0308ve<|im_end|>a</s>b! c"
KINDS = {"byte level": byte_level_tokenizer, "sentencepiece": sentence_piece_tokenizer}
QUICK = settings(max_examples=100, derandomize=True, deadline=None)


def loaded(folder, tokenizer, config=None, **settings):
    return load_tokenizer(write_folder(folder, tokenizer, config, **settings), None)


def streamed(tokenizer, ids):
    stream, segments = tokenizer.detokenizer, []
    for index in ids:
        stream.add_token(index)
        segments.append(stream.last_segment)
    stream.finalize()
    segments.append(stream.last_segment)
    assert ("".join(segments), stream.tokens) == (stream.text, ids)
    return segments


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("model_type", ["llama", "qwen2", "mistral"])
@pytest.mark.parametrize("name", ["GPT2Tokenizer", "Qwen2Tokenizer", "LlamaTokenizerFast"])
def test_ids_are_the_files_whatever_class_is_named(tmp_path, kind, model_type, name):
    expected = KINDS[kind]()
    tokenizer = loaded(tmp_path, expected, {"model_type": model_type}, tokenizer_class=name)
    assert tokenizer.encode(TEXT) == expected.encode(TEXT).ids
    assert len(tokenizer) == VOCABULARY


@pytest.mark.model
def test_the_demo_model_cuts_digits(demo_folder):
    tokenizer = mlx_lm_utils.load_tokenizer(demo_folder)
    assert tokenizer.encode("x =  7")[-2:] == [256, 39]
    expected = Tokenizer.from_file(str(demo_folder / "tokenizer.json"))
    assert tokenizer.encode(TEXT) == expected.encode(TEXT).ids


def test_an_ordinary_token_in_a_role_is_not_matched_whole(tmp_path):
    expected = byte_level_tokenizer()
    tokenizer = loaded(tmp_path, expected, pad_token={"__type": "AddedToken", "content": "he"})
    assert tokenizer.pad_token_id == expected.token_to_id("he")
    assert tokenizer.encode("the object") == expected.encode("the object").ids


def test_a_role_that_no_text_gives_is_matched_whole(tmp_path):
    write_folder(tmp_path, sentence_piece_tokenizer(), chat_template=PLAIN_TEMPLATE)
    edit(tmp_path / "tokenizer.json", lambda file: file["added_tokens"].clear())
    assert load_tokenizer(tmp_path, None).encode("<s></s>") == [1, 2]


def test_roles_come_from_the_model_if_the_tokenizer_has_no_settings(tmp_path):
    write_folder(tmp_path, byte_level_tokenizer(), {"bos_token_id": 1, "eos_token_id": 0})
    (tmp_path / "tokenizer_config.json").unlink()
    tokenizer = load_tokenizer(tmp_path, None)
    assert (tokenizer.bos_token, tokenizer.eos_token) == ("<|im_start|>", "<|endoftext|>")


def test_tokens_that_only_the_settings_list(tmp_path):
    listed = {VOCABULARY: {"content": "<late>", "special": True}}
    tokenizer = loaded(tmp_path, byte_level_tokenizer(), added_tokens_decoder=listed)
    assert tokenizer.encode("<late>") == [VOCABULARY]
    with pytest.raises(ValueError, match=r"tokenizer_config\.json.*'<late>' has the id 600"):
        loaded(tmp_path, byte_level_tokenizer(), added_tokens_decoder={600: listed[VOCABULARY]})


def test_a_callers_settings_win(tmp_path):
    write_folder(tmp_path, sentence_piece_tokenizer(), chat_template=TEMPLATE)
    given = {"eos_token": "<unk>", "add_bos_token": False, "chat_template": PLAIN_TEMPLATE}
    tokenizer = mlx_lm_utils.load_tokenizer(tmp_path, given)
    assert (tokenizer.eos_token_id, tokenizer.encode("")) == (0, [])
    assert tokenizer.apply_chat_template(TURN, tokenize=False) == "[user] an object\n"


@pytest.mark.parametrize("kind", KINDS)
def test_saving_and_copying_change_nothing(tmp_path, kind):
    templates = [{"name": n, "template": t} for n, t in [("default", TEMPLATE), ("rag", "{{ 1 }}")]]
    first = loaded(tmp_path, KINDS[kind](), chat_template=templates, pad_token="a")
    first.save_pretrained(tmp_path / "saved")
    name = json.loads((tmp_path / "saved/tokenizer_config.json").read_text())["tokenizer_class"]
    assert name == "PreTrainedTokenizerFast"
    for second in (load_tokenizer(tmp_path / "saved", None), copy.deepcopy(first._tokenizer)):
        assert second.encode(TEXT) == first.encode(TEXT)
        assert second.chat_template == {"default": TEMPLATE, "rag": "{{ 1 }}"}
        assert second.special_tokens_map == first.special_tokens_map


def test_files_with_a_byte_order_mark_read_as_clean_ones(tmp_path):
    write_folder(tmp_path, byte_level_tokenizer())
    (tmp_path / "chat_template.jinja").write_text(TEMPLATE, newline="\r\n")
    (tmp_path / "special_tokens_map.json").write_text('{"pad_token": "<|im_end|>"}')
    for file in tmp_path.iterdir():
        file.write_bytes(codecs.BOM_UTF8 + file.read_bytes())
    tokenizer = load_tokenizer(tmp_path, None)
    assert (tokenizer.chat_template, tokenizer.pad_token_id) == (TEMPLATE, 2)
    assert tokenizer.encode(TEXT) == byte_level_tokenizer().encode(TEXT).ids


@pytest.mark.parametrize("name", [None, "GPT2Tokenizer", "LlamaTokenizer", "TokenizersBackend"])
@pytest.mark.parametrize("model_type", ["llama", "qwen2"])
def test_a_missing_file_is_named(tmp_path, name, model_type):
    write_folder(tmp_path, byte_level_tokenizer(), {"model_type": model_type}, tokenizer_class=name)
    (tmp_path / "tokenizer.json").unlink()
    with pytest.raises((ValueError, FileNotFoundError), match=r"tokenizer\.json is missing"):
        load_tokenizer(tmp_path, None)


@pytest.mark.parametrize("name", ["tokenizer.json", "tokenizer_config.json"])
@pytest.mark.parametrize("content", [b"", b"[1]", b"\xff", b"version https://git-lfs", None])
def test_a_damaged_file_is_named(tmp_path, name, content):
    file = write_folder(tmp_path, byte_level_tokenizer()) / name
    file.write_bytes(file.read_bytes()[:-9] if content is None else content)
    with pytest.raises(ValueError, match=str(file)):
        load_tokenizer(tmp_path, None)


def test_a_class_that_mlx_lm_registers_is_used(tmp_path):
    tokenizer = loaded(
        tmp_path, byte_level_tokenizer(), {"a": 1}, tokenizer_class="NewlineTokenizer"
    )
    assert tokenizer.encode("a\nb") == tokenizer.encode("a<n>b")


def test_sentencepieces_own_file_still_serves(tmp_path):
    trained = sentence_piece()[0]
    write_folder(tmp_path, sentence_piece_tokenizer(), tokenizer_class="LlamaTokenizer")
    (tmp_path / "tokenizer.json").unlink()
    (tmp_path / "tokenizer.model").write_bytes(trained.serialized_model_proto())
    ids = load_tokenizer(tmp_path, None).encode(AWKWARD, add_special_tokens=False)
    assert ids == trained.encode(AWKWARD)


def test_merges_alone_serve_only_the_model_whose_class_is_named(tmp_path):
    def without_the_file(model_type):
        source, config = byte_level_tokenizer(), {"model_type": model_type}
        write_folder(tmp_path, source, config, tokenizer_class="GPT2Tokenizer")
        (tmp_path / "tokenizer.json").unlink()
        source.model.save(str(tmp_path))
        return load_tokenizer(tmp_path, None)

    assert without_the_file("gpt2").encode(AWKWARD) == byte_level()[0].encode(AWKWARD).ids
    with pytest.raises(FileNotFoundError, match=r"tokenizer\.json is missing"):
        without_the_file("llama")


@pytest.mark.parametrize("opening", ["", "<s>", "{{ bos_token }}", "\n{{ bos_token }}"])
def test_a_chat_has_one_bos(tmp_path, opening):
    tokenizer = loaded(tmp_path, sentence_piece_tokenizer(), chat_template=opening + PLAIN_TEMPLATE)
    text = tokenizer.apply_chat_template(TURN, tokenize=False)
    assert text.lstrip() == "<s>[user] an object\n"
    ids = sentence_piece_tokenizer().encode(text, add_special_tokens=False).ids
    assert tokenizer.apply_chat_template(TURN) == ids
    assert tokenizer.apply_chat_template(TURN, return_tensors="np").tolist() == [ids]
    tokenizer.pad_token, tokenizer.padding_side = "<unk>", "left"
    short, long = tokenizer.apply_chat_template([TURN, TURN * 2], padding=True)
    assert (short, long.count(1)) == ([0] * (len(long) - len(ids)) + ids, 1)


def test_plain_text_has_one_bos(tmp_path):
    tokenizer = loaded(tmp_path, sentence_piece_tokenizer())
    assert tokenizer.encode("<s>Hi") == tokenizer.encode("Hi")
    assert tokenizer.encode("Hi").count(1) == 1
    assert tokenizer.encode("<s><s>", add_special_tokens=False) == [1, 1]


@pytest.mark.parametrize("is_added", [False, True])
def test_the_settings_decide_on_bos_where_the_file_adds_nothing(tmp_path, is_added):
    settings = {"bos_token": "<|im_start|>", "add_bos_token": is_added}
    tokenizer = loaded(tmp_path, byte_level_tokenizer(), chat_template=PLAIN_TEMPLATE, **settings)
    assert (
        tokenizer.encode("a").count(1) == tokenizer.apply_chat_template(TURN).count(1) == is_added
    )


@pytest.mark.parametrize(
    ("special", "plain", "stops"),
    [
        (["<end_of_turn>"], ["</s>"], ["<end_of_turn>"]),
        (["<|end|>", "</s>"], [], ["<|end|>", "</s>"]),
        (["<|end|>", "<|return|>", "<|call|>"], [], ["<|return|>", "<|call|>"]),
    ],
)
def test_the_ends_of_a_turn_stop_though_undeclared(tmp_path, special, plain, stops):
    source = byte_level_tokenizer()
    source.add_special_tokens(special)
    source.add_tokens(plain)
    tokenizer = load_tokenizer(write_folder(tmp_path, source), 7)
    assert tokenizer.eos_token_ids == {0, 2, 7, *map(source.token_to_id, stops)}


def test_a_named_template_tells_of_tools(tmp_path):
    named = {"default": TEMPLATE, "tool_use": "<tool_call>{{ tool_call.name }}"}
    tokenizer = loaded(tmp_path, byte_level_tokenizer(), chat_template=named)
    assert tokenizer.tool_call_start == "<tool_call>"


ADDED = [
    "caf\u00e9",
    "<r\u00e9ponse>",
    "\u00e9",
    "\u00fc",
    "\u00b0",
    "\u0120x",
    "<a\u2581b>",
    "a b",
]


@pytest.mark.parametrize("is_special", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_any_text_comes_back_whole_and_as_a_stream(tmp_path, kind, is_special):
    source = byte_level_tokenizer() if kind == "byte level" else sentence_piece_tokenizer("first")
    (source.add_special_tokens if is_special else source.add_tokens)(ADDED)
    tokenizer = loaded(tmp_path, source, clean_up_tokenization_spaces=True)
    # In UTF-8, these have the bytes that three of the added letters spell.
    words = st.sampled_from([*ADDED, "\u9805", "\u0430", "\x00", "\ufffd", " ,", "\n"])
    texts = st.lists(words | st.text(st.characters(codec="utf-8", exclude_characters="\u2581")))

    def check(parts):
        # With nothing between them, two added letters can be the bytes of another character.
        text = "." + ".".join(parts)
        ids = tokenizer.encode(text, add_special_tokens=False)
        assert tokenizer.decode(ids) == "".join(streamed(tokenizer, ids)) == text

    check([*ADDED, AWKWARD])
    QUICK(given(texts)(check))()
    for token in ADDED:
        ids = [source.token_to_id(token)]
        assert tokenizer.decode(ids) == "".join(streamed(tokenizer, ids)) == token
        assert tokenizer.decode(ids, skip_special_tokens=True) == ("" if is_special else token)


def test_a_stream_of_any_ids_is_their_whole_text(tmp_path):
    source = byte_level_tokenizer()
    tokenizer = loaded(tmp_path, source)

    def check(ids):
        assert "".join(streamed(tokenizer, ids)) == source.decode(ids, skip_special_tokens=False)

    QUICK(given(st.lists(st.integers(0, VOCABULARY + 9)))(check))()
    assert streamed(tokenizer, tokenizer.encode(" the object\n")) == [" the", " object", "\n", ""]


def test_a_token_that_is_added_later_comes_back(tmp_path):
    tokenizer = loaded(tmp_path, byte_level_tokenizer())
    assert tokenizer.decode([VOCABULARY]) == ""
    tokenizer.add_tokens(["caf\u00e9"])
    assert tokenizer.decode([VOCABULARY]) == "caf\u00e9"
    assert tokenizer.get_vocab()["caf\u00e9"] == VOCABULARY
