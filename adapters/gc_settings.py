"""The interpreter's settings, for a process that is the bridge's own."""

import gc
import sys

# While a thread computes, the event loop waits this long for the interpreter after each system call.
_SWITCH_SECONDS = 0.0005
# Most turns end between two collections, and the cycles that outlive one are soon collected too.
_YOUNG, _OLD = (5000, 5), 5
_SELDOM = 1000


def starting() -> None:
    """A full collection would stall every stream, to walk listings that are there to stay."""
    sys.setswitchinterval(_SWITCH_SECONDS)
    gc.set_threshold(*_YOUNG, _SELDOM)


def started() -> None:
    """What start-up has made lasts as long as the process, so the collector need not walk it again."""
    gc.freeze()
    gc.set_threshold(*_YOUNG, _OLD)
