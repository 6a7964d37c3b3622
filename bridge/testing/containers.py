"""Containers, and what each one waits for."""

import asyncio
from collections import OrderedDict
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from ..jsonio import Json
from .blocks import new_id
from .interpreter import Interpreter
from .wire import Reply

# Beyond this many, the least recently used one expires, so that a long run does not grow.
MAX_CONTAINERS = 2000


@dataclass
class Container:
    id: str = field(default_factory=lambda: new_id("container"))
    python: Interpreter = field(default_factory=Interpreter)
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    # The paused script's calls, when it made them, and the tools that the model had then.
    pending: list[Json] = field(default_factory=list)
    paused_at: float = 0.0
    tools: dict[str, Json] = field(default_factory=dict)
    # The ids that the last continuation answered, and the reply to it.
    last: tuple[frozenset[str], Reply] | None = None

    def describe(self) -> Json:
        expiry = datetime.now(UTC) + timedelta(minutes=5)
        return {"id": self.id, "expires_at": expiry.strftime("%Y-%m-%dT%H:%M:%S.%fZ")}


class Containers:
    def __init__(self) -> None:
        self._live: OrderedDict[str, Container] = OrderedDict()
        self.created = 0
        # The name and content of each file that a script made, by id, and those that the next will make.
        self.files: dict[str, tuple[str, bytes]] = {}
        self.next_files: dict[str, bytes] = {}

    def create(self) -> Container:
        container = Container()
        self._live[container.id] = container
        self.created += 1
        if len(self._live) > MAX_CONTAINERS:
            self._live.popitem(last=False)[1].python.close()
        return container

    def get(self, container_id: str) -> Container | None:
        if container := self._live.pop(container_id, None):
            self._live[container_id] = container
        return container

    def take_outputs(self) -> list[Json]:
        made = {new_id("file"): file for file in self.next_files.items()}
        self.files, self.next_files = self.files | made, {}
        return [{"type": "code_execution_output", "file_id": file_id} for file_id in made]

    def expire_all(self) -> None:
        expired, self._live = self._live, OrderedDict()
        for container in expired.values():
            container.python.close()
