"""Sends the bridge's log to the application's `logging`. Unconfigured, structlog would print it on stdout."""

import logging
from collections.abc import Callable
from typing import Any
from weakref import WeakSet

import structlog
from structlog.processors import CallsiteParameter, CallsiteParameterAdder
from structlog.typing import EventDict

# The scrubbers of the running bridges.
scrubbers: WeakSet[Callable[[str], str]] = WeakSet()

_fields = structlog.processors.KeyValueRenderer()
_callsite = CallsiteParameterAdder([CallsiteParameter.QUAL_MODULE], additional_ignores=[__name__])


def divert_logs() -> None:
    """Send the bridge's events to `logging`, unless the application has set structlog up.

    `structlog.configure` is not called: the application's own events and settings stay as they are.
    """
    processors = structlog.get_config()["processors"]
    if not structlog.is_configured() and _divert not in processors:
        processors.insert(0, _divert)


def _divert(logger: Any, method: str, event: EventDict) -> EventDict:
    module = _callsite(logger, method, {})["qual_module"]
    if not module.startswith("bridge."):
        return event
    target = logging.getLogger(module)
    level = logging.getLevelNamesMapping().get(method.upper(), logging.ERROR)
    if target.isEnabledFor(level):
        event = structlog.processors.format_exc_info(logger, method, event)
        message, trace = event.pop("event", ""), event.pop("exception", "")
        line = f"{message} {_fields(logger, method, event)}\n{trace}".strip()
        for scrub in scrubbers.copy():
            line = scrub(line)
        target.log(level, "%s", line)
    raise structlog.DropEvent
