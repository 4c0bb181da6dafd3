"""Handles ClusterService's RPCs that register, list and watch members."""

import contextlib
from collections.abc import AsyncIterator
from itertools import zip_longest

from watchbill.v1 import cluster_pb2 as pb
from watchbill.v1 import member_pb2
from watchbill.v1.member_pb2 import Member
from watchbill_server.api import paging, validation
from watchbill_server.api.calls import Call
from watchbill_server.api.member_watch import follow_members
from watchbill_server.api.watches import Reading, Watches
from watchbill_server.membership import queries
from watchbill_server.membership.connections import peer_of
from watchbill_server.membership.sessions import Session, SessionOptions, Sessions
from watchbill_server.store.member_keys import STATES, member_key
from watchbill_server.store.store import Store

_DEFAULT_TTL = 10.0
_DEFAULT_GRACE = 0.1
_STATES = tuple(STATES.values())
_SUPERVISORS = (member_pb2.ROLE_SUPERVISOR,)


class MemberHandlers:
    def __init__(self, store: Store, sessions: Sessions, watches: Watches) -> None:
        self._store = store
        self._state = store.state
        self._sessions = sessions
        self._watches = watches

    async def register(self, call: Call) -> None:
        async with contextlib.aclosing(call.messages()) as messages:
            member, options = _checked_join(await anext(messages, None), call)
            async with self._sessions.join(member, options, call.end) as session:
                await call.post(answer := _answer(session, member.state))
                async for message in messages:
                    connected = self._sessions.on_heartbeat(session)
                    match message.WhichOneof("action"):
                        case "join":
                            raise validation.invalid("join", "it came twice; send it once a stream")
                        case "state":
                            state = validation.one_of("state", message.state, _STATES)
                            await self._sessions.set_state(session, state)
                            await call.post(answer := _answer(session, state))
                        case "goodbye":
                            await self._sessions.leave(session)
                            await call.post(_answer(session, member_pb2.MEMBER_STATE_UNSPECIFIED))
                            return
                        case _ if connected:
                            await call.post(answer)
                    del message  # Thousands of idle streams would each keep one.

    async def get_supervisors(
        self, request: pb.GetSupervisorsRequest, call: Call
    ) -> pb.GetSupervisorsResponse:
        app = validation.app(request.app, call.caller)
        await self._store.sync()
        return pb.GetSupervisorsResponse(
            addresses=queries.supervisor_addresses(
                self._state, app, include_starting=request.include_starting
            ),
            revision=self._state.revision,
            stale=queries.is_stale(self._state, app, _SUPERVISORS),
        )

    def watch_supervisors(
        self, request: pb.WatchSupervisorsRequest, call: Call
    ) -> AsyncIterator[bytes]:
        app, state = validation.app(request.app, call.caller), self._state

        def read() -> Reading:
            addresses = queries.supervisor_addresses(
                state, app, include_starting=request.include_starting
            )
            stale = self._watches.stale or queries.is_stale(state, app, _SUPERVISORS)
            message = pb.WatchSupervisorsResponse(addresses=addresses, stale=stale)
            content = message.SerializeToString()
            message.revision = state.revision
            return Reading(content, message.SerializeToString())

        topics = queries.topics(state, app, _SUPERVISORS)
        return self._watches.share((app, request.include_starting), topics, read)

    async def list_members(
        self, request: pb.ListMembersRequest, call: Call
    ) -> pb.ListMembersResponse:
        app, roles = validation.app(request.app, call.caller), _roles(request.role)
        state = self._state
        await self._store.sync()
        members, token = paging.ordered_page(
            request,
            lambda after: state.ordered_members.after((app, request.role), after),
            lambda row: queries.member_at(state, member_key(row.value)) or row.value,
        )
        return pb.ListMembersResponse(
            members=members,
            next_page_token=token,
            revision=state.revision,
            stale=queries.is_stale(state, app, roles),
        )

    async def watch_members(
        self, request: pb.WatchMembersRequest, call: Call
    ) -> AsyncIterator[pb.WatchMembersResponse]:
        app, roles = validation.app(request.app, call.caller), _roles(request.role)
        template = validation.name("template", request.template, optional=True)
        updates = follow_members(
            self._state, self._watches, queries.Selection(app, roles, template)
        )
        async with contextlib.aclosing(updates):
            async for update in updates:
                pieces = list(
                    zip_longest(paging.parts(update.changed), paging.parts(update.removed))
                )
                for number, (some_members, some_removed) in enumerate(pieces, 1):
                    yield pb.WatchMembersResponse(
                        members=some_members,
                        removed=some_removed,
                        snapshot=update.snapshot,
                        more=number < len(pieces),
                        revision=update.revision,
                        stale=update.stale,
                    )


def _roles(role: member_pb2.Role.ValueType) -> tuple[member_pb2.Role.ValueType, ...]:
    return (validation.one_of("role", role, queries.ROLES),) if role else queries.ROLES


def _answer(session: Session, state: member_pb2.MemberState.ValueType) -> bytes:
    answer = pb.RegisterResponse(
        session_id=session.claim.session.session_id, state=state, pings=bool(session.pings_from)
    )
    answer.heartbeat_interval.FromMilliseconds(int(session.options.heartbeat_interval * 1000))
    return answer.SerializeToString()


def _checked_join(first: pb.RegisterRequest | None, call: Call) -> tuple[Member, SessionOptions]:
    if first is None or not first.HasField("join"):
        raise validation.invalid("join", "it is missing; send it as the stream's first message")
    join = first.join
    member = Member(
        app=validation.app(join.app, call.caller),
        role=validation.one_of("role", join.role or member_pb2.ROLE_SUPERVISOR, queries.ROLES),
        address=validation.address("address", join.address),
        state=validation.one_of("state", join.state or member_pb2.MEMBER_STATE_STARTING, _STATES),
        labels=validation.labels(join.labels),
        node_id=call.caller.node_id,
    )
    grace = validation.duration(join, "reconnect_grace", least=0, most=3600)
    options = SessionOptions(
        ttl=validation.duration(join, "ttl", least=0.5, most=3600) or _DEFAULT_TTL,
        reconnect_grace=_DEFAULT_GRACE if grace is None else grace,
        session_id=validation.identifier("session_id", join.session_id),
        request_id=validation.identifier("request_id", join.request_id),
        attempt=join.attempt,
        pings_from=peer_of(call.context.peer()) if join.pings else None,
    )
    if join.pings and options.ttl < _DEFAULT_TTL:
        raise validation.invalid(
            "ttl", f"with pings it must be {_DEFAULT_TTL:g} s or more; raise it, or leave out pings"
        )
    return member, options
