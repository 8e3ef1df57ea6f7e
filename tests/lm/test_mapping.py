"""A model's weights stay in their files."""

import json
import math
import os
import re
from pathlib import Path

import mlx_lm
import pytest
from mlx_lm.models import qwen3_moe

import brazen.core as mx
from brazen import lm
from brazen.utils import tree_flatten
from cli.commands import environment, python
from lm.samples import SHAPES, VOCABULARY, random_tokens, write_model
from support.files import entry, safetensors_bytes

pytestmark = [pytest.mark.cpu, pytest.mark.usefixtures("steady_memory")]

TOKENS = [random_tokens(5)]


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    place = tmp_path_factory.mktemp("mapping")
    files = {name: write_model(place / f"{name}.gguf", SHAPES[name]) for name in SHAPES}
    lm.gguf_to_folder(files["qwen3moe"], place / "folder")
    return files | {"folder": place / "folder"}


@pytest.mark.parametrize(
    ("name", "load", "copied"),
    [
        ("llama", lm.load, ("q_proj", "k_proj")),
        ("qwen2", lm.load_gguf, ()),
        ("qwen3moe", lm.load, ()),
        ("folder", lm.load, ()),
        ("folder", mlx_lm.load, ()),
    ],
)
def test_weights_are_mapped_and_give_the_same_logits(sources, name, load, copied, monkeypatch):
    before = mx.get_mapped_memory()
    model = load(str(sources[name]))[0]
    logits = model(mx.array(TOKENS))
    mx.eval(logits)
    weights = [
        a for path, a in tree_flatten(model.parameters()) if path.split(".")[-2] not in copied
    ]
    assert mx.get_mapped_memory() - before == sum(a.nbytes for a in weights if a.nbytes > 1 << 15)
    del model, weights
    assert mx.get_mapped_memory() == before
    monkeypatch.setenv("BRAZEN_MMAP", "0")
    assert mx.array_equal(load(str(sources[name]))[0](mx.array(TOKENS)), logits)


def test_a_model_may_be_saved_over_its_own_folder(sources, tmp_path):
    lm.gguf_to_folder(sources["qwen3"], tmp_path / "folder")
    model, _ = lm.load(tmp_path / "folder")
    logits = model(mx.array(TOKENS)).tolist()
    mlx_lm.utils.save_model(tmp_path / "folder", model)
    assert model(mx.array(TOKENS)).tolist() == logits
    assert lm.load(tmp_path / "folder")[0](mx.array(TOKENS)).tolist() == logits


def test_a_file_that_is_cut_short_ends_the_engine(tmp_path):
    path = write_model(tmp_path / "model.gguf")
    program = f"""
        import os
        from brazen import lm
        with lm.Engine(*lm.load({str(path)!r})) as engine:
            engine.generate([[1, 2, 3]], 2)
            os.truncate({str(path)!r}, 100_000)
            print(engine.generate([[4, 5, 6]], 2))
    """
    done = python(program, status=1, env=environment(BRAZEN_DEVICE="cpu", BRAZEN_THREADS=3))
    assert done.stdout == "" and f"mapped from '{path}'" in done.stderr


def memory_and_swap():
    totals = re.findall(r"(?:Mem|Swap)Total:\s*(\d+)", Path("/proc/meminfo").read_text())
    return 1024 * sum(map(int, totals))


def test_a_mixture_larger_than_memory_runs(sources, tmp_path):
    """Its weights are a hole in the file, but for the last norm and an embedding that rises."""
    width, hidden = 256, 16384
    config = json.loads((sources["folder"] / "config.json").read_text())
    for key in ("quantization", "quantization_config"):
        config.pop(key, None)
    config |= {
        "num_hidden_layers": 1,
        "hidden_size": width,
        "moe_intermediate_size": hidden,
        "num_experts": memory_and_swap() // (3 * 4 * width * hidden) + 1,
        "tie_word_embeddings": True,
        "dtype": "float32",
    }
    model = qwen3_moe.Model(qwen3_moe.ModelArgs.from_dict(config))
    shapes = {name: array.shape for name, array in tree_flatten(model.parameters())}
    given = {
        "model.norm.weight": mx.ones(width),
        "model.embed_tokens.weight": mx.outer(mx.arange(VOCABULARY), mx.ones(width)),
    }
    header, end = {}, 0
    for name in sorted(shapes, key=lambda name: name not in given):
        start, end = end, end + 4 * math.prod(shapes[name])
        header[name] = entry("F32", shapes[name], (start, end))
    text = json.dumps(header).encode()
    start = safetensors_bytes(text + b" " * (-len(text) % 8))
    file = tmp_path / "model.safetensors"
    file.write_bytes(start + b"".join(bytes(given[name]) for name in header if name in given))
    (tmp_path / "config.json").write_text(json.dumps(config))
    for each in sources["folder"].glob("tokenizer*"):
        (tmp_path / each.name).symlink_to(each)
    try:
        os.truncate(file, len(start) + end)
        with lm.Engine(*lm.load(tmp_path)) as engine:
            assert engine.generate([[1]], 3)[0].tokens == [VOCABULARY - 1] * 3
            assert mx.get_mapped_memory() > memory_and_swap()
    finally:
        file.unlink()
