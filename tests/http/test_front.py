"""What the HTTP front lets in, passes on and refuses."""

import json
import socket

import anthropic
import anyio
import httpx2
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from hypothesis import given
from hypothesis import strategies as st

from bridge.adapters.http.server import listen
from bridge.clients.adoption import ClientTools
from bridge.clients.profile import ClientProfile
from bridge.config.models import Config
from bridge.errors import RequestError
from bridge.formats.anthropic import MESSAGES
from bridge.history.restore import restore
from bridge.testing import Call, Fail, StandIn, steps
from bridge.upstream.api import Request
from tests.support.proxy import KEY, MODEL, code, find, kitchen, proxy_for, text_of

HEADERS = {"x-api-key": KEY, "anthropic-version": "2023-06-01"}
HELLO = {"model": MODEL, "max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}]}
TOKEN, OTHER_TOKEN, OWN_KEY = "agent-token-0123456789", "other-token-0123456789", "own-key-0123456789"
AGENTS = {"one": {"token": TOKEN}, "other": {"token": OTHER_TOKEN}}


@pytest.fixture
def api():
    with StandIn(steps()) as api:
        yield api


@pytest.fixture
async def http():
    async with httpx2.AsyncClient(headers=HEADERS) as http:
        yield http


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"host": "localhost:1"}, 200),
        ({"host": "[::1]:1", "origin": "http://[::1]:1"}, 200),
        ({"host": "bridge.internal:1"}, 200),
        ({"host": "rebound.example"}, 403),
        ({"host": "localhost.example"}, 403),
        ({"host": "["}, 403),
        ({"origin": "https://page.example"}, 403),
        ({"origin": "http://localhost:3000"}, 403),
        ({"origin": "null"}, 403),
    ],
)
async def test_host_and_origin_are_checked(api, http, headers, status):
    async with proxy_for(api, allowed_hosts=["bridge.internal"]) as proxy:
        response = await http.post(f"{proxy.url}/v1/messages", json=HELLO, headers=headers)
    assert (response.status_code, len(api.requests)) == (status, status == 200)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"{", "not valid JSON"),
        (b"[]", "Expected `object`"),
        (b'{"a":' + b"[" * 100_000, "not valid JSON"),
        (b'{"model": "\\ud83d"}', "ud83d at byte 11 is a lone surrogate"),
        (b'{"model": "\\ud83d\\ude00\\uDE00"}', "uDE00 at byte 23 is a lone surrogate"),
        (b'{"model": "\\\\ud83d \\ud83d\\ude00', "truncated"),
        (b'{"model": "\xff"}', "not valid JSON"),
        ({"messages": []}, "at least one message"),
        ({"messages": "Hi"}, "$.messages"),
        ({"messages": [{"role": "user", "content": [{"text": "Hi"}]}]}, "$.messages[0].content[0]"),
        ({"tools": [{"name": 1}]}, "$.tools[0].name"),
        ({"mcp_servers": [{"name": "x"}]}, "`url`"),
    ],
    ids=lambda value: str(value)[:20],
)
async def test_a_malformed_request_is_told_why(api, http, body, cause):
    content = body if isinstance(body, bytes) else json.dumps(HELLO | body)
    async with proxy_for(api) as proxy:
        response = await http.post(f"{proxy.url}/v1/messages", content=content)
    error = response.json()["error"]
    assert (response.status_code, error["type"]) == (400, "invalid_request_error")
    assert cause in error["message"]


async def test_nesting_is_served_or_refused_at_every_depth(api, http):
    api.fault = lambda body: Fail(429)
    call = {"type": "tool_use", "id": "a", "name": "a", "input": "HERE"}
    body = json.dumps(HELLO | {"messages": [{"role": "assistant", "content": [call]}, *HELLO["messages"]]})
    async with proxy_for(api, servers={"k": kitchen()}) as proxy:
        bodies = (body.replace('"HERE"', "[" * depth + "]" * depth) for depth in range(900, 1000))
        statuses = {(await http.post(f"{proxy.url}/v1/messages", content=b)).status_code for b in bodies}
    assert 429 in statuses
    assert statuses <= {400, 429}


