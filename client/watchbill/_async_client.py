"""The async client: one method for each RPC, which checks arguments and decodes the response."""

from __future__ import annotations

import math
import os
from collections.abc import AsyncGenerator, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from watchbill import _results as results
from watchbill._convert import arguments
from watchbill._convert.arguments import PathText, Seconds, checked, optional
from watchbill._convert.decode import decode
from watchbill._convert.template_fields import NodeOptions, node_fields
from watchbill._errors import InvalidArgumentError, NodeFailedError
from watchbill._handles import clusters
from watchbill._handles.callbacks import Dispatcher, Events, checked_kind
from watchbill._handles.clusters import AsyncBoundCluster
from watchbill._handles.registration import AsyncRegistration
from watchbill._handles.workers import AsyncHold, AsyncWorkers
from watchbill._operations import apps, node_sets, requests, watches
from watchbill._operations.requests import OnChange
from watchbill._results import MemberState, Node, NodeRole, Scope, Template
from watchbill._transport.channels import Channels
from watchbill._transport.connection import Connection, without_hiding
from watchbill._transport.settings import read_choices
from watchbill.v1 import (
    admin_pb2,
    app_pb2,
    cluster_pb2,
    event_pb2,
    member_pb2,
    node_set_pb2,
    resource_pb2,
)

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

_PAGE_SIZE = 1000


