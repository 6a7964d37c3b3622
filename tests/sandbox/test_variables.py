"""Variables that are saved to the store, and come back on another replica."""

import anyio
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from bridge.config.models import MB, Limits
from bridge.errors import StoreError
from bridge.sandbox import Finished, Sandboxes, keeper, stored
from bridge.sandbox.worker import Worker
from tests.support.scripts import follow, until

DEFINITIONS = """
import asyncio, collections, dataclasses, decimal, enum, functools, json as j, random, re, sqlite3
from datetime import date
from typing import NamedTuple
rate, rows = 2, [{"n": 1}]
first = rows[0]
def scaled(n: int) -> int: return n * rate
async def fetch(n): return j.loads(await echo(n=n))
def counter():
    n = 0
    def up():
        nonlocal n
        n += 1
    return up, lambda: n
up, count = counter()
@functools.cache
def fib(n): return n if n < 2 else fib(n - 1) + fib(n - 2)
class Kind(enum.Enum):
    A = 1
    def __init__(self, n): self.double = 2 * n
class Point(NamedTuple): x: int
class Base:
    size: int
    shared = rows
    def name(self) -> str: return "base"
@dataclasses.dataclass
class Order(Base):
    kind: Kind
    tags: list[str] = dataclasses.field(default_factory=list)
    @property
    def label(self): return super().name() + str(rate)
class Refused(Exception):
    def __init__(self, a, b): super().__init__(a + b)
order, point, error = Order(Kind.A), Point(3), Refused("n", "o")
groups, pattern, call = collections.defaultdict(lambda: [rate]), re.compile("a+"), echo
gate = asyncio.Semaphore(1)
async def guarded():
    async with gate: return await echo()
results = await asyncio.gather(guarded(), guarded(), fail(), return_exceptions=True)
db = sqlite3.connect(":memory:")
db.row_factory = sqlite3.Row
db.execute("create table t (n)")
cursor = db.cursor()
cursor.execute("insert into t values (7)")
keys = first.keys()
from random import random as draw
decimal.getcontext().prec = 4
random.seed(1)
random.random()
def broken(): return 1 / 0
"""
USES = """
rate = 10
first["n"] = 5
up()
print(scaled(2), rows, await fetch(1), count(), fib(30), order, order.label, dataclasses.asdict(order))
print(order.kind is Kind.A, isinstance(order, Base), point, repr(error), groups[0], pattern.findall("aab"))
print(await call(), await asyncio.gather(guarded(), guarded()), results, date(2026, 1, 2))
first["m"] = 1
print(keys, draw(), Base.__annotations__, Base.shared is rows, Kind.A.double)
print(cursor.execute("select n from t").fetchone()["n"], decimal.Decimal(1) / 3, random.random())
broken()
"""

VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text()
    | st.binary(),
    lambda inner: (
        st.lists(inner, max_size=3) | st.tuples(inner) | st.dictionaries(st.text(), inner, max_size=3)
    ),
    max_leaves=8,
)


async def saved_keys(store, count):
    with anyio.fail_after(30):
        while len(entries := await store.scan("variables:")) < count:
            await anyio.sleep(0.02)
    return {entry.key: entry.value for entry in entries}


@pytest.mark.parametrize("unsaved", [[], ["generator"]])
async def test_restored_variables_behave_as_live_ones(replicas, unsaved):
    one, other = replicas
    defined = await follow(one, None, DEFINITIONS + "".join(f"{name} = (n for n in 'a')" for name in unsaved))
    assert await other.lost("ann", defined.variables) == unsaved
    defined = Finished("", variables=defined.variables.without(unsaved))
    restored, live = await follow(other, defined, USES), await follow(one, defined, USES)
    assert restored.output.startswith("20 [{'n': 5}] {'n': 1} 1 832040 Order(")
    assert "def broken(): return 1 / 0" in restored.output
    assert restored == live
    assert (one.pool.events["restored"], other.pool.events["restored"]) == (0, 1)


