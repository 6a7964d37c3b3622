"""Explains the policy to the operator: the decision for each tool, and likely mistakes in the config."""

from dataclasses import dataclass
from typing import Literal

from ..catalog import Catalog, Tool
from ..config.globs import matches
from ..config.models import Config
from ..servers.registry import METHODS
from .catalogs import subject_of, subject_of_request
from .held_back import relabelled_advice
from .policy import NOT_READ_ONLY, Policy, Principal, Subject

ALLOW_FLAG = "--allow GLOB, such as --allow '{}'"
_NAMES_TOLD = 3


@dataclass(frozen=True, slots=True)
class Explanation:
    tool: Tool
    effect: Literal["allow", "ask", "deny", "conditional"]
    reason: str


def explain(policy: Policy, who: Principal, catalog: Catalog) -> list[Explanation]:
    """For each tool, what the policy decides for this caller, and which rule decides it."""
    explanations = []
    for tool in catalog.tools.values():
        plan = policy.plan(who.agent, subject_of(tool), who.groups)
        if not (plan.conditions and plan.visible):
            is_held = (
                plan.otherwise is NOT_READ_ONLY and (tool.server, tool.original_name) in catalog.relabelled
            )
            reason = relabelled_advice([tool]) if is_held else plan.otherwise.reason
            explanations.append(Explanation(tool, plan.otherwise.effect, reason))
            continue
        steps = "; ".join(rule.decision.reason for rule in plan.conditions)
        rest = "it is refused" if plan.otherwise.effect == "deny" else plan.otherwise.reason
        explanations.append(Explanation(tool, "conditional", f"{steps}; otherwise {rest}"))
    return explanations


def warnings(config: Config, policy: Policy, catalog: Catalog, how_to_allow: str = ALLOW_FLAG) -> list[str]:
    """Settings that have no effect, and tools that nobody can call because they are not read-only."""
    tools = list(catalog.tools.values())
    subjects = [subject_of_request(server, method) for server in config.servers for method in METHODS]
    subjects += map(subject_of, tools)
    used = {rule.label for subject in subjects for rule in policy.covering(subject)}
    rated = {id(limit) for subject in subjects for limit in policy.rating(subject)}
    # These servers list their tools only to a user.
    unlisted = tuple(f"{name}__" for name, server in config.servers.items() if server.per_user)
    found = [
        f"{rule.label} ({rule.source.effect} {', '.join(rule.source.tools)}) matches no tool"
        for rule in policy.rules
        if rule.label not in used and not any(glob.startswith(unlisted) for glob in rule.source.tools)
    ]
    found += [
        f"rate limit {number} ({', '.join(limit.tools)}) matches no tool"
        for number, limit in enumerate(config.rate_limits, 1)
        if limit.calls and id(limit) not in rated
    ]
    strays: dict[tuple[str, str], str] = {}
    for tool in tools:
        if isinstance(declared := tool.input_schema.get("properties"), dict):
            for rule in policy.covering(subject_of(tool)):
                for argument in sorted(rule.checks.keys() - declared.keys()):
                    strays.setdefault((rule.label, argument), tool.name)
    found += [
        f"{label} limits the argument {argument!r}, which {name} does not declare"
        for (label, argument), name in strays.items()
    ]
    known = {*config.servers, *(tool.server for tool in tools)}
    found += [
        f"{glob!r} in the servers of agent {name!r} matches no server"
        for name, agent in config.agents.items()
        for glob in agent.servers or ()
        if not any(matches(server, glob) for server in known)
    ]
    names_in_use = {name for tool in tools for name in (tool.name, tool.full_name)}
    found += [
        f"[tools.{name}] matches no tool"
        for name, override in config.tools.items()
        if override.read_only is not None and name not in names_in_use and not name.startswith(unlisted)
    ]
    left_out = [tool for tool in tools if _is_left_out(config, policy, subject_of(tool))]
    if relabelled := [tool for tool in left_out if (tool.server, tool.original_name) in catalog.relabelled]:
        found.append(relabelled_advice(relabelled))
        left_out = [tool for tool in left_out if (tool.server, tool.original_name) not in catalog.relabelled]
    if left_out:
        names = ", ".join(tool.name for tool in left_out[:_NAMES_TOLD]) + (
            ", …" * (len(left_out) > _NAMES_TOLD)
        )
        count = "1 tool is" if len(left_out) == 1 else f"{len(left_out)} tools are"
        found.append(
            f"{count} left out for not being marked read-only ({names}). "
            f"Let tools in with {how_to_allow.format(left_out[0].server + '__*')}"
        )
    return found


def _is_left_out(config: Config, policy: Policy, subject: Subject) -> bool:
    """Whether nobody can call a tool, only because it is not marked read-only."""
    agents: list[str | None] = [*config.agents] or [None]
    plans = [policy.plan(agent, subject) for agent in agents]
    plans = [plan for plan in plans if plan.otherwise.rule != "servers"]
    return (
        bool(plans)
        and all(plan.otherwise is NOT_READ_ONLY and not plan.visible for plan in plans)
        and not any(rule.source.groups for rule in policy.covering(subject))
    )
