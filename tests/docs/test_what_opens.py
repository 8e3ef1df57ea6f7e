"""The manual's table of what opens is made from the code's own tables."""

import gguf
import numpy as np
from bench.random_gguf import write_gguf

import brazen.core as mx
from brazen.lm.architectures.table import ARCHITECTURES
from brazen.lm.prequantized.loading import MLX_LM_METHODS, READERS
from brazen.lm.pretokenizers import RULES
from brazen.lm.tokenizer_from_gguf import BUILDERS
from docs.pages import page


def loads_packed(folder, kind):
    blocks = np.zeros((1, 8 * gguf.GGML_QUANT_SIZES[kind][1]), np.uint8)
    tensors = {"a.weight": (blocks, kind.name)}
    path = write_gguf(folder / f"{kind.name}.gguf", {"general.architecture": "llama"}, tensors)
    try:
        mx.load(path, packed=True)
    except RuntimeError as error:
        assert "unsupported" in str(error)
        return False
    return True


def test_the_table_of_what_opens(tmp_path):
    packed = [kind for kind in gguf.GGMLQuantizationType if gguf.GGML_QUANT_SIZES[kind][0] > 1]
    rows = {
        "A folder's [`quant_method`](#quantized-by-other-tools)": [*READERS, *MLX_LM_METHODS],
        "GGUF [architectures](gguf.md#architectures)": [row.gguf_name for row in ARCHITECTURES],
        "GGUF tensor types, in any mixture": [
            *("F32", "F16", "BF16"),
            *(kind.name for kind in packed if loads_packed(tmp_path, kind)),
        ],
        "GGUF [tokenizers](tokenizers.md#in-gguf-files)": BUILDERS,
        "GGUF pre-tokenizers": [name for rule in RULES for name in rule.names],
    }
    lines = [f"| {part} | `{'`, `'.join(sorted(set(names)))}` |" for part, names in rows.items()]
    table = "\n".join(["| Part | Opens |", "|---|---|", *lines])
    assert f"\n{table}\n\n" in page("docs/models.md").text, f"The table should be:\n{table}"
