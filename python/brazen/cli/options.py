"""The options of `generate`, `chat` and `serve`."""

import argparse
from pathlib import Path

from brazen.cli import values
from brazen.cli.values import fraction, positive_integer, whole_number

DTYPES = ("bfloat16", "float16", "float32")


def add_model_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("the model and its engine")
    add = group.add_argument
    add("--model", required=True, help="a folder, a .gguf file, or OWNER/REPO[:Q4_K_M] on the hub")
    add("--bits", type=int, choices=(2, 3, 4, 5, 6, 8), help="quantize the weights while loading")
    add("--dtype", choices=DTYPES, help="the activations' type (default: the model's)")
    add("--kv-bits", type=int, choices=(8,), help="quantize the KV cache")
    add("--activations", choices=("fp8",), help="multiply large steps on FP8 tensor cores")
    add("--context-length", type=positive_integer, metavar="N", help="limit a prompt and answer")
    add(
        "--cache-gb",
        dest="cache_bytes",
        type=values.gigabytes,
        metavar="GB",
        help="limit the KV cache (default: from the free memory)",
    )
    add(
        "--gpu-memory",
        type=values.gigabytes,
        metavar="GB",
        help="limit the weights and the KV cache on the GPU, and run further experts on the CPU",
    )
    add(
        "--adapter",
        dest="adapters",
        action="append",
        default=[],
        type=values.adapter,
        metavar="[NAME=]ADAPTER",
        help="a LoRA adapter, mlx-lm's, PEFT's or GGUF: a path or a Hugging Face name",
    )
    add = group.add_mutually_exclusive_group().add_argument
    add("--draft-model", metavar="MODEL", help="a smaller model that guesses the next tokens")
    add("--no-speculation", action="store_true", help="do not guess tokens from the context")


def add_answer_options(parser: argparse.ArgumentParser, max_tokens: int | None) -> None:
    group = parser.add_argument_group("the answer")
    add = group.add_argument
    limit = f"default: {max_tokens or 'as many as the context holds'}"
    add("--max-tokens", type=positive_integer, default=max_tokens, metavar="N", help=limit)
    add("--temperature", type=values.temperature, default=0, metavar="T", help="default: 0, greedy")
    add("--top-k", type=whole_number, default=0, metavar="K", help="draw from the K likeliest")
    add("--top-p", type=fraction, default=1, metavar="P", help="from the likeliest that sum to P")
    add("--min-p", type=fraction, default=0, metavar="P", help="from those P times the likeliest")
    add("--seed", type=whole_number, metavar="N", help="make the draws repeatable")
    add = group.add_mutually_exclusive_group().add_argument
    add("--json-schema", type=Path, metavar="FILE", help="answer in JSON that fits this schema")
    add("--regex", type=values.utf8, metavar="PATTERN", help="answer with a text that matches")
    add("--grammar", type=Path, metavar="FILE", help="answer by this grammar, in Lark or GBNF")


def add_server_options(parser: argparse.ArgumentParser) -> None:
    """Those that are not given are left to the defaults of `brazen.serve.Settings`."""
    add = parser.add_argument_group("the server").add_argument
    add("--host", help="the address to listen on (default: 127.0.0.1)")
    add("--port", type=whole_number, help="default: 8080. With 0, the system picks one")
    add("--api-key", metavar="KEY", help="what clients must send (default: $BRAZEN_API_KEY)")
    add("--max-sequences", type=positive_integer, metavar="N", help="how many answers run at once")
    add("--max-queue", type=whole_number, metavar="N", help="how many more may wait")
    add(
        "--allow-origin",
        dest="allowed_origins",
        action="append",
        metavar="ORIGIN",
        help="a web site whose pages may call the server",
    )
    add(
        "--allow-host",
        dest="allowed_hosts",
        action="append",
        metavar="NAME",
        help="another name by which clients reach the server",
    )
