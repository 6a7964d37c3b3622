import stat

import pytest

from bridge.config.models import Config
from bridge.config.paths import state_dir
from bridge.errors import RequestError
from bridge.gate import Scrubber, identify, operator_of, operator_token
from bridge.gate.provider_keys import require_api_key
from tests.gate.rig import AGENTS

TOKEN = AGENTS["finance"]["token"]
SERVERS = {"My_CRM": {"url": "http://127.0.0.1/mcp", "per_user": True}, "wiki": {"command": "wiki"}}
PASSING = Config.model_validate({"agents": AGENTS, "servers": SERVERS})
SUPPLYING = Config.model_validate({"agents": AGENTS, "upstream": {"api_key": "bridge-key"}})


@pytest.mark.parametrize(
    "headers", [{"x-api-key": TOKEN}, {"authorization": f"Bearer {TOKEN}"}, {"x-bridge-token": TOKEN}]
)
def test_no_agent_token_goes_upstream(headers):
    extra = {"x-note": f"sent by {AGENTS['support']['token']}", "x-bridge-user": "ann", "accept": "*/*"}
    caller = identify(SUPPLYING, headers | extra)
    assert (caller.scope.agent, caller.scope.user, caller.own_key) == ("finance", "ann", True)
    assert caller.headers == {"x-api-key": "bridge-key", "accept": "*/*"}
    assert identify(PASSING, headers | extra).headers == {"accept": "*/*"}


def test_the_callers_own_key_passes_beside_a_token():
    caller = identify(PASSING, {"x-bridge-token": TOKEN, "authorization": "Bearer sk-ant-oat01-x"})
    assert caller.headers == {"authorization": "Bearer sk-ant-oat01-x"}
    assert (caller.oauth, caller.own_key) == (True, False)
    assert "sk-ant" not in repr(caller)


@pytest.mark.parametrize(
    "headers",
    [
        {},
        {"x-api-key": TOKEN[:-1]},
        {"x-api-key": "é\udc80"},
        {"authorization": "Bearer "},
        {"x-bridge-token": "wrong", "x-api-key": TOKEN},
    ],
)
def test_an_unknown_token_is_a_401(headers):
    with pytest.raises(RequestError) as refused:
        identify(PASSING, headers)
    assert refused.value.body()["error"]["type"] == "authentication_error"


def test_scopes_are_apart():
    named = {"x-api-key": TOKEN}
    callers = [
        *(identify(Config(), headers) for headers in ({}, {"x-api-key": "a"}, {"x-api-key": "b"})),
        *(identify(PASSING, named | {"x-bridge-user": user}) for user in ("", "ann", "bob")),
        *(identify(PASSING, named | {"x-bridge-credential-my_crm": token}) for token in ("a", "b")),
    ]
    assert len({caller.scope.id for caller in callers}) == len(callers)


@pytest.mark.parametrize("spelling", ["my_crm", "my-crm"])
def test_a_users_credential_is_for_its_server_alone(spelling):
    caller = identify(PASSING, {"x-api-key": TOKEN, f"x-bridge-credential-{spelling}": "Bearer anns-token"})
    assert (caller.scope.credentials, caller.headers) == ({"My_CRM": "anns-token"}, {})


@pytest.mark.parametrize("spelling", ["crm", "wiki"])
def test_a_credential_that_would_not_be_used_is_refused(spelling):
    with pytest.raises(RequestError, match=f"credential-{spelling} names no server that has per_user"):
        identify(PASSING, {"x-api-key": TOKEN, f"x-bridge-credential-{spelling}": "anns-token"})


def test_an_agent_is_told_when_nobody_has_an_api_key():
    gateway = Config.model_validate({"agents": AGENTS, "upstream": {"url": "http://127.0.0.1"}})
    token, both = {"x-api-key": TOKEN}, {"x-bridge-token": TOKEN, "x-api-key": "own-key"}
    for config, headers in ((SUPPLYING, token), (gateway, token), (PASSING, both), (Config(), {})):
        require_api_key(config, identify(config, headers))
    with pytest.raises(RequestError, match="BRIDGE_UPSTREAM_API_KEY"):
        require_api_key(PASSING, identify(PASSING, token))


def test_the_operators_token_is_made_once_and_kept_private():
    token = operator_token(PASSING)
    assert token == operator_token(PASSING) and len(token) >= 32
    assert [stat.S_IMODE(path.stat().st_mode) for path in state_dir().iterdir()] == [0o600]
    assert operator_of(PASSING, token) == ("operator", ("metrics", "view", "approve"))
    assert not any(operator_of(PASSING, offered) for offered in (TOKEN, "", None))
    assert Scrubber(PASSING)(token) == "[redacted-by-ptc-bridge]"
