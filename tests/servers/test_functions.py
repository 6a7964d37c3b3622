import math

import pytest
from jsonschema_rs import Draft202012Validator
from pydantic import BaseModel

from bridge.config.models import Limits
from bridge.errors import ConfigError, ServerError
from bridge.result import Result
from bridge.servers import Servers
from tests.support.mcp_kit import ANYONE, awkward


class Row(BaseModel):
    id: int


def rows(count: int = 1) -> list[Row]:
    """Some rows."""
    return [Row(id=n) for n in range(count)]


async def greet(name: str) -> str:
    return f"Hello, {name}"


def untyped(kind: str):
    return {"list": ["a"], "empty": [], "dict": {"a": None}}[kind]


def maybe() -> int | None:
    return None


async def test_functions_are_tools_before_and_after_entering():
    servers = Servers({}, Limits(), None)
    servers.add_function(rows, read_only=True)
    async with servers:
        [before] = await servers.listings(ANYONE)
        assert (await servers.listings(ANYONE))[0] is before
        [tool] = before.tools
        assert (tool["description"], tool["annotations"]) == ("Some rows.", {"readOnlyHint": True})
        assert tool["inputSchema"]["properties"]["count"]["type"] == "integer"
        assert tool["outputSchema"]["type"] == "array"
        servers.add_function(greet)
        assert (await servers.listings(ANYONE))[0].tools[1]["annotations"] == {"readOnlyHint": False}
        assert await servers.request(ANYONE, "app", "prompts/list", {}) == {"prompts": []}
        with pytest.raises(ServerError, match="no tool named"):
            await servers.call(ANYONE, "app", "absent", {})


@pytest.mark.parametrize(
    ("fn", "arguments", "expected"),
    [
        (rows, {}, Result('[{"id":0}]')),
        (greet, {"name": "Ann"}, Result("Hello, Ann")),
        (maybe, {}, Result("null")),
        (untyped, {"kind": "list"}, Result('["a"]')),
        (untyped, {"kind": "empty"}, Result("[]")),
        (untyped, {"kind": "dict"}, Result('{"a":null}')),
        (untyped, {"kind": "other"}, Result.error("KeyError: 'other'")),
    ],
)
async def test_what_a_function_returns(fn, arguments, expected):
    async with Servers({}, Limits(), None) as servers:
        servers.add_function(fn)
        assert await servers.call(ANYONE, "app", fn.__name__, arguments) == expected


def test_a_name_is_not_taken_twice():
    servers = Servers({"hr": awkward()}, Limits(), None)
    servers.add_function(rows)
    for fn, server in ((rows, "app"), (greet, "hr"), (lambda: 1, "app")):
        with pytest.raises(ConfigError):
            servers.add_function(fn, server=server)


async def test_a_parameter_with_no_hint_takes_anything_and_a_misspelt_one_is_refused():
    def page(customer, size=10, since: str = ""):
        return [customer, size]

    async with Servers({}, Limits(), None) as servers:
        servers.add_function(page)
        [tool] = (await servers.listings(ANYONE))[0].tools
        assert await servers.call(ANYONE, "app", "page", {"customer": 7, "size": 2}) == Result("[7,2]")
        misspelt = await servers.call(ANYONE, "app", "page", {"customer": 7, "sinse": "May"})
        assert misspelt == Result.error("page has no parameter 'sinse'.")
    accepts = Draft202012Validator(tool["inputSchema"]).is_valid
    assert accepts({"customer": 7, "size": 2})
    assert not accepts({"customer": 7, "since": 1})
    assert not accepts({"customer": 7, "sinse": "May"})


def test_a_function_that_cannot_be_called_by_names_is_refused():
    def options(**filters): ...
    def several(*ids): ...
    def placed(first, /): ...

    for fn, name in ((options, "filters"), (several, "ids"), (placed, "first")):
        with pytest.raises(ConfigError, match=f"parameter '{name}'"):
            Servers({}, Limits(), None).add_function(fn)


class Reading(BaseModel):
    value: float | None


def readings(kind: str):
    return {
        "lost": [{"a": math.inf}],
        "model": [Reading(value=math.nan)],
        "whole": [{"a": None, "b": "NaN"}],
    }[kind]


def typed_readings() -> list[float]:
    return [math.nan]


async def test_a_number_that_json_cannot_hold_is_noted():
    async with Servers({}, Limits()) as servers:
        servers.add_function(readings)
        servers.add_function(typed_readings)
        results = [
            await servers.call(ANYONE, "app", "readings", {"kind": k}) for k in ("lost", "model", "whole")
        ]
        results.append(await servers.call(ANYONE, "app", "typed_readings", {}))
    assert ["NaN or Infinity" in result.note for result in results] == [True, True, False, True]
