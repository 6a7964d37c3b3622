"""What the tests of real clients share."""

import json
import subprocess

from bridge.testing import Call, Script
from tests.support.claude_code import environment
from tests.support.commands import COMMAND
from tests.support.outside import ROOT
from tests.support.proxy import catalog_server


def bulk(folder):
    """A server with enough tools that their client's are adopted."""
    schema = {"type": "object", "properties": {"shelf": {"type": "string"}}}
    words = "Move crates between the shelves of a warehouse, and note the new place. " * 8
    tools = [{"name": f"crate_{n}", "description": words, "inputSchema": schema} for n in range(80)]
    (path := folder / "bulk.json").write_text(json.dumps({"tools": tools}))
    return catalog_server(path)


def run(home, base_url, *arguments, **variables):
    """`ptc-bridge run`, to its end. A variable that is None is left out."""
    given = {k: v for k, v in (environment(home, base_url) | variables).items() if v is not None}
    command = [*COMMAND, "run", *map(str, arguments)]
    return subprocess.run(command, env=given, cwd=ROOT, capture_output=True, text=True, timeout=100)


def log_path(home):
    return next(home.rglob("run.log"))


def logged_turns(home):
    lines = map(json.loads, log_path(home).read_text().splitlines())
    return [line for line in lines if line["event"] == "turn"]


def histories(home):
    return [turn["history"] for turn in logged_turns(home)]


def script(engine, code):
    return Script(code) if engine == "container" else Call("run_python", {"code": code})


def assert_clean(api, raw):
    """Nothing was refused, the cached prefix held, and the model never saw the text `raw`."""
    assert api.refusals == [], api.refusals
    assert api.cache_breaks == [], api.cache_breaks
    assert not any(raw in view.text for view in api.contexts)
