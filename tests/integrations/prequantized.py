"""Random layers in other tools' formats, each with its weight in float64, and folders of them."""

import json
import math
import struct

import numpy as np

import brazen
import brazen.core as mx
from brazen.utils import tree_flatten
from quant.reference import NF4_LEVELS

brazen.alias_mlx()

from mlx_lm import utils  # noqa: E402

SIZES = {
    **{"vocab_size": 64, "hidden_size": 128, "intermediate_size": 192, "num_hidden_layers": 1},
    **{"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 32, "rms_norm_eps": 1e-5},
    **{"rope_theta": 1e4, "max_position_embeddings": 256, "tie_word_embeddings": False},
}
EXPERTS = {
    **{"num_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 192},
    **{"decoder_sparse_step": 1, "mlp_only_layers": [], "norm_topk_prob": True},
}
MODELS = {
    "qwen2": SIZES,
    "qwen3_moe": SIZES | EXPERTS,
    "mixtral": SIZES | {"num_local_experts": 3, "num_experts_per_tok": 2},
    "deepseek_v3": SIZES
    | EXPERTS
    | {"n_routed_experts": 3, "kv_lora_rank": 64, "q_lora_rank": 64, "num_key_value_heads": 4}
    | dict.fromkeys(("qk_rope_head_dim", "qk_nope_head_dim", "v_head_dim"), 32),
}
TYPES = {"float32": "F32", "float16": "F16", "int32": "I32", "int64": "I64"}
TYPES |= {"int8": "I8", "uint8": "U8"}
E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


def e4m3(byte):
    exponent, mantissa = (byte >> 3 & 15).astype(int), byte & 7
    size = np.where(exponent, 8 + mantissa, 2 * mantissa) * 2.0 ** (exponent - 10)
    return np.where(byte >> 7, -size, size)


def words(codes, bits):
    """Each row as a stream of bits."""
    stream = (codes[..., None] >> np.arange(bits) & 1).reshape(*codes.shape[:-1], -1)
    stream = np.pad(stream, [(0, 0)] * (stream.ndim - 1) + [(0, -stream.shape[-1] % 32)])
    return np.ascontiguousarray(np.packbits(stream, axis=-1, bitorder="little")).view(np.int32)


def planes(codes, bits):
    runs = codes.reshape(len(codes), -1, 32)
    powers = [width for width in (4, 2, 1) if bits & width]
    parts = [words(runs >> sum(powers[:at]), width) for at, width in enumerate(powers)]
    return np.concatenate(parts, -1).reshape(len(codes), -1)


def integers(random, shape, bits, group, symmetric, shuffled):
    groups = np.arange(shape[1]) // (group if group > 0 else shape[1])
    groups = random.permutation(groups) if shuffled else groups
    each = (shape[0], groups.max() + 1)
    scales = (random.uniform(0.1, 0.3, each) / 2**bits).astype(np.float16)
    zeros = np.full(each, 2 ** (bits - 1)) if symmetric else random.integers(2**bits, size=each)
    codes = random.integers(2**bits, size=shape)
    return (
        codes,
        scales,
        zeros,
        groups.astype(np.int32),
        (codes - zeros[:, groups]) * scales[:, groups].astype(float),
    )


def gptq(bits=4, group=64, form="gptq", sym=False, desc_act=False):
    def make(random, shape):
        codes, scales, zeros, groups, weight = integers(random, shape, bits, group, sym, desc_act)
        pack = planes if form == "gptq_p" else words
        stored = pack(zeros.T, bits)
        if form == "gptq":
            ones = words(np.ones_like(zeros.T), bits)
            stored = words(zeros.T - 1, bits) if bits == 3 else stored - ones
        tensors = {"qweight": pack(codes, bits).T, "qzeros": stored, "scales": scales.T}
        return tensors | {"g_idx": groups}, weight

    settings = {"bits": bits, "group_size": group, "sym": sym, "desc_act": desc_act}
    return settings | {"quant_method": "gptq", "checkpoint_format": form}, make


def awq(group=64):
    def interleaved(codes):
        eights = codes.T.reshape(codes.shape[1], -1, 8)[..., [0, 2, 4, 6, 1, 3, 5, 7]]
        return words(eights.reshape(len(eights), -1), 4)

    def make(random, shape):
        codes, scales, zeros, _, weight = integers(random, shape, 4, group, False, False)
        tensors = {"qweight": interleaved(codes), "qzeros": interleaved(zeros), "scales": scales.T}
        return tensors, weight

    return {"quant_method": "awq", "bits": 4, "group_size": group, "version": "GEMM"}, make


def compressed(form, **weights):
    groups = {"group_0": {"targets": ["Linear"], "weights": weights}}
    return {"quant_method": "compressed-tensors", "format": form, "config_groups": groups}


def compressed_integers(bits, group, symmetric=True, shuffled=False, packed=True):
    def make(random, shape):
        codes, scales, zeros, groups, weight = integers(
            random, shape, bits, group, symmetric, shuffled
        )
        tensors = {"weight_scale": scales} | ({"weight_g_idx": groups} if shuffled else {})
        if packed:
            tensors |= {"weight_packed": words(codes, bits), "weight_shape": np.array(shape)}
            zeros = words(zeros.T, bits).T
        else:
            codes, zeros = ((each - 2 ** (bits - 1)).astype(np.int8) for each in (codes, zeros))
            tensors |= {"weight": codes, "input_scale": np.ones(1, np.float32)}
        return tensors | ({} if symmetric else {"weight_zero_point": zeros}), weight

    form = "pack-quantized" if packed else "int-quantized"
    return compressed(form, num_bits=bits, group_size=group, symmetric=symmetric), make


def fp8(block, settings, name="weight_scale", powers=False):
    def make(random, shape):
        values = (random.integers(127, size=shape) + 128 * random.integers(2, size=shape)).astype(
            np.uint8
        )
        sides = [each or length for each, length in zip(block, shape, strict=True)]
        counts = [math.ceil(length / each) for each, length in zip(sides, shape, strict=True)]
        stored = scales = random.uniform(2e-4, 1e-3, counts).astype(np.float32)
        if powers:
            stored = random.integers(115, 118, counts, np.uint8)
            scales = 2.0 ** (stored.astype(int) - 127)
        spread = np.kron(scales, np.ones(sides))[: shape[0], : shape[1]]
        return {"weight": ("F8_E4M3", values), name: stored}, e4m3(values) * spread

    return settings, make


def fp4(group):
    def make(random, shape):
        codes, each = random.integers(16, size=shape), (shape[0], shape[1] // group)
        tensors = {"weight_packed": words(codes, 4).view(np.uint8)}
        stored = random.integers(119, 123, each, np.uint8)
        if group == 32:
            tensors["weight_scale"], scales = stored, 2.0 ** (stored.astype(int) - 127)
        else:
            divisor = random.uniform(1e4, 2e4, 1).astype(np.float32)
            tensors |= {"weight_scale": ("F8_E4M3", stored), "weight_global_scale": divisor}
            scales = e4m3(stored) / divisor
        return tensors, E2M1[codes] * scales.repeat(group, 1)

    form = f"{'nv' if group == 16 else 'mx'}fp4-pack-quantized"
    return compressed(form, num_bits=4, type="float", group_size=group), make


def nf4_state(**state):
    return np.frombuffer(json.dumps({"quant_type": "nf4"} | state).encode(), np.uint8)


def nf4(block=64, nested=0, storage=np.uint8):
    def make(random, shape):
        codes, count = random.integers(16, size=math.prod(shape)), -(-math.prod(shape) // block)
        state = {"blocksize": block, "dtype": "bfloat16", "shape": shape}
        scales = random.uniform(0.1, 0.3, count).astype(np.float32)
        tensors = {"weight.absmax": scales, "weight.quant_map": NF4_LEVELS}
        if nested:
            table = np.sort(random.uniform(-1, 1, 256)).astype(np.float32)
            outer = random.uniform(0.05, 0.1, -(-count // nested)).astype(np.float32)
            inner = random.integers(256, size=count, dtype=np.uint8)
            tensors["weight.absmax"], tensors["weight.nested_absmax"] = inner, outer
            tensors["weight.nested_quant_map"] = table
            state |= {"nested_blocksize": nested, "nested_dtype": "float32", "nested_offset": 0.2}
            scales = table[inner] * outer.repeat(nested)[:count] + np.float32(0.2)
        tensors["weight"] = (16 * codes[::2] + codes[1::2]).astype(np.uint8).view(storage)[:, None]
        tensors["weight.quant_state.bitsandbytes__nf4"] = nf4_state(**state)
        weight = NF4_LEVELS[codes] * scales.repeat(block)[: codes.size].astype(float)
        return tensors, weight.reshape(shape)

    settings = {"quant_method": "bitsandbytes", "load_in_4bit": True, "bnb_4bit_quant_type": "nf4"}
    return settings | {"bnb_4bit_use_double_quant": bool(nested)}, make


FORMATS = {
    **{f"gptq {bits}": gptq(bits, desc_act=bits != 4) for bits in (2, 3, 4, 8)},
    **{f"gptq planes {bits}": gptq(bits, form="gptq_p") for bits in (3, 5, 6, 7)},
    "gptq symmetric": gptq(group=128, sym=True),
    "gptq ordered": gptq(group=128, form="gptq_v2", desc_act=True),
    "gptq by channel": gptq(group=-1),
    "awq": awq(),
    "w4a16": compressed_integers(4, 32),
    "w4a16 ordered": compressed_integers(4, 64, symmetric=False, shuffled=True),
    "w8a16": compressed_integers(8, -1),
    "w8a8": compressed_integers(8, -1, symmetric=False, packed=False),
    "fp8 by tensor": fp8((0, 0), {"quant_method": "fp8"}),
    "fp8 by channel": fp8((1, 0), compressed("float-quantized", type="float", strategy="channel")),
    "fp8 by block": fp8(
        (128, 128), {"quant_method": "fp8", "weight_block_size": [128, 128]}, "weight_scale_inv"
    ),
    "mxfp8": fp8((1, 32), compressed("mxfp8-quantized", type="float", group_size=32), powers=True),
    "nvfp4": fp4(16),
    "mxfp4": fp4(32),
    "nf4": nf4(nested=256),
    "nf4 in floats": nf4(128, storage=np.float32),
}


def write_folder(folder, config, tensors):
    """A tensor is an array, or the name of a safetensors type and an array with its bytes."""
    header, data = {}, b""
    for name, tensor in tensors.items():
        kind, array = tensor if isinstance(tensor, tuple) else (TYPES[tensor.dtype.name], tensor)
        span = [len(data), len(data) + array.nbytes]
        header[name] = {"dtype": kind, "shape": array.shape, "data_offsets": span}
        data += array.tobytes()
    text = json.dumps(header).encode()
    folder.mkdir(exist_ok=True)
    (folder / "model.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + data)
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def stored_shapes(model_type):
    """The shape of each tensor, by the name that transformers gives it."""
    config = MODELS[model_type] | {"model_type": model_type}
    model_class, arguments = utils._get_classes(config)
    shapes = {}
    for name, tensor in tree_flatten(model_class(arguments.from_dict(config)).parameters()):
        if "switch_mlp" in name:
            if model_type == "mixtral":
                for ours, theirs in (("gate_proj", "w1"), ("down_proj", "w2"), ("up_proj", "w3")):
                    name = name.replace(ours, theirs)
            for n in range(len(tensor)):
                shapes[name.replace("switch_mlp", f"experts.{n}")] = tensor.shape[1:]
        elif "embed_q" in name:
            shapes[name.replace("embed_q", "kv_b_proj")] = (4 * 64, 64)
        elif "unembed_out" not in name:
            shapes[name] = tensor.shape
    return config, shapes


def random_model(form, model_type="qwen2", dtype=np.float32):
    """The configuration and tensors of a quantized model, and those of its dense float32 twin."""
    settings, make = FORMATS[form]
    config, shapes = stored_shapes(model_type)
    random, packed, dense = np.random.default_rng(0), {}, {}
    for name, shape in shapes.items():
        if name.endswith(".weight") and ("_proj" in name or ".experts." in name):
            tensors, weight = make(random, tuple(shape))
            packed |= {name.removesuffix("weight") + key: each for key, each in tensors.items()}
        else:
            packed[name] = weight = random.normal("norm" in name, 0.2, shape).astype(dtype)
        dense[name] = weight.astype(np.float32)
    return (config | {"quantization_config": settings}, packed), (config, dense)


def twins(tmp_path, *args, **options):
    """The folders of `random_model`."""
    packed, dense = random_model(*args, **options)
    return write_folder(tmp_path / "packed", *packed), write_folder(tmp_path / "dense", *dense)


def as_bfloat16(array):
    return "BF16", np.array(mx.array(array).astype(mx.bfloat16).view(mx.uint16))
