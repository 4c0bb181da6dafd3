"""Keeps a cluster's shared folder current: the service's addresses, and no needless reports."""

import asyncio

from watchbill_server.drivers import Driver
from watchbill_server.drivers.shared_folder import SharedFolder
from watchbill_server.errors import Reason, StoreError
from watchbill_server.store.state import State
from watchbill_server.util.files import why_unwritable
from watchbill_server.util.tasks import forever

_LOOK_EVERY = 10.0
_PAUSE = 0.25


async def keep_current(state: State, driver: Driver, folder: SharedFolder) -> None:
    """A report stays until its job's record is gone, so no crash of the service loses it."""
    cluster, jobs = driver.site.cluster, state.jobs_by_cluster

    async def step() -> None:
        # Listed before the records are read, since a job is recorded before it can report.
        names = await asyncio.to_thread(folder.report_names)
        if needless := [name for name, tag in names.items() if tag not in jobs[cluster]]:
            await asyncio.to_thread(folder.remove, needless)
        # Runners on the service's own host read client.json.
        if not driver.host_bound:
            addresses = state.replica_addresses() if jobs[cluster] else []
            try:
                await asyncio.to_thread(folder.publish, addresses)
            except OSError as error:
                why = why_unwritable(folder.address_file.parent, error)
                raise StoreError(Reason.STORE_UNAVAILABLE, why) from None
        await changes.next(timeout=_LOOK_EVERY)

    with state.notifier.subscribe(state.replicas, jobs.topic(cluster)) as changes:
        await forever(f"shared folder of {cluster}", step, _PAUSE)
