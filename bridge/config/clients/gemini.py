"""Gemini CLI's `settings.json`, with the user's own settings and the policy files."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from ...jsonio import Json
from ..files import dig, names, read_if_there, table
from ..globs import selects
from ..problems import SourceLocation
from ..variables import Variables
from .base import ClientFile, Part, home, ordered_limits, tool_globs

OWN_KEYS = {"httpUrl", "includeTools", "excludeTools", "trust"}
CONDITIONS = {"argsPattern", "modes", "toolAnnotations", "subagent", "interactive"}
EFFECTS = {"allow": "allow", "ask_user": "ask"}


def is_gemini(path: Path, data: Json) -> bool:
    if "gemini" in f"{path.absolute().parent.name}/{path.name}".lower():
        return True
    servers = data.get("mcpServers")
    return isinstance(servers, dict) and (
        path.name == "settings.json"
        or any(isinstance(entry, dict) and OWN_KEYS & entry.keys() for entry in servers.values())
    )


class GeminiFile(ClientFile):
    @cached_property
    def variables(self) -> Variables:
        return Variables(self.project or Path.cwd(), bare=True)

    @cached_property
    def settings(self) -> list[Part]:
        paths = [folder / "settings.json" for folder in self._folders]
        return [
            *self.parts,
            *((read_if_there(path), SourceLocation(str(path))) for path in paths if path != self.path),
        ]

    @property
    def _folders(self) -> list[Path]:
        """The folders with Gemini CLI's settings, lowest priority first. Empty for a look-alike file."""
        folder = self.path.parent
        return list(dict.fromkeys([folder, home() / ".gemini"])) if folder.name == ".gemini" else []

    def limits(self, name: str, value: Any, place: SourceLocation) -> dict[str, list[str]]:
        by_policy, by_settings = ordered_limits(self._rules_for(name)), super().limits(name, value, place)
        return {field: globs + by_settings[field] for field, globs in by_policy.items()}

    def _rules_for(self, server: str) -> Iterator[tuple[str, str]]:
        for rule, place in self._policy:
            effect = EFFECTS.get(str(rule.get("decision")), "deny")
            # We cannot check a rule's conditions. So a conditional allow is ignored, and a conditional limit
            # becomes "ask".
            if rule.keys() & CONDITIONS:
                if effect == "allow":
                    continue
                effect = "also ask"
            is_ours = selects(names(rule.get("mcpName"), place.at("mcpName")), server)
            for tool in names(rule.get("toolName", "*"), place.at("toolName")):
                if "mcpName" not in rule:
                    yield from ((glob, effect) for glob in tool_globs(tool, "mcp_{}_", server))
                elif is_ours:
                    yield tool, effect

    @cached_property
    def _policy(self) -> list[Part]:
        """The rules, lowest priority first."""
        ranked = []
        for tier, folder in enumerate(self._folders):
            for path in sorted(folder.glob("policies/*.toml")):
                top = SourceLocation(str(path))
                if not isinstance(rules := dig(read_if_there(path), top, "rule") or [], list):
                    raise top.at("rule").error("should be written [[rule]]")
                for index, rule in enumerate(rules):
                    place = top.at("rule", index)
                    if not isinstance(priority := table(rule, place).get("priority", 0), int):
                        raise place.at("priority").error("should be a whole number")
                    ranked.append(((tier, priority, rule.get("decision") != "allow"), (rule, place)))
        return [part for _, part in sorted(ranked, key=lambda each: each[0])]
