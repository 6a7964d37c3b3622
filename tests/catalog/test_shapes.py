import json
import re

import anyio
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bridge.catalog import Shapes, definition, describe
from bridge.errors import StoreError
from bridge.store import open_store
from tests.support.catalogs import one_tool
from tests.support.outside import shared_data

TOOL = one_tool()


@pytest.mark.parametrize(
    ("result", "shape"),
    [
        (
            [{"id": 1, "note": None}, {"id": 2.5, "note": "x", "tags": ["a"]}],
            "[{id: float, note: str|null, tags?: [str]}]",
        ),
        ({"result": '{"items": [], "ok": true}'}, "{result: JSON string of {items: list, ok: bool}}"),
        ([{"species": "cat", "wingspan": 3}] * 2, "[{species: str, wingspan: int}]"),
        (
            [dict.fromkeys(["ann", "bob", "cyd", "dan", "eve", "fay"], "x") | {"gus": 1}] * 2,
            "[{[key]: str|int}]",
        ),
        ({"alice": {"age": 3}}, "{[key]: {age: int}}"),
        ({"ok": True, "alice": {"age": 3}}, "{ok: bool, [key]: {age: int}}"),
        ({"status": "up", "count": 1, "apollo_team": 3}, "{status: str, count: int, [key]: int}"),
        ([{"id": 1, "alice": "owner"}, {"id": 2, "bob": "owner"}], "[{id: int, [key]: str}]"),
        ([{"id": 1, "alice": {"age": 1}, "bob": {"age": 2}}] * 2, "[{id: int, [key]: {age: int}}]"),
        ([{"date": "x", "alice": 1, "Jane Doe": 2}] * 2, "[{date: str, [key]: int}]"),
        ({"a@b.example": {"age": 3}}, "{[key]: {age: int}}"),
        ({"alice": 1, "bob": 2, "total": 3}, "{total: int, [key]: int}"),
        ({"ok": True, "alice": {"age": 1}, "bob": {"age": 2}}, "{ok: bool, [key]: {age: int}}"),
        ({"ok": True, "count": 1, "alice": {"name": "alice"}}, "{ok: bool, count: int, [key]: {name: str}}"),
        ({"team_apollo": [1], "team_zeus": [2]}, "{[key]: [int]}"),
        ([{"user_1": 1}, {"user_1": 2}], "[{[key]: int}]"),
        ({"名前": {"size": 1}, "Jane Doe": {"size": 2}}, "{[key]: {size: int}}"),
        ([{"flavour": "x"}, {"alice": 1, "bob": 1}], "[{[key]: str|int}]"),
        ({"alice": {"carol": "x"}, "bob": {"carol": "y"}}, "{[key]: {[key]: str}}"),
        (7, "int"),
    ],
)
def test_json(result, shape):
    assert describe(json.dumps(result)) == f"JSON {shape}"


@pytest.mark.parametrize(
    ("text", "shape"),
    [
        ("All done.", "plain text"),
        ("[INFO] up\n[WARN] slow", "lines of plain text"),
        ('{"id": 1}\n{"id": 2}\n', "one JSON value per line, each {id: int}"),
        ('{\n"id": 1}\n{\n"id": 2}', "several JSON values in a row (not a list), each {id: int}"),
        ("[{'id': 1, 'name': 'a\\d'}]", "a Python literal (use ast.literal_eval) [{id: int, name: str}]"),
        ('[{"mean": NaN}]', "JSON [{mean: float}]"),
        ('{"id": 1} and then prose', "plain text"),
        pytest.param(
            repr([{"id": 1}] * 9000), "a Python literal (use ast.literal_eval) [{id: int}]", id="rows"
        ),
        pytest.param("[" * 100_000, "plain text", id="deep"),
    ],
)
def test_text(text, shape):
    assert describe(text) == shape


def test_a_huge_result_is_described_from_its_head():
    text = json.dumps({"items": [{"id": n, "name": "x" * 50} for n in range(30_000)], "next": 1})
    assert describe(text) == "JSON {items: [{id: int, name: str}], [key]: any}"


@given(st.text() | st.text("[]{}\":,'1a \n\\"))
def test_any_text_has_a_shape(text):
    assert describe(text)


