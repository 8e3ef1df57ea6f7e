"""Quantize small random models with each format's own package. This needs PyTorch.

Usage: quantized_by_tools.py FOLDER TOKENS_AS_JSON

Beside each model are the logits that transformers gives with the weights that the package decodes
from it. A package that is not installed is left out.
"""

import copy
import importlib.util
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file
from tokenizers import Tokenizer
from tokenizers.models import WordLevel
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

SIZES = {"vocab_size": 128, "hidden_size": 256, "intermediate_size": 384, "num_hidden_layers": 1}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "tie_word_embeddings": False}
GROUP = 64


def new_model():
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model("qwen2", **SIZES)).eval()
    for parameter in model.parameters():
        parameter += 0.05 * torch.randn_like(parameter)
    return model


def projections(model):
    return {name: layer for name, layer in model.named_modules() if name.endswith("_proj")}


def save(name, decoded, tensors, settings):
    folder = Path(sys.argv[1], name)
    folder.mkdir()
    save_file({key: t.contiguous() for key, t in tensors.items()}, folder / "model.safetensors")
    config = decoded.config.to_dict() | {"quantization_config": settings}
    (folder / "config.json").write_text(json.dumps(config))
    logits = decoded(torch.tensor([json.loads(sys.argv[2])]), use_cache=False).logits
    np.save(folder / "logits.npy", logits[0].numpy())


def with_packed_layers(name, settings, pack):
    """`pack(layer)` gives the layer's tensors, and the weight that they decode to."""
    model = new_model()
    tensors = dict(model.state_dict())
    for path, layer in projections(model).items():
        del tensors[f"{path}.weight"]
        packed, layer.weight.data = pack(copy.deepcopy(layer))
        tensors |= {f"{path}.{key}": value for key, value in packed.items() if key != "bias"}
    save(name, model, tensors, settings)


def on_random_levels(layer, bits, groups, symmetric=False):
    """Scales and zeros, to whose levels the layer is moved. float16 holds those exactly."""
    shape = (layer.out_features, int(groups.max()) + 1)
    scales = torch.randint(4, 8, shape) / 2.0 ** (bits + 5)
    zeros = torch.full(shape, 2 ** (bits - 1)) if symmetric else torch.randint(2**bits, shape)
    codes = torch.randint(2**bits, layer.weight.shape)
    layer.weight.data = scales[:, groups] * (codes - zeros[:, groups])
    return scales, zeros.float()


def by_gptqmodel():
    from gptqmodel.nn_modules.qlinear.torch import TorchLinear
    from gptqmodel.quantization import QuantizeConfig
    from gptqmodel.utils.model import convert_gptq_v2_to_v1_format_module

    cases = [(bits, form, GROUP) for bits in (2, 3, 4, 8) for form in ("gptq", "gptq_v2")]
    cases += [(bits, "gptq_p", GROUP) for bits in (3, 5, 6, 7)] + [(4, "gptq", -1)]
    for bits, form, size in cases:
        options = {"bits": bits, "group_size": size, "sym": False, "desc_act": size > 0}
        config = QuantizeConfig(**options, format=form, offload_to_disk=False)

        def pack(layer, options=options, config=config):
            size = options["group_size"]
            groups = torch.randperm(layer.in_features).int() // (size if size > 0 else 1 << 20)
            scales, zeros = on_random_levels(layer, options["bits"], groups)
            shape = {"in_features": layer.in_features, "out_features": layer.out_features}
            packed = TorchLinear(**options, **shape, format=config.format, register_buffers=True)
            layer.bias = None
            packed.pack_original(layer, scales, zeros, groups)
            weight = packed.dequantize_weight().T.float()
            if config.format == "gptq":
                convert_gptq_v2_to_v1_format_module(packed, config)
            return packed.state_dict(), weight

        with_packed_layers(f"gptqmodel-{form}-{bits}-{size}", config.to_dict(), pack)


