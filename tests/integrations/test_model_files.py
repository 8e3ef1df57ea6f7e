"""Which files of a folder mlx-lm reads and writes."""

import codecs
import json
import random
import shutil

import mlx_lm
import numpy as np
import pytest
from mlx_lm import utils

import brazen.core as mx
import brazen.lm
from lm.folders import edit_weights, folder_of
from lm.measures import logits_of
from lm.samples import random_tokens

TOKENS = random_tokens(8)
INDEX = "model.safetensors.index.json"
SHARDS = ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"]
UP = "model.layers.0.mlp.up_proj.weight"


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return folder_of(tmp_path_factory.mktemp("model"))


@pytest.fixture
def folder(clean, tmp_path):
    return shutil.copytree(clean, tmp_path / "run1")


def logits(folder, load=utils.load_model):
    return logits_of(load(folder)[0], TOKENS)


def write_other_weights(clean, path):
    mx.save_safetensors(path, {k: 2 * v for k, v in mx.load(clean / "model.safetensors").items()})


def split(folder, files=SHARDS):
    weights = mx.load(folder / "model.safetensors")
    homes = {name: files[index % 2] for index, name in enumerate(weights)}
    for file in files:
        mx.save_safetensors(folder / file, {k: v for k, v in weights.items() if homes[k] == file})
    (folder / INDEX).write_text(json.dumps({"weight_map": homes}))
    (folder / "model.safetensors").unlink()


@pytest.mark.parametrize("has_index", [True, False])
@pytest.mark.parametrize("is_split", [True, False])
def test_a_stray_file_is_not_read(clean, folder, is_split, has_index):
    if is_split:
        split(folder)
    if not has_index:
        (folder / INDEX).unlink()
    for name in ("model_backup.safetensors", "model (1).safetensors"):
        write_other_weights(clean, folder / name)
    np.testing.assert_array_equal(logits(folder), logits(clean))


@pytest.mark.parametrize("files", [SHARDS, ["part-a.safetensors", "part-b.safetensors"]])
def test_the_index_decides(clean, folder, files):
    split(folder, files)
    write_other_weights(clean, folder / "model.safetensors")
    np.testing.assert_array_equal(logits(folder), logits(clean))


def test_an_index_of_another_model_or_of_optional_parts_does_no_harm(clean, folder):
    for files in (SHARDS, ["model.safetensors", "mtp.safetensors"]):
        (folder / INDEX).write_text(json.dumps({"weight_map": dict(zip("ab", files, strict=True))}))
        np.testing.assert_array_equal(logits(folder), logits(clean))


def test_files_that_disagree_are_named(clean, folder):
    (folder / INDEX).unlink()
    (folder / "model.safetensors").rename(folder / "model_a.safetensors")
    np.testing.assert_array_equal(logits(folder), logits(clean))
    write_other_weights(clean, folder / "model_b.safetensors")
    with pytest.raises(ValueError, match=r"model_a\.safetensors and .*model_b\.safetensors"):
        utils.load_model(folder)


@pytest.mark.parametrize("name", ["run[1]", "run?", "r*", "smol [4bit]"])
def test_a_path_is_no_pattern(clean, folder, name):
    own = shutil.copytree(clean, folder.with_name(name))
    write_other_weights(clean, folder / "model.safetensors")
    for each, stops in ((own, [0, 2]), (folder, [9])):
        (each / "generation_config.json").write_text(json.dumps({"eos_token_id": stops}))
    np.testing.assert_array_equal(logits(own), logits(clean))
    np.testing.assert_array_equal(logits(own, brazen.lm.load), logits(clean))
    if name == "run[1]":
        assert not np.array_equal(logits(own, utils.load_model.__wrapped__), logits(clean))
    mlx_lm.convert(str(own), str(own / "[copy]"))
    np.testing.assert_array_equal(logits(own / "[copy]"), logits(clean))
    assert utils.load_config(own / "[copy]")["eos_token_id"] == [0, 2]
    assert (own / "[copy]/generation_config.json").exists()


