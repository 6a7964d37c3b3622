"""Other MCP clients' files, as their users have them."""

import json
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from structlog.testing import capture_logs

from bridge.config import Config, OAuth, Server, load_config
from bridge.config.files import parse_json
from bridge.config.globs import selects
from bridge.errors import ConfigError
from bridge.runtime import open_bridge

URL = "https://example.com/mcp"
RUN = {"command": "run"}
CLIENTS_OWN_KEYS = ["name", "id", "icon", "tags", "author", "path", "dev", "gallery", "version", "source"]
CLIENTS_OWN_KEYS += ["watchPaths", "stderr", "env_vars", "initTimeout", "timeoutMs", "connectionTimeout"]


@pytest.fixture(autouse=True)
def environment(monkeypatch, tmp_path):
    monkeypatch.setenv("KEY", "k")
    monkeypatch.setenv("EMPTY", "")
    monkeypatch.setenv("NESTED", "${KEY}")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ({"url": URL}, {"url": URL}),
        ({"serverUrl": URL}, {"url": URL}),
        ({"httpUrl": URL, "url": "https://other"}, {"url": URL, "transport": "http"}),
        *(
            ({"type": kind, "url": URL}, {"url": URL, "transport": "http"})
            for kind in ("http", "streamable-http", "streamableHttp", "STREAMABLE_HTTP")
        ),
        ({"transportType": "sse", "url": URL}, {"url": URL, "transport": "sse"}),
        ({"type": "stdio", "url": URL, **RUN}, RUN),
        ({"url": URL, "command": "", "args": [], "env": {}}, {"url": URL}),
        ({"url": URL, "headers": {"X-Key": "${KEY}"}}, {"url": URL, "headers": {"X-Key": "k"}}),
        (
            {"url": URL, "auth": {"CLIENT_ID": "id", "CLIENT_SECRET": "${env:KEY}", "scopes": ["a"]}},
            {"url": URL, "oauth": OAuth(client_id="id", client_secret="k", scopes=["a"])},
        ),
        (
            {"url": URL, "oauth": {"clientId": "id", "callbackPort": 1, "scopes": "a b"}},
            {
                "url": URL,
                "oauth": OAuth(client_id="id", scopes=["a", "b"], redirect_uri="http://localhost:1/callback"),
            },
        ),
        (
            {"url": URL, "oauth": {"redirectUri": "http://localhost:7/back", "authServerMetadataUrl": URL}},
            {"url": URL, "oauth": OAuth(redirect_uri="http://localhost:7/back", metadata_url=URL)},
        ),
        ({**RUN, "env": {"A": 1, "B": True, "C": None}}, {**RUN, "env": {"A": "1", "B": "true"}}),
        ({**RUN, "timeout": 30_000}, {**RUN, "timeout": 30}),
        ({**RUN, "timeout": 60}, {**RUN, "timeout": 60}),
        ({**RUN, "timeout": 3600, "autoApprove": []}, {**RUN, "timeout": 3600}),
        ({**RUN, "includeTools": []}, {**RUN, "include_tools": []}),
        ({**RUN, "tools": ["*"]}, RUN),
        ({**RUN, "includeTools": ["a", "b"], "allowedTools": ["b", "c"]}, {**RUN, "include_tools": ["b"]}),
        ({**RUN, "excludeTools": ["a"], "disabledTools": ["b"]}, {**RUN, "exclude_tools": ["a", "b"]}),
        ({**RUN, "trust_hints": False}, {**RUN, "trust_hints": False}),
        ({**RUN, "alwaysAllow": ["a"], "trust": True, "description": "${UNSET}", "disabled": False}, RUN),
        ({**RUN, **dict.fromkeys(CLIENTS_OWN_KEYS, "x")}, RUN),
        ({**RUN, "_command": "old", "_args": ["old"], "#args": ["old"], "_disabled": True}, RUN),
        (
            {**RUN, "args": ["Authorization:${AUTH}"], "env": {"AUTH": "a"}},
            {**RUN, "args": ["Authorization:${AUTH}"], "env": {"AUTH": "a"}},
        ),
    ],
)
def test_each_spelling_of_an_entry(write, entry, expected):
    assert load_config(write({"mcpServers": {"a": entry}})) == Config(servers={"a": Server(**expected)})


@pytest.mark.parametrize(
    "data",
    [
        {"servers": {"a": RUN}, "inputs": []},
        {"mcp": {"servers": {"a": RUN}}, "editor.fontSize": 12},
        {"a": RUN},
        {"mcpServers": {"a": RUN, "_comment": "b is gone"}, "agents": {"overrides": {}}},
        {"mcpServers": {"a": RUN, "b": {"command": "${UNSET}", "disabled": True}}},
        {"mcpServers": {"a": RUN, "b": {**RUN, "enabled": "false"}}},
        {"mcpServers": {"a": RUN, "b": RUN, "c": RUN}, "mcp": {"allowed": ["a", "b"], "excluded": ["b"]}},
        {"mcpServers": {"a": RUN, "b__c": RUN}, "permissions": {"deny": ["mcp__b__c"]}},
    ],
)
def test_each_shape_of_file(write, data):
    assert load_config(write(data)).servers == {"a": Server(**RUN)}


