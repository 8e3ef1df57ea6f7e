"""The manual's examples run, and print what their comments say."""

import pytest

import brazen.core as mx
from brazen.launch.hostfile import Hostfile
from cli.commands import call
from docs import shell
from docs.pages import PAGES, ROOT, code_spans, page
from docs.reader import Reader, data_forms, write_data, write_models
from docs.shell import Cost


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    return write_models(tmp_path_factory.mktemp("models"))


def assert_printed(blocks, output):
    printed = iter(output.splitlines())
    for line in [line for block in blocks for line in block.output]:
        assert line in printed, f"{line!r} is not in:\n{output}"  # In order: `in` uses lines up.


def test_every_block_is_of_a_kind_that_is_checked():
    for each in PAGES:
        for block in each.blocks():
            assert block.language in ("python", "sh", "cpp", "cmake", "json", "jsonl", "text")
            assert block.file or block.language not in ("cpp", "cmake"), each.name


def python_blocks(each):
    """Those with a file's name are run by the page's commands."""
    return [block for block in each.blocks("python") if not block.file]


def mentions(each, word):
    return any(word in block.text for block in python_blocks(each))


@pytest.mark.parametrize(
    "each",
    [
        pytest.param(each, id=each.name, marks=[pytest.mark.slow] * mentions(each, "brazen.lm"))
        for each in PAGES
        if python_blocks(each)
    ],
)
def test_python(each, tmp_path, request):
    blocks = python_blocks(each)
    for block in blocks:
        compile(block.text, each.name, "exec")
    if mentions(each, "cuda_kernel") and not mx.cuda.is_available():
        pytest.skip("needs a GPU")
    reader = Reader(tmp_path, each)
    if mentions(each, "cuda_kernel"):
        reader.options["env"]["BRAZEN_DEVICE"] = "gpu"
    if mentions(each, "brazen.lm"):
        reader.copy_models(request.getfixturevalue("models"))
    assert_printed(blocks, reader.run_python(blocks))


@pytest.mark.parametrize(
    ("each", "most"),
    [
        pytest.param(each, most, id=f"{each.name}-{most.name.lower()}", marks=marks)
        for each in PAGES
        for most, marks in {Cost.QUICK: [], Cost.SLOW: [pytest.mark.slow]}.items()
        if any(line.cost == most for line in shell.lines(each))
    ],
)
def test_commands_run(each, most, tmp_path, request):
    reader = Reader(tmp_path, each)
    files = [block for block in each.blocks("python") if block.file]
    if most == Cost.SLOW and each.blocks("cpp"):
        reader.install_library()
        files += each.blocks("cpp")
    elif most == Cost.SLOW:
        reader.copy_models(request.getfixturevalue("models"))
    printed = [reader.run_line(line.text) for line in shell.lines(each) if line.cost <= most]
    assert_printed(files, "\n".join(printed))


@pytest.mark.parametrize("each", PAGES, ids=lambda each: each.name)
def test_commands_parse(each):
    commands = [words for line in shell.lines(each) for words in line.commands]
    spans = [span for span in code_spans(each.tree) if span.startswith(("make ", "pytest "))]
    for words in commands + [words for span in spans for words in shell.split(span)]:
        print(words)
        shell.check(words)


@pytest.mark.parametrize(
    "command",
    [
        "brazen generate --model m --bitz 4 Hello",
        "brazen launch --hostz a total.py",
        "brazen launch -n 2 -m mlx_lm lora --trian",
        "make tset",
        "cmake -DBRAZEN_NO_SUCH_OPTION=ON",
        "pytest tests/no_such_file.py",
        "unheard-of",
    ],
)
def test_a_wrong_command_is_noticed(command):
    with pytest.raises((SystemExit, AssertionError)):
        shell.check(command.split())


@pytest.mark.parametrize("option", ["--hosts a,b", "--hosts=a", "-n 2 --hostfile f"])
def test_commands_that_name_hosts_are_never_run(option):
    assert shell.cost(f"brazen launch {option} total.py".split(), True) == Cost.NEVER


def test_cpp_compiles():
    """`test_commands_run` also links and runs the programs, with --slow."""
    programs = [b for each in PAGES for b in each.blocks("cpp") if "/" not in b.file]
    assert programs
    for block in programs:
        flags = ["-std=c++20", "-fsyntax-only", "-I", ROOT / "include"]
        call("c++", *flags, "-x", "c++", "-", input=block.text)


def test_the_hostfile_is_read(tmp_path):
    (block,) = page("docs/distributed.md").blocks("json")
    (tmp_path / "hosts.json").write_text(block.text)
    hostfile = Hostfile.from_file(tmp_path / "hosts.json")  # This contacts no host.
    assert hostfile.backend == "jaccl"
    assert [host.rdma[rank] for rank, host in enumerate(hostfile.hosts)] == [None, None]


@pytest.mark.slow
@pytest.mark.parametrize("line", data_forms(), ids=lambda line: line.split('"')[1])
def test_each_form_of_training_data(line, models, tmp_path):
    from train.runs import train

    write_data(tmp_path, line)
    run = train(models / "my-model", tmp_path, tmp_path / "adapter", steps=3)
    assert run.after < run.before
