"""The manual's lists of variables, options, targets and modes are those of the code."""

import argparse
import re

import brazen.core as mx
from brazen import cli
from brazen.integrations.table import SUBSTITUTIONS
from docs import shell
from docs.pages import PAGES, code_spans, page, sources

PRODUCT = ("include", "src", "python")
VARIABLE = r"(?:BRAZEN|MLX|JACCL)_[A-Z0-9_]*[A-Z0-9]"


def found(pattern, *places):
    return {name for path in sources(*places) for name in re.findall(pattern, path.read_text())}


def listed(*pages):
    names = [name for each in pages for name in page(each).first_column("Variable")]
    assert len(names) == len(set(names)), "a variable is listed twice"
    return set(names)


def test_the_variables_of_the_product():
    read = found(rf'"({VARIABLE})"', *PRODUCT) | found(r'getenv\("(\w+)"\)', *PRODUCT)
    documented = listed("docs/settings.md")
    assert read - documented == set()
    assert documented - found(r'"([A-Z_0-9]+)"', *PRODUCT) <= {"UCX_NET_DEVICES"}  # UCX reads it.


def test_the_variables_of_the_tests_and_benchmarks():
    reading = r'(?:environ\.get\(|environ\[|getenv\(|setting\()\s*"(BRAZEN_\w+)"'
    documented = listed("docs/development.md", "tests/cuda/simulator/README.md")
    assert found(reading, "tests", "bench") - documented - listed("docs/settings.md") == set()
    assert documented - found(r'"([A-Z_0-9]+)"', "tests", "bench") == set()


def test_the_build_options():
    assert set(page("docs/cpp.md").first_column("Option")) == shell.build_options()


def test_no_page_names_an_unknown_variable():
    known = listed("docs/settings.md", "docs/development.md", "tests/cuda/simulator/README.md")
    macros = {"BRAZEN_SCALAR", "BRAZEN_BLOCK_FORMAT", "BRAZEN_DECODER", "BRAZEN_ISAS"}
    for each in PAGES:
        names = set(re.findall(rf"(?:\b|(?<=-D)){VARIABLE}", each.text))
        assert names - known - shell.build_options() <= macros, each.name


def test_every_make_target_is_described():
    spans = [span.split() for each in PAGES for span in code_spans(each.tree)]
    described = {word for words in spans if words[0] == "make" for word in words}
    assert shell.make_targets() - described == set()


def options_of(parser):
    actions = parser._actions
    return {option for action in actions for option in action.option_strings} - {"-h", "--help"}


def options_in(spans):
    return {span.split()[0] for span in spans if span.startswith("-")}


def subcommands():
    actions = shell.parse_with(cli.main, ["brazen", "info"])._actions
    return next(a.choices for a in actions if isinstance(a, argparse._SubParsersAction))


def test_the_commands_and_their_options():
    commands, manual = subcommands(), page("docs/command-line.md")
    assert set(manual.first_column("Command")) == {f"brazen {name}" for name in commands}
    options = [options_of(commands[name]) for name in ("generate", "chat", "serve")]
    assert options_in(manual.first_column("Option")) == set.union(*options)
    converting = options_in(page("docs/training.md").first_column("Option of convert"))
    converting |= options_in(code_spans(page("docs/gguf.md").tree))
    assert converting == options_of(commands["convert"])
    launcher = shell.parse_with(cli.main, ["brazen", "launch"])
    assert options_in(page("docs/distributed.md").first_column("Option")) == options_of(launcher)


def test_the_options_of_lora():
    documented = options_in(page("docs/training.md").first_column("Option of lora"))
    assert documented
    assert documented <= options_of(shell.parse_with(shell.mlx_lm_main, ["mlx_lm", "lora"]))


def test_the_gguf_modes_and_their_sizes():
    row = r"^\| `(\w+)` \| (\d+) \| (\d+) \| (\d\.\d\d) \|"
    rows = re.findall(row, page("docs/quantization.md").text, re.MULTILINE)
    modes = found(r"BRAZEN_BLOCK_FORMAT\(\d+, (\w+)", "src/quant/block_formats.inc")
    assert {mode for mode, *_ in rows} == modes
    for mode, group, block, bits in rows:
        described = mx.quantization_format(mode)
        assert (described["group_size"], described["block_bytes"]) == (int(group), int(block))
        assert f"{8 * int(block) / int(group):.2f}" == bits


def test_the_substitutions():
    lines = page("docs/substitutions.md").text.splitlines()
    rows = [line.strip("| ").split(" | ") for line in lines if line.startswith("| `")]
    documented = {(name, reason) for names, reason in rows for name in re.findall("`(.+?)`", names)}
    assert documented == {(row.name.removeprefix("mlx_lm."), row.reason) for row in SUBSTITUTIONS}