async def test_restored_databases_behave_as_live_ones(replicas):
    one, other = replicas
    code = """import sqlite3
db = sqlite3.connect(":memory:", detect_types=sqlite3.PARSE_DECLTYPES)
db.executescript('''
    create table days (day date); insert into days values ('2026-01-02');
    attach ':memory:' as "the other"; create table "the other".far as select 1 n;
    create temp table "a b" (n unique, twice as (n * 2)); insert into "a b" values (1), (2);
    delete from "a b" where n = 1; create index by_twice on "a b" (twice);
    create temp table keyed (k primary key) without rowid; insert into keyed values ('k');
    create temp table ids (id integer primary key); insert into ids values (9);
    create temp view joined as select * from far, keyed, ids;
    create temp trigger copy after insert on "a b" begin insert into far values (new.n); end;
''')
db.row_factory = sqlite3.Row
rows = db.execute('select day, 1 "a ""b" from days').fetchall()
out = sqlite3.connect("/outputs/out.db")
out.text_factory = bytes
out.execute("create table t as select 'text'")
with open("/outputs/note", "w") as file: pass
"""
    uses = """db.execute('insert into "a b" values (3)')
for source in ("days", "joined", '(select rowid, * from "a b")'):
    print([tuple(row) for row in db.execute(f"select * from {source}")])
print(dict(rows[0]), file.name, file.closed, out.execute("select * from t").fetchall())
with out: out.execute("insert into t values (2)")
print(sqlite3.connect("/outputs/out.db").execute("select count(*) from t").fetchone())
"""
    defined = await follow(one, None, code)
    assert await other.lost("ann", defined.variables) == []
    restored, live = await follow(other, defined, uses), await follow(one, defined, uses)
    assert restored.output == live.output
    assert restored.output.startswith(
        "[(datetime.date(2026, 1, 2),)]\n[(1, 'k', 9), (3, 'k', 9)]\n[(2, 2, 4), (3, 3, 6)]"
    )
    assert restored.output.endswith("(2,)\n")


async def restored_and_live(replicas, code, uses):
    """The outputs of `uses`. The restored session has been saved and restored twice."""
    one, other = replicas
    defined = await follow(one, None, code)
    assert not defined.failed, defined.output
    assert await other.lost("ann", defined.variables) == []
    moved = await follow(other, defined, "pass")
    live = await follow(one, defined, uses)
    restored = await follow(one, moved, uses)
    assert (one.pool.events["restored"], other.pool.events["restored"]) == (1, 1)
    assert not live.failed, live.output
    return moved.output + restored.output, live.output


TRANSACTION = """import sqlite3
db = sqlite3.connect(":memory:")
db.create_function("twice", 1, lambda n: n * factor, deterministic=True)
factor = 2
db.executescript('''
    pragma foreign_keys = on; attach ':memory:' as far;
    create table t (id integer primary key autoincrement, n unique); insert into t (n) values (1), (2);
    create table child (id references t on delete cascade); insert into child values (1), (2);
    create table far.log (n); create table gone (n); create index doubled on t (twice(n));
    create temp table seen (n); create view v as select n from t;
    create temp trigger copy after insert on t begin insert into log values (new.n); end;
    create trigger far.own after delete on log begin select 1; end;
''')
for sql in ("insert into t (n) values (3), (4)", "delete from t where n in (1, 4)", "drop table gone",
            "create table new as select x'00' b", "insert into seen values (1.5)", "pragma user_version = 3"):
    db.execute(sql)
def show():
    print(db.in_transaction, db.total_changes, db.execute("pragma user_version").fetchall())
    for schema in ("main", "far", "temp"):
        for kind, name in db.execute(f"select type, name from {schema}.sqlite_schema order by 2").fetchall():
            print(name, kind == "table" and db.execute(f"select rowid, * from {schema}.{name}").fetchall())
"""


@pytest.mark.parametrize(
    "end",
    [
        "db.rollback()",
        "db.commit(); db.rollback()",
        "try: db.execute('insert or rollback into t (n) values (2)')\nexcept sqlite3.IntegrityError: pass",
    ],
)
async def test_an_open_transaction_comes_back_open(replicas, end):
    uses = f"show()\n{end}\nshow()\ndb.execute('replace into t (n) values (2)')\nshow()"
    restored, live = await restored_and_live(replicas, TRANSACTION, uses)
    assert restored == live
    assert live.startswith("True")