MARKER = st.sampled_from(
    ["zqmark", "Zqmark Jones", "zqmark@example.com", 'a "zqmark"', "{zqmark}", 7350291, 73.50291]
)
DATA_KEYS = st.sampled_from(
    [
        "zqmark@example.com",
        "ZQMARK",
        "zqmark_42",
        "7350291",
        "7350291a-0000-4000",
        "/zqmark/a.txt",
        "Zqmark Jones",
        "zqmark.example",
    ]
)
results = st.recursive(
    MARKER | st.none() | st.booleans(),
    lambda inner: (
        st.lists(inner, max_size=4)
        | st.dictionaries(st.sampled_from(["id", "name", "items", "flavour"]) | DATA_KEYS, inner, max_size=5)
        | inner.map(lambda value: {"zqmark": value, "zqmarkus": value})
        | inner.map(json.dumps)
        | inner.map(repr)
    ),
    max_leaves=20,
)


@settings(max_examples=200)
@given(st.lists(results, min_size=1, max_size=3))
def test_no_planted_value_or_data_key_is_shown_or_stored(values):
    async def learned():
        async with open_store("memory://") as store:
            shapes = Shapes(store)
            for value in values:
                await shapes.learn("scope", TOOL, json.dumps(value), {})
            [entry] = await store.scan("shape:")
            return json.dumps(json.loads(entry.value) | {"at": None})

    for text in (anyio.run(learned), *(describe(json.dumps(value)) for value in values)):
        assert not re.search("zqmark|50291", text, re.IGNORECASE)


@pytest.mark.parametrize("name", ["github-rest", "notion-api", "slack-api", "stripe-api"])
def test_real_results_give_short_shapes_without_ids(name):
    for recorded in json.loads(shared_data(f"results/{name}.json").read_bytes())["results"]:
        shape = describe(json.dumps(recorded["result"]))
        assert len(shape) < 1000
        assert not re.search(r"\d{3}|[A-Z]\d|@|octo|https", shape)
        if isinstance(recorded["result"], dict) and "id" in recorded["result"]:
            assert re.search(r"\bid: ", shape)


class Watched:
    """A real store that counts its writes, and can be made to fail."""

    def __init__(self, store):
        self.store, self.writes, self.down = store, 0, False

    def __getattr__(self, method):
        if self.down:
            raise StoreError("down")
        self.writes += method == "swap"
        return getattr(self.store, method)


@pytest.fixture
async def store():
    async with open_store("memory://") as opened:
        yield Watched(opened)


async def test_results_merge_across_replicas_but_not_across_scopes(store):
    await Shapes(store).learn("a", TOOL, '{"id": 1, "name": "x"}', {})
    await Shapes(store).learn("a", TOOL, '{"id": null}', {})
    await Shapes(store).learn("b", TOOL, "hello", {})
    shapes = Shapes(store)
    assert await shapes.get("a", [TOOL]) == {TOOL.name: "JSON {id: int|null, name?: str}"}
    assert await shapes.get("c", [TOOL]) == {}
    assert await shapes.latest([TOOL]) == {TOOL.name: "plain text"}


async def test_a_stable_shape_is_written_once_and_still_follows_change(store):
    shapes = Shapes(store)
    async with anyio.create_task_group() as group:
        for _ in range(100):
            group.start_soon(shapes.learn, "a", TOOL, "[]", {})
    assert store.writes == 1
    await shapes.learn("a", TOOL, '[{"id": 1}]', {})
    for _ in range(50):
        await shapes.learn("a", TOOL, '[{"id": 1}]', {})
    for _ in range(50):
        await shapes.learn("a", TOOL, '[{"id":""}]', {})
    assert await shapes.get("a", [TOOL]) == {TOOL.name: "JSON [{id: str|int}]"}
    assert store.writes == 3


async def test_a_key_that_was_an_argument_is_data(store):
    shapes = Shapes(store)
    await shapes.learn("a", TOOL, '{"ok": true, "count": 1, "alice": [1]}', {"who": ["Alice"]})
    assert await shapes.get("a", [TOOL]) == {TOOL.name: "JSON {ok: bool, count: int, [key]: [int]}"}


