"""Reads how to reach a deployment's own etcd."""

from collections.abc import Sequence

from watchbill._addresses import parse_address
from watchbill_server.config import Config
from watchbill_server.errors import StartupError
from watchbill_server.store.etcd import Connection


def parse_endpoints(urls: Sequence[str]) -> tuple[list[str], bool | None]:
    """The addresses, and whether their schemes ask for TLS. Raises ValueError with the cure."""
    targets, schemes = [], set()
    for url in filter(None, map(str.strip, urls)):
        if "@" in url:
            raise ValueError("a URL holds a password; use user and password_file under [etcd]")
        scheme, _, address = url.removesuffix("/").rpartition("://")
        if scheme.lower() not in ("", "http", "https"):
            raise ValueError(f"{url!r} is not an etcd URL; write http://HOST:2379 or https://...")
        schemes.add(scheme.lower())
        targets.append(str(parse_address(address)))
    if not targets:
        raise ValueError("no URL is given; write http://HOST:2379")
    if {"http", "https"} <= schemes:
        raise ValueError("http:// and https:// are mixed; use one of them for all")
    return targets, None if schemes == {""} else "https" in schemes


def outside_connection(urls: Sequence[str], config: Config) -> Connection:
    settings = config.settings.etcd
    try:
        targets, tls = parse_endpoints(urls)
    except ValueError as error:
        raise StartupError(f"etcd.endpoints: {error}.") from None
    has_tls_files = bool(settings.ca or settings.cert)
    if has_tls_files and tls is False:
        raise StartupError("etcd: ca or cert is set, and the URLs say http://. Write https://.")
    password = b""
    if settings.password_file:
        password = config.read(settings.password_file, "etcd.password_file")
    return Connection(
        targets,
        tls=bool(tls) or has_tls_files,
        ca=config.read(settings.ca, "etcd.ca") if settings.ca else None,
        certificate=config.read(settings.cert, "etcd.cert") if settings.cert else None,
        key=config.read(settings.key, "etcd.key") if settings.key else None,
        user=settings.user,
        password=password.decode("utf-8-sig", errors="replace").rstrip("\r\n"),
    )
