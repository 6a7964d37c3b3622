"""Tables lose nothing, and previews and cuts say what they leave out."""

import json
from decimal import Decimal

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from bridge.results import CUT_MARK, cut_output, refusal_to_write, shorten
from bridge.results.table import parse, with_tables
from bridge.testing import tables

ADVICE = "Ask for res_1."
seeded = settings(max_examples=250, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))

awkward = ["", " ", "a|b", "a\nb", "1", "1e3", "-0.5", "true", "null", '"', "[", "]", "{}", "x ", "a\\n", "é"]
keys = st.sampled_from(["id", "name", "user", "a.b", "a&b", "x|y", "", "0", "[0]", "(other)", "all have"])
scalars = st.one_of(
    st.sampled_from([*awkward, None, True, False, 0, 1, 1.0, 10**30, "open", "closed"]),
    st.text(max_size=8),
    st.floats(allow_nan=False, allow_infinity=False),
)
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=4),
    max_leaves=12,
)
nested_rows = st.recursive(
    st.dictionaries(keys, scalars, min_size=1, max_size=4),
    lambda inner: st.dictionaries(
        keys, scalars | inner | st.lists(inner, max_size=4), min_size=1, max_size=4
    ),
    max_leaves=6,
)


@st.composite
def similar_rows(draw):
    """Rows made from one template, as a server's are, each with a few changes."""
    template, random = draw(nested_rows), draw(st.randoms(use_true_random=True))
    others = draw(st.lists(values, min_size=1, max_size=4))

    def varied(value):
        if random.random() < (0.05 if isinstance(value, dict | list) else 0.3):
            return random.choice(others)
        if isinstance(value, dict):
            return {key: varied(item) for key, item in value.items() if random.random() > 0.1}
        return [varied(item) for item in value if random.random() > 0.2] if isinstance(value, list) else value

    rows = [{"padding_to_make_it_pay": n, "row": varied(template)} for n in range(random.randint(2, 30))]
    for row in rows:
        if isinstance(row["row"], dict) and random.random() < 0.7:
            row |= row["row"]
        if random.random() < 0.15:
            row[random.choice("vwxyz")] = random.choice(others)
    return rows


def spelled(value):
    """A form in which 1, 1.0 and true all differ."""
    return json.dumps(value, sort_keys=True, default=lambda number: {"decimal": str(number)})


def exact(text):
    return spelled(json.loads(text, parse_float=Decimal))


def decode(text):
    return tables.decode(text, Decimal)


def short(text, arguments=None, tool="rows", **options):
    return shorten(text, tool, arguments or {}, **{"limit": 20_000, "advice": ADVICE} | options)


def issues(count):
    return [
        {
            "id": 7000 + n,
            "node_id": f"I_kwDO{n:030}",
            "title": f"Crash number {n} on start",
            "state": "open" if n % 3 else "closed",
            "body": f"Steps to see crash {n}. " * 60,
            "user": {"login": f"user{n % 7}", "avatar_url": f"https://example.com/avatars/{n % 7}"},
            "comments_url": f"https://example.com/issues/{n}/comments",
        }
        for n in range(count)
    ]


@seeded
@given(similar_rows() | values.map(lambda value: [value, value]), st.booleans())
def test_a_table_decodes_to_the_original(rows, wrapped):
    text = json.dumps({"items": rows, "more": [rows[:2]]} if wrapped else rows)
    assert spelled(decode(with_tables(parse(text)))) == exact(text)


def test_a_list_of_objects_becomes_a_table():
    rows = [
        {"id": n, "state": "open", "user": {"login": f"u{n}"}, "labels": [{"name": "a"}] * n}
        for n in range(3)
    ]
    assert short(json.dumps({"total": 3, "items": rows})) == (
        '{"total":3,"items":[table of 3 JSON objects\nall have {"state":"open"}\n'
        'id|user.login|labels[].name\n0|u0|[]\n1|u1|["a"]\n2|u2|["a","a"]\n]}',
        False,
    )


def test_a_column_for_two_fields_is_explained_and_must_pay_for_that():
    def table(count):
        return with_tables([{"author": f"person {n}", "committer": f"person {n}"} for n in range(count)])

    assert "& joins fields equal in every row\nauthor&committer\nperson 0\n" in table(9)
    assert "&" not in table(3) and "\nauthor|committer\n" in table(3)


