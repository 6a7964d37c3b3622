"""Runs a session's scripts in one namespace, and says how each one ended."""

import ast
import base64
import builtins
import contextlib
import decimal
import errno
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
import weakref
from collections import Counter
from typing import Any

from . import connections, databases, library, literals, pickling, plain, settings, wasi_fixes
from .channel import Output, Stopped, ToolError, add_inputs, channel
from .clock import clock, entropy
from .clock import install as install_clock
from .files import files, private_path
from .files import install as install_files
from .loop import install as install_loop
from .loop import loop

Report = tuple[Any, ...]

# Memory that is freed on a MemoryError, so that the traceback can still be built.
RESERVE_BYTES = 2**20
# A session needs at least this much free memory to run another script.
WORKING_BYTES = 8 * 2**20
WARM_UP = (
    "import asyncio, json\nawait asyncio.gather(asyncio.sleep(0))\nf'{json.loads(json.dumps({1: [2.5]}))}'"
)

HINTS = {
    MemoryError: "The script reached the sandbox's memory limit. Keep less data at once.",
    OSError: "The sandbox has no network or subprocesses, and no files outside /inputs and /outputs.",
    EOFError: "The sandbox has no standard input.",
}
SENT_AS_BASE64 = "(Bytes in a call's arguments were sent as a base64 string.)\n"
COMMITTED = (
    "The sandbox was restarted before this script, which committed the open SQLite transaction of {}. "
    "A rollback does not undo those changes.\n"
)
RESET = "The sandbox was restarted before this script, which undid earlier changes to: {}.\n"
# Where the session's own settings go among the saved values. No variable or file has this name.
SETTINGS = ""
# Each setting of a module is saved by itself, under its name with this in front.
MODULE_SETTING = " "
MOST_NAMED = 10
WORD = re.compile(r"\w+")
# Most scripts end like this, and so need no syntax tree to show that there is nothing to echo.
ENDS_IN_PRINT = re.compile(r"^print\([^\n;#]*\)\s*\Z", re.MULTILINE)
# A name of the form `server__tool`. The guest is not told why a tool is absent, so all look alike.
MISSING_TOOL = re.compile(r"NameError: name '(_*[^\W_]\w*__[^\W_]\w*)' is not defined")


def describe(error: BaseException, search_tool: str | None) -> str:
    """A traceback with only the scripts' own frames."""
    report = traceback.TracebackException.from_exception(error)
    reports = [report]
    while reports:
        part = reports.pop()
        part.stack[:] = [frame for frame in part.stack if frame.filename.startswith("<script")]
        reports += filter(None, [part.__cause__, part.__context__, *(part.exceptions or ())])
    if isinstance(error, Stopped):
        # The host adds why the script was stopped.
        return "".join(["Stopped at:\n", *report.stack.format()]) if report.stack else ""
    # An OSError gets no hint if it is about one of our files, or has no errno, as with a timeout.
    cause = error.reason if isinstance(error, urllib.error.URLError) else error
    number = getattr(cause, "errno", True)
    is_plain = not number or number == errno.ENOSPC or private_path(getattr(cause, "filename", None))
    hints = [hint for kind, hint in HINTS.items() if isinstance(error, kind) and not is_plain]
    text = "".join(report.format())
    if missing := MISSING_TOOL.search(text):
        advice = f" Use {search_tool} to find the tools that there are." if search_tool else ""
        hints.append(f"There is no tool named {missing[1]}.{advice}")
    return text + "".join(f"{hint}\n" for hint in hints)


def has_memory() -> bool:
    gc.collect()
    try:
        bytes(WORKING_BYTES)
    except MemoryError:
        return False
    return True


def compile_script(source: str, filename: str, *, echo: bool) -> types.CodeType:
    """With `echo`, a last expression is passed to `__echo__`."""
    flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    if not echo or ENDS_IN_PRINT.search(source):
        return compile(source, filename, "exec", flags, dont_inherit=True)  # type: ignore[no-any-return]
    tree = ast.parse(source, filename)
    if tree.body and isinstance(last := tree.body[-1], ast.Expr):
        is_awaited = ast.Constant(isinstance(last.value, ast.Await))
        last.value = ast.Call(ast.Name("__echo__", ast.Load()), [last.value, is_awaited], [])
        ast.fix_missing_locations(last)
    return compile(tree, filename, "exec", flags, dont_inherit=True)  # type: ignore[no-any-return]