def by_awq():
    from awq.modules.linear.gemm import WQLinear_GEMM
    from awq.utils.packing_utils import dequantize_gemm

    def pack(layer):
        scales, zeros = on_random_levels(layer, 4, torch.arange(layer.in_features) // GROUP)
        packed = WQLinear_GEMM.from_linear(layer, 4, GROUP, scales=scales.T, zeros=zeros.T)
        weight = dequantize_gemm(packed.qweight, packed.qzeros, packed.scales, 4, GROUP)
        return packed.state_dict(), weight.T.float()

    settings = {"quant_method": "awq", "bits": 4, "group_size": GROUP, "version": "gemm"}
    with_packed_layers("awq", settings | {"zero_point": True}, pack)


def by_llmcompressor():
    from llmcompressor import oneshot
    from llmcompressor.modifiers.quantization import QuantizationModifier

    schemes = ["W4A16", "W4A16_ASYM", "W8A16", "W3A16", "W8A8", "FP8_DYNAMIC", "FP8_BLOCK"]
    for scheme in [*schemes, "NVFP4A16", "MXFP4A16", "MXFP8A16"]:
        decoded, folder = new_model(), Path(sys.argv[1], f"llmcompressor-{scheme}")
        recipe = QuantizationModifier(targets="Linear", scheme=scheme, ignore=["lm_head"])
        with tempfile.TemporaryDirectory() as source:
            decoded.save_pretrained(source)
            model = AutoModelForCausalLM.from_pretrained(source)
            words = PreTrainedTokenizerFast(tokenizer_object=Tokenizer(WordLevel()))
            oneshot(model=model, processor=words, recipe=recipe)
            for path, layer in projections(decoded).items():
                layer.weight.data = rounded_by_compressed_tensors(model.get_submodule(path))
            model.save_pretrained(folder)
        logits = decoded(torch.tensor([json.loads(sys.argv[2])]), use_cache=False).logits
        np.save(folder / "logits.npy", logits[0].numpy())


def rounded_by_compressed_tensors(layer):
    from compressed_tensors.quantization.lifecycle.forward import fake_quantize

    return fake_quantize(
        layer.weight,
        layer.weight_scale,
        getattr(layer, "weight_zero_point", None),
        layer.quantization_scheme.weights,
        global_scale=getattr(layer, "weight_global_scale", None),
    )


def by_transformers():
    from transformers import FineGrainedFP8Config
    from transformers.integrations.finegrained_fp8 import Fp8Quantize

    class Quantizer:
        quantization_config = FineGrainedFP8Config()

    def pack(layer):
        tensors = Fp8Quantize(Quantizer).convert({"layer.weight": [layer.weight.data]})
        tensors = {key.removeprefix("layer."): value for key, value in tensors.items()}
        scales = torch.kron(tensors["weight_scale_inv"], torch.ones(128, 128))
        return tensors, tensors["weight"].float() * scales

    with_packed_layers("transformers-fp8", Quantizer.quantization_config.to_dict(), pack)


def by_bitsandbytes():
    from bitsandbytes.functional import dequantize_4bit
    from bitsandbytes.nn import Linear4bit
    from transformers import BitsAndBytesConfig

    # Unsloth's dynamic folders differ from the others only in naming more modules to skip.
    dynamic = ["lm_head", "model.layers.0.self_attn", "model.layers.0.mlp.down_proj"]
    cases = {
        "plain": {},
        "nested": {"bnb_4bit_use_double_quant": True, "bnb_4bit_quant_storage": "bfloat16"},
        "dynamic": {"bnb_4bit_use_double_quant": True, "llm_int8_skip_modules": dynamic},
    }
    for name, options in cases.items():
        decoded, folder = new_model(), Path(sys.argv[1], f"bitsandbytes-{name}")
        settings = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4", **options)
        with tempfile.TemporaryDirectory() as source:
            decoded.save_pretrained(source)
            model = AutoModelForCausalLM.from_pretrained(source, quantization_config=settings)
            model.save_pretrained(folder)
            for path, layer in projections(decoded).items():
                if isinstance(packed := model.get_submodule(path), Linear4bit):
                    layer.weight.data = dequantize_4bit(packed.weight, packed.weight.quant_state)
        logits = decoded(torch.tensor([json.loads(sys.argv[2])]), use_cache=False).logits
        np.save(folder / "logits.npy", logits[0].numpy())


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    for make in (by_transformers, by_llmcompressor, by_gptqmodel, by_awq, by_bitsandbytes):
        if importlib.util.find_spec(make.__name__.removeprefix("by_")):
            make()
