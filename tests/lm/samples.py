"""Texts, small tokenizers and small GGUF models, made without Brazen."""

import dataclasses
import functools
import io
import json
import math
from pydoc_data.topics import topics

import gguf
import numpy as np
import sentencepiece
from bench.random_gguf import SMALL_BLOCKS, Shape, random_matrix, random_model, write_gguf
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

DEMO_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

# Real prose that every Python has: chapters of its language reference.
PROSE = " ".join(" ".join(topics[name].split()) for name in ("objects", "naming", "exceptions"))
AWKWARD = (
    "I'VE said it's camelCaseHTTP: 1234567 or 3.14, x+=y;\n\n/ (hi)  2 \t tab\r\n"
    "    indented\n       more   spaces                     here\n"
    "na\u00efve \u00c9COLE \u4e2d\u6587a \ud55c\uae00 \u041f\u0440\u0438\u0432\u0435\u0442 "
    "\U0001f999\U0001f680 \u00bd \u0663\u0664 $5 <b>`q`</b> ... end  "
)

VOCABULARY = 512
TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def _keys(**values):
    return {f"tokenizer.ggml.{key}": value for key, value in values.items()}


@functools.cache
def byte_level():
    """A small trained BPE tokenizer, and the GGUF keys that describe it."""
    controls = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY - 1,
        special_tokens=controls,
        initial_alphabet=alphabet,
        show_progress=False,
    )
    tokenizer.train_from_iterator([PROSE], trainer)
    tokenizer.add_tokens(["<think>"])
    kinds = [gguf.TokenType.CONTROL] * 3 + [gguf.TokenType.NORMAL] * (VOCABULARY - 4)
    keys = _keys(
        model="gpt2",
        pre="gpt-2",
        tokens=[tokenizer.id_to_token(index) for index in range(VOCABULARY)],
        token_type=[int(kind) for kind in (*kinds, gguf.TokenType.USER_DEFINED)],
        merges=[" ".join(pair) for pair in json.loads(tokenizer.to_str())["model"]["merges"]],
        bos_token_id=0,
        eos_token_id=0,
    )
    return tokenizer, keys | {"tokenizer.chat_template": TEMPLATE}


@functools.cache
def sentence_piece(space_prefix=True):
    """A small SentencePiece model trained with Llama 2's settings, and its GGUF keys."""
    stored = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(PROSE.split(". ")),
        model_writer=stored,
        model_type="bpe",
        vocab_size=VOCABULARY,
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        add_dummy_prefix=space_prefix,
        num_threads=1,
        minloglevel=2,
    )
    model = sentencepiece.SentencePieceProcessor(model_proto=stored.getvalue())
    tests = {"UNKNOWN": model.is_unknown, "CONTROL": model.is_control, "BYTE": model.is_byte}

    def kind(index):
        return gguf.TokenType[next((name for name, test in tests.items() if test(index)), "NORMAL")]

    return model, _keys(
        model="llama",
        tokens=[model.id_to_piece(index) for index in range(VOCABULARY)],
        scores=[model.get_score(index) for index in range(VOCABULARY)],
        token_type=[int(kind(index)) for index in range(VOCABULARY)],
        add_space_prefix=space_prefix,
    )


SMALL = Shape(
    layers=2, width=768, hidden=256, heads=12, kv_heads=4, vocabulary=VOCABULARY, context=32768
)
SHAPES = {
    "llama": SMALL,
    "qwen2": dataclasses.replace(SMALL, architecture="qwen2", tied=False),
    "qwen3": dataclasses.replace(SMALL, architecture="qwen3", heads=8, head_size=128),
    "qwen3moe": dataclasses.replace(
        SMALL, architecture="qwen3moe", tied=False, experts=4, experts_used=2
    ),
}
# Narrow, for long sequences.
NARROW = dataclasses.replace(SMALL, layers=1, width=128, hidden=64, heads=2, kv_heads=1)

# Real files mix types tensor by tensor. The rest, the embedding among them, are Q4_K.
MIXED_TYPES = {
    "attn_k": "q8_0",
    "attn_v": "q6_k",
    "attn_output": "q4_0",
    "ffn_up": "q5_k",
    "ffn_down": "q6_k",
    "ffn_down_exps": "q6_k",
    "output": "q6_k",
}


def mixed_type(name):
    return MIXED_TYPES.get(name.split(".")[-2], "q4_k")


def write_model(path, shape=SMALL, kind=None, keys=None, tensors=None, tokenizer=None):
    """A random model of one type, or mixed. `keys` and `tensors` add or, with None, remove."""
    metadata, arrays = random_model(shape, (lambda _: kind) if kind else mixed_type)
    metadata |= (tokenizer or byte_level())[1] | (keys or {})
    arrays |= tensors or {}
    return write_gguf(
        path, *({k: v for k, v in part.items() if v is not None} for part in (metadata, arrays))
    )


