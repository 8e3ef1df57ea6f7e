"""The manual's shell commands: which may be run, and whether their programs would take them."""

import argparse
import contextlib
import enum
import functools
import itertools
import os
import re
import shlex
import sys
import tomllib
from dataclasses import dataclass
from unittest import mock

import brazen
from brazen import cli
from cli.commands import call
from docs.pages import ROOT, sources


class Cost(enum.IntEnum):
    QUICK = 0
    SLOW = 1  # It loads a model or runs a compiler.
    NEVER = 2  # It installs, builds or tests Brazen, or names other hosts.


@dataclass(frozen=True)
class Line:
    text: str  # Without its comment.
    commands: list  # The words of each command in it.
    cost: Cost


def lines(page):
    """The lines of a page's shell blocks."""
    has_project = False
    for block in page.blocks():
        has_project |= block.file == "CMakeLists.txt"
        if block.language != "sh":
            continue
        for line in block.text.replace("\\\n", "").splitlines():
            if text := re.sub(r"(^|  +)# .*", "", line):
                commands = split(text)
                yield Line(text, commands, max(cost(words, has_project) for words in commands))


def split(text):
    lexer = shlex.shlex(text, posix=True, punctuation_chars="|&;")
    lexer.whitespace_split = True
    groups = itertools.groupby(lexer, lambda word: word in ("|", "&&", ";"))
    return [list(words) for is_operator, words in groups if not is_operator]


def cost(words, has_project):
    """Only what is known to stay on this machine and in the test's folder is ever run."""
    match words:
        case ["brazen", "launch", *rest] if any(word.startswith("--host") for word in rest):
            return Cost.NEVER
        case ["brazen", "run" | "launch", *rest]:
            is_light = "mlx_lm" not in rest and not rest[-1].startswith("build/")
            return Cost.QUICK if is_light else Cost.SLOW
        case ["brazen", "generate" | "convert", *_]:
            return Cost.SLOW
        case ["brazen", "info"] | ["echo", *_]:
            return Cost.QUICK
        case [first, *_] if has_project and (first == "cmake" or first.startswith("build/")):
            return Cost.SLOW
    return Cost.NEVER


def check(words):
    """Fail if the command's program would not take these arguments. Nothing is carried out."""
    words = list(itertools.dropwhile(re.compile(r"[A-Z_]+=").match, words))
    match words:
        case ["brazen", "run" | "launch" as verb, *rest]:
            if verb == "launch":
                parse_with(cli.main, words)
            if "mlx_lm" in rest:
                parse_with(mlx_lm_main, rest[rest.index("mlx_lm") :])
        case ["brazen", *_]:
            parse_with(cli.main, words)
        case ["make", *rest]:
            assert {word for word in rest if "=" not in word} <= make_targets()
        case ["pip", *rest]:
            call(sys.executable, "-m", "pip", *rest, "--help")  # It refuses bad options first.
            project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
            for extras in re.findall(r"(?<!cuda-toolkit)\[(.*?)\]", " ".join(rest)):
                assert set(extras.split(",")) <= project["optional-dependencies"].keys()
        case ["cmake", *rest]:
            assert set(re.findall(r"-D(BRAZEN_\w+)", " ".join(rest))) <= build_options()
        case ["pytest" | "python" | "python3", *rest]:
            paths = [word for word in rest if word.startswith(("tests/", "bench/"))]
            assert all((ROOT / path).exists() for path in paths), paths
        case [first, *_]:
            assert first in (".", "export", "echo") or first.startswith("build/"), "unknown program"


class _Parsed(BaseException):
    pass


def parse_with(main, words):
    """Run a program's `main` until it has parsed its arguments, and give its parser."""
    parse_args = argparse.ArgumentParser.parse_args
    parsers = []

    def parse_and_stop(parser, *arguments):
        parse_args(parser, *arguments)
        parsers.append(parser)
        raise _Parsed

    with (
        mock.patch.object(argparse.ArgumentParser, "parse_args", parse_and_stop),
        mock.patch.object(sys, "argv", list(words)),
        mock.patch.dict(os.environ),
        contextlib.suppress(_Parsed),
    ):
        main()
    (parser,) = parsers
    return parser


def mlx_lm_main():
    brazen.alias_mlx()
    import mlx_lm.cli

    mlx_lm.cli.main()


@functools.cache
def make_targets():
    phony = re.findall(r"^\.PHONY:(.*)", (ROOT / "Makefile").read_text(), re.MULTILINE)
    return set(" ".join(phony).split())


@functools.cache
def build_options():
    text = "".join(path.read_text() for path in sources("CMakeLists.txt", "cmake"))
    settable = r"(?:option|find_path)\((BRAZEN_\w+)|set\((BRAZEN_\w+)[^)]*\sCACHE\s"
    return {"".join(groups) for groups in re.findall(settable, text)}
