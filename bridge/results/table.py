"""JSON with its lists of objects written as tables. Nothing is lost but white space and the order of keys.

    {"total":2,"items":[table of 2 JSON objects
    all have {"state":"open"}
    id|title|user.login
    1|Fix the build|ann
    2|Add a test|
    ]}

A cell is JSON, or a string without its quotes where that is unambiguous. An empty cell is an absent field.
The column `a&b` stands for two with the same cells, and `labels[].name` lists the `name` of each label.
Fields that few rows have share the column `(other)`, since a long run of empty cells is easy to misread.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from operator import itemgetter
from typing import Any, NamedTuple

import msgspec

from ..jsonio import BAD_JSON, Json, has_too_many_items
from .fields import is_name
from .marks import mark

# None stands for every member of a list.
Path = tuple[str | int | None, ...]

MAX_DEPTH = 12
# A list inside a row gets columns for each of its objects, if it has at most this many.
MAX_SPREAD = 3
# Tables are looked for inside containers of at most this many members.
_MAX_SEARCHED = 60
# Bounds on empty cells: a field needs one row in 8 to get a column, and one cell in 4 must be filled.
_MIN_SHARE_OF_ROWS, _MIN_SHARE_OF_CELLS = 8, 4
_OTHER = "(other)"
_SHARED = "& joins fields equal in every row"

_STARTS_AS_JSON = re.compile(r"\s*[\[{]")
_PLAIN_KEY = re.compile(r"[\w$@#/-]+(?: [\w$@#/()-]+)*")
# In strings with a line break on either side of each: one that needs its quotes.
_AMBIGUOUS = re.compile(r'\n(?:[\s"\[{]|(?:-?\d[\d.]*+(?:[eE][+-]?\d+)?|true|false|null)\n)')


class Gap(str):
    """The mark in a list where a preview left members out."""

    __slots__ = ()


class _OwnKey(str):
    """It equals no key of the data, whatever its text."""

    __slots__ = ()
    __hash__, __eq__ = object.__hash__, object.__eq__


# A key of each object whose fields a preview left out, so that the object cannot be written back as whole.
# It gets no column, since a table cannot be written back either.
LACKS_FIELDS = _OwnKey(mark())

# A fraction stays the text that it was, since a float would round it.
_decode = msgspec.json.Decoder(float_hook=msgspec.Raw).decode
_encoder = msgspec.json.Encoder(enc_hook=str)


def parse(text: str) -> Any:
    """The list or object in `text`. None if it is not JSON, or if reading it would lose something."""
    if _STARTS_AS_JSON.match(text) and not has_too_many_items(text):
        with suppress(*BAD_JSON):
            value = _decode(text)
            # A key that comes twice is read once, and its quotes go missing.
            if _encoder.encode(value).count(b'"') >= text.count('"') + text.count("\\u0022"):
                return value
    return None


def parse_lines(text: str) -> list[Json] | None:
    """As `parse`, for a text with one JSON object on each line that is not blank."""
    if not _STARTS_AS_JSON.match(text):
        return None
    lines = list(filter(None, map(str.strip, text.split("\n"))))
    if not all(line[0] == "{" and line[-1] == "}" for line in lines):
        return None
    rows = parse(f"[{','.join(lines)}]")
    return rows if rows and len(rows) == len(lines) else None


def compact(value: Any) -> str:
    return _encoder.encode(value).decode()


def json_lines(values: list[Any]) -> list[str]:
    return _encoder.encode_lines(values).decode().split("\n")[:-1]


def with_tables(value: Any, depth: int = MAX_DEPTH) -> str:
    """`value` as compact JSON, with a table for each list where that is shorter."""
    kind = type(value)
    if kind is list and (table := _table(value)) and len(table) < len(_encoder.encode(value)):
        return table
    if kind not in (list, dict) or not depth or len(value) > _MAX_SEARCHED:
        return compact(value)
    if len(text := compact(value)) < 100 or "},{" not in text:
        return text
    if kind is list:
        return f"[{','.join(with_tables(item, depth - 1) for item in value)}]"
    return f"{{{','.join(f'{compact(key)}:{with_tables(item, depth - 1)}' for key, item in value.items())}}}"


def label(path: Path) -> str:
    parts = (
        f".{step if _PLAIN_KEY.fullmatch(step) else compact(step)}"
        if isinstance(step, str)
        else f"[{'' if step is None else step}]"
        for step in path
    )
    return "".join(parts).removeprefix(".") or _OTHER


def is_bare(strings: Sequence[str]) -> bool:
    """Whether all these strings can be cells without their quotes."""
    lines = "\n" + "\n".join(strings) + "\n"
    return not (
        lines.count("\n") > len(strings) + 1
        or any(part in lines for part in ("|", "\r", "\t", " \n"))
        or _AMBIGUOUS.search(lines)
    )


class _Column(NamedTuple):
    path: Path
    # The numbers of the rows that have this field, and its value in each.
    rows: Sequence[int]
    values: list[Any]


@dataclass
class _Layout:
    """Sorts the fields of a table's rows into columns and constants."""

    size: int
    columns: list[_Column] = field(default_factory=list)
    # By the path of an object that only some rows have, or () for the row itself.
    constants: dict[Path, list[_Column]] = field(default_factory=dict)

    def add_group(self, path: Path, rows: Sequence[int], members: list[Any]) -> None:
        """A row shows that it has the object at `path` by having a cell under it."""
        first, constants = len(self.columns), self.constants.setdefault(path, [])
        self._add_members(path, rows, members, constants)
        added = [column.rows for column in self.columns[first:]]
        if max(map(len, added), default=0) < len(rows) and len(set(chain(*added))) < len(rows):
            # A name says best which rows have the object.
            ranks = [(not is_name(str(c.path[-1])), len(compact(c.values[0]))) for c in constants]
            self.columns.append(constants.pop(ranks.index(min(ranks))))

    def _add_members(
        self, path: Path, rows: Sequence[int], members: list[Any], constants: list[_Column]
    ) -> None:
        rare: list[_Column] = []
        for step, having, values in _fields(rows, members):
            column = _Column((*path, step), having, values)
            if not path and len(having) < self._fewest_rows:
                rare.append(column)
                continue
            in_all = len(having) == len(rows)
            if in_all and _is_constant(values):
                constants.append(column)
                continue
            spread, rest = self._split(column)
            if rest:
                self.columns.append(rest)
            if spread and in_all and not rest:
                self._add_members(*spread, constants)
            elif spread:
                self.add_group(*spread)
        self.columns += [_as_one(rare)] if len(rare) > 1 else rare

    @property
    def _fewest_rows(self) -> float:
        return max(2, self.size / _MIN_SHARE_OF_ROWS)

    def _split(self, column: _Column) -> tuple[_Column | None, _Column | None]:
        """The values that get columns of their own, and those that stay one cell each."""
        path, rows, values = column
        kinds = set(map(type, values))
        if len(path) >= MAX_DEPTH or kinds.isdisjoint((dict, list)):
            return None, column
        if dict in kinds:
            fits = [type(value) is dict and bool(value) for value in values]
        else:
            fits = [type(value) is list and bool(value) for value in values]
            lists = [value for value in values if type(value) is list]
            members = list(chain.from_iterable(lists))
            if set(map(type, members)) != {dict} or not all(members):
                return None, column
            longest, keys = max(map(len, lists)), _keys(members)
            if longest > 1 and len(keys) == 1 and len(lists) == len(values):
                [key] = keys
                return None, _Column((*path, None, key), rows, [[m[key] for m in each] for each in lists])
            if longest > MAX_SPREAD:
                return None, column
        spread = column if all(fits) else _only(column, fits, wanted=True)
        if len(spread.rows) < self._fewest_rows or (dict in kinds and _is_sparse(spread.values)):
            return None, column
        return spread, _only(column, fits, wanted=False) if len(spread.rows) < len(rows) else None


