"""Reads how to reach a deployment's own etcd."""

import codecs
import ssl
from collections.abc import Sequence
from pathlib import Path

from watchbill._shared.addresses import parse_address
from watchbill_server.config import Config
from watchbill_server.errors import StartupError
from watchbill_server.store.etcd.client import Connection


def parse_endpoints(urls: Sequence[str]) -> tuple[list[str], bool | None]:
    """Returns the addresses, and whether their schemes ask for TLS. Raises ValueError."""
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


def external_connection(urls: Sequence[str], config: Config) -> Connection:
    settings = config.settings.etcd
    try:
        targets, tls = parse_endpoints(urls)
    except ValueError as error:
        raise StartupError(f"etcd.endpoints: {error}.") from None
    if unusable := sorted(settings.model_fields_set & {"program", "quota"}):
        raise StartupError(
            f"etcd.{unusable[0]} is for the embedded etcd, and another is named. Remove that key."
        )
    has_tls_files = bool(settings.ca or settings.cert)
    if has_tls_files and tls is False:
        raise StartupError("etcd: ca or cert is set, and the URLs say http://. Write https://.")
    password = b""
    if settings.password_file:
        password = config.read(settings.password_file, "etcd.password_file")
    connection = Connection(
        targets,
        tls=bool(tls) or has_tls_files,
        ca=_read_pem(config, settings.ca, "etcd.ca"),
        certificate=_read_pem(config, settings.cert, "etcd.cert"),
        key=_read_pem(config, settings.key, "etcd.key"),
        user=settings.user,
        password=password.decode("utf-8-sig", errors="replace").rstrip("\r\n"),
    )
    _check_tls_files(config)
    return connection


def _read_pem(config: Config, path: Path | None, key: str) -> bytes | None:
    return config.read(path, key).removeprefix(codecs.BOM_UTF8) if path else None


def _check_tls_files(config: Config) -> None:
    """Validates the TLS files, since gRPC would fail without naming the one at fault."""
    settings, context = config.settings.etcd, ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        if settings.ca:
            context.load_verify_locations(config.path(settings.ca))
    except ssl.SSLError:
        raise StartupError("etcd.ca: it holds no certificate. Give a PEM file.") from None
    try:
        if settings.cert and settings.key:
            context.load_cert_chain(config.path(settings.cert), config.path(settings.key), "")
    except ssl.SSLError:
        raise StartupError(
            "etcd.cert and etcd.key: they are not a certificate and its key. "
            "Give PEM files, and a key with no password."
        ) from None
