import ast
import copy
import json

import jsonschema_rs
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from bridge.catalog import Catalog, definition, stub
from bridge.config.models import ToolOverride
from bridge.jsonio import dumps, estimate_tokens
from bridge.listing import Listing
from bridge.testing.switches import Switches
from bridge.testing.tool_rules import check_tools
from tests.support.catalogs import live_listings, one_tool
from tests.support.outside import shared_data

STRING, INTEGER = {"type": "string"}, {"type": "integer"}


def accepted(tool):
    """The tool's schema, once the stand-in has taken its definition and Python its stub."""
    offered = definition(tool) | {"allowed_callers": ["code_execution_20260120"]}
    runner = {"type": "code_execution_20260120", "name": "code_execution"}
    check_tools({"model": "claude-opus-5-5", "tools": [runner, offered], "messages": []}, Switches())
    [function] = ast.parse(stub(tool)).body
    assert function.name == tool.name and len(function.body) == 1
    return tool.schema


def rewritten(schema):
    return accepted(one_tool({"type": "object", "properties": {"x": schema}}))["properties"]["x"]


def test_every_real_definition_is_accepted_and_keeps_its_arguments():
    servers = [
        s for path in shared_data("catalogs").glob("*.json") for s in json.loads(path.read_bytes())["servers"]
    ]
    listed = live_listings() + [Listing(f"{n}{s['name']}", tuple(s["tools"])) for n, s in enumerate(servers)]
    tools = Catalog(listed).tools.values()
    assert len(tools) > 1400
    for tool in tools:
        schema = accepted(tool)
        properties = tool.input_schema.get("properties") or {}
        assert tool.restore(dict.fromkeys(schema["properties"])).keys() >= properties.keys()
        for key, original in properties.items():
            if key in schema["properties"] and isinstance(original, dict):
                kept = {k: original[k] for k in ("enum", "pattern", "maxLength") if original.get(k)}
                assert kept.items() <= schema["properties"][key].items()


def test_real_definitions_shrink_and_stubs_more():
    tools = Catalog(live_listings()).tools.values()
    compact = sum(estimate_tokens(definition(tool)) for tool in tools)
    assert compact < 0.85 * sum(tool.classic_tokens for tool in tools)
    assert sum(estimate_tokens(stub(tool)) for tool in tools) < 0.8 * compact


def test_a_choice_at_the_root_is_said_in_words():
    by_id = {"properties": {"kind": {"const": "id"}, "id": INTEGER}, "required": ["kind", "id"]}
    by_name = {"properties": {"kind": {"const": "name"}, "name": STRING}, "required": ["kind"]}
    assert accepted(one_tool({"oneOf": [by_id, by_name]})) == {
        "type": "object",
        "properties": {"kind": {"enum": ["id", "name"]}, "id": INTEGER, "name": STRING},
        "required": ["kind"],
        "description": 'Give one of these sets (? is optional): {kind="id", id} or {kind="name", name?}.',
    }


def test_all_of_keeps_every_part():
    parts = [{"properties": {"a": {"minimum": 1}}, "required": ["a"]}, {"$ref": "#/definitions/more"}]
    more = {"properties": {"a": {"minimum": 5}, "b": STRING}, "required": ["b"]}
    schema = accepted(one_tool({"allOf": parts, "definitions": {"more": more}}))
    valid = jsonschema_rs.validator_for(schema).is_valid
    assert valid({"a": 5, "b": ""}) and not valid({"a": 3, "b": ""}) and not valid({"a": 5})


def test_odd_keys_are_renamed_and_mapped_back():
    keys = ["after>", "after<", "page[size]", "page_size", "名前", "", "k" * 70, "end\n"]
    tool = one_tool({"properties": dict.fromkeys(keys, STRING), "required": keys})
    schema = accepted(tool)
    assert schema["required"] == list(schema["properties"])
    assert schema["required"][:2] == ["after_gt", "after_lt"]
    assert tool.restore(dict(zip(schema["required"], keys, strict=True))) == {key: key for key in keys}


