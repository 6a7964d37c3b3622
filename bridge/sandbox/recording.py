"""Records every message that a script was sent, so that a new process can replay it to the same point."""

import hashlib
import secrets

import msgspec

from .frames import Frame

# About what a step, and each run of clock readings in it, takes in memory beside its message.
STEP_BYTES, CLOCK_RUN_BYTES = 250, 120


class Step(msgspec.Struct, array_like=True, gc=False):
    """A message to the guest, and what it then did. The first step's message is not kept."""

    message: bytes
    digest: bytes
    clock_runs: list[tuple[int, int]]


def digest_of(frame: Frame) -> bytes:
    """Tells whether a replay asks for the same calls as the first run."""
    digest = hashlib.sha256(f"{frame.state} {frame.cancels}".encode())
    for call_id, name, arguments in frame.calls:
        digest.update(f" {call_id} {name} ".encode())
        digest.update(arguments)
    return digest.digest()[:16]


class Recording:
    def __init__(self, limit: int, seed: str = "") -> None:
        self.seed = seed or secrets.token_hex(16)
        self.steps: list[Step] = []
        self.size = 0
        # False once it has outgrown its limit, or the script has ended.
        self.is_whole = True
        self._limit = limit

    def add(self, step: Step) -> None:
        if self.is_whole:
            self.steps.append(step)
            self.size += len(step.message) + STEP_BYTES + CLOCK_RUN_BYTES * len(step.clock_runs)
            if self.size > self._limit:
                self.abandon()

    def abandon(self) -> None:
        self.steps, self.size, self.is_whole = [], 0, False
