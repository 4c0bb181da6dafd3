"""Names the token behind each change that a call makes, in the change's events and in the log."""

import contextlib
import logging
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass

from watchbill_server.store.tables import Txn

log = logging.getLogger(__name__)


@dataclass
class _Call:
    method: str
    token_name: str
    subject: Mapping[str, str]
    is_logged: bool = False


_current: ContextVar[_Call | None] = ContextVar("audited call", default=None)


@contextlib.contextmanager
def acting(method: str, token_name: str, subject: Mapping[str, str]) -> Iterator[None]:
    """Ascribes to the token what this task, and those that it starts, commit in the block."""
    before = _current.set(_Call(method, token_name, subject))
    try:
        yield
    finally:
        _current.reset(before)


def sign(change: Txn) -> None:
    if call := _current.get():
        for event in change.events:
            event.token_name = call.token_name


def log_change() -> None:
    """Logs the current call, once, as it has changed something."""
    if (call := _current.get()) and not call.is_logged:
        call.is_logged = True
        rest = dict(call.subject)
        ids = {name: rest.pop(name, "") for name in ("app", "request_id")}
        given = ", ".join(f"{name} {value!r}" for name, value in rest.items())
        extra = {**ids, "token_name": call.token_name}
        log.info("%s has made a change%s.", call.method, given and f" ({given})", extra=extra)
