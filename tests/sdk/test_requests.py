"""What a user of the SDK sees, through a sync and an async client."""

import socket

import anthropic
import pydantic
import pytest

from bridge.adapters.sdk import BridgeError
from bridge.testing import (
    BUDGET_TASK,
    Call,
    Cut,
    Fail,
    Say,
    StandIn,
    TaskModel,
    budget_answer,
    steps,
)
from tests.support.in_process import CLIENTS, EitherChat, bridge_for, client_for, finish, in_process
from tests.support.proxy import KEY, MODEL, hr, kitchen, logged_calls, text_of, turns

pytestmark = pytest.mark.parametrize("kind", CLIENTS)

HELLO = {"model": MODEL, "max_tokens": 100, "messages": [{"role": "user", "content": "Hello"}]}


def clock() -> str:
    """The time of day."""
    return "noon"


@pytest.mark.parametrize("engine", ["container", "local", "direct"])
async def test_the_task_is_answered_plain_and_then_streamed(kind, engine):
    with StandIn(TaskModel([BUDGET_TASK]), api_key=KEY) as api:
        async with in_process(api, kind, servers={"hr": hr()}, engine=engine) as door:
            chat = door.chat()
            for chat.stream, history in ((False, "new"), (True, "restored")):
                reply = await chat.say(BUDGET_TASK.prompt)
                assert budget_answer() in text_of(reply)
                assert {block.type for block in reply.content} <= {"thinking", "text"}
                assert chat.headers["x-bridge-engine"] == engine
                assert chat.headers["x-bridge-history"] == history
                assert chat.headers["request-id"].startswith("req")
    assert api.refusals == api.cache_breaks == []


async def test_a_reply_can_be_sent_back_as_the_sdks_own_objects(kind):
    with StandIn(steps(Say("One."), Say("Two."))) as api:
        async with in_process(api, kind, read_only_tools=[clock]) as door:
            first = await finish(door.client.messages.create, **HELLO, extra_body={"metadata": {}})
            more = [{"role": "assistant", "content": first.content}, {"role": "user", "content": "More"}]
            params = HELLO | {"messages": HELLO["messages"] + more, "metadata": {}}
            raw = await finish(door.client.messages.with_raw_response.create, **params)
    assert first._request_id.startswith("req")
    assert raw.headers["x-bridge-history"] == "restored"
    assert text_of(await finish(raw.parse)) == "Two."
    assert raw.elapsed.total_seconds() > 0


async def test_structured_output_is_parsed(kind):
    class Time(pydantic.BaseModel):
        hour: int

    with StandIn(steps(Say('{"hour": 12}'))) as api:
        async with in_process(api, kind, read_only_tools=[clock]) as door:
            reply = await finish(door.client.messages.parse, **HELLO, output_format=Time)
    assert reply.parsed_output == Time(hour=12)


async def test_the_tool_runner_runs_its_tools_and_the_bridge_its_own(kind):
    def weather(city: str) -> str:
        """The weather in a city."""
        return f"sunny in {city}"

    async def async_weather(city: str) -> str:
        return weather(city)

    if kind is anthropic.Anthropic:
        tool = anthropic.beta_tool(weather)
    else:
        tool = anthropic.beta_async_tool(async_weather, name="weather", description=weather.__doc__)
    model = steps(
        [Call("app__clock"), Call("weather", {"city": "Oslo"})],
        lambda view: Say(", ".join(outcome.text for outcome in view.results)),
    )
    with StandIn(model) as api:
        async with in_process(api, kind, read_only_tools=[clock], engine="direct", search="off") as door:
            runner = door.client.beta.messages.tool_runner(**HELLO, tools=[tool], betas=["some-beta"])
            reply = await finish(runner.until_done)
    assert text_of(reply) == "noon, sunny in Oslo"
    assert ["some-beta" in request.headers["anthropic-beta"] for request in turns(api)] == [True, True]
    assert not any("thread" in request.body for request in turns(api))
    assert api.refusals == []


async def test_auto_asks_the_models_api_through_the_client(kind):
    with StandIn(steps()) as api:
        async with in_process(api, kind, servers={"k": kitchen()}) as door:
            chat = door.chat(model="claude-haiku-4-5")
            await chat.say("Hello")
    assert chat.headers["x-bridge-engine"] == "local"
    assert [request.path for request in api.requests] == ["/v1/models/claude-haiku-4-5", "/v1/messages"]


@pytest.mark.parametrize("stream", [False, True])
async def test_with_nothing_to_add_the_request_is_the_one_that_the_client_would_send(kind, stream):
    with StandIn(lambda view: [Say("Hi.")]) as api:
        async with in_process(api, kind) as door:
            for client in (door.client, door.client.copy(middleware=[])):
                assert text_of(await EitherChat(client, stream=stream).say("Héllo")) == "Hi."
    bridged, plain = api.requests
    assert bridged.raw == plain.raw
    for request in api.requests:
        request.headers.pop("x-stainless-raw-response", None)
    assert bridged.headers == plain.headers


