import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bridge.result import Result
from bridge.servers.results import LOSS_NOTES, LOST_CHARACTERS, LOST_NUMBERS, to_result
from bridge.servers.stdio import Lines
from bridge.servers.tools import Wrapper
from bridge.testing import Call, Say
from tests.support.mcp_kit import awkward, connected
from tests.support.proxy import code

IMAGE = {"type": "image", "data": "AAAA", "mimeType": "image/png"}
BLOB = {"type": "resource", "resource": {"uri": "file:///b", "blob": "AAAA"}}


def texts(*values):
    return [{"type": "text", "text": value} for value in values]


ROWS_JSON = '{"n":"\\u00e9","rows":[1,{"a":2}]}'
LINK = {"type": "resource_link", "uri": "a:b"}
FILE = {"type": "resource", "resource": {"uri": "file:///a", "text": "in"}}
SVG = {"type": "image", "mimeType": "image/svg+xml", "data": "PHN2Zy8+"}
CSV = {"type": "resource", "resource": {"uri": "file:///c", "mimeType": "text/csv", "blob": "YSxi"}}


def compact(value):
    return json.dumps(value, separators=(",", ":"))


def aside(text):
    return {"type": "resource", "resource": {"uri": "about:blank", "mimeType": "text/plain", "text": text}}


@pytest.fixture(scope="module")
async def it():
    async with connected(awkward(), result_bytes=12_000_000) as it:
        yield it


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ({"toolResult": "done"}, Result("done")),
        ({"content": [], "toolResult": {"a": 1}}, Result('{"a":1}')),
        ({"content": texts("new"), "toolResult": "old"}, Result("new")),
        *(
            ({"content": mirror, "structuredContent": {"n": "é", "rows": [1, {"a": 2}]}}, Result(ROWS_JSON))
            for mirror in (
                texts('{\n "rows": [1, {"a": 2}], "n": "é"}'),
                texts('[1, {"a": 2}]'),
                texts("1", '{"a": 2}'),
                texts("é", " "),
            )
        ),
        (
            {"content": [*texts("The file.", '{"size": 9}'), LINK, FILE], "structuredContent": {"size": 9}},
            Result(compact({"size": 9, "_content": [*texts("The file."), LINK, FILE]})),
        ),
        ({"content": [LINK], "structuredContent": {}}, Result(compact({"_content": [LINK]}))),
        (
            {"content": texts("2 rows"), "structuredContent": [1, 2]},
            Result("[1,2]", media=(aside("2 rows"),)),
        ),
        (
            {"content": texts("more"), "structuredContent": {"_content": 1}},
            Result('{"_content":1}', media=(aside("more"),)),
        ),
        ({"content": [SVG]}, Result("<svg/>")),
        ({"content": [CSV]}, Result("a,b")),
        ({"content": [*texts('{"a": 1}'), SVG]}, Result('{"a": 1}', media=(aside("<svg/>"),))),
        ({"content": [FILE, FILE]}, Result(compact([FILE, FILE]))),
        ({"content": texts("no"), "structuredContent": [7], "isError": True}, Result.error("no\n[7]")),
        ({"content": texts("[ 7 ]"), "structuredContent": [7], "isError": True}, Result.error("[ 7 ]")),
        ({"content": [], "structuredContent": [1, "é", 10**30]}, Result(f'[1,"\\u00e9",{10**30}]')),
        ({"content": [], "structuredContent": None}, Result("null")),
        ({"content": texts("real"), "structuredContent": None}, Result("real")),
        ({}, Result("")),
        ({"content": texts("1", '{"a": 2}')}, Result('[1,{"a": 2}]')),
        ({"content": texts("1", "two")}, Result("1\ntwo")),
        ({"content": texts("1,2", "3")}, Result("1,2\n3")),
        ({"content": [*texts("look"), IMAGE, BLOB]}, Result("look", media=(IMAGE, BLOB))),
        ({"content": [{"type": "resource", "resource": {"uri": "file:///a", "text": "in"}}]}, Result("in")),
        (
            {"content": [{"type": "resource_link", "uri": "a:b"}]},
            Result('{"type":"resource_link","uri":"a:b"}'),
        ),
        ({"content": [{"type": "hologram"}]}, Result('{"type":"hologram"}')),
        ({"content": texts("no"), "isError": True}, Result("Error: no", is_error=True)),
        ({"structuredContent": {"why": 1}, "isError": True}, Result('Error: {"why":1}', is_error=True)),
    ],
)
async def test_what_code_receives(it, reply, expected):
    assert await it.call("echo", reply={"result": reply}) == expected


