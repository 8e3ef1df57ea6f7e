"""Requests generated from the OpenAPI document, valid and not, never give a 5xx."""

import sys

import pytest

import brazen.lm
from cli.commands import call
from serve.serving import BODIES, serving


@pytest.mark.parametrize(
    "options",
    [
        pytest.param(["--phases=fuzzing", "--max-examples=5"], id="short"),
        pytest.param(
            ["--phases=coverage,fuzzing", "--max-examples=100"], id="long", marks=pytest.mark.slow
        ),
    ],
)
def test_no_server_error(model_file, tmp_path, options):
    model, tokenizer = brazen.lm.load(str(model_file))
    # A short context ends the answers that have no limit.
    with (
        brazen.lm.Engine(model, tokenizer, context_length=128) as engine,
        serving(engine) as server,
    ):
        output = call(
            *(sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json"),
            *("--checks=not_a_server_error", "--seed=1", "--suppress-health-check=all"),
            *("--request-timeout=600", "--no-color", *options),
            cwd=tmp_path,
        )
        print(output.stdout)
        counts = server.get("/metrics").text
    assert 'status="5' not in counts  # Also of streams, which fail after their 200.
    assert all(f'path="{path}"' in counts for path in BODIES)