@pytest.mark.parametrize("stream", [False, True])
async def test_errors_have_the_sdks_types(kind, stream):
    with StandIn(steps(), api_key=KEY) as api, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        settings = {"read_only_tools": [clock], "limits": {"request_bytes": 5000}}
        async with in_process(api, kind, **settings) as door:

            async def error_of(error, text="Hello", **options):
                with pytest.raises(error) as raised:
                    await EitherChat(door.client.copy(**options), stream=stream).say(text)
                return raised.value

            await error_of(anthropic.AuthenticationError, api_key="another-key")
            await error_of(
                anthropic.APIConnectionError, base_url=f"http://127.0.0.1:{closed.getsockname()[1]}"
            )
            assert "5,000 bytes" in str(await error_of(anthropic.RequestTooLargeError, "long " * 1000))
            api.fault = lambda body: Fail(429, {"retry-after": "7"})
            assert (await error_of(anthropic.RateLimitError)).response.headers["retry-after"] == "7"
            api.fault = lambda body: Cut(after_events=4)
            await error_of(anthropic.APIConnectionError)
            api.fault, api.event_delay = None, 1
            await error_of(anthropic.APITimeoutError, timeout=0.1)


async def test_the_sdks_retry_resumes_the_turn_without_repeating_a_write(kind, tmp_path):
    calls = tmp_path / "calls"
    faults = iter([None, *[Fail(529, {"retry-after": "0.01"})] * 3])
    with StandIn(steps(Call("kitchen__write", {"count": 1})), fault=lambda body: next(faults, None)) as api:
        settings = {"servers": {"kitchen": kitchen(calls)}, "engine": "direct", "search": "off"}
        async with in_process(api, kind, allow=["kitchen__write"], **settings) as door:
            chat = EitherChat(door.client.with_options(max_retries=1))
            reply = await chat.say("Save it")
    assert "saved" in text_of(reply)
    assert chat.headers["x-bridge-history"] == "resumed"
    assert len(logged_calls(calls)) == 1
    assert turns(api)[-1].headers["x-stainless-retry-count"] == "1"


async def test_history_is_kept_apart_by_key_and_by_user(kind):
    with StandIn(lambda view: [Say("Hi.")]) as api:
        async with in_process(api, kind, read_only_tools=[clock]) as door:
            ann = door.client.with_options(default_headers={"X-Bridge-User": "ann"})
            first = EitherChat(ann)
            await first.say("Hello")

            async def history(client, **params):
                chat = EitherChat(client, **params)
                chat.messages = list(first.messages)
                await chat.say("More")
                return chat.headers["x-bridge-history"]

            assert await history(ann.with_options(api_key="another-key")) == "rebuilt"
            assert await history(ann, extra_headers={"x-bridge-user": "bob"}) == "rebuilt"
            assert await history(door.client) == "rebuilt"
            assert await history(door.client, extra_headers={"x-bridge-user": "ann"}) == "restored"
            await finish(ann.messages.count_tokens, model=MODEL, messages=HELLO["messages"])
    assert api.requests[-1].path.endswith("count_tokens")
    assert not [name for request in api.requests for name in request.headers if name.startswith("x-bridge")]


async def test_the_clients_own_credentials_go_upstream_and_an_agents_token_does_not(kind):
    token = "finance-token-0123456789"
    settings = {
        "read_only_tools": [clock],
        "agents": {"finance": {"token": token}},
    }
    with StandIn(steps(), api_key=KEY) as api, StandIn(steps()) as unused:
        settings["upstream"] = {"api_key": "the-proxys-key-0123456789", "url": unused.url}
        async with in_process(api, kind, **settings) as door:
            with pytest.raises(anthropic.AuthenticationError, match="agent token"):
                await door.chat().say("Hello")
            await door.chat(extra_headers={"x-bridge-token": token, "Cookie": "gateway=1"}).say("Hello")
    sent = turns(api)[0].headers
    assert sent["cookie"] == "gateway=1"
    assert token not in str(sent)
    assert unused.requests == []


async def test_middleware_outside_sees_one_reply_and_middleware_inside_sees_each_round(kind):
    class Count(anthropic.Middleware):
        seen = 0

        def handle(self, request, call_next):
            self.seen += 1
            return call_next(request)

        async def handle_async(self, request, call_next):
            return await self.handle(request, call_next)

    outer, inner = Count(), Count()
    with StandIn(steps(Call("app__clock"))) as api:
        async with bridge_for(read_only_tools=[clock], engine="direct", search="off") as middleware:
            client = client_for(api, kind, middleware=[outer, middleware, inner])
            assert text_of(await EitherChat(client).say("What time is it?")) == "noon"
            await finish(client.close)
    assert (outer.seen, inner.seen) == (1, 2)


async def test_a_request_whose_client_cannot_be_found_is_refused(kind):
    class Wrapper(anthropic.Middleware):
        def handle(self, request, call_next):
            return middleware.handle(request, lambda inner: call_next(inner))

        async def handle_async(self, request, call_next):
            return await middleware.handle_async(request, lambda inner: call_next(inner))

    with StandIn(steps()) as api, bridge_for() as middleware:
        client = client_for(api, kind, middleware=[Wrapper()])
        with pytest.raises(BridgeError, match="cannot find the client"):
            await finish(client.messages.create, **HELLO)
        await finish(client.close)
    assert api.requests == []
