"""Continue's `config.yaml`, and the YAML files in its `mcpServers` folders."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from ...jsonio import Json
from ..files import TWICE, names, read_dotenv, read_if_there, table
from ..problems import SourceLocation
from ..variables import Variables, lookup
from .base import ClientFile, Entries, Part, home, tool_globs
from .entry import milliseconds

REFERENCE = re.compile(r"\$\{\{([^{}]*)\}\}")
UNSUPPORTED_OPTIONS = ("clientCertificate", "caBundlePath", "proxy")


def user_folder() -> Path:
    return Path(os.environ.get("CONTINUE_GLOBAL_DIR") or home() / ".continue")


@dataclass(frozen=True)
class _Variables(Variables):
    secrets: Mapping[str, str] = field(default_factory=dict)

    def fill(self, text: str, place: SourceLocation) -> str:
        def value(match: re.Match[str]) -> str:
            kind, _, name = match[1].strip().partition(".")
            if kind != "secrets":
                raise place.error("has a ${{ … }} that is not one of the secrets")
            return lookup(name, self.secrets, place)

        return REFERENCE.sub(value, text)


class ContinueFile(ClientFile):
    own_keys: ClassVar = {"connectionTimeout": "connect_timeout"}

    @cached_property
    def variables(self) -> Variables:
        workspace = self.project or Path.cwd()
        # A later file wins.
        paths = [user_folder() / ".env", workspace / ".continue" / ".env", workspace / ".env"]
        files = [read_dotenv(path, self.top) for path in paths if path.is_file() and "${{" in str(self.data)]
        return _Variables(workspace, secrets={k: v for each in (os.environ, *files) for k, v in each.items()})

    @cached_property
    def settings(self) -> list[Part]:
        path = user_folder() / "permissions.yaml"
        return [(read_if_there(path), SourceLocation(str(path)))]

    def entries(self) -> Entries:
        entries: Entries = {}
        for index, value in enumerate(self.data["mcpServers"]):
            name = (value.get("name") or value.get("uses")) if isinstance(value, dict) else None
            name = name if isinstance(name, str) else f"{self.path.name}[{index}]"
            place = self.top.at("mcpServers", index)
            # A list has an order, so the first of one name is used, and a later one is reported.
            if entries.setdefault(name, (value, place))[0] != value:
                entries[f"{name}[{index}]"] = TWICE, place.at("name")
        return entries

    def limits(self, name: str, value: Any, place: SourceLocation) -> dict[str, list[str]]:
        """Continue's CLI uses a tool's bare name, and its editor extension prefixes the server's name."""
        [(permissions, top)] = self.settings
        server = re.sub(r"[^a-z0-9]+", "_", name.lower()).strip("_")

        def globs(key: str) -> list[str]:
            patterns = [rule.partition("(")[0] for rule in names(permissions.get(key), top.at(key))]
            return list(
                dict.fromkeys(g for each in patterns for g in (each, *tool_globs(each, "{}_", server)))
            )

        return {"exclude_tools": globs("exclude"), "ask_tools": globs("ask")}

    def take_own_keys(self, entry: Json, place: SourceLocation) -> Json:
        if "uses" in entry:
            raise place.error("it comes from Continue's hub; write out its command or url")
        if "name" not in entry:
            raise place.error("needs a name")
        seconds = milliseconds(entry.pop("connectionTimeout", 0), place.at("connectionTimeout")) / 1000
        more: Json = {"connect_timeout": seconds or None}
        if "url" not in entry:
            return more
        at = place.at("requestOptions")
        options = table(entry.pop("requestOptions", None), at)
        for key in UNSUPPORTED_OPTIONS:
            if options.get(key):
                raise at.at(key).error("is not something that the bridge sets for one server")
        key = self.variables.expand(entry.pop("apiKey", None), place.at("apiKey"))
        headers = table(self.variables.expand(options.get("headers"), at.at("headers")), at.at("headers"))
        headers = {name: value for name, value in headers.items() if value is not None}
        return more | {"headers": ({"Authorization": f"Bearer {key}"} if key else {}) | headers}
