"""Implements the node provider that Ray's autoscaler calls, from several threads."""

import json
import os
import threading
import time
import uuid
from collections.abc import Mapping
from textwrap import indent
from typing import Any

from ray._private.authentication.authentication_utils import is_token_auth_enabled
from ray._private.ray_constants import DEBUG_AUTOSCALING_ERROR
from ray._private.utils import publish_error_to_driver
from ray._raylet import AuthenticationTokenLoader, GcsClient
from ray.autoscaler import tags as ray_tags
from ray.autoscaler.node_launch_exception import NodeLaunchException
from ray.autoscaler.node_provider import NodeProvider

from watchbill import Client, Hold, Node, NodeState, NotFoundError, UnavailableError, WatchbillError
from watchbill.cli.output.text import printable
from watchbill.integrations._ray.backoff import NodeFailures, type_of
from watchbill.integrations._ray.workers import HEAD_ID, describe_worker, owner_of

_OUTAGE_SECONDS = 3


class WatchbillNodeProvider(NodeProvider):  # type: ignore[misc]
    """Runs Ray's workers as nodes of the app named after the cluster. It stores no state itself."""

    def __init__(self, provider_config: dict[str, Any], cluster_name: str) -> None:
        # An error here would end the head, so the service is not called yet.
        super().__init__(provider_config, cluster_name)
        self._head_address = provider_config["head_address"]
        self._owner = owner_of(self._head_address)
        self._client = Client(app=cluster_name, outage_timeout=_OUTAGE_SECONDS)
        self._gcs = GcsClient(address=self._head_address)
        self._lock = threading.Lock()
        self._hold: Hold | None = None
        self._nodes: dict[str, Node] = {}
        self._joined: set[str] = set()
        self._failures = NodeFailures()

    def non_terminated_nodes(self, tag_filters: Mapping[str, str]) -> list[str]:
        """Lists live nodes. Raises if the service does not answer, and Ray then changes nothing."""
        with self._lock:
            try:
                self._refresh()
            except WatchbillError as error:
                self._report([f"Nodes run on, but none starts or stops for now: {error}"])
                raise
            self._report(self._failures.summary(self._nodes.values()))
            ids = [HEAD_ID, *self._nodes]
            return [each for each in ids if tag_filters.items() <= self.node_tags(each).items()]

    def node_tags(self, node_id: str) -> dict[str, str]:
        """Returns the node's kind and type, as Ray's tags."""
        if node_id == HEAD_ID:
            kind, node_type = ray_tags.NODE_KIND_HEAD, self.provider_config["head_node_type"]
        else:
            kind, node_type = ray_tags.NODE_KIND_WORKER, type_of(self._nodes[node_id])
        return {ray_tags.TAG_RAY_NODE_KIND: kind, ray_tags.TAG_RAY_USER_NODE_TYPE: node_type}

    def is_running(self, node_id: str) -> bool:
        """Returns whether the node has been ready."""
        return node_id == HEAD_ID or node_id in self._joined

    def create_node_with_resources_and_labels(
        self,
        node_config: Mapping[str, Any],
        tags: Mapping[str, str],
        count: int,
        resources: Mapping[str, int],
        labels: Mapping[str, str],
    ) -> None:
        """Requests nodes of one type. Raises while that type is in backoff."""
        node_type = tags[ray_tags.TAG_RAY_USER_NODE_TYPE]
        env = {
            "RAY_NODE_TYPE_NAME": node_type,
            "RAY_OVERRIDE_LABELS": json.dumps(labels),
            **_credentials(),
        }
        request = describe_worker(node_config, resources).request(
            self._head_address, os.environ.get("RAY_TMPDIR", "/tmp"), env
        )
        with self._lock:
            # Ray asks again at once, which would burn one job after another.
            if cause := self._failures.reason_to_wait(node_type, time.monotonic()):
                raise NodeLaunchException("watchbill", cause, None)
            try:
                made = self._client.request_workers(
                    count=count,
                    owner=self._owner,
                    request_id=f"{node_type}/{uuid.uuid4().hex}",
                    **request,
                )
            except UnavailableError:
                raise  # If it was recorded, the next list has it, and Ray takes it from there.
            except WatchbillError as error:
                self._failures.could_not_start(node_type, f"Refused: {error}", time.monotonic())
                raise NodeLaunchException("watchbill", str(error), None) from None
            self._nodes |= {node.id: node for node in made.nodes}

    def terminate_node(self, node_id: str) -> None:
        """Releases a worker, without waiting for it to end."""
        if node_id != HEAD_ID:
            self._client.release_worker(node_id, no_wait=True)

    def _refresh(self) -> None:
        live = {node.id: node for node in self._client.list_nodes() if node.owner == self._owner}
        self._hold = self._hold or self._client.hold_nodes(None, self._owner)
        for before in list(self._nodes.values()):
            try:
                node = live.get(before.id) or self._client.get_node(before.id)
            except NotFoundError:
                continue
            self._failures.changed(before, node, node.id in self._joined, time.monotonic())
        self._joined |= {node.id for node in live.values() if node.state is NodeState.READY}
        self._joined &= live.keys()
        self._nodes = live

    def _report(self, lines: list[str]) -> None:
        """Publishes failures to `ray status` and to drivers, since Ray drops a launch's error."""
        text = "\nwatchbill:\n" + indent(printable("\n".join(lines)), " ") if lines else ""
        self._gcs.internal_kv_put(DEBUG_AUTOSCALING_ERROR.encode(), text.encode(), True)
        # As one message, since of several in quick succession a program may get only the last.
        if messages := "\n".join(f"watchbill: {each}" for each in self._failures.take_messages()):
            publish_error_to_driver("watchbill", printable(messages), self._gcs)


def _credentials() -> dict[str, str]:
    """Returns Ray's auth variables, which go over the runner's stream and into no job script."""
    if not is_token_auth_enabled():
        return {"RAY_AUTH_MODE": "disabled"}
    token = AuthenticationTokenLoader.instance().get_raw_token()
    return {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": token}
