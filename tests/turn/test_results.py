"""What the model gets of a result, and how a turn goes on when the API refuses one."""

import json
import re
import sys

import anthropic
import pytest

from bridge.report.turn_log import read_turns
from bridge.testing import Call, Say
from bridge.testing.blocks import invalid
from tests.support.files import opened, page_numbers, pdf, picture
from tests.support.mcp_kit import HERE
from tests.support.proxy import code, text_of, turns


def text(words):
    return {"type": "text", "text": words}


REPLIES = {
    "page": {"content": [text('{"title": "Long"}'), picture(1280, 9000)]},
    "small": {"content": [text("A dot."), picture(1, 1)]},
    "many": {"content": [picture(1, 1)] * 20},
    "crash": {"content": [text("No such button."), picture(1, 1)], "isError": True},
    "book": {"content": [pdf(60)]},
    "sound": {"content": [{"type": "audio", "mimeType": "audio/wav", "data": "AAAA"}]},
    "file": {"content": [text("The file's text.")], "structuredContent": {"size": 16}},
    "list": {"content": [text("Two more pages.")], "structuredContent": [1, 2]},
    "plain": {"content": [text("forbidden words")]},
}


@pytest.fixture
def start(rig, tmp_path):
    (path := tmp_path / "replies.json").write_text(json.dumps(REPLIES))
    server = {"command": sys.executable, "args": [str(HERE / "mcp_replies.py"), str(path)]}
    return lambda engine="direct", name="s": rig.start(engine=engine, servers={name: server}, search="off")


def sent(rig, kind):
    """The sources of the last request's images or documents."""
    blocks = [
        b for message in turns(rig.api)[-1].body["messages"] for b in message["content"] if type(b) is dict
    ]
    parts = [part for block in blocks if type(block.get("content")) is list for part in block["content"]]
    return [part["source"]["data"] for part in parts if part["type"] == kind]


def reading(pattern, name="read_result"):
    """The pass of a model that reads the last id in its context that matches."""

    def read(view):
        ids = re.findall(rf"res_\w+{pattern}", view.text)
        return [Call(name, {"id": ids[-1]}) if ids else Say("I was given no id.")]

    return read


async def test_a_long_screenshot_is_seen_scaled_and_then_in_part(rig, start):
    rig.play(Call("s__page"), reading(r"#1\.5"), Say("Seen."))
    assert text_of(await (await start()).chat().say("Go")) == "Seen."
    assert [opened(data).size for data in sent(rig, "image")] == [(284, 2000), (1280, 1800)]


async def test_an_error_with_a_screenshot_a_sound_and_text_beside_a_list_all_reach_the_model(rig, start):
    rig.play([Call("s__crash"), Call("s__sound"), Call("s__list")], Say("Seen."))
    await (await start()).chat().say("Go")
    assert len(sent(rig, "image")) == 1
    assert all(words in rig.context for words in ("Error: No such button.", "audio/wav", "Two more pages."))


@pytest.mark.parametrize("engine", ["container", "local"])
async def test_a_script_parses_its_results_and_the_model_is_told_the_rest(rig, start, engine):
    source = """
print(json.loads(await s__page({"count": "7"}))["title"])
print(json.loads(await s__file({}))["_content"][0]["text"])
"""
    # In the container, the bridge cuts off the pass that begins before the model has been told.
    rig.play(code(source), *[reading("")] * (1 + (engine == "container")), Say("Seen."))
    assert text_of(await (await start(engine)).chat().say("Go")) == "Seen."
    assert "Long\nThe file's text.\n" in rig.context and "count: expected integer" in rig.context
    assert [opened(data).size for data in sent(rig, "image")] == [(284, 2000)]


async def test_a_script_gets_a_files_base64(rig, start):
    source = "print(await read_result({'id': (await s__sound({})).split('\"')[1]}))"
    rig.play(code(source))
    assert "AAAA" in text_of(await (await start("local")).chat().say("Go"))


async def test_the_model_is_told_of_a_mismatch_in_a_direct_call(rig, start):
    rig.play(Call("s__plain", {"count": "7"}), Say("Seen."))
    await (await start()).chat().say("Go")
    assert "count: expected integer" in rig.context