@pytest.mark.parametrize("options", ["autocommit=False", "autocommit=True", "isolation_level=None"])
async def test_a_transaction_comes_back_in_every_mode(replicas, options):
    code = f"""import sqlite3
db = sqlite3.connect(":memory:", {options})
if not db.in_transaction: db.execute("begin")
db.execute("create table t as select 1")"""
    uses = """print(db.autocommit, db.isolation_level, db.execute("select * from t").fetchall())
print(db.execute("rollback").execute("select * from sqlite_schema").fetchall())"""
    restored, live = await restored_and_live(replicas, code, uses)
    assert restored == live


@pytest.mark.parametrize(
    "cause",
    [
        "db.execute('insert into t values (zeroblob(17e6))')",
        "db.executescript('create temp table u (n); pragma journal_mode = off')\n"
        "db.execute('insert into t values (1)')",
        "db.deserialize(db.serialize()); db.execute('insert into t values (1)')",
        "db.execute('insert into t values (cast(? as text))', [bytes([255])])",
        "db.executescript('pragma foreign_keys = on; begin; pragma defer_foreign_keys = on;'"
        "'create table p (k primary key); create table c (k references p); insert into c values (1)')",
    ],
)
async def test_a_transaction_that_cannot_be_reopened_keeps_its_rows_and_is_named(replicas, cause):
    code = f"import sqlite3\ndb = sqlite3.connect(':memory:')\ndb.execute('create table t (n)')\n{cause}"
    restored, live = await restored_and_live(
        replicas, code, "db.execute('select count(*) from t').fetchall()"
    )
    note, rest = restored.split("\n", 1)
    assert "committed the open SQLite transaction of db." in note
    assert rest == live


async def test_cursors_pragmas_and_registered_functions_come_back(replicas):
    code = """import sqlite3
db = sqlite3.connect(":memory:")
db.executescript('''create table t (n); pragma case_sensitive_like = on; pragma recursive_triggers = on;
    pragma synchronous = off; pragma cache_size = 77; pragma reverse_unordered_selects = on''')
db.create_function("upper", 1, str.upper)
db.create_collation("nocase", lambda a, b: len(a) - len(b))
wrote = db.execute("insert into t values (5), (6), (7)")
read = db.execute("select n as total from t")
read.fetchall()
read.arraysize = 2
db.commit()
db.execute("pragma query_only = on")
"""
    uses = """print(wrote.lastrowid, wrote.rowcount, read.description[0][0], read.rowcount, db.total_changes)
print(db.execute("select last_insert_rowid(), changes(), total_changes()").fetchall())
print(db.execute("select 'a' like 'A', upper('é'), 'a' = 'b' collate nocase").fetchall(), db.in_transaction)
for name in ("recursive_triggers", "synchronous", "cache_size", "query_only"):
    print(db.execute(f"pragma {name}").fetchall())
db.execute("pragma query_only = off")
wrote.executemany("insert into t values (?)", [(8,)])
print(wrote.lastrowid, wrote.rowcount, read.execute("select n from t").fetchmany(), read.description)
"""
    restored, live = await restored_and_live(replicas, code, uses)
    assert restored == live
    assert live.startswith("3 3 total -1 3\n[(3, 3, 3)]\n[(0, 'É', 1)]")


