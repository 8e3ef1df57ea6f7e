"""Types of the values that options take."""

import argparse
import math
import os
import re


def positive_integer(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def whole_number(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 0 or more")
    return int(text)


def port(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) < 1 << 16:
        raise argparse.ArgumentTypeError(f"{text!r} is not a port from 1 to 65535")
    return int(text)


def _number(text: str, least: float, most: float, description: str) -> float:
    try:
        if least <= float(text) <= most and math.isfinite(float(text)):
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not {description}")


def temperature(text: str) -> float:
    return _number(text, 0, math.inf, "a number of 0 or more")


def fraction(text: str) -> float:
    return _number(text, 0, 1, "a number from 0 to 1")


def gigabytes(text: str) -> int:
    """The number of bytes. `6`, `6G` and `6GB` are the same."""
    number = re.sub(r"(?i)(?<=\d)gb?$", "", text)
    return round(_number(number, 1e-9, 1e6, "a positive number of gigabytes") * 1e9)


def adapter(text: str) -> tuple[str | None, str]:
    """[NAME=]ADAPTER, as the name, if there is one, and the adapter."""
    name, equals, source = text.partition("=")
    if text and (not equals or "/" in name):
        return None, text
    if not name or not source:
        raise argparse.ArgumentTypeError(f"{text!r} is neither NAME=PATH nor an adapter's path")
    return name, source


def utf8(given: str) -> str:
    """A word of the command line that should be UTF-8."""
    try:
        return os.fsencode(given).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise argparse.ArgumentTypeError(f"it is not UTF-8 text: see byte {error.start}") from error