@pytest.mark.parametrize("code", [-32602, -32000, -32700])
async def test_a_protocol_error_reaches_the_model(it, code):
    assert await it.call("echo", reply={"error": {"code": code, "message": "no"}}) == Result.error("no")


def wrapper(key, inner, **rest):
    return {"type": "object", "properties": {key: inner}, "required": [key], **rest}


ROWS = {"type": "array", "items": {"$ref": "#/$defs/Row"}}
DEFS = {"$defs": {"Row": {"type": "integer"}}}
SAME = object()


@pytest.mark.parametrize(
    ("schema", "structured", "shown", "text"),
    [
        (wrapper("result", ROWS, **DEFS), {"result": [1]}, DEFS | ROWS, "[1]"),
        (wrapper("result", {"type": "string"}), {"result": '{"a": 1}'}, None, '{"a": 1}'),
        (wrapper("content", {"type": "string"}), {"content": "a\nb"}, None, "a\nb"),
        (
            wrapper("result", {"type": ["string", "null"]}),
            {"result": "a"},
            {"type": ["string", "null"]},
            '"a"',
        ),
        (wrapper("result", {"type": "string"}), {"result": "a", "b": 1}, None, '{"result":"a","b":1}'),
        (wrapper("rows", {"type": "array"}), {"rows": []}, SAME, '{"rows":[]}'),
        (wrapper("result", {"items": {"$ref": "#"}}), {"result": []}, SAME, '{"result":[]}'),
        ({"type": "object"}, {"result": 1}, SAME, '{"result":1}'),
    ],
)
async def test_wrappers_come_off_as_the_schema_says(schema, structured, shown, text):
    async with connected(awkward({"tools": [{"name": "t", "outputSchema": schema}]})) as it:
        assert (await it.tools())["t"].get("outputSchema") == (schema if shown is SAME else shown)
        assert (await it.call("t", reply={"result": {"structuredContent": structured}})).text == text
        assert (await it.call("t", reply={"result": {"content": texts("only text")}})).text == "only text"


@pytest.mark.parametrize(
    ("held", "beside", "expected"),
    [
        ("The whole file.", "The whole file.", Result("The whole file.")),
        ("The whole file.", "1 line", Result("The whole file.", media=(aside("1 line"),))),
        ('{"a": 1}', "It has one line.", Result('{"a": 1}', media=(aside("It has one line."),))),
        ("a.txt", "The whole file.", Result("a.txt\nThe whole file.")),
    ],
)
def test_text_beside_a_wrapped_string_is_kept_and_a_file_is_not_altered(held, beside, expected):
    reply = {"content": texts(beside), "structuredContent": {"result": held}}
    assert to_result(reply, Wrapper("result", holds_text=True)) == expected


def test_a_script_can_parse_json_that_came_with_an_image():
    result = to_result({"content": [*texts('{"a": 1}'), IMAGE]}, None)
    for_script = result.as_text("bridge_read_result")
    assert (json.loads(for_script.text), for_script.media) == ({"a": 1}, ())
    assert f'bridge_read_result directly with id "{result.id}"' in for_script.note


def test_only_a_file_that_the_model_can_view_is_offered_for_viewing():
    sheet, pdf = (
        {"type": "resource", "resource": {"uri": "file:///a", "mimeType": kind, "blob": blob}}
        for kind, blob in (("application/vnd.ms-excel", "UEsDBA=="), ("application/octet-stream", "JVBERi0x"))
    )
    assert "to see it" not in Result("", media=(sheet,)).as_text().text
    seen, other = (result := Result("", media=(pdf, sheet))).as_text().note.splitlines()
    assert seen.startswith("[application/octet-stream: to see it")
    assert other.startswith("[application/vnd.ms-excel: not viewable") and f'"{result.id}#2"' in other


def reply_line(value):
    return '{"jsonrpc":"2.0","id":ID,"result":{"structuredContent":' + value + "}}"


@pytest.mark.parametrize(
    ("line", "text"),
    [
        ("hello\n" + reply_line("1"), "1"),
        ("hello" + reply_line("1"), "1"),
        ('{"level":"info","id":ID}\n[1]\n\n' + reply_line("1") + "\r", "1"),
        (reply_line("[NaN,1]"), "[null,1]"),
        (reply_line('"a\\ud83d"'), '"a?"'),
        (reply_line('"a\xff"'), '"a\ufffd"'),
        (reply_line("[" * 300 + "]" * 300), "[" * 300 + "]" * 300),
        ('{"jsonrpc":"2.0","id":"ID","error":null,"result":{"structuredContent":1}}', "1"),
    ],
    ids=["banner", "no newline", "log line", "NaN", "surrogate", "not UTF-8", "deep", "null error"],
)
async def test_a_result_survives_awkward_output(it, line, text):
    assert (await it.call("raw", line=line)).text == text


