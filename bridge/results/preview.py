"""A preview of a large JSON value: the telling fields of every row, and the names of those left out."""

import os.path
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any, NamedTuple

from .. import prompts
from .fields import TELLING, USEFUL, is_name, is_paging, is_unit, worth
from .marks import clip, mark
from .table import LACKS_FIELDS, MAX_DEPTH, MAX_SPREAD, Gap, compact, json_lines, label, parse, with_tables
from .unusual import unusual

# In characters. The room for fields grows with the rows, but more slowly.
_BASE_ROOM, _ROOM_PER_ROW, _GROWTH = 1600, 200, 0.75
# The fields take no more than this share of the whole, or a preview would not be worth a look.
_SHARE = 0.5
# Each long text gets `_CLIP`, and together they get `_PROSE_ROOM` more.
_CLIP, _PROSE_ROOM = 100, 1000
# Fields that are the same in every row, or of little use, are shown only while the preview is this small.
_ROOM_FOR_ANY = 1600
_LEFT_OUT_ROOM = 300
# A value without spaces is of no use in part, so up to this length it is never clipped.
_LONGEST_TOKEN, _LONGEST_CURSOR = 500, 2000
# Texts that all open alike keep this much of their opening, and go on from where they differ.
_OPENING = 30
# Where the best fields fill the room, small ones may add this share to them.
_SMALL_SHARE = 0.15
# A longer list is for code to read, and only `_FEW_ROWS` of it are shown.
MAX_ROWS, _FEW_ROWS = 300, 24
# Bounds on the work: members at one place, keys before an object counts as a map, and places in all.
_MAX_MEMBERS, _MAX_KEYS, _MAX_PLACES = 1500, 150, 1200
_SAMPLE = 16
# An object with more keys than this is a map too, if its values are all of one type.
_MAX_LIKE_KEYS = 30
# So few objects are no rows to choose from, but parts, such as a workbook's sheets.
_FEW_OBJECTS = 5
# A field's worth is multiplied by these for each object that it is nested in, and for a wide one.
_NESTED, _NESTED_IN_WIDE, _WIDE_KEYS = 0.85, 0.55, 15


class Preview(NamedTuple):
    text: str
    # What the reader must know of its form, as sentences.
    notes: str


@dataclass(slots=True, eq=False)
class _Place:
    """All the values at one path, with the members of lists taken together."""

    path: str
    fields: dict[str, "_Place"] = field(default_factory=dict)
    # The members of its lists, or the values of its maps, and how many of them each one shows.
    members: "_Place | None" = None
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

    def inner(self) -> list["_Place"]:
        return [*self.fields.values(), *([self.members] if self.members else [])]

    def walk(self) -> Iterator["_Place"]:
        yield self
        for place in self.inner():
            yield from place.walk()


class _Position(NamedTuple):
    path: str = ""
    name: str = ""
    depth: int = 0
    weight: float = 1
    # It is inside a row, and inside a list that a table writes as JSON, with its keys every time.
    in_row: bool = False
    in_cell: bool = False
    # It is in a field of one of many objects.
    in_record: bool = False