def test_a_preview_says_what_the_original_is():
    rows = json.dumps(issues(60))
    assert f"a JSON list of {len(rows):,} characters." in short(rows).text
    assert "a JSON object of" in short(f'{{"items": {rows}}}').text
    assert "characters, with the words around it." in short(f"Found: {rows}").text


def test_json_after_a_byte_order_mark_is_still_json():
    for count in (2, 60):
        text = json.dumps(issues(count), indent=8)
        assert "[table of" in short(f"\ufeff{text}").text
        assert short(f"\ufeff{text}") == short(f" {text}")


def test_words_around_json_stay():
    for count in (2, 60):
        shown = short(
            f"Found some:\n```json\n{json.dumps(issues(count), indent=8)}\n```\nMore on page 2."
        ).text
        assert shown.startswith("Found some:\n```json\n") and shown.endswith("\n]\n```\nMore on page 2.")


def test_numbers_keep_every_digit_and_repeated_keys_are_left_alone():
    row = '{"amount_in_dollars": 0.12345678901234567890123, "count_of_all": 12345678901234567890123%d}'
    shown = short(f"[{', '.join(row % n for n in range(9))}]").text
    assert "0.12345678901234567890123" in shown and "123456789012345678901238" in shown and "table" in shown
    twice = json.dumps(issues(2), indent=8).replace('"state"', '"title"')
    assert short(twice).text == twice


def test_printed_python_rows_become_a_table():
    rates = {"Up": Decimal("5.49"), "It's": None, "Big": Decimal("1E+3")}
    rows = [
        {"title": name, "rate": rate, "mixed": rate or "5", "note": None} for name, rate in rates.items()
    ] * 2
    lines = short(str({"rows": rows, "source": str(rows[:2])})).text.splitlines()
    assert lines[:6] == [
        "{'rows': [table of 6 Python dicts",
        "all have {'note': None}",
        "title|rate (Decimal)|mixed",
        "Up|5.49|Decimal('5.49')",
        "\"It's\"|None|'5'",
        "Big|1E+3|Decimal('1E+3')",
    ]
    assert lines[-1] == f"], 'source': {str(rows[:2])!r}}}"


def test_a_preview_has_every_rows_telling_fields_and_names_the_rest():
    shown, is_cut = short(json.dumps({"items": issues(60), "next_cursor": "c" * 200}))
    assert is_cut and len(shown) < 15_000 and ADVICE in shown and "c" * 200 in shown
    for n in range(60):
        assert f"\n{7000 + n}|Crash number {n} on start|" in shown
    note = shown.splitlines()[0]
    assert "node_id" in note and "comments_url" in note


@pytest.mark.parametrize("count", [30, 100])
def test_the_names_that_a_row_refers_to_do_not_push_out_its_own_text(count):
    def commit(n):
        people = {role: {"login": f"{role}{n}", "url": f"https://example.com/{n}" * 9} for role in "abc"}
        return {"sha": f"{n:040}", "commit": {"message": f"Mend fault {n} " + "and more " * 20}, **people}

    shown, is_cut = short(json.dumps([commit(n) for n in range(count)]))
    assert is_cut and all(f"|Mend fault {n} " in shown for n in range(count))


@pytest.mark.parametrize("count", [90, 200, 299])
@pytest.mark.parametrize("width", [1, 5, 12, 40])
@pytest.mark.parametrize(
    "form",
    [
        lambda rows: rows,
        lambda rows: {"range": "A1:E121", "values": rows},
        lambda rows: {"sheets": [{"name": "Stock", "columns": ["item", "count"], "rows": rows}]},
        lambda rows: {"name": "Stock", "found": [" ".join(row) for row in rows]},
        lambda rows: [{"x": "-".join(row)} for row in rows],
    ],
)
def test_rows_without_telling_fields_are_still_shown(form, width, count):
    rows = [[f"row{n:03}column{column:02}-{n * 7919:07}" for column in range(width)] for n in range(count)]
    shown, _ = short(json.dumps(form(rows)))
    assert rows[0][0] in shown and rows[-1][0] in shown


GRID = [[n * 10 + column for column in range(10)] for n in range(200)]


