"""Runs `ptc-bridge`, and on SIGUSR1 writes to $HEAP_FILE the texts in its memory that have a word.

$HEAP_WORD has that word backwards, so that it is not found itself.
"""

import gc
import json
import os
import runpy
import signal
from pathlib import Path


def texts_with(word):
    gc.unfreeze()
    waiting = [(each, None) for each in gc.get_objects()]
    seen, found = {id(waiting)}, []
    while waiting:
        value, holder = waiting.pop()
        if id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, str | bytes | bytearray):
            text = value if isinstance(value, str) else value.decode(errors="replace")
            if value is not word and (at := text.lower().find(word)) >= 0:
                # Without the word, or the next report would find this one.
                around = text.lower().replace(word, "…")[max(0, at - 30) : at + 30]
                found.append(f"{type(holder).__name__}: {around}")
        else:
            keys = list(value) if isinstance(value, dict) else []
            waiting += [(each, value) for each in (*gc.get_referents(value), *keys)]
    return found


def report(*_):
    path = Path(os.environ["HEAP_FILE"])
    path.with_suffix(".new").write_text(json.dumps(texts_with(os.environ["HEAP_WORD"][::-1])))
    path.with_suffix(".new").rename(path)


if __name__ == "__main__":
    signal.signal(signal.SIGUSR1, report)
    runpy.run_module("bridge.adapters.cli", run_name="__main__")
