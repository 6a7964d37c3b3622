"""BFCL's tasks, the simulated services that their tools act on, and its checker."""

import json
import secrets
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

from bfcl_eval.constants.executable_backend_config import MULTI_TURN_FUNC_DOC_FILE_MAPPING
from bfcl_eval.eval_checker.multi_turn_eval.multi_turn_checker import multi_turn_checker
from bfcl_eval.eval_checker.multi_turn_eval.multi_turn_utils import execute_multi_turn_func_call

_DATA = files("bfcl_eval") / "data"
# BFCL writes Python's names for some of JSON Schema's types.
_TYPES = {"dict": "object", "float": "number"}


@dataclass
class Task:
    entry: dict
    # For each turn, the reference calls as Python source.
    reference: list[list[str]]

    @property
    def id(self):
        return self.entry["id"]

    @property
    def prompts(self):
        return [messages[0]["content"] for messages in self.entry["question"]]

    @property
    def services(self):
        """The tool definitions, by service."""
        return {name: _definitions(name) for name in self.entry["involved_classes"]}

    @property
    def tools(self):
        return [tool for tools in self.services.values() for tool in tools]


def load(category, count):
    """`count` tasks, evenly spread, as the file is ordered by service."""
    name = f"BFCL_v4_multi_turn_{category}.json"
    references = {row["id"]: row["ground_truth"] for row in _rows(_DATA / "possible_answer" / name)}
    tasks = [Task(entry, references[entry["id"]]) for entry in _rows(_DATA / name)]
    count = min(count, len(tasks))
    return [tasks[number * len(tasks) // count] for number in range(count)]


class World:
    """The state of one attempt's services, and the calls that reached them in each turn."""

    def __init__(self, task):
        self.task = task
        self.turns = []
        # BFCL keeps the services in globals, under this name.
        self._name = f"attempt_{secrets.token_hex(8)}"

    def call(self, name, arguments):
        # BFCL evaluates this source, so nothing of the model's may be in it but a known name and literals.
        if not any(tool["name"] == name for tool in self.task.tools):
            return f"There is no tool {name}."
        source, entry = f"{name}(**{arguments!r})", self.task.entry
        self.turns[-1].append(source)
        [result], _ = execute_multi_turn_func_call(
            [source],
            entry["initial_config"],
            entry["involved_classes"],
            self._name,
            entry["id"],
            long_context="long_context" in entry["id"],
        )
        return result

    def mistake(self):
        """What BFCL's checker finds wrong, or None. It repeats the calls on services of its own."""
        steps = [[[call] for call in calls] for calls in self.turns]
        verdict = multi_turn_checker(steps, self.task.reference, self.task.entry, "", self._name)
        return None if verdict["valid"] else verdict["error_message"]


def _rows(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


@cache
def _definitions(service):
    return [
        {"name": row["name"], "description": row["description"], "input_schema": _schema(row["parameters"])}
        for row in _rows(_DATA / "multi_turn_func_doc" / MULTI_TURN_FUNC_DOC_FILE_MAPPING[service])
    ]


def _schema(node):
    if not isinstance(node, dict):
        return node
    return {
        key: _TYPES.get(value, value) if key == "type" and isinstance(value, str) else _schema(value)
        for key, value in node.items()
    }
