"""The tools that an MCP client sees, and a call to one of them."""

import secrets
import time
from base64 import b64encode
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import anyio
from msgspec import structs

from ... import prompts
from ...activity.narrator import Narrator
from ...catalog import Tool
from ...core.accounts import script_report
from ...core.log import EventLog
from ...core.state import TurnState
from ...errors import RequestError
from ...gate import CallContext
from ...jsonio import Json
from ...report.turn_log import TurnLog, new_turn_id
from ...result import Result
from ...runtime import Bridge
from ...scope import Scope
from ...tools import builtin
from ...tools.admission import Admission
from ...tools.log_writer import LogWriter
from ...tools.scripts import end_script, job_for, new_script_id, run_to_end
from ...tools.search_note import search_note
from ...tools.session import ToolSession
from .progress import Notify, relaying
from .resources_and_prompts import FILES_ROOT, file_link, remember_links

# Of the images that a script's calls got, the latest few come with its output. Some clients refuse a
# result of more than 1 MB.
SCRIPT_IMAGES = 4
SCRIPT_IMAGE_CHARS = 900_000
_LOG_SECONDS = 5

_LOOKS = {"readOnlyHint": True, "openWorldHint": False}
# `run_python` is always marked as a write: a server that joins later, or a reloaded rule, can let it write.
_RUNS = {"readOnlyHint": False, "destructiveHint": True, "idempotentHint": False, "openWorldHint": True}


@dataclass(slots=True)
class ScriptSession:
    """One client's sandbox session. Its scripts run one at a time."""

    id: str = field(default_factory=lambda: secrets.token_hex(16))
    turns: anyio.Lock = field(default_factory=lambda: anyio.Lock(fast_acquire=True))
    # A cancelled script's writes. Its result was never sent, so the next result reports them.
    unreported_writes: str = ""


class _Tools(ToolSession):
    """A tool session that also remembers the links and images in results, which an MCP client can use."""

    images: Sequence[Json] = ()

    async def learn(self, tool: Tool, arguments: Json, result: Result) -> None:
        await super().learn(tool, arguments, result)
        await remember_links(self.bridge, self.context.scope, tool.server, result.text)

    async def for_caller(self, name: str, arguments: Json, result: Result, script: str | None) -> Result:
        for block in result.media if script else ():
            if block["type"] == "image" and len(block["data"]) <= SCRIPT_IMAGE_CHARS:
                self.images = [*(seen for seen in self.images if seen != block), block][-SCRIPT_IMAGES:]
        while sum(len(image["data"]) for image in self.images) > SCRIPT_IMAGE_CHARS:
            self.images = self.images[1:]
        return await super().for_caller(name, arguments, result, script)


async def listing(bridge: Bridge, scope: Scope) -> list[Json]:
    catalog = await bridge.gate.catalog(scope)
    direct = [tool for tool in catalog.tools.values() if tool.direct]
    tools = ToolSession(bridge, CallContext(scope), catalog, EventLog(TurnState()))
    return [
        _listed(builtin.search_tools(catalog.overview(), runner=builtin.PYTHON), "Search tools", _LOOKS),
        _listed(builtin.run_python(limits=bridge.config.limits), "Run Python", _RUNS),
        _listed(builtin.read_result(bridge.config.limits), "Read a result", _LOOKS),
        *(
            _listed(definition, tool.title or tool.name, {"readOnlyHint": tool.read_only})
            for tool, definition in zip(direct, await tools.definitions(direct), strict=True)
        ),
    ]


