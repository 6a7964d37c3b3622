"""Flags, variables and bridge.toml."""

import pytest

from bridge.config import Config, Rule, config_path, load_config
from bridge.config.paths import cache_dir, config_dir


def test_nothing_is_read_unasked_but_the_users_config_folder(write, tmp_path, monkeypatch):
    named = write("port = 1")
    write({"mcpServers": {"a": {"command": "a"}}})
    monkeypatch.chdir(tmp_path)
    for name in ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY", "BRIDGE_SERVICE_HOST", "BRIDGE_PORT_8642_TCP"):
        monkeypatch.setenv(name, "http://127.0.0.1:1")
    assert (config_path(), load_config()) == (None, Config())
    for name in ("mcp.json", "bridge.toml"):
        assert write("", config_dir() / name) == config_path()
    monkeypatch.setenv("BRIDGE_CONFIG", str(named))
    assert load_config().port == 1
    assert load_config(write("port = 2", "other.toml")).port == 2


def test_a_flag_beats_a_variable_and_a_variable_beats_the_file(write, monkeypatch):
    path = write("""
        port = 1
        engine = "local"
        search = "off"
        upstream = { url = "http://file", api_key = "key" }
        limits = { rounds = 3, nesting = 4 }
    """)
    monkeypatch.setenv("BRIDGE_PORT", "tcp://10.0.0.1:8642")
    monkeypatch.setenv("BRIDGE_ENGINE", "direct")
    monkeypatch.setenv("BRIDGE_SEARCH", "")
    monkeypatch.setenv("BRIDGE_UPSTREAM", "http://variable")
    monkeypatch.setenv("BRIDGE_LIMITS_ROUNDS", "7")
    config = load_config(path, port=0, engine=None, upstream="http://flag")
    assert (config.port, config.engine, config.search) == (0, "direct", "off")
    assert (config.upstream.url, config.upstream.api_key.get_secret_value()) == ("http://flag", "key")
    assert (config.limits.rounds, config.limits.nesting) == (7, 4)
    assert "attach" not in config.model_fields_set


def test_variables_of_each_type(monkeypatch, tmp_path):
    for name, value in {
        "KEEP": "Read, mcp__a__*",
        "PREFETCH": "false",
        "APPROVALS_TIMEOUT": "1.5",
        "TOKEN": "from-a-file\n",
        "CACHE_DIR": str(tmp_path),
    }.items():
        monkeypatch.setenv(f"BRIDGE_{name}", value)
    config = load_config()
    assert (config.keep, config.prefetch, config.approvals.timeout) == (["Read", "mcp__a__*"], False, 1.5)
    assert config.agents["default"].token.get_secret_value() == "from-a-file"
    assert cache_dir() == tmp_path


def test_allow_adds_one_rule_to_those_of_the_file(write, monkeypatch):
    path = write('rules = [{ effect = "deny", tools = ["x"] }]')
    deny = Rule(effect="deny", tools=["x"])
    monkeypatch.setenv("BRIDGE_ALLOW", "a__*,b__c")
    assert load_config(path).rules == [deny, Rule(effect="allow", tools=["a__*", "b__c"])]
    assert load_config(path, allow=("z",)).rules == [deny, Rule(effect="allow", tools=["z"])]


def test_an_overridden_setting_needs_none_of_its_variables(write, monkeypatch):
    monkeypatch.setenv("BRIDGE_UPSTREAM_API_KEY", "key")
    assert load_config(write('upstream.api_key = "${UNSET}"')).upstream.api_key.get_secret_value() == "key"


def test_paths_are_relative_to_the_file(write, tmp_path):
    write({"mcpServers": {"a": {"command": "a"}, "b": {"command": "b"}}}, "etc/.cursor/mcp.json")
    text = """\ufeffimport = ".cursor/mcp.json"
        upstream = "http://127.0.0.1:1"
        store = "s.db"
        audit_log = "audit.jsonl"
        servers.c = { command = "c", cwd = "work", env = { PORT = 80, DEBUG = true } }
    """
    config = load_config(write(text.replace("\n", "\r\n"), "etc/bridge.toml"))
    etc = tmp_path / "etc"
    assert (config.store, config.audit_log) == (str(etc / "s.db"), etc / "audit.jsonl")
    assert {name: server.cwd for name, server in config.servers.items()} == {
        "a": etc,
        "b": etc,
        "c": etc / "work",
    }
    assert config.servers["c"].env == {"PORT": "80", "DEBUG": "true"}
    assert config.upstream.url == "http://127.0.0.1:1"


