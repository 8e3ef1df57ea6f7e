from dataclasses import replace

import pytest

from brazen.lm.engine import sizing


@pytest.fixture(autouse=True)
def small_sizes(monkeypatch):
    """Short texts then span several pages, chunks and buckets, and nearly every step drafts."""
    sizes = dict(page_size=16, step_tokens=32, bucket_bits=2, first_tokens=16)
    for device in ("CPU", "GPU"):
        tuning = replace(getattr(sizing, device), **sizes, ridge=60, experts_ridge=60)
        monkeypatch.setattr(sizing, device, tuning)
