"""What one caller can do with its tools: search, call, read a kept result, run a script.

The turn loop and the MCP front both work through this, so they behave alike and log alike.
"""

import secrets
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass

import anyio
import msgspec

from .catalog import Catalog, Tool, definition, describe, stub
from .errors import SandboxError, StoreError
from .gate import CallContext, Outcome, Scrubber
from .jsonio import Json, dumps, estimate_tokens
from .own_tools import READ, SEARCH
from .report.ledger import CallLog, ScriptLog, TurnLog
from .result import Result
from .runtime import Bridge
from .sandbox import Finished, Script

NO_MATCH = (
    "No tool matches. Try other words, in the language of the tools (usually English): "
    "what the tool does, or the service that it belongs to."
)
VARIABLES_LOST = "(The variables of earlier scripts are gone.)\n"
_HEAD_CHARS = 2000
_LOGGED_CHARS = 2000
_LOGGED_CALLS = 2000


@dataclass
class Toolbox:
    bridge: Bridge
    context: CallContext
    catalog: Catalog
    log: TurnLog
    # `read_result`, unless the client has a tool of that name.
    read_name: str = READ
    # The tool that must load it first, if any.
    loader: str | None = None

    async def search(self, query: object) -> list[Tool]:
        started = time.time()
        found = await self._in_index(self.catalog.search, query if isinstance(query, str) else "")
        self.note_call(SEARCH, "bridge", {"query": query}, None, "ok", started, Result(_names(found)))
        return found

    async def prefetch(self, message: str, known: Collection[str]) -> list[Tool]:
        return await self._in_index(lambda text: self.catalog.prefetch(text, known), message)

    async def definitions(self, tools: Sequence[Tool], known: Collection[str] = ()) -> list[Json]:
        """With each server's own advice, unless it came with a tool in `known`."""
        shapes = await self.bridge.shapes.get(self.context.scope.id, tools)
        definitions = [definition(tool, shapes.get(tool.name)) for tool in tools]
        for index, advice in self.advice(tools, known).items():
            definitions[index]["description"] = f"{advice}\n\n{definitions[index]['description']}"
        return definitions

    async def stubs(self, tools: Sequence[Tool], known: Collection[str] = ()) -> list[str]:
        shapes = await self.bridge.shapes.get(self.context.scope.id, tools)
        return [*self.advice(tools, known).values(), *(stub(tool, shapes.get(tool.name)) for tool in tools)]

    def advice(self, tools: Sequence[Tool], known: Collection[str] = ()) -> dict[int, str]:
        """Each server's own words, by the index of its first tool."""
        told = {tool.server for name in known if (tool := self.catalog.tools.get(name))}
        advice = {}
        for index, tool in enumerate(tools):
            if tool.server not in told and (text := self.catalog.instructions(tool.server)):
                advice[index] = f"About the {tool.server} tools: {text}"
            told.add(tool.server)
        return advice

    async def call(self, name: str, arguments: Json, *, id: str = "", script: str | None = None) -> Result:
        started = time.time()
        if name == self.read_name:
            whole = await self._read(arguments, paged=script is None)
            outcome = Outcome(whole, None, "error" if whole.is_error else "ok", 0)
            result = await self.for_script(whole) if script else whole
        else:
            id = id or f"call_{secrets.token_hex(8)}"
            outcome = await self.bridge.gate.call(self.context, name, arguments, id=id, script=script)
            whole = outcome.result
            if outcome.tool and outcome.status == "ok":
                await self.learn(outcome.tool, arguments, whole)
            result = await self.for_caller(whole, script)
        server = outcome.tool.server if outcome.tool else "bridge"
        self.note_call(
            name, server, arguments, script, outcome.status, started, whole, result, outcome.decision
        )
        return result

    async def learn(self, tool: Tool, arguments: Json, result: Result) -> None:
        if not (result.is_error or result.media):
            await self.bridge.shapes.learn(self.context.scope.id, tool, result.text, arguments)

    async def for_caller(self, result: Result, script: str | None) -> Result:
        """For a script, it is whole and text only. For the model, it is cut to fit."""
        return await (self.for_script(result) if script else self.fit(result))

    async def for_script(self, result: Result) -> Result:
        if result.media:
            await self._keep(result)
        return result.as_text()

    async def fit(self, result: Result) -> Result:
        """A result for the context: if it is large, its head, its shape and an id."""
        size, room = len(result.text), self.bridge.config.limits.context_chars
        if size <= room:
            return result
        shape = await anyio.to_thread.run_sync(describe, result.text)
        load = f" {self.loader} loads it, with `select:{self.read_name}`." if self.loader else ""
        rest = (
            f'Process it in code with `await {self.read_name}({{"id": "{result.id}"}})`, '
            f"or call {self.read_name} with that id and an offset to read on.{load}"
            if await self._keep(result)
            else "The rest could not be kept, so ask for less."
        )
        head = result.text[: min(_HEAD_CHARS, room)]
        text = f"{head}\n[Cut at {len(head):,} of {size:,} characters. Shape: {shape}. {rest}]"
        return Result(text, result.is_error, result.media)

    async def start_script(self, session: str, code: str) -> Script:
        return await self.bridge.sandboxes.start(session, code, _Names(self.catalog, self.read_name))

    async def run_python(self, session: str, code: str) -> Finished:
        """Run a script to its end. It is for callers that have no tools of their own."""
        script_id = f"script_{secrets.token_hex(8)}"
        self.note_script(script_id, code)
        try:
            script = await self.start_script(session, code)
            finished = await script.run(lambda name, arguments: self.call(name, arguments, script=script_id))
        except SandboxError as error:
            finished = Finished(Result.error(str(error)).text, failed=True, lost=True)
        assert isinstance(finished, Finished)
        self.note_output(script_id, finished.output, failed=finished.failed)
        return finished

    async def script_result(self, finished: Finished, before: str = "", after: str = "") -> Result:
        output = finished.output or "(The script printed nothing.)"
        room = self.bridge.config.limits.context_chars
        # A failed script's last lines say why, so they must survive the cut.
        tail = f"\n{output[-_HEAD_CHARS:]}" if finished.failed and len(output) > room else ""
        fitted = await self.fit(Result(output))
        return Result(f"{before}{fitted.text}{tail}{after}", finished.failed)

    def note_script(self, id: str, code: str) -> None:
        self.log.scripts.append(ScriptLog(id, self._scrub(code), time.time()))

    def note_output(self, id: str, output: str, *, failed: bool) -> None:
        if not any(script.id == id for script in self.log.scripts):
            self.note_script(id, "")  # It began in an earlier turn.
        script = next(script for script in self.log.scripts if script.id == id)
        script.seconds, script.failed = time.time() - script.started, failed
        script.output, script.context_tokens = self._scrub(output)[:_LOGGED_CHARS], estimate_tokens(output)

    def note_call(
        self,
        name: str,
        server: str,
        arguments: Json,
        script: str | None,
        outcome: str,
        started: float,
        whole: Result,
        fitted: Result | None = None,
        decision: str = "",
    ) -> None:
        logged = dumps(arguments).decode()
        if len(logged) > _LOGGED_CHARS or len(self.log.calls) >= _LOGGED_CALLS:
            arguments = {"_omitted": f"{len(logged):,} characters"}
        elif self._scrub(logged) != logged:
            arguments = self._scrub.json(arguments)
        size = estimate_tokens(whole.text)
        in_context = 0 if script else estimate_tokens((fitted or whole).text)
        seconds = time.time() - started
        self.log.calls.append(
            CallLog(name, server, arguments, script, outcome, started, seconds, size, in_context, decision)
        )

    @property
    def _scrub(self) -> Scrubber:
        return self.bridge.gate.scrub.for_scope(self.context.scope)

    async def _in_index(self, look: Callable[[str], list[Tool]], text: str) -> list[Tool]:
        return look(text) if self.catalog.indexed else await anyio.to_thread.run_sync(look, text)

    async def _keep(self, result: Result) -> bool:
        try:
            await self.bridge.store.put(self.context.scope.id, {f"result:{result.id}": dumps(result)})
        except StoreError:
            return False
        return True

    async def _read(self, arguments: Json, *, paged: bool) -> Result:
        result_id, offset = arguments.get("id"), arguments.get("offset") or 0
        if not isinstance(result_id, str) or type(offset) is not int or offset < 0:
            return Result.error(f"{self.read_name} takes a string `id`, and a whole number `offset` from 0.")
        try:
            [stored] = await self.bridge.store.get(self.context.scope.id, [f"result:{result_id}"])
        except StoreError as error:
            return Result.error(str(error))
        if stored is None:
            return Result.error(f"There is no result with id {result_id[:64]!r}. It may have expired.")
        result = msgspec.json.decode(stored, type=Result)
        if paged and offset and offset >= len(result.text):
            return Result.error(f"That offset is past the end: it has {len(result.text):,} characters.")
        end = offset + self.bridge.config.limits.context_chars if paged else len(result.text)
        more = (
            f"\n[Of {len(result.text):,} characters. Go on with offset {end}.]"
            if end < len(result.text)
            else ""
        )
        return Result(result.text[offset:end] + more, media=() if offset else result.media)


@dataclass(frozen=True)
class _Names(Collection[str]):
    """What a script may call, without a copy of a large catalog's names."""

    catalog: Catalog
    extra: str

    def __contains__(self, name: object) -> bool:
        return name == self.extra or name in self.catalog.tools

    def __iter__(self) -> Iterator[str]:
        yield self.extra
        yield from self.catalog.tools

    def __len__(self) -> int:
        return len(self.catalog.tools) + 1


def _names(tools: Sequence[Tool]) -> str:
    return ", ".join(tool.name for tool in tools)
