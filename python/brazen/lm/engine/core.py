"""Sets the C++ core up for a model: its path, and its sizes from the device and its free memory."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import brazen.core as mx
from brazen.core import _engine
from brazen.lm.engine.eager_model import EagerModel
from brazen.lm.engine.paged_model import PagedModel
from brazen.lm.models import widen
from brazen.utils import tree_flatten

CONTEXT_KEYS = ("max_position_embeddings", "n_positions", "max_seq_len", "max_sequence_length")
# The context of a model that states none.
LONGEST_CONTEXT = 1 << 20
MOST_SNAPSHOTS = 32


@dataclass(frozen=True, kw_only=True)
class Tuning:
    """See `engine::Settings`."""

    max_sequences: int
    page_size: int
    step_tokens: int
    bucket_bits: int
    first_tokens: int
    cached_tokens: int
    #: The share of free memory that caches may take.
    memory_share: float
    ridge: float
    #: More tokens read more experts, so they are far from free.
    experts_ridge: float


CPU = Tuning(
    max_sequences=32,
    page_size=32,
    step_tokens=512,
    bucket_bits=5,
    first_tokens=1024,
    cached_tokens=1 << 17,
    memory_share=0.5,
    ridge=5,
    experts_ridge=1.5,
)
GPU = Tuning(
    max_sequences=256,
    page_size=64,
    step_tokens=2048,
    bucket_bits=4,
    first_tokens=1 << 14,
    cached_tokens=1 << 22,
    memory_share=0.85,
    ridge=24,
    experts_ridge=4,
)


def free_memory() -> int:
    device = mx.device_info()
    if "free_memory" in device:
        return int(device["free_memory"]) + mx.get_cache_memory()
    kilobytes = re.findall(r"MemAvailable:\s*(\d+)", Path("/proc/meminfo").read_text())[0]
    unused = int(device["memory_size"]) - mx.get_active_memory()
    return min(int(kilobytes) * 1024 + mx.get_cache_memory(), unused)


def stated_context(model: Any) -> int | None:
    """The longest sequence that the model was made for, if its settings say."""
    for part in (getattr(model, "language_model", None), model):
        settings = getattr(part, "args", None) or getattr(part, "config", None)
        if length := next(filter(None, (getattr(settings, key, 0) for key in CONTEXT_KEYS)), 0):
            scaling = getattr(settings, "rope_scaling", None) or {}
            original = scaling.get("original_max_position_embeddings", 0)
            is_yarn = scaling.get("rope_type", scaling.get("type")) == "yarn"
            return int(max(length, original * scaling.get("factor", 1) if is_yarn else 0))
    return None


def _weight_bytes(model: Any) -> int:
    return sum(array.nbytes for _, array in tree_flatten(model.parameters()))


class Setup:
    """Makes cores for `models`, which are a model and its adapted forms."""

    def __init__(
        self,
        models: Sequence[Any],
        draft_model: Any,
        *,
        max_sequences: int | None,
        speculate: bool,
        context_length: int | None,
        kv_bits: int | None,
        cache_bytes: int | None,
        group: Any,
    ) -> None:
        self._models, self._draft_model, self._kv_bits = models, draft_model, kv_bits
        self._tuning = tuning = GPU if mx.default_device() == mx.gpu else CPU
        self._speculates = speculate
        self._prepare()
        self.vocabulary = self._model.vocabulary
        budget = cache_bytes or int(free_memory() * tuning.memory_share)
        if group is not None:  # All ranks must schedule alike.
            budget = int(mx.distributed.all_min(mx.array(budget, mx.int64), group=group).item())

        parts = [self._model, self._draft] if self._draft else [self._model]
        self.max_sequences, self._snapshots = max_sequences or tuning.max_sequences, 0
        if state_bytes := sum(part.state_bytes for part in parts):
            # A batch of states is held twice while it changes its size.
            self.max_sequences = max(
                1, min(self.max_sequences, budget * 5 // 8 // state_bytes // 2)
            )
            self._snapshots = min(MOST_SNAPSHOTS, budget // 8 // state_bytes)
            budget -= (2 * self.max_sequences + self._snapshots) * state_bytes
        wanted = context_length or stated_context(models[0]) or LONGEST_CONTEXT
        size, page_bytes = tuning.page_size, sum(part.page_bytes for part in parts)
        most = min(self.max_sequences * (wanted + size) + tuning.cached_tokens, 2**31 - 1) // size
        self._page_limit = min(most, budget // page_bytes) if page_bytes else most
        if self._page_limit < 1:
            raise MemoryError(
                "There is too little memory for this model's cache, of which the first "
                f"{size} tokens take {page_bytes + 2 * state_bytes:,} bytes."
            )
        self.context_length = min(wanted, self._page_limit * size)

    def _prepare(self) -> None:
        sizes = self._tuning.page_size, self._kv_bits
        self._model: PagedModel | EagerModel
        try:
            self._model = PagedModel(self._models, *sizes)
        except (TypeError, ValueError, AttributeError, IndexError, RuntimeError) as error:
            if self._draft_model is not None or self._kv_bits:
                raise ValueError(
                    "A draft model and an 8-bit cache need the paged cache, which this model "
                    f"cannot use: {error}"
                ) from error
            logging.getLogger("brazen").warning(
                "This model cannot use the paged cache (%.200s). So it runs one request at a time "
                "on mlx-lm's caches, with no prefix cache and no speculation.",
                error,
            )
            self._model = EagerModel(self._models, self._tuning.page_size)
        try:
            draft = self._draft_model
            self._draft = None if draft is None else PagedModel([draft], *sizes)
        except (TypeError, ValueError, AttributeError, IndexError, RuntimeError) as error:
            raise ValueError(f"The draft model cannot use the paged cache: {error}") from error

    @property
    def is_paged(self) -> bool:
        return isinstance(self._model, PagedModel)

    @property
    def step_tokens(self) -> int:
        return self._tuning.step_tokens

    def widen(self) -> bool:
        """Moves a float16 model to bfloat16, and says whether it was one."""
        if not widen(*self._models):
            return False
        mx.eval([model.parameters() for model in self._models])
        self._prepare()
        return True

    def shrink(self) -> bool:
        """After memory has run out, asks for less, and says whether that was possible."""
        tuning = self._tuning
        if tuning.step_tokens <= tuning.page_size:
            return False
        self._tuning = replace(tuning, step_tokens=tuning.step_tokens // 2)
        self._page_limit = max(self._page_limit * 3 // 4, 1)
        return True

    def new_core(self) -> _engine.Engine:
        tuning, model = self._tuning, self._models[0]
        has_experts = any("Switch" in type(module).__name__ for module in model.modules())
        ridge = tuning.experts_ridge if has_experts else tuning.ridge
        draft_cost = _weight_bytes(self._draft_model) / _weight_bytes(model) if self._draft else 0
        settings = _engine.Settings(
            vocabulary=self.vocabulary,
            max_sequences=self.max_sequences,
            step_tokens=tuning.step_tokens,
            page_size=tuning.page_size,
            first_pages=tuning.first_tokens // tuning.page_size,
            page_limit=self._page_limit,
            cached_pages=tuning.cached_tokens // tuning.page_size,
            max_snapshots=self._snapshots,
            bucket_bits=tuning.bucket_bits,
            # A recurrent model takes the tokens before a rejected draft in again.
            ridge=ridge / (2 if self._model.state_bytes else 1) if self._speculates else 0,
            draft_cost=draft_cost,
        )
        draft = self._draft.for_core(self.vocabulary) if self._draft else None
        return _engine.Engine(settings, self._model.for_core(self.vocabulary), draft)