WORDS = ["text", "tool_use", "tool_result", "server_tool_use", "thinking", "tool_reference", "a", ""]
KEYS = [
    "id",
    "tool_use_id",
    "name",
    "input",
    "text",
    "content",
    "caller",
    "signature",
    "cache_control",
    "tool_id",
]
values = st.recursive(
    st.none() | st.integers() | st.sampled_from(WORDS),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["type", *KEYS]), inner, max_size=2)
    ),
    max_leaves=3,
)
blocks = st.builds(
    lambda kind, rest: {**rest, "type": kind},
    st.sampled_from(WORDS),
    st.dictionaries(st.sampled_from(KEYS), values, max_size=2),
)
messages = st.fixed_dictionaries(
    {
        "role": st.sampled_from(["user", "assistant", "system"]),
        "content": st.lists(blocks, max_size=3) | st.text(max_size=1),
    }
)


@given(st.lists(messages, max_size=4))
def test_any_history_is_refused_with_a_400_or_kept_whole(history):
    try:
        request = MESSAGES.parse_request(
            Request("POST", "/", {}, json.dumps(HELLO | {"messages": history}).encode())
        )
    except RequestError as error:
        assert error.status == 400
        return
    profile = ClientProfile()
    state = restore(request, profile, ClientTools(request, profile, []).digest, {}).state
    assert (state.messages(), state.calls) == (history, {})


async def test_a_request_past_a_limit_is_refused_at_once(api, http):
    async def endless():
        for _ in range(100):
            yield b" " * 1000

    async with proxy_for(api, limits={"request_bytes": 5000}) as proxy:
        assert (await http.post(f"{proxy.url}/v1/messages", content=endless())).status_code == 413
        async with await anyio.connect_tcp("127.0.0.1", httpx2.URL(proxy.url).port) as raw:
            await raw.send(
                b"POST /v1/messages HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9999999999\r\n\r\n"
            )
            assert (await raw.receive()).startswith(b"HTTP/1.1 413")


async def test_turns_past_the_limit_are_told_to_come_back(api, http):
    api.event_delay = 0.1
    async with proxy_for(api, limits={"concurrent_turns": 1}) as proxy:
        async with http.stream("POST", f"{proxy.url}/v1/messages", json=HELLO | {"stream": True}) as first:
            assert (await http.post(f"{proxy.url}/v1/messages", json=HELLO)).status_code == 529
            await first.aread()
        assert (await http.post(f"{proxy.url}/v1/messages", json=HELLO)).status_code == 200


@pytest.mark.parametrize("servers", [{}, {"k": kitchen()}])
async def test_an_unreachable_upstream_is_named(api, servers):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        async with proxy_for(api, upstream={"url": url}, servers=servers) as proxy:
            with pytest.raises(anthropic.APIStatusError, match=f"no answer from {url}"):
                await proxy.chat().say("Hi")


async def test_other_paths_pass_whole_with_their_uploads(api, http):
    async def mirror(request):
        size = len(await request.read())
        return web.json_response(
            [request.method, request.raw_path, size], status=201, headers={"x-mine": "1"}
        )

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", mirror)
    async with (
        TestServer(app, host="127.0.0.1") as server,
        proxy_for(
            api, upstream={"url": str(server.make_url("/gateway/"))}, limits={"request_bytes": 10}
        ) as proxy,
    ):
        response = await http.put(f"{proxy.url}/v1/files/a%2Fb?x=%20", content=b"x" * 500_000)
    assert (response.status_code, response.headers["x-mine"]) == (201, "1")
    assert response.json() == ["PUT", "/gateway/v1/files/a%2Fb?x=%20", 500_000]


@pytest.mark.parametrize(
    ("method", "path", "body"),
    [("GET", "/v1/events", b""), ("POST", "/v1/events", b"{}"), ("POST", "/v1/messages", json.dumps(HELLO))],
)
async def test_a_client_that_hangs_up_ends_its_upstream_request(api, http, method, path, body):
    ended = anyio.Event()

    async def endless(request):
        response = web.StreamResponse()
        await response.prepare(request)
        await response.write(b"first")
        try:
            await anyio.sleep_forever()
        finally:
            ended.set()

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", endless)
    async with (
        TestServer(app, host="127.0.0.1") as server,
        proxy_for(api, upstream={"url": str(server.make_url("/"))}) as proxy,
    ):
        async with http.stream(method, proxy.url + path, content=body) as response:
            assert response.status_code == 200
        with anyio.fail_after(10):
            await ended.wait()


