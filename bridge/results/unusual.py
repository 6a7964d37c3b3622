"""Finds the lines that stand out in a long, repetitive text, such as the one error in a log."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice, zip_longest

_MIN_LINES, _MAX_FOUND = 30, 12
# A value is rare if at most this share of the lines has it.
_RARE = 0.04
# A column is regular if at most this share of the lines has a rare value in it.
_IRREGULAR = 0.1
# Bounds on the work of comparing columns. A longer text is searched only for words of trouble.
_MAX_LINES, _MAX_COLUMNS, _MAX_LINE_CHARS = 20_000, 16, 400
# Common words of trouble are passed over, as in `"error":null` on every line.
_TROUBLE = ("fatal", "panic", "critical", "error", "exception", "traceback", "fail", "denied", "warn")


def unusual(lines: Sequence[str]) -> tuple[list[int], int]:
    """The numbers of a few such lines, and how many there are in all.

    The most telling come first, and each kind gets one before any gets two.
    """
    if len(lines) < _MIN_LINES:
        return [], 0
    kinds = [*_in_trouble(lines), *sorted(_with_rare_values(lines), key=len)]
    in_turn = (n for each in zip_longest(*(kind[:_MAX_FOUND] for kind in kinds[:_MAX_FOUND])) for n in each)
    return list(dict.fromkeys(n for n in in_turn if n is not None))[:_MAX_FOUND], len(set().union(*kinds))


def _in_trouble(lines: Sequence[str]) -> Iterator[list[int]]:
    text = "\n".join(lines).lower()
    for word in _TROUBLE:
        if 0 < text.count(word) <= len(lines) * _IRREGULAR:
            yield [number for number, line in enumerate(lines) if word in line.lower()]


def _with_rare_values(lines: Sequence[str]) -> Iterator[list[int]]:
    """The lines with each rare value of a column that has few others, such as a level or a status code."""
    if len(lines) > _MAX_LINES:
        return
    text = "\n".join([line[:_MAX_LINE_CHARS] for line in lines])
    for separator in ",;|":
        text = text.replace(separator, " ")
    rows = [tuple(line.split(None, _MAX_COLUMNS)) for line in text.split("\n")]
    for column in islice(zip_longest(*rows, fillvalue=""), _MAX_COLUMNS):
        counts = Counter(column)
        if len(counts) > len(lines) * _IRREGULAR + 1 / _RARE:
            continue
        rare = {value for value, count in counts.items() if count <= len(lines) * _RARE}
        # Past the end of most lines, any word would be rare.
        if rare and sum(map(counts.__getitem__, rare | {""})) <= len(lines) * _IRREGULAR:
            having = defaultdict(list)
            for number, value in enumerate(column):
                if value and value in rare:
                    having[value].append(number)
            yield from having.values()
