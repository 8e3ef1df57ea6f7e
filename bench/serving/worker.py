"""Brazen's side: a process that holds one model. Each request names a method of `Side`.

Its argument is the device.
"""

import os
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

from common import Channel

os.environ["BRAZEN_DEVICE"] = sys.argv[1]  # Importing `common` has chosen the CPU.

from lm_models import tokenizer_metadata
from zoo import weights, work
from zoo.published import configuration

import brazen.core as mx
from brazen.lm import Engine, load
from brazen.lm.engine import fp8
from brazen.lm.metadata import Metadata
from brazen.lm.tokenizer_from_gguf import write_tokenizer
from brazen.lm.tokenizer_loading import load_tokenizer
from brazen.serve.server import Server
from brazen.serve.settings import Settings
from serving.load import work_of

CACHED, PREFIX, ENDING = 512, 2000, 16


def _decoding_rate(engine: Engine, prompt: list[int], count: int, **options: Any) -> float:
    """Of the tokens after the first."""
    parts = engine.stream(prompt, count, **options)
    arrivals = [(time.monotonic(), len(part.tokens)) for part in parts if part.tokens]
    return sum(tokens for _, tokens in arrivals[1:]) / (arrivals[-1][0] - arrivals[0][0])


class Side:
    def load(self, source: str, bits: int | None = None) -> None:
        self._model, self._tokenizer = load(source, bits)

    def make(self, name: str) -> None:
        config = configuration(name)
        self._model = weights.random_model(config)
        with tempfile.TemporaryDirectory() as folder:
            write_tokenizer(Metadata(tokenizer_metadata(config["vocab_size"])), Path(folder))
            self._tokenizer = load_tokenizer(Path(folder), None)

    def _engine(self, clients: int, speculate: bool = False, **settings: Any) -> Engine:
        """A random model repeats itself, so speculation would flatter it."""
        return Engine(self._model, self._tokenizer, clients, speculate, **settings)

    def one_user(self, steps: int, rounds: int) -> list[list[float]]:
        """The engine's rates and `generate_step`'s, by turns."""

        def theirs() -> float:
            _, first, *_, last = work.token_times(self._model, CACHED, steps)
            return steps / (last - first)

        with self._engine(1) as engine:
            rates = [
                (
                    _decoding_rate(engine, work.random_tokens(CACHED), steps + 1, ignore_eos=True),
                    theirs(),
                )
                for _ in range(rounds + 1)
            ]
        return list(map(list, zip(*rates[1:], strict=True)))

    def prefix(self, rounds: int) -> list[list[float]]:
        """Milliseconds to the first token, for a prefix that was seen before and for a new one."""
        with self._engine(1) as engine:

            def first_token(prefix: list[int]) -> float:
                prompt, start = prefix + work.random_tokens(ENDING), time.monotonic()
                engine.generate([prompt], 1)
                return 1e3 * (time.monotonic() - start)

            prefixes = [work.random_tokens(PREFIX) for _ in range(rounds + 1)]
            times = [(first_token(prefix), first_token(prefix)) for prefix in prefixes]
        return list(map(list, zip(*times[1:], strict=True)))[::-1]

    def speculation(self, question: str, count: int, rounds: int) -> dict:
        """Rates with and without lookup, by turns, and how many of its guesses were right."""
        chat = [{"role": "user", "content": question}]
        prompt = self._tokenizer.apply_chat_template(chat, add_generation_prompt=True)
        with self._engine(1, speculate=True) as on, self._engine(1) as off:
            rates = [
                [_decoding_rate(engine, prompt, count) for engine in (on, off)]
                for _ in range(rounds + 1)
            ]
            counts = on.statistics()
        ours, theirs = zip(*rates[1:], strict=True)
        return {
            "on": ours,
            "off": theirs,
            "share": counts.accepted_tokens / counts.generated_tokens,
        }

    def has_fp8(self) -> bool:
        return fp8.has_tensor_cores()

    def start(self, clients: int, settings: dict[str, Any]) -> int:
        """Open an engine and a server for it, and give the port."""
        self._clients, self._serving = clients, self._engine(clients, **settings)
        self._server = Server(self._serving, Settings(model_name="model", port=0))
        self._thread = threading.Thread(target=self._server.run, daemon=True)
        self._thread.start()
        return self._server.port

    def crowd(self, seed: int, scale: float, is_long: bool) -> float:
        """Output tokens a second through the engine alone, which runs one request a client."""
        prompts, counts = zip(*work_of(self._clients, seed, scale, is_long), strict=True)
        start = time.monotonic()
        answers = self._serving.generate(prompts, counts, ignore_eos=True)
        return sum(len(answer.tokens) for answer in answers) / (time.monotonic() - start)

    def stop(self) -> None:
        self._server.stop()
        self._thread.join()
        self._serving.close()
        del self._server, self._serving
        mx.clear_cache()

    def batch_generator(self, clients: int, scale: float) -> list[float]:
        return work.serve(self._model, clients, 2, scale)


def main() -> None:
    channel, side = Channel(), Side()
    while True:
        method, *arguments = channel.request()
        channel.answer(getattr(side, method)(*arguments))


if __name__ == "__main__":
    main()