async def test_common_settings_of_modules_come_back(replicas):
    code = """import calendar, csv, fractions, logging, os, sqlite3, sys, tempfile, uuid, warnings
import xml.etree.ElementTree as ET
os.environ["MODE"] = "dry"
sys.setrecursionlimit(1500); sys.set_int_max_str_digits(0); calendar.setfirstweekday(6)
csv.field_size_limit(sys.maxsize); csv.register_dialect("pipes", delimiter="|")
warnings.simplefilter("ignore"); logging.basicConfig(level="INFO", format="> %(message)s", stream=sys.stdout)
sqlite3.register_adapter(fractions.Fraction, float); sqlite3.register_converter("loud", bytes.upper)
ET.register_namespace("a", "urn:a"); uuid.uuid4()
import mimetypes; mimetypes.add_type("text/x-own", ".own"); logging.addLevelName(25, "NOTICE")
"""
    uses = """print(mimetypes.guess_type("a.own"), mimetypes.guess_extension("text/x-own"))
print(logging.getLevelName(25))
print(dict(os.environ), sys.getrecursionlimit(), len(str(10**5000)), calendar.firstweekday())
print(csv.field_size_limit(), list(csv.reader(["a|b"], "pipes")), ET.tostring(ET.Element("{urn:a}b")))
warnings.warn("hidden"); logging.info("shown")
db = sqlite3.connect(":memory:", detect_types=sqlite3.PARSE_COLNAMES)
print(db.execute("select ?, 'a' as 'a [loud]'", [fractions.Fraction(1, 2)]).fetchall())
"""
    restored, live = await restored_and_live(replicas, code, uses)
    assert restored == live
    assert live.endswith("> shown\n[(0.5, b'A')]\n")


async def test_other_changes_to_modules_are_named_once(replicas):
    code = """import io, json, logging, math as m
m.pi = 3
json.JSONEncoder.default = str
logging.root.addHandler(logging.StreamHandler(io.StringIO()))"""
    restored, live = await restored_and_live(replicas, code, "print(round(m.pi, 2))")
    assert live == "3\n"
    assert restored == (
        "(The sandbox was restarted before this script, which undid earlier changes to: "
        "logging's configuration, JSONEncoder.default, math.pi.)\n3.14\n"
    )


async def test_sqlite_has_no_full_text_search_and_the_working_directory_is_fixed(replicas):
    code = "import sqlite3; sqlite3.connect('').execute('create virtual table t using fts5(a)')"
    assert "no such module: fts5" in (await follow(replicas[0], None, code)).output
    assert (await follow(replicas[0], None, "import os; os.chdir('/outputs')")).failed


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(value=VALUES)
async def test_plain_data_comes_back_unchanged(replicas, value):
    one, other = replicas
    kept = await follow(one, None, f"value = {value!r}")
    assert await follow(other, kept, "print(ascii(value))") == Finished(f"{value!a}\n")


async def test_a_script_gets_exactly_the_variables_that_it_follows(replicas):
    one, other = replicas
    first = await follow(one, None, "n = [1]")
    second = await follow(other, first, "n.append(2)")
    # The first replica still has a process in which n is [1].
    assert await follow(one, second, "print(n)") == Finished("[1, 2]\n")
    for branch in (3, 4, 5):
        assert await follow(one, first, f"n.append({branch}); print(n)") == Finished(f"[1, {branch}]\n")


async def test_another_owner_never_gets_them(replicas, monkeypatch):
    monkeypatch.setattr(keeper, "SAVING_SECONDS", 0)
    kept = await follow(replicas[0], None, "secret = 1")
    for sandboxes in replicas:
        assert "NameError" in (await follow(sandboxes, kept, "print(secret)", owner="bob")).output


async def test_what_cannot_be_saved_is_named_and_the_rest_comes_back(store):
    code = """import os, typing
small, huge, lines = 1, os.urandom(2 * 10**6), (n for n in "ab")
holder = {"inner": lines}
import sqlite3; unread = sqlite3.connect("").execute("select 1")
pending = sqlite3.connect("/outputs/a.db"); pending.execute("begin").execute("create table t (n)")
Id = typing.NewType("Id", int)
class Odd:
    def __reduce__(self): return int, ("not a number",)
odd = Odd()
"""
    limits = Limits(script_state_bytes=MB)
    async with Sandboxes(limits, store) as one, Sandboxes(limits, store) as other:
        kept = await follow(one, None, code)
        assert await one.lost("ann", kept.variables) == []
        lost = await other.lost("ann", kept.variables)
        assert lost == ["huge", "lines", "holder", "unread", "pending", "Id", "odd"]
        untold = await follow(other, kept, "print(small)")
        assert untold.output.endswith("are gone: huge, lines, holder, unread, pending, Id, odd.)\n1\n")
        told = Finished("", variables=kept.variables.without(lost))
        assert await follow(other, told, "print(small)") == Finished("1\n")
        assert await follow(one, kept, "print(next(lines), len(huge))") == Finished("a 2000000\n")


