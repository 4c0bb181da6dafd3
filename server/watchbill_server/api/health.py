"""Handles gRPC's health checks, the one service that needs no credential.

grpcio's own servicer has no limit on watches, and one that is never read holds up all the others.
"""

from collections.abc import AsyncIterator, Iterable
from typing import Any

from grpc_health.v1 import health_pb2 as pb

from watchbill_server import limits
from watchbill_server.api import validation
from watchbill_server.api.calls import Call
from watchbill_server.errors import Reason, ServiceError
from watchbill_server.store.notifier import ChangeNotifier
from watchbill_server.store.replica_lease import ReplicaLease

_Answer = pb.HealthCheckResponse


class HealthHandlers:
    def __init__(
        self,
        services: Iterable[str],
        replica_lease: ReplicaLease,
        notifier: ChangeNotifier,
        most_watches: int,
    ) -> None:
        self._services = ("", *services)
        self._replica_lease = replica_lease
        self._notifier = notifier
        self._most_watches = most_watches
        self._watches = 0

    async def check(self, request: pb.HealthCheckRequest, call: Call) -> _Answer:
        if request.service not in self._services:
            raise ServiceError(
                Reason.SERVICE_NOT_FOUND,
                f"There is no service {request.service[:100]!r}. Leave the name empty.",
            )
        return self._answer(request.service)

    async def list(self, _: Any, call: Call) -> Any:
        """Returns every service's status. Routed only if grpcio's protos have this RPC."""
        statuses = {name: self._answer(name) for name in self._services}
        return pb.HealthListResponse(statuses=statuses)  # type: ignore[attr-defined]

    async def watch(self, request: pb.HealthCheckRequest, call: Call) -> AsyncIterator[_Answer]:
        validation.within("service", request.ByteSize(), limits.HEALTH_WATCH_BYTES, "bytes")
        if self._watches >= self._most_watches:
            raise ServiceError(
                Reason.TOO_MANY_STREAMS,
                f"Open health watches are at the limit of {self._most_watches}. "
                "Close some, or raise streams under [limits].",
            )
        self._watches += 1
        try:
            with self._notifier.subscribe(self._replica_lease) as changes:
                sent = None
                while True:
                    if (answer := self._answer(request.service)) != sent:
                        sent = answer
                        yield answer
                    await changes.next()
        finally:
            self._watches -= 1

    def _answer(self, service: str) -> _Answer:
        if service not in self._services:
            return _Answer(status=_Answer.SERVICE_UNKNOWN)
        return _Answer(
            status=_Answer.SERVING if self._replica_lease.healthy else _Answer.NOT_SERVING
        )
