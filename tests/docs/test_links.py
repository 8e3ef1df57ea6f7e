"""Everything that the manual points to exists."""

import re
from urllib.parse import urlsplit

import pytest

from docs.pages import PAGES, ROOT, code_spans, page, sources

each_page = pytest.mark.parametrize("each", PAGES, ids=lambda each: each.name)


@each_page
def test_relative_links_and_their_anchors(each):
    for link in each.links():
        parts = urlsplit(link)
        if parts.scheme:
            continue
        target = (each.path.parent / parts.path).resolve() if parts.path else each.path
        assert target.exists(), link
        if parts.fragment:
            assert parts.fragment in page(str(target.relative_to(ROOT))).anchors(), link


@each_page
def test_paths_in_the_checkout(each):
    folders = ("src/", "include/", "python/", "tests/", "examples/", "bench/", "cmake/", "docs/")
    for span in code_spans(each.tree):
        if span.startswith(folders):
            assert any(ROOT.glob(span.split()[0])), span


def test_the_readme_lists_every_page():
    assert {each.name for each in PAGES if each.name.startswith("docs/")} <= {*PAGES[0].links()}


def test_pages_that_the_code_names():
    for path in sources("include", "src", "python", "tests", "bench", "examples", "cmake"):
        for name in re.findall(r"\bdocs/[\w-]+\.md", path.read_text()):
            assert (ROOT / name).exists(), f"{path} names {name}"
