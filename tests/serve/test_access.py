"""The Host header, origins and the API key. Every server here listens on loopback alone."""

import socket

import anthropic
import openai
import pytest
from anthropic.types import ErrorResponse

from brazen.serve import Settings
from brazen.serve.access import Access
from brazen.serve.errors import ApiError
from serve.serving import BODIES, HI, serving

PATH = "/v1/chat/completions"
PAGE = "https://page.example"
PREFLIGHT = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "x-api-key"}


def post(server, **headers):
    return server.request("POST", PATH, BODIES[PATH], headers)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"host": "0.0.0.0"}, "--api-key"),
        ({"host": "::"}, "--api-key"),
        ({"host": ""}, "--api-key"),
        ({"host": "localhost.example"}, "--api-key"),
        ({"allowed_origins": ["*"]}, "--api-key"),
        ({"allowed_hosts": ["*"]}, "--api-key"),
        ({"host": "0.0.0.0", "api_key": ""}, "not empty"),
        ({"api_key": "clé"}, "ASCII"),
        ({"allowed_origins": ["page.example"]}, "not an origin"),
        ({"allowed_origins": ["null"]}, "not an origin"),
        ({"allowed_origins": PAGE}, "lists"),
        ({"allowed_hosts": ["name.example:80"]}, "no scheme or port"),
        ({"port": 65536}, "port"),
        ({"max_queue": -1}, "queue"),
    ],
)
def test_unsafe_or_bad_settings(options, named):
    with pytest.raises(ValueError, match=named):
        Settings(model_name="tiny", **options)


def test_settings_do_not_show_the_key():
    assert "sesame" not in repr(Settings(model_name="tiny", api_key="sesame"))


@pytest.mark.parametrize("host", ["localhost", "LocalHost:1", "127.0.0.1:80", "[::1]:80"])
def test_a_loopback_host(server, host):
    assert server.get("/health", Host=host).status == 200


@pytest.mark.parametrize(
    "host",
    ["page.example", "localhost.page.example", "127.0.0.1.example", "192.0.2.1", "", "localhost:a"],
)
def test_another_host(server, engine, host):
    assert "Host" in post(server, Host=host).error(403)
    assert server.get("/", Host=host).status == 403
    assert engine.last is None


def test_the_hosts_of_a_server_that_others_can_reach():
    settings = Settings(model_name="tiny", host="0.0.0.0", api_key="k", allowed_hosts=["A.example"])

    def check(host):
        Access(settings, {"/"}).check({"path": "/", "headers": [(b"host", host.encode())]})

    for host in ("192.0.2.1:8080", "[2001:db8::1]", "a.example:443", socket.gethostname()):
        check(host)
    with pytest.raises(ApiError, match="Host"):
        check("b.example")


@pytest.mark.parametrize("origin", [PAGE, "null", "http://127.0.0.1:1", "http://localhost", ""])
def test_another_origin(server, engine, origin):
    simple = post(server, Origin=origin, **{"Content-Type": "text/plain"})
    preflight = server.request("OPTIONS", PATH, headers={"Origin": origin, **PREFLIGHT})
    for reply in (simple, preflight):
        assert "origin" in reply.error(403)
        assert "access-control-allow-origin" not in reply.headers
    assert engine.last is None


def test_our_own_origin_and_links(server, engine):
    assert post(server, Origin=server.url).status == 200
    foreign = {"Sec-Fetch-Site": "cross-site"}
    assert server.get("/", **foreign).status == 200
    assert server.get("/v1/models", **foreign).status == 403


def test_an_allowed_origin(engine):
    with serving(engine, allowed_origins=[PAGE + "/"], api_key="sesame") as server:
        preflight = server.request("OPTIONS", PATH, headers={"Origin": PAGE, **PREFLIGHT})
        keyed = post(server, Origin=PAGE, Authorization="Bearer sesame")
        for reply, status in [(preflight, 200), (keyed, 200), (post(server, Origin=PAGE), 401)]:
            assert (reply.status, reply.headers["access-control-allow-origin"]) == (status, PAGE)
        other = PAGE + ".other.example"
        assert post(server, Origin=other, Authorization="Bearer sesame").status == 403


def test_the_key(engine):
    with serving(engine, api_key="sesame") as server:
        for path in BODIES:
            assert "API key" in server.post(path).error(401)
        for path in ("/v1/models", "/metrics", "/openapi.json", "/nothing"):
            assert server.get(path).status == 401
        for wrong in ("Bearer sesam", "Bearer sesame2", "Basic sesame", "sesame", "Bearer \xe9"):
            assert post(server, Authorization=wrong).status == 401
        assert engine.last is None
        assert [server.get(path).status for path in ("/", "/chat.js", "/health")] == [200] * 3

        with server.openai("sesame") as client:
            assert client.chat.completions.create(model="any", messages=HI).choices
            with pytest.raises(openai.AuthenticationError):
                client.with_options(api_key="wrong").models.list()
        with server.anthropic("sesame") as client:
            assert client.messages.create(model="any", messages=HI, max_tokens=9).content
            with pytest.raises(anthropic.AuthenticationError, match="authentication_error"):
                client.with_options(api_key="wrong").models.list()


def test_each_api_has_its_shape_of_error(server):
    error = server.post(PATH, n=0).json()["error"]
    assert error.pop("message").startswith("`n` is not valid")
    assert error == {"type": "invalid_request_error", "param": "n", "code": None}
    for reply, kind in [
        (server.post("/v1/messages", n=2), "invalid_request_error"),
        (server.get("/v1/messages/batches"), "not_found_error"),
    ]:
        assert ErrorResponse.model_validate_json(reply.text, strict=True).error.type == kind
    assert "GET /v1/completions" in server.get("/v1/completions").error(405)
    assert "/docs" in server.get("/docs").error(404)
