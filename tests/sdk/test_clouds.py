"""Bedrock and Vertex clients, with made-up credentials, against a loopback mock of each cloud's wire."""

import base64
import json
import os
import struct
import zlib
from contextlib import asynccontextmanager

import aiohttp
import anthropic
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server
from google.oauth2.credentials import Credentials

from bridge.adapters.sdk import BridgeError
from bridge.testing import BUDGET_TASK, Say, StandIn, TaskModel, budget_answer
from tests.support.in_process import EitherChat, bridge_for, finish
from tests.support.proxy import KEY, hr, text_of

BEDROCK = {"aws_access_key": "AKIAMADEUP", "aws_secret_key": "made-up", "aws_region": "us-east-1"}
VERTEX = {"access_token": "made-up", "project_id": "project", "region": "us-east5"}
LOCAL = {"engine": "local"}


@pytest.fixture(autouse=True)
def no_machine_credentials(monkeypatch):
    for name in [name for name in os.environ if name.startswith(("AWS_", "GOOGLE_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)


def clock() -> str:
    return "noon"


async def assert_kept_apart(client, other):
    first = EitherChat(client)
    await first.say("Hello")
    for changes, history in ((other, "rebuilt"), ({"timeout": 60}, "restored")):
        chat = EitherChat(client.with_options(**changes))
        chat.messages = list(first.messages)
        await chat.say("More")
        assert chat.headers["x-bridge-history"] == history


def aws_event(data):
    fields = {b":event-type": b"chunk", b":content-type": b"application/json", b":message-type": b"event"}
    headers = b"".join(
        bytes([len(name)]) + name + struct.pack(">BH", 7, len(value)) + value
        for name, value in fields.items()
    )
    payload = json.dumps({"bytes": base64.b64encode(data).decode()}).encode()
    message = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    message += struct.pack(">I", zlib.crc32(message)) + headers + payload
    return message + struct.pack(">I", zlib.crc32(message))


@asynccontextmanager
async def cloud(api):
    """Gives its URL, and the headers of the requests that it has had."""
    seen = []

    async def handle(request):
        seen.append(request.headers)
        body = await request.json()
        assert body.pop("anthropic_version")
        assert "model" not in body
        body |= {"model": request.match_info["model"], "stream": True}
        headers = {"x-api-key": KEY, "anthropic-version": "2023-06-01"}
        async with aiohttp.request("POST", f"{api.url}/v1/messages", json=body, headers=headers) as answer:
            data = await answer.read()
        if not request.path.startswith("/model/"):
            return web.Response(body=data, content_type="text/event-stream")
        events = [aws_event(line[5:]) for line in data.splitlines() if line.startswith(b"data:")]
        return web.Response(body=b"".join(events), content_type="application/vnd.amazon.eventstream")

    app = web.Application()
    app.router.add_post("/model/{model}/invoke-with-response-stream", handle)
    vertex = "/v1/projects/project/locations/us-east5/publishers/anthropic/models/{model}:streamRawPredict"
    app.router.add_post(vertex, handle)
    async with Server(app, host="127.0.0.1") as server:
        yield f"http://127.0.0.1:{server.port}", seen


@pytest.mark.parametrize(
    ("kind", "options", "path", "signed"),
    [
        (anthropic.AnthropicBedrock, BEDROCK, "", "AWS4-HMAC-SHA256 Credential=AKIAMADEUP/"),
        (anthropic.AsyncAnthropicBedrock, BEDROCK, "", "AWS4-HMAC-SHA256 Credential=AKIAMADEUP/"),
        (anthropic.AnthropicVertex, VERTEX, "/v1", "Bearer made-up"),
        (anthropic.AsyncAnthropicVertex, VERTEX, "/v1", "Bearer made-up"),
    ],
)
async def test_the_task_is_answered_by_the_local_engine(kind, options, path, signed):
    with StandIn(TaskModel([BUDGET_TASK])) as api:
        async with cloud(api) as (url, seen), bridge_for(servers={"hr": hr()}) as bridge:
            client = bridge.attach(
                kind(base_url=url + path, default_headers={"x-bridge-user": "ann"}, **options)
            )
            chat = EitherChat(client)
            for chat.stream, history in ((False, "new"), (True, "restored")):
                assert budget_answer() in text_of(await chat.say(BUDGET_TASK.prompt))
                assert (chat.headers["x-bridge-engine"], chat.headers["x-bridge-history"]) == (
                    "local",
                    history,
                )
            await finish(client.close)
    assert ("Vertex" if path else "Bedrock") in chat.headers["x-bridge-engine-reason"]
    assert all(sent["authorization"].startswith(signed) and "x-bridge-user" not in sent for sent in seen)
    assert api.refusals == api.cache_breaks == []


@pytest.mark.parametrize(
    ("kind", "options", "path", "other"),
    [
        (anthropic.AnthropicBedrock, BEDROCK, "", {"aws_access_key": "AKIAOTHER"}),
        (anthropic.AnthropicVertex, VERTEX, "/v1", {"access_token": "other"}),
        (
            anthropic.AnthropicVertex,
            VERTEX | {"access_token": None, "credentials": Credentials("one")},
            "/v1",
            {"credentials": Credentials("other")},
        ),
    ],
)
async def test_history_is_kept_apart_by_cloud_credentials(kind, options, path, other):
    with StandIn(lambda view: [Say("Hi.")]) as api:
        async with cloud(api) as (url, _), bridge_for(read_only_tools=[clock]) as bridge:
            client = bridge.attach(kind(base_url=url + path, **options))
            await assert_kept_apart(client, other)


@pytest.mark.parametrize(
    ("kind", "keyword", "provider"),
    [
        (anthropic.AnthropicGoogleCloud, "credentials", Credentials),
        (anthropic.AnthropicGoogleCloud, "token_provider", lambda token: lambda: token),
        (anthropic.AnthropicFoundry, "azure_ad_token_provider", lambda token: lambda: token),
    ],
)
async def test_history_is_kept_apart_by_a_provider_of_tokens(kind, keyword, provider):
    with StandIn(lambda view: [Say("Hi.")]) as api, bridge_for(read_only_tools=[clock], **LOCAL) as bridge:
        client = bridge.attach(kind(base_url=api.url, **{keyword: provider("one")}))
        await assert_kept_apart(client, {keyword: provider("other")})


@pytest.mark.parametrize(
    ("kind", "options", "name"),
    [
        (anthropic.AnthropicGoogleCloud, {"token_provider": lambda: "one"}, "_token_provider"),
        (anthropic.AnthropicGoogleCloud, {"credentials": Credentials("one")}, "_creds_state"),
        (anthropic.AnthropicFoundry, {"azure_ad_token_provider": lambda: "one"}, "_azure_ad_token_provider"),
        (anthropic.Anthropic, {"api_key": KEY}, "anthropic._constants.RAW_RESPONSE_HEADER"),
        (anthropic.Anthropic, {"api_key": KEY}, "anthropic._utils._json.openapi_dumps"),
    ],
)
async def test_an_sdk_without_a_private_name_is_refused(kind, options, name, monkeypatch):
    with StandIn(lambda view: [Say("Hi.")]) as api, bridge_for(read_only_tools=[clock]) as bridge:
        client = bridge.attach(kind(base_url=api.url, **options))
        monkeypatch.delattr(*([name] if "." in name else [client, name]))
        with pytest.raises(BridgeError, match=f"{name.rpartition('.')[2]}.*anthropic .* does not have"):
            await EitherChat(client).say("Hello")
    assert api.requests == []


async def test_credentials_that_vertex_loads_during_the_first_request_do_not_change_the_scope(monkeypatch):
    loaded = (Credentials("loaded"), "project")
    monkeypatch.setattr(f"{anthropic.AnthropicVertex.__init__.__module__}.load_auth", lambda **_: loaded)
    with StandIn(lambda view: [Say("Hi.")]) as api:
        async with cloud(api) as (url, seen), bridge_for(read_only_tools=[clock]) as bridge:
            options = VERTEX | {"access_token": None}
            chat = EitherChat(bridge.attach(anthropic.AnthropicVertex(base_url=f"{url}/v1", **options)))
            await chat.say("Hello")
            await chat.say("More")
    assert chat.headers["x-bridge-history"] == "restored"
    assert seen[0]["authorization"] == "Bearer loaded"
