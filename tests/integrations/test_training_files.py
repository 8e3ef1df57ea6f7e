"""Data sets, settings and adapters, as people save them and get them wrong."""

import json
import random
import re
import sys
from types import SimpleNamespace

import pytest

from integrations.tiny_llama import LORA, tiny_llama, with_lora  # isort: split

from mlx_lm import lora
from mlx_lm.tuner.datasets import load_local_dataset
from mlx_lm.tuner.utils import load_adapters

import brazen.core as mx
from brazen.utils import tree_flatten

TEXTS = ["na\u00efve", "a\u2028b\x85c", "z"]
CLEAN = "".join(json.dumps({"text": text}, ensure_ascii=False) + "\n" for text in TEXTS)
TURN = {"role": "user", "content": "a"}


class Bytes:
    eos_token_id = 0

    def encode(self, text):
        return list(text.encode())

    def apply_chat_template(self, messages, **_):
        return self.encode("".join(turn["content"] for turn in messages))


def read(folder, content, load=load_local_dataset):
    (folder / "train.jsonl").write_bytes(content.encode() if isinstance(content, str) else content)
    dataset = load(folder, Bytes(), SimpleNamespace())[0]
    return [dataset.process(row)[0] for row in dataset]


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n\ufeff"),
        CLEAN + "\n",
        "\n \t\n" + CLEAN.replace("\n", "\r\r"),
        '{"text": ""}\n' + CLEAN.rstrip(),
    ],
)
def test_a_file_as_people_save_it(content, tmp_path):
    assert read(tmp_path, content) == [[*text.encode(), 0] for text in TEXTS]
    with pytest.raises((ValueError, IndexError)):
        read(tmp_path, content, load_local_dataset.__wrapped__)


@pytest.mark.parametrize("content", ["", "\ufeff\r\n"])
def test_a_file_with_no_rows(content, tmp_path):
    assert read(tmp_path, content) == []


