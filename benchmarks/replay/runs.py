"""The sets of recorded runs."""

import gzip

from bridge.replay.reading import read_runs

SETS = ["github", "notion", "postgres", "mixed", "claude-code-github", "claude-code-browser", "airline"]
# The server of the tools that were not recorded as `mcp__<server>__<tool>`.
DEFAULT_SERVER = "app"


def read_set(folder, name):
    return read_runs(gzip.decompress((folder / f"{name}.jsonl.gz").read_bytes()).decode())


def origin_of(run, name):
    """A tool's server and its name there, or None for a tool that is built into the client."""
    if name.startswith("mcp__"):
        return tuple(name.split("__", 2)[1:])
    has_builtins = any(tool["name"].startswith("mcp__") for tool in run.tools)
    return None if has_builtins else (DEFAULT_SERVER, name)