async def test_too_many_pages_cost_the_oldest_document_which_can_be_read_in_parts(rig, start):
    rig.expects_refusals = True
    rig.play(
        Call("s__book"),
        Call("s__book"),
        lambda view: [Call("read_result", {"id": re.findall(r"res_\w+", view.text)[-1] + "#1.3"})],
        Say("Read."),
        Say("Again."),
    )
    chat = (await start()).chat()
    assert text_of(await chat.say("Go")) == "Read."
    assert [page_numbers(data)[0] for data in sent(rig, "document")] == [1, 41]
    assert text_of(await chat.say("And?")) == "Again."
    assert len(rig.api.refusals) == 1


async def test_too_many_images_cost_the_oldest(rig, start):
    rig.expects_refusals = True
    rig.play(*[Call("s__many")] * 6, Say("Seen."))
    assert text_of(await (await start()).chat().say("Go")) == "Seen."
    assert len(sent(rig, "image")) == 60


@pytest.mark.parametrize("engine", ["direct", "container"])
@pytest.mark.parametrize("message", ["Could not process image", "Invalid request"])
async def test_a_file_that_the_api_refuses_becomes_a_note(rig, start, message, engine):
    def refuse(body):
        if '"type": "image"' in json.dumps(body["messages"]):
            raise invalid(message)

    rig.expects_refusals, rig.api.fault = True, refuse
    first = Call("s__small") if engine == "direct" else code("print(await s__small({}))")
    rig.play(first, *[reading("")] * (engine == "container"), Say("Went on."))
    assert text_of(await (await start(engine)).chat(stream=True).say("Go")) == "Went on."
    assert "A dot." in rig.context and "they were removed" in rig.context


async def test_a_text_that_the_api_names_becomes_a_note(rig, start):
    def refuse(body):
        if "forbidden words" in json.dumps(body):
            raise invalid("messages.2.content.0.tool_result.content: blocked by a filter")

    rig.expects_refusals, rig.api.fault = True, refuse
    rig.play(Call("s__plain"), Say("Went on."))
    assert text_of(await (await start()).chat().say("Go")) == "Went on."
    assert "the API refused its result" in rig.context


async def test_the_clients_own_bad_image_is_its_own_error(rig, start):
    rig.expects_refusals = True
    rig.play(Call("s__small"), Say("Seen."))
    chat = (await start()).chat()
    await chat.say("Go")
    source = {"type": "base64", "media_type": "image/png", "data": picture(1, 9000)["data"]}
    with pytest.raises(anthropic.BadRequestError, match="8000 pixels"):
        await chat.say([{"type": "image", "source": source}])
    assert len(rig.api.refusals) == 1


async def test_a_comparison_with_an_earlier_message_is_asked_for_once(rig, start):
    rig.play(Call("s__plain"), Say("Seen."))
    await (await start()).chat(extra_body={"diagnostics": {"previous_message_id": "msg_1"}}).say("Go")
    assert ["diagnostics" in request.body for request in turns(rig.api)] == [True, False]


async def test_a_server_that_the_client_has_too_is_offered_once(rig, start):
    rig.play(Say("Seen."))
    theirs = {"name": "mcp__1password__plain", "input_schema": {"type": "object"}}
    await (await start(name="1password")).chat(tools=[theirs]).say("Go")
    assert [name for name in rig.api.contexts[-1].tools if name.endswith("plain")] == [theirs["name"]]


@pytest.mark.parametrize("engine", ["container", "local"])
async def test_notes_point_to_our_read_result_where_the_client_has_its_own(rig, start, engine):
    rig.play(code("print(await s__small({}))"), reading("", "bridge_read_result"), Say("Seen."))
    theirs = {"name": "read_result", "input_schema": {"type": "object"}}
    assert text_of(await (await start(engine)).chat(tools=[theirs]).say("Go")) == "Seen."
    assert "call bridge_read_result directly" in rig.context and len(sent(rig, "image")) == 1


async def test_an_old_code_execution_tool_of_the_clients_gets_the_local_engine(rig, start):
    rig.play(Say("Seen."))
    chat = (await start("auto")).chat(tools=[{"type": "code_execution_20250825", "name": "code_execution"}])
    await chat.say("Go")
    assert chat.headers["x-bridge-engine"] == "local"


@pytest.mark.parametrize("name", ["bridge", "client"])
async def test_a_server_may_have_any_name(rig, start, name):
    rig.play(Call(f"{name}__plain"), Say("Seen."))
    proxy = await start(name=name)
    await proxy.chat().say("Go")
    [turn] = [turn async for turn in read_turns(proxy.bridge.store)]
    assert [call.server for call in turn.calls] == list(turn.catalog_tokens) == [f"{name} (server)"]
    assert "Ask the replies server." in rig.context