def _table(items: list[Any]) -> str | None:
    kinds, gap = list(map(type, items)), None
    rows = items
    if Gap in kinds:
        gap = kinds.index(Gap)
        rows, kinds = [*items[:gap], *items[gap + 1 :]], [*kinds[:gap], *kinds[gap + 1 :]]
    if len(rows) < 2 or set(kinds) != {dict} or not all(rows) or _is_sparse(rows):
        return None
    layout = _Layout(len(rows))
    layout.add_group((), range(len(rows)), rows)
    columns = [(_cells(column, len(rows)), label(column.path)) for column in layout.columns]
    written = _joined(columns)
    lines = list(map("|".join, zip(*(cells for cells, _ in written), strict=True)))
    if gap is not None:
        lines.insert(gap, items[gap])
    head = [f"[table of {len(rows)} JSON objects"]
    # What these rows share need not hold for those in the gap.
    shown = "" if gap is None else " shown"
    for path, constants in layout.constants.items():
        if constants:
            subject = f"those{shown} with {label(path)} have in it" if path else f"all{shown} have"
            head.append(f"{subject} {compact(_nested(constants, len(path)))}")
    if len(written) < len(columns):
        head.append(_SHARED + shown)
    return "\n".join([*head, "|".join(name for _, name in written), *lines, "]"])


