"""Writes client.json, through which programs of the same account find the service."""

import contextlib
import json
import socket
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from watchbill._shared.addresses import parse_address
from watchbill_server.access.tokens import shared_admin_token
from watchbill_server.api.listener import Security
from watchbill_server.store.store import Store
from watchbill_server.util.files import write_private
from watchbill_server.util.tasks import forever

_LOOK_EVERY = 1.0


class ClientFile:
    def __init__(self, state_dir: Path) -> None:
        self.path = state_dir / "client.json"
        self._content: dict[str, Any] = {}
        self._texts: dict[Path, str] = {}
        self._written = ""
        self.last_port, self.last_http_port = 0, 0
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
            last = json.loads(self.path.read_text())
            self.last_port = parse_address(last["server"]).port
            self.last_http_port = urlsplit(last["http"]).port or 0

    async def prepare(self, store: Store, address: str, http: str, security: Security) -> None:
        ca = self.path.with_name("ca.pem")
        if security.ca:
            self._texts[ca] = security.ca.decode()
        self._content = {
            "server": address,
            "host": socket.gethostname(),
            "token": await shared_admin_token(store),
            "ca": str(ca) if security.ca else "",
            "http": http,
            "insecure": security.credentials is None,
        }

    def write(self, store: Store) -> None:
        self._texts[self.path] = self._text(store)
        for path, text in self._texts.items():
            write_private(path, text)
        self._written = self._texts[self.path]

    async def keep_current(self, store: Store) -> None:
        """Writes the files again when the replicas change, or somebody deletes one."""

        async def step() -> None:
            is_current = self._text(store) == self._written
            if not (is_current and all(path.exists() for path in self._texts)):
                # This fails for a replica that has lost the state folder to another.
                await store.sync()
                self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                self.write(store)
            await changes.next(timeout=_LOOK_EVERY)

        with store.state.notifier.subscribe(store.state.replicas) as changes:
            await forever("client file", step)

    def _text(self, store: Store) -> str:
        # An embedded etcd serves one replica, so any other on record is an earlier owner.
        replicas = [] if store.etcd.is_embedded else store.state.replica_addresses()
        others = [address for address in replicas if address != self._content["server"]]
        return json.dumps({**self._content, "replicas": others}, indent=2)
