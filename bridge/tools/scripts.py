"""Starting a script in the local sandbox, and putting its end into words for the model."""

import secrets
import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import partial

from .. import prompts
from ..catalog import Catalog
from ..core.accounts import script_report
from ..core.events import ScriptEnded, ScriptStarted
from ..errors import SandboxError
from ..result import Result
from ..sandbox import Finished, Job
from . import resources
from .session import ToolSession


def new_script_id() -> str:
    return f"script_{secrets.token_hex(8)}"


def job_for(session: ToolSession, code: str, search_tool: str | None) -> Job:
    """A model's script. `search_tool` is the tool with which that model finds others, if it has one."""
    names = _Names(session.catalog, (session.results.read_name, *resources.NAMES))
    return Job(
        code, names, session.context.scope.id, session.files.inputs, echo=True, search_tool=search_tool
    )


async def run_to_end(session: ToolSession, sandbox_id: str, script_id: str, job: Job) -> Finished:
    """Run a script without pauses. This is for callers that have no tools of their own to wait for."""
    session.events.add(ScriptStarted(script_id, job.code, time.time()))
    try:
        script = await session.bridge.sandboxes.start(sandbox_id, job)
        with session.files.giving_to(script_id, script):
            finished = await script.run(partial(session.call, script=script_id))
    except SandboxError as error:
        return Finished(Result.error(str(error)).text, failed=True, lost=True)
    assert isinstance(finished, Finished)
    return finished


async def report_on(session: ToolSession, script_id: str, output: str, *, stopped: bool) -> str:
    """What an open script has done that `output` does not show. Empty if there is nothing."""
    report = script_report(session.state.scripts.get(script_id), output, stopped=stopped)
    await session.results.keep(report.cited)
    return report.text


async def end_script(session: ToolSession, script_id: str, finished: Finished, before: str = "") -> Result:
    """The result for the model: the script's output, cut to fit, and then a report on its calls and files."""
    output = await session.shortener.script_output(script_id, finished.output or prompts.NO_OUTPUT)
    report = await report_on(session, script_id, output, stopped=finished.failed)
    offered = await session.files.offer_outputs(finished.files)
    text = "\n".join(
        filter(None, [before + output, offered, prompts.SCRIPT_INTERRUPTED * finished.lost, report])
    )
    session.events.add(ScriptEnded(script_id, text, finished.failed, finished.lost, time.time()))
    return Result(text, finished.failed)


@dataclass(frozen=True)
class _Names(Collection[str]):
    """What a script may call, without a copy of a large catalog's names."""

    catalog: Catalog
    extra: tuple[str, ...]

    @property
    def held_back(self) -> Collection[str]:
        """Tools that the read-only default refuses.

        Calling one says how to allow it, unlike a `NameError`.
        """
        return self.catalog.held_back.tools if self.catalog.held_back else ()

    def __contains__(self, name: object) -> bool:
        return name in self.extra or name in self.catalog.tools or name in self.held_back

    def __iter__(self) -> Iterator[str]:
        yield from self.extra
        yield from self.catalog.tools
        yield from self.held_back

    def __len__(self) -> int:
        return len(self.catalog.tools) + len(self.held_back) + len(self.extra)
