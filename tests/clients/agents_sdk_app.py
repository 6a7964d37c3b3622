"""An OpenAI Agents SDK program that knows nothing of the bridge: STATE_FILE QUESTION...

It asks the questions in four conversations, each of which keeps its history in another way.
"""

import asyncio
import json
import sys
from pathlib import Path

from agents import Agent, OpenAIChatCompletionsModel, Runner, function_tool, set_tracing_disabled
from openai import AsyncOpenAI

WAYS = ("chat", "items", "previous", "conversation")


@function_tool
def get_weather(city: str) -> str:
    """The weather in a city."""
    return "sunny"


async def ask(client, way, question, state, stream):
    model = OpenAIChatCompletionsModel("gpt-5.5", client) if way == "chat" else "gpt-5.5"
    agent = Agent("helper", instructions="Be brief.", model=model, tools=[get_weather])
    given, options = question, {}
    if way == "previous":
        options = {"previous_response_id": state, "auto_previous_response_id": True}
    elif way == "conversation":
        options = {"conversation_id": state or (await client.conversations.create()).id}
    else:
        given = [*(state or ()), {"role": "user", "content": question}]
    if stream:
        result = Runner.run_streamed(agent, given, **options)
        async for _ in result.stream_events():
            pass
    else:
        result = await Runner.run(agent, given, **options)
    print(result.final_output)
    if way == "previous":
        return result.last_response_id
    return options.get("conversation_id") or result.to_input_list()


async def main(path, questions):
    set_tracing_disabled(True)
    states, client = json.loads(path.read_text()) if path.exists() else {}, AsyncOpenAI()
    for way in WAYS:
        for index, question in enumerate(questions):
            states[way] = await ask(client, way, f"{question} by {way}", states.get(way), index % 2 == 0)
    path.write_text(json.dumps(states))


asyncio.run(main(Path(sys.argv[1]), sys.argv[2:]))
