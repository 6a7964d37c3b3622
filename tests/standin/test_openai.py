"""The OpenAI stand-in, through the real SDK."""

import openai
import pytest

from bridge.testing import Call, Cut, ErrorEvent, Say, steps
from bridge.testing.openai import OpenAIStandIn

MODEL = "gpt-5.5"
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
WEATHER = {"type": "function", "name": "weather", "parameters": SCHEMA, "strict": False}
CHAT_WEATHER = {"type": "function", "function": {"name": "weather", "parameters": SCHEMA}}
ASK = {"role": "user", "content": "Weather?"}


@pytest.fixture
def api():
    with OpenAIStandIn(steps([Say("Looking."), Call("weather", {"city": "Oslo"})])) as api:
        yield api


@pytest.fixture
def client(api):
    with openai.OpenAI(base_url=f"{api.url}/v1", api_key="k", max_retries=0) as client:
        yield client


def answer(call):
    return {"type": "function_call_output", "call_id": call["call_id"], "output": "sunny"}


def first_items(client, **params):
    reply = client.responses.create(model=MODEL, input=[ASK], tools=[WEATHER], **params)
    return reply, [item.to_dict() for item in reply.output]


@pytest.mark.parametrize("model", [MODEL, "deepseek-v4"])
def test_chat_streams_a_call_and_caches_the_prefix(api, client, model):
    messages = [{"role": "system", "content": "Be brief. " * 500}, ASK]
    with client.chat.completions.stream(model=model, messages=messages, tools=[CHAT_WEATHER]) as stream:
        message = stream.get_final_completion().choices[0].message
    [call] = message.tool_calls
    assert (message.content, call.function.arguments) == ("Looking.", '{"city":"Oslo"}')
    messages.append(message.to_dict())
    with pytest.raises(openai.BadRequestError, match="must be followed by tool messages"):
        client.chat.completions.create(model=model, messages=messages, tools=[CHAT_WEATHER])
    messages.append({"role": "tool", "tool_call_id": call.id, "content": "sunny"})
    reply = client.chat.completions.create(model=model, messages=messages, tools=[CHAT_WEATHER])
    assert reply.choices[0].message.content == "sunny"
    assert reply.usage.prompt_tokens_details.cached_tokens == api.requests[0].usage["prompt_tokens"]
    assert api.cache_breaks == []


@pytest.mark.parametrize(
    ("model", "function", "count", "words"),
    [
        (MODEL, {"name": "a.b"}, 1, "expected a string that matches"),
        (MODEL, {"name": "a"}, 129, "array too long"),
        (MODEL, {"name": "a", "parameters": SCHEMA | {"anyOf": []}}, 1, "at the top level"),
        (MODEL, {"name": "a", "parameters": SCHEMA | {"properties": {"x": {"type": "array"}}}}, 1, "items"),
        (MODEL, {"name": "a", "parameters": SCHEMA, "strict": True}, 1, "additionalProperties"),
        (MODEL, {"name": "a", "input_schema": SCHEMA}, 1, "Unknown parameter"),
        ("gpt-5.6-sol", {"name": "a"}, 1, "reasoning_effort"),
    ],
)
def test_chat_refuses_tools(client, model, function, count, words):
    tools = [{"type": "function", "function": function}] * count
    with pytest.raises(openai.BadRequestError, match=words):
        client.chat.completions.create(model=model, messages=[ASK], tools=tools)


def test_responses_streams_items_that_can_be_sent_back(client):
    with client.responses.stream(model=MODEL, input=[ASK], tools=[WEATHER], store=False) as stream:
        items = [event.item.to_dict() for event in stream if event.type == "response.output_item.done"]
        final = stream.get_final_response()
    assert [item["type"] for item in items] == ["reasoning", "message", "function_call"]
    assert final.output[0].encrypted_content != items[0]["encrypted_content"]
    reply = client.responses.create(model=MODEL, input=[ASK, *items, answer(items[2])], tools=[WEATHER])
    assert reply.output_text == "sunny"


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda r, m, c: [r, m, c], "No tool output found for function call"),
        (lambda r, m, c: [r, m, answer(c)], "No tool call found"),
        (lambda r, m, c: [r, c, answer(c)], "without its required following item"),
        (lambda r, m, c: [c, answer(c)], "without its required 'reasoning' item"),
        (lambda r, m, c: [r | {"encrypted_content": None}, m], "Items are not persisted"),
        (lambda r, m, c: [r | {"encrypted_content": "AAAA"}, m], "could not be verified"),
    ],
)
def test_responses_refuses_a_damaged_history(client, damage, words):
    _, items = first_items(client, store=False)
    with pytest.raises(openai.APIStatusError, match=words):
        client.responses.create(model=MODEL, input=[ASK, *damage(*items)], store=False)


def test_the_server_holds_responses_and_conversations(api, client):
    reply, items = first_items(client)
    assert client.responses.retrieve(reply.id).output == reply.output
    after = client.responses.create(model=MODEL, previous_response_id=reply.id, input=[answer(items[2])])
    assert after.output_text == "sunny"
    conversation = client.conversations.create()
    for text in ("One", "Two"):
        client.responses.create(model=MODEL, conversation=conversation.id, input=text)
    assert "One" in api.contexts[-1].text


def test_a_compacted_history_can_be_sent_on(api, client):
    api.model = lambda view: [Say("The gist." if view.summarizing else "Fine.")]
    compacted = client.responses.compact(model=MODEL, input=[ASK])
    client.responses.create(model=MODEL, input=[item.to_dict(warnings=False) for item in compacted.output])
    assert "The gist." in api.contexts[-1].text


@pytest.mark.parametrize("fault", [Cut(3), ErrorEvent(3)])
def test_a_fault_breaks_either_stream(api, client, fault):
    api.fault = lambda body: fault
    for stream in (
        lambda: client.responses.create(model=MODEL, input=[ASK], stream=True),
        lambda: client.chat.completions.create(model=MODEL, messages=[ASK], stream=True),
    ):
        with pytest.raises(openai.APIError):
            list(stream())
