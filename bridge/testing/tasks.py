"""A scripted model that does set tasks with whatever a request offers, and remembers nothing."""

import re
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from string import Template

from .blocks import code_callable, directly_callable, is_code_execution, is_search
from .prompt import REMINDER
from .tables import as_json
from .view import Call, Outcome, Say, Script, Step, View

STUB = re.compile(r"async def (\w+)\(args\) -> str(.*?)(?=async def |\Z)", re.DOTALL)
# How a runner names the ordinary tools that it can call too.
FAMILY = re.compile(r"(\w+__)\*")
RETURNS = re.compile(r"\bReturns\b.*", re.DOTALL)

# The id in the mark of a result that was cut.
CUT = re.compile(r"⟦✂[^⟧]*?(res_\w+)")

# Yields each round of calls, is sent the texts of their results, and returns what the script would print.
Direct = Generator[list[Call], list[str], str]


@dataclass(frozen=True)
class Task:
    """In `script` and `look`, `$tool` stands for the name under which that tool is offered."""

    # The task is chosen when the user's latest text holds this.
    prompt: str
    query: str = ""
    # Without any prefix: `get_expenses` also matches `hr__get_expenses` and `mcp__hr__get_expenses`.
    tools: Sequence[str] = ()
    script: str = ""
    direct: Callable[[], Direct] | None = None
    # The result fields that the script relies on, by tool. Unless the descriptions name them all,
    # the model first runs `look`, once in a conversation.
    fields: Mapping[str, Sequence[str]] = field(default_factory=dict)
    look: str = ""
    # The reply, given the script's output. A task without tools has no output.
    answer: Callable[[str], str] = str.strip


class TaskModel:
    def __init__(self, tasks: Iterable[Task]) -> None:
        self._tasks = sorted(tasks, key=lambda task: -len(task.prompt))

    def __call__(self, view: View) -> Sequence[Step]:
        task = next((task for task in self._tasks if task.prompt in view.question), None)
        if task is None:
            return [Say("Hello. What can I do for you?")]
        steps = _next_steps(task, view) if task.tools else _answer(task, "")
        return steps[:1] if view.tool_choice.get("disable_parallel_tool_use") else steps


def _match(tool: str, names: Iterable[str]) -> str | None:
    return next((name for name in names if name == tool or name.endswith(f"__{tool}")), None)


def _match_all(task: Task, names: Iterable[str]) -> dict[str, str] | None:
    offered = list(names)
    found = {tool: name for tool in task.tools if (name := _match(tool, offered))}
    return found if len(found) == len(task.tools) else None


def _answer(task: Task, output: str) -> list[Step]:
    return [Say(task.answer(REMINDER.sub("", output)) or "Done.")]


def _give_up(reason: str) -> list[Step]:
    return [Say(f"I could not finish: {reason}")]


def _next_steps(task: Task, view: View) -> Sequence[Step]:
    runner = _match("run_python", view.tools)
    stubs = _stubs(view, runner) if runner else {}
    in_code = {}
    if any(map(is_code_execution, view.tools.values())):
        in_code = {
            name: tool.get("description", "") for name, tool in view.tools.items() if code_callable(tool)
        }
    direct = [name for name, tool in view.tools.items() if directly_callable(tool)]

    if task.script and runner and (names := _match_all(task, stubs)):
        return _by_script(task, view, names, stubs, runner)
    if task.script and (names := _match_all(task, in_code)):
        return _by_script(task, view, names, in_code, "code_execution")
    if task.direct and (names := _match_all(task, direct)):
        return _by_calls(task, task.direct(), view, names)
    missing = [tool for tool in task.tools if not _match(tool, [*stubs, *in_code, *direct])]
    return _search(task, view, missing) or _give_up(
        f"I have no way to call {', '.join(missing or task.tools)}."
    )


