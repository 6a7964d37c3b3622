"""The clients that have a format of their own, and the restrictions that clients keep in other files."""

from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from bridge.config import OAuth, Server, load_config
from bridge.config.clients.base import ordered_limits
from bridge.config.files import parse
from bridge.config.globs import after_prefix, selects
from bridge.errors import ConfigError

SAMPLES = Path(__file__).with_name("samples")
URL = "https://example.com/mcp"
RUN = {"command": "run"}
INHERITED = ["*", "!ANTHROPIC_*", "!BRIDGE_*"]
BEARER = {"Authorization": "Bearer k"}

EXPECTED = {
    "codex.toml": {
        "files": Server(
            command="files-mcp",
            args=["--root", "${KEPT}"],
            env={"KEY": "k", "EMPTY": "", "LEVEL": "debug"},
            include_tools=["read", "write", "delete"],
            exclude_tools=["delete"],
            ask_tools=["*", "!read"],
            connect_timeout=20,
            timeout=4000,
        ),
        "wiki": Server(url=URL, headers={**BEARER, "X-Region": "eu", "X-Key": "k"}, connect_timeout=1.5),
        "crm": Server(
            url=URL,
            oauth=OAuth(
                client_id="id",
                scopes=["read"],
                resource="https://example.com",
                redirect_uri="http://127.0.0.1:5555/callback",
            ),
        ),
    },
    "opencode.jsonc": {
        "files": Server(
            command="files-mcp",
            args=["--root", "${KEPT}"],
            env={"TOKEN": "k"},
            cwd=SAMPLES,
            inherit_env=INHERITED,
            exclude_tools=["*", "!read*", "!write"],
            ask_tools=["write"],
        ),
        "wiki": Server(url=URL, headers=BEARER, connect_timeout=300, exclude_tools=["edit"]),
    },
    "zed.json": {
        "files": Server(
            command="files-mcp",
            args=["${KEPT}"],
            inherit_env=INHERITED,
            exclude_tools=["delete", "!write"],
            ask_tools=["write"],
        ),
        "nested": Server(command="old-mcp", args=["-v"], inherit_env=INHERITED),
        "wiki": Server(url=URL, headers={"X-Key": "k"}, exclude_tools=["edit"]),
    },
    "continue.yaml": {
        "My Files": Server(
            command="files-mcp",
            args=["--version", "1.10", "0123", "no"],
            env={"TOKEN": "k"},
            connect_timeout=5,
        ),
        "wiki": Server(url=URL, transport="http", headers={**BEARER, "X-Region": "eu"}),
    },
    "goose.yaml": {
        "files": Server(
            command="files-mcp",
            args=["--root", "/srv"],
            env={"PORT": "8080", "KEY": "k"},
            inherit_env=INHERITED,
            timeout=1800,
            include_tools=["read", "write", "delete"],
        ),
        "wiki": Server(url=URL, transport="http", headers=BEARER),
    },
}


@pytest.fixture(autouse=True)
def environment(monkeypatch, tmp_path):
    monkeypatch.setenv("KEY", "k")
    monkeypatch.setenv("EMPTY", "")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "home/.config"))
    monkeypatch.chdir(tmp_path)


def verdicts(server, *tools):
    """What becomes of each of a server's tools."""

    def verdict(tool):
        is_included = server.include_tools is None or selects(server.include_tools, tool)
        if not is_included or selects(server.exclude_tools, tool):
            return "out"
        return "ask" if selects(server.ask_tools, tool) else "in"

    return " ".join(map(verdict, tools))


def dumped(servers):
    return {name: server.model_dump() for name, server in servers.items()}


@pytest.mark.parametrize("name", EXPECTED)
@pytest.mark.parametrize("is_imported", [False, True])
def test_each_clients_file(write, name, is_imported):
    config = load_config(write(f"import = '{SAMPLES / name}'") if is_imported else SAMPLES / name)
    assert dumped(config.servers) == dumped(EXPECTED[name])
    [(left_out, reason)] = config.skipped_servers.items()
    assert left_out == "broken"
    assert name in reason
    assert "hunter2" not in reason


@pytest.mark.parametrize("name", EXPECTED)
def test_a_file_saved_on_windows_and_without_its_suffix(write, name):
    text = "\ufeff" + (SAMPLES / name).read_text().replace("\n", "\r\n")
    found = load_config(write(text, "saved.txt")).servers
    assert found == {each: server.model_copy(update={"cwd": None}) for each, server in EXPECTED[name].items()}


