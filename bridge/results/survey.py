"""The places of a JSON value, with the size and the worth of each, from which a preview chooses."""

import os.path
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any, NamedTuple

from .fields import is_name, is_paging, is_unit, worth
from .marks import clip
from .table import MAX_DEPTH, MAX_SPREAD, compact, json_lines, label, parse
from .unusual import unusual

# In characters. The least room that a long text gets.
CLIP = 100
# A value without spaces is of no use in part, so up to this length it is never clipped.
_LONGEST_TOKEN = 500
# Texts that all open alike keep this much of their opening, and go on from where they differ.
_OPENING = 30
# A longer list is for code to read, and only `FEW_ROWS` of it are shown.
MAX_ROWS, FEW_ROWS = 300, 24
# Bounds on the work: members at one place, keys before an object counts as a map, and places in all.
_MAX_MEMBERS, _MAX_KEYS, _MAX_PLACES = 1500, 150, 1200
_SAMPLE = 16
# An object with more keys than this is a map too, if its values are all of one type.
_MAX_LIKE_KEYS = 30
# So few objects are no rows to choose from, but parts, such as a workbook's sheets.
_FEW_OBJECTS = 5
# A field's worth is multiplied by these for each object that it is nested in, and for a wide one.
_NESTED, _NESTED_IN_WIDE, WIDE_KEYS = 0.85, 0.55, 15


@dataclass(slots=True, eq=False)
class Place:
    """All the values at one path, with the members of lists taken together."""

    path: str
    fields: dict[str, "Place"] = field(default_factory=dict)
    # The members of its lists, or the values of its maps, and how many of them each one shows.
    members: "Place | None" = None
    most: int = MAX_ROWS
    # For one long list: the members that are shown from its middle, as they stand out.
    unusual: list[int] = field(default_factory=list)
    shows_all_unusual: bool = False
    holds_json: bool = False
    # Its values that have no parts.
    leaves: list[Any] = field(default_factory=list)
    worth: float = 0
    chars: float = 0
    is_constant: bool = False
    # It names something that its row only refers to, as `author.login` does.
    is_reference: bool = False
    # It is the members of a plain list, or the cells of a grid, so there are no fields to choose from.
    is_bare: bool = False
    # It says whether the rows are all there are, or in what unit a number is.
    is_paging: bool = False
    is_unit: bool = False
    # The length of the opening that its texts share, if they differ after it.
    shared: int = 0
    shown: bool = False

    def inner(self) -> list["Place"]:
        return [*self.fields.values(), *([self.members] if self.members else [])]

    def walk(self) -> Iterator["Place"]:
        yield self
        for place in self.inner():
            yield from place.walk()


class Position(NamedTuple):
    path: str = ""
    name: str = ""
    depth: int = 0
    weight: float = 1
    # It is inside a row, and inside a list that a table writes as JSON, with its keys every time.
    in_row: bool = False
    in_cell: bool = False
    # It is in a field of one of many objects.
    in_record: bool = False