def test_keys_are_mapped_back_through_recursion_but_not_in_free_data():
    tool = one_tool(
        {"properties": {"$op": STRING, "and": {"items": {"$ref": "#"}}, "data": {"type": "object"}}}
    )
    given = {"and": [{"and": [{"op": "x"}]}], "data": {"op": 1}}
    assert tool.restore(given) == {"and": [{"and": [{"$op": "x"}]}], "data": {"op": 1}}
    assert tool.restore({"op": 1, "$op": 2}) == {"op": 1, "$op": 2}


def test_recursion_is_cut_and_explained():
    node = {"type": "object", "properties": {"children": {"type": "array", "items": {"$ref": "#/$defs/n"}}}}
    schema = accepted(one_tool({"properties": {"tree": {"$ref": "#/$defs/n"}}, "$defs": {"n": node}}))
    assert schema["properties"]["tree"]["properties"]["children"]["items"] == {
        "type": "object",
        "description": "Nested, in the same form as `tree`.",
    }


@pytest.mark.parametrize(
    ("schema", "expected"),
    [
        (
            {"items": [STRING, {"$ref": "#/properties/x/items/0"}], "additionalItems": False},
            {"prefixItems": [STRING, STRING], "maxItems": 2},
        ),
        ({"anyOf": [STRING, {"type": "null"}], "default": None, "title": "X"}, STRING),
        ({"anyOf": [STRING, {"type": "null"}]}, {"type": ["string", "null"]}),
        ({"type": "string", "nullable": True, "x-order": 1}, {"type": ["string", "null"]}),
        ({"type": "int", "minimum": 0, "exclusiveMinimum": True}, INTEGER | {"exclusiveMinimum": 0}),
        (INTEGER | {"maximum": 2**53 - 1, "default": 0}, INTEGER | {"default": 0}),
        (INTEGER | {"title": "Delay in seconds"}, INTEGER | {"description": "Delay in seconds"}),
        ({"$ref": "urn:example:thing"}, {"description": "Follows the schema urn:example:thing."}),
        (
            {"properties": {"a": STRING | {"required": True}}},
            {"properties": {"a": STRING}, "required": ["a"]},
        ),
        ({"dependencies": {"a": ["b"]}}, {"dependentRequired": {"a": ["b"]}}),
    ],
)
def test_other_dialects_and_boilerplate(schema, expected):
    assert rewritten(schema) == expected


def test_properties_in_the_place_of_keywords_are_shown():
    assert accepted(one_tool({"type": "object", "image": STRING}))["properties"] == {"image": STRING}


def test_huge_schemas_keep_their_top_level():
    levels = {
        f"d{n}": {"type": "object", "properties": {key: {"$ref": f"#/$defs/d{n + 1}"} for key in "abcdefgh"}}
        for n in range(60)
    }
    deep = STRING
    for _ in range(3000):
        deep = {"type": "array", "items": deep}
    properties = {
        "bomb": {"$ref": "#/$defs/d0"},
        "deep": deep,
        "zone": {"enum": list(range(50_000))},
        "n": INTEGER,
    }
    schema = accepted(one_tool({"properties": properties, "$defs": levels}))
    assert len(dumps(schema)) < 50_000
    assert schema["properties"]["n"] == INTEGER and "a" in schema["properties"]["bomb"]["properties"]
    assert "50000 fixed values" in schema["properties"]["zone"]["description"]
    wide = accepted(one_tool({"properties": {f"k{n}": STRING for n in range(9000)}, "required": ["k1"]}))
    assert wide["required"] == ["k1"] and len(dumps(wide)) < 50_000


