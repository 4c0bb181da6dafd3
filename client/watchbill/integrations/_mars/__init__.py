"""Registers the cluster back end with Mars or its fork Xorbits.

Every process of theirs imports this, and few of them use it, so gRPC is imported only later.
"""

from __future__ import annotations

import enum
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from watchbill.integrations._mars.member import MemberBackend


class Framework(NamedTuple):
    """The two modules that are needed: the actor library and the cluster service."""

    oscar: Any
    cluster: Any


def register(framework: Framework) -> None:
    class Backend:
        name = "watchbill"

        @staticmethod
        async def create(
            node_role: enum.Enum, lookup_address: str | None, pool_address: str
        ) -> MemberBackend:
            from watchbill.integrations._mars.supervisor import SupervisorBackend
            from watchbill.integrations._mars.worker import WorkerBackend

            if node_role is framework.cluster.NodeRole.SUPERVISOR:
                return await SupervisorBackend.join(framework, lookup_address, pool_address)
            # A supervisor's allocator asks too, as a worker at the supervisor's address.
            return SupervisorBackend.by_address.get(pool_address) or await WorkerBackend.join(
                framework, lookup_address, pool_address
            )

    framework.cluster.backends.register_cluster_backend(Backend)