@pytest.mark.parametrize(
    "value",
    [
        {"values": GRID},
        {"sheets": [{"name": "May", "values": GRID[:100]}, {"name": "June", "values": GRID[100:]}]},
        {"hourly": {name: [n / 7 for n in range(step, 168 + step)] for step, name in enumerate("abc")}},
        {"rates": {f"currency{n}": n / 7 for n in range(140)}},
    ],
    ids=["grid", "sheets", "columns", "map"],
)
def test_values_with_no_fields_to_choose_from_are_whole_while_they_fit(value):
    text = json.dumps(value)
    shown, is_cut = short(text)
    assert not is_cut and json.loads(tables.as_json(shown)) == value


def test_a_map_of_records_shows_every_key():
    shown, is_cut = short(json.dumps({f"user{n}": {"name": f"N{n}", "bio": "so " * 200} for n in range(100)}))
    assert is_cut and all(f'"user{n}":{{"name":"N{n}"' in shown for n in range(100))


def test_a_very_long_list_shows_its_ends_and_its_length():
    shown = short(json.dumps(issues(2000))).text
    assert "\n7000|" in shown and "\n8999|" in shown and "more of 2,000" in shown


@seeded
@given(similar_rows(), st.integers(1, 40), st.sampled_from([600, 3000, 20_000]))
def test_a_result_is_whole_or_says_how_to_get_it_whole(rows, times, limit):
    text = json.dumps([{**row, "text": f"line {n} " * times} for n, row in enumerate(rows * times)])
    shown, is_cut = short(text, limit=limit)
    assert len(shown) <= limit + 700
    if is_cut:
        assert CUT_MARK in shown and ADVICE in shown
    else:
        assert shown == text or spelled(decode(shown)) == exact(text)


def test_what_the_rows_shown_share_is_not_said_of_the_others():
    rows = [{"id": n, "billed": n * 3, "paid": n * 3, "note": "fine"} for n in range(1000)]
    for row in rows[300:600]:
        row |= {"paid": row["id"] * 2, "note": f"late{row['id']}", "overdue_days": row["id"]}
    shown = short(json.dumps(rows)).text
    assert "more of 1,000" in shown and "overdue_days" in shown
    assert "all have" not in shown and "in every row\n" not in shown
    rows = [{"id": n, "billed": n * 3, "paid": n * 3, "state": "paid"} for n in range(1000)]
    assert (
        'all shown have {"state":"paid"}\n& joins fields equal in every row shown\n'
        in short(json.dumps(rows)).text
    )


def test_a_field_that_only_hidden_rows_have_is_named():
    rows = [{"id": n, "name": f"customer{n}"} for n in range(25_000)]
    rows[9000]["overdue_days"] = 3
    assert "Fields left out: overdue_days." in short(json.dumps(rows)).text


SHAPES = {
    "a list": lambda rows: rows,
    "a map": lambda rows: {"name": "shop", "services": {f"s{n}": row for n, row in enumerate(rows)}},
    "an object": lambda rows: {f"s{n}": row for n, row in enumerate(rows[:20])},
    "lists in a map": lambda rows: {f"s{n}": [row, row] for n, row in enumerate(rows * 2)},
    "unlike rows": lambda rows: [{f"kind{n}": row} for n, row in enumerate(rows)],
}


@pytest.mark.parametrize("shape", SHAPES)
@settings(seeded, max_examples=20)
@given(st.integers(20, 60), st.randoms(use_true_random=True))
def test_a_preview_cannot_be_written_back_without_its_heading(shape, count, random):
    rows = [
        {"name": f"app{n}", "replicas": n % 4, "callback_url": f"https://x.test/{random.getrandbits(900):x}"}
        for n in range(count)
    ]
    shown, is_cut = short(json.dumps(SHAPES[shape](rows)))
    body = shown.partition("\n")[2]
    assert is_cut
    for text in (body, json.dumps({"config": body}), json.dumps(json.dumps(body))):
        assert refusal_to_write("save", {"text": text}, saw_table=True)


def test_each_object_that_lacks_fields_has_the_mark():
    services = {f"s{n}": {"image": f"app:{n}", "health_url": f"https://x.test/{n:0200}"} for n in range(25)}
    shown = json.loads(short(json.dumps({"services": services})).text.partition("\n")[2])
    assert {tuple(each) for each in shown["services"].values()} == {
        ("image", "health_url"),
        ("image", f"{CUT_MARK}⟧"),
    }


