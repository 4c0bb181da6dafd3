"""Decides whether this replica should lead one cluster, as its machine and its peers change."""

import asyncio
import logging

from watchbill_server.drivers import Driver
from watchbill_server.model import clusters, leadership
from watchbill_server.records.records_pb2 import Ability, ClusterRecord
from watchbill_server.store.state import State

log = logging.getLogger(__name__)


class Candidacy:
    """This replica's eligibility to lead one cluster.

    A replica that lacks a prerequisite leads only as a last resort, to fail jobs with a reason.
    """

    def __init__(
        self,
        state: State,
        driver: Driver,
        record: ClusterRecord,
        place: clusters.HostAffinity,
        *,
        is_only_replica: bool,
    ) -> None:
        self.place = place
        self._state, self._driver, self._record = state, driver, record
        self._name = driver.site.cluster
        self._missing = driver.missing_prerequisite()
        self._expects_peer = not is_only_replica and leadership.has_work(state, self._name)
        """Whether a replica that lacks nothing may be restarting."""
        if self._missing and self._missing not in record.warnings:
            self._log_missing()

    def ability(self) -> Ability:
        is_ready = not self._missing and self._fits()
        return Ability(driver=self._record.driver, missing=self._missing, ready=is_ready)

    async def check_machine(self, replica: str) -> bool:
        """Checks the driver's prerequisites again, and returns whether the result changed."""
        missing = await asyncio.to_thread(self._driver.missing_prerequisite)
        if has_changed := missing != self._missing:
            self._missing = missing
            self._log_missing()
        self._has_able_peer(replica)
        return has_changed

    def may_lead(self, replica: str) -> bool:
        if self.should_resign(replica):
            return False
        is_last_resort = not self._expects_peer or leadership.is_leaderless(self._state, self._name)
        return (not self._missing or is_last_resort) and self._fits()

    def should_resign(self, replica: str) -> bool:
        return bool(self._missing) and self._has_able_peer(replica)

    def _has_able_peer(self, replica: str) -> bool:
        """Returns whether another replica could lead, and remembers that for its restarts."""
        if self._name not in self._state.clusters.rows:
            return False
        has_peer = bool(leadership.candidates(self._state, self._name) - {replica})
        self._expects_peer |= has_peer
        return has_peer

    def _fits(self) -> bool:
        return clusters.can_lead(self._state, self._name, self._record, self.place)

    def _log_missing(self) -> None:
        if self._missing:
            log.warning("This replica cannot drive the cluster %s. %s", self._name, self._missing)
        else:
            log.info("This replica now has what the cluster %s needs.", self._name)
