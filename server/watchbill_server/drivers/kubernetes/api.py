"""Calls the Kubernetes API, with retries. Every failure is raised as a DriverError."""

import asyncio
import contextlib
import itertools
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import Any, TypeVar

import httpx2
import msgspec
from lightkube import ApiError, AsyncClient, ConfigError
from lightkube.resources.core_v1 import Node, Pod, Secret

from watchbill_server.drivers import DriverError, NoAnswerError, QuotaError, RefusedError
from watchbill_server.drivers.kubernetes import kubeconfig
from watchbill_server.drivers.kubernetes.connection import client_for
from watchbill_server.drivers.kubernetes.credentials import Credential, PluginError, from_plugin
from watchbill_server.drivers.kubernetes.manifests import Manifest
from watchbill_server.drivers.kubernetes.options import Options

_T = TypeVar("_T")

AT_ONCE = 16
_PAGE = 500
_TRIES = 6
_LONGEST_PAUSE = 10


class ForbiddenError(RefusedError):
    pass


class NotFoundError(RefusedError):
    pass


class Api:
    def __init__(self, options: Options) -> None:
        self._path, self._context = options.kubeconfig, options.context
        self._access: kubeconfig.Access | None = None
        self._credential = Credential()
        self._refused: AsyncClient | None = None
        """The last client whose credential the API did not accept."""
        self._client: AsyncClient | None = None
        self._must_load = True
        self._loading = asyncio.Lock()
        self._slots = asyncio.Semaphore(AT_ONCE)
        self._has_answered = False

    async def namespace(self, name: str) -> str:
        """Returns `name`, or if that is empty the namespace of the kubeconfig's context."""
        return name or str((await self._connect()).namespace)

    async def create_pod(self, namespace: str, pod: Manifest, *, dry_run: bool = False) -> str:
        """Creates a pod, and returns its uid."""
        made = await self._create(namespace, msgspec.convert(pod, Pod), dry_run=dry_run)
        return str(made.metadata.uid)

    async def create_secret(self, namespace: str, secret: Manifest) -> None:
        await self._create(namespace, msgspec.convert(secret, Secret), dry_run=False)

    async def patch_pod(self, namespace: str, name: str, patch: Manifest) -> None:
        with contextlib.suppress(NotFoundError):
            await self._call(lambda client: client.patch(Pod, name, patch, namespace=namespace))

    async def delete_pod(self, namespace: str, name: str) -> None:
        with contextlib.suppress(NotFoundError):
            await self._call(lambda client: client.delete(Pod, name, namespace=namespace))

    async def list_pods(
        self, namespace: str, read: Callable[[Manifest], _T], **selectors: Any
    ) -> tuple[list[_T], str]:
        """Lists pods, each converted by `read`, and the resource version to watch from."""

        async def pages(client: AsyncClient) -> tuple[list[_T], str]:
            listing = client.list(Pod, namespace=namespace, chunk_size=_PAGE, **selectors)
            return [read(pod.to_dict()) async for pod in listing], listing.resourceVersion

        return await self._call(pages)

    async def list_nodes(self) -> list[Manifest]:
        async def pages(client: AsyncClient) -> list[Manifest]:
            return [node.to_dict() async for node in client.list(Node, chunk_size=_PAGE)]

        return await self._call(pages)

    async def watch_pods(
        self, namespace: str, labels: Mapping[str, str], version: str
    ) -> AsyncIterator[tuple[str, Manifest]]:
        """Yields pod events until any failure, such as an expired version. A relist reports it."""
        client = await self._connect()
        with contextlib.suppress(httpx2.HTTPError, ConfigError, OSError, ValueError):
            async for change, pod in client.watch(
                Pod, namespace=namespace, labels=dict(labels), resource_version=version
            ):
                yield change, pod.to_dict()

    async def _create(self, namespace: str, body: Any, *, dry_run: bool) -> Any:
        # Its typed overloads lack the namespace that the method takes.
        options: dict[str, Any] = {"namespace": namespace, "dry_run": dry_run}
        return await self._call(lambda client: client.create(body, **options))

    async def _call(self, call: Callable[[AsyncClient], Awaitable[_T]]) -> _T:
        for attempt in itertools.count(1):
            client = await self._connect()
            server = client.config.cluster.server
            try:
                async with self._slots:
                    result = await call(client)
            except ApiError as error:
                self._has_answered = True
                if error.response.status_code == 401:
                    self._must_load, self._refused = True, client
                    if attempt == 1 and await self._connect() is not client:
                        continue  # The credential has been renewed.
                pause = _pause_asked_by(error.response)
                if pause is None or attempt == _TRIES:
                    raise _to_driver_error(error, server) from None
                await asyncio.sleep(pause)
            except (
                httpx2.ConnectError,
                httpx2.ConnectTimeout,
                httpx2.ProxyError,
                httpx2.UnsupportedProtocol,
            ) as error:
                # Nothing was sent. An API that has answered before is away, and is waited for.
                self._must_load = True
                raise (NoAnswerError if self._has_answered else RefusedError)(
                    f"The Kubernetes API at {server} cannot be reached: {_message(error)}. "
                    "Check the kubeconfig's server and certificate authority."
                ) from None
            except (httpx2.HTTPError, ConfigError, OSError, ValueError) as error:
                raise (NoAnswerError if isinstance(error, httpx2.TransportError) else DriverError)(
                    f"The Kubernetes API at {server} gave no usable answer: {_message(error)}."
                ) from None
            else:
                self._has_answered = True
                break
        return result

    async def _connect(self) -> AsyncClient:
        async with self._loading:
            if self._must_load or self._client is None or self._credential.has_expired():
                self._client = await asyncio.to_thread(self._load)
                self._must_load = False
            return self._client

    def _load(self) -> AsyncClient:
        """Reloads the kubeconfig for a renewed credential, but keeps to the first context."""
        access, credential = kubeconfig.load(self._path, self._context), self._credential
        if access != self._access or self._refused is self._client or credential.has_expired():
            try:
                credential = from_plugin(access)
            except PluginError as error:
                # A plugin that has worked may only have lost its identity provider for a while.
                raise (NoAnswerError if self._has_answered else RefusedError)(
                    f"kubeconfig: the `exec` plugin of the context {access.context!r}: {error}"
                ) from None
        self._refused = None
        if self._client and (access, credential) == (self._access, self._credential):
            return self._client
        try:
            client = client_for(access, credential)
        except (ConfigError, OSError, ValueError, httpx2.InvalidURL) as error:
            raise RefusedError(
                f"kubeconfig: the context {access.context!r} cannot be used: {error}. "
                "Check its address, certificates and user."
            ) from None
        self._access, self._credential, self._context = access, credential, access.context
        return client


def _pause_asked_by(response: httpx2.Response) -> float | None:
    """Gives the seconds to wait before retrying a throttled or conflicting call, or else None."""
    if response.status_code == 429:
        asked = response.headers.get("Retry-After", "")
        return min(int(asked), _LONGEST_PAUSE) if asked.isdecimal() else 1
    # Pods that are made at the same moment contend for their namespace's quota.
    return 0.1 if response.status_code == 409 and "resourcequotas" in response.text else None


def _to_driver_error(error: ApiError, server: str) -> DriverError:
    code, message = error.response.status_code, (error.status.message or "").strip()[:800]
    if code == 401:
        return RefusedError(
            f"The Kubernetes API at {server} does not accept the service's credential ({message}). "
            "Renew it in the kubeconfig."
        )
    if code == 403:
        return (QuotaError if "exceeded quota" in message else ForbiddenError)(message)
    if code == 404 and error.status.reason == "NotFound":
        return NotFoundError(message)
    if code in (400, 413, 422):
        return RefusedError(message)
    kind = NoAnswerError if code in (429, 502, 503, 504) else DriverError
    return kind(f"The Kubernetes API at {server} answered {code}: {message}")


def _message(error: Exception) -> str:
    return str(error).rstrip(".") or type(error).__name__
