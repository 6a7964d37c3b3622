"""What one search finds: the tools to load, and the others by name."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from ..tool import Tool

# One word, which may end in `*` or follow `server:`.
_GROUP = re.compile(r"(?P<server>server:\s*)?(?P<name>[\w.-]{0,128})(?P<star>\*)?", re.IGNORECASE)
_SERVER_PREFIX = re.compile(r"^\s*server:\s*", re.IGNORECASE)
_NOT_IN_NAMES = re.compile(r"[.-]")


class Matches(NamedTuple):
    best: list[Tool]
    # The model is told only their names.
    others: list[Tool]
    # The query names a server or a family of names, whose other tools are all in `others`.
    is_group: bool = False
    # Those that it would have loaded or listed, if the default policy did not hold them back.
    held_back: tuple[Tool, ...] = ()
    # In a query that lists tools by name, the names that no tool has.
    unknown: tuple[str, ...] = ()


class Group(NamedTuple):
    tools: list[Tool]
    # The query asks for a list, as `jira_*` and `server:jira` do, rather than for matches.
    is_listing: bool


NO_GROUP = Group([], False)


def without_server_prefix(query: str) -> str:
    """The words to rank by. In `server:name`, "server" is not one of them."""
    return _SERVER_PREFIX.sub("", query)


def group_named(query: str, tools: Iterable[Tool]) -> Group:
    """The tools of the server that a query names, or those whose names begin with it."""
    if not (asked := _GROUP.fullmatch(query.strip())) or not (asked["name"] or asked["star"]):
        return NO_GROUP
    name = _NOT_IN_NAMES.sub("_", asked["name"]).casefold()
    start = name if asked["star"] else f"{name}_"
    # An adopted tool may be `mcp__server__tool`, so a name can begin after any double underscore.
    inner = f"__{start}"
    members = [tool for tool in tools if inner in f"__{tool.name.casefold()}"]
    return Group(members, bool(members and (asked["star"] or asked["server"])))
