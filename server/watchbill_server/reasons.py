"""The reasons that a node gives for its state. They are public.

`watchbill describe ID` shows why a node waits, or why it ended. Its `message` is for people, and
its `reason` is a stable code for programs. A driver from another package may add reasons.
[Troubleshooting](docs/troubleshooting.md) says what to do about the usual ones.
"""

import enum


class NodeReason(str, enum.Enum):
    """Why a node waits, or ended. Records hold plain text: outside drivers may add reasons."""

    __str__ = str.__str__

    WAITING_FOR_DRIVER = "waiting_for_driver"
    """The request is recorded, and the replica that leads its cluster has not yet taken it up."""
    WAITING_FOR_QUOTA = "waiting_for_quota"
    """Its queue is at one of its totals, or the account is at a limit of the scheduler."""
    WAITING_FOR_SCHEDULER = "waiting_for_scheduler"
    """Its job is queued, or the scheduler refuses it for now. `scheduler_reason` has the
    scheduler's own words.
    """
    WAITING_FOR_HOST = "waiting_for_host"
    """Its [pool](docs/pools.md) has no room, or no host that it fits."""
    WAITING_FOR_RUNNER = "waiting_for_runner"
    """Its job runs, and has not yet called the service."""
    WAITING_FOR_RANKS = "waiting_for_ranks"
    """Not every rank of its [node set](docs/node-sets.md) has a runner yet."""
    WAITING_FOR_SUPERVISOR = "waiting_for_supervisor"
    """Its command holds `{supervisor}`, and no supervisor is ready."""
    WAITING_FOR_READY = "waiting_for_ready"
    """Its readiness check has not passed yet."""
    RESTARTING = "restarting"
    """It is being restarted, and its new process has not started yet."""
    UNHEALTHY = "unhealthy"
    """It fails its [health check](docs/health.md). Its state stays `ready`, but it is out of the
    ready lists.
    """
    DRAINING = "draining"
    """Its job is about to end. Its state stays `ready`, but it is out of the ready lists."""
    SUBMIT_UNCONFIRMED = "submit_unconfirmed"
    """The scheduler gave no clear answer to the submit. watchbill looks for the job, which counts
    against the queue's totals meanwhile.
    """
    SCHEDULER_UNREACHABLE = "scheduler_unreachable"
    """The scheduler does not answer. Nothing is ended or submitted again meanwhile."""
    SCHEDULER_STATE_UNKNOWN = "scheduler_state_unknown"
    """The scheduler gives no usable state for its job. Nothing is ended or submitted again
    meanwhile.
    """
    RUNNER_SILENT = "runner_silent"
    """Its runner has stopped answering. The job is cancelled after `lost_after`."""
    CANCEL_FAILED = "cancel_failed"
    """It is stuck stopping: cancelling its job failed and is being retried, or its pool's host is
    silent.
    """
    NO_DRIVER = "no_driver"
    """It is stuck stopping, since [no replica leads its cluster](docs/clusters.md)."""
    SIMULATED = "simulated"
    """It is on a [pretend cluster](docs/backends/dummy.md), where no process runs."""

    RELEASED = "released"
    """Finished: someone released it."""
    ORPHANED = "orphaned"
    """Finished: its owner, or its app's last supervisor, was gone for `orphan_grace`."""
    EXITED = "exited"
    """Its command exited. The node has finished if the status was 0, and failed otherwise."""
    EXITED_BEFORE_READY = "exited_before_ready"
    """Failed: its command exited before its readiness check passed."""
    SIGNALED = "signaled"
    """Failed: a signal killed its command."""
    START_FAILED = "start_failed"
    """Failed: its command could not be started."""
    SETUP_FAILED = "setup_failed"
    """Failed: a line of its `init` or `setup` failed."""
    PORT_IN_USE = "port_in_use"
    """Its fixed `port` is taken on its host. It fails, unless the holder is about to end."""
    OUT_OF_MEMORY = "out_of_memory"
    """Failed: it used more memory than it asked for."""
    WALLTIME = "walltime"
    """Failed: its time ran out."""
    PREEMPTED = "preempted"
    """Failed: the scheduler ended it for other work."""
    HOST_FAILED = "host_failed"
    """Failed: its host went down."""
    CANCELLED = "cancelled"
    """Failed: someone cancelled its job."""
    MASTER_FAILED = "master_failed"
    """Failed, on YARN: its queue's application master failed for good."""
    EVICTED = "evicted"
    """Failed, [on Kubernetes](docs/backends/kubernetes.md): its pod was evicted."""
    IMAGE_MISSING = "image_missing"
    """Failed, on Kubernetes: its image could not be pulled."""
    IMAGE_UNUSABLE = "image_unusable"
    """Failed, on Kubernetes: its image has no Python that can run the runner."""
    POD_STUCK = "pod_stuck"
    """Failed, on Kubernetes: `start_timeout` ran out, as when a volume cannot be mounted."""
    OVER_QUOTA = "over_quota"
    """Failed, on Kubernetes: the namespace's quota refused its pod."""
    SET_FAILED = "set_failed"
    """Failed: another rank of its set failed."""
    TIMEOUT = "timeout"
    """Failed: its request's `timeout` ran out."""
    LOST = "lost"
    """Failed: its runner was silent for `lost_after`, or three jobs in a row could not reach the
    service.
    """
    SUBMIT_REFUSED = "submit_refused"
    """Failed: the scheduler refused its job, or three submits in a row gave no job."""
    RUNNER_TOO_OLD = "runner_too_old"
    """Failed: its job's runner is [too old](docs/upgrading.md) for the request."""
    JOB_ENDED = "job_ended"
    """Failed: its job ended, and the scheduler gave no cause."""
    RESTORED = "restored"
    """Failed: etcd was restored from a snapshot that was taken before it started."""
