"""The clusters in a replica's config: their drivers, published settings and reconcilers."""

import base64
import logging
import socket
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any

from watchbill._addresses import parse_address
from watchbill.runner.v1.runner_pb2 import Ticket
from watchbill_server import metrics
from watchbill_server.access.credentials import cluster_secret, job_token
from watchbill_server.allocation import clusters, tags, warming
from watchbill_server.allocation.plan import Rules
from watchbill_server.allocation.reconciler import Reconciler
from watchbill_server.allocation.requests import job_of
from watchbill_server.allocation.scout import Scout
from watchbill_server.config import Config
from watchbill_server.drivers import RefusedError, Site
from watchbill_server.errors import StartupError
from watchbill_server.files import private_folder
from watchbill_server.store.election import Term, serve_duty
from watchbill_server.store.presence import Presence, process_space
from watchbill_server.store.state import is_slot
from watchbill_server.store.store import Store
from watchbill_server.tasks import forever, running

log = logging.getLogger(__name__)

_SLOTS_END_WITHIN = 10.0

_SLOT_PATIENCE = 600
"""Seconds that an unused warm slot outlasts the service."""


class Fleet:
    def __init__(self, store: Store, config: Config, state_dir: Path, ticket: Ticket) -> None:
        """`ticket` has what all jobs share, and this replica as its one server."""
        self._store = store
        self._config = config
        self._ticket = ticket
        installation = store.state.installation
        self._drivers = {
            name: cluster.driver(
                Site(
                    cluster=name,
                    tag_prefix=tags.tag_prefix(installation, name),
                    folder=private_folder(state_dir / "clusters" / name),
                    options=cluster.options,
                    queues=cluster.queues,
                    stop_grace=config.settings.stop_grace,
                    secret=cluster_secret(store.state, name),
                )
            )
            for name, cluster in config.clusters.items()
        }
        for name, driver in self._drivers.items():
            metrics.time_scheduler(name, driver)
        self.scout = Scout(store.state, self._drivers)
        self.records = {
            name: clusters.describe(
                tags.cluster_id(installation, name),
                config.clusters[name],
                driver,
                parse_address(ticket.servers[0]),
            )
            for name, driver in self._drivers.items()
        }
        self._check_warm_slots()

    async def end_warm_slots(self, presence: Presence) -> None:
        """If this is a cluster's last replica, waits while its reconciler ends them."""
        state = self._store.state

        def are_gone() -> bool:
            return not any(
                state.slots_by_cluster[name] and warming.is_closing(state, name)
                for name in self._drivers
            )

        keeps_some = any(q.warm.count for one in self.records.values() for q in one.queues.values())
        if keeps_some and presence.healthy:
            await presence.announce_stop()
            if not await state.notices.until(are_gone, state.jobs, timeout=_SLOTS_END_WITHIN):
                log.warning("Some warm slots have not ended yet. They do within 10 minutes.")

    def _check_warm_slots(self) -> None:
        for name, driver in self._drivers.items():
            tag = tags.new_tag(self._store.state.installation, name)
            for queue, settings in self.records[name].queues.items():
                request = warming.as_request(f"{name}/{queue}", settings.warm)
                try:
                    if settings.warm.count:
                        driver.render(job_of(request, tag, ticket=""))
                except RefusedError as error:
                    raise StartupError(f"clusters.{name}.queues.{queue}.warm: {error}") from None

    async def publish(self, replica: str) -> None:
        await self._store.transact_all(
            lambda: clusters.publish(self._store.state, replica, self.records)
        )

    async def run(self, presence: Presence) -> None:
        state = self._store.state
        said: set[str] = set()

        async def step() -> None:
            await self.publish(presence.id)
            current = set(clusters.disagreements(state))
            for warning in sorted(current - said):
                log.warning(warning)
            said.clear()
            said.update(current)
            await changes.next(timeout=5)

        with state.notices.subscribe(state.replicas, state.clusters) as changes:
            async with running(*(self._drive(name, presence) for name in self._drivers)):
                await forever("cluster settings", step)

    def _drive(self, name: str, presence: Presence) -> Coroutine[Any, Any, None]:
        driver, settings = self._drivers[name], self._config.settings
        here = clusters.Place(socket.gethostname(), process_space())
        rules = Rules(
            cluster=name,
            place=here if driver.host_bound else clusters.Place(),
            simulated=driver.simulated,
            settle_time=driver.settle_time,
            lost_after=settings.lost_after,
            give_up_after=settings.give_up_after,
            stop_grace=settings.stop_grace,
        )

        def eligible() -> bool:
            return clusters.can_drive(self._store.state, name, self.records[name], rules.place)

        async def reconcile(term: Term) -> None:
            log.info("This replica drives the cluster %s.", name)
            ticket = self._ticket_maker(host_bound=driver.host_bound)
            await Reconciler(self._store, term, driver, rules, ticket, self.scout).run()

        return serve_duty(self._store, presence, clusters.cluster_duty(name), reconcile, eligible)

    def _ticket_maker(self, *, host_bound: bool) -> Callable[[str], str]:
        def make(tag: str) -> str:
            state = self._store.state
            ticket = Ticket(credential=job_token(state, tag))
            ticket.MergeFrom(self._ticket)
            ticket.servers.extend(set(state.replica_addresses()) - set(ticket.servers))
            if not host_bound:
                ticket.ClearField("client_file")
            if is_slot(state.jobs[tag]):
                ticket.give_up_unassigned.FromSeconds(_SLOT_PATIENCE)
            return base64.b64encode(ticket.SerializeToString()).decode()

        return make
