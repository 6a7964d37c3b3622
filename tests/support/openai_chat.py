"""`Chat` on OpenAI's formats, so that one test serves every format.

A test writes its tools and messages as for Messages, and reads replies so. The client's own copy of
each reply goes back as the `openai` SDK gave it.
"""

import json
from types import SimpleNamespace

MODEL = "gpt-5.5"
WIRES = ["chat", "responses"]
PATHS = {"messages": "/v1/messages", "chat": "/v1/chat/completions", "responses": "/v1/responses"}


def request_body(wire, messages, tools=()):
    entries = [entry for message in messages for entry in message.get("as_sent") or _entries(wire, message)]
    functions = [
        {"name": tool["name"], "description": tool["description"], "parameters": tool["input_schema"]}
        for tool in tools
    ]
    if wire == "chat":
        body, tools = {"messages": entries}, [{"type": "function", "function": each} for each in functions]
    else:
        body, tools = {"input": entries, "store": False}, [{"type": "function", **each} for each in functions]
    return {"model": MODEL, **body, **({"tools": tools} if tools else {})}


def _entries(wire, message):
    if isinstance(message["content"], str):
        return [message]
    entries = [_entry(wire, message["role"], block) for block in message["content"]]
    if wire == "chat" and (calls := [entry for entry in entries if "function" in entry]):
        return [{"role": "assistant", "tool_calls": calls}]
    return entries


def _entry(wire, role, block):
    if block["type"] == "tool_use":
        function = {"name": block["name"], "arguments": json.dumps(block["input"])}
        if wire == "chat":
            return {"type": "function", "id": block["id"], "function": function}
        return {"type": "function_call", "call_id": block["id"], **function}
    if block["type"] == "tool_result":
        if wire == "chat":
            return {"role": "tool", "tool_call_id": block["tool_use_id"], "content": block["content"]}
        return {"type": "function_call_output", "call_id": block["tool_use_id"], "output": block["content"]}
    return {"role": role, "content": block["text"]}


def assistant_message(reply):
    """Of a completion or a response, as JSON."""
    if "choices" in reply:
        sent = [reply["choices"][0]["message"]]
        texts = [sent[0].get("content")]
        calls = [(call["id"], call["function"]) for call in sent[0].get("tool_calls") or ()]
    else:
        sent = [{k: v for k, v in item.items() if k != "parsed_arguments"} for item in reply["output"]]
        texts = [part["text"] for item in sent if item["type"] == "message" for part in item["content"]]
        calls = [(item["call_id"], item) for item in sent if item["type"] == "function_call"]
    content = [{"type": "text", "text": text} for text in texts if text]
    content += [
        {"type": "tool_use", "id": call_id, "name": call["name"], "input": json.loads(call["arguments"])}
        for call_id, call in calls
    ]
    return {"role": "assistant", "content": content, "as_sent": sent}


class OpenAIChat:
    def __init__(self, client, wire, *, stream=False, tools=(), **params):
        self.client, self.wire, self.stream, self.tools, self.params = client, wire, stream, tools, params
        self.messages = []
        self.headers = {}

    async def say(self, content):
        self.messages.append({"role": "user", "content": content})
        return await self.send()

    async def send(self):
        endpoint = self.client.chat.completions if self.wire == "chat" else self.client.responses
        body = request_body(self.wire, self.messages, self.tools) | self.params
        if self.stream:
            async with endpoint.stream(**body) as stream:
                self.headers = stream._response.headers
                finish = stream.get_final_completion if self.wire == "chat" else stream.get_final_response
                reply = await finish()
        else:
            raw = await endpoint.with_raw_response.create(**body)
            self.headers, reply = raw.headers, raw.parse()
        self.reply_id = reply.id
        self.messages.append(assistant_message(reply.to_dict(warnings=False)))
        return SimpleNamespace(content=[SimpleNamespace(**block) for block in self.messages[-1]["content"]])