@pytest.mark.parametrize(
    ("method", "path", "status"),
    [
        ("GET", "/v1/models", 200),
        ("GET", f"/v1/models/{MODEL}", 200),
        ("GET", "/v1/files", 403),
        ("POST", "/v1/messages/batches", 403),
        ("GET", "/v1/models/%2e%2e/files", 404),
    ],
)
async def test_the_bridges_own_key_serves_only_messages_and_models(api, http, method, path, status):
    async with proxy_for(api, upstream={"api_key": OWN_KEY}) as proxy:
        assert (await http.request(method, proxy.url + path)).status_code == status
    assert [request.headers["x-api-key"] for request in api.requests] == [OWN_KEY] * (status == 200)


async def test_a_refusal_under_the_bridges_own_openai_key_names_openais_endpoints(api, http):
    async with proxy_for(api, upstream={"openai_url": f"{api.url}/v1", "openai_api_key": OWN_KEY}) as proxy:
        response = await http.post(f"{proxy.url}/openai/v1/embeddings", json={})
    assert (response.status_code, api.requests) == (403, [])
    assert "only chat completions, responses, models" in response.text


async def test_with_agents_everything_but_the_probes_needs_a_token(api, http):
    async with proxy_for(api, agents=AGENTS) as proxy:
        for path in (
            "/v1/messages",
            "/v1/models",
            "/turns/1",
            "/approvals",
            "/mcp",
            "/metrics",
            "/ui",
            "/none",
        ):
            assert (await http.get(proxy.url + path)).status_code == 401, path
        for path in ("/healthz", "/readyz"):
            assert (await http.get(proxy.url + path)).status_code == 200
        assert (
            await http.get(f"{proxy.url}/approvals", headers={"x-bridge-token": TOKEN})
        ).status_code == 401
        with pytest.raises(anthropic.AuthenticationError):
            await proxy.chat().say("Hi")
    assert api.requests == []


async def test_a_turn_is_shown_only_to_the_caller_that_made_it(api, http):
    api.model = steps(find("k__echo"), code("await k__echo({'count': 1})"))
    mine = {"x-bridge-token": TOKEN, "x-bridge-user": "zoë".encode()}
    async with proxy_for(api, agents=AGENTS, servers={"k": kitchen()}) as proxy:
        reply = await http.post(f"{proxy.url}/v1/messages", json=HELLO, headers=mine)
        url = f"{proxy.url}/turns/{reply.headers['x-bridge-turn']}"
        turn = (await http.get(url, headers=mine)).json()
        for other in ({"x-bridge-user": "bob"}, {"x-bridge-token": OTHER_TOKEN}):
            assert (await http.get(url, headers=mine | other)).status_code == 404
    assert turn["user"] == "zoë"
    [script], call = turn["scripts"], turn["calls"][-1]
    assert "k__echo" in script["code"]
    assert (call["tool"], call["arguments"], call["script"]) == ("k__echo", {"count": 1}, script["id"])


@pytest.mark.parametrize("engine", ["container", "local"])
async def test_no_secret_goes_where_it_does_not_belong(api, engine, tmp_path, capfd, monkeypatch):
    secret = "server-secret-0123456789"
    monkeypatch.setenv("ANTHROPIC_API_KEY", OWN_KEY)
    api.model = steps(find("k__environment"), Call("k__environment"), code("print(await k__environment({}))"))
    server = kitchen()
    server["env"]["SERVICE_TOKEN"] = secret
    settings = {"agents": AGENTS, "upstream": {"api_key": OWN_KEY}, "store": str(tmp_path / "store.db")}
    async with proxy_for(api, engine=engine, servers={"k": server}, **settings) as proxy:
        chat = proxy.chat()
        chat.client = proxy.client.with_options(api_key=TOKEN)
        printed = text_of(await chat.say("Go"))
    assert "SERVICE_TOKEN" in printed
    assert "ANTHROPIC" not in printed
    sent = "".join(f"{request.headers}{request.raw}" for request in api.requests)
    kept = "".join(capfd.readouterr()) + str([path.read_bytes() for path in tmp_path.iterdir()])
    assert "k__environment" in kept
    assert [text for text in (secret, TOKEN) if text in sent] == []
    assert [text for text in (secret, TOKEN, OWN_KEY) if text in kept] == []


def test_connections_send_without_waiting_for_an_ack():
    with (
        listen(Config(port=0)) as listener,
        socket.create_connection(listener.getsockname()),
        listener.accept()[0] as accepted,
    ):
        assert accepted.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)
