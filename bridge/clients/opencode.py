"""opencode, whose MCP tools are named `<server>_<tool>`, with nothing to tell them from its own."""

from ..jsonio import Json
from .profile import ContextSizingClient

_BUILT_IN = {"apply_patch", "bash", "codesearch", "edit", "glob", "grep", "list", "lsp", "question", "read"}
_BUILT_IN |= {"skill", "task", "todoread", "todowrite", "webfetch", "websearch", "write"}


class Opencode(ContextSizingClient):
    def adoptable(self, tools: list[Json]) -> list[Json]:
        return [tool for tool in tools if tool["name"] not in _BUILT_IN]