async def call(
    bridge: Bridge,
    session: ScriptSession,
    name: str,
    arguments: Json,
    headers: Mapping[str, str],
    notify: Notify | None,
    context: CallContext,
) -> Json:
    """One call is one turn in the reports."""
    try:
        admission = Admission(bridge)
    except RequestError as error:
        return _content(Result.error(str(error)))
    scope = replace(context.scope, conversation=session.id)
    log = TurnLog(new_turn_id(), session.id, scope.agent, scope.user, "", time.time(), "mcp")
    outcome = "cancelled"
    scrubber = partial(bridge.gate.scrub.for_scope, scope)
    narrator = Narrator(log.activity, scrubber)
    events = EventLog(TurnState(), [LogWriter(log, scrubber), narrator])
    context = narrator.hearing(relaying(context, narrator, notify) if notify else context)
    files: dict[str, tuple[bytes, str]] = {}

    def on_file(name: str, data: bytes, url: str) -> None:
        narrator.file(name, data, url)
        files[name] = data, url

    bridge.feed.begin(scope.id, log)
    try:
        with admission:
            tools = _Tools(
                bridge,
                structs.replace(context, scope=scope, turn=log.id),
                await bridge.gate.catalog(scope),
                events,
            )
            tools.files.base_url, tools.files.on_file = FILES_ROOT, on_file
            if name == builtin.SEARCH:
                result = await _search(tools, arguments.get("query"))
            elif name == builtin.PYTHON:
                result = await _run_python(tools, session, arguments.get("code"))
            else:
                result = await tools.call(name, arguments)
        outcome = "error" if result.is_error else "end_turn"
    finally:
        narrator.flush()
        log.outcome = outcome
        log.seconds = time.time() - log.started
        with anyio.move_on_after(_LOG_SECONDS, shield=True):
            await bridge.save_log(scope, log)
        bridge.feed.end(log)
        bridge.announce(log, headers)
    answer, inline = _content(result), {block.get("data") for block in result.media}
    answer["content"] += [
        file_link(name, len(data), url)
        for name, (data, url) in files.items()
        if not (inline and b64encode(data).decode() in inline)
    ]
    return answer | {"_meta": {"ptc-bridge/turn": log.id}}


async def _search(tools: ToolSession, query: object) -> Result:
    if not isinstance(query, str):
        return Result.error(f"{builtin.SEARCH} takes keywords as a string, in `query`.")
    matches = await tools.search(query)
    found = list(matches.best)
    if tools.catalog.is_tiny:  # Returning every tool costs less than a second search would.
        found += [tool for tool in tools.catalog.tools.values() if tool not in found]
        matches = matches._replace(others=[])
    parts = await tools.stubs([tool for tool in found if not tool.direct])
    if direct := [tool.name for tool in found if tool.direct]:
        parts.append(f"Call these as ordinary tools, not from code: {', '.join(direct)}")
    if note := search_note(matches, tools.bridge.gate.unlisted_servers(tools.context.scope)):
        parts.append(note)
    return Result("\n\n".join(parts) or prompts.NO_MATCH)


async def _run_python(tools: _Tools, session: ScriptSession, code: object) -> Result:
    if not isinstance(code, str):
        return Result.error(f"{builtin.PYTHON} takes the script as a string, in `code`.")
    script = new_script_id()
    async with session.turns:
        before = session.unreported_writes
        try:
            finished = await run_to_end(tools, session.id, script, job_for(tools, code, builtin.SEARCH))
            result = await end_script(tools, script, finished, before)
        except anyio.get_cancelled_exc_class():
            report = script_report(tools.state.scripts.get(script), "", stopped=True)
            session.unreported_writes = before + (report.text and prompts.script_cancelled(report.text))
            with anyio.move_on_after(_LOG_SECONDS, shield=True):
                await tools.results.keep(report.cited)
            raise
        session.unreported_writes = ""
    return replace(result, media=tuple(tools.images))


def _listed(definition: Json, title: str, hints: Json) -> Json:
    return {
        "name": definition["name"],
        "title": title,
        "description": definition["description"],
        "inputSchema": definition["input_schema"],
        "annotations": hints,
    }


def _content(result: Result) -> Json:
    text = [{"type": "text", "text": result.text}] if result.text or not result.media else []
    return {"content": [*text, *map(_media, result.media)], "isError": result.is_error}


def _media(block: Json) -> Json:
    """A media block with only its required fields.

    One malformed annotation would invalidate the whole result.
    """
    if block["type"] != "resource":
        return {key: block[key] for key in ("type", "data", "mimeType")}
    fields = {key: value for key, value in block["resource"].items() if key != "_meta" and type(value) is str}
    return {"type": "resource", "resource": {"uri": "about:blank", **fields}}
