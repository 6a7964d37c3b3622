"""The server's side of one request: model passes, and the server tools between them."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from keyword import iskeyword

from ..jsonio import Json, estimate_tokens
from .blocks import code_callable, invalid, is_server_tool, kind, new_id, result_text
from .cache import Usage
from .containers import Container, Containers
from .fallbacks import fallback_block, fallback_models, left_out
from .history import History
from .interpreter import Answers, DeadlineMissed, Finished, Interpreter, Progress
from .prompt import Prompt
from .search import search
from .switches import Switches
from .view import Call, Refuse, Say, Script, Step, Stop
from .wire import Reply

# Server tool rounds in one response, before `pause_turn`.
SERVER_ROUNDS = 10
WINDOW_FULL = "model_context_window_exceeded"


class Exchange:
    def __init__(
        self,
        body: Json,
        history: History,
        prompt: Prompt,
        switches: Switches,
        containers: Containers,
        container: Container | None,
        sample: Callable[[Prompt], tuple[Sequence[Step], Usage]],
        now: Callable[[], float],
    ) -> None:
        self._body = body
        self._history = history
        self._prompt = prompt
        self._switches = switches
        self._containers = containers
        self._container = container
        self._sample = sample
        self._now = now
        self._fallbacks = fallback_models(body)
        self._waiting = list(history.waiting.values())
        self._answers = history.answers if history.needs_container else {}
        self._reply = Reply(
            body["model"], dropped=prompt.dropped, report_iterations=switches.report_iterations
        )

    async def run(self, *, late: bool) -> Reply:
        container = self._container
        if container is None:
            return await self._loop()
        async with container.lock:
            answered = frozenset(self._answers)
            if answered and container.last and container.last[0] == answered:
                if self._switches.resent_continuation == "replay":
                    return container.last[1]
                raise invalid(f"The tool uses in container {container.id} have already been answered.")
            self._check_continuation(container)
            if answered and not await self._resume(container, late=late):
                self._reply.stop_reason = "tool_use"
            else:
                await self._loop()
            container.last = (answered, self._reply)
            return self._reply

    def _check_continuation(self, container: Container) -> None:
        pending = [call["id"] for call in container.pending]
        if set(pending) != self._answers.keys():
            raise invalid(
                f"The tool results in this request do not match the pending tool uses of container "
                f"{container.id}: {', '.join(pending) or 'none'}."
            )
        loaded = self._prompt.loaded
        if pending and any(loaded.get(name) != tool for name, tool in container.tools.items()):
            raise invalid("`tools` must not change while there are pending tool uses from code execution.")

    async def _loop(self) -> Reply:
        reply = self._reply
        while await self._run_waiting():
            called_client, stop = self._pass()
            if stop and not (called_client and stop == "pause_turn"):
                reply.stop_reason = stop
            elif called_client:
                reply.stop_reason = "tool_use"
                if self._switches.mix_calls:
                    await self._run_waiting()
                if any(call["name"] == "code_execution" for call in self._waiting):
                    self._use_container()
            elif self._waiting:
                if len(reply.passes) <= SERVER_ROUNDS:
                    continue
                reply.stop_reason = "pause_turn"
            return reply
        reply.stop_reason = "tool_use"
        return reply

    def _emit(self, block: Json) -> None:
        self._reply.content.append(block)
        self._prompt.add("assistant", block)

    def _pass(self) -> tuple[bool, str | None]:
        """Sample the model once. Returns whether it called a client's tool, and any stop reason it chose."""
        if self._room < 0:
            return False, WINDOW_FULL
        start = len(self._reply.content)
        steps, usage = self._sample(self._prompt)
        self._reply.passes.append(usage)
        if self._body.get("tool_choice", {}).get("type") == "none":
            steps = [step for step in steps if isinstance(step, Say | Stop)] or [
                Say("I cannot use tools now.")
            ]
        before = self._prompt.tokens
        if self._prompt.thinks:
            # Thinking that nobody asked for comes with no text.
            text = "Choosing the next step." if "thinking" in self._body else ""
            self._emit(self._prompt.fingerprint.sign(text))
        called_client, stop = False, None
        for step in self._fitting(steps):
            match step:
                case Say(text):
                    self._emit({"type": "text", "text": text})
                case Script(code):
                    if not is_server_tool(self._prompt.loaded.get("code_execution", {})):
                        raise LookupError("The model wrote a script, but it has no code execution tool.")
                    self._call_server("code_execution", {"code": code})
                case Call(name, arguments) if self._runs_on_server(name):
                    self._call_server(name, arguments)
                case Call(name, arguments):
                    self._emit(_tool_use(name, arguments, {"type": "direct"}))
                    called_client = True
                case Stop(reason):
                    stop = reason
        usage.output = 0 if list(steps) == [Refuse()] else max(1, self._prompt.tokens - before)
        in_open_call = self._body.get("stream") and Refuse(in_call=True) in steps
        if stop == "refusal" and self._fallbacks and not in_open_call:
            self._fall_back(start)
            return self._pass()
        return called_client, stop

    @property
    def _room(self) -> int:
        return self._switches.window(self._reply.model) - self._prompt.tokens

    def _fitting(self, steps: Sequence[Step]) -> Iterator[Step]:
        """The steps for which the context window has room. A text is cut, and a call is left out."""
        for step in steps:
            if (
                isinstance(step, Stop)
                or estimate_tokens(step.text if isinstance(step, Say) else step) <= self._room
            ):
                yield step
                continue
            if isinstance(step, Say) and self._room > 0:
                yield Say(step.text[: self._room * 4])
            yield Stop(WINDOW_FULL)
            return

    def _fall_back(self, start: int) -> None:
        """Hand over to the next model. The declined pass, from block `start` on, stays only in a stream."""
        reply, successor = self._reply, self._fallbacks.pop(0)
        if not self._body.get("stream"):
            del reply.content[start:]
        reply.content.append(fallback_block(reply.model, successor))
        reply.declined += [(reply.model, usage) for usage in reply.passes]
        reply.model, reply.passes = successor, []
        self._waiting.clear()
        dropped = left_out(reply.content)
        kept = [block for index, block in enumerate(reply.content) if index not in dropped]
        messages = [*self._body["messages"], {"role": "assistant", "content": kept}]
        self._prompt = Prompt(self._body | {"model": successor, "messages": messages}, self._switches)

    def _runs_on_server(self, name: str) -> bool:
        family = "code_execution" if name in ("bash_code_execution", "text_editor_code_execution") else name
        return is_server_tool(self._prompt.loaded.get(family, {}))

    def _call_server(self, name: str, arguments: Json) -> None:
        call = {"type": "server_tool_use", "id": new_id("srvtoolu"), "name": name, "input": arguments}
        self._waiting.append(call)
        self._emit(call)

    async def _run_waiting(self) -> bool:
        """Run the server calls that have no result yet. False if a script pauses."""
        while self._waiting:
            call = self._waiting[0]
            name = call["name"]
            if name == "code_execution":
                container = self._use_container()
                started = container.python.start(call["input"].get("code", ""), self._script_tools())
                if not await self._follow(container, call, started):
                    return False
            elif name.startswith("tool_search_tool_"):
                deferred = [tool for tool in self._prompt.offered.values() if tool.get("defer_loading")]
                self._finish(call, "tool_search", search(name, call["input"], deferred))
            else:
                self._finish(call, name, {"type": f"{name}_tool_result_error", "error_code": "unavailable"})
        return True

    def _finish(self, call: Json, family: str, content: Json) -> None:
        self._waiting.remove(call)
        self._emit({"type": f"{family}_tool_result", "tool_use_id": call["id"], "content": content})
        if markers := self._prompt.markers:
            markers[len(self._prompt.prefixes) - 1] = "5m"

    def _use_container(self) -> Container:
        self._container = self._container or self._containers.create()
        self._reply.container = self._container.describe()
        return self._container

    def _script_tools(self) -> list[str]:
        if not self._switches.has_ptc(self._body["model"]):
            return []
        return [
            name
            for name, tool in self._prompt.loaded.items()
            if code_callable(tool) and name.isidentifier() and not iskeyword(name)
            if self._switches.found_tools_in_code or not tool.get("defer_loading")
        ]

    async def _resume(self, container: Container, *, late: bool) -> bool:
        calls, container.pending = container.pending, []
        answers: Answers = []
        if late or self._now() - container.paused_at > self._switches.call_deadline:
            names = sorted({call["name"] for call in calls})
            answers += [
                DeadlineMissed(f"Calling tool {names} timed out (no response after 270s).") for _ in calls
            ]
        else:
            for call in calls:
                result = self._answers[call["id"]]
                raises = result.get("is_error") and self._switches.is_error_raises
                answers.append(RuntimeError(result_text(result)) if raises else result_text(result))
        script = self._history.waiting[calls[0]["caller"]["tool_id"]]
        return await self._follow(container, script, container.python.resume(answers))

    async def _follow(self, container: Container, script: Json, running: Future[Progress]) -> bool:
        """Wait for a script to end (True) or to pause (False)."""
        try:
            progress = await asyncio.wait_for(asyncio.wrap_future(running), self._switches.cell_limit)
        except TimeoutError:
            container.python.close()
            container.python = Interpreter()
            progress = Finished("", "detection_timeout: the cell ran past its time limit", 1)
        if isinstance(progress, Finished):
            result = {
                "type": "code_execution_result",
                **progress._asdict(),
                "content": self._containers.take_outputs(),
                "abort_reason": None,
            }
            self._finish(script, "code_execution", result)
            return True
        version = min(kind(self._prompt.offered["code_execution"]), "code_execution_20260120")
        caller = {"type": version, "tool_id": script["id"]}
        container.pending = [_tool_use(name, arguments, caller) for name, arguments in progress]
        container.paused_at = self._now()
        container.tools = dict(self._prompt.loaded)
        self._reply.content += container.pending
        self._use_container()
        return False


def _tool_use(name: str, arguments: Json, caller: Json) -> Json:
    return {"type": "tool_use", "id": new_id("toolu"), "name": name, "input": arguments, "caller": caller}