@pytest.mark.parametrize(
    ("value", "lost"),
    [
        ("[-Infinity,null]", [LOST_NUMBERS]),
        ('"a\\ud83d"', [LOST_CHARACTERS]),
        ('[NaN,"caf\xe9"]', [LOST_NUMBERS, LOST_CHARACTERS]),
        ('"a raw\ttab, \\ufffd and NaN?"', []),
    ],
)
async def test_what_had_to_be_altered_is_noted(it, value, lost):
    assert (await it.call("raw", line=reply_line(value))).note.splitlines() == [LOSS_NOTES[k] for k in lost]


@pytest.mark.parametrize("engine", ["direct", "local", "container"])
async def test_the_model_reads_that_note(rig, engine):
    arguments = {"line": reply_line('[Infinity,"caf\xe9"]')}
    use = Call("it__raw", arguments) if engine == "direct" else code(f"await it__raw({arguments!r})")
    rig.play(use, Say("Done."), Say("Done."))
    allow = [{"effect": "allow", "tools": ["it__raw"]}]
    proxy = await rig.start(engine=engine, search="off", servers={"it": awkward()}, rules=allow)
    await proxy.chat().say("Go")
    assert all(note in rig.context for note in LOSS_NOTES.values())


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (reply_line('"PAD"'), "limits.result_bytes"),
        ('{"result":{"id":0,"text":"PAD"},"jsonrpc":"2.0","id":ID}', "limits.result_bytes"),
        (reply_line("[" * 50_000 + "]" * 50_000), "nested too deeply"),
        (reply_line("{oops"), "not valid JSON-RPC"),
        ('{"jsonrpc":"2.0","id":ID,"result":null}', "not valid JSON-RPC"),
    ],
    ids=["large", "large with its id last", "too deep", "broken", "null"],
)
async def test_an_unusable_reply_fails_its_call_and_no_other(it, line, cause):
    error = await it.failure("raw", line=line, pad=13_000_000)
    assert cause in str(error)
    assert error.may_have_run
    assert await it.json("echo", a=None) == {"a": None}
    assert it.status.restarts == 0


async def test_ten_megabytes_arrive_whole(it):
    rows = (await it.json("rows", count=280_000))["rows"]
    assert len(rows) == 280_000
    assert rows[-1] == {"id": 279_999, "name": "row 279999"}


async def test_an_integer_of_any_size_is_sent_as_it_is(it):
    assert await it.json("echo", value=10**30) == {"value": 10**30}


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
)


@given(st.lists(st.tuples(st.binary(max_size=30), JSON), max_size=4), st.integers(1, 60))
def test_results_are_the_same_whatever_the_noise_and_the_chunks(replies, size):
    data = b"".join(
        noise
        + b"\n"
        + json.dumps({"jsonrpc": "2.0", "id": 1, "result": {"structuredContent": value}}).encode()
        + b"\n"
        for noise, value in replies
    )
    lines = Lines(10**6)
    items = [item for at in range(0, len(data), size) for item in lines.feed(data[at : at + size])]
    assert [json.loads(to_result(item.message.result, None).text) for item in items] == [
        v for _, v in replies
    ]


@given(st.dictionaries(st.sampled_from(["content", "structuredContent", "isError"]), JSON))
def test_any_reply_gives_a_result(reply):
    result = to_result(reply, None)
    assert result.is_error == bool(reply.get("isError"))
    assert result.text.startswith("Error:") or not result.is_error


BLOCKS = st.sampled_from([LINK, FILE, SVG, CSV, IMAGE, *texts("word one", '{"other": true}')])


@given(st.lists(BLOCKS, max_size=4), JSON.filter(lambda value: value is not None))
def test_no_block_is_lost_and_structured_content_stays_json(blocks, structured):
    result = to_result({"content": blocks, "structuredContent": structured}, None)
    value = json.loads(result.text)
    assert value == structured or {**structured, "_content": value["_content"]} == value
    everything = result.text + json.dumps(result.media)
    marks = {
        "a:b": LINK,
        "in": FILE,
        "<svg/>": SVG,
        "a,b": CSV,
        "AAAA": IMAGE,
        "word one": texts("word one")[0],
    }
    assert all(mark in everything for mark, block in marks.items() if block in blocks)


async def test_a_protocol_errors_data_reaches_the_model(it):
    data = {"elicitations": [{"mode": "url", "url": "https://login.example/connect", "message": "Sign in"}]}
    result = await it.call(
        "echo", reply={"error": {"code": -32042, "message": "Sign-in needed", "data": data}}
    )
    assert result == Result.error(f"Sign-in needed\n{compact(data)}")
