"""What Claude Code sends and pays with its own tool search, and under `ptc-bridge run`.

    PYTHONPATH=. python benchmarks/claude_code.py [CATALOG.json ...]

The real Claude Code talks to the stand-in API, whose model is scripted and whose token counts are
estimates. Each CATALOG.json, a `tools/list` answer, becomes a server beside the example's HR server.
"""

import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from bridge.report.prices import dollars_for
from bridge.report.usage import passes_of
from bridge.testing import BUDGET_TASK, Call, StandIn, Task, TaskModel, budget_answer
from tests.support.claude_code import ClaudeCode, write_servers
from tests.support.proxy import MODEL, catalog_server, hr, turns


def _look_up():
    [budget] = yield [Call("get_budget")]
    return budget


LOOKUP = Task(
    prompt="What is this quarter's budget for expenses?",
    query="budget",
    tools=("get_budget",),
    script="print(await $get_budget({}))",
    direct=_look_up,
)
# Each prompt, and a part of its right answer.
JOBS = {
    "no tool": ("Good morning.", "Hello"),
    "no tool, but like one": ("Rename the variable for the expenses budget of employees.", "Hello"),
    "one call": (LOOKUP.prompt, "limit_cents"),
    "22 calls": (BUDGET_TASK.prompt, budget_answer()),
}
# The flags of `run`. The servers are always in Claude Code's .mcp.json.
WAYS = {
    "alone": None,
    "run, no config": [],
    "run, servers moved": ["--config", ".mcp.json"],
}


@dataclass
class Measure:
    input_tokens: int
    largest_context: int
    passes: int
    # With the prompt cache, which starts cold.
    dollars: float


def measure(servers, job, way):
    prompt, answer = JOBS[job]
    with tempfile.TemporaryDirectory() as folder, StandIn(TaskModel([BUDGET_TASK, LOOKUP])) as api:
        # Otherwise its first request may go before its servers are up, and be smaller for it.
        variables = {"ENABLE_TOOL_SEARCH": "true", "MCP_CONNECTION_NONBLOCKING": "false"}
        flags = ("--allowedTools=mcp__hr", "--mcp-config=.mcp.json")
        claude = ClaudeCode(Path(folder), api.url, *flags, run=WAYS[way], **variables)
        write_servers(claude.project / ".mcp.json", servers)
        reply = claude.ask(prompt)
    if answer not in reply or api.refusals:
        raise SystemExit(f"{job}, {way}: {reply} {api.refusals}")
    counts = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
    largest = max(sum(request.usage.get(count, 0) for count in counts) for request in turns(api))
    passes = [each for request in turns(api) for each in passes_of(request.usage, MODEL)]
    return Measure(api.input_tokens, largest, len(api.contexts), dollars_for(passes, {}, MODEL))


def main(catalogs):
    servers = {"hr": hr(), **{Path(path).stem: catalog_server(Path(path).resolve()) for path in catalogs}}
    print(f"{len(servers)} servers. Token counts are the stand-in's.\n")
    print("| Job | Way | Passes | Largest context | Input tokens | Dollars | Against alone |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for job in JOBS:
        found = {way: measure(servers, job, way) for way in WAYS}
        for way, m in found.items():
            figures = f"{m.passes} | {m.largest_context:,} | {m.input_tokens:,} | {m.dollars:.4f}"
            print(f"| {job} | {way} | {figures} | {m.dollars / found['alone'].dollars:.2f} |")


if __name__ == "__main__":
    main(sys.argv[1:])
