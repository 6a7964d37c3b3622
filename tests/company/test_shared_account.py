"""Under the bridge's own keys, callers share one account at each API, and nothing of each other's in it."""

import json

import anthropic
import httpx2 as httpx
import openai
import pytest

from bridge.testing import Say
from tests.support import playback as played
from tests.support.proxy import KEY, MODEL, code

BOB = "bobs-token-0123456789"
AGENTS = {"ann": {"token": KEY}, "bob": {"token": BOB}}
KEYS = {"api_key": "key-of-anthropic", "openai_api_key": "key-of-openai"}
CODE = [{"type": "code_execution_20260521", "name": "code_execution"}]
STREAMS = pytest.mark.parametrize("stream", [False, True])


async def test_nothing_in_the_account_can_be_listed_read_made_or_deleted():
    folders = [f"/v1/{name}" for name in ("files", "messages/batches", "skills")]
    folders += [
        f"/openai/v1/{name}" for name in ("files", "vector_stores", "batches", "containers", "uploads")
    ]
    async with (
        played.playback(tools=False, upstream=KEYS, agents=AGENTS) as api,
        httpx.AsyncClient(base_url=api.url, headers={"x-bridge-token": BOB}) as http,
    ):
        for path in (folder + rest for folder in folders for rest in ("", "/an_id", "/an_id/content")):
            for method in ("GET", "POST", "DELETE"):
                assert (await http.request(method, path)).status_code == 403
        assert api.seen == []


def document(file_id):
    return [{"type": "document", "source": {"type": "file", "file_id": file_id}}]


@STREAMS
@pytest.mark.parametrize("servers", [{}, {"servers": {}}], ids=["bridged", "untouched"])
async def test_a_container_and_its_files_at_anthropic_are_their_makers(rig, stream, servers):
    proxy = await rig.start(upstream=KEYS, agents=AGENTS, **servers)
    rig.play(code("print(1)"), *[Say("Done.")] * 5)
    rig.api.make_files({"salaries.csv": b"private"})
    made = await proxy.chat(stream=stream, tools=CODE).say("Make a file")
    [output] = next(b for b in made.content if b.type == "code_execution_tool_result").content.content
    bob, seen = {"extra_headers": {"x-bridge-token": BOB}}, len(rig.api.requests)
    for params, content in [({"container": made.container.id}, "Look"), ({}, document(output.file_id))]:
        with pytest.raises(anthropic.NotFoundError, match="only the ids that it got"):
            await proxy.chat(stream=stream, tools=CODE, **params, **bob).say(content)
    body = {
        "model": MODEL,
        "max_tokens": 9,
        "messages": [{"role": "user", "content": document(output.file_id)}],
    }
    async with httpx.AsyncClient(headers={"x-bridge-token": BOB}) as http:
        escaped = json.dumps(body).replace("file_", "file\\u005f")
        assert (await http.post(f"{proxy.url}/v1/messages", content=escaped)).status_code == 404
    assert len(rig.api.requests) == seen
    await proxy.chat(tools=CODE, container=made.container.id).say(document(output.file_id))
    for who in ({}, bob):
        await proxy.chat(**who).say(document("file_ofTheOperator0123456789"))


@STREAMS
@pytest.mark.parametrize("tools", [False, True], ids=["untouched", "bridged"])
async def test_a_container_and_an_image_at_openai_are_their_makers(stream, tools):
    async with played.playback(tools=tools, upstream=KEYS, agents=AGENTS) as api:

        async def ask(token, container, used=None, given="Go"):
            ran = {
                "type": "code_interpreter_call",
                "id": played.unique("ci"),
                "container_id": used or container,
            }
            body = played.response(ran, played.said("Hi"))
            api.answers.clear()
            api.will(played.streamed(body) if stream else body)
            responses = api.client.with_options(api_key=token).responses.with_streaming_response
            hosted = [{"type": "code_interpreter", "container": container}]
            async with responses.create(
                model=played.MODEL, input=given, tools=hosted, stream=stream
            ) as reply:
                await reply.read()

        anns, operators = played.unique("cntr"), played.unique("cntr")
        await ask(KEY, {"type": "auto"}, anns)
        for token, container in [(KEY, anns), (KEY, operators), (BOB, operators)]:
            await ask(token, container)
        with pytest.raises(openai.NotFoundError):
            await ask(BOB, anns)
        with pytest.raises(openai.NotFoundError):
            await ask(BOB, operators, given=[{"type": "image_generation_call", "id": played.unique("ig")}])
        assert len(api.seen) == 4


async def test_a_container_is_its_makers_whatever_in_the_request_led_to_it():
    async with played.playback(tools=False, upstream=KEYS, agents=AGENTS) as api:
        made = played.unique("cntr")
        ran = {"type": "code_interpreter_call", "id": played.unique("ci"), "container_id": made}
        api.will(played.response(ran, played.said("Hi")), played.response(played.said("Hi")))
        await api.client.with_options(api_key=KEY).responses.create(model=played.MODEL, input="Go")
        with pytest.raises(openai.NotFoundError):
            await api.client.with_options(api_key=BOB).responses.create(
                model=played.MODEL, input="Look", tools=[{"type": "code_interpreter", "container": made}]
            )
