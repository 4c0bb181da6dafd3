"""Runs uvicorn on the replica's own loop, with the certificate that gRPC has."""

import contextlib
import functools
import ssl
import tempfile
from collections.abc import AsyncIterator, Callable
from pathlib import Path

import uvicorn
from starlette.types import ASGIApp
from uvicorn.lifespan.off import LifespanOff

from watchbill_server.access.certificates import KeyPair
from watchbill_server.api.listener import Security
from watchbill_server.web.port import Port


@contextlib.asynccontextmanager
async def serving(
    site: ASGIApp, port: Port, security: Security, state_dir: Path
) -> AsyncIterator[None]:
    if port.listening is None:
        yield
        return
    config = uvicorn.Config(
        site,
        http="h11",
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
    )
    config.load()
    if port.certified_hosts:
        assert security.pair
        config.ssl = _following(security.pair, state_dir)
    # Its `serve` would take over the signals, wake ten times a second, and pause on stopping.
    server = uvicorn.Server(config)
    server.lifespan = LifespanOff(config)
    await server.startup([port.listening.dup()])
    try:
        yield
    finally:
        for one in server.servers:
            one.close()
        for connection in list(server.server_state.connections):
            connection.shutdown()


def _following(current: Callable[[], KeyPair], state_dir: Path) -> ssl.SSLContext:
    @functools.lru_cache(maxsize=1)
    def context_for(pair: KeyPair) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        # The ssl module reads keys only from files.
        with tempfile.NamedTemporaryFile(dir=state_dir, prefix=".new-") as file:
            file.write(pair.key + pair.certificate)
            file.flush()
            context.load_cert_chain(file.name)
        return context

    def on_hello(connection: ssl.SSLSocket | ssl.SSLObject, _: str | None, __: object) -> None:
        connection.context = context_for(current())

    first = context_for(current())
    first.sni_callback = on_hello
    return first
