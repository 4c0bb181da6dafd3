"""Publishes each cluster's settings in etcd, and warns where replicas disagree on them."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from pydantic import SecretStr

from watchbill._shared.addresses import Address
from watchbill._shared.toml import Table
from watchbill.v1.app_pb2 import Template
from watchbill_server.config import ClusterConfig, QueueSettings, WarmSettings
from watchbill_server.drivers import Driver, Handle
from watchbill_server.drivers.common import RunnerOptions
from watchbill_server.drivers.pool.driver import GrowOptions
from watchbill_server.model import leadership, tags
from watchbill_server.model.jobs import is_connected
from watchbill_server.model.queues import with_queue_defaults
from watchbill_server.records.records_pb2 import (
    Amounts,
    ClusterRecord,
    GrowRecord,
    Installation,
    JobRecord,
    QueueRecord,
    WarmRecord,
)
from watchbill_server.store.state import State, is_slot
from watchbill_server.store.tables import Row, Txn

_MOST_FOREIGN_JOBS = 500


class HostAffinity(NamedTuple):
    """The host and process space that a cluster's jobs are tied to. Empty under a scheduler."""

    host: str = ""
    process_space: str = ""


def describe(
    cluster_id: str, config: ClusterConfig, driver: Driver, advertised: Address
) -> ClusterRecord:
    """Builds the record of a cluster from this replica's config and driver."""
    capabilities = driver.capabilities()
    settings = [
        config.driver_name,
        config.options.model_dump(mode="json", exclude={"driver", "queues"}, exclude_defaults=True),
        {
            name: queue.model_dump(mode="json", exclude_defaults=True)
            for name, queue in config.queues.items()
        },
    ]
    return ClusterRecord(
        id=cluster_id,
        driver=config.driver_name,
        fingerprint=hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:16],
        parameters=_shown(config.options, driver.Options),
        warnings=warnings_of(config, driver, advertised),
        queues={name: describe_queue(queue, driver) for name, queue in config.queues.items()},
        simulated=config.driver.simulated,
        enforces_cpu=capabilities.enforces_cpu,
        enforces_memory=capabilities.enforces_memory,
        largest_host=Amounts(
            cpu=capabilities.cpu, memory_bytes=capabilities.memory_bytes, gpus=capabilities.gpus
        ),
        grow=_describe_grow(config.grow) if config.grow else None,
    )


def warnings_of(config: ClusterConfig, driver: Driver, advertised: Address) -> list[str]:
    return [*driver.warnings(), *(() if config.is_pool else _caveats(driver, advertised))]


def set_foreign_jobs(
    record: ClusterRecord, installation: Installation, seen: Iterable[Handle]
) -> None:
    """Stores in the record those of the listed jobs that are another installation's."""
    jobs = sorted({(one.tag, one.job_id) for one in seen if tags.is_foreign(installation, one.tag)})
    del record.foreign_jobs[:]
    for tag, job_id in jobs[:_MOST_FOREIGN_JOBS]:
        record.foreign_jobs.add(tag=tag, job_id=job_id)
    record.foreign_job_count = len(jobs)


def publish(state: State, replica: str, ours: Mapping[str, ClusterRecord]) -> Iterator[Txn]:
    """Stores this replica's cluster records, unless a live replica has the stored settings.

    So a failover changes no limit. Facts about one machine are published by the cluster's leader.
    """
    for name, record in ours.items():
        stored = state.clusters.get(name)
        if stored == record or replica not in state.replicas.rows:
            continue
        driver = state.leaders.get(leadership.cluster_role(name))
        if stored and stored.fingerprint == record.fingerprint:
            is_alone = len(_replicas_with_config(state, name)) == 1 and not stored.leaderless
            replace = driver.replica == replica if driver else is_alone
        else:
            replace = not stored or not (
                _replicas_with_config(state, name) or _is_tied(state, name, record)
            )
        if replace:
            yield Txn().put(state.clusters, name, record)


def can_lead(state: State, name: str, ours: ClusterRecord, place: HostAffinity) -> bool:
    """Whether this replica has the cluster's driver and queues, and can see all of its jobs."""
    stored = state.clusters.get(name)
    jobs = state.jobs_by_cluster[name].values() if place.process_space else ()
    return (
        stored is not None
        and stored.driver == ours.driver
        and stored.queues.keys() <= ours.queues.keys()
        and all(_can_judge(state, row, place) for row in jobs)
    )


def disagreements(state: State) -> Iterator[str]:
    for name, row in sorted(state.clusters.rows.items()):
        for replica in state.replicas.rows.values():
            if replica.value.clusters.get(name) not in (None, row.value.fingerprint):
                others = (
                    ", ".join(_replicas_with_config(state, name))
                    or "an earlier replica, whose jobs remain"
                )
                yield (
                    f"Replicas disagree about the settings of the cluster {name}: those of "
                    f"{others} count, and those of {replica.value.replica.address} differ. "
                    "Give every replica the same config."
                )


