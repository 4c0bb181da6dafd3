"""Builds each configured cluster's driver, publishes its settings, and runs its controller."""

import asyncio
import contextlib
import logging
import socket
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import cast

from watchbill._shared.addresses import parse_address
from watchbill.runner.v1.runner_pb2 import Ticket
from watchbill_server.access.credentials import cluster_secret
from watchbill_server.config import Config
from watchbill_server.controllers.cluster import log_upkeep, warm_pool
from watchbill_server.controllers.cluster.controller import ClusterController
from watchbill_server.controllers.cluster.job_sync import PlanConfig
from watchbill_server.drivers import Driver, DriverError, RefusedError, Site
from watchbill_server.drivers.discovery import Partitions, queues_for
from watchbill_server.drivers.log_folder import LogFolder
from watchbill_server.drivers.shared_folder import SharedFolder
from watchbill_server.errors import StartupError
from watchbill_server.model import clusters, leadership, tags
from watchbill_server.model.jobs import job_of
from watchbill_server.records.records_pb2 import Ability, ClusterRecord
from watchbill_server.replica.candidacy import Candidacy
from watchbill_server.replica.queue_discovery import QueueDiscovery
from watchbill_server.replica.timed_driver import TimedDriver
from watchbill_server.runners import tickets
from watchbill_server.scheduling import leaderless, warm_slots
from watchbill_server.scheduling.feasibility import FeasibilityChecker
from watchbill_server.store.election import Leadership, run_as_leader
from watchbill_server.store.replica_lease import ReplicaLease, process_space
from watchbill_server.store.store import Store
from watchbill_server.store.tables import Txn
from watchbill_server.util.files import private_folder
from watchbill_server.util.tasks import forever, running

log = logging.getLogger(__name__)

_SLOTS_END_WITHIN = 10.0
_CHECK_MACHINE_EVERY = 2.0
_DISCOVER_EVERY = 60.0
_FOREIGN_JOBS_A_SECOND = 10
"""Another installation's jobs may change all the time, so a long list is stored less often."""


