"""transformers' models through llama.cpp's converter and through ours."""

from pathlib import Path

import numpy as np
import pytest

from brazen.lm import folder_to_gguf
from brazen.lm.from_gguf import GGUFModel
from lm.families.recorded import DEEP, RECORDS, TOKENS, TORCH, UNLIKE_LLAMA_CPP, convert_all
from lm.measures import FLOAT32_ERROR, logits_of
from lm.reference import relative_error

pytestmark = [pytest.mark.llama_cpp, pytest.mark.slow]


@pytest.fixture(scope="module")
def models(peer, tmp_path_factory):
    if not Path(TORCH).exists():
        pytest.skip("PyTorch is not installed. Run: make build/torch/.ready")
    return convert_all(tmp_path_factory.mktemp("converted"))


@pytest.mark.parametrize("name", [*RECORDS, *UNLIKE_LLAMA_CPP, *DEEP])
def test_both_converters_keep_transformers_logits(peer, models, tmp_path, name):
    expected, theirs = np.load(models / name / "logits.npy"), models / name / "theirs.gguf"
    folder_to_gguf(models / name, ours := tmp_path / "ours.gguf")
    for path in (theirs, ours):
        error = relative_error(logits_of(GGUFModel(path, "float32").build(), TOKENS), expected)
        print(f"{name}, {path.name}: logits differ by {error:.1e}")
        assert error < FLOAT32_ERROR
    if name != "deepseek2-lite":
        expected = peer.logits(theirs, TOKENS)
    assert relative_error(peer.logits(ours, TOKENS), expected) < FLOAT32_ERROR
