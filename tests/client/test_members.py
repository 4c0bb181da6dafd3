import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from watchbill import (
    AuthenticationError,
    Client,
    ClosedError,
    DisplacedError,
    MemberState,
    NodeRole,
)


@pytest.mark.parametrize("pings", [False, True])
def test_a_member_goes_through_its_states_and_says_goodbye(client, app, pings):
    with client.watch_supervisors(app) as watch:
        assert next(watch).addresses == ()
        with client.register(app, "[::1]:8786", labels={"zone": "a"}, pings=pings) as registration:
            assert client.get_supervisors(app).addresses == ()
            assert client.get_supervisors(app, include_starting=True).addresses == ("[::1]:8786",)
            registration.mark_ready()
            assert next(watch).addresses == client.get_supervisors(app).addresses == ("[::1]:8786",)
            registration.mark_draining()
            assert next(watch).addresses == ()
            (member,) = client.list_members(app).members
            assert member.state is registration.state is MemberState.DRAINING
            assert (member.role, member.labels) == (NodeRole.SUPERVISOR, {"zone": "a"})
        assert client.list_members(app).members == ()
    registration.wait()
    with pytest.raises(ClosedError):
        registration.mark_ready()


def test_members_are_watched_by_role(client, app):
    with client.register(app, "s:1"), client.watch_members(app, role="Worker") as watch:
        first = next(watch)
        assert (first.snapshot, first.members) == (True, ())
        with client.register(app, "w:1", role=NodeRole.WORKER, state="ready"):
            assert [member.address for member in next(watch).members] == ["w:1"]
        assert [member.address for member in next(watch).removed] == ["w:1"]


@pytest.mark.parametrize("pings", [False, True])
def test_a_displaced_member_stops_for_good(client, app, pings):
    with (
        client.register(app, "s:1", pings=pings) as old,
        client.register(app, "s:1", state="ready"),
    ):
        with pytest.raises(DisplacedError):
            old.wait()
        old.close()
        assert client.get_supervisors(app).addresses == ("s:1",)


def test_a_member_learns_that_its_token_is_revoked(service, client, app):
    token = client.create_token(app, "member", app=app, ttl="1h")
    assert token.token not in repr(token)
    assert token.info in client.list_tokens()
    with Client(service.address, token=token.token, ca=service.ca) as limited:
        registration = limited.register(app, "s:1")
        client.revoke_token(app)
        with pytest.raises(AuthenticationError):
            registration.wait()


async def test_heartbeats_go_on_while_the_callers_loop_is_blocked(service, app):
    async with service.async_client() as client:
        await client.register(app, "s:1", state="ready", ttl=1)
        before = await client.get_supervisors(app)
        watch = client.watch_supervisors(app)
        await anext(watch)
        time.sleep(2)
        await client.register(app, "s:2", state="ready")
        assert before.addresses == ("s:1",)
        assert (await anext(watch)).addresses == ("s:1", "s:2")


def test_closing_a_client_ends_its_registrations(service, client, app):
    with service.client() as other:
        other.register(app, "s:1", state="ready", reconnect_grace=5)
    assert client.get_supervisors(app).addresses == ()


def test_another_thread_can_close_a_watch(client, app):
    watch = client.watch_supervisors(app)
    next(watch)
    with ThreadPoolExecutor() as pool:
        rest = pool.submit(list, watch)
        watch.close()
        assert rest.result(30) == []