class ClusterManager:
    def __init__(
        self,
        store: Store,
        config: Config,
        state_dir: Path,
        ticket: Ticket,
        discovery: QueueDiscovery,
        *,
        is_only_replica: bool,
    ) -> None:
        """`ticket` has what all jobs share, and this replica as its one server."""
        self._store = store
        self._config = config
        self._ticket = ticket
        self._advertised = parse_address(ticket.servers[0])
        self._is_only_replica = is_only_replica
        self._discovery = discovery
        self._queues = {name: dict(cluster.queues) for name, cluster in config.clusters.items()}
        """Shared with the drivers, which thus see the queues that are discovered."""
        installation = store.state.installation
        drivers = {
            name: cluster.driver(
                Site(
                    cluster=name,
                    tag_prefix=tags.tag_prefix(installation, name),
                    folder=private_folder(state_dir / "clusters" / name),
                    options=cluster.options,
                    queues=self._queues[name],
                    stop_grace=config.settings.stop_grace,
                    secret=cluster_secret(store.state, name),
                )
            )
            for name, cluster in config.clusters.items()
        }
        self._drivers = {name: cast(Driver, TimedDriver(one)) for name, one in drivers.items()}
        scheduled = {
            name for name, one in drivers.items() if isinstance(one, Driver) and not one.host_bound
        }
        self.feasibility = FeasibilityChecker(store.state, self._drivers, scheduled)
        self.log_folders = {
            name: LogFolder(SharedFolder(driver.shared_folder, driver.site.tag_prefix).logs)
            for name, driver in drivers.items()
            if driver.shared_folder
        }
        self.records = {
            name: clusters.describe(
                tags.cluster_id(installation, name),
                config.clusters[name],
                driver,
                self._advertised,
            )
            for name, driver in self._drivers.items()
        }
        for name in discovery.schedulers:
            self._add_queues(name, discovery.found.get(name) or self._stored_partitions(name))
        self._check_warm_slots()
        here = clusters.HostAffinity(socket.gethostname(), process_space())
        self._candidacies = {
            name: Candidacy(
                store.state,
                driver,
                self.records[name],
                here if driver.host_bound else clusters.HostAffinity(),
                is_only_replica=is_only_replica,
            )
            for name, driver in self._drivers.items()
        }

    def abilities(self) -> dict[str, Ability]:
        return {name: candidacy.ability() for name, candidacy in self._candidacies.items()}

    async def end_warm_slots(self, replica_lease: ReplicaLease) -> None:
        """On a cluster's last replica, waits while the controller ends the warm slots."""
        state = self._store.state

        def are_gone() -> bool:
            return not any(
                state.slots_by_cluster[name] and warm_pool.is_closing(state, name)
                for name in self._drivers
            )

        keeps_some = any(q.warm.count for one in self.records.values() for q in one.queues.values())
        if keeps_some and replica_lease.healthy:
            await replica_lease.announce_stop()
            if not await state.notifier.until(are_gone, state.jobs, timeout=_SLOTS_END_WITHIN):
                log.warning("Some warm slots have not ended yet. They do within 10 minutes.")

    async def discover_queues(self, replica: str) -> bool:
        """Publishes new partitions as queues. Returns whether any cluster discovers them."""
        if not self._discovery.schedulers:
            return False
        await self._discovery.wait(self._discovery.begin())
        for name, found in self._discovery.found.items():
            self._add_queues(name, found)
        await self.publish(replica)
        return True

    def _add_queues(self, name: str, found: Partitions) -> None:
        """Adds queues, but takes none away. The fingerprint is the config's, and so stays."""
        queues, record, cluster = (
            self._queues[name],
            self.records[name],
            self._config.clusters[name],
        )
        partitions, record.default_queue = queues_for(found, cluster.partitions())
        for queue in partitions.keys() - queues.keys():
            queues[queue] = cluster.queue_on(partitions[queue])
            record.queues[queue].CopyFrom(
                clusters.describe_queue(queues[queue], self._drivers[name])
            )

    def _stored_partitions(self, name: str) -> Partitions:
        """Returns those last seen, so that nodes keep their queues while a scheduler is down."""
        stored = self._store.state.clusters.get(name) or ClusterRecord()
        found = {
            queue: queue
            for queue, settings in stored.queues.items()
            if settings.parameters.get("partition") == queue
        }
        return Partitions(tuple(found), found.get(stored.default_queue, ""))

    def _check_warm_slots(self) -> None:
        for name, driver in self._drivers.items():
            tag = tags.new_tag(self._store.state.installation, name)
            for queue, settings in self.records[name].queues.items():
                request = warm_slots.as_request(f"{name}/{queue}", settings.warm)
                try:
                    if settings.warm.count:
                        driver.render(job_of(request, tag, ticket=""))
                except RefusedError as error:
                    raise StartupError(f"clusters.{name}.queues.{queue}.warm: {error}") from None

    async def publish(self, replica: str) -> None:
        state = self._store.state

        def removals() -> Iterator[Txn]:
            for name in state.clusters.rows:
                if replica in state.replicas.rows and not leadership.configured(state, name):
                    yield leaderless.mark(state, name, leaderless=True)

        await self._store.transact_all(lambda: clusters.publish(state, replica, self.records))
        # With no other replica that could be restarting, there is nothing to wait for.
        if self._is_only_replica:
            await self._store.transact_all(removals)

    async def run(self, replica_lease: ReplicaLease) -> None:
        state = self._store.state
        logged: set[str] = set()

        async def step() -> None:
            await self.publish(replica_lease.id)
            current = set(clusters.disagreements(state))
            for warning in sorted(current - logged):
                log.warning(warning)
            logged.clear()
            logged.update(current)
            await changes.next(timeout=1)

        async def discover() -> None:
            await asyncio.sleep(_DISCOVER_EVERY)
            await self.discover_queues(replica_lease.id)

        loops = [self._campaign(name, replica_lease) for name in self._drivers]
        if self._discovery.schedulers:
            loops.append(forever("queue discovery", discover))
        with state.notifier.subscribe(state.replicas, state.clusters) as changes:
            async with running(*loops):
                await forever("cluster settings", step)

    async def _campaign(self, name: str, replica_lease: ReplicaLease) -> None:
        """Stands for election as the cluster's leader, and runs its controller while leading."""
        driver, settings = self._drivers[name], self._config.settings
        cluster, candidacy = self._config.clusters[name], self._candidacies[name]
        plan_config = PlanConfig(
            cluster=name,
            place=candidacy.place,
            simulated=driver.simulated,
            settle_time=driver.settle_time,
            lost_after=settings.lost_after,
            give_up_after=settings.give_up_after,
            stop_grace=settings.stop_grace,
            is_pool=cluster.is_pool,
        )

        async def reconcile(lead: Leadership) -> None:
            log.info("This replica drives the cluster %s.", name)
            ticket = partial(tickets.issue, self._store.state, self._ticket, settings, driver)
            listing = forever(f"foreign jobs of {name}", lambda: self._list_foreign(name))
            async with running(listing) as start:
                if logs := self.log_folders.get(name):
                    start(log_upkeep.keep_within(self._store.state, name, logs, settings.limits))
                await ClusterController(
                    self._store, lead, driver, plan_config, ticket, self.feasibility
                ).run()

        async def check_machine() -> None:
            if await candidacy.check_machine(replica_lease.id):
                warnings = clusters.warnings_of(cluster, driver, self._advertised)
                self.records[name].warnings[:] = warnings
            replica_lease.set_ability(name, candidacy.ability())

        async with running(
            forever(f"prerequisites of {name}", check_machine, _CHECK_MACHINE_EVERY)
        ):
            await run_as_leader(
                self._store,
                replica_lease,
                leadership.cluster_role(name),
                reconcile,
                eligible=lambda: candidacy.may_lead(replica_lease.id),
                should_resign=lambda: candidacy.should_resign(replica_lease.id),
            )

    async def _list_foreign(self, name: str) -> None:
        """Updates our record of the cluster, which `run` publishes."""
        driver, record = self._drivers[name], self.records[name]
        # The controller reports a scheduler that does not answer.
        with contextlib.suppress(DriverError):
            seen = await driver.foreign_jobs()
            clusters.set_foreign_jobs(record, self._store.state.installation, seen)
        rest = len(record.foreign_jobs) / _FOREIGN_JOBS_A_SECOND
        await asyncio.sleep(max(driver.foreign_poll_interval, rest))