@pytest.mark.parametrize(
    ("first", "bad", "cause"),
    [
        ({"text": "a"}, b'{"text": "b",}', "not one whole JSON object"),
        ({"text": "a"}, b'{"text": "na\xefve"}', "utf-8"),
        ({"text": "a"}, b"[" * 100_000, "recursion"),
        ({"text": "a"}, ["b"], "must be a JSON object"),
        ({"text": "a"}, {"Text": "b"}, "no 'text'"),
        ({"text": "a"}, {"text": ["b"]}, "must be a string"),
        (
            {"prompt": "a", "completion": "b"},
            {"prompt": "a", "completion": None},
            "no 'completion'",
        ),
        ({"prompt": "a", "completion": "b"}, {"prompt": "a", "completion": 4}, "expected str"),
        ({"messages": [TURN]}, {"messages": []}, "list of objects"),
        ({"messages": [TURN]}, {"messages": [{"role": "user", "text": "a"}]}, "list of objects"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_row_is_named(first, bad, cause, tmp_path):
    row = bad if isinstance(bad, bytes) else json.dumps(bad).encode()
    with pytest.raises(ValueError, match=rf"line 3 of .*train\.jsonl: .*{cause}"):
        read(tmp_path, json.dumps(first).encode() + b"\n\n" + row)


def test_damaged_data_is_read_or_named(tmp_path):
    rng = random.Random(0)
    chat = json.dumps({"messages": [TURN, TURN]}) + "\n"
    for _ in range(300):
        content = bytearray(rng.choice([CLEAN, 2 * chat]).encode())
        for _ in range(rng.randint(1, 3)):
            content[rng.randrange(len(content))] = rng.choice(b'\0\n\r"{}[],:1a \\\xff')
        try:
            rows = read(tmp_path, bytes(content))
        except ValueError as error:
            assert re.match(r"Cannot use line [1-9]\d* of .*train\.jsonl", str(error))
        else:
            assert len(rows) >= 2


def configured(folder, text, monkeypatch, main=lora.main):
    """The settings with which the command would run."""
    (folder / "run.yaml").write_bytes(text.encode())
    runs = []
    monkeypatch.setattr(lora, "run", runs.append)
    monkeypatch.setattr(sys, "argv", ["lora", "--config", str(folder / "run.yaml")])
    monkeypatch.setenv("TOKENIZERS_PARALLELISM", "true")  # The command sets it for good.
    main()
    return runs[0]


def test_yaml_from_windows(tmp_path, monkeypatch):
    text = "\ufeffiters: 7\r\n\r\nlearning_rate: 1e-4\r\ntext_feature: n\u00e9\r\nseed:\r\n"
    found = configured(tmp_path, text, monkeypatch)
    assert (found.iters, found.learning_rate, found.text_feature) == (7, 1e-4, "n\u00e9")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("learning-rate: 1e-4", "no setting 'learning-rate'"),
        ("mask_prompt: 'false'", "mask_prompt must be true or false"),
        ("learning_rate: 0,001", "learning_rate must be a number"),
        ("lora_parameters: 8", "must be a mapping"),
        ("", "name: value"),
        ("iters: 1\n\tseed: 2", "line 2"),
    ],
)
def test_bad_yaml_is_named(text, cause, tmp_path, monkeypatch):
    with pytest.raises(ValueError, match=rf"run\.yaml: .*{cause}"):
        configured(tmp_path, text, monkeypatch)


def test_the_original_ignores_a_misspelt_setting(tmp_path, monkeypatch):
    found = configured(tmp_path, "learning-rate: 1e-4", monkeypatch, lora.main.__wrapped__)
    assert found.learning_rate == lora.CONFIG_DEFAULTS["learning_rate"]


def write_adapter(folder, change=lambda weights: weights, **settings):
    weights = dict(tree_flatten(with_lora(tiny_llama(2)).trainable_parameters()))
    weights = change({name: mx.ones_like(part) for name, part in weights.items()})
    mx.save_safetensors(folder / "adapters.safetensors", weights)
    settings = {"num_layers": -1, "lora_parameters": LORA} | settings
    (folder / "adapter_config.json").write_text(json.dumps(settings))
    return weights


def only(wanted):
    return lambda weights: {name: part for name, part in weights.items() if wanted(name)}


@pytest.mark.parametrize("wanted", [lambda name: True, lambda name: "q_proj" in name])
def test_an_adapter_from_windows(wanted, tmp_path):
    weights = write_adapter(tmp_path, only(wanted))
    config = tmp_path / "adapter_config.json"
    config.write_text("\ufeff" + config.read_text() + "\r\n")
    loaded = dict(tree_flatten(load_adapters(tiny_llama(2), tmp_path).parameters()))
    assert all(mx.array_equal(loaded[name], part) for name, part in weights.items())


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (only(lambda name: False), "holds no tensors"),
        (only(lambda name: "up_proj.lora_b" not in name), "up_proj.lora_b is missing"),
        (only(lambda name: "layers.0" in name), "nothing for model.layers.1"),
        (lambda weights: {name: part / 0 for name, part in weights.items()}, "not finite"),
    ],
)
def test_an_adapter_that_the_original_takes_is_refused(change, cause, tmp_path):
    write_adapter(tmp_path, change)
    load_adapters.__wrapped__(tiny_llama(2), tmp_path)
    with pytest.raises(ValueError, match=rf"adapters\.safetensors.*{cause}"):
        load_adapters(tiny_llama(2), tmp_path)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"lora_parameters": {"scale": 1}}, r"adapter_config\.json: 'rank' is missing"),
        ({"fine_tune_type": "DoRA"}, r"adapter_config\.json: fine_tune_type"),
        ({"lora_parameters": LORA | {"rank": 2}}, "has shape"),
        ({"num_layers": 1}, "has no place"),
    ],
)
def test_settings_that_do_not_fit_the_adapter(settings, cause, tmp_path):
    write_adapter(tmp_path, **settings)
    with pytest.raises(ValueError, match=cause):
        load_adapters(tiny_llama(2), tmp_path)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"lora_parameters": LORA | {"rank": 2}}, "has shape"),
        ({"num_layers": 1}, "has no place"),
        ({"fine_tune_type": "full"}, "has no place"),
        ({"lora_parameters": LORA | {"keys": ["mlp.up_proj", "q_proj"]}}, "'q_proj' .* no layer"),
    ],
)
def test_settings_that_a_run_would_ignore(settings, cause, tmp_path, monkeypatch):
    write_adapter(tmp_path)
    paths = {"resume_adapter_file": str(tmp_path / "adapters.safetensors")}
    paths["adapter_path"] = str(tmp_path / "new")
    settings = lora.CONFIG_DEFAULTS | {"num_layers": -1, "lora_parameters": LORA} | paths | settings
    monkeypatch.setattr(lora, "train", lambda **_: None)
    with pytest.raises(ValueError, match=cause):
        lora.train_model(SimpleNamespace(**settings), tiny_llama(2), [], [])
    assert not (tmp_path / "new").exists()
    lora.train_model.__wrapped__(SimpleNamespace(**settings), tiny_llama(2), [], [])
