"""Getting one response from the API, and turning it into events."""

import re
import time

import anyio
from msgspec.structs import replace

from .. import prompts
from ..activity.in_reply import is_activity
from ..core import events as e
from ..core.accounts import script_report
from ..core.blocks import CODE_TOOLS, INVALID_JSON, references, script_output, tool_result
from ..formats.base import Cause, ResponseReader, UpstreamError
from ..history.lookup import KEY_HEADER
from ..jsonio import Json, dumps
from ..result import Result
from ..tools.scripts import report_on
from ..upstream.api import UnreachableError
from . import context_window
from .container_files import offer_files
from .inline_tools import with_beta
from .originals import Originals
from .prepare import close_scripts, deliver_notes
from .recovery import Recovery
from .round_request import MAX_BODY_BYTES, repeat_instructions, round_request
from .turn import Turn

_RETRIES = 2
_REDACTION_TOLD = prompts.REDACTION.encode()
_TIMED_OUT = re.compile(r"Calling tool .* timed out|TimeoutError: Calling tool")


class ModelRounds:
    def __init__(self, turn: Turn, *, is_resumed: bool, prefetched: e.PrefetchWithdrawn | None) -> None:
        self._turn, self._recovery = turn, Recovery(turn, prefetched)
        self._originals = Originals(turn)
        # True once a failure would waste work. From then on the bridge retries, before the client has to.
        self._retries_itself = is_resumed or turn.state.is_open
        self._is_first = True
        # The latest response's stop reason with its companions, and the latest container.
        self.stop: Json = {}
        self.container: Json | None = None

    async def ask(self, *, is_last: bool) -> None:
        turn, reply, retries = self._turn, self._turn.reply, 0
        if is_last:
            await close_scripts(turn, prompts.AT_LIMIT)
        await context_window.make_room(turn)
        while True:
            shown = len(reply.content)
            try:
                response = await self._exchange(is_last=is_last)
                break
            except UpstreamError as error:
                if not reply.streams:
                    del reply.content[shown:]
                elif not all(map(is_activity, reply.content[shown:])):
                    raise
                if Cause.CREDIT_TOKEN in error.cause and self._is_first:
                    self._is_first = False  # The refused round was not this one, so the credit is lost.
                elif not (self._originals.give_fewer(error) or await self._recovery.try_recover(error)):
                    wait = error.wait_before_retry(retries)
                    if wait is None or retries >= _RETRIES or not self._retries_itself:
                        raise
                    retries += 1
                    await anyio.sleep(wait)
        self._retries_itself, self._is_first = True, False
        await self._recovery.succeeded()
        await self._record(response, is_last=is_last)
        if self.stop.get("stop_reason") == "model_context_window_exceeded" and not is_last:
            await context_window.after_overflow(turn)

    async def _body(self, *, is_last: bool) -> bytes:
        turn = self._turn
        deliver_notes(turn)
        repeat_instructions(turn)
        round = round_request(turn, is_first=self._is_first, is_last=is_last)
        return turn.wire.build_request(turn.request, await self._originals.put_in(round))

    async def _exchange(self, *, is_last: bool) -> ResponseReader:
        turn = self._turn
        while len(body := await self._body(is_last=is_last)) > MAX_BODY_BYTES:
            if not await self._recovery.shrink():
                break
        turn.offer.has_redactions = _REDACTION_TOLD in body
        show = turn.offer.client_visible_block
        response = turn.wire.response_reader(turn.request, turn.reply, show, self._after_block)
        started, outcome = time.time(), "cancelled"
        try:
            await self._receive(body, response)
            outcome = response.stop.get("stop_reason") or "ended_early"
        except (UpstreamError, UnreachableError) as error:
            outcome = str(error.status)
            raise (error if isinstance(error, UpstreamError) else turn.wire.own_error(error)) from None
        finally:
            turn.events.add(
                e.RoundEnded(started, time.time() - started, outcome, response.bill(turn.request.model))
            )
        return response

    async def _receive(self, body: bytes, reader: ResponseReader) -> None:
        turn, http = self._turn, self._turn.request.http
        headers = with_beta(http.headers, turn.offer.plan)
        if KEY_HEADER in headers:  # Each round has another body, which a gateway would refuse under one key.
            headers = {name: value for name, value in headers.items() if name != KEY_HEADER}
        turn.journal.waiting_since = time.monotonic()
        async with turn.upstream.send(replace(http, headers=headers, body=body)) as response:
            if response.status != 200:
                raise turn.wire.upstream_error(response.status, response.headers, await response.read())
            turn.output.upstream_headers = response.headers
            async for chunk in response.chunks:
                turn.journal.waiting_since = time.monotonic()
                reader.feed(chunk)
                if reader.cut_short:
                    break
                if not reader.done:
                    await turn.output.flush()
        reader.end()

    def _after_block(self, content: list[Json]) -> bool:
        self._turn.narrator.see(content[-1])
        return self._must_interrupt(content)

    def _must_interrupt(self, content: list[Json]) -> bool:
        """Whether to cut the response off here, because the model must be told something first.

        The end of a script in the container is the first point at which it can be told anything.
        """
        turn, block = self._turn, content[-1]
        if "tool_use_id" not in block:
            return False
        state = turn.state
        has_news = block["tool_use_id"] == next(reversed(state.transcript.running), None) and (
            state.queued
            or state.notes
            or turn.request.one_turn_instructions
            or any(map(self._report, content))
        )
        # After a call, only its result may come.
        return bool(has_news or self._recovery.lacks_found_tool(block)) and not any(
            earlier["type"] == "tool_use" for earlier in content
        )

    def _report(self, block: Json) -> str:
        if account := self._turn.state.scripts.get(block.get("tool_use_id", "")):
            return script_report(account, script_output(block), stopped=_stopped(block)).text
        return ""

    async def _record(self, response: ResponseReader, *, is_last: bool) -> None:
        turn, state, content = self._turn, self._turn.state, response.content
        show = turn.offer.client_visible_block
        responded = e.ModelResponded(
            content,
            response.stop.get("stop_reason"),
            for_client=[block["id"] for block in content if block["type"] == "tool_use" and show(block)],
            is_pass=response.has_output or not content or not state.transcript.running,
            cut_short=response.cut_short,
            is_last=is_last,
            context_tokens=response.context_tokens,
        )
        turn.events.add(self._originals.for_history(responded))
        self.stop, ran_code = response.stop, bool(state.transcript.running)
        must_move = response.cut_short and self._recovery.lacks_found_tool(content[-1])
        for block in content:
            if block["type"] == "server_tool_use" and block["name"] in CODE_TOOLS:
                code = block["input"].get("code") or dumps(block["input"]).decode()
                turn.events.add(e.ScriptStarted(block["id"], str(code), time.time()))
            elif block["type"].endswith("code_execution_tool_result"):
                ran_code = True
                await self._end_script(block, interrupted=must_move and block is content[-1])
            elif block["type"] == "tool_use" and INVALID_JSON in block["input"] and not show(block):
                refusal = tool_result(block["id"], Result.error(prompts.INVALID_ARGUMENTS))
                turn.events.add(e.CallAnswered(block["id"], refusal))
            elif block["type"] == "tool_search_tool_result":
                searchable, mode = turn.offer.searchable, turn.offer.plan.calling_mode
                found = {
                    name: e.Found(mode, searchable[name]) for name in references(block) if name in searchable
                }
                turn.events.add(e.ToolsFound(found))
        await self._note_container(response.container, ran_code=ran_code)
        if must_move:
            await self._recovery.move_scripts()

    async def _end_script(self, block: Json, *, interrupted: bool) -> None:
        turn, script, output = self._turn, block["tool_use_id"], script_output(block)
        turn.session.shortener.note_output(script, output)
        if report := await report_on(turn.session, script, output, stopped=_stopped(block)):
            turn.events.add(e.NoteQueued(report))
        await offer_files(turn, block)
        failed = block["content"].get("return_code") != 0
        turn.events.add(e.ScriptEnded(script, output, failed, interrupted or _timed_out(output), time.time()))

    async def _note_container(self, described: Json | None, *, ran_code: bool) -> None:
        turn = self._turn
        if described:
            self.container = described
            turn.log.new_containers += described["id"] not in (turn.workspace.id, turn.given_container_id)
            if turn.offer.plan.engine != "container":
                # It is that of the client's own code execution, which our rounds must not interrupt.
                turn.give_container(described["id"])
        if ran_code and (container := described["id"] if described else turn.engine.container_id):
            await turn.engine.ran_code_in(container)


def _timed_out(output: str) -> bool:
    """Whether a script got its results too late. It may have caught that error, and gone on."""
    return _TIMED_OUT.search(output) is not None


def _stopped(result: Json) -> bool:
    return result["content"].get("return_code") != 0 or _timed_out(script_output(result))
