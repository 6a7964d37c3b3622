"""Settings from `BRIDGE_*` variables and from flags."""

import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, get_args, get_origin

from pydantic import BaseModel, SecretStr

from .models import Config, Section
from .problems import SourceLocation


class Override(NamedTuple):
    keys: tuple[str, ...]
    value: Any
    place: SourceLocation


def variables(model: type[BaseModel] = Config, *above: str) -> Iterator[tuple[str, tuple[str, ...], bool]]:
    """For each scalar or list setting: its variable, its keys, and whether it is a list."""
    for name, field in model.model_fields.items():
        kind, keys = field.annotation, (*above, name)
        if get_origin(kind) is None and isinstance(kind, type) and issubclass(kind, Section):
            yield from variables(kind, *keys)
        elif get_origin(kind) not in (dict, list) or get_args(kind) in ((str,), (SecretStr,)):
            yield "_".join(("BRIDGE", *keys)).upper(), keys, get_origin(kind) is list


def split(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def from_environment() -> Iterator[Override]:
    for name, keys, is_list in (*variables(), ("BRIDGE_UPSTREAM", ("upstream", "url"), False)):
        # Stripped, as a secret made from a file often ends in a newline.
        if text := os.environ.get(name, "").strip():
            yield Override(keys, split(text) if is_list else text, SourceLocation(name))
    # Here empty does not mean unset: that would turn authentication off.
    if (token := os.environ.get("BRIDGE_TOKEN")) is not None:
        yield Override(("agents", "default", "token"), token.strip(), SourceLocation("BRIDGE_TOKEN"))


def from_flags(flags: Mapping[str, Any], spell: Callable[[str], str]) -> Iterator[Override]:
    for name, value in flags.items():
        place = SourceLocation(spell(name))
        if name == "upstream" and isinstance(value, str):
            yield Override((name, "url"), value, place)
        elif isinstance(value, dict):
            yield from (Override((name, key), item, place.at(key)) for key, item in value.items())
        elif value is not None:
            yield Override((name,), value, place)


def collect(flags: Mapping[str, Any], spell: Callable[[str], str]) -> list[Override]:
    """The override that wins for each setting."""
    winners = {override.keys: override for override in (*from_environment(), *from_flags(flags, spell))}
    if (port := winners.get(("port",))) and str(port.value).startswith("tcp://"):
        raise port.place.error(
            'should be a number, not a tcp:// address. Kubernetes sets this for a Service named "bridge": '
            "set BRIDGE_PORT yourself, or set enableServiceLinks: false on the pod"
        )
    return list(winners.values())
