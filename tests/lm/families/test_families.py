"""Each architecture against llama.cpp's recorded logits, and the layouts that real files have."""

import gguf
import numpy as np
import pytest
from bench.random_gguf import write_gguf
from hypothesis import given, settings
from hypothesis import strategies as st
from mlx_lm import utils as mlx_lm_utils

import brazen.core as mx
from brazen import nn
from brazen.lm import folder_to_gguf, gguf_to_folder, load_gguf
from brazen.lm.architectures.table import ARCHITECTURES
from brazen.lm.from_gguf import GGUFModel
from docs.pages import page
from lm.families.recorded import KEPT, RECORDS, TOKENS, contents, seeded
from lm.measures import FLOAT32_ERROR, ROUNDED_ERROR, logits_of, typical_error
from lm.reference import read_gguf, relative_error, values_of


def run(path, keys, tensors):
    return logits_of(GGUFModel(write_gguf(path, keys, tensors), "float32").build(), TOKENS)


def is_matrix(name, values):
    is_small = any(word in name for word in ("gate_inp", "conv1d", "conv.conv", "norm", "ssm_a"))
    return (
        name.endswith(".weight") and values.ndim > 1 and values.shape[-1] % 32 == 0 and not is_small
    )


def packed(tensors, kind="q8_0"):
    """The tensors with their matrices packed by the `gguf` package, and with those decoded."""
    number = gguf.GGMLQuantizationType[kind.upper()]
    blocks = {n: gguf.quantize(t, number) for n, (t, _) in tensors.items() if is_matrix(n, t)}
    return (
        tensors | {name: (data, kind) for name, data in blocks.items()},
        tensors | {name: (gguf.dequantize(data, number), "f32") for name, data in blocks.items()},
    )


@pytest.mark.parametrize("name", RECORDS)
def test_llama_cpps_logits(tmp_path, name):
    actual = run(tmp_path / "model.gguf", *contents(RECORDS[name]))
    # llama.cpp takes GELU from a table of float16 values, and Falcon's mixer has another epsilon.
    bound = (
        3e-3 if name.startswith(("gemma", "phi2", "starcoder2", "mamba-falcon")) else FLOAT32_ERROR
    )
    assert relative_error(actual[KEPT], np.array(RECORDS[name]["logits"])) < bound


@pytest.mark.parametrize("name", RECORDS)
def test_packed_weights_go_to_a_folder_and_back(tmp_path, name):
    keys, tensors = contents(RECORDS[name])
    blocks, decoded = packed(tensors)
    expected = run(tmp_path / "decoded.gguf", keys, decoded)
    gguf_to_folder(write_gguf(tmp_path / "in.gguf", keys, blocks), tmp_path / "folder", "float32")
    actual = logits_of(mlx_lm_utils.load_model(tmp_path / "folder")[0], TOKENS)
    assert relative_error(actual, expected) < FLOAT32_ERROR
    folder_to_gguf(tmp_path / "folder", tmp_path / "out.gguf")
    again = logits_of(GGUFModel(tmp_path / "out.gguf", "float32").build(), TOKENS)
    assert relative_error(again, actual) < 1e-5


def test_gpt_oss_with_its_experts_in_mxfp4(tmp_path):
    keys, tensors = contents(RECORDS["gpt-oss"])
    blocks, decoded = packed({n: t for n, t in tensors.items() if "_exps" in n}, "mxfp4")
    actual = run(tmp_path / "packed.gguf", keys, tensors | blocks)
    assert relative_error(actual, run(tmp_path / "f.gguf", keys, tensors | decoded)) < FLOAT32_ERROR


def joined(tensors, name, *pieces):
    for layer in range(2):
        names = [f"blk.{layer}.{piece}.weight" for piece in pieces]
        if all(piece in tensors for piece in names):
            rows = np.concatenate([tensors.pop(piece)[0] for piece in names], axis=-2)
            tensors[f"blk.{layer}.{name}.weight"] = (rows, "f32")
    return tensors


