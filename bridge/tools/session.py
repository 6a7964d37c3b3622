"""One caller's searches and calls. Each becomes an event, so every front door logs them alike."""

import secrets
import time
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import replace
from typing import TypeVar

import anyio
from msgspec import structs

from .. import prompts
from ..catalog import Catalog, Matches, Tool, definition, stub
from ..core.blocks import NOTE_PREFIX
from ..core.calls import RUNNING, Call
from ..core.events import CallFinished, WriteFinished
from ..core.log import EventLog
from ..gate import CallContext, Outcome
from ..jsonio import Json, estimate_tokens
from ..result import Result
from ..results import refusal_to_write
from ..runtime import Bridge
from ..saved_scripts import SERVER
from ..saved_scripts.library import SAVE
from . import resources
from .builtin import PYTHON, SEARCH
from .files import Files
from .results import Results
from .saved import Nesting, runner
from .shortening import Given, Shortener
from .writes import DurableJournal, WriteChecks

_Found = TypeVar("_Found")

_HEAD_CHARS = 1000


class ToolSession:
    def __init__(
        self,
        bridge: Bridge,
        context: CallContext,
        catalog: Catalog,
        events: EventLog,
        journal: DurableJournal | None = None,
    ) -> None:
        self.bridge, self.catalog, self.events, self.state = bridge, catalog, events, events.state
        self.writes = WriteChecks(events, journal)
        self.context = structs.replace(context, journal=self.writes)
        self.results = Results(bridge.store, context.scope.id, bridge.config.limits.context_chars)
        self.files = Files(bridge.store, context.scope.id, context.turn, bridge.config.limits)
        self.shortener = Shortener(self.results, self.state, bridge.result_habits, PYTHON)
        # The tools whose definitions leave out the learned shape of their results.
        self.unshaped: set[str] = set()
        # Gives the catalog anew once a script has been saved, where a session lasts for several calls.
        self.current_catalog: Callable[[], Awaitable[Catalog]] | None = None

    async def search(self, query: object) -> Matches:
        started = time.time()
        found = await self._in_index(self.catalog.find, query if isinstance(query, str) else "")
        names = Result(", ".join(tool.name for tool in found.best))
        self.note_call("", SEARCH, {"query": query}, None, Outcome(names, None, "ok", 0), started)
        return found

    async def prefetch(self, message: str, known: Collection[str]) -> list[Tool]:
        return await self._in_index(lambda text: self.catalog.prefetch(text, known), message)

    async def definitions(self, tools: Sequence[Tool], known: Collection[str] = ()) -> list[Json]:
        """With each server's instructions, unless they came with a tool in `known`."""
        if not tools:
            return []
        shapes = await self._shapes(tools)
        definitions = [definition(tool, shapes.get(tool.name), self._effect(tool)) for tool in tools]
        for index, text in self.server_instructions(tools, known).items():
            definitions[index]["description"] = f"{text}\n\n{definitions[index]['description']}"
        return definitions

    async def stubs(self, tools: Sequence[Tool], known: Collection[str] = ()) -> list[str]:
        shapes = await self._shapes(tools)
        instructions = self.server_instructions(tools, known).values()
        return [*instructions, *(stub(tool, shapes.get(tool.name), self._effect(tool)) for tool in tools)]

    def server_instructions(self, tools: Sequence[Tool], known: Collection[str] = ()) -> dict[int, str]:
        """Each server's own words, by the index of its first tool."""
        told = {tool.source for name in known if (tool := self.catalog.tools.get(name))}
        instructions = {}
        for index, tool in enumerate(tools):
            if (
                not tool.adopted
                and tool.source not in told
                and (text := self.catalog.instructions(tool.server))
            ):
                instructions[index] = f"About the {tool.server} tools: {text}"
            told.add(tool.source)
        return instructions

    async def call(
        self,
        name: str,
        arguments: Json,
        *,
        id: str = "",
        script: str | None = None,
        nesting: Nesting | None = None,
    ) -> Result:
        """The result as its caller should get it. Every failure is a result."""
        id, started = id or f"call_{secrets.token_hex(8)}", time.time()
        if name == self.results.read_name:
            whole = await self.results.read(arguments, paged=script is None)
            result = await self.results.for_script(whole) if script else whole
            outcome = Outcome(whole, None, "error" if whole.is_error else "ok", 0)
            if script:
                self.shortener.watch(script, Given(name, arguments, result.text))
                result = await self.files.take_from(name, whole, result, script)
            else:
                result = replace(whole, text=await self.shortener.read_back(arguments, whole))
        elif script and name in resources.NAMES and name not in self.catalog.tools:
            whole = await resources.call(self.bridge.gate, self.context, name, arguments)
            result = await self.for_caller(name, arguments, whole, script)
            outcome = Outcome(whole, None, "error" if whole.is_error else "ok", 0)
        elif name not in self.catalog.tools and (
            refusal := refusal_to_write(name, arguments, saw_table=self.state.has_tables)
        ):
            # It is a tool of the client's, and was kept from it for this.
            result = Result.error(refusal)
            outcome = Outcome(result, None, "refused", 0)
        else:
            outcome = await self._through_gate(id, name, arguments, script, nesting)
            if outcome.tool and outcome.status == "ok":
                await self.learn(outcome.tool, arguments, outcome.result)
                if self.current_catalog and (outcome.tool.server, outcome.tool.original_name) == (
                    SERVER,
                    SAVE,
                ):
                    self.catalog = await self.current_catalog()
            result = await self.for_caller(name, arguments, outcome.result, script)
        self.note_call(id, name, arguments, script, outcome, started, result)
        return result

    async def recorded(self, call: Call, result: Result) -> Result:
        """As `call`, for one whose result an earlier attempt has recorded."""
        given = await self.for_caller(call.name, call.arguments, result, call.script)
        outcome = Outcome(result, self.catalog.tools.get(call.name), "replayed", 0)
        self.note_call(call.id, call.name, call.arguments, call.script, outcome, time.time(), given)
        return given

    async def learn(self, tool: Tool, arguments: Json, result: Result) -> None:
        if not (result.is_error or result.media):
            await self.bridge.shapes.learn(self.context.scope.id, tool, result.text, arguments)

    async def for_caller(self, name: str, arguments: Json, result: Result, script: str | None) -> Result:
        """A script gets the whole text, and its notes wait for its end. The model gets what fits."""
        if script:
            self.shortener.watch(script, Given(name, arguments, result.text))
            return await self.files.take_from(name, result, await self.results.for_script(result), script)
        result = await self.files.take_from(name, result, result, None)
        text = await self.shortener.for_model(name, arguments, result)
        result = replace(await self.results.with_fitted_files(result) if result.media else result, text=text)
        return replace(result, text=f"{result.text}\n{NOTE_PREFIX}{result.note}") if result.note else result

    def note_call(
        self,
        id: str,
        name: str,
        arguments: Json,
        script: str | None,
        outcome: Outcome,
        started: float,
        given: Result | None = None,
    ) -> None:
        """`given` is the result as the caller got it, if that differs."""
        tool, whole = outcome.tool, outcome.result
        is_ours = name in (SEARCH, self.results.read_name, *resources.NAMES) and tool is None
        self.events.add(
            CallFinished(
                id,
                name,
                arguments,
                outcome.status,
                script,
                # A tool that policy hides is most often one that writes.
                is_write=not (is_ours or (tool and tool.read_only)),
                error=whole.text if whole.is_error else "",
                note=(given or whole).note,
                server=tool.source if tool else "bridge",
                started=started,
                seconds=time.time() - started,
                result_tokens=estimate_tokens(whole.text),
                context_tokens=0 if script else estimate_tokens((given or whole).text),
                definition_tokens=tool.classic_tokens if tool else 0,
                decision=outcome.decision,
                rule=outcome.rule,
                approver=outcome.approver,
                is_unlabelled=bool(tool and tool.is_unlabelled),
                head=whole.text[:_HEAD_CHARS],
                client_name=tool.original_name if tool and tool.adopted else "",
            )
        )

    def _effect(self, tool: Tool) -> str:
        """What the model should know before it calls a tool. The client judges its own."""
        writes = not (tool.read_only or tool.adopted or tool.is_script or tool.is_unlabelled)
        return " ".join(
            filter(None, [prompts.WRITES * writes, prompts.ASKS * (tool.name in self.catalog.may_ask)])
        )

    async def _shapes(self, tools: Sequence[Tool]) -> dict[str, str]:
        shaped = [tool for tool in tools if tool.name not in self.unshaped]
        return await self.bridge.shapes.get(self.context.scope.id, shaped)

    async def _through_gate(
        self, id: str, name: str, arguments: Json, script: str | None, nesting: Nesting | None
    ) -> Outcome:
        started, context = time.time(), self.context
        if name.startswith(f"{SERVER}__"):
            context = structs.replace(context, run_script=runner(self, id, script, nesting))
        try:
            return await self.bridge.gate.call(context, name, arguments, id=id, script=script)
        except BaseException:
            # It was cancelled. If it is a write that had begun, nobody knows how it ended.
            if (call := self.state.calls.get(id)) and call.state is RUNNING:
                self.events.add(WriteFinished(id, None))
                cut_off = Result.error(prompts.MAY_HAVE_RUN)
                outcome = Outcome(cut_off, self.catalog.tools.get(name), "unknown_outcome", 0)
                self.note_call(id, name, arguments, script, outcome, started)
            raise

    async def _in_index(self, look: Callable[[str], _Found], text: str) -> _Found:
        return look(text) if self.catalog.indexed else await anyio.to_thread.run_sync(look, text)
