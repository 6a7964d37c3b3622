"""A stand-in model that is played through files, by a model or a person."""

import json
import time
from pathlib import Path

from bridge.testing import Call, Say, Script

POLL_SECONDS = 0.2
PATIENCE_SECONDS = 3600


class Player:
    """Each pass writes `NAME.N.request`, and waits for `NAME.N.reply`.

    A request has what is new in the context since the last pass. A reply is a JSON list of steps:
    `{"say": TEXT}`, `{"call": TOOL, "input": {...}}` or, for the API's code execution, `{"script": CODE}`.
    """

    def __init__(self, folder: Path, name: str):
        self._folder, self._name, self._seen, self.passes = folder, name, [], 0

    def __call__(self, view):
        self.passes += 1
        same = next(
            (n for n, pair in enumerate(zip(self._seen, view.pieces, strict=False)) if pair[0] != pair[1]),
            None,
        )
        same = min(len(self._seen), len(view.pieces)) if same is None else same
        self._seen = view.pieces
        heading = "(The context goes on.)" if same else "(A new context.)"
        stem = f"{self._name}.{self.passes}"
        (self._folder / f"{stem}.request").write_text("\n".join([heading, *view.pieces[same:]]) + "\n")
        reply, deadline = self._folder / f"{stem}.reply", time.monotonic() + PATIENCE_SECONDS
        while time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
            try:
                return [_step(step) for step in json.loads(reply.read_text())]
            except (FileNotFoundError, ValueError, KeyError, TypeError):
                continue  # It is not there yet, or is still being written.
        raise TimeoutError(f"{reply} never came")


def _step(step):
    if "say" in step:
        return Say(step["say"])
    return Script(step["script"]) if "script" in step else Call(step["call"], step.get("input", {}))
