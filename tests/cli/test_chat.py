"""`brazen chat`, with piped input and on a pseudo-terminal. Grammars fix the model's words."""

import io
import os
import re
import select
import subprocess
import sys

import pytest

from cli.commands import BRAZEN, TIMEOUT_S, environment
from lm.samples import NARROW, TEMPLATE, write_model

# Makes the terminal its own, so that Ctrl-C there sends it a signal, and then runs a command.
ON_TERMINAL = (
    "import os, signal, sys; os.login_tty(0); signal.signal(signal.SIGINT, signal.SIG_DFL);"
    "os.execv(sys.argv[1], sys.argv[1:])"
)


@pytest.fixture
def chat(command, model_file, monkeypatch):
    def run(lines, *flags, status=0):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(lines)))
        return command("chat", "--model", model_file, "--dtype", "float32", *flags, status=status)

    return run


def prompts(report):
    """Each turn's prompt tokens, and how many of them were cached."""
    return [
        tuple(map(int, pair)) for pair in re.findall(r"prompt: (\d+) tokens, (\d+) cached", report)
    ]


def test_a_first_answer_is_that_of_generate(chat, command, model_file):
    flags = ["--dtype", "float32", "--regex", "[a-z]{9}"]
    expected = command("generate", "--model", model_file, *flags, "an object").out
    assert chat(b"\xef\xbb\xbfan object\r\n\r\n", *flags).out == expected


def test_history_comes_from_the_cache_until_a_reset(chat):
    line = b"an object " * 50 + b"\n"
    output = chat(line * 2 + b"/reset\n" + line + b"/exit\n" + line, "--regex", "yes")
    assert output.out == "yes\n" * 3
    (first, _), (second, cached), (third, _) = prompts(output.err)
    assert second > 2 * first and third == first
    assert cached >= first - 64


def test_a_system_prompt_outlasts_a_reset(chat):
    lines, flags = b"a\n/reset\na\n", ["--max-tokens", 1]
    plain = prompts(chat(lines, *flags).err)[0][0]
    (first, _), (again, _) = prompts(chat(lines, *flags, "--system", "Be brief.").err)
    assert first == again > plain


def test_the_model_cannot_control_the_terminal(chat):
    assert (
        chat(b"a\n", "--regex", r"\x1b\[2J\r\x07\u009b\n\tb").out == "\u241b[2J\u2407\ufffd\n\tb\n"
    )


def test_reasoning_is_shown_apart(chat, model_file, monkeypatch):
    from brazen.lm import Engine, Result

    template = TEMPLATE + "<think>{# </think> #}"
    write_model(model_file, NARROW, "f32", {"tokenizer.chat_template": template})
    parts = [Result([5], "Hm\x1b.</th"), Result([6], "ink>\n\nYes.", finish_reason="stop")]
    monkeypatch.setattr(Engine, "stream", lambda *_, **__: (part for part in parts))
    output = chat(b"a\n")
    assert output.out == "Yes.\n" and "Thinking: Hm\u241b.\n" in output.err


def test_a_full_context_is_named_and_ends_a_script(chat):
    output = chat(b"a\nb\nc\n", "--context-length", 40, "--regex", r"\d{99}", status=1)
    assert output.out.count("\n") == 1
    assert output.err.count("The context of 40 tokens is full. /reset") == 2


def test_bad_input_and_a_model_with_no_template_are_refused(chat, model_file):
    assert "Line 2 of the input is not UTF-8" in chat(b"\n\xff\n", status=1).err
    write_model(model_file, NARROW, "f32", {"tokenizer.chat_template": None})
    assert "has no chat template" in chat(b"a\n", status=1).err


class Terminal:
    def __init__(self, descriptor):
        self._descriptor, self._unread = descriptor, b""

    def type(self, keys):
        os.write(self._descriptor, keys.encode())

    def expect(self, pattern):
        while not (found := re.search(pattern.encode(), self._unread)):
            assert select.select([self._descriptor], [], [], TIMEOUT_S)[0], self._unread
            self._unread += os.read(self._descriptor, 4096)
        self._unread = self._unread[found.end() :]
        return found

    def ask(self, keys):
        """The length of the prompt that these keys make."""
        self.expect("> ")
        self.type(keys + "\r")
        return int(self.expect(r"prompt: (\d+)")[1])


@pytest.fixture
def on_terminal(model_file):
    ours, theirs = os.openpty()
    started = []

    def start(*flags):
        words = [sys.executable, "-c", ON_TERMINAL, *BRAZEN, "chat", "--model", model_file, *flags]
        variables = environment(TERM="xterm", INPUTRC=os.devnull)
        started.append(subprocess.Popen(words, stdin=theirs, env=variables))
        os.close(theirs)
        return Terminal(ours), started[0]

    yield start
    for process in started:
        process.kill()
        process.wait()
    os.close(ours)


def test_lines_can_be_edited_and_recalled_and_a_full_context_reset(on_terminal):
    pytest.importorskip("readline")
    terminal, process = on_terminal("--regex", "yes", "--context-length", "64")
    length = terminal.ask("123")
    terminal.expect("> ")
    terminal.type("7" * 64 + "\r")
    terminal.expect("The context of 64 tokens is full")
    terminal.expect("> ")
    terminal.type("/reset\r")
    terminal.expect("afresh")
    # Three lines up, to the line's start, and delete a character.
    assert terminal.ask("\x1b[A" * 3 + "\x01\x04") == length - 1
    terminal.expect("> ")
    terminal.type("\x04")
    assert process.wait(TIMEOUT_S) == 0


def test_ctrl_c_stops_an_answer_and_the_chat_goes_on(on_terminal):
    # The answer could end only by filling a context that no test lives to see the end of.
    terminal, process = on_terminal("--regex", "7{99999999}", "--context-length", "1000000")
    for _ in range(2):
        terminal.expect("> ")
        terminal.type("a\r")
        terminal.expect("777")
        terminal.type("\x03")
        terminal.expect("Stopped")
    terminal.expect("> ")
    terminal.type("/exit\r")
    assert process.wait(TIMEOUT_S) == 0