class AsyncClient:
    """Calls the service, reconnects, and moves between its replicas as needed.

    Each setting comes from its argument, else from its variable, else from the client.json that
    `watchbill connect`, `start` or `serve` wrote into `WATCHBILL_STATE_DIR`. Files are read again
    on reconnecting. Proxy variables are ignored.

    - `server` (`WATCHBILL_SERVER`): one or more `host:port`, separated by commas.
    - `token` (`WATCHBILL_TOKEN`, `WATCHBILL_TOKEN_FILE`): the one in client.json is sent only to an
      address in that file, or to a server that the file's CA has signed.
    - `ca` (`WATCHBILL_CA`): the path of the CA's certificate. `ca=""` trusts the public CAs.
    - `insecure` (`WATCHBILL_INSECURE=1`): no TLS, for `serve --insecure`.
    - `app` (`WATCHBILL_APP`): the app for calls that name none.
    - `wait_for_service`: how long a call waits for a service that it has never reached.
    - `outage_timeout`: how long a plain call is retried in an outage after that. Watches,
      registrations and calls that wait for a node go on through an outage of any length, unless
      their own `timeout` has passed. A frozen replica is noticed within about 10 s.

    A duration is seconds, a `timedelta`, or text such as `"90m"`. `node` is a node's id or address,
    and a node's or a set's id may be given alone, without the app. Lists fetch every page. Results
    are frozen dataclasses, and enums equal their short words, so `node.state == "ready"` works.

    Threads and event loops may share a client. `on_change` runs in the caller's thread or loop.
    With AsyncClient, open `register`, `workers` and `hold_nodes` by `await` or `async with`. With
    Client, a watch is a Stream: an iterator that `close()` or `with` ends.

    gRPC does not survive a fork, so a child that is forked after the first call cannot use
    watchbill. gRPC's own fork handlers crash some children, so the first call turns them off,
    unless gRPC has started already or `GRPC_ENABLE_FORK_SUPPORT` is set. With older grpcio (1.62,
    but not 1.86), a program that also runs `grpc.aio` itself logs harmless BlockingIOErrors.
    """

    def __init__(
        self,
        server: str | Sequence[str] | None = None,
        *,
        token: str | None = None,
        ca: PathText | None = None,
        app: str | None = None,
        insecure: bool | None = None,
        wait_for_service: Seconds = 1,
        outage_timeout: Seconds = 30,
    ) -> None:
        self._default_app = optional("app", arguments.name, app) or optional(
            "WATCHBILL_APP", arguments.name, os.environ.get("WATCHBILL_APP", "").strip()
        )
        self._connection = Connection(
            Channels(read_choices(server, token, ca, insecure, os.environ)),
            checked("wait_for_service", arguments.timeout, wait_for_service),
            checked("outage_timeout", arguments.timeout, outage_timeout),
        )
        self._dispatcher = Dispatcher(self._connection)

    @property
    def app(self) -> str | None:
        """The app for calls that name none."""
        return self._default_app

    @property
    def events(self) -> Events:
        """Where callbacks for events are added and cleared."""
        return Events(self._dispatcher, self._connection, blocking=False)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, *_: object) -> None:
        with without_hiding(kind):
            await self.close()

    async def close(self) -> None:
        """Ends this client's registrations, releases the workers that it owns, and disconnects.

        Python's exit does the same.
        """
        await self._connection.close()

    # Members

    def register(
        self,
        app: str | None,
        address: str,
        *,
        role: NodeRole | str = NodeRole.SUPERVISOR,
        state: MemberState | str = MemberState.STARTING,
        labels: Mapping[str, str] | None = None,
        ttl: Seconds | None = None,
        reconnect_grace: Seconds | None = None,
        pings: bool = False,
    ) -> AsyncRegistration:
        """Registers a member at `address`, and keeps it registered until the result is closed.

        The member is removed once it has been silent for `ttl` (10 s), or its stream has been
        broken for `reconnect_grace` (100 ms). If it is still alive, it then joins again by itself.

        A background thread sends its heartbeats, and a call that holds the GIL stops them. With
        `pings`, gRPC's keepalive pings stand for them, on a connection of the member's own. Those
        need no GIL and cost the replica less, though moving to another replica still takes the
        GIL. `pings` needs a `ttl` of 10 s or more. Leave it out behind a proxy that speaks HTTP/2,
        which would answer the pings itself. A replica of release 0.1.0 is sent heartbeats anyway.
        An answer that is 3.5 s late breaks the stream, so on a slow link raise `reconnect_grace`.
        """
        join = cluster_pb2.Join(
            app=self._app(app),
            role=_role_number(role),
            address=checked("address", arguments.address, address),
            labels=optional("labels", arguments.text_map, labels),
            ttl=optional("ttl", arguments.duration, ttl),
            reconnect_grace=optional("reconnect_grace", arguments.duration, reconnect_grace),
            request_id=_random_id(),
            pings=checked("pings", arguments.boolean, pings),
        )
        wanted = checked("state", arguments.word(MemberState), state)
        return AsyncRegistration(self._connection, join, wanted)

    async def get_supervisors(
        self, app: str | None = None, *, include_starting: bool = False
    ) -> results.Supervisors:
        """Returns an app's ready supervisors."""
        request = cluster_pb2.GetSupervisorsRequest(
            app=self._app(app), include_starting=include_starting
        )
        return decode(results.Supervisors, await self._connection.call(request))

    def watch_supervisors(
        self, app: str | None = None, *, include_starting: bool = False
    ) -> AsyncGenerator[results.Supervisors, None]:
        """Yields the current list, then each that differs.

        When no replica answers, it yields one copy with `stale` set, and goes on once one does.
        """
        request = cluster_pb2.WatchSupervisorsRequest(
            app=self._app(app), include_starting=include_starting
        )
        return watches.supervisor_lists(self._connection, request)

    async def list_members(
        self, app: str | None = None, *, role: NodeRole | str | None = None
    ) -> results.Members:
        """Returns an app's members, by role and address."""
        request = cluster_pb2.ListMembersRequest(
            app=self._app(app), role=_role_filter(role), page_size=_PAGE_SIZE
        )
        return decode(results.Members, await self._connection.all_pages(request))

    def watch_members(
        self,
        app: str | None = None,
        *,
        role: NodeRole | str | None = None,
        template: str | None = None,
    ) -> AsyncGenerator[results.MemberUpdate, None]:
        """Yields a snapshot, then changes. Each reconnection starts with a new snapshot.

        `template` leaves out all but the members that run in nodes of that stored template.
        """
        request = cluster_pb2.WatchMembersRequest(
            app=self._app(app),
            role=_role_filter(role),
            template=optional("template", arguments.name, template) or "",
        )
        return watches.updates(self._connection, request, results.MemberUpdate)

    # Nodes

    async def request_worker(
        self,
        app: str | None = None,
        *,
        template: str | None = None,
        timeout: Seconds | None = None,
        request_id: str | None = None,
        owner: str | None = None,
        on_change: OnChange | None = None,
        **options: Unpack[NodeOptions],
    ) -> Node:
        """Starts one worker and returns it once it is ready. It outlives this client.

        - `options` are those of NodeOptions, such as `cpu`, `memory_bytes`, `queue` and `command`.
        - `template` is the stored template that supplies the rest. Default: "default".
        - `timeout` releases the request unless it is ready by then, queueing included.
        - `request_id` makes the call safe to repeat: the same id gives the same nodes. The client
          makes one unless it is given.
        - `owner` ties the node to a `hold_nodes` of that name.
        - `on_change` gets the node whenever it changes.

        Raises NodeFailedError if the node fails. Ctrl-C or cancelling releases the request. If the
        service cannot be told within 10 s, a warning on the `watchbill` logger gives the request's
        id and the way to release it.
        """
        request = cluster_pb2.RequestWorkerRequest(
            **self._request_fields(app, template, timeout, request_id, owner, options)
        )
        watch = cluster_pb2.WatchNodesRequest(
            app=request.app, request_id=request.request_id, include_ended=True
        )
        # The service enforces the timeout. This only bounds the wait through an outage.
        outage_timeout = max(
            request.timeout.ToSeconds() + 1 if request.HasField("timeout") else math.inf,
            self._connection.outage_timeout,
        )
        async with requests.released_if_abandoned(self._connection, request):
            return await requests.ready_node(
                self._connection, request, watch, on_change, outage_timeout
            )

    async def request_workers(
        self,
        app: str | None = None,
        count: int = 1,
        *,
        template: str | None = None,
        timeout: Seconds | None = None,
        request_id: str | None = None,
        owner: str | None = None,
        **options: Unpack[NodeOptions],
    ) -> results.RequestedWorkers:
        """Records a request for `count` workers, and returns at once. They outlive this client.

        The other arguments are those of `request_worker`.
        """
        fields = self._request_fields(app, template, timeout, request_id, owner, options)
        request = _workers_request(count, fields)
        async with requests.released_if_abandoned(self._connection, request):
            return decode(results.RequestedWorkers, await self._connection.call(request))

    def workers(
        self,
        app: str | None = None,
        count: int = 1,
        *,
        template: str | None = None,
        timeout: Seconds | None = None,
        **options: Unpack[NodeOptions],
    ) -> AsyncWorkers:
        """Requests `count` workers that this process owns. Closing the result releases them.

        If the process is killed, the service releases them after its `orphan_grace`. `timeout`
        releases them all unless they are ready by then. The rest is as for `request_worker`.
        """
        fields = self._request_fields(app, template, timeout, None, f"py-{_random_id()}", options)
        request = _workers_request(count, fields)
        return AsyncWorkers(self._connection, request)

    def hold_nodes(self, app: str | None, owner: str) -> AsyncHold:
        """Keeps the nodes requested with this `owner` running, until the result is closed."""
        request = cluster_pb2.HoldNodesRequest(
            app=self._app(app), owner=checked("owner", arguments.trimmed, owner)
        )
        return AsyncHold(self._connection, request)

    async def release_worker(
        self,
        app: str | None = None,
        node: str | None = None,
        *,
        request_id: str | None = None,
        no_wait: bool = False,
    ) -> list[Node]:
        """Stops a node, or every node of a request, and returns them. Releasing twice succeeds.

        It returns once they have ended or a minute has passed, or with `no_wait` at once.
        """
        request = cluster_pb2.ReleaseWorkerRequest(no_wait=no_wait)
        if request_id is None:
            request.app, node = self._node(app, node)
            request.node = await watches.node_id(self._connection, request.app, node)
        elif node is None:
            request.app = self._app(app)
            request.request_id = checked("request_id", arguments.trimmed, request_id)
        else:
            raise InvalidArgumentError("give either node or request_id, not both")
        response = await self._connection.call(request, slow=not no_wait)
        return [decode(Node, each) for each in response.nodes]

    async def reconstruct_worker(
        self,
        app: str | None = None,
        node: str | None = None,
        *,
        whole_set: bool = False,
        on_change: OnChange | None = None,
    ) -> Node:
        """Gives a live or failed node a fresh process, and returns the node once that is ready.

        With `whole_set`, every rank of its set is restarted together with it.
        """
        # Naming the incarnation keeps a repeated call from restarting it again.
        before = await self.get_node(app, node)
        request = cluster_pb2.ReconstructWorkerRequest(
            app=before.app, node=before.id, incarnation=before.incarnation, whole_set=whole_set
        )
        watch = cluster_pb2.WatchNodesRequest(app=before.app, node=before.id)
        return await requests.ready_node(self._connection, request, watch, on_change)

    async def get_node(
        self, app: str | None = None, node: str | None = None, *, usage: bool = False
    ) -> Node:
        """Returns a node by id or address. An id needs no app, and may be given alone.

        `usage` adds the CPU time and memory of a node that runs.
        """
        app, node = self._node(app, node)
        request = cluster_pb2.GetNodeRequest(app=app, node=node, usage=bool(usage))
        return decode(Node, (await self._connection.call(request)).node)

    async def get_node_template(self, app: str | None = None, node: str | None = None) -> Template:
        """Returns how a node is started: its command, folder and so on. `env` has no values."""
        app, node = self._node(app, node)
        response = await self._connection.call(cluster_pb2.GetNodeRequest(app=app, node=node))
        return decode(Template, response.template)

    async def list_nodes(
        self,
        app: str | None = None,
        *,
        request_id: str | None = None,
        include_ended: bool = False,
        usage: bool = False,
    ) -> list[Node]:
        """Lists nodes, oldest first. With no app here or in the client, or with "", every app's."""
        request = cluster_pb2.ListNodesRequest(
            usage=bool(usage),
            app=self._app_filter(app),
            request_id=optional("request_id", arguments.trimmed, request_id) or "",
            include_ended=include_ended,
            page_size=_PAGE_SIZE,
        )
        return [decode(Node, each) for each in (await self._connection.all_pages(request)).nodes]

    def watch_nodes(
        self,
        app: str | None = None,
        *,
        node: str | None = None,
        request_id: str | None = None,
        include_ended: bool = False,
    ) -> AsyncGenerator[results.NodeUpdate, None]:
        """Yields a snapshot, then changes. Each reconnection starts with a new snapshot."""
        app, node = (self._app_filter(app), "") if node is None else self._node(app, node)
        request = cluster_pb2.WatchNodesRequest(
            app=app,
            node=node,
            request_id=optional("request_id", arguments.trimmed, request_id) or "",
            include_ended=include_ended,
        )
        return watches.updates(self._connection, request, results.NodeUpdate)

    def stream_logs(
        self,
        app: str | None = None,
        node: str | None = None,
        *,
        follow: bool = False,
        offset: int = 0,
        tail: int | None = None,
        tail_bytes: int | None = None,
    ) -> AsyncGenerator[results.LogChunk, None]:
        """Yields a node's output so far, or with `follow` until it ends, each byte once.

        `tail` skips all but the last so many lines, and `tail_bytes` does the same in bytes.
        """
        app, node = self._node(app, node)
        request = cluster_pb2.StreamLogsRequest(
            app=app,
            node=node,
            follow=follow,
            offset=checked("offset", arguments.whole_number(0, 2**63 - 1), offset),
            tail=optional("tail", arguments.whole_number(0, 2**31 - 1), tail),
            tail_bytes=optional("tail_bytes", arguments.whole_number(1, 2**63 - 1), tail_bytes)
            or 0,
        )
        return watches.log_chunks(self._connection, request)

    # Node sets

    async def create_node_set(
        self,
        app: str | None = None,
        count: int = 1,
        *,
        per_host: int | None = None,
        template: str | None = None,
        timeout: Seconds | None = None,
        request_id: str | None = None,
        owner: str | None = None,
        **options: Unpack[NodeOptions],
    ) -> results.NodeSet:
        """Records a set of `count` ranks, and returns at once. It outlives this client.

        `per_host` is how many ranks share a host. The rest is as for `request_worker`.
        """
        fields = self._request_fields(app, template, timeout, request_id, owner, options)
        workers = _workers_request(count, fields)
        request = node_set_pb2.CreateNodeSetRequest(
            workers=workers, per_host=optional("per_host", arguments.whole_number(1), per_host)
        )
        async with requests.released_if_abandoned(self._connection, workers):
            return decode(results.NodeSet, (await self._connection.call(request)).node_set)

    async def get_node_set(
        self, app: str | None = None, node_set: str | None = None
    ) -> results.NodeSet:
        """Returns a set with its nodes. Its id needs no app, and may be given alone."""
        return await node_sets.get(self._connection, *_node_set(app, node_set))

    async def list_node_sets(
        self, app: str | None = None, *, include_ended: bool = False
    ) -> list[results.NodeSet]:
        """Lists sets, oldest first, without their nodes. `app` is as for `list_nodes`."""
        request = node_set_pb2.ListNodeSetsRequest(
            app=self._app_filter(app), include_ended=include_ended, page_size=_PAGE_SIZE
        )
        response = await self._connection.all_pages(request)
        return [decode(results.NodeSet, each) for each in response.node_sets]

    async def wait_node_set(
        self,
        app: str | None = None,
        node_set: str | None = None,
        *,
        until_complete: bool = False,
        timeout: Seconds | None = None,
        on_change: OnChange | None = None,
    ) -> results.NodeSet:
        """Returns a set once every rank is ready, or raises NodeFailedError for the rank at fault.

        With `until_complete`, returns once every rank has ended, however it did. `on_change` gets
        each node whenever it changes. Timing out or cancelling leaves the set as it is.
        """
        app, node_set = _node_set(app, node_set)
        request = node_set_pb2.WaitNodeSetRequest(
            app=app, node_set=node_set, until_complete=until_complete
        )
        seconds = optional("timeout", arguments.seconds, timeout)
        return await node_sets.wait(self._connection, request, seconds, on_change)

    async def run_command(
        self,
        app: str | None = None,
        node_set: str | None = None,
        *,
        command: Sequence[PathText | int],
        ranks: Iterable[int] | None = None,
    ) -> list[results.CommandOutput]:
        """Execs a command on every rank, and returns each one's output and exit code.

        It is never repeated. Cancelling ends the commands.
        """
        pieces = self.stream_command(app, node_set, command=command, ranks=ranks)
        return await node_sets.whole_by_rank(pieces)

    def stream_command(
        self,
        app: str | None = None,
        node_set: str | None = None,
        *,
        command: Sequence[PathText | int],
        ranks: Iterable[int] | None = None,
    ) -> AsyncGenerator[results.CommandOutput, None]:
        """As `run_command`, piece by piece. A rank's last piece has its exit code or an error.

        The command starts at the first read.
        """
        app, node_set = _node_set(app, node_set)
        request = node_set_pb2.RunCommandRequest(
            app=app,
            node_set=node_set,
            command=checked("command", arguments.command, command),
            ranks=None if ranks is None else checked("ranks", arguments.ranks, ranks),
        )
        return node_sets.command_output(self._connection, request)

    async def annotate_node_set(
        self,
        app: str | None = None,
        node_set: str | None = None,
        *,
        annotations: Mapping[str, str | float],
    ) -> results.NodeSet:
        """Sets these keys of a set's annotations, and leaves the others.

        An empty value removes its key. The set is returned without its nodes.
        """
        app, node_set = _node_set(app, node_set)
        request = node_set_pb2.AnnotateNodeSetRequest(
            app=app,
            node_set=node_set,
            annotations=checked("annotations", arguments.scalar_map, annotations),
        )
        return decode(results.NodeSet, (await self._connection.call(request)).node_set)

    async def free_node_set(
        self,
        app: str | None = None,
        node_set: str | None = None,
        *,
        all: bool = False,
        no_wait: bool = False,
    ) -> list[str]:
        """Stops a set, or `all` of an app's, and returns their ids. Freeing twice succeeds.

        It returns once the ranks have ended or a minute has passed, or with `no_wait` at once.
        """
        request = node_set_pb2.FreeNodeSetRequest(all=all, no_wait=no_wait)
        if not all:
            request.app, request.node_set = _node_set(app, node_set)
        elif node_set is None:
            request.app = self._app(app)
        else:
            raise InvalidArgumentError("give either node_set or all, not both")
        return list((await self._connection.call(request, slow=not no_wait)).node_set_ids)

    # Clusters

    async def cluster(self, name: str) -> AsyncBoundCluster:
        """Finds a cluster by its name, to ask it for its queues and hosts."""
        return AsyncBoundCluster(self._connection, await self.get_cluster(name))

    async def list_clusters(self) -> list[results.Cluster]:
        """Lists clusters by name, with their queues."""
        response = await self._connection.all_pages(resource_pb2.ListClustersRequest())
        return [decode(results.Cluster, each) for each in response.clusters]

    async def get_cluster(self, cluster: str) -> results.Cluster:
        """Returns one cluster, with its queues."""
        name = checked("cluster", arguments.name, cluster)
        response = await self._connection.call(resource_pb2.GetClusterRequest(cluster=name))
        return decode(results.Cluster, response.cluster)

    async def list_queues(self, cluster: str | None = None) -> list[results.Queue]:
        """Lists every cluster's queues, or one's, with their limits and their use."""
        name = optional("cluster", arguments.name, cluster) or ""
        response = await self._connection.all_pages(resource_pb2.ListQueuesRequest(cluster=name))
        return [decode(results.Queue, each) for each in response.queues]

    async def get_queue(self, queue: str | None = None) -> results.Queue:
        """Returns the queue named cluster/queue, or the default one."""
        name = optional("queue", arguments.trimmed, queue) or ""
        return await clusters.get_queue(self._connection, name)

    async def list_hosts(self, cluster: str) -> list[results.Host]:
        """Lists a cluster's hosts by name, each with its total and free resources."""
        name = checked("cluster", arguments.name, cluster)
        return await clusters.list_hosts(self._connection, name)

    async def drain_host(self, cluster: str, name: str) -> None:
        """Gives a host of a pool no new node. Those that it has run on."""
        await self._connection.call(resource_pb2.DrainHostRequest(**_host_fields(cluster, name)))

    async def resume_host(self, cluster: str, name: str) -> None:
        """Gives a drained host nodes again."""
        await self._connection.call(resource_pb2.ResumeHostRequest(**_host_fields(cluster, name)))

    async def remove_host(self, cluster: str, name: str) -> None:
        """Has a host's nodes cancelled, after which its agent exits and its name is free."""
        await self._connection.call(resource_pb2.RemoveHostRequest(**_host_fields(cluster, name)))

    async def check_request(
        self,
        app: str | None = None,
        count: int = 1,
        *,
        together: bool = False,
        per_host: int | None = None,
        coerce: bool = False,
        template: str | None = None,
        **options: Unpack[NodeOptions],
    ) -> results.RequestCheck:
        """Says whether a request could run now, later or never, and how it would be submitted.

        Nothing is recorded or started. `together` checks it as a node set, and `coerce` first
        lowers it to what the queue allows.
        """
        fields = self._request_fields(app, template, None, None, None, options)
        request = resource_pb2.CheckRequestRequest(
            workers=_workers_request(count, fields),
            together=together,
            per_host=optional("per_host", arguments.whole_number(1), per_host),
            coerce=coerce,
        )
        return decode(results.RequestCheck, await self._connection.call(request, slow=True))

    # Apps

    async def up(
        self,
        app: PathText | results.App,
        *,
        timeout: Seconds | None = None,
        on_change: OnChange | None = None,
        if_revision: int | None = None,
    ) -> results.App:
        """Applies an app, or the app.toml at a path, and then waits as `wait_app` does."""
        optional("timeout", arguments.seconds, timeout)
        if not isinstance(app, results.App):
            from watchbill._convert.app_file import read_app

            app = read_app(checked("app", arguments.path, app), self._is_remote)
        applied = await self.apply_app(app, if_revision=if_revision)
        return await self._wait_for_version(applied.app, timeout, on_change)

    async def restart(
        self,
        app: str | None = None,
        *,
        template: str | None = None,
        timeout: Seconds | None = None,
        on_change: OnChange | None = None,
        if_revision: int | None = None,
    ) -> results.App:
        """As `restart_app`, and then waits as `wait_app` does."""
        optional("timeout", arguments.seconds, timeout)
        applied = await self.restart_app(app, template=template, if_revision=if_revision)
        return await self._wait_for_version(applied.app, timeout, on_change)

    async def rollback(
        self,
        app: str | None = None,
        *,
        version: int | None = None,
        timeout: Seconds | None = None,
        on_change: OnChange | None = None,
        if_revision: int | None = None,
    ) -> results.App:
        """As `rollback_app`, and then waits as `wait_app` does."""
        optional("timeout", arguments.seconds, timeout)
        applied = await self.rollback_app(app, version=version, if_revision=if_revision)
        return await self._wait_for_version(applied.app, timeout, on_change)

    async def _wait_for_version(
        self, app: results.App, timeout: Seconds | None, on_change: OnChange | None
    ) -> results.App:
        version = apps.version_number(app)
        return await self.wait_app(app.name, timeout=timeout, on_change=on_change, version=version)

    async def scale(
        self,
        app: str | None,
        count: int,
        *,
        template: str | None = None,
        timeout: Seconds | None = None,
        on_change: OnChange | None = None,
        if_revision: int | None = None,
    ) -> results.App:
        """As `scale_app`, and then waits as `wait_app` does."""
        optional("timeout", arguments.seconds, timeout)
        await self.scale_app(app, count, template=template, if_revision=if_revision)
        return await self.wait_app(app, timeout=timeout, on_change=on_change)

    async def down(self, app: str, *, if_revision: int | None = None) -> results.DeletedApp:
        """Undoes `up`. The same as `delete_app`."""
        return await self.delete_app(app, if_revision=if_revision)

    async def apply_app(
        self,
        app: str | results.App | None = None,
        *,
        supervisor: Template | Mapping[str, Any] | None = None,
        workers: Mapping[str, Template | Mapping[str, Any]] | None = None,
        dry_run: bool = False,
        if_revision: int | None = None,
    ) -> results.AppliedApp:
        """Creates an app or replaces its templates, and returns at once.

        A template is a Template, or a dict of NodeOptions, `count` and `update`. A request that
        names none uses "default". With `if_revision`, the call fails unless the app is at that one.
        """
        if isinstance(app, results.App):
            supervisor = app.supervisor if supervisor is None else supervisor
            workers = app.workers if workers is None else workers
            app = app.name
        request = app_pb2.ApplyAppRequest(
            app=apps.message(
                self._app(app), supervisor, {} if workers is None else workers, self._is_remote
            ),
            dry_run=dry_run,
            request_id=_random_id(),
            if_revision=apps.revision(if_revision),
        )
        return decode(results.AppliedApp, await self._connection.call(request, slow=True))

    async def restart_app(
        self, app: str | None = None, *, template: str | None = None, if_revision: int | None = None
    ) -> results.AppliedApp:
        """Starts a rolling update with the same templates, and returns at once."""
        request = app_pb2.RestartAppRequest(
            app=self._app(app),
            template=optional("template", arguments.name, template) or "",
            request_id=_random_id(),
            if_revision=apps.revision(if_revision),
        )
        return decode(results.AppliedApp, await self._connection.call(request, slow=True))

    async def rollback_app(
        self, app: str | None = None, *, version: int | None = None, if_revision: int | None = None
    ) -> results.AppliedApp:
        """Goes back to that version, or else to the one before, and returns at once."""
        request = app_pb2.RollbackAppRequest(
            app=self._app(app),
            version=optional("version", arguments.whole_number(1), version) or 0,
            request_id=_random_id(),
            if_revision=apps.revision(if_revision),
        )
        return decode(results.AppliedApp, await self._connection.call(request, slow=True))

    async def get_app_history(self, app: str | None = None) -> list[results.AppVersion]:
        """Lists an app's last ten versions, oldest first."""
        response = await self._connection.call(app_pb2.GetAppHistoryRequest(app=self._app(app)))
        return [decode(results.AppVersion, each) for each in response.versions]

    async def scale_app(
        self,
        app: str | None,
        count: int,
        *,
        template: str | None = None,
        if_revision: int | None = None,
    ) -> results.App:
        """Sets how many workers of a template are kept up, and returns at once."""
        request = app_pb2.ScaleAppRequest(
            app=self._app(app),
            template=optional("template", arguments.name, template) or "",
            count=checked("count", arguments.whole_number(0), count),
            if_revision=apps.revision(if_revision),
        )
        return decode(results.App, (await self._connection.call(request, slow=True)).app)

    async def wait_app(
        self,
        app: str | None = None,
        *,
        timeout: Seconds | None = None,
        on_change: OnChange | None = None,
        version: int | None = None,
    ) -> results.App:
        """Returns an app once every template has its count of ready nodes.

        Raises NodeFailedError if a template keeps failing or an update fails, and
        FailedPreconditionError if another version has superseded `version`. `on_change` gets each
        of its nodes when it changes. Timing out or cancelling leaves the app as it is.
        """
        seconds = optional("timeout", arguments.seconds, timeout)
        number = optional("version", arguments.whole_number(1), version) or 0
        try:
            settled = await apps.wait(self._connection, self._app(app), number, seconds, on_change)
        except NodeFailedError:
            await self._dispatcher.flush()
            raise
        await self._dispatcher.flush()
        return settled

    async def get_app(self, app: str | None = None) -> results.App:
        """Returns one app."""
        return await apps.get(self._connection, self._app(app))

    async def list_apps(self) -> list[results.App]:
        """Lists the apps that have templates, members or nodes, by name."""
        response = await self._connection.all_pages(app_pb2.ListAppsRequest())
        return [decode(results.App, each) for each in response.apps]

    async def delete_app(self, app: str, *, if_revision: int | None = None) -> results.DeletedApp:
        """Forgets an app's templates and releases its nodes. Returns once they are gone."""
        request = app_pb2.DeleteAppRequest(
            app=checked("app", arguments.name, app), if_revision=apps.revision(if_revision)
        )
        return decode(results.DeletedApp, await self._connection.call(request, slow=True))

    # Events

    def watch_events(
        self,
        app: str | None = None,
        *,
        kinds: Iterable[str] | str = (),
        after: str | None = None,
        from_now: bool = False,
        follow: bool = True,
    ) -> AsyncGenerator[results.Event, None]:
        """Yields each event once: from the oldest kept, `after` a cursor, or `from_now`.

        `app` is as for `list_nodes`. Without `follow`, it ends at the newest event. Where events
        would be missed, it raises CursorExpiredError.
        """
        request = event_pb2.WatchEventsRequest(
            app=self._app_filter(app),
            kinds=list(map(checked_kind, [kinds] if isinstance(kinds, str) else kinds)),
            after=optional("after", arguments.trimmed, after) or "",
            no_follow=not follow,
        )
        if request.after and from_now:
            raise InvalidArgumentError("give either after or from_now, not both")
        start = watches.mark_now(self._connection) if from_now else None
        return watches.events(self._connection, request, start)

    async def publish_event(
        self,
        app: str | None,
        kind: str,
        *,
        message: str = "",
        data: Mapping[str, str | float] | None = None,
        request_id: str | None = None,
    ) -> results.Event:
        """Records an app's own event, once. Give its kind a dot, as in "train.checkpoint"."""
        request = event_pb2.PublishEventRequest(
            app=self._app(app),
            kind=checked("kind", arguments.name, kind),
            message=checked("message", arguments.text, message),
            data=optional("data", arguments.scalar_map, data),
            request_id=optional("request_id", arguments.trimmed, request_id) or _random_id(),
        )
        return decode(results.Event, (await self._connection.call(request)).event)

    # The service itself

    async def get_status(self) -> results.Status:
        """Describes the service. It answers even while its store is away."""
        return decode(results.Status, await self._connection.call(admin_pb2.GetStatusRequest()))

    async def create_token(
        self,
        name: str,
        scope: Scope | str,
        *,
        app: str | None = None,
        ttl: Seconds | None = None,
        cluster: str | None = None,
    ) -> results.NewToken:
        """Makes a token, for one app if that is given. Its secret is returned this once.

        The scope `host` takes the `cluster` that it may join.
        """
        scope_name = checked("scope", arguments.word(Scope), scope).name
        request = admin_pb2.CreateTokenRequest(
            name=checked("name", arguments.name, name),
            scope=admin_pb2.Scope.Value(f"SCOPE_{scope_name}"),
            app=optional("app", arguments.name, app) or "",
            ttl=optional("ttl", arguments.duration, ttl),
            cluster=optional("cluster", arguments.name, cluster) or "",
        )
        return decode(results.NewToken, await self._connection.call(request))

    async def list_tokens(self) -> list[results.TokenInfo]:
        """Lists tokens by name, without their secrets."""
        response = await self._connection.all_pages(admin_pb2.ListTokensRequest())
        return [decode(results.TokenInfo, each) for each in response.tokens]

    async def revoke_token(self, name: str) -> None:
        """Ends a token, and the calls that are open under it."""
        request = admin_pb2.RevokeTokenRequest(name=checked("name", arguments.name, name))
        await self._connection.call(request)

    async def create_dashboard_link(self) -> results.DashboardLink:
        """Makes a link that signs a browser in to the dashboard, once, for reading only."""
        request = admin_pb2.CreateDashboardLinkRequest()
        return decode(results.DashboardLink, await self._connection.call(request))

    async def list_jobs(
        self, *, unrecorded: bool = False, include_foreign: bool = False
    ) -> list[results.Job]:
        """Lists the service's jobs, and with `include_foreign` those of other installations."""
        request = admin_pb2.ListJobsRequest(unrecorded=unrecorded, include_foreign=include_foreign)
        return [
            decode(results.Job, each) for each in (await self._connection.all_pages(request)).jobs
        ]

    async def cancel_job(self, job: str) -> results.Job:
        """Has a job cancelled, by its id or the scheduler's. Its nodes fail."""
        request = admin_pb2.CancelJobRequest(job=checked("job", arguments.trimmed, job))
        return decode(results.Job, (await self._connection.call(request)).job)

    async def forget_jobs(self, cluster: str) -> list[str]:
        """Drops the records of a removed cluster's jobs, and gives the scheduler's ids of them."""
        request = admin_pb2.ForgetJobsRequest(cluster=checked("cluster", arguments.name, cluster))
        return list((await self._connection.call(request)).job_ids)

    def _app_filter(self, app: str | None) -> str:
        return (self._default_app if app is None else optional("app", arguments.name, app)) or ""

    def _app(self, app: str | None) -> str:
        if name := self._app_filter(app):
            return name
        raise InvalidArgumentError("app: none is named; give one, or set WATCHBILL_APP")

    @property
    def _is_remote(self) -> bool:
        return self._connection.channels.choices.is_remote

    def _node(self, app: str | None, node: str | None) -> tuple[str, str]:
        if node is None:
            app, node = None, app
        if not (node := optional("node", arguments.trimmed, node)):
            raise InvalidArgumentError("node: none is named; give a node's id or address")
        if ":" in node:
            return self._app(app or None), checked("node", arguments.address, node)
        return optional("app", arguments.name, app) or "", node

    def _request_fields(
        self,
        app: str | None,
        template: str | None,
        timeout: Seconds | None,
        request_id: str | None,
        owner: str | None,
        options: NodeOptions,
    ) -> dict[str, Any]:
        return node_fields(options, self._is_remote) | {
            "app": self._app(app),
            "template": optional("template", arguments.name, template),
            "timeout": optional("timeout", arguments.duration, timeout),
            "request_id": optional("request_id", arguments.trimmed, request_id) or _random_id(),
            "owner": optional("owner", arguments.trimmed, owner),
        }


def _host_fields(cluster: str, name: str) -> dict[str, str]:
    return {
        "cluster": checked("cluster", arguments.name, cluster),
        "name": checked("name", arguments.name, name),
    }


def _workers_request(count: int, fields: dict[str, Any]) -> cluster_pb2.RequestWorkersRequest:
    count = checked("count", arguments.whole_number(1), count)
    return cluster_pb2.RequestWorkersRequest(count=count, **fields)


def _node_set(app: str | None, node_set: str | None) -> tuple[str, str]:
    if node_set is None:
        app, node_set = None, app
    if not (node_set := optional("node_set", arguments.name, node_set)):
        raise InvalidArgumentError("node_set: none is named; give a set's id")
    return optional("app", arguments.name, app) or "", node_set


def _random_id() -> str:
    return os.urandom(12).hex()


def _role_number(role: object) -> member_pb2.Role.ValueType:
    return member_pb2.Role.Value(f"ROLE_{checked('role', arguments.word(NodeRole), role).name}")


def _role_filter(role: object) -> member_pb2.Role.ValueType:
    return member_pb2.ROLE_UNSPECIFIED if role is None else _role_number(role)
