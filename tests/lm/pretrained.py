"""The pretrained models that tests download. GPT-2 stands in where a hub lacks the demo model."""

import functools
import warnings

import pytest

from lm.samples import DEMO_MODEL

GPT2 = "openai-community/gpt2"
_REFUSAL = f"the hub does not serve {DEMO_MODEL}"


def _is_refusal(error):
    status = getattr(getattr(error, "response", None), "status_code", None)
    return status in (403, 404) or (error.__cause__ is not None and _is_refusal(error.__cause__))


@functools.cache
def real_model():
    """The demo model's name, or GPT-2's if the hub refuses it. Any other error is raised."""
    from brazen.lm.loading import find_folder

    try:
        find_folder(DEMO_MODEL)
    except OSError as error:
        if not _is_refusal(error):
            raise
        warnings.warn(f"Testing with {GPT2}, since {_REFUSAL}.", stacklevel=1)
        return GPT2
    return DEMO_MODEL


def demo_model():
    """For tests of what GPT-2's architecture lacks, such as GGUF files and sharding."""
    if real_model() != DEMO_MODEL:
        pytest.skip(_REFUSAL)
    return DEMO_MODEL


def four_bit_flags():
    """For mlx-lm's `convert`. GPT-2 is stored in float32, where no activation would be rounded."""
    narrowing = ["--dtype", "float16"] if real_model() == GPT2 else []
    return ["--hf-path", real_model(), "-q", *narrowing]
