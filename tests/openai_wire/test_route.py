"""`/openai/v1`: its upstream, its key, its errors and its budgets."""

import gzip
import json

import httpx2 as httpx
import openai
import pytest

from bridge.config import Config
from bridge.errors import RequestError
from bridge.formats.openai.tools import function_of
from bridge.gate.identity import identify
from bridge.gate.provider_keys import require_api_key
from bridge.report.prices import dollars_for, rates_for
from bridge.report.turn_log import Pass
from tests.support.playback import (
    KEY,
    MODEL,
    chat_round,
    chat_usage,
    chunk,
    events,
    playback,
    reasoning,
    response,
    said,
    streamed,
)

ASK = {"model": MODEL, "messages": [{"role": "user", "content": "Hi"}]}
AGENTS = {"a": {"token": KEY}}


async def test_each_provider_gets_only_its_own_key():
    keys = {"api_key": "key-of-anthropic", "openai_api_key": "key-of-openai"}
    async with playback(upstream=keys, agents=AGENTS) as api, httpx.AsyncClient() as http:
        api.will(chat_round(False, "Hi."), {"data": []})
        await api.client.chat.completions.create(**ASK)
        await http.get(f"{api.url}/v1/models", headers={"x-api-key": KEY})
        with pytest.raises(openai.PermissionDeniedError):
            await api.client.files.list()
    sent = [(s.path, s.headers.get("authorization"), s.headers.get("x-api-key")) for s in api.seen]
    assert sent == [
        ("/v1/chat/completions", "Bearer key-of-openai", None),
        ("/anthropic/v1/models", None, "key-of-anthropic"),
    ]


async def test_with_only_anthropics_key_set_the_callers_own_goes_to_openai():
    async with playback(upstream={"api_key": "key-of-anthropic"}) as api:
        api.will({"data": []})
        await api.client.files.list()
    assert api.seen[0].headers["authorization"] == f"Bearer {KEY}"
    assert "key-of-anthropic" not in str(api.seen)


@pytest.mark.parametrize(("provider", "key"), [("openai", "sk-ant-api03-x"), ("anthropic", "sk-proj-x")])
def test_a_callers_key_for_the_other_provider_is_refused_unless_a_gateway_is_set(provider, key):
    headers = {"authorization": f"Bearer {key}"}
    with pytest.raises(RequestError, match="other provider"):
        require_api_key(Config(), identify(Config(), headers, provider=provider))
    gateway = Config.model_validate({"upstream": dict.fromkeys(("url", "openai_url"), "http://127.0.0.1:1")})
    require_api_key(gateway, identify(gateway, headers, provider=provider))


async def test_the_bridges_own_errors_have_openais_shape():
    async with playback(agents={"a": {"token": KEY, "models": ["gpt-4*"]}}) as api:
        with pytest.raises(openai.PermissionDeniedError) as refused:
            await api.client.chat.completions.create(**ASK)
        with pytest.raises(openai.BadRequestError, match=r"messages\[0\]"):
            await api.client.chat.completions.create(model="gpt-4o", messages=[{"content": "Hi"}])
        with pytest.raises(openai.AuthenticationError) as unknown:
            await api.client.with_options(api_key="wrong").chat.completions.create(**ASK)
    assert refused.value.code == "model_not_allowed"
    assert unknown.value.response.json()["error"].keys() == {"message", "type", "param", "code"}
    assert api.seen == []


@pytest.mark.parametrize("tools", [True, False], ids=["a turn", "untouched"])
@pytest.mark.parametrize("has_usage", [True, False], ids=["counted", "estimated"])
async def test_a_budget_counts_openais_usage(tools, has_usage):
    prices = {MODEL: {"input": 1, "output": 100_000, "cache_read": 1}}
    budgets = [{"dollars": 1.5, "period": "day"}]
    uncounted = events(*[chunk({"content": "a"})] * 9, chunk({}, "stop"))
    async with playback(tools=tools, prices=prices, budgets=budgets) as api:
        for _ in range(2):
            api.will(chat_round(True, "Hi.", usage=chat_usage(10, 10)) if has_usage else uncounted)
            assert [each async for each in await api.client.chat.completions.create(**ASK, stream=True)]
        with pytest.raises(openai.APIStatusError, match="budget"):
            await api.client.chat.completions.create(**ASK, stream=True)
    assert len(api.seen) == 2


def test_our_schemas_are_made_fit_for_the_api():
    properties = {"items": {"type": "array"}, "b": {"anyOf": [{"type": ["array", "null"]}]}}
    schema = {"type": "object", "properties": properties, "not": {"required": ["b"]}}
    assert function_of({"name": "t", "input_schema": schema})["parameters"] == {
        "type": "object",
        "properties": {
            "items": {"type": "array", "items": {}},
            "b": {"anyOf": [{"type": ["array", "null"], "items": {}}]},
        },
    }


