"""The tools that are attached but never called."""

import json
import random
import sys
from itertools import cycle

from .processes import ROOT

DATA = ROOT.parent / "shared" / "data"
LIVE = DATA / "catalogs-live"
SERVER = ROOT / "tests" / "support" / "mcp_catalog.py"
VERBS = ("get", "list", "create", "update", "delete", "search", "move", "export")
NOUNS = ("issue", "page", "commit", "pod", "file", "invoice", "ticket", "branch", "user", "comment", "board")


def origin():
    if LIVE.exists():
        return "The catalog is the tool lists of 13 real MCP servers."
    return "The catalog is generated, to the size of 13 real servers' tool lists, which are not at hand."


def standard():
    """266 tools, by server."""
    if LIVE.exists():
        return {path.stem: json.loads(path.read_bytes())["tools"] for path in sorted(LIVE.glob("*.json"))}
    tools = [_generated(number) for number in range(266)]
    return {f"service{n}": tools[n::13] for n in range(13)}


def sized(count):
    """The standard tools under new names, repeated as needed, on ten servers."""
    source = cycle(tool for tools in standard().values() for tool in tools)
    tools = [
        tool | {"name": f"{tool['name']}_{n}", "description": f"Tenant {n}. {tool.get('description', '')}"}
        for n, tool in zip(range(count), source, strict=False)
    ]
    return {f"service{n}": tools[n::10] for n in range(10)}


def servers(catalog, folder):
    """Entries for an MCP client's config."""
    folder.mkdir()
    entries = {}
    for name, tools in catalog.items():
        path = folder / f"{name}.json"
        path.write_text(json.dumps({"tools": tools}))
        # LiteLLM refuses a hyphen in a server's name.
        entries[name.replace("-", "_")] = {"command": sys.executable, "args": [str(SERVER), str(path)]}
    return entries


def definitions(catalog):
    """As an agent sends them when it runs the servers itself."""
    return [
        {
            "name": f"{server}__{tool['name']}",
            "description": tool.get("description", ""),
            "input_schema": tool["inputSchema"],
        }
        for server, tools in catalog.items()
        for tool in tools
    ]


def _generated(number):
    chance = random.Random(number)

    def prose(words):
        return " ".join(chance.choices(VERBS + NOUNS, k=words)).capitalize() + "."

    properties = {noun: {"type": "string", "description": prose(16)} for noun in chance.sample(NOUNS, 5)}
    return {
        "name": f"{chance.choice(VERBS)}_{chance.choice(NOUNS)}_{number}",
        "description": prose(55),
        "inputSchema": {"type": "object", "properties": properties},
    }
