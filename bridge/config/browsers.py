"""Tells from a browser server's settings where its profile is. The names are those that Playwright MCP
and Chrome DevTools MCP use.
"""

import re
from contextlib import suppress
from pathlib import Path

from .models import Server
from .paths import state_dir

_RUNNING_FLAG = re.compile(
    r"(?<!\S)(?:--(?:(?:cdp-|remote-|ws-?)?endpoint|extension|browser-?url|auto-?connect)(?![\w-]|=false)"
    r"|-[uw](?=[ =](?:http|ws)s?://))",
    re.I,
)
_RUNNING_VARIABLES = ("PLAYWRIGHT_MCP_CDP_ENDPOINT", "PLAYWRIGHT_MCP_EXTENSION")
_SHARING_KEY = re.compile(
    r"\b(user-?data-?dir|(?:cdp|remote|ws)-?endpoint|extension|browser-?url|auto-?connect)"
    r'(?:"\s*:|\s*=)(?!\s*(?:false|null))',
    re.I,
)
_PROFILE_FLAG = re.compile(r"(--(?:chrome-?arg=--)?user-?data-?dir)(=.*)?", re.I)
_PROFILE_VARIABLE = "PLAYWRIGHT_MCP_USER_DATA_DIR"


def owner_file() -> Path:
    """Records whose the saved profiles are."""
    return state_dir() / "browser-owner"


def shared_browser(server: Server) -> str | None:
    """The setting by which all of this server's processes reach one browser or one profile."""
    if server.url:
        return None
    env = server.inherited() | server.env
    if found := _RUNNING_FLAG.search(" ".join(server.args)):
        return found[0]
    for argument in server.args:
        # In a command line for a shell, the folder cannot be replaced.
        if not _PROFILE_FLAG.fullmatch(argument) and (found := _PROFILE_FLAG.search(argument)):
            return found[1]
    if name := next((name for name in _RUNNING_VARIABLES if _is_on(env.get(name))), None):
        return name
    if path := _config_file(server.args) or env.get("PLAYWRIGHT_MCP_CONFIG"):
        # The server itself reports a file that it cannot read.
        with suppress(OSError, ValueError):
            if found := _SHARING_KEY.search(Path(server.cwd or "", path).read_text("utf-8")):
                return f"{found[1]} in {path}"
    return None


def starts_with_logins(server: Server) -> bool:
    """Whether each of its new profiles is filled from one file of cookies."""
    is_in_env = "PLAYWRIGHT_MCP_STORAGE_STATE" in server.inherited() | server.env
    return is_in_env or "--storage-state" in " ".join(server.args)


def needs_temporary_profile(server: Server) -> bool:
    """False for a server that keeps no profile, and where the bridge has no say in which one it uses."""
    env = server.inherited() | server.env
    is_isolated = "--isolated" in server.args or _is_on(env.get("PLAYWRIGHT_MCP_ISOLATED"))
    return not (server.url or is_isolated or shared_browser(server))


def with_profile(server: Server, folder: Path) -> Server:
    """The server with this folder in place of any profile that its settings name."""
    args = list(server.args)
    for index, argument in enumerate(server.args):
        if (flag := _PROFILE_FLAG.fullmatch(argument)) and flag[2]:
            args[index] = f"{flag[1]}={folder}"
        elif flag:
            args[index + 1 : index + 2] = [str(folder)]
    is_named = _PROFILE_VARIABLE in server.inherited() | server.env
    env = server.env | {_PROFILE_VARIABLE: str(folder)} if is_named else server.env
    return server.model_copy(update={"args": args, "env": env})


def _is_on(value: str | None) -> bool:
    return value not in (None, "", "0", "false")


def _config_file(args: list[str]) -> str | None:
    for before, argument in zip(["", *args], args, strict=False):
        if before == "--config" or argument.startswith("--config="):
            return argument.removeprefix("--config=")
    return None