@pytest.mark.parametrize("kind", ["q4_0", "mxfp4"])
def test_joined_matrices(tmp_path, kind):
    keys, tensors = contents(RECORDS["mixtral"])
    expected = run(tmp_path / "apart.gguf", keys, packed(tensors, kind)[1])
    joined(tensors, "attn_qkv", "attn_q", "attn_k", "attn_v")
    joined(tensors, "ffn_gate_up_exps", "ffn_gate_exps", "ffn_up_exps")
    actual = run(tmp_path / "joined.gguf", keys, packed(tensors, kind)[0])
    assert relative_error(actual, expected) < FLOAT32_ERROR


def test_qwen35_as_earlier_converters_wrote_it(tmp_path):
    keys, tensors = contents(RECORDS["qwen35"])
    for name, pieces, row in (
        ("attn_qkv_gate", ("attn_qkv", "attn_gate"), 320),
        ("ssm_beta_alpha", ("ssm_beta", "ssm_alpha"), 6),
    ):
        halves = np.split(tensors.pop(f"blk.0.{name}.weight")[0], [row])
        tensors |= {f"blk.0.{p}.weight": (h, "f32") for p, h in zip(pieces, halves, strict=True)}
    del keys["qwen35.attention.recurrent_layers"]
    # A layer for drafting follows the others.
    keys |= {"qwen35.block_count": 3, "qwen35.nextn_predict_layers": 1}
    keys["qwen35.full_attention_interval"] = 2
    tensors["blk.2.nextn.enorm.weight"] = (np.ones(64, "f4"), "f32")
    actual = run(tmp_path / "model.gguf", keys, tensors)
    assert relative_error(actual[KEPT], np.array(RECORDS["qwen35"]["logits"])) < FLOAT32_ERROR


def test_blocks_that_span_two_value_heads(tmp_path):
    keys, tensors = contents(RECORDS["qwen35"])
    keys |= {"qwen35.ssm.time_step_rank": 8, "qwen35.ssm.inner_size": 256}
    shapes = {"attn_qkv_gate.weight": (640, 64), "ssm_beta_alpha.weight": (16, 64), "ssm_a": (8,)}
    shapes |= {"ssm_dt.bias": (8,), "ssm_conv1d.weight": (384, 4), "ssm_out.weight": (64, 256)}
    tensors |= {f"blk.0.{name}": (seeded(name, shape), "f32") for name, shape in shapes.items()}
    name = "blk.0.ssm_out.weight"
    blocks = np.array(mx.quantize(mx.array(tensors[name][0]), mode="q6_k")[0])
    decoded = gguf.dequantize(blocks, gguf.GGMLQuantizationType.Q6_K)
    expected = run(tmp_path / "decoded.gguf", keys, tensors | {name: (decoded, "f32")})
    actual = run(tmp_path / "packed.gguf", keys, tensors | {name: (blocks, "q6_k")})
    # Q8_0 errs by 0.5%, in one matrix.
    assert relative_error(actual, expected) < 0.01

    gguf_to_folder(tmp_path / "decoded.gguf", tmp_path / "floats", "float32")
    model, tokenizer, config = mlx_lm_utils.load(tmp_path / "floats", return_config=True)
    config["quantization"] = {"group_size": 256, "bits": 6, "mode": "q6_k"}
    nn.quantize(model, **config["quantization"], class_predicate=lambda p, _: "out_proj" in p)
    mlx_lm_utils.save(tmp_path / "folder", tmp_path / "floats", model, tokenizer, config)
    folder_to_gguf(tmp_path / "folder", tmp_path / "out.gguf")
    written = read_gguf(tmp_path / "out.gguf")[1][name]
    assert written.tensor_type.name == "Q6_K"
    assert relative_error(values_of(written), decoded) < 0.04  # Rounded twice, by 2% each.


