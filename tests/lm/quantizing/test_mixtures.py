"""The type of each tensor in llama.cpp's mixtures."""

import dataclasses

import pytest
from bench.random_gguf import write_gguf

from brazen.lm import folder_to_gguf, gguf_to_folder
from brazen.lm.quantizing.mixtures import MIXTURES, Traits, mix
from lm.families.recorded import RECORDS, contents
from lm.folders import folder_of
from lm.reference import read_gguf
from lm.samples import NARROW, PROSE

WIDE = dataclasses.replace(NARROW, width=256, hidden=256, heads=4, kv_heads=1, head_size=64)
MODELS = {
    "untied": dataclasses.replace(WIDE, layers=17, tied=False),
    "ungrouped": dataclasses.replace(WIDE, layers=3, kv_heads=4, tied=True),
    "narrow": dataclasses.replace(NARROW, layers=9, hidden=72),
    "70b": dataclasses.replace(WIDE, layers=80, heads=2, head_size=16, hidden=32),
    "4 experts": dataclasses.replace(WIDE, architecture="qwen3moe", experts=4, experts_used=2),
    "8 experts": dataclasses.replace(WIDE, architecture="qwen3moe", experts=8, experts_used=2),
}


def types_in(path):
    return {name: tensor.tensor_type.name.lower() for name, tensor in read_gguf(path)[1].items()}


def test_q4_k_m_of_llama_3_8b():
    """As its published files have it."""
    modules = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down")
    names = [f"blk.{n}.{module}" for n in range(32) for module in modules]
    widths = {f"{name}.weight": 4096 for name in ("output", "token_embd", *reversed(names))}
    keys = {"block_count": 32, "attention.head_count": 32, "attention.head_count_kv": 8}
    types = mix("q4_k_m", Traits.of("llama", keys, False), widths)
    layers = (0, 1, 2, 3, 6, 9, 12, 15, 18, 21, 24, 27, 28, 29, 30, 31)
    raised = {f"blk.{n}.{module}.weight" for n in layers for module in ("attn_v", "ffn_down")}
    assert types == dict.fromkeys(widths, "q4_k") | dict.fromkeys(
        (*raised, "output.weight"), "q6_k"
    )


@pytest.mark.parametrize(("name", "number"), [("q4_k", 15), ("q4_0", 2)])
def test_a_tied_embedding_is_kept_finer_unless_the_file_is_pure(tmp_path, name, number):
    folder = folder_of(tmp_path, shape=dataclasses.replace(WIDE, tied=True))
    types = folder_to_gguf(folder, tmp_path / "mixed.gguf", name)
    assert types == types_in(tmp_path / "mixed.gguf")
    assert (types["token_embd.weight"], types["blk.0.attn_q.weight"]) == ("q6_k", name)
    assert read_gguf(tmp_path / "mixed.gguf")[0]["general.file_type"] == number
    pure = folder_to_gguf(folder, tmp_path / "pure.gguf", name, pure=True)
    assert set(pure.values()) == {name, "f32"}


@pytest.mark.llama_cpp
@pytest.mark.slow
@pytest.mark.parametrize("model", MODELS)
def test_every_mixture_has_llama_quantizes_types(peer, tmp_path, model):
    folder_of(tmp_path, shape=MODELS[model])
    keys, tensors = read_gguf(source := tmp_path / "source.gguf")
    name = keys["general.architecture"]
    keys = {key.removeprefix(f"{name}."): value for key, value in keys.items()}
    matrices = {n: t for n, t in tensors.items() if t.data.ndim > 1 and "gate_inp" not in n}
    widths = {name: tensor.data.shape[-1] for name, tensor in matrices.items()}
    matrix = peer.importance(source, PROSE, "--chunks", 1)
    for mixture in MIXTURES:
        for flags in ([], ["--imatrix", matrix]):
            expected = peer.planned_types(source, mixture, *flags)
            actual = mix(mixture, Traits.of(name, keys, bool(flags)), widths)
            assert actual == {name: expected[name] for name in widths}, (mixture, flags)


@pytest.mark.llama_cpp
@pytest.mark.slow
@pytest.mark.parametrize("name", RECORDS)
def test_every_family_is_written_in_llama_quantizes_types(peer, tmp_path, name):
    gguf_to_folder(write_gguf(tmp_path / "in.gguf", *contents(RECORDS[name])), tmp_path / "folder")
    folder_to_gguf(tmp_path / "folder", tmp_path / "whole.gguf")
    ours = folder_to_gguf(
        tmp_path / "folder", tmp_path / "ours.gguf", "q4_k_m", calibration=PROSE[:1500]
    )
    assert ours == types_in(peer.quantize(tmp_path / "whole.gguf", tmp_path / "out.gguf", "q4_k_m"))
