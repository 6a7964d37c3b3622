"""docs/configuration.md says what the code does."""

import re

import pytest

from bridge.config import Config, Limits, load_config, models
from bridge.config.overrides import variables
from tests.support.outside import ROOT

PAGE = (ROOT / "docs/configuration.md").read_text()
CLIENTS_PAGE = (ROOT / "docs/clients.md").read_text()
HEADINGS = {
    "Config": "Top level",
    "Upstream": "`[upstream]`",
    "Server": "`[servers.NAME]`",
    "OAuth": "`[servers.NAME.oauth]`",
    "Agent": "`[agents.NAME]`",
    "Operator": "`[operators.NAME]`",
    "Oidc": "`[oidc]`",
    "Rule": "`[[rules]]`",
    "RateLimit": "`[[rate_limits]]`",
    "Budget": "`[[budgets]]`",
    "Approvals": "`[approvals]`",
    "ToolOverride": "`[tools.NAME]`",
    "Price": "`[prices.MODEL]`",
    "Limits": "`[limits]`",
}


def rows(model):
    section = PAGE.split(f"## {HEADINGS[model.__name__]}\n")[1].split("\n#")[0]
    return dict(re.findall(r"^\| `(\w+)` \| ([^|]*)\|", section, re.MULTILINE))


@pytest.mark.parametrize("model", models.Section.__subclasses__())
def test_every_setting_has_a_row_with_its_default(model):
    documented = rows(model)
    fields = dict(model.model_fields)
    if model is Config:
        fields = {name: field for name, field in fields.items() if not re.search(rf"## `\[+{name}\b", PAGE)}
        del documented["import"]
    assert documented.keys() == fields.keys()
    for name, field in fields.items():
        if isinstance(field.default, bool | str):
            assert documented[name].strip('`" ') == str(field.default).lower()
        elif isinstance(field.default, int | float):
            number, *unit = documented[name].replace(",", "").split()
            assert float(number) * (models.MB if unit == ["MiB"] else 1) == field.default


def test_every_limit_has_a_variable():
    names = {name for name, *_ in variables()}
    assert {f"BRIDGE_LIMITS_{limit.upper()}" for limit in Limits.model_fields} <= names


def test_every_example_loads(write, monkeypatch):
    for name in re.findall(r"\$\{(?:env:)?([A-Z_]+)\}", PAGE + CLIENTS_PAGE):
        monkeypatch.setenv(name, f"value-of-{name}")
    blocks = re.findall(r"```(toml|jsonc?)\n(.*?)```", PAGE + CLIENTS_PAGE, re.DOTALL)
    assert {language for language, _ in blocks} == {"toml", "jsonc"}
    for language, text in sorted(blocks):
        config = load_config(write(text, "bridge.toml" if language == "toml" else ".mcp.json"))
        assert config != Config()
        assert not config.skipped_servers
