"""Calls that the client must run: those to adopted tools, and to tools that it has under another name."""

import time
from collections.abc import Sequence

import msgspec

from .. import prompts
from ..catalog import Catalog, Tool
from ..clients.adoption import ClientTools
from ..clients.profile import ClientProfile
from ..core.calls import Call
from ..core.events import CallSentToClient
from ..errors import BridgeError
from ..gate import Outcome
from ..result import Result
from ..tools.session import ToolSession


class Handover(msgspec.Struct):
    session: ToolSession
    served: Catalog
    tools: ClientTools
    profile: ClientProfile
    takes_one_call_at_a_time: bool

    def is_adopted(self, name: str) -> bool:
        if tool := self.session.catalog.tools.get(name):
            return tool.adopted
        return name in self.tools.adopted_names or self._clients_name(name) is not None

    async def send(self, call: Call) -> Result | None:
        """Hand a call to the client and return None, or return the result to use if it must not be sent."""
        session, tool, started = self.session, self.adopted(call.name), time.time()
        name = tool.name if tool else call.name
        if instead := self._stand_in(call, name, tool):
            result = await session.for_caller(name, call.arguments, instead.result, call.script)
            session.note_call(call.id, name, call.arguments, call.script, instead, started, result)
            return result
        block = {
            "type": "tool_use",
            "id": call.id,
            "name": tool.original_name if tool else self._clients_name(name),
            "input": tool.restore(call.arguments) if tool else call.arguments,
        }
        # The client sees a script of its own code execution, so its history must say whose call this is.
        if call.block and call.script and session.state.plan and not session.state.plan.own_code:
            block["caller"] = call.block["caller"]
        session.events.add(CallSentToClient(call.id, name, call.arguments, block, started, call.script))
        return None

    async def note_answers(self, answered: Sequence[Call]) -> None:
        """Log the client's results, learn their shapes, and keep what `read_result` may be asked for."""
        session = self.session
        for call in answered:
            assert call.write
            if call.script and call.write.result:
                folder, limit = session.bridge.client_folder, session.bridge.config.limits.result_bytes
                call.write.result = self.profile.original_result(call.write.result, folder, limit)
            name, result = call.write.name, call.write.result or Result.error(prompts.UNANSWERED)
            if tool := session.catalog.tools.get(name):
                await session.learn(tool, call.arguments, result)
            given = await session.results.for_script(result) if call.script else result
            outcome = Outcome(result, tool, "error" if result.is_error else "ok", 0)
            session.note_call(call.id, name, call.arguments, call.script, outcome, time.time(), given)

    def _stand_in(self, call: Call, name: str, tool: Tool | None) -> Outcome | None:
        session = self.session
        if tool and (
            refusal := session.bridge.gate.check_adopted(session.context, tool, call.arguments, call.script)
        ):
            return Outcome(refusal, tool, "refused", 0, "deny")
        try:
            if call.script and any(map(self.profile.stops_script, session.state.queued)):
                session.writes.withhold_for_new_message(name, call.arguments, call.script)
            recorded = session.writes.recall(name, call.arguments, call.script)
        except BridgeError as error:
            return Outcome(Result.error(str(error)), tool, "refused", 0)
        return Outcome(recorded, tool, "replayed", 0) if recorded else None

    def adopted(self, name: str) -> Tool | None:
        tools = self.session.catalog.tools
        if tool := tools.get(name):
            return tool if tool.adopted else None
        # The model may use the client's own spelling, or the one that the bridge has for such a server.
        theirs = self._clients_name(name) or name
        return next((tool for tool in tools.values() if tool.adopted and tool.original_name == theirs), None)

    def _clients_name(self, name: str) -> str | None:
        """If a server of the bridge has this tool, and the client has it too."""
        if name not in self.served.tools:
            return None
        return self.served.duplicates([*self.tools.usable, *self.tools.adopted]).get(name)