def test_objects_in_a_cell_have_the_mark_too():
    rows = [
        {"id": n, "targets": [{"name": f"t{n}{k}", "type": "ip", "etag": f"{n}{k:0200}"} for k in range(5)]}
        for n in range(20)
    ]
    rows[0]["targets"][0]["type"] = "dns"
    cell = short(json.dumps(rows)).text.partition("\n1|")[2].partition("\n")[0]
    assert [each["name"] for each in json.loads(cell)] == [f"t1{k}" for k in range(5)]
    assert all(refusal_to_write("save", each, saw_table=False) for each in json.loads(cell))


def test_a_key_that_is_the_mark_survives_a_table():
    text = json.dumps([{"number": n, "state": "open", f"{CUT_MARK}⟧": n} for n in range(20)])
    assert (shown := short(text).text) != text and decode(shown) == json.loads(text)
    rows = [{"id": n, "etag": f"{n:0300}"} if n % 2 else {f"{CUT_MARK}⟧": n} for n in range(1, 41)]
    assert "\n|40\n" in short(json.dumps(rows)).text


@pytest.mark.parametrize("length", range(0, 400, 37))
def test_texts_that_open_alike_are_shown_from_where_they_differ(length):
    opening = ("The nightly compliance scan has covered every host in this group. " * 7)[:length] + " "
    rows = [
        {"id": n, "message": f"{opening}{'passed' if n % 9 else 'FAILED'} {'on it ' * 90}"} for n in range(40)
    ]
    shown = short(json.dumps(rows)).text
    assert "all have" not in shown and (shown.count("FAILED"), shown.count("passed")) == (5, 35)


def test_a_preview_keeps_the_small_fields_that_give_the_others_their_meaning():
    rows = [
        {
            "id": n,
            "description": f"{n} and more " * 60,
            "amount": n * 7,
            "currency": "usd" if n % 7 else "jpy",
        }
        for n in range(100)
    ]
    rows[20]["error"] = "over quota"
    paging = {"meta": {"has_more": True, "total": 900}, "paging": {"next_cursor": "c" * 900}}
    shown = decode(short(json.dumps({"items": rows, **paging})).text.partition("\n")[2])
    assert [row["currency"] for row in shown["items"]] == [row["currency"] for row in rows]
    assert shown["items"][20]["error"] == "over quota" and {key: shown[key] for key in paging} == paging


def test_the_column_that_says_which_rows_have_an_object_is_its_name():
    rows = [{"number": n, "assignee": None if n % 3 else {"login": "bob", "id": 4}} for n in range(30)]
    assert short(json.dumps(rows)).text.count("bob") == 10


@settings(seeded, max_examples=10)
@given(st.randoms(use_true_random=True))
def test_a_value_that_the_ends_lack_by_chance_does_not_stand_out(random):
    rows = [
        {"id": n, "path": " ".join(random.choices("abcdefghijklmn", k=12)), "state": "ok"}
        for n in range(1500)
    ]
    rows[400]["state"] = rows[900]["state"] = "locked"
    assert "The next 2 stand out" in (shown := short(json.dumps(rows)).text) and shown.count("locked") == 2


def test_there_is_no_all_clear_while_failures_are_left_out():
    rows = [{"id": n, "state": "cancelled" if n == 300 else "ok" if n % 5 else "failed"} for n in range(1500)]
    assert "The next 1 stand out among them, and others may too" in short(json.dumps(rows)).text


def test_text_gets_more_room_than_json_and_keeps_its_end():
    lines = [f"line {n} of the log" for n in range(5000)]
    assert short("\n".join(lines[:500])) == ("\n".join(lines[:500]), False)
    text = "\n".join(lines)
    shown, is_cut = short(text)
    head, note, tail = shown.partition(next(line for line in shown.splitlines() if CUT_MARK in line))
    assert is_cut and text.startswith(head) and text.endswith(tail) and tail.endswith(lines[-1])
    assert f"from offset {len(head) - 1}." in note and refusal_to_write(
        "save", {"content": [shown]}, saw_table=False
    )
    assert not refusal_to_write("save", {"content": text}, saw_table=False)


LOG_FORMS = {
    "text": lambda rows: "\n".join(" ".join(map(str, row.values())) for row in rows),
    "CSV": lambda rows: "\r\n".join(",".join(map(str, row.values())) for row in rows),
    "JSON lines": lambda rows: "\n".join(map(json.dumps, rows)),
    "a JSON list": json.dumps,
    "a JSON map": lambda rows: json.dumps({f"k{n}": row for n, row in enumerate(rows)}),
    "a list of lines": lambda rows: json.dumps(LOG_FORMS["text"](rows).splitlines()),
    "text in JSON": lambda rows: json.dumps({"log": LOG_FORMS["text"](rows)}),
    "Python rows": repr,
}


