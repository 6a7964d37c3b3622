"""The local engine: scripts run in the bridge's sandbox, behind `run_python`."""

import secrets
import time
from collections.abc import Iterable, Sequence
from functools import partial

from .. import prompts
from ..catalog import Tool
from ..core.blocks import tool_result
from ..core.calls import PAUSED, RUNNING, Call
from ..core.events import CallAnswered, Found, ScriptPaused, ScriptStarted, ToolPlan, ToolsFound
from ..errors import SandboxError
from ..jsonio import Json, digest
from ..result import Result
from ..sandbox import Finished, Script
from ..tools import builtin
from ..tools.scripts import end_script, start_script
from .base import Engine

_LOST = Finished("", failed=True, lost=True)


class LocalEngine(Engine):
    name = "local"

    async def load(self, plan: ToolPlan, tools: Sequence[Tool]) -> str:
        stubs = await self.session.stubs(tools, [*self.state.found, *plan.loaded])
        self.events.add(ToolsFound({tool.name: Found(plan.calling_mode, None) for tool in tools}))
        return "\n\n".join(stubs)

    def local_script_tool(self, plan: ToolPlan) -> str:
        return plan.names[builtin.PYTHON]

    async def run_script(self, call: Call, answered: Sequence[Call]) -> None:
        before = ""
        try:
            if call.state is RUNNING:
                script = None  # It ended with the attempt that started it.
            elif call.state is PAUSED:
                self.events.add(ScriptStarted(call.id))
                script = await self._resume([each for each in answered if each.script == call.id])
            elif isinstance(code := call.arguments.get("code"), str):
                before = await self._enter_sandbox()
                self.events.add(ScriptStarted(call.id, code, time.time()))
                script = await start_script(self.session, str(self.workspace.id), code)
            else:
                raise SandboxError(f"{call.name} takes the script as a string, in `code`.")
            finished = await self._run(script, call.id) if script else _LOST
        except SandboxError as error:
            finished = Finished(Result.error(str(error)).text, failed=True)
        if finished is None:
            self.events.add(ScriptPaused(call.id))
        else:
            result = await end_script(self.session, call.id, finished, before)
            self.events.add(CallAnswered(call.id, tool_result(call.id, result)))

    async def _enter_sandbox(self) -> str:
        """Gives what the model must be told about its variables."""
        workspace, had_variables = self.workspace, self.state.workspace is not None
        if workspace.id is None:
            await workspace.claim(local=True)
        kept = workspace.id if workspace.id and self.session.bridge.sandboxes.has(workspace.id) else None
        await workspace.use(kept or secrets.token_hex(16), local=True)
        return prompts.VARIABLES_LOST if had_variables and not kept else ""

    async def _resume(self, answered: Sequence[Call]) -> Script | None:
        """The script that waits for these answers, unless it is in another process or has moved on."""
        script, ids = self.session.bridge.suspended.pop(self._key(call.id for call in answered), (None, {}))
        if script and self.state.workspace:
            await self.workspace.use(self.state.workspace.id, local=True)
            for call in answered:
                result = call.write and call.write.result
                script.answer(ids[call.id], (result or Result.error(prompts.UNANSWERED)).as_text())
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
                self.session.bridge.suspended[self._key(ids)] = script, ids
                return None
        return state

    def _key(self, call_ids: Iterable[str]) -> str:
        return digest(self.session.context.scope.id, list(call_ids))

    def _always_loaded(self) -> list[str]:
        return [name for name, tool in self.session.catalog.tools.items() if tool.direct]

    async def _definitions(self, plan: ToolPlan, tools: Sequence[Tool], forced: str | None) -> list[Json]:
        stubs = await self.session.stubs([tool for tool in tools if not (tool.direct or tool.name == forced)])
        plain = [tool for tool in tools if tool.direct or tool.name == forced]
        run_python = builtin.run_python(stubs, plan.names[builtin.PYTHON])
        return [run_python, *await super()._definitions(plan, plain, forced)]
