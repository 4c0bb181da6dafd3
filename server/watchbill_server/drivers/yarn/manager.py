"""Calls the active ResourceManager's REST API."""

import asyncio
import base64
import ssl
from collections.abc import Callable, Mapping
from http.cookiejar import CookieJar
from typing import Any, TypeVar

import httpx

from watchbill_server.drivers.interface import DriverError, Host, RefusedError
from watchbill_server.drivers.yarn import parse as answers
from watchbill_server.drivers.yarn.options import YarnOptions
from watchbill_server.drivers.yarn.parse import Application

_T = TypeVar("_T")
_LONGEST_WORDS = 400


class Manager:
    def __init__(self, options: YarnOptions) -> None:
        self._options = options
        self._urls = list(options.resource_managers)
        """The one that last answered comes first."""
        self._trust = ssl.create_default_context(cafile=options.ca)
        # Python 3.13 would refuse a site's CA that has no key identifiers, which Hadoop takes.
        self._trust.verify_flags &= ~ssl.VERIFY_X509_STRICT
        self._cookies = CookieJar()

    async def live_applications(self, tag: str) -> list[Application]:
        states = ",".join([*answers.WAITING, answers.RUNNING])
        wanted = {"applicationTags": tag, "states": states, "deSelects": "resourceRequests"}
        return _read(await self._call("GET", "apps", params=wanted), answers.applications)

    async def application(self, application_id: str) -> Application:
        answer = await self._call("GET", f"apps/{application_id}")
        # A proxy's own 404 says nothing of the application.
        if answer.status_code == 404 and application_id in _exception_in(answer):
            return Application(application_id, answers.GONE)
        return _read(answer, lambda body: answers.application(body["app"]))

    async def hosts(self, queues: tuple[str, ...]) -> list[Host]:
        return _read(await self._call("GET", "nodes"), lambda body: answers.hosts(body, queues))

    async def queues(self) -> answers.Queues:
        return _read(await self._call("GET", "scheduler"), answers.queues)

    async def new_id(self) -> str:
        answer = _unless_refused(await self._call("POST", "apps/new-application"))
        return _read(answer, lambda body: str(body["application-id"]))

    async def submit(self, body: Mapping[str, Any]) -> None:
        """The body has its id, so a second manager that is tried makes no second application."""
        _require_success(_unless_refused(await self._call("POST", "apps", json=body)))

    async def kill(self, application_id: str) -> None:
        path = f"apps/{application_id}/state"
        _require_success(await self._call("PUT", path, json={"state": "KILLED"}))

    async def _call(self, method: str, path: str, **content: Any) -> httpx.Response:
        troubles = []
        for url in list(self._urls):
            try:
                answer = await asyncio.wait_for(
                    self._call_one(method, f"{url}/ws/v1/cluster/{path}", **content),
                    self._options.call_timeout,
                )
            except asyncio.TimeoutError:
                troubles.append(f"{url} gave no answer in {self._options.call_timeout:g} s")
            except httpx.HTTPError as error:
                troubles.append(f"{url} cannot be reached: {cause_of(error)}")
            else:
                if not (trouble := _why_unavailable(answer)):
                    self._urls.sort(key=lambda one: one != url)
                    return answer
                troubles.append(f"{url} {trouble}")
        raise DriverError(
            f"No ResourceManager is active: {'; '.join(troubles)}. "
            "Check `resource_managers`, and that YARN is running."
        )

    async def _call_one(
        self, method: str, url: str, params: Mapping[str, str] | None = None, json: Any = None
    ) -> httpx.Response:
        """It follows no redirect: a master's keys go only to the addresses in the config."""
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
            answer = await client.request(method, url, json=json)
            if is_kerberos and answer.status_code == 401:
                token = await asyncio.to_thread(_spnego_token, answer.url.host)
                headers = {"Authorization": f"Negotiate {token}"}
                answer = await client.request(method, url, json=json, headers=headers)
            return answer


def cause_of(error: BaseException) -> str:
    """The innermost error has the system's words, such as "Connection refused"."""
    while cause := error.__cause__ or error.__context__:
        error = cause
    return str(error).rstrip(".") or type(error).__name__


def _spnego_token(host: str) -> str:
    import gssapi

    try:
        service = gssapi.Name(f"HTTP@{host}", gssapi.NameType.hostbased_service)
        token = gssapi.SecurityContext(name=service, usage="initiate").step()
    except gssapi.exceptions.GSSError as error:
        words = " ".join(error.get_all_statuses(error.min_code, False))
        raise DriverError(
            f"Kerberos gave no ticket for HTTP/{host}: {words}. "
            "Run kinit as the service's account, or start the service with KRB5_CLIENT_KTNAME."
        ) from None
    return base64.b64encode(token or b"").decode()


def _why_unavailable(answer: httpx.Response) -> str:
    if answer.status_code == 307 or "Refresh" in answer.headers:
        active = answer.headers.get("Location", "").partition("/ws/")[0]
        return f"stands by for {active}" if active else "stands by"
    if answer.status_code in (429, 502, 503, 504):
        return f"answers {answer.status_code} {answer.reason_phrase}"
    return ""


def _read(answer: httpx.Response, parse: Callable[[Any], _T]) -> _T:
    _require_success(answer)
    try:
        return parse(answer.json())
    except (ValueError, LookupError, TypeError, AttributeError):
        raise DriverError(
            f"{_address(answer)} gave an answer that is not a ResourceManager's. Check that "
            "`resource_managers` has the web address, whose port is usually 8088."
        ) from None


def _unless_refused(answer: httpx.Response) -> httpx.Response:
    if answer.status_code in (400, 401, 403):
        raise RefusedError(_complaint(answer))
    return answer


def _require_success(answer: httpx.Response) -> None:
    if not answer.is_success:
        raise DriverError(_complaint(answer))


def _complaint(answer: httpx.Response) -> str:
    is_plain = answer.headers.get("Content-Type", "").startswith(("text/plain", "application/"))
    words = _exception_in(answer) or (answer.text if is_plain else "") or answer.reason_phrase
    words = " ".join(words.split())[:_LONGEST_WORDS].rstrip(".")
    cure = ""
    if "Negotiate" in answer.headers.get("WWW-Authenticate", ""):
        cure = ' It wants Kerberos: set auth = "kerberos", and check the principal.'
    elif answer.status_code in (401, 403):
        cure = " Check the cluster's `auth` and `user`, and that this user may use the queue."
    elif answer.status_code == 404 or answer.is_redirect:
        cure = " Check that `resource_managers` has the web address, whose port is usually 8088."
    return f"{_address(answer)} answers {answer.status_code}: {words}.{cure}"


def _exception_in(answer: httpx.Response) -> str:
    try:
        return str(answer.json()["RemoteException"]["message"])
    except (ValueError, LookupError, TypeError):
        return ""


def _address(answer: httpx.Response) -> str:
    return str(answer.url).partition("/ws/")[0]