KEYWORDS = """type properties required items prefixItems additionalItems additionalProperties anyOf oneOf
allOf not if then else $ref $defs enum const default description title minimum exclusiveMinimum maxItems
pattern format nullable dependencies patternProperties example enumNames a b>"""
atoms = st.sampled_from(
    [
        "#",
        "#/$defs/a",
        "#/properties/a",
        "object",
        "string",
        "null",
        "a",
        "b>",
        '\\"""\0',
        None,
        True,
        False,
        -1,
        2,
        0.5,
    ]
)
nonsense = st.recursive(
    atoms,
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYWORDS.split()), inner, max_size=5)
    ),
    max_leaves=12,
)


@settings(max_examples=200)
@given(st.dictionaries(st.sampled_from(KEYWORDS.split()), nonsense, max_size=5), nonsense)
def test_any_nonsense_becomes_an_accepted_schema(schema, value):
    before = copy.deepcopy(schema)
    tool = one_tool(schema, outputSchema=schema)
    accepted(tool)
    assert len(tool.restore({"a": value, "b_gt": value})) == 2
    assert schema == before


leaves = st.sampled_from(
    [
        STRING,
        INTEGER,
        {"type": "null"},
        {"const": 1},
        {"const": "a"},
        {"enum": [1, 5]},
        {"minimum": 2},
        {"minimum": 4},
        {"type": "number", "maximum": 3},
        {"required": ["a"]},
    ]
)
schemas = st.recursive(
    leaves,
    lambda inner: (
        st.dictionaries(
            st.sampled_from(["anyOf", "allOf"]), st.lists(inner, min_size=1, max_size=3), min_size=1
        )
        | st.dictionaries(st.sampled_from(["items", "not", "if", "then"]), inner, min_size=1)
        | st.fixed_dictionaries({"properties": st.dictionaries(st.sampled_from("ab"), inner)})
    ),
    max_leaves=8,
)


@settings(max_examples=200)
@given(schemas)
@example({"allOf": [STRING, INTEGER]})
@example({"anyOf": [STRING, {"const": 1}], "allOf": [{"anyOf": [STRING, {"const": "a"}]}]})
def test_the_rewrite_allows_just_what_the_original_does(schema):
    original, ours = (jsonschema_rs.Draft202012Validator(each) for each in (schema, rewritten(schema)))
    for value in (None, 1, 3, 5, 2.5, "a", "z", [], [1], ["a"], {}, {"a": 1}, {"a": "a", "b": 5}):
        assert ours.is_valid(value) == original.is_valid(value), value


def test_a_stub_gives_types_constraints_and_meaning():
    properties = {
        "id": STRING | {"pattern": r"^E\d+$", "description": "The employee."},
        "limit": INTEGER | {"minimum": 1, "maximum": 50, "default": 10},
        "sort": {
            "items": {"properties": {"by": {"enum": ["a", "b"], "description": "Column"}}},
            "maxItems": 2,
        },
    }
    assert stub(one_tool({"properties": properties, "required": ["id"]}), "JSON [int]").splitlines() == [
        "async def s__tool(args) -> str:",
        ' r"""Does a thing.',
        "args:",
        r" id: str(/^E\d+$/) # The employee.",
        " limit?: int(>=1, <=50) = 10",
        ' sort?: [{by?: "a"|"b" (Column)}](maxItems 2)',
        'Returns JSON [int]."""',
    ]


def test_returns_comes_from_the_config_then_the_output_schema_then_the_shape():
    def last_line(shape, **fields):
        return definition(one_tool(**fields), shape)["description"].splitlines()[-1]

    declared = {"type": "object", "properties": {"n": INTEGER, "s": STRING}, "required": ["n"]}
    vague = {"type": "array", "items": {"type": "object"}}
    config = {"s__tool": ToolOverride(returns="a count")}
    assert last_line("learned", outputSchema=declared, overrides=config) == "Returns a count"
    assert last_line("learned", outputSchema=declared) == "Returns JSON {n: int, s?: str}."
    assert last_line("learned", outputSchema=vague) == "Returns learned."
    assert last_line(None, outputSchema=vague) == "Returns JSON [dict]."
    assert last_line(None) == "Does a thing."
