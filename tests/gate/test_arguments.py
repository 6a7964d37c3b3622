"""A schema is advice: the server judges its arguments, and the model is told of a mismatch."""

import gzip
import json
import sys
from contextlib import asynccontextmanager

import jsonschema_rs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bridge.config.models import Config
from bridge.doctor.checks import check_engine
from bridge.gate.validation import Schema, schema_fault
from bridge.scope import Scope
from tests.gate.rig import open_rig, rule
from tests.support.mcp_kit import HERE
from tests.support.outside import live_catalogs, shared_data

TEXT = {"type": "string"}
FILTER = {"$ref": "#/$defs/filter"}
# Each form has the same key, which holds the next level.
FORMS = [
    {"type": "object", "properties": {"of": {"items": FILTER}, "op": {"const": op}}, "required": ["op"]}
    for op in ("and", "or", "not")
]
LEAF = {"type": "object", "properties": {"value": TEXT}, "required": ["value"]}


def tool(name, read_only=True, **schema):
    return {
        "name": name,
        "inputSchema": {"type": "object", **schema},
        "annotations": {"readOnlyHint": read_only},
    }


TOOLS = [
    tool("page", False, properties={"parent": {"properties": {"page_id": TEXT}, "required": ["page_id"]}}),
    tool("flagged", properties={"a": {**TEXT, "required": False}}),
    tool("dangling", properties={"a": {"$ref": "#/$defs/Gone"}, "b": TEXT}),
    tool("look", properties={"a": TEXT}, additionalProperties=False),
    tool("save", False, properties={"a": TEXT, "dry_run": {}}, additionalProperties=False),
    tool("mode", False, properties={"mode": {"enum": ["read", "delete"]}, "n": {"type": "integer"}}),
    tool("free", False),
]


def serving(folder, name, tools):
    path = folder / f"{name}.json"
    path.write_text(json.dumps({"tools": tools}))
    args = [str(HERE / "mcp_catalog.py"), str(path)]
    return {"command": sys.executable, "args": args, "env": {"CALL_LOG": str(folder / "calls")}}


@asynccontextmanager
async def gate_for(folder, tools):
    async with open_rig(folder, rule("allow", "*"), servers={"s": serving(folder, "s", tools)}) as rig:
        yield rig


@pytest.fixture
async def rig(tmp_path):
    async with gate_for(tmp_path, TOOLS) as opened:
        yield opened


def told(schema, value, **root):
    return list(map(str, Schema({"properties": {"a": schema}, **root}).mismatches({"a": value})))


async def test_a_call_that_breaks_the_schema_is_sent_and_the_model_is_told(rig):
    for name, arguments, mismatch in [
        ("page", {"parent": {"database_id": "d"}}, "parent.page_id: it is required"),
        ("page", {"parent": {"page_id": "p"}, "undeclared": 1}, ""),
        ("flagged", {"a": "x"}, ""),
        ("flagged", {"a": 7}, "a: expected string"),
        ("dangling", {"a": 1, "b": 2}, "b: expected string"),
        ("look", {"b": 1}, "b: the schema does not declare it"),
    ]:
        outcome = await rig.call(f"s__{name}", arguments)
        assert outcome.status == "ok"
        assert json.loads(outcome.result.text) == rig.reached()[-1] == {"name": name, "arguments": arguments}
        assert f"({mismatch})" in outcome.result.note if mismatch else not outcome.result.note


async def test_a_servers_error_comes_with_the_mismatch(tmp_path):
    def add(count: int) -> int:
        return count + 1

    async with open_rig(tmp_path, rule("allow", "*"), servers={}) as rig:
        rig.servers.add_function(add)
        coerced, failed = [(await rig.call("app__add", {"count": count})).result for count in ("7", "x")]
    assert (coerced.text, coerced.is_error, failed.is_error) == ("8", False, True)
    assert coerced.note == failed.note and "count: expected integer" in failed.note


async def test_a_write_is_refused_an_argument_that_its_schema_forbids(rig):
    outcome = await rig.call("s__save", {"a": "x", "dryrun": True})
    assert (outcome.status, rig.reached()) == ("invalid", [])
    assert "'dryrun' is not among its arguments (a, dry_run)" in outcome.result.text
    assert (await rig.call("s__save", {"a": 1})).status == "ok"


async def test_an_undeclared_argument_cannot_get_around_a_rule(rig):
    rig.use(rule("allow", "s__mode", "s__free", "s__look", n={"maximum": 5}))
    for name, arguments, status in [
        ("mode", {"n": 1, "n_override": 99}, "invalid"),
        ("look", {"n": 1, "b": 1}, "invalid"),
        ("mode", {"n": 1.5, "mode": "other"}, "ok"),
        ("look", {"n": 1}, "ok"),
        ("free", {"n": 1, "memo": ""}, "ok"),
    ]:
        assert (await rig.call(f"s__{name}", arguments)).status == status
    assert len(rig.reached()) == 3


