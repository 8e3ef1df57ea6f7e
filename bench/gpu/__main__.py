"""Runs the GPU benchmarks, or those that are named: `python bench/gpu [matvec ...]`."""

import importlib
import sys
from pathlib import Path

import torch

import brazen.core as mx

# For results.py. It goes last, since some names there are also used here.
sys.path.append(str(Path(__file__).resolve().parents[1]))

import results

PARTS = ["matvec", "quantized_matmul", "reductions", "dense", "attention", "lm"]

if unknown := set(sys.argv[1:]) - set(PARTS):
    raise SystemExit(f"There is no benchmark {unknown.pop()!r}. Choose from {', '.join(PARTS)}.")
if not mx.cuda.is_available():
    raise SystemExit(f"These benchmarks need a GPU, but {mx.backends()['cuda']}.")
about = f"{mx.device_info()['device_name']}, PyTorch {torch.__version__}"
print(about)
for part in sys.argv[1:] or PARTS:
    importlib.import_module(part).main()
    results.save(f"gpu_{part}", about)
    mx.clear_cache()
    torch.cuda.empty_cache()
