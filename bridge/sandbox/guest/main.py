"""Runs a session's scripts in one namespace, and says how each one ended."""

import ast
import builtins
import gc
import inspect
import linecache
import os
import random
import re
import sys
import traceback
import types
import urllib.error
from typing import Any

from . import gaps, library
from .channel import Output, Stopped, ToolError, channel
from .loop import install, loop

# Set aside so that a script that runs out of memory can still be told where.
RESERVE_BYTES = 2**20
# A session with less than this free is of no use to the next script.
WORKING_BYTES = 8 * 2**20
WARM_UP = (
    "import asyncio, json\nawait asyncio.gather(asyncio.sleep(0))\nf'{json.loads(json.dumps({1: [2.5]}))}'"
)

HINTS = {
    MemoryError: "The script reached the sandbox's memory limit. Keep less data at once.",
    OSError: "The sandbox has no files, network or subprocesses. Use the tools, and keep data in variables.",
    EOFError: "The sandbox has no standard input.",
}
# A name of the form `server__tool`. The guest is not told why a tool is absent, so all look alike.
MISSING_TOOL = re.compile(r"NameError: name '(_*[^\W_]\w*__[^\W_]\w*)' is not defined")


def describe(error: BaseException) -> str:
    """A traceback with only the scripts' own frames."""
    report = traceback.TracebackException.from_exception(error)
    reports = [report]
    while reports:
        part = reports.pop()
        part.stack[:] = [frame for frame in part.stack if frame.filename.startswith("<script")]
        reports += filter(None, [part.__cause__, part.__context__, *(part.exceptions or ())])
    if isinstance(error, Stopped):
        # The bridge adds the reason.
        return "".join(["Stopped at:\n", *report.stack.format()]) if report.stack else ""
    # An OSError with no number, here or in its cause, is a timeout or the script's own.
    cause = error.reason if isinstance(error, urllib.error.URLError) else error
    hints = [
        hint for kind, hint in HINTS.items() if isinstance(error, kind) and getattr(cause, "errno", True)
    ]
    text = "".join(report.format())
    if missing := MISSING_TOOL.search(text):
        hints.append(
            f"There is no tool named {missing[1]}. Use search_tools to find the tools that there are."
        )
    return text + "".join(f"{hint}\n" for hint in hints)


def has_memory() -> bool:
    gc.collect()
    try:
        bytes(WORKING_BYTES)
    except MemoryError:
        return False
    return True


class Session:
    def __init__(self) -> None:
        self.main = sys.modules["__main__"] = types.ModuleType("__main__")
        self.tools: dict[str, Any] = {}
        self.scripts = 0

    def offer(self, names: list[str]) -> None:
        """Define these tools and no others. The script's own variables keep their names."""
        variables = vars(self.main)
        for name in self.tools.keys() - names:
            if variables.get(name) is self.tools.pop(name):
                del variables[name]
        for name in names:
            if name not in variables:
                variables[name] = self.tools[name] = channel.tool(name)

    def execute(self, source: str) -> None:
        self.scripts += 1
        filename = "<script>" if self.scripts == 1 else f"<script {self.scripts}>"
        linecache.cache[filename] = (
            len(source),
            None,
            [f"{line}\n" for line in source.split("\n")],
            filename,
        )
        code = compile(source, filename, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
        if "import" in source:
            library.check_imports(source)
        outcome = eval(code, vars(self.main))
        if code.co_flags & inspect.CO_COROUTINE:
            loop.run_until_complete(outcome)

    def run(self, source: str) -> str:
        stdout, stderr = Output(), Output()
        vars(sys).update(stdout=stdout, stderr=stderr, __stdout__=stdout, __stderr__=stderr)
        failure, out_of_memory = None, False
        try:
            self.execute(source)
        except SystemExit as request:
            if request.code not in (None, 0):
                failure = f"SystemExit: {request.code}\n"
        except BaseException as error:
            if out_of_memory := isinstance(error, MemoryError):
                reserve.clear()
            failure = describe(error)
        try:
            loop.cancel_tasks()
            if failure:
                channel.write(failure)
        except (KeyboardInterrupt, SystemExit):
            channel.output.append((failure or "")[-2000:].encode(errors="replace").decode())
        if out_of_memory:
            if not has_memory():
                return "exhausted"
            reserve.append(bytes(RESERVE_BYTES))
        return "done" if failure is None else "failed"


class WitWorld:
    def serve(self) -> None:
        # Every session starts from the same snapshot.
        random.seed()
        os.environ.clear()
        sys.argv[:] = ["<script>"]
        # A spare worker has time to fault in the pages that any script needs.
        Session().run(WARM_UP)
        session = Session()
        state = None
        while True:
            source, tools = channel.next_script(state)
            session.offer(tools)
            state = session.run(source)


reserve = [bytes(RESERVE_BYTES)]
library.install()
gaps.install()
install()
vars(builtins).update(ToolError=ToolError, exit=sys.exit, quit=sys.exit)
# The collector would otherwise write to, and so copy, the snapshot's pages in every session.
gc.collect()
gc.freeze()
