"""The blocking client: AsyncClient's own methods, run on the background loop."""

from __future__ import annotations

import functools
from collections.abc import AsyncGenerator, Callable, Coroutine, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, TypeVar

from watchbill._async_client import AsyncClient
from watchbill._convert.arguments import PathText, Seconds
from watchbill._handles.base import Handle
from watchbill._handles.callbacks import Events
from watchbill._handles.clusters import AsyncBoundCluster
from watchbill._handles.registration import AsyncRegistration
from watchbill._handles.workers import AsyncHold, AsyncWorkers
from watchbill._results import MemberState, Node
from watchbill._runtime.background import has_stopped
from watchbill._runtime.blocking import Stream, block_on
from watchbill._transport.connection import without_hiding

if TYPE_CHECKING:
    from typing_extensions import Self

P = ParamSpec("P")
T = TypeVar("T")
InnerT = TypeVar("InnerT", bound="AsyncClient | Handle")
HandleT = TypeVar("HandleT", bound=Handle)


class _Facade(Generic[InnerT]):
    def __init__(self, inner: InnerT) -> None:
        self._inner = inner

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        with without_hiding(kind):
            self.close()

    def close(self) -> None:
        """Ends this and whatever it opened. Closing twice does no harm."""
        if not has_stopped():
            block_on(self._inner.close)


