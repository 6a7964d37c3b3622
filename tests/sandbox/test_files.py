"""A script's /inputs and /outputs."""

import base64
import io
import sqlite3
import zipfile

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from bridge.config.models import Limits
from bridge.errors import SandboxError
from bridge.result import Result
from bridge.sandbox import Finished, Job, Sandboxes, file_name
from tests.support.scripts import TOOLS, Tools, follow

JOB = """
import csv, glob, gzip, os, shutil, sqlite3, zipfile
from pathlib import Path
os.makedirs("/outputs", exist_ok=True)
print(os.listdir("/inputs"), glob.glob("/inputs/*.csv"), [p.name for p in Path("/inputs").glob("*.db")])
print(os.path.getsize("inputs/é.csv"), Path("/inputs/none").exists(), list(os.walk("/outputs")))
names = dict(sqlite3.connect("/inputs/shop.db").execute("select id, name from people"))
source = open("/inputs/é.csv", encoding="utf-8-sig", newline="")
with open("/outputs/tmp", "w", newline="") as f:
    csv.writer(f).writerows([names[int(row["id"])], row["sum"]] for row in csv.DictReader(source))
os.rename("/outputs/tmp", "/outputs/joined.csv")
shutil.copy("/inputs/é.csv", "/outputs")
with zipfile.ZipFile("/outputs/all.zip", "w") as archive:
    archive.write("/outputs/joined.csv", "joined.csv")
with gzip.open("/outputs/gone.gz", "wt") as f:
    f.write("text")
print(gzip.open("/outputs/gone.gz", "rt").read())
Path("/outputs/gone.gz").unlink()
out = sqlite3.connect("/outputs/out.db")
out.execute("create table t as select 7")
never_closed = open("/outputs/log.txt", "a")
print("line", file=never_closed)
"""


async def test_the_usual_ways_to_read_and_write_files(sandboxes, tmp_path):
    database = sqlite3.connect(tmp_path / "shop.db")
    database.executescript("pragma journal_mode = wal; create table people as select 1 id, 'Ann' name")
    database.close()
    inputs = {"é.csv": b"\xef\xbb\xbfid,sum\r\n1,5\r\n", "shop.db": (tmp_path / "shop.db").read_bytes()}
    finished = await follow(sandboxes, None, JOB, inputs=inputs)
    assert finished.output == (
        "['shop.db', 'é.csv'] ['/inputs/é.csv'] ['shop.db']\n16 False [('/outputs', [], [])]\ntext\n"
    )
    files = finished.files
    assert zipfile.ZipFile(io.BytesIO(files.pop("all.zip"))).read("joined.csv") == b"Ann,5\r\n"
    (tmp_path / "out.db").write_bytes(files.pop("out.db"))
    assert sqlite3.connect(tmp_path / "out.db").execute("select * from t").fetchall() == [(7,)]
    assert files == {"joined.csv": b"Ann,5\r\n", "é.csv": inputs["é.csv"], "log.txt": b"line\n"}
    assert (await follow(sandboxes, finished, "print(2, file=never_closed)")).files == {
        "log.txt": b"line\n2\n"
    }


OPERATIONS = st.one_of(
    st.tuples(st.just("write"), st.binary(max_size=5)),
    st.tuples(st.sampled_from(["read", "seek", "truncate"]), st.integers(0, 12)),
)


@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(mode=st.sampled_from(["r+b", "w+b", "a+b"]), operations=st.lists(OPERATIONS, max_size=8))
async def test_a_file_behaves_as_one_on_disk(sandboxes, tmp_path, mode, operations):
    (path := tmp_path / "f").write_bytes(b"before")
    with open(path, mode, buffering=0) as file:
        expected = [getattr(file, name)(argument) for name, argument in operations]
    code = f"open('/outputs/f', 'wb').write(b'before')\nfile = open('/outputs/f', {mode!r})\n"
    code += f"print([getattr(file, name)(argument) for name, argument in {operations}])"
    assert await follow(sandboxes, None, code) == Finished(f"{expected}\n", files={"f": path.read_bytes()})


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("open('/inputs/a', 'w')", "read-only"),
        ("import os; os.remove('/inputs/a')", "read-only"),
        ("open('/inputs/b')", "FileNotFoundError"),
        ("open('/outputs/sub/a', 'w')", "only directly in"),
        ("open('report.csv', 'w')", "no files outside /inputs and /outputs"),
        ("open('/outputs/../a', 'w')", "no files outside /inputs and /outputs"),
        ("open('/outputs/a\\nb', 'w')", "character that is refused"),
        ("open('/outputs/a', 'w').write('x' * 1001)", "at most 1,000 bytes"),
        ("for n in range(101): open(f'/outputs/{n}', 'w')", "at most 100 files"),
    ],
)
async def test_a_refusal_names_its_cause(code, words):
    async with Sandboxes(Limits(script_file_bytes=1000)) as sandboxes:
        finished = await follow(sandboxes, None, code, inputs={"a": b"1"})
    assert finished.failed and words in finished.output
    assert not any(finished.files.values())


async def test_the_bridge_checks_what_a_script_hands_it():
    code = "from guest.files import files\n"
    code += (
        "files.contents |= {'/outputs/..': b'1', '/outputs/a\\\\b\\0': b'2', '/outputs/big': bytes(1001)}\n"
    )
    code += "files.written |= set(files.contents)"
    async with Sandboxes(Limits(script_file_bytes=1000)) as sandboxes:
        assert (await follow(sandboxes, None, code)).files == {"_": b"1", "a_b_": b"2"}


async def test_inputs_past_the_limit_are_named():
    async with Sandboxes(Limits(script_file_bytes=10)) as sandboxes:
        job = Job("import os; print(os.listdir('/inputs'))", TOOLS, inputs={"old": bytes(6), "new": bytes(6)})
        script = sandboxes.begin(job, None)
        with pytest.raises(SandboxError, match="at most 10 bytes"):
            script.add_input("shot.png", bytes(11))
        assert await script.run(Tools()) == Finished("(Too large for /inputs, and left out: old.)\n['new']\n")


async def test_a_binary_result_is_passed_on_and_lasts_like_a_variable(replicas):
    one, other = replicas
    image, received = bytes(range(256)), []

    async def call(name, arguments):
        received.append(arguments)
        script.add_input("shot.png", image)
        return Result("/inputs/shot.png")

    code = "await echo(content=open(await echo(), 'rb').read())\nopen('/outputs/a', 'w').write('A')"
    script = one.begin(Job(code, TOOLS, "ann", inputs={"attached": b"1"}), None)
    finished = await script.run(call)
    assert received[1] == {"content": base64.b64encode(image).decode()}
    assert "sent as a base64 string" in finished.output
    code = "import os; print(os.listdir('/inputs'), open('/outputs/a').read())"
    assert await follow(other, finished, code) == Finished("['shot.png'] A\n")


@given(st.text() | st.sampled_from(["..", "../a", "é" * 300]))
def test_any_title_gives_a_safe_name(title):
    name = file_name(title)
    assert name.strip(".") and name.isprintable() and not {"/", "\\"} & set(name)
    assert len(name.encode()) <= 255
    assert file_name(name) == name
