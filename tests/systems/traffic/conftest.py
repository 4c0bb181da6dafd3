import contextlib
import json
import sys

import pytest

from tests.systems.polyglot.programs import Program
from tests.systems.traffic.members import http_member


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def join(stack, client, app):
    """Starts a server, and registers it as ready. Its `leave` takes only the registration away."""

    def join(kind=http_member, host="127.0.0.1", role="worker", client=client):
        member = stack.enter_context(kind(host))
        registration = client.register(app, member.address, role=role, state="ready")
        member.leave = stack.enter_context(registration).close
        return member

    return join


class Proxy(Program):
    def __init__(self, service, *args, prefix=()):
        command = [sys.executable, "-m", "watchbill", "proxy", "--listen=127.0.0.1:0", "--json"]
        super().__init__([*prefix, *command, *args], env=service.env)

    @property
    def latest(self):
        lines = [line for line in self.output.split("\n")[:-1] if line.startswith("{")]
        return json.loads(lines[-1]) if lines else {}

    def until_it_has(self, *members, stale=False):
        wanted = {"members": {member.address for member in members}, "stale": stale}
        self.until(
            lambda: (
                (now := self.latest)
                and {"members": set(now["members"]), "stale": now["stale"]} == wanted
            )
        )
        self.address = self.latest["address"]
        return self


@pytest.fixture
def start_proxy(stack, service, app):
    def start_proxy(*args, service=service, **options):
        return stack.enter_context(Proxy(service, app, *args, **options))

    return start_proxy
