"""The recorded runs, and the words and tokens in their text."""

import gzip
import re
from dataclasses import dataclass
from functools import lru_cache

from bridge.jsonio import loads

SETS = ["github", "notion", "postgres", "mixed", "claude-code-github", "claude-code-browser", "airline"]
# The server of the tools that were not recorded as `mcp__<server>__<tool>`.
DEFAULT_SERVER = "app"

_SPACE = re.compile(r"\s{2,}")
_ESCAPE = re.compile(r"\\+(?:u[0-9a-fA-F]{4}|[nrt])")
_WORD = re.compile(r"[A-Za-z0-9]+")


@lru_cache(4096)
def tokens_in(text):
    """Three bytes to a token, with a run of white space as one byte."""
    return -(-len(_SPACE.sub(" ", text).encode()) // 3)


@lru_cache(4096)
def words_in(text):
    return frozenset(_WORD.findall(_ESCAPE.sub(" ", text)))


@dataclass
class Step:
    """One recorded pass: what the model said and called, each call's result, and the user's next words."""

    text: str
    calls: list[dict]
    results: list[str]
    reply: list[dict]


@dataclass
class Run:
    id: str
    system: str
    tools: list[dict]
    question: list[dict]
    steps: list[Step]

    def origin(self, name):
        """A tool's server and its name there, or None for a tool that is built into the client."""
        if name.startswith("mcp__"):
            return tuple(name.split("__", 2)[1:])
        has_builtins = any(tool["name"].startswith("mcp__") for tool in self.tools)
        return None if has_builtins else (DEFAULT_SERVER, name)


def read_set(folder, name):
    with gzip.open(folder / f"{name}.jsonl.gz") as file:
        return [_run(loads(line)) for line in file]


def _run(record):
    question, steps = [], []
    blocks = [block for message in record["messages"] for block in message["content"]]
    results = {block["tool_use_id"]: block["content"] for block in blocks if block["type"] == "tool_result"}
    for message in record["messages"]:
        texts = [block for block in message["content"] if block["type"] == "text"]
        if message["role"] == "assistant":
            calls = [block for block in message["content"] if block["type"] == "tool_use"]
            text = "".join(block["text"] for block in texts)
            steps.append(Step(text, calls, [results.get(call["id"], "") for call in calls], []))
        else:
            (steps[-1].reply if steps else question).extend(texts)
    # The results of a run's last calls were not recorded, so its last pass only speaks.
    steps[-1].calls, steps[-1].results = [], []
    return Run(record["id"], record["system"], record["tools"], question, steps)