def test_an_import_can_name_its_servers(write):
    write({"mcpServers": {"a": RUN, "b": RUN}}, "one.json")
    write({"mcpServers": {"a": {"command": "other"}, "c": RUN}}, "two.json")
    config = load_config(write('import = ["one.json", { file = "two.json", servers = ["c", "cc"] }]'))
    assert config.servers == dict.fromkeys("abc", Server(**RUN))
    assert 'has no server named "cc"' in config.skipped_servers["cc"]


def test_bridge_toml_can_add_to_an_imported_server(write):
    entry = {**RUN, "env": {"A": "a"}, "excludeTools": ["x"]}
    write({"mcpServers": {"a": entry, "off": {"disabled": True}}})
    text = 'import = "mcp.json"\nservers.a = { timeout = 9, env.B = "b", exclude_tools = ["y"] }'
    text += "\nservers.off.timeout = 9"
    expected = Server(**RUN, timeout=9, env={"A": "a", "B": "b"}, exclude_tools=["x", "y"])
    assert load_config(write(text)).servers == {"a": expected}


def test_a_codex_project_keeps_the_users_limits(write):
    write('[mcp_servers.a]\ncommand = "run"\ndisabled_tools = ["drop"]', "home/.codex/config.toml")
    server = load_config(write('[mcp_servers.a]\nargs = ["-v"]', "app/.codex/config.toml")).servers["a"]
    assert (server.command, server.args, server.cwd.name) == ("run", ["-v"], "app")
    assert verdicts(server, "drop", "read") == "out in"


def test_milliseconds_in_quotes_are_still_milliseconds(write):
    path = write('[mcp_servers.a]\ncommand = "run"\nstartup_timeout_ms = "1500"', "config.toml")
    assert load_config(path).servers["a"].connect_timeout == 1.5


@pytest.mark.parametrize("key", ["tool_timeout_sec", "startup_timeout_sec", "startup_timeout_ms"])
def test_a_bad_timeout_is_named_as_codex_spells_it(write, key):
    config = load_config(write(f'[mcp_servers.a]\ncommand = "a"\n{key} = -1', "config.toml"))
    assert f"mcp_servers.a.{key}: " in config.skipped_servers["a"]


def test_the_first_of_two_continue_entries_with_one_name_is_used(write):
    config = load_config(write("mcpServers: [{name: a, command: x}, {name: a, command: z}]", "config.yaml"))
    assert config.servers["a"].command == "x"
    assert config.skipped_servers["a[1]"].endswith("mcpServers[1].name: is given twice")


def test_a_token_pasted_as_a_variables_name_is_not_shown(write):
    path = write(f'[mcp_servers.a]\nurl = "{URL}"\nbearer_token_env_var = "ghp_hunter2"', "config.toml")
    assert load_config(path).skipped_servers["a"].endswith("should be the name of a variable that is set")


def test_an_opencode_project_keeps_the_users_limits_and_reads_files(write):
    write(
        {"permission": {"*_drop": "deny", "my_db_*": "ask"}, "tools": {"*_x": False}},
        "home/.config/opencode/opencode.json",
    )
    write("secret\n", "app/token")
    entry = {"type": "local", "command": ["run", "{file:token}"]}
    project = {"mcp": {"my.db": entry, "other": entry}, "permission": {"my_db_read": "allow"}}
    servers = load_config(write(project, "app/opencode.json")).servers
    assert servers["other"].args == ["secret"]
    assert verdicts(servers["other"], "drop", "table_drop", "x", "read") == "out out out in"
    assert verdicts(servers["my.db"], "drop", "read", "write") == "ask in ask"


@pytest.mark.parametrize(
    ("agent", "expected"),
    [
        (
            {"default_profile": "p", "profiles": {"p": {"context_servers": {"a": {"tools": {"x": True}}}}}},
            "in out",
        ),
        ({"tool_permissions": {"default": "deny", "tools": {"mcp:a:y": {"default": "confirm"}}}}, "out ask"),
        ({"default_profile": "minimal"}, None),
    ],
)
def test_a_zed_project_keeps_the_users_limits(write, agent, expected):
    write({"agent": agent}, "home/.config/zed/settings.json")
    server = load_config(write({"context_servers": {"a": RUN}}, "app/.zed/settings.json")).servers.get("a")
    assert (server and verdicts(server, "x", "y")) == expected


