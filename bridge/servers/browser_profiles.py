"""Keeps a browser's profile, and so its logins, to one person. Everyone else gets a temporary one."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import structlog

from ..config.browsers import owner_file, with_profile
from ..config.models import Server
from ..scope import Scope

log = structlog.get_logger()

# The variables that tell a program where to keep its data.
_HOMES = ("HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME")
_WINDOWS_HOMES = ("USERPROFILE", "APPDATA", "LOCALAPPDATA")
# Older versions of Playwright keep their profiles here, beside the installed browsers.
_PLAYWRIGHT = "ms-playwright"
# The folders in a home that hold one folder for each program.
_DATA_FOLDERS = {".cache", ".config", ".local", "share", "state", "Library", "Caches", "Application Support"}
_PROFILE_NAME = re.compile(r"browser|chrom|firefox|mozilla|playwright|profile|[-_]mcp", re.I)


def owns_profile(scope: Scope, *, is_personal: bool, claims: bool) -> bool:
    """Whether this caller may use the profile that browser servers have on this machine.

    An end user never may. Of other callers, all may if the bridge `is_personal`. Otherwise only one may:
    the first that ever `claims` it. That one is known by its whole scope, which covers its credential,
    since anyone can send another's account or device id.
    """
    if scope.user or scope.has_end_user or scope.credentials:
        return False
    if is_personal:
        return True
    path = owner_file()
    try:
        if claims and not path.exists():
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with suppress(FileExistsError), open(path, "x", opener=_owner_only) as file:
                file.write(scope.id)
        return path.exists() and path.read_bytes() == scope.id.encode()
    except OSError as error:
        log.warning("browser profile not used", file=str(path), error=error.strerror)
        return False


def _owner_only(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def with_temporary_profile(server: Server, env: Mapping[str, str], folder: Path) -> Server:
    """The server with a home in `folder` that has no browser profile. `env` is what its process would get.

    The home links to all else in the real one, where npx, uvx and version managers find their files.
    """
    homes = {"HOME": str(Path.home())} | {
        name: env[name] for name in _HOMES + _WINDOWS_HOMES if env.get(name)
    }
    for name, real in homes.items():
        _link_all_but_profiles(Path(server.cwd or "", real).absolute(), folder / name)
    moved = with_profile(server, folder / "profile")
    return moved.model_copy(update={"env": moved.env | {name: str(folder / name) for name in homes}})


def _link_all_but_profiles(real: Path, copy: Path) -> None:
    copy.mkdir()
    for entry in real.iterdir() if os.access(real, os.R_OK) else ():
        if entry.name in (*_DATA_FOLDERS, _PLAYWRIGHT) and os.path.isdir(entry):
            _link_all_but_profiles(entry, copy / entry.name)
        elif not _may_hold_profile(entry):
            (copy / entry.name).symlink_to(entry)


def _may_hold_profile(entry: Path) -> bool:
    if entry.parent.name == _PLAYWRIGHT:
        return entry.name.startswith("mcp-")
    return bool(_PROFILE_NAME.search(entry.name)) and os.path.isdir(entry)
