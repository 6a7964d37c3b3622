"""The definitions of the bridge's own three tools."""

from collections.abc import Sequence

from .. import prompts
from ..catalog import Tool
from ..config.models import Limits
from ..jsonio import Json

SEARCH, READ, PYTHON = "search_tools", "read_result", "run_python"


def search_tools(overview: str, *, runner: str | None, name: str = SEARCH) -> Json:
    """`runner` is the tool that runs code, if there is one."""
    return _tool(name, prompts.search_tools(overview, runner), query="string")


def read_result(limits: Limits, name: str = READ) -> Json:
    return _tool(name, prompts.read_result(limits.context_chars), id="string", offset="integer")


def run_python(stubs: Sequence[str] = (), name: str = PYTHON, limits: Limits | None = None) -> Json:
    return _tool(name, "\n\n".join([prompts.run_python(limits or Limits()), *stubs]), code="string")


def also_callable(tools: Sequence[Tool]) -> str:
    """For `run_python`: the tools that it can call although they are offered as ordinary ones."""
    names = (f"{tool.name.rpartition('__')[0]}__*" if "__" in tool.name else tool.name for tool in tools)
    return prompts.also_callable(", ".join(dict.fromkeys(names)))


def run_python_on_results(name: str, read_name: str) -> Json:
    """For a client whose tools are all its own."""
    return _tool(name, prompts.run_python_on_results(read_name), code="string")


def run_python_for_client(name: str) -> Json:
    """For a client that loads its MCP tools itself."""
    return _tool(name, prompts.RUN_PYTHON_FOR_CLIENT, code="string")


def _tool(name: str, description: str, **types: str) -> Json:
    """Only the first argument is required."""
    properties = {argument: {"type": kind} for argument, kind in types.items()}
    schema = {"type": "object", "properties": properties, "required": [next(iter(types))]}
    return {"name": name, "description": description, "input_schema": schema}
