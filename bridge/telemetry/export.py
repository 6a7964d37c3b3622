"""Sends each turn's spans to an OTLP endpoint, if the standard variables name one."""

import os
import queue
import threading
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

import anyio
import structlog

from ..report.turn_log import TurnLog
from ..runtime import Bridge

log = structlog.get_logger()

_WAITING_TURNS = 1000
_FLUSH_SECONDS = 5
_CONTEXT_HEADERS = ("traceparent", "tracestate")


@asynccontextmanager
async def exporting_spans(bridge: Bridge) -> AsyncIterator[None]:
    """On the way out, what is left gets a few seconds to be sent."""
    if not _is_wanted():
        yield
        return
    worker = _Worker(bridge.config.upstream.url)
    worker.start()
    bridge.observers.append(worker.observe)
    try:
        yield
    finally:
        bridge.observers.remove(worker.observe)
        worker.turns.put(None)
        with anyio.CancelScope(shield=True):
            await anyio.to_thread.run_sync(worker.join, _FLUSH_SECONDS)
        if worker.is_alive():
            log.warning("the last spans were not sent: the OTLP endpoint is slow or down")


def _setting(name: str) -> str:
    return os.environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or os.environ.get(
        f"OTEL_EXPORTER_OTLP_{name}", ""
    )


def _is_wanted() -> bool:
    exporters = (os.environ.get("OTEL_TRACES_EXPORTER") or "otlp").lower()
    disabled = os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true"
    if disabled or "otlp" not in exporters or not _setting("ENDPOINT"):
        return False
    if _setting("PROTOCOL") == "grpc":
        log.warning("spans go by OTLP over HTTP, not gRPC; collectors usually take that on port 4318")
    return True


class _Worker(threading.Thread):
    """Importing the SDK and making spans both take time that the event loop cannot spare."""

    def __init__(self, upstream_url: str) -> None:
        super().__init__(name="spans", daemon=True)
        self._upstream_url = upstream_url
        self.turns: queue.SimpleQueue[tuple[TurnLog, dict[str, str]] | None] = queue.SimpleQueue()

    def observe(self, turn: TurnLog, headers: Mapping[str, str]) -> None:
        if self.turns.qsize() < _WAITING_TURNS:
            self.turns.put((turn, {name: headers[name] for name in _CONTEXT_HEADERS if name in headers}))

    def run(self) -> None:
        from .spans import Spans

        try:
            spans = Spans(self._upstream_url)
        except Exception as error:
            log.error("no spans will be sent; check the OTEL_ variables", error=str(error))
            return
        for turn, context in iter(self.turns.get, None):
            try:
                spans.record(turn, context)
            except Exception:
                log.exception("a turn is missing from the traces", turn=turn.id)
        spans.close()
