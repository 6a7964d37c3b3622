"""A preview of a large JSON value: the telling fields of every row, and the names of those left out."""

from collections.abc import Collection
from typing import Any, NamedTuple

from .. import prompts
from .fields import TELLING, USEFUL
from .marks import mark
from .survey import (
    CLIP,
    FEW_ROWS,
    MAX_ROWS,
    WIDE_KEYS,
    Place,
    Position,
    Survey,
    json_in,
    leaf_shown,
    parts_shown,
)
from .table import LACKS_FIELDS, MAX_DEPTH, Gap, label, with_tables

# In characters. The room for fields grows with the rows, but more slowly.
_BASE_ROOM, _ROOM_PER_ROW, _GROWTH = 1600, 200, 0.75
# The fields take no more than this share of the whole, or a preview would not be worth a look.
_SHARE = 0.5
# Each long text gets `CLIP`, and together they get this much more.
_PROSE_ROOM = 1000
_LONGEST_CURSOR = 2000
# Fields that are the same in every row, or of little use, are shown only while the preview is this small.
_ROOM_FOR_ANY = 1600
_LEFT_OUT_ROOM = 300
# Where the best fields fill the room, small ones may add this share to them.
_SMALL_SHARE = 0.15


class Preview(NamedTuple):
    text: str
    # What the reader must know of its form, as sentences.
    notes: str


def preview(value: Any, size: int, limit: int, text_room: int, asked: Collection[str] = ()) -> Preview | None:
    """`size` is that of the value in full. None if it cannot fit in `limit` characters.

    A value that is mostly one text gets `text_room`.
    """
    for max_rows in (MAX_ROWS, FEW_ROWS, 4):
        survey = Survey(max_rows, asked)
        root = survey.place(Position(), [value])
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


def _choose(places: list[Place], room: float) -> None:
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
    frame = [place for place in places if place.is_paging or place.is_unit][:WIDE_KEYS]
    needed = [*best, *of_rows, *(outer if len(outer) <= WIDE_KEYS else []), *frame]
    if (least := sum(place.chars for place in set(needed))) > room / (1 + _SMALL_SHARE):
        room = least * (1 + _SMALL_SHARE)
    used, seen = 0.0, []
    for place in [*needed, *ranked]:
        is_minor = place.worth < (TELLING * 0.9 if place.is_constant else USEFUL)
        fits = used + place.chars <= (min(room, _ROOM_FOR_ANY) if is_minor else room)
        if place.shown or not (fits or place in needed):
            continue
        # A copy of another field adds nothing.
        if place.chars > CLIP:
            if place.leaves in seen:
                continue
            seen.append(place.leaves)
        place.shown = True
        used += place.chars


def _show_parents(place: Place) -> bool:
    place.shown |= any([_show_parents(inner) for inner in place.inner()])  # noqa: C419
    return place.shown


def _clip_for(places: list[Place], text_room: int) -> int:
    """The length to which texts are clipped, so that the short ones stay whole and the long ones share."""
    lengths = sorted(
        len(leaf) for place in places if place.shown for leaf in place.leaves if type(leaf) is str
    )
    is_one_text = bool(lengths) and lengths[-1] > 4 * sum(lengths[:-1])
    spare, level = text_room if is_one_text else min(text_room, _PROSE_ROOM), CLIP
    for done, length in enumerate(lengths):
        if length > level:
            longer = len(lengths) - done
            if (length - level) * longer > spare:
                return level + spare // longer
            spare, level = spare - (length - level) * longer, length
    return level


def _pruned(value: Any, place: Place, room: int) -> Any:
    if place.holds_json:
        value = json_in(value)
    if type(value) is dict and value and place.fields:
        fields = place.fields
        kept = {key: _pruned(item, fields[key], room) for key, item in value.items() if fields[key].shown}
        if len(kept) == len(value):
            return kept
        return kept | {LACKS_FIELDS: None} if kept else mark()
    if type(value) not in (dict, list) or not value or not place.members:
        return leaf_shown(value, max(room, _LONGEST_CURSOR) if place.is_paging else room, place.shared)
    if not place.members.shown:
        return mark(f"{len(value):,} items")
    is_map = type(value) is dict
    first, last = parts_shown(list(value.items()) if is_map else value, place)
    left_out = len(value) - len(first) - len(last)
    note = prompts.members_left_out(left_out, len(value), len(place.unusual), are_all=place.shows_all_unusual)
    gap = [Gap(mark(note))] if last else []
    if not is_map:
        shown = [_pruned(item, place.members, room) for item in (*first, *last)]
        return [*shown[: len(first)], *gap, *shown[len(first) :]]
    pairs = [(key, _pruned(item, place.members, room)) for key, item in (*first, *last)]
    return dict([*pairs[: len(first)], *((str(each), None) for each in gap), *pairs[len(first) :]])


def _notes(root: Place) -> str:
    notes = [f"{place.path} is a string that holds JSON." for place in root.walk() if place.holds_json]
    for depth in (MAX_DEPTH, 4, 3, 2, 1):
        if len(left_out := _left_out(root, depth)) <= _LEFT_OUT_ROOM:
            break
    if len(left_out) > _LEFT_OUT_ROOM:
        left_out = left_out[:_LEFT_OUT_ROOM].rpartition(",")[0] + ",…"
    return " ".join([*notes[:3], *([f"Fields left out: {left_out}."] if left_out else [])])


def _left_out(place: Place, depth: int) -> str:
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
