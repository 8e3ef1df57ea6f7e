"""The program in which llguidance runs. It forks for each answer, and to check grammars.

llguidance bounds most of its work, but a grammar of 300 bytes can still take minutes and gigabytes
in one call, and a longer one can overflow the stack. A fork that does so dies alone. This file
imports nothing of Brazen's, so that it starts quickly and stays small.
"""

import json
import os
import re
import resource
import signal
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection

from llguidance import LLMatcher, LLParserLimits, LLTokenizer, TokenizerWrapper
from llguidance.gbnf_to_lark import any_to_lark

# Processor time: to compile a grammar, for each token on average, and for any one token.
SECONDS_TO_COMPILE, SECONDS_PER_TOKEN, SECONDS_AT_ONCE = 2.0, 0.025, 0.5
MAX_MEMORY = 1 << 30
WORK = LLParserLimits(max_items_in_row=10_000, step_lexer_fuel=1_000_000, verbose_errors=False)
# Otherwise llguidance looks ahead through all the text that is forced, however long that is.
NO_LOOKAHEAD = '%llguidance {"no_forcing": true}\nstart: @whole'


class _Vocabulary:
    """Has the members that llguidance's `TokenizerWrapper` reads."""

    bos_token_id = None

    def __init__(self, tokens: list[bytes], stops: list[int]) -> None:
        self.tokens, self.eos_token_id = tokens, stops[0]
        self._lone = {token[0]: index for index, token in enumerate(tokens) if len(token) == 1}

    def __call__(self, text: bytes) -> list[int]:
        return [self._lone[byte] for byte in text if byte in self._lone]


@contextmanager
def _within(seconds: float) -> Iterator[None]:
    """The timer counts processor time, and its signal ends the process."""
    signal.setitimer(signal.ITIMER_PROF, max(seconds, 1e-3))
    yield
    signal.setitimer(signal.ITIMER_PROF, 0)


def _check(text: str, is_source: bool) -> tuple[str, str]:
    """A grammar, and what is wrong with it. A source is Lark or GBNF."""
    if is_source:
        try:
            text = json.dumps({"grammars": [{"lark_grammar": any_to_lark(text)}]})
        except Exception as error:  # The converter raises plain exceptions.
            return "", f"it has no Lark rule `start`, and as GBNF: {error}"
    # Tokens are checked once there is a tokenizer. Any other warning says that a part is ignored.
    named = re.sub(r"<\[[\d,^*-]+\]>", "<token>", text)
    _, messages = LLMatcher.validate_grammar_with_warnings(named, limits=WORK)
    return text, " ".join(each for each in messages if not each.startswith("no tokenizer"))


def _match(parent: Connection, vocabulary: LLTokenizer, parts: list[object]) -> None:
    grammar = json.dumps({"grammars": [{"lark_grammar": NO_LOOKAHEAD}, *parts]})
    with _within(SECONDS_TO_COMPILE):
        matcher = LLMatcher(vocabulary, grammar, log_level=0, limits=WORK)
        mask = matcher.compute_bitmask()
    parent.send((mask, matcher.get_error()))
    left = SECONDS_AT_ONCE
    while True:
        tokens = parent.recv()
        left = min(left + SECONDS_PER_TOKEN * max(len(tokens), 1), SECONDS_AT_ONCE)
        start = time.process_time()
        with _within(left):
            matcher.consume_tokens(tokens)
            mask = matcher.compute_bitmask()
        left -= time.process_time() - start
        parent.send((mask, matcher.get_error()))


def _serve(parent: Connection, vocabulary: LLTokenizer | None) -> None:
    for kind, most in ((resource.RLIMIT_DATA, MAX_MEMORY), (resource.RLIMIT_CORE, 0)):
        with suppress(ValueError):  # The limit is lower already.
            resource.setrlimit(kind, (most, most))
    if vocabulary is not None:
        return _match(parent, vocabulary, parent.recv())
    while True:
        text, is_source = parent.recv()
        with _within(SECONDS_TO_COMPILE):
            outcome = _check(text, is_source)
        parent.send(outcome)


def main() -> None:
    """Standard input is a socket. It brings the vocabulary, and then a socket for each grammar."""
    # It ends when its parent does, which may still have answers to finish after a signal.
    for ignored in (signal.SIGINT, signal.SIGTERM, signal.SIGCHLD):
        signal.signal(ignored, signal.SIG_IGN)
    vocabulary = None
    with Connection(os.dup(0)) as parent:
        tokens, stops = parent.recv()
        if tokens:
            vocabulary = LLTokenizer(TokenizerWrapper(_Vocabulary(tokens, stops)), eos_token=stops)
        parent.send(None)
    control = socket.socket(fileno=0)
    while descriptors := socket.recv_fds(control, 1, 1)[1]:
        with Connection(descriptors[0]) as parent, suppress(BlockingIOError):
            if os.fork() == 0:
                try:
                    control.close()
                    _serve(parent, vocabulary)
                finally:
                    os._exit(0)


if __name__ == "__main__":
    main()
