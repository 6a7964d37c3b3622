"""Keeps web pages out: one could otherwise reach a loopback port by DNS rebinding or a plain POST."""

from collections.abc import Mapping
from functools import lru_cache
from urllib.parse import urlsplit

from ...config import Config
from ...config.checks import is_loopback
from ...errors import RequestError


def check_origin(config: Config, headers: Mapping[str, str]) -> None:
    host, origin = headers.get("host", ""), headers.get("origin")
    # Accept any host name if we listen beyond loopback and `allowed_hosts` is empty. Every request then needs
    # a token, and the bridge cannot know its own names.
    any_name = not (is_loopback(config.host) or config.allowed_hosts)
    name = _parts(f"//{host}")[1]
    if not (any_name or is_loopback(name) or _is_allowed(config, host, name)):
        raise RequestError(403, f"The Host {host[:100]!r} is not the bridge's. Add it to allowed_hosts.")
    if origin is not None:
        place, name = _parts(origin)
        if not place or (place != host.lower() and not _is_allowed(config, place, name)):
            raise RequestError(403, f"Pages at the Origin {origin[:100]!r} may not call the bridge.")


def _is_allowed(config: Config, *spellings: str) -> bool:
    return any(allowed.lower() in spellings for allowed in config.allowed_hosts)


@lru_cache(64)
def _parts(url: str) -> tuple[str, str]:
    """A URL's host, with its port and without it."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return "", ""
    return parts.netloc.lower(), parts.hostname or ""
