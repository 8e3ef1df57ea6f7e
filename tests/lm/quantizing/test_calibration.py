"""Importance matrices, and what they do for a converted model."""

import dataclasses
from pydoc_data.topics import topics

import numpy as np
import pytest
from bench.random_gguf import write_gguf

import brazen.core as mx
from brazen.lm import folder_to_gguf, gguf_to_folder, load_gguf, to_gguf
from brazen.lm.from_gguf import GGUFModel
from brazen.lm.progress import quietly
from brazen.lm.quantizing.calibration import PRIOR_TOKENS, importance_matrix, windows_of
from lm.families.recorded import RECORDS, contents
from lm.folders import folder_of
from lm.measures import logits_of, typical_error
from lm.reference import read_gguf, relative_error, values_of
from lm.samples import NARROW, PROSE, SHAPES, random_tokens, sentence_piece, write_model

TEXT = PROSE[:1500]
EXPERTS = dataclasses.replace(NARROW, architecture="qwen3moe", experts=8, experts_used=2)
# Other pages than those of PROSE.
CALIBRATION = " ".join(" ".join(topics[name].split()) for name in ("types", "import"))[:10000]


@pytest.mark.parametrize("kind", ["f32", "q8_0"])
def test_the_first_layers_importance_is_the_squares_of_its_input(tmp_path, kind):
    path, tokens = write_model(tmp_path / "model.gguf", NARROW, kind), random_tokens(40)
    model = GGUFModel(path, "float32").build()
    epsilon = model.args.rms_norm_eps
    matrix = importance_matrix(model, [tokens[:30], tokens[30:]], quietly)
    tensors = read_gguf(path)[1]
    rows = values_of(tensors["token_embd.weight"])[tokens].astype(np.float64)
    rows /= np.sqrt(np.mean(rows**2, -1, keepdims=True) + epsilon)
    squares = (rows * values_of(tensors["blk.0.attn_norm.weight"])) ** 2
    expected = squares.sum(0) + PRIOR_TOKENS * squares.mean()
    np.testing.assert_allclose(matrix["model.layers.0.self_attn.k_proj"][0], expected, rtol=1e-4)


def test_each_expert_counts_only_its_own_tokens(tmp_path):
    model = GGUFModel(write_model(tmp_path / "model.gguf", EXPERTS, "f32"), "float32").build()
    matrix = importance_matrix(model, [[5]], quietly)
    router, experts = (matrix[f"model.layers.0.mlp.{n}"] for n in ("gate", "switch_mlp.up_proj"))
    is_unused = np.ptp(np.array(experts)[:, 0], axis=-1) == 0
    assert is_unused.sum() == 6
    for importance in np.array(experts)[~is_unused]:
        np.testing.assert_allclose(importance, router, rtol=1e-5)


def test_each_window_starts_as_a_text_does(tmp_path):
    path = write_model(tmp_path / "model.gguf", NARROW, "f32", tokenizer=sentence_piece())
    tokenizer = load_gguf(path)[1]
    start, *tokens = tokenizer.encode(PROSE)
    windows = windows_of(PROSE, tokenizer, 100)
    assert {window[0] for window in windows} == {start} == {tokenizer.bos_token_id}
    assert max(map(len, windows)) == 100
    assert [token for window in windows for token in window[1:]] == tokens


@pytest.mark.parametrize("shape", [NARROW, EXPERTS], ids=["dense", "experts"])
def test_calibration_lowers_the_error_of_the_logits(tmp_path, shape):
    # As in trained models, some channels are far larger than the rest.
    gains = np.where(np.arange(shape.width) % 16, 0.2, 3).astype(np.float32)
    norms = {f"blk.0.{name}_norm.weight": (gains, "f32") for name in ("attn", "ffn")}
    folder = folder_of(tmp_path, shape=dataclasses.replace(shape, tied=True), tensors=norms)
    for name, text in (("plain", None), ("fitted", TEXT)):
        folder_to_gguf(folder, tmp_path / f"{name}.gguf", "q4_1", calibration=text)
    exact, plain, fitted = (
        logits_of(GGUFModel(tmp_path / f"{name}.gguf", "float32").build(), random_tokens(200))
        for name in ("source", "plain", "fitted")
    )
    assert typical_error(fitted, exact) < 0.9 * typical_error(plain, exact)


