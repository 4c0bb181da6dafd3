"""xDS on the wire. `make test-traffic` has the stock clients."""

import asyncio
import contextlib
import queue
from types import SimpleNamespace

import grpc
import pytest

from tests.api.wire import reason_of, refusal
from tests.support import async_eventually, eventually
from watchbill.v1.member_pb2 import Member
from watchbill_server import limits
from watchbill_server.access.credentials import ANYONE
from watchbill_server.api.member_watch import Update
from watchbill_server.api.xds import streams
from watchbill_server.api.xds.resources import ENDPOINTS, LISTENER
from watchbill_server.util.tasks import running
from watchbill_server.xds import xds_pb2 as pb


@pytest.fixture
def subscribe(service):
    """Opens a stream. Its `ask` changes the names."""
    credentials = grpc.ssl_channel_credentials(service.ca.read_bytes())
    channel = grpc.secure_channel(service.address, credentials, [("grpc.enable_http_proxy", 0)])
    start = channel.stream_stream(
        f"/{streams.SERVICE_NAME}/StreamAggregatedResources",
        pb.DiscoveryRequest.SerializeToString,
        pb.DiscoveryResponse.FromString,
    )

    def subscribe(token, kind, *names):
        requests = queue.Queue()
        stack.callback(requests.put, None)
        first = pb.DiscoveryRequest(type_url=kind, resource_names=names)
        first.node.metadata["token"] = token
        requests.put(first)
        stream = start(iter(requests.get, None), timeout=60)
        stream.ask = lambda *names: requests.put(
            pb.DiscoveryRequest(type_url=kind, resource_names=names)
        )
        return stream

    with channel, contextlib.ExitStack() as stack:
        yield subscribe


def addresses(response):
    groups = pb.ClusterLoadAssignment.FromString(response.resources[0].value).endpoints
    found = (one.endpoint.address.socket_address for group in groups for one in group.lb_endpoints)
    return [f"{one.address}:{one.port_value}" for one in found]


def test_a_token_opens_its_own_app_until_it_is_revoked(client, app, subscribe):
    for token, reason in (("", "TOKEN_MISSING"), ("wb_wrong", "TOKEN_INVALID")):
        assert reason_of(refusal(next, subscribe(token, LISTENER, app))) == reason
    token = client.create_token(app, "read", app=app).token
    stream = subscribe(token, LISTENER, app, "other", f"{app}/wrker")
    response = next(stream)
    assert [pb.Listener.FromString(one.value).name for one in response.resources] == [app]
    misspelt, foreign = (one.error_detail.message for one in response.resource_errors)
    assert ("'worker'" in misspelt, "alone" in foreign) == (True, True)

    with client.register("other", "127.0.0.1:1", role="worker", state="ready"):
        endpoints = subscribe(token, ENDPOINTS, "other")
        endpoints.ask("other", app)
        assert addresses(next(endpoints)) == []
    client.revoke_token(app)
    assert {reason_of(refusal(next, one)) for one in (stream, endpoints)} == {"TOKEN_INVALID"}


def test_names_are_resolved_and_watches_end_with_their_subscriptions(
    service, client, app, subscribe
):
    idle = client.get_status().watch_count
    with (
        client.register(app, "localhost:1", state="ready"),
        client.register(app, "127.0.0.1:1", state="ready"),
        client.register(app, "[::1]:2", state="ready"),
    ):
        stream = subscribe(service.token, ENDPOINTS, f"{app}/supervisor")
        assert addresses(next(stream)) == ["127.0.0.1:1", "::1:2"]
        stream.ask(f"{app}/supervisor/absent")
        assert addresses(next(stream)) == []
    assert client.get_status().watch_count <= idle + 1
    stream.ask(*(f"app{number}" for number in range(limits.XDS_TARGETS + 1)))
    assert reason_of(refusal(next, stream)) == "LIMIT_EXCEEDED"
    eventually(lambda: client.get_status().watch_count <= idle)


@pytest.mark.parametrize(("version", "expected"), [("", [[1], [3]]), ("7", [[3]])])
async def test_a_stale_list_goes_only_to_a_client_with_none_and_never_empty(
    monkeypatch, version, expected
):
    async def follow_members(*_):
        for ports, stale in (([], True), ([1], True), ([], True), ([2], True), ([3], False)):
            members = [Member(address=f"127.0.0.1:{port}") for port in ports]
            yield Update(members, [], [], False, 0, stale)
            await asyncio.sleep(0)
            await asyncio.sleep(0)
        await asyncio.Future()

    async def send(response):
        sent.append([int(one.partition(":")[2]) for one in addresses(response)])

    sent = []
    monkeypatch.setattr(streams, "follow_members", follow_members)
    async with running() as start:
        stream = streams._Stream(None, None, SimpleNamespace(caller=ANYONE, send=send), start)
        await stream.answer(
            pb.DiscoveryRequest(type_url=ENDPOINTS, resource_names=["a"], version_info=version)
        )
        await async_eventually(lambda: [3] in sent)
    assert sent == expected