def warnings(state: State) -> Iterator[str]:
    yield from disagreements(state)
    for name in sorted(state.clusters.rows):
        jobs = state.jobs_by_cluster[name].values()
        missing = list(leadership.missing_prerequisites(state, name))
        if leadership.has_leader(state, name):
            said = state.clusters[name].warnings
            yield from (one for one in said if not any(line.endswith(one) for line in missing))
        elif leadership.has_work(state, name):
            yield (why := leadership.explain(state, name))
            missing = [line for line in missing if line not in why]
        yield from missing
        if count := sum(job.value.unrecorded for job in jobs):
            yield (
                f"Jobs in the cluster {name} that are not on record: {count}. "
                "See `watchbill jobs --unrecorded`."
            )


def _can_judge(state: State, row: Row[JobRecord], place: HostAffinity) -> bool:
    """Whether this replica may take a job that it does not see to be gone."""
    job = row.value
    if job.process_space == place.process_space:
        return True
    ranks = range(len(job.node_ids) or 1)
    if any(is_connected(state, row.id, rank) for rank in ranks):
        return False
    # Its host has rebooted, or an operator has cancelled it. A warm slot runs no one's work.
    return job.host == place.host or job.cancelling or is_slot(job)


def _replicas_with_config(state: State, name: str) -> list[str]:
    """The live replicas whose settings for the cluster are the published ones."""
    return sorted(
        row.value.replica.address
        for row in state.replicas.rows.values()
        if row.value.clusters.get(name) == state.clusters[name].fingerprint
    )


def _is_tied(state: State, name: str, record: ClusterRecord) -> bool:
    """Whether jobs tie the cluster to its stored driver. Another would take them to be gone."""
    return bool(state.jobs_by_cluster[name]) and state.clusters[name].driver != record.driver


def _caveats(driver: Driver, advertised: Address) -> Iterator[str]:
    name, capabilities = driver.site.cluster, driver.capabilities()
    if driver.simulated:
        return
    if advertised.is_loopback and not driver.host_bound:
        yield (
            f"The service advertises the loopback address {advertised}, which jobs of the cluster "
            f"{name} on other hosts cannot reach. Start it with --listen 0.0.0.0:PORT, and with "
            "--advertise HOST:PORT if they know this machine by another name."
        )
    enforced = {"cpu": capabilities.enforces_cpu, "memory": capabilities.enforces_memory}
    if missing := " or ".join(resource for resource in enforced if not enforced[resource]):
        yield (
            f"The cluster {name} does not enforce {missing}: no cgroup for that is delegated to "
            "this account. Start the service under `systemd-run --user --scope -p Delegate=yes` "
            "to have one."
        )


def _shown(settings: Table, model: type[Table]) -> dict[str, str]:
    """Returns the settings that `model` declares, as text, without its secrets."""
    public = {
        name
        for name, field in model.model_fields.items()
        if field.repr and not isinstance(getattr(settings, name), SecretStr)
    }
    return {
        name: value if isinstance(value, str) else json.dumps(value)
        for name, value in settings.model_dump(mode="json", include=public).items()
        if value not in (None, "", [], {})
    }


def describe_queue(queue: QueueSettings, driver: Driver) -> QueueRecord:
    record = QueueRecord(
        per_node=Amounts(cpu=queue.max_cpu, memory_bytes=queue.max_memory, gpus=queue.max_gpus),
        total=Amounts(
            nodes=queue.total_nodes,
            cpu=queue.total_cpu,
            memory_bytes=queue.total_memory,
            gpus=queue.total_gpus,
        ),
        max_walltime=queue.max_walltime,
        default_walltime=queue.default_walltime,
        interface=queue.interface,
        parameters=_shown(queue, driver.QueueOptions),
        watchbill_command=(
            queue if isinstance(queue, RunnerOptions) else RunnerOptions()
        ).watchbill(),
    )
    if (warm := queue.warm).count:
        template = with_queue_defaults(_template_of(warm), record)
        record.warm.CopyFrom(WarmRecord(count=warm.count, template=template, idle=warm.idle or 0))
    return record


def _describe_grow(grow: GrowOptions) -> GrowRecord:
    record = GrowRecord(template=_template_of(grow), max_hosts=grow.max_hosts, idle=grow.idle)
    record.template.queue = grow.queue.strip()
    return record


def _template_of(size: WarmSettings | GrowOptions) -> Template:
    template = Template(
        **size.model_dump(include={"cpu", "gpus", "image", "account", "qos"}),
        memory_bytes=size.memory,
    )
    if size.walltime:
        template.walltime.FromMilliseconds(int(size.walltime * 1000))
    return template