@pytest.mark.parametrize("form", LOG_FORMS)
@settings(seeded, max_examples=10)
@given(
    st.randoms(use_true_random=True),
    st.sampled_from([{"level": "ERROR"}, {"level": "SEVERE"}, {"status": 503}, {"message": "it Failed now"}]),
    st.sampled_from([{}, {"path": "app.log"}]),
)
def test_a_cut_keeps_the_line_that_stands_out(form, random, change, arguments):
    rows = [
        {
            "id": f"req{n:05}x",
            "level": random.choices(["INFO", "DEBUG", "WARN"], [70, 28, 2])[0],
            "status": random.choice([200, 200, 304]),
            "message": " ".join(f"w{random.randrange(999)}" for _ in range(random.randint(2, 5))),
        }
        for n in range(2000)
    ]
    (odd := random.choice(rows)).update(change)
    text = LOG_FORMS[form](rows)
    # A file is never read as JSON, so one without line breaks has no lines to pick.
    shown, is_cut = short(text, arguments if "\n" in text else {})
    assert is_cut and odd["id"] in shown and rows[0]["id"] in shown and rows[-1]["id"] in shown
    assert "It may have more." in shown or "others may too" in shown


@pytest.mark.parametrize("form", LOG_FORMS)
@pytest.mark.parametrize("errors", [1, 12, 13])
def test_a_cut_says_whether_it_shows_every_line_that_stands_out(form, errors):
    rows = [{"id": f"req{n:05}x", "level": "INFO", "message": "all is well"} for n in range(3000)]
    for row in (odd := rows[1000 : 1000 + errors]):
        row["level"] = "ERROR"
    shown = short(LOG_FORMS[form](rows)).text
    says_all = "no more like them" in shown or "no others are like them" in shown
    assert says_all == all(row["id"] in shown for row in odd) == (errors <= 12)


@pytest.mark.parametrize("form", LOG_FORMS)
@settings(seeded, max_examples=10)
@given(
    st.sampled_from([{"level": "ERROR"}, {"level": "SEVERE"}, {"status": 503}, {"message": "it has Failed"}]),
    st.integers(13, 2200),
)
def test_a_cut_shows_an_outage_that_its_ends_do_not(form, change, length):
    rows = [
        {"id": f"req{n:05}x", "level": "INFO", "status": 200, "message": "all is well"} for n in range(3000)
    ]
    rows[400]["level"] = "WARN"
    for row in rows[500 : 500 + length]:
        row.update(change)
    shown = short(LOG_FORMS[form](rows)).text
    assert rows[400]["id"] in shown and rows[500]["id"] in shown
    assert "It may have more." in shown or "others may too" in shown


def test_the_dates_between_a_logs_ends_are_not_unusual():
    lines = [f"2027-01-0{1 + n // 1000} req{n:05}x {'ERROR' if n == 1200 else 'INFO'}" for n in range(3000)]
    assert f"no more like them.⟧\n{lines[1200]}\n{CUT_MARK}" in short("\n".join(lines)).text


def test_a_log_too_long_to_compare_is_not_said_to_have_nothing_more():
    lines = [f"req{n:05}x {503 if 9000 < n < 9900 else 200} ok" for n in range(30_000)]
    lines[5000] = "a warning"
    assert "It may have more.⟧\na warning" in short("\n".join(lines)).text


def test_unusual_lines_that_do_not_fit_are_not_called_all():
    lines = [f"{n} {'ERROR ' + 'long ' * 80 if 2000 <= n < 2010 else 'ok'}" for n in range(5000)]
    assert "It may have more." in (shown := short("\n".join(lines)).text) and 0 < shown.count("ERROR") < 10


@seeded
@given(similar_rows(), st.sampled_from(["\n", "\r\n", "\n\n"]))
def test_json_lines_are_whole_as_a_table(rows, end):
    text = "".join(json.dumps(row, ensure_ascii=False) + end for row in rows)
    heading, _, table = (shown := short(text, advice=None).text).partition("\n")
    assert shown == text or (heading, spelled(decode(table))) == (
        "JSON lines, shown as a list:",
        exact(json.dumps(rows)),
    )


