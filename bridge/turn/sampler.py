"""Getting one round from the API, and taking in what it says."""

import time
from dataclasses import replace

import anyio

from ..config.models import MB
from ..jsonio import Json, dumps
from ..report.ledger import RoundLog
from ..upstream import sse
from ..upstream.api import UnreachableError
from .blocks import CODE_TOOLS, assistant, note, script_output
from .body import upstream_body
from .failures import RoundError
from .merge import Round
from .offer import style_of
from .record import Found
from .recovery import Recovery
from .setup import close_scripts
from .state import Turn
from .transcript import references

# A little under the API's limit.
MAX_BODY_BYTES = 30 * MB
_RETRIES = 2


class Sampler:
    def __init__(self, turn: Turn, *, resumed: bool) -> None:
        self._turn, self._recovery = turn, Recovery(turn)
        self._passes = self._pauses = 0
        # Whether a failure would now waste more than the client's own retry does.
        self._has_worked = resumed or turn.conversation.is_open
        # Whether the model has had its last chance to answer.
        self.is_spent = False
        self.container: Json | None = None

    async def sample(self) -> Round:
        reply, limits = self._turn.reply, self._turn.bridge.config.limits
        if self._passes >= limits.rounds or self._pauses >= limits.script_calls:
            self.is_spent = True
            close_scripts(self._turn, "This reply has reached its limit of steps. Answer with what you have.")
        retries = 0
        while True:
            shown = len(reply.content)
            try:
                done = await self._exchange()
            except RoundError as error:
                if reply.streams and len(reply.content) > shown:
                    raise
                del reply.content[shown:]
                if await self._recovery.mend(error):
                    continue
                wait = error.wait_before_retry(retries) if self._has_worked and retries < _RETRIES else None
                if wait is None:
                    raise
                retries += 1
                await anyio.sleep(wait)
            else:
                self._has_worked = True
                await self._recovery.succeeded()
                await self._absorb(done)
                return done

    def _body(self) -> bytes:
        choice = self._turn.request.tool_choice
        if self.is_spent:
            choice = {"type": "none"}
        elif self._turn.tools.forces_ours and self._passes:
            choice = {}
        return dumps(upstream_body(self._turn, choice))

    async def _exchange(self) -> Round:
        turn = self._turn
        while len(body := self._body()) > MAX_BODY_BYTES and await self._recovery.shrink():
            pass
        current = Round(turn.reply, turn.offer.show, self._ends_round)
        entry = RoundLog(time.time())
        turn.log.rounds.append(entry)
        try:
            await self._receive(body, current)
            entry.outcome = current.stop.get("stop_reason") or "ended_early"
        except (RoundError, UnreachableError) as error:
            entry.outcome = str(error.status)
            raise (error if isinstance(error, RoundError) else RoundError.of(error)) from None
        finally:
            entry.seconds = time.time() - entry.started
            entry.passes = turn.usage.add(current.usage)
        return current

    async def _receive(self, body: bytes, current: Round) -> None:
        turn, parser = self._turn, sse.Parser()
        async with turn.upstream.send(replace(turn.request.http, body=body)) as response:
            if response.status != 200:
                raise RoundError(response.status, response.headers, await response.read())
            turn.output.upstream_headers = response.headers
            async for chunk in response.chunks:
                for event in parser.feed(chunk):
                    current.feed(event)
                if current.ended_early:
                    break
                if not current.done:
                    await turn.output.flush()
        if current.error:
            raise RoundError.of_event(current.error)
        if not current.done:
            raise UnreachableError("The API's response ended before `message_stop`.")

    def _ends_round(self, content: list[Json]) -> bool:
        """The end of a script is the first point at which the model can be told anything."""
        conversation, block = self._turn.conversation, content[-1]
        last_open = next(reversed(conversation.transcript.running), None)
        delivers = bool(conversation.carried and last_open) and block.get("tool_use_id") == last_open
        if not (delivers or self._recovery.lacks_found_tool(block)):
            return False
        # After a call, only its result may come.
        return not any(earlier["type"] == "tool_use" for earlier in content)

    async def _absorb(self, done: Round) -> None:
        turn, conversation = self._turn, self._turn.conversation
        if done.usage.get("output_tokens") or not done.content or not conversation.transcript.running:
            self._passes += 1
        else:
            self._pauses += 1
        if done.content:
            conversation.transcript.append(assistant(done.content))
        scripts = len(turn.log.scripts)
        for block in done.content:
            self._note(block)
        if done.container:
            self.container = done.container
            turn.log.new_containers += done.container["id"] not in (turn.tenancy.id, turn.given_container_id)
            if turn.offer.setup.engine != "container":
                # It is that of the client's own code execution, which our rounds must not interrupt.
                turn.give_container(done.container["id"])
        container = done.container["id"] if done.container else turn.tenancy.id
        ran_code = len(turn.log.scripts) > scripts or conversation.transcript.running
        if container and ran_code and turn.offer.setup.engine == "container":
            await turn.tenancy.use(container, local=False)
        if done.ended_early:
            script = done.content[-1]["tool_use_id"]
            if self._recovery.lacks_found_tool(done.content[-1]):
                await self._recovery.move_scripts(script)
            elif conversation.held_back:
                conversation.carried.insert(0, note(conversation.interrupt(script)))

    def _note(self, block: Json) -> None:
        turn = self._turn
        if block["type"] == "server_tool_use" and block["name"] in CODE_TOOLS:
            code = block["input"].get("code") or dumps(block["input"]).decode()
            turn.toolbox.note_script(block["id"], str(code))
        elif block["type"].endswith("code_execution_tool_result"):
            output, script = script_output(block), block["tool_use_id"]
            turn.toolbox.note_output(script, output, failed=block["content"].get("return_code") != 0)
            # The model tends to run such a script again, writes and all.
            if "TimeoutError: Calling tool" in output:
                turn.conversation.interrupt(script)
        elif block["type"] == "tool_search_tool_result":
            for name in references(block):
                if definition := turn.offer.searchable.get(name):
                    turn.conversation.add_found(name, Found(style_of(turn.offer.setup), definition))