async def test_a_value_that_breaks_the_schema_cannot_slip_past_a_deny(rig):
    rig.use(rule("allow", "*"), rule("deny", "s__mode", mode={"const": "delete"}))
    for arguments, status in [
        ({"mode": "delete"}, "refused"),
        ({"mode": "DELETE"}, "refused"),
        ({"mode": "read", "n": "7"}, "ok"),
    ]:
        assert (await rig.call("s__mode", arguments)).status == status


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"type": "number", "minimum": 0, "exclusiveMinimum": True}, 1, 0),
        ({"items": [TEXT]}, ["a"], [1]),
        ({"pattern": "^(?!-)"}, "a", "-a"),
        ({"type": "string", "pattern": "(?<!(", "format": "uuid"}, "a", 1),
        ({"type": "string", "nullable": True}, None, 1),
        ({"enum": ["x"], "default": None}, None, "y"),
        ({"properties": {"type": {"default": "png"}, "b": {}}, "required": ["type", "b"]}, {"b": 1}, {}),
        ({"type": "int"}, 2.0, True),
        ({"oneOf": [{"type": "integer"}, {"type": "number"}]}, 1, "1"),
        ({"dependencies": {"x": ["y"]}}, {"y": 1}, {"x": 1}),
        ({"allOf": [{"properties": {"x": {}}}], "unevaluatedProperties": False}, {"x": 1}, {"y": 1}),
        ({"$ref": "#/properties/a", "type": "string"}, "a", 1),
    ],
)
def test_a_schema_is_read_as_its_server_means_it(schema, good, bad):
    assert told(schema, good) == []
    assert told(schema, bad)[0].startswith("a")


@pytest.mark.parametrize("depth", [9, 45])
def test_a_deep_filter_is_cheap_and_its_wrong_leaf_is_named(depth):
    value = {"value": 1}
    for _ in range(depth):
        value = {"op": "not", "of": [value]}
    definitions = {"$defs": {"filter": {"anyOf": [LEAF, *FORMS]}}}
    assert told(FILTER, value, **definitions) == [f"a{'.of.0' * depth}.value: expected string"]


def test_a_schema_cannot_refer_to_a_file(tmp_path):
    (tmp_path / "none.json").write_text("false")
    schema = {"$ref": (tmp_path / "none.json").as_uri()}
    assert told(schema, 1) == [] and schema_fault(schema)


async def test_doctor_names_the_tools_with_faulty_schemas(tmp_path):
    config = Config.model_validate({"servers": {"s": serving(tmp_path, "s", TOOLS)}, "store": "memory://"})
    found = [check async for check in check_engine(config) if check.name == "schema"]
    assert [(check.status, check.detail.split()[0]) for check in found] == [
        ("warning", "s__dangling"),
        ("warning", "s__flagged"),
    ]
    assert "Gone" in found[0].detail and "required" in found[1].detail


def test_no_real_schema_is_called_faulty():
    assert not any(schema_fault(tool["inputSchema"]) for each in live_catalogs() for tool in each["tools"])


async def test_every_recorded_call_reaches_its_server(tmp_path):
    tools, calls = {}, []
    for path in sorted(shared_data("runs").glob("*.jsonl.gz")):
        for run in map(json.loads, gzip.decompress(path.read_bytes()).splitlines()):
            # Runs define one name in different ways. All are listed as writes, which is the stricter case.
            schemas = {each["name"]: json.dumps(each["input_schema"]) for each in run["tools"]}
            for message in run["messages"]:
                for block in message["content"] if isinstance(message["content"], list) else ():
                    if block["type"] == "tool_use":
                        name = tools.setdefault(schemas[block["name"]], f"t{len(tools)}")
                        calls.append({"name": name, "arguments": block["input"]})
    listed = [{"name": name, "inputSchema": json.loads(schema)} for schema, name in tools.items()]
    async with gate_for(tmp_path, listed) as rig:
        assert len((await rig.gate.catalog(Scope("finance"))).tools) == len(tools)
        outcomes = [await rig.call(f"s__{call['name']}", call["arguments"]) for call in calls]
        assert rig.reached() == calls
    assert len(calls) > 1000 and any(outcome.result.note for outcome in outcomes)


KEYS = st.sampled_from("abc")
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(0, 3) | KEYS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner),
    max_leaves=6,
)
SCHEMAS = st.recursive(
    st.booleans()
    | st.sampled_from(["string", "integer", "object", "array", "null"]).map(lambda name: {"type": name})
    | st.sampled_from([{"minimum": 2}, {"enum": ["a", 1]}, {"required": ["a"]}, {"maxItems": 1}]),
    lambda inner: st.one_of(
        *(
            st.fixed_dictionaries({key: st.lists(inner, min_size=1, max_size=3)})
            for key in ("anyOf", "allOf")
        ),
        *(st.fixed_dictionaries({key: inner}) for key in ("not", "items", "contains", "propertyNames")),
        st.fixed_dictionaries({"if": inner, "then": inner, "else": inner}),
        st.fixed_dictionaries({"prefixItems": st.lists(inner, min_size=1, max_size=2), "items": inner}),
        st.fixed_dictionaries(
            {"properties": st.dictionaries(KEYS, inner), "additionalProperties": inner},
            optional={"patternProperties": st.fixed_dictionaries({"^[ab]": inner})},
        ),
    ),
    max_leaves=8,
)


@settings(max_examples=300)
@given(SCHEMAS, st.lists(VALUES, min_size=5, max_size=5))
def test_on_a_sound_schema_the_verdict_is_the_librarys(schema, values):
    is_valid = jsonschema_rs.Draft202012Validator(schema).is_valid
    assert [not told(schema, value) for value in values] == [is_valid(value) for value in values]