@pytest.mark.parametrize(
    "code",
    [
        "for _ in range(200_000): rows = [rows]",
        "class S:\n    def __reduce__(self):\n        rows.clear()\n        while True: pass\ns = S()",
    ],
)
async def test_saving_never_harms_or_holds_up_the_live_variables(store, code):
    async with Sandboxes(Limits(script_cpu_seconds=1), store) as sandboxes:
        kept = await follow(sandboxes, None, f"rows = [1]\n{code}")
        assert await follow(sandboxes, kept, "print(len(rows))") == Finished("1\n")


@pytest.mark.parametrize("harm", ["flipped bit", "not a pickle", "erased", "store down"])
async def test_damage_costs_only_the_variables(replicas, store, harm, monkeypatch):
    one, other = replicas
    kept = await follow(one, None, "a = b = 1")
    [(key, value)] = (await saved_keys(store, 1)).items()
    monkeypatch.setattr(keeper, "SAVING_SECONDS", 0)

    async def down(*args):
        raise StoreError("down")

    if harm == "flipped bit":
        await store.put("ann", {key: value[:40] + bytes([value[40] ^ 1]) + value[41:]})
    elif harm == "not a pickle":
        await store.put("ann", {key: stored.pack(stored.SavedVariables(b"nonsense"))})
    elif harm == "erased":
        await store.erase("ann")
    else:
        monkeypatch.setattr(store, "get", down)
    assert await other.lost("ann", kept.variables) == ([] if harm == "not a pickle" else ["a", "b"])
    after = await follow(other, kept, "print(2)")
    assert after == Finished("(These variables and files of earlier scripts are gone: a, b.)\n2\n")


async def test_a_killed_script_leaves_the_variables_as_they_were_before_it(store):
    async with Sandboxes(Limits(script_cpu_seconds=0.3), store) as sandboxes:
        kept = await follow(sandboxes, None, "n = 1")
        killed = await follow(sandboxes, kept, "n = 2\nwhile True: pass")
        assert killed.lost and "as they were before it" in killed.output
        assert await follow(sandboxes, killed, "print(n)") == Finished("1\n")


async def test_only_the_latest_large_variables_stay_in_the_store(replicas, store):
    kept = await follow(replicas[0], None, "import os; blob = os.urandom(10**6)")
    for n in range(1, 5):
        kept = await follow(replicas[n % 2], kept, "pass")
    await until(lambda: not any(sandboxes.pool.places.taken for sandboxes in replicas))
    assert sum(len(entry.value) > 10**6 for entry in await store.scan("variables:")) == 2


async def test_closing_waits_for_the_save(store):
    async with Sandboxes(Limits(), store) as sandboxes:
        kept = await follow(sandboxes, None, "rows = [str(n) for n in range(10**5)]")
    async with Sandboxes(Limits(), store) as sandboxes:
        assert await follow(sandboxes, kept, "print(rows[-1])") == Finished("99999\n")


@pytest.mark.parametrize(
    ("code", "copies"),
    [
        ("import json; value = json.loads('[{\"a\": [1.5, null]}]')", 0),
        ("from collections import Counter; value = Counter('aab')", 0),
        ("import datetime as d; value = d.datetime(2026, 1, 2, tzinfo=d.UTC)", 0),
        ("def f(n=2): return n\nvalue = f()", 0),
        ("def f(n: print('evaluated')): pass\nvalue = 1", 1),
        ("value = 'x' * 10**5", 1),
        ("value = []; value.append(value)", 1),
        ("import enum; value = [enum.Enum('Kind', 'A').A]", 1),
    ],
)
async def test_only_small_plain_variables_are_saved_without_a_copy(replicas, monkeypatch, code, copies):
    made, copy = [], Worker.copy
    monkeypatch.setattr(Worker, "copy", lambda *args: made.append(1) or copy(*args))
    kept = await follow(replicas[0], None, code)
    assert (kept.output, len(made)) == ("", copies)
    live, restored = [await follow(sandboxes, kept, "print(repr(value))") for sandboxes in replicas]
    assert restored == live and not live.failed
