"""Conversations in every way of keeping a history, against the strict stand-in, with rounds that fail."""

import random

import openai
import pytest
from openai.lib.streaming.chat import ChatCompletionStreamState

from bridge.testing import Call, Cut, ErrorEvent, Fail, Say, steps
from bridge.testing.openai import OpenAIStandIn
from tests.support.playback import MODEL, playback

WEATHER = {"name": "weather", "parameters": {"type": "object", "properties": {}}, "strict": False}
JOBS = [f"job {number}" for number in range(4)]


def model(view):
    """It writes, makes a mixed pass, reads, and answers. It goes by the results that it has."""
    job = view.question.split("\n")[0]
    done = [each.name for each in view.results if not each.is_error and not each.text.startswith("Error")]
    if "app__note" not in done:
        return [Say("On it."), Call("app__note", {"text": job})]
    if "weather" not in done:
        return [Call("app__stock", {"item": job}), Call("weather")]
    if done.count("app__stock") < 2:
        return [Call("app__stock", {"item": job})]
    return [
        Say(f"Done after {len({each.input['text'] for each in view.earlier if each.text == 'noted'})} jobs.")
    ]


class Chat:
    def __init__(self, client):
        self.client, self.history = client, []

    async def send(self, new):
        tools, messages = [{"type": "function", "function": WEATHER}], self.history + new
        stream = await self.client.chat.completions.create(
            model=MODEL, messages=messages, tools=tools, stream=True
        )
        state = ChatCompletionStreamState()
        async for chunk in stream:
            list(state.handle_chunk(chunk))
        message = state.current_completion_snapshot.choices[0].message
        self.history = [*messages, message.to_dict(warnings=False)]
        results = [{"role": "tool", "tool_call_id": c.id, "content": "sun"} for c in message.tool_calls or ()]
        return message.content, results


class Responses:
    def __init__(self, client, way, conversation):
        self.client, self.way, self.history = client, way, []
        self.params = {"conversation": conversation} if way == "conversation" else {"store": way != "no ids"}

    async def send(self, new):
        tools, items = [{"type": "function", **WEATHER}], self.history + new
        stream = await self.client.responses.create(
            model=MODEL, input=items, tools=tools, stream=True, **self.params
        )
        reply = [event async for event in stream][-1].response
        output = [item.to_dict() for item in reply.output]
        if self.way == "chain":
            self.params["previous_response_id"] = reply.id
        elif self.way == "references":
            self.history = items + [{"type": "item_reference", "id": item["id"]} for item in output]
        elif self.way == "no ids":
            self.history = items + [{k: v for k, v in item.items() if k != "id"} for item in output]
        elif self.way == "whole":
            self.history = items + output
        calls = [item["call_id"] for item in output if item["type"] == "function_call"]
        return reply.output_text, [
            {"type": "function_call_output", "call_id": c, "output": "sun"} for c in calls
        ]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("way", ["chat", "whole", "no ids", "references", "chain", "conversation"])
async def test_each_job_writes_once_and_the_model_remembers_them_all(way, seed):
    chance, failed = random.Random(seed), []

    def fault(body):
        if "model" in body and chance.random() < 0.3:
            failed.append(
                chance.choice([Fail(403), Cut(chance.randrange(8)), ErrorEvent(chance.randrange(8))])
            )
            return failed[-1]
        return None

    with OpenAIStandIn(model, fault=fault) as stand_in:
        async with playback(upstream={"openai_url": stand_in.url}) as api:
            conversation = (await api.client.conversations.create()).id
            client = Chat(api.client) if way == "chat" else Responses(api.client, way, conversation)
            for number, job in enumerate(JOBS):
                new = [{"role": "user", "content": job}]
                for _ in range(30):
                    try:
                        text, new = await client.send(new)
                    except openai.APIError as error:
                        if getattr(error, "status_code", None) == 400:
                            raise
                        continue
                    if not new:
                        break
                assert text.endswith(f"Done after {number} jobs.")
    assert api.notes == JOBS
    assert failed
    # Only from a refusal can the bridge learn what a failed round has added to a conversation.
    assert [each for each in stand_in.refusals if way != "conversation" or "No tool" not in str(each)] == []


@pytest.mark.parametrize("fault", [Cut(3), Fail(403)], ids=["cut", "refused"])
@pytest.mark.parametrize("way", ["whole", "chain", "conversation"])
async def test_a_new_message_after_a_failed_turn_reaches_a_model_that_knows_of_the_write(way, fault):
    is_failing = False

    def play(view):
        nonlocal is_failing
        if "Write" in view.question and not view.results:
            is_failing = True
            return [Call("app__note", {"text": "once"})]
        return [Say("Fine.")]

    def failure(body):
        return fault if is_failing else None

    with OpenAIStandIn(play, fault=failure) as stand_in:
        async with playback(upstream={"openai_url": stand_in.url}) as api:
            client = Responses(api.client, way, (await api.client.conversations.create()).id)
            await client.send([{"role": "user", "content": "Hello"}])
            asked = [{"role": "user", "content": "Write"}]
            with pytest.raises(openai.APIError):
                await client.send(asked)
            is_failing, seen = False, []
            stand_in.model = lambda view: seen.append(view) or [Say("Fine.")]
            again = [] if way == "conversation" else asked
            await client.send([*again, {"role": "user", "content": "What happened?"}])
    assert api.notes == ["once"]
    assert "What happened?" in str(seen[-1].messages)
    assert "noted" in str(seen[-1].messages) or "may have run" in str(seen[-1].messages)


@pytest.mark.parametrize("params", [{}, {"background": True}], ids=["a side request", "in the background"])
async def test_a_request_that_gets_no_tools_is_not_refused_for_reasoning_before_a_hidden_call(params):
    with OpenAIStandIn(steps(Call("app__stock", {"item": "bolts"}), Say("Seven."))) as stand_in:
        async with playback(upstream={"openai_url": stand_in.url}, attach="with-tools") as api:
            client = Responses(api.client, "whole", None)
            await client.send([{"role": "user", "content": "Bolts?"}])
            stand_in.model = steps(Say("A summary."))
            history = [*client.history, {"role": "user", "content": "Summarize."}]
            await api.client.responses.create(model=MODEL, input=history, **params)
    last = stand_in.requests[-1].body
    assert "tools" not in last
    assert ("7 of bolts" in str(last), len(stand_in.refusals)) == ((False, 1) if params else (True, 0))
