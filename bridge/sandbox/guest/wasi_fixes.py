"""Patches for the cases where WASI's C libraries would give a wrong answer or a misleading error."""

import csv
import importlib
import itertools
import locale
import os
import re
import sys
import time
import types
from typing import Any

DIRECTIVE = re.compile(r"%([-_0^#]?)([0-9]{0,3})([EO]?.?)", re.DOTALL)
PORTABLE_FORMAT = re.compile(r"(?:[^%]|%[-_0]?[aAbBcCdDeFgGhHIjmMnprRsStTuUVwWxXyYzZ%])*+")
# The directives of glibc that are another one with different padding or case.
VARIANTS = {"k": "_H", "l": "_I", "P": "p"}

C_MAXSIZE = sys.maxsize

c_strftime, c_setlocale = time.strftime, vars(locale)["_setlocale"]
c_field_size_limit, c_islice = csv.field_size_limit, itertools.islice


def strftime(format: str, /, *when: Any) -> str:
    """Work around the C library, which returns an empty string if a format has one unknown directive."""
    when = when or (time.localtime(),)
    if PORTABLE_FORMAT.fullmatch(format):
        return c_strftime(format, *when)

    def expand(directive: re.Match[str]) -> str:
        flag, width, code = directive.groups()
        known = VARIANTS.get(code, code)
        if flag not in ("", "^", "#"):
            known = flag + known.lstrip("_")
        text = c_strftime(f"%{known}", *when) if known.isascii() else ""
        if not text and code not in ("z", "Z"):
            return directive[0]
        if code == "P" or (flag == "#" and code in "pZ"):
            text = text.lower()
        elif flag in ("^", "#"):
            text = text.upper()
        return text.rjust(int(width or 0), "0" if flag == "0" or (text.isdigit() and not flag) else " ")

    return DIRECTIVE.sub(expand, format)


def setlocale(category: int, name: str | None = None, /) -> str:
    """The C library accepts any locale, and then formats and sorts as if it were `C`."""
    if name and name.partition(".")[0] not in ("C", "POSIX"):
        raise locale.Error("unsupported locale setting")
    return str(c_setlocale(category, name))


def field_size_limit(*limit: int) -> int:
    return c_field_size_limit(*(min(size, C_MAXSIZE) for size in limit))


def islice(iterable: Any, /, *bounds: Any) -> Any:
    return c_islice(iterable, *(min(n, C_MAXSIZE) if type(n) is int else n for n in bounds))


def widen_maxsize() -> None:
    """Scripts use `sys.maxsize` as infinity, and 2**31 is less than a timestamp in milliseconds."""
    narrow = types.SimpleNamespace(maxsize=C_MAXSIZE)
    # These three hand it to C, which needs the true size.
    vars(importlib.import_module("compression._common._streams"))["sys"] = narrow
    vars(csv)["field_size_limit"], vars(itertools)["islice"] = field_size_limit, islice
    vars(sys)["maxsize"] = 2**63 - 1


def install() -> None:
    vars(time)["strftime"], vars(locale)["_setlocale"] = strftime, setlocale
    # The C library counts CPU time from a moment in the build, which makes it negative.
    vars(os)["times"] = lambda: os.times_result((time.process_time(), 0.0, 0.0, 0.0, time.monotonic()))
    widen_maxsize()
