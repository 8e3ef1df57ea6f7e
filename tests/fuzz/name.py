"""Fuzz the parser of models' names with Atheris. Nothing is fetched."""

import sys

import atheris

with atheris.instrument_imports(include=["brazen.lm.hub"], enable_loader_override=False):
    from hub.name_properties import check_name

if __name__ == "__main__":
    atheris.Setup(sys.argv, lambda data: check_name(data.decode(errors="surrogateescape")))
    atheris.Fuzz()
