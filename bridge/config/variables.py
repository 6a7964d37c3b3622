"""The variables inside a config's strings."""

import os
import re
from collections.abc import Container, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .files import once, read_text, resolve
from .problems import SourceLocation

MAX_DEPTH = 100
NAME = r"[A-Za-z_][A-Za-z0-9_]*"
# A default may hold a variable of its own, as in ${A:-${B}}.
BRACED = r"(?P<braced>(?:[^{}]|\{[^{}]*+\})*+)\}"
REFERENCE = re.compile(rf"\$\$\{{|\$\{{(?:{BRACED})?|\$(?P<bare>{NAME})")
ENVIRONMENT = re.compile(rf"(?:env:)?(?P<name>{NAME}(?:\(x86\))?)(?::-(?P<default>.*))?", re.DOTALL)


def lookup(name: str, values: Mapping[str, str], place: SourceLocation) -> str:
    if name not in values:
        raise place.error(f"the variable {name} is not set")
    return values[name]


def names_in(text: str) -> list[str]:
    """The environment variables that a config file refers to."""
    return list(dict.fromkeys(re.findall(rf"\$\{{(?:env:)?({NAME})", text)))


@dataclass(frozen=True)
class Variables:
    workspace: Path
    # Whether $NAME counts as well as ${NAME}.
    bare: bool = False
    # Variables that are left unexpanded if they are not set, because the server will expand them itself.
    deferred: Container[str] = ()

    def expand(self, value: Any, place: SourceLocation) -> Any:
        if len(place.keys) > MAX_DEPTH:
            raise SourceLocation(place.source, place.keys[:3]).error("is nested too deeply")
        if isinstance(once(value, place), dict):
            return {key: self.expand(item, place.at(key)) for key, item in value.items()}
        if isinstance(value, list):
            return [self.expand(item, place.at(index)) for index, item in enumerate(value)]
        if isinstance(value, str):
            return self.fill(value, place)
        return value

    def fill(self, text: str, place: SourceLocation) -> str:
        """Clients with a syntax of their own override this."""
        return REFERENCE.sub(lambda match: self._replace(match, place), text)

    def _replace(self, match: re.Match[str], place: SourceLocation) -> str:
        if match[0] == "$${":
            return "${"
        reference = match["bare"] or match["braced"] or ""
        # The $word in pa$word is more likely text than a variable that is not set.
        if match["bare"] and not (self.bare and (reference.isupper() or reference in os.environ)):
            return match[0]
        if (value := self._editor_variable(reference, place)) is not None:
            return value
        variable = ENVIRONMENT.fullmatch(reference)
        if not variable:
            raise place.error("has a ${…} that is not a known kind of variable; write $${ for a plain ${")
        name, value = variable["name"], os.environ.get(variable["name"])
        if not value and variable["default"] is not None:
            return str(self.expand(variable["default"], place))
        return match[0] if value is None and name in self.deferred else lookup(name, os.environ, place)

    def _editor_variable(self, reference: str, place: SourceLocation) -> str | None:
        match reference.partition(":"):
            case ("userHome", "", ""):
                return os.path.expanduser("~")
            case ("workspaceFolder" | "workspaceRoot", "", ""):
                return str(self.workspace)
            case ("workspaceFolderBasename", "", ""):
                return self.workspace.name
            case ("pathSeparator" | "/", "", ""):
                return os.sep
            case ("CLAUDE_PROJECT_DIR", "", ""):
                return os.environ.get(reference, str(self.workspace))
            case ("file", ":", path) if not path.startswith("-"):
                return read_text(resolve(self.expand(path, place), self.workspace), place).strip()
            case ("input", ":", prompt) if not prompt.startswith("-"):
                name = "BRIDGE_INPUT_" + re.sub(r"[^A-Z0-9]", "_", prompt.upper())
                if name not in os.environ:
                    raise place.error(f"the bridge cannot prompt for ${{{reference}}}; set {name}")
                return os.environ[name]
        return None


class NoVariables(Variables):
    """For a client that takes every string as it is written."""

    def fill(self, text: str, place: SourceLocation) -> str:
        return text