def test_continue_has_secrets_and_permissions_in_other_files(write):
    write("KEY=users\nOTHER=users", "home/.continue/.env")
    write("KEY=projects", "app/.env")
    write("exclude: [drop, my_db_wipe]\nask:\n  - write(*)\nallow: [drop]", "home/.continue/permissions.yaml")
    args = "['${{ secrets.KEY }}', '${{ secrets.OTHER }}']"
    text = f"mcpServers:\n- name: My DB\n  command: run\n  args: {args}"
    server = load_config(write(text, "app/.continue/mcpServers/db.yaml")).servers["My DB"]
    assert (server.args, server.cwd.name) == (["projects", "users"], "app")
    assert verdicts(server, "drop", "wipe", "write", "read") == "out out ask in"


@pytest.mark.parametrize(("mode", "expected"), [("auto", "out ask in in"), ("approve", "out ask in ask")])
def test_goose_has_secrets_and_permissions_in_other_files(write, mode, expected):
    write("TOKEN: saved", "goose/secrets.yaml")
    write(
        "user: {never_allow: [mydb__a], ask_before: [mydb__b], always_allow: [mydb__c]}",
        "goose/permission.yaml",
    )
    text = f"GOOSE_MODE: {mode}\nextensions:\n  db: {{name: My DB, cmd: run, env_keys: [TOKEN]}}"
    server = load_config(write(text, "goose/config.yaml")).servers["db"]
    assert server.env == {"TOKEN": "saved"}
    assert verdicts(server, *"abcd") == expected


def test_geminis_tool_names_and_policies(write):
    write({"tools": {"exclude": ["mcp_my_db_drop", "mcp_*_wipe", "mcp_off_*"]}}, "home/.gemini/settings.json")
    rules = """\
rule = [
  { mcpName = "other", toolName = "read", decision = "allow", priority = 200 },
  { mcpName = "other", decision = "deny", priority = 100 },
  { toolName = "mcp_my_db_write", decision = "ask_user" },
  { mcpName = "*", toolName = ["query"], argsPattern = "DROP", decision = "deny", priority = 300 },
  { toolName = "run_shell_command", decision = "deny" },
]"""
    write(rules, "home/.gemini/policies/mine.toml")
    path = write({"mcpServers": dict.fromkeys(("my db", "other", "off"), RUN)}, "app/.gemini/settings.json")
    servers = load_config(path).servers
    assert list(servers) == ["my db", "other"]
    assert verdicts(servers["my db"], "drop", "wipe", "write", "query", "read") == "out out ask ask in"
    assert verdicts(servers["other"], "read", "write", "query") == "in out out"


def test_claude_codes_permissions_hold_for_its_file(write):
    write(
        {"permissions": {"deny": ["mcp__my_crm__read(*)", "Read", "mcp__off", "mcp__my"]}},
        "home/.claude/settings.json",
    )
    write({"permissions": {"ask": ["mcp__my_crm__send_*(to:*)"]}}, "app/.claude/settings.local.json")
    servers = load_config(write({"mcpServers": {"my.crm": RUN, "off": RUN}}, "app/.mcp.json")).servers
    assert list(servers) == ["my.crm"]
    assert verdicts(servers["my.crm"], "read", "Read", "send_mail") == "out in ask"


def test_a_server_is_left_out_if_its_limits_cannot_be_read(write):
    write('{"permissions": {"deny": ["mcp__a__drop"', "app/.claude/settings.json")
    config = load_config(write({"mcpServers": {"a": RUN}}, "app/.mcp.json"))
    assert not config.servers
    assert "settings.json: not valid JSON" in config.skipped_servers["a"]


