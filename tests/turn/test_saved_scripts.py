"""Scripts that the operator or the model has kept as tools."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bridge.config import Config
from bridge.errors import ConfigError
from bridge.saved_scripts import Library
from bridge.saved_scripts.definition import BadScriptError, definition
from bridge.testing import Call, Say
from tests.support import mcp_front
from tests.support.commands import cli
from tests.support.ledger import THROUGH_PROXY, ledger, running, setups, use
from tests.support.mcp_kit import eventually
from tests.support.proxy import code, find, text_of

PAY_ALL = '''
async def main(amounts: list[int], pause: float = 0):
    """Pay each of the week's bills."""
    receipts = []
    for amount in amounts:
        try:
            receipts.append(await l__pay({"amount": amount}))
        except ToolError:
            pass
    await l__wait({"seconds": pause})
    return receipts
'''
LOOP = 'async def main():\n    "Call itself."\n    return await scripts__loop({})\n'
RULES = [{"effect": "allow", "tools": ["l__pay"], "args": {"amount": {"maximum": 100}}}]
MAY_SAVE = [*RULES, {"effect": "allow", "tools": ["scripts__save"]}]


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "scripts").mkdir()
    # As Windows saves it.
    (folder / "pay-all.py").write_text(PAY_ALL, encoding="utf-8-sig", newline="\r\n")
    (folder / "loop.py").write_text(LOOP)
    return folder


def calls(name, **arguments):
    def run(view):
        if "run_python" in view.tools or "code_execution" in view.tools:
            return code(f"print(await scripts__{name}({arguments!r}))")(view)
        return Call(f"scripts__{name}", arguments)

    return run


async def test_a_script_needs_no_rule_and_has_only_its_callers_rights(office, folder):
    office.expects_refusals = True
    office.play(calls("pay_all", amounts=[5, 500, 7]))
    door = await office.start(
        scripts=folder, default="deny", rules=[*RULES, {"effect": "allow", "tools": ["l__wait"]}]
    )
    await door.chat().say("Pay")
    assert office.calls("pay") == [{"amount": 5}, {"amount": 7}]
    assert '["receipt-1", "receipt-2"]' in office.context
    assert 'failed or were refused, whatever it printed:\n- l__pay({"amount":500})' in office.context


@setups("proxy-direct")
async def test_a_rule_can_deny_a_script_and_a_loop_is_stopped(office, folder):
    office.play([Call("scripts__pay_all", {"amounts": [5]}), Call("scripts__loop")])
    rules = [*RULES, {"effect": "deny", "tools": ["scripts__pay_all"]}]
    await (await office.start(scripts=folder, rules=rules)).chat().say("Pay")
    denied, looped = (result.text for result in office.api.contexts[-1].results)
    assert ("no tool named" in denied, "never in a loop" in looped, office.paid) == (True, True, 0)


@setups("proxy-direct")
async def test_a_script_leaves_no_process_and_no_variables(office, folder):
    office.play(calls("pay_all", amounts=[5]))
    door = await office.start(scripts=folder)
    await door.chat().say("Pay")
    assert (office.paid, door.bridge.sandboxes.pool.processes) == (1, 0)
    assert not await door.bridge.store.scan("variables:")


@THROUGH_PROXY
async def test_a_script_that_was_cut_off_does_not_write_again(office, folder):
    office.expects_refusals = True
    work = calls("pay_all", amounts=[5], pause=1)
    office.api.model = lambda view: [Say("Done.")] if '["receipt-1"]' in view.text else as_list(work(view))
    door = await office.start(scripts=folder)
    async with running(door.chat().say("Pay")):
        await eventually(lambda: office.calls("wait"))
    assert text_of(await door.chat(extra_headers={"x-stainless-retry-count": "1"}).say("Pay")) == "Done."
    assert (office.paid, "not run again" in office.context) == (1, True)


def as_list(steps):
    return steps if isinstance(steps, list) else [steps]


@THROUGH_PROXY
async def test_what_the_model_saves_is_its_scopes_alone_and_takes_two_passes_next_time(office):
    office.play(Call("scripts__save", {"name": "weekly_bills", "code": PAY_ALL}))
    door = await office.start(rules=MAY_SAVE, search="bridge")
    ann, bob = ({"extra_headers": {"x-bridge-user": user}} for user in ("ann", "bob"))
    assert "Saved as scripts__weekly_bills" in text_of(await door.chat(**ann).say("Keep that"))

    office.play(calls("weekly_bills", amounts=[5]))
    passes = len(office.api.contexts)
    other = await office.start(rules=MAY_SAVE, search="bridge")
    assert "receipt-1" in text_of(await other.chat(**ann).say("Pay the weekly bills"))
    assert len(office.api.contexts) - passes == 2
    assert "the week's bills" in office.api.contexts[passes].text

    office.play(Call("scripts__weekly_bills", {"amounts": [5]}))
    assert "no tool named" in text_of(await other.chat(**bob).say("Pay the weekly bills"))
    assert (office.paid, "the week's bills" in office.context) == (1, False)


@THROUGH_PROXY
async def test_a_script_can_be_tried_in_the_turn_that_saved_it(office):
    save = Call("scripts__save", {"name": "bills", "code": PAY_ALL})
    office.play(save, find("scripts__bills"), calls("bills", amounts=[5]))
    await (await office.start(rules=MAY_SAVE, search="bridge")).chat().say("Keep that, and try it")
    assert office.calls("pay") == [{"amount": 5}]


@setups("proxy-direct")
@pytest.mark.parametrize(
    ("name", "source", "told"),
    [
        ("pay_all", LOOP, "the operator has a script"),
        ("save", LOOP, "its name must be"),
        ("../up", LOOP, "its name must be"),
        ("new", "print(1)", "async def main"),
        ("new", "async def main(:", "line 1"),
        ("new", "async def main(day): 'Doc'", "`day` needs a type"),
        ("new", "async def main(day: date): 'Doc'", "not a JSON type"),
        ("new", "async def main(): pass", "needs a docstring"),
    ],
)
async def test_a_script_that_cannot_be_saved_says_why(office, folder, name, source, told):
    office.play(Call("scripts__save", {"name": name, "code": source}))
    door = await office.start(scripts=folder, rules=MAY_SAVE)
    assert told in text_of(await door.chat().say("Keep that"))
    assert await door.bridge.store.scan("scripts:") == []


@setups("proxy-direct")
async def test_saving_needs_a_rule(office, folder):
    office.play(Call("scripts__save", {"name": "new", "code": LOOP}), use("count"))
    door = await office.start(scripts=folder, rules=RULES)
    await door.chat().say("Keep that")
    assert "--allow" in office.api.contexts[-1].results[0].text
    assert await door.bridge.store.scan("scripts:") == []


async def test_the_commands_list_show_delete_and_erase(tmp_path, folder):
    (folder / "broken.py").write_text("async def main(\n")
    servers, store = {"l": ledger(tmp_path / "calls")}, str(tmp_path / "store.db")
    settings = {"servers": servers, "rules": MAY_SAVE, "scripts": str(folder), "store": store}
    async with mcp_front.front("stdio", tmp_path, settings) as client:
        for name in ("one", "two"):
            assert not (await client.call_tool("scripts__save", {"name": name, "code": PAY_ALL})).is_error
        ran = await client.call_tool("run_python", {"code": "print(await scripts__one({'amounts': [5]}))"})
        assert mcp_front.text_of(ran) == '["receipt-1"]\n'
    config = ("--config", mcp_front.write_config(tmp_path, **settings))

    def names():
        return [row["name"] for row in json.loads(cli("scripts", "--json", *config).stdout)]

    assert names() == ["loop", "pay_all", "one", "two"]
    shown = cli("scripts", "scripts__one", *config)
    assert (shown.stdout, "broken.py is left out: line 1" in " ".join(shown.stderr.split())) == (
        PAY_ALL,
        True,
    )
    cli("scripts", "one", "--delete", *config)
    assert names() == ["loop", "pay_all", "two"]
    cli("erase", "--anonymous", *config)
    assert names() == ["loop", "pay_all"]


def test_a_missing_folder_stops_start_up(tmp_path):
    with pytest.raises(ConfigError, match="cannot read the folder"):
        Library(Config(scripts=tmp_path / "none"), None)


def test_the_types_of_main_become_its_schema():
    source = """
async def main(a: Annotated[str, "Who"], b: list[int] | None = None, *, c: typing.Literal["x", 1] = "x",
               d: dict[str, Any] = today()):
    "Doc."
"""
    assert definition("f", source)["inputSchema"] == {
        "type": "object",
        "properties": {
            "a": {"type": "string", "description": "Who"},
            "b": {
                "anyOf": [{"type": "array", "items": {"type": "integer"}}, {"type": "null"}],
                "default": None,
            },
            "c": {"enum": ["x", 1], "default": "x"},
            "d": {"type": "object", "additionalProperties": {}},
        },
        "required": ["a"],
        "additionalProperties": False,
    }


pieces = st.sampled_from(
    [*"[],|()*:\0", "int", "list", "dict", "Literal", "Annotated", "'a'", "b'a'", "1e999", "=", "..."]
)


@given(st.lists(pieces, max_size=12).map("".join) | st.integers(1, 9000).map(lambda n: "int|" * n + "int"))
def test_any_signature_gives_a_json_definition_or_a_clear_error(text):
    try:
        found = definition("f", f"async def main(a: {text}):\n    'Doc.'")
    except BadScriptError as error:
        assert str(error)
    else:
        assert json.loads(json.dumps(found, allow_nan=False))["name"] == "f"
