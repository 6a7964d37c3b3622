"""The servers that `init` finds in clients' files, and the `bridge.toml` that imports them."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import tomli_w

from ..config import Config, Server
from ..config.clients import Imported, import_servers, is_client_file
from ..config.clients.base import NoServersError, home
from ..config.files import parse, read_text
from ..config.loading import ready_to_start
from ..config.problems import SourceLocation
from ..errors import ConfigError
from ..gate import Scrubber
from ..jsonio import Json

_HEADER = """\
# Written by `ptc-bridge init`. The servers stay defined in your clients' files, with their secrets.
# A tool that no rule names runs only if its server marks it read-only. `ptc-bridge tools` lists them.

"""


@dataclass(frozen=True)
class Found:
    name: str
    server: Server
    path: Path
    client: str

    @property
    def target(self) -> str:
        """The program that it runs or the address that it reaches, without secrets."""
        server = self.server
        text = server.url or shlex.join([server.command or "", *server.args])
        return Scrubber(Config(servers={self.name: server}))(text)

    def repeats(self, other: "Found") -> bool:
        fields = ("command", "args", "env", "url", "headers")
        return self.name == other.name or all(
            getattr(self.server, f) == getattr(other.server, f) for f in fields
        )


def find_servers(files: Mapping[Path, str]) -> tuple[list[Found], list[str]]:
    """The servers that can be used, and what is wrong with the other entries and files."""
    found, problems = [], []
    for path, client in files.items():
        imported = Imported()
        try:
            data = parse(path, text := read_text(path, SourceLocation(str(path))))
            if not is_client_file(path, text, data):
                raise ConfigError(f"{path}: should be an MCP client's file")
            import_servers(path, text, data, imported)
        except NoServersError:
            continue
        except ConfigError as error:
            problems.append(str(error))
        problems += [f"Server {name!r} is left out: {reason}" for name, reason in imported.skipped.items()]
        servers = ready_to_start(imported, is_shared=False)
        found += [
            Found(name, server, path, client) for name, server in servers.items() if not _is_bridge(server)
        ]
    return found, problems


def _is_bridge(server: Server) -> bool:
    """A client that already uses the bridge has it as a server, and it must not start itself."""
    return any(Path(word).stem == "ptc-bridge" for word in (server.command or "", *server.args)) and (
        "mcp" in server.args
    )


def short_path(path: Path) -> str:
    path = path.absolute()
    return f"~/{path.relative_to(home()).as_posix()}" if path.is_relative_to(home()) else str(path)


def config_text(
    chosen: Sequence[Found], rules: Mapping[str, Sequence[str]], settings: Mapping[str, Json]
) -> str:
    """`rules` has the tools for each effect, and `settings` what to add to each server."""
    imports = [
        {"file": short_path(path), "servers": [each.name for each in chosen if each.path == path]}
        for path in dict.fromkeys(each.path for each in chosen)
    ]
    tables = [f"[[import]]\n{tomli_w.dumps(each)}" for each in imports]
    tables += [tomli_w.dumps({"servers": {name: fields}}) for name, fields in settings.items()]
    tables += [
        f"[[rules]]\n{tomli_w.dumps({'effect': effect, 'tools': tools})}"
        for effect, tools in rules.items()
        if tools
    ]
    return _HEADER + "\n".join(tables).replace("${", "$${")