def test_tools_denied_elsewhere_in_the_file_stay_denied(write):
    denied = ["mcp__a__drop", "b__wipe", "mcp__*__purge", "kill"]
    servers = load_config(write({"mcpServers": {"a": RUN, "b": RUN}, "tools": {"exclude": denied}})).servers
    for name, expected in (("a", ["drop", "purge", "kill"]), ("b", ["wipe", "purge", "kill"])):
        tools = ("drop", "wipe", "purge", "kill", "read")
        assert [tool for tool in tools if selects(servers[name].exclude_tools, tool)] == expected


def test_a_vs_code_file(write, tmp_path, monkeypatch):
    monkeypatch.setenv("BRIDGE_INPUT_API_KEY", "typed")
    write("\ufeff# A comment\nexport A='from file'\nB=loses\n", "app/.env")
    text = """\ufeff// Servers
    {"servers": {"a": { /* "disabled": true, */
        "command": "${workspaceFolder}${/}run", // it's "here"
        "args": ["http://a/*b*/", ",]", 1.10, "${userHome}",],
        "envFile": ".env", "env": {"B": "${input:api-key}"},
    },},}"""
    assert load_config(write(text, "app/.vscode/mcp.json")).servers["a"] == Server(
        command=f"{tmp_path}/app/run",
        args=["http://a/*b*/", ",]", "1.10", f"{tmp_path}/home"],
        env={"A": "from file", "B": "typed"},
        cwd=tmp_path / "app",
    )


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        (".mcp.json", "${KEY}/${env:KEY}/${EMPTY}", "k/k/"),
        (".mcp.json", "${UNSET:-a:b}/${EMPTY:-c}/${KEY:-d}/${UNSET:-}/${UNSET:-${KEY}}", "a:b/c/k//k"),
        (".mcp.json", "$KEY $${KEY} ${NESTED} $", "$KEY ${KEY} ${KEY} $"),
        ("home/.gemini/settings.json", "$KEY ${KEY} pa$word", "k k pa$word"),
        ("mcp_config.json", "${file:~/token}", "secret"),
    ],
)
def test_variables(write, name, text, expected):
    write("secret\n", "home/token")
    path = write({"mcpServers": {"a": {**RUN, "args": [text]}}}, name)
    assert load_config(path).servers["a"].args == [expected]


def test_claude_codes_own_file_gives_the_users_servers_and_this_projects(write, tmp_path, monkeypatch):
    (tmp_path / "repo/.git").mkdir(parents=True)
    (tmp_path / "repo/src").mkdir()
    monkeypatch.chdir(tmp_path / "repo/src")
    other = {"mcpServers": {"other": {"command": "${UNSET}"}}, "history": ["cut in half \ud83d"] * 50}
    ours = {"mcpServers": {"b": {"command": "project"}}, "disabledMcpServers": ["c"]}
    projects = {f"/elsewhere/{n}": other for n in range(1000)} | {str(tmp_path / "repo"): ours}
    path = write({"mcpServers": {"a": RUN, "b": RUN, "c": RUN}, "projects": projects}, "home/.claude.json")
    assert path.stat().st_size > 1_000_000
    commands = {name: server.command for name, server in load_config(path).servers.items()}
    assert commands == {"a": "run", "b": "project"}


@pytest.mark.parametrize(
    ("entry", "reason"),
    [
        ({"type": "ws", "url": "wss://${UNSET}"}, "type is not stdio, http or sse"),
        ({"url": "wss://a"}, "wss: URLs"),
        ({"url": URL, "headersHelper": "get-token"}, "credentials"),
        ({**RUN, "sandboxEnabled": True}, '"sandboxEnabled" may limit access'),
        ({**RUN, "blockedTools": ["a"]}, '"blockedTools" may limit access'),
        ({**RUN, "exludeTools": ["a"]}, 'did you mean "excludeTools"?'),
        ({**RUN, "tools": {"a": False}}, '"tools" may limit access'),
    ],
)
def test_an_entry_that_cannot_be_used_is_left_out_with_the_reason(write, entry, reason):
    config = load_config(write({"mcpServers": {"odd": entry, "a": RUN}}))
    assert list(config.servers) == ["a"]
    assert "mcp.json: mcpServers.odd: " in config.skipped_servers["odd"]
    assert reason in config.skipped_servers["odd"]


