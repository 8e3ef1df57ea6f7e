"""A very small model under mlx-lm's trainer, which needs no files."""

import brazen
import brazen.core as mx

brazen.alias_mlx()

from mlx_lm.models import llama  # noqa: E402
from mlx_lm.tuner.utils import linear_to_lora_layers  # noqa: E402

LORA = {"rank": 4, "scale": 20.0, "dropout": 0.0}


def tiny_llama(layers=1, vocabulary=32):
    mx.random.seed(0)
    return llama.Model(llama.ModelArgs("llama", 32, layers, 32, 1, 1e-5, vocabulary))


def with_lora(model, layers=-1, **parameters):
    linear_to_lora_layers(model.freeze(), layers, LORA | parameters)
    return model
