"""Turns what `watchbill doctor` observed into findings. Does no I/O."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from watchbill import Cluster, Host, Node, NodeState, Queue, Status, WatchbillError
from watchbill._shared.addresses import parse_address
from watchbill._transport.grpc_errors import STARTED_ELSEWHERE
from watchbill_server.commands import etcd_fixes
from watchbill_server.reasons import NodeReason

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
    """A hint at what to do, unless the message has it. The name is a public --json field."""


class QueueContext(NamedTuple):
    """The facts about a queue that help to explain its test job's outcome."""

    queue: str
    advertised: Sequence[str]
    has_hosts: bool


def of_unreachable_service(error: WatchbillError, *, is_optional: bool) -> Finding:
    """Reports no service: only a warning if optional, as when a config is checked first."""
    if is_optional and error.reason in ("NOT_RUNNING", "NOT_CONFIGURED"):
        message = "No service is running, so no job was sent."
        hint = "Run `watchbill start --config FILE`, or `watchbill serve`, and then this again."
        if STARTED_ELSEWHERE in str(error):
            message, hint = f"No job was sent: {error}", ""
        return Finding("service", "", "warning", "service_not_running", message, hint)
    return Finding("service", "", "failed", "service_unreachable", str(error))


def of_service(status: Status) -> Iterator[Finding]:
    if not status.store.healthy:
        message = " ".join(["It is out of touch with etcd.", *status.warnings])
        hint = "" if status.store.embedded else "Check that etcd is running."
        yield Finding("service", "", "failed", "store_unreachable", message, hint)
        return
    where = ", ".join(f"{replica.address} on {replica.host}" for replica in status.replicas)
    yield Finding("service", "", "ok", "", f"watchbill {status.version} serves at {where}.")
    yield of_etcd(status.store.version, embedded=status.store.embedded)


def of_etcd(version: str, *, embedded: bool) -> Finding:
    faults = etcd_fixes.unfixed_faults(version)
    if faults == []:
        return Finding("etcd", "", "ok", "", f"Version {version} has every fix known here.")
    hint = f"For a deployment, run {etcd_fixes.RECOMMENDED} or newer."
    if embedded:
        hint += " Back up first, then set `program` under [etcd], one minor version at a time."
    if faults is None:
        message = f"Nothing is known of the version {version!r}."
        return Finding("etcd", "", "warning", "etcd_unknown", message, hint)
    message = f"Version {version} lacks the fixes for: {'; '.join(faults)}."
    return Finding("etcd", "", "warning", "etcd_outdated", message, hint)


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
        hint = "Restart it with this config."
        yield Finding("config", "", "warning", "config_not_in_use", message, hint)


def of_hosts(cluster: str, available: Sequence[bool], driver: str) -> Finding:
    if not available and driver == "kubernetes":
        message = "No host is shown, so a request that none could hold is not refused."
        hint = "Let the service's account list nodes, and check the queues' nodeSelector."
        return Finding("hosts", cluster, "warning", "hosts_unknown", message, hint)
    if not available and driver == "pool":
        hint = f"Run `watchbill join {cluster}` on each machine."
        return Finding("hosts", cluster, "warning", "no_hosts", "No host has joined.", hint)
    if not any(available):
        message = f"None of the {len(available)} hosts that its queues reach takes jobs."
        hint = "Check the queues' settings against the scheduler's, and the state of its hosts."
        return Finding("hosts", cluster, "failed", "no_hosts", message, hint)
    return Finding("hosts", cluster, "ok", "", f"{sum(available)} of {len(available)} take jobs.")


def of_silent_scheduler(cluster: str, detail: str) -> Finding:
    # The service's own advice is to run this very command.
    message = re.sub(r" Run `watchbill doctor.*", "", detail)
    return Finding("hosts", cluster, "failed", "scheduler_failed", message, _ASK_SCHEDULER)


def queue_context(queue: Queue, status: Status, hosts: Sequence[Host]) -> QueueContext:
    has_hosts = any(host.available and queue.name in host.queues for host in hosts)
    return QueueContext(queue.name, [replica.address for replica in status.replicas], has_hosts)


def of_refusal(queue: str, detail: str) -> Finding:
    if _ABOUT_ACCOUNTS.search(detail.replace(queue, "")):
        hint = (
            "Set the queue's `account` and `qos` in the service's config to ones that the "
            "service's user may use there."
        )
        return Finding("job", queue, "failed", "wrong_account", detail, hint)
    hint = "Mend the queue's settings in the service's config, so that a job of one CPU fits."
    return Finding("job", queue, "failed", "refused", detail, hint)


def of_unsent_job(queue: str, error: WatchbillError) -> Finding:
    if error.code == "PERMISSION_DENIED":
        return Finding("job", queue, "warning", "not_permitted", f"None was sent. {error}")
    if error.reason == "EXCEEDS_QUEUE":
        return of_refusal(queue, str(error))
    return Finding("job", queue, "failed", "not_sent", str(error))


