"""Text as search terms, in any script."""

import re
import threading
import unicodedata
from collections.abc import Iterable
from itertools import chain, filterfalse

import Stemmer  # type: ignore[import-not-found]

from ...caches import on_forget

# Scripts without spaces between words: Thai, Lao, Myanmar, Khmer, kana, Han and Hangul.
UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
# `\w` leaves out the vowel signs of Indic scripts.
RUN = re.compile(f"[{UNSPACED}]+|(?:[^\\W_{UNSPACED}]+|[\u0900-\u0963\u0966-\u0dff])+")
ASCII_GAPS = bytes(byte if chr(byte).isalnum() else ord(" ") for byte in range(256))
UNSPACED_START = re.compile(f"[{UNSPACED}]")
HUMP = re.compile(r"(?=[A-Z])(?:(?<=[a-z0-9])|(?<=[A-Z])(?=.[a-z]{2}))")
MAX_WORD = 48
MAX_REMEMBERED = 50_000


def word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


STOP_WORDS = word_set("""
    a about also am an and any are as at be been being but by can could d did do does for from had has have
    he her here him his how i if in into is it its just ll m may me might must my of on or our please re s
    shall she should so some such t than that the their them then there these they this those to us ve very
    was we were what when where which while who whom whose why will with would you your
""")

_stemmer = Stemmer.Stemmer("english", 0)
_stemmer_lock = threading.Lock()


def words(text: str) -> list[str]:
    """The lower-case words of a text or an identifier."""
    return list(map(str.casefold, _runs(HUMP.sub(" ", text))))


def terms(text: str) -> list[str]:
    return list(chain.from_iterable(map(_known.__getitem__, _runs(unicodedata.normalize("NFKC", text)))))


def stems(lower_case: Iterable[str]) -> list[str]:
    kept = _without_accents("\n".join(lower_case)).split()
    with _stemmer_lock:
        return list(_stemmer.stemWords(filterfalse(STOP_WORDS.__contains__, kept)))


def _runs(text: str) -> list[str]:
    # Both ways give the same runs, and the first is many times quicker.
    return text.encode().translate(ASCII_GAPS).decode().split() if text.isascii() else RUN.findall(text)


def _terms(run: str) -> tuple[str, ...]:
    if UNSPACED_START.match(run):
        return tuple(run[i : i + 2] for i in range(max(1, len(run) - 1)))
    if len(run) > MAX_WORD:
        return ()
    if run.isdigit():
        return (run,)
    parts = HUMP.split(run)
    # `GitHub` is found as `github` as well as by its parts.
    return tuple(stems(map(str.casefold, parts if len(parts) == 1 else [run, *parts])))


class _Known(dict[str, tuple[str, ...]]):
    """The terms of each run that has been met, in bounded memory."""

    def __missing__(self, run: str) -> tuple[str, ...]:
        found = _terms(run)
        if len(self) >= MAX_REMEMBERED:
            self.clear()
        if len(run) <= MAX_WORD:
            self[run] = found
        return found


_known = _Known()
on_forget(_known.clear)


def _without_accents(text: str) -> str:
    return text if text.isascii() else re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", text))
