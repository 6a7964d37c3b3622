"""Small facts about content blocks and tool definitions."""

import hmac
from secrets import token_hex
from typing import Any

from ..errors import RequestError
from ..jsonio import Json

# The stand-in keeps no secrets. A fixed key lets any instance check what another one signed.
KEY = b"ptc-bridge stand-in"
THINKING = ("thinking", "redacted_thinking")
SERVER_TOOLS = ("code_execution_", "tool_search_tool_", "web_search_", "web_fetch_")


def invalid(message: str, code: str | None = None) -> RequestError:
    return RequestError(400, message, code=code)


def new_id(prefix: str) -> str:
    return _sealed(f"{prefix}_01{token_hex(8)}")


def was_issued(block_id: str) -> bool:
    return block_id == _sealed(block_id[:-6])


def _sealed(stem: str) -> str:
    return stem + hmac.digest(KEY, stem.encode(), "sha256").hex()[:6]


def as_blocks(content: str | list[Json] | None) -> list[Json]:
    if isinstance(content, str):
        return [{"type": "text", "text": content}] if content else []
    return content or []


def plain(block: Json) -> Json:
    """A block or tool without what the model cannot see: markers, nulls and spelled-out defaults."""
    kept: dict[str, Any] = {k: v for k, v in block.items() if v is not None and k != "cache_control"}
    for key, default in (("caller", {"type": "direct"}), ("is_error", False), ("defer_loading", False)):
        if kept.get(key) == default:
            del kept[key]
    if kept.get("type") == "tool_result":
        kept["content"] = [plain(part) for part in as_blocks(kept.get("content"))]
    elif isinstance(kept.get("content"), dict):
        kept["content"] = plain(kept["content"])
    return kept


def result_text(block: Json) -> str:
    """What a client's or a server's tool result says."""
    content = block.get("content")
    if isinstance(content, dict):
        text: str = content.get("stdout", "") + content.get("stderr", "") + content.get("error_code", "")
        return text or "\n".join(references(block))
    return "\n".join(part.get("text") or part.get("tool_name", "") for part in as_blocks(content))


def references(block: Json) -> list[str]:
    """The names of the tools that a block loads."""
    content = block.get("content")
    if block["type"] == "tool_search_tool_result" and isinstance(content, dict):
        content = content.get("tool_references")
    if not isinstance(content, list):
        return []
    return [part["tool_name"] for part in content if part.get("type") == "tool_reference"]


def is_programmatic(block: Json) -> bool:
    return block["type"] == "tool_use" and "tool_id" in (block.get("caller") or {})


def is_server_result(block: Json) -> bool:
    return bool(block["type"].endswith("_tool_result"))


def is_turn_scoped(message: Json) -> bool:
    return message.get("clear_at") == "next_user_message"


def effort_of(request_or_message: Json) -> str | None:
    effort: str | None = (request_or_message.get("output_config") or {}).get("effort")
    return effort


def output_schema(body: Json) -> Json | None:
    schema: Json | None = ((body.get("output_config") or {}).get("format") or {}).get("schema")
    return schema


def kind(tool: Json) -> str:
    return tool.get("type") or "custom"


def is_server_tool(tool: Json) -> bool:
    return kind(tool).startswith(SERVER_TOOLS)


def is_code_execution(tool: Json) -> bool:
    return kind(tool).startswith("code_execution_")


def is_search(tool: Json) -> bool:
    return kind(tool).startswith("tool_search_tool_")


def code_callable(tool: Json) -> bool:
    return any(caller != "direct" for caller in tool.get("allowed_callers") or ())


def directly_callable(tool: Json) -> bool:
    return "direct" in (tool.get("allowed_callers") or ["direct"])
