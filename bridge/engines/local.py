"""The local engine: scripts run in the bridge's sandbox, behind `run_python`."""

import secrets
import time
from collections.abc import Collection, Sequence
from functools import partial

from .. import prompts
from ..catalog import Tool
from ..core.blocks import blocks_of, is_note, tool_result
from ..core.calls import PAUSED, RUNNING, Call
from ..core.events import (
    CallAnswered,
    Found,
    NoteQueued,
    ScriptPaused,
    ScriptStarted,
    ToolPlan,
    ToolsFound,
    VariablesChanged,
)
from ..errors import SandboxError
from ..jsonio import Json, dumps
from ..result import Result
from ..sandbox import Finished, Sandboxes, Script
from ..tools import builtin
from ..tools.scripts import end_script, job_for
from .base import Engine

_LOST = Finished(prompts.SCRIPT_LOST, failed=True, lost=True)


class LocalEngine(Engine):
    name = "local"

    async def load(self, plan: ToolPlan, tools: Sequence[Tool], note: str) -> str:
        stubs = await self.session.stubs(tools, [*self.state.loaded_definitions, *plan.loaded])
        self.events.add(ToolsFound({tool.name: Found(plan.calling_mode, None) for tool in tools}))
        return "\n\n".join([*stubs, note] if note else stubs)

    def local_script_tool(self, plan: ToolPlan) -> str:
        return plan.names[builtin.PYTHON]

    async def begin_turn(self) -> None:
        if self.state.variables:
            self.events.add(VariablesChanged(self.state.variables))
        if not self.state.paused_script:
            await self._tell_of_losses()
        if self.session.catalog.tools and self.session.files.attached:
            self._tell_of_attachments()

    async def run_script(self, call: Call, answered: Sequence[Call]) -> None:
        try:
            if call.state is RUNNING:
                script = None  # It ended with the attempt that started it.
            elif call.state is PAUSED:
                self.events.add(ScriptStarted(call.id))
                script = await self._resume(call.id, answered)
            elif isinstance(code := call.arguments.get("code"), str):
                self.events.add(ScriptStarted(call.id, code, time.time()))
                script = self._begin(code)
            else:
                raise SandboxError(f"{call.name} takes the script as a string, in `code`.")
            finished: Finished | None = _LOST
            if script:
                with self.session.files.giving_to(call.id, script):
                    finished = await self._run(script, call.id)
        except SandboxError as error:
            finished = Finished(Result.error(str(error)).text, failed=True)
        if finished:
            result = await end_script(self.session, call.id, finished)
            self.events.add(CallAnswered(call.id, tool_result(call.id, result)))
            if finished.variables:
                self.events.add(VariablesChanged(finished.variables))
            if finished.lost:
                await self._tell_of_losses()

    @property
    def _sandboxes(self) -> Sandboxes:
        return self.session.bridge.sandboxes

    def _search_tool(self) -> str | None:
        plan = self.state.plan
        if plan and plan.search == "deferred":
            return self.handover.profile.search_tool
        return plan.names[builtin.SEARCH] if plan and plan.search == "bridge" else None

    def _begin(self, code: str) -> Script:
        moved = self._leave_container()  # The engine may have changed in this very turn.
        script = self._sandboxes.begin(job_for(self.session, code, self._search_tool()), self.state.variables)
        if moved:
            script.runner.note(prompts.VARIABLES_LOST)
        return script

    def _leave_container(self) -> bool:
        """Give up the conversation's container, and return whether it had one.

        Its variables are then lost.
        """
        if had_one := self.state.workspace is not None:
            self.workspace.abandon()
            self.events.add(VariablesChanged(None))
        return had_one

    def _tell_of_attachments(self) -> None:
        """Tell the model of each attachment once, or again if that note has gone from the history."""
        blocks = (block for message in self.state.transcript.messages for block in blocks_of(message))
        notes = [*self.state.notes, *(block["text"] for block in blocks if is_note(block))]
        told = "\n".join(note for note in notes if prompts.ATTACHED in note)
        if new := [
            name for name in self.session.files.attached if dumps(f"/inputs/{name}").decode() not in told
        ]:
            self.events.add(NoteQueued(prompts.in_inputs(new)))

    async def _tell_of_losses(self) -> None:
        """Tell the model which variables are lost, before it writes the next script."""
        variables = self.state.variables
        if self._leave_container():
            self.events.add(NoteQueued(prompts.VARIABLES_LOST))
        elif variables and (lost := await self._sandboxes.lost(self.session.context.scope.id, variables)):
            self.events.add(NoteQueued(prompts.variables_lost(lost)))
            self.events.add(VariablesChanged(variables.without(lost)))

    async def _resume(self, script_id: str, answered: Sequence[Call]) -> Script | None:
        """The script that waits for these answers, unless it was neither kept here nor stored."""
        pause = self.state.account(script_id).pause
        files, owner = self.session.files, self.session.context.scope.id
        script = pause and await self._sandboxes.resume(owner, pause.pause_id, files.inputs)
        if not (pause and script):
            return None
        with files.giving_to(script_id, script):
            for call in answered:
                if call.id in pause.calls:
                    result = (call.write and call.write.result) or Result.error(prompts.UNANSWERED)
                    given = result.as_text(self.session.results.read_name)
                    script.answer(
                        pause.calls[call.id], await files.take_from(call.name, result, given, script_id)
                    )
        return script

    async def _run(self, script: Script, script_id: str) -> Finished | None:
        """None if it now waits for the client."""
        call, handover = partial(self.session.call, script=script_id), self.handover
        while not isinstance(state := await script.run(call, external=handover.is_adopted), Finished):
            ids = {}
            for waiting in state.calls:
                call_id = f"toolu_{secrets.token_hex(12)}"
                if instead := await handover.send(Call(call_id, waiting.name, waiting.arguments, script_id)):
                    script.answer(waiting.id, instead)
                else:
                    ids[call_id] = waiting.id
                    # The script asks again for the others.
                    if handover.takes_one_call_at_a_time:
                        break
            if ids:
                self.events.add(ScriptPaused(script_id, await self._sandboxes.pause(script), ids))
                return None
        return state

    def _always_loaded(self) -> list[str]:
        return [name for name, tool in self.session.catalog.tools.items() if tool.direct]

    async def _definitions(
        self, plan: ToolPlan, tools: Sequence[Tool], forced: str | None, direct: Collection[str]
    ) -> list[Json]:
        if not self.session.catalog.tools:
            return [builtin.run_python_on_results(plan.names[builtin.PYTHON], plan.names[builtin.READ])]
        plain = [tool for tool in tools if tool.direct or tool.name == forced or tool.name in direct]
        names = [tool.name for tool in plain]
        stubs = await self.session.stubs([tool for tool in tools if tool.name not in names], names)
        if either := [tool for tool in plain if not tool.direct]:
            stubs.insert(0, builtin.also_callable(either))
        run_python = builtin.run_python(stubs, plan.names[builtin.PYTHON], self.session.bridge.config.limits)
        return [run_python, *await super()._definitions(plan, plain, forced, direct)]