async def test_a_common_word_is_data_where_it_is_the_only_key_and_was_asked_for(store):
    shapes = Shapes(store)
    await shapes.learn("a", TOOL, '{"admin": {"id": 1, "name": "x"}}', {"user": "admin", "sort": "name"})
    assert await shapes.get("a", [TOOL]) == {TOOL.name: "JSON {[key]: {id: int, name: str}}"}


async def test_a_rare_key_is_a_field_once_it_comes_again_for_other_arguments(store):
    shapes = Shapes(store)
    for _ in range(2):
        await shapes.learn("a", TOOL, '{"id": 1, "species": "cat", "alice": [1]}', {"id": 1})
    assert await shapes.get("a", [TOOL]) == {TOOL.name: "JSON {id: int, [key]: [int]|str}"}
    await shapes.learn("a", TOOL, '{"id": 2, "species": "dog", "bob": [1]}', {"id": 2})
    assert await shapes.get("a", [TOOL]) == {TOOL.name: "JSON {id: int, species: str, [key]: [int]}"}
    await Shapes(store).learn("a", TOOL, '{"id": 3, "species": "eel"}', {"id": 3})
    assert await shapes.get("a", [TOOL]) == {TOOL.name: "JSON {id: int, species: str, [key]: [int]}"}


@given(
    st.dictionaries(st.sampled_from(["id", "name", "ok", "total", "items"]), results),
    st.sampled_from(["alice", "Alice", "alice_account", "is_alice", "teamAlice"]),
    results,
)
def test_a_key_that_was_seen_once_is_never_shown(fields, key, value):
    record = fields | {key: value}
    for result in (record, [record], [record, fields], {"data": record}):
        assert "alice" not in describe(json.dumps(result)).lower()


@pytest.mark.parametrize(
    ("arguments", "is_learned"),
    [
        ({"path": "package.json"}, False),
        ({"filePaths": ["a.json"]}, False),
        ({"table_name": "orders"}, False),
        ({"key": "settings"}, False),
        ({"source": "~/a.json"}, False),
        ({"target": "https://example.com/a"}, False),
        ({"query": "\n SELECT id FROM orders"}, False),
        ({"query": "query Orders { id }"}, False),
        ({"query": "open orders"}, True),
        ({"issue_key": "A-1", "country_code": "NL", "profile": "x"}, True),
        ({"path": "", "include_files": True}, True),
    ],
)
async def test_a_call_that_says_what_to_read_or_run_teaches_nothing(store, arguments, is_learned):
    shapes = Shapes(store)
    await shapes.learn("a", TOOL, json.dumps({"content": '{"name": "x", "version": 1}'}), arguments)
    assert bool(await shapes.get("a", [TOOL])) is is_learned


async def test_a_whole_result_replaces_what_a_head_taught(store):
    shapes = Shapes(store)
    huge = json.dumps({"items": ["x" * 100] * 20_000, "next": 1})
    for text in (huge, '{"items": ["x"], "next": 1}', huge):
        await shapes.learn("a", TOOL, text, {})
    assert await shapes.get("a", [TOOL]) == {TOOL.name: "JSON {items: [str], next: int}"}


async def test_a_shape_is_learned_again_after_an_outage_or_erasure(store):
    shapes = Shapes(store)
    store.down = True
    await shapes.learn("a", TOOL, "[1]", {})
    assert await shapes.get("a", [TOOL]) == {}
    store.down = False
    for _ in range(2):
        await shapes.learn("a", TOOL, "[1]", {})
        assert await shapes.get("a", [TOOL]) == {TOOL.name: "JSON [int]"}
        await store.erase("a")
        assert await shapes.get("a", [TOOL]) == {}


@pytest.mark.parametrize("declared", [None, {"properties": {"size": {"type": "integer"}}}])
async def test_the_shape_says_where_a_files_text_is_beside_structured_facts(declared):
    tool = one_tool(outputSchema=declared)
    result = '{"size":3,"_content":[{"type":"text","text":"abc"}]}'
    async with open_store("memory://") as store:
        shapes = Shapes(store)
        await shapes.learn("scope", tool, result, {"path": "/a.txt"})
        shape = (await shapes.get("scope", [tool]))[tool.name]
    assert shape == "JSON {_content: [{type: str, text: str}], [key]: any}"
    assert "_content" in definition(tool, shape)["description"]
