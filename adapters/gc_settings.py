"""The interpreter's settings, for a process that is the bridge's own."""

import gc
import sys

# While a thread computes, the event loop waits this long for the interpreter after each system call.
_SWITCH_SECONDS = 0.0005
# A turn's objects are freed when it ends. Even a long conversation has too few to start a collection.
_YOUNG, _OLD = (50_000, 2), 2
_SELDOM = 1000
_BUFFER_BYTES = 4 * 2**20


def starting() -> None:
    """A full collection would stall every stream, to walk listings that are there to stay."""
    sys.setswitchinterval(_SWITCH_SECONDS)
    gc.set_threshold(*_YOUNG, _SELDOM)


def started() -> None:
    """What start-up has made lasts as long as the process, so the collector need not walk it again."""
    gc.freeze()
    gc.set_threshold(*_YOUNG, _OLD)
    # Once a block this large is freed, glibc reuses smaller ones, and no longer maps each body's memory anew.
    bytes(_BUFFER_BYTES)
