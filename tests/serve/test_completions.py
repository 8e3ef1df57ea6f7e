"""OpenAI's client against /v1/completions, /v1/embeddings and /v1/models."""

import numpy as np
import pytest
from openai.types import Completion, CreateEmbeddingResponse, Model

import brazen.lm
from brazen.serve.model import ServedModel
from lm.samples import AWKWARD, NARROW, sentence_piece, write_model
from serve.scripted import FOREVER, ScriptedEngine, embedding

PATH = "/v1/completions"
pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # The client says so of this API.


@pytest.fixture(scope="module")
def client(server):
    with server.openai() as client:
        yield client


def test_a_completion(server, engine):
    engine.say(FOREVER)
    answer = Completion.model_validate_json(server.post(PATH).text, strict=True)
    assert [(it.text, it.finish_reason) for it in answer.choices] == [("a" * 16, "length")]
    assert engine.prompt() == "Hi"


def test_markers_are_only_text(client, engine):
    engine.say("<think>a</think> b")
    answer = client.completions.create(model="any", prompt="Hi")
    assert answer.choices[0].text == "<think>a</think> b"


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("as_ids", [False, True])
def test_a_list_of_prompts(client, engine, tokenizer, as_ids, stream):
    texts = ["One ", "Another "]
    prompts = [tokenizer.encode(text) for text in texts]
    options = {"stream": True, "stream_options": {"include_usage": True}} if stream else {}
    answer = client.completions.create(
        model="any", prompt=prompts if as_ids else texts, n=2, echo=True, **options
    )
    chunks, said = list(answer) if stream else [answer], [""] * 4
    for choice in (choice for chunk in chunks for choice in chunk.choices):
        said[choice.index] += choice.text
    assert said == [f"{text}Hello there." for text in texts for _ in range(2)]
    assert chunks[-1].usage.prompt_tokens == sum(map(len, prompts))


@pytest.mark.parametrize("stream", [False, True])
def test_echo_with_logprobs(server, engine, tokenizer, stream):
    engine.say(" the name")
    reply = server.post(PATH, prompt="é is not", echo=True, logprobs=1, stream=stream)
    choices = [it["choices"][0] for it in (reply.events()[:-1] if stream else [reply.json()])]
    text = "".join(choice["text"] for choice in choices)
    tokens, logprobs, tops, offsets = (
        [value for choice in choices for value in choice["logprobs"][column]]
        for column in ("tokens", "token_logprobs", "top_logprobs", "text_offset")
    )
    # Evaluation harnesses count on one row for each token, even the one that ends the text.
    ids = [*tokenizer.encode("é is not the name"), tokenizer.eos_token_id]
    assert text == "é is not the name"
    assert logprobs == [None] + [-token / 64 for token in ids[1:]]
    assert (tokens[:2], offsets[:3]) == (["bytes:\\xc3", "bytes:\\xa9"], [0, 0, 1])
    for token, offset in zip(tokens[2:-1], offsets[2:-1], strict=True):
        assert text.startswith(token, offset)
    assert tops[0] is None
    assert tops[2] == {tokenizer.decode([40]): -0.25, tokens[2]: logprobs[2]}


def test_scoring_alone(client, engine):
    answer = client.completions.create(
        model="any", prompt=[64, 128, 256], echo=True, logprobs=0, max_tokens=0
    )
    assert answer.choices[0].logprobs.token_logprobs == [None, -2, -4]
    assert answer.usage.completion_tokens == 0


def test_the_bytes_of_sentencepiece_tokens(tmp_path):
    path = write_model(tmp_path / "model.gguf", NARROW, "f32", tokenizer=sentence_piece())
    engine = ScriptedEngine(brazen.lm.load(str(path))[1])
    engine.close()
    model = ServedModel(engine, "tiny")
    tokens = sentence_piece()[0].encode(AWKWARD)
    assert b"".join(map(model.token_bytes, tokens)) == f" {AWKWARD}".encode()


@pytest.mark.parametrize("options", [{}, {"encoding_format": "float"}])  # The default is base64.
def test_embeddings(client, tokenizer, options):
    texts = [f"Text {number}" for number in range(70)]
    prompts = [tokenizer.encode(text) for text in texts]
    for given in (texts, prompts):
        answer = client.embeddings.create(model="any", input=given, **options)
        assert [it.index for it in answer.data] == list(range(70))
        assert [it.embedding for it in answer.data] == [embedding(it).tolist() for it in prompts]
        assert answer.usage.total_tokens == sum(map(len, prompts))


def test_pooling_and_dimensions(server):
    reply = server.post("/v1/embeddings", input=[5, 6], dimensions=3, pooling="mean")
    (row,) = CreateEmbeddingResponse.model_validate_json(reply.text, strict=True).data
    expected = np.float64(embedding([5, 6], "mean")[:3])
    np.testing.assert_allclose(row.embedding, expected / np.linalg.norm(expected), rtol=1e-6)


def test_models(server, client):
    for each in server.get("/v1/models").json()["data"]:
        Model.model_validate(each, strict=True)
    assert [model.id for model in client.models.list()] == ["tiny", "pirate"]
    assert [client.models.retrieve(name).id for name in ("pirate", "a/b")] == ["pirate", "tiny"]