def _stubs(view: View, runner: str) -> dict[str, str]:
    searches = (o.text for o in [*view.earlier, *view.results] if _match("search_tools", [o.name]))
    description = view.tools[runner].get("description", "")
    families = tuple(FAMILY.findall(description))
    loaded = {
        name: tool.get("description", "") for name, tool in view.tools.items() if name.startswith(families)
    }
    return loaded | dict(stub for text in (description, *searches) for stub in STUB.findall(text))


def _search(task: Task, view: View, missing: list[str]) -> list[Call]:
    """The first search not yet tried: by the task's query, then by the name of each missing tool."""
    searchers = [_match("search_tools", view.tools)]
    searchers += [name for name, tool in view.tools.items() if is_search(tool)]
    rounds = [
        [
            Call(name, {"pattern": "|".join(q.split())} if name.endswith("regex") else {"query": q})
            for q in queries
        ]
        for name in filter(None, searchers)
        for queries in ([task.query], missing)
    ]
    if "ToolSearch" in view.tools:
        # Claude Code lists its deferred tools by name, and loads those that are selected.
        listed = sorted(set(re.findall(r"\b[\w-]+__[\w-]+", view.text)) - view.tools.keys())
        wanted = ",".join(filter(None, (_match(t, listed) for t in [*missing, "search_tools", "run_python"])))
        rounds.append([Call("ToolSearch", {"query": f"select:{wanted}" if wanted else task.query})])
    tried = [Call(outcome.name, outcome.input) for outcome in view.results]
    return next(filter(None, ([call for call in calls if call not in tried] for calls in rounds)), [])


def _shapes_told(task: Task, names: dict[str, str], descriptions: dict[str, str]) -> bool:
    for tool, fields in task.fields.items():
        sentence = RETURNS.search(descriptions[names[tool]])
        if not (sentence and all(name in sentence[0] for name in fields)):
            return False
    return True


def _cut_short(outcome: Outcome) -> bool:
    return "TimeoutError" in outcome.text or "was interrupted" in outcome.text


def _by_script(
    task: Task, view: View, names: dict[str, str], descriptions: dict[str, str], runner: str
) -> Sequence[Step]:
    def runs(code: str, outcomes: list[Outcome]) -> list[Outcome]:
        return [
            outcome for outcome in outcomes if outcome.name == runner and outcome.input.get("code") == code
        ]

    look, script = (Template(template).safe_substitute(names) for template in (task.look, task.script))
    looked = any(not (run.is_error or _cut_short(run)) for run in runs(look, [*view.earlier, *view.results]))
    code = script if not look or looked or _shapes_told(task, names, descriptions) else look
    attempts = runs(code, view.results)
    if not attempts or (len(attempts) == 1 and _cut_short(attempts[0])):
        return [Script(code) if runner == "code_execution" else Call(runner, {"code": code})]
    last = attempts[-1]
    return _give_up(last.text) if last.is_error or _cut_short(last) else _answer(task, last.text)


def _by_calls(task: Task, work: Direct, view: View, names: dict[str, str]) -> Sequence[Step]:
    """Replay the work against the results in view, up to the first calls that have none."""
    unused = list(view.results)
    try:
        calls = next(work)
        while True:
            texts, unmade = [], []
            for call in (Call(names[call.name], call.input) for call in calls):
                outcome = next((o for o in unused if (o.name, o.input) == (call.name, call.input)), None)
                if outcome is None:
                    unmade.append(call)
                elif outcome.is_error:
                    return _give_up(outcome.text)
                else:
                    unused.remove(outcome)
                    text = REMINDER.sub("", outcome.text)
                    if cut := CUT.search(text):
                        read = Call(_match("read_result", view.tools) or "read_result", {"id": cut[1]})
                        whole = [o.text for o in view.results if Call(o.name, o.input) == read]
                        unmade += [] if whole else [read]
                        texts += whole[:1]
                    else:
                        texts.append(as_json(text))
            if unmade:
                return unmade
            calls = work.send(texts)
    except StopIteration as done:
        return _answer(task, done.value)
    except ValueError as error:
        return _give_up(f"a result was not in the form I expected ({error}).")