def _call(
    method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[Any, P], T]:
    @functools.wraps(method)
    def call(self: _Facade[Any], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return block_on(method, self._inner, *args, **kwargs)

    return call


def _stream(
    method: Callable[Concatenate[Any, P], AsyncGenerator[T, None]],
) -> Callable[Concatenate[Any, P], Stream[T]]:
    @functools.wraps(method)
    def stream(self: Client, /, *args: P.args, **kwargs: P.kwargs) -> Stream[T]:
        items = method(self._inner, *args, **kwargs)
        self._inner._connection.wait_for_barriers()
        return Stream(items)

    return stream


def _open(
    method: Callable[Concatenate[Any, P], HandleT], facade: Callable[[HandleT], T]
) -> Callable[Concatenate[Any, P], T]:
    @functools.wraps(method)
    def open_handle(self: Client, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return facade(block_on(method(self._inner, *args, **kwargs).__aenter__))

    return open_handle


class Registration(_Facade[AsyncRegistration]):
    """A member that stays registered until it is closed, displaced or its token ends."""

    mark_ready = _call(AsyncRegistration.mark_ready)
    mark_draining = _call(AsyncRegistration.mark_draining)
    wait = _call(AsyncRegistration.wait)

    @property
    def address(self) -> str:
        return self._inner.address

    @property
    def state(self) -> MemberState:
        """The state that the service last acknowledged."""
        return self._inner.state


class Hold(_Facade[AsyncHold]):
    """Tells the service that an owner is alive. Closing it releases nothing at once."""


class Workers(_Facade[AsyncWorkers]):
    """Workers that are released when this is closed, or some time after this process is gone."""

    wait = _call(AsyncWorkers.wait)

    @property
    def request_id(self) -> str:
        return self._inner.request_id

    @property
    def nodes(self) -> list[Node]:
        """Every node of the request, kept current."""
        return self._inner.nodes

    @property
    def addresses(self) -> list[str]:
        """The addresses of the nodes that are ready now."""
        return self._inner.addresses


class BoundCluster:
    """One of the service's clusters. It works for as long as its client is open."""

    def __init__(self, inner: AsyncBoundCluster) -> None:
        self._inner = inner

    def __repr__(self) -> str:
        return repr(self._inner)

    queue = _call(AsyncBoundCluster.queue)
    hosts = _call(AsyncBoundCluster.hosts)

    @property
    def id(self) -> str:
        """Stays the same across restarts and replicas."""
        return self._inner.id

    @property
    def name(self) -> str:
        return self._inner.name

    @property
    def connection_parameters(self) -> Mapping[str, str]:
        """The driver's settings, without its secrets."""
        return self._inner.connection_parameters


class Client(_Facade[AsyncClient]):
    """AsyncClient for blocking code, with the same arguments and methods.

    It may be shared between threads, and used inside a running event loop, as in a notebook.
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
        self._inner = AsyncClient(
            server,
            token=token,
            ca=ca,
            app=app,
            insecure=insecure,
            wait_for_service=wait_for_service,
            outage_timeout=outage_timeout,
        )

    @property
    def app(self) -> str | None:
        """The app for calls that name none."""
        return self._inner.app

    @property
    def events(self) -> Events:
        """Where callbacks for events are added and cleared."""
        return Events(self._inner._dispatcher, self._inner._connection, blocking=True)

    register = _open(AsyncClient.register, Registration)
    get_supervisors = _call(AsyncClient.get_supervisors)
    watch_supervisors = _stream(AsyncClient.watch_supervisors)
    list_members = _call(AsyncClient.list_members)
    watch_members = _stream(AsyncClient.watch_members)

    request_worker = _call(AsyncClient.request_worker)
    request_workers = _call(AsyncClient.request_workers)
    workers = _open(AsyncClient.workers, Workers)
    hold_nodes = _open(AsyncClient.hold_nodes, Hold)
    release_worker = _call(AsyncClient.release_worker)
    reconstruct_worker = _call(AsyncClient.reconstruct_worker)
    get_node = _call(AsyncClient.get_node)
    get_node_template = _call(AsyncClient.get_node_template)
    list_nodes = _call(AsyncClient.list_nodes)
    watch_nodes = _stream(AsyncClient.watch_nodes)
    stream_logs = _stream(AsyncClient.stream_logs)

    create_node_set = _call(AsyncClient.create_node_set)
    get_node_set = _call(AsyncClient.get_node_set)
    list_node_sets = _call(AsyncClient.list_node_sets)
    wait_node_set = _call(AsyncClient.wait_node_set)
    run_command = _call(AsyncClient.run_command)
    stream_command = _stream(AsyncClient.stream_command)
    annotate_node_set = _call(AsyncClient.annotate_node_set)
    free_node_set = _call(AsyncClient.free_node_set)

    def cluster(self, name: str) -> BoundCluster:
        """Finds a cluster by its name, to ask it for its queues and hosts."""
        return BoundCluster(block_on(self._inner.cluster, name))

    list_clusters = _call(AsyncClient.list_clusters)
    get_cluster = _call(AsyncClient.get_cluster)
    list_queues = _call(AsyncClient.list_queues)
    get_queue = _call(AsyncClient.get_queue)
    list_hosts = _call(AsyncClient.list_hosts)
    drain_host = _call(AsyncClient.drain_host)
    resume_host = _call(AsyncClient.resume_host)
    remove_host = _call(AsyncClient.remove_host)
    check_request = _call(AsyncClient.check_request)

    up = _call(AsyncClient.up)
    scale = _call(AsyncClient.scale)
    restart = _call(AsyncClient.restart)
    rollback = _call(AsyncClient.rollback)
    down = _call(AsyncClient.down)
    apply_app = _call(AsyncClient.apply_app)
    scale_app = _call(AsyncClient.scale_app)
    restart_app = _call(AsyncClient.restart_app)
    rollback_app = _call(AsyncClient.rollback_app)
    get_app_history = _call(AsyncClient.get_app_history)
    wait_app = _call(AsyncClient.wait_app)
    get_app = _call(AsyncClient.get_app)
    list_apps = _call(AsyncClient.list_apps)
    delete_app = _call(AsyncClient.delete_app)

    watch_events = _stream(AsyncClient.watch_events)
    publish_event = _call(AsyncClient.publish_event)

    get_status = _call(AsyncClient.get_status)
    create_token = _call(AsyncClient.create_token)
    list_tokens = _call(AsyncClient.list_tokens)
    revoke_token = _call(AsyncClient.revoke_token)
    create_dashboard_link = _call(AsyncClient.create_dashboard_link)
    list_jobs = _call(AsyncClient.list_jobs)
    cancel_job = _call(AsyncClient.cancel_job)
    forget_jobs = _call(AsyncClient.forget_jobs)
