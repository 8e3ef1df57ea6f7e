"""`brazen serve`: load a model and answer requests for it over HTTP."""

import argparse
import os

import brazen.serve
from brazen.cli.models import Models, adapters_of
from brazen.lm.hub import hub_name


def _settings(options: argparse.Namespace) -> brazen.serve.Settings:
    # Clients see the name, and have no business with the folders above a local model.
    name = str(hub_name(options.model) or os.path.basename(os.path.abspath(options.model)))
    if name in adapters_of(options):
        raise ValueError(f"An adapter has the model's name, {name!r}. Name it with NAME=PATH.")
    names = ("host", "port", "max_queue", "allowed_origins", "allowed_hosts")
    given = {each: getattr(options, each) for each in names if getattr(options, each) is not None}
    key = os.environ.get("BRAZEN_API_KEY") if options.api_key is None else options.api_key
    return brazen.serve.Settings(model_name=name, api_key=key, **given)


def serve(options: argparse.Namespace) -> None:
    """Serve `options.model` until a signal comes."""
    settings = _settings(options)
    models = Models(options)
    if not models.leads:
        return models.follow(options.max_sequences)
    with models.engine(options.max_sequences) as engine:
        brazen.serve.serve(engine, settings)
