import hashlib

import pytest

from tests.access.rules import RULES
from tests.access.world import APP, fresh_name, stored
from tests.support import SLEEP, eventually
from watchbill import AlreadyExistsError, AuthenticationError, NotFoundError

ENDLESS = ("Register", "WatchSupervisors", "WatchMembers", "WatchNodes", "HoldNodes", "StreamLogs")


def open_streams(world, wire, token):
    streams = {}
    for name in ENDLESS:
        rpc = f"ClusterService.{name}"
        fields = RULES[rpc].fields(world) | ({"follow": True} if name == "StreamLogs" else {})
        streams[name] = wire.open(rpc, token).send(**fields)
    for stream in streams.values():
        stream.read()
    return streams


def endings(streams):
    return {stream.ending() for stream in streams.values()}


def test_revoking_ends_that_tokens_streams_and_no_others(world, wire):
    doomed = world.new_token("allocate")
    streams = open_streams(world, wire, doomed.token)
    bystander = wire.open("ClusterService.WatchSupervisors", world.tokens["read"]).send(app="calm")
    bystander.read()
    world.client.revoke_token(doomed.info.name)
    assert endings(streams) == {"TOKEN_INVALID"}
    with world.client.register("calm", "a:1", state="ready"):
        assert bystander.read().addresses == ["a:1"]


def test_expiry_ends_open_streams(world, wire):
    def endings_after(ttl):
        """Gives nothing if the machine was too slow to open them in time."""
        token = world.new_token("allocate", ttl=ttl).token
        try:
            return endings(open_streams(world, wire, token))
        except Exception as error:
            assert "expired" in error.details()

    assert next(filter(None, map(endings_after, (1, 5, 30)))) == {"TOKEN_EXPIRED"}


def test_revoking_removes_a_member_and_tells_its_program(world):
    app, new = fresh_name(), world.new_token("member")
    with world.service.client(token=new.token) as client:
        registration = client.register(app, "a:1", state="ready")
        world.client.revoke_token(new.info.name)
        with pytest.raises(AuthenticationError, match="revoked"):
            registration.wait()
    eventually(lambda: not world.client.get_supervisors(app).addresses)


def test_revoking_ends_a_waiting_call_and_releases_nothing(world, wire):
    app, new = fresh_name(), world.new_token("launch")
    waiting = wire.open("ClusterService.RequestWorker", new.token)
    waiting.send(app=app, command=[*SLEEP, "{supervisor}"], queue="local/default")
    [node] = eventually(lambda: world.client.list_nodes(app))
    world.client.revoke_token(new.info.name)
    assert waiting.ending() == "TOKEN_INVALID"
    assert world.client.get_node(node.id).state in ("pending", "submitted", "starting")
    world.client.delete_app(app)


def test_a_token_can_revoke_itself(world, wire):
    new = world.new_token("admin")
    assert wire.outcome("AdminService.RevokeToken", new.token, name=new.info.name) == "OK"
    assert wire.outcome("AdminService.GetStatus", new.token) == "TOKEN_INVALID"


def test_a_name_is_free_again_after_revoking_and_the_old_secret_stays_dead(world, wire):
    old = world.new_token("read")
    with pytest.raises(AlreadyExistsError):
        world.client.create_token(old.info.name, "admin")
    world.client.revoke_token(old.info.name)
    with pytest.raises(NotFoundError):
        world.client.revoke_token(old.info.name)
    new = world.client.create_token(old.info.name, "read")
    outcomes = [wire.outcome("AdminService.GetStatus", one.token) for one in (old, new)]
    assert outcomes == ["TOKEN_INVALID", "OK"]


def test_only_hashes_are_stored_and_a_hash_is_no_token(world, wire):
    everything = b"".join(key.encode() + value for key, value in stored(world.service).items())
    for token in (*world.tokens.values(), world.service.token):
        assert token.rpartition("_")[2].encode() not in everything
    digest = hashlib.sha256(world.tokens["admin"].encode()).hexdigest()
    assert digest.encode() in everything
    assert wire.outcome("AdminService.GetStatus", digest) == "TOKEN_INVALID"
    assert digest not in str(wire.ask("AdminService.ListTokens"))


@pytest.mark.parametrize(
    ("header", "outcome"),
    [
        ("bearer {}", "OK"),
        ("Bearer   {}", "OK"),
        ("{}", "TOKEN_MISSING"),
        ("Basic {}", "TOKEN_MISSING"),
        ("Bearer", "TOKEN_MISSING"),
        ("Bearer {}0", "TOKEN_INVALID"),
        ("Bearer wbjob", "TOKEN_INVALID"),
        ("Bearer wbnode__", "TOKEN_INVALID"),
    ],
)
def test_the_header_as_people_write_it(world, wire, header, outcome):
    stream = wire.open("AdminService.GetStatus", header=header.format(world.tokens["read"]))
    assert stream.send().outcome() == outcome


def test_a_nodes_token_ends_with_its_incarnation(world, wire):
    node, token = world.real_node()
    streams = open_streams(world, wire, token)
    world.client.reconstruct_worker(node.id)
    assert endings(streams) == {"TOKEN_INVALID"}
    for_the_new_one = token.replace(f"{node.id}_1_", f"{node.id}_2_")
    assert for_the_new_one != token
    for stale in (token, for_the_new_one):
        assert wire.outcome("ClusterService.ListNodes", stale, app=APP) == "TOKEN_INVALID"
    world.client.release_worker(node.id)


def test_a_nodes_token_ends_with_its_node(world, wire):
    node, token = world.real_node()
    assert wire.outcome("ClusterService.ListNodes", token) == "OK"
    world.client.release_worker(node.id)
    assert wire.outcome("ClusterService.ListNodes", token) == "TOKEN_INVALID"
