"""Which of the bridge's tools a client has too. The client's own copy wins."""

from collections.abc import Iterable

from ..jsonio import Json
from .names import UNFIT
from .tool import Tool


class Duplicates:
    def __init__(self, ours: Iterable[Tool]) -> None:
        self._by_name: dict[str, Tool] = {}
        self._by_spelling: dict[str, list[Tool]] = {}
        self._by_own_name: dict[str, list[Tool]] = {}
        for tool in ours:
            if not tool.adopted:
                self._by_name |= dict.fromkeys((tool.name, tool.full_name, f"mcp__{tool.full_name}"), tool)
                self._by_spelling.setdefault(UNFIT.sub("_", f"mcp__{tool.full_name}"), []).append(tool)
                self._by_own_name.setdefault(tool.original_name, []).append(tool)

    def among(self, client_tools: Iterable[Json]) -> dict[str, str]:
        """The client's name for each such tool, by the bridge's name for it."""
        return {tool.name: theirs["name"] for theirs in client_tools if (tool := self._same_as(theirs))}

    def _same_as(self, theirs: Json) -> Tool | None:
        """The bridge's tool that this client's tool duplicates, if any.

        A name that includes the server is enough. A bare name must also have the same definition, and match
        only one tool.
        """
        if not isinstance(name := theirs.get("name"), str):
            return None
        if name in self._by_name:
            return self._by_name[name]
        definition = (theirs.get("description") or "", theirs.get("input_schema"))
        # Clients differ in which characters of a name they replace.
        candidates = self._by_spelling.get(UNFIT.sub("_", name)) or [
            tool
            for tool in self._by_own_name.get(name, ())
            if (tool.description, tool.input_schema) == definition
        ]
        return candidates[0] if len(candidates) == 1 else None