def test_a_server_inherits_what_its_client_would_give_but_no_secret_of_the_bridges(write, monkeypatch):
    write({"mcpServers": {"a": RUN}}, ".mcp.json")
    for name in ("EXPORTED", "ANTHROPIC_API_KEY", "BRIDGE_INPUT_X"):
        monkeypatch.setenv(name, "x")

    def inherited(more=""):
        return load_config(write(f'import = ".mcp.json"\n{more}')).servers["a"].inherited()

    found = inherited('operator_token = "${KEY}"')
    assert found.keys() & {"EXPORTED", "ANTHROPIC_API_KEY", "BRIDGE_INPUT_X", "KEY"} == {"EXPORTED"}
    assert inherited('[agents.a]\ntoken = "of-a"') == {}
    monkeypatch.setenv("CLAUDE_CODE_MCP_ALLOWLIST_ENV", "1")
    assert inherited() == {}


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        (
            {"command": "~/bin/run", "args": ["~", "~/a", "--db=~/b", "$HOME/c"]},
            "H/bin/run H H/a --db=H/b H/c",
        ),
        (
            {"command": "run", "args": ["~ana/a", "a~/b", "HEAD~", "$HOMEPAGE"]},
            "run ~ana/a a~/b HEAD~ $HOMEPAGE",
        ),
        ({"command": "ssh", "args": ["host", "~/bin/run"]}, "ssh host ~/bin/run"),
        ({"command": "env -S 'run ~' ~/a", "args": ["b"]}, "env|-S|run ~|H/a|b"),
        ({"command": "~/My Tools/run", "args": ["a"]}, "H/My Tools/run|a"),
    ],
)
def test_a_command_as_people_type_it(write, tmp_path, entry, expected):
    server = load_config(write({"mcpServers": {"a": entry | {"env": {"DB": "~/db"}}}})).servers["a"]
    words = [word.replace(f"{tmp_path}/home", "H") for word in (server.command, *server.args)]
    assert words == expected.split("|" if "|" in expected else " ")
    assert server.env == {"DB": f"{tmp_path}/home/db"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "extensions:\n\ta: hunter2",
            "not valid YAML: found character '\\t' that cannot start any token (at line 2",
        ),
        ("extensions: {a: hunter2", "not valid YAML"),
        ("extensions: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("a: &a [*a]", "more than 1,048,576 values"),
        ("a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)), "more than"),
        ("mcpServers: []\nrules: [{effect: deny}]", "rules: is not read from a client's file"),
        ("a:\xa0b\nextensions: {}", "replace the no-break spaces"),
        ("- a", "should be a table"),
    ],
    ids=range(8),
)
def test_a_mistake_in_yaml(write, mistake, text, message):
    assert message in mistake(write(text, "config.yaml"))


def test_yaml_merges_and_repeated_keys(write):
    text = "base: &base {cmd: run, args: [a]}\nextensions:\n  a: {<<: *base, args: [b]}\n"
    config = load_config(write(text + "  b: {cmd: run, enabled: false, enabled: true}", "config.yaml"))
    assert (config.servers["a"].command, config.servers["a"].args) == ("run", ["b"])
    assert "b.enabled: is given twice" in config.skipped_servers["b"]


@given(st.text("ab_*?", max_size=7), st.text("ab_", max_size=4), st.text("ab_", min_size=1, max_size=4))
def test_a_pattern_means_the_same_without_its_prefix(pattern, prefix, name):
    assert selects(after_prefix(pattern, prefix), name) == fnmatchcase(prefix + name, pattern)


@given(
    st.lists(st.tuples(st.sampled_from(["*", "a*", "*b", "ab"]), st.sampled_from(["allow", "ask", "deny"])))
)
def test_the_last_rule_that_matches_decides(rules):
    server = Server(**RUN, **ordered_limits(rules))
    for name in ("a", "b", "ab", "c"):
        effect = next((effect for glob, effect in reversed(rules) if fnmatchcase(name, glob)), "allow")
        assert verdicts(server, name) == {"allow": "in", "ask": "ask", "deny": "out"}[effect]


def places_in(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(item, dict | list):
            yield from places_in(item)


@pytest.mark.parametrize("name", EXPECTED)
@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    data=st.data(), junk=st.sampled_from([None, True, 0, -1, "", "x", "\0", [], [{}], [[]], {}, {"a": []}])
)
def test_any_value_in_any_place_loads_or_is_a_config_error(monkeypatch, name, data, junk):
    content = parse(SAMPLES / name, (SAMPLES / name).read_text())
    parent, key = data.draw(st.sampled_from(list(places_in(content))))
    parent[key] = junk
    monkeypatch.setattr("bridge.config.loading.parse", lambda *_: content)
    with suppress(ConfigError):
        for server in load_config(SAMPLES / name).servers.values():
            assert bool(server.command) != bool(server.url)
