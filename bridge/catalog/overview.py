"""What the model is told of the tools before it has found any. It is paid for on every pass."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from .. import prompts
from .search.tokenize import terms, words
from .search.word_lists import ACTIONS
from .tool import Tool

# The room for the servers, and again for the adopted tools.
MAX_CHARS = 2400
TOPICS = 6


def overview(tools: Iterable[Tool]) -> str:
    servers: dict[str, list[Tool]] = {}
    families: dict[str, list[Tool]] = {}
    for tool in tools:
        if tool.adopted:
            families.setdefault(_prefix(tool), []).append(tool)
        else:
            servers.setdefault(tool.server, []).append(tool)
    lines = [_line(server, members) for server, members in servers.items()]
    if sum(map(len, lines)) > MAX_CHARS:
        lines = [f"Servers: {_listing(list(servers), MAX_CHARS)}"]
    return "\n".join([*lines, *_adopted_lines(families)])


def held_back_overview(held: Iterable[Tool], offered: Iterable[Tool]) -> str:
    """A count for each server. One that has no line in the overview also gets its topics."""
    servers: dict[str, list[Tool]] = {}
    for tool in held:
        servers.setdefault(tool.server, []).append(tool)
    known = {tool.server for tool in offered}
    parts = [
        f"{name[:64]} ({len(tools)})" if name in known else _line(name, tools)
        for name, tools in servers.items()
    ]
    return prompts.HELD_BACK_SERVERS + _listing(parts, MAX_CHARS // 2)


def _prefix(tool: Tool) -> str:
    return tool.family or re.split(r"(?<=[^_])_", tool.name)[0]


def _adopted_lines(families: dict[str, list[Tool]]) -> list[str]:
    """Every name, where they fit. Otherwise the largest families get a line each, as servers do."""
    named = dict(families)
    excess = sum(len(tool.name) + 2 for members in named.values() for tool in members) - MAX_CHARS
    lines, room = [], MAX_CHARS
    for prefix, members in sorted(families.items(), key=lambda family: -len(family[1])):
        line = _line(f"{prefix}_*", members)
        if excess <= 0 or len(members) < 3 or len(line) > room:
            break
        lines.append(line)
        room -= len(line)
        excess -= sum(len(tool.name) + 2 for tool in named.pop(prefix)) - len(line)
    names = sorted(tool.name for members in named.values() for tool in members)
    return [*lines, f"By name: {_listing(names, MAX_CHARS)}"] if names else lines


def _line(server: str, tools: Sequence[Tool]) -> str:
    """The server, and the words that its tools' names use most."""
    dull = ACTIONS.union(terms(server))
    counts: Counter[str] = Counter()
    spellings: dict[str, str] = {}
    for word, count in Counter(words(" ".join(tool.original_name[:200] for tool in tools))).items():
        if 2 < len(word) < 25 and (stems := terms(word)) and stems[0] not in dull:
            counts[stems[0]] += count
            spellings.setdefault(stems[0], word)
    topics = " ".join(
        spellings[stem] for stem, _ in counts.most_common(TOPICS + len(tools).bit_length() // 2)
    )
    return f"{server[:64]} ({len(tools)}): {topics}".removesuffix(": ")


def _listing(names: Sequence[str], room: int) -> str:
    shown = []
    for name in names:
        if (room := room - len(name) - 2) < 0:
            break
        shown.append(name)
    return ", ".join(shown + [f"and {len(names) - len(shown)} more"] * (len(shown) < len(names)))
