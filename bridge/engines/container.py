"""The container engine: scripts run at Anthropic, and pause for each call."""

from .. import prompts
from ..clients.adoption import ClientTools
from ..core.events import NoteQueued, ToolPlan
from ..formats.base import Cause, UpstreamError
from .base import Engine

CODE_VERSION = "code_execution_20260120"
CALLING_VERSIONS = (CODE_VERSION, "code_execution_20260521")
# The container gives a call about four minutes, counted from when the script made it.
PAUSE_SECONDS = 210.0


class ContainerEngine(Engine):
    name = "container"

    async def begin_turn(self) -> None:
        workspace = self.state.workspace
        if workspace is None or workspace.local:
            return
        if self.state.transcript.running:
            await self.workspace.use(workspace.id)
            return
        await self.workspace.claim()
        if self.workspace.id is None:
            self._lose_container()

    @property
    def container_id(self) -> str | None:
        return self.workspace.id

    async def ran_code_in(self, container: str) -> None:
        await self.workspace.use(container)

    def recover(self, error: UpstreamError) -> bool:
        # The API has been seen to answer an expired container's id with a plain 500.
        if self.workspace.id is None or not (Cause.CONTAINER in error.cause or error.status == 500):
            return False
        self._lose_container()
        return True

    def _lose_container(self) -> None:
        self.workspace.abandon()
        self.events.add(NoteQueued(prompts.CONTAINER_LOST))

    def _declare_code(self, plan: ToolPlan, client: ClientTools) -> None:
        plan.caller, plan.own_code = client.code_version or CODE_VERSION, not client.code_version
        if plan.own_code:
            plan.tools.append({"type": CODE_VERSION, "name": "code_execution"})

    def script_tool_name(self, plan: ToolPlan) -> str:
        return "code_execution"