def _joined(columns: list[tuple[tuple[str, ...], str]]) -> list[tuple[tuple[str, ...], str]]:
    """Columns with the same cells as one, if that saves more than it takes to explain."""
    labels: dict[tuple[str, ...], list[str]] = {}
    for cells, name in columns:
        labels.setdefault(cells, []).append(name)
    saved = sum(len("|".join(cells)) * (len(names) - 1) for cells, names in labels.items() if names[1:])
    return [(cells, "&".join(names)) for cells, names in labels.items()] if saved > len(_SHARED) else columns


def _fields(rows: Sequence[int], members: list[Any]) -> Iterator[tuple[str | int, Sequence[int], list[Any]]]:
    """For each key or index in these objects or lists: the rows that have it, and their values."""
    are_lists = type(members[0]) is list
    steps: Sequence[Any] = range(max(map(len, members))) if are_lists else _keys(members)
    for step in steps:
        try:
            yield step, rows, list(map(itemgetter(step), members))
        except LookupError:
            having = [
                n for n, each in enumerate(members) if (step < len(each) if are_lists else step in each)
            ]
            yield step, [rows[n] for n in having], [members[n][step] for n in having]


def _keys(objects: list[Json]) -> list[str]:
    return [key for key in dict.fromkeys(chain.from_iterable(objects)) if key is not LACKS_FIELDS]


def _only(column: _Column, fits: list[bool], *, wanted: bool) -> _Column:
    places = [n for n, each in enumerate(fits) if each is wanted]
    return _Column(column.path, [column.rows[n] for n in places], [column.values[n] for n in places])


def _as_one(columns: list[_Column]) -> _Column:
    """These fields of the rows, as one object for each row."""
    objects: dict[int, dict[Any, Any]] = {}
    for path, rows, values in columns:
        for row, value in zip(rows, values, strict=True):
            objects.setdefault(row, {})[path[0]] = value
    return _Column((), list(objects), list(objects.values()))


def _is_sparse(objects: list[Json]) -> bool:
    keys = set(chain.from_iterable(objects))
    return len(keys) * len(objects) > _MIN_SHARE_OF_CELLS * sum(map(len, objects))


def _is_constant(values: list[Any]) -> bool:
    # Compared as JSON, since 1 == True in Python.
    encode = _encoder.encode
    return values[0] == values[-1] == values[len(values) // 2] and (
        _encoder.encode_lines(values) == (encode(values[0]) + b"\n") * len(values)
    )


def _cells(column: _Column, size: int) -> tuple[str, ...]:
    values = column.values
    if set(map(type, values)) != {str} or not is_bare(values):
        values = json_lines(values)
    if len(values) == size:
        return tuple(values)
    cells = [""] * size
    for row, cell in zip(column.rows, values, strict=True):
        cells[row] = cell
    return tuple(cells)


def _nested(constants: list[_Column], skip: int) -> Any:
    """The constants as one object or list, from their paths without the first `skip` steps."""
    if len(constants[0].path) == skip:
        return constants[0].values[0]
    by_step: dict[Any, list[_Column]] = {}
    for constant in constants:
        by_step.setdefault(constant.path[skip], []).append(constant)
    members = {step: _nested(inner, skip + 1) for step, inner in by_step.items()}
    if isinstance(constants[0].path[skip], int):
        return [members.get(index, {}) for index in range(max(members) + 1)]
    return members