@pytest.mark.parametrize("has_index", [True, False])
@pytest.mark.parametrize("shard", SHARDS)
def test_a_missing_shard_is_named(folder, shard, has_index):
    split(folder)
    (folder / shard).unlink()
    if not has_index:
        (folder / INDEX).unlink()
    for load in (mlx_lm.load, brazen.lm.load, utils.sharded_load):
        with pytest.raises(FileNotFoundError, match=shard):
            load(folder)
    assert utils.sharded_load.__wrapped__(folder)[0].layers


@pytest.mark.parametrize("name", ["config.json", "generation_config.json", INDEX, SHARDS[1]])
@pytest.mark.parametrize("content", [b"", b"[]", b'{"model_type": "lla', b"\xff{}"])
def test_a_damaged_file_is_named(folder, name, content):
    split(folder)
    (folder / name).write_bytes(content)
    with pytest.raises((ValueError, RuntimeError), match=str(folder / name)):
        utils.load_model(folder)


def test_a_byte_order_mark_is_read(clean, folder):
    (folder / "generation_config.json").write_text('{"eos_token_id": [5]}')
    for name in ("config.json", "generation_config.json", INDEX):
        (folder / name).write_bytes(codecs.BOM_UTF8 + (folder / name).read_bytes())
    with pytest.raises(json.JSONDecodeError):
        utils.load_config.__wrapped__(folder)
    model, tokenizer = mlx_lm.load(folder)
    np.testing.assert_array_equal(logits_of(model, TOKENS), logits(clean))
    assert 5 in tokenizer.eos_token_ids
    brazen.lm.folder_to_gguf(folder, folder / "out.gguf")


def test_any_value_in_the_files_loads_or_is_explained(clean, folder):
    values = [None, True, -1, 0, 0.5, "", "yarn", [], [1], {}, {"a": {}}, {"__float__": "NaN"}]
    keys = ["rope_parameters", "rope_scaling", "text_config", "layer_types", "sliding_window"]
    inner = ["rope_type", "factor", "attention_factor", "rope_theta", "full_attention", "truncate"]
    config, rng = json.loads((clean / "config.json").read_text()), random.Random(0)
    refusals = 0
    for _ in range(100):
        nested = {"rope_type": "yarn"} | {key: rng.choice(values) for key in rng.sample(inner, 2)}
        edit = {rng.choice([*keys, "model_type"]): rng.choice([nested, rng.choice(values)])}
        (folder / "config.json").write_text(json.dumps(config | edit))
        files = rng.choice([{"a": "model.safetensors"}] * 40 + values)
        (folder / INDEX).write_text(json.dumps({"weight_map": files}))
        try:
            utils.load_model(folder, lazy=True)
        except ValueError as error:
            assert str(folder) in str(error)
            refusals += 1
    assert 0 < refusals < 100


@pytest.mark.parametrize(
    ("value", "options", "message"),
    [
        (np.nan, {}, "holds NaN"),
        (np.nan, {"quantize": True}, "holds NaN"),
        (1e5, {"dtype": "float16"}, "too large"),
        (-1e5, {"dtype": "float16", "quantize": True}, "too large"),
        (1e5, {"quantize": True, "q_mode": "nvfp4"}, "too large"),
    ],
)
def test_convert_names_a_weight_that_it_cannot_write(folder, tmp_path, value, options, message):
    edit_weights(folder, UP, value)
    with pytest.raises(ValueError, match=f"'{UP}'.* {message}"):
        mlx_lm.convert(str(folder), str(tmp_path / "out"), **options)
    assert list(tmp_path.iterdir()) == [folder]
    mlx_lm.convert.__wrapped__(str(folder), str(tmp_path / "out"), **options)


def test_quantizing_while_loading_does_not_hide_a_nan(folder):
    with pytest.raises(ValueError, match=f"'{UP}' holds NaN"):
        brazen.lm.load(edit_weights(folder, UP, np.nan), bits=4)


def test_convert_keeps_an_existing_folder(folder):
    with pytest.raises(ValueError, match="already exists"):
        mlx_lm.convert(str(folder), str(folder))
