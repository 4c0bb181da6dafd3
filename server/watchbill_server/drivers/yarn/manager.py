"""Calls the active ResourceManager's REST API."""

import asyncio
import base64
import ssl
from collections.abc import Callable, Mapping
from http.cookiejar import CookieJar
from typing import Any, TypeVar

import httpx

from watchbill_server.drivers import DriverError, Host, NoAnswerError, RefusedError
from watchbill_server.drivers.yarn import parse
from watchbill_server.drivers.yarn.options import YarnOptions
from watchbill_server.drivers.yarn.parse import Application

_T = TypeVar("_T")
_LONGEST_MESSAGE = 400
_ADDRESS_HINT = "Check that `resource_managers` has the web address, whose port is usually 8088."
KINIT_HINT = "Run kinit as the service's account, or start the service with KRB5_CLIENT_KTNAME."


class Manager:
    def __init__(self, options: YarnOptions) -> None:
        self._options = options
        self._urls = list(options.resource_managers)
        """The one that last answered comes first."""
        self._trust = ssl.create_default_context(cafile=options.ca)
        # Python 3.13 would refuse a site's CA that has no key identifiers, which Hadoop takes.
        self._trust.verify_flags &= ~ssl.VERIFY_X509_STRICT
        self._cookies = CookieJar()

    async def live_applications(self, **filters: str) -> list[Application]:
        states = ",".join([*parse.WAITING, parse.RUNNING])
        wanted = {**filters, "states": states, "deSelects": "resourceRequests"}
        return _read(await self._call("GET", "apps", params=wanted), parse.applications)

    async def application(self, application_id: str) -> Application:
        response = await self._call("GET", f"apps/{application_id}")
        # A proxy's own 404 says nothing of the application.
        if response.status_code == 404 and application_id in _exception_in(response):
            return Application(application_id, parse.GONE)
        return _read(response, lambda body: parse.application(body["app"]))

    async def hosts(self, queues: tuple[str, ...]) -> list[Host]:
        return _read(await self._call("GET", "nodes"), lambda body: parse.hosts(body, queues))

    async def queues(self) -> parse.Queues:
        return _read(await self._call("GET", "scheduler"), parse.queues)

    async def new_id(self) -> str:
        response = _unless_refused(await self._call("POST", "apps/new-application"))
        return _read(response, lambda body: str(body["application-id"]))

    async def submit(self, body: Mapping[str, Any]) -> None:
        """Submits an application. The body has its id, so a retry makes no second one."""
        _require_success(_unless_refused(await self._call("POST", "apps", json=body)))

    async def kill(self, application_id: str) -> None:
        path = f"apps/{application_id}/state"
        _require_success(await self._call("PUT", path, json={"state": "KILLED"}))

    async def _call(self, method: str, path: str, **content: Any) -> httpx.Response:
        failures = []
        for url in list(self._urls):
            try:
                response = await asyncio.wait_for(
                    self._call_one(method, f"{url}/ws/v1/cluster/{path}", **content),
                    self._options.call_timeout,
                )
            except asyncio.TimeoutError:
                failures.append(f"{url} gave no answer in {self._options.call_timeout:g} s")
            except httpx.HTTPError as error:
                failures.append(f"{url} cannot be reached: {cause_of(error)}")
            else:
                if not (failure := _why_unavailable(response)):
                    self._urls.sort(key=lambda one: one != url)
                    return response
                failures.append(f"{url} {failure}")
        raise NoAnswerError(
            f"No ResourceManager is active: {'; '.join(failures)}. "
            "Check `resource_managers`, and that YARN is running."
        )

    async def _call_one(
        self, method: str, url: str, params: Mapping[str, str] | None = None, json: Any = None
    ) -> httpx.Response:
        """Calls one ResourceManager. It follows no redirect: keys go only to configured hosts."""
        is_kerberos = self._options.auth == "kerberos"
        identity = {} if is_kerberos else {"user.name": self._options.user_name()}
        async with httpx.AsyncClient(
            params={**identity, **(params or {})},
            headers={"Accept": "application/json", "X-XSRF-Header": "watchbill"},
            cookies=self._cookies,
            verify=self._trust,
            timeout=None,
            trust_env=False,
        ) as client:
            response = await client.request(method, url, json=json)
            if is_kerberos and response.status_code == 401:
                token = await asyncio.to_thread(_spnego_token, response.url.host)
                headers = {"Authorization": f"Negotiate {token}"}
                response = await client.request(method, url, json=json, headers=headers)
            return response


def cause_of(error: BaseException) -> str:
    """Gives the message of the innermost error, such as "Connection refused"."""
    while cause := error.__cause__ or error.__context__:
        error = cause
    return str(error).rstrip(".") or type(error).__name__


def _spnego_token(host: str) -> str:
    import gssapi

    try:
        service = gssapi.Name(f"HTTP@{host}", gssapi.NameType.hostbased_service)
        token = gssapi.SecurityContext(name=service, usage="initiate").step()
    except gssapi.exceptions.GSSError as error:
        why = " ".join(error.get_all_statuses(error.min_code, False))
        raise DriverError(f"Kerberos gave no ticket for HTTP/{host}: {why}. {KINIT_HINT}") from None
    return base64.b64encode(token or b"").decode()


def _why_unavailable(response: httpx.Response) -> str:
    if response.status_code == 307 or "Refresh" in response.headers:
        active = response.headers.get("Location", "").partition("/ws/")[0]
        return f"stands by for {active}" if active else "stands by"
    if response.status_code in (429, 502, 503, 504):
        return f"answers {response.status_code} {response.reason_phrase}"
    return ""


def _read(response: httpx.Response, convert: Callable[[Any], _T]) -> _T:
    _require_success(response)
    try:
        return convert(response.json())
    except (ValueError, LookupError, TypeError, AttributeError):
        raise DriverError(
            f"{_address(response)} gave an answer that is not a ResourceManager's. {_ADDRESS_HINT}"
        ) from None


def _unless_refused(response: httpx.Response) -> httpx.Response:
    if response.status_code in (400, 401, 403):
        raise RefusedError(_error_message(response))
    return response


def _require_success(response: httpx.Response) -> None:
    if not response.is_success:
        raise DriverError(_error_message(response))


def _error_message(response: httpx.Response) -> str:
    is_plain = response.headers.get("Content-Type", "").startswith(("text/plain", "application/"))
    message = (
        _exception_in(response) or (response.text if is_plain else "") or response.reason_phrase
    )
    message = " ".join(message.split())[:_LONGEST_MESSAGE].rstrip(".")
    hint = ""
    if "Negotiate" in response.headers.get("WWW-Authenticate", ""):
        hint = ' It wants Kerberos: set auth = "kerberos", and check the principal.'
    elif response.status_code in (401, 403):
        hint = " Check the cluster's `auth` and `user`, and that this user may use the queue."
    elif response.status_code == 404 or response.is_redirect:
        hint = f" {_ADDRESS_HINT}"
    return f"{_address(response)} answers {response.status_code}: {message}.{hint}"


def _exception_in(response: httpx.Response) -> str:
    try:
        return str(response.json()["RemoteException"]["message"])
    except (ValueError, LookupError, TypeError):
        return ""


def _address(response: httpx.Response) -> str:
    return str(response.url).partition("/ws/")[0]
