"""The bridge's own three tools, in the words that the model reads."""

from collections.abc import Sequence

from ..catalog import Tool
from ..config.models import Limits
from ..jsonio import Json
from ..sandbox import sandbox_note

SEARCH, READ, PYTHON = "search_tools", "read_result", "run_python"

_SCRIPT_ADVICE = "Do the whole job in one script, with asyncio.gather for independent calls."


def search_tools(overview: str, *, runner: str | None, name: str = SEARCH) -> Json:
    """`runner` is the tool that runs code, if there is one."""
    use = f"load them to call from {runner}" if runner else "load them"
    advice = f" {_SCRIPT_ADVICE}" if runner == "code_execution" else ""
    return _tool(
        name,
        f"Find tools by keywords or exact names, and {use}. `NAME*` lists a server's tools. "
        f"Search before you say that you cannot do something.{advice}\n{overview}",
        {"query": {"type": "string"}},
    )


def read_result(name: str = READ) -> Json:
    return _tool(
        name,
        "Get all of a result that was cut or held an image, by its id. With an offset, one page.",
        {"id": {"type": "string"}, "offset": {"type": "integer"}},
    )


def run_python(stubs: Sequence[str] = (), name: str = PYTHON, limits: Limits | None = None) -> Json:
    description = (
        "Run Python that calls tools: `await name({...})` returns a str or raises ToolError. "
        f"{_SCRIPT_ADVICE} You see only what you print, so print only what you need. "
        "`list_resources({})` and `read_resource({server, uri})` reach MCP resources. "
        f"Variables last between runs. {sandbox_note(limits or Limits())}"
    )
    return _tool(name, "\n\n".join([description, *stubs]), {"code": {"type": "string"}})


def also_callable(tools: Sequence[Tool]) -> str:
    """For `run_python`: the tools that it can call although they are offered as ordinary ones."""
    names = dict.fromkeys(
        f"{tool.name.rpartition('__')[0]}__*" if "__" in tool.name else tool.name for tool in tools
    )
    return f"It can also call your tools {', '.join(names)}."


def run_python_on_results(name: str, read_name: str) -> Json:
    """For a client whose tools are all its own."""
    description = (
        f'Run Python to query a cut result: `await {read_name}({{"id": ...}})` returns its original text. '
        "You see only what you print. It has the standard library, and none of your other tools or files."
    )
    return _tool(name, description, {"code": {"type": "string"}})


def run_python_for_client(name: str) -> Json:
    """For a client that loads its MCP tools itself. It is short, as it is loaded only once it is paid for."""
    description = (
        "Run Python that calls your loaded mcp__* tools (write - as _): `await name({...})` returns a str. "
        "Use it for many calls, with asyncio.gather, or large results. You see only what you print. "
        "Standard library only; none of the user's files."
    )
    return _tool(name, description, {"code": {"type": "string"}})


def _tool(name: str, description: str, properties: Json) -> Json:
    schema = {"type": "object", "properties": properties, "required": [next(iter(properties))]}
    return {"name": name, "description": description, "input_schema": schema}
