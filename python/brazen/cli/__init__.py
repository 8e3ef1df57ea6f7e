"""The `brazen` command. Each subcommand imports what it needs only once it is chosen."""

import argparse
import importlib.util
import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path

import brazen
from brazen.cli.options import DTYPES, add_answer_options, add_model_options, add_server_options
from brazen.cli.run import run
from brazen.cli.values import utf8

RUN_USAGE = "brazen run [PYTHON OPTIONS] (SCRIPT | -m MODULE | -c CODE) [ARGS ...]"


def _info(options: argparse.Namespace) -> None:
    from brazen.cli.info import print_info

    print_info()


def _with_mlx_lm(name: str, *more: str) -> Callable[[argparse.Namespace], None]:
    """The action of a subcommand that needs the `lm` extra, and has a module of its name."""

    def act(options: argparse.Namespace) -> None:
        for package in ("mlx_lm", *more):
            if importlib.util.find_spec(package) is None:
                needed = package.replace("_", "-")
                raise ValueError(
                    f"This command needs {needed}. Install it with: pip install 'brazen[lm]'"
                )
        getattr(importlib.import_module(f"brazen.cli.{name}"), name)(options)

    return act


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="brazen", description="Run MLX programs and language models, fast, on Linux."
    )
    parser.add_argument("--version", action="version", version=f"brazen {brazen.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add_command(name: str, summary: str, **settings: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary, **settings)  # type: ignore[arg-type]

    running = add_command("run", "run a Python program with Brazen as its mlx", usage=RUN_USAGE)
    running.set_defaults(action=lambda _: running.error("name a script or a module to run"))

    add_command("launch", "run a program on several ranks, on this host or over ssh")

    generating = add_command("generate", "answer a prompt with a language model")
    generating.set_defaults(action=_with_mlx_lm("generate"))
    add = generating.add_argument
    add("prompt", metavar="PROMPT", help="the text to answer, or - to read standard input")
    add("--raw", action="store_true", help="continue the prompt as it is, without a chat template")
    add_model_options(generating)
    add_answer_options(generating, max_tokens=256)

    chatting = add_command("chat", "talk with a language model")
    chatting.set_defaults(action=_with_mlx_lm("chat"))
    chatting.add_argument("--system", type=utf8, metavar="TEXT", help="the system prompt")
    add_model_options(chatting)
    add_answer_options(chatting, max_tokens=None)

    serving = add_command("serve", "serve a language model with OpenAI's and Anthropic's APIs")
    serving.set_defaults(action=_with_mlx_lm("serve", "fastapi"))
    add_model_options(serving)
    add_server_options(serving)

    converting = add_command(
        "convert", "turn a GGUF file into a model folder or the reverse, or an adapter's format"
    )
    converting.set_defaults(action=_with_mlx_lm("convert"))
    add = converting.add_argument
    add("source", metavar="SOURCE", help="a .gguf file, a folder or a Hugging Face name")
    add("destination", metavar="DESTINATION", type=Path, help="a new folder or a new .gguf file")
    add("--type", type=str.lower, help="to GGUF: a mixture such as q4_k_m or q8_0, or f16")
    add("--pure", action="store_true", help="to GGUF: give all matrices the mixture's main type")
    add("--calibration", type=Path, metavar="TEXT", help="to GGUF: a text file to quantize for")
    add("--dtype", choices=DTYPES, help="to a folder: the activations' type (default: 16-bit)")
    add("--to", choices=("mlx-lm", "peft"), help="an adapter to a folder: the format")
    add("--model", help="an adapter: the model that it adapts (default: the one that it names)")

    add_command("info", "show the version, processor and back ends").set_defaults(action=_info)
    return parser


def main(arguments: list[str] | None = None) -> int:
    """Carry out a command line and return its exit status."""
    arguments = sys.argv[1:] if arguments is None else arguments
    # All that follows `run` is Python's to parse.
    if arguments[:1] == ["run"] and arguments[1:] not in ([], ["-h"], ["--help"]):
        run(arguments[1:])
    try:
        if arguments[:1] == ["launch"]:
            from brazen.cli.launch import launch_command

            return launch_command(arguments[1:])
        options = _parser().parse_args(arguments)
        options.action(options)
        sys.stdout.flush()
    except KeyboardInterrupt:
        print(file=sys.stderr)
        return 128 + signal.SIGINT
    except BrokenPipeError:
        # The reader has gone, as `head` does. Python's last flush must not fail on it again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except (ValueError, OSError, RuntimeError, MemoryError, IndexError) as error:
        if os.environ.get("BRAZEN_TRACEBACK") == "1":
            raise
        print(f"brazen: {str(error) or type(error).__name__}", file=sys.stderr)
        return 1
    return 0