class Survey:
    def __init__(self, max_rows: int, asked: Collection[str]) -> None:
        self._max_rows, self._asked = max_rows, asked
        self._places_left = _MAX_PLACES
        # Those of the longest list that is shown.
        self.rows = 1

    def place(self, at: Position, values: list[Any]) -> Place:
        place = Place(at.path)
        self._places_left -= 1
        if len(values) == 1 and at.depth < 4 and (inner := json_in(values[0])):
            place.holds_json, values = True, [inner]
        kinds = set(map(type, values))
        if kinds.isdisjoint((dict, list)) or at.depth >= MAX_DEPTH or self._places_left <= 0:
            place.leaves = values
        else:
            objects = [value for value in values if type(value) is dict and value]
            lists = [value for value in values if type(value) is list and value]
            if len(objects) + len(lists) < len(values):
                place.leaves = [value for value in values if type(value) not in (dict, list) or not value]
            keys = dict.fromkeys(chain.from_iterable(objects))
            if len(keys) > _MAX_KEYS or (len(objects) == 1 and _is_map(objects[0])):
                lists += [list(each.values()) for each in objects]
            elif objects:
                self._add_fields(place, at, keys, objects)
            if lists:
                self._add_members(place, at, lists)
        if place.leaves:
            self._rate(place, at)
        return place

    def _add_fields(self, place: Place, at: Position, keys: Collection[str], objects: list[Any]) -> None:
        weight, in_record = at.weight, at.in_record or len(objects) > _FEW_OBJECTS
        if at.depth and not at.path.endswith("]") and not place.holds_json:
            weight *= _NESTED_IN_WIDE if len(keys) > WIDE_KEYS else _NESTED
        for key in keys:
            values = [each[key] for each in objects if key in each]
            path = f"{at.path}.{label((key[:60],))}".removeprefix(".")
            # A title is no less telling for being wrapped in objects.
            inner_weight = 1 if is_name(key) and type(values[0]) in (dict, list) else weight
            inner = Position(path, key, at.depth + 1, inner_weight, at.in_row, at.in_cell, in_record)
            place.fields[key] = self.place(inner, values)

    def _add_members(self, place: Place, at: Position, lists: list[Any]) -> None:
        longest = max(map(len, lists))
        place.most = self._max_rows if longest <= self._max_rows else min(self._max_rows, FEW_ROWS)
        # A row of a grid is of little use without its middle columns.
        if at.in_record and sum(min(len(each), place.most) for each in lists) > _MAX_MEMBERS:
            place.most = max(2, _MAX_MEMBERS // len(lists))
        self.rows = max(self.rows, min(longest, place.most))
        if len(lists) == 1 and longest > place.most == FEW_ROWS:
            place.unusual, place.shows_all_unusual = _unusual_members(lists[0], place.most)
        shown = [chain(*parts_shown(each, place)) for each in lists] if longest > place.most else lists
        members = list(chain.from_iterable(shown))
        inner = Position(
            f"{at.path}[]",
            at.name,
            at.depth + 1,
            at.weight * (_NESTED if at.in_row and longest > 1 else 1),
            in_row=len(members) > 1,
            in_cell=at.in_cell or (at.in_row and longest > MAX_SPREAD),
            in_record=at.in_record,
        )
        place.members = self.place(inner, members)
        if longest > place.most and place.members.fields:
            # A field that only the rows in the gap have is named among those left out.
            objects = (member for member in chain.from_iterable(lists) if type(member) is dict)
            for key in islice(dict.fromkeys(chain.from_iterable(objects)), 2 * _MAX_KEYS):
                place.members.fields.setdefault(key, Place(""))

    def _rate(self, place: Place, at: Position) -> None:
        leaves = place.leaves
        sample = leaves[:: -(-len(leaves) // _SAMPLE)]
        size = sum(len(_leaf_text(leaf)) + 1 for leaf in sample) / len(sample)
        key = len(at.name) + 4
        place.is_constant = len(leaves) > 2 and leaves.count(leaves[0]) == len(leaves)
        nested = at.in_row and at.weight < 1
        place.is_bare = at.path.endswith("[]") and not at.in_record
        place.is_reference = nested and is_name(at.name)
        place.is_paging = "[" not in at.path and is_paging(at.name)
        place.is_unit = at.weight == 1 and is_unit(at.name)
        if size > 2 * _OPENING and len(texts := {leaf for leaf in leaves if type(leaf) is str}) > 1:
            place.shared = len(os.path.commonprefix(list(texts)))  # noqa: RUF071
        place.worth = at.weight * worth(at.name, sample, self._asked, nested=nested)
        if at.in_cell:
            place.chars = (key + size) * len(leaves)
        else:
            place.chars = key + size * (1 if place.is_constant else len(leaves))


def _is_map(value: dict[str, Any]) -> bool:
    return len(value) > _MAX_LIKE_KEYS and len(set(map(type, value.values()))) == 1


def json_in(value: Any) -> Any:
    """Servers often wrap their JSON in a string."""
    return parse(value) if type(value) is str and len(value) > _LONGEST_TOKEN else None


def _ends(members: list[Any], most: int) -> tuple[list[Any], list[Any]]:
    if len(members) <= most:
        return members, []
    last = max(1, most // 6)
    return members[: most - last], members[-last:]


def _unusual_members(members: list[Any], most: int) -> tuple[list[int], bool]:
    """A few that stand out between the ends, and whether they are all that do."""
    first, last = map(len, _ends(members, most))
    lines = json_lines(members)
    numbers, are_all = unusual(lines[:first], lines[first:-last], lines[-last:])
    return sorted(first + number for number in numbers), are_all


def parts_shown(members: list[Any], place: Place) -> tuple[list[Any], list[Any]]:
    """The members before the gap, and those after it."""
    first, last = _ends(members, place.most)
    return first, [*(members[number] for number in place.unusual), *last]


def leaf_shown(value: Any, room: int, shared: int = 0) -> Any:
    if type(value) is str:
        if (len(value) <= _LONGEST_TOKEN and " " not in value) or (shown := clip(value, room)) is value:
            return value
        if shared < max(2 * _OPENING, room // 2):
            return shown
        start = value.find(" ", shared - _OPENING, shared) + 1 or shared
        return clip(value, _OPENING) + clip(value[start:], max(2 * _OPENING, room - _OPENING))
    if type(value) in (dict, list) and len(text := compact(value)) > room:
        return clip(text, min(room, len(text) // 2))
    return value


def _leaf_text(value: Any) -> str:
    shown = leaf_shown(value, CLIP)
    return shown if type(shown) is str else compact(shown)
