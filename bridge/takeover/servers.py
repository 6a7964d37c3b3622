"""Moves Claude Code's MCP servers into the bridge, keeping their environment and their restrictions.

A tool that Claude Code denies is excluded here too. Permission prompts, hooks and subagents' tool lists apply
only to calls that Claude Code makes itself, so a server that any of those covers stays with Claude Code.
"""

import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from ..catalog import Tool
from ..config import Config, Server
from ..config.clients import claude_code
from ..config.clients.base import claude_code_globs
from ..config.files import table
from ..config.globs import api_spelling, selects
from ..config.loading import with_environment
from ..gate import Explanation
from ..gate.policy import NOT_READ_ONLY
from .session import ClaudeCodeSession, rules_in

_TOOL_HOOKS = ("PreToolUse", "PermissionRequest", "PostToolUse")


def take_over(config: Config, session: ClaudeCodeSession, withheld: Collection[str]) -> Config:
    """The config, with each server as Claude Code would run it.

    `withheld` names the variables that Claude Code does not get. Its servers do not get them either.
    """
    reasons = {name: reason for name in config.servers if (reason := _reason_not_to_start(name, session))}
    config = without(config, reasons)
    config.skipped_servers.update(reasons)
    servers = {
        name: _as_in_session(name, server, session, withheld) for name, server in config.servers.items()
    }
    return config.model_copy(update={"servers": servers})


def without(config: Config, names: Collection[str]) -> Config:
    servers = {name: server for name, server in config.servers.items() if name not in names}
    return config.model_copy(update={"servers": servers})


def servers_to_give_back(tools: Iterable[Explanation], session: ClaudeCodeSession) -> dict[str, str]:
    """The servers that must stay with Claude Code, each with its reason. Only offered tools count."""
    reasons: dict[str, str] = {}
    for tool in (each.tool for each in tools if each.effect != "deny"):
        if tool.server not in reasons and (cause := next(_limits_on(tool, session), None)):
            stays = tool.server in session.servers
            outcome = "It stays with Claude Code" if stays else "The bridge cannot apply that"
            reasons[tool.server] = f"{cause}. {outcome}."
    return reasons


def as_permissions(
    config: Config, tools: Iterable[Explanation], servers: Collection[str]
) -> dict[str, list[str]]:
    """What the bridge's config forbids on these servers, as Claude Code's rules."""
    permissions: dict[str, list[str]] = {}
    for name in servers:
        excluded = config.servers[name].exclude_tools
        if not any(glob.startswith("!") for glob in excluded):
            permissions.setdefault("deny", []).extend(f"mcp__{api_spelling(name)}__{g}" for g in excluded)
    for each in tools:
        if each.tool.server in servers and each.effect != "allow" and each.reason != NOT_READ_ONLY.reason:
            permissions.setdefault("deny" if each.effect == "deny" else "ask", []).append(_name_of(each.tool))
    return {effect: rules for effect, rules in permissions.items() if rules}


def _name_of(tool: Tool) -> str:
    return f"mcp__{api_spelling(tool.server)}__{api_spelling(tool.original_name)}"


def _reason_not_to_start(name: str, session: ClaudeCodeSession) -> str | None:
    if name not in session.servers:
        return None
    if name in session.switched_off:
        return "it is switched off in Claude Code."
    denied = [(entry, at) for entries, at in session.values("deniedMcpServers") for entry in _items(entries)]
    lists = [
        at for entry, at in denied if not isinstance(entry, dict) or entry.get("serverName", name) == name
    ]
    lists += [place for _, place in session.values("allowedMcpServers")]
    managed = claude_code.managed_folder() / "managed-mcp.json"
    if policy := next(iter(lists), managed.exists() and managed):
        return f"Claude Code decides by {policy} whether it may run."
    return None


def _as_in_session(
    name: str, server: Server, session: ClaudeCodeSession, withheld: Collection[str]
) -> Server:
    def with_rules(globs: list[str], kind: str) -> list[str]:
        return [
            *globs,
            *(g for rule in session.listed("permissions", kind) for g in claude_code_globs(rule, name)),
        ]

    changes: dict[str, Any] = {
        "exclude_tools": with_rules(server.exclude_tools, "deny"),
        "ask_tools": with_rules(server.ask_tools, "ask"),
    }
    if name in session.servers:
        changes["roots"] = server.roots or session.roots
        if server.command:
            env = {"CLAUDE_PROJECT_DIR": str(session.folder)}
            if claude_code.passes_environment():
                env |= {k: str(v) for each in session.values("env") for k, v in table(*each).items()}
                server = (
                    server if "inherit_env" in server.model_fields_set else with_environment(server, withheld)
                )
            changes["env"] = {k: v for k, v in env.items() if not k.startswith("ANTHROPIC_")} | server.env
    return server.model_copy(update=changes)


def _limits_on(tool: Tool, session: ClaudeCodeSession) -> Iterator[str]:
    name = _name_of(tool)

    def is_named_by(rules: Any) -> bool:
        globs = [glob for rule in rules_in(rules) for glob in claude_code_globs(rule, tool.server)]
        return selects(globs, tool.original_name, api_spelling(tool.original_name))

    for definition, place in session.definitions:
        if is_named_by(definition.get("disallowedTools", definition.get("disallowed-tools"))):
            yield f"{place} disallows {name}"
    if tool.server not in session.servers:
        return
    if tool.always_asks:
        yield f"a person must confirm each call of {name}"
    modes = session.values("permissions", "defaultMode")
    if modes and modes[-1][0] == "plan" and not tool.read_only:
        yield f"the session starts in plan mode, and {name} may write"
    for definition, place in session.definitions:
        # A subagent's tool list cannot be applied to the bridge's tools: the subagent would get all or none
        # of them.
        allowed = rules_in(definition.get("tools"))
        if any(rule == "ToolSearch" or rule.startswith("mcp__") for rule in allowed):
            yield f"{place} lists the tools that a subagent may use"
    for definition, place in (*session.settings, *session.definitions):
        if any(_matches(matcher, name) for matcher in _hook_matchers(definition.get("hooks"))):
            yield f"a hook in {place} runs on {name}"


def _hook_matchers(hooks: Any) -> Iterator[str]:
    if isinstance(hooks, dict):
        for event in _TOOL_HOOKS:
            yield from (
                str(each.get("matcher") or "") for each in _items(hooks.get(event)) if isinstance(each, dict)
            )
    elif hooks:
        yield "*"  # The hooks are in an unknown form, so assume that they match every tool.


def _matches(matcher: str, name: str) -> bool:
    """A hook's matcher is a list of exact names, or else a regular expression."""
    if re.fullmatch(r"[\w|, -]+", matcher):
        return name in re.split(r"[|, ]+", matcher)
    try:
        return matcher == "*" or bool(re.search(matcher, name))
    except re.error:
        return True


def _items(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []
