"""The cluster back end interface of Mars, and watchbill's implementation of it."""

from __future__ import annotations

import abc
import asyncio
import enum
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import TYPE_CHECKING, ClassVar, TypeVar

from watchbill._async_client import AsyncClient
from watchbill._convert import arguments
from watchbill._convert.arguments import PathText, Seconds, checked, optional
from watchbill._errors import ClosedError, InvalidArgumentError, NotFoundError, UnavailableError
from watchbill._handles.registration import AsyncRegistration
from watchbill._results import NodeRole
from watchbill._runtime.background import wait_for
from watchbill._shared.values import parse_amount, parse_memory, suggest

if TYPE_CHECKING:
    from typing_extensions import Self


class AbstractClusterBackend(abc.ABC):
    """How a distributed program finds its supervisors and gets workers."""

    name: ClassVar[str | None] = None
    """What `get_cluster_backend` finds it by."""

    @classmethod
    @abc.abstractmethod
    async def create(
        cls, node_role: NodeRole, lookup_address: str | None, pool_address: str
    ) -> AbstractClusterBackend:
        """Makes the back end for the process at `pool_address`."""

    @abc.abstractmethod
    def watch_supervisors(self) -> AsyncGenerator[list[str], None]:
        """Yields the supervisors' addresses, at first and whenever they change."""

    @abc.abstractmethod
    async def get_supervisors(self, filter_ready: bool = True) -> list[str]:
        """Returns the ready supervisors' addresses, and without the filter the starting ones'."""

    @abc.abstractmethod
    async def request_worker(
        self,
        worker_cpu: float | None = None,
        worker_mem: int | None = None,
        timeout: float | None = None,
    ) -> str:
        """Starts a worker with so many CPUs and bytes, and returns its address once it is ready."""

    @abc.abstractmethod
    async def release_worker(self, address: str) -> None:
        """Stops the worker at this address."""

    @abc.abstractmethod
    async def reconstruct_worker(self, address: str) -> None:
        """Gives the worker at this address a fresh process."""


BackendT = TypeVar("BackendT", bound=type[AbstractClusterBackend])

_backends: dict[str, type[AbstractClusterBackend]] = {}


def register_cluster_backend(backend: BackendT) -> BackendT:
    """A class decorator that files a back end under its `name`."""
    if not backend.name:
        raise InvalidArgumentError(f"{backend.__name__} has no name; set its `name` attribute")
    _backends[backend.name] = backend
    return backend


class _UnknownBackendError(NotFoundError, KeyError):
    """Also a KeyError, which is what Mars raises."""

    __str__ = Exception.__str__


def get_cluster_backend(backend_name: str) -> type[AbstractClusterBackend]:
    """Returns the back end that was registered under this name."""
    if backend_name not in _backends:
        raise _UnknownBackendError(
            f"there is no cluster back end {backend_name!r}; {suggest(backend_name, _backends)}",
            reason="BACKEND_NOT_FOUND",
        )
    return _backends[backend_name]


@register_cluster_backend
class ClusterBackend(AbstractClusterBackend):
    """Finds supervisors and gets workers through the service. Make one with `create`."""

    name = "watchbill"

    def __init__(
        self, client: AsyncClient, registration: AsyncRegistration | None, outage_timeout: float
    ) -> None:
        self._client = client
        self._registration = registration
        self._outage_timeout = outage_timeout

    @classmethod
    async def create(
        cls,
        node_role: NodeRole | enum.Enum | str,
        lookup_address: str | None,
        pool_address: str,
        *,
        token: str | None = None,
        ca: PathText | None = None,
        wait_for_service: Seconds = 20,
        outage_timeout: Seconds = 30,
        pings: bool = False,
    ) -> Self:
        """Connects, and for a supervisor registers `pool_address` as starting.

        `lookup_address` is `host:port[,host:port...][/app]`, or None. What it leaves out is found
        as a Client finds it. This waits up to `wait_for_service` for the service. With `pings`, a
        supervisor stays listed while it holds the GIL: see `Client.register`.
        """
        role = checked("node_role", arguments.word(NodeRole), node_role)
        server, app = checked("lookup_address", _split_lookup_address, lookup_address)
        if role is NodeRole.SUPERVISOR:
            checked("pool_address", arguments.address, pool_address)
        client = AsyncClient(
            server,
            token=token,
            ca=ca,
            app=app,
            wait_for_service=wait_for_service,
            outage_timeout=outage_timeout,
        )
        if client.app is None:
            raise InvalidArgumentError(
                "lookup_address: it names no app; write it as host:port/app, or set WATCHBILL_APP"
            )
        try:
            registration = None
            if role is NodeRole.SUPERVISOR:
                registration = await client.register(None, pool_address, pings=pings)
            else:
                await client.get_supervisors()  # A wrong address or token shows now.
        except BaseException:
            await client.close()
            raise
        return cls(client, registration, arguments.timeout(outage_timeout))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Takes a supervisor off the list, and ends open watches. Its workers go on running."""
        await self._client.close()

    async def mark_ready(self) -> None:
        """Lists this supervisor as ready. For a worker there is nothing to do."""
        if self._registration:
            await self._registration.mark_ready()

    async def watch_supervisors(self) -> AsyncGenerator[list[str], None]:
        """Yields the ready supervisors, then each list that differs. Outages yield nothing."""
        last = None
        with suppress(ClosedError):
            async with aclosing(self._client.watch_supervisors()) as lists:
                async for current in lists:
                    if not current.stale and current.addresses != last:
                        last = current.addresses
                        yield list(last)

    async def get_supervisors(self, filter_ready: bool = True) -> list[str]:
        """Returns the supervisors. While the service is unsure of them, it waits."""
        current = await self._client.get_supervisors(include_starting=not filter_ready)
        if not current.stale:
            return list(current.addresses)
        try:
            return await wait_for(self._outage_timeout, self._next_fresh_list(not filter_ready))
        except asyncio.TimeoutError:
            raise UnavailableError(
                "the service is not sure who the supervisors are; see `watchbill status`",
                reason="STALE",
            ) from None

    async def _next_fresh_list(self, include_starting: bool) -> list[str]:
        watch = self._client.watch_supervisors(include_starting=include_starting)
        async with aclosing(watch) as lists:
            while (current := await anext(lists)).stale:
                pass
        return list(current.addresses)

    async def request_worker(
        self,
        worker_cpu: float | None = None,
        worker_mem: int | str | None = None,
        timeout: Seconds | None = None,
    ) -> str:
        """Starts a worker from the app's template, and returns its address once it is ready.

        For a worker that listens nowhere it returns the id, which serves in place of an address.
        """
        node = await self._client.request_worker(
            cpu=optional("worker_cpu", parse_amount, worker_cpu),
            memory_bytes=optional("worker_mem", parse_memory, worker_mem),
            timeout=timeout,
        )
        return node.address or node.id

    async def release_worker(self, address: str) -> None:
        await self._client.release_worker(
            self._client.app, checked("address", arguments.text, address)
        )

    async def reconstruct_worker(self, address: str) -> None:
        await self._client.reconstruct_worker(
            self._client.app, checked("address", arguments.text, address)
        )


def _split_lookup_address(value: object) -> tuple[str | None, str | None]:
    text = "" if value is None else arguments.trimmed(value)
    if "://" in text:
        raise ValueError(f"{text[:300]!r} is a URL; write host:port/app")
    servers, _, app = text.partition("/")
    for server in filter(str.strip, servers.split(",")):
        arguments.address(server)
    return servers or None, arguments.name(app) if app else None
