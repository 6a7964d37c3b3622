"""What differs from one kind of client to the next."""

from pathlib import Path

from ..formats.request import ClientRequest
from ..jsonio import Json
from ..result import Result


class ClientProfile:
    """A client that the bridge knows nothing special about."""

    # Whether it takes the input counts in `usage` for the size of its context.
    sizes_context_from_usage = False
    # The name of its own tool that loads deferred tools, if it has one.
    search_tool: str | None = None
    # Whether it can read the streamed blocks of the API's MCP connector.
    reads_connector_blocks = True
    # It saves a result of more tokens than this to a file, and shows its model a notice. 0 if it never does.
    max_result_tokens = 0

    def should_pass_through(self, request: ClientRequest) -> bool:
        """Whether this is one of its side requests, which have no use for the bridge's tools."""
        return False

    def adoptable(self, tools: list[Json]) -> list[Json]:
        """Of its plain tools, those that the bridge may defer."""
        return [tool for tool in tools if tool["name"].startswith("mcp__")] or tools

    def is_stale(self, tool: Json) -> bool:
        """Whether it may still send this tool although it can no longer run it."""
        return False

    def clean_result(self, block: Json) -> tuple[Json, list[Json]]:
        """A `tool_result` as a script should get it, and the blocks that the client added for the model."""
        return block, []

    def original_result(self, result: Result, folder: Path | None, limit: int) -> Result:
        """What the tool returned, if the client has put a notice in its place. It may read in `folder`."""
        return result

    def is_own_note(self, block: Json) -> bool:
        """Whether the client wrote this block of a user message, and not a person."""
        return False

    def is_reminder(self, message: Json) -> bool:
        """Whether this message is known to hold only routine notes, which can wait until a script ends."""
        return False

    def stops_script(self, message: Json) -> bool:
        """Whether the model must read this message before a script gives the client another call."""
        return message["role"] == "user" and bool(message.get("content"))


class ContextSizingClient(ClientProfile):
    sizes_context_from_usage = True
