"""Serves an app's members as JSON, at once or when they change, as Consul's blocking queries do."""

import asyncio
import contextlib

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from watchbill._shared.values import parse_duration
from watchbill.v1.member_pb2 import MEMBER_STATE_UNSPECIFIED, Member
from watchbill_server import limits
from watchbill_server.api import validation
from watchbill_server.api.member_watch import Update, follow_members
from watchbill_server.api.watches import Watches
from watchbill_server.errors import Reason, ServiceError
from watchbill_server.membership import queries
from watchbill_server.store.member_keys import ROLE_NAMES, STATE_NAMES, STATES, member_key
from watchbill_server.store.replica_lease import ReplicaLease
from watchbill_server.store.state import State
from watchbill_server.util.tasks import first_of
from watchbill_server.web.auth import HttpCall

PARAMETERS = ("role", "state", "template", "after", "wait")
_DEFAULT_WAIT = "60s"


class Members:
    def __init__(self, state: State, replica_lease: ReplicaLease, watches: Watches) -> None:
        self._state = state
        self._replica_lease = replica_lease
        self._watches = watches

    async def list(self, call: HttpCall) -> Response:
        selection, after = _selection(call), call.number("after")
        wait = validation.parsed("wait", parse_duration, call.text("wait") or _DEFAULT_WAIT)
        validation.within("wait", wait, limits.BLOCKING_QUERY_SECONDS, "seconds")
        self._replica_lease.require_healthy()
        updates = follow_members(self._state, self._watches, selection)
        async with contextlib.aclosing(updates):
            update = await anext(updates)
            # A later revision than the store's is from before a restore.
            if not update.stale and self._last_change(selection) <= after <= update.revision:

                async def changed() -> Update | None:
                    return await anext(updates)

                later = await first_of(changed(), _patience(call.request, wait))
                update = later or update
        if update.stale:
            raise ServiceError(
                Reason.STORE_UNAVAILABLE,
                "The list of members is unknown for now. Keep the last one, and ask again shortly.",
            )
        members = [_as_json(one) for one in sorted(update.members, key=member_key)]
        return JSONResponse({"members": members, "revision": update.revision})

    def _last_change(self, selection: queries.Selection) -> int:
        return max(
            self._state.member_changes.last(selection.app, role, state)
            for role in selection.roles
            for state in ([selection.state] if selection.state else STATES.values())
        )


def _selection(call: HttpCall) -> queries.Selection:
    state = call.text("state")
    return queries.Selection(
        validation.app(call.request.path_params["app"], call.caller),
        call.roles(),
        validation.name("template", call.text("template"), optional=True),
        validation.word("state", state, STATES) if state else MEMBER_STATE_UNSPECIFIED,
    )


async def _patience(request: Request, seconds: float) -> None:
    """Waits so long, or until the caller leaves, which must give its token the call back."""

    async def departure() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass

    await first_of(departure(), asyncio.sleep(seconds))


def _as_json(member: Member) -> dict[str, object]:
    return {
        "app": member.app,
        "role": ROLE_NAMES[member.role],
        "address": member.address,
        "state": STATE_NAMES[member.state],
        "labels": dict(member.labels),
        "node_id": member.node_id,
    }