def test_json_lines_get_a_table_or_a_preview_that_names_their_form():
    as_lines = LOG_FORMS["JSON lines"]
    few = as_lines([{"number": n, "state": "open"} for n in range(20)])
    assert short(few).text.startswith("JSON lines, shown as a list:\n[table of 20 JSON objects\n")
    many = as_lines(issues(60))
    for shown in (short(many).text, cut_output(many, 20_000, ADVICE)):
        assert f"A preview of JSON lines of {len(many):,} characters." in shown and "\n7059|" in shown
    assert short(few, {"path": "issues.jsonl"}).text == few
    for odd in ('{"number": 1', '{"a": 1, "a": 2}', "{}, {}", "the end"):
        assert short(text := f"{few}\n{odd}\n{few}").text == text


def test_a_very_long_log_keeps_its_error_among_many_warnings():
    lines = [f"{n} {'ok' if n % 50 else 'Warning: slow'} error=null" for n in range(60_000)]
    lines[31_234] = "31234 Traceback (most recent call last):"
    assert lines[31_234] in short("\n".join(lines)).text


@pytest.mark.parametrize(
    "arguments",
    [
        {"path": "a.json"},
        {"filePath": "x"},
        {"paths": ["a", "b"]},
        {"target": "/srv/data.json"},
        {"command": "cd app && cat a.json"},
    ],
)
def test_a_files_text_is_never_a_table_and_is_cut_late(arguments):
    text = json.dumps(issues(22), indent=1)
    assert 35_000 < len(text) <= 40_000 and short(text, arguments) == (text, False)
    shown, is_cut = short(text * 2, arguments)
    assert is_cut and shown.startswith(text[:20_000]) and shown.endswith(text[-5000:])


@pytest.mark.parametrize(
    ("tool", "arguments", "is_file"),
    [
        ("git__git_log", {"repo_path": "/srv/shop"}, False),
        ("mcp__fs__list_directory", {"path": "."}, False),
        ("fs-directory_tree", {"path": "C:\\Users\\ann\\.config"}, False),
        ("listCommits", {"repo": "shop", "path": "src/"}, False),
        ("search_code", {"path": "~/shop", "filePattern": "*.py"}, False),
        ("git__git_show", {"repo_path": "/srv/shop", "revision": "HEAD:data.json"}, True),
        ("git__git_diff", {"repo_path": "/srv/shop"}, True),
        ("search__get", {"path": "/srv/data"}, True),
        ("tree-sitter-get_file", {"path": "Pipfile"}, True),
        ("read_todo_list", {"path": "TODO"}, True),
        ("get_todo_list", {"path": "todo.json"}, True),
        ("search_and_replace", {"path": "Pipfile"}, True),
        ("list_rows", {"folder": "/srv", "file": "data.json"}, True),
        ("get_log", {"path": "/var/log/events"}, True),
        ("read_file", {"path": "/srv/Stock.XLSX"}, False),
        ("read_data", {"filepath": "/tmp/upload", "sheetName": "May"}, False),
        ("read_files", {"path": "stock.xlsx", "other_path": "stock.json"}, True),
        ("read_page", {"path": "page.json", "style_sheet": "dark"}, True),
    ],
)
def test_a_listing_or_a_workbooks_rows_are_not_a_files_text(tool, arguments, is_file):
    text = json.dumps(issues(10))
    assert short(text, arguments, tool) == ((text, False) if is_file else short(text))
    assert short(text).text != text


def test_nothing_is_left_out_where_it_could_not_be_read_back():
    text = json.dumps(issues(200), indent=8)
    shown, is_cut = short(text, advice=None)
    assert not is_cut and spelled(decode(shown)) == exact(text)


@pytest.mark.parametrize(
    "value",
    [
        {f"key{n}": {"name": f"n{n}", "size": n} for n in range(20_000)},
        [[n, f"row {n}"] for n in range(20_000)],
        [{f"key{n}": n} for n in range(20_000)],
        {"type": "text", "text": json.dumps(issues(100), indent=2)},
        {"content": "word " * 50_000},
        list(range(50_000)),
        json.loads("[" * 200 + json.dumps(issues(50)) + "]" * 200),
    ],
    ids=["map", "rows as lists", "no shared keys", "JSON in a string", "one text", "numbers", "deep"],
)
def test_any_shape_fits(value):
    shown, is_cut = short(json.dumps(value))
    assert is_cut and 150 < len(shown) < 20_000 and ADVICE in shown
