"""Includes and imports follow the table of layers in docs/architecture.md."""

import ast
import re

import pytest

from docs.pages import ROOT, page, sources

LAYERS = {part: allowed for (part,), _, allowed in page("docs/architecture.md").rows("Part")}


def name_of(path):
    return str(path.resolve().relative_to(ROOT))


def includes(path):
    """The project's files that a C++ file includes."""
    for name in re.findall(r'^\s*#\s*include\s*["<](.+?)[">]', path.read_text(), re.MULTILINE):
        places = [folder / name for folder in (path.parent, ROOT / "src", ROOT / "include")]
        yield from [name_of(place) for place in places if place.is_file()][:1]


def file_of(module):
    """Where the longest importable start of a dotted name is written."""
    if module[1:2] == ["core"]:
        return "python/src/"
    base = ROOT.joinpath("python", *module)
    files = [file for file in (base.with_suffix(".py"), base / "__init__.py") if file.is_file()]
    return name_of(files[0]) if files else file_of(module[:-1])


def imports(path):
    """The project's files that a Python file imports, even inside a function."""
    package = list(path.relative_to(ROOT / "python").parts[:-1])
    for node in ast.walk(ast.parse(path.read_text())):
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        start = []
        if isinstance(node, ast.ImportFrom):
            start = package[: len(package) + 1 - node.level] if node.level else []
            start += node.module.split(".") if node.module else []
        for alias in node.names:
            module = start + alias.name.split(".")
            if module[0] == "brazen":
                yield file_of(module)


@pytest.mark.parametrize("part", LAYERS)
def test_a_part_uses_only_what_its_row_lists(part):
    permitted = (part, *LAYERS[part])
    uses = [
        (name_of(path), used)
        for path in sources(part)
        for used in (imports if path.suffix == ".py" else includes)(path)
    ]
    assert [(user, used) for user, used in uses if not used.startswith(permitted)] == []
    unused = [
        allowed for allowed in LAYERS[part] if not any(u.startswith(allowed) for _, u in uses)
    ]
    assert unused == []


def test_each_row_lists_only_rows_above_it():
    for index, allowed in enumerate(LAYERS.values()):
        above = tuple(LAYERS)[:index]
        assert [name for name in allowed if not name.startswith(above)] == []


def test_every_source_file_has_a_row():
    names = map(name_of, sources("include", "src", "python"))
    assert [name for name in names if not name.startswith(tuple(LAYERS))] == []
