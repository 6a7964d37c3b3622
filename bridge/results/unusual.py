"""Finds the lines that stand out in a long, repetitive text, such as the one error in a log."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice, zip_longest

_MIN_LINES, _MAX_FOUND = 30, 12
# A value is rare if at most this share of the lines has it.
_RARE = 0.04
# A column is regular if at most this share of the lines has a rare value in it.
_IRREGULAR = 0.1
# The lines shown miss a value if they have at most this share of what its frequency predicts.
_MISSED, _LINES_PER_VALUE = 0.1, 5
# Bounds on the work of comparing columns. A longer text is searched only for words of trouble.
_MAX_LINES, _MAX_COLUMNS, _MAX_LINE_CHARS = 20_000, 16, 400
# Common words of trouble are passed over, as in `"error":null` on every line.
_TROUBLE = ("fatal", "panic", "critical", "error", "exception", "traceback", "fail", "denied", "warn")


def unusual(before: Sequence[str], lines: Sequence[str], after: Sequence[str]) -> tuple[list[int], bool]:
    """The numbers of a few such `lines`, and whether they are all. The reader sees `before` and `after`.

    What is rare in those two stands out however many of `lines` have it, as the errors of an outage do.
    The most telling come first, and each kind gets one before any gets two.
    """
    if len(lines) < _MIN_LINES:
        return [], False
    text, seen = "\n".join(lines).lower(), "\n".join([*before, *after]).lower()
    kinds, is_complete = [], len(lines) <= _MAX_LINES
    for word in _TROUBLE:
        if not (count := text.count(word)):
            continue
        if count <= len(lines) * _IRREGULAR or seen.count(word) <= (len(before) + len(after)) * _RARE:
            kinds.append([number for number, line in enumerate(lines) if word in line.lower()])
        elif count < len(lines) * (1 - _IRREGULAR):
            # The reader has seen this trouble, but must not be told that there is no more.
            is_complete = False
    if len(lines) <= _MAX_LINES:
        kinds += sorted(_with_rare_values(before, lines, after), key=len)
    in_turn = (n for each in zip_longest(*(kind[:_MAX_FOUND] for kind in kinds[:_MAX_FOUND])) for n in each)
    numbers = list(dict.fromkeys(n for n in in_turn if n is not None))[:_MAX_FOUND]
    return numbers, is_complete and len(numbers) == len(set().union(*kinds))


def _with_rare_values(
    before: Sequence[str], lines: Sequence[str], after: Sequence[str]
) -> Iterator[list[int]]:
    """The lines with each rare value of a column that has few others, such as a level or a status code."""
    text = "\n".join([line[:_MAX_LINE_CHARS] for line in (*before, *lines, *after)])
    for separator in ",;|":
        text = text.replace(separator, " ")
    rows = [tuple(line.split(None, _MAX_COLUMNS)) for line in text.split("\n")]
    start, end = len(before), len(before) + len(lines)
    for whole in islice(zip_longest(*rows, fillvalue=""), _MAX_COLUMNS):
        column = whole[start:end]
        counts = Counter(column)
        if len(counts) > len(lines) * _IRREGULAR + 1 / _RARE:
            continue
        rare = {value for value, count in counts.items() if count <= len(lines) * _RARE}
        # Past the end of most lines, any word would be rare.
        if sum(map(counts.__getitem__, rare | {""})) > len(lines) * _IRREGULAR:
            continue
        # Where the two ends share no value, the column runs on, as a date does.
        if not set(whole[:start]).isdisjoint(whole[end:]):
            rare |= _missed(counts, Counter(whole[:start] + whole[end:]))
        if rare:
            having = defaultdict(list)
            for number, value in enumerate(column):
                if value and value in rare:
                    having[value].append(number)
            yield from having.values()


def _missed(counts: Counter[str], seen: Counter[str]) -> set[str]:
    """The values that the reader sees far less often than they occur."""
    # With so many values for so few lines, chance alone would hide some.
    if len(seen) * _LINES_PER_VALUE > seen.total():
        return set()
    scale = seen.total() / counts.total()
    return {value for value, count in counts.items() if seen[value] <= count * scale * _MISSED}
