"""Sets the C++ core up for a model: on the paged path if it can be traced, within its memory."""

import logging
from dataclasses import replace
from typing import Any

import brazen.core as mx
from brazen.core import _engine
from brazen.lm.engine import sizing
from brazen.lm.engine.adapters import Adapted
from brazen.lm.engine.eager_model import EagerModel
from brazen.lm.engine.paged_model import UNTRACEABLE, PagedModel
from brazen.lm.models import widen
from brazen.utils import tree_flatten

CONTEXT_KEYS = ("max_position_embeddings", "n_positions", "max_seq_len", "max_sequence_length")
# The context of a model that states none.
LONGEST_CONTEXT = 1 << 20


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
    """Makes cores for a model."""

    def __init__(
        self,
        adapted: Adapted,
        draft_model: Adapted | None,
        *,
        max_sequences: int | None,
        speculate: bool,
        context_length: int | None,
        kv_bits: int | None,
        cache_bytes: int | None,
        group: Any,
    ) -> None:
        self._adapted, self._draft_model, self._kv_bits = adapted, draft_model, kv_bits
        tuning = sizing.for_device()
        self._tuning = replace(tuning, max_sequences=max_sequences or tuning.max_sequences)
        self._speculates = speculate
        self._prepare()
        self.vocabulary = self._model.vocabulary
        budget = cache_bytes or int(sizing.free_memory() * tuning.memory_share)
        if group is not None:  # All ranks must schedule alike.
            budget = int(mx.distributed.all_min(mx.array(budget, mx.int64), group=group).item())
        footprint = self._model.footprint
        self._footprint = footprint + self._draft.footprint if self._draft else footprint
        context = context_length or stated_context(adapted.models[0]) or LONGEST_CONTEXT
        self.limits = sizing.fit(self._footprint, self._tuning, budget, context)

    def _prepare(self) -> None:
        sizes = self._tuning.page_size, self._kv_bits
        self._model: PagedModel | EagerModel
        try:
            self._model = PagedModel(self._adapted, *sizes)
        except UNTRACEABLE as error:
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
            self._model = EagerModel(self._adapted.models, self._tuning.page_size)
        try:
            draft = self._draft_model
            self._draft = None if draft is None else PagedModel(draft, *sizes)
        except UNTRACEABLE as error:
            raise ValueError(f"The draft model cannot use the paged cache: {error}") from error

    @property
    def is_paged(self) -> bool:
        return isinstance(self._model, PagedModel)

    @property
    def step_tokens(self) -> int:
        return self._tuning.step_tokens

    def widen(self) -> bool:
        """Moves a float16 model to bfloat16, and says whether it was one."""
        if not widen(*self._adapted.models):
            return False
        mx.eval([model.parameters() for model in self._adapted.models])
        self._prepare()
        return True

    def shrink(self) -> bool:
        """After memory has run out, asks for less, and says whether that was possible."""
        tuning = self._tuning
        if tuning.step_tokens <= tuning.page_size:
            return False
        self._tuning = replace(tuning, step_tokens=tuning.step_tokens // 2)
        self.limits = self.limits.shrunk()
        return True

    def new_core(self) -> _engine.Engine:
        tuning, limits, model = self._tuning, self.limits, self._adapted.models[0]
        first = tuning.first_tokens // tuning.page_size
        cached = limits.sequences * tuning.cached_tokens // tuning.page_size
        has_experts = any("Switch" in type(module).__name__ for module in model.modules())
        ridge = tuning.experts_ridge if has_experts else tuning.ridge
        draft_bytes = _weight_bytes(self._draft_model.models[0]) if self._draft_model else 0
        settings = _engine.Settings(
            vocabulary=self.vocabulary,
            max_sequences=limits.sequences,
            step_tokens=tuning.step_tokens,
            page_size=tuning.page_size,
            window=self._footprint.window,
            pages=_engine.PoolSize(first, limits.pages, cached),
            window_pages=_engine.PoolSize(first, limits.window_pages, cached),
            mixed_adapters=self._adapted.mixed_count,
            max_snapshots=limits.snapshots,
            bucket_bits=tuning.bucket_bits,
            # A recurrent model takes the tokens before a rejected draft in again.
            ridge=ridge / (2 if self._model.footprint.state else 1) if self._speculates else 0,
            draft_cost=draft_bytes / _weight_bytes(model),
        )
        draft = self._draft.for_core(self.vocabulary) if self._draft else None
        return _engine.Engine(settings, self._model.for_core(self.vocabulary), draft)
