"""Finding the config file, and merging it with variables and flags."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..jsonio import Json
from . import overrides
from .checks import check_config
from .clients import Imported, import_servers
from .files import is_json, names, parse_toml, read_text, resolve, table
from .models import Config
from .paths import SCHEME, config_dir
from .problems import Keys, Place, report, validate
from .variables import Variables


def config_path(path: Path | str | None = None) -> Path | None:
    """The file in use. The working directory is never searched: a config names programs to run."""
    if named := path or os.environ.get("BRIDGE_CONFIG"):
        return Path(os.path.expanduser(named))
    found = (config_dir() / name for name in ("bridge.toml", "mcp.json"))
    return next(filter(os.path.lexists, found), None)


def load_config(path: Path | str | None = None, *, allow: Sequence[str] = (), **flags: Any) -> Config:
    """`flags` are top-level settings, with None for one that was not given. `upstream` is the URL."""
    path = config_path(path)
    top = Place(str(path or "settings"))
    given = overrides.collect(flags)
    imported = Imported()
    data = _read(path, top, given, imported) if path else {}
    places: dict[Keys, Place] = {override.keys: override.place for override in given}

    def locate(keys: Keys) -> Place:
        known = next((keys[:end] for end in range(len(keys), 0, -1) if keys[:end] in places), None)
        return places[known].at(*keys[len(known) :]) if known else top.at(*keys)

    for override in given:
        _parent(data, override.keys, top)[override.keys[-1]] = override.value
    globs = list(allow) or overrides.split(os.environ.get("BRIDGE_ALLOW", ""))
    if globs and isinstance(rules := data.setdefault("rules", []), list):
        places["rules", len(rules)] = Place("--allow" if allow else "BRIDGE_ALLOW")
        rules.append({"effect": "allow", "tools": globs})

    config = validate(Config, data, locate)
    report(check_config(config), locate)
    for name, server in config.servers.items():
        imported.add(name, server, locate(("servers", name)))
    if imported.servers:
        config = config.model_copy(update={"servers": imported.servers})
    for name, reason in imported.skipped.items():
        if name not in config.servers:
            config.skipped_servers[name] = reason
    return config


def _read(path: Path, top: Place, given: list[overrides.Override], imported: Imported) -> Json:
    text = read_text(path, top)
    if is_json(path, text):
        import_servers(path, text, imported)
        return {}
    data: Json = parse_toml(path, text)
    if isinstance(data.get("upstream"), str):
        data["upstream"] = {"url": data["upstream"]}
    # What is overridden need not have its variables set.
    for override in given:
        _parent(data, override.keys, top).pop(override.keys[-1], None)
    folder = path.absolute().parent
    data = dict(Variables(folder).expand(data, top))
    for index, name in enumerate(names(data.pop("import", None), top.at("import"))):
        file, place = resolve(name, folder), top.at("import", index)
        if not is_json(file, text := read_text(file, place)):
            raise place.error("should be an MCP client's JSON file")
        import_servers(file, text, imported)
    _anchor_paths(data, folder, top)
    return data


def _parent(data: Json, keys: tuple[str, ...], place: Place) -> Json:
    """The table that holds a setting, made if it is not there."""
    for key in keys[:-1]:
        place = place.at(key)
        data[key] = table(data.get(key), place)
        data = data[key]
    return data


def _anchor_paths(data: Json, folder: Path, top: Place) -> None:
    """A path in the file means the same wherever the bridge is started."""
    servers = table(data.get("servers"), top.at("servers")).values()
    for section, key in ((data, "store"), (data, "audit_log"), *((server, "cwd") for server in servers)):
        value = section.get(key) if isinstance(section, dict) else None
        if value and isinstance(value, str) and not SCHEME.match(value):
            section[key] = str(resolve(value, folder))
