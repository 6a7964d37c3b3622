"""What each Claude model can do, and how the Models API describes it."""

import re
from dataclasses import dataclass

from ..jsonio import Json

KNOWN = [
    f"claude-{line}-{version}"
    for line, versions in {
        "opus": ["5-6", "5-5", "5", "4-8", "4-7", "4-6", "4-5", "4-1"],
        "sonnet": ["5-6", "5-5", "5", "4-6", "4-5"],
        "haiku": ["5-5", "4-5"],
        "fable": ["5-2", "5-1", "5"],
        "mythos": ["5-2", "5-1", "5"],
    }.items()
    for version in versions
]


@dataclass(frozen=True)
class Traits:
    line: str
    programmatic: bool
    search: bool
    prefill: bool
    forced_tools: bool
    binds_thinking: bool
    thinks_by_default: bool
    always_thinks: bool
    standard_keywords_only: bool
    min_cached_tokens: int
    context_window: int


def undated(model: str) -> str:
    return re.sub(r"-\d{8}$", "", model)


def traits(model: str) -> Traits:
    """A model with a name of another form is taken for Sonnet 5."""
    named = re.search(r"claude-([a-z]+)-(\d)(?:-(\d)(?!\d))?", model)
    line, version = (named[1], (int(named[2]), int(named[3] or 0))) if named else ("sonnet", (5, 0))
    binds = version >= (5, 1)
    always = line in ("fable", "mythos") or version >= (5, 6) or (line == "opus" and binds)
    large_minimum = (line, version) in {("haiku", (4, 5)), ("opus", (4, 5)), ("opus", (4, 6))}
    return Traits(
        line=line,
        programmatic=version >= (4, 5) and (line, version) != ("haiku", (4, 5)),
        search=version >= (4, 5),
        prefill=version < (4, 6),
        forced_tools=not binds or line == "haiku" or (line, version) == ("sonnet", (5, 6)),
        binds_thinking=binds,
        thinks_by_default=binds or always,
        always_thinks=always,
        standard_keywords_only=version >= (5, 6),
        min_cached_tokens=4096 if large_minimum else 1024,
        context_window=200_000 if version < (4, 6) else 1_000_000,
    )


def describe(model: str, *, programmatic: bool, window: int) -> Json:
    can = traits(model)
    yes = {"supported": True}
    return {
        "type": "model",
        "id": model,
        "display_name": re.sub(r"(\d) (\d)", r"\1.\2", undated(model).replace("-", " ").title()),
        "created_at": "1970-01-01T00:00:00Z",
        "lifecycle": "active",
        "line": can.line,
        "max_input_tokens": window,
        "max_tokens": 64_000,
        "capabilities": {
            **dict.fromkeys(("batch", "citations", "image_input", "pdf_input", "structured_outputs"), yes),
            "async_tools": {"supported": False},
            "context_management": {"supported": False},
            "effort": {"supported": False},
            "code_execution": {"supported": programmatic},
            "server_tools": {**yes, "code_execution": yes, "web_search": yes},
            "thinking": {**yes, "types": {"adaptive": {"supported": not can.prefill}, "enabled": yes}},
        },
    }
