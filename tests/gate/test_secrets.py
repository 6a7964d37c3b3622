import html
import io
import json
import logging
import string
from base64 import b64decode, b64encode, encodebytes, urlsafe_b64encode
from urllib.parse import quote, quote_plus

import pytest
import structlog
from hypothesis import given
from hypothesis import strategies as st

from bridge.config.models import Config
from bridge.gate import Scrubber
from bridge.logs import configure_logging
from bridge.redaction_mark import REDACTED, holds_mark
from bridge.result import Result

SECRET = "Zq81xKp0vW7s"


def scrubber(**server):
    return Scrubber(Config.model_validate({"servers": {"s": {"command": "s", **server}}}))


@pytest.mark.parametrize(
    "server",
    [
        *(
            {"env": {name: SECRET}}
            for name in ("GITHUB_TOKEN", "apiKey", "PGPASSWORD", "GH_PAT", "AWS_SECRET")
        ),
        {"env": {"DATABASE_URL": f"postgres://app:{SECRET}@db/app"}},
        {"env": {"DB": f"Server=db;Password={SECRET};"}},
        {"env": {"HEADERS": json.dumps({"Authorization": f"Bearer {SECRET}"})}},
        {"headers": {"Authorization": f"Bearer {SECRET}"}},
        {"headers": {"X-Api-Key": SECRET}},
        {"args": ["--api-key", SECRET]},
        {"args": [f"--token={SECRET}"]},
        {"args": ["-e", f"API_KEY={SECRET}"]},
        {"args": ["--header", f"X-Api-Key: {SECRET}"]},
        {"args": [f"redis://:{SECRET}@cache"]},
        {"command": None, "url": f"https://example.com/mcp?a=b&apiKey={SECRET}"},
    ],
)
def test_secrets_are_found_wherever_a_config_keeps_them(server):
    assert scrubber(**server)(f"a {SECRET} b") == f"a {REDACTED} b"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("AUTH_PORT", "8080"),
        ("GOOGLE_APPLICATION_CREDENTIALS", "/home/ann/key.json"),
        ("TOKEN_URL", "https://example.com/token"),
        ("MAX_TOKENS", "100000000"),
        ("GIT_AUTHOR", "Ann Example"),
        ("JIRA_PROJECT_KEY", "PLATFORM"),
        ("AUTH0_DOMAIN", "example.auth0.com"),
        ("AUTH_MODE", "interactive"),
        ("POSTGRES_PASSWORD", "postgres"),
    ],
)
def test_settings_are_left_alone(name, value):
    assert scrubber(env={name: value})(value) == value


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("AUTH_REALM", "production"),
        ("DB_PASSWORD", "Marketing"),
        ("DB_PASSWORD", "12345678"),
        ("DB_PASSWORD", "abc1"),
        ("IDENTITY_TOKEN", "producción"),
        ("SORT_KEY", "created_at"),
        ("CACHE_KEY", "userProfiles"),
        ("S3_KEY", "reports/2026-01.csv"),
        ("SECRET_STORE", "us-east-1"),
        ("TOKEN_AUDIENCE", "ann@example.com"),
        ("AUTH_TENANT_ID", "72f988bf-86f1-41af-91ab-2d7cd011db47"),
    ],
)
def test_an_ordinary_value_is_hidden_only_beside_its_name(name, value):
    scrub = scrubber(env={name: value})
    data = json.dumps([{"stage": value, "note": f"in {value}", name: f"{value}_2"}], ensure_ascii=False)
    assert scrub(data) == data
    for form in ("{}={}", 'export {}="{}"', "{}: {}", "{{'{}': '{}'}}", "- name: {}\n  value: {}"):
        assert scrub(form.format(name, value)) == form.format(name, REDACTED)
    for shape in (
        lambda v: {name: v},
        lambda v: {"name": name, "value": v},
        lambda v: [json.dumps({name: v}, ensure_ascii=False)],
    ):
        assert json.loads(scrub(json.dumps(shape(value), ensure_ascii=False))) == shape(REDACTED)
    assert scrub.json({name: value, "stage": value}) == {name: REDACTED, "stage": value}


@given(st.integers(0, 120))
def test_a_secret_is_found_in_base64_that_is_broken_into_lines(offset):
    scrub, wrapped = scrubber(env={"TOKEN": SECRET * 3}), encodebytes(f"{'x' * offset}{SECRET * 3}!".encode())
    for text in (scrub(wrapped.decode()), json.loads(scrub(json.dumps(wrapped.decode())))):
        assert REDACTED.encode() in b64decode(text) and SECRET.encode() not in b64decode(text)


@given(st.binary(max_size=70), st.integers(0, 2), st.binary(max_size=4))
def test_no_byte_of_a_secret_is_left_in_base64(before, more, after):
    secret = SECRET + "Q?"[:more]
    scrub, raw = scrubber(env={"TOKEN": secret}), before + secret.encode() + after
    left = -len(before) % 3
    expected = before + b"*" * left + REDACTED.encode() + b"*" * ((len(secret) - left) % 3) + after
    for encode in (b64encode, urlsafe_b64encode, encodebytes):
        encoded = encode(raw).decode()
        for text in (scrub(encoded), json.loads(scrub(json.dumps(encoded)))):
            assert b64decode(text, altchars="-_") == expected


