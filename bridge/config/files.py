"""Reads config files in JSON, TOML or YAML into plain data, with errors that name the place."""

import io
import json
import os
import re
import tomllib
from pathlib import Path
from typing import Any

from ..errors import ConfigError
from ..jsonio import Json
from .models import MB
from .problems import SourceLocation

MAX_FILE_BYTES = 64 * MB
LANGUAGES = {".toml": "TOML", ".json": "JSON", ".jsonc": "JSON", ".yaml": "YAML", ".yml": "YAML"}

# Replaces the value of a duplicated key. That is an error only if we go on to read the key.
TWICE = object()

STRING = r'("(?:[^"\\\n]++|\\.)*+"?)'
COMMENT = re.compile(STRING + r"|//[^\n]*|/\*(?s:.*?)(?:\*/|\Z)")
TRAILING_COMMA = re.compile(STRING + r"|,(?=\s*+[}\]])")

# What pasting from a web page, or from Windows, leaves on the line that fails.
SYNTAX_HINTS = {
    "^```": "remove the ``` lines",
    "\xa0": "replace the no-break spaces on that line with plain ones",
    "[\u201c\u201d]": "replace the curly quotes on that line with straight ones",
    r"[A-Za-z]:\\[^\\]": "double each backslash in a Windows path",
}


def resolve(path: str | Path, folder: Path) -> Path:
    """A path as a config file in `folder` means it."""
    return folder / os.path.expanduser(path)


def read_text(path: Path, place: SourceLocation) -> str:
    """`place` is where the file was named."""
    name = "the file" if place.source == str(path) else path
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_FILE_BYTES + 1)
    except UnicodeDecodeError:
        raise place.error(f"{name} is not UTF-8 text; save it as UTF-8") from None
    except (OSError, ValueError) as error:
        raise place.error(f"cannot read {name}: {getattr(error, 'strerror', error)}") from None
    if len(text) > MAX_FILE_BYTES:
        raise place.error(f"{name} is larger than {MAX_FILE_BYTES // MB} MB")
    return text


def language(path: Path, text: str) -> str:
    if known := LANGUAGES.get(path.suffix.lower()):
        return known
    if text.lstrip().startswith(("{", "/")):
        return "JSON"
    return "YAML" if re.search(r"^(mcpServers|extensions):", text, re.MULTILINE) else "TOML"


def parse(path: Path, text: str) -> Json:
    if (found := language(path, text)) == "YAML":
        from .yaml_files import parse_yaml

        return parse_yaml(path, text)
    return parse_json(path, text) if found == "JSON" else parse_toml(path, text)


def read_if_there(path: Path) -> Json:
    """The data of a file that a client may keep beside its config. One that cannot be read is an error."""
    text = read_text(path, SourceLocation(str(path))) if os.path.exists(path) else ""
    return parse(path, text) if text.strip() else {}


def read_dotenv(path: Path, place: SourceLocation) -> dict[str, str]:
    from dotenv import dotenv_values

    values = dotenv_values(stream=io.StringIO(read_text(path, place)), interpolate=False)
    return {key: value for key, value in values.items() if value is not None}


def parse_toml(path: Path, text: str) -> Json:
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise ConfigError(f"{path}: is nested too deeply") from None
    except ValueError as error:
        raise syntax_error(path, "TOML", text, str(error)) from None


def parse_json(path: Path, text: str) -> Json:
    """JSON as editors allow it, with comments and trailing commas.

    Those are blanked out, so that the standard parser does the rest. Unlike msgspec it gives lines and
    columns, shows repeated keys, and reads the lone surrogates that Claude Code leaves in its file.
    """
    for extra in (COMMENT, TRAILING_COMMA):
        text = extra.sub(lambda match: match[1] or re.sub(".", " ", match[0]), text)
    try:
        # A version such as 1.10, left unquoted among a server's arguments, keeps its digits.
        data = json.loads(text, object_pairs_hook=object_from, parse_float=str)
    except RecursionError:
        raise ConfigError(f"{path}: is nested too deeply") from None
    except ValueError as error:
        raise syntax_error(path, "JSON", text, str(error)) from None
    return table(data, SourceLocation(str(path)))


def syntax_error(path: Path, language: str, text: str, error: str) -> ConfigError:
    cause = re.sub(r" \(char \d+\)", "", error) if text.strip() else "the file is empty"
    if number := re.search(r"line (\d+)", cause):
        # YAML often notices a mistake only on the next line.
        at = int(number[1])
        line = "\n".join(text.split("\n")[max(at - (2 if language == "YAML" else 1), 0) : at])
        cause += next((f"; {hint}" for pattern, hint in SYNTAX_HINTS.items() if re.search(pattern, line)), "")
    return ConfigError(f"{path}: not valid {language}: {cause}")


def object_from(pairs: list[tuple[str, Any]]) -> Json:
    data: Json = {}
    for key, value in pairs:
        data[key] = TWICE if key in data and data[key] != value else value
    return data


def once(value: Any, place: SourceLocation) -> Any:
    if value is TWICE:
        raise place.error("is given twice")
    return value


def table(value: Any, place: SourceLocation) -> Json:
    """None is an empty table."""
    if not isinstance(once(value, place), dict | None):
        raise place.error("should be a table of names and values")
    return value or {}


def dig(data: Any, place: SourceLocation, *keys: str | int) -> Any:
    """The value under these keys of nested tables, or None."""
    for depth, key in enumerate(keys, 1):
        data = once(data.get(key), place.at(*keys[:depth])) if isinstance(data, dict) else None
    return data


def merged(below: Any, above: Any) -> Any:
    """One layer of settings laid over another, table by table."""
    if not (isinstance(below, dict) and isinstance(above, dict)):
        return above
    return below | {key: merged(below.get(key), value) for key, value in above.items()}


def names(value: Any, place: SourceLocation) -> list[str]:
    """None is an empty list, and one name is a list of one."""
    items = [value] if isinstance(once(value, place), str) else [] if value is None else value
    if not isinstance(items, list) or not all(isinstance(item, str) for item in items):
        raise place.error("should be a list of names, in quotes")
    return items
