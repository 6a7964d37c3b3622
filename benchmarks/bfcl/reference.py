"""A scripted model that makes a task's reference calls, by whichever way a request offers."""

import ast

from benchmarks.bfcl.attempt import MAX_STEPS
from bridge.testing import Call, Task, TaskModel


def reference_model(task, *, forgetful=False):
    """A `forgetful` one leaves out the last call of every turn, which the checker has to notice."""
    parameters = {tool["name"]: list(tool["input_schema"]["properties"]) for tool in task.tools}
    turns = [[_parse(source, parameters) for source in sources] for sources in task.reference]
    return TaskModel(
        _turn(prompt, calls[:-1] if forgetful else calls)
        for prompt, calls in zip(task.prompts, turns, strict=True)
    )


def _parse(source, parameters):
    call = ast.parse(source.strip(), mode="eval").body
    values = dict(zip(parameters[call.func.id], call.args, strict=False))
    values |= {keyword.arg: keyword.value for keyword in call.keywords}
    return Call(call.func.id, {name: ast.literal_eval(value) for name, value in values.items()})


def _turn(prompt, calls):
    def in_order():
        # One by one, unless that could take more requests than a turn may have.
        size = len(calls) * 2 // MAX_STEPS + 1
        for start in range(0, len(calls), size):
            yield calls[start : start + size]
        return ""

    names = list(dict.fromkeys(call.name for call in calls))
    # In a task's script, `$tool` stands for a tool's name, and `$$` for a dollar sign.
    script = "\n".join(f"print(await ${call.name}({repr(call.input).replace('$', '$$')}))" for call in calls)
    return Task(prompt.strip(), " ".join(names), names, script, in_order, answer=lambda _: "Done.")