def echo(value: object, is_awaited: bool) -> None:
    """Print a script's last expression, unless the script has already printed and ends in `await`."""
    if value is not None and not (is_awaited and channel.has_printed):
        channel.write(f"{value if isinstance(value, str) else repr(value)}\n")


class ScriptSession:
    """`run`, `save` and `restore` are the bridge's commands. Each returns the fields of its last frame."""

    def __init__(self) -> None:
        self.main = sys.modules["__main__"] = types.ModuleType("__main__")
        self.tools: dict[str, Any] = {}
        self.scripts = 0
        # Every word in the scripts that this process has run or restored. `patched` checks only these names.
        self.words: set[str] = set()
        self.unawaited: weakref.WeakSet[Any] = weakref.WeakSet()

    def offer(self, names: list[str]) -> None:
        """Define these tools and no others. The script's own variables keep their names."""
        variables = vars(self.main)
        for name in self.tools.keys() - names:
            if variables.get(name) is self.tools.pop(name):
                del variables[name]
        for name in names:
            if name not in variables:
                variables[name] = self.tools[name] = channel.tool(name)

    def values(self) -> dict[str, Any]:
        """What lasts from one script to the next: variables by name, and files by path."""
        variables = {
            name: value
            for name, value in vars(self.main).items()
            if type(name) is str and name.isidentifier() and not (name[:2] == name[-2:] == "__")
            if name not in self.tools or self.tools[name] is not value
        }
        return variables | {path: data for path, data in files.contents.items() if path not in files.attached}

    def execute(self, source: str, echo: bool) -> None:
        self.scripts += 1
        filename = "<script>" if self.scripts == 1 else f"<script {self.scripts}>"
        lines = [f"{line}\n" for line in source.split("\n")]
        linecache.cache[filename] = (len(source), None, lines, filename)
        self.words.update(WORD.findall(source))
        code = compile_script(source, filename, echo=echo)
        if "import" in source:
            library.check_imports(source)
        try:
            outcome = eval(code, vars(self.main))
            if code.co_flags & inspect.CO_COROUTINE:
                loop.run_until_complete(outcome)
        finally:
            databases.write_out()

    def note_unawaited(self) -> None:
        """Python warns of an unawaited call only once it is dropped, and variables outlast a script."""
        calls = [
            each
            for each in gc.get_objects()
            if type(each) is types.CoroutineType
            if inspect.getcoroutinestate(each) == inspect.CORO_CREATED and each not in self.unawaited
        ]
        self.unawaited.update(calls)
        for name, count in sorted(Counter(call.__name__ for call in calls).items()):
            channel.write(f"(Never awaited, and so not run: {count} of the calls to {name}.)\n")

    def run(
        self,
        code: str,
        tools: list[str],
        seed: str,
        clock_runs: list[list[int]],
        inputs: dict[str, str],
        file_bytes: int,
        echo: bool,
        search_tool: str | None,
        save_bytes: int,
    ) -> Report:
        stdout, stderr = Output(), Output()
        vars(sys).update(stdout=stdout, stderr=stderr, __stdout__=stdout, __stderr__=stderr)
        self.offer(tools)
        entropy.reseed(seed)
        clock.replay(clock_runs)
        files.limit = file_bytes
        failure, out_of_memory = None, False
        try:
            files.attached.update(add_inputs(inputs))
            self.execute(code, echo)
        except SystemExit as request:
            if request.code not in (None, 0):
                failure = f"SystemExit: {request.code}\n"
        except BaseException as error:
            if out_of_memory := isinstance(error, MemoryError):
                reserve.clear()
            failure = describe(error, search_tool)
        try:
            loop.cancel_tasks()
            if channel.encoded_bytes:
                channel.write(SENT_AS_BASE64)
            if failure:
                channel.write(failure)
            else:
                with contextlib.suppress(MemoryError):
                    self.note_unawaited()
        except (KeyboardInterrupt, SystemExit):
            channel.output.append((failure or "")[-2000:].encode(errors="replace").decode())
        if out_of_memory:
            if not has_memory():
                return ("exhausted",)
            reserve.append(bytes(RESERVE_BYTES))
        values, changed_files = self.values(), files.take_changed()
        data = self.save_in_place(values, save_bytes) if save_bytes and not out_of_memory else None
        return "done" if failure is None else "failed", list(values), changed_files, data or b""

    def own_settings(self, altered: list[str]) -> tuple[Any, ...]:
        random_state = random.getstate() if entropy.is_pinned else None
        return self.scripts, random_state, decimal.getcontext(), files.reported, altered

    def save_in_place(self, values: dict[str, Any], limit: int) -> bytearray | None:
        """Save small, plain variables without forking, since the fork would cost more than the pickling."""
        namespace = vars(self.main)
        with contextlib.suppress(Exception):
            values = values | {SETTINGS: self.own_settings([])}
            if not (settings.changed() or settings.patched(values, self.words)) and plain.is_plain(
                values, namespace
            ):
                return pickling.dump(values, namespace, limit, check=False)
        return None

    def save(self, limit: int) -> Report:
        """Save the variables, and report the names that could not be saved.

        This runs in a fork of the process.
        """
        values, changed = self.values(), settings.changed()
        altered = [*changed, *settings.patched(values, self.words)]
        values |= {MODULE_SETTING + name: value for name, value in changed.items()}
        values[SETTINGS] = self.own_settings(altered)
        data, unsaved = pickling.dump_what_fits(values, vars(self.main), limit)
        return "done", unsaved, {}, data

    def restore(self, data: str) -> Report:
        """Restore saved variables. Each line printed tells the model of something that came back changed."""
        values = pickling.load(base64.b64decode(data))
        self.scripts, random_state, context, files.reported, altered = values.pop(SETTINGS)
        kept = {name: values.pop(key) for name in altered if (key := MODULE_SETTING + name) in values}
        sources: list[Any] = [entry for name, entry in linecache.cache.items() if name.startswith("<script")]
        self.words.update(word for entry in sources for word in WORD.findall("".join(entry[2])))
        decimal.setcontext(context)
        if random_state:
            random.setstate(random_state)
        for name, value in values.items():
            (files.contents if name.startswith("/") else vars(self.main))[name] = value
        for connection in connections.finish():
            names = [name for name, value in values.items() if value is connection]
            channel.output.append(COMMITTED.format(names[0] if names else "a connection"))
        for name, value in kept.items():
            settings.restore(name, value)
        if reset := [name for name in altered if name not in kept]:
            more = " and more" if reset[MOST_NAMED:] else ""
            channel.output.append(RESET.format(", ".join(reset[:MOST_NAMED]) + more))
        return ("done",)


def warm_up() -> None:
    os.environ.clear()
    sys.argv[:] = ["<script>"]
    ScriptSession().run(WARM_UP, [], "", [], {}, 0, False, None, plain.MOST_BYTES)


class WitWorld:
    def serve(self) -> None:
        warm_up()  # A spare worker has time to fault in the pages that any script needs.
        session = ScriptSession()
        report: Report = ()
        while True:
            command, arguments = channel.next_command(*report)
            report = getattr(session, command)(**arguments)


reserve = [bytes(RESERVE_BYTES)]
# These come first, so that modules which bind `open` or `time` as they are imported get ours.
install_clock()
install_files()
library.install()
wasi_fixes.install()
databases.install()
literals.install()
install_loop()
vars(builtins).update(ToolError=ToolError, exit=sys.exit, quit=sys.exit, __echo__=echo)
settings.record_defaults()
warm_up()  # The caches that a first script fills are then in the snapshot, and no session pays for them.
# The collector would otherwise write to, and so copy, the snapshot's pages in every session.
gc.collect()
gc.freeze()
