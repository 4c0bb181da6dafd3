"""client.json, through which programs of the same account find the service."""

import contextlib
import json
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from watchbill._addresses import parse_address
from watchbill_server.access.tokens import shared_admin_token
from watchbill_server.files import write_private
from watchbill_server.listener import Security
from watchbill_server.store.store import Store
from watchbill_server.tasks import forever


class ClientFile:
    def __init__(self, state_dir: Path) -> None:
        self.path = state_dir / "client.json"
        self._content: dict[str, Any] = {}
        self.last_port, self.last_http_port = 0, 0
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
            last = json.loads(self.path.read_text())
            self.last_port = parse_address(last["server"]).port
            self.last_http_port = urlsplit(last["http"]).port or 0

    async def prepare(self, store: Store, address: str, http: str, security: Security) -> None:
        ca = self.path.with_name("ca.pem")
        if security.ca:
            write_private(ca, security.ca.decode())
        self._content = {
            "server": address,
            "token": await shared_admin_token(store),
            "ca": str(ca) if security.ca else "",
            "http": http,
            "insecure": security.credentials is None,
        }

    def write(self, replicas: list[str]) -> None:
        others = [address for address in replicas if address != self._content["server"]]
        if self._content.get("replicas") != others:
            write_private(self.path, json.dumps({**self._content, "replicas": others}, indent=2))
            self._content["replicas"] = others

    async def keep_current(self, store: Store) -> None:
        async def step() -> None:
            self.write(store.state.replica_addresses())
            await changes.next()

        with store.state.notices.subscribe(store.state.replicas) as changes:
            await forever("client file", step)