def test_importance_follows_columns_that_the_file_moves(tmp_path, monkeypatch):
    keys, tensors = contents(RECORDS["qwen35"])
    gguf_to_folder(write_gguf(tmp_path / "in.gguf", keys, tensors), tmp_path / "folder", "float32")
    weights = mx.load(tmp_path / "folder/model.safetensors")
    name = next(name for name in weights if name.endswith("linear_attn.out_proj.weight"))
    # The first row serves as a label for each column.
    matrix = {name.removesuffix(".weight"): mx.exp(30 * weights[name][:1])}
    monkeypatch.setattr(to_gguf, "importance_matrix", lambda *_: matrix)
    folder_to_gguf(tmp_path / "folder", tmp_path / "out.gguf", "q4_0", calibration=TEXT)
    stored = mx.array(tensors["blk.0.ssm_out.weight"][0])
    expected = mx.quantize(stored, mode="q4_0", importance=mx.exp(30 * stored[0]))[0]
    written = read_gguf(tmp_path / "out.gguf")[1]["blk.0.ssm_out.weight"]
    np.testing.assert_array_equal(written.data, expected)


@pytest.mark.parametrize(
    ("kind", "text", "message"),
    [
        ("q4_0", "", "has 0 tokens"),
        ("q4_0", "Too short.", "at least 512"),
        ("f16", TEXT, "needs a quantized type"),
        (None, TEXT, "needs a quantized type"),
        ("q2_k_s", None, "needs a calibration text"),
    ],
    ids=range(5),
)
def test_mistakes_leave_nothing(tmp_path, kind, text, message):
    with pytest.raises(ValueError, match=message):
        folder_to_gguf(folder_of(tmp_path), tmp_path / "out.gguf", kind, calibration=text)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["folder", "source.gguf"]


def test_an_input_that_overflows_is_named(tmp_path):
    huge = {"blk.0.attn_norm.weight": (np.full(NARROW.width, 1e30, np.float32), "f32")}
    model = GGUFModel(write_model(tmp_path / "model.gguf", NARROW, "f32", tensors=huge)).build()
    with pytest.raises(ValueError, match=r"'model\.layers\.0\..*' is not finite"):
        importance_matrix(model, [random_tokens(4)], quietly)


@pytest.mark.llama_cpp
@pytest.mark.slow
@pytest.mark.parametrize("architecture", ["llama", "qwen3moe"])
def test_the_matrix_is_llama_imatrixs(peer, tmp_path, architecture):
    path = write_model(tmp_path / "model.gguf", SHAPES[architecture], "f32")
    file = GGUFModel(path, "float32")
    windows = windows_of(PROSE, file.load_tokenizer(), 512)[:2]
    ours = importance_matrix(file.build(), windows, quietly)
    theirs = read_gguf(peer.importance(path, PROSE, "--chunks", 2))[1]
    names = [name.removesuffix(".in_sum2") for name in theirs if name.endswith(".in_sum2")]
    assert len(names) >= 7 * SHAPES[architecture].layers
    for name in names:
        sums, counts = (theirs[f"{name}.{part}"].data for part in ("in_sum2", "counts"))
        expected = sums + PRIOR_TOKENS * sums.sum() / (counts.sum() * sums.shape[-1])
        actual = np.array(ours[file.paths[name].removesuffix(".weight")]).reshape(sums.shape)
        assert relative_error(actual, expected) < 0.01, name


@pytest.mark.llama_cpp
@pytest.mark.model
@pytest.mark.slow
@pytest.mark.parametrize("text", [None, CALIBRATION], ids=["plain", "calibrated"])
@pytest.mark.parametrize("mixture", ["q4_k_m", "q4_0"])
def test_the_demo_model_loses_no_more_than_with_llama_quantize(
    peer, tmp_path, demo_folder, mixture, text
):
    folder_to_gguf(demo_folder, whole := tmp_path / "whole.gguf", "f32")
    folder_to_gguf(demo_folder, ours := tmp_path / "ours.gguf", mixture, calibration=text)
    flags = ["--imatrix", peer.importance(whole, text)] if text else []
    theirs = peer.quantize(whole, tmp_path / "theirs.gguf", mixture, *flags)
    tokens = np.reshape(load_gguf(whole)[1].encode(PROSE)[:2048], (8, 256))

    def log_probabilities(path):
        logits = GGUFModel(path, "float32").build()(mx.array(tokens))[:, :-1]
        return logits - mx.logsumexp(logits, -1, keepdims=True)

    exact, results = log_probabilities(whole), {}
    for path in (whole, ours, theirs):
        logs = exact if path == whole else log_probabilities(path)
        loss = -mx.take_along_axis(logs, mx.array(tokens)[:, 1:, None], -1).mean()
        divergence = (mx.exp(exact) * (exact - logs)).sum(-1).mean()
        results[path] = (mx.exp(loss).item(), divergence.item())
        print(f"{path.stem}: perplexity {results[path][0]:.2f}, KL {results[path][1]:.4f}")
    # Equally good roundings to Q4_0 differ by 1% in perplexity. The divergence is steadier.
    assert results[ours][0] <= results[theirs][0] * (1.01 if mixture == "q4_0" else 1)
    assert results[ours][1] <= results[theirs][1]
