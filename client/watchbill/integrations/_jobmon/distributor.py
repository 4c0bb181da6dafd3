"""Runs each of Jobmon's task instances as a node.

Jobmon retries a task that `get_submitted_or_running` leaves out or whose submit raises. So neither
happens on a guess: a task counts as live until the service says otherwise.
"""

import contextlib
import os
import secrets
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from jobmon.core.cluster_protocol import ClusterDistributor
from jobmon.core.constants import TaskInstanceStatus
from jobmon.core.exceptions import DistributorInterruptedError, RemoteExitInfoNotAvailable
from jobmon.core.requester import Requester

from watchbill import Node, NotFoundError, WatchbillError
from watchbill._convert.node_outcomes import has_succeeded, node_failed_error
from watchbill._transport.connection import log
from watchbill.integrations._jobmon import process, service


@dataclass
class _Task:
    instance_id: str
    request_id: str
    options: dict[str, Any]
    node_id: str = ""
    """Empty until the service has acknowledged the request."""


class WatchbillDistributor(ClusterDistributor):  # type: ignore[misc]
    """Submits each task as a node. It takes no arrays, so that each task fails alone."""

    def __init__(self, cluster_name: str, *_: object, **__: object) -> None:
        self._cluster_name = cluster_name
        self._entry_point = process.worker_entry_point()
        self._client, self._app = service.connect()
        self._owner = f"jobmon-{secrets.token_hex(8)}"
        self._program = os.getppid()
        self._live: dict[str, _Task] = {}
        self._is_disconnected = self._was_interrupted = False

    @property
    def cluster_name(self) -> str:
        return self._cluster_name

    @property
    def worker_node_entry_point(self) -> str:
        return self._entry_point

    def start(self) -> None:
        process.show_warnings()
        process.on_interruption(self._note_interruption)
        self._client.hold_nodes(self._app, self._owner)

    def stop(self) -> None:
        """Releases the nodes, or leaves them to the orphan grace if the workflow was killed."""
        with self._client:
            if os.getppid() != self._program:
                return
            try:
                # All are told to stop before any is waited for.
                for no_wait in (True, False):
                    for task in self._live.values():
                        self._release(task, no_wait=no_wait)
            except WatchbillError as error:
                log.warning("the workflow's nodes will run until the orphan grace ends: %s", error)

    def submit_to_batch_distributor(
        self, command: str, name: str, requested_resources: dict[str, Any]
    ) -> str:
        words = shlex.split(command)
        instance_id = words[words.index("--task_instance_id") + 1]
        options = service.node_options(requested_resources["queue"], requested_resources)
        options["command"] = [*shlex.split(self._entry_point), *words]
        options["ready"] = "started"
        options["env"] = process.worker_settings() | options.get("env", {})
        task = _Task(instance_id, f"{self._owner}-{instance_id}", options)
        if not self._is_disconnected and not self._was_interrupted:
            with self._tolerating(*service.NO_ANSWER):
                self._send(task)
        distributor_id = task.node_id or f"unsent-{instance_id}"
        self._live[distributor_id] = task
        return distributor_id

    def get_submitted_or_running(self, distributor_ids: list[str] | None = None) -> set[str]:
        """Returns the live tasks. Jobmon calls this each round, and ignores other calls' errors."""
        if not self._was_interrupted:
            with self._tolerating(WatchbillError):
                self._reconcile()
        if self._was_interrupted or os.getppid() != self._program:
            raise DistributorInterruptedError("The workflow has ended.")
        return set(self._live if distributor_ids is None else self._live.keys() & distributor_ids)

    def get_remote_exit_info(self, distributor_id: str) -> tuple[str, str]:
        """Returns why a task ended. While this raises, Jobmon leaves the task as it is."""
        if distributor_id in self._live:
            raise RemoteExitInfoNotAvailable(
                f"the task on node {distributor_id} has missed its heartbeat, but the node is not "
                "known to have ended"
            )
        try:
            return _exit_info(self._client.get_node(self._app, distributor_id))
        except NotFoundError as error:
            return TaskInstanceStatus.UNKNOWN_ERROR, str(error)

    def get_queueing_errors(self, distributor_ids: list[str]) -> dict[str, str]:
        """Returns nothing, since `_reconcile` reports each such error to Jobmon's server."""
        return {}

    def terminate_task_instances(self, distributor_ids: list[str]) -> None:
        for distributor_id in self._live.keys() & distributor_ids:
            self._release(self._live[distributor_id], no_wait=True)

    def _note_interruption(self) -> None:
        self._was_interrupted = True

    def _reconcile(self) -> None:
        running = {node.id for node in self._client.list_nodes(self._app)}
        self._is_disconnected = False
        for distributor_id, task in list(self._live.items()):
            if task.node_id not in running and self._poll(task):
                del self._live[distributor_id]

    def _poll(self, task: _Task) -> bool:
        """Returns whether the task is over, after telling Jobmon what its worker could not."""
        if not task.node_id:
            try:
                self._send(task)
            except service.NO_ANSWER:
                raise
            except WatchbillError as error:
                _report(task, TaskInstanceStatus.UNKNOWN_ERROR, f"watchbill refused it: {error}")
                return True
        try:
            node = self._client.get_node(self._app, task.node_id)
        except NotFoundError:
            return True  # It has ended and been forgotten, and may well have succeeded.
        # Jobmon's worker exits with 0 once it has reported its task, failed or not.
        if node.state.ended and not has_succeeded(node):
            _report(task, *_exit_info(node))
        return node.state.ended

    def _send(self, task: _Task) -> None:
        requested = self._client.request_workers(
            self._app, request_id=task.request_id, owner=self._owner, **task.options
        )
        task.node_id = requested.nodes[0].id

    def _release(self, task: _Task, *, no_wait: bool) -> None:
        self._client.release_worker(self._app, request_id=task.request_id, no_wait=no_wait)

    @contextlib.contextmanager
    def _tolerating(self, *errors: type[WatchbillError]) -> Iterator[None]:
        try:
            yield
        except errors as error:
            if not self._is_disconnected:
                log.warning("tasks go on, and new ones wait, until the service answers: %s", error)
            self._is_disconnected = True
        except DistributorInterruptedError:
            pass  # Jobmon would take it for a failed submit. It is raised again after this round.


def _exit_info(node: Node) -> tuple[str, str]:
    message = str(node_failed_error(f"Node {node.id}", node))
    if node.reason in ("out_of_memory", "walltime"):
        return TaskInstanceStatus.RESOURCE_ERROR, message
    return TaskInstanceStatus.UNKNOWN_ERROR, message


def _report(task: _Task, status: str, message: str) -> None:
    """Reports a task's failure to Jobmon's server, which would wait minutes for a heartbeat."""
    log.warning("task instance %s: %s", task.instance_id, message.partition("\n")[0])
    Requester.from_defaults().send_request(
        app_route=f"/task_instance/{task.instance_id}/log_known_error",
        message={
            "error_state": status,
            "error_message": message,
            "distributor_id": task.node_id or None,
        },
        request_type="post",
    )
