"""Handles xDS's aggregated stream, in the variant where each message has the whole state."""

import asyncio
import contextlib
import itertools
import logging
from collections.abc import AsyncGenerator, Iterable

from google.protobuf import any_pb2

from watchbill._shared.addresses import Address, parse_address
from watchbill.v1.admin_pb2 import SCOPE_READ
from watchbill_server import limits
from watchbill_server.api import validation
from watchbill_server.api.calls import Call, Calls
from watchbill_server.api.error_codes import CODES
from watchbill_server.api.member_watch import follow_members
from watchbill_server.api.watches import Watches
from watchbill_server.api.xds import host_names, resources
from watchbill_server.errors import Reason, ServiceError
from watchbill_server.membership.queries import Selection
from watchbill_server.store.state import State
from watchbill_server.util.tasks import Start, first_of, running
from watchbill_server.xds import xds_pb2 as pb

log = logging.getLogger(__name__)

SERVICE = pb.DESCRIPTOR.services_by_name["AggregatedDiscoveryService"]
SERVICE_NAME = "envoy.service.discovery.v3.AggregatedDiscoveryService"
_Lists = AsyncGenerator[list[str], None]
_FIXED = {resources.LISTENER: resources.listener, resources.CLUSTER: resources.cluster}


class XdsHandlers:
    def __init__(
        self, state: State, watches: Watches, calls: Calls, most_unidentified: int
    ) -> None:
        self._state = state
        self._watches = watches
        self._calls = calls
        self._most_unidentified = most_unidentified
        self._unidentified = 0

    async def stream_aggregated_resources(self, call: Call) -> None:
        """Takes the token from the first message, since stock clients can send no header."""
        async with contextlib.aclosing(call.messages()) as requests:
            if (first := await self._first_of(requests)) is None:
                return
            if "token" in (metadata := first.node.metadata.fields):
                call.token = metadata["token"].string_value.strip()
            await self._calls.authenticate(call, job=False)
            call.caller.require(SCOPE_READ, "xDS")
            async with self._calls.open(call), running() as start:
                stream = _Stream(self._state, self._watches, call, start)
                await stream.answer(first)
                async for request in requests:
                    await stream.answer(request)

    async def _first_of(
        self, requests: AsyncGenerator[pb.DiscoveryRequest, None]
    ) -> pb.DiscoveryRequest | None:
        if self._unidentified >= self._most_unidentified:
            raise ServiceError(
                Reason.TOO_MANY_STREAMS,
                f"xDS streams that have sent no token are at the limit of "
                f"{self._most_unidentified}. Close some, or raise streams under [limits].",
            )
        self._unidentified += 1
        try:
            return await anext(requests, None)
        finally:
            self._unidentified -= 1


class _Stream:
    """One client's subscriptions."""

    def __init__(self, state: State, watches: Watches, call: Call, start: Start) -> None:
        self._state = state
        self._watches = watches
        self._call = call
        self._start = start
        self._names: dict[str, set[str]] = {}
        self._unsubscribed: dict[str, asyncio.Event] = {}
        self._versions = itertools.count(1)
        self._has_rejected = False

    async def answer(self, request: pb.DiscoveryRequest) -> None:
        kind, names = request.type_url, set(request.resource_names)
        if request.HasField("error_detail") and not self._has_rejected:
            self._has_rejected = True
            log.warning("An xDS client rejected an update: %a", request.error_detail.message[:500])
        if kind not in (*_FIXED, resources.ENDPOINTS) or names == self._names.get(kind):
            return
        validation.within("resource_names", len(names), limits.XDS_TARGETS, "targets")
        is_resuming = kind not in self._names and bool(request.version_info)
        self._names[kind] = names
        of_replicas = names & {resources.REPLICAS[kind]}
        selections, errors = self._select(names - of_replicas)
        served = {*selections, *of_replicas}
        if kind in _FIXED:
            await self._send(kind, map(_FIXED[kind], served), errors)
            return
        for name in self._unsubscribed.keys() - names:
            self._unsubscribed.pop(name).set()
        for name in served - self._unsubscribed.keys():
            self._unsubscribed[name] = ended = asyncio.Event()
            selection = selections.get(name)
            lists = self._ready_members(selection, is_resuming) if selection else self._replicas()
            self._start(self._serve(name, lists, ended))

    def _select(self, names: set[str]) -> tuple[dict[str, Selection], list[pb.ResourceError]]:
        """A bad name fails alone, since all channels of a process may share this stream."""
        selections, errors = {}, []
        for name in sorted(names):
            try:
                selections[name] = resources.selection_of(name, self._call.caller)
            except ServiceError as refusal:
                errors.append(error := pb.ResourceError())
                error.resource_name.name = name
                error.error_detail.code = CODES[refusal.reason].value[0]
                error.error_detail.message = str(refusal)
        return selections, errors

    async def _ready_members(self, selection: Selection, has_list: bool) -> _Lists:
        """A stale list goes only to a client that has none, and never as an empty one."""
        updates = follow_members(self._state, self._watches, selection)
        async with contextlib.aclosing(updates):
            async for update in updates:
                if not update.stale or (update.members and not has_list):
                    has_list = True
                    yield [one.address for one in update.members]

    async def _replicas(self) -> _Lists:
        async with self._watches.follow([self._state.replicas]) as rounds:
            async for _ in rounds:
                if addresses := self._state.replica_addresses():
                    yield addresses

    async def _serve(self, name: str, lists: _Lists, ended: asyncio.Event) -> None:
        """Sends a target's endpoints as they change."""
        addresses: list[Address] = []
        changed = asyncio.Event()

        async def follow() -> None:
            nonlocal addresses
            async with contextlib.aclosing(lists):
                async for latest in lists:
                    addresses = [parse_address(one) for one in latest]
                    changed.set()

        async def send() -> None:
            sent = None
            await changed.wait()
            while True:
                changed.clear()
                now = await host_names.resolved(listed := addresses)
                # If no name resolves, the list is unknown, not empty.
                if now != sent and (now or not listed):
                    await self._send(resources.ENDPOINTS, [resources.endpoints(name, now)])
                    sent = now
                if not now.issuperset(listed):
                    await first_of(changed.wait(), asyncio.sleep(host_names.REFRESH_SECONDS))
                else:
                    await changed.wait()

        await first_of(follow(), send(), ended.wait())

    async def _send(
        self, kind: str, packed: Iterable[any_pb2.Any], errors: Iterable[pb.ResourceError] = ()
    ) -> None:
        version = str(next(self._versions))
        await self._call.send(
            pb.DiscoveryResponse(
                type_url=kind,
                version_info=version,
                nonce=version,
                resources=packed,
                resource_errors=errors,
            )
        )