@pytest.mark.parametrize("name", ["gemma3", "gemma4", "qwen35", "gpt-oss", "lfm2", "nemotron_h"])
def test_cached_steps_in_the_default_type(tmp_path, name):
    keys, tensors = contents(RECORDS[name])
    expected = run(tmp_path / "model.gguf", keys, tensors)
    model = load_gguf(tmp_path / "model.gguf")[0]
    cache = model.make_cache()
    steps = mx.concatenate([model(mx.array([[token]]), cache=cache)[0] for token in TOKENS])
    assert steps.dtype == mx.bfloat16
    # Gemma 4 does not scale its queries, so random weights give it a sharp attention.
    bound = ROUNDED_ERROR * (3 if name == "gemma4" else 1)
    assert typical_error(np.array(steps.astype(mx.float32)), expected) < bound


@pytest.mark.parametrize(
    ("name", "key", "value", "message"),
    [
        ("qwen35", "attention.recurrent_layers", [False, True], "even steps"),
        ("qwen35", "ssm.group_count", 4, "6 heads over 4"),
        ("gemma3", "final_logit_softcapping", 30.0, "final_logit_softcapping"),
        ("gemma4", "attention.shared_kv_layers", 1, "Shared keys"),
        ("gpt-oss", "rope.freq_base_swa", 1e4, "freq_base_swa"),
        ("deepseek2", "expert_gating_func", 1, "expert_gating_func"),
        ("deepseek2", "expert_group_count", 3, "8 experts cannot be in 3 groups"),
        ("granite", "rope.scaling.finetuned", False, "finetuned"),
        ("exaone4", "attention.sliding_window", 8, "sliding_window"),
        ("lfm2moe", "expert_gating_func", 1, "expert_gating_func"),
        ("mamba", "attention.layer_norm_rms_epsilon", 1e-6, "epsilon"),
        ("smollm3", "attention.rope_pattern", [True] * 4, "rope_pattern"),
    ],
)
def test_what_mlx_lm_would_not_follow_is_refused(tmp_path, name, key, value, message):
    keys, tensors = contents(RECORDS[name])
    with pytest.raises(ValueError, match=message):
        run(tmp_path / "model.gguf", keys | {f"{name}.{key}": value}, tensors)


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(data=st.data())
def test_a_damaged_file_runs_or_is_explained(tmp_path_factory, data):
    keys, tensors = contents(RECORDS[data.draw(st.sampled_from(sorted(RECORDS)))])
    if data.draw(st.booleans()):
        name = data.draw(st.sampled_from([key for key in keys if "tokenizer" not in key][1:]))
        values = [None, 0, 1, 3, 2**31 - 1, 0.0, 0.5, True, "a", [1], [0, 0], [True, True]]
        keys[name] = data.draw(st.sampled_from(values))
    else:
        name = data.draw(st.sampled_from(sorted(tensors)))
        old = tensors[name][0]
        tensors[name] = data.draw(
            st.sampled_from([None, *((t.copy(), "f32") for t in (old[:1], old.T, old[None]))])
        )
    parts = ({k: v for k, v in part.items() if v is not None} for part in (keys, tensors))
    path = write_gguf(tmp_path_factory.getbasetemp() / "damaged.gguf", *parts)
    try:
        model = GGUFModel(path).build()
    except ValueError as error:
        assert str(error).endswith(".") or ": " in str(error)
    else:
        assert logits_of(model, TOKENS[:3]).shape[0] == 3


def test_the_manual_lists_every_architecture():
    rows = [f"| `{row.gguf_name}` | {row.models} | `{row.model_type}` |" for row in ARCHITECTURES]
    table = "\n".join(
        ["| Architecture | Models | A folder's `model_type` |", "|---|---|---|", *rows]
    )
    assert f"\n{table}\n\n" in page("docs/gguf.md").text, f"The table should be:\n{table}"
