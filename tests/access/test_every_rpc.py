import pytest

from tests.access.rules import A_JOB, ANYONE, HIDDEN, RULES
from tests.access.wire import RPCS
from tests.access.world import APP, ENV_VALUE, SCOPES

NOT_VALID = {
    "none": "TOKEN_MISSING",
    "unknown": "TOKEN_INVALID",
    "revoked": "TOKEN_INVALID",
    "expired": "TOKEN_EXPIRED",
}


def expected_outcomes(rule, fields):
    kinds = (*NOT_VALID, "job", "host", "other app", "node", *SCOPES, "this app")
    if rule.scope == ANYONE:
        return dict.fromkeys(kinds, "OK")
    outcomes = dict.fromkeys(kinds, "SCOPE_TOO_LOW") | NOT_VALID
    if rule.scope == A_JOB:
        return outcomes | {"job": "OK"}
    outcomes |= dict.fromkeys(SCOPES[SCOPES.index(rule.scope) :], "OK")
    names_a_third_app = isinstance(fields.get("app"), str) and fields["app"] != APP
    outcomes["this app"] = "WRONG_APP" if names_a_third_app or rule.for_all_apps else "OK"
    outcomes["host"] = "OK" if rule.for_hosts else "SCOPE_TOO_LOW"
    admits_nodes = rule.for_nodes and outcomes["allocate"] == "OK"
    outcomes["node"] = outcomes["this app"] if admits_nodes else "SCOPE_TOO_LOW"
    return outcomes | {"other app": rule.for_other_app}


@pytest.mark.parametrize("rpc", RPCS)
def test_every_rpc_with_every_credential(world, wire, rpc):
    assert rpc in RULES, f"Declare who may call {rpc} in tests/access/rules.py"
    rule = RULES[rpc]
    tokens = {**world.tokens, "none": None, "unknown": "wb_" + "0" * 48}
    fields = rule.fields(world)
    expected, seen = expected_outcomes(rule, fields), {}
    for kind in expected:
        stream = wire.open(rpc, tokens[kind]).send(**fields)
        seen[kind] = stream.outcome()
        said = str(stream.answer) if seen[kind] == "OK" else stream.message
        assert not any(token in said for token in world.tokens.values())
        if kind not in ("launch", "admin", "this app"):
            assert ENV_VALUE not in said
        if kind == "other app" and rule.for_other_app == HIDDEN:
            assert APP not in said
            assert world.node.id not in said
        if seen[kind] == "OK":
            fields = rule.fields(world)
    assert seen == expected


def test_the_descriptors_cover_all_that_the_service_offers(wire):
    answer = wire.ask("ServerReflection.ServerReflectionInfo", list_services="")
    offered = {service.name for service in answer.list_services_response.service}
    assert offered <= {method.containing_service.full_name for method in RPCS.values()}


def test_reflection_is_guarded_under_its_newer_name_too(world, wire):
    def outcome(token):
        path = "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo"
        stream = wire.open("ServerReflection.ServerReflectionInfo", token, path=path)
        return stream.send(list_services="").outcome()

    assert (outcome(None), outcome(world.tokens["read"])) == ("TOKEN_MISSING", "OK")
