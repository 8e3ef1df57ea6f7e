"""Fuzz the parser of a model's replies with Atheris.

The first byte chooses the model's format and the options, and the second how the text is cut. Any
text must give the same events however it is cut, and whatever is no call must come back.
"""

import sys

import atheris

with atheris.instrument_imports(include=["brazen.lm.chat"], enable_loader_override=False):
    from chat.reply_properties import check_reply, turns


def run(data):
    if len(data) > 2:
        text, step = data[2:].decode(errors="replace"), 1 + data[1] % 16
        pieces = [text[at : at + step] for at in range(0, len(text), step)]
        check_reply(turns()[data[0] % len(turns())], pieces)


if __name__ == "__main__":
    turns()
    atheris.Setup(sys.argv, run)
    atheris.Fuzz()