async def test_a_websocket_is_refused_so_that_codex_turns_to_http():
    async with playback() as api, httpx.AsyncClient() as http:
        answer = await http.get(f"{api.url}/openai/v1/responses", headers={"upgrade": "websocket"})
    assert (answer.status_code, api.seen) == (426, [])


def test_openais_models_have_prices_by_any_spelling():
    assert rates_for("openai/gpt-5.5-2026-04-23", {}) == rates_for("gpt-5.5", {})
    assert dollars_for([Pass(100_000, output_tokens=1000)], {}, "gpt-5.5") == pytest.approx(0.5 + 0.03)
    assert dollars_for([Pass(300_000, output_tokens=1000)], {}, "gpt-5.5") == pytest.approx(3 + 0.045)


async def test_opencodes_own_tools_are_never_adopted():
    names = ["bash", "read", *(f"crm_tool{n}" for n in range(50))]
    tools = [{"type": "function", "function": {"name": name, "description": "word " * 200}} for name in names]
    async with playback(tools=False) as api:
        api.will(chat_round(False, "Hi."))
        await api.client.chat.completions.create(
            **ASK, tools=tools, extra_headers={"user-agent": "opencode/1"}
        )
    assert api.bodies[0]["tools"][:2] == tools[:2]
    assert len(api.bodies[0]["tools"]) < 10


async def test_a_compressed_request_passes_untouched():
    async with playback() as api, httpx.AsyncClient() as http:
        api.will(chat_round(False, "Hi."))
        data, headers = gzip.compress(json.dumps(ASK).encode()), {"content-encoding": "gzip"}
        answer = await http.post(f"{api.url}/openai/v1/chat/completions", content=data, headers=headers)
    assert (answer.headers["x-bridge-engine-reason"], api.bodies) == ("the body is compressed", [ASK])


@pytest.mark.parametrize("stream", [True, False], ids=["streamed", "whole"])
@pytest.mark.parametrize("tools", [True, False], ids=["a turn", "untouched"])
async def test_under_the_bridges_key_an_agent_can_name_only_its_own_responses(tools, stream):
    agents = {**AGENTS, "b": {"token": "token-of-agent-b"}}
    made = response(thought := reasoning(), text := said("Secret"))
    async with playback(tools=tools, upstream={"openai_api_key": "key-of-openai"}, agents=agents) as api:
        api.will({"id": "conv_a"}, streamed(made) if stream else made)
        await api.client.conversations.create()
        reply = await api.client.responses.create(model=MODEL, input="Hi", stream=stream)
        assert not stream or [event async for event in reply]
        other, reference = api.client.with_options(api_key="token-of-agent-b"), [{"id": text["id"]}]
        for named in (
            {"previous_response_id": made["id"]},
            {"previous_response_id": made["id"], "background": True},
            {"conversation": "conv_a"},
            {"input": reference},
            {"input": [{"type": "reasoning", "id": thought["id"], "summary": []}]},
        ):
            params = {"model": MODEL, "input": "What was it?", **named}
            with pytest.raises(openai.NotFoundError):
                await other.responses.create(**params)
            api.will(response(said("Secret")))
            await api.client.responses.create(**params)
        sent = len(api.seen)
        for attempt in (
            other.responses.compact(model=MODEL, previous_response_id=made["id"]),
            other.responses.input_tokens.count(model=MODEL, previous_response_id=made["id"]),
            other.responses.retrieve(made["id"]),
            other.responses.delete(made["id"]),
            other.conversations.create(items=reference),
        ):
            with pytest.raises(openai.NotFoundError):
                await attempt
    assert len(api.seen) == sent == 7


@pytest.mark.parametrize("tools", [False, True], ids=["untouched", "bridged"])
async def test_an_upstream_may_send_a_header_twice(tools):
    async with playback(tools=tools) as api, httpx.AsyncClient() as http:
        api.will(chat_round(False, "Hi."), {"data": []})
        reply = await api.client.chat.completions.with_raw_response.create(**ASK)
        models = await http.get(f"{api.url}/v1/models", headers={"x-api-key": KEY})
    assert reply.parse().choices[0].message.content == "Hi."
    assert (models.status_code, models.headers["x-request-id"]) == (200, "req_1")


async def test_a_model_name_too_long_to_be_one_is_refused():
    """Names are kept in memory, each with what its model can do."""
    async with playback() as api, httpx.AsyncClient(headers={"x-api-key": KEY}) as http:
        body = {**ASK, "model": "m" * 100_000, "input": "Hi", "max_tokens": 9}
        for path in ("/v1/messages", "/openai/v1/chat/completions", "/openai/v1/responses"):
            answer = await http.post(api.url + path, json=body)
            assert answer.status_code == 400 and "model: a name has at most" in answer.text
    assert api.seen == []
