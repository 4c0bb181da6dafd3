import time

import pytest

from tests.access.world import APP, fresh_name
from tests.api.limits.tight import LOWERED, SETTINGS
from tests.support import SLEEP, eventually
from watchbill import InvalidArgumentError
from watchbill_server.limits import BURST_SECONDS

GET, WATCH = "ClusterService.GetSupervisors", "ClusterService.WatchSupervisors"


@pytest.mark.parametrize("rpc", [WATCH, "Health.Watch"])
def test_streams(tight, tight_wire, rpc):
    wire, limit, token = tight_wire, SETTINGS["streams"], tight.new_token("read").token
    fields = {"app": APP} if rpc == WATCH else {}
    streams = [wire.open(rpc, token).send(**fields) for _ in range(limit)]
    for stream in streams:
        stream.read()
    refused = wire.open(rpc, token).send(**fields)
    assert refused.outcome() == "TOO_MANY_STREAMS"
    assert f"limit of {limit}" in refused.message
    assert wire.outcome(WATCH, tight.tokens["read"], app=APP) == "OK"
    assert wire.outcome("Health.Check", None) == "OK"

    streams.pop().call.cancel()
    eventually(lambda: wire.outcome(rpc, token, **fields) == "OK")
    assert all(stream.call.is_active() for stream in streams)


def test_call_rate(tight, tight_wire):
    wire, rate, token = tight_wire, SETTINGS["calls_per_second"], tight.new_token("read").token
    began, admitted, refused = time.monotonic(), 0, None
    while not refused:
        # These are charged, then fail on their argument, so even a slow machine outruns the rate.
        for call in [wire.open(GET, token).send(app="") for _ in range(8)]:
            if call.outcome() == "RATE_LIMITED":
                refused = call
            else:
                admitted += 1
    assert f"limit of {rate} a second" in refused.message
    assert rate * BURST_SECONDS <= admitted <= rate * (BURST_SECONDS + time.monotonic() - began)
    assert wire.outcome(GET, tight.tokens["read"], app=APP) == "OK"
    eventually(lambda: wire.outcome(GET, token, app=APP) == "OK")


def test_releases_of_unknown_requests(tight):
    limit = LOWERED["PRECANCELLED_REQUESTS"]
    for _ in range(limit):
        assert tight.client.release_worker(APP, request_id=fresh_name()) == []
    with pytest.raises(InvalidArgumentError, match=f"limit of {limit}"):
        tight.client.release_worker(APP, request_id=fresh_name())


def test_nodes_in_a_request_and_in_all(tight):
    client, app = tight.client, fresh_name()
    in_one, in_all = LOWERED["NODES_PER_REQUEST"], LOWERED["LIVE_NODES"]
    with pytest.raises(InvalidArgumentError, match=f"limit of {in_one}"):
        client.request_workers(app, in_one + 1, command=SLEEP)
    assert len(client.request_workers(app, in_one, command=SLEEP).nodes) == in_one

    room = in_all - client.get_status().node_count
    with pytest.raises(InvalidArgumentError, match=f"limit is {in_all} live nodes"):
        client.request_workers(app, room + 1, command=SLEEP)
    client.request_workers(app, room, command=SLEEP)
    assert client.get_status().node_count == in_all
    client.delete_app(app)
    client.release_worker(client.request_worker(app, command=SLEEP).id)


def test_tokens_and_the_size_of_a_page(tight, tight_wire):
    limit = LOWERED["TOKENS"]
    made = [tight.new_token("read") for _ in range(limit - len(tight.client.list_tokens()))]
    with pytest.raises(InvalidArgumentError, match=f"limit of {limit} tokens"):
        tight.new_token("read")
    page = tight_wire.ask("AdminService.ListTokens", page_size=2**31 - 1)
    assert len(page.tokens) == LOWERED["PAGE_SIZE"]
    assert len(tight.client.list_tokens()) == limit
    for token in made:
        tight.client.revoke_token(token.info.name)


def test_a_stream_that_says_nothing_is_ended(tight_wire):
    silent = tight_wire.open("ClusterService.Register")
    assert silent.ending() == "INVALID_ARGUMENT"
    assert f"nothing for {LOWERED['FIRST_MESSAGE_SECONDS']} s" in silent.message
