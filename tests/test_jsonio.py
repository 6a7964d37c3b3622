"""The limit on a JSON text's keys and values."""

import json
from unittest.mock import patch

from hypothesis import given
from hypothesis import strategies as st

from bridge import jsonio

TEXTS = st.text('\\"{[,:a', max_size=6)
VALUES = st.recursive(
    TEXTS | st.integers(),
    lambda inner: st.lists(inner, min_size=1) | st.dictionaries(TEXTS, inner, min_size=1),
    max_leaves=10,
)


def items_in(value):
    if isinstance(value, dict):
        return sum(2 + items_in(part) for part in value.values())
    return sum(1 + items_in(part) for part in value) if isinstance(value, list) else 0


@given(VALUES, st.integers(1, 9))
def test_only_what_is_outside_strings_counts(value, chunk_bytes):
    text, count = json.dumps([value]), items_in([value])
    for limit in (count - 1, count):
        with patch.multiple(jsonio, MOST_ITEMS=limit, _CHUNK_BYTES=chunk_bytes):
            assert jsonio.has_too_many_items(text) == (limit < count)
