"""Chooses a replica's addresses, its certificate and its gRPC options."""

import contextlib
import errno
import logging
import socket
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import grpc
import psutil

from watchbill._shared.addresses import Address
from watchbill_server import limits
from watchbill_server.access import user_certificates
from watchbill_server.access.certificates import KeyPair, new_server_certificate
from watchbill_server.config import Config
from watchbill_server.errors import StartupError

log = logging.getLogger(__name__)

_KEEPALIVE = (
    ("grpc.keepalive_time_ms", 15_000),
    ("grpc.keepalive_timeout_ms", 15_000),
    # Without this one, a frozen peer is noticed only after a minute.
    ("grpc.http2.ping_timeout_ms", 15_000),
    ("grpc.http2.max_pings_without_data", 0),
)
SERVER_OPTIONS = (
    *_KEEPALIVE,
    # By default, two servers silently share a port.
    ("grpc.so_reuseport", 0),
    ("grpc.max_receive_message_length", limits.MESSAGE_BYTES),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.min_ping_interval_without_data_ms", 500),
    ("grpc.http2.bdp_probe", 0),
    ("grpc.enable_channelz", 0),
    ("grpc.server.max_pending_requests", 50_000),
    ("grpc.server.max_pending_requests_hard_limit", 100_000),
    # By default, a call that has queued for 30 s is cancelled, as the last of a crowd may have.
    ("grpc.server_max_unrequested_time_in_server", 300),
)
_PEER_OPTIONS = (*_KEEPALIVE, ("grpc.enable_http_proxy", 0))
_REREAD_FILES_EVERY = 1.0


@dataclass(frozen=True)
class Security:
    """A replica's TLS settings. With no credentials, the replica is insecure."""

    credentials: grpc.ServerCredentials | None = None
    ca: bytes = b""
    """What callers should trust. Empty for the system's roots."""
    warnings: tuple[str, ...] = ()
    pair: Callable[[], KeyPair] | None = None
    """Gives the certificate that is current."""

    def dial(self, address: str) -> grpc.aio.Channel:
        """Opens a channel to another replica."""
        if self.credentials is None:
            return grpc.aio.insecure_channel(address, _PEER_OPTIONS)
        credentials = grpc.ssl_channel_credentials(self.ca or None)
        return grpc.aio.secure_channel(address, credentials, _PEER_OPTIONS)


def free_address(asked: Address, last_port: int) -> Address:
    """Checks that the address can be bound, before anything is started.

    For port 0 the last port is tried first, so that programs find the service again.
    """
    if asked.port == 0 and last_port:
        with contextlib.suppress(StartupError):
            return free_address(Address(asked.host, last_port), 0)
    try:
        family, *_, where = socket.getaddrinfo(asked.host, asked.port, type=socket.SOCK_STREAM)[0]
        socket.create_server(where[:2], family=family).close()
    except (OSError, UnicodeError) as error:
        raise cannot_listen(asked, error) from None
    return asked


def cannot_listen(address: Address, error: Exception, flag: str = "--listen") -> StartupError:
    if getattr(error, "errno", errno.EADDRINUSE) == errno.EADDRINUSE:
        return StartupError(
            f"The port of {address} is already in use. Stop what listens there, "
            f"or choose another with {flag} HOST:PORT (port 0 picks a free one)."
        )
    return StartupError(
        f"Cannot listen on {address}: {error}. Give {flag} an address of this machine."
    )


def advertised_host(listen: Address) -> str:
    if not listen.is_wildcard:
        return listen.host
    try:
        socket.getaddrinfo(socket.gethostname(), None)
    except OSError:
        raise StartupError(
            f"This machine's name, {socket.gethostname()}, does not resolve, and nobody can dial "
            f"{listen}. Say where others reach the service with --advertise HOST:PORT."
        ) from None
    return socket.gethostname()


def certified_hosts(listen: Address, advertised: str) -> set[str]:
    hosts = {"localhost", "127.0.0.1", "::1", advertised}
    if not listen.is_wildcard:
        return {*hosts, listen.host}
    return hosts | {
        socket.gethostname(),
        *(
            address.address.partition("%")[0]
            for addresses in psutil.net_if_addrs().values()
            for address in addresses
            if address.family in (socket.AF_INET, socket.AF_INET6)
        ),
    }


def own_security(authority: KeyPair, hosts: Iterable[str], lifetime: float) -> Security:
    """Issues a certificate from the installation's CA, renewed halfway through its life."""
    pair = _renewing(lambda: new_server_certificate(authority, hosts, lifetime), lifetime / 2)
    return Security(_following(pair), authority.certificate, pair=pair)


def users_security(config: Config, host: str) -> Security | None:
    """Loads the certificate under [tls], if any. Its files are read again as they change."""
    tls = config.settings.tls
    key, cert = tls.key, tls.cert
    if not (key and cert):
        return None

    def read() -> KeyPair:
        pair = KeyPair(config.read(key, "tls.key"), config.read(cert, "tls.cert"))
        try:
            return user_certificates.usable_pair(pair)
        except ValueError as error:
            raise StartupError(f"tls.cert and tls.key: {error}. Replace them.") from None

    pair = _renewing(read, _REREAD_FILES_EVERY)
    try:
        ca = user_certificates.certificates_in(config.read(tls.ca, "tls.ca")) if tls.ca else b""
    except ValueError as error:
        raise StartupError(f"tls.ca: {error}. Give the file of the CA's certificate.") from None
    problem = user_certificates.why_untrusted(config.path(cert), config.path(key), ca, host)
    # Only a warning, since a proxy with a certificate of its own may stand at that address.
    warning = (
        f"Clients and jobs that dial {host} will refuse tls.cert ({problem}). "
        "Give --advertise a name that is in the certificate, and tls.ca the CA that signed it."
    )
    return Security(_following(pair), ca, (warning,) if problem else (), pair)


def _renewing(obtain: Callable[[], KeyPair], interval: float) -> Callable[[], KeyPair]:
    pair, due = obtain(), time.time() + interval

    def current() -> KeyPair:
        nonlocal pair, due
        if time.time() >= due:
            due = time.time() + interval
            try:
                pair = obtain()
            except StartupError as error:
                log.warning("Keeping the certificate in use. %s", error)
        return pair

    return current


def _following(current: Callable[[], KeyPair]) -> grpc.ServerCredentials:
    """Builds credentials that gRPC reloads before each handshake. Open connections stay."""
    pair = current()

    def fetch() -> grpc.ServerCertificateConfiguration | None:
        nonlocal pair
        old, pair = pair, current()
        return None if pair == old else grpc.ssl_server_certificate_configuration([pair])

    return grpc.dynamic_ssl_server_credentials(
        grpc.ssl_server_certificate_configuration([pair]),
        fetch,  # type: ignore[arg-type]
    )
