"""What `watchbill doctor` makes of what it has seen. Nothing here does I/O."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from watchbill import Cluster, Host, Node, NodeState, Queue, Status, WatchbillError
from watchbill._shared.addresses import parse_address
from watchbill._transport.grpc_errors import STARTED_ELSEWHERE
from watchbill_server.commands import etcd_fixes

_ABOUT_ACCOUNTS = re.compile(r"(?<!service)(?<!service )account|project|qos", re.IGNORECASE)
# A scheduler may take a job and hold it for good. Other reasons that name an account are quotas.
_HELD_FOR_ACCOUNT = re.compile(
    r"invalid ?(account|qos)|(account|qos) ?not ?(allowed|known|permitted)", re.IGNORECASE
)
_ASK_SCHEDULER = (
    "Check the cluster's settings, and that the scheduler answers the service's account on its "
    "machine. A batch scheduler's commands must be on the service's PATH."
)


@dataclass(frozen=True)
class Finding:
    check: str
    subject: str
    outcome: Literal["ok", "warning", "failed"]
    cause: str
    """A stable code. Empty if all is well."""
    message: str
    cure: str = ""
    """Empty if the message holds it."""


class Surroundings(NamedTuple):
    """What is known of a queue apart from its job."""

    queue: str
    advertised: Sequence[str]
    has_hosts: bool


def of_unreachable_service(error: WatchbillError, *, is_optional: bool) -> Finding:
    """A config is often checked before its service is started."""
    if is_optional and error.reason in ("NOT_RUNNING", "NOT_CONFIGURED"):
        message = "No service is running, so no job was sent."
        cure = "Start `watchbill serve --config FILE`, and run this again."
        if STARTED_ELSEWHERE in str(error):
            message, cure = f"No job was sent: {error}", ""
        return Finding("service", "", "warning", "service_not_running", message, cure)
    return Finding("service", "", "failed", "service_unreachable", str(error))


def of_service(status: Status) -> Iterator[Finding]:
    if not status.store.healthy:
        message = " ".join(["It is out of touch with etcd.", *status.warnings])
        cure = "" if status.store.embedded else "Check that etcd is running."
        yield Finding("service", "", "failed", "store_unreachable", message, cure)
        return
    where = ", ".join(f"{replica.address} on {replica.host}" for replica in status.replicas)
    yield Finding("service", "", "ok", "", f"watchbill {status.version} serves at {where}.")
    yield of_etcd(status.store.version, embedded=status.store.embedded)


def of_etcd(version: str, *, embedded: bool) -> Finding:
    faults = etcd_fixes.unfixed_faults(version)
    if faults == []:
        return Finding("etcd", "", "ok", "", f"Version {version} has every fix known here.")
    cure = f"For a deployment, run {etcd_fixes.RECOMMENDED} or newer."
    if embedded:
        cure += " Back up first, then set `program` under [etcd], one minor version at a time."
    if faults is None:
        message = f"Nothing is known of the version {version!r}."
        return Finding("etcd", "", "warning", "etcd_unknown", message, cure)
    message = f"Version {version} lacks the fixes for: {'; '.join(faults)}."
    return Finding("etcd", "", "warning", "etcd_outdated", message, cure)


def of_service_warnings(status: Status, clusters: Sequence[Cluster]) -> Iterator[Finding]:
    of_clusters = {warning for cluster in clusters for warning in cluster.warnings}
    for warning in status.warnings:
        if warning not in of_clusters:
            yield Finding("service", "", "warning", "service_warning", warning)


def of_cluster_warnings(cluster: str, warnings: Sequence[str]) -> Iterator[Finding]:
    for warning in warnings:
        yield Finding("cluster", cluster, "warning", "cluster_warning", warning)


def of_drift(configured: Collection[str], clusters: Sequence[Cluster]) -> Iterator[Finding]:
    served = {queue.name for cluster in clusters for queue in cluster.queues}
    if missing := ", ".join(sorted(set(configured) - served)):
        message = f"The running service does not have {missing}; what follows is about its own."
        cure = "Restart it with this config."
        yield Finding("config", "", "warning", "config_not_in_use", message, cure)


def of_hosts(cluster: str, available: Sequence[bool], driver: str) -> Finding:
    if not available and driver == "kubernetes":
        message = "No host is shown, so a request that none could hold is not refused."
        cure = "Let the service's account list nodes, and check the queues' nodeSelector."
        return Finding("hosts", cluster, "warning", "hosts_unknown", message, cure)
    if not any(available):
        message = f"None of the {len(available)} hosts that its queues reach takes jobs."
        cure = "Check the queues' settings against the scheduler's, and the state of its hosts."
        return Finding("hosts", cluster, "failed", "no_hosts", message, cure)
    return Finding("hosts", cluster, "ok", "", f"{sum(available)} of {len(available)} take jobs.")


def of_silent_scheduler(cluster: str, words: str) -> Finding:
    # The service's own advice is to run this very command.
    message = re.sub(r" Run `watchbill doctor.*", "", words)
    return Finding("hosts", cluster, "failed", "scheduler_failed", message, _ASK_SCHEDULER)


def surroundings(queue: Queue, status: Status, hosts: Sequence[Host]) -> Surroundings:
    has_hosts = any(host.available and queue.name in host.queues for host in hosts)
    return Surroundings(queue.name, [replica.address for replica in status.replicas], has_hosts)


def of_refusal(queue: str, words: str) -> Finding:
    if _ABOUT_ACCOUNTS.search(words.replace(queue, "")):
        cure = (
            "Set the queue's `account` and `qos` in the service's config to ones that the "
            "service's user may use there."
        )
        return Finding("job", queue, "failed", "wrong_account", words, cure)
    cure = "Mend the queue's settings in the service's config, so that a job of one CPU fits."
    return Finding("job", queue, "failed", "refused", words, cure)


def of_unsent_job(queue: str, error: WatchbillError) -> Finding:
    if error.code == "PERMISSION_DENIED":
        return Finding("job", queue, "warning", "not_permitted", f"None was sent. {error}")
    if error.reason == "EXCEEDS_QUEUE":
        return of_refusal(queue, str(error))
    return Finding("job", queue, "failed", "not_sent", str(error))


def is_running_unheard(node: Node) -> bool:
    return node.reason == "waiting_for_runner" and not node.host


def is_settled(node: Node) -> bool:
    return node.state is NodeState.READY or node.state.ended


def of_job(node: Node, around: Surroundings) -> Finding:
    """`node` has settled, or its time is up."""
    queue = around.queue
    if node.state is NodeState.READY or (node.reason == "exited" and node.exit_code == 0):
        did = "was simulated on" if node.simulated else "called back from"
        return Finding("job", queue, "ok", "", f"Job {node.job_id} {did} {node.host}.")
    if node.reason == "submit_refused":
        return of_refusal(queue, node.message)
    if not node.host and node.reason in ("waiting_for_runner", "lost", "walltime"):
        return _of_silence(node, around)
    if not node.host and node.reason == "job_ended":
        cure = (
            "Install watchbill on the compute hosts, at the path that the service has it, or set "
            "the queue's `runner_command` or `setup` so that it starts there."
        )
        message = f"Job {node.job_id} ended before its runner called.{_last_words(node)}"
        return Finding("job", queue, "failed", "runner_not_started", message, cure)
    if node.state.ended:
        message = f"Job {node.job_id} ended ({node.reason}). {node.message}{_last_words(node)}"
        return Finding("job", queue, "failed", "job_failed", message)
    return _of_waiting(node, around)


def _of_silence(node: Node, around: Surroundings) -> Finding:
    where = ", ".join(around.advertised)
    message = f"Job {node.job_id} ran, and its runner never called the service at {where}."
    if all(parse_address(address).is_loopback for address in around.advertised):
        message += " No other host can reach a loopback address."
        cure = (
            "Start `watchbill serve` with --listen 0.0.0.0:PORT and --advertise HOST:PORT, "
            "where HOST is this machine as the compute hosts know it."
        )
        return Finding("job", around.queue, "failed", "loopback_advertised", message, cure)
    cure = (
        "Give `watchbill serve --advertise` an address that the compute hosts can resolve and "
        "reach, and open its port to them. If Python is slow to start there, raise --timeout."
    )
    return Finding("job", around.queue, "failed", "no_route", message, cure)


def _of_waiting(node: Node, around: Surroundings) -> Finding:
    queue = around.queue
    if _HELD_FOR_ACCOUNT.search(node.scheduler_reason):
        return of_refusal(queue, node.message)
    if node.reason in ("scheduler_unreachable", "submit_unconfirmed"):
        return Finding("job", queue, "failed", "scheduler_failed", node.message, _ASK_SCHEDULER)
    if node.reason == "scheduler_state_unknown":
        cure = "Look that state up in the scheduler's manual, and read the scheduler's log."
        return Finding("job", queue, "failed", "job_stuck", node.message, cure)
    if node.scheduler_reason.startswith(("ErrImagePull", "ImagePullBackOff")):
        cure = "Check the queue's `image`, and the registry's credential."
        return Finding("job", queue, "failed", "job_stuck", node.message, cure)
    if node.reason == "waiting_for_driver":
        cure = "See `watchbill status` for whether a replica drives the cluster."
        return Finding("job", queue, "failed", "not_submitted", node.message, cure)
    if node.reason == "waiting_for_scheduler" and not around.has_hosts:
        message = f"No host of this queue takes jobs. {node.message}"
        cure = f"See `watchbill hosts {queue.partition('/')[0]}`, and ask the site's operators."
        return Finding("job", queue, "failed", "no_hosts", message, cure)
    cure = "Run this again once there is room, or with a longer --timeout."
    if node.reason in ("waiting_for_quota", "waiting_for_scheduler"):
        message = f"The job did not start in time, so its call back is untested. {node.message}"
        return Finding("job", queue, "warning", "queue_full", message, cure)
    message = f"The job did not finish in time. {node.message}"
    return Finding("job", queue, "warning", "too_slow", message, "Give a longer --timeout.")


def _last_words(node: Node) -> str:
    code = "" if node.exit_code is None else f" Its exit code is {node.exit_code}."
    said = f" The scheduler says: {node.scheduler_reason}." if node.scheduler_reason else ""
    output = f" Its output ends:\n{node.log_tail.strip()}" if node.log_tail.strip() else ""
    return code + said + output
