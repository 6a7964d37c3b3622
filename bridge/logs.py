"""One log for the bridge and its libraries: readable on a terminal, JSON lines otherwise."""

import json
import logging
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, TextIO

import msgspec
import structlog
from structlog.typing import EventDict

from .errors import ConfigError

# At levels below "warning", these libraries log whole URLs, headers and messages.
_TALKATIVE = ("aiohttp", "anthropic", "asyncio", "httpcore", "httpx", "httpx2", "mcp")

_encode = msgspec.json.Encoder(enc_hook=repr).encode


def configure_logging(
    scrub: Callable[[str], str] | None = None, *, stream: TextIO | None = None, level: int | str = "info"
) -> None:
    """Send every log line to `stream`, or standard error. It may be called again, with a new `scrub`."""
    threshold = level if isinstance(level, int) else logging.getLevelNamesMapping().get(level.upper())
    if threshold is None:
        raise ConfigError(f"unknown log level {level!r}; use debug, info, warning or error")
    output = stream or sys.stderr
    terminal = output.isatty()
    # Values are quoted, so that text from a tool cannot pass for a line or steer the terminal.
    render: Any = structlog.dev.ConsoleRenderer(repr_native_str=True, sort_keys=False) if terminal else _json

    def write(logger: Any, method: str, event: EventDict) -> Any:
        event["level"] = method
        event["timestamp"] = time.strftime("%H:%M:%S") if terminal else datetime.now(UTC)
        if "exc_info" in event:
            # Plain tracebacks: the richer kinds print local variables, which hold credentials.
            event = structlog.processors.format_exc_info(logger, method, event)
        line = render(logger, method, event)
        with suppress(OSError, ValueError):  # A closed log must not fail the work that it describes.
            output.write(f"{scrub(line) if scrub else line}\n")
            output.flush()
        raise structlog.DropEvent

    structlog.configure(
        [write],
        wrapper_class=structlog.make_filtering_bound_logger(threshold),
        logger_factory=structlog.ReturnLoggerFactory(),
    )
    logging.basicConfig(handlers=[_Forward()], level=threshold, force=True)
    logging.captureWarnings(True)
    for name in ("uvicorn", "uvicorn.error"):
        logging.getLogger(name).handlers.clear()
        logging.getLogger(name).propagate = True
    for name in _TALKATIVE:
        logging.getLogger(name).setLevel(max(threshold, logging.WARNING))


def _json(logger: Any, method: str, event: EventDict) -> str:
    try:
        return _encode(event).decode()
    except (TypeError, ValueError, RecursionError):
        plain = {key: value if isinstance(value, str) else repr(value) for key, value in event.items()}
        plain["timestamp"] = event["timestamp"].isoformat()
        return json.dumps(plain)  # Unlike msgspec, it can write a lone surrogate.


class _Forward(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        level = min(max(record.levelno // 10 * 10, logging.DEBUG), logging.CRITICAL)
        try:
            message = record.getMessage()
        except (TypeError, ValueError):
            message = str(record.msg)
        structlog.get_logger().log(level, message, logger=record.name, exc_info=record.exc_info)
