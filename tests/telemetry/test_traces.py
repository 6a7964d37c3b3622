import subprocess
import sys

import anthropic
import anyio
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Loopback
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from bridge.testing import BUDGET_TASK, Call, Say, StandIn, TaskModel, steps
from tests.support.proxy import KEY, MODEL, hr, kitchen, proxy_for, text_of

TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"


class Receiver:
    """OTLP over HTTP, decoded with the protocol's own messages."""

    def __init__(self):
        self.bytes, self.spans, self.resources = b"", [], []

    async def receive(self, request):
        body = await request.read()
        self.bytes += body
        for batch in ExportTraceServiceRequest.FromString(body).resource_spans:
            self.resources.append(attributes(batch.resource))
            self.spans += [span for scope in batch.scope_spans for span in scope.spans]
        return web.Response(content_type="application/x-protobuf")

    def named(self, name):
        return [span for span in self.spans if span.name == name]


def attributes(holder):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in holder.attributes}


@pytest.fixture
async def receiver(monkeypatch):
    receiver, app = Receiver(), web.Application()
    app.router.add_post("/v1/traces", receiver.receive)
    async with Loopback(app) as server:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", str(server.make_url("")))
        yield receiver


async def one_turn(*responses, traceparent=None, **params):
    headers = {"traceparent": traceparent} if traceparent else {}
    with StandIn(steps(*responses, [Say("Done.")])) as api:
        async with proxy_for(api, servers={"kitchen": kitchen()}, engine="direct", search="off") as proxy:
            return await proxy.chat(extra_headers=headers, **params).say("Go.")


@pytest.mark.parametrize(("engine", "runner"), [("container", "code_execution"), ("local", "run_python")])
async def test_a_turn_is_one_connected_trace_under_the_callers_span(receiver, engine, runner):
    headers = {"traceparent": f"00-{TRACE}-{PARENT}-01", "tracestate": "vendor=1"}
    with StandIn(TaskModel([BUDGET_TASK])) as api:
        async with proxy_for(api, servers={"hr": hr()}, engine=engine) as proxy:
            chat = proxy.chat(extra_headers=headers)
            usage = (await chat.say(BUDGET_TASK.prompt)).usage

    assert {(span.trace_id.hex(), span.trace_state) for span in receiver.spans} == {(TRACE, "vendor=1")}
    [turn] = receiver.named("invoke_agent")
    assert turn.parent_span_id.hex() == PARENT
    assert attributes(turn)["bridge.turn.id"] == chat.headers["x-bridge-turn"]
    by_id = {span.span_id: span for span in receiver.spans}
    for span in receiver.spans:
        assert span.status.code == Status.STATUS_CODE_UNSET
        if span is not turn:
            parent = by_id[span.parent_span_id]
            assert parent.start_time_unix_nano <= span.start_time_unix_nano
            assert span.start_time_unix_nano <= span.end_time_unix_nano <= parent.end_time_unix_nano

    rounds = [attributes(span) for span in receiver.named(f"chat {MODEL}")]
    assert len(rounds) == sum(request.path == "/v1/messages" for request in api.requests)
    assert sum(each["gen_ai.usage.output_tokens"] for each in rounds) == usage.output_tokens
    whole_input = usage.input_tokens + usage.cache_read_input_tokens + usage.cache_creation_input_tokens
    assert sum(each["gen_ai.usage.input_tokens"] for each in rounds) == whole_input
    assert rounds[-1]["gen_ai.usage.output_tokens"] == usage.to_dict()["iterations"][-1]["output_tokens"]

    calls = receiver.named("tools/call hr__get_expenses")
    assert len(calls) == 21
    assert {by_id[call.parent_span_id].name for call in calls} == {f"execute_tool {runner}"}
    assert {(call.kind, attributes(call)["mcp.method.name"]) for call in calls} == {
        (Span.SPAN_KIND_CLIENT, "tools/call")
    }
    for private in ("employee_id", "rcpt-", "json.loads", "ver budget", KEY):
        assert private.encode() not in receiver.bytes
    assert receiver.resources[0]["service.name"] == "ptc-bridge"


async def test_failed_calls_are_marked_and_invented_names_left_out(receiver):
    await one_turn([Call("kitchen__fail"), Call("kitchen__made_up")])
    failed = [span for span in receiver.spans if span.status.code == Status.STATUS_CODE_ERROR]
    assert {span.name: attributes(span)["error.type"] for span in failed} == {
        "tools/call kitchen__fail": "tool_error",
        "execute_tool unknown": "unknown_tool",
    }
    assert b"made_up" not in receiver.bytes


async def test_a_failed_turn_has_the_status_of_the_api(receiver):
    with pytest.RaisesGroup(anthropic.BadRequestError, flatten_subgroups=True, allow_unwrapped=True):
        await one_turn(max_tokens=-1)
    errors = {span.name: attributes(span).get("error.type") for span in receiver.spans}
    assert errors == {"invoke_agent": "error", f"chat {MODEL}": "400"}


@pytest.mark.parametrize("traceparent", [None, "nonsense"])
async def test_without_a_valid_parent_the_turn_starts_a_trace(receiver, traceparent, monkeypatch):
    monkeypatch.setenv("OTEL_SERVICE_NAME", "sidecar")
    await one_turn(traceparent=traceparent)
    assert [span.name for span in receiver.spans if not span.parent_span_id] == ["invoke_agent"]
    assert receiver.resources[0]["service.name"] == "sidecar"


async def test_a_caller_that_does_not_sample_gets_no_spans(receiver):
    await one_turn([Call("kitchen__echo")], traceparent=f"00-{TRACE}-{PARENT}-00")
    assert receiver.spans == []


@pytest.mark.parametrize(
    ("name", "value"),
    [("OTEL_SDK_DISABLED", "true"), ("OTEL_TRACES_EXPORTER", "none"), ("OTEL_TRACES_SAMPLER", "always_off")],
)
async def test_the_standard_switches_turn_spans_off(receiver, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    assert text_of(await one_turn()) == "Done."
    assert receiver.spans == []


async def test_an_endpoint_that_never_answers_holds_up_neither_replies_nor_the_exit(monkeypatch):
    monkeypatch.setattr("bridge.telemetry.export._FLUSH_SECONDS", 0.2)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "200")
    released = anyio.Event()

    async def hang(request):
        await released.wait()
        return web.Response()

    app = web.Application()
    app.router.add_post("/traces", hang)
    async with Loopback(app) as server:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", str(server.make_url("/traces")))
        with anyio.fail_after(20):
            assert text_of(await one_turn()) == "Done."
        released.set()


def test_without_an_endpoint_the_tracing_sdk_is_not_loaded():
    code = """
import sys, anyio
from bridge.adapters.http.server import listen, serving
from bridge.config import Config
from bridge.runtime import open_bridge

async def main(config):
    async with open_bridge(config) as bridge, serving(bridge, listen(config)):
        await anyio.sleep(0.1)

anyio.run(main, Config(store="memory://", port=0, upstream={"url": sys.argv[1]}))
print([name for name in ["opentelemetry.sdk"] if name in sys.modules])
"""
    with StandIn(steps()) as api:
        assert subprocess.check_output([sys.executable, "-c", code, api.url], text=True).strip() == "[]"