def test_a_name_may_repeat_only_for_the_same_server(write, mistake):
    for name in ("one.json", "two.json"):
        write({"mcpServers": {"a": {"command": "a"}}}, name)
    assert list(load_config(write('import = ["one.json", "two.json"]')).servers) == ["a"]
    assert mistake(write('import = ["one.json"]\nservers.a.command = "b"')) == (
        "bridge.toml: servers.a: another server has this name, at one.json: mcpServers.a; rename one"
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("prot = 1", 'prot: unknown key (did you mean "port"?)'),
        ("imports = []", 'imports: unknown key (did you mean "import"?)'),
        ('[mcpServers.a]\ncommand = "a"', 'mcpServers: unknown key (did you mean "servers"?)'),
        (
            'servers.a.oauth.clientSecret = "hunter2"',
            'clientSecret: unknown key (did you mean "client_secret"?)',
        ),
        ('servers.a = { url = "http://a", type = "sse" }', 'did you mean "transport"?'),
        ('[[rules]]\neffect = "deny"\ntool = ["a"]', 'rules[0].tool: unknown key (did you mean "tools"?)'),
        ('[servers.a]\ncommand = "a"\ndefault = "deny"', "goes above the first [table]"),
        ('engine = "hunter2"', "engine: should be 'auto', 'container', 'local' or 'direct'"),
        ("port = true", "port: should be a number"),
        ("limits.retention_days = inf", "limits.retention_days: should be a finite number"),
        ('servers."a b" = {}', 'servers."a b": needs either a command or a url'),
        ('servers.a = { command = "a", url = "http://a" }', "not both"),
        ('servers.a = { command = "a", args = "hunter2" }', "servers.a.args: should be a list"),
        ('servers.a = { url = "http://a", env = { A = "hunter2" } }', "servers.a.env: has no effect"),
        ('servers.a = { url = "http://a", headers.A = "hunter2\\n" }', "headers.A: should be one line"),
        ('servers.a = { url = "http://a", headers."A: hunter2" = "" }', "not a valid header name"),
        (
            'servers.a = { command = "a", env.A = "${UNSET}" }',
            "servers.a.env.A: the variable UNSET is not set",
        ),
        ('operator_token = "${hunter2"', "operator_token: has a ${…} that is not"),
        ('upstream = "me:hunter2@host"', "upstream.url: should be an http:// or https:// URL"),
        ('upstream = "http://host:hunter2"', "upstream.url: should be an http"),
        ('upstream = "http://host?key=hunter2"', "no ? or #"),
        ('agents.a.token = ""', "agents.a.token: should not be empty"),
        ('agents.a.token = "hunter2 "', "no space at either end"),
        ('agents.a.token = "hunter2"\nagents.b.token = "hunter2"', 'differ from the token of agent "a"'),
        ('agents.a.token = "hunter2"\noperator_token = "hunter2"', "operator_token: should differ"),
        ('agents.a.token = "hunter2"\nupstream.api_key = "hunter2"', "differ from the upstream's API key"),
        (
            'agents.finance.token = "t"\nrules = [{ effect = "deny", tools = ["*"], agents = ["finanse"] }]',
            'rules[0].agents: no agent is named "finanse" (did you mean "finance"?)',
        ),
        ('rules = [{ effect = "deny", tools = ["*"], agents = [] }]', "rules[0].agents: should not be empty"),
        ('rate_limits = [{ calls = 1, agents = ["a"] }]', "rate_limits[0].agents: no agent"),
        ('approvals.webhook_url = "https://a/hunter2"', "needs approvals.webhook_secret"),
        ('import = ["none.json"]', "import[0]: cannot read none.json: No such file"),
        ('import = ["bridge.toml"]', "import[0]: should be an MCP client's file"),
        ("port = 1\noperator_token = hunter2", "(at line 2, column 18)"),
        ('store = "C:\\Users\\me"', "double each backslash"),
        ("port =\xa01", "no-break spaces"),
        ("```toml\nport = 1\n```", "remove the ``` lines"),
        pytest.param("a = " + "[" * 5000, "nested too deeply", id="arrays"),
        pytest.param("a." * 500 + "a = 1", "nested too deeply", id="tables"),
    ],
)
def test_a_mistake_names_the_file_the_place_and_the_cause(write, mistake, text, message):
    error = mistake(write(text))
    assert error.startswith("bridge.toml: ")
    assert message in error


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("BRIDGE_PORT", "tcp://10.0.0.1:8642", "Kubernetes"),
        ("BRIDGE_LIMITS_ROUNDS", "many", "valid integer"),
        ("BRIDGE_UPSTREAM", "ftp://hunter2", "https://"),
        ("BRIDGE_TOKEN", "", "empty"),
    ],
)
def test_a_mistake_in_a_variable_names_the_variable(write, mistake, monkeypatch, name, value, cause):
    monkeypatch.setenv(name, value)
    error = mistake(write("port = 1"))
    assert error.startswith(f"{name}: ")
    assert cause in error


def test_a_mistake_in_a_flag_names_the_flag(mistake):
    assert mistake(port=70_000).startswith("--port: should be less than")
    assert mistake(allow=[""]).startswith("--allow: ")


def test_a_file_that_cannot_be_read(tmp_path, mistake):
    path = tmp_path / "mcp.json"
    assert mistake(path) == "mcp.json: cannot read the file: No such file or directory"
    path.write_text("{}", encoding="utf-16")
    assert "save it as UTF-8" in mistake(path)
