"""Answering the model's calls: ours through the gate, the client's by handing them over."""

import secrets
import time
from collections.abc import Sequence
from functools import partial

import anyio

from ..catalog import Tool
from ..errors import SandboxError
from ..jsonio import Json, digest
from ..own_tools import PYTHON, SEARCH
from ..result import Result
from ..sandbox import Finished, Script
from ..toolbox import VARIABLES_LOST
from .blocks import script_of, tool_result
from .conversation import already_ran
from .history import UNANSWERED
from .journal import HELD_BACK, MAY_HAVE_RUN
from .record import Call
from .search import search_result
from .state import Turn

# The container gives a call about four minutes, counted from when the script made it.
PAUSE_SECONDS = 210.0
_TOO_LATE = Result.error("The call did not finish in time, and was cancelled. It may have run.")


class Calls:
    def __init__(self, turn: Turn) -> None:
        self._turn, self._toolbox, self._conversation = turn, turn.toolbox, turn.conversation
        # Adopted calls that the reply hands to the client.
        self.lent: list[Call] = []

    async def take_answers(self) -> None:
        """Learn from the client's results for adopted calls, and keep what `read_result` may be asked for."""
        for call in self._conversation.answered:
            tool, result = self._toolbox.catalog.tools.get(call.name), call.result or UNANSWERED
            if tool:
                await self._toolbox.learn(tool, call.arguments, result)
            if call.script:
                await self._toolbox.for_script(result)
            outcome = "error" if result.is_error else "ok"
            self._toolbox.note_call(
                call.name, "client", call.arguments, call.script, outcome, time.time(), result
            )

    async def take_recorded(self, writes: Sequence[Call]) -> None:
        """Answer what a failed attempt had already begun. Its local scripts are gone."""
        conversation = self._conversation
        recorded = {call.id: call.result or MAY_HAVE_RUN for call in writes}
        for call_id, block in self._unanswered().items():
            if result := recorded.get(call_id):
                result = await self._toolbox.for_caller(result, script_of(block))
                conversation.held[call_id] = tool_result(call_id, result)
            elif self._is_script(block):
                conversation.held[call_id] = tool_result(
                    call_id, Result.error(conversation.interrupt(call_id))
                )
        conversation.suspended = None

    def decline(self, reason: str) -> None:
        for call_id in self._unanswered():
            self._conversation.held[call_id] = tool_result(call_id, Result.error(reason))

    async def answer(self) -> None:
        """Afterwards, any call without a held result waits for the client."""
        adopted, scripts, ours = [], [], []
        for block in self._unanswered().values():
            if self._is_script(block):
                scripts.append(block)
            elif tool := self._adopted(block["name"]):
                adopted.append((block, tool))
            else:
                ours.append(block)
        if ours:
            await self._run_all(ours)
        for block in scripts:
            if not await self._run_script(block):
                break
        for block, tool in adopted:
            if refusal := await self._lend(block["id"], tool, block["input"], script_of(block)):
                self._conversation.held[block["id"]] = tool_result(block["id"], refusal)

    def _unanswered(self) -> dict[str, Json]:
        pending, held = self._conversation.transcript.pending, self._conversation.held
        return {
            id: block for id, block in pending.items() if id not in held and not self._turn.offer.show(block)
        }

    def _is_script(self, block: Json) -> bool:
        return (
            self._turn.offer.setup.engine == "local" and block["name"] == self._turn.offer.setup.names[PYTHON]
        )

    def _adopted(self, name: str) -> Tool | None:
        tools = self._toolbox.catalog.tools
        tool = tools.get(name)
        # The model may know a tool by the client's own spelling, from before it was adopted.
        if tool is None and name in self._turn.tools.adopted_names:
            tool = next((t for t in tools.values() if t.adopted and t.tool == name), None)
        return tool if tool and tool.adopted else None

    async def _run_all(self, blocks: list[Json]) -> None:
        with anyio.move_on_after(PAUSE_SECONDS if any(map(script_of, blocks)) else None):
            if len(blocks) == 1:
                await self._run(blocks[0])
            else:
                async with anyio.create_task_group() as tasks:
                    for block in blocks:
                        tasks.start_soon(self._run, block)
        late = {block["id"] for block in blocks} - self._conversation.held.keys()
        self._conversation.replay += [call for call in self._turn.journal.writes if call.id in late]
        self._conversation.held.update({call_id: tool_result(call_id, _TOO_LATE) for call_id in late})

    async def _run(self, block: Json) -> None:
        call_id, name, arguments = block["id"], block["name"], block["input"]
        if name == self._turn.offer.setup.names[SEARCH]:
            result = await search_result(
                self._turn, call_id, await self._toolbox.search(arguments.get("query"))
            )
        else:
            outcome = await self._toolbox.call(name, arguments, id=call_id, script=script_of(block))
            result = tool_result(call_id, outcome)
        self._conversation.held[call_id] = result

    async def _lend(self, call_id: str, tool: Tool, arguments: Json, script: str | None) -> Result | None:
        """Hand a call to the client, or give the result that stands in for doing so."""
        toolbox = self._toolbox
        if script and self._conversation.user_waits:
            self._conversation.held_back = True
            return Result.error(HELD_BACK)
        if refusal := toolbox.bridge.gate.check_adopted(toolbox.context, tool, arguments, script):
            toolbox.note_call(
                tool.name, "client", arguments, script, "refused", time.time(), refusal, None, "deny"
            )
            return refusal
        if recorded := self._turn.journal.recall(tool.name, arguments, script):
            return await toolbox.for_caller(recorded, script)
        self.lent.append(Call(call_id, tool.name, arguments, script))
        block = {"type": "tool_use", "id": call_id, "name": tool.tool, "input": tool.restore(arguments)}
        # The client sees a script of its own code execution, so its history must say whose call this is.
        if script in self._conversation.transcript.running and not self._turn.offer.setup.own_code:
            block["caller"] = self._conversation.transcript.pending[call_id]["caller"]
        self._turn.reply.add(block)
        return None

    async def _run_script(self, block: Json) -> bool:
        """Start or resume a `run_python` call. False if it now waits for the client."""
        conversation, toolbox, script_id = self._conversation, self._toolbox, block["id"]
        before = ""
        try:
            if conversation.suspended == script_id:
                script = await self._wake()
            elif isinstance(code := block["input"].get("code"), str):
                before = await self._enter_session()
                toolbox.note_script(script_id, code)
                script = await toolbox.start_script(str(self._turn.tenancy.id), code)
            else:
                raise SandboxError(f"{block['name']} takes the script as a string, in `code`.")
            finished = (
                await self._drive(script, script_id) if script else Finished("", failed=True, lost=True)
            )
        except SandboxError as error:
            finished = Finished(Result.error(str(error)).text, failed=True, lost=False)
        if finished is None:
            conversation.suspended = script_id
            return False
        after = ""
        if finished.lost or conversation.held_back:
            after = f"\n{conversation.interrupt(script_id)}"
        elif finished.failed and (made := [call for call in conversation.writes if call.script == script_id]):
            after = f"\n{already_ran(made)}"
        result = await toolbox.script_result(finished, before, after)
        toolbox.note_output(script_id, result.text, failed=finished.failed)
        conversation.held[script_id], conversation.suspended = tool_result(script_id, result), None
        return True

    async def _enter_session(self) -> str:
        """Gives what the model must be told about its variables."""
        tenancy = self._turn.tenancy
        had_variables = tenancy.workspace is not None
        if tenancy.id is None:
            await tenancy.claim(local=True)
        kept = tenancy.id is not None and self._toolbox.bridge.sandboxes.has(tenancy.id)
        await tenancy.use(tenancy.id if kept and tenancy.id else secrets.token_hex(16), local=True)
        return VARIABLES_LOST if had_variables and not kept else ""

    async def _wake(self) -> Script | None:
        """The script that waits for these answers, unless it is in another process or has moved on."""
        answered = [call for call in self._conversation.answered if call.script]
        script, ids = self._toolbox.bridge.suspended.pop(self._key(answered), (None, {}))
        if script and self._turn.tenancy.workspace:
            await self._turn.tenancy.use(self._turn.tenancy.workspace.id, local=True)
            for call in answered:
                script.answer(ids[call.id], (call.result or UNANSWERED).as_text())
        return script

    async def _drive(self, script: Script, script_id: str) -> Finished | None:
        call = partial(self._toolbox.call, script=script_id)
        while not isinstance(state := await script.run(call, external=self._is_adopted), Finished):
            ids = {}
            for waiting in state.calls:
                call_id = f"toolu_{secrets.token_hex(12)}"
                tool = self._toolbox.catalog.tools[waiting.name]
                if refusal := await self._lend(call_id, tool, waiting.arguments, script_id):
                    script.answer(waiting.id, refusal)
                else:
                    ids[call_id] = waiting.id
                    # Such a client reads one call in a reply. The script asks again for the others.
                    if self._turn.request.tool_choice.get("disable_parallel_tool_use"):
                        break
            if ids:
                self._toolbox.bridge.suspended[self._key(self.lent)] = script, ids
                return None
        return state

    def _is_adopted(self, name: str) -> bool:
        return (tool := self._toolbox.catalog.tools.get(name)) is not None and tool.adopted

    def _key(self, calls: Sequence[Call]) -> str:
        return digest(self._toolbox.context.scope.id, [call.id for call in calls])
