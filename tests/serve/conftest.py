import contextlib

import pytest

import brazen.lm
from serve.scripted import ScriptedEngine
from serve.serving import serving, write_tiny_model


@pytest.fixture(scope="session")
def model_file(tmp_path_factory):
    return write_tiny_model(tmp_path_factory.mktemp("served"))


@pytest.fixture(scope="session")
def tokenizer(model_file):
    return brazen.lm.load(str(model_file))[1]


@pytest.fixture(scope="module")
def shared_engine(tokenizer):
    with contextlib.closing(ScriptedEngine(tokenizer)) as engine:
        yield engine


@pytest.fixture(scope="module")
def server(shared_engine):
    with serving(shared_engine) as client:
        yield client


@pytest.fixture
def engine(shared_engine):
    shared_engine.reset()
    return shared_engine


@pytest.fixture(scope="module")
def real_engine(model_file):
    model, tokenizer = brazen.lm.load(str(model_file), dtype="float32")
    with brazen.lm.Engine(model, tokenizer, max_sequences=16, context_length=1024) as engine:
        yield engine


@pytest.fixture(scope="module")
def real_server(real_engine):
    with serving(real_engine) as client:
        yield client