ONE_LAYER_OF_EXPERTS = dataclasses.replace(SHAPES["qwen3moe"], layers=1)


def _matrices(shape):
    sizes = shape.tensors().items()
    return {name: size for name, size in sizes if len(size) > 1 and "gate_inp" not in name}


def write_small_types(path):
    """Each matrix has another of the types that have no encoder."""
    rng, matrices = np.random.default_rng(0), _matrices(ONE_LAYER_OF_EXPERTS)
    tensors = {
        name: (random_matrix(rng, matrices[name], kind), kind)
        for name, kind in zip(matrices, SMALL_BLOCKS, strict=True)
    }
    return write_model(path, ONE_LAYER_OF_EXPERTS, tensors=tensors)


def write_nvfp4(path):
    """As llama.cpp's converter writes a layer, beside an embedding and an output of K types."""
    rng, tensors = np.random.default_rng(0), {}
    for name, (*stack, rows, columns) in _matrices(ONE_LAYER_OF_EXPERTS).items():
        if name.startswith("blk."):
            blocks = rng.integers(0, 256, (*stack, rows, columns // 64, 36), np.uint8)
            blocks[..., :4] = rng.integers(0x70, 0x7F, blocks[..., :4].shape)
            tensors[name] = (blocks.reshape(*stack, rows, -1), "nvfp4")
            for part in ("scale", "input_scale"):
                scale = rng.uniform(5e-5, 1e-4, stack or 1).astype(np.float32)
                tensors[name.removesuffix("weight") + part] = (scale, "f32")
    return write_model(path, ONE_LAYER_OF_EXPERTS, tensors=tensors)


BIASED = [("llama", "qkvo"), ("llama", "qkv"), ("llama", "v"), ("qwen2", ""), ("qwen3", "qkv")]


def write_biased(path, architecture, biased):
    """A float32 model with a bias on the attention matrices whose initials are in `biased`."""
    rng = np.random.default_rng(0)
    tensors = {
        f"blk.0.attn_{part}.bias": (rng.standard_normal(size, np.float32), "f32")
        if part[0] in biased
        else None
        for part, size in {"q": 128, "k": 64, "v": 64, "output": 128}.items()
    }
    shape = dataclasses.replace(NARROW, architecture=architecture)
    return write_model(path, shape, "f32", tensors=tensors)


def llama3_rope_freqs(shape, factor):
    """The tensor by the rule in the Llama 3 paper's code release, a frequency at a time."""
    divisors = []
    for pair in range(shape.head_size // 2):
        wavelength = 2 * math.pi * shape.rope_base ** (2 * pair / shape.head_size)
        smooth = min(1, max(0, (8192 / wavelength - 1) / 3))
        divisors.append(1 / ((1 - smooth) / factor + smooth))
    return np.float32(divisors), "f32"


def _scaled(architecture, **values):
    return {f"{architecture}.rope.scaling.{key}": value for key, value in values.items()}


_YARN = {"type": "yarn", "factor": 4.0, "original_context_length": 8192}
_NARROW_MOE = dataclasses.replace(NARROW, architecture="qwen3moe", experts=2, experts_used=2)
# Arguments of write_model.
SCALINGS = {
    "llama3": {"shape": NARROW, "tensors": {"rope_freqs.weight": llama3_rope_freqs(NARROW, 32)}},
    "divisors": {
        "shape": NARROW,
        "tensors": {"rope_freqs.weight": (np.linspace(1, 3, 32, dtype="f4"), "f32")},
    },
    "linear": {"shape": NARROW, "keys": _scaled("llama", type="linear", factor=4.0)},
    "yarn": {
        "shape": dataclasses.replace(NARROW, architecture="qwen3"),
        "keys": _scaled("qwen3", **_YARN),
    },
    "yarn with an attention factor": {
        "shape": NARROW,
        "keys": _scaled("llama", **_YARN, attn_factor=0.75),
    },
    # As in DeepSeek-R1-0528-Qwen3-8B. llama.cpp does not read it.
    "yarn_attn_factor": {
        "shape": dataclasses.replace(NARROW, architecture="qwen3"),
        "keys": _scaled("qwen3", **_YARN, yarn_attn_factor=0.878),
    },
    "yarn with experts": {"shape": _NARROW_MOE, "keys": _scaled("qwen3moe", **_YARN)},
}


def random_tokens(count):
    return np.random.default_rng(count).integers(VOCABULARY, size=count).tolist()