def preview(value: Any, size: int, limit: int, text_room: int, asked: Collection[str] = ()) -> Preview | None:
    """`size` is that of the value in full. None if it cannot fit in `limit` characters.

    A value that is mostly one text gets `text_room`.
    """
    for max_rows in (MAX_ROWS, _FEW_ROWS, 4):
        survey = _Survey(max_rows, asked)
        root = survey.place(_Position(), [value])
        places = [place for place in root.walk() if place.leaves]
        room = min(
            limit * 0.7, max(_BASE_ROOM, size * _SHARE), _BASE_ROOM + _ROOM_PER_ROW * survey.rows**_GROWTH
        )
        _choose(places, room)
        _show_parents(root)
        text = with_tables(_pruned(value, root, _clip_for(places, min(text_room, limit // 2))))
        if len(text) <= limit:
            return Preview(text, _notes(root))
    return None


class _Survey:
    def __init__(self, max_rows: int, asked: Collection[str]) -> None:
        self._max_rows, self._asked = max_rows, asked
        self._places_left = _MAX_PLACES
        # Those of the longest list that is shown.
        self.rows = 1

    def place(self, at: _Position, values: list[Any]) -> _Place:
        place = _Place(at.path)
        self._places_left -= 1
        if len(values) == 1 and at.depth < 4 and (inner := _json_in(values[0])):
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

    def _add_fields(self, place: _Place, at: _Position, keys: Collection[str], objects: list[Any]) -> None:
        weight, in_record = at.weight, at.in_record or len(objects) > _FEW_OBJECTS
        if at.depth and not at.path.endswith("]") and not place.holds_json:
            weight *= _NESTED_IN_WIDE if len(keys) > _WIDE_KEYS else _NESTED
        for key in keys:
            values = [each[key] for each in objects if key in each]
            path = f"{at.path}.{label((key[:60],))}".removeprefix(".")
            # A title is no less telling for being wrapped in objects.
            inner_weight = 1 if is_name(key) and type(values[0]) in (dict, list) else weight
            inner = _Position(path, key, at.depth + 1, inner_weight, at.in_row, at.in_cell, in_record)
            place.fields[key] = self.place(inner, values)

    def _add_members(self, place: _Place, at: _Position, lists: list[Any]) -> None:
        longest = max(map(len, lists))
        place.most = self._max_rows if longest <= self._max_rows else min(self._max_rows, _FEW_ROWS)
        # A row of a grid is of little use without its middle columns.
        if at.in_record and sum(min(len(each), place.most) for each in lists) > _MAX_MEMBERS:
            place.most = max(2, _MAX_MEMBERS // len(lists))
        self.rows = max(self.rows, min(longest, place.most))
        if len(lists) == 1 and longest > place.most == _FEW_ROWS:
            place.unusual, place.shows_all_unusual = _unusual_members(lists[0], place.most)
        shown = [chain(*_parts_shown(each, place)) for each in lists] if longest > place.most else lists
        members = list(chain.from_iterable(shown))
        inner = _Position(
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
                place.members.fields.setdefault(key, _Place(""))

    def _rate(self, place: _Place, at: _Position) -> None:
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


def _json_in(value: Any) -> Any:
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


def _parts_shown(members: list[Any], place: _Place) -> tuple[list[Any], list[Any]]:
    """The members before the gap, and those after it."""
    first, last = _ends(members, place.most)
    return first, [*(members[number] for number in place.unusual), *last]


def _leaf(value: Any, room: int, shared: int = 0) -> Any:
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
    shown = _leaf(value, _CLIP)
    return shown if type(shown) is str else compact(shown)


def _choose(places: list[_Place], room: float) -> None:
    """Show the fields that tell most for their size, and the few best whatever their size."""
    telling = [place for place in places if not place.is_constant and place.worth >= TELLING]
    telling.sort(key=lambda place: -place.worth)
    # One reference is enough among the best. More would push out the row's own content.
    references = [place for place in telling if place.is_reference]
    best = [place for place in telling if not place.is_reference or place is references[0]][:3]
    # Beside the rows are totals, cursors and flags such as `has_more`.
    outer = [place for place in places if "[" not in place.path and "." not in place.path]
    ranked = sorted(places, key=lambda place: -place.worth / place.chars**0.15 / (1 + place.is_constant))
    # Something of the rows is always shown: bare lists that are most of the value, or else the best field.
    of_rows = [place for place in places if place.is_bare]
    if sum(place.chars for place in of_rows) <= sum(place.chars for place in places) / 2:
        of_rows = [place for place in [*best, *ranked] if "[" in place.path and not place.is_constant][:1]
    frame = [place for place in places if place.is_paging or place.is_unit][:_WIDE_KEYS]
    needed = [*best, *of_rows, *(outer if len(outer) <= _WIDE_KEYS else []), *frame]
    if (least := sum(place.chars for place in set(needed))) > room / (1 + _SMALL_SHARE):
        room = least * (1 + _SMALL_SHARE)
    used, seen = 0.0, []
    for place in [*needed, *ranked]:
        is_minor = place.worth < (TELLING * 0.9 if place.is_constant else USEFUL)
        fits = used + place.chars <= (min(room, _ROOM_FOR_ANY) if is_minor else room)
        if place.shown or not (fits or place in needed):
            continue
        # A copy of another field adds nothing.
        if place.chars > _CLIP:
            if place.leaves in seen:
                continue
            seen.append(place.leaves)
        place.shown = True
        used += place.chars


def _show_parents(place: _Place) -> bool:
    place.shown |= any([_show_parents(inner) for inner in place.inner()])  # noqa: C419
    return place.shown


def _clip_for(places: list[_Place], text_room: int) -> int:
    """The length to which texts are clipped, so that the short ones stay whole and the long ones share."""
    lengths = sorted(
        len(leaf) for place in places if place.shown for leaf in place.leaves if type(leaf) is str
    )
    is_one_text = bool(lengths) and lengths[-1] > 4 * sum(lengths[:-1])
    spare, level = text_room if is_one_text else min(text_room, _PROSE_ROOM), _CLIP
    for done, length in enumerate(lengths):
        if length > level:
            longer = len(lengths) - done
            if (length - level) * longer > spare:
                return level + spare // longer
            spare, level = spare - (length - level) * longer, length
    return level


def _pruned(value: Any, place: _Place, room: int) -> Any:
    if place.holds_json:
        value = _json_in(value)
    if type(value) is dict and value and place.fields:
        fields = place.fields
        kept = {key: _pruned(item, fields[key], room) for key, item in value.items() if fields[key].shown}
        return kept if len(kept) == len(value) else kept | {LACKS_FIELDS: None} if kept else mark()
    if type(value) not in (dict, list) or not value or not place.members:
        return _leaf(value, max(room, _LONGEST_CURSOR) if place.is_paging else room, place.shared)
    if not place.members.shown:
        return mark(f"{len(value):,} items")
    is_map = type(value) is dict
    first, last = _parts_shown(list(value.items()) if is_map else value, place)
    left_out = len(value) - len(first) - len(last)
    note = prompts.members_left_out(left_out, len(value), len(place.unusual), are_all=place.shows_all_unusual)
    gap = [Gap(mark(note))] if last else []
    if not is_map:
        shown = [_pruned(item, place.members, room) for item in (*first, *last)]
        return [*shown[: len(first)], *gap, *shown[len(first) :]]
    pairs = [(key, _pruned(item, place.members, room)) for key, item in (*first, *last)]
    return dict([*pairs[: len(first)], *((str(each), None) for each in gap), *pairs[len(first) :]])


def _notes(root: _Place) -> str:
    notes = [f"{place.path} is a string that holds JSON." for place in root.walk() if place.holds_json]
    for depth in (MAX_DEPTH, 4, 3, 2, 1):
        if len(left_out := _left_out(root, depth)) <= _LEFT_OUT_ROOM:
            break
    if len(left_out) > _LEFT_OUT_ROOM:
        left_out = left_out[:_LEFT_OUT_ROOM].rpartition(",")[0] + ",…"
    return " ".join([*notes[:3], *([f"Fields left out: {left_out}."] if left_out else [])])


def _left_out(place: _Place, depth: int) -> str:
    """The fields under `place` that are not shown, as `a,b{c},d[]{e}`. Past `depth` objects it is `b{…}`."""
    if place.members and not place.fields:
        return _left_out(place.members, depth)
    parts = []
    # Links come last, as they are the least missed.
    for key, inner in sorted(place.fields.items(), key=lambda pair: pair[0].lower().endswith("url")):
        if not inner.shown:
            parts.append(label((key[:60],)))
        elif deeper := _left_out(inner, depth - 1):
            parts.append(
                f"{label((key[:60],))}{'[]' * bool(inner.members)}{{{deeper if depth > 1 else '…'}}}"
            )
    return ",".join(parts)