def awaits_runner(node: Node) -> bool:
    return node.reason == NodeReason.WAITING_FOR_RUNNER and not node.host


def is_settled(node: Node) -> bool:
    return node.state is NodeState.READY or node.state.ended


def of_job(node: Node, context: QueueContext) -> Finding:
    """Diagnoses a test job whose node is ready, has ended or has timed out."""
    queue = context.queue
    if node.state is NodeState.READY or (node.reason == NodeReason.EXITED and node.exit_code == 0):
        did = "was simulated on" if node.simulated else "called back from"
        return Finding("job", queue, "ok", "", f"Job {node.job_id} {did} {node.host}.")
    if node.reason == NodeReason.SUBMIT_REFUSED:
        return of_refusal(queue, node.message)
    timed_out = node.reason in (NodeReason.LOST, NodeReason.WALLTIME)
    if awaits_runner(node) or (timed_out and not node.host):
        return _of_silent_runner(node, context)
    if not node.host and node.reason == NodeReason.JOB_ENDED:
        hint = (
            "Install watchbill on the compute hosts, at the path that the service has it, or set "
            "the queue's `runner_command` or `setup` so that it starts there."
        )
        message = f"Job {node.job_id} ended before its runner called.{_exit_details(node)}"
        return Finding("job", queue, "failed", "runner_not_started", message, hint)
    if node.state.ended:
        message = f"Job {node.job_id} ended ({node.reason}). {node.message}{_exit_details(node)}"
        return Finding("job", queue, "failed", "job_failed", message)
    return _of_waiting(node, context)


def _of_silent_runner(node: Node, context: QueueContext) -> Finding:
    where = ", ".join(context.advertised)
    message = f"Job {node.job_id} ran, and its runner never called the service at {where}."
    if all(parse_address(address).is_loopback for address in context.advertised):
        message += " No other host can reach a loopback address."
        hint = (
            "Start `watchbill serve` with --listen 0.0.0.0:PORT and --advertise HOST:PORT, "
            "where HOST is this machine as the compute hosts know it."
        )
        return Finding("job", context.queue, "failed", "loopback_advertised", message, hint)
    hint = (
        "Give `watchbill serve --advertise` an address that the compute hosts can resolve and "
        "reach, and open its port to them. If Python is slow to start there, raise --timeout."
    )
    return Finding("job", context.queue, "failed", "no_route", message, hint)


def _of_waiting(node: Node, context: QueueContext) -> Finding:
    queue = context.queue
    if _HELD_FOR_ACCOUNT.search(node.scheduler_reason):
        return of_refusal(queue, node.message)
    if node.reason in (NodeReason.SCHEDULER_UNREACHABLE, NodeReason.SUBMIT_UNCONFIRMED):
        return Finding("job", queue, "failed", "scheduler_failed", node.message, _ASK_SCHEDULER)
    if node.reason == NodeReason.SCHEDULER_STATE_UNKNOWN:
        hint = "Look that state up in the scheduler's manual, and read the scheduler's log."
        return Finding("job", queue, "failed", "job_stuck", node.message, hint)
    if node.scheduler_reason.startswith(("ErrImagePull", "ImagePullBackOff")):
        hint = "Check the queue's `image`, and the registry's credential."
        return Finding("job", queue, "failed", "job_stuck", node.message, hint)
    if node.reason == NodeReason.WAITING_FOR_DRIVER:
        hint = "See `watchbill status` for whether a replica drives the cluster."
        return Finding("job", queue, "failed", "not_submitted", node.message, hint)
    if node.reason == NodeReason.WAITING_FOR_SCHEDULER and not context.has_hosts:
        message = f"No host of this queue takes jobs. {node.message}"
        hint = f"See `watchbill hosts {queue.partition('/')[0]}`, and ask the site's operators."
        return Finding("job", queue, "failed", "no_hosts", message, hint)
    hint = "Run this again once there is room, or with a longer --timeout."
    if node.reason in (NodeReason.WAITING_FOR_QUOTA, NodeReason.WAITING_FOR_SCHEDULER):
        message = f"The job did not start in time, so its call back is untested. {node.message}"
        return Finding("job", queue, "warning", "queue_full", message, hint)
    message = f"The job did not finish in time. {node.message}"
    return Finding("job", queue, "warning", "too_slow", message, "Give a longer --timeout.")


def _exit_details(node: Node) -> str:
    code = "" if node.exit_code is None else f" Its exit code is {node.exit_code}."
    reason = f" The scheduler says: {node.scheduler_reason}." if node.scheduler_reason else ""
    output = f" Its output ends:\n{node.log_tail.strip()}" if node.log_tail.strip() else ""
    return code + reason + output
