"""What a request may learn of an earlier attempt that could be another person's."""

import re
from collections.abc import Iterable

from .. import prompts
from ..core.accounts import strings_in
from ..core.events import Write
from ..formats.request import ClientRequest
from ..result import Result


def withheld_from(request: ClientRequest, writes: Iterable[Write]) -> list[Write]:
    """The writes without their results. Only arguments that the request itself holds may be shown."""
    known = _words([request.system, request.messages])
    return [
        Write(
            write.name,
            write.arguments,
            write.at,
            write.result and _outcome_of(write.result),
            {name: value for name, value in write.arguments.items() if _words(str(value)) in known},
        )
        for write in writes
    ]


def _outcome_of(result: Result) -> Result:
    text = prompts.FAILED_FOR_ANOTHER if result.is_error else prompts.SUCCEEDED_FOR_ANOTHER
    return Result(text, is_error=result.is_error)


def _words(value: object) -> str:
    """With a space on both sides of each, so that only whole words match."""
    words = re.findall(r"\w+", " ".join(strings_in(value)).casefold())
    return f" {' '.join(words)} "
