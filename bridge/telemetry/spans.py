"""A turn's log as one trace, in the words of OpenTelemetry's GenAI and MCP conventions.

Spans hold names, times and counts: never a prompt, code, arguments or a result.
"""

from collections.abc import Mapping, Sequence
from importlib.metadata import version
from itertools import islice
from urllib.parse import urlsplit

from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import SpanKind, StatusCode, get_current_span, set_span_in_context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from ..report.prices import prompt_tokens
from ..report.turn_log import CallLog, Pass, RoundLog, ScriptLog, TurnLog
from ..tools.builtin import PYTHON

Attributes = dict[str, str | int | list[str] | None]

# Well within the queue of the SDK's exporter, which would otherwise drop the spans that join the rest.
MAX_CALL_SPANS = 500
_NAME_CHARS = 100


class Spans:
    def __init__(self, upstream_url: str) -> None:
        ours = Resource.create({"service.name": "ptc-bridge", "service.version": version("ptc-bridge")})
        # The provider is not made global: libraries would add spans of their own, outside any turn.
        self._provider = TracerProvider(
            resource=ours.merge(OTELResourceDetector().detect()), shutdown_on_exit=False
        )
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        self._tracer = self._provider.get_tracer("ptc-bridge", version("ptc-bridge"))
        url = urlsplit(upstream_url)
        self._upstream: Attributes = {
            "server.address": url.hostname,
            "server.port": url.port or (443 if url.scheme == "https" else 80),
        }

    def record(self, turn: TurnLog, headers: Mapping[str, str]) -> None:
        caller = TraceContextTextMapPropagator().extract(headers)
        root = self._span(caller, f"invoke_agent {turn.agent or ''}", turn, _of_turn(turn))
        if not get_current_span(root).get_span_context().trace_flags.sampled:
            return
        passes = iter(turn.passes)
        for exchange in turn.rounds:
            attributes = _of_round(turn, exchange, list(islice(passes, exchange.passes))) | self._upstream
            self._span(root, f"chat {turn.model[:_NAME_CHARS]}", exchange, attributes, SpanKind.CLIENT)
        runner = "code_execution" if turn.engine == "container" else PYTHON
        scripts: dict[str | None, Context] = {}
        for script in turn.scripts:
            # A script that waits for the client has not ended, so its span ends with the turn.
            end = None if script.seconds else turn.started + turn.seconds
            attributes = _of_script(script, runner)
            scripts[script.id] = self._span(root, f"execute_tool {runner}", script, attributes, end=end)
        for call in turn.calls[:MAX_CALL_SPANS]:
            attributes, parent = _of_call(call), scripts.get(call.script, root)
            tool = attributes["gen_ai.tool.name"]
            if call.server in ("bridge", "client"):
                self._span(parent, f"execute_tool {tool}", call, attributes)
            else:
                attributes["mcp.method.name"] = "tools/call"
                self._span(parent, f"tools/call {tool}", call, attributes, SpanKind.CLIENT)

    def close(self) -> None:
        self._provider.shutdown()

    def _span(
        self,
        parent: Context,
        name: str,
        step: TurnLog | RoundLog | ScriptLog | CallLog,
        attributes: Attributes,
        kind: SpanKind = SpanKind.INTERNAL,
        *,
        end: float | None = None,
    ) -> Context:
        known = {key: value for key, value in attributes.items() if value not in (None, "")}
        span = self._tracer.start_span(name.strip(), parent, kind, known, start_time=int(step.started * 1e9))
        if "error.type" in known:
            span.set_status(StatusCode.ERROR)
        span.end(int((end or step.started + step.seconds) * 1e9))
        return set_span_in_context(span)


def _of_model(turn: TurnLog, operation: str, outcome: str) -> Attributes:
    failed = outcome in ("error", "cancelled") or outcome.isdigit()
    return {
        "gen_ai.operation.name": operation,
        "gen_ai.provider.name": turn.provider if turn.model else None,
        "gen_ai.request.model": turn.model[:_NAME_CHARS],
        "gen_ai.conversation.id": turn.conversation,
        "gen_ai.response.finish_reasons": None if failed else [outcome],
        "error.type": outcome if failed else None,
    }


def _of_turn(turn: TurnLog) -> Attributes:
    """Token counts are on the rounds alone, so that a sum over spans is right."""
    return _of_model(turn, "invoke_agent", turn.outcome) | {
        "gen_ai.agent.name": turn.agent,
        "bridge.turn.id": turn.id,
        "bridge.engine": turn.engine,
        "bridge.history": turn.history,
        "bridge.calls": len(turn.calls),
    }


def _of_round(turn: TurnLog, exchange: RoundLog, passes: Sequence[Pass]) -> Attributes:
    return _of_model(turn, "chat", exchange.outcome) | {
        # Unlike the API's count, the convention's includes cached tokens.
        "gen_ai.usage.input_tokens": sum(map(prompt_tokens, passes)),
        "gen_ai.usage.cache_write.input_tokens": sum(each.cache_creation_input_tokens for each in passes),
        "gen_ai.usage.cache_read.input_tokens": sum(each.cache_read_input_tokens for each in passes),
        "gen_ai.usage.output_tokens": sum(each.output_tokens for each in passes),
    }


def _of_script(script: ScriptLog, runner: str) -> Attributes:
    return {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": runner,
        "gen_ai.tool.call.id": script.id,
        "error.type": "tool_error" if script.failed else None,
        "bridge.context_tokens": script.context_tokens,
    }


def _of_call(call: CallLog) -> Attributes:
    error = "tool_error" if call.outcome == "error" else call.outcome
    return {
        "gen_ai.operation.name": "execute_tool",
        # A name that the model made up could hold anything.
        "gen_ai.tool.name": "unknown" if call.outcome == "unknown_tool" else call.tool,
        "error.type": error if call.failed else None,
        "bridge.server": call.server[:_NAME_CHARS],
        "bridge.decision": call.decision,
        "bridge.result_tokens": call.result_tokens,
        "bridge.context_tokens": call.context_tokens,
    }
