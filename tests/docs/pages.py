"""The pages of the manual, parsed."""

import functools
import re
from dataclasses import dataclass
from pathlib import Path

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

ROOT = Path(__file__).resolve().parents[2]


@dataclass(frozen=True)
class Block:
    language: str
    text: str

    @property
    def file(self):
        """The name in the comment on its first line, if that is all that the comment has."""
        found = re.match(r"(?:#|//) (\S+\.\w+)\n", self.text)
        return found and found[1]

    @property
    def output(self):
        """The lines that its comments say it prints."""
        return re.findall(r"^ *(?:print\(|std::cout ).*  (?:#|//) (.*)$", self.text, re.MULTILINE)


class Page:
    def __init__(self, path):
        self.path = path
        self.name = str(path.relative_to(ROOT))
        self.text = path.read_text()
        self.tree = SyntaxTreeNode(MarkdownIt("commonmark").enable("table").parse(self.text))

    def blocks(self, *languages):
        found = [Block(node.info, node.content) for node in nodes(self.tree, "fence")]
        return [block for block in found if not languages or block.language in languages]

    def links(self):
        found = nodes(self.tree, "link", "image")
        return [node.attrs.get("href") or node.attrs["src"] for node in found]

    def anchors(self):
        """As GitHub makes them from the headings."""
        anchors, counts = [], {}
        for heading in nodes(self.tree, "heading"):
            slug = re.sub(r"[^\w\- ]", "", plain(heading).lower()).replace(" ", "-")
            counts[slug] = counts.get(slug, -1) + 1
            anchors.append(f"{slug}-{counts[slug]}" if counts[slug] else slug)
        return anchors

    def rows(self, heading):
        """The rows of the tables whose first column has this heading, as each cell's code spans."""
        tables = [t for t in nodes(self.tree, "table") if plain(nodes(t, "th")[0]) == heading]
        rows = [row for table in tables for row in nodes(table, "tr")[1:]]
        return [[code_spans(cell) for cell in row.children] for row in rows]

    def first_column(self, heading):
        return [span for row in self.rows(heading) for span in row[0]]


def nodes(tree, *kinds):
    return [node for node in tree.walk() if node.type in kinds]


def plain(tree):
    return "".join(node.content for node in nodes(tree, "text", "code_inline"))


def code_spans(tree):
    return [node.content for node in nodes(tree, "code_inline")]


@functools.cache
def page(name):
    return Page(ROOT / name)


def sources(*places):
    """The source files in these folders of the checkout, or these files."""
    kinds = {".py", ".cpp", ".h", ".cuh", ".inc", ".sh", ".cmake"}
    for place in map(ROOT.joinpath, places):
        assert place.exists(), place
        found = [place] if place.is_file() else [f for f in place.rglob("*") if f.suffix in kinds]
        yield from sorted(found)


PAGES = [
    page("README.md"),
    page("CHANGELOG.md"),
    *(page(f"docs/{path.name}") for path in sorted(ROOT.glob("docs/*.md"))),
    page("tests/cuda/simulator/README.md"),
]