def test_json_with_a_numeric_secret_still_parses():
    scrub = scrubber(env={"DB_PASSWORD": "12345678"})
    scrubbed = scrub(json.dumps({"cents": 12345678, "DB_PASSWORD": 12345678}))
    assert json.loads(scrubbed) == {"cents": 12345678, "DB_PASSWORD": REDACTED}


def test_a_password_that_is_also_the_databases_name_leaves_that_name_alone():
    for env in ({"DB_NAME": "shop_dev", "DB_PASSWORD": "shop_dev"}, {"URL": "pg://app:shop_dev@db/shop_dev"}):
        scrub = scrubber(env=env)
        assert scrub("shop_dev.orders") == "shop_dev.orders"
        assert scrub(json.dumps(env)).count(REDACTED) == 1


def test_a_plain_word_as_the_bridges_own_token_changes_no_data():
    scrub = Scrubber(Config(agents={"a": {"token": "test"}}, upstream={"api_key": "ollama"}))
    assert scrub("the latest test of ollama") == "the latest test of ollama"
    assert scrub("BRIDGE_TOKEN=test x-api-key: ollama") == f"BRIDGE_TOKEN={REDACTED} x-api-key: {REDACTED}"


@pytest.mark.parametrize("value", ["correct-horse-battery", "Summer2026", "abcdefghijklmnop", "p@ssw0rd!"])
def test_a_password_that_people_choose_is_hidden_anywhere(value):
    assert scrubber(env={"DB_PASSWORD": value})(f"bad login {value}") == f"bad login {REDACTED}"


@given(
    st.randoms(use_true_random=True),
    st.sampled_from(["0123456789abcdef", string.ascii_letters + "0123456789-_"]),
)
def test_a_random_value_is_hidden_anywhere(random, alphabet):
    value = "".join(random.choices(alphabet, k=24))
    assert scrubber(env={"KEY_FOR_STAGING": value})(f"got {value}") == f"got {REDACTED}"


def test_the_model_is_told_only_when_something_was_redacted():
    scrub = scrubber(env={"TOKEN": SECRET})
    assert scrub.result(Result("[redacted]", note="kept")) == Result("[redacted]", note="kept")
    told = scrub.result(Result(f'["{SECRET}"]', note="kept"))
    assert json.loads(told.text) == [REDACTED] and told.note.startswith("kept\n") and REDACTED in told.note


@given(st.text(max_size=80), st.text(max_size=80))
def test_the_mark_is_found_however_a_script_encodes_it(before, after):
    text = f"{before}{REDACTED}{after}"
    raw = text.encode()
    for form in (
        text,
        text.upper(),
        quote(text),
        json.dumps(text),
        b64encode(raw).decode(),
        encodebytes(raw).decode(),
    ):
        assert holds_mark({"edits": [{"new": form}]}) and holds_mark({form: 1})
    assert not holds_mark({"text": f"{before}[redacted] ***{after}"})


def test_a_key_that_starts_with_a_slash_is_not_a_path():
    key = "/" + SECRET * 3
    assert scrubber(env={"AWS_SECRET_ACCESS_KEY": key})(key) == REDACTED


def test_a_plain_password_is_taken_out_of_its_url_only():
    assert scrubber(args=["pg://app:app@db"])("app at pg://app:app@db") == f"app at pg://app:{REDACTED}@db"


@given(st.text("ab/+ \"'\\\né&<", min_size=1, max_size=8), st.integers(0, 2))
def test_encoded_forms_are_scrubbed(odd, offset):
    secret = f"Zq81xK{odd}p0vW7s"
    scrub = scrubber(env={"TOKEN": secret})
    for encode in (str, repr, json.dumps, lambda text: json.dumps(json.dumps(text)), quote, quote_plus):
        assert "Zq81" not in scrub(encode(secret))
    assert "Zq81" not in scrub(html.escape(secret))
    decoded = b64decode(scrub(b64encode(f"{'x' * offset}{secret}!".encode()).decode()), validate=True)
    assert REDACTED.encode() in decoded and decoded.startswith(b"x" * offset) and decoded.endswith(b"!")
    assert scrub.json({secret: [secret, 1]}) == {REDACTED: [REDACTED, 1]}


@pytest.mark.parametrize("terminal", [False, True])
def test_logs_hold_no_secrets_and_no_local_variables(terminal):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    configure_logging(scrubber(env={"TOKEN": SECRET}), stream=stream)
    structlog.get_logger().debug("too quiet")
    structlog.get_logger().info("ours", nested={"token": SECRET}, odd=object(), text="a\x1b[2J\ud800")
    local = "local" + "value"
    try:
        raise ValueError(SECRET, len(local))
    except ValueError:
        logging.getLogger("mcp.client").exception("theirs %s", SECRET)
    text = stream.getvalue()
    assert text.count(REDACTED) == 3 and "Traceback" in text
    assert not any(unwanted in text for unwanted in (SECRET, local, "too quiet", "\x1b[2J"))
    if not terminal:
        assert [json.loads(line)["event"] for line in text.splitlines()] == ["ours", f"theirs {REDACTED}"]