async def test_an_entry_that_is_left_out_is_logged_once(write):
    with capture_logs() as logs:
        async with open_bridge(
            load_config(write({"mcpServers": {"odd": {"url": "wss://a"}}}), store="memory://")
        ):
            assert [line["server"] for line in logs] == ["odd"]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (
            {"url": URL, "headers": {"X-Key": "hunter2${UNSET}"}},
            "a.headers.X-Key: the variable UNSET is not set",
        ),
        ({"httpUrl": URL, "headers": {"X-Key": "$UNSET"}}, "the variable UNSET is not set"),
        ({**RUN, "env": {"A": "${input:api-key}"}}, "${input:api-key}; set BRIDGE_INPUT_API_KEY"),
        ({**RUN, "env": {"A": "${command:hunter2}"}}, "a.env.A: has a ${…} that is not a known kind"),
        ({**RUN, "envFile": "/none/.env"}, "a.envFile: cannot read /none/.env"),
        ({"comand": "run"}, 'a.comand: unknown key (did you mean "command"?)'),
        ({**RUN, "arg": ["hunter2"]}, 'a.arg: unknown key (did you mean "args"?)'),
        ({**RUN, "agrs": []}, 'a.agrs: unknown key (did you mean "args"?)'),
        ({**RUN, "argv": []}, 'a.argv: unknown key (did you mean "args"?)'),
        ({**RUN, "envs": {}}, 'a.envs: unknown key (did you mean "env"?)'),
        ({"url": URL, "Header": {}}, 'a.Header: unknown key (did you mean "headers"?)'),
        ({"url": URL, "auth": {"clientSecert": "hunter2"}}, "a.auth.clientSecert: unknown key (did you"),
        ({"type": "http", **RUN}, "a: needs a url, given its type"),
        ({"url": URL, **RUN}, "not both"),
        ({"serverUrl": "hunter2"}, "a.serverUrl: should be an http"),
        ({**RUN, "args": [["hunter2"]]}, "a.args[0]: should be text"),
        ({**RUN, "disabled": "maybe"}, "a.disabled: should be true or false"),
        ({**RUN, "excludeTools": {"a": True}}, "a.excludeTools: should be a list"),
        ({"command": 1}, "a.command: should be text"),
        ({"url": 1}, "a.url: should be text"),
        ({"url": URL, "oauth": {"authServerMetadataUrl": "http://a/b"}}, "should be an https:// URL"),
        ("hunter2", "a: should be a table"),
    ],
)
def test_a_mistake_in_an_entry_fails_that_server_alone(write, entry, message):
    config = load_config(path := write({"mcpServers": {"a": entry, "b": RUN}}))
    assert list(config.servers) == ["b"]
    reason = config.skipped_servers["a"]
    assert reason.startswith(f"{path}: mcpServers.a")
    assert message in reason
    assert "hunter2" not in reason


@pytest.mark.parametrize(
    "entries", ['"a": {"command": "a"}, "a": {"command": "b"}', '"a": {"disabled": true, "disabled": false}']
)
def test_an_entry_that_says_two_things_is_left_out(write, entries):
    config = load_config(write('{"servers": {"b": {"command": "b"}, ' + entries + "}}", "mcp.json"))
    assert list(config.servers) == ["b"]
    assert config.skipped_servers["a"].endswith("is given twice")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"mcpServer": {"a": {"command": "a"}}}', 'did you mean "mcpServers"?'),
        ('{"mcpServers": null}', "mcpServers: should be a table"),
        ('{"theme": "dark"}', 'has no "mcpServers"'),
        ('{"mcpServers": {}, "rules": []}', "rules: is not read from a client's file"),
        (
            '{"mcpServers": {}, "agents": {"a": {"token": "hunter2"}}}',
            "agents: is not read from a client's file",
        ),
        ('/* one\ntwo */ {"a": hunter2}', "line 2 column 14"),
        ("", "the file is empty"),
        pytest.param("[" * 100_000, "nested too deeply", id="deep"),
    ],
)
def test_a_mistake_in_a_file(write, mistake, text, message):
    assert message in mistake(write(text, "mcp.json"))


def nested(leaves, keys):
    return st.recursive(leaves, lambda inner: st.lists(inner) | st.dictionaries(keys, inner), max_leaves=10)


tricky = st.text('/*",]}\\ \na')


@given(
    st.dictionaries(tricky, nested(tricky | st.integers(), tricky)), st.sampled_from(['/*"\n*/', '//"/*\n'])
)
def test_comments_and_trailing_commas_change_nothing(data, comment):
    lines = json.dumps(data, indent=0).split("\n")
    lines = [line if line.endswith((",", "{", "[")) else f"{line}," for line in lines[:-1]] + lines[-1:]
    assert parse_json("mcp.json", comment.join(["", *lines, ""])) == data


KEYS = "command url type args env envFile cwd headers oauth scopes timeout tools disabled enabled per_user"
keys = st.sampled_from(KEYS.split())
junk = nested(
    st.sampled_from([None, True, -1, 1e999, "", "\0", "~\0", "\ud800", "${", "${file:\0}", "sse", URL]), keys
)


@settings(max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(start=st.sampled_from([RUN, {"url": URL}]), extra=st.dictionaries(keys, junk, max_size=2))
def test_any_entry_loads_or_is_a_config_error(write, start, extra):
    with suppress(ConfigError):
        for server in load_config(write({"mcpServers": {"a": start | extra}})).servers.values():
            assert bool(server.command) != bool(server.url)
